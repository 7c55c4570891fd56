"""The user's data and options, opened once for any number of passes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from expfam.core.stats import Part, merge
from expfam.data.alignment import Given, line_up, rows_first, with_columns
from expfam.data.axes import Axes
from expfam.data.block import Block
from expfam.data.chunks import Chunk, Chunks, Need, T, chained, named_columns, open_chunks
from expfam.data.columns import Data, FrameData, is_chunked
from expfam.data.limits import checked_limit
from expfam.data.row_spec import RowSpec
from expfam.data.sampling import sample_rows
from expfam.data.sequences import SequenceSource, runs_of, weights_of_sequences
from expfam.data.shared_rows import Complete, SharedRows
from expfam.data.source import Source, checked_axes, open_source, split_named
from expfam.data.streams import ONCE
from expfam.data.threads import check_workers, reduce_all
from expfam.errors import DataError

READING_OPTIONS = frozenset(
    {"sample_weight", "by", "axis", "workers", "progress", "max_memory", "lengths", "every_row"}
)
FEW_CELLS = 2048  # in a block whose products no BLAS shares between threads


@dataclass(slots=True)
class Cutter:
    """How a model takes rows that are in memory. It holds no data, so that it can travel."""

    spec: RowSpec
    axis: Any
    max_memory: float
    complete: Complete | None = None

    def rows(self, data: Any, by: Any, weights: Any) -> tuple[Data, Any, Any]:
        data = self.spec.read(data)
        if by is not None or weights is not None:
            data, by, weights = split_named(data, by, weights)
        if self.complete is not None:
            data = self.complete.applied(data)
        if self.axis is None or self.spec.ndim:
            data = self.spec.aligned(data)
        return self.spec.as_batch_of_rows(data), by, weights

    def source(self, data: Any, sample_weight: Any, by: Any, lengths: Any) -> Source:
        spec, limit, keyed = self.spec, self.max_memory, isinstance(lengths, str)
        data, by, weights = self.rows(data, lengths if keyed else by, sample_weight)
        if not spec.in_sequences:
            return open_source(data, spec.ndim, weights, by, self.axis, spec.block_cells, limit)
        data = open_source(data, spec.ndim, None, None, None, 2**20, limit).data
        lengths = runs_of(by.column(0)) if keyed else lengths
        if isinstance(sample_weight, str) and data.shape[0]:
            weights = weights_of_sequences(weights, lengths)
        return SequenceSource(data, weights, lengths, limit)

    def fold(
        self, source: Source, work: Callable[[Block], T], join: Callable[[list[T]], T],
        workers: int | None, progress: bool | None = False,
    ) -> T:  # fmt: skip
        def of_block(number: int) -> T:
            block = source.block(number)
            block.address, block.scratch = number, source.scratch
            if source.count == 1:
                block.workers = workers
            return work(block)

        if source.count == 1 and not progress:
            return of_block(0)
        workers = source.affordable(workers, self.spec.in_place)
        return reduce_all(source.count, of_block, join, workers, progress)

    def fold_chunk(
        self, work: Callable[[Block], T], join: Callable[[list[T]], T], chunk: Chunk,
        workers: int | None,
    ) -> T:  # fmt: skip
        def placed(block: Block) -> T:
            within = block.position
            block.position = lambda row: chunk.position(within(row))
            block.address = chunk.number, block.address
            return work(block)

        spec, given = self.spec, Given(chunk.data, axis=self.axis, **chunk.beside)
        given = line_up(given, spec.ndim, spec.wanted, spec.in_sequences)
        source = self.source(given.data, given.sample_weight, given.by, given.lengths)
        return self.fold(source, placed, join, workers)


class Rows(ABC):
    """Rows that an engine can take passes over: the user's data, or a view of them."""

    max_memory: float
    workers: int | None
    keyed: bool  # whether they are grouped by keys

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
    def shape(self) -> tuple[int, ...] | None:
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


class RowsView(Rows):
    """Other rows, each block of which is changed as it is read, as by taking one column."""

    def __init__(self, source: Rows, change: Callable[[Block], Block], head: Data | None) -> None:
        self._source, self._change, self._head = source, change, head
        self.max_memory, self.workers, self.keyed = source.max_memory, source.workers, source.keyed

    def __getstate__(self) -> dict[str, object]:
        """As a Reader's."""
        return {}

    @property
    def head(self) -> Data | None:
        return self._head

    @property
    def names(self) -> tuple[Hashable, ...] | None:
        return None if self._head is None else self._head.names

    @property
    def shape(self) -> tuple[int, ...] | None:
        return self._source.shape

    @property
    def axes(self) -> Axes | None:
        return self._source.axes

    @property
    def repeatable(self) -> bool:
        return self._source.repeatable

    def fold(
        self, work: Callable[[Block], T], join: Callable[[list[T]], T], quiet: bool
    ) -> T | None:
        change = self._change
        return self._source.fold(lambda block: work(change(block)), join, quiet)


class Reader(Rows):
    """The one way in to the data, whether they are in memory, in files or on other machines."""

    def __init__(
        self, spec: RowSpec, data: Any, sample_weight: Any = None, by: Any = None, axis: Any = None,
        workers: int | None = None, progress: bool | None = None, max_memory: float | None = None,
        lengths: Any = None, every_row: bool = False,
    ) -> None:  # fmt: skip
        if spec.in_sequences and (by is not None or axis is not None):
            raise ValueError("An HMM takes lengths=, and neither by= nor axis=")
        if lengths is not None and not spec.in_sequences:
            raise TypeError("lengths= is for an HMM")
        check_workers(workers)
        self.spec, self.max_memory, self.keyed = spec, checked_limit(max_memory), by is not None
        self.workers, self.progress = workers, progress
        wanted, complete = spec.wanted, None
        if isinstance(data, SharedRows):
            data, complete, wanted = data.data, data.rule, data.rule.columns
        given = Given(data, by, sample_weight, axis, lengths)
        given = line_up(given, spec.ndim, wanted, spec.in_sequences)
        self._given, self._axis = given, given.axis
        if axis is not None:
            rows_first(given)
        data, axis = with_columns(given, wanted), given.axis
        by, sample_weight, lengths = given.by, given.sample_weight, given.lengths
        self._cutter, self._chunks = Cutter(spec, axis, self.max_memory, complete), None
        if not is_chunked(data):
            self._source = self._cutter.source(data, sample_weight, by, lengths)
            return
        need = Need(
            spec.read, wanted, spec.in_sequences, self.max_memory, spec.states_in, every_row
        )
        self._named = [
            name for value in (by, sample_weight, lengths) for name in named_columns(value)
        ]
        self._chunks = open_chunks(data, need, by=by, sample_weight=sample_weight, lengths=lengths)
        self._cutter.axis = self._chunks.numbered(axis)
        if axis is not None and given.axes is None and (first := self._chunks.axes()):
            rows = first.each[: len(first.each) - spec.ndim]
            given.axes, self._axis = Axes(rows, first.coords), self._cutter.axis

    _chunks: Chunks | None

    def __getstate__(self) -> dict[str, Any]:
        """A function that is sent to a worker may hold a Reader, but must not bring the data."""
        return {}

    @cached_property
    def _source(self) -> Source:
        """Of the first rows alone, where the data are not in memory."""
        chunk = self._chunks.head() if self._chunks else None
        if chunk is None:
            return Source(self.spec.read(np.zeros(0)), None, None, 1, self.max_memory)
        data = chunk.data
        if isinstance(data, FrameData):
            data = data.without(self._named)
        return self._cutter.source(data, None, None, None)

    @property
    def n_rows(self) -> int | None:
        """None where the rows have not been counted, or lie on other machines."""
        return self._chunks.n_rows if self._chunks else self._source.data.shape[0]

    @property
    def head(self) -> Any:
        return self._source.data if self._source.count else None

    @property
    def width(self) -> int:
        """The values in a row."""
        return prod(self._source.data.shape[1:])

    @property
    def shape(self) -> tuple[int, ...] | None:
        return None if self._cutter.axis is None else self._source.shape

    @property
    def axes(self) -> Axes | None:
        if self._axis is None or not self.shape:
            return None
        rows = self._given.axes_of(self._source.data, self.spec.ndim)
        return rows.left_by(checked_axes(self._axis, len(rows.each)))

    @property
    def names(self) -> tuple[Hashable, ...] | None:
        data, labels = self._source.data, self._given.columns
        if data.names is not None or labels is None:
            return data.names
        names = tuple(self.spec.wanted or labels)
        return names if len(names) == data.shape[-1] else None

    @property
    def in_memory(self) -> bool:
        return self._chunks is None

    @property
    def repeatable(self) -> bool:
        return self._chunks is None or self._chunks.repeatable

    def fold(
        self, work: Callable[[Block], T], join: Callable[[list[T]], T], quiet: bool
    ) -> T | None:
        progress = False if quiet else self.progress
        if self._chunks:
            of_chunk = partial(self._cutter.fold_chunk, work, join)
            with np.errstate(all="ignore"), self.spec.blas_limit():
                return self._chunks.fold(of_chunk, join, self.workers, progress)
        if not self._source.count:
            return None
        if self._source.cells < FEW_CELLS:
            return self._cutter.fold(self._source, work, join, self.workers, progress)
        with self.spec.blas_limit():
            return self._cutter.fold(self._source, work, join, self.workers, progress)

    def by_row(self, function: Callable[[Block], np.ndarray], empty: np.ndarray) -> np.ndarray:
        parts = self.collect(function) or [empty]
        result, rows = parts[0] if len(parts) == 1 else np.concatenate(parts), self._given.axes
        return result if rows is None else rows.labelled(result)

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Block | None, bool]:
        return sample_rows(self.collect, size, self.spec.in_sequences, rng, self.max_memory)

    def of_sample(self, block: Block) -> Reader:
        weights, lengths = block.weights, None
        if block.edges is not None:
            weights = None if weights is None else weights[block.edges[:-1]]
            lengths = np.diff(block.edges)
        options: Any = {"workers": self.workers, "max_memory": self.max_memory}
        return Reader(self.spec, block.data, weights, lengths=lengths, **options)
