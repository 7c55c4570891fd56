"""Sufficient statistics as users see them: immutable, and added with +."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from expfam.data.axes import Axes
from expfam.data.groups import Groups, unite
from expfam.data.limits import require_memory
from expfam.errors import DataError
from expfam.summaries.base import Summary


class Fault(NamedTuple):
    """The first row that a family cannot take."""

    position: Any
    value: Any
    rule: str  # what the family needs
    column: Hashable = None
    incomplete: bool = False

    def describe(self, count: int) -> str:
        where = f"index {self.position}"
        where += "" if self.column is None else f" of column {self.column!r}"
        if count == 1:
            return f"{self.rule}, but 1 value is not: {self.value!r}, at {where}."
        if self.column is not None:
            return (
                f"{count} values are outside their columns' supports. The first, at {where}, "
                f"is {self.value!r}: {self.rule}."
            )
        return f"{self.rule}, but {count} values are not. The first, at {where}, is {self.value!r}."


class Layout(NamedTuple):
    """What two statistics must share to be added."""

    family: str
    width: int | None  # of a row, for a vector family
    columns: tuple[Hashable, ...] | None
    shape: tuple[int, ...] | None  # of the batch that axis= left
    keyed: bool
    with_spread: bool
    max_memory: float
    axes: Axes | None = None  # what those of the batch stand for


def whole_if_possible(value: Any) -> Any:
    """A total as an int where it is one, and otherwise as a float or a read-only array."""
    if np.ndim(value):
        value = value.view()
        value.flags.writeable = False
        return value
    return int(value) if abs(value) < 2**53 and value == int(value) else float(value)


class Stats:
    """What a family needs to know of some data. `a + b` are the statistics of both.

    The size does not grow with the rows, except for a NegativeBinomial's histogram.
    """

    __slots__ = ("layout", "part")

    def __init__(self, layout: Layout, part: Part | None) -> None:
        self.layout, self.part = layout, part

    @property
    def groups(self) -> np.ndarray | None:
        """The sorted keys, where the statistics were taken with `by=`."""
        groups = self.part.groups if self.part and self.layout.keyed else None
        return None if groups is None else groups.labels

    @property
    def n(self) -> Any:
        """The total weight of the rows that count."""
        return whole_if_possible(self._tally()[0])

    @property
    def n_missing(self) -> Any:
        """The count of missing entries."""
        return whole_if_possible(self._tally()[1].astype(np.int64))

    def _tally(self) -> np.ndarray:
        if self.part is None:
            return np.zeros((3, *(self.layout.shape or ())))
        return self.part.summary.tally[:, self.batch_index()]

    def batch_index(self) -> Any:
        """The index that gives the flat groups the shape of the batch."""
        if self.part is None or self.part.groups is None:
            return 0
        return np.arange(len(self.part.groups)).reshape(self.layout.shape or -1)

    def _in_order_of(self, axes: Axes | None) -> Stats:
        """With the cells of its batch matched to those of another, by their names and labels."""
        own, part = self.layout.axes, self.part
        if own is None or axes is None or part is None or own.same_as(axes):
            return self
        if sorted(own.shape) != sorted(axes.shape):
            return self
        cells = own.cells_for(axes)
        if cells is None:
            return self
        order = self.batch_index()[cells]
        layout = self.layout._replace(shape=order.shape, axes=axes)
        return Stats(layout, Part(part.summary.take(order.reshape(-1)), part.groups, part.fault))

    def __add__(self, other: Stats) -> Stats:
        if not isinstance(other, Stats):
            return NotImplemented
        other = other._in_order_of(self.layout.axes)
        ours, theirs = self.layout, other.layout
        both = self.part is not None and other.part is not None
        for differs, what in (
            (ours.family != theirs.family, f"are of {ours.family} and of {theirs.family}"),
            (ours.with_spread != theirs.with_spread, "were taken for different methods"),
            (both and ours.width != theirs.width, f"have {ours.width} and {theirs.width} columns"),
            (
                both and ours.columns and theirs.columns and ours.columns != theirs.columns,
                f"have the columns {ours.columns} and {theirs.columns}",
            ),
            (
                both and (ours.keyed, ours.shape or ()) != (theirs.keyed, theirs.shape or ()),
                "were grouped differently, through by= or axis=",
            ),
        ):
            if differs:
                raise DataError(f"Cannot add statistics that {what}")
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


@dataclass(slots=True)
class Part:
    """The result of a block, or of several merged."""

    summary: Summary
    groups: Groups | None = None
    fault: Fault | None = None

    def sorted(self) -> Part:
        if self.groups is None:
            return self
        order = self.groups.sort_order()
        if (order[1:] > order[:-1]).all():
            return self
        return Part(self.summary.take(order), self.groups.take(order), self.fault)


def merge(parts: Sequence[Part], max_memory: float) -> Part:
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
    return Part(summary, groups, next((part.fault for part in parts if part.fault), None))
