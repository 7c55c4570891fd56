"""The Dirichlet distribution."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Concentrations
from expfam.core.options import Options, Solution
from expfam.core.protocols import MatchesMoments
from expfam.data.block import Block
from expfam.data.row_spec import RowSpec
from expfam.data.support import SMALLEST
from expfam.families.matrices import diagonal, outer
from expfam.families.natural import SimpleExponentialFamily
from expfam.families.vector.base import ROW_TOLERANCE, Vector
from expfam.solvers.objective import Loss, Term, term
from expfam.solvers.roots import find_roots
from expfam.summaries.gaps import Gap, Gaps


def log_density(alpha: np.ndarray, x: np.ndarray) -> Any:
    """As a product of Gamma densities about their means, which no concentration makes cancel."""
    total = alpha.sum(axis=-1)
    shortfall = kernels.log_shortfall(x, alpha / total[..., None])
    peak = kernels.gamma_peak(alpha).sum(axis=-1) - kernels.gamma_peak(total)
    return peak - (alpha * shortfall + np.log(x)).sum(axis=-1)


class Dirichlet(Vector, SimpleExponentialFamily, MatchesMoments):
    """Γ(Σ alpha) Π x^(alpha - 1) / Γ(alpha) on positive rows that sum to 1, with T = log x.

    A row that sums to within 0.01 of 1 is taken as rounded, and is rescaled.
    """

    alpha = Concentrations()
    support_text = "rows of two or more positive numbers that sum to 1"
    _rows_like = RowSpec(ndim=1, measure="density on the simplex")
    no_mle_reason = (
        "the rows are all equal, so the likelihood grows with alpha. Give rows that vary"
    )

    def __init__(self, *, alpha: Any = None) -> None:
        super().__init__(alpha=alpha)

    # Distribution

    def _onto_support(self, x: np.ndarray) -> tuple[np.ndarray, Any]:
        total = x.sum(axis=-1)
        inside = (np.abs(total - 1) <= ROW_TOLERANCE) & (x.min(axis=-1) > 0) & (x.shape[-1] > 1)
        return x / total[..., None], inside

    def log_density(self, x: np.ndarray) -> Any:
        return log_density(self.alpha, x)

    def _marginal_logpdf(self, x: np.ndarray, observed: np.ndarray) -> Any:
        # The missing entries act as one, which takes what is left.
        alpha = np.concatenate(
            [self.alpha[..., observed], self.alpha[..., ~observed].sum(-1, keepdims=True)], -1
        )
        x = np.concatenate([x, 1 - x.sum(axis=-1, keepdims=True)], axis=-1)
        return np.where(x.min(axis=-1) > 0, log_density(alpha, x), -np.inf)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        # In logs, through Gamma(a) = Gamma(a + 1) U^(1/a), since small shapes underflow.
        size = (*size, self.alpha.shape[-1])
        logs = (
            np.log(rng.standard_gamma(self.alpha + 1, size))
            - rng.standard_exponential(size) / self.alpha
        )
        return np.maximum(special.softmax(logs, axis=-1), SMALLEST) if logs.size else logs

    def _total(self) -> Any:
        return self.alpha.sum(axis=-1, keepdims=True)

    def _mean(self) -> Any:
        return self.alpha / self._total()

    def _var(self) -> Any:
        return self._mean() * _others(self.alpha) / self._total() / (self._total() + 1)

    def _scipy(self) -> tuple[str, Values]:
        return "dirichlet", {"alpha": self.alpha}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return self._column_gaps(Gap.LOG, block)

    def summarise_spread(self, block: Block) -> Gaps:
        return self._column_gaps(Gap.SQUARE, block)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        # Rescaling rows that differ only in their sums leaves a spread of rounding alone.
        varied = (summary.gap > 1e-31).any(axis=-1, keepdims=True)
        gaps = np.where(varied, summary.gap, 0)
        alpha, steps = options.find_roots(
            kernels.solve_dirichlet, summary.centre, gaps, event_ndim=1
        )
        return Solution({"alpha": alpha}, steps)

    def match_moments(self, summary: Gaps, spread: Gaps, options: Options) -> Values:
        mean = spread.centre
        total = (mean * _others(mean)).sum(axis=-1) / (spread.gap**2).sum(axis=-1) - 1
        return {"alpha": mean * total[..., None]}

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        return self.log_density(summary.centre) - ((self.alpha - 1) * summary.gap).sum(axis=-1)

    def _inverse_information(self) -> tuple[np.ndarray, np.ndarray]:
        """The inverse is diag(d) + outer(u), by the Sherman-Morrison formula."""
        alpha, total = self.alpha, self._total()
        slope, total_slope = kernels.digamma_gaps(alpha)[1], kernels.digamma_gaps(total)[1]
        # 1 / trigamma(total) - Σ 1 / trigamma(alpha), less the terms that cancel.
        rest = (alpha * slope / (1 + slope)).sum(axis=-1, keepdims=True) - total * total_slope / (
            1 + total_slope
        )
        return alpha / (1 + slope), alpha / (1 + slope) / np.sqrt(rest)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return term(Loss.DIRICHLET, len(self.alpha), self.alpha, summary.centre, summary.gap)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        own, shared = self._inverse_information()
        return {"alpha": np.hypot(np.sqrt(own), shared)}

    def estimate_dependence(self, summary: Gaps, free: tuple[str, ...]) -> Any:
        own, shared = self._inverse_information()
        return diagonal(own) + outer(shared)

    # Natural parameters

    @property
    def natural_size(self) -> int | None:
        return self.row_spec.width

    def _statistic(self, x: Any) -> np.ndarray:
        return np.log(x)

    def _natural(self) -> np.ndarray:
        return self.alpha - 1

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {"alpha": eta + 1}

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return (eta > -1).all(axis=-1)

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return special.gammaln(eta + 1).sum(axis=-1) - special.gammaln((eta + 1).sum(axis=-1))

    def _gaps(self) -> np.ndarray:
        """log E x - E log x."""
        return kernels.digamma_drops(self.alpha, _others(self.alpha))[0]

    def _moments(self) -> np.ndarray:
        return -np.log1p(_others(self.alpha) / self.alpha) - self._gaps()

    def values_from_moments(self, mu: np.ndarray) -> Values:
        gap = -special.logsumexp(mu, axis=-1, keepdims=True)
        return {
            "alpha": find_roots(kernels.solve_dirichlet, np.exp(mu + gap), gap, event_ndim=1)[0]
        }

    def _fisher(self) -> np.ndarray:
        return (
            diagonal(special.polygamma(1, self.alpha))
            - special.polygamma(1, self._total())[..., None]
        )

    def _entropy(self) -> Any:
        return ((self.alpha - 1) * self._gaps()).sum(axis=-1) - self.log_density(self._mean())

    def _kl(self, other: Dirichlet) -> Any:
        mean = self._mean()
        spread = ((other.alpha - self.alpha) * self._gaps()).sum(axis=-1)
        return self.log_density(mean) - other.log_density(mean) + spread


def _others(values: np.ndarray) -> np.ndarray:
    """The sum of all the other entries, found without a subtraction."""
    sums = np.zeros(values.shape)
    sums[..., 1:] += np.cumsum(values[..., :-1], axis=-1)
    sums[..., :-1] += np.cumsum(values[..., :0:-1], axis=-1)[..., ::-1]
    return sums
