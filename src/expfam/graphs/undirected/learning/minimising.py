"""A run of a solver on a convex loss, with its penalties and the check for an infinite minimum."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from expfam._types import Floats
from expfam.graphs.undirected.learning.space import Space
from expfam.solvers.base import Minimum, Solver
from expfam.solvers.convex import Convex, escape, with_l1
from expfam.solvers.lbfgs import LBFGS
from expfam.solvers.objective import Objective, ValueAndGradient


class Watched:
    """A loss that reports each evaluation, and keeps the best point for a fit that is stopped."""

    def __init__(
        self, evaluate: ValueAndGradient, start: Floats, tick: Callable[[], object]
    ) -> None:
        self._evaluate, self._tick = evaluate, tick
        self.best, self._lowest = start, np.inf

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        self._tick()
        value, gradient = self._evaluate(theta)
        if value < self._lowest:
            self.best, self._lowest = theta.copy(), value
        return value, gradient


def staying_at(theta: Floats, value: float = 0) -> Minimum:
    """A minimum that took no steps."""
    return Minimum(theta[None], np.array([value], np.float64), "converged")


def quasi_newton(
    space: Space, objective: Convex, theta: Floats, solver: Solver | None, centres: bool
) -> Minimum:
    """L-BFGS, with any l1 penalty. It is far quicker on features that are centred."""
    if not isinstance(solver, LBFGS | None):
        raise ValueError("An l1 penalty is fitted by LBFGS() only")

    def shift(vector: Floats, transposed: bool = False) -> Floats:
        return space.centring(vector, transposed) if centres else 0 * vector

    def centred(u: Floats) -> tuple[float, Floats]:
        value, gradient = objective.evaluate(u + shift(u))
        return value, gradient + shift(gradient, transposed=True)

    found = with_l1(
        Objective(space.size, centred),
        space.lasso,
        space.scale[space.free],
        theta - shift(theta),
        solver or LBFGS(tol=1e-8),
    )
    end = found.x + shift(found.x)
    return Minimum(end[None], found.trace, found.status)


def require_finite(space: Space, by_newton: Minimum) -> None:
    """Raise NoMLEError if these steps of Newton's method lead to infinity."""
    step = escape(by_newton, min(1e-7, 1e-2 / space.n))
    if step is not None:
        growing = np.flatnonzero(space.free)[np.abs(step) > 0.1 * np.abs(step).max()]
        raise space.no_maximum(growing, "the fit keeps improving as that grows")
