"""The logistic distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._types import Floats, Values
from expfam.core.domains import Positive, Real
from expfam.core.forms import SCALE, Form, Law, Location, Role
from expfam.data.support import REAL
from expfam.families.compiled import LocationScaleFamily


def logistic_log_density(z: Floats) -> Floats:
    """Of the standard logistic."""
    density: Floats = -np.abs(z) - 2 * np.log1p(np.exp(-np.abs(z)))
    return density


def logistic_log_tail(z: Floats, upper: bool) -> Floats:
    """Of the standard logistic."""
    return np.minimum(-z if upper else z, 0) - np.log1p(np.exp(-np.abs(z)))


def logistic_quantile(p: Floats, upper: bool) -> Floats:
    """Of the standard logistic."""
    log_odds: Floats = special.logit(p)
    return -log_odds if upper else log_odds


class Logistic(LocationScaleFamily):
    """The logistic distribution, which is like the Normal but has exponential tails.

    With z = (x - location) / scale::

        cdf(x) = 1 / (1 + exp(-z))

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    location : float or array, optional
        The mean, and the median.
    scale : float or array, optional
        Above 0. The standard deviation is 1.81 times this.

    Notes
    -----
    In SciPy this is ``logistic(loc=location, scale=scale)``.

    Examples
    --------
    >>> model = ef.Logistic().fit([-3, -1, 0, 0.5, 1, 6]).model
    >>> np.round([model.location, model.scale], 3)
    array([0.256, 1.476])
    """

    location = Real()
    scale = Positive()
    limits = REAL

    def __init__(
        self, *, location: ArrayLike | None = None, scale: ArrayLike | None = None
    ) -> None:
        super().__init__(location=location, scale=scale)

    def as_form(self) -> Form:
        return Form(Law.LOGISTIC, {"location": Location(), "scale": Role(SCALE)})

    def log_density(self, x: Floats) -> Floats:
        return logistic_log_density((x - self.location) / self.scale) - np.log(self.scale)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        return logistic_log_tail((x - self.location) / self.scale, upper)

    def quantile(self, p: Floats, upper: bool) -> Floats:
        return self.location + self.scale * logistic_quantile(p, upper)

    def _mean(self) -> Floats:
        return self.location

    def _var(self) -> Floats:
        return (np.pi * self.scale) ** 2 / 3

    def _scipy(self) -> tuple[str, Values]:
        return "logistic", {"loc": self.location, "scale": self.scale}
