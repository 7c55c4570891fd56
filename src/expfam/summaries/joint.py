"""Several statistics of the same rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

from expfam._types import AxisIndex, Bools, Codes, Floats
from expfam.summaries.base import S, Summary, join_tallies, pool_tally


class Joint(Summary):
    """Several summaries as one. The tally is that of the first part, unless one is given."""

    def __init__(self, parts: Sequence[Summary], tally: Floats | None = None) -> None:
        self.parts: tuple[Summary, ...] = tuple(parts)
        self.tally = parts[0].tally.copy() if tally is None else tally

    def part(self, index: int, kind: type[S]) -> S:
        """The part at `index`, which the caller knows to be of this class."""
        part = self.parts[index]
        if not isinstance(part, kind):
            raise TypeError(f"Part {index} is {type(part).__name__}, not {kind.__name__}")
        return part

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    @property
    def overflowed(self) -> Bools:
        return reduce(or_, (part.overflowed for part in self.parts))

    @classmethod
    def join(cls, parts: Sequence[Joint], max_memory: float) -> Joint:
        by_position = zip(*(joint.parts for joint in parts), strict=True)
        joined = [alike[0].join(alike, max_memory) for alike in by_position]
        return cls(joined, join_tallies(parts))

    def pool(self, codes: Codes, n_groups: int) -> Joint:
        parts = [part.pool(codes, n_groups) for part in self.parts]
        return Joint(parts, pool_tally(self.tally, codes, n_groups))

    def as_batch(self) -> Joint:
        return Joint([part.as_batch() for part in self.parts], self.tally[:, None])

    def take(self, *index: AxisIndex) -> Joint:
        return Joint([part.take(*index) for part in self.parts], self.tally[:, *index])
