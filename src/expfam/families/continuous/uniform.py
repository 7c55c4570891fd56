"""The uniform distribution, which is not an exponential family."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam._types import Values
from expfam.core.domains import RealBound
from expfam.core.options import Options, Solution
from expfam.core.protocols import MatchesMoments
from expfam.data.block import Block
from expfam.data.support import LARGEST, REAL, Support
from expfam.families.closed_form import ClosedFormFamily
from expfam.summaries.extremes import Extremes
from expfam.summaries.gaps import Gaps


class Uniform(ClosedFormFamily, MatchesMoments):
    """1 / (high - low) from low to high. Neither bound has a Fisher standard error."""

    low = RealBound()
    high = RealBound()
    no_mle_reason = "the values are all equal, so the width shrinks to 0. Use PointMass"

    def __init__(self, *, low: Any = None, high: Any = None) -> None:
        super().__init__(low=low, high=high)

    def _check_together(self) -> None:
        super()._check_together()
        if not self.free_parameters() and not np.all(self.low < self.high):
            raise ValueError(f"low must be below high, but they are {self.low} and {self.high}")

    @property
    def limits(self) -> Support:
        if self.batch_shape or any(v is not None and np.isnan(v) for v in (self.low, self.high)):
            return REAL
        low = -LARGEST if self.low is None else self.low
        high = LARGEST if self.high is None else self.high
        text = REAL.text + ("" if self.low is None else f" from {low}")
        return Support(text + ("" if self.high is None else f" up to {high}"), low, high)

    # Distribution

    def _log_width(self) -> Any:
        return np.log(self.high / 2 - self.low / 2) + np.log(2)

    def log_density(self, x: Any) -> Any:
        return np.where((x < self.low) | (x > self.high), -np.inf, -self._log_width())

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return rng.uniform(self.low, self.high, size)

    def _mean(self) -> Any:
        return self.low / 2 + self.high / 2

    def _var(self) -> Any:
        return (self.high - self.low) ** 2 / 12

    def _scipy(self) -> tuple[str, Values]:
        return "uniform", {"loc": self.low, "scale": self.high - self.low}

    # Fitting

    def summarise(self, block: Block) -> Extremes:
        return Extremes.of(block, self.limits)

    def _outside(self, summary: Extremes) -> Any:
        below = self.low is not None and summary.least < self.low
        return below | (self.high is not None and summary.greatest > self.high)

    def contradiction(self, summary: Extremes) -> tuple[Any, str] | None:
        span = f"{summary.least} to {summary.greatest}"
        return self._outside(summary), f"{self!r} cannot hold data that run from {span}"

    def _with_width(self, low: Any, high: Any) -> Values:
        low = low if self.low is None else self.low
        high = high if self.high is None else self.high
        return {
            "low": np.where(low < high, low, np.nan),
            "high": np.where(low < high, high, np.nan),
        }

    def estimate(self, summary: Extremes, options: Options) -> Solution:
        return Solution(self._with_width(summary.least, summary.greatest))

    def match_moments(self, summary: Extremes, spread: Gaps, options: Options) -> Values:
        bound = self.low if self.high is None else self.high
        half = np.sqrt(3) * spread.gap if bound is None else np.abs(spread.mean_less(bound))
        return self._with_width(spread.centre - half, spread.centre + half)

    def mean_log_likelihood(self, summary: Extremes) -> Any:
        return np.where(self._outside(summary), -np.inf, -self._log_width())
