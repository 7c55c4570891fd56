"""Data that are not in memory: chunks of rows, each of which is read as an array or a frame is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from expfam._types import Array, Ints
from expfam.data.axes import Axes
from expfam.data.blas import serial_blas
from expfam.data.block import Position
from expfam.data.columns import Data, FrameData, joined
from expfam.data.containers import Chunked, as_data, is_chunked
from expfam.data.groups import is_list_of_columns
from expfam.data.indexed import BY_POSITION, MOST_KEYS, entries_of, labelled_keys, row_index
from expfam.data.partitions import (
    Collection,
    Pieces,
    compute_merged,
    dask_columns,
    only_columns,
    task,
)
from expfam.data.partly_known import END_OPTIONS
from expfam.data.sequences import edges_of, keys_of_runs, require_distinct
from expfam.errors import DataError

if TYPE_CHECKING:
    import pandas as pd
    from dask.delayed import Delayed

T = TypeVar("T")

HEAD_ROWS = 16  # of a Dask collection, which are fetched to show its columns
MOST_NAMES = 8  # in a list of column names; a longer list of strings holds a key for each row


class Place(NamedTuple):
    """A row of data whose partitions have not been counted."""

    partition: int
    row: int

    def __str__(self) -> str:
        return f"{self.row} of partition {self.partition}"


class Chunk(NamedTuple):
    """Some consecutive rows, in memory."""

    data: Any  # already read as Data, or in the user's own container
    beside: dict[str, Any]  # its own part of by=, sample_weight= and the like
    number: int
    start: int | None  # the number of its first row, unless the partitions have not been counted

    def position(self, within: Position) -> Position:
        """Where a place in this chunk lies in all the data."""
        if isinstance(within, tuple):
            return self.position(within[0]), *within[1:]
        return Place(self.number, within) if self.start is None else self.start + within

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Add to a DataError which chunk it arose in, unless it names a line of a file."""
        try:
            yield
        except DataError as error:
            if not self.number or ", line " in str(error):
                raise
            if self.start is None:
                where = f"partition {self.number}"
            else:
                where = f"the chunk that starts at index {self.start}"
            raise type(error)(f"In {where}: {error}") from None


def named_columns(value: object) -> list[Hashable]:
    """The columns that a value of by=, sample_weight= or lengths= names."""
    if isinstance(value, str | int):
        return [value]
    if isinstance(value, list | tuple) and len(value) <= MOST_NAMES:
        return list(value) if all(isinstance(name, str) for name in value) else []
    return []


def _columns_of(option: str, value: Any) -> list[Data]:
    """An option that is in memory, as one column, or as several for a list of keys."""
    if isinstance(value, list | tuple) and any(map(is_chunked, value[:MOST_KEYS])):
        raise DataError(f"{option}= mixes Dask with other data: make them columns of a frame")
    if option == "by" and is_list_of_columns(value, n_rows=-1):  # they have not been counted
        return [as_data(key, tuples_are_labels=True) for key in value]
    return [as_data(value, tuples_are_labels=option == "by")]


class Beside:
    """by=, sample_weight=, event= and the like, of which each chunk needs its own part."""

    def __init__(self, given: dict[str, Any], in_sequences: bool) -> None:
        self.given = given
        self.in_sequences = in_sequences
        # An option either names columns of the data, or holds its own values in memory.
        self.names = [name for value in given.values() for name in named_columns(value)]
        self.arrays = {
            option: _columns_of(option, value)
            for option, value in given.items()
            if not (value is None or isinstance(value, float) or named_columns(value))
        }
        self.labels: dict[str, pd.Index] = {}  # of the rows, by the option that has them
        if not in_sequences:
            options = labelled_keys(given.get("by"))
            options |= {f"{name}=": given.get(name) for name in ("sample_weight", *END_OPTIONS)}
            for name, value in options.items():
                if (index := row_index(value)) is not None:
                    self.labels[name] = index
        self.edges: Ints | None = None  # of the sequences, where lengths= holds their lengths
        if "lengths" in self.arrays:
            lengths = self.arrays["lengths"][0]
            self.edges = edges_of(lengths, lengths.floats().sum())
        elif self.arrays and in_sequences and given["lengths"] is not None:
            raise DataError("Where lengths= names a column, sample_weight= must name one too")

    def labels_between(self, start: int, stop: int) -> dict[str, pd.Index]:
        """The labels that these rows must have, by the option that says so."""
        return {name: index[start:stop] for name, index in self.labels.items()}

    def cut(self, start: int, stop: int) -> dict[str, Any]:
        """The options for these rows alone."""
        if self.edges is not None:
            # The options have an entry for each sequence, and not for each row.
            first, last = np.searchsorted(self.edges, [start, stop])
            if last == len(self.edges):
                self.require_total(stop)
            if (self.edges[first], self.edges[last]) != (start, stop):
                raise DataError("Each partition must hold whole sequences, but lengths= cuts one")
            start, stop = first, last
        elif self.in_sequences:
            return self.given
        elif any(columns[0].shape[:1] < (stop,) for columns in self.arrays.values()):
            self.require_total(stop)
        options = dict(self.given)
        for option, columns in self.arrays.items():
            parts = [column.box((slice(start, stop),)) for column in columns]
            options[option] = parts if len(parts) > 1 else parts[0]
        return options

    def require_total(self, n_rows: int) -> None:
        """Refuse options whose length does not suit data of this many rows."""
        if self.edges is None:
            expected = 1 if self.in_sequences else n_rows
        elif self.edges[-1] == n_rows:
            expected = len(self.edges) - 1
        else:
            raise DataError(f"lengths sum to {self.edges[-1]}, which is not the number of rows")
        for option, columns in self.arrays.items():
            if columns[0].shape[:1] != (expected,):
                unit = "sequence" if self.in_sequences else "row"
                raise DataError(f"{option}= has shape {columns[0].shape}, not one for each {unit}")


def require_same_rows(chunk: object, expected: Mapping[str, pd.Index]) -> None:
    """Refuse options whose labels are not the chunk's, in its order.

    They cannot be matched by looking them up, since labels may start again in each chunk.
    """
    own = row_index(chunk) if expected else None
    for name, index in expected.items():
        if own is not None and not index.equals(own):
            raise DataError(
                f"{name} does not have the data's labels in the data's order. Make it a column of "
                f"the data, and name that. {BY_POSITION}."
            )


class Need(NamedTuple):
    """What a model asks of the chunks."""

    read: Callable[[Any], Data]  # from the user's container
    columns: Sequence[Hashable] | None  # None for all
    in_sequences: bool
    max_memory: float
    # Of a column, by its name and place: None unless it is read as labels, and () for any labels.
    states: Callable[[Hashable, int], Sequence[Hashable] | None]
    every_row: bool = False  # whether there is a result for each row


class Chunks(ABC):
    """One reading of a scan, a stream or a Dask collection, for any number of passes."""

    repeatable = True  # whether there can be more than one pass
    n_rows: int | None = None  # after a pass, if the rows go through this process anyway

    def axes(self) -> Axes | None:
        """The axes of the first chunk, if it is a DataArray."""
        return None

    def numbered(self, axis: Any) -> Any:
        """The user's axis= with numbers for any names. It must include the first axis."""
        entries = entries_of(axis)
        if any(isinstance(entry, str) for entry in entries) and (first := self.axes()) is not None:
            names = first.names
            entries = axis = tuple(names.index(a) if a in names else a for a in entries)
        if axis is not None and 0 not in np.ravel(np.array(entries, object)):
            raise DataError("These data are read along their first axis, so axis= must include 0")
        return axis

    @abstractmethod
    def head(self) -> Chunk | None:
        """Some first rows; None if there are none."""

    @abstractmethod
    def fold(
        self,
        work: Callable[[Chunk, int | None], T],
        merge: Callable[[list[T]], T],
        workers: int | None,
        progress: bool | None,
    ) -> T | None:
        """Merge work(chunk, workers) of the chunks that have rows, in their order."""


class ChunkSource(Chunked, ABC):
    """A scan or a stream, which each fit opens anew."""

    @abstractmethod
    def open(self, need: Need, beside: Beside) -> Chunks:
        """Begin a reading for a model that has this need."""


class Partitions(Chunks):
    """A Dask collection: each partition is reduced where it lies, and the results as a tree."""

    def __init__(self, collection: Collection, need: Need, given: dict[str, Any]) -> None:
        if not getattr(collection, "ndim", 0):
            raise DataError("Expected a Dask array, series or data frame of rows")
        in_dask = {option: own for option, value in given.items() if (own := dask_columns(value))}
        self.need = need
        self.beside = Beside(given | dict.fromkeys(in_dask), need.in_sequences)
        if in_dask and need.in_sequences:
            raise DataError("With Dask, lengths= and sample_weight= are column names or lists")
        if need.columns is not None:
            collection = only_columns(collection, {*need.columns, *self.beside.names})
        self.pieces = Pieces(collection, in_dask)
        if self.beside.arrays and not need.in_sequences:
            self.pieces.require_fixed_order()

    @cached_property
    def _edges(self) -> list[int] | None:
        """Where each partition starts and the last ends. They are counted only where needed."""
        sizes = self.pieces.sizes
        if sizes is None:
            if not (self.beside.arrays or self.need.in_sequences):
                return None
            sizes = self._count_rows()
        one_sequence = self.need.in_sequences and self.beside.given.get("lengths") is None
        if one_sequence and np.count_nonzero(sizes) > 1:
            raise DataError("Each partition must hold whole sequences: say which, by lengths=")
        self.beside.require_total(sum(sizes))
        return [0, *accumulate(sizes)]

    def _count_rows(self) -> tuple[int, ...]:
        """The size of each partition. The same pass checks that no sequence lies in two."""
        import dask

        survey = partial(_survey, self.need, self.beside.given.get("lengths"))
        surveys = dask.compute(*(task("count", survey, piece) for piece in self.pieces.data))
        require_distinct([keys for _, keys in surveys if keys is not None])
        return tuple(size for size, _ in surveys)

    def _tasks(self, work: Callable[[Chunk, int], object]) -> list[Delayed]:
        """A task for each partition, which does the work on it."""
        tasks = []
        for number, piece in enumerate(self.pieces.data):
            start, options, labels = None, self.beside.given, {}
            if self._edges is not None:
                start, stop = self._edges[number : number + 2]
                if self.beside.arrays:
                    options = self.beside.cut(start, stop)
                labels = self.beside.labels_between(start, stop)
            reduce = partial(_on_worker, work, number, start, options, labels)
            tasks.append(task("reduce", reduce, piece, **self.pieces.options_of(number)))
        return tasks

    def head(self) -> Chunk | None:
        heads = (each.compute() for each in self._tasks(partial(_first_rows, self.need)))
        return next(filter(None, heads), None)

    def fold(
        self,
        work: Callable[[Chunk, int | None], T],
        merge: Callable[[list[T]], T],
        workers: int | None,
        progress: bool | None,
    ) -> T | None:
        return compute_merged(self._tasks(work), merge)


def _on_worker(
    work: Callable[[Chunk, int], T],
    number: int,
    start: int | None,
    options: dict[str, Any],
    labels: dict[str, pd.Index],
    partition: Any,
    **options_from_dask: Any,
) -> T | None:
    """Work on one thread, since the scheduler already has a task for each core."""
    chunk = Chunk(partition, options | options_from_dask, number, start)
    with chunk.named_in_errors(), serial_blas, np.errstate(all="ignore"):
        require_same_rows(partition, labels)
        return work(chunk, 1) if len(partition) else None


def _survey(need: Need, lengths: object, partition: Any) -> tuple[int, Array | None]:
    """The number of its rows, and the keys of its sequences if lengths= names their column."""
    if not (isinstance(lengths, str) and len(partition)):
        return len(partition), None
    data = need.read(partition)
    if not isinstance(data, FrameData):
        raise DataError("lengths= can name a column only where the data are a frame")
    return len(partition), keys_of_runs(data.column_named(lengths))


def _first_rows(need: Need, chunk: Chunk, workers: int) -> Chunk:
    """A copy of the first few, which is all that need leave the worker."""
    rows = joined([need.read(chunk.data).box((slice(0, HEAD_ROWS),))])
    return chunk._replace(data=rows, beside={})


def open_chunks(data: ChunkSource | Collection, need: Need, **beside: Any) -> Chunks:
    """Begin a reading of a scan, a stream or a Dask collection, with the options beside it."""
    if isinstance(data, ChunkSource):
        return data.open(need, Beside(beside, need.in_sequences))
    return Partitions(data, need, beside)


def chained(parts: list[list[T]]) -> list[T]:
    """The items of each list in turn: the merge for work that gives a list."""
    return [item for part in parts for item in part]
