"""The exponential distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from expfam._build import kernels
from expfam._types import Bools, Floats, Shape, Values
from expfam.core.domains import Positive
from expfam.core.forms import SCALE, Form, Law, Role
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.support import NON_NEGATIVE
from expfam.families.built_in import from_log_sf
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps


class Exponential(ClosedFormFamily[Gaps], SimpleExponentialFamily[Gaps]):
    """The exponential distribution, for waits between events that come at a constant rate.

    The time still to wait does not depend on the time that has passed. The density is::

        exp(-x / scale) / scale,   x >= 0

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    scale : float or array, optional
        Above 0. It is the mean, and 1 / rate.

    Notes
    -----
    In SciPy this is ``expon(scale=scale)``. The sufficient statistic is T = x.

    The estimate is the mean of the data. Values that are all 0 raise `NoMLEError`.

    Examples
    --------
    >>> model = ef.Exponential().fit([1, 2, 6]).model
    >>> model
    Exponential(scale=3.0)
    >>> model.sf([3, 6]).round(3)
    array([0.368, 0.135])
    """

    scale = Positive()
    limits = NON_NEGATIVE
    no_mle_reason = "every value is 0, so the likelihood grows as the scale shrinks. Use PointMass"

    def __init__(self, *, scale: ArrayLike | None = None) -> None:
        super().__init__(scale=scale)

    # Distribution

    def log_density(self, x: Floats) -> Floats:
        return -x / self.scale - np.log(self.scale)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        return from_log_sf(-np.maximum(x, 0) / self.scale, upper)

    def _cdf(self, x: Floats) -> Floats:
        return -np.expm1(-np.maximum(x, 0) / self.scale) + 0.0  # not -0.0

    def _sf(self, x: Floats) -> Floats:
        return np.exp(-np.maximum(x, 0) / self.scale)

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        return rng.exponential(self.scale, size)

    def _mean(self) -> Floats:
        return self.scale

    def _var(self) -> Floats:
        return self.scale**2

    def _scipy(self) -> tuple[str, Values]:
        return "expon", {"scale": self.scale}

    # Fitting

    def as_form(self) -> Form:
        return Form(Law.EXPONENTIAL, {"scale": Role(SCALE)}, threshold=0.0)

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.SQUARE, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        return Solution({"scale": summary.centre})

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        return self.log_density(summary.centre)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return term(Loss.LOG_LINEAR, 1, summary.centre / self.scale, 1, -1)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"scale": self.scale}

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        return vector(x)

    def _natural(self) -> Floats:
        return vector(-1 / self.scale)

    def values_from_natural(self, eta: Floats) -> Values:
        return {"scale": -1 / eta[..., 0]}

    def unchecked_in_domain(self, eta: Floats) -> Bools:
        return eta[..., 0] < 0

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return -np.log(-eta[..., 0])

    def _moments(self) -> Floats:
        return vector(self.scale)

    def values_from_moments(self, mu: Floats) -> Values:
        return {"scale": mu[..., 0]}

    def _fisher(self) -> Floats:
        return vector(self._var())[..., None]

    def _entropy(self) -> Floats:
        return 1 + np.log(self.scale)

    def _kl(self, other: Exponential) -> Floats:
        return kernels.log_shortfall(self.scale, other.scale)
