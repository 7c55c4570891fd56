"""Data that are not in memory: chunks of rows, each of which is read as an array or a frame is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from expfam.data.axes import Axes
from expfam.data.columns import Chunked, as_data, is_chunked
from expfam.data.groups import is_list_of_columns
from expfam.data.indexed import BY_POSITION, MOST_KEYS, labelled_keys, row_labels
from expfam.data.sequences import edges_of
from expfam.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


class Place(NamedTuple):
    """A row of data whose partitions have not been counted."""

    partition: int
    row: int

    def __str__(self) -> str:
        return f"{self.row} of partition {self.partition}"


class Chunk(NamedTuple):
    data: Any
    beside: dict[str, Any]  # its own part of by=, sample_weight= and lengths=
    number: int
    start: int | None

    def position(self, within: Any) -> Any:
        """In all the data, of an index into this chunk."""
        if isinstance(within, tuple):
            return self.position(within[0]), *within[1:]
        return Place(self.number, within) if self.start is None else self.start + within

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            if not self.number or ", line " in str(error):
                raise
            where = f"the chunk that starts at index {self.start}"
            where = f"partition {self.number}" if self.start is None else where
            raise type(error)(f"In {where}: {error}") from None


def named_columns(value: Any) -> list[Hashable]:
    """The columns that a value of by=, sample_weight= or lengths= names."""
    if isinstance(value, str | int):
        return [value]
    short = isinstance(value, list | tuple) and len(value) <= 8
    return list(value) if short and all(isinstance(name, str) for name in value) else []


class Beside:
    """by=, sample_weight= and lengths=, of which each chunk needs its own part."""

    def __init__(self, given: dict[str, Any], in_sequences: bool) -> None:
        self.given, self.arrays = given, {}
        self.names = [name for value in given.values() for name in named_columns(value)]
        for option, value in given.items():
            if value is None or named_columns(value):
                continue
            if isinstance(value, list | tuple) and any(map(is_chunked, value[:MOST_KEYS])):
                raise DataError(
                    f"{option}= mixes Dask with other data: make them columns of a frame"
                )
            several = option == "by" and not is_chunked(value) and is_list_of_columns(value, -1)
            parts = [as_data(each, tuples_are_labels=True) for each in value] if several else []
            self.arrays[option] = parts or [as_data(value, tuples_are_labels=option == "by")]
        labelled = {**labelled_keys(given.get("by")), "sample_weight=": given.get("sample_weight")}
        found = {name: row_labels(value) for name, value in labelled.items() if not in_sequences}
        self.labels = {name: own.index for name, own in found.items() if own is not None}
        self.edges, self.in_sequences = None, in_sequences
        if "lengths" in self.arrays:
            lengths = self.arrays["lengths"][0]
            self.edges = edges_of(lengths, lengths.floats().sum())
        elif self.arrays and in_sequences and given["lengths"] is not None:
            raise DataError("Where lengths= names a column, sample_weight= must name one too")

    def labels_between(self, start: int, stop: int) -> dict[str, pd.Index]:
        """The labels that these rows must have, by the option that says so."""
        return {name: index[start:stop] for name, index in self.labels.items() if index is not None}

    def cut(self, start: int, stop: int) -> dict[str, Any]:
        if self.edges is not None:
            first, last = np.searchsorted(self.edges, [start, stop])
            if last == len(self.edges):
                self.require_total(stop)
            if (self.edges[first], self.edges[last]) != (start, stop):
                raise DataError("Each partition must hold whole sequences, but lengths= cuts one")
            start, stop = first, last
        elif self.in_sequences:
            return self.given
        elif any(parts[0].shape[:1] < (stop,) for parts in self.arrays.values()):
            self.require_total(stop)
        own = {o: [p.box((slice(start, stop),)) for p in ps] for o, ps in self.arrays.items()}
        return self.given | {o: parts if len(parts) > 1 else parts[0] for o, parts in own.items()}

    def require_total(self, n_rows: int) -> None:
        if self.edges is not None and self.edges[-1] != n_rows:
            raise DataError(f"lengths sum to {self.edges[-1]}, which is not the number of rows")
        size = n_rows if self.edges is None else len(self.edges) - 1
        for option, parts in self.arrays.items():
            if parts[0].shape[:1] != (1 if self.in_sequences and self.edges is None else size,):
                each = "sequence" if self.in_sequences else "row"
                raise DataError(f"{option}= has shape {parts[0].shape}, not one for each {each}")


def require_same_rows(chunk: Any, expected: Mapping[str, pd.Index]) -> None:
    """A chunk's labels cannot be looked up, since they may start again in each chunk."""
    own = row_labels(chunk) if expected else None
    for name, index in expected.items():
        if own is not None and own.index is not None and not index.equals(own.index):
            raise DataError(
                f"{name} does not have the data's labels in the data's order. Make it a column of "
                f"the data, and name that. {BY_POSITION}."
            )


class Need(NamedTuple):
    """What a model asks of the chunks."""

    read: Callable[[Any], Any]
    columns: Sequence[Hashable] | None  # None for all
    in_sequences: bool
    max_memory: float
    # Of a column, by its name and place: None unless it is read as labels, and () for any labels.
    states: Callable[[Hashable, int], Sequence[Hashable] | None]
    every_row: bool = False  # whether there is a result for each row


class Chunks(ABC):
    """One reading of a scan, a stream or a Dask collection, for any number of passes."""

    repeatable = True
    n_rows: int | None = None  # after a pass, if the rows go through this process anyway

    def axes(self) -> Axes | None:
        """Those of the first chunk, if it is a DataArray."""
        return None

    def numbered(self, axis: Any) -> Any:
        """axis= with numbers for any names. The rows are read along the first, so it has that."""
        each = axis if isinstance(axis, tuple | list) else [axis]
        if any(isinstance(own, str) for own in each) and (first := self.axes()) is not None:
            each = axis = tuple(first.names.index(a) if a in first.names else a for a in each)
        if axis is not None and 0 not in np.ravel(np.array(each, object)):
            raise DataError("These data are read along their first axis, so axis= must include 0")
        return axis

    @abstractmethod
    def head(self) -> Chunk | None:
        """Some first rows; None if there are none."""

    @abstractmethod
    def fold(
        self, work: Callable[[Chunk, int | None], T], merge: Callable[[list[T]], T],
        workers: int | None, progress: bool | None,
    ) -> T | None:  # fmt: skip
        """Merge work(chunk, workers) of the chunks that have rows, in their order."""


class ChunkSource(Chunked, ABC):
    """A scan or a stream, which each fit opens anew."""

    @abstractmethod
    def open(self, need: Need, beside: Beside) -> Chunks:
        """Begin a reading for a model that has this need."""


def open_chunks(data: Any, need: Need, **beside: Any) -> Chunks:
    from expfam.data.partitions import Partitions

    if hasattr(data, "to_delayed"):
        return Partitions(data, need, beside)
    return data.open(need, Beside(beside, need.in_sequences))


def chained(parts: list[list[T]]) -> list[T]:
    return [item for part in parts for item in part]
