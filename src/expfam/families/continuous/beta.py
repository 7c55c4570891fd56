"""The Beta distribution."""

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
from expfam.data.support import BELOW_ONE, OPEN_UNIT, SMALLEST
from expfam.families.bisection import inverted
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.families.vector.dirichlet import Dirichlet
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps

_DIRICHLET = Dirichlet()


class Beta(ClosedFormFamily, SimpleExponentialFamily, MatchesMoments):
    """x^(a - 1) (1 - x)^(b - 1) / B(a, b) for 0 < x < 1, with T = (log x, log(1 - x))."""

    a = Positive()
    b = Positive()
    limits = OPEN_UNIT
    natural_size = 2

    def __init__(self, *, a: Any = None, b: Any = None) -> None:
        super().__init__(a=a, b=b)

    def _of_pairs(self) -> Dirichlet:
        """The distribution of (x, 1 - x)."""
        return _DIRICHLET.with_values({"alpha": vector(self.a, self.b)})

    @staticmethod
    def _named(alpha: np.ndarray) -> Values:
        return {"a": alpha[..., 0], "b": alpha[..., 1]}

    # Distribution

    def log_density(self, x: Any, complement: Any = None) -> Any:
        a, b = self.a, self.b
        complement = 1 - x if complement is None else complement
        peak = kernels.gamma_peak(a) + kernels.gamma_peak(b) - kernels.gamma_peak(a + b)
        shortfall = a * kernels.log_shortfall(x, a / (a + b)) + b * kernels.log_shortfall(
            complement, b / (a + b)
        )
        return peak - shortfall - np.log(x * complement)

    def _ppf(self, q: Any) -> Any:
        far, x = q < 1e-20, super()._ppf(np.maximum(q, 1e-20))  # SciPy's is wrong below that
        return inverted(self._cdf, self._sf, q, np.where(far, 0, x), x) if np.any(far) else x

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return np.clip(rng.beta(self.a, self.b, size), SMALLEST, BELOW_ONE)

    def _mean(self) -> Any:
        return self.a / (self.a + self.b)

    def _var(self) -> Any:
        return self._of_pairs()._var()[..., 0]

    def _scipy(self) -> tuple[str, Values]:
        return "beta", {"a": self.a, "b": self.b}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.LOG_BOTH, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        mean, complement = summary.centre, -summary.mean_less(1)
        if self.a is not None:
            target = summary.extra + np.log1p(mean / complement)
            b, steps = options.find_roots(kernels.solve_beta_shape, target, self.a)
            return Solution({"b": b}, steps)
        if self.b is not None:
            target = summary.gap + np.log1p(complement / mean)
            a, steps = options.find_roots(kernels.solve_beta_shape, target, self.b)
            return Solution({"a": a}, steps)
        means, gaps = vector(mean, complement), vector(summary.gap, summary.extra)
        alpha, steps = options.find_roots(kernels.solve_dirichlet, means, gaps, event_ndim=1)
        return Solution(self._named(alpha), steps)

    def match_moments(self, summary: Gaps, spread: Gaps, options: Options) -> Values:
        mean, complement = spread.centre, -spread.mean_less(1)
        if self.a is not None:
            total = self.a / mean
        elif self.b is not None:
            total = self.b / complement
        else:
            total = (mean / spread.gap) * (complement / spread.gap) - 1
        return {"a": total * mean, "b": total * complement}

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        spread = (self.a - 1) * summary.gap + (self.b - 1) * summary.extra
        return self.log_density(summary.centre, -summary.mean_less(1)) - spread

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        means = summary.centre, -summary.mean_less(1)
        return term(Loss.DIRICHLET, 2, self.a, self.b, means, summary.gap, summary.extra)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        if len(free) == 2:
            return self._named(self._of_pairs()._unit_stderr(summary, free)["alpha"])
        own, held = (self.a, self.b) if free == ("a",) else (self.b, self.a)
        information = (held / (own + held) + kernels.digamma_drops(own, held)[1]) / own
        return dict.fromkeys(free, information**-0.5)

    def estimate_dependence(self, summary: Gaps, free: tuple[str, ...]) -> Any:
        return self._of_pairs().estimate_dependence(summary, free) if len(free) == 2 else None

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(np.log(x), np.log1p(-x))

    def _natural(self) -> np.ndarray:
        return vector(self.a - 1, self.b - 1)

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return self._named(eta + 1)

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return _DIRICHLET.unchecked_in_domain(eta)

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return special.betaln(eta[..., 0] + 1, eta[..., 1] + 1)

    def _moments(self) -> np.ndarray:
        return self._of_pairs()._moments()

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return self._named(_DIRICHLET.values_from_moments(mu)["alpha"])

    def _fisher(self) -> np.ndarray:
        return self._of_pairs()._fisher()

    def _entropy(self) -> Any:
        return self._of_pairs()._entropy()

    def _kl(self, other: Beta) -> Any:
        return self._of_pairs()._kl(other._of_pairs())
