"""Plain sums."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from expfam._build import kernels
from expfam._types import AxisIndex, Codes, Floats
from expfam.summaries.base import Summary, join_tallies, pool_tally


@dataclass(eq=False)
class Totals(Summary):
    """Quantities that merge by addition."""

    tally: Floats
    sums: Floats  # shape (*batch, quantities)

    @classmethod
    def join(cls, parts: Sequence[Totals], max_memory: float) -> Totals:
        return cls(join_tallies(parts), np.concatenate([part.sums for part in parts]))

    def pool(self, codes: Codes, n_groups: int) -> Totals:
        sums = kernels.group_sums(self.sums, None, codes, n_groups)
        return Totals(pool_tally(self.tally, codes, n_groups), sums)

    def take(self, *index: AxisIndex) -> Totals:
        return Totals(self.tally[:, *index], self.sums[index])
