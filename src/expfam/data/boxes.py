"""Cuts an index space into boxes, each of which is a run of its row-major order."""

from math import prod

import numpy as np

from expfam.data.columns import Box


class Boxes:
    """Boxes of nearly equal size, with at most `budget` cells where the last axis allows it."""

    def __init__(self, shape: tuple[int, ...], budget: int) -> None:
        self.shape = shape
        self.axis = next((a for a in range(len(shape)) if prod(shape[a + 1 :]) <= budget), 0)
        self.inner = prod(shape[self.axis + 1 :])
        length = shape[self.axis] if shape else 1
        self.cuts = max(1, -(-length // max(1, budget // max(1, self.inner))))
        self.step = max(1, -(-length // self.cuts))
        self.cuts = max(1, -(-length // self.step))
        self.count = prod(shape[: self.axis]) * self.cuts

    def __getitem__(self, number: int) -> tuple[Box, range]:
        """A slice for every axis, and the flat positions that they cover."""
        if not self.shape:
            return (), range(1)
        outer, cut = divmod(number, self.cuts)
        length = self.shape[self.axis]
        start, stop = cut * self.step, min(length, (cut + 1) * self.step)
        leading = np.unravel_index(outer, self.shape[: self.axis]) if self.axis else ()
        box = (
            *(slice(int(i), int(i) + 1) for i in leading),
            slice(start, stop),
            *(slice(0, n) for n in self.shape[self.axis + 1 :]),
        )
        first = outer * length
        return box, range((first + start) * self.inner, (first + stop) * self.inner)
