"""A mean, and the gap mean(f(x)) - f(mean(x)) for one of the kernels' convex functions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from expfam._build import kernels
from expfam._types import Array, AxisIndex, Bools, Codes, Floats
from expfam.data.block import Block
from expfam.data.support import Support
from expfam.summaries.base import Summary, shift_for_weights

Gap = kernels.Gap
EVERY_ROW = (slice(None),)


def _summed(
    kind: int,
    values: Array,
    weights: Array | None,
    codes: Codes | None,
    n_groups: int,
    support: Support,
) -> Floats:
    table = kernels.gaps(kind, values, weights, codes, n_groups, support.bounds)
    if weights is not None and (shift := shift_for_weights(table[0])):
        larger = np.ldexp(weights.astype(np.float64), shift)
        table = kernels.gaps(kind, values, larger, codes, n_groups, support.bounds)
        table[0] = np.ldexp(table[0], -shift)
    return table


def _pooled(kind: int, parts: Floats, codes: Codes, n_groups: int) -> Floats:
    if not (shift := shift_for_weights(parts[0])):
        return kernels.pool_gaps(kind, parts, codes, n_groups)
    table = kernels.pool_gaps(
        kind, np.vstack([np.ldexp(parts[0], shift), parts[1:]]), codes, n_groups
    )
    table[0] = np.ldexp(table[0], -shift)
    return table


class Gaps(Summary):
    """A mean and a measure of spread, in a form that merges without cancellation.

    The kinds, and what `gap` and `extra` hold for each, are listed in gap_terms.pxi. The rows of
    `table` are the tally, centre, offset, gap and extra. With `by_column`, it has a last axis over
    the columns of the data.
    """

    def __init__(self, kind: int, table: Floats, by_column: bool = False) -> None:
        # A plain int, so that a pickle does not name the build that made it.
        self.kind, self.table, self.by_column = int(kind), table, by_column
        self.tally = table[:3]
        if by_column:
            self.tally = table[:3, ..., 0].copy()
            self.tally[1] = table[1].sum(axis=-1)

    @classmethod
    def of(cls, kind: int, block: Block, support: Support, values: Array | None = None) -> Gaps:
        """Of the block's values, or of others in their place."""
        values = block.data.numbers() if values is None else values
        return cls(kind, _summed(kind, values, block.weights, block.codes, block.n_groups, support))

    @classmethod
    def of_columns(cls, kind: int, block: Block, support: Support, columns: Array) -> Gaps:
        """Of each row of `columns`, which all are missing or bad in the same places."""
        width, n_groups = len(columns), block.n_groups
        weights = None if block.weights is None else np.tile(block.weights, width)
        codes = block.codes
        if codes is not None:
            codes = (np.arange(width, dtype=np.int32)[:, None] * n_groups + codes).reshape(-1)
        table = _summed(kind, columns.reshape(-1), weights, codes, width * n_groups, support)
        return cls(kind, table.reshape(-1, width, n_groups).swapaxes(1, 2), by_column=True)

    @property
    def centre(self) -> Floats:
        """The mean, rounded."""
        centre: Floats = self.table[3]
        return centre

    @property
    def offset(self) -> Floats:
        """What the rounding of the centre left out."""
        offset: Floats = self.table[4]
        return offset

    @property
    def gap(self) -> Floats:
        """The spread about the mean, as this kind measures it."""
        gap: Floats = self.table[5]
        return gap

    @property
    def extra(self) -> Floats:
        """A second figure, for the kinds that have one."""
        extra: Floats = self.table[6]
        return extra

    def mean_less(self, value: Floats | float) -> Floats:
        """The mean minus `value`, with the digits that the centre alone would lose."""
        return (self.centre - value) + self.offset

    @property
    def overflowed(self) -> Bools:
        axes = (0, -1) if self.by_column else 0
        finite: Bools = np.logical_and.reduce(np.isfinite(self.table), axis=axes)
        return ~finite

    @classmethod
    def join(cls, parts: Sequence[Gaps], max_memory: float) -> Gaps:
        table = np.concatenate([part.table for part in parts], axis=1)
        return cls(parts[0].kind, table, parts[0].by_column)

    def pool(self, codes: Codes, n_groups: int) -> Gaps:
        if not self.by_column:
            return Gaps(self.kind, _pooled(self.kind, self.table, codes, n_groups))
        rows, _, width = self.table.shape
        codes = (codes[:, None] * width + np.arange(width, dtype=np.int32)).reshape(-1)
        table = _pooled(self.kind, self.table.reshape(rows, -1), codes, n_groups * width)
        return Gaps(self.kind, table.reshape(rows, n_groups, width), by_column=True)

    def take(self, *index: AxisIndex) -> Gaps:
        return Gaps(self.kind, self.table[EVERY_ROW + index], self.by_column)
