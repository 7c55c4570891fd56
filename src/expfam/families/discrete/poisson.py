"""The Poisson distribution."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Positive
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import COUNT_ROWS
from expfam.data.support import COUNTS
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.discrete.counting import summed_entropy
from expfam.families.gamma_tails import gamma_tail
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.base import collapsing
from expfam.summaries.gaps import Gap, Gaps


def log_mass(x: Any, rate: Any) -> Any:
    """As the peak at rate = x less a divergence, so that large counts cancel nothing."""
    return kernels.poisson_peak(x) - kernels.poisson_divergence(x, rate)


def mean_log_mass(counts: Gaps, rate: Any) -> Any:
    divergence = kernels.poisson_divergence(counts.centre, rate)
    return counts.extra - counts.gap - divergence


def poisson_draws(rng: np.random.Generator, rate: Any, size: tuple[int, ...]) -> np.ndarray:
    if np.any(rate > 9e18):
        raise ValueError(f"Counts near {np.max(rate):.3g} are too large to draw as 64-bit integers")
    return rng.poisson(rate, size)


class Poisson(ClosedFormFamily, SimpleExponentialFamily):
    """rate^x exp(-rate) / x! for x = 0, 1, ..., with T = x."""

    rate = Positive(limit=0)
    limits = COUNTS
    row_spec = COUNT_ROWS

    def __init__(self, *, rate: Any = None) -> None:
        super().__init__(rate=rate)

    # Distribution

    def log_density(self, x: Any) -> Any:
        return log_mass(x, self.rate)

    def _cdf(self, x: Any) -> Any:
        return np.where(x < 0, 0.0, gamma_tail(x + 1, self.rate, upper=True))

    def _sf(self, x: Any) -> Any:
        return np.where(x < 0, 1.0, gamma_tail(x + 1, self.rate, upper=False))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return poisson_draws(rng, self.rate, size)

    def _mean(self) -> Any:
        return self.rate

    def _var(self) -> Any:
        return self.rate

    def _scipy(self) -> tuple[str, Values]:
        return "poisson", {"mu": self.rate}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return collapsing(lambda rows: Gaps.of(Gap.COUNT, rows, COUNTS), block)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        return Solution({"rate": summary.centre})

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        return mean_log_mass(summary, self.rate)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return term(Loss.LOG_LINEAR, 1, self.rate, summary.centre, 1)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"rate": np.sqrt(self.rate)}

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(x)

    def _log_base(self, x: Any) -> Any:
        return -special.gammaln(x + 1)

    def _natural(self) -> np.ndarray:
        return vector(np.log(self.rate))

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {"rate": np.exp(eta[..., 0])}

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return np.exp(eta[..., 0])

    def _moments(self) -> np.ndarray:
        return vector(self.rate)

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return {"rate": mu[..., 0]}

    def _fisher(self) -> np.ndarray:
        return vector(self.rate)[..., None]

    def _entropy(self) -> Any:
        return summed_entropy(self)

    def _kl(self, other: Poisson) -> Any:
        return kernels.poisson_divergence(self.rate, other.rate)
