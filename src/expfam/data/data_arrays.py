"""An xarray DataArray as a plain array: its dimensions found by name, and what lies beside it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from expfam._types import Array
from expfam.data.axes import Axes, Axis, Coordinate
from expfam.data.indexed import BY_POSITION, entries_of, is_data_array, order_of
from expfam.errors import DataError

if TYPE_CHECKING:
    import dask.array as da
    from xarray import DataArray


def axes_of(array: DataArray, ndim: int) -> Axes:
    """Its first `ndim` dimensions."""
    dims, each = array.dims[:ndim], []
    for dim in dims:
        index = array.indexes.get(dim)
        levels = tuple(index.names) if index is not None and index.nlevels > 1 else ()
        each.append(Axis(array.sizes[dim], dim, index, levels))
    stacked = {axis.name for axis in each if axis.levels}
    coords = {
        name: Coordinate(own.dims, own.to_numpy(), dict(own.attrs))
        for name, own in array.coords.items()
        if set(own.dims) <= set(dims) and name not in stacked
    }
    return Axes(tuple(each), coords)


def named_dimensions(array: DataArray, axis: object) -> list[Hashable]:
    """The dimensions that axis= gives by name."""
    dims = []
    for each in entries_of(axis):
        if each in array.dims:
            dims.append(each)
        elif isinstance(each, str):
            raise DataError(f"The data have no dimension {each!r}, only {list(array.dims)}")
    return dims


def with_columns_last(
    array: DataArray, reduced: Sequence[Hashable], columns: Sequence[Hashable] | None
) -> DataArray:
    """Move last the dimension that holds the entries of a vector.

    That is the one that has the model's columns; or the "variable" of `Dataset.to_dataarray`; or
    else the last that is not fitted over.
    """
    others = [dim for dim in array.dims if dim not in reduced]
    holding = [
        dim
        for dim in others
        if columns and dim in array.indexes and all(name in array.indexes[dim] for name in columns)
    ]
    stacked = [dim for dim in others if dim == "variable"]
    return array.transpose(..., (holding or stacked or others)[-1]) if others else array


def column_labels(array: DataArray) -> tuple[Hashable, ...] | None:
    """The labels of its last dimension, if it has distinct ones."""
    index = array.indexes.get(array.dims[-1]) if array.ndim else None
    return tuple(index.tolist()) if index is not None and index.is_unique else None


def coordinate(array: DataArray, value: Any) -> Any:
    """What a name such as "station" or "time.month" stands for. Any other value is left alone."""
    if isinstance(value, str):
        try:
            return array[value]
        except (KeyError, AttributeError):
            known = list(array.coords)
            raise DataError(f"The data have no coordinate {value!r}, only {known}") from None
    if isinstance(value, list | tuple) and 0 < len(value) < array.shape[0]:
        return [coordinate(array, each) if isinstance(each, str) else each for each in value]
    return value


def spread_along(value: DataArray, rows: Axes, name: str) -> Array | da.Array:
    """Its array with an axis for each of the rows', in the order of their labels."""
    if unknown := [dim for dim in value.dims if dim not in rows.names]:
        raise DataError(
            f"{name} has the dimension {unknown[0]!r}, but the rows have only {list(rows.names)}. "
            f"Rename it. {BY_POSITION}."
        )
    for axis in rows.each:
        if axis.name not in value.dims:
            continue
        leader = f"the data along {axis.name!r}"
        if axis.labels is not None and axis.name in value.indexes:
            order = order_of(value.indexes[axis.name], axis.labels, name, leader)
            if order is not None:
                value = value[{axis.name: order}]
        elif value.sizes[axis.name] != axis.size:
            raise DataError(
                f"{name} has {value.sizes[axis.name]} places, for {axis.size} of {leader}"
            )
    absent = [dim for dim in rows.names if dim not in value.dims]
    return value.variable.set_dims([*absent, *value.dims]).transpose(*rows.names).data


def like_first_chunk(chunk: DataArray, first: Axes) -> DataArray:
    """A later chunk of a stream, with the first one's order of dimensions and of labels."""
    rows, *others = first.each
    if set(chunk.dims) != set(first.names):
        raise DataError(f"The first chunk has {list(first.names)}, and another {list(chunk.dims)}")
    own_rows = Axis(chunk.sizes[rows.name], rows.name)
    values = spread_along(chunk, Axes((own_rows, *others)), "A chunk")
    index = {rows.name: chunk.indexes[rows.name]} if rows.name in chunk.indexes else None
    return type(chunk)(values, index, first.names)


def parameters_by_name(
    given: Mapping[str, Any], event_ndims: Mapping[str, int]
) -> tuple[dict[str, Array], Axes | None]:
    """The parameters that are DataArrays, laid along the same axes; and those axes."""
    batch = Axes(())
    arrays = {name: given[name] for name in event_ndims if is_data_array(given[name])}
    for name, array in arrays.items():
        batch = batch.joined_by(axes_of(array, array.ndim - event_ndims[name]))
    values = {}
    for name, array in arrays.items():
        entries = array.dims[array.ndim - event_ndims[name] :]
        whole = Axes((*batch.each, *(Axis(array.sizes[dim], dim) for dim in entries)))
        values[name] = np.asarray(spread_along(array, whole, name))
    if not batch.each:
        return values, None
    stored = batch.left_by(())
    return values, Axes(stored.each, stored.coords)
