"""Random starts for a family with no sufficient statistics, whose parameters may mean anything.

No unit is known in which to move them. So each member is drawn towards a band of the data instead.
"""

from __future__ import annotations

import numpy as np

from expfam._types import Floats
from expfam.core.chart import Chart
from expfam.core.options import Options
from expfam.core.protocols import solve
from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.data.sampling import sample_rows
from expfam.families.base import BaseFamily

SAMPLE_SIZE = 1024
# Of Newton's method. They stop short of a band's maximum, which need not exist.
STEPS = 4
# The weight of a row far from the band, which keeps every row within each member's support
BACKGROUND = 0.02


class Bands:
    """A sample of one column, and the quantile at which each of its rows lies."""

    def __init__(self, rows: Rows, rng: np.random.Generator) -> None:
        block, _ = sample_rows(rows.collect, SAMPLE_SIZE, False, rng, rows.max_memory)
        assert block is not None
        values = block.data.floats()
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        self._block = block.part(order)
        self._weights = self._block.row_weights()
        self._quantiles = (np.cumsum(self._weights) - self._weights / 2) / self._weights.sum()

    def spread(
        self, members: list[BaseFamily], free: tuple[str, ...], rng: np.random.Generator
    ) -> list[BaseFamily]:
        """The members, each moved towards a band of its own, in a random order."""
        if not self._block.n_rows:
            return members
        count = len(members)
        centres = (rng.permutation(count) + rng.random(count)) / count
        width = 0.5 / max(count, 2)
        moved = []
        for member, centre in zip(members, centres, strict=True):
            nearness = np.exp(-(((self._quantiles - centre) / width) ** 2))
            band = self._block.weighing(self._weights * (nearness + BACKGROUND))
            moved.append(_climbed(member, free, band))
        return moved


def _climbed(member: BaseFamily, free: tuple[str, ...], block: Block) -> BaseFamily:
    """After a few of the family's own steps, for as long as they raise the likelihood."""
    for _ in range(STEPS):
        if (following := _step_uphill(member, free, block)) is None:
            break
        member = following
    return member


def _step_uphill(member: BaseFamily, free: tuple[str, ...], block: Block) -> BaseFamily | None:
    """The family's own step may overshoot, and is then shortened."""
    solution = solve(member, member.summarise(block).take(0), Options(free, start=member))
    chart, level = Chart(member, free), _log_likelihood(member, block)
    step = chart.position(member.with_values(solution.values))
    for share in (1, 0.5, 0.25, 0.05):
        following = chart.model_at(share * step)
        if following is not None and _log_likelihood(following, block) > level:
            return following
    return None


def _log_likelihood(member: BaseFamily, block: Block) -> Floats:
    total: Floats = block.row_weights() @ member.logpdf_rows(block.data)
    return total
