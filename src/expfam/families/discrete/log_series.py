"""The logarithmic series distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Array, Bools, Floats, Shape, Values
from expfam.core.domains import Probability
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import COUNT_ROWS
from expfam.data.support import POSITIVE_COUNTS
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.discrete.counting import summed_entropy, xlogy
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.solvers.roots import find_roots
from expfam.summaries.base import collapsing
from expfam.summaries.gaps import Gap, Gaps


def _series_excess(p: Floats) -> Floats:
    """-log(1 - p) / p - 1, which vanishes with p."""
    small = p * (1 / 2 + p * (1 / 3 + p * (1 / 4 + p * (1 / 5 + p / 6))))
    return np.where(p < 1e-3, small, -np.log1p(-p) / p - 1)


def _far_remainder(p: Floats, n: Floats) -> Floats:
    """The sum of p^k / k from n on, by a series that is short where p^n is tiny."""
    odds, series = p / (1 - p), np.ones(())
    for k in range(8, 0, -1):
        series = 1 - series * k * odds / (n + k)
    remainder: Floats = p**n * (series / (n * (1 - p)))
    return remainder


def _log_mass(p: Floats, above_one: Floats, log_x: Floats | float) -> Floats:
    """From x - 1 and log x, or from their means."""
    log_power = xlogy(above_one, p)
    return log_power - log_x - np.log1p(_series_excess(p))


class LogSeries(ClosedFormFamily[Gaps], SimpleExponentialFamily[Gaps]):
    """The logarithmic series distribution, for counts from 1 of which most are small.

    It suits the abundance of species, and the number of items in a purchase. The mass is::

        p^x / (-x log(1 - p)),   x = 1, 2, ...

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    p : float or array, optional
        From 0, which puts all the mass at 1, to below 1. The tail lengthens as it grows.

    Notes
    -----
    In SciPy this is ``logser(p)``. The sufficient statistic is T = x, with h = 1 / x.

    The fit is by Newton's method. A mean so large that p rounds to 1 raises `NoMLEError`.

    Examples
    --------
    >>> model = ef.LogSeries().fit([1, 1, 2, 1, 7, 3]).model
    >>> round(float(model.p), 3)
    0.802
    >>> model.pdf([1, 2, 3]).round(3)
    array([0.495, 0.199, 0.106])
    """

    p = Probability(one=False)
    limits = POSITIVE_COUNTS
    row_spec = COUNT_ROWS
    no_mle_reason = "the mean is so large that p rounds to 1. Use a family with a scale"

    def __init__(self, *, p: ArrayLike | None = None) -> None:
        super().__init__(p=p)

    # Distribution

    def log_density(self, x: Floats) -> Floats:
        return _log_mass(self.p, x - 1, np.log(x))

    def _sf(self, x: Floats) -> Floats:
        # The tail of the series is the incomplete beta function B(p; x + 1, b) as b falls to 0.
        b, inside = 1e-100, (x >= 1) & (x < np.inf)
        tail = special.betainc(np.where(inside, x, 1) + 1, b, self.p) / b
        if np.any(far := tail < 1e-180):
            tail = np.where(far, _far_remainder(self.p, x + 1), tail)
        tail = np.where(self.p > 0, tail / -np.log1p(-self.p), 0)
        return np.where(inside, tail, np.heaviside(1 - x, 1))

    def _cdf(self, x: Floats) -> Floats:
        return 1 - self._sf(x)

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return rng.logseries(self.p, size)

    def _mean(self) -> Floats:
        return 1 / ((1 - self.p) * (1 + _series_excess(self.p)))

    def _var(self) -> Floats:
        return self._mean() ** 2 * _series_excess(self.p)

    def _scipy(self) -> tuple[str, Values]:
        return "logser", {"p": np.maximum(self.p, 1e-300)}  # SciPy has no p = 0

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return collapsing(lambda rows: Gaps.of(Gap.LOG, rows, POSITIVE_COUNTS), block)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        p, steps = options.find_roots(kernels.solve_log_series, summary.mean_less(1))
        return Solution({"p": p}, steps)

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        above_one = summary.mean_less(1)
        return _log_mass(self.p, above_one, np.log1p(above_one) - summary.gap)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        if self.p == 0:
            return term(Loss.LOG_LINEAR, 1, 0, 0, 1)
        return term(Loss.LOG_SERIES, 1, special.logit(self.p), summary.centre)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"p": self.p / np.sqrt(self._var())}

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        return vector(x)

    def _log_base(self, x: Floats) -> Floats:
        return -np.log(x)

    def _natural(self) -> Floats:
        return vector(np.log(self.p))

    def values_from_natural(self, eta: Floats) -> Values:
        return {"p": np.exp(eta[..., 0])}

    def unchecked_in_domain(self, eta: Floats) -> Bools:
        return eta[..., 0] < 0

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        eta = eta[..., 0]
        small = eta + np.log1p(_series_excess(np.exp(eta)))
        return np.where(eta < -1, small, np.log(-np.log(-np.expm1(eta))))

    def _moments(self) -> Floats:
        return vector(self._mean())

    def values_from_moments(self, mu: Floats) -> Values:
        return {"p": find_roots(kernels.solve_log_series, mu[..., 0] - 1)[0]}

    def _fisher(self) -> Floats:
        return vector(self._var())[..., None]

    def _entropy(self) -> Floats:
        return summed_entropy(self, tail=1 / (1 - self.p))

    def _kl(self, other: LogSeries) -> Floats:
        above_one = self._mean() - 1  # E log x is the same on both sides, and cancels
        return _log_mass(self.p, above_one, 0) - _log_mass(other.p, above_one, 0)
