"""Gaussian graphical models: covariances whose inverse is zero off a graph."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import chain, combinations
from typing import Any, TypeAlias

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.array_domains import correlation_of
from expfam.data.labels import plain
from expfam.data.networkx_graphs import is_networkx, undirected_edges
from expfam.errors import DataError

Edges: TypeAlias = tuple[tuple[Hashable, Hashable], ...]
MAX_SWEEPS = 5000
NOT_A_GRAPH = "graph must list edges or cliques of distinct columns, or be a boolean matrix"


def checked_graph(graph: Any) -> Edges:
    """The distinct edges, from the user's edges, larger cliques, or adjacency matrix."""
    edges: dict[frozenset[Hashable], tuple[Hashable, Hashable]] = {}
    for clique in _cliques(graph):
        if isinstance(clique, str) or len(set(clique)) < len(clique):
            raise ValueError(NOT_A_GRAPH)
        for edge in combinations(map(plain, clique), 2):
            edges[frozenset(edge)] = edge
    return tuple(edges.values())


def _cliques(graph: Any) -> Sequence[Sequence[Hashable]]:
    if is_networkx(graph):
        return undirected_edges(graph)
    if (names := getattr(graph, "columns", None)) is not None:  # a frame
        linked = graph.loc[names].to_numpy() != 0
        return [(names[i], names[j]) for i, j in np.argwhere(linked) if i != j]
    if hasattr(graph, "tocoo"):  # a sparse matrix
        return [(i, j) for i, j in np.transpose(graph.nonzero()) if i != j]
    try:
        rows = [each if isinstance(each, str) else list(each) for each in graph]
    except TypeError:
        raise TypeError(f"{NOT_A_GRAPH}: [(0, 1), (1, 2)], say, and not {graph!r}") from None
    return [(i, j) for i, j in np.argwhere(rows) if i != j] if _is_adjacency(rows) else rows


def _is_adjacency(rows: Sequence[Sequence[Hashable]]) -> bool:
    """Two rows of zeros and ones could also be two edges, so they must be symmetric."""
    if not all(len(row) == len(rows) and set(row) <= {0, 1} for row in rows):
        return False
    return len(rows) > 2 or np.array_equal(np.array(rows), np.array(rows).T)


def allowed(graph: Edges, columns: Sequence[Hashable] | None, width: int) -> Bools:
    """Where the precision may be other than 0. An edge gives its columns' names or positions."""
    places: dict[Hashable, int] = {i: i for i in range(width)}
    places |= {name: i for i, name in enumerate(columns or ())}
    mask = np.eye(width, dtype=bool)
    try:
        ends = np.fromiter(map(places.__getitem__, chain.from_iterable(graph)), np.intp)
    except KeyError as error:
        raise DataError(
            f"The graph has the column {error.args[0]!r}, but the data have "
            f"{list(columns or range(width))}"
        ) from None
    mask[ends[0::2], ends[1::2]] = mask[ends[1::2], ends[0::2]] = True
    return mask


def completed(cov: Floats, mask: Bools) -> Floats:
    """The covariance that agrees with `cov` on the graph and has the greatest determinant.

    Each sweep regresses every column on its neighbours. It is NaN where that does not settle.
    """
    target, sd = correlation_of(cov), np.sqrt(np.diag(cov))
    if not (np.isfinite(target).all() and sd.all()):
        return np.full_like(cov, np.nan)
    neighbours = [np.flatnonzero(row) for row in mask & ~np.eye(len(mask), dtype=bool)]
    matrix = target.copy()
    for _ in range(MAX_SWEEPS):
        before = matrix.copy()
        for j, others in enumerate(neighbours):
            slopes = np.linalg.lstsq(matrix[np.ix_(others, others)], target[others, j])[0]
            matrix[j] = matrix[:, j] = np.where(mask[j], target[j], matrix[:, others] @ slopes)
        if np.abs(matrix - before).max() < 1e-14:
            settled: Floats = matrix * np.outer(sd, sd)
            return settled
    return np.full_like(cov, np.nan)
