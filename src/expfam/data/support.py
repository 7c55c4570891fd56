"""The values that a univariate family can take, in the form that the kernels check."""

from typing import Any

import numpy as np

LARGEST = float(np.finfo(np.float64).max)
SMALLEST = float(np.finfo(np.float64).smallest_subnormal)
BELOW_ONE = 1 - 2.0**-53


class Support:
    """The finite numbers from `low` to `high`, both included."""

    def __init__(
        self, text: str, low: float = -LARGEST, high: float = LARGEST, whole: bool = False
    ) -> None:
        self.text, self.low, self.high, self.whole = text, low, high, whole
        self.bounds = (low, high, whole)

    def contains(self, x: Any) -> Any:
        inside = (x >= self.low) & (x <= self.high)
        return inside & (x == np.floor(x)) if self.whole else inside


REAL = Support("finite numbers")
POSITIVE = Support("finite numbers above 0", SMALLEST)
NON_NEGATIVE = Support("finite numbers from 0", 0.0)
OPEN_UNIT = Support("numbers strictly between 0 and 1", SMALLEST, BELOW_ONE)
COUNTS = Support("whole numbers from 0", 0.0, whole=True)
POSITIVE_COUNTS = Support("whole numbers from 1", 1.0, whole=True)
