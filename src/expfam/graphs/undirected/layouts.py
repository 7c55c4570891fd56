"""The graph of an Ising model: any list of edges, or a lattice that needs none."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from expfam.core.parameters import frozen
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import TooLargeError
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.variables import Variables


class Layout:
    """Edges join node numbers i < j."""

    shape: tuple[int, ...] | None = None

    def __init__(self, names: Sequence[Hashable], pairs: np.ndarray) -> None:
        self.names, self.n_edges = names, len(pairs)
        vars(self)["pairs"] = frozen(pairs)

    @cached_property
    def pairs(self) -> np.ndarray:
        raise NotImplementedError

    def identity(self) -> tuple[Any, ...]:
        return self.names, self.pairs.tobytes()

    def at_nodes(self, per_edge: np.ndarray) -> np.ndarray:
        """The sum over each node's edges."""
        return np.bincount(self.pairs.reshape(-1), np.repeat(per_edge, 2), len(self.names))

    @cached_property
    def graph(self) -> FactorGraph:
        """A table for each node, and then one for each edge."""
        n = len(self.names)
        edges = np.append(np.arange(n), n + 2 * np.arange(self.n_edges + 1))
        return FactorGraph(np.full(n, 2), edges, np.append(np.arange(n), self.pairs))

    def __getstate__(self) -> dict[str, Any]:
        derived = ("graph", *["pairs"] * (self.shape is not None))
        return {name: value for name, value in vars(self).items() if name not in derived}


class Lattice(Layout):
    """Nodes are numbered in row-major order. A side of 1 or 2 does not wrap: it would repeat an
    edge.
    """

    shape: tuple[int, ...]

    def __init__(self, shape: Any, periodic: Any) -> None:
        sides = (shape,) if isinstance(shape, Integral) else tuple(shape)
        if not 1 <= len(sides) <= 3 or not all(
            isinstance(n, Integral) and int(n) >= 1 for n in sides
        ):
            raise ValueError(f"shape must be 1 to 3 whole numbers from 1, not {shape!r}")
        if np.shape(periodic) not in ((), (len(sides),)):
            raise ValueError(f"periodic must be one flag, or one for each axis, not {periodic!r}")
        self.shape = tuple(map(int, sides))
        if prod(self.shape) >= 2**31:
            raise TooLargeError("A lattice must have fewer than 2^31 sites")
        flags = np.broadcast_to(periodic, len(sides))
        self.wraps = tuple(bool(flag and n > 2) for flag, n in zip(flags, self.shape, strict=True))
        self.names = range(prod(self.shape))
        self.n_edges = sum(
            len(self.names) // n * (n - 1 + wraps)
            for n, wraps in zip(self.shape, self.wraps, strict=True)
        )

    def identity(self) -> tuple[Any, ...]:
        return self.shape, self.wraps

    @cached_property
    def pairs(self) -> np.ndarray:
        require_memory(64 * self.n_edges, MAX_MEMORY, "This lattice's edge list", "Use gibbs().")
        nodes, keys = np.arange(len(self.names)).reshape(self.shape), []
        for axis, wraps in enumerate(self.wraps):
            line = np.moveaxis(nodes, axis, 0)
            keys += [
                line[:-1] * nodes.size + line[1:],
                *[line[:1] * nodes.size + line[-1:]] * wraps,
            ]
        ordered = np.sort(np.concatenate([key.reshape(-1) for key in keys]))
        return frozen(np.column_stack(np.divmod(ordered, nodes.size)))

    def neighbour_sums(self, rows: np.ndarray) -> np.ndarray:
        """For each site of each row, the sum of the values next to it."""
        images = rows.reshape(-1, *self.shape)
        sums = np.zeros_like(images)
        for axis, wraps in enumerate(self.wraps, 1):
            line, out = np.moveaxis(images, axis, 0), np.moveaxis(sums, axis, 0)
            out[1:] += line[:-1]
            out[:-1] += line[1:]
            if wraps:
                out[0] += line[-1]
                out[-1] += line[0]
        return sums.reshape(rows.shape)


def layout_of(nodes: Any, edges: Any) -> Layout:
    if isinstance(nodes, Integral) and 0 < int(nodes) < 2**31:
        names: Sequence[Hashable] = range(int(nodes))
    elif isinstance(nodes, str | Integral | float) or not 0 < len(set(nodes)) == len(nodes):
        raise ValueError(
            f"nodes must be a count from 1, or a list of distinct names, not {nodes!r}"
        )
    else:
        names = tuple(nodes.tolist() if hasattr(nodes, "tolist") else nodes)
    n = len(names)
    if edges is None:
        require_memory(32 * n * n, MAX_MEMORY, f"All the pairs of {n} nodes", "Give edges=.")
        return Layout(names, np.column_stack(np.triu_indices(n, 1)))
    if hasattr(edges, "tocoo"):
        if edges.shape != (n, n):
            raise ValueError(f"A matrix of edges must have shape ({n}, {n}), not {edges.shape}")
        i, j = np.sort(edges.nonzero(), axis=0).astype(np.int64)
        return Layout(names, np.column_stack(np.divmod(np.unique((i * n + j)[i != j]), n)))
    if isinstance(names, range) and isinstance(edges, np.ndarray) and edges.dtype.kind in "iu":
        if (
            edges.ndim != 2
            or edges.shape[1] != 2
            or (edges.size and not 0 <= edges.min() <= edges.max() < n)
        ):
            raise ValueError(f"edges must have shape (m, 2), and hold nodes from 0 to {n - 1}")
        pairs = edges.astype(np.int64)
    else:
        variables, listed = Variables(names, [None]), [tuple(edge) for edge in edges]
        if any(len(edge) != 2 for edge in listed):
            raise ValueError("Each edge must be a pair of nodes")
        pairs = np.array([[variables.place(name) for name in edge] for edge in listed], np.int64)
    pairs = np.sort(pairs.reshape(-1, 2), axis=1)
    keys = np.sort(pairs[:, 0] * n + pairs[:, 1])
    if len(faults := keys[(keys // n == keys % n) | (np.diff(keys, prepend=-1) == 0)]):
        i, j = divmod(int(faults[0]), n)
        raise ValueError(f"The edge {(names[i], names[j])} is a loop, or is listed twice")
    return Layout(names, pairs)
