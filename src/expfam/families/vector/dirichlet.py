"""The Dirichlet distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Bools, Floats, Shape, Values
from expfam.core.array_domains import Concentrations
from expfam.core.options import Options, Solution
from expfam.core.protocols import MatchesMoments
from expfam.data.block import Block
from expfam.data.row_spec import RowSpec
from expfam.data.support import SMALLEST
from expfam.families.formulas import dirichlet
from expfam.families.natural import SimpleExponentialFamily
from expfam.families.vector.base import ROW_TOLERANCE, Vector, pool_missing, with_remainder
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps


class Dirichlet(Vector[Gaps], SimpleExponentialFamily[Gaps], MatchesMoments[Gaps]):
    """The Dirichlet distribution, for rows of positive proportions that sum to 1.

    It suits compositions, such as the shares of a budget. With two columns it is the Beta. The
    density is::

        Γ(Σ alpha) Π x^(alpha - 1) / Γ(alpha)

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    alpha : array, optional
        A concentration above 0 for each of two or more columns. The mean is alpha / Σ alpha, and
        the spread shrinks as Σ alpha grows.

    Notes
    -----
    A row that sums to within 0.01 of 1 is taken as rounded, and is rescaled. A proportion of 0 is
    outside the support.

    In SciPy this is ``dirichlet(alpha)``. The sufficient statistic is T = log x.

    The fit is by Newton's method. A row to be fitted must be complete or wholly missing. Rows that
    are all equal raise `NoMLEError`.

    Examples
    --------
    >>> shares = [[0.2, 0.5, 0.3], [0.1, 0.7, 0.2], [0.3, 0.3, 0.4]]
    >>> model = ef.Dirichlet().fit(shares).model
    >>> model.alpha.round(2)
    array([3.54, 8.42, 5.34])
    >>> model.mean.round(2)
    array([0.2 , 0.49, 0.31])
    """

    alpha = Concentrations()
    support_text = "rows of two or more positive numbers that sum to 1"
    _rows_like = RowSpec(ndim=1, measure="density on the simplex")
    no_mle_reason = (
        "the rows are all equal, so the likelihood grows with alpha. Give rows that vary"
    )

    def __init__(self, *, alpha: ArrayLike | None = None) -> None:
        super().__init__(alpha=alpha)

    # Distribution

    def _onto_support(self, x: Floats) -> tuple[Floats, Bools]:
        total = x.sum(axis=-1)
        inside = (np.abs(total - 1) <= ROW_TOLERANCE) & (x.min(axis=-1) > 0) & (x.shape[-1] > 1)
        return x / total[..., None], inside

    def _remedy_for_finite(self, row: Floats) -> str:
        if len(row) == 1:
            return "For a single proportion, use Beta()."
        if row.min() < 0:
            return "For values of either sign, use MultivariateNormal()."
        for_counts = "For counts, use Multinomial()."
        if row.min() == 0:
            return f"Merge the columns that have zeros with others, or drop such rows. {for_counts}"
        return f"Divide each row by its sum, which here is {row.sum():.6g}. {for_counts}"

    def log_density(self, x: Floats) -> Floats:
        return dirichlet.log_density(self.alpha, x)

    def marginal_log_density(self, x: Floats, observed: Bools) -> Floats:
        x = with_remainder(x, 1)
        log_density = dirichlet.log_density(pool_missing(self.alpha, observed), x)
        return np.where(x.min(axis=-1) > 0, log_density, -np.inf)

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        # In logs, through Gamma(a) = Gamma(a + 1) U^(1/a), since small shapes underflow.
        size = (*size, self.alpha.shape[-1])
        logs: Floats = np.log(rng.standard_gamma(self.alpha + 1, size))
        logs -= rng.standard_exponential(size) / self.alpha
        return np.maximum(special.softmax(logs, axis=-1), SMALLEST) if logs.size else logs

    def _mean(self) -> Floats:
        return dirichlet.mean(self.alpha)

    def _var(self) -> Floats:
        return dirichlet.variance(self.alpha)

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
        greatest_variance = (mean * dirichlet.sum_of_others(mean)).sum(axis=-1)
        total = greatest_variance / (spread.gap**2).sum(axis=-1) - 1
        return {"alpha": mean * total[..., None]}

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        spread: Floats = ((self.alpha - 1) * summary.gap).sum(axis=-1)
        return self.log_density(summary.centre) - spread

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return term(Loss.DIRICHLET, len(self.alpha), self.alpha, summary.centre, summary.gap)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"alpha": dirichlet.unit_stderr(self.alpha)}

    def estimate_dependence(self, summary: Gaps, free: tuple[str, ...]) -> Floats:
        return dirichlet.unit_covariance(self.alpha)

    # Natural parameters

    @property
    def natural_size(self) -> int | None:
        return self.row_spec.width

    def _statistic(self, x: Floats) -> Floats:
        return np.log(x)

    def _natural(self) -> Floats:
        return self.alpha - 1

    def values_from_natural(self, eta: Floats) -> Values:
        return {"alpha": eta + 1}

    def unchecked_in_domain(self, eta: Floats) -> Bools | np.bool_:
        return dirichlet.in_domain(eta)

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        alpha = eta + 1
        log_beta: Floats = special.gammaln(alpha).sum(axis=-1) - special.gammaln(alpha.sum(axis=-1))
        return log_beta

    def _moments(self) -> Floats:
        return dirichlet.mean_logs(self.alpha)

    def values_from_moments(self, mu: Floats) -> Values:
        return {"alpha": dirichlet.alpha_from_mean_logs(mu)}

    def _fisher(self) -> Floats:
        return dirichlet.fisher(self.alpha)

    def _entropy(self) -> Floats:
        return dirichlet.entropy(self.alpha)

    def _kl(self, other: Dirichlet) -> Floats:
        return dirichlet.kl(self.alpha, other.alpha)
