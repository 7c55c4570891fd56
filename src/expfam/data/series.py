"""Reads the values and the labels of a pandas, Polars or Arrow column, through narwhals.

A column's type is passed beside it, since narwhals works it out afresh whenever it is asked.
"""

from __future__ import annotations

import sys
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import Series as AnySeries
from narwhals.dtypes import DType

from expfam._build import kernels
from expfam._types import Array, Bools
from expfam.data.labels import (
    Encoded,
    encode,
    from_dictionary,
    narrowed,
    object_array,
    without_missing,
)
from expfam.errors import DataError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Series: TypeAlias = AnySeries[Any]  # around the user's own column, of any library

_TEXT = (nw.String, nw.Categorical, nw.Enum)
_WIDE_NUMBERS = (nw.Decimal, nw.Int128, nw.UInt128)  # with more digits than a float


def as_narwhals(data: Any) -> Any:
    """A narwhals series or frame, or the object itself if it is neither."""
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow and type(data).__module__ == "pyarrow.lib":
        # pyarrow imports pandas at first use. In a worker, others would see it half imported.
        pyarrow.array([])
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Index | pandas.api.extensions.ExtensionArray):
        data = pandas.Series(data, copy=False)
    elif pyarrow and isinstance(data, pyarrow.Array):
        data = pyarrow.chunked_array([data])
    elif pyarrow and isinstance(data, pyarrow.RecordBatch):
        data = pyarrow.Table.from_batches([data])
    try:
        return nw.from_native(data, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"Columns need distinct names. {error}") from None


def values_of(series: Series, dtype: DType) -> tuple[Array, Bools | None]:
    """Its values, and a mask of the missing ones where the values cannot show them."""
    if dtype in _TEXT or _has_time_zone(dtype):
        return labels_of(series, dtype).decoded()
    if dtype in _WIDE_NUMBERS:
        return series.cast(nw.Float64).to_numpy(), None
    if (dtype.is_integer() or dtype == nw.Boolean) and series.null_count():
        # Filled, so that the values keep their type.
        blank = False if dtype == nw.Boolean else 0
        return series.fill_null(blank).to_numpy(), series.is_null().to_numpy()
    return series.to_numpy(), None


def labels_of(series: Series, dtype: DType) -> Encoded:
    """The labels that occur in it, and each row's code."""
    if dtype in _WIDE_NUMBERS:
        return _labels_of_wide_numbers(series, dtype)
    if _has_time_zone(dtype):
        if series.implementation.is_pyarrow():
            # It stores UTC. On Windows it may have no table of zones, which a conversion needs.
            return _labels_by_proxy(series, series.cast(nw.Int64))
        in_utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return _labels_by_proxy(series, in_utc)
    if dtype in _TEXT:
        return _labels_of_text(series, dtype)
    values, mask = values_of(series, dtype)
    return encode(values.reshape(-1), mask)


def dictionary_of(series: Series, dtype: DType) -> Encoded | None:
    """Text as Arrow numbers it, perhaps with labels that do not occur. None for other columns."""
    if dtype in _TEXT and series.implementation.is_pyarrow():
        return from_dictionary(series.to_native().combine_chunks().dictionary_encode())
    return None


def _has_time_zone(dtype: DType) -> bool:
    return isinstance(dtype, nw.Datetime) and dtype.time_zone is not None


def _arrow_column_of(native: pd.Series) -> pa.ChunkedArray | None:
    """The one in which pandas keeps these values, if it does."""
    is_arrow = getattr(native.dtype, "storage", None) == "pyarrow"
    return native.array.__arrow_array__() if is_arrow else None


def _labels_of_text(series: Series, dtype: DType) -> Encoded:
    """Strings or categories are numbered with no Python object for each row."""
    native = series.to_native()
    arrow = _arrow_column_of(native) if series.implementation.is_pandas() else native
    if dtype == nw.String and arrow is not None and (found := kernels.encode_text(arrow)):
        return Encoded(*found)
    if series.implementation.is_pandas():
        codes, labels = native.factorize()
        return Encoded(narrowed(object_array(labels.tolist())), codes.astype(np.int32))
    if series.implementation.is_polars():
        return _labels_of_polars_categories(series)
    indices = native.combine_chunks().dictionary_encode().indices
    return _labels_by_proxy(series, as_narwhals(indices))


def _labels_of_polars_categories(series: Series) -> Encoded:
    """By the numbers that Polars keeps for them."""
    categories = series.to_native()
    first_rows, codes = kernels.encode_records(categories.to_physical().to_numpy())
    if len(first_rows) < 50:  # a gather has the fixed cost of a query
        return without_missing(object_array(map(categories.item, first_rows.tolist())), codes)
    labels = categories.gather(first_rows.view(np.uint32))
    return without_missing(object_array(labels.to_list()), codes)


def _labels_of_wide_numbers(series: Series, dtype: DType) -> Encoded:
    """As floats, unless a float would round some of the numbers into each other."""
    rounded, _ = values_of(series, dtype)
    decimal_places = getattr(dtype, "scale", None) or 0  # only a Decimal has any
    if not (np.abs(rounded) * 10.0**decimal_places >= 1e15).any():
        return encode(rounded)
    labels, codes = encode(object_array(series.to_list()))
    return Encoded(narrowed(object_array(map(_simplest, labels.tolist()))), codes)


def _simplest(number: Decimal | int) -> Decimal | float:
    """The same label in every block: the int or float that prints as it, if there is one."""
    if number == int(number):
        return int(number)
    return float(number) if Decimal(repr(float(number))) == number else number


def _labels_by_proxy(series: Series, proxy: Series) -> Encoded:
    """The column's own values as labels, given a simpler column that is equal where it is."""
    used, codes = labels_of(proxy, proxy.dtype)
    row_of_label = np.zeros(len(used) + 1, np.int64)  # the last place takes the missing rows
    row_of_label[codes] = np.arange(len(codes))
    labels = series[row_of_label[:-1]].to_list() if len(used) else []
    return Encoded(narrowed(object_array(labels)), codes)
