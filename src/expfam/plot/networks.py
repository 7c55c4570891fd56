"""Pictures of Ising models and other networks."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam.errors import DataError
from expfam.graphs.inference.chains import Chains
from expfam.plot.subject import BINNED, DATA, Subject, name_ticks, text

PIXELS = 1024  # along a side, past which couplings share one
SWEEPS = 200
BARS = 40


def is_lattice(subject: Subject) -> bool:
    return hasattr(subject.model, "spins") and subject.model.shape is not None


def has_marginals(subject: Subject) -> bool:
    return hasattr(subject.model, "infer") and bool(subject.model.states)


def couplings(subject: Subject, ax: Any) -> None:
    """Where several share a pixel, it shows the strongest."""
    matrix, nodes = subject.model.coupling_matrix(sparse=True).tocoo(), subject.model.nodes
    step, order = -(-len(nodes) // PIXELS), np.argsort(np.abs(matrix.data))
    image = np.zeros((-(-len(nodes) // step),) * 2)
    image[matrix.row[order] // step, matrix.col[order] // step] = matrix.data[order]
    reach, end = np.abs(image).max() or 1, len(image) * step - 0.5
    shown = ax.imshow(image, "RdBu_r", vmin=-reach, vmax=reach, extent=(-0.5, end, end, -0.5))
    ax.figure.colorbar(shown, ax=ax, label="coupling")
    name_ticks(ax.xaxis, nodes, 30)
    name_ticks(ax.yaxis, nodes, 30)


def lattice(subject: Subject, ax: Any) -> None:
    """The first state in the data or the chains; or else a draw. Of a cube, the first slice."""
    model, title = subject.model, "the first of the data"
    if subject.data is None:
        spins = model.gibbs(SWEEPS, rng=0).state[0]
        title = f"a state after {SWEEPS} Gibbs sweeps"
    elif isinstance(subject.data, Chains):
        spins, title = subject.data.state[0], "the first chain"
    elif (head := subject.reader.head) is not None:
        spins = head.box((slice(0, 1),)).floats()
    else:
        raise DataError("There are no rows to plot")
    image = np.reshape(spins, (1, 1, *model.shape)[-3:])[0]
    low, high = model.spins
    ax.imshow(image, "gray", vmin=low, vmax=high, aspect="equal" if len(image) > 1 else "auto")
    ax.set(title=title, xticks=[], yticks=[])


def marginals(subject: Subject, ax: Any) -> None:
    """Of the first variables, beside their shares of the data."""
    labels: list[str] = []
    model, expected, seen = subject.model, [], []
    found = model.infer().marginals
    block = None if subject.data is None else subject.rows(BINNED)
    codes = None if block is None else model.encode_rows(block.data)
    for place, (name, own) in enumerate(model.states.items()):
        if labels and len(labels) + len(own) > BARS:
            break
        labels += [text(f"{name} = {state}") for state in own]
        expected += list(found[name])
        if block is not None and codes is not None:
            totals = np.bincount(codes[:, place] + 2, block.weights, len(own) + 2)[2:]
            seen += list(totals / totals.sum())
    at = np.arange(min(len(labels), BARS))
    if seen:
        ax.barh(at, seen[:BARS], color=DATA, label="data")
    ax.plot(expected[:BARS], at, "o", ms=4, label=type(model).__name__)
    ax.set_yticks(at, labels[:BARS], size=min(10, 220 / len(at)))
    ax.set(xlabel="probability", xlim=(0, None), ylim=(len(at) - 0.4, -0.6))
    ax.set_ylim(top=-0.6 - 0.1 * len(at))  # room for the legend
    ax.legend(frameon=False, ncols=2, loc="upper left")
