"""Checks the shapes of data, weights and keys, and cuts them into blocks.

The blocks depend on the input alone, never on the number of workers.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from copy import copy
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from expfam._types import Array, Codes, Shape
from expfam.data.block import Block, Position, Scratch
from expfam.data.boxes import Boxes, side_by_side
from expfam.data.columns import Data, FrameData
from expfam.data.groups import Groups, Keys
from expfam.data.limits import require_memory
from expfam.data.remedies import remedy_for_shape
from expfam.data.threads import default_workers
from expfam.data.weights import Weights
from expfam.errors import DataError, WrongShape

SCRATCH = 48 * 2**20  # bytes of copies that all the workers may hold together
COPIES = 6  # of its block, as float64, that a worker may hold at once
GROUP_BYTES = 128  # the least that a group costs while it is summed
KEY_SAMPLE = 2**16  # rows that are read to estimate the number of groups
GROUPED_CELLS = 3 * 2**20  # the most in a block that is made longer for its many groups
FEWEST_ROWS = 16  # in a block, however wide they are


def split_named(
    data: Data, by: Any, weights: Any, shared: Sequence[Hashable] = ()
) -> tuple[Data, Any, Any]:
    """Take the columns that `by` and `weights` name out of a frame, but for the `shared` ones."""
    if not isinstance(data, FrameData):
        for option, given in (("by", by), ("sample_weight", weights)):
            if isinstance(given, str):
                raise DataError(
                    f"{option}= can name a column only where the data are a frame. Pass the "
                    f"column itself, as in {option}=frame[{given!r}]."
                )
        return data, by, weights
    taken = _named_keys(data, by)
    for name in taken:
        data.require_column(name, "by")
    if taken:
        by = data.select(taken)
    if isinstance(weights, str | int):
        data.require_column(weights, "sample_weight")
        taken.append(weights)
        weights = data.column_named(weights)
    return data.without([name for name in taken if name not in shared]), by, weights


def _named_keys(data: FrameData, by: object) -> list[Hashable]:
    """The columns that by= names. There are none where it holds the keys themselves."""
    if isinstance(by, str | int):
        return [by]
    n_rows, n_columns = data.shape
    if not isinstance(by, list | tuple) or len(by) >= n_columns:
        return []
    if not all(isinstance(name, str) for name in by):
        return []
    # A string for each row is a key for each row, unless they are all the names of columns.
    return list(by) if len(by) != n_rows or set(by) <= set(data.names) else []


def checked_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """The user's axis=, as distinct numbers from 0 in ascending order."""
    try:
        return tuple(sorted(normalize_axis_tuple(axis, ndim)))
    except (TypeError, ValueError, OverflowError):
        raise DataError(
            f"axis={axis!r} does not name distinct axes of rows with {ndim} dimensions"
        ) from None


def _count_blocks(total: int, longest: int) -> int:
    """The fewest that hold the total and, if there are several, give two workers even shares."""
    count = -(-total // longest)
    return count + count % 2 if count > 1 else count


class Source:
    """Data in memory, cut into blocks of consecutive rows, with or without keys."""

    data: Data
    max_memory: float
    count: int  # of blocks
    cells: int  # in a block, roughly
    weights: Weights | None = None
    keys: Keys | None = None
    shape: Shape | None = None  # of the batch that `axis=` leaves
    scratch: Scratch | None = None  # memory that its blocks keep from pass to pass

    def __init__(
        self,
        data: Data,
        weights: Any,
        by: Any,
        cells: int,
        max_memory: float,
        drops_gaps: bool = False,
    ) -> None:
        """With `drops_gaps` the model leaves out a row that has any gap, which so needs no key."""
        self.data, self._drops_gaps = data, drops_gaps
        self.max_memory = max_memory
        n_rows, width = data.shape[0], prod(data.shape[1:]) or 1
        self.weights = None if weights is None else Weights(weights, (n_rows,), (0,))
        self.keys = None if by is None else Keys(by, n_rows)
        rows = max(FEWEST_ROWS, cells // width)
        if self.keys is not None and n_rows > rows // 8:
            # Each block pays for every group in it, so many groups need long blocks.
            sample = slice(0, KEY_SAMPLE)
            weights = None if self.weights is None else self.weights.read((sample,)).numbers()
            groups, _, _ = self._keyed(self.keys, sample, weights)
            rows = max(rows // 8, min(64 * len(groups), GROUPED_CELLS // width), FEWEST_ROWS)
        self.count = _count_blocks(n_rows, rows)
        self.cells = min(rows, n_rows) * width

    def _keyed(
        self, keys: Keys, rows: slice, weights: Array | None
    ) -> tuple[Groups, Codes, Array | None]:
        """The groups of these rows, their codes, and their weights."""
        try:
            return *keys.encode(rows, weights), weights
        except DataError:
            if not self._drops_gaps:
                raise
        is_left_out = keys.lacking(rows) & self.data.box((rows,)).missing().any(axis=1)
        weights = np.where(is_left_out, 0, 1.0 if weights is None else weights)
        return *keys.encode(rows, weights), weights

    def block(self, number: int) -> Block:
        """One of the `count` blocks, with its weights and keys checked."""
        n_rows = self.data.shape[0]
        start = number * n_rows // self.count
        rows = slice(start, (number + 1) * n_rows // self.count)
        data = self.data if self.count == 1 else self.data.box((rows,))
        weights = None if self.weights is None else self.weights.read((rows,)).numbers()
        # A bound method is the cheapest function to make, which shows in a fit of few rows.
        block = Block(data, weights, self.max_memory, start.__add__)
        if self.keys is not None:
            block.groups, block.codes, block.weights = self._keyed(self.keys, rows, weights)
            block.n_groups = len(block.groups)
            require_memory(
                GROUP_BYTES * block.n_groups,
                self.max_memory,
                f"The statistics of {block.n_groups} or more groups",
                "Fit fewer groups at a time, or raise max_memory=.",
            )
        return block

    def with_longer_blocks(self, factor: int) -> Source:
        """Of the same rows, with no keys or axes, for work that reads only some of each row."""
        longer = copy(self)
        longer.count = _count_blocks(self.count, factor)
        return longer

    def affordable(self, workers: int | None, in_place: bool) -> int:
        """The workers whose copies of their blocks stay within a fixed amount of memory."""
        workers = workers or default_workers()
        in_place &= self.data.in_place and self.keys is None and self.shape is None
        if in_place and (self.weights is None or self.weights.data.in_place):
            return workers
        return min(workers, max(2, SCRATCH // (COPIES * 8 * self.cells)))


class AxisSource(Source):
    """The rows along some axes of an array, with a group for each place on the others.

    A block is a box of places on the kept axes, and for each of them a run of the reduced ones.
    """

    def __init__(
        self, data: Data, event_ndim: int, weights: Any, axis: Any, cells: int, max_memory: float
    ) -> None:
        self.data = data
        self.max_memory = max_memory
        rows_shape = data.shape[: len(data.shape) - event_ndim]
        self.reduced = checked_axes(axis, len(rows_shape))
        self.kept = tuple(a for a in range(len(rows_shape)) if a not in self.reduced)
        self.shape = tuple(rows_shape[a] for a in self.kept)
        self.weights = None if weights is None else Weights(weights, rows_shape, self.reduced)
        self.cells = min(cells, 2**19)
        width = prod(data.shape[len(rows_shape) :]) or 1
        rows = max(FEWEST_ROWS, self.cells // width)
        run_length = max(1, rows // side_by_side(rows_shape, self.reduced))
        self.runs = Boxes(tuple(rows_shape[a] for a in self.reduced), run_length)
        n_groups = min(2**16, rows // max(1, self.runs.cells))
        self.places = Boxes(self.shape, max(1, n_groups))
        self.count = self.places.count * self.runs.count if prod(rows_shape) else 0

    def block(self, number: int) -> Block:
        kept_box, places = self.places[number // self.runs.count]
        reduced_box, run = self.runs[number % self.runs.count]
        order = self.kept + self.reduced
        slices = dict(zip(order, kept_box + reduced_box, strict=True))
        box = tuple(slices[a] for a in range(len(order)))

        def as_runs(values: Array) -> Array:
            """With one axis of rows, in which each group's are consecutive."""
            event = values.shape[len(order) :]
            values = values.transpose(*order, *range(len(order), values.ndim))
            if len(places) > 1 and not values.flags.c_contiguous:
                # Gather in the order of memory first, so that the transposition stays in cache.
                values = values.copy(order="K")
            return values.reshape(len(places) * len(run), *event)

        def position(row: int) -> Position:
            lengths = [slices[a].stop - slices[a].start for a in order]
            within = dict(zip(order, np.unravel_index(row, lengths), strict=True))
            index: Shape = tuple(slices[a].start + int(within[a]) for a in range(len(order)))
            return index[0] if len(index) == 1 else index

        data = self.data.box(box)
        if len(order) > 1 or not self.reduced:
            data = data.rearranged(as_runs)
        weights = None if self.weights is None else self.weights.read(box).map(as_runs).numbers()
        groups = Groups((np.arange(places.start, places.stop),), ("index",)) if self.shape else None
        return Block(data, weights, self.max_memory, position, len(places), None, groups)


def open_source(
    data: Data, event_ndim: int, weights: Any, by: Any, axis: Any, cells: int, max_memory: float
) -> Source:
    """Cut the data into blocks of about `cells` values. A row has the last `event_ndim` axes."""
    if axis is not None:
        if by is not None:
            raise DataError("Give by= or axis=, not both")
        return AxisSource(data, event_ndim, weights, axis, cells, max_memory)
    if len(data.shape) == event_ndim + 1 or data.shape == (0,):
        return Source(data, weights, by, cells, max_memory)
    if event_ndim == 0 and len(data.shape) == 2 and data.shape[1] == 1:
        return Source(data.column(0), weights, by, cells, max_memory)
    expected = (
        "one value a row, shape (n,)" if event_ndim == 0 else "one vector a row, shape (n, d)"
    )
    remedy = remedy_for_shape(data, event_ndim, is_keyed=by is not None)
    raise WrongShape(f"Expected {expected}, but the data have shape {data.shape}. {remedy}")
