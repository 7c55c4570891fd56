"""The tables of all the pairs of columns of labels, from one product of matrices.

Rows with weights cannot be counted on bitmaps. Where the columns have few states, the product of
their indicators is then many times quicker than an increment for each row and pair.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from expfam._types import Floats
from expfam.graphs.directed.structure.table import Table

FEWEST_COLUMNS = 50
MOST_STATES = 4  # in the mean column, since the product's cost goes as their square
ROWS_AT_ONCE = 1024
SMALL_PRODUCT = 2**22  # entries; a larger one must take no more memory than the data


class PairCounts:
    """Columns go by their places among those of labels.

    The product leaves out each column's first state, whose counts are what the others leave.
    """

    @staticmethod
    def suits(table: Table) -> bool:
        """Whether this is the quicker way."""
        cards = [len(states) for states in table.states if states]
        n_entries = (sum(cards) - len(cards)) ** 2
        return (
            table.weights is not None
            and len(cards) >= FEWEST_COLUMNS
            and sum(cards) <= MOST_STATES * len(cards)
            and n_entries <= max(SMALL_PRODUCT, table.n_rows * len(cards))
        )

    def __init__(self, table: Table) -> None:
        self._cards = cards = np.array([len(states) for states in table.states if states])
        self._firsts = np.cumsum(cards) - cards  # of each column, among all the states
        owners = np.repeat(np.arange(len(cards)), cards)
        states = np.arange(len(owners)) - self._firsts[owners]
        self._is_later = is_later = states > 0

        codes = np.array([table.columns[c] for c in np.flatnonzero(table.is_labelled)])
        weights, size = table.row_weights, 1 + np.count_nonzero(is_later)
        assert weights is not None
        # Of a row of ones, and then of the indicators of the later states
        self._products = np.zeros((size, size))
        for start in range(0, table.n_rows, ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            roots = np.sqrt(weights[rows])
            indicators = codes[owners[is_later], rows] == states[is_later, None]
            weighted = np.vstack([roots, indicators * roots])
            self._products += weighted @ weighted.T
        self._totals = self._with_first_states(self._products[:1])[0]

    def _with_first_states(self, products: Floats) -> Floats:
        """Some rows of the product, with an entry for every state of every column."""
        counts = np.zeros((len(products), len(self._is_later)))
        counts[:, self._is_later] = products[:, 1:]
        counts[:, self._firsts] = products[:, :1] - np.add.reduceat(counts, self._firsts, axis=1)
        return counts

    def fitted(self, child: int, prior: float) -> Floats:
        """The child's log-likelihood, or BDeu score, with each column as its parent."""
        n_states, first_row = self._cards[child], 1 + self._firsts[child] - child
        later = self._with_first_states(self._products[first_row : first_row + n_states - 1])
        counts = np.vstack([self._totals - later.sum(axis=0), later])
        row_priors = np.repeat(prior / self._cards, self._cards)
        of_cells = _terms(counts, row_priors / n_states).sum(axis=0)
        return np.add.reduceat(of_cells - _terms(self._totals, row_priors), self._firsts)


def _terms(counts: Floats, priors: Floats) -> Floats:
    """What each count adds to a score, under its share of the prior if there is one."""
    counts = np.maximum(counts, 0)  # a difference may round to below 0
    if priors.any():
        return special.gammaln(counts + priors) - special.gammaln(priors)
    return np.asarray(special.xlogy(counts, counts), np.float64)
