"""The Tweedie distribution of a power between 1 and 2."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from expfam._build import kernels
from expfam._types import Bools, Floats, Shape
from expfam.core.domains import OpenInterval, Positive
from expfam.core.forms import Form, Law, Role
from expfam.core.linking import Dispersion, Linking, RowLaw
from expfam.data.row_spec import RowSpec, measure_with_atoms
from expfam.data.support import NON_NEGATIVE, SMALLEST
from expfam.families.bisection import by_upper_tail, inverted
from expfam.families.built_in import LEAST_TRUSTED_TAIL
from expfam.families.compiled import CompiledFamily
from expfam.families.discrete.counting import poisson_draws, poisson_log_mass
from expfam.families.gamma_tails import gamma_tail
from expfam.families.ragged import ragged_range

REACH = 9.5  # standard deviations of the count, beyond which the terms of a tail are negligible
TERMS_AT_ONCE = 2**16


class _Logit(Role):
    """The law's axis is the power itself, and the domain steps in the logit of power - 1."""

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        power = points[:, self.axis]
        slope = (power - 1) * (2 - power)
        return slope, slope * (3 - 2 * power)


class Tweedie(CompiledFamily):
    """The Tweedie distribution, for amounts that are often exactly 0.

    It is the total of a Poisson number of Gamma amounts, such as a policy's claims in a year or a
    month's rain. Its variance is dispersion × mean^power, and::

        P(0) = exp(-mean^(2 - power) / (dispersion (2 - power)))

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    mean : float or array, optional
        Above 0.
    dispersion : float or array, optional
        Above 0.
    power : float or array, optional
        Strictly between 1 and 2. Near 1 the amounts are all alike, and near 2 this is a Gamma.

    Notes
    -----
    SciPy does not have it. `pdf(0)` is the mass at 0, so it compares with a zero-inflated family,
    but not with a plain density. The density is summed from its series, to about 12 digits.

    Data with no zeros may be likeliest as the power nears 2, and values that are multiples of one
    amount as it nears 1. Both raise `NoMLEError`: hold the power fixed.

    Examples
    --------
    >>> fit = ef.Tweedie().fit([0, 0, 0, 0, 1.3, 0.2, 7.9, 2.4, 0, 3.1])
    >>> np.round(list(fit.params.values()), 2)
    array([1.49, 3.48, 1.49])
    >>> fit.model.cdf([0, 5]).round(2)
    array([0.5 , 0.91])
    """

    mean = Positive()
    dispersion = Positive()
    power = OpenInterval(1, 2)
    limits = NON_NEGATIVE
    row_spec = RowSpec(measure=measure_with_atoms([0.0]), atoms=(0.0,), in_place=True)

    def __init__(
        self,
        *,
        mean: ArrayLike | None = None,
        dispersion: ArrayLike | None = None,
        power: ArrayLike | None = None,
    ) -> None:
        super().__init__(mean=mean, dispersion=dispersion, power=power)

    def as_linked(self) -> Linking:
        return Linking(self.domains, RowLaw.TWEEDIE_ROWS, Dispersion("dispersion", 1))

    def as_form(self) -> Form:
        return Form(Law.TWEEDIE, {"mean": Role(0), "dispersion": Role(1), "power": _Logit(2)})

    def advice_without_maximum(self) -> str:
        return "Hold the power fixed. If it is near 2 use Gamma, and if near 1 a family of counts."

    # Distribution

    def _count_at(self, x: Floats) -> Floats:
        """About the likeliest number of amounts in a total of x. At the mean, it is their mean."""
        return x ** (2 - self.power) / (self.dispersion * (2 - self.power))

    def _amounts(self) -> tuple[Floats, Floats]:
        """The shape and the scale of each."""
        shape = (2 - self.power) / (self.power - 1)
        return shape, self.dispersion * (self.power - 1) * self.mean ** (self.power - 1)

    def log_density(self, x: Floats) -> Floats:
        return kernels.tweedie_log_density(x, self.mean, self.dispersion, self.power)

    def _tail(self, x: Floats, upper: bool) -> Floats:
        """The sum over the counts of the Gamma tails that lie away from the mean, or the rest."""
        is_high = (x > self.mean) & (self._count_at(self.mean) < np.inf)
        within = np.where((x > 0) & (x < np.inf), x, 0)
        shape, scale = self._amounts()
        rate, mode = self._count_at(self.mean), self._count_at(within)
        # With mostly zeros the upper tail is the lesser even below the mean.
        is_high = is_high | (rate < 0.5)
        parts = np.broadcast_arrays(rate, mode, shape, within / scale, is_high)
        lesser = _tail_of_total(*(part.reshape(-1) for part in parts)).reshape(parts[0].shape)
        lesser = np.where(is_high, lesser, lesser + np.exp(-rate))
        tail = np.where(is_high == upper, lesser, 1 - lesser)
        tail = np.where(x < 0, float(upper), np.where(x == np.inf, float(not upper), tail))
        return np.where(np.isnan(x), np.nan, tail)

    def _cdf(self, x: Floats) -> Floats:
        return self._tail(x, upper=False)

    def _sf(self, x: Floats) -> Floats:
        return self._tail(x, upper=True)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        result = super().log_tail(x, upper)
        if upper:
            return result
        # Far down the tail is an integral of the density, which lacks the mass at 0.
        at_zero, is_far = -self._count_at(self.mean), result < np.log(LEAST_TRUSTED_TAIL)
        with_zero = np.where(x == 0, at_zero, np.logaddexp(result, at_zero))
        return np.where(is_far & (x >= 0), with_zero, result)

    def quantile(self, p: Floats, upper: bool) -> Floats:
        zero = np.zeros(np.broadcast_shapes(np.shape(p), self.batch_shape))
        is_zero = self._sf(zero) <= p if upper else self._cdf(zero) >= p
        high = np.where(is_zero, 0, np.inf)
        p = p + zero
        if self.batch_shape or not p.ndim:
            return inverted(self._cdf, self._sf, p, zero, high, upper)
        # A tail is a long sum, so zeros ask for none, and each other quantile for just one.
        x, is_far = zero.copy(), by_upper_tail(p, upper)
        for chosen in (is_far & ~is_zero, ~is_far & ~is_zero):
            x[chosen] = inverted(self._cdf, self._sf, p[chosen], zero[chosen], high[chosen], upper)
        return x

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        counts = poisson_draws(rng, self._count_at(self.mean), size)
        shape, scale = self._amounts()
        return np.where(counts > 0, np.maximum(rng.gamma(counts * shape, scale), SMALLEST), 0)

    def _var(self) -> Floats:
        return self.dispersion * self.mean**self.power


def _tail_of_total(rate: Floats, mode: Floats, shape: Floats, x: Floats, upper: Bools) -> Floats:
    """Σ P(count = j) × a tail of Gamma(j shape) at x, over j from 1. The arguments are flat."""
    # The terms peak at the mean count or at the mode, whichever is further into the tail.
    centre = np.where(upper, np.maximum(rate, mode), np.minimum(rate, mode))
    spread = np.sqrt(centre)
    first = np.maximum(np.floor(centre - REACH * spread) - 2, 1)
    # Terms that change smoothly need only be sampled.
    stride = np.where(first > 1, np.maximum(np.floor(spread / np.sqrt(1 + shape) / 2), 1), 1)
    span = np.minimum(2 * REACH * spread, centre + REACH * spread) + 24
    n_terms = np.nan_to_num(np.minimum(span / stride, 4096), nan=1).astype(np.intp) + 1
    totals, step = np.zeros(len(x)), max(1, TERMS_AT_ONCE // n_terms.max(initial=1))
    for side in (False, True):
        chosen = np.flatnonzero(upper == side)
        for start in range(0, len(chosen), step):
            rows = chosen[start : start + step]
            row, place = ragged_range(n_terms[rows])
            own = rows[row]
            counts = first[own] + stride[own] * place
            chances = stride[own] * np.exp(poisson_log_mass(counts, rate[own]))
            terms = chances * gamma_tail(counts * shape[own], x[own], side)
            totals[rows] = np.bincount(row, terms)
    return totals
