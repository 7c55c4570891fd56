"""The uniform distribution, which is not an exponential family."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Bools, Floats, Shape, Values
from expfam.core.domains import RealBound
from expfam.core.options import Options, Solution
from expfam.core.protocols import Contradiction, MatchesMoments
from expfam.data.block import Block
from expfam.data.support import LARGEST, REAL, Support
from expfam.families.closed_form import ClosedFormFamily
from expfam.summaries.extremes import Extremes
from expfam.summaries.gaps import Gaps


class Uniform(ClosedFormFamily[Extremes], MatchesMoments[Extremes]):
    """The uniform distribution, for values that are equally likely anywhere in an interval.

    It suits rounding errors, and the background of outliers in a mixture. The density is::

        1 / (high - low),   low <= x <= high

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    low, high : float or array, optional
        The bounds, with low below high.

    Notes
    -----
    In SciPy this is ``uniform(loc=low, scale=high - low)``. It is not an exponential family.

    The estimates are the least and the greatest value. Neither bound has a Fisher standard error.
    Values that are all equal have no estimate of both parameters, and raise `NoMLEError`.

    Examples
    --------
    >>> model = ef.Uniform(low=0).fit([1, 4, 2.5]).model
    >>> model
    Uniform(low=0.0, high=4.0)
    >>> model.cdf([1, 3])
    array([0.25, 0.75])
    """

    low = RealBound()
    high = RealBound()
    no_mle_reason = "the values are all equal, so the width shrinks to 0. Use PointMass"

    def __init__(self, *, low: ArrayLike | None = None, high: ArrayLike | None = None) -> None:
        super().__init__(low=low, high=high)

    def _check_together(self) -> None:
        super()._check_together()
        if not self.free_parameters() and not np.all(self.low < self.high):
            raise ValueError(f"low must be below high, but they are {self.low} and {self.high}")

    @cached_property
    def limits(self) -> Support:
        if self.batch_shape or any(np.isnan(bound) for bound in self.set_values().values()):
            return REAL
        text, low, high = REAL.text, -LARGEST, LARGEST
        if self.low is not None:
            text, low = f"{text} from {self.low}", float(self.low)
        if self.high is not None:
            text, high = f"{text} up to {self.high}", float(self.high)
        return Support(text, low, high).advising(
            if_below="Lower low=, or leave it out to estimate it.",
            if_above="Raise high=, or leave it out to estimate it.",
        )

    # Distribution

    def _log_width(self) -> Floats:
        half_width = self.high / 2 - self.low / 2  # the width itself can overflow
        log_width: Floats = np.log(half_width) + np.log(2)
        return log_width

    def log_density(self, x: Floats) -> Floats:
        return np.where((x < self.low) | (x > self.high), -np.inf, -self._log_width())

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        x, half_width = np.clip(x, self.low, self.high), self.high / 2 - self.low / 2
        below, above = (x / 2 - self.low / 2) / half_width, (self.high / 2 - x / 2) / half_width
        tail, rest = (above, below) if upper else (below, above)
        return np.where(tail > 0.5, np.log1p(-rest), np.log(tail))

    def _isf(self, q: Floats) -> Floats:
        width = self.high - self.low
        return np.where(q < 0.5, self.high - q * width, self.low + (1 - q) * width)

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        return rng.uniform(self.low, self.high, size)

    def _mean(self) -> Floats:
        return self.low / 2 + self.high / 2

    def _var(self) -> Floats:
        return (self.high - self.low) ** 2 / 12

    def _scipy(self) -> tuple[str, Values]:
        return "uniform", {"loc": self.low, "scale": self.high - self.low}

    # Fitting

    def summarise(self, block: Block) -> Extremes:
        return Extremes.of(block, self.limits)

    def _outside(self, summary: Extremes) -> Bools:
        """The groups with a value beyond a bound that is set."""
        below = self.low is not None and summary.least < self.low
        above = self.high is not None and summary.greatest > self.high
        return below | above

    def contradiction(self, summary: Extremes) -> Contradiction | None:
        span = f"{summary.least} to {summary.greatest}"
        message = f"{self!r} cannot hold data that run from {span}"
        return Contradiction(self._outside(summary), message)

    def _with_width(self, low: Floats, high: Floats) -> Values:
        """These bounds, or those that are fixed; NaN where they leave no width."""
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

    def mean_log_likelihood(self, summary: Extremes) -> Floats:
        return np.where(self._outside(summary), -np.inf, -self._log_width())
