"""All the mass on one value."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam._types import Values
from expfam.core.domains import RealBound
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import COUNT_ROWS
from expfam.data.support import REAL, Support
from expfam.families.closed_form import ClosedFormFamily
from expfam.summaries.extremes import Extremes


class PointMass(ClosedFormFamily):
    """The value with probability 1. It is structure: `unset()` keeps it unless it is named."""

    value = RealBound()
    row_spec = COUNT_ROWS
    no_mle_reason = "the values differ. Use another family"

    def __init__(self, *, value: Any = None) -> None:
        super().__init__(value=value)

    def unset(self, *names: str) -> PointMass:
        return super().unset(*names) if names else self

    @property
    def limits(self) -> Support:
        if self.value is None or np.ndim(self.value) or np.isnan(self.value):
            return REAL
        return Support(f"the value {self.value}", self.value, self.value)

    # Distribution

    def log_density(self, x: Any) -> Any:
        return np.where(x == self.value, 0.0, -np.inf)

    def _cdf(self, x: Any) -> Any:
        return np.heaviside(x - self.value, 1)

    def _sf(self, x: Any) -> Any:
        return 1 - self._cdf(x)

    def _ppf(self, q: Any) -> Any:
        return self.value + 0 * q

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return np.full(size, self.value)

    def _mean(self) -> Any:
        return self.value

    def _var(self) -> Any:
        return np.abs(0 * self.value)

    def _scipy(self) -> tuple[str, Values]:
        return "binom", {"n": 0, "p": 0.5, "loc": self.value}

    # Fitting

    def summarise(self, block: Block) -> Extremes:
        return Extremes.of(block, self.limits)

    def estimate(self, summary: Extremes, options: Options) -> Solution:
        return Solution(
            {"value": np.where(summary.least == summary.greatest, summary.least, np.nan)}
        )

    def mean_log_likelihood(self, summary: Extremes) -> Any:
        return self.log_density(summary.least) + self.log_density(summary.greatest)
