"""The score of a child of labels, from the counts of its table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf, log, prod

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Codes, Floats, Ints
from expfam.graphs.directed.structure.pair_counts import PairCounts
from expfam.graphs.directed.structure.table import MOST_CELLS, Table

CELLS_AT_ONCE = 2**26  # of the data that one compiled call reads, so that Ctrl-C works
FEWEST_COLLAPSED = 3000  # rows
COLLAPSE = 6  # times fewer rows, for which a node and its candidates get a table of their own


class LabelScores:
    """Of a child of labels: the log-likelihood less `price` for each parameter, or else BDeu."""

    def __init__(self, table: Table, price: float, prior: float, skips_hopeless: bool) -> None:
        self._table, self._n_rows = table, table.n_rows
        self._price, self._prior = price, prior
        self._cards = np.array([len(states or (0,)) for states in table.states])
        self._card_list: list[int] = self._cards.tolist()
        self._places: Codes = (np.cumsum(table.is_labelled) - 1).astype(np.int32)
        codes = np.array([table.columns[c] for c in np.flatnonzero(table.is_labelled)], np.uint16)
        cards = self._cards[table.is_labelled]
        self._coded = kernels.CodedColumns(codes, cards, table.weights, table.unit)
        self._most_cells: float = MOST_CELLS
        if skips_hopeless and price:
            # Past this a table costs more than the whole of its child's log-likelihood.
            widest = max(cards.max(), 2)
            self._most_cells = min(MOST_CELLS, 2 * widest + 2 * table.n * log(widest) / price)

    def _collapsed(self, columns: list[int]) -> kernels.CodedColumns | None:
        """These columns with their equal rows merged; None unless that saves much."""
        if self._n_rows < FEWEST_COLLAPSED:
            return None
        return self._coded.collapsed(self._places[columns], self._n_rows // COLLAPSE)

    def among(self, child: int, candidates: Sequence[int]) -> Callable[[list[int]], float]:
        """The child's score with some of these parents, which go by their places in the list."""
        columns = [child, *candidates]
        coded, places = self._coded, self._places[columns].tolist()
        if (few := self._collapsed(columns)) is not None:
            coded, places = few, list(range(len(columns)))
        n_states, *cards = (self._card_list[column] for column in columns)
        own, *others = places

        def score(chosen: list[int]) -> float:
            n_combinations = prod([cards[i] for i in chosen])
            if n_combinations * n_states > self._most_cells or len(chosen) > 60:
                return -inf
            fitted = coded.score([own, *[others[i] for i in chosen]], self._prior)
            return fitted - self._price * n_combinations * (n_states - 1)

        return score

    def alone(self, child: int) -> float:
        """Its score with no parents."""
        fitted = self._coded.score([self._places[child]], self._prior)
        return fitted - self._price * (self._card_list[child] - 1)

    def with_each(self, child: int, parents: list[int], others: Ints) -> Floats:
        """The child's score with these parents and with each other in turn."""
        n_states = self._card_list[child]
        n_combinations = float(prod(self._card_list[p] for p in parents)) * self._cards[others]
        scores = np.full(len(others), -inf)
        fitting = np.flatnonzero(n_combinations * n_states <= self._most_cells)
        family, step = self._places[[child, *parents]], max(1, CELLS_AT_ONCE // self._n_rows)
        for start in range(0, len(fitting), step):
            some = fitting[start : start + step]
            scores[some] = self._coded.scores(family, self._places[others[some]], self._prior)
        scores -= self._price * n_combinations * (n_states - 1)
        return scores

    def with_one_parent(self) -> Callable[[int, Ints], Floats]:
        """A function like `with_each` for no parents, to be asked of every pair of columns."""
        table = self._table
        if not PairCounts.suits(table):
            return lambda child, others: self.with_each(child, [], others)
        pairs = PairCounts(table)

        def scores(child: int, others: Ints) -> Floats:
            n_states, cards = self._card_list[child], self._cards[others]
            fitted = pairs.fitted(self._places[child], self._prior)[self._places[others]]
            priced = fitted - self._price * cards * (n_states - 1)
            return np.where(cards * n_states <= self._most_cells, priced, -inf)

        return scores

    def with_every_set(self, is_wanted: Bools) -> Floats:
        """As `Scores.of_every_family`, for the children of labels alone.

        Before its price, a family's score is that of all its columns together less that of the
        parents. So each set of columns is counted once, and not once for each of its members.
        """
        sets = np.arange(is_wanted.shape[1])
        most_parents = int(np.bitwise_count(sets[is_wanted.any(axis=0)]).max(initial=0))
        joint, n_cells = self._of_sets(len(sets), most_parents + 1)
        children = np.flatnonzero(self._table.is_labelled)[:, None]
        of_families = joint[sets | 1 << children]
        scores = of_families - joint - self._price * n_cells * (self._cards[children] - 1)
        return np.where(is_wanted & (of_families > -inf), scores, -inf)

    def _of_sets(self, n_sets: int, most_members: int) -> tuple[Floats, Floats]:
        """For each set of columns, its unpriced score by the chain rule, and its table's cells."""
        columns = np.flatnonzero(self._table.is_labelled)
        coded = self._collapsed(columns.tolist())
        score = (self._coded if coded is None else coded).score
        joint, n_cells = [0.0] + [-inf] * (n_sets - 1), [1] * n_sets
        places_in: dict[int, list[int]] = {0: []}  # each set that has been scored
        for place, column in enumerate(columns.tolist()):
            for rest, places in list(places_in.items()):
                size = n_cells[rest] * self._card_list[column]
                if size <= self._most_cells and len(places) < most_members:
                    larger = rest | 1 << column
                    places_in[larger], n_cells[larger] = [place, *places], size
                    joint[larger] = joint[rest] + score(places_in[larger], self._prior)
        return np.array(joint), np.array(n_cells, np.float64)
