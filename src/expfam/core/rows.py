"""Rows as the engines see them: something over whose blocks they can take passes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import partial

from expfam._types import Shape
from expfam.core.stats import Part, merge
from expfam.data.axes import Axes
from expfam.data.block import Block
from expfam.data.chunks import T, chained
from expfam.data.columns import Data
from expfam.data.partly_known import PartlyKnown
from expfam.data.streams import ONCE
from expfam.errors import DataError


class Rows(ABC):
    """Rows that an engine can take passes over: the user's data, or a view of them."""

    max_memory: float
    workers: int | None
    keyed: bool  # whether they are grouped by keys
    is_partly_known = False  # whether they came with event=, upper= or entry=

    @property
    def in_memory(self) -> bool:
        """Whether the rows are all at hand, as those of a scan, a stream or Dask are not."""
        return True

    @property
    @abstractmethod
    def head(self) -> Data | None:
        """Rows that show the columns; None if there are no rows."""

    @property
    @abstractmethod
    def names(self) -> tuple[Hashable, ...] | None:
        """Of the columns."""

    @property
    @abstractmethod
    def shape(self) -> Shape | None:
        """Of the batch that `axis=` leaves."""

    @property
    @abstractmethod
    def axes(self) -> Axes | None:
        """What the axes of that batch stand for."""

    @property
    @abstractmethod
    def repeatable(self) -> bool:
        """Whether they can be read more than once."""

    @abstractmethod
    def fold(
        self, work: Callable[[Block], T], join: Callable[[list[T]], T], quiet: bool
    ) -> T | None:
        """One pass: each block's result, joined in a fixed tree. None if there are no rows."""

    def require_passes(self, work: str) -> None:
        """Raise DataError if the rows can be read only once."""
        if not self.repeatable:
            raise DataError(f"{work} takes several passes, but {ONCE}")

    def reduce(self, summarise: Callable[[Block], Part], quiet: bool = False) -> Part | None:
        """One pass: the merged parts of every block, or None if there are no rows."""
        return self.fold(summarise, partial(merge, max_memory=self.max_memory), quiet)

    def collect(self, function: Callable[[Block], T]) -> list[T]:
        """One pass: each block's result, in the order of the rows."""
        return self.fold(lambda block: [function(block)], chained, True) or []


class BlockRows(Rows):
    """One block that is in memory. Any groups that it has are the batch, in their order."""

    keyed = False

    def __init__(self, block: Block) -> None:
        self._block, self.max_memory, self.workers = block, block.max_memory, block.workers
        self.is_partly_known = isinstance(block.data, PartlyKnown)

    @property
    def head(self) -> Data:
        return self._block.data

    @property
    def names(self) -> tuple[Hashable, ...] | None:
        return self._block.data.names

    @property
    def shape(self) -> Shape | None:
        return None if self._block.groups is None else (self._block.n_groups,)

    @property
    def axes(self) -> None:
        return None

    @property
    def repeatable(self) -> bool:
        return True

    def fold(self, work: Callable[[Block], T], join: Callable[[list[T]], T], quiet: bool) -> T:
        return work(self._block)


class RowsView(Rows):
    """Other rows, each block of which is changed as it is read, as by taking one column."""

    def __init__(self, source: Rows, change: Callable[[Block], Block], head: Data | None) -> None:
        self._source, self._change, self._head = source, change, head
        self.max_memory, self.workers, self.keyed = source.max_memory, source.workers, source.keyed

    def __getstate__(self) -> dict[str, object]:
        """A function that is sent to a worker may hold a view, but must not bring the data."""
        return {}

    @property
    def head(self) -> Data | None:
        return self._head

    @property
    def names(self) -> tuple[Hashable, ...] | None:
        return None if self._head is None else self._head.names

    @property
    def shape(self) -> Shape | None:
        return self._source.shape

    @property
    def axes(self) -> Axes | None:
        return self._source.axes

    @property
    def repeatable(self) -> bool:
        return self._source.repeatable

    @property
    def in_memory(self) -> bool:
        return self._source.in_memory

    def fold(
        self, work: Callable[[Block], T], join: Callable[[list[T]], T], quiet: bool
    ) -> T | None:
        change = self._change
        return self._source.fold(lambda block: work(change(block)), join, quiet)
