"""Cuts an index space into boxes, each of which is a run of its row-major order."""

from math import prod

import numpy as np

from expfam._types import Shape


def side_by_side(shape: Shape, reduced: tuple[int, ...]) -> int:
    """How many neighbouring reductions to read together, so that whole cache lines are used."""
    neighbours = prod(shape[reduced[-1] + 1 :]) if reduced else 1
    return max(1, min(neighbours, 256))


class Boxes:
    """Boxes of nearly equal size, with at most `budget` cells where the last axis allows it.

    One axis is cut into steps. A box has one place on each axis before it, and all of those after.
    """

    def __init__(self, shape: Shape, budget: int) -> None:
        self.shape = shape
        self.axis = next((a for a in range(len(shape)) if prod(shape[a + 1 :]) <= budget), 0)
        self.inner = prod(shape[self.axis + 1 :])  # the cells at one place on that axis
        length = shape[self.axis] if shape else 1
        longest_step = max(1, budget // max(1, self.inner))
        self.step = _divided(length, _divided(length, longest_step))  # evened out
        self.cuts = _divided(length, self.step)  # the boxes along that axis
        self.cells = self.step * self.inner  # in the largest box
        self.count = prod(shape[: self.axis]) * self.cuts

    def __getitem__(self, number: int) -> tuple[tuple[slice, ...], range]:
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


def _divided(length: int, divisor: int) -> int:
    """The quotient rounded up, and at least 1."""
    return max(1, -(-length // divisor))
