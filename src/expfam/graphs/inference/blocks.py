"""Which variables a Gibbs sweep draws together, each block exactly, by a junction tree."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from expfam._build import kernels
from expfam.data.labels import ABSENT
from expfam.data.limits import MAX_MEMORY
from expfam.errors import DataError, TooLargeError
from expfam.graphs.inference.exact import BUDGET, IMPOSSIBLE, Sweep
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.inference.ordering import adjacency, elimination_order
from expfam.graphs.inference.support import NEAR_ZERO, Support

if TYPE_CHECKING:
    from expfam._kernels import Tree

ALONE = -1  # the block of a variable that is in none
HELD = 6.0  # the total strength of a variable's tables, from which it may be slow to change
TIGHT = np.log(50)  # the strength of a table whose variables are better drawn together
MAX_SEARCHED = 5000  # variables in a component that is tried whole, though no table is tight

# What a block may cost, in the entries of its tree. An isolated block is summed only once.
ISOLATED_IF_HELD = 2.0**20
ISOLATED_IF_TIGHT = 2.0**25
ISOLATED_AT_MOST = MAX_MEMORY / 16
EACH_IF_TIGHT = 64  # for each variable, in each sweep
EACH_IF_TIED = 256
SMALL_IF_TIED = 2.0**16  # in each sweep, however few its variables
SEARCHED = 32  # times the budget, from which a longer search may yet find an order within it


class Blocks:
    """The blocks of one network, given its evidence.

    A whole connected component is best: it is *isolated*, so it is summed once and its draws are
    independent. Where that costs too much, the blocks are what near-zeros tie, or else what zeros
    tie. Zeros that are left between blocks must provably cut no state off.
    """

    def __init__(self, support: Support, max_memory: float = MAX_MEMORY) -> None:
        self.support, self.graph, self.max_memory = support, support.graph, max_memory
        counts = support.counts(support.allowed)
        if not counts.all():
            raise DataError(IMPOSSIBLE)
        self.free = counts > 1
        self.block = np.full(len(counts), ALONE)  # each is named by one of its variables
        self.rank = np.zeros(len(counts), np.int64)  # in the order of elimination
        self.entries = 0.0  # that each sweep sums
        self.isolated = np.zeros(len(counts), bool)
        self._isolated_tree: Tree | None = None
        self._refused: dict[bytes, float] = {}
        self._choose()
        self._refused.clear()
        self.single = self.free & (self.block == ALONE)
        self.units = np.where(self.block == ALONE, np.arange(len(counts)), self.block)
        self._phases = self._apart()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_isolated_tree": None}

    # The choice

    def _choose(self) -> None:
        graph, support = self.graph, self.support
        strengths = support.strengths * 1.0
        strengths[~self.free[graph.scopes]] = 0
        held = np.bincount(graph.scopes, strengths, len(graph)) >= HELD
        tight = np.bincount(graph.scopes, strengths >= TIGHT, len(graph)) > 0
        if not (held.any() or tight.any()):
            return
        components = self._groups(np.ones(len(graph.scopes), bool))
        small = np.bincount(components + 1)[components + 1] <= MAX_SEARCHED
        has_tight = np.isin(components, components[tight])
        has_held = np.isin(components, components[held]) & small & ~has_tight
        self._take(np.where(has_held, components, ALONE), ISOLATED_IF_HELD)
        self._take(np.where(has_tight, components, ALONE), ISOLATED_IF_TIGHT)
        self.isolated = self.block != ALONE
        for least in (TIGHT, NEAR_ZERO, 2 * NEAR_ZERO):
            self._take(self._groups(strengths >= least), each=EACH_IF_TIGHT)
        tied = self._groups(support.forbidden(support.allowed) > 0)
        if not self._take(tied, SMALL_IF_TIED, EACH_IF_TIED).any():
            return
        tied = self._groups(support.forbidden(support.essential) > 0)
        left = self._take(tied, SMALL_IF_TIED, EACH_IF_TIED)
        if not left.any() or support.can_step_aside(left):
            return
        needed = np.isin(components, components[left])
        limit = ISOLATED_AT_MOST * self.max_memory / MAX_MEMORY
        if self._take(np.where(needed, components, ALONE), limit).any():
            raise _too_costly(int(np.bincount(tied[left]).max()))
        self.isolated |= needed

    def _groups(self, bonds: np.ndarray) -> np.ndarray:
        """The variables in no block yet, grouped by the tables that hold them at these places."""
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        graph, n = self.graph, len(self.graph)
        bonds = bonds & (self.free & (self.block == ALONE))[graph.scopes]
        variables, owners = graph.scopes[bonds], graph.owners[bonds]
        together = owners[1:] == owners[:-1]
        pairs = variables[1:][together], variables[:-1][together]
        links = sparse.coo_array((np.ones(len(pairs[0])), pairs), (n, n))
        labels = connected_components(links, directed=False)[1]
        _, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
        return np.where(sizes[labels] > 1, firsts[labels], ALONE)

    def _take(self, groups: np.ndarray, total: float = 0, each: float = 0) -> np.ndarray:
        """Make blocks of the groups that cost at most `total`, or `each` for each variable.

        Return which variables are in the other groups.
        """
        members = np.flatnonzero(groups != ALONE)
        if not len(members):
            return groups != ALONE
        budget = max(total, each * len(members))
        # Several kinds of tie often give the same groups.
        key = groups.tobytes()
        entries, order = np.inf, members
        if budget > self._refused.get(key, -1):
            inner = self._within(groups, members)
            order = elimination_order(inner, np.ones(len(inner), bool), SEARCHED * budget)
            tree = kernels.Tree(inner.compiled, order, np.empty(inner.n_cells))
            tree.plan(inner.nothing_seen(), 0)
            entries, self._refused[key] = tree.n_entries, budget
        if entries <= budget:
            self.block[members] = groups[members]
            self.rank[members[order]] = np.arange(len(members))
            self.entries += entries if each else 0
            return np.zeros(len(groups), bool)
        # Try the groups by halves, the largest apart, since most often only those cost too much.
        names, sizes = np.unique(groups[members], return_counts=True)
        if len(names) == 1:
            return groups != ALONE
        largest_first = np.argsort(-sizes, kind="stable")
        half = max(1, int(np.searchsorted(np.cumsum(sizes[largest_first]), len(members) / 2)))
        large = np.isin(groups, names[largest_first[:half]])
        left = self._take(np.where(large, groups, ALONE), total, each)
        return left | self._take(np.where(large, ALONE, groups), total, each)

    def _within(self, groups: np.ndarray, members: np.ndarray) -> FactorGraph:
        """The graph of each group given all the others, side by side."""
        graph = self.graph
        places = np.flatnonzero(groups[graph.scopes] != ALONE)
        pieces = graph.owners[places] * len(graph) + groups[graph.scopes[places]]
        by_piece = np.argsort(pieces, kind="stable")
        starts = np.flatnonzero(np.diff(pieces[by_piece], prepend=-1))
        scopes = np.searchsorted(members, graph.scopes[places[by_piece]])
        return FactorGraph(graph.cards[members], np.append(starts, len(places)), scopes)

    def _apart(self) -> list[np.ndarray]:
        """The blocks that each sweep sums, in sets that share no table and can be one tree."""
        from scipy import sparse

        summed = (self.block != ALONE) & ~self.isolated
        if not summed.any():
            return []
        near = adjacency(self.graph, summed).tocoo()
        first, second = self.block[near.row], self.block[near.col]
        across = first != second
        links = sparse.csr_array((near.data[across], (first[across], second[across])), near.shape)
        colours = kernels.colour_graph(
            links.indptr.astype(np.int64), links.indices.astype(np.int32)
        )[self.block]
        return [summed & (colours == colour) for colour in np.unique(colours[summed])]

    def is_exact(self) -> bool:
        """Whether each sweep is an independent draw: no table joins two separate updates."""
        graph, repeated = self.graph, self.free & ~self.isolated
        return bool(np.bincount(graph.owners, repeated[graph.scopes]).max() <= 1)

    def doubt(self) -> str | None:
        """Why the chains may miss states whatever they show, if they may."""
        if not (self.free & ~self.isolated).any():
            return None
        barred = self.support.barred() & self.free[self.graph.scopes]
        if not self.support.spanning(barred, self.units).any():
            return None
        return (
            "cells that are nearly 0 tie more variables than can be drawn together, so the chains "
            "may never reach some likely states"
        )

    # The trees

    def _planned(self, hidden: np.ndarray) -> Tree:
        order = np.argsort(self.rank, kind="stable").astype(np.int32)
        tree = kernels.Tree(self.graph.compiled, order, self.support.tables)
        states = self.support.nearest_allowed(np.zeros(len(hidden), np.int32))
        if not tree.plan(np.where(hidden, ABSENT, states).astype(np.int32), self.max_memory):
            raise _too_costly(int(np.count_nonzero(hidden)))
        return tree

    def isolated_tree(self) -> Tree | None:
        """Summed once, and then only read, so that every thread shares it."""
        if self._isolated_tree is None and self.isolated.any():
            tree = self._planned(self.isolated)
            while not tree.advance(Sweep.SUM, None, None, BUDGET):
                pass
            self._isolated_tree = tree
        return self._isolated_tree

    def working_trees(self) -> tuple[Tree, ...]:
        """For the other blocks. Each sweep writes to them, so a thread needs its own."""
        return tuple(map(self._planned, self._phases))


def _too_costly(size: int) -> TooLargeError:
    return TooLargeError(
        f"Zeros in the tables tie {size} variables together. Gibbs may never reach some states by "
        "changing one at a time, and drawing them all at once costs too much. Give more evidence, "
        'raise max_memory= of infer, or use infer(method="mean_field").'
    )
