"""The weight of each label."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from expfam._build import kernels
from expfam._types import Array, AxisIndex, Codes, Floats, Ints
from expfam.data.block import FEWEST_TO_COLLAPSE, Block
from expfam.data.labels import ABSENT, as_list, concatenated, encode, object_array, positions
from expfam.data.limits import require_memory
from expfam.summaries.base import Summary, join_tallies, pool_tally


def _require_table(n_groups: int, n_labels: int, max_memory: float) -> None:
    require_memory(
        8 * n_groups * n_labels,
        max_memory,
        f"Counting {n_labels} labels in {n_groups} groups",
        "Merge rare labels, fit fewer groups at a time, or raise max_memory=.",
    )


def _count(block: Block, codes: Codes, n_labels: int) -> Floats:
    """The weight of each code in each group. Rows whose code is ABSENT are left out."""
    width = n_labels + 1  # one more cell in each group catches those rows
    _require_table(block.n_groups, width, block.max_memory)
    cells: Codes | Ints = np.add(codes, 1, dtype=np.int32)
    if block.n_groups > 1:
        cells = cells + block.row_codes() * np.int64(width)
    sums = np.zeros(block.n_groups * width)
    few = kernels.count_small(cells, block.weights) if len(cells) >= FEWEST_TO_COLLAPSE else None
    counted = np.bincount(cells, block.weights) if few is None else few[0]
    sums[: len(counted)] = counted
    return sums.reshape(block.n_groups, width)[:, 1:].copy()


@dataclass(eq=False)
class Counts(Summary):
    """The total weight of each label in each group."""

    tally: Floats
    labels: Array
    counts: Floats  # shape (*batch, labels)
    declared: bool  # whether the labels and their order were given rather than found
    unlisted: Floats | float = 0  # the weight of the labels that `over` left out

    @classmethod
    def of(cls, block: Block, states: Sequence[Hashable] | None) -> Counts:
        """Where `states` are given, any other label is bad."""
        found = block.data.labels() if states is None else block.data.numbered()
        labels, codes = found
        if states is not None:
            labels, codes = object_array(states), found.recoded(positions(as_list(labels), states))
        counts = _count(block, codes, len(labels))
        tally = np.zeros((3, block.n_groups))
        if codes.min(initial=0) == ABSENT:
            missing = found.codes == ABSENT
            tally = block.tally(missing, (codes == ABSENT) & ~missing)
        tally[0] = counts.sum(axis=1)
        return cls(tally, labels, counts, states is not None)

    def over(self, states: Sequence[Hashable]) -> Counts:
        """The counts of these states in their order."""
        places = positions(states, as_list(self.labels))
        seen = places != ABSENT
        counts = np.zeros((*self.counts.shape[:-1], len(places)))
        counts[..., seen] = self.counts[..., places[seen]]
        unlisted = np.delete(self.counts, places[seen], axis=-1).sum(axis=-1)
        return Counts(self.tally, object_array(states), counts, True, unlisted)

    @classmethod
    def join(cls, parts: Sequence[Counts], max_memory: float) -> Counts:
        # Declared labels come first, so that they keep their order.
        ranked = sorted(range(len(parts)), key=lambda i: not parts[i].declared)
        listed = concatenated([parts[i].labels for i in ranked])
        labels, codes = encode(listed.astype(object) if listed.dtype.kind in "iub" else listed)
        rows = np.cumsum([0, *(len(part.counts) for part in parts)])
        _require_table(rows[-1], len(labels), max_memory)
        counts, start = np.zeros((rows[-1], len(labels))), 0
        for i in ranked:
            stop = start + len(parts[i].labels)
            counts[rows[i] : rows[i + 1], codes[start:stop]] = parts[i].counts
            start = stop
        return cls(join_tallies(parts), labels, counts, parts[ranked[0]].declared)

    def pool(self, codes: Codes, n_groups: int) -> Counts:
        counts = kernels.group_sums(self.counts, None, codes, n_groups)
        return Counts(pool_tally(self.tally, codes, n_groups), self.labels, counts, self.declared)

    def take(self, *index: AxisIndex) -> Counts:
        return Counts(self.tally[:, *index], self.labels, self.counts[index], self.declared)
