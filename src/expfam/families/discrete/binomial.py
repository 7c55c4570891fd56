"""The binomial distribution."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Array, Floats, Shape, Values
from expfam.core.components import TakesPseudocount
from expfam.core.domains import Probability
from expfam.core.linking import Linking, RowLaw
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import COUNT_ROWS
from expfam.data.support import BELOW_ONE
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.discrete.counting import (
    by_table,
    mean_poisson_log_mass,
    poisson_log_mass,
    summed_entropy,
)
from expfam.families.discrete.trials import WithTrials, trials_or_column
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.base import collapsing
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint


class Binomial(
    WithTrials[Joint],
    ClosedFormFamily[Joint],
    SimpleExponentialFamily[Joint],
    TakesPseudocount[Joint],
):
    """The binomial distribution, for the number of successes in a known number of trials.

    The trials are independent, and each has the same probability. The mass is::

        C(trials, x) p^x (1 - p)^(trials - x),   x = 0 ... trials

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    trials : int or str
        One whole number from 1, for all the rows; or in a `Regression`, the name of a column. It
        is structure, and is never estimated.
    p : float or array, optional
        The probability of success in each trial, from 0 to 1.

    Notes
    -----
    In SciPy this is ``binom(n=trials, p=p)``. The sufficient statistic is T = x.

    The estimate is the share of successes. At 0 or 1 it is on the boundary, and has no Fisher
    standard error.

    Examples
    --------
    >>> model = ef.Binomial(trials=10).fit([3, 1, 4, 2]).model
    >>> model
    Binomial(trials=10, p=0.25)
    >>> model.cdf([0, 5]).round(3)
    array([0.056, 0.98 ])
    """

    p = Probability()
    structure_names: ClassVar[tuple[str, ...]] = ("trials",)
    row_spec = COUNT_ROWS

    def __init__(self, *, trials: int | str, p: ArrayLike | None = None) -> None:
        super().__init__(trials=trials_or_column(trials), p=p)

    def as_linked(self) -> Linking:
        return Linking(self.domains, RowLaw.BINOMIAL_ROWS)

    def statistic_name(self) -> str:
        return f"Binomial(trials={self.trials})"

    # Distribution

    @by_table
    def log_density(self, x: Floats) -> Floats:
        # Two Poisson counts, given their total.
        n = 1.0 * self.trials
        both = poisson_log_mass(x, n * self.p) + poisson_log_mass(n - x, n * (1 - self.p))
        return both - kernels.poisson_peak(n)

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return rng.binomial(self.trials, self.p, size)

    def _mean(self) -> Floats:
        return self.trials * self.p

    def _var(self) -> Floats:
        return self.trials * self.p * (1 - self.p)

    def _scipy(self) -> tuple[str, dict[str, Floats | float]]:
        return "binom", {"n": self.trials, "p": self.p}

    # Fitting

    def summarise(self, block: Block) -> Joint:
        support = self.limits

        def both_outcomes(rows: Block) -> Joint:
            successes = rows.data.floats()
            counts = successes, self.trials - successes
            return Joint([Gaps.of(Gap.COUNT, rows, support, values) for values in counts])

        return collapsing(both_outcomes, block)

    def estimate(self, summary: Joint, options: Options) -> Solution:
        successes = summary.part(0, Gaps)
        # However light the failures, p = 1 would make them impossible.
        top = np.where(successes.mean_less(self.trials) < 0, BELOW_ONE, 1)
        return Solution({"p": np.minimum(successes.centre / self.trials, top)})

    def mean_log_likelihood(self, summary: Joint) -> Floats:
        n = float(self.trials)
        successes = mean_poisson_log_mass(summary.part(0, Gaps), n * self.p)
        failures = mean_poisson_log_mass(summary.part(1, Gaps), n * (1 - self.p))
        return successes + failures - kernels.poisson_peak(n)

    def smoothed(self, summary: Joint, pseudocount: float) -> Values:
        successes = summary.n * summary.part(0, Gaps).centre
        return {"p": (successes + pseudocount) / (summary.n * self.trials + 2 * pseudocount)}

    def log_prior(self) -> float:
        return float(np.log(self.p) + np.log1p(-self.p))

    def compiled_losses(self, summary: Joint) -> list[Term]:
        successes = summary.part(0, Gaps)
        counts = successes.centre, -successes.mean_less(self.trials)
        return term(Loss.LOGITS, 1, np.log(self.p), np.log1p(-self.p), counts)

    def _unit_stderr(self, summary: Joint, free: tuple[str, ...]) -> Values:
        return {"p": np.sqrt(self._var()) / self.trials}

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        return vector(x)

    def _log_base(self, x: Floats) -> Floats:
        n = self.trials
        log_choices: Floats = -np.log1p(n) - special.betaln(x + 1, n - x + 1)
        return log_choices

    def _natural(self) -> Floats:
        return vector(special.logit(self.p))

    def values_from_natural(self, eta: Floats) -> Values:
        return {"p": special.expit(eta[..., 0])}

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return self.trials * np.logaddexp(0, eta[..., 0])

    def _moments(self) -> Floats:
        return vector(self._mean())

    def values_from_moments(self, mu: Floats) -> Values:
        return {"p": mu[..., 0] / self.trials}

    def _fisher(self) -> Floats:
        return vector(self._var())[..., None]

    def _entropy(self) -> Floats:
        # Counting the rarer outcome puts the mass near 0, where the sum is taken term by term.
        return summed_entropy(self.with_values({"p": np.minimum(self.p, 1 - self.p)}))

    def _kl(self, other: Binomial) -> Floats:
        divergence = kernels.poisson_divergence
        return self.trials * (divergence(self.p, other.p) + divergence(1 - self.p, 1 - other.p))
