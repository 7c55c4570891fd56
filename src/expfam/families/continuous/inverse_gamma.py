"""The inverse Gamma distribution."""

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
from expfam.data.support import LARGEST, POSITIVE
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.continuous.gamma import Gamma
from expfam.families.gamma_tails import gamma_quantile, gamma_tail
from expfam.families.matrices import outer, vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Term
from expfam.summaries.gaps import Gap, Gaps

_GAMMA = Gamma()
# Maps T = (log x, 1 / x) to the Gamma's statistic of 1 / x, and back.
_FLIP = np.array([-1.0, 1.0])


class InverseGamma(ClosedFormFamily, SimpleExponentialFamily, MatchesMoments):
    """1 / x is Gamma(shape, 1 / scale). T = (log x, 1 / x)."""

    shape = Positive()
    scale = Positive()
    limits = POSITIVE
    natural_size = 2

    def __init__(self, *, shape: Any = None, scale: Any = None) -> None:
        super().__init__(shape=shape, scale=scale)

    def _of_inverses(self) -> Gamma:
        return _GAMMA.with_values(
            {"shape": self.shape, "scale": None if self.scale is None else 1 / self.scale}
        )

    @staticmethod
    def _inverted(values: Values) -> Values:
        return values | {"scale": 1 / values["scale"]}

    # Distribution

    def log_density(self, x: Any) -> Any:
        shortfall = kernels.log_shortfall(self.scale / self.shape, x)
        return kernels.gamma_peak(self.shape) - self.shape * shortfall - np.log(x)

    def _cdf(self, x: Any) -> Any:
        return gamma_tail(self.shape, self.scale / np.where(x <= 0, 0.0, x), upper=True)

    def _sf(self, x: Any) -> Any:
        return gamma_tail(self.shape, self.scale / np.where(x <= 0, 0.0, x), upper=False)

    def _ppf(self, q: Any) -> Any:
        return self.scale / gamma_quantile(self.shape, q, upper=True)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return np.minimum(self.scale / rng.standard_gamma(self.shape, size), LARGEST)

    def _mean(self) -> Any:
        return self.scale / np.maximum(self.shape - 1, 0)

    def _var(self) -> Any:
        return self._mean() ** 2 / np.maximum(self.shape - 2, 0)

    def _scipy(self) -> tuple[str, Values]:
        return "invgamma", {"a": self.shape, "scale": self.scale}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.INVERSE_LOG, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        of_inverses = self._of_inverses().estimate(summary, options)
        return Solution(self._inverted(of_inverses.values), of_inverses.steps)

    def match_moments(self, summary: Gaps, spread: Gaps, options: Options) -> Values:
        shape = self.shape
        if shape is None:
            mean = spread.centre
            shape = 2 + (mean / spread.gap) ** 2 if self.scale is None else 1 + self.scale / mean
        return {"shape": shape, "scale": spread.centre * (shape - 1)}

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        return self.log_density(1 / summary.centre) - (self.shape + 1) * summary.gap

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return self._of_inverses()._loss(summary, -1)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        # A scale and its inverse have the same relative error.
        return _GAMMA.with_values(self.parameter_values())._unit_stderr(summary, free)

    def estimate_dependence(self, summary: Gaps, free: tuple[str, ...]) -> Any:
        dependence = self._of_inverses().estimate_dependence(summary, free)
        return None if dependence is None else dependence * outer(_FLIP)

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(np.log(x), 1 / x)

    def _natural(self) -> np.ndarray:
        return vector(-self.shape - 1, -self.scale)

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {"shape": -eta[..., 0] - 1, "scale": -eta[..., 1]}

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return (eta[..., 0] < -1) & (eta[..., 1] < 0)

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return special.gammaln(-eta[..., 0] - 1) + (eta[..., 0] + 1) * np.log(-eta[..., 1])

    def _moments(self) -> np.ndarray:
        return self._of_inverses()._moments() * _FLIP

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return self._inverted(_GAMMA.values_from_moments(mu * _FLIP))

    def _fisher(self) -> np.ndarray:
        return self._of_inverses()._fisher() * outer(_FLIP)

    def _entropy(self) -> Any:
        return self._of_inverses()._entropy() + 2 * self._moments()[..., 0]

    def _kl(self, other: InverseGamma) -> Any:
        return self._of_inverses()._kl(other._of_inverses())
