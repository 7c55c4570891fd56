"""Fitting by the solver that the user chose, on a chart of the free parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from expfam.core.chart import Chart
from expfam.core.model import Model
from expfam.core.options import Options, Solution
from expfam.core.protocols import Summarised, solve
from expfam.core.surfaces import objective_of
from expfam.results.history import Recorded, Walk, stacked
from expfam.solvers.base import Solver, checked_solver
from expfam.solvers.objective import Objective
from expfam.summaries.base import Summary, Tallied

M = TypeVar("M", bound=Model)
T = TypeVar("T", bound=Tallied)


def checked_start(model: M, start: Any) -> M:
    """The user's `start`, if it is a model like this one with every parameter set."""
    if type(start) is not type(model) or start.domains.keys() != model.domains.keys():
        raise TypeError(f"start must be a model like {model!r}, not {start!r}")
    checked: M = start
    checked.require_set("start=")
    return checked


def origin_for(best: M, start: Model, free: tuple[str, ...]) -> M:
    """The start, with the limits that only the optimum has: no finite step would reach them."""
    ours, theirs, values = best.parameter_values(), start.parameter_values(), {}
    for name in free:
        domain, labels = best.domains[name], best.parameter_labels(name)
        other_labels = bool(labels) and start.parameter_labels(name) not in (None, labels)
        if np.shape(ours[name]) != np.shape(theirs[name]) or other_labels:
            raise ValueError(f"start's {name} does not have the shape or the labels of the data")
        at_limit = domain.on_boundary(ours[name])
        if np.any(domain.on_boundary(theirs[name]) & ~at_limit):
            raise ValueError(f"start's {name} is at a limit, which no step can leave")
        values[name] = domain.tidy(np.asarray(np.where(at_limit, ours[name], theirs[name])))
    return best.with_values(values)


def walk(
    chart: Chart[M],
    objective: Objective,
    solver: Solver,
    summarise: Callable[[M], T],
    maximum: float,
) -> tuple[Solution, T]:
    """Run the solver from the chart's origin. Gives the summary where it ends, too."""
    theta = np.zeros(chart.size)
    if not np.isfinite(objective.evaluate(theta)[0]):
        raise ValueError("The data are impossible under the start, or too unlikely for float64")
    found = solver.run(objective, theta)
    end = int(found.trace.argmin()) if found.status == "diverged" else found.n_iter
    model = chart.origin.with_values(chart.values_at(found.path[end]))
    summary, status = summarise(model), found.status
    loglik, n = float(model.log_likelihood(summary)), float(summary.n)
    if status in ("converged", "stalled"):
        # A flat asymptote passes for an optimum, and a gradient's rounding for none.
        allowed = max(1e-9, 1e3 * solver.tol) if status == "converged" else 1e-12
        reached = maximum - loglik <= allowed * max(n, abs(maximum))
        status = "converged" if reached else "stalled"
    history = Walk(chart, found, n, end, loglik)
    return Solution(model.parameter_values(), found.n_iter, status, history), summary


def descend(best: Summarised, summary: Summary, options: Options) -> Solution:
    """Reach `best` again by the chosen solver, from its start or the family's first guess."""
    # A part with no weight may hold NaN, though the whole has not failed.
    if any(np.isnan(value).any() for value in best.parameter_values().values()):
        return Solution(best.parameter_values())
    smooth = tuple(name for name in options.free if not best.domains[name].bounds_support)
    start = options.start
    if start is None:
        blank = best.unset(*options.free)
        start = blank.with_values(solve(blank, summary, Options(options.free, max_steps=0)).values)
    chart = Chart(origin_for(best, start, smooth), smooth, summary)
    maximum = float(best.log_likelihood(summary))
    if not chart.size:
        history = Recorded([maximum], stacked([best], options.free))
        return Solution(best.parameter_values(), 0, "converged", history)
    solver = checked_solver(options.solver)
    return walk(chart, objective_of(chart, summary), solver, lambda _: summary, maximum)[0]
