"""A block: some rows of the data, with their weights and groups."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from expfam._build import kernels
from expfam.data.columns import ArrayData, CodedData, Data
from expfam.data.groups import Groups
from expfam.data.labels import Encoded


@dataclass(slots=True)
class Block:
    data: Data  # one value or one vector a row
    weights: np.ndarray | None
    max_memory: float
    position: Callable[[int], Any]  # of a row, in the user's data
    n_groups: int = 1
    codes: np.ndarray | None = None  # each row's group; None where the groups are equal runs
    groups: Groups | None = None
    edges: Any = None  # of its sequences, where the rows form some
    workers: int | None = 1  # that may share the work within it
    address: Any = None  # the same in every pass
    scratch: dict[Any, Any] | None = None  # memory that its source keeps from pass to pass

    @property
    def n_rows(self) -> int:
        return self.data.shape[0]

    def borrow(self, name: str, size: int) -> np.ndarray:
        """Memory that this thread will use again, since fresh pages cost as much as a pass."""
        kept, key = {} if self.scratch is None else self.scratch, (name, threading.get_ident())
        if len(kept.get(key, ())) < size or not size:
            kept[key] = np.zeros(size)
        return kept[key][:size]

    def holding(self, data: Data) -> Block:
        return replace(self, data=data)

    def part(self, rows: Any) -> Block:
        """The rows of a slice or, as numbers, those at an array of places."""
        weights, position = None if self.weights is None else self.weights[rows], self.position
        if isinstance(rows, slice):
            data, places = self.data.box((rows,)), range(self.n_rows)[rows]
        else:
            data, places = ArrayData(self.data.numbers().take(rows, axis=0)), rows
        return Block(data, weights, self.max_memory, lambda i: position(int(places[i])))

    def finite_rows(self) -> np.ndarray:
        """A quick test, which also fails a row whose sum overflows."""
        return np.isfinite(np.einsum("ij->i", self.data.numbers().reshape(self.n_rows, -1)))

    def holding_numbers(self, values: np.ndarray) -> Block:
        return replace(self, data=ArrayData(values))

    def weighing(self, weights: Any) -> Block:
        return replace(self, weights=weights)

    def row_codes(self) -> np.ndarray:
        if self.codes is not None:
            return self.codes
        return np.repeat(np.arange(self.n_groups, dtype=np.int32), self.n_rows // self.n_groups)

    def counted(self, rows: np.ndarray) -> np.ndarray:
        """The mask less the rows that a zero weight removes."""
        return rows if self.weights is None else rows & (self.weights > 0)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The weighted sum of each column of a matrix, with a row for each group."""
        values = values.astype(np.float64, copy=False)
        return kernels.group_sums(values, self.weights, self.codes, self.n_groups)

    def tally(self, missing: np.ndarray, bad: np.ndarray) -> np.ndarray:
        """Each group's weight of usable rows, and its counts of missing and of bad ones."""
        tally = np.zeros((3, self.n_groups))
        tally[0] = self.sums(~(missing | bad)[:, None])[:, 0]
        for counts, rows in zip(tally[1:], (missing, bad), strict=True):
            if rows.any():
                counts += np.bincount(self.row_codes()[self.counted(rows)], None, self.n_groups)
        return tally

    def collapsed(self) -> tuple[Block, float] | None:
        """Small whole numbers or categories as one weighted row each, and the count of NaNs."""
        # On a few rows, clearing the bins costs more than it saves.
        data = self.data
        if self.n_groups > 1 or self.n_rows < 1024:
            return None
        if not (data.numeric or isinstance(data, CodedData)):
            return None
        array = ArrayData(data.coded.codes) if isinstance(data, CodedData) else data.array()
        counted = kernels.count_small(array.numbers(), self.weights)
        if counted is None:
            return None
        weights, n_missing = counted
        seen = np.flatnonzero(weights)
        if isinstance(data, CodedData):
            data = CodedData(Encoded(data.coded.labels, seen), data.categories, data.name)
        else:
            data = ArrayData(seen.astype(array.values.dtype))
        return replace(self, data=data, weights=weights[seen], codes=None), n_missing
