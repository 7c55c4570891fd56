"""The geometric distribution."""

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
from expfam.data.support import BELOW_ONE, POSITIVE_COUNTS
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.base import collapsing
from expfam.summaries.gaps import Gap, Gaps


class Geometric(ClosedFormFamily, SimpleExponentialFamily):
    """p (1 - p)^(x - 1) for x = 1, 2, ...: the trials up to the first success. T = x."""

    p = Probability(zero=False)
    limits = POSITIVE_COUNTS
    row_spec = COUNT_ROWS

    def __init__(self, *, p: Any = None) -> None:
        super().__init__(p=p)

    # Distribution

    def _log_mass(self, failures: Any) -> Any:
        return np.log(self.p) + special.xlog1py(failures, -self.p)

    def log_density(self, x: Any) -> Any:
        return self._log_mass(x - 1)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return rng.geometric(self.p, size)

    def _mean(self) -> Any:
        return 1 / self.p

    def _var(self) -> Any:
        return (1 - self.p) / self.p**2

    def _scipy(self) -> tuple[str, Values]:
        return "geom", {"p": self.p}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return collapsing(lambda rows: Gaps.of(Gap.SQUARE, rows, POSITIVE_COUNTS), block)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        return Solution(
            {"p": np.minimum(1 / summary.centre, np.where(summary.mean_less(1) > 0, BELOW_ONE, 1))}
        )

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        return self._log_mass(summary.mean_less(1))

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return term(Loss.LOGITS, 1, np.log(self.p), np.log1p(-self.p), 1, summary.mean_less(1))

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"p": self.p * np.sqrt(1 - self.p)}

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(x)

    def _natural(self) -> np.ndarray:
        return vector(np.log1p(-self.p))

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {"p": -np.expm1(eta[..., 0])}

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return eta[..., 0] < 0

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return eta[..., 0] - np.log(-np.expm1(eta[..., 0]))

    def _moments(self) -> np.ndarray:
        return vector(self._mean())

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return {"p": 1 / mu[..., 0]}

    def _fisher(self) -> np.ndarray:
        return vector(self._var())[..., None]

    def _entropy(self) -> Any:
        return -self._log_mass((1 - self.p) / self.p)

    def _kl(self, other: Geometric) -> Any:
        divergence = kernels.poisson_divergence
        return (divergence(self.p, other.p) + divergence(1 - self.p, 1 - other.p)) / self.p
