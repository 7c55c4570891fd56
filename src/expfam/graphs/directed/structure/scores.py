"""The score of a node with some parents. That of a graph is their sum.

Columns go by their numbers. A family that cannot be scored has -inf: one whose table is too large,
or whose rows are too few for its regressions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.graphs.directed.structure.label_scores import LabelScores
from expfam.graphs.directed.structure.number_scores import NumberScores
from expfam.graphs.directed.structure.sets import members
from expfam.graphs.directed.structure.table import Table


class Scores:
    """Of any child. `skips_hopeless` leaves out the tables that could not pay for themselves."""

    def __init__(
        self, table: Table, *, price: float = 0, prior: float = 0, skips_hopeless: bool = False
    ) -> None:
        self.table = table
        self.tolerance = 1e-8 + 1e-11 * table.n  # of a difference, which rounding could make
        kinds: dict[bool, LabelScores | NumberScores] = {}
        if table.is_labelled.any():
            kinds[True] = LabelScores(table, price, prior, skips_hopeless)
        if not table.is_labelled.all():
            kinds[False] = NumberScores(table, price)
        self._kinds = kinds
        self.of = [kinds[is_labelled] for is_labelled in table.is_labelled.tolist()]

    def family(self, child: int, parents: list[int]) -> float:
        """The score of a node with these parents."""
        if parents:
            return float(self.of[child].with_each(child, parents[:-1], np.array(parents[-1:]))[0])
        return self.of[child].alone(child)

    def total(self, parents: Sequence[int]) -> float:
        """The score of a graph, from each node's set of parents."""
        return sum(self.family(child, members(own)) for child, own in enumerate(parents))

    def of_every_family(self, is_wanted: Bools) -> Floats:
        """For a few columns: a row for each child, with an entry for each set of parents.

        The families that are not wanted have -inf.
        """
        scores = np.empty(is_wanted.shape)
        for is_labelled, kind in self._kinds.items():
            children = self.table.is_labelled == is_labelled
            scores[children] = kind.with_every_set(is_wanted[children])
        return scores

    def pair_gains(self) -> Callable[[int, Ints], Floats]:
        """A function of a child and some columns: what it gains by each as its only parent."""
        with_one = {kind: kind.with_one_parent() for kind in self._kinds.values()}

        def gains(child: int, others: Ints) -> Floats:
            kind = self.of[child]
            return with_one[kind](child, others) - kind.alone(child)

        return gains
