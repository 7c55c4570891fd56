"""The weight of each distinct number, kept sparse."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from expfam._build import kernels
from expfam._types import Array, AxisIndex, Codes, Floats, Ints
from expfam.data.block import Block
from expfam.data.labels import distinct, paired
from expfam.data.support import Support
from expfam.summaries.base import Summary, join_tallies, pool_tally


@dataclass(eq=False)
class Histogram(Summary):
    """The distinct values in each group, and their total weights.

    Group g, in row-major order, owns the entries edges[g]:edges[g + 1].
    """

    tally: Floats
    values: Floats
    weights: Floats
    edges: Ints

    @classmethod
    def of(cls, block: Block, support: Support) -> Histogram:
        """Of the block's values. One outside the support is bad."""
        values = block.data.floats()
        inside, missing = support.contains(values), np.isnan(values)
        rows = block.counted(inside)
        weights = None if block.weights is None else block.weights[rows]
        tally = block.tally(missing, ~(inside | missing))
        return cls._of_entries(tally, values[rows], weights, block.row_codes()[rows])

    @classmethod
    def _of_entries(
        cls, tally: Floats, values: Floats, weights: Array | None, groups: Codes
    ) -> Histogram:
        """Merge the entries that have the same value and group."""
        values, codes = distinct(values)
        owners = np.zeros(len(values), np.intp)
        if tally.shape[1] > 1:
            owners, places, codes = paired(groups, codes, len(values))
            values = values[places]
        totals = np.bincount(codes, weights, len(values)).astype(np.float64)
        order, edges = kernels.group_order(owners.astype(np.int32), tally.shape[1])
        return cls(tally, values[order], totals[order], edges)

    def owners(self) -> Codes:
        """The flat group of each entry."""
        return np.repeat(np.arange(len(self.edges) - 1, dtype=np.int32), np.diff(self.edges))

    def per_entry(self, per_group: Floats | float) -> Floats:
        """A value for each group, repeated for each of its entries."""
        return np.broadcast_to(per_group, np.shape(self.n)).reshape(-1)[self.owners()]

    def average(self, per_entry: Floats) -> Floats:
        """The weighted mean over each group of a value given for each entry."""
        totals = np.zeros(len(self.edges) - 1)
        filled = np.diff(self.edges) > 0
        totals[filled] = np.add.reduceat(per_entry * self.weights, self.edges[:-1][filled])
        return totals.reshape(np.shape(self.n)) / self.n

    @classmethod
    def join(cls, parts: Sequence[Histogram], max_memory: float) -> Histogram:
        sizes = np.concatenate([[0], *(np.diff(part.edges) for part in parts)])
        return cls(
            join_tallies(parts),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.weights for part in parts]),
            np.cumsum(sizes),
        )

    def pool(self, codes: Codes, n_groups: int) -> Histogram:
        tally = pool_tally(self.tally, codes, n_groups)
        return self._of_entries(tally, self.values, self.weights, codes[self.owners()])

    def as_batch(self) -> Histogram:
        return Histogram(self.tally[:, None], self.values, self.weights, self.edges)

    def take(self, *index: AxisIndex) -> Histogram:
        places = tuple(map(np.asarray, index))
        groups = np.ravel_multi_index(places, self.n.shape).reshape(-1)
        starts = self.edges[groups]
        sizes = self.edges[groups + 1] - starts
        edges = np.concatenate([[0], np.cumsum(sizes)])
        entries = np.repeat(starts - edges[:-1], sizes) + np.arange(edges[-1])
        return Histogram(self.tally[:, *index], self.values[entries], self.weights[entries], edges)
