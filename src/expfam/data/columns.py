"""The user's data in any container, read a box at a time and never written to."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from expfam._build import kernels
from expfam.data.indexed import in_one_order, is_data_array, is_pandas
from expfam.data.labels import (
    ABSENT,
    Encoded,
    as_list,
    concatenated,
    encode,
    from_dictionary,
    from_polars,
    narrowed,
    object_array,
)
from expfam.errors import DataError

Box = tuple[Any, ...]  # a slice for each leading axis
_PLAIN_NUMBERS = {float, np.float64, type(None)}
_WIDE_NUMBERS = (nw.Decimal, nw.Int128, nw.UInt128)  # with more digits than a float


class Data(ABC):
    """An array of any shape, a column of a frame, or a frame."""

    shape: tuple[int, ...]
    name: Hashable = None  # of a column
    names: tuple[Hashable, ...] | None = None  # of a frame's columns
    categories: tuple[Hashable, ...] | None = None  # the labels that the type declares, in order
    numeric = False  # whether its type is a number type
    in_place = False  # whether the kernels read it with no copy

    @abstractmethod
    def box(self, index: Box) -> Data:
        """The part that these slices of the leading axes select."""

    @abstractmethod
    def array(self) -> ArrayData: ...

    def numbers(self) -> np.ndarray:
        """An array that the kernels can read, with NaN for what is missing."""
        return self.array().numbers()

    def floats(self) -> np.ndarray:
        return self.numbers().astype(np.float64, copy=False)

    def labels(self) -> Encoded:
        """The labels in row-major order."""
        return self.array().labels()

    def numbered(self) -> Encoded:
        """The same, perhaps with labels that do not occur."""
        return self.labels()

    def missing(self) -> np.ndarray:
        if self.numeric:
            return np.isnan(self.numbers())
        return self.labels().codes.reshape(self.shape) == ABSENT

    def column(self, position: int) -> Data:
        return self.array().column(position)

    def prepared(self) -> Data:
        """The same, in a form that is cheap to read again and to take rows from."""
        if self.numeric or len(self.shape) > 1:
            return self.array()
        return CodedData(self.labels(), self.categories, self.name)

    def take(self, rows: np.ndarray) -> Data:
        return self.box((rows,)).prepared()

    def followed_by(self, others: Sequence[Data]) -> Data:
        """A copy of these rows, and then those of the others."""
        parts = [part.prepared() for part in (self, *others)]
        numeric = all(part.numeric for part in parts)
        if numeric or len(self.shape) > 1:
            arrays = [part.array() for part in parts]
            values = np.concatenate([a.values for a in arrays], dtype=None if numeric else object)
            masks = [np.zeros(a.shape, bool) if a.mask is None else a.mask for a in arrays]
            return ArrayData(values, np.concatenate(masks) if any(map(np.any, masks)) else None)
        found = [part.numbered() for part in parts]
        labels, places = encode(concatenated([each.labels for each in found]))
        ends = np.cumsum([len(each.labels) for each in found])[:-1]
        codes = [each.recoded(own) for each, own in zip(found, np.split(places, ends), strict=True)]
        same = all(part.categories == self.categories for part in others)
        return CodedData(
            Encoded(labels, np.concatenate(codes)), self.categories if same else None, self.name
        )


class ArrayData(Data):
    def __init__(self, values: np.ndarray, mask: np.ndarray | None = None) -> None:
        self.values, self.mask, self.shape = values, mask, values.shape
        self.numeric = values.dtype.kind in "fiub"
        self.in_place = mask is None and kernels.readable(values)

    def map(self, rearrange: Any) -> ArrayData:
        mask = None if self.mask is None else rearrange(self.mask)
        return ArrayData(rearrange(self.values), mask)

    def box(self, index: Box) -> ArrayData:
        return self.map(lambda values: values[index])

    def array(self) -> ArrayData:
        return self

    def column(self, position: int) -> ArrayData:
        return self.map(lambda values: values[..., position])

    def labels(self) -> Encoded:
        flat = self.map(lambda values: values.reshape(-1))
        return encode(flat.values, flat.mask)

    def numbers(self) -> np.ndarray:
        if self.in_place:
            return self.values
        if not self.numeric and not (
            self.values.dtype == object and set(map(type, self.values.flat)) <= _PLAIN_NUMBERS
        ):
            labels, codes = self.labels()
            values = [_number(label) for label in as_list(labels)]
            return np.array([*values, np.nan])[codes].reshape(self.shape)
        copy = self.values.astype(np.float64)
        if self.mask is not None:
            np.putmask(copy, self.mask, np.nan)
        return copy


class CodedData(Data):
    """A column of labels that are already numbered. Some of them may not occur."""

    def __init__(self, coded: Encoded, categories: Any, name: Hashable) -> None:
        self.coded = coded
        self.categories = categories
        self.name = name
        self.shape = coded.codes.shape

    def box(self, index: Box) -> CodedData:
        return CodedData(
            Encoded(self.coded.labels, self.coded.codes[index]), self.categories, self.name
        )

    def array(self) -> ArrayData:
        labels, codes = self.coded
        return ArrayData(labels[codes] if len(labels) else np.zeros(len(codes)), codes == ABSENT)

    def labels(self) -> Encoded:
        used, codes = encode(self.coded.codes, self.coded.codes == ABSENT)
        return Encoded(self.coded.labels[used], codes)

    def numbered(self) -> Encoded:
        return self.coded

    def missing(self) -> np.ndarray:
        return self.coded.codes == ABSENT

    def prepared(self) -> Data:
        return self


def _number(value: Any) -> float:
    if isinstance(value, Real | Decimal) and not isinstance(value, np.timedelta64):
        try:
            return float(value)
        except OverflowError:
            return np.inf
    raise DataError(f"Expected real numbers, but found {value!r} ({type(value).__name__})")


def _shortest(number: Decimal | int) -> Decimal | float:
    """The same label in every block: the float that prints as it, if there is one."""
    if number == int(number):
        return int(number)
    return float(number) if Decimal(repr(float(number))) == number else number


class SeriesData(Data):
    """A pandas, Polars or Arrow column that is not a plain NumPy array."""

    def __init__(self, series: nw.Series[Any]) -> None:
        self.series, self.shape, self.name = series, (len(series),), series.name
        self.dtype: Any = series.dtype
        self.numeric = self.dtype.is_numeric() or self.dtype == nw.Boolean
        if isinstance(self.dtype, nw.Enum):
            self.categories = tuple(self.dtype.categories)

    def box(self, index: Box) -> SeriesData:
        part = object.__new__(SeriesData)
        rows = index[0]
        if isinstance(rows, slice):  # narwhals takes no NumPy integers there
            rows = slice(*rows.indices(self.shape[0])[:2])
        series = self.series[rows]
        vars(part).update(vars(self), series=series, shape=(len(series),))
        return part

    def _is_text(self) -> bool:
        return self.dtype in (nw.String, nw.Categorical, nw.Enum)

    def _is_zoned(self) -> bool:
        return getattr(self.dtype, "time_zone", None) is not None

    def array(self) -> ArrayData:
        series = self.series
        if self._is_text() or self._is_zoned():
            return CodedData(self.labels(), None, None).array()
        if self.dtype in _WIDE_NUMBERS:
            return SeriesData(series.cast(nw.Float64)).array()
        if (self.dtype.is_integer() or self.dtype == nw.Boolean) and series.null_count():
            # Filled, so that the values keep their type.
            blank = False if self.dtype == nw.Boolean else 0
            return ArrayData(series.fill_null(blank).to_numpy(), series.is_null().to_numpy())
        return ArrayData(series.to_numpy())

    def numbered(self) -> Encoded:
        if self._is_text() and self.series.implementation.is_pyarrow():
            found = from_dictionary(self.series.to_native().combine_chunks().dictionary_encode())
            return found or self.labels()
        return self.labels()

    def labels(self) -> Encoded:
        if self.dtype in _WIDE_NUMBERS:
            return self._exact_labels()
        if self._is_zoned():
            in_utc = self.series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            return self._labelled(SeriesData(in_utc))
        if not self._is_text():
            return self.array().labels()
        # The frame's own library numbers its strings, with no Python object for each row.
        native, implementation = self.series.to_native(), self.series.implementation
        if implementation.is_pandas():
            codes, labels = native.factorize()
            return Encoded(narrowed(object_array(labels.tolist())), codes.astype(np.int32))
        if implementation.is_polars():
            return from_polars(native)
        native = native.combine_chunks().dictionary_encode()
        return self._labelled(SeriesData(_as_narwhals(native.indices)))

    def _exact_labels(self) -> Encoded:
        """As floats, but for the numbers that a float would round into each other."""
        rounded = self.array()
        scale = 10.0 ** (getattr(self.dtype, "scale", 0) or 0)
        if not (np.abs(rounded.values) * scale >= 1e15).any():
            return rounded.labels()
        labels, codes = encode(object_array(self.series.to_list()))
        return Encoded(narrowed(object_array(map(_shortest, labels.tolist()))), codes)

    def _labelled(self, numbered: SeriesData) -> Encoded:
        """This column's own values as labels, given a column that is equal where it is."""
        used, codes = numbered.labels()
        rows = np.zeros(len(used) + 1, np.int64)
        rows[codes] = np.arange(len(codes))
        labels = self.series[rows[:-1]].to_list() if len(used) else []
        return Encoded(narrowed(object_array(labels)), codes)


class FrameData(Data):
    def __init__(self, names: Sequence[Hashable], columns: Sequence[Data]) -> None:
        shapes = {column.shape for column in columns}
        if len(shapes) != 1 or len(next(iter(shapes))) != 1:
            found = {name: column.shape for name, column in zip(names, columns, strict=True)}
            raise DataError(f"Expected columns of one length, but found {found or 'no columns'}")
        self.names: tuple[Hashable, ...] = tuple(names)
        self.columns = tuple(columns)
        self.shape = (shapes.pop()[0], len(columns))
        self.numeric = all(column.numeric for column in columns)

    def box(self, index: Box) -> FrameData:
        chosen = index[1] if len(index) > 1 else slice(None)
        return FrameData(self.names[chosen], [part.box(index[:1]) for part in self.columns[chosen]])

    def column(self, position: int) -> Data:
        return self.columns[position]

    def prepared(self) -> FrameData:
        return FrameData(self.names, [column.prepared() for column in self.columns])

    def missing(self) -> np.ndarray:
        return np.column_stack([column.missing() for column in self.columns])

    def select(self, names: Sequence[Hashable]) -> FrameData:
        by_name = dict(zip(self.names, self.columns, strict=True))
        for name in names:
            if name not in by_name:
                raise DataError(f"The data have no column {name!r}, only {list(self.names)}")
        return FrameData(names, [by_name[name] for name in names])

    def followed_by(self, others: Sequence[Data]) -> FrameData:
        each = enumerate(self.columns)
        return FrameData(self.names, [joined([c, *(o.column(j) for o in others)]) for j, c in each])

    def without(self, names: Sequence[Hashable]) -> FrameData:
        if not names:
            return self
        taken = self.select(names).names
        return self.select([name for name in self.names if name not in taken])

    def numbers(self) -> np.ndarray:
        stacked = np.empty(self.shape[::-1])
        for row, name, column in zip(stacked, self.names, self.columns, strict=True):
            try:
                row[:] = column.numbers()
            except DataError as error:
                raise DataError(f"{error} in column {name!r}") from None
        return stacked.T

    def array(self) -> ArrayData:
        parts = [column.array() for column in self.columns]
        kinds = {part.values.dtype.kind for part in parts}
        values = [part.values if len(kinds) == 1 else part.values.astype(object) for part in parts]
        masks = [np.zeros(self.shape[0], bool) if p.mask is None else p.mask for p in parts]
        return ArrayData(np.stack(values).T, np.stack(masks).T)


def joined(parts: Sequence[Data]) -> Data:
    return parts[0].followed_by(parts[1:])


def is_chunked(data: Any) -> bool:
    """Whether it is a scan, a stream or a Dask collection."""
    return type(data) is not np.ndarray and (
        hasattr(type(data), "_open") or hasattr(type(data), "to_delayed")
    )


def _as_narwhals(data: Any) -> Any:
    """A narwhals series or frame, or the object itself if it is neither."""
    if (pyarrow := sys.modules.get("pyarrow")) and type(data).__module__ == "pyarrow.lib":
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


def _from_series(series: Any) -> Data:
    native = series.to_native()
    if series.implementation.is_pyarrow() and native.type == "string_view":
        # Polars exports its text so, and Arrow can select no rows from it.
        return SeriesData(_as_narwhals(native.cast("large_string")).alias(series.name))
    if series.implementation.is_pandas() and native.dtype == "category":
        labels = narrowed(object_array(native.array.categories.tolist()))
        return CodedData(Encoded(labels, native.array.codes), tuple(as_list(labels)), native.name)
    if not (series.implementation.is_pandas() and isinstance(native.dtype, np.dtype)):
        return SeriesData(series)
    data = ArrayData(native.to_numpy())
    data.name = native.name
    return data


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
        columns = lined_up_columns(data).values()
        return FrameData(list(data), [as_data(part, tuples_are_labels=True) for part in columns])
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
    if isinstance(data, str | os.PathLike) and os.path.isfile(data) and not tuples_are_labels:
        raise DataError(f"To read the file, pass scan({os.fspath(data)!r})")
    wrapped = _as_narwhals(data)
    if isinstance(wrapped, nw.Series):
        return _from_series(wrapped)
    if isinstance(wrapped, nw.DataFrame):
        return FrameData(wrapped.columns, [_from_series(part) for part in wrapped.iter_columns()])
    if isinstance(wrapped, Iterator | Set | nw.LazyFrame) or hasattr(data, "toarray"):
        raise DataError(
            f"Cannot read a {type(data).__name__}: pass a list, a dense array, a column, a frame "
            "or a stream() of those"
        )
    return ArrayData(np.asarray(data))
