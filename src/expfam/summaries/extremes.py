"""The least and the greatest value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam._build import kernels
from expfam.data.block import Block
from expfam.data.support import Support
from expfam.summaries.base import Summary, pool_tally


class Extremes(Summary):
    def __init__(self, table: np.ndarray) -> None:
        self.table, self.tally = table, table[:3]

    @classmethod
    def of(cls, block: Block, support: Support) -> Extremes:
        values = block.data.numbers()
        return cls(
            kernels.extremes(values, block.weights, block.codes, block.n_groups, support.bounds)
        )

    @property
    def least(self) -> Any:
        return self.table[3]

    @property
    def greatest(self) -> Any:
        return self.table[4]

    @classmethod
    def join(cls, parts: Sequence[Extremes], max_memory: float) -> Extremes:
        return cls(np.concatenate([part.table for part in parts], axis=1))

    def pool(self, codes: np.ndarray, n_groups: int) -> Extremes:
        least, greatest = np.full(n_groups, np.inf), np.full(n_groups, -np.inf)
        np.minimum.at(least, codes, self.least)
        np.maximum.at(greatest, codes, self.greatest)
        return Extremes(np.vstack([pool_tally(self.tally, codes, n_groups), least, greatest]))

    def take(self, *index: Any) -> Extremes:
        return Extremes(self.table[:, *index])
