"""What every kind of statistic can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import frexp
from typing import Self, TypeVar

import numpy as np

from expfam._build import kernels
from expfam._types import AxisIndex, Bools, Codes, Floats
from expfam.data.block import Block

TINY_WEIGHT = 1e-8  # in all


class Tallied:
    """Anything that knows how many rows it came from."""

    tally: Floats  # the weight, the missing entries and the bad rows: shape (3, *batch)

    @property
    def n(self) -> Floats:
        """The total weight of the rows that were used."""
        n: Floats = self.tally[0]
        return n

    @property
    def n_missing(self) -> Floats:
        """How many entries were missing."""
        n_missing: Floats = self.tally[1]
        return n_missing

    @property
    def n_bad(self) -> Floats:
        """How many rows lay outside the support."""
        n_bad: Floats = self.tally[2]
        return n_bad


class Summary(Tallied, ABC):
    """Statistics of each group. `take` can give the batch any shape; the rest need it flat."""

    @property
    def nbytes(self) -> int:
        """The memory that its arrays take."""
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    @property
    def overflowed(self) -> Bools:
        """Where the data are beyond what float64 can sum."""
        return ~np.isfinite(self.n)

    def as_batch(self) -> Self:
        """One group as a batch of one."""
        return self.take(None)

    @classmethod
    @abstractmethod
    def join(cls, parts: Sequence[Self], max_memory: float) -> Self:
        """The groups of each part, one after another."""

    @abstractmethod
    def pool(self, codes: Codes, n_groups: int) -> Self:
        """Merge the groups that share a code."""

    @abstractmethod
    def take(self, *index: AxisIndex) -> Self:
        """The groups at an integer, or at an array of them, for each axis of the batch."""


S = TypeVar("S", bound=Summary)


def join_tallies(parts: Sequence[Summary]) -> Floats:
    """The tallies of each part's groups, one after another."""
    return np.concatenate([part.tally for part in parts], axis=1)


def pool_tally(tally: Floats, codes: Codes, n_groups: int) -> Floats:
    """The sums of the tallies of the groups that share a code."""
    return kernels.group_sums(tally.T, None, codes, n_groups).T


def shift_for_weights(totals: Floats) -> int:
    """The power of two by which to sum again, where weights so small could underflow a product."""
    largest = float(totals.max(initial=0))
    return -frexp(largest)[1] if largest < TINY_WEIGHT else 0


def collapsing(summarise: Callable[[Block], S], block: Block) -> S:
    """Summarise discrete data from its histogram where it has a small one."""
    if collapsed := block.collapsed():
        histogram, n_missing = collapsed
        summary = summarise(histogram)
        # Bad values are counted by rows, which the histogram no longer has.
        if not summary.n_bad.any():
            summary.tally[1] += n_missing
            return summary
    return summarise(block)
