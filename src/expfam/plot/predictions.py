"""Pictures of what a regression, or a mixture of them, predicts beside what was seen."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from expfam._types import Floats, Ints
from expfam.data.columns import FrameData
from expfam.errors import DataError
from expfam.plot.names import short_text, text
from expfam.plot.style import (
    MAX_BINNED,
    MAX_NAMED,
    MAX_POINTS,
    add_legend,
    colours_of_rows,
    component_colour,
    marker_opacity,
    marker_size,
)
from expfam.plot.subject import Subject
from expfam.regression.design.rows import Reading, RegressionRows, Targets, as_frame
from expfam.regression.predicted import Predicted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BINS, ROWS_PER_BIN = 12, 15  # of the shares of labels


def _regressions(subject: Subject) -> Sequence[Predicted]:
    """The model itself, or its components if they are all regressions of numbers."""
    if isinstance(subject.model, Predicted):
        return [subject.model]
    found = [each for each in subject.components if isinstance(each, Predicted)]
    has_labels = any(each.row_spec.of_target.has_labels for each in found)
    return found if len(found) == len(subject.components) and not has_labels else []


def has_predictions(subject: Subject) -> bool:
    return subject.data is not None and bool(_regressions(subject))


def predictions(subject: Subject, ax: Axes) -> None:
    """The target against the one column that it depends on, or else against what is fitted."""
    regressions = _regressions(subject)
    if regressions[0].row_spec.of_target.has_labels:
        _chances_of_labels(subject, ax, regressions[0])
    else:
        _means(subject, ax, regressions)
    add_legend(ax)


def _lone_column(
    specs: Sequence[RegressionRows], rows: FrameData
) -> tuple[Hashable, Floats] | None:
    """The name and the values of the only column beside the target, if it holds numbers."""
    others = list({name for spec in specs for name in spec.columns or () if name != spec.target})
    has_factors = any(name != spec.target for spec in specs for name in spec.levels)
    if len(others) != 1 or has_factors:
        return None
    return others[0], rows.select(others).floats()[:, 0]


def _means(subject: Subject, ax: Axes, regressions: Sequence[Predicted]) -> None:
    """In a mixture, each row has the colour of its likeliest component."""
    data, numbers = subject.classified()
    rows = as_frame(data)
    spec, n_rows = regressions[0].row_spec, rows.shape[0]
    targets, target = Reading(spec, rows).targets(), text(spec.response)
    is_mixed = len(regressions) > 1
    column = _lone_column([each.row_spec for each in regressions], rows)
    fitted = np.array([regression.predict_rows(rows) for regression in regressions])
    x = column[1] if column else np.where(numbers < 0, np.nan, fitted[numbers, np.arange(n_rows)])
    colours = colours_of_rows(numbers, len(regressions))
    _observed_targets(ax, x, targets, colours)
    order = np.argsort(x)
    for number, means in enumerate(fitted if column else [x]):
        is_own = is_mixed and column is not None
        label = f"component {number}" if is_own else "fitted mean"
        colour = "black" if is_mixed and not is_own else component_colour(number)
        ax.plot(x[order], means[order], colour, lw=2, label=label if number < MAX_NAMED else None)
    ax.set(xlabel=text(column[0]) if column else f"fitted mean of {target}", ylabel=target)


def _observed_targets(ax: Axes, x: Floats, targets: Targets, colours: Sequence[str]) -> None:
    """A censored row is a triangle at its known end, which points to where the value lies."""
    low, high = targets.low, targets.low if targets.high is None else targets.high
    is_above, is_below = (high == np.inf) & (low > -np.inf), (low == -np.inf) & (high < np.inf)
    closed = np.flatnonzero(np.isfinite(low) & np.isfinite(high))
    size, opacity = marker_size(len(x)), marker_opacity(len(x))
    own = [colours[row] for row in closed.tolist()]
    ax.scatter(x[closed], targets.typical[closed], size**2, own, alpha=opacity, linewidths=0)
    for rows, end, marker in ((is_above, low, "^"), (is_below, high, "v")):
        if rows.any():
            ax.plot(x[rows], end[rows], marker, ms=size, color="C3", mfc="none", label="censored")


def _chances_of_labels(subject: Subject, ax: Axes, model: Predicted) -> None:
    """Each label's share of the rows in some bins, beside its fitted probability."""
    spec, block = model.row_spec, subject.rows(MAX_BINNED)
    rows, states = as_frame(block.data), spec.of_target.states or ()
    chances, codes = model.predict_rows(rows), Reading(spec, rows).targets().low
    column = _lone_column([spec], rows)
    is_whole = (codes >= 0) & ~np.isnan(chances[:, 0])
    if not is_whole.any():
        raise DataError(f"There are no rows to plot that have all of {list(spec.columns or ())}")
    chances, codes, weights = chances[is_whole], codes[is_whole], block.row_weights()[is_whole]
    likeliest = np.sort(np.argsort(-weights @ chances, kind="stable")[:MAX_NAMED])
    for rank, code in enumerate(likeliest):
        x, colour = column[1][is_whole] if column else chances[:, code], component_colour(rank)
        bins = _bins_of(x, weights)
        totals = np.bincount(bins, weights)
        middles, shares = (np.bincount(bins, weights * y) / totals for y in (x, codes == code))
        ax.plot(middles, shares, "o", color=colour, label=short_text(states[code]))
        if column:
            order = np.argsort(x)[:: 1 + len(x) // MAX_POINTS]
            ax.plot(x[order], chances[order, code], colour)
    if not column:
        ax.plot([0, 1], [0, 1], "0.4", lw=1, zorder=1)
    ax.set(
        xlabel=text(column[0]) if column else "fitted probability",
        ylabel=f"share of each {text(spec.response)}",
        ylim=(-0.04, 1.04),
    )
    if column:
        ax.set_title("dots: data; lines: fitted probability", size=9, loc="left")


def _bins_of(x: Floats, weights: Floats) -> Ints:
    """Each row's number among bins of about equal weight, none of which is empty."""
    n_bins = int(np.clip(weights.sum() / ROWS_PER_BIN, 2, MAX_BINS))
    edges = np.quantile(x, np.arange(1, n_bins) / n_bins, weights=weights, method="inverted_cdf")
    return np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
