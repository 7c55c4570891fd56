"""The logarithmic series distribution."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Probability
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import COUNT_ROWS
from expfam.data.support import POSITIVE_COUNTS
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.discrete.counting import summed_entropy
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.solvers.roots import find_roots
from expfam.summaries.base import collapsing
from expfam.summaries.gaps import Gap, Gaps


class LogSeries(ClosedFormFamily, SimpleExponentialFamily):
    """p^x / (-x log(1 - p)) for x = 1, 2, ..., with T = x and h = 1 / x. p = 0 is the mass at 1."""

    p = Probability(one=False)
    limits = POSITIVE_COUNTS
    row_spec = COUNT_ROWS
    no_mle_reason = "the mean is so large that p rounds to 1. Use a family with a scale"

    def __init__(self, *, p: Any = None) -> None:
        super().__init__(p=p)

    def _series_excess(self) -> Any:
        """-log(1 - p) / p - 1, which vanishes with p."""
        p = self.p
        small = p * (1 / 2 + p * (1 / 3 + p * (1 / 4 + p * (1 / 5 + p / 6))))
        return np.where(p < 1e-3, small, -np.log1p(-p) / p - 1)

    # Distribution

    def _log_mass(self, above_one: Any, log_x: Any) -> Any:
        return special.xlogy(above_one, self.p) - log_x - np.log1p(self._series_excess())

    def log_density(self, x: Any) -> Any:
        return self._log_mass(x - 1, np.log(x))

    def _sf(self, x: Any) -> Any:
        # The tail of the series is the incomplete beta function B(p; x + 1, b) as b falls to 0.
        b, inside = 1e-100, (x >= 1) & (x < np.inf)
        tail = special.betainc(np.where(inside, x, 1) + 1, b, self.p) / b
        tail = np.where(self.p > 0, tail / -np.log1p(-self.p), 0)
        return np.where(inside, tail, np.heaviside(1 - x, 1))

    def _cdf(self, x: Any) -> Any:
        return 1 - self._sf(x)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return rng.logseries(self.p, size)

    def _mean(self) -> Any:
        return 1 / ((1 - self.p) * (1 + self._series_excess()))

    def _var(self) -> Any:
        return self._mean() ** 2 * self._series_excess()

    def _scipy(self) -> tuple[str, Values]:
        return "logser", {"p": np.maximum(self.p, 1e-300)}  # SciPy has no p = 0

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return collapsing(lambda rows: Gaps.of(Gap.LOG, rows, POSITIVE_COUNTS), block)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        p, steps = options.find_roots(kernels.solve_log_series, summary.mean_less(1))
        return Solution({"p": p}, steps)

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        above_one = summary.mean_less(1)
        return self._log_mass(above_one, np.log1p(above_one) - summary.gap)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        if self.p == 0:
            return term(Loss.LOG_LINEAR, 1, 0, 0, 1)
        return term(Loss.LOG_SERIES, 1, special.logit(self.p), summary.centre)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"p": self.p / np.sqrt(self._var())}

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(x)

    def _log_base(self, x: Any) -> Any:
        return -np.log(x)

    def _natural(self) -> np.ndarray:
        return vector(np.log(self.p))

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {"p": np.exp(eta[..., 0])}

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return eta[..., 0] < 0

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        eta = eta[..., 0]
        small = eta + np.log1p(self.with_values({"p": np.exp(eta)})._series_excess())
        return np.where(eta < -1, small, np.log(-np.log(-np.expm1(eta))))

    def _moments(self) -> np.ndarray:
        return vector(self._mean())

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return {"p": find_roots(kernels.solve_log_series, mu[..., 0] - 1)[0]}

    def _fisher(self) -> np.ndarray:
        return vector(self._var())[..., None]

    def _entropy(self) -> Any:
        return summed_entropy(self, tail=1 / (1 - self.p))

    def _kl(self, other: LogSeries) -> Any:
        above_one = self._mean() - 1
        return self._log_mass(above_one, 0) - other._log_mass(above_one, 0)
