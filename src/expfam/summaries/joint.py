"""Several statistics of the same rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from expfam.summaries.base import Summary, join_tallies, pool_tally


class Joint(Summary):
    """The tally is that of the first part, unless one is given."""

    def __init__(self, parts: Sequence[Summary], tally: np.ndarray | None = None) -> None:
        self.parts: tuple[Any, ...] = tuple(parts)
        self.tally = parts[0].tally.copy() if tally is None else tally

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    @property
    def overflowed(self) -> Any:
        return reduce(or_, (part.overflowed for part in self.parts))

    @classmethod
    def join(cls, parts: Sequence[Joint], max_memory: float) -> Joint:
        alike = zip(*(part.parts for part in parts), strict=True)
        return cls([same[0].join(same, max_memory) for same in alike], join_tallies(parts))

    def pool(self, codes: np.ndarray, n_groups: int) -> Joint:
        parts = [part.pool(codes, n_groups) for part in self.parts]
        return Joint(parts, pool_tally(self.tally, codes, n_groups))

    def as_batch(self) -> Joint:
        return Joint([part.as_batch() for part in self.parts], self.tally[:, None])

    def take(self, *index: Any) -> Joint:
        return Joint([part.take(*index) for part in self.parts], self.tally[:, *index])
