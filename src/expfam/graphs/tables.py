"""The statistics of discrete networks: the weight in each cell of each table."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, log, prod
from typing import NamedTuple, TypeAlias

import numpy as np

from expfam._build import kernels
from expfam._types import AxisIndex, Codes, Floats
from expfam.core.reading import Reader
from expfam.data.block import Block
from expfam.data.labels import ABSENT, Encoded, as_list, object_array, positions, sort_order
from expfam.data.limits import require_memory
from expfam.data.threads import FAN_IN, default_workers
from expfam.errors import DataError
from expfam.graphs.inference.graph import FactorGraph, States
from expfam.graphs.variables import UNKNOWN, Labels, Variables, recode
from expfam.summaries.base import Summary, join_tallies, pool_tally

Scopes: TypeAlias = tuple[tuple[int, ...], ...]  # the variables of each table
COPIES_IN_FIT = 5  # of the tables: counts, probabilities, their logarithms, and work


@lru_cache(maxsize=8)
def _graph(cards: tuple[int, ...], scopes: Scopes) -> FactorGraph:
    return FactorGraph.of(cards, scopes)


def graph_of(
    variables: Variables, scopes: Scopes, max_memory: float, copies: int = 1
) -> FactorGraph:
    """The graph of these tables, in which a variable whose states are not known has one.

    It is a TooLargeError unless this many copies of them would fit.
    """
    cards = tuple(len(variables.states_of(v)) or 1 for v in range(len(variables)))
    sizes = [prod(cards[v] for v in scope) for scope in scopes]
    largest = scopes[sizes.index(max(sizes))]
    work = (
        f"The table of {variables.names[largest[-1]]!r} and {len(largest) - 1} more, with the rest,"
    )
    size = 8 * min(sum(sizes), 10**30)
    require_memory(size, min(max_memory, 2**34 - 8), work, "Use smaller tables.")
    advice = "Use smaller tables, or raise max_memory=."
    require_memory(copies * size, max_memory, f"{work} in the {copies} copies of a fit,", advice)
    return _graph(cards, scopes)


def copies_in_pass(rows: Reader) -> int:
    """The most that are held at once, by the blocks that wait to be merged or by the fit after."""
    n_blocks = FAN_IN**3  # of rows that have not been counted
    if rows.n_rows is not None:
        n_blocks = -(-rows.n_rows * rows.width // rows.spec.block_cells)
    if n_blocks <= 1 and rows.in_memory:
        return COPIES_IN_FIT
    # A merge copies its parts, and every level of the tree may have one under way.
    n_levels = max(1, ceil(log(max(n_blocks, 2), FAN_IN)))
    n_merging = min(rows.workers or default_workers(), -(-n_blocks // FAN_IN))
    return COPIES_IN_FIT + min(n_blocks, FAN_IN) * (2 * n_merging + n_levels - 1)


def _ordered(labels: Iterable[Hashable]) -> Labels | None:
    array = object_array(labels)
    return tuple(array[sort_order(array)]) or None


class Discovered(NamedTuple):
    """A block's rows, coded in the states that are declared or else that the block shows."""

    variables: Variables
    codes: Codes
    declared: tuple[bool, ...]  # whether the model or the column's type gave each one's states


def discover(variables: Variables, block: Block) -> Discovered:
    """Code the block, and find the states of each variable that has none yet."""
    if variables.known:
        return Discovered(variables, variables.encode(block.data), (True,) * len(variables))
    codes = np.empty(block.data.shape, np.int32, order="F")
    labels, declared = [], []
    for place, name in enumerate(variables.names):
        column = block.data.column(place)
        states = variables.states_of(place) or column.categories
        declared.append(bool(states))
        if states:
            found = column.numbered()
        else:
            found = column.labels()
            states = _states_seen(name, found, block)
        labels.append(states)
        codes[:, place] = recode(found, states or ())
    return Discovered(Variables(variables.names, labels), codes, tuple(declared))


def _states_seen(name: Hashable, column: Encoded, block: Block) -> Labels | None:
    """The labels that have any weight, in order. Floats must be whole, and become integers."""
    seen = column.labels
    if block.weights is not None:
        seen = seen[np.bincount(column.codes + 1, block.weights, len(seen) + 1)[1:] > 0]
    if seen.dtype == object and set(map(type, seen)) == {int, float}:
        seen = seen.astype(np.float64)
    if seen.dtype.kind == "f":
        if (fractions := ~np.isfinite(seen) | (seen != np.floor(seen))).any():
            raise DataError(
                f"Column {name!r} holds {seen[fractions][0]}, which is no label. Bin it, list its "
                "states in states= or, in a BayesNet, give it a family such as Normal() in nodes=."
            )
        seen = object_array(map(int, seen))
    return _ordered(as_list(seen))


@dataclass(eq=False)
class Tables(Summary):
    """A table counts the rows that have all of its variables."""

    tally: Floats
    counts: Floats  # shape (*batch, cells)
    variables: Variables
    scopes: Scopes
    declared: tuple[bool, ...]

    @classmethod
    def of(
        cls, block: Block, variables: Variables, scopes: Scopes, copies: int = COPIES_IN_FIT
    ) -> Tables:
        """The counts of one block, of which the fit will hold this many copies."""
        variables, codes, declared = discover(variables, block)
        tally = screen(codes, block)
        weights = None if block.weights is None else np.ascontiguousarray(block.weights, np.float64)
        counts = graph_of(variables, scopes, block.max_memory, copies).compiled.count(
            codes, weights
        )
        return cls(tally, counts[None], variables, scopes, declared)

    def over(self, variables: Variables, max_memory: float = np.inf) -> Tables:
        """The same counts in tables of other states, which must include those that have any."""
        if variables == self.variables:
            return self
        places = []
        for v, name in enumerate(variables.names):
            own_states = self.variables.states_of(v)
            places.append(positions(own_states, variables.states_of(v)))
            if (places[-1] == ABSENT).any():
                unknown = own_states[places[-1].argmin()]
                raise DataError(
                    f"The statistics have the state {unknown!r} of {name!r}, but the model has not"
                )
        old, new = (graph_of(each, self.scopes, max_memory) for each in (self.variables, variables))
        counts = np.zeros((*self.counts.shape[:-1], new.n_cells))
        for group in np.ndindex(counts.shape[:-1]):
            pairs = zip(
                self.scopes, old.split(self.counts[group]), new.split(counts[group]), strict=True
            )
            for scope, source, target in pairs:
                if source.any():
                    target[np.ix_(*(places[v] for v in scope))] = source
        return Tables(self.tally, counts, variables, self.scopes, self.declared)

    @classmethod
    def join(cls, parts: Sequence[Tables], max_memory: float) -> Tables:
        variables = parts[0].variables
        declared = tuple(map(any, zip(*(part.declared for part in parts), strict=True)))
        if any(part.variables != variables for part in parts):
            labels = []
            for v in range(len(variables)):
                # Declared labels come first, so that they keep their order.
                ranked = sorted(parts, key=lambda part: not part.declared[v])
                union = tuple(
                    dict.fromkeys(s for part in ranked for s in part.variables.states_of(v))
                )
                labels.append(union if declared[v] else _ordered(union))
            variables = Variables(variables.names, labels)
        counts = np.concatenate([part.over(variables, max_memory).counts for part in parts])
        return cls(join_tallies(parts), counts, variables, parts[0].scopes, declared)

    def pool(self, codes: Codes, n_groups: int) -> Tables:
        counts = kernels.group_sums(self.counts, None, codes, n_groups)
        tally = pool_tally(self.tally, codes, n_groups)
        return Tables(tally, counts, self.variables, self.scopes, self.declared)

    def take(self, *index: AxisIndex) -> Tables:
        return Tables(
            self.tally[:, *index], self.counts[index], self.variables, self.scopes, self.declared
        )


def screen(codes: States, block: Block) -> Floats:
    """The block's tally. Unknown labels become gaps, and a row that is all gaps has no weight."""
    tally = np.zeros((3, 1))
    if codes.min(initial=0) >= 0:
        tally[0] = block.n_rows if block.weights is None else block.weights.sum(dtype=np.float64)
        return tally
    counted = block.counted(np.ones(block.n_rows, bool))
    tally[0] = block.sums((codes.max(axis=1) >= 0)[:, None])[0]
    tally[1] = np.count_nonzero(codes == ABSENT, axis=1) @ counted
    tally[2] = np.count_nonzero(codes == UNKNOWN, axis=1) @ counted
    np.maximum(codes, ABSENT, out=codes)
    return tally
