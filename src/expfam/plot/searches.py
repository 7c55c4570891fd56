"""Pictures of the way to the optimum."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam.plot.subject import POINTS, Subject, text

GRID = 160


def _thinned(n: int) -> np.ndarray:
    """Most happens in the first steps, so more of those are kept."""
    return (
        np.unique(np.geomspace(1, n, POINTS).round().astype(int)) - 1
        if n > POINTS
        else np.arange(n)
    )


def trace(subject: Subject, ax: Any) -> None:
    values: Any = subject.fit.trace
    steps = _thinned(len(values))
    ax.plot(steps, values[steps], marker="o" if len(steps) <= 60 else "", ms=4)
    ax.locator_params("x", integer=True)
    ax.set(xlabel="iteration", ylabel="log-likelihood" if subject.fit.is_maximum else "objective")


def _axes(subject: Subject) -> list[str]:
    """The first two free parameters that are single, finite numbers."""
    values = subject.model.parameter_values()
    return [n for n in subject.fit.free if not np.ndim(values[n]) and np.isfinite(values[n])][:2]


def has_contours(subject: Subject) -> bool:
    return not subject.fit.has_local_summary and bool(_axes(subject))


def _line(subject: Subject, name: str, visited: np.ndarray) -> np.ndarray:
    """Values that span the path and a wide interval."""
    ends = np.append(visited, subject.fit.flat_intervals(0.9999)[name] or [])
    ends = ends[np.isfinite(ends)]
    # A bound of the support has no interval: the likelihood falls within a few rows' spacing.
    size = max(abs(subject.model.parameter_values()[other]) for other in _axes(subject))
    margin = 0.1 * np.ptp(ends) or 5 * (size or 1) / max(subject.fit.n, 10)
    line = np.linspace(ends.min() - margin, ends.max() + margin, GRID)
    return line[subject.model.domains[name].contains(line)]


def contours(subject: Subject, ax: Any) -> None:
    fit, names, values = subject.fit, _axes(subject), subject.model.parameter_values()
    path = [(fit.path or {}).get(name, np.array([values[name]])) for name in names]
    path = [each[_thinned(len(each))] for each in path]
    lines = [_line(subject, name, each) for name, each in zip(names, path, strict=True)]
    grid, best = fit.loglik_grid(**dict(zip(names, lines, strict=True))), [values[n] for n in names]
    if len(names) == 1:
        ax.plot(lines[0], grid, color="0.4")
        path.append(fit.loglik_grid(**{names[0]: path[0]}))
        best.append(fit.loglik)
    else:
        fall = np.ma.masked_invalid(max(fit.loglik, grid.max()) - grid.T)
        levels = np.outer(10.0 ** np.arange(-1, 30), [1, 3]).ravel()
        drawn = ax.contour(
            *lines, fall, levels[levels < fall.max()][-9:], colors="0.55", linewidths=0.8
        )
        ax.clabel(drawn, fmt=lambda level: f"−{level:g}", fontsize=8)
    if len(path[0]) > 1:
        ax.plot(*path, "C0", marker="o", ms=3, lw=1, label=f"{fit.n_iter} steps")
    ax.plot(*best, "C3*", ms=11, label="estimate")
    ax.set(xlabel=text(names[0]), ylabel=text([*names, "log-likelihood"][1]))
    ax.legend()
