"""Rows with gaps as weighted whole rows: each way to fill a few gaps, or some draws of many."""

from __future__ import annotations

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Codes, Floats, Ints
from expfam.data.limits import require_memory
from expfam.data.threads import run_all
from expfam.graphs.inference.streams import streams
from expfam.graphs.rows import CodedRows, WeightedCodes
from expfam.graphs.undirected.log_linear import LogLinear

CELLS = 2**22  # in all the completions, which sets how many a row may have
FEWEST, MOST = 8, 64  # for a row with a weight of 1
SWEEPS = 10  # of the gaps of a draw, each time that it is made again
CELLS_AT_ONCE = 2**16


def _counts(n_ways: Floats, weights: Floats, budget: float) -> Ints:
    """How many completions each row gets. A row that stands for several gets as many times more."""
    # Weights such as a census's would ask for more draws than any memory holds.
    unit = max(1, weights[n_ways > FEWEST].sum() / budget)
    multiples, most = np.ceil(weights / unit), MOST
    while most > FEWEST and np.minimum(n_ways, most * multiples).sum() > budget:
        most //= 2
    counts: Ints = np.minimum(n_ways, most * multiples).astype(np.intp)
    return counts


class Completions:
    """The completions of row i are those from `starts[i]`, and `owners` has the row of each."""

    def __init__(self, rows: CodedRows, cards: Codes, max_memory: float) -> None:
        self._rows = rows
        codes, self._weights = rows.all_at_once(max_memory / (16 * FEWEST))
        gaps = codes < 0
        n_ways = np.exp2(np.minimum(np.einsum("ij,j->i", gaps, np.log2(cards)), 60)).round()
        counts = _counts(n_ways, self._weights, CELLS / len(cards))
        advice = "Fit a sample of the rows, or raise max_memory=."
        require_memory(12 * counts.sum() * len(cards), max_memory, "Filling these gaps", advice)
        self.starts: Ints = np.cumsum(counts) - counts
        self.owners: Ints = np.repeat(np.arange(len(codes)), counts)
        self.codes: Codes = np.asfortranarray(codes[self.owners], np.int32)
        self._rng = np.random.default_rng(0)
        # A completion's number within its row has a digit for each gap.
        digits = np.arange(len(self.owners)) - self.starts[self.owners]
        self._is_drawn: Bools = (n_ways > counts)[self.owners]
        digits[self._is_drawn] = 0
        for column, card in zip(self.codes.T, cards.tolist(), strict=True):
            if len(places := np.flatnonzero(column < 0)):
                digits[places], column[places] = np.divmod(digits[places], card)
        self._drawn_gaps = gaps[self.owners[self._is_drawn]].view(np.uint8)
        self._log_proposals = np.zeros(len(self.owners))
        drawn = self.codes[self._is_drawn]
        self.codes[self._is_drawn] = np.where(
            self._drawn_gaps, self._rng.integers(0, cards, drawn.shape, np.int32), drawn
        )

    @property
    def has_draws(self) -> bool:
        """Whether some rows have too many gaps to list the ways of filling them."""
        return bool(len(self._drawn_gaps))

    def redraw(self, model: LogLinear) -> None:
        """By Gibbs sweeps of their gaps, from where they are."""
        graph, tables = model.graph, model.log_tables
        drawn = np.ascontiguousarray(self.codes[self._is_drawn])
        step = max(1, CELLS_AT_ONCE // drawn.shape[1])
        seeds = streams(self._rng, -(-len(drawn) // step), 1)

        def sweep(number: int) -> None:
            some = slice(number * step, (number + 1) * step)
            gaps = np.ascontiguousarray(self._drawn_gaps[some])
            kernels.gibbs_gaps(graph.compiled, tables, gaps, drawn[some], seeds[number], SWEEPS)

        run_all(len(seeds), sweep, self._rows.reader.workers)
        self.codes[self._is_drawn] = drawn
        self._log_proposals[self._is_drawn] = graph.compiled.score(tables, np.asfortranarray(drawn))

    def shares(self, model: LogLinear) -> Floats:
        """Of its row, for each. Draws are reweighted from the model that they were made under."""
        logs = model.graph.compiled.score(model.log_tables, self.codes) - self._log_proposals
        odds = np.exp(logs - np.maximum.reduceat(logs, self.starts)[self.owners])
        shares: Floats = odds / np.add.reduceat(odds, self.starts)[self.owners]
        return shares

    def inflations(self, shares: Floats) -> Floats:
        """For each, the like of n / (n - 1), which unbiases a covariance of its row's draws."""
        evenness = 1 - np.add.reduceat(shares**2, self.starts)[self.owners]
        return np.where(self._is_drawn, 1 / np.maximum(evenness, 0.1), 1)

    @property
    def row_weights(self) -> Floats:
        """Of the rows with their gaps."""
        return self._weights

    def under(self, model: LogLinear) -> CodedRows:
        """As whole rows, whose sums are what this model expects of the real ones."""
        weights = self._weights[self.owners] * self.shares(model)
        return self._rows.holding(WeightedCodes(self.codes, weights))
