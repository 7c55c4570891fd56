"""Evaluates a function of a model on each row, in blocks and across threads."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from math import prod
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Array, Index, Shape, Values
from expfam.data.alignment import Given, line_up, with_columns
from expfam.data.axes import Axes, Axis
from expfam.data.chunks import Chunk, Need, chained, open_chunks
from expfam.data.columns import Data, FrameData
from expfam.data.containers import is_chunked
from expfam.data.groups import Groups, Keys
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.data.partly_known import PartlyKnown, given_ends, split_ends, with_known_target
from expfam.data.row_spec import RowSpec
from expfam.data.source import checked_axes, split_named
from expfam.data.threads import check_workers, run_all
from expfam.errors import DataError

CELLS = 2**15  # small enough for NumPy's temporaries to stay in cache
ROWS_PER_CALL = 2**11  # on fewer, a call from Python for one column costs more than its arithmetic


class Batch(Protocol):
    """What this module needs of a model."""

    batch_groups: Groups | None
    declared_axes: Axes | None

    @property
    def row_spec(self) -> RowSpec: ...

    @property
    def batch_shape(self) -> Shape: ...

    @property
    def batch_axes(self) -> Axes: ...

    def blas_limit(self) -> AbstractContextManager[None]: ...

    def parameter_values(self) -> Values: ...

    def members_at(self, index: Index) -> Self: ...

    def laid_along(self, rows: Axes, places: tuple[int, ...] | None) -> Self: ...


B = TypeVar("B", bound=Batch)


def map_rows(
    function: Callable[[B, Data], ArrayLike],
    model: B,
    data: Any,
    by: Any,
    axis: Any,
    workers: int | None,
    ends: dict[str, Any] | None = None,
) -> Any:
    """function(model, rows), where each row meets its own part of a batch.

    With `ends`, which are options such as event=, the rows are `PartlyKnown`.
    The result is an array, or a DataArray where the data or the batch have dimensions.
    """
    check_workers(workers)
    if by is not None and axis is not None:
        raise DataError("Give by= or axis=, not both")
    given = Given(data, by, axis=axis, ends=ends or {})
    given = line_up(given, model.row_spec.ndim, model.row_spec.wanted)
    if given.axes is not None and given.axes.named:
        with model.blas_limit():
            return _of_data_array(function, model, given, workers)
    given.data, batch = with_columns(given, model.row_spec.wanted), model.declared_axes
    if is_chunked(given.data):
        return _of_chunks(function, model, given, workers)
    with model.blas_limit():
        result = _of_rows(function, model, given, workers)
    if batch is not None and batch.named and np.ndim(data) == model.row_spec.ndim:
        return batch.labelled(result)  # one row, such as a probability, for every cell
    return result


def _of_data_array(
    function: Callable[[B, Data], ArrayLike], model: B, given: Given, workers: int | None
) -> Any:
    """As xarray broadcasts: by name, and over any dimension of the batch that the data lack."""
    rows, batch = given.axes, model.batch_axes
    assert rows is not None
    if given.by is None and not batch.named:
        model = _spread(model, rows, given.axis)
    elif given.by is None:
        own_ndim, rows = len(rows.each), rows.joined_by(batch)
        if added := tuple(range(own_ndim, len(rows.each))):
            work = f"A result over the dimensions {list(rows.names)}"
            require_memory(8 * prod(rows.shape), MAX_MEMORY, work, "Do they have the fit's names?")
            given.data = np.expand_dims(given.data, added)
        model = model.laid_along(rows, None)
    data = with_columns(given, model.row_spec.wanted)
    evaluate = _of_chunks if is_chunked(data) else _of_rows
    return rows.labelled(evaluate(function, model, Given(data, given.by, ends=given.ends), workers))


def _of_chunks(
    function: Callable[[B, Data], ArrayLike], model: B, given: Given, workers: int | None
) -> Array:
    """Over a scan, a stream or a Dask collection, a chunk at a time."""
    spec = model.row_spec
    need = Need(spec.read, spec.wanted, False, MAX_MEMORY, spec.states_in, every_row=True)
    chunks = open_chunks(given.data, need, by=given.by, **given.ends)
    axis = chunks.numbered(given.axis)  # apart, so that what is sent to workers holds no data
    if model.batch_axes.named and (first := chunks.axes()) is not None:
        if first.names[0] in model.batch_axes.names:
            raise DataError(
                f"A stream cannot be cut along {first.names[0]!r}: the model follows it"
            )
        one_row = Axes((Axis(1, first.names[0]), *first.each[1:]))
        model, axis = model.laid_along(one_row, None), None

    def of_chunk(chunk: Chunk, workers: int | None) -> list[Array]:
        shape = spec.read(chunk.data).shape
        part = _part_for_chunk(model, chunk, shape[: len(shape) - spec.ndim])
        by, ends = chunk.beside["by"], given_ends(chunk.beside)
        return [map_rows(function, part, chunk.data, by, axis, workers, ends)]

    parts = chunks.fold(of_chunk, chained, workers, False)
    return np.concatenate(parts) if parts else np.zeros(0)


def _part_for_chunk(model: B, chunk: Chunk, rows: Shape) -> B:
    """The model for a chunk alone, where its batch runs along the axis that is cut."""
    batch, axes = model.batch_shape, model.declared_axes
    if axes is not None and axes.fitted_ndim == len(rows) and axes.kept[0] == 0:
        with_every_axis = tuple(slice(None) if a in axes.kept else None for a in range(len(rows)))
        model = model.members_at(with_every_axis)
    elif len(batch) != len(rows) or chunk.beside["by"] is not None:
        return model
    if batch[0] == 1:
        return model
    if chunk.start is None:
        raise DataError("Parameters that run along the rows need partitions of known length")
    return model.members_at(slice(chunk.start, chunk.start + rows[0]))


def _of_rows(
    function: Callable[[B, Data], ArrayLike], model: B, given: Given, workers: int | None
) -> Array:
    """Over rows that are in memory."""
    spec, axes = model.row_spec, model.declared_axes
    data, by, _ = split_named(spec.read(given.data), given.by, None, spec.shared_columns)
    data, ends = split_ends(data, given.ends, spec.shared_columns)
    batch_is_of_columns = axes is not None and axes.kept == (1,) and axes.shape != (1,)
    if spec.ndim or (given.axis is None and not batch_is_of_columns):
        data = spec.aligned(data)
    if len(data.shape) < spec.ndim:
        raise DataError("Expected a vector, or one vector a row, but found a single value")
    rows = data.shape[: len(data.shape) - spec.ndim]
    if by is not None:
        shape, part_of = rows, _by_key(model, by, data, rows)
    else:
        if given.axis is not None or axes is not None or model.batch_groups is not None:
            model = _spread(model, given.axes_of(data, spec.ndim), given.axis)
        shape, part_of = _broadcasting(model, rows)
    if ends and spec.target is not None:
        data = with_known_target(data, spec, ends)
    elif ends:
        reduced = () if given.axis is None else checked_axes(given.axis, len(rows))
        data = PartlyKnown.of(data, ends, reduced).checked(spec)
    # Only rows that run along the first axis of the result can be cut into blocks.
    divisible = len(rows) == len(shape) > 0 and rows[0] == shape[0] > 1
    step = _rows_in_block(model, data, shape, prod(data.shape[len(rows) :]))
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


def _rows_in_block(model: Batch, data: Data, shape: Shape, n_columns: int) -> int:
    """Few enough to stay in cache, but enough to outweigh what a block costs whatever its length.

    That cost grows with the model. If the count of blocks did too, the time would be quadratic.
    """
    width = max(1, prod(shape[1:]) * n_columns)
    if prod(shape[:1]) * width <= CELLS:
        return CELLS // width or 1
    values = model.parameter_values().values()
    # There is a call for each column of a frame, and for each that has parameters of its own.
    calls = n_columns if isinstance(data, FrameData) else min(n_columns, len(values))
    # A table, such as a Categorical's, is read whole. In a batch, each row may get a copy of it.
    table = 0 if model.batch_shape else max(map(np.size, values), default=0)
    return max(CELLS, ROWS_PER_CALL * calls, table) // width or 1


def _broadcasting(model: B, rows: Shape) -> tuple[Shape, Callable[[slice], B]]:
    """The shape of the result, and what gives the model for a block along its first axis."""
    batch = model.batch_shape
    try:
        shape = np.broadcast_shapes(rows, batch)
    except ValueError:
        raise DataError(
            f"Rows of shape {rows} do not broadcast against parameters of shape {batch}. "
            "Pass by= or axis= as in the fit."
        ) from None
    if len(batch) == len(shape) > 0 and batch[0] > 1:
        return shape, model.members_at
    return shape, lambda block: model


def _spread(model: B, rows: Axes, axis: Any) -> B:
    """The model with its batch laid along the rows: as `axis` says, or else as it was fitted."""
    batch = model.batch_axes
    if axis is None:
        return model.laid_along(rows, batch.fitted_places(rows))
    left = rows.left_by(checked_axes(axis, len(rows.each)))
    if not batch.each:
        return model
    if len(left.each) == len(batch.each):
        model = model.laid_along(rows, left.kept)
        padded = (1,) * len(rows.each) + model.batch_shape
        if tuple(padded[a - len(rows.each)] for a in left.kept) == left.shape:
            return model
    raise DataError(
        f"axis={axis} leaves shape {left.shape}, but the parameters have shape {batch.shape}"
    )


def _by_key(model: B, by: Any, data: Data, rows: Shape) -> Callable[[slice], B]:
    """What gives the model for a block of rows: a batch with each row's own group."""
    known = model.batch_groups
    if known is None:
        raise DataError("by= needs a model that was fitted with by=")
    if len(rows) != 1:
        raise DataError(f"by= needs one axis of rows, but they have shape {rows}")
    keys = Keys(by, rows[0])

    def part_of(block: slice) -> B:
        try:
            groups, codes = keys.encode(block)
        except DataError:
            # A row with nothing in it has the same result in every group, so needs no key.
            present = ~data.box((block,)).missing()
            groups, codes = keys.encode(block, present.reshape(len(present), -1).sum(axis=1))
        return model.members_at(known.places_of(groups, "The model has")[codes])

    return part_of
