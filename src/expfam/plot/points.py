"""Pictures with a point for each row: of vectors, of a regression, and of a sequence."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from expfam._types import Array, Floats
from expfam.comparison.comparable import components_of, takes_totals_as_given, target_of
from expfam.core.model import Model
from expfam.data.block import Block
from expfam.data.columns import Data, FrameData, joined
from expfam.data.labels import as_list
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.graphs.network import Network
from expfam.latent.hmm import HMM
from expfam.latent.mixture import Mixture
from expfam.plot.subject import (
    DATA_COLOUR,
    MAX_NAMED,
    MAX_POINTS,
    Subject,
    component_colour,
    name_ticks,
    text,
)
from expfam.regression.regression import Regression

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import XAxis, YAxis

DRAWS = 20_000  # from which an ellipse is estimated


def _places(column: Data, axis: XAxis | YAxis) -> Floats:
    """Numbers as they are. Labels go by their rank, and are written along the axis."""
    if column.numeric:
        return column.floats()
    labels, codes = column.labels()
    name_ticks(axis, as_list(labels))
    return np.where(codes < 0, np.nan, codes)


def has_scatter(subject: Subject) -> bool:
    model = subject.model
    if subject.data is None or not model.row_spec.ndim or target_of(model) is not None:
        return False
    return not (isinstance(model, Network) and model.states)


def scatter(subject: Subject, ax: Axes) -> None:
    """The first two columns, coloured by component, with the ellipses of each."""
    model, rows = subject.model, subject.rows(MAX_POINTS).data
    components, titles, has_two = components_of(model), subject.column_titles, rows.shape[1] > 1
    x = _places(rows.column(0), ax.xaxis)
    y = _places(rows.column(1), ax.yaxis) if has_two else np.zeros(len(x))
    colours = [DATA_COLOUR] * len(x)
    if isinstance(model, Mixture | HMM) and len(components) > 1:
        colours = [component_colour(number) for number in model.predict(rows)]
    ax.scatter(x, y, 9, colours, alpha=0.55, linewidths=0)
    ax.set_xlabel(titles[0])
    if has_two:
        ax.set_ylabel(titles[1])
        for number, component in enumerate(components):
            _ellipses(ax, component, component_colour(number))


def _first_two_moments(model: Model) -> tuple[Floats, Floats] | None:
    """The mean and the covariance of the first two columns: exact for a Gaussian, else of draws."""
    if isinstance(model, MultivariateNormal):
        return model.mean[:2], model.cov[:2, :2]
    if takes_totals_as_given(model):
        return None  # the rows' totals differ, so there is no one distribution
    spec = model.row_spec
    draws = spec.aligned(spec.read(model.sample(DRAWS, rng=0)))
    columns = draws.column(0), draws.column(1)
    if not all(column.numeric for column in columns):
        return None
    pair = np.array([column.floats() for column in columns])
    return pair.mean(axis=1), np.cov(pair)


def _ellipses(ax: Axes, model: Model, colour: str) -> None:
    """One and two standard deviations from the mean."""
    if (moments := _first_two_moments(model)) is None:
        return
    mean, cov = moments
    if not np.isfinite(cov).all():
        return
    variances, directions = np.linalg.eigh(cov)
    angles = np.linspace(0, 2 * np.pi, 120)
    circle = np.array([np.cos(angles), np.sin(angles)])
    ellipse = directions * np.sqrt(np.maximum(variances, 0)) @ circle
    for radius in (1, 2):
        x, y = mean[:, None] + radius * ellipse
        ax.plot(x, y, color=colour, lw=2 / radius)


def has_predictions(subject: Subject) -> bool:
    return subject.data is not None and isinstance(subject.model, Regression)


def predictions(subject: Subject, ax: Axes) -> None:
    """The target against the one column that it depends on, or else against its fitted mean."""
    model, rows = subject.model, subject.rows(MAX_POINTS).data
    assert isinstance(model, Regression) and isinstance(rows, FrameData)
    means, target = model.predict(rows), text(model.target)
    if len(model.on) == 1 and model.offset is None:
        x, title = rows.select(model.on).floats()[:, 0], text(model.on[0])
    else:
        x, title = means, f"fitted mean of {target}"
    ax.plot(x, rows.select([model.target]).floats()[:, 0], "o", ms=3, color=DATA_COLOUR, mew=0)
    order = np.argsort(x)
    ax.plot(x[order], means[order], label="fitted mean")
    ax.set(xlabel=title, ylabel=target)
    ax.legend(frameon=False)


def has_states(subject: Subject) -> bool:
    return subject.data is not None and isinstance(subject.model, HMM)


def states(subject: Subject, ax: Axes) -> None:
    """The first column, or any target, along the sequence, in the colours of the likeliest path."""
    model, reader = subject.model, subject.reader
    assert isinstance(model, HMM)
    sizes = reader.collect(lambda block: block.n_rows)
    if not sizes:
        return
    stride, target = 1 + sum(sizes) // MAX_POINTS, target_of(model)
    shown = 0 if target is None else (model.column_names or ()).index(target)

    def thinned(block: Block) -> tuple[Data, Array]:
        column = block.data.column(shown) if model.row_spec.ndim else block.data
        return column.take(np.arange(0, block.n_rows, stride)), model.decode_block(block)[::stride]

    columns, paths = zip(*reader.collect(thinned), strict=True)
    edges = np.cumsum([0, *sizes])
    steps = np.concatenate([np.arange(start, end, stride) for start, end in pairwise(edges)])
    y, path = _places(joined(columns), ax.yaxis), np.concatenate(paths)
    if stride == 1:
        ax.plot(steps, y, color=DATA_COLOUR, lw=0.6)
    for state in np.unique(path):
        own, colour = path == state, component_colour(state)
        ax.plot(steps[own], y[own], "o", ms=3, color=colour, label=f"state {state}")
    if path.max() < MAX_NAMED:
        bottom, top = ax.get_ylim()
        ax.set_ylim(top=top + 0.15 * (top - bottom))  # room for the legend
        ax.legend(frameon=False, ncols=5, loc="upper left", columnspacing=0.5, handletextpad=0)
    ax.set(xlabel="step", ylabel=subject.column_titles[shown])
