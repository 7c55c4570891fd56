"""The solvers, on a user's function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from expfam.data.columns import as_data
from expfam.solvers.base import Minimum, Solver, checked_solver, complain
from expfam.solvers.lbfgs import LBFGS
from expfam.solvers.objective import Objective


def minimize(
    f: Callable[[Any], Any], gradient: Callable[[Any], Any], start: Any, *,
    solver: Solver | None = None,
) -> Minimum:  # fmt: skip
    """A local minimum of f, by `LBFGS()` unless another solver is given.

    f and its gradient take a number or an array, shaped like `start`. Where f is not finite, or
    raises ValueError or ArithmeticError, the point is outside its domain.
    """
    solver = checked_solver(LBFGS() if solver is None else solver)
    first = as_data(start).floats().copy()
    if not (first.size and np.isfinite(first).all()):
        raise ValueError(f"start must hold finite numbers, not {start!r}")

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        value = np.asarray(f(x.reshape(first.shape).copy()[()]), dtype=np.float64)
        if value.size != 1:
            raise TypeError(f"f must give one number, not shape {value.shape}")
        if not np.isfinite(value):
            return np.inf, np.zeros(first.size)
        slope = np.array(gradient(x.reshape(first.shape).copy()[()]), dtype=np.float64)
        if slope.size != first.size:
            raise TypeError(f"gradient must give shape {first.shape}, not {slope.shape}")
        return value.item(), slope.reshape(-1)

    def inside(x: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            return evaluate(x)
        except (ValueError, ArithmeticError):
            return np.inf, np.zeros(first.size)

    with np.errstate(all="ignore"):
        if not all(np.isfinite(part).all() for part in evaluate(first.reshape(-1))):
            raise ValueError(f"f and its gradient must be finite at the start, {start!r}")
    found = solver.run(Objective(first.size, inside), first.reshape(-1))
    complain(found.status, solver)
    return Minimum(found.path.reshape(-1, *first.shape), found.trace, found.status)
