"""A sample of the rows, on which starts and moves are made and compete."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from expfam._types import Floats, Ints
from expfam.data.block import Block
from expfam.latent.partitions import MOST_CELLS, Features
from expfam.latent.scales import Scales

FOR_STARTS = 3000  # rows, and twice that of sequences
MOST_SHARES = 2**21  # rows times components
MOST_ROWS = 2**17


def affordable_rows(k: int, width: int) -> int:
    """The most that a sample may have: what memory allows, but enough for each component."""
    by_memory = min(MOST_CELLS // max(width, 1), MOST_SHARES // k, MOST_ROWS)
    return max(by_memory, min(50 * k, 8 * MOST_SHARES // k), 10 * k)


def rows_for_starts(k: int, width: int, is_joint: bool, in_sequences: bool) -> int:
    """Enough for each component, and for its covariance matrix if it `is_joint`."""
    for_matrices = 6 * width * k * is_joint
    wanted = max(FOR_STARTS, 100 * k, for_matrices) * (1 + in_sequences)
    return max(min(wanted, affordable_rows(k, width // 2)), for_matrices // 2)


class Sample:
    """`numeric` are the columns that hold numbers, and `scales` those of all the rows."""

    def __init__(
        self, block: Block, is_all_rows: bool, numeric: Sequence[int], scales: Scales
    ) -> None:
        self.block, self.is_all_rows = block, is_all_rows
        self.numeric, self.scales = numeric, scales
        self.weights = block.row_weights()

    @cached_property
    def features(self) -> Features:
        """The rows as points."""
        return Features(self.block.data, self.weights, self.numeric, self.scales)

    @cached_property
    def unit_weight(self) -> float:
        """What a nat is worth. Weights that sum to little, such as 1, do not make the rows few."""
        return min(float(self.weights.mean()), 1)

    def of(self, block: Block, is_all_rows: bool) -> Sample:
        """Other rows of the same data."""
        return Sample(block, is_all_rows, self.numeric, self.scales)

    @cached_property
    def _times(self) -> Floats:
        """How far along its sequence each row is, from 0 to 1."""
        assert self.block.edges is not None
        starts, lengths = self.block.edges[:-1], np.diff(self.block.edges)
        steps = np.arange(self.block.n_rows) - np.repeat(starts, lengths) + 0.5
        times: Floats = steps / np.repeat(lengths, lengths)
        return times

    def stretches(self, k: int, rng: np.random.Generator | None) -> Floats:
        """Shares that cut each sequence into k parts in turn: equal ones, or else at random."""
        cuts = np.arange(1, k) / k if rng is None else np.sort(rng.random(k - 1))
        return self.features.leaky_shares(np.searchsorted(cuts, self._times), k, self.features.leak)

    def order_in_time(self, shares: Floats) -> Ints:
        """The components, from that whose rows come earliest in their sequences."""
        return np.argsort(shares @ self._times / shares.sum(axis=1))

    def order_by_labels(self, shares: Floats) -> Ints:
        """For each state, the component that has most of the rows that are known to be in it."""
        assert self.block.known is not None
        k, known = len(shares), self.block.known
        agreement = np.array([shares[:, known == state].sum(axis=1) for state in range(k)])
        order = np.zeros(k, np.intp)
        for _ in range(k):
            state, component = np.unravel_index(agreement.argmax(), agreement.shape)
            order[state] = component
            agreement[state] = agreement[:, component] = -1
        return order

    def weighted(self, shares: Floats) -> Floats:
        """Each component's weight of each row. A row whose state is known goes wholly to that."""
        if (known := self.block.known) is not None:
            shares = np.where(known < 0, shares, known == np.arange(len(shares))[:, None])
        return shares if self.block.weights is None else shares * self.weights
