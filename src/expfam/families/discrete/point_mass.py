"""All the mass on one value."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam.core.domains import Real
from expfam.core.model import Values
from expfam.core.request import Request
from expfam.data.block import Block
from expfam.data.support import REAL, Support
from expfam.families.univariate import Univariate
from expfam.summaries.extremes import Extremes


class PointMass(Univariate):
    """The value with probability 1. It is structure: `unset()` keeps it unless it is named."""

    value = Real()
    _stacks = False
    _edges = ("value",)
    _measure = "mass"
    _no_mle = "the values differ. Use another family"

    def __init__(self, *, value: Any = None) -> None:
        super().__init__(value=value)

    def unset(self, *names: str) -> PointMass:
        return super().unset(*names) if names else self

    @property
    def _support(self) -> Support:
        if self.value is None or np.ndim(self.value) or np.isnan(self.value):
            return REAL
        return Support(f"the value {self.value}", self.value, self.value)

    # Distribution

    def _logpdf(self, x: Any) -> Any:
        return np.where(x == self.value, 0.0, -np.inf)

    def _cdf(self, x: Any) -> Any:
        return np.heaviside(x - self.value, 1)

    def _sf(self, x: Any) -> Any:
        return 1 - self._cdf(x)

    def _ppf(self, q: Any) -> Any:
        return self.value + 0 * q

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return np.full(size, self.value)

    def _mean(self) -> Any:
        return self.value

    def _var(self) -> Any:
        return np.abs(0 * self.value)

    def _scipy(self) -> tuple[str, Values]:
        return "binom", {"n": 0, "p": 0.5, "loc": self.value}

    # Fitting

    def _summarise(self, block: Block) -> Extremes:
        return Extremes.of(block, self._support)

    def _estimate(self, summary: Extremes, request: Request) -> Values:
        return {"value": np.where(summary.least == summary.greatest, summary.least, np.nan)}

    def _mean_logpdf(self, summary: Extremes) -> Any:
        return self._logpdf(summary.least) + self._logpdf(summary.greatest)
