"""Pictures of an HMM's states: along the sequence, and from one to the next."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from expfam.latent.hmm import HMM
from expfam.plot.names import name_ticks
from expfam.plot.steps import Steps
from expfam.plot.style import BAR_COLOUR, MAX_NAMED, component_colour, marker_size
from expfam.plot.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STRIP = 0.2  # of the height, for the probabilities
LEGEND_ROW = 0.09  # and for each row of the legend
PER_ROW = 5
MAX_DIVIDERS = 60


def has_states(subject: Subject) -> bool:
    return subject.data is not None and isinstance(subject.model, HMM)


def states(subject: Subject, ax: Axes) -> None:
    """A column along the sequence in the colours of the likeliest path, over the probabilities."""
    steps, place = subject.steps, subject.places[0]
    y = subject.along(ax.yaxis, steps.rows, place)
    if len(y) == steps.edges[-1]:
        # A gap between sequences, since nothing leads from one to the next.
        x, breaks = steps.numbers.astype(np.float64), steps.edges[1:-1]
        ax.plot(np.insert(x, breaks, np.nan), np.insert(y, breaks, np.nan), BAR_COLOUR, lw=0.6)
    visited = np.unique(steps.path)
    for state in visited:
        own, colour = steps.path == state, component_colour(state)
        size, label = 0.85 * marker_size(len(y)), subject.component_title(state)
        ax.plot(steps.numbers[own], y[own], "o", ms=size, mew=0, color=colour, label=label)
    legend_rows = -(-len(visited) // PER_ROW) if visited[-1] < MAX_NAMED else 0
    if legend_rows:
        spacing = {"columnspacing": 0.5, "handletextpad": 0, "borderaxespad": 0.1}
        ax.legend(frameon=False, ncols=PER_ROW, loc="upper left", markerscale=7 / size, **spacing)
    _make_room(ax, below=STRIP + 0.01, above=LEGEND_ROW * legend_rows)
    strip = ax.inset_axes((0, 0, 1, STRIP), sharex=ax)
    _probabilities(strip, steps)
    if len(steps.edges) - 2 <= MAX_DIVIDERS:
        for panel, top in ((ax, 1 - LEGEND_ROW * legend_rows), (strip, 1)):
            upright = panel.get_xaxis_transform()
            panel.vlines(steps.edges[1:-1] - 0.5, 0, top, "0.2", lw=0.6, transform=upright)
    ax.set(xlabel="step", ylabel=subject.column_title(place), xlim=(-0.5, steps.edges[-1] - 0.5))
    ax.locator_params("x", integer=True)


def _make_room(ax: Axes, below: float, above: float) -> None:
    """Leave these shares of the height free of the data, and of their ticks."""
    bottom, top = ax.get_ylim()
    ax.set_yticks([at for at in ax.get_yticks() if bottom <= at <= top])
    height = (top - bottom) / (1 - below - above)
    ax.set_ylim(bottom - below * height, top + above * height)


def _probabilities(ax: Axes, steps: Steps) -> None:
    """Each state's, one on top of another."""
    ends = np.append(steps.numbers, steps.edges[-1]) - 0.5
    layers = np.vstack([steps.probabilities, steps.probabilities[-1:]]).T
    colours = [component_colour(state) for state in range(len(layers))]
    ax.stackplot(ends, layers, colors=colours, step="post", lw=0, antialiased=False)
    ax.set(ylim=(0, 1), yticks=[0, 1], ylabel="P(state)")
    ax.yaxis.tick_right()
    ax.yaxis.set_label_position("right")
    ax.tick_params(bottom=False, labelbottom=False)


def has_transitions(subject: Subject) -> bool:
    return isinstance(subject.model, HMM)


def transitions(subject: Subject, ax: Axes) -> None:
    """A heat map of the matrix, with its numbers where they fit."""
    assert isinstance(subject.model, HMM)
    matrix = subject.model.transition
    shown = ax.imshow(matrix, "Blues", vmin=0, vmax=1)
    if len(matrix) <= MAX_NAMED:
        for (row, column), chance in np.ndenumerate(matrix):
            colour, size = "white" if chance > 0.55 else "black", min(10, 60 / len(matrix))
            ax.text(column, row, _chance(chance), ha="center", va="center", c=colour, size=size)
    else:
        ax.figure.colorbar(shown, ax=ax, label="probability")
    for axis in (ax.xaxis, ax.yaxis):
        name_ticks(axis, range(len(matrix)), most=20)
    ax.set(xlabel="to state", ylabel="from state")


def _chance(value: float) -> str:
    """Only what is impossible reads 0, and only what is certain 1."""
    if value in (0, 1):
        return f"{value:g}"
    return "<0.001" if value < 0.001 else ">0.999" if value > 0.999 else f"{value:.3f}"
