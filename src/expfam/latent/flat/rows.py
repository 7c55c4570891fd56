"""Rows in the terms of the compiled E-step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Array, Bools, Floats
from expfam.core.components import FlatLabels
from expfam.data.block import Block
from expfam.data.columns import ArrayData, Box, Data
from expfam.latent.scales import column_of, numbers_in

LARGEST_NUMBER = 1e100  # so that sums of squares stay in float64
LARGEST_COUNT = 1e5  # beyond which x log(rate) - log(x!) cancels too many digits


class NotFlat(Exception):
    """These rows need the general path, which also says what is wrong with any that are bad."""


class FlatData(Data):
    """As the kernel's `FlatRows` describes them. The arrays have a row for each."""

    def __init__(
        self, numbers: Array, has_gaps: bool, lines: Array, counts: Floats, base: Floats | None
    ) -> None:
        self.gaussian, self.has_gaps, self.lines = numbers, has_gaps, lines
        self.counts, self.base = counts, base
        self.shape = (len(numbers), numbers.shape[1] + lines.shape[1])

    def box(self, index: Box) -> FlatData:
        rows, base = index[0], self.base
        base = None if base is None else base[rows]
        return FlatData(
            self.gaussian[rows], self.has_gaps, self.lines[rows], self.counts[rows], base
        )

    def array(self) -> ArrayData:
        return ArrayData(np.hstack([self.gaussian, self.lines]))


def kernel_rows(block: Block) -> kernels.FlatRows:
    """Of a block that has been encoded."""
    data = block.data
    assert isinstance(data, FlatData)
    edges = None if block.edges is None else block.edges.astype(np.int64)
    return kernels.FlatRows(
        data.gaussian,
        data.has_gaps,
        data.lines,
        data.counts,
        data.base,
        block.weights,
        block.known,
        edges,
    )


class Encoded(NamedTuple):
    """A block of `FlatData`, and what its rows were found to hold."""

    block: Block
    census: Floats  # the three of a tally, and then how many cells each column has


class LabelColumns(NamedTuple):
    """Columns with the same labels, which are read together."""

    family: FlatLabels
    places: list[int]  # among the columns of the data
    lookups: list[int]  # and among those that look up a line
    first_lines: Array


@dataclass(frozen=True)
class Encoder:
    """Knows which columns are of which kind."""

    width: int
    gaussian: list[int]
    counted: list[int]
    labelled: Sequence[LabelColumns]
    n_labels: int  # in all the columns
    allows_gaps: bool  # in some of a row's Gaussian columns, and not only in all
    in_sequences: bool

    @property
    def _blank_line(self) -> int:
        return self.n_labels + len(self.counted)

    @property
    def _line_type(self) -> np.dtype[np.uint16 | np.uint32]:
        return np.dtype(np.uint16 if self._blank_line < 2**16 else np.uint32)

    def bytes_per_row(self, data: Data) -> int:
        """What an encoded row adds to the memory of the data."""
        n_lookups = self.width - len(self.gaussian)
        copied = 0 if data.in_place and not n_lookups else len(self.gaussian)
        return n_lookups * self._line_type.itemsize + 8 * (copied + 2 * len(self.counted))

    def encoded(self, block: Block) -> Encoded:
        """NotFlat if any value is outside its support, or beyond what the kernels can sum."""
        data, n_rows = block.data, block.n_rows
        if prod(data.shape[1:]) != self.width:
            raise NotFlat
        gaps = _Gaps(n_rows, self.width)
        numbers = self._gaussian(data, gaps)
        has_gaps = gaps.found is not None
        lines = np.empty((n_rows, self.width - len(self.gaussian)), self._line_type)
        for columns in self.labelled:
            self._write_lines(data, columns, lines, gaps)
        counts, base = np.zeros((n_rows, 0)), None
        if self.counted:
            counts = self._counts(data, lines[:, -len(self.counted) :], gaps)
            base = -_log_factorials(counts).sum(axis=1)
        block = block.holding(FlatData(numbers, has_gaps, lines, counts, base))
        return self._with_census(block, gaps.found)

    def _gaussian(self, data: Data, gaps: _Gaps) -> Array:
        if len(self.gaussian) == self.width:
            numbers = data.numbers().reshape(data.shape[0], -1)
        else:
            numbers = numbers_in(data, self.gaussian).T
        if numbers.size and not _is_moderate(numbers.min(), numbers.max()):
            is_missing = np.isnan(numbers)
            ends = (
                np.fmin.reduce(numbers, None, initial=0),
                np.fmax.reduce(numbers, None, initial=0),
            )
            is_whole_rows = (is_missing == is_missing[:, :1]).all()
            if not ((self.allows_gaps or is_whole_rows) and _is_moderate(*ends)):
                raise NotFlat
            gaps.mark(self.gaussian, is_missing)
        return numbers

    def _write_lines(self, data: Data, columns: LabelColumns, lines: Array, gaps: _Gaps) -> None:
        family, places, lookups, first_lines = columns
        parts: list[tuple[Data, slice]]
        if len(places) == self.width and isinstance(data, ArrayData):
            parts = [(data, slice(None))]
        else:
            parts = [(column_of(data, j), slice(i, i + 1)) for i, j in enumerate(places)]
        for part, own in parts:
            found = family.label_places(part)
            codes, is_inside, is_missing = (each.reshape(len(lines), -1) for each in found)
            own_lines = np.add(
                codes, first_lines[own].astype(lines.dtype), dtype=lines.dtype, casting="unsafe"
            )
            if not is_inside.all():
                if not (is_inside | is_missing).all():
                    raise NotFlat
                own_lines[is_missing] = self._blank_line
                gaps.mark(places[own], is_missing)
            lines[:, slice(None) if own_lines.shape == lines.shape else lookups[own]] = own_lines

    def _counts(self, data: Data, lines: Array, gaps: _Gaps) -> Floats:
        counts = np.ascontiguousarray(numbers_in(data, self.counted).T)
        lines[:] = self.n_labels + np.arange(len(self.counted))
        if (is_missing := np.isnan(counts)).any():
            counts[is_missing], lines[is_missing] = 0, self._blank_line
            gaps.mark(self.counted, is_missing)
        if not kernels.all_within(counts.reshape(-1), (0, LARGEST_COUNT, True)):
            raise NotFlat
        return counts

    def _with_census(self, block: Block, gaps: Bools | None) -> Encoded:
        weights, census = block.weights, np.zeros(3 + self.width)
        if gaps is None:
            census[0] = block.n_rows if weights is None else weights.sum(dtype=np.float64)
            census[3:] = census[0] > 0
            return Encoded(block, census)
        is_counted = block.counted(np.ones(block.n_rows, bool))
        own_weights = np.where(gaps.all(axis=1), 0.0, 1.0 if weights is None else weights)
        census[0], census[1] = own_weights.sum(), gaps[is_counted].sum()
        census[3:] = (~gaps[is_counted]).sum(axis=0)
        # In a sequence, a row with nothing in it is still a step.
        return Encoded(block if self.in_sequences else block.weighing(own_weights), census)

    def collapsed(self, block: Block) -> Block:
        """An encoded block with equal rows as one, where they are discrete and many are equal."""
        data = block.data
        assert isinstance(data, FlatData)
        if self.gaussian or self.in_sequences or self.width > 64:
            return block
        columns = [*data.lines.T, *data.counts.T, *([] if block.known is None else [block.known])]
        keys, n_keys = np.zeros(block.n_rows, np.int64), 1
        for column in columns:
            digits = column.astype(np.int64) - int(column.min())
            radix = int(digits.max()) + 1
            keys, n_keys = keys * radix + digits, n_keys * radix
            if n_keys >= 2**62:
                return block
        if n_keys > block.n_rows:
            keys = np.unique(keys, return_inverse=True)[1]
        row_of_key = np.full(keys.max() + 1, -1)
        row_of_key[keys] = np.arange(block.n_rows)
        rows = row_of_key[row_of_key >= 0]
        if len(rows) > 0.7 * block.n_rows:
            return block
        weights = np.bincount(keys, block.weights)[row_of_key >= 0].astype(np.float64)
        known = None if block.known is None else block.known[rows]
        return replace(block, data=data.box((rows,)), weights=weights, known=known)


class _Gaps:
    """Which cells are missing, with no memory spent until one is."""

    def __init__(self, n_rows: int, width: int) -> None:
        self._shape = n_rows, width
        self.found: Bools | None = None

    def mark(self, columns: Sequence[int], is_missing: Bools) -> None:
        if self.found is None:
            self.found = np.zeros(self._shape, bool)
        self.found[:, columns] = is_missing


def _log_factorials(counts: Floats) -> Floats:
    """From a table, where most of the counts come again."""
    if (greatest := int(counts.max())) > counts.size:
        return special.gammaln(counts + 1)
    return special.gammaln(np.arange(greatest + 1) + 1.0).take(counts.astype(np.intp))


def _is_moderate(least: float, greatest: float) -> bool:
    return float(least) > -LARGEST_NUMBER and float(greatest) < LARGEST_NUMBER
