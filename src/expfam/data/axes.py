"""What the axes of some rows, or of a batch of models, stand for: dimensions and their labels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Array, Ints, Shape
from expfam.data.indexed import BY_POSITION, counts_from_zero
from expfam.data.labels import ABSENT, as_list, plain, positions
from expfam.errors import DataError, needs

if TYPE_CHECKING:
    import pandas as pd

Cells: TypeAlias = tuple[Ints, ...]  # an index into a batch, with an array for each of its axes


class Axis(NamedTuple):
    """One axis: its length, and its name and labels if it has any."""

    size: int
    name: Hashable = None  # of an xarray dimension
    labels: Array | pd.Index | None = None  # a coordinate, or a frame's columns
    levels: tuple[Hashable, ...] = ()  # the coordinates that a stacked dimension is made of

    def holds(self, other: Axis) -> bool:
        """Whether it has every label of the other."""
        if self.labels is None or other.labels is None:
            return False
        return set(as_list(np.asarray(other.labels))) <= set(as_list(np.asarray(self.labels)))

    def places_of(self, labels: Array | pd.Index) -> Array:
        """Where each of these labels stands on this axis."""
        ours, theirs = np.asarray(self.labels), np.asarray(labels)
        if ours.dtype == theirs.dtype and np.array_equal(ours, theirs):
            return np.arange(self.size)
        known, asked = as_list(ours), as_list(theirs)
        if known == asked or (self.name is None and _only_counted(ours, theirs)):
            return np.arange(self.size)
        places = positions(asked, known)
        where = "" if self.name is None else f" along {self.name!r}"
        if (places == ABSENT).any():
            unknown = asked[int(places.argmin())]
            raise DataError(f"The model has no label {unknown!r}{where}. {BY_POSITION}.")
        if len(set(known)) < len(known):
            raise DataError(f"The labels{where} repeat, so cannot be matched. {BY_POSITION}.")
        return places


def _only_counted(first: Array, second: Array) -> bool:
    """Whether one side has names where the other has pandas' default, which then says nothing."""
    pairs = (first, second), (second, first)
    return any(counts_from_zero(one) and other.dtype.kind not in "iuf" for one, other in pairs)


class Coordinate(NamedTuple):
    """An xarray coordinate, in a form that can be saved."""

    dims: tuple[Hashable, ...]
    values: Array
    attrs: dict[Hashable, object]


@dataclass(frozen=True, eq=False)
class Axes:
    """The axes of some rows, or of a batch of models.

    A batch that came from a fit remembers how many axes the fitted rows had, in `fitted_ndim`,
    and which of them became its own, in `kept`.
    """

    each: tuple[Axis, ...]
    coords: dict[Hashable, Coordinate] = field(default_factory=dict)
    fitted_ndim: int | None = None
    kept: tuple[int, ...] = ()

    @classmethod
    def of_shape(cls, shape: Shape) -> Axes:
        """Axes with no names or labels."""
        return cls(tuple(map(Axis, shape)))

    @classmethod
    def of_labels(cls, labels: Array | pd.Index) -> Axes:
        """One axis, with no name."""
        return cls((Axis(len(labels), None, labels),))

    @property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self.each)

    @property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(axis.name for axis in self.each)

    @property
    def named(self) -> bool:
        """Whether they are the dimensions of a DataArray."""
        return bool(self.each) and self.each[0].name is not None

    def same_as(self, other: Axes) -> bool:
        """Whether no name or label tells them apart."""
        if self.shape != other.shape or (self.named and other.named and self.names != other.names):
            return False
        pairs = zip(self.each, other.each, strict=True)
        return all(
            a.labels is None or b.labels is None or as_list(a.labels) == as_list(b.labels)
            for a, b in pairs
        )

    def left_by(self, reduced: tuple[int, ...]) -> Axes:
        """The axes of the batch that a fit along the reduced axes gives, with copied labels."""
        kept = tuple(a for a in range(len(self.each)) if a not in reduced)
        each = [self.each[a] for a in kept]
        copied = [a if a.labels is None else a._replace(labels=np.array(a.labels)) for a in each]
        names = {axis.name for axis in each}
        coords = {
            name: own._replace(values=np.array(own.values))
            for name, own in self.coords.items()
            if set(own.dims) <= names
        }
        return Axes(tuple(copied), coords, len(self.each), kept)

    def joined_by(self, batch: Axes) -> Axes:
        """These axes, then the batch's dimensions that are no dimension or coordinate here."""
        extra = [axis for axis in batch.each if axis.name not in (*self.names, *self.coords)]
        names = {axis.name for axis in extra}
        coords = {
            name: coord
            for name, coord in batch.coords.items()
            if coord.dims and set(coord.dims) <= names
        }
        return Axes((*self.each, *extra), coords | self.coords)

    def fitted_places(self, rows: Axes) -> tuple[int, ...] | None:
        """Its axes among those of some rows, if they are laid out as the fitted ones were."""
        if len(rows.each) != self.fitted_ndim:
            return None
        for ours, place in zip(self.each, self.kept, strict=True):
            theirs = rows.each[place]
            broadcasts = 1 in (ours.size, theirs.size) or ours.size == theirs.size
            if not (broadcasts or ours.holds(theirs)):
                return None
        return self.kept

    def cells_for(self, rows: Axes, places: Sequence[int] | None = None) -> Cells | None:
        """The index that lays this batch along some rows; None if it broadcasts as it is.

        Dimensions go by name. Other axes go to these places, or else to the last ones.
        """
        if self.named and rows.named and places is None:
            return tuple(_cells_along(rows, axis) for axis in self.each)
        ndim = max(len(rows.each), len(self.each))
        padded = (*[Axis(1)] * (ndim - len(rows.each)), *rows.each)
        last = tuple(range(ndim - len(self.each), ndim))
        cells = []
        moved = places is not None and tuple(places) != last
        for ours, place in zip(self.each, last if places is None else places, strict=True):
            theirs, found = padded[place], np.arange(ours.size)
            labelled = ours.labels is not None and theirs.labels is not None
            # Only an axis that is known to be this one may have just some of its labels.
            if labelled and (places is not None or theirs.size == ours.size):
                found = ours.places_of(theirs.labels)
                moved = moved or not np.array_equal(found, np.arange(ours.size))
            cells.append(found.reshape([-1 if a == place else 1 for a in range(ndim)]))
        return tuple(cells) if moved else None

    def cell_of(self, labels: Mapping[Hashable, Hashable]) -> tuple[int, ...]:
        """The place of one cell, from its label along each dimension."""
        if set(labels) != set(self.names):
            raise KeyError(f"Give a label along each of {list(self.names)}")
        cell = []
        for axis in self.each:
            known: Sequence[Hashable] = (
                range(axis.size) if axis.labels is None else as_list(axis.labels)
            )
            if (label := plain(labels[axis.name])) not in known:
                raise KeyError(f"There is no label {label!r} along {axis.name!r}")
            cell.append(known.index(label))
        return tuple(cell)

    def labelled(self, values: ArrayLike | None, entries: Sequence[Hashable] | None = None) -> Any:
        """As a DataArray, if these are dimensions and the values start with them.

        Any further axes are called "entry", "entry_2" and so on, and have the labels `entries`.
        """
        if not self.named or values is None or not np.ndim(values):
            return values
        shape = np.shape(values)
        own = self.each[: len(shape)]
        if shape[: len(own)] != self.shape[: len(own)]:
            return values
        further = [f"entry_{k + 1}" if k else "entry" for k in range(len(shape) - len(own))]
        dims = [*(axis.name for axis in own), *further]
        coords: dict[Hashable, tuple[object, ...]] = {
            name: tuple(each) for name, each in self.coords.items() if set(each.dims) <= set(dims)
        }
        if entries is not None and set(shape[len(own) :]) == {len(entries)}:
            coords |= {dim: (dim, np.fromiter(entries, object)) for dim in further}
        result = needs("xarray", "xarray").DataArray(values, coords, dims)
        stacked = {axis.name: list(axis.levels) for axis in own if axis.levels}
        return result.set_index(stacked) if stacked else result


def _cells_along(rows: Axes, axis: Axis) -> Ints:
    """The place of the rows on one of a batch's dimensions, shaped to broadcast over them."""
    if axis.name in rows.names:
        dims: tuple[Hashable, ...] = (axis.name,)
        labels = rows.each[rows.names.index(axis.name)].labels
    elif axis.name in rows.coords and axis.labels is not None:
        # After data.sel(lat=20), or a selection of stations, the dimension is a coordinate.
        coord = rows.coords[axis.name]
        dims = tuple(dim for dim in rows.names if dim in coord.dims)
        labels = coord.values.transpose([coord.dims.index(dim) for dim in dims]).reshape(-1)
    else:
        raise DataError(f"There is no dimension {axis.name!r}, only {list(rows.names)}")
    if labels is None or axis.labels is None:
        return np.arange(axis.size).reshape([-1 if name in dims else 1 for name in rows.names])
    shape = [own.size if own.name in dims else 1 for own in rows.each]
    return axis.places_of(labels).reshape(shape)
