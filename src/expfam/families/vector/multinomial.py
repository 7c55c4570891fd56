"""The multinomial distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Array, Bools, Floats, Shape, Values
from expfam.core.options import Options, Solution
from expfam.core.protocols import Contradiction
from expfam.data.block import Block
from expfam.data.row_spec import RowSpec
from expfam.data.support import COUNTS, REAL
from expfam.families.discrete.binomial import Binomial
from expfam.families.discrete.counting import (
    checked_trials,
    expectation,
    mean_poisson_log_mass,
    poisson_log_mass,
)
from expfam.families.proportions import Proportions
from expfam.families.vector.base import Vector, pool_missing, with_remainder
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint


def _log_mass(x: Floats, total: Floats | float, probs: Floats) -> Floats:
    """Poisson counts, given their total."""
    joint: Floats = poisson_log_mass(x, np.asarray(total)[..., None] * probs).sum(axis=-1)
    return joint - kernels.poisson_peak(total)


def _counts(summary: Joint) -> Gaps:
    """The statistics of each column."""
    return summary.part(0, Gaps)


def _totals(summary: Joint) -> Gaps:
    """The statistics of the rows' sums."""
    return summary.part(1, Gaps)


class Multinomial(Vector[Joint], Proportions[Joint]):
    """The multinomial distribution, for rows that count how often each of k outcomes occurred.

    It suits votes by party, and words by document. The mass of a row that sums to `trials` is::

        trials! Π probs^x / x!

    Probabilities that are given are held fixed, and if left out are estimated by `fit`.

    Parameters
    ----------
    trials : int, optional
        The total of every row. Without it, each row has its own total; a fit sets `trials` where
        they all agree. Draws and moments need it.
    probs : array, optional
        The probability of each outcome. They sum to 1.

    Notes
    -----
    In SciPy this is ``multinomial(n=trials, p=probs)``. The sufficient statistic T is all but the
    last count.

    The estimates are the columns' shares of all the counts. A row to be fitted must be complete or
    wholly missing.

    Examples
    --------
    >>> model = ef.Multinomial().fit([[3, 5, 2], [1, 5, 4]]).model
    >>> model
    Multinomial(trials=10, probs=[0.2, 0.5, 0.3])
    >>> model.mean
    array([2., 5., 3.])
    """

    trials: int | None
    _rows_like = RowSpec(ndim=1, measure="mass")
    structure_names = ("trials",)
    no_mle_reason = "every count is 0. Give rows with at least one trial"

    def __init__(self, *, trials: int | None = None, probs: ArrayLike | None = None) -> None:
        super().__init__(trials=None if trials is None else checked_trials(trials), probs=probs)

    @property
    def support_text(self) -> str:
        if self.trials is None:
            return "rows of counts"
        return f"rows of counts that sum to {self.trials}"

    def _n_trials(self) -> int:
        if self.trials is None:
            raise ValueError(
                "This needs the number of trials: use Multinomial(trials=..., probs=...)"
            )
        return self.trials

    # Distribution

    def _onto_support(self, x: Floats) -> tuple[Floats, Bools]:
        inside = np.asarray(COUNTS.contains(x).all(axis=-1))
        return x, inside if self.trials is None else inside & (x.sum(axis=-1) == self.trials)

    def _remedy_for_finite(self, row: Floats) -> str:
        if row.min() < 0:
            return "For values of either sign, use MultivariateNormal()."
        if not COUNTS.contains(row).all():
            return "For proportions, fit the counts behind them, or use Dirichlet()."
        return "Leave trials= out, and each row has its own total."

    def log_density(self, x: Floats) -> Floats:
        return _log_mass(x, x.sum(axis=-1), self.probs)

    def marginal_log_density(self, x: Floats, observed: Bools) -> Floats:
        trials = self._n_trials()
        x = with_remainder(x, trials)
        log_mass = _log_mass(x, trials, pool_missing(self.probs, observed))
        return np.where(COUNTS.contains(x).all(axis=-1), log_mass, -np.inf)

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return rng.multinomial(self._n_trials(), self.probs, size)

    def _mean(self) -> Floats:
        return self._n_trials() * self.probs

    def _var(self) -> Floats:
        return self._n_trials() * self.probs * (1 - self.probs)

    def _scipy(self) -> tuple[str, dict[str, Floats | float]]:
        return "multinomial", {"n": self._n_trials(), "p": self.probs}

    # Fitting

    def summarise(self, block: Block) -> Joint:
        columns = self._screened_columns(block)
        counts = Gaps.of_columns(Gap.COUNT, block, REAL, columns)
        return Joint([counts, Gaps.of(Gap.COUNT, block, REAL, columns.sum(axis=0))])

    def lacks_structure(self) -> bool:
        return self.trials is None

    def adopt(self, summary: Joint) -> tuple[Multinomial, Joint]:
        """Where every row has the same total, that is the number of trials."""
        totals = _totals(summary)
        seen = np.unique(np.asarray(totals.centre)[totals.n > 0])
        if self.trials is None and len(seen) == 1 and seen[0] > 0 and not np.any(totals.gap):
            return self._replace(trials=int(seen[0])), summary
        return self, summary

    def contradiction(self, summary: Joint) -> Contradiction | None:
        if self.trials is None:
            return None
        totals = _totals(summary)
        has_other_totals = (totals.centre != self.trials) | (totals.gap > 0)
        return Contradiction(has_other_totals, f"Multinomial needs {self.support_text}")

    def estimate(self, summary: Joint, options: Options) -> Solution:
        means = _counts(summary).centre
        return Solution({"probs": means / means.sum(axis=-1, keepdims=True)})

    def _outcome_counts(self, summary: Joint) -> Floats:
        return _counts(summary).centre * summary.n[..., None]

    def mean_log_likelihood(self, summary: Joint) -> Floats:
        totals = _totals(summary)
        rates = totals.centre[..., None] * self.probs
        joint: Floats = mean_poisson_log_mass(_counts(summary), rates).sum(axis=-1)
        return joint - mean_poisson_log_mass(totals, totals.centre)

    def compiled_losses(self, summary: Joint) -> list[Term]:
        return term(Loss.LOGITS, len(self.probs), np.log(self.probs), _counts(summary).centre)

    def _unit_stderr(self, summary: Joint, free: tuple[str, ...]) -> Values:
        mean_trials = _totals(summary).centre[..., None]
        return {"probs": np.sqrt(self.probs * (1 - self.probs) / mean_trials)}

    # Natural parameters

    @property
    def natural_size(self) -> int | None:
        return None if self.row_spec.width is None else self.row_spec.width - 1

    def _statistic(self, x: Floats) -> Floats:
        return np.asarray(x[..., :-1])

    def _log_base(self, x: Floats) -> Floats:
        log_total_factorial: Floats = special.gammaln(x.sum(axis=-1) + 1)
        log_factorials: Floats = special.gammaln(x + 1).sum(axis=-1)
        return log_total_factorial - log_factorials

    def _entropy(self) -> Floats:
        # The log mass is a sum over the counts, and each count alone is binomial.
        trials = self._n_trials()
        counts = Binomial(trials=trials).with_values({"p": self.probs})
        each = expectation(counts, lambda count, x: poisson_log_mass(x, trials * count.p))
        joint: Floats = each.sum(axis=-1)
        return kernels.poisson_peak(trials) - joint

    def _kl(self, other: Multinomial) -> Floats:
        if other.trials != self.trials:
            raise ValueError(f"kl needs the same trials, not {self.trials} and {other.trials}")
        return super()._kl(other)
