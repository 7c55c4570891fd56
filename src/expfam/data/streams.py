"""Chunks that arrive one after another."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import cached_property, partial
from itertools import accumulate, chain, islice, pairwise
from math import prod
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from expfam.data.axes import Axes
from expfam.data.chunks import Beside, Chunk, Chunks, ChunkSource, Need, T, require_same_rows
from expfam.data.columns import Data, FrameData, joined
from expfam.data.data_arrays import axes_of, like_first_chunk
from expfam.data.indexed import is_data_array
from expfam.data.limits import require_memory
from expfam.data.sequences import keys_of_runs, require_distinct, runs_of
from expfam.data.threads import FAN_IN, default_workers, progress_bar, reduce_all
from expfam.errors import DataError, needs

ONCE = (
    "this stream can be read only once. Give stream() a list, or a function that returns the "
    "chunks afresh"
)
READERS = 6  # of stretches at once, since each holds its chunk and its buffers

Stretch = tuple[int, Callable[[], Iterable[Any]]]  # a count of rows, and what reads their chunks


def _merged(parts: Iterable[T | None], merge: Callable[[list[T]], T]) -> T | None:
    """Along a tree, so that few parts wait at a time."""
    levels: list[list[T]] = [[] for _ in range(24)]
    for part in parts:
        levels[0] += [] if part is None else [part]
        for lower, upper in pairwise(levels):
            if len(lower) == FAN_IN:
                upper.append(merge(lower))
                lower.clear()
    left = [part for level in reversed(levels) for part in level]
    return merge(left) if len(left) > 1 else next(iter(left), None)


def _worked(
    work: Callable[[Chunk, int | None], T], workers: int | None, advance: Any, chunk: Chunk
) -> T:
    with chunk.named_in_errors():
        result = work(chunk, workers)
    advance(chunk.data.shape[0])
    return result


class Sequential(Chunks):
    """A chunk is finished with before the next is asked for, since it may share its memory."""

    def __init__(self, chunks: Callable[[], Iterable[Any]], need: Need, beside: Beside) -> None:
        self.chunks, self.need, self.beside = chunks, need, beside
        self.first: tuple[Any, tuple[int, ...]] | None = None  # its columns and a row's shape
        self.first_axes: Axes | None = None

    def _read(self, chunks: Iterable[Any]) -> Iterator[Data]:
        """While a chunk still has its labels, they are matched."""
        start = 0
        for chunk in chunks:
            if is_data_array(chunk) and chunk.ndim:
                self.first_axes = self.first_axes or axes_of(chunk, chunk.ndim)
                chunk = like_first_chunk(chunk, self.first_axes)
            data = self.need.read(chunk)
            stop = start + sum(data.shape[:1])
            require_same_rows(chunk, self.beside.labels_between(start, stop))
            yield data
            start = stop

    def _checked(self, chunks: Iterable[Any]) -> Iterator[Data]:
        wanted = {*(self.need.columns or ()), *self.beside.names}
        for number, data in enumerate(self._read(chunks)):
            if not data.shape:
                raise DataError("A stream needs chunks of rows, but this one gives single values")
            if not data.shape[0]:
                continue
            if isinstance(data, FrameData) and self.need.columns and wanted <= set(data.names):
                data = data.select([name for name in data.names if name in wanted])
            own = data.names, data.shape[1:]
            names, shape = self.first = self.first or own
            if data.shape[1:] != shape or set(data.names or ()) != set(names or ()):
                first, later = (list(each or ()) or size for each, size in (self.first, own))
                raise DataError(f"The first chunk's rows are {first}, but chunk {number}'s {later}")
            if isinstance(data, FrameData) and names and names != data.names:
                data = data.select(names)
            yield data

    def _whole_sequences(self, chunks: Iterator[Data]) -> Iterator[Data]:
        """The same rows, cut only where a sequence ends."""
        name, edges = self.beside.given["lengths"], self.beside.edges
        held: list[Data] = []
        start, size, last = 0, 0, None
        for data in chunks:
            n_rows, cut = data.shape[0], -1
            if edges is not None:
                cut = edges[np.searchsorted(edges, start + n_rows, "right") - 1] - start
            elif isinstance(data, FrameData) and name is not None:
                keys = data.select([name]).column(0)
                cut = n_rows - runs_of(keys)[-1]
                before, last = last, keys_of_runs(keys)[-1]
                cut -= cut == 0 and before == last
            if cut > 0 or (cut == 0 and held):
                yield joined([*held, *[data.box((slice(0, cut),))] * bool(cut)])
                held, size = [], 0
            if cut < n_rows:
                held.append(joined([data.box((slice(max(cut, 0), n_rows),))]))
                size += 16 * prod(held[-1].shape)
                require_memory(size, self.need.max_memory, "One sequence", "Split it by lengths=.")
            start += n_rows
        if held:
            yield joined(held)

    def _numbered(self) -> Iterator[Chunk]:
        start, keys, name = 0, [], self.beside.given.get("lengths")
        chunks = self._checked(self.chunks())
        chunks = self._whole_sequences(chunks) if self.need.in_sequences else chunks
        for number, data in enumerate(chunks):
            if isinstance(name, str) and isinstance(data, FrameData) and self.n_rows is None:
                keys.append(keys_of_runs(data.select([name]).column(0)))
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
    def _begun(self) -> tuple[list[Chunk], Any]:
        """The next pass, with its first chunk taken so that it can be looked at."""
        if self.n_rows is not None and not self.repeatable:
            raise DataError(f"These data need several passes, but {ONCE}")
        rest = self._numbered()
        return list(islice(rest, 1)), rest

    def axes(self) -> Axes | None:
        self.head()
        return self.first_axes

    def head(self) -> Chunk | None:
        return next(iter(self._begun[0]), None)

    def fold(
        self, work: Callable[[Chunk, int | None], T], merge: Callable[[list[T]], T],
        workers: int | None, progress: bool | None,
    ) -> T | None:  # fmt: skip
        first, rest = self._begun
        del self._begun
        with closing(rest), progress_bar(self.n_rows, progress, " rows") as advance:
            chunks = chain([first.pop()] if first else [], rest)
            return _merged(map(partial(_worked, work, workers, advance), chunks), merge)


class Stretches(Sequential):
    """Runs of rows of known length, which are read side by side and merged in their order."""

    def __init__(self, stretches: list[Stretch], need: Need, beside: Beside) -> None:
        counts, self.readers = zip(*stretches, strict=True)
        super().__init__(lambda: chain.from_iterable(read() for read in self.readers), need, beside)
        self.starts = [0, *accumulate(counts)]
        self.n_rows = self.starts[-1]
        beside.require_total(self.n_rows)

    def _within(self, number: int, stop: threading.Event) -> Iterator[Chunk]:
        start = self.starts[number]
        for data in self._checked(self.readers[number]()):
            if stop.is_set():
                return
            yield Chunk(data, self.beside.cut(start, start + data.shape[0]), start, start)
            start += data.shape[0]
        if start != self.starts[number + 1]:
            raise DataError("The files changed while they were being read")

    def fold(
        self, work: Callable[[Chunk, int | None], T], merge: Callable[[list[T]], T],
        workers: int | None, progress: bool | None,
    ) -> T | None:  # fmt: skip
        if self.first is None:
            self.head()
        workers, stop = workers or default_workers(), threading.Event()
        readers = min(workers, READERS, len(self.readers))

        def of_stretch(number: int) -> T | None:
            each = partial(_worked, work, workers // readers, advance)
            try:
                return _merged(map(each, self._within(number, stop)), merge)
            except KeyboardInterrupt:
                stop.set()
                raise

        with progress_bar(self.n_rows, progress, " rows") as advance:
            join = partial(_merged, merge=merge)
            return reduce_all(len(self.readers), of_stretch, join, readers)


class Stream(ChunkSource):
    """What `stream` returns."""

    def __init__(self, source: Any) -> None:
        self._source, self._used = source, False
        self.once = isinstance(source, Iterator) or hasattr(source, "read_next_batch")

    def _chunks(self) -> Iterable[Any]:
        if self.once and self._used:
            raise DataError(f"The chunks have been used: {ONCE}")
        self._used = True
        found = self._source() if callable(self._source) else self._source
        if hasattr(type(found), "collect_batches"):
            return found.collect_batches()
        if isinstance(nw.from_native(found, pass_through=True), nw.DataFrame):
            return [found]  # as it is, since Arrow would make a column of a pandas index
        if hasattr(found, "__arrow_c_stream__"):
            arrow = needs("pyarrow", "files")
            try:
                return arrow.RecordBatchReader.from_stream(found)
            except arrow.ArrowInvalid:
                raise TypeError("One column is no stream of chunks: fit it as it is") from None
        return found

    def open(self, need: Need, beside: Beside) -> Chunks:
        chunks = Sequential(self._chunks, need, beside)
        chunks.repeatable = not self.once
        return chunks

    def __repr__(self) -> str:
        return f"stream(<{type(self._source).__name__}>)"


def is_query(data: Any) -> bool:
    """Whether it is a Polars LazyFrame or a DuckDB relation, whose rows come when asked for."""
    return hasattr(type(data), "collect_batches") or hasattr(type(data), "fetch_arrow_reader")


def stream(source: Any) -> Stream:
    """Data in chunks: an iterable of arrays or frames, a function that returns one, or an Arrow
    stream. A fit that takes several passes needs a source that can be read again.
    """
    is_arrow = hasattr(source, "__arrow_c_stream__")
    known = callable(source) or isinstance(source, Iterable) or is_arrow or is_query(source)
    if not known or isinstance(source, str | bytes | os.PathLike | Mapping):
        raise TypeError(
            "stream takes an iterable of chunks, a function that returns one, or an Arrow stream; "
            f"not a {type(source).__name__}. For files, use scan()."
        )
    return Stream(source)
