"""The Normal distribution."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Positive, Real
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.matrices import symmetric, vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


def mean_log_density(shift: Any, spread: Any, sd: Any) -> Any:
    """Over data whose mean is `shift` from the model's, with standard deviation `spread`."""
    return -0.5 * (shift / sd) ** 2 - (0.5 * (spread / sd) ** 2 + np.log(sd) + LOG_ROOT_TWO_PI)


class Normal(ClosedFormFamily, SimpleExponentialFamily):
    """exp(-(x - mean)² / (2 sd²)) / (sd √(2π)), with T = (x, x²)."""

    mean = Real()
    sd = Positive()
    natural_size = 2

    def __init__(self, *, mean: Any = None, sd: Any = None) -> None:
        super().__init__(mean=mean, sd=sd)

    # Distribution

    def log_density(self, x: Any) -> Any:
        return mean_log_density(x - self.mean, 0, self.sd)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return rng.normal(self.mean, self.sd, size)

    def _var(self) -> Any:
        return self.sd**2

    def _scipy(self) -> tuple[str, Values]:
        return "norm", {"loc": self.mean, "scale": self.sd}

    # Fitting

    def special_options(self) -> frozenset[str]:
        return frozenset({"ddof"})

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.SQUARE, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        sd = (
            summary.gap
            if self.mean is None
            else np.hypot(summary.gap, summary.mean_less(self.mean))
        )
        return Solution({"mean": summary.centre, "sd": sd * options.inflation(summary.n) ** 0.5})

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        return mean_log_density(summary.mean_less(self.mean), summary.gap, self.sd)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return term(
            Loss.GAUSSIAN, 2, summary.mean_less(self.mean) / self.sd, (summary.gap / self.sd) ** 2
        )

    def _as_gaussians(self, diagonal: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.mean[:, None].copy(), 1 / self.sd[:, None], mean_log_density(0, 0, self.sd)

    def _from_gaussian_sums(self, tally: Any, centre: Any, offset: Any, spread: Any) -> Gaps:
        rows = [tally, centre.T, offset.T, np.sqrt(spread.T), np.zeros(len(centre))]
        return Gaps(Gap.SQUARE, np.vstack(rows))

    def step_unit(self, name: str) -> Any:
        return self.sd

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"mean": self.sd, "sd": self.sd / np.sqrt(2)}

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(x, x * x)

    def _log_base(self, x: Any) -> Any:
        return -LOG_ROOT_TWO_PI

    def _natural(self) -> np.ndarray:
        return vector(self.mean / self.sd / self.sd, -0.5 / self.sd**2)

    def values_from_natural(self, eta: np.ndarray) -> Values:
        var = -0.5 / eta[..., 1]
        return {"mean": eta[..., 0] * var, "sd": np.sqrt(var)}

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return eta[..., 1] < 0

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return -(eta[..., 0] ** 2) / (4 * eta[..., 1]) - 0.5 * np.log(-2 * eta[..., 1])

    def _moments(self) -> np.ndarray:
        return vector(self.mean, self.mean**2 + self.sd**2)

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return {"mean": mu[..., 0], "sd": np.sqrt(mu[..., 1] - mu[..., 0] ** 2)}

    def _fisher(self) -> np.ndarray:
        var = self.sd**2
        return symmetric(var, 2 * self.mean * var, 2 * var * (var + 2 * self.mean**2))

    def _entropy(self) -> Any:
        return -mean_log_density(0, self.sd, self.sd)

    def _kl(self, other: Normal) -> Any:
        shift, growth = (self.mean - other.mean) / other.sd, (self.sd - other.sd) / other.sd
        return 0.5 * (shift**2 + growth**2) + kernels.log_shortfall(self.sd, other.sd)
