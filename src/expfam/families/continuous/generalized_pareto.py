"""The generalized Pareto distribution."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Bools, Floats
from expfam.core.domains import Positive, Real
from expfam.core.forms import SCALE, SHAPE, Form, Law, Role
from expfam.data.support import Support
from expfam.families.built_in import from_log_sf
from expfam.families.compiled import LocationScaleFamily
from expfam.families.formulas.extremes import log_jacobian, unwarped, warped
from expfam.families.supports import checked_bound


class GeneralizedPareto(LocationScaleFamily):
    """The generalized Pareto distribution, for the values that exceed a high threshold.

    It suits large claims, and floods or rainfall above a level. With z = (x - threshold) / scale::

        sf(x) = (1 + shape z)^(-1 / shape),   z >= 0 and 1 + shape z > 0

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    scale : float or array, optional
        Above 0.
    shape : float or array, optional
        Above 0 the tail is heavy, below 0 it has an end, and at 0 this is the Exponential.
    threshold : float, default 0
        The least value. It is structure, and is never estimated. Fit only the rows that reach it.

    Notes
    -----
    In SciPy this is ``genpareto(c=shape, loc=threshold, scale=scale)``. If it is exceeded r times a
    year, the level that returns once in T years is ``isf(1 / (r T))``.

    The likelihood has no bound below a shape of -1, so the estimate is its peak above that. Where
    it has none, `fit` raises `NoMLEError`. At -0.5 and below there are no standard errors.

    Examples
    --------
    >>> claims = np.array([3, 12, 11, 48, 7, 15, 10.5, 22, 130, 13])
    >>> model = ef.GeneralizedPareto(threshold=10).fit(claims[claims > 10]).model
    >>> np.round([model.scale, model.shape], 2)
    array([4.34, 1.23])
    """

    scale = Positive()
    shape = Real()
    threshold: float
    structure_names = ("threshold",)

    def __init__(
        self,
        *,
        scale: ArrayLike | None = None,
        shape: ArrayLike | None = None,
        threshold: float = 0,
    ) -> None:
        super().__init__(scale=scale, shape=shape, threshold=checked_bound("threshold", threshold))

    @cached_property
    def limits(self) -> Support:
        tail = Support(f"finite numbers from its threshold, {self.threshold}", self.threshold)
        return tail.advising(if_below="Fit only the values above threshold=, or lower it.")

    def statistic_name(self) -> str:
        return f"GeneralizedPareto(threshold={self.threshold})"

    def as_form(self) -> Form:
        roles = {"scale": Role(SCALE), "shape": Role(SHAPE)}
        return Form(Law.GENERALIZED_PARETO, roles, threshold=self.threshold)

    def has_fisher_errors(self) -> Bools:
        return self.shape > -0.5

    def advice_without_maximum(self) -> str:
        return "It has no bound below a shape of -1. Hold the shape fixed, or lower the threshold."

    def _z(self, x: Floats) -> Floats:
        return np.maximum(x - self.threshold, 0) / self.scale

    def log_density(self, x: Floats) -> Floats:
        z = self._z(x)
        density = log_jacobian(warped(z, self.shape), self.shape) - np.log(self.scale)
        return np.where(self.shape * z < -1, -np.inf, density)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        return from_log_sf(-warped(self._z(x), self.shape), upper)

    def quantile(self, p: Floats, upper: bool) -> Floats:
        log_sf = np.log(p) if upper else np.log1p(-p)
        return self.threshold + self.scale * unwarped(-log_sf, self.shape)

    def _mean(self) -> Floats:
        return self.threshold + self.scale / np.maximum(1 - self.shape, 0)

    def _var(self) -> Floats:
        return (self.scale / np.maximum(1 - self.shape, 0)) ** 2 / np.maximum(1 - 2 * self.shape, 0)

    def _scipy(self) -> tuple[str, dict[str, Floats | float]]:
        return "genpareto", {"c": self.shape, "loc": self.threshold, "scale": self.scale}
