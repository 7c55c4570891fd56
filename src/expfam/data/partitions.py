"""Dask arrays and frames: each partition is reduced where it lies, and the results as a tree."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any
from uuid import uuid4

import numpy as np

from expfam.data.blas import serial_blas
from expfam.data.chunks import Beside, Chunk, Chunks, Need, T, require_same_rows
from expfam.data.columns import joined
from expfam.data.indexed import MOST_KEYS
from expfam.data.sequences import keys_of_runs, require_distinct
from expfam.data.threads import FAN_IN
from expfam.errors import DataError

HEAD = 16  # rows
# The tasks of sort_values, set_index, merge and shuffle, which order rows anew in each computation.
SHUFFLE = re.compile(r"(disk|task|simple|p2p)shuffle|shuffle-(partition|transfer)|hash-?join")
UNLIKE = "by= and sample_weight= must have the same rows and partitions as the data"
SHUFFLED = (
    "Dask orders the rows of a sort, a merge or a shuffle anew in each computation, so by= and "
    "sample_weight= cannot be paired with them by position. Pass columns of the same Dask frame, "
    "or persist() the frame first."
)


def _by_rows(collection: Any) -> Any:
    """An array is cut along its first axis alone."""
    if not hasattr(collection, "numblocks") or np.prod(collection.numblocks[1:]) == 1:
        return collection
    others = dict.fromkeys(range(1, collection.ndim), -1)
    return collection.rechunk(others if np.isnan(collection.shape[0]) else {0: "auto", **others})


def _pieces(collection: Any) -> list[Any]:
    pieces = collection.to_delayed()
    return pieces if isinstance(pieces, list) else list(pieces.reshape(-1))


def _is_lazy(value: Any) -> bool:
    """Whether it is a Dask collection, or a list of them."""
    if isinstance(value, list | tuple):
        return 0 < len(value) <= MOST_KEYS and all(hasattr(part, "to_delayed") for part in value)
    return hasattr(value, "to_delayed")


def _count_shuffles(pieces: list[Any]) -> int:
    names = {str(key[0] if isinstance(key, tuple) else key) for key in pieces[0].dask}
    return sum(bool(SHUFFLE.search(name)) for name in names)


def _as_tuple(*partitions: Any) -> tuple[Any, ...]:
    return partitions


def _in_one_computation(frames: list[Any]) -> list[list[Any]]:
    """The pieces of each frame. Optimised apart, each would have a shuffle of its own."""
    from dask.dataframe import map_partitions

    if len({frame.npartitions for frame in frames}) > 1:
        raise DataError(UNLIKE)
    together = _pieces(
        map_partitions(
            _as_tuple, *frames, meta=(None, object), enforce_metadata=False, align_dataframes=False
        )
    )
    shuffles = _count_shuffles(together)
    if shuffles and shuffles > max(_count_shuffles(_pieces(frame)) for frame in frames):
        raise DataError(SHUFFLED)
    return [[piece[j] for piece in together] for j in range(len(frames))]


def _side_by_side(collections: list[Any]) -> list[list[Any]]:
    """The pieces of the data, which come first, and the matching pieces of the others."""
    data, *others = collections
    if others and not any(hasattr(each, "numblocks") for each in collections):
        return _in_one_computation(collections)
    pieces = [_pieces(data)]
    for other in others:
        arrays = hasattr(other, "numblocks") and hasattr(data, "numblocks")
        if arrays and other.shape[0] == data.shape[0]:
            other = other.rechunk((data.chunks[0], *[-1] * (other.ndim - 1)))
        pieces.append(_pieces(other))
    if len(set(map(len, pieces))) > 1:
        raise DataError(UNLIKE)
    if others and any(map(_count_shuffles, pieces)):
        raise DataError(SHUFFLED)
    return pieces


def _task(name: str, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    import dask

    key = f"expfam-{name}-{uuid4().hex}"
    return dask.delayed(function, pure=False)(*arguments, dask_key_name=key, **named)


def _on_worker(
    work: Callable[[Chunk, int], T],
    number: int,
    start: int | None,
    cut: dict[str, Any],
    labels: dict[str, Any],
    data: Any,
    **lazy: Any,
) -> T | None:
    """On one thread, since the scheduler already has a task for each core."""
    chunk = Chunk(data, cut | lazy, number, start)
    with chunk.named_in_errors(), serial_blas, np.errstate(all="ignore"):
        require_same_rows(data, labels)
        return work(chunk, 1) if len(data) else None


def _merged(merge: Callable[[list[T]], T], *parts: T | None) -> T | None:
    found = [part for part in parts if part is not None]
    with np.errstate(all="ignore"):
        return merge(found) if len(found) > 1 else next(iter(found), None)


def _survey(need: Need, name: Any, data: Any) -> tuple[int, Any]:
    keyed = isinstance(name, str) and len(data)
    return len(data), keys_of_runs(need.read(data).select([name]).column(0)) if keyed else None


def _first_rows(need: Need, chunk: Chunk, workers: int) -> Chunk:
    rows = joined([need.read(chunk.data).box((slice(0, HEAD),))])
    return chunk._replace(data=rows, beside={})


class Partitions(Chunks):
    def __init__(self, collection: Any, need: Need, given: dict[str, Any]) -> None:
        if not getattr(collection, "ndim", 0):
            raise DataError("Expected a Dask array, series or data frame of rows")
        lazy = {option: v for option, v in given.items() if _is_lazy(v)}
        self.need = need
        self.beside = Beside(given | dict.fromkeys(lazy), need.in_sequences)
        if lazy and need.in_sequences:
            raise DataError("With Dask, lengths= and sample_weight= are column names or lists")
        if need.columns is not None and hasattr(collection, "columns"):
            wanted = {*need.columns, *self.beside.names}
            if wanted <= set(collection.columns):
                collection = collection[[name for name in collection.columns if name in wanted]]
        self.collection = collection = _by_rows(collection)
        columns = {o: list(v) if isinstance(v, list | tuple) else [v] for o, v in lazy.items()}
        self.pieces, *others = _side_by_side([collection, *chain(*columns.values())])
        self.lazy: dict[str, list[Any]] = {}
        for option, own in columns.items():
            mine, others = others[: len(own)], others[len(own) :]
            self.lazy[option] = (
                mine[0] if len(own) == 1 else list(map(list, zip(*mine, strict=True)))
            )
        if self.beside.arrays and not need.in_sequences and _count_shuffles(self.pieces):
            raise DataError(SHUFFLED)

    @cached_property
    def _edges(self) -> list[Any]:
        """Where each partition starts. They are counted only if something depends on that."""
        import dask

        name, sizes = self.beside.given.get("lengths"), getattr(self.collection, "chunks", None)
        if sizes is None or np.isnan(sizes[0]).any():
            if not (self.beside.arrays or self.need.in_sequences):
                return [None] * (len(self.pieces) + 1)
            tasks = [_task("count", partial(_survey, self.need, name), p) for p in self.pieces]
            sizes, keys = zip(*dask.compute(*tasks), strict=True)
            require_distinct([each for each in keys if each is not None])
        else:
            sizes = sizes[0]
        if self.need.in_sequences and name is None and np.count_nonzero(sizes) > 1:
            raise DataError("Each partition must hold whole sequences: say which, by lengths=")
        self.beside.require_total(sum(sizes))
        return np.cumsum([0, *sizes]).tolist()

    def _tasks(self, work: Callable[[Chunk, int], Any]) -> list[Any]:
        tasks = []
        for i, (start, stop) in enumerate(pairwise(self._edges)):
            cut = self.beside.cut(start, stop) if self.beside.arrays else self.beside.given
            lazy = {option: pieces[i] for option, pieces in self.lazy.items()}
            labels = self.beside.labels_between(start, stop)
            reduce = partial(_on_worker, work, i, start, cut, labels)
            tasks.append(_task("reduce", reduce, self.pieces[i], **lazy))
        return tasks

    def head(self) -> Chunk | None:
        found = (task.compute() for task in self._tasks(partial(_first_rows, self.need)))
        return next(filter(None, found), None)

    def fold(
        self, work: Callable[[Chunk, int | None], T], merge: Callable[[list[T]], T],
        workers: int | None, progress: bool | None,
    ) -> T | None:  # fmt: skip
        tasks, join = self._tasks(work), partial(_merged, merge)
        while len(tasks) > 1:
            tasks = [
                _task("merge", join, *tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)
            ]
        return tasks[0].compute()
