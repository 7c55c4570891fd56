"""The labels that pandas and xarray objects carry, and rows put in the order of those labels."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from expfam._types import Array, Ints
from expfam.errors import DataError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Labelled: TypeAlias = "pd.Series | pd.DataFrame | xr.DataArray"

BY_POSITION = "To pair them by position, pass .to_numpy()"
MOST_KEYS = 64  # columns in a list, which may otherwise hold a key for each of millions of rows


def is_pandas(value: object) -> bool:
    """Whether it is a pandas series or frame. This does not import pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def is_data_array(value: object) -> bool:
    """Whether it is an xarray DataArray. This does not import xarray."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray)


def entries_of(option: Any) -> Sequence[Any]:
    """The entries of a user's option that may be one value, or a list or tuple of them."""
    return option if isinstance(option, list | tuple) else [option]


def counts_from_zero(labels: Array | pd.Index) -> bool:
    """Whether the labels are 0, 1, 2, ..., which is what pandas gives to rows that have none."""
    values = np.asarray(labels)
    return values.dtype.kind in "iu" and np.array_equal(values, np.arange(len(values)))


def axis_labels(value: Any) -> list[tuple[Hashable, ...] | None]:
    """The labels along each axis of an object; None where it has none, or only the default."""
    if is_data_array(value):
        indexes = map(value.indexes.get, value.dims)
        return [None if index is None else tuple(index.tolist()) for index in indexes]
    axes = value.axes if is_pandas(value) else []
    return [None if counts_from_zero(axis) else tuple(axis.tolist()) for axis in axes]


@dataclass(frozen=True)
class RowLabels:
    """What identifies the rows of an object."""

    dimension: Hashable  # None outside xarray
    index: pd.Index | None  # None for a dimension that has no coordinate


def row_labels(value: Any) -> RowLabels | None:
    """The labels of a pandas object or a DataArray. Other containers' rows have only positions."""
    if is_pandas(value):
        return RowLabels(None, value.index)
    if is_data_array(value) and value.ndim:
        return RowLabels(value.dims[0], value.indexes.get(value.dims[0]))
    return None


def row_index(value: object) -> pd.Index | None:
    """The index or the coordinate that labels its rows, if it has one."""
    labels = row_labels(value)
    return None if labels is None else labels.index


def labelled_keys(by: Any) -> dict[str, Any]:
    """The columns of by=, each under its name for errors, if any of them has labels."""
    if isinstance(by, Mapping):
        parts = {f"by={name!r}": column for name, column in by.items()}
    elif isinstance(by, list | tuple) and len(by) <= MOST_KEYS:
        parts = {f"key {j} of by=": column for j, column in enumerate(by)}
    else:
        parts = {"by=": by}
    return parts if any(row_labels(part) is not None for part in parts.values()) else {}


def order_of(index: pd.Index, wanted: pd.Index, name: str, leader: str) -> Ints | None:
    """Where each wanted label stands in the index; None if the two are in one order already.

    `name` and `leader` say in an error whose the index is, and whose the wanted labels are.
    """
    levels = list(index.names)
    if len(set(levels)) == len(levels) > 1 and set(levels) == set(wanted.names):
        index = index.reorder_levels(wanted.names)
    if index.equals(wanted):
        return None
    if len(index) != len(wanted):
        raise DataError(
            f"{name} has {len(index)} labels, for the {len(wanted)} of {leader}. "
            "Select the same rows in both."
        )
    if not (index.is_unique and wanted.is_unique):
        raise DataError(
            f"The labels of {name} differ from those of {leader}, and some repeat, so they cannot "
            f"be matched. Take both from one frame. {BY_POSITION}."
        )
    same_depth = index.nlevels == wanted.nlevels
    order = index.get_indexer(wanted) if same_depth else np.full(len(wanted), -1)
    if (order < 0).any():
        absent = wanted[order < 0].tolist()[0]
        raise DataError(f"{name} lacks the label {absent!r} of {leader}. {BY_POSITION}.")
    return np.asarray(order)


def taken(value: Labelled, order: Ints | None, axis: int = 0) -> Labelled:
    """A pandas object or a DataArray, in this order along one axis."""
    if order is None:
        return value
    return value.take(order, axis=axis) if is_pandas(value) else value[{value.dims[axis]: order}]


def following(value: Any, wanted: RowLabels, name: str, leader: str) -> Any:
    """The value with its rows in the order of the wanted labels, if it has labels of its own."""
    own = row_labels(value)
    if own is None:
        return value
    if None not in (own.dimension, wanted.dimension) and own.dimension != wanted.dimension:
        raise DataError(
            f"{name} lies along {own.dimension!r}, but {leader} along {wanted.dimension!r}. "
            f"Rename the dimension. {BY_POSITION}."
        )
    if own.index is None or wanted.index is None:
        return value
    return taken(value, order_of(own.index, wanted.index, name, leader))


def in_one_order(parts: Mapping[str, Any]) -> list[Any]:
    """Parts of one table, each under its name for errors, in the order of the first with labels.

    A part with no labels has only its position, which means nothing where the others disagree.
    """
    labels = {name: row_labels(part) for name, part in parts.items()}
    labelled = [(name, own) for name, own in labels.items() if own is not None]
    if len(labelled) < 2:
        return list(parts.values())
    leader, wanted = min(labelled, key=lambda pair: pair[1].index is None)
    ordered = {name: following(part, wanted, name, leader) for name, part in parts.items()}
    moved = [name for name, part in parts.items() if ordered[name] is not part]
    unlabelled = [name for name, own in labels.items() if own is None or own.index is None]
    if moved and unlabelled:
        raise DataError(
            f"{leader} and {moved[0]} have their labels in different orders, and "
            f"{unlabelled[0]} has none to say which it follows. Take them all from one frame."
        )
    return list(ordered.values())
