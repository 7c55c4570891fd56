"""The Bernoulli distribution."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._types import Bools, Floats
from expfam.core.components import Entries, FlatLabels, or_nan
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.support import BELOW_ONE, Support
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.discrete.binomial import Binomial
from expfam.families.discrete.counting import xlog1py, xlogy
from expfam.summaries.base import collapsing
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint

_RECODE = "Recode two outcomes as 0 and 1, or use Categorical() for any labels."
_BINARY = Support("0 or 1", 0.0, 1.0, whole=True).advising(
    if_below=_RECODE, if_above=f"{_RECODE} For counts of successes, use Binomial(trials=...)."
)


class Bernoulli(Binomial, FlatLabels):
    """The Bernoulli distribution, for outcomes that are 0 or 1.

    It is a Binomial with one trial, and False and True count as 0 and 1. The mass is::

        p^x (1 - p)^(1 - x),   x = 0 or 1

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    p : float or array, optional
        The probability of 1, from 0 to 1.

    Notes
    -----
    In SciPy this is ``bernoulli(p)``. The sufficient statistic is T = x.

    The estimate is the share of ones. At 0 or 1 it is on the boundary, and has no Fisher standard
    error.

    Examples
    --------
    >>> model = ef.Bernoulli().fit([True, False, True, True]).model
    >>> model
    Bernoulli(p=0.75)
    >>> model.pdf([0, 1])
    array([0.25, 0.75])
    """

    trials = 1
    structure_names = ()
    limits = _BINARY

    def __init__(self, *, p: ArrayLike | None = None) -> None:
        ClosedFormFamily.__init__(self, p=p)  # not the Binomial's, since trials is no argument

    def statistic_name(self) -> str:
        return "Bernoulli"

    def log_density(self, x: Floats) -> Floats:
        return np.where(x == 1, np.log(self.p), np.log1p(-self.p))

    def _scipy(self) -> tuple[str, dict[str, Floats | float]]:
        return "bernoulli", {"p": self.p}

    def summarise(self, block: Block) -> Joint:
        return collapsing(lambda rows: Joint([Gaps.of(Gap.SQUARE, rows, _BINARY)]), block)

    def mean_log_likelihood(self, summary: Joint) -> Floats:
        ones = summary.part(0, Gaps)
        of_ones = xlogy(ones.centre, self.p)
        of_zeros = xlog1py(-ones.mean_less(1), -self.p)
        return of_ones + of_zeros

    def flat_entries(self, width: int, is_diagonal: bool) -> Entries:
        p = or_nan(self.p)
        return [1 - p, p]

    def with_flat_entries(self, entries: Entries, width: int) -> Self:
        of_zero, of_one = entries
        return self._replace(p=np.float64(min(of_one, BELOW_ONE) if of_zero else 1))

    def label_places(self, data: Data) -> tuple[Bools, Bools, Bools]:
        x = data.numbers()
        is_one = x == 1
        return is_one, is_one | (x == 0), np.isnan(x)

    def _entropy(self) -> Floats:
        return special.entr(self.p) - special.xlog1py(1 - self.p, -self.p)
