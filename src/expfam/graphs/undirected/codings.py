"""Linear maps from a Markov network's parameters to the logarithms of its tables' cells.

Both η and the cells lie along the last axis; any axes before it are a batch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import compress, product
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from expfam._types import Bools, Floats, Ints, Shape
from expfam.graphs.inference.graph import FactorGraph

if TYPE_CHECKING:
    from scipy import sparse


class Coding(ABC):
    """A set of features, each of which is a sum of cells' indicators."""

    size: int  # the number of features
    orders: Ints  # how many variables each involves

    @abstractmethod
    def log_tables(self, eta: Floats) -> Floats:
        """The logarithm of each cell, from a weight for each feature."""

    @abstractmethod
    def feature_sums(self, cells: Floats) -> Floats:
        """The sum over each feature's cells: the transpose of `log_tables`."""


class Minimal(Coding):
    """A feature for each configuration of each part of a clique that has no first state in it.

    A cell stands for the feature made of its variables that are not in their first state. Moebius
    transforms along each table's axes lead between the two.
    """

    def __init__(self, graph: FactorGraph) -> None:
        self.n_cells = graph.n_cells
        self._feature_of_cell, is_home, self.orders = _numbered_features(graph)
        self.size = len(self.orders)
        # The cell that stands for each feature in the first clique that has it.
        self.home_cells: Ints = np.empty(self.size, np.int64)
        self.home_cells[self._feature_of_cell[is_home]] = np.flatnonzero(is_home)
        # Tables of one shape are transformed together.
        starts_by_shape: dict[Shape, list[int]] = {}
        for table, start in zip(graph.split(is_home), graph.cell_edges[:-1], strict=True):
            starts_by_shape.setdefault(table.shape, []).append(start)
        self._cells_by_shape = {
            shape: np.add.outer(starts, np.arange(prod(shape)))
            for shape, starts in starts_by_shape.items()
        }

    def _along_each_axis(self, cells: Floats) -> Iterator[Floats]:
        """The tables with each of their axes put first in turn. Changes to them reach `cells`."""
        batch = cells.shape[:-1]
        for shape, places in self._cells_by_shape.items():
            tables = cells[..., places].reshape(*batch, -1, *shape)
            for axis in range(len(shape)):
                yield tables.swapaxes(-1 - axis, 0)
            cells[..., places] = tables.reshape(*batch, *places.shape)

    def log_tables(self, eta: Floats) -> Floats:
        cells = np.zeros((*eta.shape[:-1], self.n_cells))
        cells[..., self.home_cells] = eta
        for by_state in self._along_each_axis(cells):
            by_state[1:] += by_state[0]
        return cells

    def feature_sums(self, cells: Floats) -> Floats:
        sums = cells.astype(np.float64)
        for by_state in self._along_each_axis(sums):
            by_state[0] += by_state[1:].sum(axis=0)
        return sums[..., self.home_cells]

    def natural(self, log_tables: Floats) -> Floats:
        """The η that gives the same distribution as one set of finite log tables."""
        contrasts = log_tables.copy()
        for by_state in self._along_each_axis(contrasts):
            by_state[1:] -= by_state[0]
        # Bin 0 takes the cells with every variable in its first state, which are constants.
        sums = np.bincount(self._feature_of_cell + 1, contrasts, self.size + 1)
        return np.asarray(sums[1:], np.float64)


def _numbered_features(graph: FactorGraph) -> tuple[Ints, Bools, Ints]:
    """Each cell's feature or -1, whether no earlier clique has that, and each feature's order."""
    feature_of_cell, is_home = np.full(graph.n_cells, -1), np.zeros(graph.n_cells, bool)
    first_feature: dict[tuple[int, ...], int] = {}  # of each set of variables
    part_sizes, n_features = [], 0
    tables = zip(graph.scope_list, graph.split(feature_of_cell), graph.split(is_home), strict=True)
    for scope, features, homes in tables:
        # In the order of the variables' numbers, so that cliques agree on the parts they share.
        axes, variables = np.argsort(scope), sorted(scope)
        features, homes = features.transpose(axes), homes.transpose(axes)
        choices = [(False, True) if n_states > 1 else (False,) for n_states in features.shape]
        for included in product(*choices):
            part = tuple(compress(variables, included))
            if not part:
                continue
            index = tuple(slice(1, None) if is_in else 0 for is_in in included)
            shape = features[index].shape
            if part not in first_feature:
                first_feature[part] = n_features
                homes[index] = True
                part_sizes.append(prod(shape))
                n_features += prod(shape)
            features[index] = first_feature[part] + np.arange(prod(shape)).reshape(shape)
    part_orders = np.array([len(part) for part in first_feature], np.int64)
    return feature_of_cell, is_home, np.repeat(part_orders, np.array(part_sizes, np.int64))


class Chosen(Coding):
    """The user's features: a sparse matrix with a row for each cell and a column for each."""

    def __init__(self, matrix: sparse.csr_array, orders: Ints) -> None:
        self.matrix, self.orders, self.size = matrix, orders, matrix.shape[1]

    def log_tables(self, eta: Floats) -> Floats:
        cells: Floats = (self.matrix @ eta.T).T
        return cells

    def feature_sums(self, cells: Floats) -> Floats:
        sums: Floats = cells @ self.matrix
        return sums
