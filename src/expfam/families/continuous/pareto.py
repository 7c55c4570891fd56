"""The Pareto distribution."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Positive, PositiveBound
from expfam.core.options import Options, Solution
from expfam.core.protocols import MatchesMoments
from expfam.data.block import Block
from expfam.data.support import LARGEST, POSITIVE, Support
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.extremes import Extremes
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint


class Pareto(ClosedFormFamily, SimpleExponentialFamily, MatchesMoments):
    """shape scale^shape / x^(shape + 1) for x >= scale. For a fixed scale, T = log x."""

    shape = Positive()
    scale = PositiveBound()
    must_be_fixed = ("scale",)

    def __init__(self, *, shape: Any = None, scale: Any = None) -> None:
        super().__init__(shape=shape, scale=scale)

    @property
    def limits(self) -> Support:
        if self.scale is None or np.ndim(self.scale) or np.isnan(self.scale):
            return POSITIVE
        return Support(f"finite numbers from its scale, {self.scale}", self.scale)

    # Distribution

    def log_density(self, x: Any) -> Any:
        density = np.log(self.shape) - self.shape * kernels.log_ratio(x, self.scale) - np.log(x)
        return np.where(x < self.scale, -np.inf, density)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return np.minimum(self.scale * np.exp(rng.standard_exponential(size) / self.shape), LARGEST)

    def _mean(self) -> Any:
        return self.scale * self.shape / np.maximum(self.shape - 1, 0)

    def _var(self) -> Any:
        return self._mean() ** 2 / (self.shape * np.maximum(self.shape - 2, 0))

    def _scipy(self) -> tuple[str, Values]:
        return "pareto", {"b": self.shape, "scale": self.scale}

    # Fitting

    def summarise(self, block: Block) -> Joint:
        return Joint([Gaps.of(Gap.LOG_SQUARE, block, self.limits), Extremes.of(block, self.limits)])

    def contradiction(self, summary: Joint) -> tuple[Any, str] | None:
        if self.scale is None:
            return None
        least = summary.parts[1].least
        return least < self.scale, f"Pareto needs values from its scale, {self.scale}, not {least}"

    @staticmethod
    def _mean_log_excess(summary: Joint, scale: Any) -> Any:
        logs = summary.parts[0]
        return kernels.log_ratio(logs.centre, scale) + logs.offset

    def estimate(self, summary: Joint, options: Options) -> Solution:
        scale = summary.parts[1].least if self.scale is None else self.scale
        return Solution({"shape": 1 / self._mean_log_excess(summary, scale), "scale": scale})

    def match_moments(self, summary: Joint, spread: Gaps, options: Options) -> Values:
        shape, mean = self.shape, spread.centre
        if self.scale is not None:
            shape = mean / spread.mean_less(self.scale)
        elif shape is None:
            shape = 1 + np.hypot(1, mean / spread.gap)
        return {"shape": shape, "scale": mean * (shape - 1) / shape}

    def mean_log_likelihood(self, summary: Joint) -> Any:
        excess = self._mean_log_excess(summary, self.scale)
        value = np.log(self.shape) - np.log(self.scale) - (self.shape + 1) * excess
        return np.where(summary.parts[1].least < self.scale, -np.inf, value)

    def compiled_losses(self, summary: Joint) -> list[Term]:
        excess = self._mean_log_excess(summary, self.scale)
        return term(Loss.LOG_LINEAR, 2, self.shape * excess, 1, 1)

    def _unit_stderr(self, summary: Joint, free: tuple[str, ...]) -> Values:
        return {"shape": self.shape}

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(np.log(x))

    def _natural(self) -> np.ndarray:
        return vector(-self.shape - 1)

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {"shape": -eta[..., 0] - 1}

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return eta[..., 0] < -1

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return (eta[..., 0] + 1) * np.log(self.scale) - np.log(-eta[..., 0] - 1)

    def _moments(self) -> np.ndarray:
        return vector(np.log(self.scale) + 1 / self.shape)

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return {"shape": 1 / (mu[..., 0] - np.log(self.scale))}

    def _fisher(self) -> np.ndarray:
        return vector(self.shape**-2)[..., None]

    def _entropy(self) -> Any:
        return np.log(self.scale / self.shape) + 1 / self.shape + 1

    def _kl(self, other: Pareto) -> Any:
        lead = kernels.log_ratio(self.scale, other.scale)
        return np.where(
            lead < 0, np.inf, other.shape * lead + kernels.log_shortfall(other.shape, self.shape)
        )
