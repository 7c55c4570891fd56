"""What the zeros and near-zeros of a network's tables mean for a chain that moves among its states.

A table *ties* variables where the cells that are not 0 are no product of a set of states for each.
Changing one variable at a time may then never lead from one possible state to another.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from expfam._types import Bools, Codes, Floats, Ints
from expfam.data.labels import ABSENT
from expfam.graphs.inference.graph import FactorGraph, States

# Each loop over rounds below may stop early, which only leaves more variables tied.
MAX_ROUNDS = 200
MAX_COMPARED = 2**26  # pairs of states, in the search for those that others can replace
NEAR_ZERO = np.log(1e3)  # a cell this far below the others is as good as 0 to a chain

T = TypeVar("T", bound=np.generic)


class Stack(NamedTuple):
    """The tables of one shape, along a first axis."""

    places: Ints  # in the graph's `scopes`, of shape (tables, variables)
    variables: Codes  # of the same shape
    states: list[Ints]  # for each variable, where its states lie among all the states
    logs: Floats

    def live(self, allowed: Bools) -> Bools:
        """The cells that are not 0, and whose states are all allowed."""
        live = self.logs > -np.inf
        for axis in range(len(self.states)):
            live &= self.along(axis, allowed)
        return live

    def along(self, axis: int, by_state: Bools) -> Bools:
        """A value for each state of one variable, shaped to broadcast against the tables."""
        return np.expand_dims(by_state[self.states[axis]], self.other_axes(axis))

    def other_axes(self, axis: int) -> tuple[int, ...]:
        """The axes of `logs` for every variable but one."""
        return tuple(1 + other for other in range(len(self.states)) if other != axis)


def _lines(cells: NDArray[T], axis: int) -> NDArray[T]:
    """Stacked tables, as (tables, states of one variable, configurations of the others)."""
    return np.moveaxis(cells, 1 + axis, 1).reshape(len(cells), cells.shape[1 + axis], -1)


def _stacks(graph: FactorGraph, tables: Floats) -> Iterator[Stack]:
    sizes = np.diff(graph.edges)
    for size in np.unique(sizes):
        factors = np.flatnonzero(sizes == size)
        places = graph.edges[factors, None] + np.arange(size)
        shapes = graph.cards[graph.scopes[places]]
        by_shape = np.lexsort(shapes.T)
        changes = np.flatnonzero(np.diff(shapes[by_shape], axis=0).any(axis=1))
        for alike in np.split(by_shape, changes + 1):
            shape, variables = shapes[alike[0]], graph.scopes[places[alike]]
            cells = graph.cell_edges[factors[alike], None] + np.arange(shape.prod())
            states = [
                graph.state_edges[column, None] + np.arange(count)
                for column, count in zip(variables.T, shape, strict=True)
            ]
            yield Stack(places[alike], variables, states, tables[cells].reshape(-1, *shape))


class Support:
    """The states that the evidence and the zeros leave, and how the tables tie them together.

    A *place* is one variable of one table: an entry of the graph's `scopes`.
    """

    def __init__(self, graph: FactorGraph, tables: Floats, evidence: Codes) -> None:
        self.graph, self.tables, self.evidence = graph, tables, evidence

    @cached_property
    def stacks(self) -> list[Stack]:
        """The tables, stacked by shape."""
        return list(_stacks(self.graph, self.tables))

    @cached_property
    def _with_zeros(self) -> list[Stack]:
        return [stack for stack in self.stacks if stack.logs.min() == -np.inf]

    @cached_property
    def allowed(self) -> Bools:
        """Whether each state of each variable may be possible. If not, it is certainly not."""
        graph, observed = self.graph, np.flatnonzero(self.evidence != ABSENT)
        allowed: Bools = np.repeat(self.evidence == ABSENT, graph.cards)
        allowed[graph.state_edges[observed] + self.evidence[observed]] = True
        if self.tables.min() != -np.inf:
            return allowed
        for _ in range(MAX_ROUNDS):
            before = np.count_nonzero(allowed)
            for stack in self._with_zeros:
                live = stack.live(allowed)
                for axis, states in enumerate(stack.states):
                    allowed[states[~live.any(axis=stack.other_axes(axis))]] = False
            if np.count_nonzero(allowed) == before:
                break
        return allowed

    def counts(self, allowed: Bools) -> Ints:
        """How many states each variable has left."""
        counts: Ints = np.add.reduceat(allowed, self.graph.state_edges[:-1], dtype=np.int64)
        return counts

    def allowed_together(self, variables: Sequence[int]) -> Bools:
        """As `allowed`, for each cell of the joint table of some variables."""
        graph = self.graph
        axis_of = np.full(len(graph), ABSENT)
        axis_of[list(variables)] = np.arange(len(variables))
        together = np.ones(graph.cards[list(variables)], bool)
        for axis, variable in enumerate(variables):
            own = self.allowed[graph.state_edges[variable] : graph.state_edges[variable + 1]]
            np.moveaxis(together, axis, -1)[..., ~own] = False
        for stack in self._with_zeros:
            axes = axis_of[stack.variables]
            shared = np.count_nonzero(axes != ABSENT, axis=1) > 1
            for live, own in zip(stack.live(self.allowed)[shared], axes[shared], strict=True):
                seen = live.any(axis=tuple(np.flatnonzero(own == ABSENT)))
                np.moveaxis(together, own[own != ABSENT], range(seen.ndim))[~seen] = False
        return together

    def nearest_allowed(self, codes: States) -> States:
        """Rows of codes, with each state that is not allowed replaced by one that is."""
        firsts, listed = self.graph.state_edges[:-1], np.flatnonzero(self.allowed)
        counts = self.counts(self.allowed)
        ranks = np.cumsum(counts) - counts + codes * counts // self.graph.cards
        return np.where(self.allowed[firsts + codes], codes, listed[ranks] - firsts)

    # Zeros

    def forbidden(self, allowed: Bools) -> Ints:
        """For each place, the most states that the table's other variables can rule out for it.

        The table ties those of its variables for which this is not 0.
        """
        most, counts = np.zeros(len(self.graph.scopes), np.int64), self.counts(allowed)
        for stack in self._with_zeros:
            live = stack.live(allowed)
            for axis in range(len(stack.states)):
                left = _lines(live, axis).sum(axis=1)
                lost = np.where(left > 0, counts[stack.variables[:, axis], None] - left, 0)
                most[stack.places[:, axis]] = lost.max(axis=1)
        return most

    @cached_property
    def essential(self) -> Bools:
        """The allowed states, less those that another state can always replace.

        From any possible state, changes of one variable at a time lead to one that has only these.
        So zeros that do not tie them cut nothing off: an empty site does this for a hard-core gas.
        """
        graph, essential = self.graph, self.allowed.copy()
        widest = int(graph.cards.max())
        if (len(graph) + graph.n_cells / widest) * widest**2 > MAX_COMPARED:
            return essential
        exists = np.arange(widest) < graph.cards[:, None]
        earlier = np.tri(widest, k=-1, dtype=bool)
        for _ in range(MAX_ROUNDS):
            left = np.zeros(exists.shape, bool)
            left[exists] = essential
            # Entry (v, a, b) says that wherever v may be in state a, it may be in state b.
            replaces = left[:, :, None] & left[:, None]
            for stack in self._with_zeros:
                live = stack.live(essential)
                for axis in range(len(stack.states)):
                    lines = _lines(live, axis).astype(np.float32)
                    table, old, new = np.nonzero(lines @ (1 - lines).swapaxes(1, 2))
                    replaces[stack.variables[table, axis], old, new] = False
            # Of two states that replace each other, the first stays.
            spare = (replaces & (earlier | ~replaces.swapaxes(1, 2))).any(axis=2)[exists]
            if not spare.any():
                break
            essential &= ~spare
        return essential

    def can_step_aside(self, variables: Bools) -> bool:
        """Whether these variables have so many states to spare that their ties cut nothing off.

        One that always has a state which suits its neighbours both before and after one of them
        moves can make way for any path of theirs, and so can be left out of the question. That
        goes on until none is left, as it does for colourings with two colours to spare.
        """
        from scipy import sparse

        graph, forbidden = self.graph, self.forbidden(self.essential)
        counts, owners, left = self.counts(self.essential), graph.owners, variables.copy()
        shape = len(graph.edges) - 1, len(graph)
        for _ in range(MAX_ROUNDS):
            tied = (forbidden > 0) & left[graph.scopes]
            tied &= np.bincount(owners, tied)[owners] > 1
            losses = sparse.csr_array((forbidden * tied, graph.scopes, graph.edges), shape)
            members = sparse.csr_array((tied * 1, graph.scopes, graph.edges), shape)
            by_neighbour = (losses.T @ members).tocoo()
            apart = by_neighbour.row != by_neighbour.col
            by_one = np.zeros(len(graph))
            np.maximum.at(by_one, by_neighbour.row[apart], by_neighbour.data[apart])
            roomy = left & (counts > losses.sum(axis=0) + by_one)
            # A table of three or more still binds the others when one is left out.
            roomy[graph.scopes[tied & (np.bincount(owners, tied)[owners] > 2)]] = False
            left &= ~roomy
            if not (roomy.any() and left.any()):
                break
        return not left.any()

    # Near-zeros

    @cached_property
    def strengths(self) -> Floats:
        """For each place, the range of its log table once each variable's own effect is taken out.

        It is -log ε for a copy with the noise ε, and infinite where zeros tie the table.
        """
        strengths = np.zeros(len(self.graph.scopes))
        for stack in self.stacks:
            if len(stack.states) == 1:
                continue
            live, cell_axes = stack.live(self.allowed), tuple(range(1, stack.logs.ndim))
            rest = np.where(live, stack.logs, 0)
            for axis in range(len(stack.states)):
                others = stack.other_axes(axis)
                count = np.maximum(live.sum(axis=others, keepdims=True), 1)
                rest -= live * rest.sum(axis=others, keepdims=True) / count
            strengths[stack.places] = np.ptp(rest, axis=cell_axes)[:, None]
        owners = self.graph.owners
        strengths[np.bincount(owners, self.forbidden(self.allowed))[owners] > 0] = np.inf
        return strengths

    def spanning(self, places: Bools, blocks: Ints) -> Bools:
        """Those of some places whose table has another of them in a different block."""
        owners, own = self.graph.owners[places], blocks[self.graph.scopes[places]]
        split = np.zeros(len(self.graph.edges), bool)
        split[owners[1:][(owners[1:] == owners[:-1]) & (own[1:] != own[:-1])]] = True
        return places & split[self.graph.owners]

    def barrier_heights(self, blocks: Ints) -> Floats:
        """About the log weight that each variable gives up if it changes before other blocks do.

        That is its strongest table, and half of the rest, since some of those pull its way.
        """
        graph = self.graph
        across = self.spanning((self.counts(self.allowed) > 1)[graph.scopes], blocks)
        if not across.any():
            return np.zeros(len(graph))
        across &= np.isfinite(self.strengths)
        variables, strengths = graph.scopes[across], self.strengths[across]
        strongest = np.zeros(len(graph))
        np.maximum.at(strongest, variables, strengths)
        return (strongest + np.bincount(variables, strengths, len(graph))) / 2

    def barred(self) -> Bools:
        """The places whose variable near-zeros can hold still.

        It has no state in which every configuration of the rest of its table is far from 0.
        """
        barred = np.zeros(len(self.graph.scopes), bool)
        for stack in self.stacks:
            if self.strengths[stack.places].max() < NEAR_ZERO:
                continue
            live = stack.live(self.allowed)
            for axis in range(len(stack.states)):
                own = _lines(live, axis)
                logs = np.where(own, _lines(stack.logs, axis), -np.inf)
                low = own & (logs < logs.max(axis=(1, 2), keepdims=True) - NEAR_ZERO)
                suits = own.any(axis=2) & ~low.any(axis=2)
                barred[stack.places[:, axis]] = ~suits.any(axis=1)
        barred &= self.strengths >= NEAR_ZERO
        return barred
