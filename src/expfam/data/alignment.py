"""Lines up the data with whatever comes beside them, before anything is read by position.

Keys, weights and lengths are matched to the rows by a pandas index or an xarray dimension. After
that, the rest of the package needs only positions.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from expfam._types import Array
from expfam.data import data_arrays
from expfam.data.axes import Axes, Axis
from expfam.data.columns import Data
from expfam.data.containers import is_chunked, lined_up_columns
from expfam.data.indexed import (
    BY_POSITION,
    MOST_KEYS,
    RowLabels,
    counts_from_zero,
    entries_of,
    following,
    in_one_order,
    is_data_array,
    is_pandas,
    labelled_keys,
    order_of,
    row_labels,
    taken,
)
from expfam.data.labels import narrowed, no_column, object_array
from expfam.data.partly_known import given_ends
from expfam.data.sequence_keys import lined_up_sequences
from expfam.data.source import checked_axes
from expfam.data.streams import is_query, stream
from expfam.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(slots=True)
class Given:
    """The data of one call, and its options that say something of each row."""

    data: Any
    by: Any = None
    sample_weight: Any = None
    axis: Any = None
    lengths: Any = None
    labels: Any = None  # the hidden states that are known
    ends: dict[str, Any] = field(default_factory=dict)  # those given of event, upper and entry
    axes: Axes | None = None  # of the rows, where the container labels them
    columns: tuple[Hashable, ...] | None = None  # of a row, where a DataArray labels them

    @classmethod
    def of_chunk(cls, data: object, axis: object, beside: Mapping[str, object]) -> Given:
        """From a chunk's own part of each option."""
        by, weights, lengths = map(beside.get, ("by", "sample_weight", "lengths"))
        return cls(data, by, weights, axis, lengths, ends=given_ends(beside))

    def numbers_beside(self) -> dict[str, Any]:
        """The options that hold a number for each row, by their names."""
        weights = {} if self.sample_weight is None else {"sample_weight": self.sample_weight}
        return weights | self.ends

    def replace(self, name: str, option: object) -> None:
        """Change one of those, or the labels."""
        if name in self.ends:
            self.ends = self.ends | {name: option}
        else:
            setattr(self, name, option)

    def axes_of(self, data: Data, event_ndim: int) -> Axes:
        """The axes of the rows, once the data have been read."""
        shape = data.shape[: len(data.shape) - event_ndim]
        if self.axes is not None and self.axes.named:
            return self.axes
        each = [Axis(size) for size in shape]
        if self.axes is not None and self.axes.shape[:1] == shape[:1]:
            each[0] = self.axes.each[0]
        if data.names is not None and len(shape) == 2:
            each[1] = Axis(shape[1], None, narrowed(object_array(data.names)))
        return Axes(tuple(each))


def line_up(
    given: Given, event_ndim: int, columns: Sequence[Hashable] | None, in_sequences: bool = False
) -> Given:
    """The same call, in which everything that has labels is in the order of the data's rows.

    `event_ndim` is the number of axes in one row, and `columns` are those that the model names.
    """
    data = given.data
    has_options = not (
        given.by is None
        and given.sample_weight is None
        and given.lengths is None
        and given.labels is None
        and not given.ends
    )
    if type(data) is np.ndarray and not has_options:
        return given
    if given.axis is not None and hasattr(data, "data_vars"):
        raise DataError(f"axis= needs one variable of a Dataset: pick from {list(data.data_vars)}")
    if is_query(data):
        given.data = stream(data)
    elif isinstance(data, Mapping):
        given.data = _dict_in_one_order(given, in_sequences)
    elif is_pandas(data) and data.ndim == event_ndim == 1 and columns:
        given.data = _one_row(data, columns)
    if in_sequences:
        given.lengths, given.sample_weight = lined_up_sequences(
            given.data, given.lengths, given.sample_weight
        )
    if is_data_array(data):
        return _from_data_array(given, event_ndim, columns, in_sequences)
    wanted = _labels_of_rows(given.data)
    if wanted is not None and wanted.index is not None:
        given.axes = Axes.of_labels(wanted.index)
    if has_options and not in_sequences:
        _line_up_rows(given, wanted, event_ndim)
    return given


def _labels_of_rows(data: object) -> RowLabels | None:
    """For a dict, the labels of the first column that has any, and by preference an index."""
    if not isinstance(data, Mapping):
        return row_labels(data)
    found = [own for own in map(row_labels, data.values()) if own is not None]
    return min(found, key=lambda own: own.index is None, default=None)


def _dict_in_one_order(given: Given, in_sequences: bool) -> dict[Hashable, Any]:
    """A dict of columns, lined up. If any moved, the options must say which order they follow."""
    ordered = lined_up_columns(given.data)
    moved = [name for name, column in ordered.items() if column is not given.data[name]]
    if not moved or is_data_array(given.data[moved[0]]):
        return ordered
    if in_sequences:
        return ordered
    keys = labelled_keys(given.by).values() or [given.by]
    for option in (*keys, *given.numbers_beside().values(), given.labels):
        entries = entries_of(option)[:MOST_KEYS]
        names_columns = all(isinstance(name, Hashable) and name in ordered for name in entries)
        is_of_rows = not (option is None or isinstance(option, float))
        if is_of_rows and row_labels(option) is None and not names_columns:
            raise DataError(
                f"Column {moved[0]!r} has its labels in another order than the first, and by= or "
                "sample_weight= has none to say which it follows. Take them all from one frame."
            )
    return ordered


def _one_row(row: pd.Series, columns: Sequence[Hashable]) -> Array:
    """A pandas series, as a row whose index names its columns."""
    absent = [name for name in columns if name not in row.index]
    if not absent:
        return np.asarray(row[list(columns)])
    if counts_from_zero(row.index):
        return np.asarray(row)
    raise DataError(
        f"A series is read as one row, and this row has no column {absent[0]!r}, only "
        f"{row.index[:20].tolist()}. For one row of a frame, pass frame.iloc[[i]]."
    )


def _line_up_rows(given: Given, wanted: RowLabels | None, event_ndim: int) -> None:
    """Put the options of each row in the order of the wanted labels, or else in one order."""
    parts = labelled_keys(given.by)
    n_keys = len(parts)
    is_of_cells = is_pandas(given.data) and given.axis is not None and not event_ndim
    for name, option in given.numbers_beside().items():
        if is_of_cells and is_pandas(option):
            given.replace(name, _along_frame(f"{name}=", option, given.data, given.axis))
        elif row_labels(option) is not None:
            parts[f"{name}="] = option
    if row_labels(given.labels) is not None:
        parts["labels="] = given.labels
    if wanted is not None:
        ordered = [following(part, wanted, name, "the data") for name, part in parts.items()]
    else:
        ordered = in_one_order({"the data": given.data, **parts})[1:]
    for name in reversed(list(parts)[n_keys:]):
        given.replace(name.removesuffix("="), ordered.pop())
    if n_keys and isinstance(given.by, Mapping):
        given.by = dict(zip(given.by, ordered, strict=True))
    elif n_keys:
        given.by = ordered if isinstance(given.by, list | tuple) else ordered[0]


def _along_frame(
    name: str, option: pd.Series | pd.DataFrame, frame: pd.Series | pd.DataFrame, axis: object
) -> pd.Series | pd.DataFrame:
    """A number for each cell of a pandas object, or for each place on the axis that is fitted."""
    places = range(frame.ndim) if option.ndim == frame.ndim else checked_axes(axis, frame.ndim)
    for own, place in zip(range(option.ndim), places, strict=False):
        if option.shape[own] > 1 or option.ndim == 1:
            order = order_of(option.axes[own], frame.axes[place], name, "the data")
            option = taken(option, order, own)
    return option


def _from_data_array(
    given: Given, event_ndim: int, columns: Sequence[Hashable] | None, in_sequences: bool
) -> Given:
    """Replace a DataArray by its plain array, and the names of its dimensions by numbers."""
    array = given.data
    reduced = [] if given.axis is None else data_arrays.named_dimensions(array, given.axis)
    if event_ndim:
        array = data_arrays.with_columns_last(array, reduced, columns)
        given.columns = data_arrays.column_labels(array)
    given.axes = rows = data_arrays.axes_of(array, max(array.ndim - event_ndim, 0))
    given.data = array.data
    if reduced:
        given.axis = tuple(
            array.dims.index(a) if a in reduced else a for a in entries_of(given.axis)
        )
    if rows.each and not in_sequences:
        given.by = data_arrays.coordinate(array, given.by)
        for name, option in (given.numbers_beside() | {"labels": given.labels}).items():
            if isinstance(option, str):
                given.replace(name, data_arrays.coordinate(array, option))
        _line_up_dimensions(given, rows, event_ndim)
    return given


def _line_up_dimensions(given: Given, rows: Axes, event_ndim: int) -> None:
    """Put the keys, the weights and the like in the order of a DataArray's rows."""
    wanted = RowLabels(rows.names[0], rows.each[0].labels)
    for name, option in given.numbers_beside().items() if given.axis is not None else ():
        if is_data_array(option):
            spread = data_arrays.spread_along(option, rows, f"{name}=")
            given.replace(name, spread if is_chunked(given.data) else np.asarray(spread))
        elif is_pandas(option):
            reduced = checked_axes(given.axis, len(rows.each))
            if len(reduced) > 1 or option.ndim > 1:
                raise DataError(f"Give {name}= as a DataArray, like the data. {BY_POSITION}.")
            wanted = RowLabels(None, rows.each[reduced[0]].labels)
    _line_up_rows(given, wanted, event_ndim)


def rows_first(given: Given) -> None:
    """Data in chunks are read along their first axis, so put a fitted dimension there."""
    if not is_chunked(given.data) or not (given.axes and given.axes.named):
        return
    shape = given.axes.shape
    first, *others = checked_axes(given.axis, len(shape)) or (0,)
    for name, option in given.numbers_beside().items():
        if np.ndim(option) == len(shape):
            option = np.moveaxis(option, first, 0)
            given.replace(name, np.broadcast_to(option, (shape[first], *np.shape(option)[1:])))
    given.data, given.axis = np.moveaxis(given.data, first, 0), (0, *others)


def with_columns(given: Given, wanted: Sequence[Hashable] | None) -> Any:
    """The data, with the columns of a DataArray matched by label to those that a model names."""
    data, labels = given.data, given.columns
    if labels is None or wanted is None:
        return data
    if data.ndim == 2 and not is_chunked(data):
        return dict(zip(labels, data.T, strict=True))
    if absent := [name for name in wanted if name not in labels]:
        raise no_column(absent[0], labels)
    return data[..., [labels.index(name) for name in wanted]]
