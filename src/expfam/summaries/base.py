"""What every kind of statistic can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from expfam._build import kernels
from expfam.data.block import Block


class Tallied:
    tally: np.ndarray  # the weight, the missing entries and the bad rows: shape (3, *batch)

    @property
    def n(self) -> Any:
        return self.tally[0]

    @property
    def n_missing(self) -> Any:
        return self.tally[1]

    @property
    def n_bad(self) -> Any:
        return self.tally[2]


class Summary(Tallied, ABC):
    """Statistics of each group. `take` can give the batch any shape; the rest need it flat."""

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    @property
    def overflowed(self) -> Any:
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
    def pool(self, codes: np.ndarray, n_groups: int) -> Self:
        """Merge the groups that share a code."""

    @abstractmethod
    def take(self, *index: Any) -> Self:
        """The groups at an integer, or at an array of them, for each axis of the batch."""


S = TypeVar("S", bound=Summary)


def join_tallies(parts: Sequence[Summary]) -> np.ndarray:
    return np.concatenate([part.tally for part in parts], axis=1)


def pool_tally(tally: np.ndarray, codes: np.ndarray, n_groups: int) -> np.ndarray:
    return kernels.group_sums(tally.T, None, codes, n_groups).T


def collapsing(summarise: Callable[[Block], S], block: Block) -> S:
    """Summarise discrete data from its histogram where it has a small one."""
    if found := block.collapsed():
        summary = summarise(found[0])
        # Bad values are counted by rows, which the histogram no longer has.
        if not summary.n_bad.any():
            summary.tally[1] += found[1]
            return summary
    return summarise(block)
