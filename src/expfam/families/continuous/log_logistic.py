"""The log-logistic distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from expfam._build import kernels
from expfam._types import Floats, Values
from expfam.core.domains import Positive
from expfam.core.forms import SCALE, Form, Law, Reciprocal, ScaleOfLogs
from expfam.data.support import POSITIVE
from expfam.families.compiled import LocationScaleFamily
from expfam.families.continuous.logistic import (
    logistic_log_density,
    logistic_log_tail,
    logistic_quantile,
)
from expfam.families.formulas.extremes import gamma_moments


class LogLogistic(LocationScaleFamily):
    """The log-logistic distribution, for lifetimes and losses whose tail is a power law.

    Its risk may rise and then fall with age::

        cdf(x) = 1 / (1 + (x / scale)^-shape),   x > 0

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    shape : float or array, optional
        The tail index, above 0. The mean is finite only above 1, and the variance only above 2.
    scale : float or array, optional
        The median, above 0.

    Notes
    -----
    In SciPy this is ``fisk(c=shape, scale=scale)``, but here 0 is outside the support.

    Examples
    --------
    >>> model = ef.LogLogistic().fit([1.2, 0.7, 3.1, 2.2, 14.8]).model
    >>> np.round([model.shape, model.scale], 3)
    array([1.675, 2.191])
    """

    shape = Positive()
    scale = Positive()
    limits = POSITIVE

    def __init__(self, *, shape: ArrayLike | None = None, scale: ArrayLike | None = None) -> None:
        super().__init__(shape=shape, scale=scale)

    def as_form(self) -> Form:
        roles = {"shape": Reciprocal(SCALE), "scale": ScaleOfLogs()}
        return Form(Law.LOGISTIC, roles, in_logs=True)

    def _z(self, x: Floats) -> Floats:
        return self.shape * kernels.log_ratio(np.maximum(x, 0), self.scale)

    def log_density(self, x: Floats) -> Floats:
        return logistic_log_density(self._z(x)) + np.log(self.shape) - np.log(x)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        return logistic_log_tail(self._z(x), upper)

    def quantile(self, p: Floats, upper: bool) -> Floats:
        return self.scale * np.exp(logistic_quantile(p, upper) / self.shape)

    def _mean(self) -> Floats:
        return np.where(self.shape > 1, self.scale / np.sinc(1 / self.shape), np.inf)

    def _var(self) -> Floats:
        # It is the ratio of two independent Weibulls, whose moments keep their digits.
        s = 1 / self.shape
        first, second = (s**2 * gamma_moments(power)[1] for power in (s, -s))
        return self._mean() ** 2 * (first + second + first * second)

    def _scipy(self) -> tuple[str, Values]:
        return "fisk", {"c": self.shape, "scale": self.scale}
