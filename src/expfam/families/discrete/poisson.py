"""The Poisson distribution."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Array, Floats, Shape, Values
from expfam.core.components import Entries, FlatCounts, TakesPseudocount, or_nan
from expfam.core.domains import Positive
from expfam.core.linking import Linking, RowLaw
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import COUNT_ROWS
from expfam.data.support import COUNTS
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.discrete.counting import (
    by_table,
    mean_poisson_log_mass,
    poisson_draws,
    poisson_log_mass,
    summed_entropy,
)
from expfam.families.gamma_tails import gamma_tail
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.base import collapsing
from expfam.summaries.gaps import Gap, Gaps


class Poisson(
    ClosedFormFamily[Gaps], SimpleExponentialFamily[Gaps], TakesPseudocount[Gaps], FlatCounts
):
    """The Poisson distribution, for counts of events that occur independently.

    It suits arrivals, accidents and defects. The mass is::

        rate^x exp(-rate) / x!,   x = 0, 1, ...

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    rate : float or array, optional
        The mean, which is also the variance. It may be 0.

    Notes
    -----
    In SciPy this is ``poisson(mu=rate)``. The sufficient statistic is T = x.

    The estimate is the mean of the data. For counts whose variance is above their mean, see
    `NegativeBinomial`.

    Examples
    --------
    >>> model = ef.Poisson().fit([2, 0, 3, 1, 4]).model
    >>> model
    Poisson(rate=2.0)
    >>> model.pdf([0, 1, 2]).round(3)
    array([0.135, 0.271, 0.271])
    """

    rate = Positive(limit=0)
    limits = COUNTS
    row_spec = COUNT_ROWS

    def __init__(self, *, rate: ArrayLike | None = None) -> None:
        super().__init__(rate=rate)

    def as_linked(self) -> Linking:
        return Linking(self.domains, RowLaw.POISSON_ROWS)

    # Distribution

    @by_table
    def log_density(self, x: Floats) -> Floats:
        return poisson_log_mass(x, self.rate)

    def _cdf(self, x: Floats) -> Floats:
        return np.where(x < 0, 0.0, gamma_tail(x + 1, self.rate, upper=True))

    def _sf(self, x: Floats) -> Floats:
        return np.where(x < 0, 1.0, gamma_tail(x + 1, self.rate, upper=False))

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return poisson_draws(rng, self.rate, size)

    def _mean(self) -> Floats:
        return self.rate

    def _var(self) -> Floats:
        return self.rate

    def _scipy(self) -> tuple[str, Values]:
        return "poisson", {"mu": self.rate}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return collapsing(lambda rows: Gaps.of(Gap.COUNT, rows, COUNTS), block)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        return Solution({"rate": summary.centre})

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        return mean_poisson_log_mass(summary, self.rate)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return term(Loss.LOG_LINEAR, 1, self.rate, summary.centre, 1)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"rate": np.sqrt(self.rate)}

    # As a component

    def smoothed(self, summary: Gaps, pseudocount: float) -> Values:
        """As if there were that many more rows, each with a count of 1."""
        return {"rate": (summary.n * summary.centre + pseudocount) / (summary.n + pseudocount)}

    def log_prior(self) -> float:
        return float(np.log(self.rate) - self.rate)

    def flat_entries(self, width: int, is_diagonal: bool) -> Entries:
        return [or_nan(self.rate)]

    def with_flat_entries(self, entries: Entries, width: int) -> Self:
        return self.with_values({"rate": entries[0]})

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        return vector(x)

    def _log_base(self, x: Floats) -> Floats:
        return -special.gammaln(x + 1)

    def _natural(self) -> Floats:
        return vector(np.log(self.rate))

    def values_from_natural(self, eta: Floats) -> Values:
        return {"rate": np.exp(eta[..., 0])}

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return np.exp(eta[..., 0])

    def _moments(self) -> Floats:
        return vector(self.rate)

    def values_from_moments(self, mu: Floats) -> Values:
        return {"rate": mu[..., 0]}

    def _fisher(self) -> Floats:
        return vector(self.rate)[..., None]

    def _entropy(self) -> Floats:
        return summed_entropy(self)

    def _kl(self, other: Poisson) -> Floats:
        return kernels.poisson_divergence(self.rate, other.rate)
