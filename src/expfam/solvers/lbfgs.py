"""SciPy's L-BFGS, kept inside the function's domain."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam.solvers.base import Minimum, Solver
from expfam.solvers.objective import Objective

MAX_RESTARTS = 30


@dataclass(frozen=True, kw_only=True)
class LBFGS(Solver):
    """It stops when no entry of the gradient reaches `tol`, or rounding hides any further gain."""

    tol: float = 1e-9
    max_iter: int = 10_000

    def _run(self, objective: Objective, start: np.ndarray) -> Minimum:
        return self.within(objective, start, None)

    def within(self, objective: Objective, start: np.ndarray, lower: np.ndarray | None) -> Minimum:
        """The minimum where no coordinate is below `lower`."""
        from scipy import optimize  # slow to import

        value, gradient = objective.evaluate(start)
        path, trace, reach = [start], [value], 1.0
        # The slope at which the rounding of the values hides any further gain.
        level = 1e-6 * max(min(np.abs(gradient).max(), 1), 1e-2)

        def inside(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = objective.evaluate(scaled * reach)
            if np.isfinite(value) and np.isfinite(gradient).all():
                return value, gradient * reach
            # SciPy's search cannot take an infinity, but backs away from a rise.
            return trace[-1] + max(1, abs(trace[-1])), np.zeros(len(scaled))

        def record(intermediate_result: Any) -> None:
            path.append(intermediate_result.x * reach)
            trace.append(intermediate_result.fun)

        for _ in range(MAX_RESTARTS):
            if lower is not None:
                gradient = np.where((path[-1] <= lower) & (gradient > 0), 0, gradient)
            left, before = self.max_iter + 1 - len(trace), trace[-1]
            steepest = np.abs(gradient).max()
            if steepest < self.tol or not left:
                status = "converged" if steepest < self.tol else "max_iter"
                return Minimum(np.array(path), np.array(trace), status)
            options = {"maxiter": left, "maxfun": 60 * left, "maxls": 50, "maxcor": 20, "ftol": 0}
            optimize.minimize(
                inside, path[-1] / reach, jac=True, method="L-BFGS-B", callback=record,
                bounds=None if lower is None else optimize.Bounds(lower / reach),
                options={**options, "gtol": self.tol * reach},
            )  # fmt: skip
            if trace[-1] < before:
                gradient = objective.evaluate(path[-1])[1]
            elif steepest < max(level, np.sqrt(1e-13 * abs(before))) or reach < 1e-10:
                break
            else:
                reach /= 1024  # SciPy's first step has length 1, which may be far too long
        level = steepest < max(level, np.sqrt(1e-13 * abs(trace[-1])))
        return Minimum(np.array(path), np.array(trace), "converged" if level else "stalled")
