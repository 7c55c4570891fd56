"""Which variables a Gibbs sweep draws together, each block exactly, by a junction tree."""

from __future__ import annotations

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Floats, Ints
from expfam.data.labels import ABSENT
from expfam.data.limits import MAX_MEMORY
from expfam.errors import DataError, TooLargeError
from expfam.graphs.inference.exact import BUDGET, IMPOSSIBLE, Sweep
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.inference.ordering import adjacency, elimination_order
from expfam.graphs.inference.support import NEAR_ZERO, Support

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
        self.free = counts > 1  # the variables that can change
        self.block = np.full(len(counts), ALONE)  # each is named by one of its variables
        self.rank = np.zeros(len(counts), np.int64)  # in the order of elimination
        self.entries = 0.0  # that each sweep sums
        self.isolated = np.zeros(len(counts), bool)
        self._isolated_tree: kernels.Tree | None = None
        self._refused: dict[bytes, float] = {}  # the budget at which some groups were last tried
        self._choose()
        self._refused.clear()
        self.single = self.free & (self.block == ALONE)  # those that are drawn one at a time
        # As `block`, but a variable that is in none has a number of its own.
        self.labels = np.where(self.block == ALONE, np.arange(len(counts)), self.block)
        self._phases = self._independent_sets()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_isolated_tree": None}

    # The choice

    def _choose(self) -> None:
        graph, support = self.graph, self.support
        strengths = support.strengths.copy()
        strengths[~self.free[graph.scopes]] = 0
        held = np.bincount(graph.scopes, strengths, len(graph)) >= HELD
        tight = np.bincount(graph.scopes, strengths >= TIGHT, len(graph)) > 0
        if not (held.any() or tight.any()):
            return
        components = self._groups(np.ones(len(graph.scopes), bool))
        small = np.bincount(components + 1)[components + 1] <= MAX_SEARCHED
        has_tight = np.isin(components, components[tight])
        has_held = np.isin(components, components[held]) & small & ~has_tight
        self._make_blocks(np.where(has_held, components, ALONE), ISOLATED_IF_HELD)
        self._make_blocks(np.where(has_tight, components, ALONE), ISOLATED_IF_TIGHT)
        self.isolated = self.block != ALONE
        for least in (TIGHT, NEAR_ZERO, 2 * NEAR_ZERO):
            self._make_blocks(self._groups(strengths >= least), each=EACH_IF_TIGHT)
        self._cover_zeros(components)

    def _cover_zeros(self, components: Ints) -> None:
        """Make blocks of what zeros tie, until those that are left provably cut no state off."""
        support = self.support
        tied = self._groups(support.forbidden(support.allowed) > 0)
        if not self._make_blocks(tied, SMALL_IF_TIED, EACH_IF_TIED).any():
            return
        tied = self._groups(support.forbidden(support.essential) > 0)
        left = self._make_blocks(tied, SMALL_IF_TIED, EACH_IF_TIED)
        if not left.any() or support.can_step_aside(left):
            return
        needed = np.isin(components, components[left])
        limit = ISOLATED_AT_MOST * self.max_memory / MAX_MEMORY
        if self._make_blocks(np.where(needed, components, ALONE), limit).any():
            raise _too_costly(int(np.bincount(tied[left]).max()))
        self.isolated |= needed

    def _groups(self, bonds: Bools) -> Ints:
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

    def _make_blocks(self, groups: Ints, total: float = 0, each: float = 0) -> Bools:
        """Make blocks of the groups that cost at most `total`, or `each` for each variable.

        Return which variables are in the other groups.
        """
        grouped: Bools = groups != ALONE
        members = np.flatnonzero(grouped)
        if not len(members):
            return grouped
        budget = max(total, each * len(members))
        # Several kinds of tie often give the same groups.
        key = groups.tobytes()
        if budget > self._refused.get(key, -1):
            inner = self._graph_within(groups, members)
            order = elimination_order(inner, np.ones(len(inner), bool), SEARCHED * budget)
            tree = kernels.Tree(inner.compiled, order, np.empty(inner.n_cells))
            tree.plan(inner.nothing_seen(), 0)
            self._refused[key] = budget
            if tree.n_entries <= budget:
                self.block[members] = groups[members]
                self.rank[members[order]] = np.arange(len(members))
                if each:  # an isolated block is summed only once
                    self.entries += tree.n_entries
                return np.zeros(len(groups), bool)
        # Try the groups by halves, the largest apart, since most often only those cost too much.
        names, sizes = np.unique(groups[members], return_counts=True)
        if len(names) == 1:
            return grouped
        largest_first = np.argsort(-sizes, kind="stable")
        half = max(1, int(np.searchsorted(np.cumsum(sizes[largest_first]), len(members) / 2)))
        large = np.isin(groups, names[largest_first[:half]])
        left = self._make_blocks(np.where(large, groups, ALONE), total, each)
        return left | self._make_blocks(np.where(large, ALONE, groups), total, each)

    def _graph_within(self, groups: Ints, members: Ints) -> FactorGraph:
        """The graph of each group given all the others, side by side."""
        graph = self.graph
        places = np.flatnonzero(groups[graph.scopes] != ALONE)
        pieces = graph.owners[places] * len(graph) + groups[graph.scopes[places]]
        by_piece = np.argsort(pieces, kind="stable")
        starts = np.flatnonzero(np.diff(pieces[by_piece], prepend=-1))
        scopes = np.searchsorted(members, graph.scopes[places[by_piece]])
        return FactorGraph(graph.cards[members], np.append(starts, len(places)), scopes)

    def _independent_sets(self) -> list[Bools]:
        """The blocks that each sweep sums, in sets that share no table and can be one tree."""
        from scipy import sparse

        summed = (self.block != ALONE) & ~self.isolated
        if not summed.any():
            return []
        near = adjacency(self.graph, summed).tocoo()
        first, second = self.block[near.row], self.block[near.col]
        across = first != second
        links = sparse.csr_array((near.data[across], (first[across], second[across])), near.shape)
        edges, neighbours = links.indptr.astype(np.int64), links.indices.astype(np.int32)
        colours = kernels.colour_graph(edges, neighbours)[self.block]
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
        if not self.support.spanning(barred, self.labels).any():
            return None
        return (
            "cells that are nearly 0 tie more variables than can be drawn together, so the chains "
            "may never reach some likely states"
        )

    # The trees

    def _planned_tree(self, hidden: Bools, tables: Floats) -> kernels.Tree:
        order = np.argsort(self.rank, kind="stable").astype(np.int32)
        tree = kernels.Tree(self.graph.compiled, order, tables)
        states = self.support.nearest_allowed(np.zeros(len(hidden), np.int32))
        if not tree.plan(np.where(hidden, ABSENT, states).astype(np.int32), self.max_memory):
            raise _too_costly(int(np.count_nonzero(hidden)))
        return tree

    def isolated_tree(self) -> kernels.Tree | None:
        """The tree of the isolated blocks: summed once and then only read, so threads share it."""
        if self._isolated_tree is None and self.isolated.any():
            tree = self._planned_tree(self.isolated, self.support.tables)
            while not tree.advance(Sweep.SUM, None, None, BUDGET):
                pass
            self._isolated_tree = tree
        return self._isolated_tree

    def working_trees(self) -> tuple[kernels.Tree, ...]:
        """The trees of the other blocks. Each sweep writes to them, so a thread needs its own."""
        return tuple(self._planned_tree(phase, self.support.tables) for phase in self._phases)

    def trees_on(self, tables: Floats) -> tuple[kernels.Tree, ...]:
        """Working trees of all the blocks, which read these tables in place of the model's."""
        phases = [self.isolated, *self._phases]
        return tuple(self._planned_tree(phase, tables) for phase in phases if phase.any())


def _too_costly(size: int) -> TooLargeError:
    return TooLargeError(
        f"Zeros in the tables tie {size} variables together. Gibbs may never reach some states by "
        "changing one at a time, and drawing them all at once costs too much. Give more evidence, "
        'raise max_memory= of infer, or use infer(method="loopy").'
    )
