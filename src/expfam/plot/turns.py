"""The one turn of a circle along which angles are drawn."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Floats


class Turn(NamedTuple):
    """The angles from `low` to `high`, which are a period apart."""

    low: float
    high: float

    @classmethod
    def around(cls, middle: float, period: float) -> Turn:
        """With its cut opposite this angle."""
        return cls(middle - period / 2, middle + period / 2)

    @classmethod
    def used_by(cls, angles: Floats, period: float) -> Turn:
        """The turn in which the data were written down, if they keep to one."""
        angles, signed = angles[np.isfinite(angles)], cls.around(0, period)
        if not len(angles) or np.ptp(angles) > period:
            return signed
        least, greatest = angles.min(), angles.max()
        for usual in (signed, cls(0, period)):
            if usual.low <= least and greatest <= usual.high:
                return usual
        return cls.around((least + greatest) / 2, period)

    def holding(self, angles: Floats) -> Floats:
        """The same angles, within this turn."""
        is_within = (self.low <= angles) & (angles <= self.high)
        turned = self.low + (angles - self.low) % (self.high - self.low)
        return np.where(is_within, angles, np.minimum(turned, self.high))
