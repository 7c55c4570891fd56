"""The structure that all inference works on: numbered variables, and the scopes of their tables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from expfam._build import kernels
from expfam._types import Codes, Ints
from expfam.data.labels import ABSENT
from expfam.graphs.inference.ordering import elimination_order

# The numbers of variables' states, with the variables along the last axis. Spins take one byte.
States: TypeAlias = NDArray[np.signedinteger]
T = TypeVar("T", bound=np.generic)


def state_edges(cards: Codes) -> Ints:
    """Where each variable's states begin in a flat array of marginals, and where the last end."""
    return np.append(0, np.cumsum(cards, dtype=np.int64))


class FactorGraph:
    """Numbered variables, and which of them each factor depends on.

    Variable v has `cards[v]` states. Factor f has the variables `scopes[edges[f]:edges[f + 1]]`.
    The factors' tables are kept apart from it, as one flat array of logarithms, each table in
    row-major order. Evidence is a state for each variable, or ABSENT.
    """

    def __init__(self, cards: ArrayLike, edges: ArrayLike, scopes: ArrayLike) -> None:
        self.cards, self.scopes = np.asarray(cards, np.int32), np.asarray(scopes, np.int32)
        self.edges: Ints = np.asarray(edges, np.int64)
        self.compiled = kernels.Factors(self.cards, self.edges, self.scopes)
        # Elimination orders, by the packed bits of the hidden variables.
        self.known_orders: dict[bytes, Codes] = {}

    @classmethod
    def of(cls, cards: ArrayLike, scopes: Sequence[Sequence[int]]) -> FactorGraph:
        """From a list of variables for each factor."""
        return cls(cards, np.cumsum([0, *map(len, scopes)]), list(chain.from_iterable(scopes)))

    def __reduce__(self) -> tuple[type[FactorGraph], tuple[Codes, Ints, Codes]]:
        return FactorGraph, (self.cards, self.edges, self.scopes)

    def __len__(self) -> int:
        return len(self.cards)

    @property
    def n_cells(self) -> int:
        """The entries in all the tables."""
        return self.compiled.n_cells

    @cached_property
    def scope_list(self) -> list[list[int]]:
        """The variables of each factor."""
        scopes, edges = self.scopes.tolist(), self.edges.tolist()
        return [scopes[start:stop] for start, stop in pairwise(edges)]

    @cached_property
    def owners(self) -> Ints:
        """The factor of each entry of `scopes`."""
        return np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))

    @cached_property
    def state_edges(self) -> Ints:
        """Where each variable's states lie in a flat array of marginals."""
        return state_edges(self.cards)

    @cached_property
    def cell_edges(self) -> Ints:
        """Where each factor's table lies in a flat array of cells."""
        sizes = np.multiply.reduceat(self.cards[self.scopes].astype(np.int64), self.edges[:-1])
        return np.append(0, np.cumsum(sizes))

    def split(self, cells: NDArray[T]) -> list[NDArray[T]]:
        """A flat array as one table for each factor."""
        cards, edges = self.cards.tolist(), self.cell_edges.tolist()
        return [
            cells[edges[f] : edges[f + 1]].reshape([cards[v] for v in scope])
            for f, scope in enumerate(self.scope_list)
        ]

    def cells_of(self, codes: States) -> Ints:
        """For complete rows, the cell of each table."""
        cells = np.empty((len(codes), len(self.scope_list)), np.int64)
        for f, scope in enumerate(self.scope_list):
            cells[:, f] = np.ravel_multi_index(tuple(codes[:, scope].T), self.cards[scope])
        return cells + self.cell_edges[:-1]

    def extended(self, scopes: Sequence[Sequence[int]]) -> FactorGraph:
        """With more factors after its own."""
        edges = np.append(self.edges, self.edges[-1] + np.cumsum(list(map(len, scopes))))
        graph = FactorGraph(self.cards, edges, np.concatenate([self.scopes, *scopes]))
        if all(len(scope) == 1 for scope in scopes):
            graph.known_orders = self.known_orders  # such factors join no variables
        return graph

    def nothing_seen(self) -> Codes:
        """The evidence in which no variable is observed."""
        return np.full(len(self), ABSENT, np.int32)

    def keep_order(self, order: Codes) -> None:
        """Use this order where nothing is observed."""
        self.known_orders[np.packbits(self.cards > 1).tobytes()] = order

    def order(self, evidence: Codes) -> Codes:
        """A good elimination order, found once for each set of observed variables."""
        hidden = (evidence == ABSENT) & (self.cards > 1)
        key = np.packbits(hidden).tobytes()
        order = self.known_orders.get(key)
        if order is None:
            if len(self.known_orders) > 64:
                self.known_orders.clear()
            order = self.known_orders[key] = elimination_order(self, hidden)
        return order
