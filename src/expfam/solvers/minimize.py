"""The solvers, on a user's function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from expfam._types import Floats
from expfam.data.containers import as_data
from expfam.solvers.base import Minimum, Solver, checked_solver, complain
from expfam.solvers.lbfgs import LBFGS
from expfam.solvers.objective import Objective


def minimize(
    f: Callable[[Any], Any],
    gradient: Callable[[Any], Any],
    start: Any,
    *,
    solver: Solver | None = None,
) -> Minimum:
    """A local minimum of a function, from its values and its gradient.

    Parameters
    ----------
    f : callable
        Takes a number or an array, shaped like `start`, and returns a number. Where it is not
        finite, or raises ValueError or ArithmeticError, the point is outside its domain.
    gradient : callable
        Takes the same, and returns the derivatives of `f` in that shape.
    start : float or array_like
        The first point, at which `f` and its gradient must be finite.
    solver : Newton, LBFGS or GradientDescent, optional
        ``LBFGS()`` by default.

    Returns
    -------
    Minimum
        It has the point `x`, its `value`, `n_iter` and `status`. `path` and `trace` hold the point
        and the value at the start and after each iteration.

    Examples
    --------
    >>> centre = np.array([1.0, -2.0])
    >>> found = ef.minimize(lambda x: ((x - centre) ** 2).sum(), lambda x: 2 * (x - centre), [0, 0])
    >>> found.x.round(6), found.status
    (array([ 1., -2.]), 'converged')
    """
    solver = checked_solver(LBFGS() if solver is None else solver)
    if not (callable(f) and callable(gradient)):
        raise TypeError("minimize needs two functions, f and its gradient, and then the start")
    first = as_data(start).floats().copy()
    if not (first.size and np.isfinite(first).all()):
        raise ValueError(f"start must hold finite numbers, not {start!r}")

    def evaluate(x: Floats) -> tuple[float, Floats]:
        # The user's functions get copies, which they may change. `[()]` makes shape () a number.
        value = np.asarray(f(x.reshape(first.shape).copy()[()]), dtype=np.float64)
        if value.size != 1:
            raise TypeError(f"f must give one number, not shape {value.shape}")
        if not np.isfinite(value):
            return np.inf, np.zeros(first.size)
        slope = np.array(gradient(x.reshape(first.shape).copy()[()]), dtype=np.float64)
        if slope.size != first.size:
            raise TypeError(f"gradient must give shape {first.shape}, not {slope.shape}")
        return value.item(), slope.reshape(-1)

    def evaluate_anywhere(x: Floats) -> tuple[float, Floats]:
        try:
            return evaluate(x)
        except (ValueError, ArithmeticError):
            return np.inf, np.zeros(first.size)

    with np.errstate(all="ignore"):
        if not all(np.isfinite(part).all() for part in evaluate(first.reshape(-1))):
            raise ValueError(f"f and its gradient must be finite at the start, {start!r}")
    found = solver.run(Objective(first.size, evaluate_anywhere), first.reshape(-1))
    complain(found.status, solver)
    return Minimum(found.path.reshape(-1, *first.shape), found.trace, found.status)
