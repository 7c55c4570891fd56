"""Pictures of Ising models and other networks."""

from __future__ import annotations

from math import ceil
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import coo_array

from expfam._types import Array, Floats
from expfam.errors import DataError
from expfam.graphs.inference.chains import Chains
from expfam.graphs.network import Network
from expfam.graphs.undirected.ising import Ising
from expfam.plot.subject import DATA_COLOUR, MAX_BINNED, Subject, name_ticks, text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PIXELS = 1024  # along a side, past which couplings share one
MAX_BARS = 40
SWEEPS = 200


def has_couplings(subject: Subject) -> bool:
    return isinstance(subject.model, Ising)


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
    ax.figure.colorbar(shown, ax=ax, label="coupling")
    name_ticks(ax.xaxis, nodes, most=30)
    name_ticks(ax.yaxis, nodes, most=30)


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


def marginals(subject: Subject, ax: Axes) -> None:
    """The probabilities of the first variables' states, beside their shares of the data."""
    model = subject.model
    assert isinstance(model, Network)
    by_variable = model.infer().marginals
    labels: list[str] = []
    probabilities: list[float] = []
    n_states: list[int] = []
    for name, states in model.states.items():
        assert states is not None  # the fit has found them
        if labels and len(labels) + len(states) > MAX_BARS:
            break
        labels += [text(f"{name} = {state}") for state in states]
        probabilities += list(by_variable[name])
        n_states.append(len(states))
    n_bars = min(len(labels), MAX_BARS)
    places = np.arange(n_bars)
    if subject.data is not None:
        shares = _shares_of_states(subject, model, n_states)
        ax.barh(places, shares[:n_bars], color=DATA_COLOUR, label="data")
    ax.plot(probabilities[:n_bars], places, "o", ms=4, label=model.model_name)
    ax.set_yticks(places, labels[:n_bars], size=min(10, 220 / n_bars))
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
