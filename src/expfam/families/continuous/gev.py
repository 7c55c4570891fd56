"""The generalized extreme value distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Bools, Floats, Values
from expfam.core.domains import Positive, Real
from expfam.core.forms import SCALE, SHAPE, Form, Law, Location, Role
from expfam.data.support import REAL
from expfam.families.compiled import LocationScaleFamily
from expfam.families.formulas.extremes import (
    gamma_moments,
    gumbel_log_tail,
    gumbel_quantile,
    log_jacobian,
    unwarped,
    warped,
)


class GEV(LocationScaleFamily):
    """The generalized extreme value distribution, for the greatest value in each year or block.

    With z = (x - location) / scale::

        cdf(x) = exp(-(1 + shape z)^(-1 / shape)),   1 + shape z > 0

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    location : float or array, optional
        The value that is exceeded with a chance of 63.2%.
    scale : float or array, optional
        Above 0.
    shape : float or array, optional
        Above 0 the tail is heavy, below 0 it has an end, and at 0 this is the `Gumbel`.

    Notes
    -----
    In SciPy this is ``genextreme(c=-shape, loc=location, scale=scale)``, with the other sign. The
    level that returns once in T blocks is ``isf(1 / T)``.

    The likelihood has no bound below a shape of -1, so the estimate is its peak above that. Where
    it has none, `fit` raises `NoMLEError`. At -0.5 and below there are no standard errors.

    Examples
    --------
    >>> floods = ef.GEV(location=100, scale=30, shape=0.1).sample(80, rng=1)
    >>> fit = ef.GEV().fit(floods)
    >>> np.round(fit.interval(lambda model: model.isf(1 / 100)))
    array([285., 185., 384.])
    """

    location = Real()
    scale = Positive()
    shape = Real()
    limits = REAL

    def __init__(
        self,
        *,
        location: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        shape: ArrayLike | None = None,
    ) -> None:
        super().__init__(location=location, scale=scale, shape=shape)

    def as_form(self) -> Form:
        return Form(Law.GEV, {"location": Location(), "scale": Role(SCALE), "shape": Role(SHAPE)})

    def has_fisher_errors(self) -> Bools:
        return self.shape > -0.5

    def advice_without_maximum(self) -> str:
        return "It has no bound below a shape of -1. Hold the shape fixed, or use Gumbel."

    def _gumbel_value(self, x: Floats) -> Floats:
        return warped((x - self.location) / self.scale, self.shape)

    def log_density(self, x: Floats) -> Floats:
        h = self._gumbel_value(x)
        density = log_jacobian(h, self.shape) - np.exp(-h) - np.log(self.scale)
        is_outside = (self.shape * ((x - self.location) / self.scale) < -1) | (h < -710)
        return np.where(is_outside, -np.inf, density)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        return gumbel_log_tail(self._gumbel_value(x), upper)

    def quantile(self, p: Floats, upper: bool) -> Floats:
        return self.location + self.scale * unwarped(gumbel_quantile(p, upper), self.shape)

    def _mean(self) -> Floats:
        return self.location + self.scale * unwarped(gamma_moments(self.shape)[0], self.shape)

    def _var(self) -> Floats:
        log_mean, relative_variance = gamma_moments(self.shape)
        return (self.scale * np.exp(self.shape * log_mean)) ** 2 * relative_variance

    def _scipy(self) -> tuple[str, Values]:
        return "genextreme", {"c": -self.shape, "loc": self.location, "scale": self.scale}
