"""A block: some rows of the data, with their weights and groups."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from expfam._build import kernels
from expfam._types import Array, Bools, Codes, Floats, Ints
from expfam.data.columns import ArrayData, CodedData, Data
from expfam.data.groups import Groups
from expfam.data.labels import Encoded
from expfam.data.limits import MAX_MEMORY

# Where a row lies in the user's data: its number, its index along several axes, or a `Place`.
Position: TypeAlias = int | tuple["Position", ...]
# A block's number. In data that come in chunks, the chunk's number and then the block's own.
Address: TypeAlias = int | tuple[int, "Address"]
# Working memory, by its purpose and the thread that uses it.
Scratch: TypeAlias = dict[tuple[str, int], Floats]

FEWEST_TO_COLLAPSE = 1024  # on fewer rows, clearing the bins costs more than it saves


@dataclass(slots=True)
class Block:
    """The rows that one thread works on at a time."""

    data: Data  # one value or one vector a row
    weights: Array | None  # numbers of any type that the kernels read
    max_memory: float
    position: Callable[[int], Position]  # of a row, in the user's data
    n_groups: int = 1
    codes: Codes | None = None  # each row's group; None where the groups are equal runs
    groups: Groups | None = None
    edges: Ints | None = None  # where each sequence starts and the last ends, if there are any
    workers: int | None = 1  # how many threads may share the work within the block
    address: Address = 0  # identifies the block, and is the same in every pass
    scratch: Scratch | None = None  # memory that its source keeps from pass to pass
    known: Codes | None = None  # each row's hidden state where the user gave it, and otherwise -1

    @classmethod
    def of_groups(
        cls, data: Data, weights: Array | None, n_groups: int, codes: Codes | None = None
    ) -> Block:
        """Rows that the package made itself, whose groups are known by their numbers."""
        groups = Groups((np.arange(n_groups),), ("index",))
        return cls(data, weights, MAX_MEMORY, int, n_groups, codes, groups)

    @property
    def n_rows(self) -> int:
        return self.data.shape[0]

    def borrow(self, name: str, size: int) -> Floats:
        """Memory that this thread will use again, since fresh pages cost as much as a pass."""
        scratch = {} if self.scratch is None else self.scratch
        key = (name, threading.get_ident())
        if len(scratch.get(key, ())) < size or not size:
            scratch[key] = np.zeros(size)
        return scratch[key][:size]

    def holding(self, data: Data) -> Block:
        """The same rows, with other data."""
        return replace(self, data=data)

    def holding_numbers(self, values: Array) -> Block:
        """The same rows, with an array as their data."""
        return replace(self, data=ArrayData(values))

    def weighing(self, weights: Array | None) -> Block:
        """The same rows, with other weights."""
        return replace(self, weights=weights)

    def part(self, rows: slice | Ints) -> Block:
        """Some of the rows, as one group. Rows chosen by an array are read as numbers."""
        weights = None if self.weights is None else self.weights[rows]
        position = self.position
        places: range | Ints
        if isinstance(rows, slice):
            data, places = self.data.box((rows,)), range(self.n_rows)[rows]
        else:
            data, places = ArrayData(self.data.numbers().take(rows, axis=0)), rows
        part = Block(data, weights, self.max_memory, lambda row: position(int(places[row])))
        part.known = None if self.known is None else self.known[rows]
        return part

    def finite_rows(self) -> Bools:
        """Which rows hold only finite numbers. A row whose sum overflows fails this quick test."""
        row_sums = np.einsum("ij->i", self.data.numbers().reshape(self.n_rows, -1))
        finite: Bools = np.isfinite(row_sums)
        return finite

    def row_codes(self) -> Codes:
        """The number of each row's group."""
        if self.codes is not None:
            return self.codes
        return np.repeat(np.arange(self.n_groups, dtype=np.int32), self.n_rows // self.n_groups)

    def row_weights(self) -> Floats:
        """A new array with the weight of each row, which is 1 where the user gave none."""
        return np.ones(self.n_rows) if self.weights is None else self.weights.astype(np.float64)

    def counted(self, rows: Bools) -> Bools:
        """The mask, less the rows that a zero weight removes."""
        return rows if self.weights is None else rows & (self.weights > 0)

    def sums(self, values: Array) -> Floats:
        """The weighted sum of each column of a matrix, with a row for each group."""
        values = values.astype(np.float64, copy=False)
        return kernels.group_sums(values, self.weights, self.codes, self.n_groups)

    def tally(self, missing: Bools, bad: Bools) -> Floats:
        """Each group's weight of usable rows, and its counts of missing and of bad ones."""
        tally = np.zeros((3, self.n_groups))
        tally[0] = self.sums(~(missing | bad)[:, None])[:, 0]
        for counts, rows in zip(tally[1:], (missing, bad), strict=True):
            if rows.any():
                counts += np.bincount(self.row_codes()[self.counted(rows)], minlength=self.n_groups)
        return tally

    def collapsed(self) -> tuple[Block, float] | None:
        """Small whole numbers or categories as one weighted row each, and the count of NaNs.

        None for any other data, and where it would not pay.
        """
        data = self.data
        if self.n_groups > 1 or self.n_rows < FEWEST_TO_COLLAPSE:
            return None
        if not (data.numeric or isinstance(data, CodedData)):
            return None
        array = ArrayData(data.coded.codes) if isinstance(data, CodedData) else data.array()
        counted = kernels.count_small(array.numbers(), self.weights)
        if counted is None:
            return None
        weights, n_missing = counted
        seen: Array = np.flatnonzero(weights)
        if isinstance(data, CodedData):
            data = CodedData(Encoded(data.coded.labels, seen), data.categories, data.name)
        else:
            data = ArrayData(seen.astype(array.values.dtype))
        return replace(self, data=data, weights=weights[seen], codes=None), n_missing
