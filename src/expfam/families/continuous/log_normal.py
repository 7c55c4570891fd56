"""The log-normal distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._types import Bools, Floats, Shape, Values
from expfam.core.domains import Positive, Real
from expfam.core.forms import SCALE, Form, Law, LocationOfLogs, Role
from expfam.core.options import Options, Solution
from expfam.core.protocols import MatchesMoments
from expfam.data.block import Block
from expfam.data.support import LARGEST, POSITIVE, SMALLEST
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.continuous.normal import (
    LOG_ROOT_TWO_PI,
    Normal,
    mean_log_density,
    standard_log_tail,
)
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps

_NORMAL = Normal()


class LogNormal(ClosedFormFamily[Gaps], SimpleExponentialFamily[Gaps], MatchesMoments[Gaps]):
    """The log-normal distribution, for positive amounts whose logarithm is Normal.

    It suits incomes, concentrations and other products of many factors. The density is::

        exp(-(log x - meanlog)² / (2 sdlog²)) / (x sdlog √(2π)),   x > 0

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    meanlog : float or array, optional
        The mean of log x. The median of x is exp(meanlog).
    sdlog : float or array, optional
        The standard deviation of log x, above 0.

    Notes
    -----
    In SciPy this is ``lognorm(s=sdlog, scale=exp(meanlog))``. The sufficient statistic is T = (log
    x, log² x).

    The fit has a closed form, and takes `ddof`. Values that are all equal have no estimate of both
    parameters, and raise `NoMLEError`.

    Examples
    --------
    >>> model = ef.LogNormal().fit([1.2, 0.7, 3.1, 2.2, 4.8]).model
    >>> np.round([model.meanlog, model.sdlog], 3)
    array([0.663, 0.682])
    >>> model.ppf([0.5, 0.95]).round(3)
    array([1.94 , 5.958])
    """

    meanlog = Real()
    sdlog = Positive()
    limits = POSITIVE
    natural_size = 2

    def __init__(self, *, meanlog: ArrayLike | None = None, sdlog: ArrayLike | None = None) -> None:
        super().__init__(meanlog=meanlog, sdlog=sdlog)

    # Distribution

    def log_density(self, x: Floats) -> Floats:
        log = np.log(x)
        return mean_log_density(log - self.meanlog, 0, self.sdlog) - log

    def _z(self, x: Floats) -> Floats:
        z: Floats = (np.log(np.maximum(x, 0)) - self.meanlog) / self.sdlog
        return z

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        return standard_log_tail(self._z(x), upper)

    def _cdf(self, x: Floats) -> Floats:
        return special.ndtr(self._z(x))

    def _sf(self, x: Floats) -> Floats:
        return special.ndtr(-self._z(x))

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        return np.clip(rng.lognormal(self.meanlog, self.sdlog, size), SMALLEST, LARGEST)

    def _mean(self) -> Floats:
        return np.exp(self.meanlog + self.sdlog**2 / 2)

    def _var(self) -> Floats:
        return np.expm1(self.sdlog**2) * self._mean() ** 2

    def _scipy(self) -> tuple[str, Values]:
        return "lognorm", {"s": self.sdlog, "scale": np.exp(self.meanlog)}

    # Fitting

    def as_form(self) -> Form:
        return Form(Law.NORMAL, {"meanlog": LocationOfLogs(), "sdlog": Role(SCALE)}, in_logs=True)

    def stand_ins(self, summary: Gaps) -> Floats:
        spread = np.sqrt(summary.gap)
        return vector(
            *(summary.centre * np.exp(summary.offset + side) for side in (-spread, spread))
        )

    def special_options(self) -> frozenset[str]:
        return frozenset({"ddof"})

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.LOG_SQUARE, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        var = summary.gap
        if self.meanlog is not None:
            var = var + _mean_log_less(summary, self.meanlog) ** 2
        sdlog = np.sqrt(var * options.inflation(summary.n))
        return Solution({"meanlog": _mean_log_less(summary, 0), "sdlog": sdlog})

    def match_moments(self, summary: Gaps, spread: Gaps, options: Options) -> Values:
        log_mean = np.log(spread.centre)
        if self.sdlog is not None:
            var = self.sdlog**2
        elif self.meanlog is not None:
            var = 2 * (log_mean - self.meanlog)
        else:
            var = np.log1p((spread.gap / spread.centre) ** 2 * options.inflation(summary.n))
        return {"meanlog": log_mean - var / 2, "sdlog": np.sqrt(var)}

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        shift = _mean_log_less(summary, self.meanlog)
        of_logs = mean_log_density(shift, np.sqrt(summary.gap), self.sdlog)
        return of_logs - _mean_log_less(summary, 0)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        shift = _mean_log_less(summary, self.meanlog)
        return term(Loss.GAUSSIAN, 2, shift / self.sdlog, summary.gap / self.sdlog**2)

    def step_unit(self, name: str) -> Floats:
        return self.sdlog

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"meanlog": self.sdlog, "sdlog": self.sdlog / np.sqrt(2)}

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        log = np.log(x)
        return vector(log, log * log)

    def _log_base(self, x: Floats) -> Floats:
        return -np.log(x) - LOG_ROOT_TWO_PI

    def _natural(self) -> Floats:
        return _of_logs(self).natural

    def values_from_natural(self, eta: Floats) -> Values:
        return _as_log_parameters(_NORMAL.values_from_natural(eta))

    def unchecked_in_domain(self, eta: Floats) -> Bools:
        return eta[..., 1] < 0

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return _NORMAL.unchecked_log_partition(eta)

    def _moments(self) -> Floats:
        return _of_logs(self).moments

    def values_from_moments(self, mu: Floats) -> Values:
        return _as_log_parameters(_NORMAL.values_from_moments(mu))

    def _fisher(self) -> Floats:
        return _of_logs(self).fisher

    def _entropy(self) -> Floats:
        return _of_logs(self).entropy + self.meanlog

    def _kl(self, other: LogNormal) -> Floats | float:
        return _of_logs(self).kl(_of_logs(other))


def _of_logs(model: LogNormal) -> Normal:
    """The distribution of log x."""
    return _NORMAL.with_values({"mean": model.meanlog, "sd": model.sdlog})


def _as_log_parameters(normal: Values) -> Values:
    return {"meanlog": normal["mean"], "sdlog": normal["sd"]}


def _mean_log_less(summary: Gaps, value: Floats | float) -> Floats:
    """The mean of log x, minus `value`."""
    return (np.log(summary.centre) - value) + summary.offset
