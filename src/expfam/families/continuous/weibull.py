"""The Weibull distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Floats, Values
from expfam.core.domains import Positive
from expfam.core.forms import SCALE, Form, Law, Reciprocal, ScaleOfLogs
from expfam.data.support import POSITIVE
from expfam.families.compiled import LocationScaleFamily
from expfam.families.formulas.extremes import (
    gamma_moments,
    gumbel_log_density,
    gumbel_log_tail,
    gumbel_quantile,
)


class Weibull(LocationScaleFamily):
    """The Weibull distribution, for lifetimes whose risk is a power of age.

    It suits times to failure, strengths and wind speeds::

        sf(x) = exp(-(x / scale)^shape),   x > 0

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    shape : float or array, optional
        Above 0. The risk falls with age below 1, and rises above. At 1 this is the Exponential.
    scale : float or array, optional
        Above 0, in the units of x. It is the age by which 63.2% have failed.

    Notes
    -----
    In SciPy this is ``weibull_min(c=shape, scale=scale)``, but here 0 is outside the support.

    Examples
    --------
    Two of these units were still running when the test ended.

    >>> hours, failed = [150, 340, 560, 800, 1000, 1000], [1, 1, 1, 1, 0, 0]
    >>> model = ef.Weibull().fit(hours, event=failed).model
    >>> np.round([model.shape, model.scale, model.ppf(0.1)], 2)
    array([  1.4 , 903.11, 180.38])
    """

    shape = Positive()
    scale = Positive()
    limits = POSITIVE

    def __init__(self, *, shape: ArrayLike | None = None, scale: ArrayLike | None = None) -> None:
        super().__init__(shape=shape, scale=scale)

    def as_form(self) -> Form:
        roles = {"shape": Reciprocal(SCALE), "scale": ScaleOfLogs()}
        return Form(Law.GUMBEL_MINIMUM, roles, in_logs=True)

    # Minus log x is a Gumbel.

    def _z(self, x: Floats) -> Floats:
        return self.shape * kernels.log_ratio(np.maximum(x, 0), self.scale)

    def log_density(self, x: Floats) -> Floats:
        return gumbel_log_density(-self._z(x)) + np.log(self.shape) - np.log(x)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        return gumbel_log_tail(-self._z(x), not upper)

    def quantile(self, p: Floats, upper: bool) -> Floats:
        return self.scale * np.exp(-gumbel_quantile(p, not upper) / self.shape)

    def _mean(self) -> Floats:
        return self.scale * np.exp(special.gammaln(1 + 1 / self.shape))

    def _var(self) -> Floats:
        return (self._mean() / self.shape) ** 2 * gamma_moments(-1 / self.shape)[1]

    def _scipy(self) -> tuple[str, Values]:
        return "weibull_min", {"c": self.shape, "scale": self.scale}
