"""The Gamma distribution."""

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
from expfam.data.support import POSITIVE, SMALLEST
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.gamma_tails import gamma_quantile, gamma_tail
from expfam.families.matrices import symmetric, vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.solvers.roots import find_roots
from expfam.summaries.gaps import Gap, Gaps


class Gamma(ClosedFormFamily, SimpleExponentialFamily, MatchesMoments):
    """x^(shape - 1) exp(-x / scale) / (Γ(shape) scale^shape) for x > 0, with T = (log x, x)."""

    shape = Positive()
    scale = Positive()
    limits = POSITIVE
    natural_size = 2

    def __init__(self, *, shape: Any = None, scale: Any = None) -> None:
        super().__init__(shape=shape, scale=scale)

    # Distribution

    def log_density(self, x: Any) -> Any:
        shortfall = kernels.log_shortfall(x, self._mean())
        return kernels.gamma_peak(self.shape) - self.shape * shortfall - np.log(x)

    def _cdf(self, x: Any) -> Any:
        return gamma_tail(self.shape, x / self.scale, upper=False)

    def _sf(self, x: Any) -> Any:
        return gamma_tail(self.shape, x / self.scale, upper=True)

    def _ppf(self, q: Any) -> Any:
        return gamma_quantile(self.shape, q, upper=False) * self.scale

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        # A small shape can underflow to 0, which is outside the support.
        return np.maximum(rng.gamma(self.shape, self.scale, size), SMALLEST)

    def _mean(self) -> Any:
        return self.shape * self.scale

    def _var(self) -> Any:
        return self.shape * self.scale**2

    def _scipy(self) -> tuple[str, Values]:
        return "gamma", {"a": self.shape, "scale": self.scale}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.LOG, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        if self.shape is not None:
            return Solution({"scale": summary.centre / self.shape})
        if self.scale is None:
            shape, steps = options.find_roots(kernels.solve_gamma_shape, summary.gap)
        else:
            ratio = summary.centre / self.scale
            shape, steps = options.find_roots(kernels.solve_digamma, ratio, summary.gap)
        return Solution({"shape": shape, "scale": summary.centre / shape}, steps)

    def match_moments(self, summary: Gaps, spread: Gaps, options: Options) -> Values:
        shape = self.shape
        if shape is None:
            shape = (
                (spread.centre / spread.gap) ** 2
                if self.scale is None
                else spread.centre / self.scale
            )
        return {"shape": shape, "scale": spread.centre / shape}

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        return self.log_density(summary.centre) - (self.shape - 1) * summary.gap

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return self._loss(summary, 1)

    def _loss(self, summary: Gaps, power: int) -> list[Term]:
        tilt = kernels.log_ratio(summary.centre, self._mean())
        return term(Loss.GAMMA, 2, self.shape, tilt, summary.gap, power)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        # With shape·trigamma(shape) = 1 + slope, nothing cancels however large the shape.
        shape, slope = self.shape, kernels.digamma_gaps(self.shape)[1]
        if len(free) == 1:
            return {"shape": np.sqrt(shape / (1 + slope)), "scale": self.scale / np.sqrt(shape)}
        return {
            "shape": np.sqrt(shape / slope),
            "scale": self.scale * np.sqrt((1 + slope) / (shape * slope)),
        }

    def estimate_dependence(self, summary: Gaps, free: tuple[str, ...]) -> Any:
        return symmetric(1, -1, 1 + kernels.digamma_gaps(self.shape)[1]) if len(free) == 2 else None

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(np.log(x), x)

    def _natural(self) -> np.ndarray:
        return vector(self.shape - 1, -1 / self.scale)

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {"shape": eta[..., 0] + 1, "scale": -1 / eta[..., 1]}

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return (eta[..., 0] > -1) & (eta[..., 1] < 0)

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return special.gammaln(eta[..., 0] + 1) - (eta[..., 0] + 1) * np.log(-eta[..., 1])

    def _moments(self) -> np.ndarray:
        return vector(special.digamma(self.shape) + np.log(self.scale), self._mean())

    def values_from_moments(self, mu: np.ndarray) -> Values:
        shape = find_roots(kernels.solve_gamma_shape, np.log(mu[..., 1]) - mu[..., 0])[0]
        return {"shape": shape, "scale": mu[..., 1] / shape}

    def _fisher(self) -> np.ndarray:
        return symmetric(special.polygamma(1, self.shape), self.scale, self._var())

    def _entropy(self) -> Any:
        gap = kernels.digamma_gaps(self.shape)[0]
        return (self.shape - 1) * gap + np.log(self._mean()) - kernels.gamma_peak(self.shape)

    def _kl(self, other: Gamma) -> Any:
        return (
            kernels.gamma_peak(self.shape)
            - kernels.gamma_peak(other.shape)
            + (other.shape - self.shape) * kernels.digamma_gaps(self.shape)[0]
            + other.shape * kernels.log_shortfall(self._mean(), other._mean())
        )
