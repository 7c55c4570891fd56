"""The user's data as arrays, columns and frames, read a box at a time and never written to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from expfam._build import kernels
from expfam._types import Array, Bools, Floats, Ints, Shape
from expfam.data.labels import ABSENT, Encoded, as_list, concatenated, encode, no_column
from expfam.data.series import Series, dictionary_of, labels_of, values_of
from expfam.errors import DataError, NotANumber

if TYPE_CHECKING:
    pass

# A slice for each leading axis. The first may instead be an array of the numbers of rows.
Box: TypeAlias = tuple[slice | Ints, ...]

_PLAIN_NUMBERS = {float, np.float64, type(None)}


class Data(ABC):
    """An array of any shape, a column of a frame, or a frame."""

    shape: Shape
    name: Hashable = None  # of a column
    names: tuple[Hashable, ...] | None = None  # of a frame's columns
    categories: tuple[Hashable, ...] | None = None  # the labels that the type declares, in order
    numeric = False  # whether its type is a number type
    in_place = False  # whether the kernels read it with no copy

    @abstractmethod
    def box(self, index: Box) -> Data:
        """The part that these slices of the leading axes select."""

    @abstractmethod
    def array(self) -> ArrayData:
        """The same data as one NumPy array, of their own type."""

    def numbers(self) -> Array:
        """An array that the kernels can read, with NaN for what is missing."""
        return self.array().numbers()

    def floats(self) -> Floats:
        """The numbers as float64."""
        return self.numbers().astype(np.float64, copy=False)

    def labels(self) -> Encoded:
        """The labels in row-major order."""
        return self.array().labels()

    def numbered(self) -> Encoded:
        """Like `labels`, but it may be quicker, and may list labels that do not occur."""
        return self.labels()

    def missing(self) -> Bools:
        """Which values are NaN, null or masked."""
        if self.numeric:
            is_nan: Bools = np.isnan(self.numbers())
            return is_nan
        is_absent: Bools = self.labels().codes.reshape(self.shape) == ABSENT
        return is_absent

    def column(self, position: int) -> Data:
        """The values at one place of the last axis."""
        return self.array().column(position)

    def rearranged(self, rearrange: Callable[[Array], Array]) -> Data:
        """The same values, laid out as this function lays out an array."""
        return self.array().map(rearrange)

    def prepared(self) -> Data:
        """The same data, in a form that is cheap to read again and to take rows from."""
        if self.numeric or len(self.shape) > 1:
            return self.array()
        return CodedData(self.labels(), self.categories, self.name)

    def take(self, rows: Ints) -> Data:
        """The rows with these numbers."""
        return self.box((rows,)).prepared()

    def followed_by(self, others: Sequence[Data]) -> Data:
        """A copy of these rows, and then those of the others."""
        parts = [part.prepared() for part in (self, *others)]
        numeric = all(part.numeric for part in parts)
        if numeric or len(self.shape) > 1:
            arrays = [part.array() for part in parts]
            values = np.concatenate([a.values for a in arrays], dtype=None if numeric else object)
            masks = [array.full_mask() for array in arrays]
            return ArrayData(values, np.concatenate(masks) if any(map(np.any, masks)) else None)
        encoded = [part.numbered() for part in parts]
        labels, new_codes = encode(concatenated([part.labels for part in encoded]))
        ends = np.cumsum([len(part.labels) for part in encoded])[:-1]
        pairs = zip(encoded, np.split(new_codes, ends), strict=True)
        codes = np.concatenate([part.recoded(own_codes) for part, own_codes in pairs])
        same_categories = all(part.categories == self.categories for part in others)
        categories = self.categories if same_categories else None
        return CodedData(Encoded(labels, codes), categories, self.name)


class ArrayData(Data):
    """A NumPy array, perhaps with a mask that is True where a value is missing."""

    def __init__(self, values: Array, mask: Bools | None = None) -> None:
        self.values = values
        self.mask = mask
        self.shape = values.shape
        self.numeric = values.dtype.kind in "fiub"
        self.in_place = mask is None and kernels.readable(values)

    def map(self, rearrange: Callable[[Array], Array]) -> ArrayData:
        """With the values and the mask rearranged alike."""
        mask = None if self.mask is None else rearrange(self.mask)
        return ArrayData(rearrange(self.values), mask)

    def full_mask(self) -> Bools:
        """The mask, which is all False where there is none."""
        return np.zeros(self.shape, bool) if self.mask is None else self.mask

    def box(self, index: Box) -> ArrayData:
        return self.map(lambda values: values[index])

    def array(self) -> ArrayData:
        return self

    def column(self, position: int) -> ArrayData:
        return self.map(lambda values: values[..., position])

    def labels(self) -> Encoded:
        flat = self.map(lambda values: values.reshape(-1))
        return encode(flat.values, flat.mask)

    def numbers(self) -> Array:
        if self.in_place:
            return self.values
        if self.numeric or self._holds_plain_numbers():
            floats = self.values.astype(np.float64)
            if self.mask is not None:
                np.putmask(floats, self.mask, np.nan)
            return floats
        labels, codes = self.labels()
        # The code of a missing value, -1, picks the NaN at the end.
        by_code: Floats = np.array([*map(_as_float, as_list(labels)), np.nan])
        return by_code[codes].reshape(self.shape)

    def _holds_plain_numbers(self) -> bool:
        """Whether it holds only objects that NumPy converts rightly: floats and None."""
        return self.values.dtype == object and set(map(type, self.values.flat)) <= _PLAIN_NUMBERS


class CodedData(Data):
    """A column of labels that are already numbered. Some of them may not occur."""

    def __init__(
        self, coded: Encoded, categories: tuple[Hashable, ...] | None, name: Hashable
    ) -> None:
        self.coded = coded
        self.categories = categories
        self.name = name
        self.shape = coded.codes.shape

    def box(self, index: Box) -> CodedData:
        coded = Encoded(self.coded.labels, self.coded.codes[index])
        return CodedData(coded, self.categories, self.name)

    def array(self) -> ArrayData:
        return ArrayData(*self.coded.decoded())

    def labels(self) -> Encoded:
        used, codes = encode(self.coded.codes, self.missing())
        return Encoded(self.coded.labels[used], codes)

    def numbered(self) -> Encoded:
        return self.coded

    def missing(self) -> Bools:
        missing: Bools = self.coded.codes == ABSENT
        return missing

    def prepared(self) -> Data:
        return self


def _as_float(value: object) -> float:
    if isinstance(value, Real | Decimal) and not isinstance(value, np.timedelta64):
        try:
            return float(value)
        except OverflowError:
            return np.inf
    raise NotANumber(value)


class SeriesData(Data):
    """A pandas, Polars or Arrow column that is not a plain NumPy array."""

    def __init__(self, series: Series) -> None:
        self.series = series
        self.shape = (len(series),)
        self.name = series.name
        self.dtype = series.dtype
        self.numeric = self.dtype.is_numeric() or self.dtype == nw.Boolean
        if isinstance(self.dtype, nw.Enum):
            self.categories = tuple(self.dtype.categories)

    def box(self, index: Box) -> SeriesData:
        rows = index[0]
        if isinstance(rows, slice):  # narwhals takes no NumPy integers there
            rows = slice(*rows.indices(self.shape[0])[:2])
        part = copy(self)  # so that the type and the categories are not worked out again
        part.series = self.series[rows]
        part.shape = (len(part.series),)
        return part

    def array(self) -> ArrayData:
        return ArrayData(*values_of(self.series, self.dtype))

    def labels(self) -> Encoded:
        return labels_of(self.series, self.dtype)

    def numbered(self) -> Encoded:
        return dictionary_of(self.series, self.dtype) or self.labels()


class FrameData(Data):
    """Named columns of one length, each of its own type."""

    def __init__(self, names: Sequence[Hashable], columns: Sequence[Data]) -> None:
        shapes = {column.shape for column in columns}
        if len(shapes) != 1 or len(next(iter(shapes))) != 1:
            found = {name: column.shape for name, column in zip(names, columns, strict=True)}
            advice = ". For one row, put each value in a list" * (shapes == {()})
            raise DataError(
                f"Expected columns of one length, but found {found or 'no columns'}{advice}"
            )
        self.names: tuple[Hashable, ...] = tuple(names)
        self._columns = tuple(columns)
        self.shape = (shapes.pop()[0], len(columns))
        self.numeric = all(column.numeric for column in columns)

    @property
    def columns(self) -> tuple[Data, ...]:
        """In the order of their names."""
        return self._columns

    @cached_property
    def places(self) -> dict[Hashable, int]:
        """Of each column, by its name."""
        return {name: place for place, name in enumerate(self.names)}

    def box(self, index: Box) -> FrameData:
        if len(index) == 1 and isinstance(index[0], slice):
            return FrameSlice(self, index[0])
        chosen = index[1] if len(index) > 1 else slice(None)
        assert isinstance(chosen, slice)
        return FrameData(self.names[chosen], [part.box(index[:1]) for part in self.columns[chosen]])

    def column(self, position: int) -> Data:
        return self.columns[position]

    def column_named(self, name: Hashable) -> Data:
        """One column, which must be present."""
        return self.select([name]).columns[0]

    def require_column(self, name: Hashable, option: str) -> None:
        """Raise DataError unless it has the column that this option names."""
        if name not in self.places:
            raise DataError(f"{option}=: {no_column(name, self.names)}")

    def prepared(self) -> FrameData:
        return FrameData(self.names, [column.prepared() for column in self.columns])

    def missing(self) -> Bools:
        return np.column_stack([column.missing() for column in self.columns])

    def select(self, names: Sequence[Hashable]) -> FrameData:
        """These columns, in this order."""
        for name in names:
            if name not in self.places:
                raise no_column(name, self.names)
        return FrameData(names, [self.column(self.places[name]) for name in names])

    def followed_by(self, others: Sequence[Data]) -> FrameData:
        columns = [
            column.followed_by([other.column(position) for other in others])
            for position, column in enumerate(self.columns)
        ]
        return FrameData(self.names, columns)

    def without(self, names: Sequence[Hashable]) -> FrameData:
        """The other columns. These must all be present."""
        if not names:
            return self
        taken = set(self.select(names).names)
        return self.select([name for name in self.names if name not in taken])

    def numbers(self) -> Array:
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
        masks = [part.full_mask() for part in parts]
        return ArrayData(np.stack(values).T, np.stack(masks).T)


class FrameSlice(FrameData):
    """Consecutive rows of a frame. A column is cut when it is read, since a pass may need one."""

    def __init__(self, whole: FrameData, rows: slice) -> None:
        self._whole, self._rows = whole, rows
        self._cut: dict[int, Data] = {}
        self.names, self.numeric = whole.names, whole.numeric
        self.shape = (len(range(whole.shape[0])[rows]), whole.shape[1])

    def __reduce__(self) -> tuple[object, ...]:
        return FrameData, (self.names, self.columns)  # without the other rows

    @property
    def places(self) -> dict[Hashable, int]:
        return self._whole.places

    def box(self, index: Box) -> FrameData:
        # From the columns, or slices of slices would make a chain as long as a stream.
        return FrameData(self.names, self.columns).box(index)

    @cached_property
    def columns(self) -> tuple[Data, ...]:
        return tuple(map(self.column, range(self.shape[1])))

    def column(self, position: int) -> Data:
        if position not in self._cut:
            self._cut[position] = self._whole.column(position).box((self._rows,))
        return self._cut[position]


def joined(parts: Sequence[Data]) -> Data:
    """A copy of the rows of each part in turn."""
    return parts[0].followed_by(parts[1:])
