"""All the mass on one value."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Floats, Shape, Values
from expfam.core.components import Atom
from expfam.core.domains import RealBound
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import COUNT_ROWS
from expfam.data.support import REAL, Support
from expfam.families.closed_form import ClosedFormFamily
from expfam.summaries.extremes import Extremes


class PointMass(ClosedFormFamily[Extremes], Atom):
    """The distribution that takes one value with probability 1.

    In a `Mixture` it gives a zero-inflated model. Beside densities, a row that equals the value
    belongs to the point mass alone; beside counts, to either.

    Parameters
    ----------
    value : float or array, optional
        The value. It is structure: `unset()` keeps it unless it is named.

    Examples
    --------
    >>> ef.PointMass(value=0).cdf([-1, 0])
    array([0., 1.])
    >>> rain = ef.Mixture([ef.PointMass(value=0), ef.Exponential()]).fit([0, 0, 0, 4]).model
    >>> rain.weights, rain.components[1]
    (array([0.75, 0.25]), Exponential(scale=4.0))
    """

    value = RealBound()
    row_spec = COUNT_ROWS
    no_mle_reason = "the values differ. Use another family"

    def __init__(self, *, value: ArrayLike | None = None) -> None:
        super().__init__(value=value)

    def unset(self, *names: str) -> Self:
        return super().unset(*names) if names else self

    @property
    def atom_location(self) -> Floats | None:
        return self.value

    @property
    def limits(self) -> Support:
        if self.value is None or np.ndim(self.value) or np.isnan(self.value):
            return REAL
        point = Support(f"the value {self.value}", float(self.value), float(self.value))
        remedy = "Put it in a Mixture, beside a family that takes the other values."
        return point.advising(if_below=remedy, if_above=remedy)

    # Distribution

    def log_density(self, x: Floats) -> Floats:
        return np.where(x == self.value, 0.0, -np.inf)

    def _cdf(self, x: Floats) -> Floats:
        return np.heaviside(x - self.value, 1)

    def _sf(self, x: Floats) -> Floats:
        return 1 - self._cdf(x)

    def _ppf(self, q: Floats) -> Floats:
        return self.value + 0 * q

    def _isf(self, q: Floats) -> Floats:
        return self._ppf(q)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        return np.log(self._sf(x) if upper else self._cdf(x))

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        return np.full(size, self.value)

    def _mean(self) -> Floats:
        return self.value

    def _var(self) -> Floats:
        return np.abs(0 * self.value)

    def _scipy(self) -> tuple[str, Values]:
        return "binom", {"n": np.array(0), "p": np.array(0.5), "loc": self.value}

    # Fitting

    def summarise(self, block: Block) -> Extremes:
        return Extremes.of(block, self.limits)

    def estimate(self, summary: Extremes, options: Options) -> Solution:
        all_equal = summary.least == summary.greatest
        return Solution({"value": np.where(all_equal, summary.least, np.nan)})

    def mean_log_likelihood(self, summary: Extremes) -> Floats:
        return self.log_density(summary.least) + self.log_density(summary.greatest)
