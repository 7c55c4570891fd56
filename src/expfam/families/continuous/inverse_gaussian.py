"""The inverse Gaussian, or Wald, distribution."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Positive
from expfam.core.options import Options, Solution
from expfam.core.protocols import MatchesMoments
from expfam.data.block import Block
from expfam.data.support import POSITIVE
from expfam.families.bisection import inverted
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.continuous.normal import LOG_ROOT_TWO_PI
from expfam.families.matrices import symmetric, vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps


class InverseGaussian(ClosedFormFamily, SimpleExponentialFamily, MatchesMoments):
    """√(shape / (2π x³)) exp(-shape (x - mean)² / (2 mean² x)) for x > 0, with T = (x, 1 / x)."""

    mean = Positive()
    shape = Positive()
    limits = POSITIVE
    natural_size = 2

    def __init__(self, *, mean: Any = None, shape: Any = None) -> None:
        super().__init__(mean=mean, shape=shape)

    # Distribution

    def log_density(self, x: Any) -> Any:
        deviation = x - self.mean
        distance = (deviation / self.mean) * (deviation / x) * (self.shape / self.mean)
        distance = np.where(deviation == 0, 0, distance)
        return 0.5 * (np.log(self.shape) - distance) + self._log_base(x)

    def _tails(self, x: Any) -> tuple[Any, Any]:
        """By scaled error functions. SciPy's tails overflow, and its quantiles go astray there."""
        x = np.maximum(x, 0)
        near, far = np.sqrt(self.shape / 2 / x), np.sqrt(self.shape / 2) * np.sqrt(x) / self.mean
        z = np.where(x < np.inf, near * ((x - self.mean) / self.mean), x)
        own, mirrored = special.erfcx(np.abs(z)), special.erfcx(far + near)
        lesser = np.exp(-z * z) / 2 * np.where(z < 0, own + mirrored, np.maximum(own - mirrored, 0))
        return np.where(z < 0, lesser, 1 - lesser), np.where(z < 0, 1 - lesser, lesser)

    def _cdf(self, x: Any) -> Any:
        return self._tails(x)[0]

    def _sf(self, x: Any) -> Any:
        return self._tails(x)[1]

    def _ppf(self, q: Any) -> Any:
        zero = 0 * self.mean * self.shape
        return inverted(self._cdf, self._sf, q, zero, zero + np.inf)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        # Michael, Schucany and Haas's two roots, in a form that does not cancel.
        y = rng.standard_normal(size) ** 2 * (self.mean / (2 * self.shape))
        ratio = 1 + y + np.sqrt(y) * np.sqrt(y + 2)
        return self.mean * np.where(rng.random(size) * (1 + ratio) <= ratio, 1 / ratio, ratio)

    def _var(self) -> Any:
        return self.mean**2 * (self.mean / self.shape)

    def _scipy(self) -> tuple[str, Values]:
        return "invgauss", {"mu": self.mean / self.shape, "scale": self.shape}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.RECIPROCAL, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        shift = 0 if self.mean is None else summary.mean_less(self.mean) / self.mean
        return Solution(
            {"mean": summary.centre, "shape": summary.centre / (summary.gap + shift**2)}
        )

    def match_moments(self, summary: Gaps, spread: Gaps, options: Options) -> Values:
        mean = spread.centre if self.mean is None else self.mean
        return {
            "mean": mean,
            "shape": mean * (mean / np.hypot(spread.gap, spread.mean_less(mean))) ** 2,
        }

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        spread = 0.5 * summary.gap * (self.shape / summary.centre)
        return self.log_density(summary.centre) - spread + 1.5 * summary.extra

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        tilt = kernels.log_ratio(summary.centre, self.mean)
        return term(Loss.INVERSE_GAUSSIAN, 2, self.shape / summary.centre, tilt, summary.gap)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {
            "mean": self.mean * np.sqrt(self.mean / self.shape),
            "shape": self.shape * np.sqrt(2),
        }

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(x, 1 / x)

    def _log_base(self, x: Any) -> Any:
        return -1.5 * np.log(x) - LOG_ROOT_TWO_PI

    def _natural(self) -> np.ndarray:
        return vector(-self.shape / (2 * self.mean**2), -self.shape / 2)

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {"mean": np.sqrt(eta[..., 1] / eta[..., 0]), "shape": -2 * eta[..., 1]}

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return (eta < 0).all(axis=-1)

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return -2 * np.sqrt(eta[..., 0] * eta[..., 1]) - 0.5 * np.log(-2 * eta[..., 1])

    def _moments(self) -> np.ndarray:
        return vector(self.mean, 1 / self.mean + 1 / self.shape)

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return {"mean": mu[..., 0], "shape": 1 / (mu[..., 1] - 1 / mu[..., 0])}

    def _fisher(self) -> np.ndarray:
        mean, shape = self.mean, self.shape
        return symmetric(self._var(), -mean / shape, (1 / mean + 2 / shape) / shape)

    def _entropy(self) -> Any:
        # E log x = log(mean) - exp(z) E1(z), which is Tricomi's U(1, 1, z) once exp overflows.
        z = 2 * self.shape / self.mean
        gap = np.where(
            z < 500, np.exp(z) * special.exp1(z), special.hyperu(1, 1, np.maximum(z, 500))
        )
        return 0.5 - 0.5 * np.log(self.shape) - self._log_base(self.mean) - 1.5 * gap

    def _kl(self, other: InverseGaussian) -> Any:
        shift = (self.mean - other.mean) / other.mean
        return 0.5 * (
            kernels.log_shortfall(other.shape, self.shape) + other.shape / self.mean * shift**2
        )
