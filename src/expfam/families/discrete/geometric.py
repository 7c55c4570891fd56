"""The geometric distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Array, Bools, Floats, Shape, Values
from expfam.core.domains import Probability
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import COUNT_ROWS
from expfam.data.support import BELOW_ONE, POSITIVE_COUNTS
from expfam.families.built_in import from_log_sf
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.base import collapsing
from expfam.summaries.gaps import Gap, Gaps


class Geometric(ClosedFormFamily[Gaps], SimpleExponentialFamily[Gaps]):
    """The geometric distribution, for the number of trials up to the first success.

    The success itself is counted, so the least value is 1. The mass is::

        p (1 - p)^(x - 1),   x = 1, 2, ...

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    p : float or array, optional
        The probability of success in each trial, above 0 and at most 1. The mean is 1 / p.

    Notes
    -----
    In SciPy this is ``geom(p)``. The sufficient statistic is T = x.

    The estimate is 1 / the mean of the data. For counts of failures, which start from 0, use
    ``NegativeBinomial(size=1)``.

    Examples
    --------
    >>> model = ef.Geometric().fit([1, 3, 2, 10]).model
    >>> model
    Geometric(p=0.25)
    >>> model.sf([1, 2])
    array([0.75  , 0.5625])
    """

    p = Probability(zero=False)
    limits = POSITIVE_COUNTS
    row_spec = COUNT_ROWS

    def __init__(self, *, p: ArrayLike | None = None) -> None:
        super().__init__(p=p)

    # Distribution

    def _log_mass(self, failures: Floats) -> Floats:
        return np.log(self.p) + special.xlog1py(failures, -self.p)

    def log_density(self, x: Floats) -> Floats:
        return self._log_mass(x - 1)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        log_sf = np.where(x <= 0, 0.0, x * np.log1p(-self.p))
        return from_log_sf(log_sf, upper)

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return rng.geometric(self.p, size)

    def _mean(self) -> Floats:
        return 1 / self.p

    def _var(self) -> Floats:
        return (1 - self.p) / self.p**2

    def _scipy(self) -> tuple[str, Values]:
        return "geom", {"p": self.p}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return collapsing(lambda rows: Gaps.of(Gap.SQUARE, rows, POSITIVE_COUNTS), block)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        # However light the failures, p = 1 would make them impossible.
        top = np.where(summary.mean_less(1) > 0, BELOW_ONE, 1)
        return Solution({"p": np.minimum(1 / summary.centre, top)})

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        return self._log_mass(summary.mean_less(1))

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return term(Loss.LOGITS, 1, np.log(self.p), np.log1p(-self.p), 1, summary.mean_less(1))

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"p": self.p * np.sqrt(1 - self.p)}

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        return vector(x)

    def _natural(self) -> Floats:
        return vector(np.log1p(-self.p))

    def values_from_natural(self, eta: Floats) -> Values:
        return {"p": -np.expm1(eta[..., 0])}

    def unchecked_in_domain(self, eta: Floats) -> Bools:
        return eta[..., 0] < 0

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return eta[..., 0] - np.log(-np.expm1(eta[..., 0]))

    def _moments(self) -> Floats:
        return vector(self._mean())

    def values_from_moments(self, mu: Floats) -> Values:
        return {"p": 1 / mu[..., 0]}

    def _fisher(self) -> Floats:
        return vector(self._var())[..., None]

    def _entropy(self) -> Floats:
        return -self._log_mass((1 - self.p) / self.p)

    def _kl(self, other: Geometric) -> Floats:
        divergence = kernels.poisson_divergence
        return (divergence(self.p, other.p) + divergence(1 - self.p, 1 - other.p)) / self.p
