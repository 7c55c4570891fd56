"""Newton's method with a line search, safe where the Hessian is not positive definite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from expfam._types import Floats
from expfam.solvers.base import Minimum, Solver
from expfam.solvers.objective import Objective

ROUNDING = 1e-13  # values that differ by less, relatively, do not say which is lower


class _Point(NamedTuple):
    x: Floats
    value: float
    gradient: Floats


@dataclass(frozen=True, kw_only=True)
class Newton(Solver):
    """Newton's method with a line search, passed as ``solver=Newton(...)``.

    Parameters
    ----------
    tol : float
        It stops when the Newton decrement, √(∇fᵀ H⁻¹ ∇f), is below this. With 0, it runs all
        `max_iter` iterations.
    max_iter : int
        The most iterations to run.

    Examples
    --------
    >>> fit = ef.Gamma().fit([1.0, 2.0, 4.0, 7.0], solver=ef.Newton())
    >>> fit.status, round(float(fit.model.shape), 2)
    ('converged', 2.18)
    """

    tol: float = 1e-9
    max_iter: int = 200

    def _run(self, objective: Objective, start: Floats) -> Minimum:
        point = _Point(start, *objective.evaluate(start))
        path, trace = [start], [point.value]
        status, last_decrement = "max_iter", np.inf
        for _ in range(self.max_iter):
            step, negative_curvature = objective.direction(point.x, point.gradient)
            decrement = float(-point.gradient @ step)  # the square of Newton's
            # Near the optimum the decrement falls fast, until it meets the gradient's rounding.
            at_rounding = self.tol > 0 and last_decrement < decrement < 1e-14
            done = decrement <= self.tol * self.tol or at_rounding
            lower = _line_search(objective, point, step, decrement, tries=1 if done else 80)
            if negative_curvature is not None and (done or lower is None):
                beyond_saddle = _leave_saddle(objective, point, negative_curvature)
                if beyond_saddle is not None:
                    lower, done = beyond_saddle, False
            if lower is not None:
                point = lower
                path.append(point.x)
                trace.append(point.value)
            if done or lower is None:
                negligible = decrement < 1e-12 * max(abs(point.value), 1)
                status = "converged" if done or negligible else "stalled"
                break
            last_decrement = decrement
        return Minimum(np.array(path), np.array(trace), status)


def _line_search(
    objective: Objective, start: _Point, step: Floats, fall: float, tries: int
) -> _Point | None:
    """Shorten the step until the value drops by a share of `fall`, which the gradient predicts."""
    slack = ROUNDING * max(abs(start.value), 1)
    for attempt in range(tries):
        x = start.x + step
        if np.array_equal(x, start.x) or not fall > 0:
            return None
        value, gradient = objective.evaluate(x)
        if np.isfinite(value) and np.isfinite(gradient).all():
            # A whole step is trusted where its gain is too small for the values to show.
            level = attempt == 0 and fall < 100 * slack and value <= start.value + slack
            if value < start.value - 1e-4 * fall or level:
                return _Point(x, value, gradient)
        shrink = 0.5 if attempt < 10 else 0.1
        step, fall = step * shrink, fall * shrink
    return None


def _leave_saddle(objective: Objective, saddle: _Point, direction: Floats) -> _Point | None:
    """A clearly lower point along a direction of negative curvature, if there is one."""
    enough = saddle.value - 1e-9 * max(abs(saddle.value), 1)
    for length in (1, -1, 0.1, -0.1, 1e-3, -1e-3):
        x = saddle.x + length * direction
        value, gradient = objective.evaluate(x)
        if value < enough and np.isfinite(gradient).all():
            return _Point(x, value, gradient)
    return None
