"""Elimination orders that keep a junction tree small. The search grows with what is at stake."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from expfam._build import kernels

if TYPE_CHECKING:
    from expfam.graphs.inference.graph import FactorGraph

HOPELESS = 2.0**36  # entries in all the cliques
CHEAP = 8_000  # entries that take as long to sum as one variable takes to order
MAX_TRIES = 12
MAX_SEARCHED = 50_000  # variables, past which only trees and sweeps are tried


def adjacency(graph: FactorGraph, hidden: np.ndarray) -> Any:
    from scipy import sparse

    shape = len(graph.edges) - 1, len(graph)
    members = sparse.csr_array((hidden[graph.scopes] * 1.0, graph.scopes, graph.edges), shape)
    matrix = (members.T @ members).tocoo()
    kept = (matrix.row != matrix.col) & (matrix.data > 0)
    return sparse.csr_array((matrix.data[kept], (matrix.row[kept], matrix.col[kept])), matrix.shape)


def _greedy(
    matrix: Any, cards: np.ndarray, weighted: bool, noise: np.ndarray, limit: float
) -> np.ndarray:
    """Least fill first, by count or by states. Past `limit` entries, the rest go by degree."""
    edges, neighbours = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    order = kernels.least_fill_order(edges, neighbours, cards, weighted, noise, limit)
    rest = np.setdiff1d(np.arange(len(cards), dtype=np.int32), order, assume_unique=True)
    return np.append(order, rest[np.argsort(np.diff(edges)[rest])])


def elimination_order(
    graph: FactorGraph, hidden: np.ndarray, hopeless: float = HOPELESS
) -> np.ndarray:
    """Little time goes into orders whose cliques have more than `hopeless` entries."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    matrix, cards, n = adjacency(graph, hidden), graph.cards * 1.0, len(graph)
    evidence, tables = np.where(hidden, -1, 0).astype(np.int32), np.empty(graph.n_cells)

    def cost(order: np.ndarray) -> float:
        tree = kernels.Tree(graph.compiled, order, tables)
        tree.plan(evidence, 0)
        return tree.n_entries

    # A sweep by breadth suits grids and chains, where greedy orders do badly or take long.
    best = reverse_cuthill_mckee(matrix, symmetric_mode=True).astype(np.int32)
    least, rng, varied = cost(best), np.random.default_rng(0), len(set(graph.cards[hidden])) > 1
    for attempt in range(MAX_TRIES):
        worth = least > n * (CHEAP * attempt or 200)
        if not worth or (
            least > hopeless and (attempt > 1 or (n > MAX_SEARCHED and matrix.nnz > 3 * n))
        ):
            break
        noise = 1 + (attempt > 1) * 0.4 * rng.random(n)
        order = _greedy(matrix, cards, varied and attempt % 2 == 1, noise, min(least, hopeless))
        if (found := cost(order)) < least or (least > hopeless and found > hopeless):
            best, least = order, found
    return best
