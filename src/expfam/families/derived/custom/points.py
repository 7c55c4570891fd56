"""The support that a user gives as a list of numbers."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Bools, Floats
from expfam.data.containers import as_data
from expfam.data.support import Support

MAX_POINTS = 2**22


class Points:
    """A finite set of numbers, with the members of an `Interval`."""

    whole = False  # even if they all are, since the numbers between them are not in the set

    def __init__(self, points: ArrayLike) -> None:
        given = as_data(points).floats()
        if given.ndim != 1 or not np.isfinite(given).all() or not 2 <= len(given) <= MAX_POINTS:
            raise ValueError(
                "support must be Interval(low, high), Integers(low, high), or a list of from 2 to "
                f"{MAX_POINTS} finite numbers"
            )
        self.values: Floats = np.unique(given)
        if len(self.values) < len(given):
            raise ValueError("The points of a support must be distinct")
        self.low, self.high = float(self.values[0]), float(self.values[-1])

    def __repr__(self) -> str:
        # Saved statistics are named with this, so it must not change.
        if len(self.values) > 10:
            return f"<{len(self.values)} points>"
        return repr(self.values.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Points) and np.array_equal(self.values, other.values)

    def __hash__(self) -> int:
        return hash(self.values.tobytes())

    @property
    def limits(self) -> Support:
        """The interval that holds the points."""
        return Support(f"one of {self!r}", self.low, self.high)

    def contains(self, x: Floats) -> Bools:
        """Which values are among the points."""
        found: Bools = self.values[np.searchsorted(self.values[:-1], x)] == x
        return found
