"""Forward and backward passes over a block of whole sequences, whatever emits their rows."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import isqrt, prod
from typing import TypeAlias, TypeVar

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Floats, Ints
from expfam.data.block import Block
from expfam.data.limits import require_memory
from expfam.data.threads import reduce_all, run_all
from expfam.latent.windows import BEGIN, FIRST, MARGINS, MarginTooShort, Windows

FEW_ROWS = 5000  # on which windows save less than they cost

T = TypeVar("T")
# Some rows' part of the E-step. It is given those rows; each state's weight of each; their part of
# the log-likelihood, of the first states and of the transitions; and which rows are impossible.
Summarise: TypeAlias = Callable[[Block, Floats, Floats, Bools | None], T]


def edges_in(block: Block) -> Ints:
    """Where each of the block's sequences starts, and the last ends."""
    assert block.edges is not None
    return block.edges


@dataclass(frozen=True)
class Smoother:
    """A Markov chain, and the means to score rows under each of its states."""

    initial: Floats
    transition: Floats
    write_scores: Callable[[Block, Floats], None]  # to a table of states by rows, of any strides
    piece_cells: int  # values that are scored at once

    @classmethod
    def of_vector(
        cls, states: Floats, write_scores: Callable[[Block, Floats], None], piece_cells: int
    ) -> Smoother:
        """From the first states and the rows of transitions, end to end."""
        k = isqrt(len(states))
        return cls(states[:k], states[k:].reshape(k, k), write_scores, piece_cells)

    def scores(self, block: Block, allocate: Callable[[int], Floats] = np.empty) -> Floats:
        """Each state's log density, in a table with a row for each step."""
        k, pieces = len(self.initial), self._pieces(block)
        table = allocate(block.n_rows * self._table_width(block)).reshape(block.n_rows, -1)

        def fill(number: int) -> None:
            rows = pieces[number]
            self.write_scores(block.part(rows), table[rows, :k].T)

        run_all(len(pieces), fill, block.workers)
        return table

    def forward_backward(
        self, table: Floats, block: Block, weights: Floats | None, steps: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Each sequence's log-likelihood, and the expected transitions.

        The table's scores become the states' probabilities: smoothed and multiplied by the
        sequences' `weights` if there are any, and otherwise filtered.
        """
        return kernels.forward_backward(
            table, edges_in(block), self.initial, self.transition, weights, steps
        )

    def probabilities(self, block: Block, smoothed: bool) -> tuple[Floats, Floats]:
        """Each state's at each step, smoothed or filtered; and each sequence's log-likelihood."""
        table = self.scores(block)
        weights = np.ones(len(edges_in(block)) - 1) if smoothed else None
        logliks, _ = self.forward_backward(table, block, weights)
        return table[:, : len(self.initial)], logliks

    def step_logliks(self, block: Block) -> Floats:
        """log p(row | those before it). After an impossible row, it is NaN."""
        steps = np.empty(block.n_rows)
        self.forward_backward(self.scores(block), block, None, steps)
        return steps

    def impossible_rows(self, block: Block) -> Bools:
        """The first in each sequence, and any later one that no state could emit."""
        has_no_state = self.scores(block)[:, : len(self.initial)].max(axis=1) == -np.inf
        impossible: Bools = has_no_state | (self.step_logliks(block) == -np.inf)
        return impossible

    def weigh(self, block: Block, summarise: Summarise[T], join: Callable[[list[T]], T]) -> T:
        """The block's part of an E-step, worked out in pieces on its threads."""
        self._table_width(block)
        starts = edges_in(block)[:-1]
        weights = np.ones(len(starts))
        if block.weights is not None:
            weights = block.weights[starts].astype(np.float64)
        if block.n_rows > FEW_ROWS:
            with suppress(FloatingPointError):
                for margin in MARGINS:
                    with suppress(MarginTooShort):
                        return self._weigh_windows(block, weights, summarise, join, margin)
        return self._weigh_whole(block, weights, summarise, join)

    def _pieces(self, block: Block) -> list[slice]:
        """Runs of rows that are short enough to be scored at once."""
        step = max(1, self.piece_cells // prod(block.data.shape[1:]))
        return [slice(start, start + step) for start in range(0, block.n_rows, step)]

    def _table_width(self, block: Block) -> int:
        """The states, padded as the kernels need; an error if such a table is too large."""
        k = len(self.initial)
        width = -(-k // kernels.PACK) * kernels.PACK
        work = f"A sequence of {block.n_rows} steps with {k} states"
        advice = "Split it by lengths=, or raise max_memory=."
        require_memory(8 * block.n_rows * width, block.max_memory, work, advice)
        return width

    def _weigh_windows(
        self,
        block: Block,
        weights: Floats,
        summarise: Summarise[T],
        join: Callable[[list[T]], T],
        margin: int,
    ) -> T:
        k, lend = len(self.initial), partial(block.borrow, "windows")
        windows = Windows(edges_in(block), margin, k)

        def weigh(number: int) -> T:
            read, counted, bounds, sequences = windows.piece(number)
            rows = block.part(read)
            scores = block.borrow("scores", k * rows.n_rows).reshape(k, -1)
            for piece in self._pieces(rows):
                self.write_scores(rows.part(piece), scores[:, piece])
            smoothed = kernels.smooth_windows(
                scores, bounds, weights[sequences], self.initial, self.transition, lend
            )
            if smoothed is None:
                raise FloatingPointError  # only the pass over whole sequences has logarithms
            loglik, shares, transitions, seams = smoothed
            windows.check(number, seams)
            first_steps = bounds[bounds[:, BEGIN] == bounds[:, FIRST], BEGIN]
            sums = np.r_[loglik, shares[:, first_steps].sum(axis=1), transitions.flat]
            shares = shares[:, counted.start - read.start : counted.stop - read.start]
            return summarise(block.part(counted), shares, sums, None)

        return reduce_all(windows.n_pieces, weigh, join, block.workers)

    def _weigh_whole(
        self, block: Block, weights: Floats, summarise: Summarise[T], join: Callable[[list[T]], T]
    ) -> T:
        k, pieces = len(self.initial), self._pieces(block)
        table = self.scores(block, partial(block.borrow, "table"))
        logliks, transitions = self.forward_backward(table, block, weights)
        loglik = logliks[weights > 0] @ weights[weights > 0]
        sums = np.r_[loglik, table[edges_in(block)[:-1], :k].sum(axis=0), transitions.flat]
        impossible = self.impossible_rows(block) if (logliks == -np.inf).any() else None

        def weigh(number: int) -> T:
            rows = pieces[number]
            own_sums = sums if number == 0 else np.zeros(len(sums))
            own_impossible = None if impossible is None else impossible[rows]
            return summarise(block.part(rows), table[rows, :k].T, own_sums, own_impossible)

        return reduce_all(len(pieces), weigh, join, block.workers)
