"""Large convex problems with penalties: truncated Newton, and L-BFGS-B for an l1 term."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from expfam._types import Floats
from expfam.solvers.base import Minimum
from expfam.solvers.lbfgs import LBFGS
from expfam.solvers.objective import Objective, ValueAndGradient

Operator = Callable[[Floats], Floats]


def conjugate_gradients(times: Operator, precondition: Operator, wanted: Floats) -> Floats:
    """Solves times(x) = wanted, more closely as `wanted` shrinks, as Newton's method needs."""
    x, residual = np.zeros_like(wanted), wanted.copy()
    direction = precondition(residual)
    size = residual @ direction
    goal = size * np.clip(np.sqrt(size), 1e-6, 1e-2)
    for _ in range(min(500, 2 * len(x) + 10)):
        image = times(direction)
        curvature = direction @ image
        if not curvature > 0:
            return x if x.any() else direction
        x += size / curvature * direction
        residual -= size / curvature * image
        smoothed, before = precondition(residual), size
        size = residual @ smoothed
        if not size > goal:
            break
        direction = smoothed + size / before * direction
    return x


class Convex(Objective):
    """A convex objective. `scale` is about the root of its Hessian's diagonal."""

    DENSE = 40  # coordinates, up to which a Hessian by differences is worth its cost
    longest = 4.0  # of any entry of a step, since far off the curvature may vanish

    def __init__(
        self, size: int, evaluate: ValueAndGradient, scale: Floats, hessian: Operator | None = None
    ) -> None:
        super().__init__(size, evaluate)
        self.scale, self._hessian = scale, hessian

    def steps(self, x: Floats) -> Floats:
        return 1e-4 / np.maximum(self.scale, 1)

    def hessian(self, x: Floats) -> Floats:
        return super().hessian(x) if self._hessian is None else self._hessian(x)

    def direction(self, x: Floats, gradient: Floats) -> tuple[Floats, Floats | None]:
        step = self.solve(x, gradient)
        return step * min(1, self.longest / max(np.abs(step).max(), 1e-300)), None

    def solve(self, x: Floats, gradient: Floats) -> Floats:
        """Newton's step: directly where the Hessian is at hand, or by conjugate gradients."""
        if self._hessian is not None or self.size <= self.DENSE:
            hessian = self.hessian(x) / self.scale / self.scale[:, None]
            curvatures, axes = np.linalg.eigh(hessian)
            floor = 1e-14 if self._hessian is not None else 1e-10
            along_axes = gradient / self.scale @ axes / np.maximum(np.abs(curvatures), floor)
            step: Floats = -axes @ along_axes / self.scale
            return step

        def hessian_times(v: Floats) -> Floats:
            h: float = 1e-4 / np.abs(v * np.maximum(self.scale, 1)).max()
            return (self.evaluate(x + h * v)[1] - self.evaluate(x - h * v)[1]) / (2 * h)

        return conjugate_gradients(hessian_times, lambda v: v / self.scale**2, -gradient)


def escape(found: Minimum, gain: float) -> Floats | None:
    """The direction in which the minimum lies at infinity, if it does.

    The sign is that Newton's step stayed long while what it gained fell below `gain`.
    """
    drops, steps = -np.diff(found.trace), np.diff(found.path, axis=0)
    lengths = np.abs(steps).max(axis=1, initial=0)
    slight = np.flatnonzero(drops < gain)
    if not len(slight):
        return None
    window = lengths[max(slight[0] - 1, 0) : slight[0] + 3]
    stayed_long = len(window) >= 3 and window.min() > max(0.02, window[0] / 8)
    return steps[slight[0]] if stayed_long else None


def with_l1(
    objective: Objective, l1: Floats, scale: Floats, start: Floats, solver: LBFGS
) -> Minimum:
    """The minimum of f + Σ l1 |x|.

    A penalised x is the difference of two numbers from 0, so that it can be exactly 0.
    """
    size, split = objective.size, np.flatnonzero(l1)
    rates = np.append(l1 / scale, (l1 / scale)[split])

    def joined(u: Floats) -> Floats:
        x = u[..., :size].copy()
        x[..., split] -= u[..., size:]
        return x / scale

    def evaluate(u: Floats) -> tuple[float, Floats]:
        value, gradient = objective.evaluate(joined(u))
        slopes = gradient / scale
        return value + float(rates @ u), np.append(slopes, -slopes[split]) + rates

    lower = np.where(rates > 0, 0, -np.inf)
    first = np.maximum(np.append(start * scale, -(start * scale)[split]), lower)
    with np.errstate(all="ignore"):
        found = solver.within(Objective(len(first), evaluate), first, lower)
    return Minimum(joined(found.path), found.trace, found.status)
