"""Gaussian graphical models: covariances whose inverse is zero off a graph."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from expfam.core.domains import correlation_of
from expfam.data.labels import plain
from expfam.errors import DataError

Edges = tuple[tuple[Hashable, Hashable], ...]
MAX_SWEEPS = 5000


def _is_adjacency(rows: list[Any]) -> bool:
    square = all(len(row) == len(rows) and set(row) <= {0, 1} for row in rows)
    return square and (len(rows) > 2 or np.array_equal(rows, np.transpose(rows)))


def checked_graph(graph: Any) -> Edges:
    """From edges, larger cliques, or an adjacency matrix."""
    names = getattr(graph, "columns", None)
    if names is not None:
        graph = graph.loc[names].to_numpy() != 0
    elif not hasattr(graph, "tocoo"):
        graph = [each if isinstance(each, str) else list(each) for each in graph]
    if hasattr(graph, "nonzero") or _is_adjacency(graph):
        pairs = np.transpose(graph.nonzero() if hasattr(graph, "nonzero") else np.nonzero(graph))
        graph = [pair if names is None else names[pair] for pair in pairs if pair[0] != pair[1]]
    if any(isinstance(clique, str) or len(set(clique)) < len(clique) for clique in graph):
        raise ValueError(
            "graph must list edges or cliques of distinct columns, or be a boolean matrix"
        )
    lists = [list(map(plain, clique)) for clique in graph]
    return tuple({frozenset(e): e for clique in lists for e in combinations(clique, 2)}.values())


def allowed(graph: Edges, columns: Sequence[Hashable] | None, width: int) -> np.ndarray:
    """Where the precision may be other than 0."""
    places = {name: i for i, name in enumerate(range(width))} | {
        n: i for i, n in enumerate(columns or ())
    }
    mask = np.eye(width, dtype=bool)
    for edge in graph:
        if unknown := [name for name in edge if name not in places]:
            raise DataError(
                f"The graph has the column {unknown[0]!r}, but the data have "
                f"{list(columns or range(width))}"
            )
        mask[places[edge[0]], places[edge[1]]] = mask[places[edge[1]], places[edge[0]]] = True
    return mask


def completed(cov: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The covariance that agrees with `cov` on the graph and has the greatest determinant.

    Each sweep regresses every column on its neighbours. It is NaN where that does not settle.
    """
    target, sd = correlation_of(cov), np.sqrt(np.diag(cov))
    matrix = target.copy()
    for _ in range(MAX_SWEEPS if np.isfinite(target).all() and sd.all() else 0):
        before = matrix.copy()
        for j in range(len(mask)):
            others = np.flatnonzero(mask[j] & (np.arange(len(mask)) != j))
            slopes = np.linalg.lstsq(matrix[np.ix_(others, others)], target[others, j])[0]
            matrix[j] = matrix[:, j] = np.where(mask[j], target[j], matrix[:, others] @ slopes)
        if np.abs(matrix - before).max() < 1e-14:
            return matrix * np.outer(sd, sd)
    return np.full_like(cov, np.nan)
