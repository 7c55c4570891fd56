"""Chunks that arrive one after another."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import cached_property, partial
from itertools import accumulate, chain, islice, pairwise
from math import prod
from typing import Any, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from expfam._types import Shape
from expfam.data.axes import Axes
from expfam.data.chunks import Beside, Chunk, Chunks, ChunkSource, Need, T, require_same_rows
from expfam.data.columns import Data, FrameData, joined
from expfam.data.data_arrays import axes_of, like_first_chunk
from expfam.data.indexed import is_data_array
from expfam.data.limits import require_memory
from expfam.data.sequences import keys_of_runs, require_distinct, runs_of
from expfam.data.threads import (
    FAN_IN,
    Advance,
    default_workers,
    merge_present,
    progress_bar,
    reduce_all,
)
from expfam.errors import DataError, needs

ONCE = (
    "this stream can be read only once. Give stream() a list, or a function that returns the "
    "chunks afresh"
)
READERS = 6  # of stretches at once, since each holds its chunk and its buffers
TREE_DEPTH = 24  # levels of merges, which is enough for FAN_IN ** 23 chunks

# A count of rows, and a function that reads their chunks.
Stretch: TypeAlias = tuple[int, Callable[[], Iterable[object]]]


class RowLayout(NamedTuple):
    """What the rows of every chunk must have in common."""

    names: tuple[Hashable, ...] | None
    shape: Shape

    def matches(self, other: RowLayout) -> bool:
        """Whether they differ in the order of the columns at most."""
        return self.shape == other.shape and set(self.names or ()) == set(other.names or ())

    def __str__(self) -> str:
        return str(list(self.names) if self.names else self.shape)


def _merged(parts: Iterable[T | None], merge: Callable[[list[T]], T]) -> T | None:
    """Merge parts along a tree as they arrive, so that few wait at a time."""
    levels: list[list[T]] = [[] for _ in range(TREE_DEPTH)]
    for part in parts:
        if part is not None:
            levels[0].append(part)
        for lower, upper in pairwise(levels):
            if len(lower) == FAN_IN:
                upper.append(merge(lower))
                lower.clear()
    return merge_present(chain.from_iterable(reversed(levels)), merge)


def _work_on(
    work: Callable[[Chunk, int | None], T], workers: int | None, advance: Advance, chunk: Chunk
) -> T:
    with chunk.named_in_errors():
        result = work(chunk, workers)
    advance(chunk.data.shape[0])
    return result


class Sequential(Chunks):
    """Chunks read in turn. Each is finished with before the next, which may share its memory."""

    def __init__(self, chunks: Callable[[], Iterable[object]], need: Need, beside: Beside) -> None:
        self.chunks = chunks
        self.need = need
        self.beside = beside
        self.first_layout: RowLayout | None = None
        self.first_axes: Axes | None = None

    def _read(self, chunks: Iterable[Any]) -> Iterator[Data]:
        """The user's chunks as Data. Their labels are matched here, before they are lost."""
        start = 0
        for chunk in chunks:
            if is_data_array(chunk) and chunk.ndim:
                self.first_axes = self.first_axes or axes_of(chunk, chunk.ndim)
                chunk = like_first_chunk(chunk, self.first_axes)
            data = self.need.read(chunk)
            stop = start + (data.shape[0] if data.shape else 0)
            require_same_rows(chunk, self.beside.labels_between(start, stop))
            yield data
            start = stop

    def _checked(self, chunks: Iterable[object]) -> Iterator[Data]:
        """The chunks that have rows, with the wanted columns in the order of the first chunk."""
        wanted = {*(self.need.columns or ()), *self.beside.names}
        for number, data in enumerate(self._read(chunks)):
            if not data.shape:
                raise DataError("A stream needs chunks of rows, but this one gives single values")
            if not data.shape[0]:
                continue
            if isinstance(data, FrameData) and self.need.columns and wanted <= set(data.names):
                data = data.select([name for name in data.names if name in wanted])
            layout = RowLayout(data.names, data.shape[1:])
            first = self.first_layout = self.first_layout or layout
            if not layout.matches(first):
                raise DataError(
                    f"The first chunk's rows are {first}, but chunk {number}'s {layout}"
                )
            if isinstance(data, FrameData) and first.names and first.names != data.names:
                data = data.select(first.names)
            yield data

    def _with_last_breaks(self, chunks: Iterator[Data]) -> Iterator[tuple[Data, int | None]]:
        """Each chunk, and the last place in it at which a sequence is known to end, if any."""
        name, edges = self.beside.given["lengths"], self.beside.edges
        start, previous_key = 0, None
        for data in chunks:
            n_rows, last_break = data.shape[0], None
            if edges is not None:
                edge = edges[np.searchsorted(edges, start + n_rows, "right") - 1]
                if edge >= start:
                    last_break = edge - start
            elif isinstance(data, FrameData) and name is not None:
                keys = data.column_named(name)
                last_start, last_key = n_rows - runs_of(keys)[-1], keys_of_runs(keys)[-1]
                if last_start > 0 or last_key != previous_key:
                    last_break = last_start
                previous_key = last_key
            yield data, last_break
            start += n_rows

    def _whole_sequences(self, chunks: Iterator[Data]) -> Iterator[Data]:
        """The same rows, cut only where a sequence ends."""
        unfinished: list[Data] = []
        n_bytes = 0
        for data, last_break in self._with_last_breaks(chunks):
            n_rows = data.shape[0]
            if last_break:
                unfinished.append(data.box((slice(0, last_break),)))
            if last_break is not None and unfinished:
                yield joined(unfinished)
                unfinished, n_bytes = [], 0
            if last_break != n_rows:
                # A copy, since the next chunk may overwrite this one.
                rest = joined([data.box((slice(last_break or 0, n_rows),))])
                unfinished.append(rest)
                n_bytes += 16 * prod(rest.shape)  # as float64, here and again once joined
                limit = self.need.max_memory
                require_memory(n_bytes, limit, "One sequence", "Split it by lengths=.")
        if unfinished:
            yield joined(unfinished)

    def _one_pass(self) -> Generator[Chunk, None, None]:
        """Every chunk with its part of the options, and then the checks that need all the rows."""
        name = self.beside.given.get("lengths")
        chunks = self._checked(self.chunks())
        if self.need.in_sequences:
            chunks = self._whole_sequences(chunks)
        start, keys = 0, []
        for number, data in enumerate(chunks):
            if isinstance(name, str) and isinstance(data, FrameData) and self.n_rows is None:
                keys.append(keys_of_runs(data.column_named(name)))
            yield Chunk(data, self.beside.cut(start, start + data.shape[0]), number, start)
            start += data.shape[0]
        if self.n_rows not in (None, start):
            raise DataError(
                f"One pass over the data found {self.n_rows} rows, and the next {start}"
            )
        require_distinct(keys)
        self.beside.require_total(start)
        self.n_rows = start

    @cached_property
    def _begun(self) -> tuple[list[Chunk], Generator[Chunk, None, None]]:
        """The next pass, with its first chunk taken so that it can be looked at."""
        if self.n_rows is not None and not self.repeatable:
            raise DataError(f"These data need several passes, but {ONCE}")
        rest = self._one_pass()
        return list(islice(rest, 1)), rest

    def axes(self) -> Axes | None:
        self.head()
        return self.first_axes

    def head(self) -> Chunk | None:
        return next(iter(self._begun[0]), None)

    def fold(
        self,
        work: Callable[[Chunk, int | None], T],
        merge: Callable[[list[T]], T],
        workers: int | None,
        progress: bool | None,
    ) -> T | None:
        first, rest = self._begun
        del self._begun  # so that the next call begins another pass
        with closing(rest), progress_bar(self.n_rows, progress, " rows") as advance:
            chunks = chain([first.pop()] if first else [], rest)
            return _merged(map(partial(_work_on, work, workers, advance), chunks), merge)


class Stretches(Sequential):
    """Runs of rows of known length, which are read side by side and merged in their order."""

    def __init__(self, stretches: list[Stretch], need: Need, beside: Beside) -> None:
        counts, self.readers = zip(*stretches, strict=True)
        super().__init__(lambda: chain.from_iterable(read() for read in self.readers), need, beside)
        self.starts = [0, *accumulate(counts)]
        self.n_rows = self.starts[-1]
        beside.require_total(self.n_rows)

    def _within(self, number: int, stop: threading.Event) -> Iterator[Chunk]:
        """The chunks of one stretch. Each is numbered by its first row."""
        start = self.starts[number]
        for data in self._checked(self.readers[number]()):
            if stop.is_set():
                return
            yield Chunk(data, self.beside.cut(start, start + data.shape[0]), start, start)
            start += data.shape[0]
        if start != self.starts[number + 1]:
            raise DataError("The files changed while they were being read")

    def fold(
        self,
        work: Callable[[Chunk, int | None], T],
        merge: Callable[[list[T]], T],
        workers: int | None,
        progress: bool | None,
    ) -> T | None:
        if self.first_layout is None:
            self.head()
        workers, stop = workers or default_workers(), threading.Event()
        readers = min(workers, READERS, len(self.readers))

        def of_stretch(number: int) -> T | None:
            work_on = partial(_work_on, work, workers // readers, advance)
            try:
                return _merged(map(work_on, self._within(number, stop)), merge)
            except KeyboardInterrupt:
                stop.set()
                raise

        def join(parts: list[T | None]) -> T | None:
            return _merged(parts, merge)

        with progress_bar(self.n_rows, progress, " rows") as advance:
            return reduce_all(len(self.readers), of_stretch, join, readers)


class Stream(ChunkSource):
    """What `stream` returns. `once` says whether its chunks can be read only once."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._used = False
        self.once = isinstance(source, Iterator) or hasattr(source, "read_next_batch")

    def _chunks(self) -> Iterable[object]:
        if self.once and self._used:
            raise DataError(f"The chunks have been used: {ONCE}")
        self._used = True
        source = self._source() if callable(self._source) else self._source
        chunks: Iterable[object] = source
        if hasattr(type(source), "collect_batches"):
            chunks = source.collect_batches()
        elif isinstance(nw.from_native(source, pass_through=True), nw.DataFrame):
            chunks = [source]  # as it is, since Arrow would make a column of a pandas index
        elif hasattr(source, "__arrow_c_stream__"):
            arrow = needs("pyarrow", "files")
            try:
                chunks = arrow.RecordBatchReader.from_stream(source)
            except arrow.ArrowInvalid:
                raise TypeError("One column is no stream of chunks: fit it as it is") from None
        return chunks

    def open(self, need: Need, beside: Beside) -> Chunks:
        chunks = Sequential(self._chunks, need, beside)
        chunks.repeatable = not self.once
        return chunks

    def __repr__(self) -> str:
        return f"stream(<{type(self._source).__name__}>)"


def is_query(data: object) -> bool:
    """Whether it is a Polars LazyFrame or a DuckDB relation, whose rows come when asked for."""
    return hasattr(type(data), "collect_batches") or hasattr(type(data), "fetch_arrow_reader")


def stream(source: Any) -> Stream:
    """Data that arrive in chunks, to be fitted without holding them all in memory.

    Parameters
    ----------
    source : iterable, callable or Arrow stream
        An iterable of arrays or frames, a function that returns one, or an Arrow stream. A fit
        that takes several passes needs a source that can be read again, such as a list or a
        function, and refuses an iterator.

    Returns
    -------
    Stream
        What to pass as the data of `fit`. Nothing is read until then.

    See Also
    --------
    scan : The same for files.

    Examples
    --------
    >>> def chunks():
    ...     yield np.array([1.0, 2.0])
    ...     yield np.array([3.0, 6.0])
    >>> float(ef.Normal().fit(ef.stream(chunks)).params["mean"])
    3.0
    """
    is_arrow = hasattr(source, "__arrow_c_stream__")
    known = callable(source) or isinstance(source, Iterable) or is_arrow or is_query(source)
    if not known or isinstance(source, str | bytes | os.PathLike | Mapping):
        raise TypeError(
            "stream takes an iterable of chunks, a function that returns one, or an Arrow stream; "
            f"not a {type(source).__name__}. For files, use scan()."
        )
    return Stream(source)
