"""Functions to minimise. Outside its domain, a function is infinite."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from expfam._build import kernels
from expfam._types import Bools, Floats
from expfam.data.blas import blas_for
from expfam.data.limits import MAX_MEMORY, require_memory

Loss = kernels.Loss
ValueAndGradient: TypeAlias = Callable[[Floats], tuple[float, Floats]]
RISE = 1e-6  # of a mean log-likelihood over one step of a difference: a thousandth of a deviation


class Term(NamedTuple):
    """One of the compiled losses in losses.pxi."""

    kind: int
    weight: float
    size: int
    constants: Floats


def term(kind: int, size: int, *constants: ArrayLike) -> list[Term]:
    """A sum of one compiled loss, over `size` coordinates."""
    return [Term(kind, 1.0, size, np.concatenate([np.ravel(c) for c in constants], dtype=float))]


def newton_step(gradient: Floats, hessian: Floats) -> tuple[Floats, Floats | None]:
    """A step that goes down, and a direction of negative curvature if there is one."""
    scale = np.sqrt(np.abs(np.diag(hessian)))
    scale = np.where((scale > 1e-150) & np.isfinite(scale), scale, 1)
    with blas_for(len(hessian)):
        curvatures, axes = np.linalg.eigh(np.nan_to_num(hessian / scale / scale[:, None]))
    floor = 1e-15 * max(np.abs(curvatures).max(), 1)
    step = -axes @ (gradient / scale @ axes / np.maximum(np.abs(curvatures), floor))
    negative_curvature = axes[:, 0] / scale if curvatures[0] < -1e-4 else None
    return step / scale, negative_curvature


class Objective:
    """A function of `size` coordinates. `evaluate(x)` gives the value and the gradient."""

    def __init__(self, size: int, evaluate: ValueAndGradient) -> None:
        self.size, self.evaluate = size, evaluate

    @staticmethod
    def of_terms(terms: Sequence[Term], free: Bools) -> Objective:
        """A sum of compiled losses, as a function of the coordinates that are free."""
        function = kernels.LossSum(terms, free)
        return Objective(function.size, function)

    def compiled(self) -> kernels.Function:
        """The function in the form that compiled loops call."""
        if isinstance(self.evaluate, kernels.Function):
            return self.evaluate
        return kernels.Function(self.size, self.evaluate)

    def steps(self, x: Floats) -> Floats:
        """The step in each coordinate, for differences of the gradient."""
        return 1e-5 * np.maximum(np.abs(x), 1)

    def direction(self, x: Floats, gradient: Floats) -> tuple[Floats, Floats | None]:
        """Newton's step from x, and a direction of negative curvature if there is one."""
        return newton_step(gradient, self.hessian(x))

    def hessian(self, x: Floats) -> Floats:
        """By central differences of the gradient, with steps that shrink to stay in the domain."""
        require_memory(
            24 * self.size**2, MAX_MEMORY, f"The Hessian of {self.size} parameters", "Use LBFGS()."
        )
        rows = np.zeros((self.size, self.size))
        for j, step in enumerate(np.diag(self.steps(x))):
            for _ in range(12):
                ahead, slope_ahead = self.evaluate(x + step)
                behind, slope_behind = self.evaluate(x - step)
                if np.isfinite(ahead + behind):
                    rows[j] = (slope_ahead - slope_behind) / ((x + step)[j] - (x - step)[j])
                    break
                step = step / 16
        return (rows + rows.T) / 2


class Differenced(Objective):
    """A mean log-likelihood that has only values, whose steps follow its curvature."""

    def __init__(self, size: int, value: Callable[[Floats], float]) -> None:
        super().__init__(size, self._evaluate)
        self.value, self._steps = value, np.full(size, 1e-3)

    def steps(self, x: Floats) -> Floats:
        return self._steps

    def _evaluate(self, x: Floats) -> tuple[float, Floats]:
        value = self.value(x)
        if not np.isfinite(value):
            return np.inf, np.zeros(self.size)
        return value, np.array([self._slope(x, value, j) for j in range(self.size)])

    def _slope(self, x: Floats, value: float, j: int) -> float:
        """The derivative in coordinate j by a five-point rule, or NaN if no step suits.

        The step is tuned until the second difference is near `target`, and kept for the next call.
        """
        unit = np.eye(1, self.size, j)[0]
        target = RISE * max(1, abs(value) * 1e-2)
        step, longest = self._steps[j], 1e-2 * max(1, abs(x[j]))
        for _ in range(40):
            ahead, behind, far_ahead, far_behind = (
                self.value(x + k * step * unit) for k in (1, -1, 2, -2)
            )
            rise = abs(ahead + behind - 2 * value)
            if not np.isfinite(rise + far_ahead + far_behind):
                step = longest = step / 16
            elif rise > 30 * target:
                step = longest = step * max(np.sqrt(target / rise), 1e-4)
            elif rise < target / 30 and step < longest:
                step = min(longest, step * min(np.sqrt(target / (rise + 1e-300)), 100))
            else:
                self._steps[j] = step
                return float((8 * (ahead - behind) - (far_ahead - far_behind)) / (12 * step))
        return np.nan
