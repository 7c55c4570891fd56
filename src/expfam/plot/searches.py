"""Pictures of the way to the optimum."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from expfam._types import Floats, Ints
from expfam.core.domains import Positive
from expfam.core.options import Options
from expfam.core.protocols import Summarised, solve
from expfam.errors import NoMLEError, needs
from expfam.plot.names import text
from expfam.plot.style import MAX_POINTS, add_legend
from expfam.plot.subject import Subject
from expfam.results.fit import Fit
from expfam.summaries.base import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID = 160  # values of each parameter
MAX_CONTOURS = 9
MAX_MARKED = 60  # steps of a trace
SETBACKS = 10  # to which a diverged run is shown. More would only fill the picture.
STRAY = 1.5  # how far a path is followed out of the range that matters, in widths of that range
WIDE = 10  # the ratio of a range's ends from which its axis is logarithmic


def _has_diverged(fit: Fit) -> bool:
    return bool(fit.status == "diverged")


def _last_step_shown(fit: Fit) -> int:
    if fit.trace is None:
        return 0
    is_setback = np.diff(fit.trace) < -1e-3 * max(1, abs(fit.trace[0]))
    if _has_diverged(fit) and is_setback.sum() > SETBACKS:
        return int(np.flatnonzero(is_setback)[SETBACKS])
    return len(fit.trace) - 1


def _steps_shown(fit: Fit, n_steps: int) -> Ints:
    """Most happens in the first steps, so more of those are kept."""
    n_steps = min(n_steps, _last_step_shown(fit) + 1)
    if n_steps <= MAX_POINTS:
        return np.arange(n_steps)
    return np.unique(np.geomspace(1, n_steps, MAX_POINTS).round().astype(np.intp)) - 1


def _note_divergence(fit: Fit, ax: Axes) -> None:
    if _has_diverged(fit):
        last = _last_step_shown(fit)
        shown = f": the first {last:,} of {fit.n_iter:,} steps" if last < fit.n_iter else ""
        ax.set_title(f"diverged{shown}", size=9, loc="left")


def _cut_off_plunge(ax: Axes, x: Floats, heights: Floats) -> None:
    """End the axis above values far worse than the first, and point to those from its foot."""
    best = heights[np.isfinite(heights)].max(initial=-np.inf)
    reach = 10 * max(best - heights[0], abs(best), 1)
    is_lost = ~(heights >= best - reach)
    if np.isfinite(reach) and is_lost.any():
        foot = best - reach
        ax.set_ylim(foot, best + reach / 20)
        ax.plot(x[is_lost], np.full(is_lost.sum(), foot + reach / 50), "C3v", label="off the scale")
        add_legend(ax)


def has_trace(subject: Subject) -> bool:
    return subject.fit.trace is not None and len(subject.fit.trace) > 1


def trace(subject: Subject, ax: Axes) -> None:
    """The objective at each iteration."""
    fit = subject.fit
    assert fit.trace is not None
    steps = _steps_shown(fit, len(fit.trace))
    ax.plot(steps, fit.trace[steps], marker="o" if len(steps) <= MAX_MARKED else "", ms=4)
    _cut_off_plunge(ax, steps.astype(np.float64), fit.trace[steps])
    ax.locator_params("x", integer=True)
    ax.set(xlabel="iteration", ylabel="log-likelihood" if fit.is_maximum else "objective")
    _note_divergence(fit, ax)


class _Range(NamedTuple):
    """The values of a parameter along its axis."""

    grid: Floats
    scale: str  # "linear" or "log"


def _estimates_shown(fit: Fit) -> dict[str, float]:
    """The first two free parameters that are single, finite numbers."""
    values = fit.model.parameter_values()
    names = [name for name in fit.free if not np.ndim(values[name]) and np.isfinite(values[name])]
    return {name: float(values[name]) for name in names[:2]}


def _missed_maximum(fit: Fit) -> dict[str, float]:
    """That which a diverged solver did not reach, by the family's own estimator; or else empty."""
    if not _has_diverged(fit):
        return {}
    blank, summary = fit.likelihood_model.with_values(dict.fromkeys(fit.free)), fit.statistics
    assert isinstance(blank, Summarised) and isinstance(summary, Summary)
    try:
        values = solve(blank, summary, Options(fit.free)).values
    except NoMLEError:
        return {}
    return {name: float(values[name]) for name in _estimates_shown(fit)}


def has_contours(subject: Subject) -> bool:
    return not subject.fit.has_local_summary and bool(_estimates_shown(subject.fit))


def contours(subject: Subject, ax: Axes) -> None:
    """The log-likelihood over one or two parameters, and the solver's path."""
    fit = subject.fit
    estimates, maximum, path, ranges = _estimates_shown(fit), _missed_maximum(fit), {}, {}
    for name, estimate in estimates.items():
        visited = (fit.path or {}).get(name, np.array([estimate]))
        path[name] = visited[_steps_shown(fit, len(visited))]
        ranges[name] = _range_of(fit, name, path[name], [estimate, maximum.get(name, estimate)])
    log_likelihood = fit.loglik_grid(**{name: each.grid for name, each in ranges.items()})
    x_name, *others = estimates
    x = ranges[x_name]
    ax.set(xlabel=text(x_name), xscale=x.scale, xlim=x.grid[[0, -1]])
    if others:
        y = ranges[others[0]]
        ax.set(ylabel=text(others[0]), yscale=y.scale, ylim=y.grid[[0, -1]])
        _shade(ax, x.grid, y.grid, max(fit.loglik, log_likelihood.max()) - log_likelihood.T)
    else:
        ax.plot(x.grid, log_likelihood, color="0.4")
        ax.set(ylabel="log-likelihood", ylim=ax.get_ylim())  # which the path must not stretch

    def draw(points: Mapping[str, Floats | float], style: str, label: str, size: int) -> None:
        across = np.atleast_1d(points[x_name])
        up = points[others[0]] if others else fit.loglik_grid(**{x_name: across})
        ax.plot(across, up, style, ms=size, lw=1, label=label)

    if len(path[x_name]) > 1:
        draw(path, "C0o-", "path" if _has_diverged(fit) else f"{fit.n_iter:,} steps", 3)
        draw({name: visited[:1] for name, visited in path.items()}, "C0s", "start", 7)
    if _has_diverged(fit):
        draw(estimates, "C1D", "best point seen", 5)
    if peak := maximum if _has_diverged(fit) else estimates:
        draw(peak, "C3*", "maximum" if maximum else "estimate", 11)
    _note_divergence(fit, ax)
    add_legend(ax)


def _range_of(fit: Fit, name: str, visited: Floats, marked: list[float]) -> _Range:
    """It spans the start, the marked values and a wide interval, and the path near those."""
    domain = fit.model.domains[name]
    interval = None if _has_diverged(fit) else fit.flat_intervals(0.9999)[name]
    core = np.array([visited[0], *marked, *(interval or ())], np.float64)
    core = core[np.isfinite(core)]
    is_wide = isinstance(domain, Positive) and 0 < WIDE * core.min() < core.max()
    if is_wide:
        core, visited = np.log(core), np.log(visited)
    is_near = np.abs(visited - np.clip(visited, core.min(), core.max())) <= STRAY * np.ptp(core)
    ends = np.append(core, visited[is_near])
    margin = (0.3 if _has_diverged(fit) else 0.1) * float(np.ptp(ends))
    if not margin:
        # A bound of the support has no interval: the likelihood falls within a few rows' spacing.
        size = max(map(abs, _estimates_shown(fit).values())) or 1
        margin = 5 * size / max(fit.n, 10)
    line = np.linspace(ends.min() - margin, ends.max() + margin, GRID)
    line = np.exp(line) if is_wide else line
    return _Range(line[domain.contains(line)], "log" if is_wide else "linear")


def _shade(ax: Axes, x: Floats, y: Floats, fall: Floats) -> None:
    """Darker where the log-likelihood has fallen from its peak by 0.1, 0.3, 1, 3 and so on.

    A key gives the levels, since labels on the lines would collide where those run close.
    """
    levels = np.outer(10.0 ** np.arange(-1, 30), [1, 3]).ravel()
    n_reached = max(2, int(np.searchsorted(levels, np.quantile(fall[np.isfinite(fall)], 0.9))))
    levels = np.append(0, levels[:n_reached][-MAX_CONTOURS:])
    greys = needs("matplotlib", "plot").colormaps["Greys"](np.linspace(0, 0.5, len(levels)))
    capped = np.fmin(fall, 2 * levels[-1])  # so that what is impossible is darkest
    shaded = ax.contourf(x, y, capped, levels, colors=greys, extend="max")
    ax.figure.colorbar(shaded, ax=ax, label="fall in log-likelihood", ticks=levels, format="%g")
