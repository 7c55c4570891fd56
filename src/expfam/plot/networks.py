"""Pictures of Ising models and other networks."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import coo_array

from expfam._types import Array, Floats
from expfam.errors import DataError
from expfam.graphs.inference.chains import Chains
from expfam.graphs.network import Network
from expfam.graphs.undirected.ising import Ising
from expfam.plot.names import inches_for, name_ticks
from expfam.plot.style import BAR_COLOUR, MAX_BINNED, PANEL
from expfam.plot.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PIXELS = 1024  # along a side, past which couplings share one
MAX_BARS = 40
MAX_NAMES = 40  # along a side of the couplings
PER_NAME = 0.18  # inches
SWEEPS = 200


def has_couplings(subject: Subject) -> bool:
    return isinstance(subject.model, Ising)


def size_of_couplings(subject: Subject) -> tuple[float, float]:
    assert isinstance(subject.model, Ising)
    nodes = subject.model.nodes
    n_named = len(nodes) if len(nodes) <= MAX_NAMES else MAX_NAMES // 2
    side = max(3, PER_NAME * n_named) + inches_for(nodes[:MAX_NAMES])
    return side + 1.4, side + 0.4  # with the key, and the margins


def couplings(subject: Subject, ax: Axes) -> None:
    """A heat map of the matrix. Where several entries share a pixel, it shows the strongest."""
    model = subject.model
    assert isinstance(model, Ising)
    matrix, nodes = coo_array(model.coupling_matrix(sparse=True)), model.nodes
    per_pixel = ceil(len(nodes) / MAX_PIXELS)
    side = ceil(len(nodes) / per_pixel)
    image = np.zeros((side, side))
    order = np.argsort(np.abs(matrix.data))  # so that the strongest is written last
    image[matrix.row[order] // per_pixel, matrix.col[order] // per_pixel] = matrix.data[order]
    reach, end = np.abs(image).max() or 1, side * per_pixel - 0.5
    shown = ax.imshow(image, "RdBu_r", vmin=-reach, vmax=reach, extent=(-0.5, end, end, -0.5))
    ax.figure.colorbar(shown, cax=ax.inset_axes((1.04, 0, 0.05, 1)), label="coupling")
    name_ticks(ax.xaxis, nodes, MAX_NAMES)
    name_ticks(ax.yaxis, nodes, MAX_NAMES)


def has_lattice(subject: Subject) -> bool:
    return isinstance(subject.model, Ising) and subject.model.shape is not None


def lattice(subject: Subject, ax: Axes) -> None:
    """One state of the spins as an image. Of a cube, the first slice."""
    model = subject.model
    assert isinstance(model, Ising) and model.shape is not None
    spins, title = _one_state(subject, model)
    as_cube = (1, 1, *model.shape)[-3:]
    image = np.reshape(spins, as_cube)[0]
    low, high = model.spins
    ax.imshow(image, "gray", vmin=low, vmax=high, aspect="equal" if len(image) > 1 else "auto")
    ax.set(title=title, xticks=[], yticks=[])


def _one_state(subject: Subject, model: Ising) -> tuple[Array, str]:
    """The first in the data or the chains, or else a draw; and which of those it is."""
    if subject.data is None:
        return model.gibbs(SWEEPS, rng=0).state[0], f"a state after {SWEEPS} Gibbs sweeps"
    if isinstance(subject.data, Chains):
        return subject.data.state[0], "the first chain"
    if (head := subject.reader.head) is None:
        raise DataError("There are no rows to plot")
    return head.box((slice(0, 1),)).floats(), "the first of the data"


def has_marginals(subject: Subject) -> bool:
    return isinstance(subject.model, Network) and bool(subject.model.states)


def _bars(subject: Subject) -> dict[Hashable, Sequence[Hashable]]:
    """The states of as many of the first variables as there is room for."""
    assert isinstance(subject.model, Network)
    shown: dict[Hashable, Sequence[Hashable]] = {}
    for name, states in subject.model.states.items():
        assert states is not None  # the fit has found them
        if shown and sum(map(len, shown.values())) + len(states) > MAX_BARS:
            break
        shown[name] = states
    return shown


def _bar_labels(bars: Mapping[Hashable, Sequence[Hashable]]) -> list[str]:
    return [f"{name} = {state}" for name, states in bars.items() for state in states][:MAX_BARS]


def size_of_marginals(subject: Subject) -> tuple[float, float]:
    labels = _bar_labels(_bars(subject))
    return max(PANEL[0], 3.8 + inches_for(labels)), max(PANEL[1], 0.8 + PER_NAME * len(labels))


def marginals(subject: Subject, ax: Axes) -> None:
    """The probabilities of the first variables' states, beside their shares of the data."""
    model, bars = subject.model, _bars(subject)
    assert isinstance(model, Network)
    by_variable, labels = model.infer().marginals, _bar_labels(bars)
    probabilities = np.concatenate([by_variable[name] for name in bars])
    n_bars = len(labels)
    places = np.arange(n_bars)
    if subject.data is not None:
        shares = _shares_of_states(subject, model, [len(states) for states in bars.values()])
        ax.barh(places, shares[:n_bars], color=BAR_COLOUR, label="data")
    ax.plot(probabilities[:n_bars], places, "o", ms=5, label=model.model_name)
    name_ticks(ax.yaxis, labels)
    top = -0.6 - 0.1 * n_bars  # with room for the legend
    ax.set(xlabel="probability", xlim=(0, None), ylim=(n_bars - 0.4, top))
    ax.legend(frameon=False, ncols=2, loc="upper left")


def _shares_of_states(subject: Subject, model: Network, n_states: list[int]) -> Floats:
    """In the data, for each of the first variables in turn."""
    block = subject.rows(MAX_BINNED)
    codes = model.encode_rows(block.data)
    shares = []
    for place, count in enumerate(n_states):
        # The codes of a gap and of an unknown label are -1 and -2.
        totals = np.bincount(codes[:, place] + 2, block.weights, count + 2)[2:]
        shares.append(totals / totals.sum())
    return np.concatenate(shares)
