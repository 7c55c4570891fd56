"""The upper tail of a distribution beside its data: as a survival curve, and as return levels."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from expfam._types import Floats, Ints
from expfam.families.univariate import Univariate
from expfam.plot.style import POINT_COLOUR, add_legend, marker_size, rival_style
from expfam.plot.subject import Subject
from expfam.results.survival import Survival, is_right_censored

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_STEPS = 2000  # of a curve, and the most points, beyond which only the tail keeps every one
MOST_TICKS = 300  # that mark censored rows
LEAST_PERIOD = 1000  # in rows, to which a model's return levels are drawn


def has_tail(subject: Subject) -> bool:
    spec = subject.model.row_spec
    return isinstance(subject.model, Univariate) and not (spec.has_labels or spec.period)


def prefers_survival(subject: Subject) -> bool:
    """A histogram would hide what censoring has left unknown."""
    return subject.is_partly_known and subject.bins is None


def _thinned(size: int) -> slice | Ints:
    if size <= MOST_STEPS:
        return slice(None)
    evenly = np.linspace(0, size - 1, MOST_STEPS // 2)
    return np.union1d(evenly, size - np.geomspace(1, size, MOST_STEPS // 2)).astype(np.intp)


def survival(subject: Subject, ax: Axes) -> None:
    """P(X > x), over the estimate that assumes no family."""
    assert isinstance(subject.model, Univariate)
    low, high = subject.model.ppf([1e-3, 0.999])
    least = 1e-3
    if subject.data is not None:
        low, high, least = _draw_estimate(subject, ax)
    is_logarithmic = subject.has_log_values and high > 0
    if not is_logarithmic:
        start = subject.model.limits.low
        low = start if 0 <= low - start < high - low else low
    grid = (np.geomspace if is_logarithmic else np.linspace)(low, high, 400)
    is_discrete = subject.model.row_spec.measure == "mass"
    for number, (name, model) in enumerate(subject.curves):
        style = "steps-post" if is_discrete else "default"
        ax.plot(grid, model.sf(grid), label=name, drawstyle=style, **rival_style(number))
    given = "" if subject.entry is None else f", given over {subject.entry:g}"
    ax.set(xlabel=subject.column_title(0), ylabel=f"chance of more{given}")
    if is_logarithmic:
        ax.set_xscale("log")
    if subject.has_log_chances:
        ax.set(yscale="log", ylim=(least / 5, 1.5))
    else:
        ax.set_ylim(top=1.02, bottom=max(ax.get_ylim()[0], 0))
    add_legend(ax)


def _draw_estimate(subject: Subject, ax: Axes) -> tuple[float, float, float]:
    """Gives the range of the values, and the least level."""
    ends, estimate = subject.ends, subject.survival
    known = np.concatenate([ends.low, ends.high])
    known = known[np.isfinite(known) & ((known > 0) | (not subject.has_log_values))]
    low, high = float(known.min()), float(known.max())
    starts, stops, levels = (part[_thinned(len(part))] for part in estimate)
    before = np.append(1, levels)
    x = np.r_[low, np.clip(np.column_stack([starts, stops]), low, high).reshape(-1), high]
    y = np.repeat(before, 2)
    if len(stops) and stops[-1] == np.inf:
        x, y = x[:-2], y[:-2]  # where the last of the mass lies is not known
    name = "data"
    if (ends.low < ends.high).any() or ends.entry is not None:
        name = "Kaplan-Meier" if is_right_censored(ends) else "Turnbull"
    ax.plot(x, y, color="0.35", lw=1, label=name)
    censored = np.unique(ends.low[(ends.high == np.inf) & (ends.low >= low)])
    if name == "Kaplan-Meier" and 0 < len(censored) <= MOST_TICKS:
        heights = np.append(1, estimate.levels)[np.searchsorted(estimate.stops, censored, "right")]
        ax.plot(censored, heights, "|", color="0.35", ms=6, label="censored")
    return low, high, float(before[before > 1e-12].min())


def return_levels(subject: Subject, ax: Axes) -> None:
    """The level that is exceeded once in each period, with the data at their own periods."""
    longest = max(LEAST_PERIOD, 5 * subject.fit.n)
    chances = 1 / np.geomspace(1.05, longest, 200)
    periods = 1 / (chances * subject.rate)
    if subject.data is not None:
        values, own_chances = _plotting_positions(subject.survival, subject.n_shown)
        kept = _thinned(len(values))
        own_periods = 1 / (own_chances[kept] * subject.rate)
        (dots,) = ax.plot(own_periods, values[kept], "o", color=POINT_COLOUR, label="data")
        dots.set(ms=marker_size(len(values)), mew=0, zorder=2.2)
    for number, (name, model) in enumerate(subject.curves):
        ax.plot(periods, model.isf(chances), label=name, **rival_style(number))
    ax.set(xscale="log", xlabel="return period", ylabel=subject.column_title(0))
    ax.xaxis.set_major_formatter("{x:g}")
    if subject.has_log_values:
        ax.set_yscale("log")
    if len(subject.curves) == 1:
        with suppress(ValueError):  # where the fit has no errors, or its quantiles are counts
            _, low, high = subject.fit.interval(lambda model: subject.seen(model).isf(chances))
            low = np.maximum.accumulate(low)  # what bounds one level bounds those of longer periods
            bottom = ax.get_ylim()[0]
            ax.fill_between(periods, low, high, color="C0", alpha=0.2, lw=0, label="95% interval")
            ax.set_ylim(bottom=bottom)
    ax.legend(frameon=False, fontsize="small", loc="upper left")


def _plotting_positions(estimate: Survival, n: float) -> tuple[Floats, Floats]:
    """Weibull's: the k-th largest of n values is exceeded with a chance of k / (n + 1)."""
    middle = (np.append(1, estimate.levels[:-1]) + estimate.levels) / 2
    is_known = np.isfinite(estimate.stops)
    return estimate.stops[is_known], ((n * middle + 0.5) / (n + 1))[is_known]
