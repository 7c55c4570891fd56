"""What the user requires of a graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from expfam._types import Bools
from expfam.data.labels import no_column
from expfam.data.networkx_graphs import Edge, HasLinks, directed_edges, is_networkx
from expfam.graphs.directed.dag import Dag, checked_edges
from expfam.graphs.directed.structure.sets import members
from expfam.graphs.directed.structure.table import Table
from expfam.results.fit import Fit

MOST_CANDIDATES = 60  # for the parents of one node


class Rules(NamedTuple):
    """Each list has a set of parents for each node, with a bit for each column."""

    required: list[int]
    allowed: list[int]
    start: list[int]
    most_parents: int

    def may_be_parents(self, child: int) -> Bools:
        """A new array, with a flag for each column."""
        n_columns = len(self.allowed)
        packed = np.frombuffer(self.allowed[child].to_bytes(n_columns // 8 + 1, "little"), np.uint8)
        return np.unpackbits(packed, count=n_columns, bitorder="little").astype(bool)

    def within(self, parents: Iterable[int]) -> Rules:
        """With only these sets allowed, besides what is required."""
        sets = zip(self.allowed, parents, self.required, strict=True)
        allowed = [before & own | required for before, own, required in sets]
        start = [own & may for own, may in zip(self.start, allowed, strict=True)]
        return self._replace(allowed=allowed, start=start)

    @property
    def has_no_direction(self) -> bool:
        """Whether every edge may be there or not, and point either way."""
        everyone = (1 << len(self.allowed)) - 1
        is_open = all(own | 1 << node == everyone for node, own in enumerate(self.allowed))
        return is_open and not any(self.required)


def checked_rules(table: Table, max_parents: Any, require: Any, forbid: Any, start: Any) -> Rules:
    """A node of labels can have no parent of numbers, since its table would have no end."""
    names = table.names
    if not (max_parents is None or (isinstance(max_parents, Integral) and int(max_parents) >= 0)):
        raise ValueError(f"max_parents must be a whole number from 0, or None; not {max_parents!r}")
    limit = MOST_CANDIDATES if max_parents is None else min(int(max_parents), MOST_CANDIDATES)
    most_parents = len(names)
    if not table.is_labelled.all():
        # With more columns than rows, some parents would explain any column by chance.
        most_parents = min(most_parents, max(1, int(table.n / np.log(table.n + 2) / 2)))
    required_edges = _edges_of(require, "require")
    start_edges = _edges_of(start, "start")
    required, started = _as_sets(required_edges, names), _as_sets(start_edges, names)
    for edges in filter(None, (required_edges, start_edges)):
        Dag(edges, names, ())  # which refuses a cycle
    most_parents = max(most_parents, *(own.bit_count() for own in required))

    most_parents = min(most_parents, limit)

    labels = sum(1 << int(column) for column in np.flatnonzero(table.is_labelled))
    anyone = (1 << len(names)) - 1
    forbidden = _as_sets(_edges_of(forbid, "forbid"), names)
    allowed = []
    for node, name in enumerate(names):
        possible = labels if table.is_labelled[node] else anyone
        allowed.append(possible & ~forbidden[node] & ~(1 << node))
        for parent in members(required[node] & ~allowed[node]):
            why = "it is forbidden too"
            if not possible >> parent & 1:
                why = "numbers can be a parent only of numbers"
            raise ValueError(f"The edge {(names[parent], name)} cannot be required: {why}")
        if required[node].bit_count() > most_parents:
            raise ValueError(
                f"require gives {name!r} more than the {limit} parents that max_parents allows"
            )
    started = [own & may for own, may in zip(started, allowed, strict=True)]
    return Rules(required, allowed, started, most_parents)


def _edges_of(given: Any, argument: str) -> list[Edge]:
    if isinstance(given, Fit):
        given = given.model
    if isinstance(given, HasLinks) and given.links().is_directed:
        return list(given.links().edges)
    if is_networkx(given):
        return directed_edges(given)
    try:
        pairs = [checked_edges([edge])[0] for edge in (() if given is None else given)]
    except (TypeError, ValueError):
        raise ValueError(
            f"{argument} must be a directed graph or a list of pairs, such as [('a', 'b')]"
        ) from None
    return list(dict.fromkeys(pairs))


def _as_sets(edges: list[Edge], names: tuple[Hashable, ...]) -> list[int]:
    places, parents = {name: place for place, name in enumerate(names)}, [0] * len(names)
    for edge in edges:
        if unknown := [name for name in edge if name not in places]:
            raise no_column(unknown[0], names)
        parents[places[edge[1]]] |= 1 << places[edge[0]]
    return parents
