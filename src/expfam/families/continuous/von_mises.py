"""The von Mises distribution of angles."""

from __future__ import annotations

from dataclasses import replace
from math import prod

import numpy as np
from numpy.typing import ArrayLike, NDArray

from expfam._build import kernels
from expfam._types import Floats, Shape, Values
from expfam.core.components import Circular
from expfam.core.domains import Angle, Positive
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import NUMBER_ROWS
from expfam.data.support import REAL
from expfam.families.bisection import bisect
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.formulas import sphere
from expfam.families.formulas.sphere import NO_DIRECTION, NO_RESULTANT, ONE_DIRECTION, OnSphere
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps

TERMS_AT_ONCE = 2**13
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)


def wrapped(angle: Floats) -> Floats:
    """The same angle in [-π, π]."""
    return np.where(np.abs(angle) <= np.pi, angle, np.arctan2(np.sin(angle), np.cos(angle)))


def _difference(angle: Floats, direction: Floats) -> Floats:
    """angle - direction, less any whole turns that would round the direction away."""
    difference = angle - direction
    is_far = np.abs(difference) > 4 * np.pi
    if not np.any(is_far):
        return difference
    return np.where(is_far & np.isfinite(angle), wrapped(angle) - wrapped(direction), difference)


def _versine(angle: Floats) -> Floats:
    """1 - cos(angle), without the cancellation near 0."""
    versine: Floats = 2 * np.sin(angle / 2) ** 2
    return versine


class VonMises(ClosedFormFamily[Gaps], SimpleExponentialFamily[Gaps], Circular):
    """The von Mises distribution, for angles in radians.

    It is the circle's counterpart of the Normal, and suits bearings and times of day. The density
    is::

        exp(kappa cos(x - direction)) / (2π I0(kappa))

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    direction : float or array, optional
        The mean direction, in radians. Its estimate lies from -π to π.
    kappa : float or array, optional
        The concentration, from 0, which is uniform. When large, it is about 1 / variance.

    Notes
    -----
    Any real x is read as an angle. `cdf`, `ppf`, `sample`, `mean` and `var` lay the circle out from
    direction - π to direction + π, as SciPy's cdf does.

    In SciPy this is ``vonmises(kappa, loc=direction)``. The sufficient statistic is T = (cos x, sin
    x).

    kappa is found by Newton's method. Angles that are all equal have no estimate of kappa, and
    angles that cancel have none of the direction under a fixed kappa: both raise `NoMLEError`.

    Examples
    --------
    >>> model = ef.VonMises().fit(np.radians([350, 10, 25, 340, 15])).model
    >>> np.round([model.direction, model.kappa], 3)
    array([ 0.071, 12.378])
    >>> np.degrees(model.ppf([0.05, 0.95])).round(1)
    array([-23.3,  31.4])
    """

    direction = Angle()
    kappa = Positive(limit=0)
    limits = REAL
    natural_size = 2
    row_spec = replace(NUMBER_ROWS, period=2 * np.pi)

    def __init__(
        self, *, direction: ArrayLike | None = None, kappa: ArrayLike | None = None
    ) -> None:
        super().__init__(direction=direction, kappa=kappa)

    # Distribution

    def log_density(self, x: Floats) -> Floats:
        versine = _versine(_difference(x, self.direction))
        return kernels.sphere_peak(self.kappa, 2) - self.kappa * versine

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        return self.direction + rng.vonmises(0, self.kappa, size)

    def _tail(self, start: Floats, power: int = 0, lift: Floats | float = 0) -> Floats:
        """The integral of t^power times the density, over deviations t from `start` to π.

        It is multiplied by exp(lift), which can keep it from underflowing.
        """
        # Beyond `stop` the density has fallen by a factor of exp(45).
        stop = 2 * np.arcsin(np.sqrt(np.minimum((_versine(start) + 45 / self.kappa) / 2, 1)))
        half = np.maximum(stop - start, 0) / 2
        shape = np.broadcast_shapes(np.shape(half), np.shape(lift))
        # The nodes lie along a first axis: all at once for few values, and singly for many.
        at_once = max(1, TERMS_AT_ONCE // max(1, prod(shape)))
        total: Floats = np.zeros(())
        for first in range(0, len(_NODES), at_once):
            some = (slice(first, first + at_once), *[None] * len(shape))
            t = start + half * (1 + _NODES[some])
            terms = _WEIGHTS[some] * t**power * np.exp(lift - self.kappa * _versine(t))
            terms[0] += total
            total = terms.cumsum(axis=0)[-1] if at_once > 1 else terms[0]  # always in one order
        peak: Floats = np.exp(kernels.sphere_peak(self.kappa, 2))
        integral: Floats = total * half
        return integral * peak

    def unwound(self, x: Floats) -> Floats:
        return self.direction + self._deviation(x)

    def _deviation(self, x: Floats) -> Floats:
        """The angle from the direction to x, in [-π, π]."""
        # The ends of the turn stay where they are, though rounding may carry them past ±π.
        deviation = _difference(x, self.direction)
        rounding = 2 * np.spacing(np.abs(x) + np.pi)
        at_end = np.isinf(x) | (np.abs(np.abs(x - self.direction) - np.pi) <= rounding)
        return np.where(at_end, np.copysign(np.pi, deviation), wrapped(deviation))

    def _above(self, deviation: Floats) -> Floats:
        """The probability of a greater deviation."""
        tail = self._tail(np.abs(deviation))
        return np.where(deviation >= 0, tail, 1 - tail)

    def _cdf(self, x: Floats) -> Floats:
        return self._above(-self._deviation(x))

    def _sf(self, x: Floats) -> Floats:
        return self._above(self._deviation(x))

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        deviation = self._deviation(x) if upper else -self._deviation(x)
        distance = np.abs(deviation)
        fall = self.kappa * _versine(distance)
        log_lesser = np.log(self._tail(distance, lift=fall)) - fall
        return np.where(deviation >= 0, log_lesser, np.log1p(-np.exp(log_lesser)))

    def _ppf(self, q: Floats) -> Floats:
        return self.direction + self._deviation_at(q)

    def _isf(self, q: Floats) -> Floats:
        return self.direction - self._deviation_at(q)

    def _deviation_at(self, q: Floats) -> Floats:
        """The quantile of the deviation."""
        tail = np.minimum(q, 1 - q) + 0 * self.kappa
        inner = np.where((tail > 0) & (tail < 0.5), np.pi, 0)
        distance = bisect(lambda t: self._tail(t) <= tail, np.zeros(np.shape(tail)), inner)
        deviation: Floats = np.sign(q - 0.5) * np.where(tail == 0, np.pi, distance)
        return deviation

    def _mean(self) -> Floats:
        return self.direction + 0 * self.kappa

    def _var(self) -> Floats:
        return 2 * self._tail(0 * self.direction, 2)

    def resultant(self) -> NDArray[np.complex128]:
        mean_cosine, mean_sine = np.moveaxis(self._moments(), -1, 0)
        resultant: NDArray[np.complex128] = mean_cosine + 1j * mean_sine
        return resultant

    def mean_square_from(self, angle: Floats) -> Floats:
        offset = np.abs(wrapped(self.direction - angle))
        # A deviation beyond this is nearer the other way round.
        opposite = np.pi - offset
        saved = 4 * np.pi * (self._tail(opposite, 1) - opposite * self._tail(opposite))
        square: Floats = self._var() + offset**2 - saved
        return square

    def _scipy(self) -> tuple[str, Values]:
        return "vonmises", {"kappa": self.kappa, "loc": self.direction}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.CIRCLE, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        length, gap = summary.extra, summary.gap  # the mean resultant's length, and 1 - length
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

    def _mean_versine(self, summary: Gaps) -> Floats:
        """The mean of 1 - cos(x - direction)."""
        return summary.gap + summary.extra * _versine(summary.mean_less(self.direction))

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        return kernels.sphere_peak(self.kappa, 2) - self.kappa * self._mean_versine(summary)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        length, across = summary.extra, np.sin(summary.mean_less(self.direction))
        spread = summary.gap * (1 + length)
        return term(
            Loss.SPHERE, 2, self.kappa, spread, -self._mean_versine(summary), length * across
        )

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        direction, kappa = sphere.unit_stderr(self.kappa, 2)
        return {"direction": direction, "kappa": kappa}

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        return vector(np.cos(x), np.sin(x))

    def _natural(self) -> Floats:
        return _on_circle(self).natural()

    def values_from_natural(self, eta: Floats) -> Values:
        return _as_angle(OnSphere.from_natural(eta))

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return sphere.log_partition(eta)

    def _moments(self) -> Floats:
        return _on_circle(self).resultant()

    def values_from_moments(self, mu: Floats) -> Values:
        return _as_angle(OnSphere.from_resultant(mu))

    def _fisher(self) -> Floats:
        return _on_circle(self).covariance()

    def _entropy(self) -> Floats:
        return _on_circle(self).entropy()

    def _kl(self, other: VonMises) -> Floats:
        return _on_circle(self).kl(_on_circle(other))


def _on_circle(model: VonMises) -> OnSphere:
    """The distribution of the unit vector (cos x, sin x)."""
    return OnSphere(vector(np.cos(model.direction), np.sin(model.direction)), model.kappa)


def _as_angle(on_circle: OnSphere) -> Values:
    direction, kappa = on_circle
    return {"direction": np.arctan2(direction[..., 1], direction[..., 0]), "kappa": kappa}
