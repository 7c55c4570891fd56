"""SciPy's L-BFGS, kept inside the function's domain."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from expfam._types import Floats
from expfam.solvers.base import Minimum, Solver
from expfam.solvers.objective import Objective

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

MAX_RESTARTS = 30


@dataclass(frozen=True, kw_only=True)
class LBFGS(Solver):
    """The limited-memory BFGS method, passed as ``solver=LBFGS(...)``. It needs no Hessian.

    Parameters
    ----------
    tol : float
        It stops when no entry of the gradient reaches this, or rounding hides any further gain.
        With 0, it runs all `max_iter` iterations.
    max_iter : int
        The most iterations to run.

    Examples
    --------
    >>> fit = ef.Gamma().fit([1.0, 2.0, 4.0, 7.0], solver=ef.LBFGS())
    >>> fit.status, round(float(fit.model.shape), 2)
    ('converged', 2.18)
    """

    tol: float = 1e-9
    max_iter: int = 10_000

    def _run(self, objective: Objective, start: Floats) -> Minimum:
        return self.within(objective, start, None)

    def within(self, objective: Objective, start: Floats, lower: Floats | None) -> Minimum:
        """The minimum where no coordinate is below `lower`."""
        value, gradient = objective.evaluate(start)
        path, trace, unit = [start], [value], 1.0
        least_slope = 1e-6 * max(min(np.abs(gradient).max(), 1), 1e-2)

        def is_level(slope: float) -> bool:
            """Whether the rounding of the values hides any further gain at this slope."""
            return bool(slope < max(least_slope, np.sqrt(1e-13 * abs(trace[-1]))))

        for _ in range(MAX_RESTARTS):
            if lower is not None:
                gradient = np.where((path[-1] <= lower) & (gradient > 0), 0, gradient)
            steepest = np.abs(gradient).max()
            if steepest < self.tol or len(trace) == self.max_iter + 1:
                status = "converged" if steepest < self.tol else "max_iter"
                return Minimum(np.array(path), np.array(trace), status)
            before = trace[-1]
            self._extend(objective, path, trace, lower, unit)
            if trace[-1] < before:
                gradient = objective.evaluate(path[-1])[1]
            elif is_level(steepest) or unit < 1e-10:
                break
            else:
                unit /= 1024  # SciPy's first step has length 1, which may be far too long
        status = "converged" if is_level(steepest) else "stalled"
        return Minimum(np.array(path), np.array(trace), status)

    def _extend(
        self,
        objective: Objective,
        path: list[Floats],
        trace: list[float],
        lower: Floats | None,
        unit: float,
    ) -> None:
        """Add one run of SciPy's solver to `path` and `trace`. It sees x in multiples of `unit`."""
        from scipy import optimize  # slow to import

        def evaluate(scaled: Floats) -> tuple[float, Floats]:
            value, gradient = objective.evaluate(scaled * unit)
            if np.isfinite(value) and np.isfinite(gradient).all():
                return value, gradient * unit
            # SciPy's search cannot take an infinity, but backs away from a rise.
            return trace[-1] + max(1, abs(trace[-1])), np.zeros(len(scaled))

        def record(intermediate_result: OptimizeResult) -> None:
            path.append(intermediate_result.x * unit)
            trace.append(intermediate_result.fun)

        iterations_left = self.max_iter + 1 - len(trace)
        optimize.minimize(
            evaluate,
            path[-1] / unit,
            jac=True,
            method="L-BFGS-B",
            callback=record,
            bounds=None if lower is None else optimize.Bounds(lower / unit),
            options={
                "maxiter": iterations_left,
                "maxfun": 60 * iterations_left,
                "maxls": 50,
                "maxcor": 20,
                "ftol": 0,
                "gtol": self.tol * unit,
            },
        )
