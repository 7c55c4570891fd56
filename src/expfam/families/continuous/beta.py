"""The Beta distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Bools, Floats, Shape, Values
from expfam.core.domains import Positive
from expfam.core.linking import BY_MEAN_SHARE, Linking, RowLaw
from expfam.core.options import Options, Solution
from expfam.core.protocols import MatchesMoments
from expfam.data.block import Block
from expfam.data.support import BELOW_ONE, OPEN_UNIT, SMALLEST
from expfam.families.bisection import inverted
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.formulas import dirichlet
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps


def _as_shapes(alpha: Floats) -> Values:
    return {"a": alpha[..., 0], "b": alpha[..., 1]}


class Beta(ClosedFormFamily[Gaps], SimpleExponentialFamily[Gaps], MatchesMoments[Gaps]):
    """The Beta distribution, for proportions strictly between 0 and 1.

    It suits rates, shares and uncertain probabilities. The density is::

        x^(a - 1) (1 - x)^(b - 1) / B(a, b),   0 < x < 1

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    a, b : float or array, optional
        Above 0. The mean is a / (a + b), and the spread shrinks as a + b grows.

    Notes
    -----
    In SciPy this is ``beta(a, b)``, but here 0 and 1 are outside the support, so data that hold
    them raise `DataError`. The sufficient statistic is T = (log x, log(1 - x)).

    The fit is by Newton's method. Values that are all equal have no estimate of both parameters,
    and raise `NoMLEError`.

    Examples
    --------
    >>> model = ef.Beta().fit([0.12, 0.35, 0.2, 0.51, 0.28]).model
    >>> np.round([model.a, model.b], 3)
    array([3.277, 7.937])
    >>> model.ppf([0.05, 0.95]).round(3)
    array([0.101, 0.527])
    """

    a = Positive()
    b = Positive()
    limits = OPEN_UNIT
    natural_size = 2

    def __init__(self, *, a: ArrayLike | None = None, b: ArrayLike | None = None) -> None:
        super().__init__(a=a, b=b)

    def as_linked(self) -> Linking:
        return BY_MEAN_SHARE._replace(law=RowLaw.BETA_ROWS)

    def _alpha(self) -> Floats:
        """The pair (x, 1 - x) is Dirichlet, with these concentrations."""
        return vector(self.a, self.b)

    # Distribution

    def log_density(self, x: Floats) -> Floats:
        return self._log_density(x, 1 - x)

    def _log_density(self, x: Floats, complement: Floats) -> Floats:
        """`complement` is 1 - x, of which a summary knows more digits than x does."""
        a, b = self.a, self.b
        peak = kernels.gamma_peak(a) + kernels.gamma_peak(b) - kernels.gamma_peak(a + b)
        shortfall_a = a * kernels.log_shortfall(x, a / (a + b))
        shortfall_b = b * kernels.log_shortfall(complement, b / (a + b))
        return peak - (shortfall_a + shortfall_b) - np.log(x * complement)

    def _ppf(self, q: Floats) -> Floats:
        far, x = q < 1e-20, super()._ppf(np.maximum(q, 1e-20))  # SciPy's is wrong below that
        return inverted(self._cdf, self._sf, q, np.where(far, 0, x), x) if np.any(far) else x

    def _isf(self, q: Floats) -> Floats:
        far, x = q < 1e-20, super()._isf(np.maximum(q, 1e-20))
        if not np.any(far):
            return x
        return inverted(self._cdf, self._sf, q, x, np.where(far, 1, x), upper=True)

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        return np.clip(rng.beta(self.a, self.b, size), SMALLEST, BELOW_ONE)

    def _mean(self) -> Floats:
        return self.a / (self.a + self.b)

    def _var(self) -> Floats:
        return dirichlet.variance(self._alpha())[..., 0]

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
        return Solution(_as_shapes(alpha), steps)

    def match_moments(self, summary: Gaps, spread: Gaps, options: Options) -> Values:
        mean, complement = spread.centre, -spread.mean_less(1)
        if self.a is not None:
            total = self.a / mean
        elif self.b is not None:
            total = self.b / complement
        else:
            total = (mean / spread.gap) * (complement / spread.gap) - 1
        return {"a": total * mean, "b": total * complement}

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        spread = (self.a - 1) * summary.gap + (self.b - 1) * summary.extra
        return self._log_density(summary.centre, -summary.mean_less(1)) - spread

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        means = summary.centre, -summary.mean_less(1)
        return term(Loss.DIRICHLET, 2, self.a, self.b, means, summary.gap, summary.extra)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        if len(free) == 2:
            return _as_shapes(dirichlet.unit_stderr(self._alpha()))
        own, held = (self.a, self.b) if free == ("a",) else (self.b, self.a)
        information = (held / (own + held) + kernels.digamma_drops(own, held)[1]) / own
        return dict.fromkeys(free, information**-0.5)

    def estimate_dependence(self, summary: Gaps, free: tuple[str, ...]) -> Floats | None:
        return dirichlet.unit_covariance(self._alpha()) if len(free) == 2 else None

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        return vector(np.log(x), np.log1p(-x))

    def _natural(self) -> Floats:
        return vector(self.a - 1, self.b - 1)

    def values_from_natural(self, eta: Floats) -> Values:
        return _as_shapes(eta + 1)

    def unchecked_in_domain(self, eta: Floats) -> Bools | np.bool_:
        return dirichlet.in_domain(eta)

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return special.betaln(eta[..., 0] + 1, eta[..., 1] + 1)

    def _moments(self) -> Floats:
        return dirichlet.mean_logs(self._alpha())

    def values_from_moments(self, mu: Floats) -> Values:
        return _as_shapes(dirichlet.alpha_from_mean_logs(mu))

    def _fisher(self) -> Floats:
        return dirichlet.fisher(self._alpha())

    def _entropy(self) -> Floats:
        return dirichlet.entropy(self._alpha())

    def _kl(self, other: Beta) -> Floats:
        return dirichlet.kl(self._alpha(), vector(other.a, other.b))
