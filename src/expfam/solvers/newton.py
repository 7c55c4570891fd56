"""Newton's method with a line search, safe where the Hessian is not positive definite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam.solvers.base import Minimum, Solver
from expfam.solvers.objective import Objective

ROUNDING = 1e-13  # values that differ by less, relatively, do not say which is lower


@dataclass(frozen=True, kw_only=True)
class Newton(Solver):
    """It stops when the Newton decrement, √(∇fᵀ H⁻¹ ∇f), is below `tol`."""

    tol: float = 1e-9
    max_iter: int = 200

    def _run(self, objective: Objective, start: np.ndarray) -> Minimum:
        value, gradient = objective.evaluate(start)
        path, trace, status, before = [start], [value], "max_iter", np.inf
        for _ in range(self.max_iter):
            step, downhill = objective.direction(path[-1], gradient)
            square = -gradient @ step
            # Near the optimum the decrement falls fast, until it meets the gradient's rounding.
            done = square <= self.tol * self.tol or (self.tol > 0 and before < square < 1e-14)
            found = _search(objective, path[-1], value, step, square, 1 if done else 80)
            if downhill is not None and (done or found is None):
                escape = _leave_saddle(objective, path[-1], value, downhill)
                found, done = escape or found, done and escape is None
            if found is not None:
                point, value, gradient = found
                path.append(point)
                trace.append(value)
            if done or found is None:
                status = "converged" if done or square < 1e-12 * max(abs(value), 1) else "stalled"
                break
            before = square
        return Minimum(np.array(path), np.array(trace), status)


def _search(
    objective: Objective, x: np.ndarray, value: float, step: np.ndarray, fall: float, tries: int
) -> Any:
    slack = ROUNDING * max(abs(value), 1)
    for attempt in range(tries):
        if np.array_equal(x + step, x) or not fall > 0:
            return None
        lower, gradient = objective.evaluate(x + step)
        if np.isfinite(lower) and np.isfinite(gradient).all():
            level = fall < 100 * slack and lower <= value + slack and attempt == 0
            if lower < value - 1e-4 * fall or level:
                return x + step, lower, gradient
        shrink = 0.5 if attempt < 10 else 0.1
        step, fall = step * shrink, fall * shrink
    return None


def _leave_saddle(objective: Objective, x: np.ndarray, value: float, direction: np.ndarray) -> Any:
    for length in (1, -1, 0.1, -0.1, 1e-3, -1e-3):
        lower, gradient = objective.evaluate(x + length * direction)
        if lower < value - 1e-9 * max(abs(value), 1) and np.isfinite(gradient).all():
            return x + length * direction, lower, gradient
    return None
