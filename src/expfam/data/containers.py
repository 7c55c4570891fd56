"""Recognises what the user passed, and wraps it as `Data` without copying it."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_polars_series

from expfam._build import kernels
from expfam._types import Array
from expfam.data.columns import ArrayData, CodedData, Data, FrameData, SeriesData
from expfam.data.indexed import in_one_order, is_data_array, is_pandas
from expfam.data.labels import Encoded, as_list, narrowed, object_array
from expfam.data.series import Series, as_narwhals
from expfam.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


class Chunked:
    """Marks the package's own data that are not in memory: scans and streams."""


def is_dask(data: object) -> bool:
    """Whether it is a Dask array, series or frame."""
    return hasattr(type(data), "to_delayed")


def is_chunked(data: object) -> bool:
    """Whether it is a scan, a stream or a Dask collection."""
    return type(data) is not np.ndarray and (isinstance(data, Chunked) or is_dask(data))


def _from_series(series: Series) -> Data:
    """A column of Polars, Arrow or the like."""
    native = series.to_native()
    if series.implementation.is_pyarrow() and native.type == "string_view":
        # Polars exports its text so, and Arrow can select no rows from it.
        return SeriesData(as_narwhals(native.cast("large_string")).alias(series.name))
    return _from_pandas_series(native) if is_pandas(native) else SeriesData(series)


def _from_pandas_series(series: pd.Series) -> Data:
    """The usual types are read directly, since narwhals takes longer than a small fit."""
    if isinstance(series.dtype, np.dtype):
        data = ArrayData(series.to_numpy())
        data.name = series.name
        return data
    if series.dtype == "category":
        labels = narrowed(object_array(series.array.categories.tolist()))
        return CodedData(Encoded(labels, series.array.codes), tuple(as_list(labels)), series.name)
    return SeriesData(as_narwhals(series))


def _is_plain_pandas_frame(data: Any) -> bool:
    """Whether it is one whose columns have distinct names, on one level."""
    return (
        is_pandas(data) and data.ndim == 2 and data.columns.nlevels == 1 and data.columns.is_unique
    )


def _from_sequence(items: Sequence[Any], tuples_are_labels: bool) -> Data:
    if tuples_are_labels and not (len(items) and isinstance(items[0], list | np.ndarray)):
        return ArrayData(object_array(items))
    if len(items) and isinstance(items[0], np.ma.MaskedArray):
        return as_data(np.ma.array(items))
    if len(items) and is_pandas(items[0]):
        items = in_one_order({f"row {i}": row for i, row in enumerate(items)})
    try:
        values = np.asarray(items)
    except ValueError:
        raise DataError("The rows of the data differ in length") from None
    # NumPy would turn the numbers beside a string into strings.
    return ArrayData(np.asarray(items, dtype=object) if values.dtype.kind in "SU" else values)


def lined_up_columns(columns: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """A dict of columns, with those that have labels in the order of the first."""
    ordered = in_one_order({f"column {name!r}": column for name, column in columns.items()})
    return dict(zip(columns, ordered, strict=True))


def as_data(data: Any, *, tuples_are_labels: bool = False) -> Data:
    """Wrap what the user passed. A list of tuples is rows, unless `tuples_are_labels`."""
    if isinstance(data, np.ndarray):
        if data.dtype.names:
            return as_data({name: data[name] for name in data.dtype.names})
        mask = np.ma.getmask(data) if type(data) is not np.ndarray else np.ma.nomask
        return ArrayData(np.asarray(data), None if mask is np.ma.nomask else np.asarray(mask))
    if isinstance(data, Data):
        return data
    if isinstance(data, list | tuple | range):
        return _from_sequence(data, tuples_are_labels)
    if isinstance(data, Mapping):
        parts = lined_up_columns(data).values()
        return FrameData(list(data), [as_data(part, tuples_are_labels=True) for part in parts])
    if _is_plain_pandas_frame(data):
        columns = [_from_pandas_series(column) for _, column in data.items()]
        return FrameData(data.columns.tolist(), columns)
    if is_pandas(data) and data.ndim == 1:
        return _from_pandas_series(data)
    if getattr(type(data), "set_levels", None):  # a pandas MultiIndex
        levels = map(data.get_level_values, range(data.nlevels))
        return FrameData(data.names, list(map(as_data, levels)))
    if is_data_array(data):
        array = as_data(data.to_numpy())
        array.name = data.name
        return array
    if is_chunked(data):
        raise DataError(
            "This needs data in memory, or the names of columns, or one Dask series or frame"
        )
    is_text = isinstance(data, str) and not tuples_are_labels
    if isinstance(data, os.PathLike) or (is_text and os.path.isfile(data)):
        raise DataError(f"To read the file, pass scan({os.fspath(data)!r})")
    return _from_other_library(data)


def plain_column(data: Any, most: int) -> Array | None:
    """The values of an array, a list or a series, if they are from 1 to `most` plain numbers."""
    if type(data) is not np.ndarray:
        if is_pandas(data):
            data = data.values if data.ndim == 1 else None  # which is quicker than to_numpy
        elif is_polars_series(data) and str(data.dtype) in ("Float64", "Float32", "Int64"):
            data = None if data.has_nulls() or data.n_chunks() > 1 else data.to_numpy()
        elif type(data) is list and len(data) <= most and set(map(type, data)) <= {int, float}:
            data = np.array(data)
        if type(data) is not np.ndarray:
            return None
    return data if data.ndim == 1 and 0 < len(data) <= most and kernels.readable(data) else None


def only_columns(data: Any, names: Collection[Hashable]) -> Any:
    """A frame as these of its columns, since each takes time to wrap."""
    if isinstance(data, Data | Mapping | np.ndarray):
        return data
    if _is_plain_pandas_frame(data):
        present = [name for name in data.columns.tolist() if name in names]
        columns = (_from_pandas_series(data[name]) for name in present)
    elif isinstance(frame := as_narwhals(data), nw.DataFrame):
        present = [name for name in frame.columns if name in names]
        columns = (_from_series(frame.get_column(name)) for name in present)
    else:
        return data
    if len(present) < len(names):
        return as_data(data)  # so that an error can list them all
    return FrameData(present, list(columns))


def _from_other_library(data: Any) -> Data:
    """A column or a frame that narwhals knows, or else whatever NumPy can make an array of."""
    if type(data).__name__.endswith("GroupBy"):
        raise DataError("In place of a groupby, pass the rows themselves, and their keys as by=")
    wrapped = as_narwhals(data)
    if isinstance(wrapped, nw.Series):
        return _from_series(wrapped)
    if isinstance(wrapped, nw.DataFrame):
        return FrameData(wrapped.columns, [_from_series(part) for part in wrapped.iter_columns()])
    if isinstance(wrapped, Iterator | Set | nw.LazyFrame) or hasattr(data, "toarray"):
        raise DataError(
            f"Cannot read data of the type {type(data).__name__}: pass a list, a dense array, a "
            "column, a frame or a stream() of those"
        )
    return ArrayData(np.asarray(data))
