"""The structure that all inference works on: numbered variables, and the scopes of their tables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from expfam._build import kernels
from expfam.data.labels import ABSENT
from expfam.graphs.inference.ordering import elimination_order


class FactorGraph:
    """The tables are apart from it: one flat array of logarithms, each table in row-major order."""

    def __init__(self, cards: Any, edges: Any, scopes: Any) -> None:
        self.cards, self.scopes = np.asarray(cards, np.int32), np.asarray(scopes, np.int32)
        self.edges = np.asarray(edges, np.int64)
        self.compiled = kernels.Factors(self.cards, self.edges, self.scopes)
        self._orders: dict[bytes, np.ndarray] = {}

    @classmethod
    def of(cls, cards: Any, scopes: Sequence[Sequence[int]]) -> FactorGraph:
        return cls(cards, np.cumsum([0, *map(len, scopes)]), list(chain.from_iterable(scopes)))

    def __reduce__(self) -> tuple[Any, ...]:
        return FactorGraph, (self.cards, self.edges, self.scopes)

    def __len__(self) -> int:
        return len(self.cards)

    @property
    def n_cells(self) -> int:
        return self.compiled.n_cells

    @cached_property
    def scope_list(self) -> list[list[int]]:
        scopes, edges = self.scopes.tolist(), self.edges.tolist()
        return [scopes[start:stop] for start, stop in pairwise(edges)]

    @cached_property
    def owners(self) -> np.ndarray:
        """The factor of each entry of `scopes`."""
        return np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))

    @cached_property
    def state_edges(self) -> np.ndarray:
        """Where each variable's states lie in a flat array of marginals."""
        return np.append(0, np.cumsum(self.cards, dtype=np.int64))

    @cached_property
    def cell_edges(self) -> np.ndarray:
        sizes = np.multiply.reduceat(self.cards[self.scopes].astype(np.int64), self.edges[:-1])
        return np.append(0, np.cumsum(sizes))

    def split(self, cells: np.ndarray) -> list[np.ndarray]:
        """A flat array as one table for each factor."""
        cards, edges = self.cards.tolist(), self.cell_edges.tolist()
        return [
            cells[edges[f] : edges[f + 1]].reshape([cards[v] for v in scope])
            for f, scope in enumerate(self.scope_list)
        ]

    def cells_of(self, codes: np.ndarray) -> np.ndarray:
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
            graph._orders = self._orders
        return graph

    def nothing_seen(self) -> np.ndarray:
        return np.full(len(self), ABSENT, np.int32)

    def keep_order(self, order: np.ndarray) -> None:
        """Use this order where nothing is observed."""
        self._orders[np.packbits(self.cards > 1).tobytes()] = order

    def order(self, evidence: np.ndarray) -> np.ndarray:
        """A good elimination order, found once for each set of observed variables."""
        hidden = (evidence == ABSENT) & (self.cards > 1)
        key = np.packbits(hidden).tobytes()
        order = self._orders.get(key)
        if order is None:
            if len(self._orders) > 64:
                self._orders.clear()
            order = self._orders[key] = elimination_order(self, hidden)
        return order
