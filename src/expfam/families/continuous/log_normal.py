"""The log-normal distribution."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam._types import Values
from expfam.core.domains import Positive, Real
from expfam.core.options import Options, Solution
from expfam.core.protocols import MatchesMoments
from expfam.data.block import Block
from expfam.data.support import LARGEST, POSITIVE, SMALLEST
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.continuous.normal import LOG_ROOT_TWO_PI, Normal, mean_log_density
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps

_NORMAL = Normal()


class LogNormal(ClosedFormFamily, SimpleExponentialFamily, MatchesMoments):
    """log x is Normal(meanlog, sdlog). T = (log x, log² x)."""

    meanlog = Real()
    sdlog = Positive()
    limits = POSITIVE
    natural_size = 2

    def __init__(self, *, meanlog: Any = None, sdlog: Any = None) -> None:
        super().__init__(meanlog=meanlog, sdlog=sdlog)

    def _of_logs(self) -> Normal:
        return _NORMAL.with_values({"mean": self.meanlog, "sd": self.sdlog})

    # Distribution

    def log_density(self, x: Any) -> Any:
        log = np.log(x)
        return mean_log_density(log - self.meanlog, 0, self.sdlog) - log

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return np.clip(rng.lognormal(self.meanlog, self.sdlog, size), SMALLEST, LARGEST)

    def _mean(self) -> Any:
        return np.exp(self.meanlog + self.sdlog**2 / 2)

    def _var(self) -> Any:
        return np.expm1(self.sdlog**2) * self._mean() ** 2

    def _scipy(self) -> tuple[str, Values]:
        return "lognorm", {"s": self.sdlog, "scale": np.exp(self.meanlog)}

    # Fitting

    def special_options(self) -> frozenset[str]:
        return frozenset({"ddof"})

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.LOG_SQUARE, block, self.limits)

    def _shift(self, summary: Gaps, meanlog: Any) -> Any:
        return (np.log(summary.centre) - meanlog) + summary.offset

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        var = summary.gap + (0 if self.meanlog is None else self._shift(summary, self.meanlog) ** 2)
        return Solution(
            {
                "meanlog": self._shift(summary, 0),
                "sdlog": np.sqrt(var * options.inflation(summary.n)),
            }
        )

    def match_moments(self, summary: Gaps, spread: Gaps, options: Options) -> Values:
        log_mean = np.log(spread.centre)
        if self.sdlog is not None:
            var = self.sdlog**2
        elif self.meanlog is not None:
            var = 2 * (log_mean - self.meanlog)
        else:
            var = np.log1p((spread.gap / spread.centre) ** 2 * options.inflation(summary.n))
        return {"meanlog": log_mean - var / 2, "sdlog": np.sqrt(var)}

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        shift = self._shift(summary, self.meanlog)
        return mean_log_density(shift, np.sqrt(summary.gap), self.sdlog) - self._shift(summary, 0)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        shift = self._shift(summary, self.meanlog)
        return term(Loss.GAUSSIAN, 2, shift / self.sdlog, summary.gap / self.sdlog**2)

    def step_unit(self, name: str) -> Any:
        return self.sdlog

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"meanlog": self.sdlog, "sdlog": self.sdlog / np.sqrt(2)}

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return _NORMAL._statistic(np.log(x))

    def _log_base(self, x: Any) -> Any:
        return -np.log(x) - LOG_ROOT_TWO_PI

    def _natural(self) -> np.ndarray:
        return self._of_logs()._natural()

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {f"{name}log": value for name, value in _NORMAL.values_from_natural(eta).items()}

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return _NORMAL.unchecked_in_domain(eta)

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return _NORMAL.unchecked_log_partition(eta)

    def _moments(self) -> np.ndarray:
        return self._of_logs()._moments()

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return {f"{name}log": value for name, value in _NORMAL.values_from_moments(mu).items()}

    def _fisher(self) -> np.ndarray:
        return self._of_logs()._fisher()

    def _entropy(self) -> Any:
        return self._of_logs()._entropy() + self.meanlog

    def _kl(self, other: LogNormal) -> Any:
        return self._of_logs()._kl(other._of_logs())
