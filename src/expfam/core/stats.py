"""Sufficient statistics as users see them: immutable, and added with +."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from expfam._types import Array, Floats, Ints, Shape
from expfam.data.axes import Axes
from expfam.data.block import Position
from expfam.data.groups import Groups, unite
from expfam.data.limits import require_memory
from expfam.errors import DataError
from expfam.summaries.base import Summary


class Fault(NamedTuple):
    """The first row that a family cannot take."""

    position: Position
    value: object
    rule: str  # what the family needs
    column: Hashable = None
    incomplete: bool = False  # whether the fault is that a vector has gaps
    remedy: str = ""  # a way out that suits this value

    def describe(self, count: int) -> str:
        """The message of an error, where `count` rows are at fault in all."""
        return f"{self._complaint(count)} {self.remedy}".rstrip()

    def _complaint(self, count: int) -> str:
        where = f"index {self.position}"
        if self.column is not None:
            where += f" of column {self.column!r}"
        if count == 1:
            return f"{self.rule}, but 1 value is not: {self.value!r}, at {where}."
        # The others may be in other columns, which have other rules.
        are = "are not" if self.column is None else "are outside the support"
        return f"{self.rule}, but {count} values {are}. The first, at {where}, is {self.value!r}."


class Layout(NamedTuple):
    """What two statistics must share to be added."""

    family: str
    width: int | None  # of a row, for a vector family
    columns: tuple[Hashable, ...] | None
    shape: Shape | None  # of the batch that axis= left
    keyed: bool  # whether they were taken with by=
    with_spread: bool  # whether they hold the variance too, for the method of moments
    max_memory: float
    axes: Axes | None = None  # what those of the batch stand for

    def difference_from(self, other: Layout, have_rows: bool) -> str | None:
        """What keeps two statistics from being added. Only rows show the columns and groups."""
        if self.family != other.family:
            return f"are of {self.family} and of {other.family}"
        if self.with_spread != other.with_spread:
            return "were taken for different methods"
        if not have_rows:
            return None
        if self.width != other.width:
            return f"have {self.width} and {other.width} columns"
        if self.columns and other.columns and self.columns != other.columns:
            return f"have the columns {self.columns} and {other.columns}"
        if (self.keyed, self.shape or ()) != (other.keyed, other.shape or ()):
            return "were grouped differently, through by= or axis="
        return None


@dataclass(slots=True)
class Part:
    """The result of a block, or of several merged."""

    summary: Summary
    groups: Groups | None = None
    fault: Fault | None = None

    def sorted(self) -> Part:
        """With its groups in the order of their keys."""
        if self.groups is None:
            return self
        order = self.groups.sort_order()
        if (order[1:] > order[:-1]).all():
            return self
        return Part(self.summary.take(order), self.groups.take(order), self.fault)


def merge(parts: Sequence[Part], max_memory: float) -> Part:
    """One part for the rows of them all, in which groups with the same key are pooled."""
    summaries = [part.summary for part in parts]
    require_memory(
        sum(summary.nbytes for summary in summaries),
        max_memory,
        "Merging the statistics",
        "Raise max_memory=" + (", or fit fewer groups at a time." if parts[0].groups else "."),
    )
    summary = summaries[0].join(summaries, max_memory)
    groups, codes = None, np.zeros(len(parts), np.int32)
    if parts[0].groups is not None:
        groups, codes = unite([part.groups for part in parts if part.groups is not None])
    n_groups = 1 if groups is None else len(groups)
    if n_groups < len(codes):
        summary = summary.pool(codes, n_groups)
    elif groups is not None:
        groups = groups.take(codes)
    first_fault = next((part.fault for part in parts if part.fault), None)
    return Part(summary, groups, first_fault)


def whole_if_possible(value: Array) -> Array | float:
    """A total as an int where it is one, and otherwise as a float or a read-only array."""
    if np.ndim(value):
        value = value.view()
        value.flags.writeable = False
        return value
    total = float(value)
    return int(total) if abs(total) < 2**53 and total.is_integer() else total


class Stats:
    """What a family needs to know of some data: the sufficient statistics of `model.stats(data)`.

    `fit` takes them in place of the data, and `a + b` are the statistics of both. They are
    immutable, and can be pickled or saved. The size does not grow with the rows, except for a
    NegativeBinomial's histogram.

    Attributes
    ----------
    n : int, float or array
        The total weight of the rows that count.
    n_missing : int or array
        The count of missing entries.
    groups : array or None
        The sorted keys, where the statistics were taken with `by=`.

    Examples
    --------
    >>> monday, tuesday = ef.Poisson().stats([1, 2]), ef.Poisson().stats([6])
    >>> monday + tuesday
    <Stats of Poisson: n=3>
    >>> ef.Poisson().fit(sum([monday, tuesday])).model
    Poisson(rate=3.0)
    """

    __slots__ = ("layout", "part")

    def __init__(self, layout: Layout, part: Part | None) -> None:
        self.layout = layout
        self.part = part  # None where there were no rows

    @property
    def groups(self) -> Array | None:
        """The sorted keys, where the statistics were taken with `by=`.

        Examples
        --------
        >>> ef.Poisson().stats([1, 2, 6], by=["b", "a", "b"]).groups.tolist()
        ['a', 'b']
        """
        groups = self.part.groups if self.part and self.layout.keyed else None
        return None if groups is None else groups.labels

    @property
    def n(self) -> Array | float:
        """The total weight of the rows that count.

        Examples
        --------
        >>> ef.Poisson().stats([1, 2, np.nan]).n
        2
        """
        return whole_if_possible(self._tally()[0])

    @property
    def n_missing(self) -> Array | float:
        """The count of missing entries.

        Examples
        --------
        >>> ef.Poisson().stats([1, 2, np.nan]).n_missing
        1
        """
        return whole_if_possible(self._tally()[1].astype(np.int64))

    def _tally(self) -> Floats:
        if self.part is None:
            return np.zeros((3, *(self.layout.shape or ())))
        return self.part.summary.tally[:, self.batch_index()]

    def batch_index(self) -> Ints | int:
        """The index that gives the flat groups the shape of the batch."""
        if self.part is None or self.part.groups is None:
            return 0
        return np.arange(len(self.part.groups)).reshape(self.layout.shape or -1)

    def in_order_of(self, axes: Axes | None) -> Stats:
        """With the cells of its batch matched to those of another, by their names and labels."""
        own, part = self.layout.axes, self.part
        if own is None or axes is None or part is None or own.same_as(axes):
            return self
        if sorted(own.shape) != sorted(axes.shape):
            return self
        cells = own.cells_for(axes)
        if cells is None:
            return self
        order = np.asarray(self.batch_index())[cells]
        layout = self.layout._replace(shape=order.shape, axes=axes)
        return Stats(layout, Part(part.summary.take(order.reshape(-1)), part.groups, part.fault))

    def __add__(self, other: Stats) -> Stats:
        if not isinstance(other, Stats):
            return NotImplemented
        other = other.in_order_of(self.layout.axes)
        ours, theirs = self.layout, other.layout
        have_rows = self.part is not None and other.part is not None
        if difference := ours.difference_from(theirs, have_rows):
            raise DataError(f"Cannot add statistics that {difference}")
        if self.part is None or other.part is None:
            return other if self.part is None else self
        layout = ours._replace(
            columns=ours.columns or theirs.columns,
            axes=ours.axes or theirs.axes,
            max_memory=max(ours.max_memory, theirs.max_memory),
        )
        with np.errstate(all="ignore"):
            return Stats(layout, merge([self.part, other.part], layout.max_memory).sorted())

    def __radd__(self, other: object) -> Stats:
        # So that sum() works.
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        batch = np.shape(self.n)
        size = f"batch of shape {batch}, " if batch else ""
        return f"<Stats of {self.layout.family}: {size}n={np.sum(self.n):.15g}>"
