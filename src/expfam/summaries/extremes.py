"""The least and the greatest value."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from expfam._build import kernels
from expfam._types import AxisIndex, Codes, Floats
from expfam.data.block import Block
from expfam.data.support import Support
from expfam.summaries.base import Summary, pool_tally


class Extremes(Summary):
    """The rows of `table` are the tally, the least value and the greatest."""

    def __init__(self, table: Floats) -> None:
        self.table, self.tally = table, table[:3]

    @classmethod
    def of(cls, block: Block, support: Support) -> Extremes:
        """Of the block's values. One outside the support is bad."""
        values = block.data.numbers()
        return cls(
            kernels.extremes(values, block.weights, block.codes, block.n_groups, support.bounds)
        )

    @property
    def least(self) -> Floats:
        """The least value, or inf in an empty group."""
        least: Floats = self.table[3]
        return least

    @property
    def greatest(self) -> Floats:
        """The greatest value, or -inf in an empty group."""
        greatest: Floats = self.table[4]
        return greatest

    @classmethod
    def join(cls, parts: Sequence[Extremes], max_memory: float) -> Extremes:
        return cls(np.concatenate([part.table for part in parts], axis=1))

    def pool(self, codes: Codes, n_groups: int) -> Extremes:
        least, greatest = np.full(n_groups, np.inf), np.full(n_groups, -np.inf)
        np.minimum.at(least, codes, self.least)
        np.maximum.at(greatest, codes, self.greatest)
        return Extremes(np.vstack([pool_tally(self.tally, codes, n_groups), least, greatest]))

    def take(self, *index: AxisIndex) -> Extremes:
        return Extremes(self.table[:, *index])
