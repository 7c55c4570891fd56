"""A search over the orders of the nodes, in each of which a node picks parents from those before.

Any order gives a graph with no cycle, and moving one node can turn many edges at once. That steps
over the local optima at which a search by single edges stops, and kicks step over most that are
left. A node picks only among its *candidates*, which are widened until no other column would
improve any family.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import numpy as np

from expfam._build import kernels
from expfam._types import Codes
from expfam.data.threads import run_all
from expfam.graphs.directed.structure.rules import MOST_CANDIDATES, Rules
from expfam.graphs.directed.structure.scores import Scores
from expfam.graphs.directed.structure.screening import Screen
from expfam.graphs.directed.structure.sets import members
from expfam.graphs.inference.streams import streams

Pair = tuple[int, int]  # a parent and its child

MOST_OFFERED = 12  # candidates, from which a node takes only those that screening finds for it
MOST_KIN = 4  # parents, or children, of one node that a round kicks
PATIENCE = 2  # rounds of kicks about a node whose family does not change, after which it rests
MOST_ROUNDS = 50


class OrderSearch:
    """The kernel makes the moves, and this chooses the candidates and the kicks."""

    def __init__(
        self, scores: Scores, rules: Rules, rng: np.random.Generator, workers: int | None
    ) -> None:
        self._scores, self._rules, self._rng, self._workers = scores, rules, rng, workers
        self._nodes = range(len(rules.allowed))
        self._screen = Screen(scores, rules, workers)
        self._candidates: list[list[int]] = []
        self._families: list[kernels.BestParents] = []
        for node in self._nodes:
            required = members(rules.required[node])
            first = [*required, *members(rules.start[node] & ~rules.required[node])]
            first = first[:MOST_CANDIDATES]
            sets = (1 << len(required)) - 1, (1 << len(first)) - 1
            scorer = scores.of[node].among(node, first.copy())
            self._candidates.append(first)
            self._families.append(
                kernels.BestParents(scorer, *sets, rules.most_parents, scores.tolerance)
            )
        ranks = np.argsort(self._first_order())
        self._orders = kernels.Orders(self._families, ranks, scores.tolerance, streams(rng, 1))
        self._is_small = len(self._nodes) <= MOST_OFFERED + 1  # so that every pair can be tried
        given = [(parent, child) for child in self._nodes for parent in self._candidates[child]]
        self._link(given, list(combinations(self._nodes, 2)) if self._is_small else [])
        self._connect()

    def run(self) -> list[int]:
        """Each node's parents, with a bit for each column."""
        self._orders.climb(self._shuffled(self._nodes))
        self._widen()
        rounds_left = np.full(len(self._nodes), PATIENCE)
        for _ in range(MOST_ROUNDS):
            level, kin = self._orders.total(), self._kin()
            for pivot, movers in self._kicks(np.flatnonzero(rounds_left > 0)):
                self._orders.kick(pivot, movers)
            self._widen()
            rounds_left -= 1
            if self._orders.total() > level + self._scores.tolerance:
                now = self._kin()
                for node in self._nodes:
                    if now[node] != kin[node]:
                        rounds_left[[node, *now[node]]] = PATIENCE
            if rounds_left.max() <= 0:
                break
        return [sum(1 << parent for parent in own) for own in self._parents()]

    def _first_order(self) -> list[int]:
        """One that suits the required edges, and those of the start too if they agree."""
        try:
            return list(TopologicalSorter(dict(enumerate(self._candidates))).static_order())
        except CycleError:
            required = dict(enumerate(map(members, self._rules.required)))
            return list(TopologicalSorter(required).static_order())

    def _parents(self) -> list[list[int]]:
        pairs = zip(self._candidates, self._orders.parents(), strict=True)
        return [[own[place] for place in members(chosen)] for own, chosen in pairs]

    def _kin(self) -> list[set[int]]:
        """Each node's parents and children."""
        kin = list(map(set, parents := self._parents()))
        for child, own in enumerate(parents):
            for parent in own:
                kin[parent].add(child)
        return kin

    def _shuffled(self, nodes: Iterable[int]) -> Codes:
        return self._rng.permutation(np.fromiter(nodes, np.int32))

    def _kicks(self, pivots: Iterable[int]) -> Iterator[tuple[int, list[int]]]:
        """One, two or all of a node's parents, or of its children, to go to its other side.

        Two parents that act together often gain nothing until both have moved. In a large graph
        only an edge in a triangle is kicked, since edges that point the wrong way need others to
        make up for it.
        """
        parents, near = self._parents(), self._kin()
        children: list[list[int]] = [[] for _ in self._nodes]
        for child, own in enumerate(parents):
            for parent in own:
                children[parent].append(child)
        for pivot in self._shuffled(pivots).tolist():
            strangers = set(self._candidates[pivot]) - near[pivot] if self._is_small else ()
            for side in (children[pivot], parents[pivot], strangers):
                kin = self._shuffled(side).tolist()[:MOST_KIN]
                for count in sorted({1, 2, max(len(kin), 1)}):
                    for movers in combinations(kin, count):
                        if self._is_small or any(near[pivot] & near[mover] for mover in movers):
                            yield pivot, list(movers)

    # Candidates

    def _link(self, wanted: list[Pair], offered: list[Pair]) -> set[int]:
        """Make the first of each pair a candidate of the second. Give the nodes that gain any.

        Those that are only offered, and the reverse of each pair, are left out of a long list.
        """
        candidates, widened = self._candidates, set()
        reverses = [(child, parent) for parent, child in wanted + offered]
        for pairs, most in ((wanted, MOST_CANDIDATES), (reverses + offered, MOST_OFFERED)):
            for parent, child in pairs:
                own = candidates[child]
                if (
                    len(own) < most
                    and parent not in own
                    and self._rules.allowed[child] >> parent & 1
                ):
                    own.append(parent)
                    widened.add(child)
        nodes = list(widened)

        def rescore(number: int) -> None:
            node = nodes[number]
            self._families[node].scorer = self._scores.of[node].among(node, candidates[node].copy())

        run_all(len(nodes), rescore, self._workers)
        return widened

    def _connect(self) -> None:
        """Tell the kernel of the candidates."""
        # For each node, a record of each neighbour: its number, its bit among the node's
        # candidates, and the node's bit among its own.
        near: list[dict[int, list[int]]] = [{} for _ in self._nodes]
        its_bit, own_bit = 1, 2
        for child, own in enumerate(self._candidates):
            for place, parent in enumerate(own):
                near[child].setdefault(parent, [parent, 0, 0])[its_bit] = 1 << place
                near[parent].setdefault(child, [child, 0, 0])[own_bit] = 1 << place
        fields = np.array([each for own in near for each in own.values()], np.uint64).reshape(-1, 3)
        self._orders.connect(np.cumsum([0, *map(len, near)]), fields)

    def _widen(self) -> None:
        """Add the promising candidates and climb, until there are no more.

        Two parents of one node are offered to each other, since if its edges point the wrong way,
        one of them may be its child.
        """
        while True:
            parents = self._parents()
            spouses = [pair for own in parents for pair in combinations(own, 2)]
            if not (widened := self._link(self._screen.promising_edges(parents), spouses)):
                return
            self._connect()
            self._orders.climb(self._shuffled(widened))
