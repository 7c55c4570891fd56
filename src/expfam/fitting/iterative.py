"""Fitting by the solver that the user chose, on a chart of the free parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from expfam.core.chart import Chart
from expfam.core.model import Model, Values
from expfam.core.request import Request
from expfam.results.history import Recorded, Walk, stacked
from expfam.solvers.base import Solver
from expfam.solvers.objective import Differenced, Objective


def surface(chart: Chart, summary: Any) -> Differenced:
    """The mean negative log-likelihood that the statistics give."""

    def value(theta: np.ndarray) -> float:
        model = chart.model_at(theta)
        mean = np.nan if model is None else -model._loglik(summary) / summary.n
        return float(mean) if np.isfinite(mean) else np.inf

    return Differenced(chart.size, value)


def local_surface(chart: Chart, summarise: Callable[[Any], Any]) -> Objective:
    """The same from a pass at each point: local statistics hold there, and have the right slope."""

    def evaluate(theta: np.ndarray) -> tuple[float, np.ndarray]:
        model = chart.model_at(theta)
        if model is None:
            return np.inf, np.zeros(chart.size)
        return surface(chart, summarise(model)).evaluate(theta)

    return Objective(chart.size, evaluate)


def objective_of(chart: Chart, summary: Any) -> Objective:
    origin: Any = chart.origin
    terms = origin._losses(summary)
    return surface(chart, summary) if terms is None else Objective.of_terms(terms, chart.moves)


def checked_start(model: Model, start: Any) -> Any:
    if type(start) is not type(model) or start._domains.keys() != model._domains.keys():
        raise TypeError(f"start must be a model like {model!r}, not {start!r}")
    start._require_set("start=")
    return start


def origin_for(best: Model, start: Model, free: tuple[str, ...]) -> Model:
    """The start, with the limits that only the optimum has: no finite step would reach them."""
    ours, theirs, values = best._values(), start._values(), {}
    for name in free:
        domain = best._domains[name]
        if np.shape(ours[name]) != np.shape(theirs[name]) or (
            start._axis_labels(name) not in (None, best._axis_labels(name) or None)
            and best._axis_labels(name)
        ):
            raise ValueError(f"start's {name} does not have the shape or the labels of the data")
        at_limit = domain.on_boundary(ours[name])
        if np.any(domain.on_boundary(theirs[name]) & ~at_limit):
            raise ValueError(f"start's {name} is at a limit, which no step can leave")
        values[name] = domain.tidy(np.asarray(np.where(at_limit, ours[name], theirs[name])))
    return best._with(values)


def walk(
    chart: Chart, objective: Objective, solver: Solver, request: Request,
    summarise: Callable[[Any], Any], best: float | None = None,
) -> tuple[Any, Any]:  # fmt: skip
    """Run the solver; give the model and its statistics. `best` is the maximum, where known."""
    theta = np.zeros(chart.size)
    if not np.isfinite(objective.evaluate(theta)[0]):
        raise ValueError("The data are impossible under the start, or too unlikely for float64")
    found = solver.run(objective, theta)
    end = int(found.trace.argmin()) if found.status == "diverged" else found.n_iter
    model = chart.origin._with(chart.values_at(found.path[end]))
    summary, status = summarise(model), found.status
    loglik, n = float(model._loglik(summary)), float(summary.n)
    if best is not None and status in ("converged", "stalled"):
        # A flat asymptote passes for an optimum, and a gradient's rounding for none.
        allowed = max(1e-9, 1e3 * solver.tol) if status == "converged" else 1e-12
        status = "converged" if best - loglik <= allowed * max(n, abs(best)) else "stalled"
    request.report(found.n_iter, status)
    request.history = Walk(chart, found, n, end, loglik)
    return model, summary


def descend(best: Any, summary: Any, request: Request) -> Values:
    """Reach `best` again by the request's solver, from its start or the family's first guess."""
    if best._unfitted():
        return dict(best._values())
    smooth = tuple(name for name in request.free if name not in best._edges)
    start = request.start
    if start is None:
        blank = best.unset(*request.free)
        start = blank._with(Request(request.free, max_steps=0).estimate(blank, summary))
    chart = Chart(origin_for(best, start, smooth), smooth, summary)
    if not chart.size:
        request.report(0, "converged")
        request.history = Recorded([best._loglik(summary)], stacked([best], request.free))
        return dict(best._values())
    objective = objective_of(chart, summary)
    model, _ = walk(
        chart, objective, request.solver, request, lambda model: summary, best._loglik(summary)
    )
    return dict(model._values())
