"""The values that a univariate family can take, in the form that the kernels check."""

from copy import copy
from typing import Self

import numpy as np

from expfam._types import Array, Bools

LARGEST = float(np.finfo(np.float64).max)
SMALLEST = float(np.finfo(np.float64).smallest_subnormal)
BELOW_ONE = 1 - 2.0**-53


class Support:
    """The finite numbers from `low` to `high`, both included, which `text` describes in errors.

    Where the user chose a bound, `if_below` or `if_above` tells them how to move it.
    """

    if_below = if_above = ""

    def __init__(
        self, text: str, low: float = -LARGEST, high: float = LARGEST, whole: bool = False
    ) -> None:
        self.text = text
        self.low = low
        self.high = high
        self.whole = whole  # whether it holds only whole numbers
        self.bounds = (low, high, whole)  # as the kernels take it

    def advising(self, *, if_below: str = "", if_above: str = "") -> Self:
        """A copy with these ways out, for a value beyond either bound."""
        advised = copy(self)
        advised.if_below, advised.if_above = if_below, if_above
        return advised

    @property
    def is_bounded_above(self) -> bool:
        return self.high < LARGEST

    def contains(self, x: Array) -> Bools:
        """Which values lie in it. NaN does not."""
        inside: Bools = (x >= self.low) & (x <= self.high)
        return inside & (x == np.floor(x)) if self.whole else inside


REAL = Support("finite numbers")
POSITIVE = Support("finite numbers above 0", SMALLEST)
NON_NEGATIVE = Support("finite numbers from 0", 0.0)
OPEN_UNIT = Support("numbers strictly between 0 and 1", SMALLEST, BELOW_ONE)
COUNTS = Support("whole numbers from 0", 0.0, whole=True)
POSITIVE_COUNTS = Support("whole numbers from 1", 1.0, whole=True)


def ends_of(limits: Support) -> tuple[float, float]:
    """The bounds as mathematics has them: infinite, or 0 and 1 where those are left out."""
    low = {-LARGEST: -np.inf, SMALLEST: 0.0}.get(limits.low, limits.low)
    high = {LARGEST: np.inf, BELOW_ONE: 1.0}.get(limits.high, limits.high)
    return float(low), float(high)
