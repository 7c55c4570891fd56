"""Chunks that arrive one after another."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from itertools import chain, islice, pairwise
from math import prod
from typing import Any

import numpy as np

from expfam.data.chunks import Beside, Chunk, Chunks, Need, T
from expfam.data.columns import Data, FrameData, joined
from expfam.data.limits import require_memory
from expfam.data.sequences import keys_of_runs, require_distinct, runs_of
from expfam.data.threads import FAN_IN, progress_bar
from expfam.errors import DataError, needs

ONCE = (
    "this stream can be read only once. Give stream() a list, or a function that returns the "
    "chunks afresh"
)


class Sequential(Chunks):
    """A chunk is finished with before the next is asked for, since it may share its memory."""

    def __init__(self, chunks: Callable[[], Iterable[Any]], need: Need, beside: Beside) -> None:
        self.chunks, self.need, self.beside = chunks, need, beside

    def _checked(self) -> Iterator[Data]:
        first = None
        for number, data in enumerate(map(self.need.read, self.chunks())):
            if not data.shape:
                raise DataError("A stream needs chunks of rows, but this one gives single values")
            if not data.shape[0]:
                continue
            if isinstance(data, FrameData) and self.need.columns is not None:
                wanted = {*self.need.columns, *self.beside.names}
                data = (
                    data.select([n for n in data.names if n in wanted])
                    if wanted <= set(data.names)
                    else data
                )
            names, shape = first = first or (data.names, data.shape[1:])
            if data.shape[1:] != shape or set(data.names or ()) != set(names or ()):
                found = [
                    list(each or ()) or size for each, size in (first, (data.names, data.shape[1:]))
                ]
                raise DataError(
                    f"The first chunk's rows are {found[0]}, but chunk {number}'s {found[1]}"
                )
            yield (
                data.select(names) if isinstance(data, FrameData) and names != data.names else data
            )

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
        chunks = (
            self._whole_sequences(self._checked()) if self.need.in_sequences else self._checked()
        )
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

    def head(self) -> Chunk | None:
        return next(iter(self._begun[0]), None)

    def fold(
        self, work: Callable[[Chunk, int | None], T], merge: Callable[[list[T]], T],
        workers: int | None, progress: bool | None,
    ) -> T | None:  # fmt: skip
        first, rest = self._begun
        del self._begun
        levels: list[list[T]] = [[] for _ in range(24)]
        with closing(rest), progress_bar(self.n_rows, progress, " rows") as advance:
            for chunk in chain([first.pop()] if first else [], rest):
                with chunk.named_in_errors():
                    levels[0].append(work(chunk, workers))
                for lower, upper in pairwise(levels):
                    if len(lower) == FAN_IN:
                        upper.append(merge(lower))
                        lower.clear()
                advance(chunk.data.shape[0])
        left = [part for level in reversed(levels) for part in level]
        return merge(left) if len(left) > 1 else next(iter(left), None)


class Stream:
    """What `stream` returns."""

    def __init__(self, source: Any) -> None:
        self._source, self._used = source, False
        self._once = isinstance(source, Iterator) or hasattr(source, "read_next_batch")

    def _chunks(self) -> Iterable[Any]:
        if self._once and self._used:
            raise DataError(f"The chunks have been used: {ONCE}")
        self._used = True
        found = self._source() if callable(self._source) else self._source
        if hasattr(found, "__arrow_c_stream__"):
            return needs("pyarrow", "files").RecordBatchReader.from_stream(found)
        return found

    def _open(self, need: Need, beside: Beside) -> Chunks:
        chunks = Sequential(self._chunks, need, beside)
        chunks.repeatable = not self._once
        return chunks

    def __repr__(self) -> str:
        return f"stream(<{type(self._source).__name__}>)"


def stream(source: Any) -> Stream:
    """Data in chunks: an iterable of arrays or frames, a function that returns one, or an Arrow
    stream. A fit that takes several passes needs a source that can be read again.
    """
    known = (
        callable(source) or isinstance(source, Iterable) or hasattr(source, "__arrow_c_stream__")
    )
    if not known or isinstance(source, str | bytes | os.PathLike | Mapping):
        raise TypeError(
            "stream takes an iterable of chunks, a function that returns one, or an Arrow stream; "
            f"not a {type(source).__name__}. For files, use scan()."
        )
    return Stream(source)
