"""The Gumbel distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Floats, Values
from expfam.core.domains import Positive, Real
from expfam.core.forms import SCALE, Form, Law, Location, Role
from expfam.data.support import REAL
from expfam.families.compiled import LocationScaleFamily
from expfam.families.formulas.extremes import gumbel_log_density, gumbel_log_tail, gumbel_quantile


class Gumbel(LocationScaleFamily):
    """The Gumbel distribution, for the greatest of many values whose tail is light.

    It suits yearly maxima of rainfall, wind or temperature. With z = (x - location) / scale::

        cdf(x) = exp(-exp(-z))

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    location : float or array, optional
        The mode.
    scale : float or array, optional
        Above 0.

    Notes
    -----
    In SciPy this is ``gumbel_r(loc=location, scale=scale)``. It is the `GEV` of shape 0. For
    minima, fit -x.

    Examples
    --------
    >>> model = ef.Gumbel().fit([41, 55, 48, 73, 52, 60, 45]).model
    >>> np.round([model.location, model.scale, model.isf(0.01)], 1)
    array([48.9,  7.6, 83.8])
    """

    location = Real()
    scale = Positive()
    limits = REAL

    def __init__(
        self, *, location: ArrayLike | None = None, scale: ArrayLike | None = None
    ) -> None:
        super().__init__(location=location, scale=scale)

    def as_form(self) -> Form:
        return Form(Law.GUMBEL, {"location": Location(), "scale": Role(SCALE)})

    def log_density(self, x: Floats) -> Floats:
        return gumbel_log_density((x - self.location) / self.scale) - np.log(self.scale)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        return gumbel_log_tail((x - self.location) / self.scale, upper)

    def quantile(self, p: Floats, upper: bool) -> Floats:
        return self.location + self.scale * gumbel_quantile(p, upper)

    def _mean(self) -> Floats:
        return self.location + np.euler_gamma * self.scale

    def _var(self) -> Floats:
        return (np.pi * self.scale) ** 2 / 6

    def _scipy(self) -> tuple[str, Values]:
        return "gumbel_r", {"loc": self.location, "scale": self.scale}
