"""Tries every column as one more parent of each family, to find the candidates of a search."""

from __future__ import annotations

from graphlib import TopologicalSorter

import numpy as np

from expfam.data.threads import run_all
from expfam.graphs.directed.structure.rules import Rules
from expfam.graphs.directed.structure.scores import Scores

RANKED = 24  # columns that are remembered for each family
NEW_CANDIDATES = 2  # from each family, besides its very best


class Screen:
    """Each family is counted once, however often it comes up."""

    def __init__(self, scores: Scores, rules: Rules, workers: int | None) -> None:
        self._scores, self._rules, self._workers = scores, rules, workers
        self._ranked: dict[tuple[int, tuple[int, ...]], list[int]] = {}

    def promising_edges(self, parents: list[list[int]]) -> list[tuple[int, int]]:
        """Into each family as it is, and with each of its parents gone.

        A node's descendants gain it most, and would crowd out the columns that can be its parents.
        """
        rules, families = self._rules, []
        for child, own in enumerate(parents):
            spare = [parent for parent in own if not rules.required[child] >> parent & 1]
            bases = (tuple(sorted(set(own) - {gone})) for gone in (None, *spare))
            families += [(child, base) for base in bases if len(base) < rules.most_parents]
        fresh = [family for family in families if family not in self._ranked]

        def rank(number: int) -> None:
            self._ranked[fresh[number]] = self._gainful(*fresh[number])

        run_all(len(fresh), rank, self._workers)
        ancestors, edges = _ancestors(parents), []
        for child, base in families:
            ranked = self._ranked[child, base]
            upstream = [other for other in ranked if not ancestors[other] >> child & 1]
            edges += [(other, child) for other in (*ranked[:1], *upstream[:NEW_CANDIDATES])]
        return edges

    def _gainful(self, child: int, parents: tuple[int, ...]) -> list[int]:
        """The columns that gain as one more parent, the best first."""
        scores, base, is_open = self._scores, list(parents), self._rules.may_be_parents(child)
        is_open[base] = False
        if not len(others := np.flatnonzero(is_open)):
            return []
        gains = scores.of[child].with_each(child, base, others) - scores.family(child, base)
        best = np.argsort(-gains, kind="stable")[:RANKED]
        ranked: list[int] = others[best[gains[best] > scores.tolerance]].tolist()
        return ranked


def _ancestors(parents: list[list[int]]) -> list[int]:
    """Of each node, with a bit for each."""
    ancestors = [0] * len(parents)
    for node in TopologicalSorter(dict(enumerate(parents))).static_order():
        for parent in parents[node]:
            ancestors[node] |= ancestors[parent] | 1 << parent
    return ancestors
