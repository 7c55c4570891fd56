"""The von Mises distribution of angles."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Angle, Positive
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import NUMBER_ROWS
from expfam.families.bisection import bisect
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.families.vector.von_mises_fisher import (
    NO_DIRECTION,
    NO_RESULTANT,
    ONE_DIRECTION,
    VonMisesFisher,
    unit_stderr,
)
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps

_ON_SPHERE = VonMisesFisher()
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)


def wrapped(angle: Any) -> Any:
    """The same angle in [-π, π]."""
    return np.where(np.abs(angle) <= np.pi, angle, np.arctan2(np.sin(angle), np.cos(angle)))


def _difference(angle: Any, direction: Any) -> Any:
    """angle - direction, less any whole turns that would round the direction away."""
    difference = angle - direction
    is_far = np.abs(difference) > 4 * np.pi
    if not np.any(is_far):
        return difference
    return np.where(is_far & np.isfinite(angle), wrapped(angle) - wrapped(direction), difference)


def _versine(angle: Any) -> Any:
    return 2 * np.sin(angle / 2) ** 2


class VonMises(ClosedFormFamily, SimpleExponentialFamily):
    """exp(kappa cos(x - direction)) / (2π I0(kappa)) for x in radians, with T = (cos x, sin x).

    Any real x is read as an angle. `cdf`, `ppf`, `sample`, `mean` and `var` lay the circle out
    from direction - π to direction + π, as SciPy's cdf does.
    """

    direction = Angle()
    kappa = Positive(limit=0)
    natural_size = 2
    row_spec = replace(NUMBER_ROWS, period=2 * np.pi)

    def __init__(self, *, direction: Any = None, kappa: Any = None) -> None:
        super().__init__(direction=direction, kappa=kappa)

    def _of_vectors(self) -> VonMisesFisher:
        return _ON_SPHERE.with_values(
            {"direction": self._statistic(self.direction), "kappa": self.kappa}
        )

    @staticmethod
    def _as_angle(values: Values) -> Values:
        x = values["direction"]
        return {"direction": np.arctan2(x[..., 1], x[..., 0]), "kappa": values["kappa"]}

    # Distribution

    def log_density(self, x: Any) -> Any:
        versine = _versine(_difference(x, self.direction))
        return kernels.sphere_peak(self.kappa, 2) - self.kappa * versine

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return self.direction + rng.vonmises(0, self.kappa, size)

    def _tail(self, start: Any, power: int = 0) -> Any:
        """The integral of t^power times the density, over deviations t from `start` to π."""
        # Beyond `stop` the density has fallen by a factor of exp(45).
        stop = 2 * np.arcsin(np.sqrt(np.minimum((_versine(start) + 45 / self.kappa) / 2, 1)))
        half, total = np.maximum(stop - start, 0) / 2, 0.0
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            t = start + half * (1 + node)
            total = total + weight * t**power * np.exp(-self.kappa * _versine(t))
        return total * half * np.exp(kernels.sphere_peak(self.kappa, 2))

    def unwound(self, x: Any) -> Any:
        return self.direction + self._deviation(x)

    def _deviation(self, x: Any) -> Any:
        # The ends of the turn stay where they are, though rounding may carry them past ±π.
        deviation = _difference(x, self.direction)
        rounding = 2 * np.spacing(np.abs(x) + np.pi)
        at_end = np.isinf(x) | (np.abs(np.abs(x - self.direction) - np.pi) <= rounding)
        return np.where(at_end, np.copysign(np.pi, deviation), wrapped(deviation))

    def _above(self, deviation: Any) -> Any:
        tail = self._tail(np.abs(deviation))
        return np.where(deviation >= 0, tail, 1 - tail)

    def _cdf(self, x: Any) -> Any:
        return self._above(-self._deviation(x))

    def _sf(self, x: Any) -> Any:
        return self._above(self._deviation(x))

    def _ppf(self, q: Any) -> Any:
        tail = np.minimum(q, 1 - q) + 0 * self.kappa
        inner = np.where((tail > 0) & (tail < 0.5), np.pi, 0)
        distance = bisect(lambda t: self._tail(t) <= tail, np.zeros(np.shape(tail)), inner)
        return self.direction + np.sign(q - 0.5) * np.where(tail == 0, np.pi, distance)

    def _mean(self) -> Any:
        return self.direction + 0 * self.kappa

    def _var(self) -> Any:
        return 2 * self._tail(0 * self.direction, 2)

    def _scipy(self) -> tuple[str, Values]:
        return "vonmises", {"kappa": self.kappa, "loc": self.direction}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.CIRCLE, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        length, gap = summary.extra, summary.gap
        direction = np.where(length > NO_RESULTANT, wrapped(summary.centre), 0)
        if self.kappa is not None:
            return Solution({"direction": np.where(length > NO_RESULTANT, direction, np.nan)})
        if self.direction is not None:
            length = length * np.cos(summary.mean_less(self.direction))
            gap = self._mean_versine(summary)
        length = np.where(length > NO_RESULTANT, length, 0)
        kappa, steps = options.find_roots(kernels.solve_kappa, length, gap, 2)
        return Solution({"direction": direction, "kappa": kappa}, steps)

    def why_no_mle(self, summary: Gaps, options: Options) -> str:
        return ONE_DIRECTION if self.kappa is None else NO_DIRECTION

    def _mean_versine(self, summary: Gaps) -> Any:
        return summary.gap + summary.extra * _versine(summary.mean_less(self.direction))

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        return kernels.sphere_peak(self.kappa, 2) - self.kappa * self._mean_versine(summary)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        length, across = summary.extra, np.sin(summary.mean_less(self.direction))
        spread = summary.gap * (1 + length)
        return term(
            Loss.SPHERE, 2, self.kappa, spread, -self._mean_versine(summary), length * across
        )

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return dict(zip(self.domains, unit_stderr(self.kappa, 2), strict=True))

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(np.cos(x), np.sin(x))

    def _natural(self) -> np.ndarray:
        return self._of_vectors()._natural()

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return self._as_angle(_ON_SPHERE.values_from_natural(eta))

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return _ON_SPHERE.unchecked_log_partition(eta)

    def _moments(self) -> np.ndarray:
        return self._of_vectors()._moments()

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return self._as_angle(_ON_SPHERE.values_from_moments(mu))

    def _fisher(self) -> np.ndarray:
        return self._of_vectors()._fisher()

    def _entropy(self) -> Any:
        return self._of_vectors()._entropy()

    def _kl(self, other: VonMises) -> Any:
        return self._of_vectors()._kl(other._of_vectors())
