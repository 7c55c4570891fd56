"""What the axes of some rows, or of a batch of models, stand for: dimensions and their labels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from expfam.data.indexed import BY_POSITION, counts_from_zero
from expfam.data.labels import ABSENT, as_list, plain, positions
from expfam.errors import DataError, needs


class Axis(NamedTuple):
    size: int
    name: Hashable = None  # of an xarray dimension
    labels: Any = None  # an array or a pandas Index: a coordinate, or a frame's columns
    levels: tuple[Hashable, ...] = ()  # the coordinates that a stacked dimension is made of

    def places_of(self, other: Axis, subset: bool) -> np.ndarray:
        """Where each place on the other axis stands on this one.

        With `subset` the other may have only some of the labels, as one region of a grid has.
        """
        unlabelled = self.labels is None or other.labels is None
        if unlabelled or not (subset or self.size == other.size):
            return np.arange(self.size)
        ours, theirs = np.asarray(self.labels), np.asarray(other.labels)
        if ours.dtype == theirs.dtype and np.array_equal(ours, theirs):
            return np.arange(self.size)
        known, asked = as_list(ours), as_list(theirs)
        places = positions(asked, known)
        where = "" if self.name is None else f" along {self.name!r}"
        if (places != ABSENT).all():
            if len(set(known)) < len(known) and known != asked:
                raise DataError(f"The labels{where} repeat, so cannot be matched. {BY_POSITION}.")
            return np.arange(self.size) if known == asked else places
        if self.name is None and (counts_from_zero(ours) or counts_from_zero(theirs)):
            return np.arange(self.size)
        unknown = asked[int(places.argmin())]
        raise DataError(f"The fit has no label {unknown!r}{where}. {BY_POSITION}.")


class Coordinate(NamedTuple):
    """One of xarray's, in a form that can be saved."""

    dims: tuple[Hashable, ...]
    values: np.ndarray
    attrs: dict[Hashable, Any]


@dataclass(frozen=True, eq=False)
class Axes:
    """For a batch, `fitted_ndim` and `kept` say how its axes lay among those of the fitted rows."""

    each: tuple[Axis, ...]
    coords: dict[Hashable, Coordinate] = field(default_factory=dict)
    fitted_ndim: int | None = None
    kept: tuple[int, ...] = ()

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> Axes:
        return cls(tuple(map(Axis, shape)))

    @property
    def shape(self) -> tuple[int, ...]:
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
        """Those of the batch that a fit along the reduced axes gives."""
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
        """With the batch's other dimensions after its own."""
        extra = [axis for axis in batch.each if axis.name not in self.names]
        names = {axis.name for axis in extra}
        coords = {n: own for n, own in batch.coords.items() if own.dims and set(own.dims) <= names}
        return Axes((*self.each, *extra), coords | self.coords)

    def places_among(self, rows: Axes) -> tuple[int, ...] | None:
        """Which axes of some rows this batch's axes are; None if it broadcasts from the end."""
        if self.named and rows.named:
            if absent := [name for name in self.names if name not in rows.names]:
                raise DataError(f"There is no dimension {absent[0]!r}, only {list(rows.names)}")
            return tuple(map(rows.names.index, self.names))
        if len(rows.each) != self.fitted_ndim:
            return None
        pairs = zip(self.each, (rows.each[a] for a in self.kept), strict=True)
        possible = all(
            theirs.size in (1, ours.size)
            or ours.size == 1
            or not (ours.labels is None or theirs.labels is None)
            for ours, theirs in pairs
        )
        return self.kept if possible else None

    def cells_for(self, rows: Axes, places: Sequence[int] | None) -> tuple[np.ndarray, ...] | None:
        """The index that lays this batch along those axes of the rows, label by label.

        None where it broadcasts against them as it is.
        """
        ndim = max(len(rows.each), len(self.each))
        theirs = (*[Axis(1)] * (ndim - len(rows.each)), *rows.each)
        trailing = tuple(range(ndim - len(self.each), ndim))
        index, in_order = [], places is None or tuple(places) == trailing
        for ours, place in zip(self.each, trailing if places is None else places, strict=True):
            if ours.labels is not None and theirs[place].labels is not None:
                found = ours.places_of(theirs[place], subset=places is not None)
                in_order = in_order and np.array_equal(found, np.arange(ours.size))
            else:
                found = None
            index.append((ours.size, found, [-1 if a == place else 1 for a in range(ndim)]))
        if in_order:
            return None
        return tuple(
            (np.arange(size) if found is None else found).reshape(shape)
            for size, found, shape in index
        )

    def cell_of(self, labels: Mapping[Hashable, Hashable]) -> tuple[int, ...]:
        """The place of one cell, from its label along each dimension."""
        if set(labels) != set(self.names):
            raise KeyError(f"Give a label along each of {list(self.names)}")
        cell = []
        for axis in self.each:
            known = range(axis.size) if axis.labels is None else as_list(axis.labels)
            if (label := plain(labels[axis.name])) not in known:
                raise KeyError(f"There is no label {label!r} along {axis.name!r}")
            cell.append(known.index(label))
        return tuple(cell)

    def labelled(self, values: Any, entries: Sequence[Hashable] | None = None) -> Any:
        """As a DataArray, if these are dimensions and the values start with them.

        Any further axes are called "entry", "entry_2" and so on, and have the labels `entries`.
        """
        if not self.named or values is None or not np.ndim(values):
            return values
        shape = np.shape(values)
        own = self.each[: len(shape)]
        if shape[: len(own)] != self.shape[: len(own)]:
            return values
        further = ["entry" + f"_{k + 1}" * bool(k) for k in range(len(shape) - len(own))]
        dims = [*(axis.name for axis in own), *further]
        coords: dict[Hashable, Any] = {
            name: tuple(each) for name, each in self.coords.items() if set(each.dims) <= set(dims)
        }
        if entries is not None and set(shape[len(own) :]) == {len(entries)}:
            coords |= {dim: (dim, np.fromiter(entries, object)) for dim in further}
        result = needs("xarray", "xarray").DataArray(values, coords, dims)
        stacked = {axis.name: list(axis.levels) for axis in own if axis.levels}
        return result.set_index(stacked) if stacked else result
