"""Evaluates a function of a model on each row, in blocks and across threads."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, Protocol, Self

import numpy as np

from expfam.data.chunks import Chunk, Need, chained, open_chunks
from expfam.data.columns import Data, is_chunked
from expfam.data.groups import Groups, Keys
from expfam.data.limits import MAX_MEMORY
from expfam.data.source import checked_axes, split_named
from expfam.data.threads import check_workers, run_all
from expfam.errors import DataError

CELLS = 2**15  # small enough for NumPy's temporaries to stay in cache


class Batch(Protocol):
    """What this module needs of a model."""

    _groups: Groups | None

    @property
    def _event_ndim(self) -> int: ...

    @property
    def _batch_shape(self) -> tuple[int, ...]: ...

    def _index(self, index: Any) -> Self: ...

    @property
    def _wanted(self) -> Any: ...

    def _read(self, data: Any) -> Data: ...

    def _aligned(self, data: Data) -> Data: ...


def map_rows(
    function: Callable[[Any, Data], Any],
    model: Batch,
    data: Any,
    by: Any,
    axis: Any,
    workers: int | None,
) -> Any:
    check_workers(workers)
    if is_chunked(data):

        def of_chunk(chunk: Chunk, workers: int | None) -> list[Any]:
            return [map_rows(function, model, chunk.data, chunk.beside["by"], axis, workers)]

        chunks = open_chunks(data, Need(model._read, model._wanted, False, MAX_MEMORY), axis, by=by)
        parts: list[Any] | None = chunks.fold(of_chunk, chained, workers, False)
        return np.concatenate(parts or [[]])
    data, by, _ = split_named(model._read(data), by, None)
    if axis is None:
        data = model._aligned(data)
    if len(data.shape) < model._event_ndim:
        raise DataError("Expected a vector, or one vector a row, but found a single value")
    rows = data.shape[: len(data.shape) - model._event_ndim]
    if by is not None and axis is not None:
        raise DataError("Give by= or axis=, not both")
    if by is not None:
        shape, part_of = rows, _by_key(model, by, rows)
    else:
        if axis is not None:
            model = _along(model, axis, rows)
        shape, part_of = _broadcasting(model, rows)
    # Only rows that run along the first axis of the result can be cut into blocks.
    divisible = len(rows) == len(shape) > 0 and rows[0] == shape[0] > 1
    width = prod(shape[1:]) * prod(data.shape[len(rows) :])
    step = max(1, CELLS // max(1, width))
    with np.errstate(all="ignore"):
        first = slice(0, step if divisible else None)
        result = np.asarray(function(part_of(first), data.box((first,)) if divisible else data))
    if not divisible or shape[0] <= step:
        return result[()]
    out = np.empty((shape[0], *result.shape[1:]), result.dtype)
    out[first] = result

    def work(number: int) -> None:
        block = slice((number + 1) * step, (number + 2) * step)
        out[block] = function(part_of(block), data.box((block,)))

    run_all((shape[0] - 1) // step, work, workers)
    return out


def _broadcasting(
    model: Batch, rows: tuple[int, ...]
) -> tuple[tuple[int, ...], Callable[[slice], Batch]]:
    batch = model._batch_shape
    try:
        shape = np.broadcast_shapes(rows, batch)
    except ValueError:
        raise DataError(
            f"Rows of shape {rows} do not broadcast against parameters of shape {batch}. "
            "Pass by= or axis= as in the fit."
        ) from None
    if len(batch) == len(shape) > 0 and batch[0] > 1:
        return shape, model._index
    return shape, lambda block: model


def _along(model: Batch, axis: Any, rows: tuple[int, ...]) -> Batch:
    reduced = checked_axes(axis, len(rows))
    kept = tuple(n for a, n in enumerate(rows) if a not in reduced)
    if model._batch_shape not in (kept, ()):
        raise DataError(
            f"axis={axis} leaves shape {kept}, but the parameters have shape {model._batch_shape}"
        )
    if not model._batch_shape:
        return model
    return model._index(tuple(None if a in reduced else slice(None) for a in range(len(rows))))


def _by_key(model: Batch, by: Any, rows: tuple[int, ...]) -> Callable[[slice], Batch]:
    known = model._groups
    if known is None:
        raise DataError("by= needs a model that was fitted with by=")
    if len(rows) != 1:
        raise DataError(f"by= needs one axis of rows, but they have shape {rows}")
    keys = Keys(by, rows[0])

    def part_of(block: slice) -> Batch:
        groups, codes = keys.encode(block)
        return model._index(known.places_of(groups, "The model has")[codes])

    return part_of
