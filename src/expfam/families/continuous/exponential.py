"""The exponential distribution."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Positive
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.support import NON_NEGATIVE
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps


class Exponential(ClosedFormFamily, SimpleExponentialFamily):
    """exp(-x / scale) / scale for x >= 0, with T = x."""

    scale = Positive()
    limits = NON_NEGATIVE
    no_mle_reason = "every value is 0, so the likelihood grows as the scale shrinks. Use PointMass"

    def __init__(self, *, scale: Any = None) -> None:
        super().__init__(scale=scale)

    # Distribution

    def log_density(self, x: Any) -> Any:
        return -x / self.scale - np.log(self.scale)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return rng.exponential(self.scale, size)

    def _mean(self) -> Any:
        return self.scale

    def _var(self) -> Any:
        return self.scale**2

    def _scipy(self) -> tuple[str, Values]:
        return "expon", {"scale": self.scale}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.SQUARE, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        return Solution({"scale": summary.centre})

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        return self.log_density(summary.centre)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return term(Loss.LOG_LINEAR, 1, summary.centre / self.scale, 1, -1)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"scale": self.scale}

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(x)

    def _natural(self) -> np.ndarray:
        return vector(-1 / self.scale)

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {"scale": -1 / eta[..., 0]}

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return eta[..., 0] < 0

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return -np.log(-eta[..., 0])

    def _moments(self) -> np.ndarray:
        return vector(self.scale)

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return {"scale": mu[..., 0]}

    def _fisher(self) -> np.ndarray:
        return vector(self._var())[..., None]

    def _entropy(self) -> Any:
        return 1 + np.log(self.scale)

    def _kl(self, other: Exponential) -> Any:
        return kernels.log_shortfall(self.scale, other.scale)
