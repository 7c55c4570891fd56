"""The graph of an Ising model: any list of edges, or a lattice that needs none."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from math import prod
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from expfam._types import Bools, Floats, Ints, Shape
from expfam.core.parameters import frozen
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import TooLargeError
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.variables import Variables

N = TypeVar("N", bound=np.number)


class Layout(ABC):
    """Named nodes, and the edges between them."""

    names: Sequence[Hashable]
    n_edges: int
    shape: Shape | None = None  # of a lattice

    @property
    @abstractmethod
    def pairs(self) -> Ints:
        """The node numbers i < j of each edge: shape (edges, 2)."""

    @abstractmethod
    def identity(self) -> tuple[object, ...]:
        """Equal for two layouts exactly when they are. Saved statistics hold a hash of its repr."""

    def at_nodes(self, per_edge: Floats) -> Floats:
        """The sum over each node's edges."""
        sums = np.bincount(self.pairs.reshape(-1), np.repeat(per_edge, 2), len(self.names))
        return np.asarray(sums, np.float64)

    def symmetric_matrix(self, per_edge: Floats | Bools | Ints) -> Floats:
        """A dense matrix with each edge's value on both sides of its diagonal."""
        first, second = self.pairs.T
        matrix = np.zeros((len(self.names), len(self.names)))
        matrix[first, second] = matrix[second, first] = per_edge
        return matrix

    @cached_property
    def graph(self) -> FactorGraph:
        """That of spins."""
        return self.graph_of(2)

    def graph_of(self, n_states: int) -> FactorGraph:
        """A table for each node, and then one for each edge."""
        n_nodes = len(self.names)
        nodes = np.arange(n_nodes)
        scope_edges = np.append(nodes, n_nodes + 2 * np.arange(self.n_edges + 1))
        return FactorGraph(np.full(n_nodes, n_states), scope_edges, np.append(nodes, self.pairs))


class EdgeList(Layout):
    """Any graph."""

    def __init__(self, names: Sequence[Hashable], pairs: Ints) -> None:
        self.names, self.n_edges, self._pairs = names, len(pairs), frozen(pairs)

    def __reduce__(self) -> tuple[type[EdgeList], tuple[Sequence[Hashable], Ints]]:
        return EdgeList, (self.names, self._pairs)

    @property
    def pairs(self) -> Ints:
        return self._pairs

    def identity(self) -> tuple[object, ...]:
        return self.names, self._pairs.tobytes()


class Lattice(Layout):
    """Nearest neighbours in 1 to 3 dimensions, numbered in row-major order.

    A side of 1 or 2 does not wrap, since that would repeat an edge.
    """

    shape: Shape
    wraps: tuple[bool, ...]  # whether each axis is periodic

    def __init__(self, shape: Any, periodic: Any) -> None:
        sides = (shape,) if isinstance(shape, Integral) else tuple(shape)
        are_counts = all(isinstance(side, Integral) and int(side) >= 1 for side in sides)
        if not (1 <= len(sides) <= 3 and are_counts):
            raise ValueError(f"shape must be 1 to 3 whole numbers from 1, not {shape!r}")
        if np.shape(periodic) not in ((), (len(sides),)):
            raise ValueError(f"periodic must be one flag, or one for each axis, not {periodic!r}")
        self.shape = tuple(map(int, sides))
        n_sites = prod(self.shape)
        if n_sites >= 2**31:
            raise TooLargeError("A lattice must have fewer than 2^31 sites")
        flags = np.broadcast_to(periodic, len(sides))
        self.wraps = tuple(bool(flag and n > 2) for flag, n in zip(flags, self.shape, strict=True))
        self.names = range(n_sites)
        self.n_edges = sum(
            n_sites // side * (side if wraps else side - 1)
            for side, wraps in zip(self.shape, self.wraps, strict=True)
        )

    def __reduce__(self) -> tuple[type[Lattice], tuple[Shape, tuple[bool, ...]]]:
        return Lattice, (self.shape, self.wraps)

    def identity(self) -> tuple[object, ...]:
        return self.shape, self.wraps

    @cached_property
    def pairs(self) -> Ints:
        advice = "Use a smaller one; only gibbs() with one field and one coupling needs no list."
        require_memory(64 * self.n_edges, MAX_MEMORY, "This lattice's edge list", advice)
        n_sites = len(self.names)
        sites, keys = np.arange(n_sites).reshape(self.shape), []  # the edge (i, j) has i n + j
        for axis, wraps in enumerate(self.wraps):
            layers = np.moveaxis(sites, axis, 0)
            keys.append(layers[:-1] * n_sites + layers[1:])
            if wraps:
                keys.append(layers[:1] * n_sites + layers[-1:])
        ordered = np.sort(np.concatenate([key.reshape(-1) for key in keys]))
        return frozen(np.column_stack(np.divmod(ordered, n_sites)))

    @property
    def narrowest_cut(self) -> int:
        """The sites in a layer across its longest side, which sets the cost of exact inference."""
        return len(self.names) // max(self.shape)

    def neighbour_sums(self, rows: NDArray[N]) -> NDArray[N]:
        """For each site of each row, the sum of the values next to it."""
        images = rows.reshape(-1, *self.shape)
        sums = np.zeros_like(images)
        for axis, wraps in enumerate(self.wraps, 1):
            layers, out = np.moveaxis(images, axis, 0), np.moveaxis(sums, axis, 0)
            out[1:] += layers[:-1]
            out[:-1] += layers[1:]
            if wraps:
                out[0] += layers[-1]
                out[-1] += layers[0]
        return sums.reshape(rows.shape)


def is_sparse(matrix: object) -> bool:
    """Whether it is one of SciPy's sparse matrices, without the slow import of those."""
    return hasattr(matrix, "tocoo")


def layout_of(nodes: Any, edges: Any) -> EdgeList:
    """The user's graph. With no edges given, it is complete."""
    names = _checked_names(nodes)
    n = len(names)
    if edges is None:
        require_memory(32 * n * n, MAX_MEMORY, f"All the pairs of {n} nodes", "Give edges=.")
        return EdgeList(names, np.column_stack(np.triu_indices(n, 1)))
    if is_sparse(edges):
        if edges.shape != (n, n):
            raise ValueError(f"A matrix of edges must have shape ({n}, {n}), not {edges.shape}")
        i, j = np.sort(edges.nonzero(), axis=0).astype(np.int64)
        return EdgeList(names, np.column_stack(np.divmod(np.unique((i * n + j)[i != j]), n)))
    pairs = np.sort(_numbered_edges(edges, names), axis=1)
    keys = np.sort(pairs[:, 0] * n + pairs[:, 1])
    is_loop, is_repeat = keys // n == keys % n, np.diff(keys, prepend=-1) == 0
    if len(faults := keys[is_loop | is_repeat]):
        i, j = divmod(int(faults[0]), n)
        raise ValueError(f"The edge {(names[i], names[j])} is a loop, or is listed twice")
    return EdgeList(names, pairs)


def _checked_names(nodes: Any) -> Sequence[Hashable]:
    if isinstance(nodes, Integral) and 0 < int(nodes) < 2**31:
        return range(int(nodes))
    if isinstance(nodes, str | Integral | float) or not 0 < len(set(nodes)) == len(nodes):
        raise ValueError(
            f"nodes must be a count from 1, or a list of distinct names, not {nodes!r}"
        )
    return tuple(nodes.tolist() if hasattr(nodes, "tolist") else nodes)


def _numbered_edges(edges: Any, names: Sequence[Hashable]) -> Ints:
    """A list of pairs of names, as the nodes' numbers."""
    if isinstance(names, range) and isinstance(edges, np.ndarray) and edges.dtype.kind in "iu":
        n, are_pairs = len(names), edges.ndim == 2 and edges.shape[1] == 2
        if not are_pairs or (edges.size and not 0 <= edges.min() <= edges.max() < n):
            raise ValueError(f"edges must have shape (m, 2), and hold nodes from 0 to {n - 1}")
        return edges.astype(np.int64)
    variables, listed = Variables(names, [None]), [tuple(edge) for edge in edges]
    if any(len(edge) != 2 for edge in listed):
        raise ValueError("Each edge must be a pair of nodes")
    numbers = [[variables.place(name) for name in edge] for edge in listed]
    return np.array(numbers, np.int64).reshape(-1, 2)


def couplings_on_edges(matrix: Any, layout: Layout) -> Floats:
    """The user's symmetric array, frame or sparse matrix, as a value for each edge."""
    from scipy.sparse import csr_array

    n = len(layout.names)
    if hasattr(matrix, "loc") and set(matrix.columns) == set(layout.names):
        matrix = matrix.loc[list(layout.names), list(layout.names)]
    if np.shape(matrix) != (n, n):
        raise ValueError(
            f"A matrix of couplings must have shape ({n}, {n}), not {np.shape(matrix)}"
        )
    matrix = csr_array(matrix if is_sparse(matrix) else np.asarray(matrix), dtype=np.float64)
    if not abs(matrix - matrix.T).max() <= 1e-12 * abs(matrix).max() or matrix.diagonal().any():
        raise ValueError("A matrix of couplings must be finite and symmetric, with a zero diagonal")
    values: Floats = matrix[*layout.pairs.T] if layout.n_edges else np.empty(0)
    if matrix.count_nonzero() > 2 * np.count_nonzero(values):
        raise ValueError("The matrix has couplings between nodes that share no edge")
    return values
