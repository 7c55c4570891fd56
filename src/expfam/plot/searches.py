"""Pictures of the way to the optimum."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.plot.subject import MAX_POINTS, Subject, text
from expfam.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID = 160  # values of each parameter
MAX_CONTOURS = 9


def _steps_shown(n_steps: int) -> Ints:
    """Most happens in the first steps, so more of those are kept."""
    if n_steps <= MAX_POINTS:
        return np.arange(n_steps)
    return np.unique(np.geomspace(1, n_steps, MAX_POINTS).round().astype(np.intp)) - 1


def has_trace(subject: Subject) -> bool:
    return subject.fit.trace is not None and len(subject.fit.trace) > 1


def trace(subject: Subject, ax: Axes) -> None:
    """The objective at each iteration."""
    fit = subject.fit
    assert fit.trace is not None
    steps = _steps_shown(len(fit.trace))
    ax.plot(steps, fit.trace[steps], marker="o" if len(steps) <= 60 else "", ms=4)
    ax.locator_params("x", integer=True)
    ax.set(xlabel="iteration", ylabel="log-likelihood" if fit.is_maximum else "objective")


def _estimates_shown(fit: Fit) -> dict[str, float]:
    """The first two free parameters that are single, finite numbers."""
    values = fit.model.parameter_values()
    names = [name for name in fit.free if not np.ndim(values[name]) and np.isfinite(values[name])]
    return {name: float(values[name]) for name in names[:2]}


def has_contours(subject: Subject) -> bool:
    return not subject.fit.has_local_summary and bool(_estimates_shown(subject.fit))


def contours(subject: Subject, ax: Axes) -> None:
    """The log-likelihood over one or two parameters, and the solver's path."""
    fit = subject.fit
    estimates, path = _estimates_shown(fit), {}
    for name, estimate in estimates.items():
        visited = (fit.path or {}).get(name, np.array([estimate]))
        path[name] = visited[_steps_shown(len(visited))]
    grid = {name: _grid_line(fit, name, visited) for name, visited in path.items()}
    log_likelihood = fit.loglik_grid(**grid)
    if len(estimates) == 1:
        (x_name,), y_name = estimates, "log-likelihood"
        ax.plot(grid[x_name], log_likelihood, color="0.4")
        path_y, best_y = fit.loglik_grid(**path), fit.loglik
    else:
        x_name, y_name = estimates
        peak = max(fit.loglik, log_likelihood.max())
        _contour_lines(ax, grid[x_name], grid[y_name], peak - log_likelihood.T)
        path_y, best_y = path[y_name], estimates[y_name]
    if len(path_y) > 1:
        ax.plot(path[x_name], path_y, "C0", marker="o", ms=3, lw=1, label=f"{fit.n_iter} steps")
    ax.plot(estimates[x_name], best_y, "C3*", ms=11, label="estimate")
    ax.set(xlabel=text(x_name), ylabel=text(y_name))
    ax.legend()


def _grid_line(fit: Fit, name: str, visited: Floats) -> Floats:
    """Values of a parameter that span its path and a wide interval."""
    ends = np.append(visited, fit.flat_intervals(0.9999)[name] or [])
    ends = ends[np.isfinite(ends)]
    margin = 0.1 * np.ptp(ends)
    if not margin:
        # A bound of the support has no interval: the likelihood falls within a few rows' spacing.
        size = max(map(abs, _estimates_shown(fit).values())) or 1
        margin = 5 * size / max(fit.n, 10)
    line: Floats = np.linspace(ends.min() - margin, ends.max() + margin, GRID)
    in_range: Bools = fit.model.domains[name].contains(line)
    return line[in_range]


def _contour_lines(ax: Axes, x: Floats, y: Floats, fall: Floats) -> None:
    """Where the log-likelihood has fallen from its peak by 0.1, 0.3, 1, 3 and so on."""
    finite_fall = np.ma.masked_invalid(fall)
    levels = np.outer(10.0 ** np.arange(-1, 30), [1, 3]).ravel()
    levels = levels[levels < finite_fall.max()][-MAX_CONTOURS:]
    lines = ax.contour(x, y, finite_fall, levels, colors="0.55", linewidths=0.8)
    ax.clabel(lines, fmt=lambda level: f"−{level:g}", fontsize=8)
