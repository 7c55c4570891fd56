"""Linear maps from a Markov network's parameters to the logarithms of its tables' cells."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any

import numpy as np

from expfam.graphs.inference.graph import FactorGraph


class Minimal:
    """A feature for each configuration of each part of a clique that has no first state in it.

    A cell stands for the feature made of its variables that are not in their first state. Moebius
    transforms along each table's axes lead between the two.
    """

    def __init__(self, graph: FactorGraph) -> None:
        self.n_cells, self.size = graph.n_cells, 0
        self.feature = np.full(graph.n_cells, -1)
        self.owned = np.zeros(graph.n_cells, bool)  # in the first clique that has the feature
        firsts: dict[tuple[int, ...], int] = {}
        orders, by_shape = [], {}  # type: ignore[var-annotated]
        tables = zip(
            graph.scope_list,
            graph.split(self.feature),
            graph.split(self.owned),
            graph.cell_edges,
            strict=False,
        )
        for scope, features, owned, start in tables:
            by_shape.setdefault(features.shape, []).append(start)
            axes = np.argsort(scope)
            features, owned, scope = features.transpose(axes), owned.transpose(axes), sorted(scope)
            for chosen in product(*([False, True][: min(k, 2)] for k in features.shape)):
                if not (part := tuple(v for v, kept in zip(scope, chosen, strict=True) if kept)):
                    continue
                index = tuple(slice(1, None) if kept else 0 for kept in chosen)
                shape = features[index].shape
                if part not in firsts:
                    firsts[part], owned[index] = self.size, True
                    self.size += prod(shape)
                    orders.append((len(part), prod(shape)))
                features[index] = firsts[part] + np.arange(prod(shape)).reshape(shape)
        self.orders = np.repeat(*np.array(orders, np.int64).reshape(-1, 2).T)
        self.owners = np.empty(self.size, np.int64)
        self.owners[self.feature[self.owned]] = np.flatnonzero(self.owned)
        self.groups = [
            (shape, np.add.outer(starts, np.arange(prod(shape))))
            for shape, starts in by_shape.items()
        ]

    def _lines(self, cells: np.ndarray) -> Iterator[np.ndarray]:
        """Each axis of each table in turn, put first; changes to it reach `cells`."""
        for shape, places in self.groups:
            tables = cells[..., places].reshape(*cells.shape[:-1], -1, *shape)
            yield from (np.moveaxis(tables, -1 - axis, 0) for axis in range(len(shape)))
            cells[..., places] = tables.reshape(*cells.shape[:-1], *places.shape)

    def tables(self, eta: np.ndarray) -> np.ndarray:
        cells = np.zeros((*eta.shape[:-1], self.n_cells))
        cells[..., self.owners] = eta
        for line in self._lines(cells):
            line[1:] += line[0]
        return cells

    def pull(self, cells: np.ndarray) -> np.ndarray:
        """The transpose of `tables`."""
        cells = cells.astype(np.float64)
        for line in self._lines(cells):
            line[0] += line[1:].sum(axis=0)
        return cells[..., self.owners]

    def natural(self, log_tables: np.ndarray) -> np.ndarray:
        cells = log_tables.copy()
        for line in self._lines(cells):
            line[1:] -= line[0]
        return np.bincount(self.feature + 1, cells, self.size + 1)[1:]


class Chosen:
    """Features that are sums of chosen cells: a sparse matrix with a column for each."""

    def __init__(self, matrix: Any, orders: np.ndarray) -> None:
        self.matrix, self.orders, self.size = matrix, orders, matrix.shape[1]

    def tables(self, eta: np.ndarray) -> np.ndarray:
        return (self.matrix @ eta.T).T

    def pull(self, cells: np.ndarray) -> np.ndarray:
        return cells @ self.matrix
