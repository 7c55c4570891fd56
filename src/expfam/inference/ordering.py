"""Elimination orders that keep a junction tree small. The search grows with what is at stake."""

from __future__ import annotations

import heapq
import itertools
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from expfam._build import kernels

if TYPE_CHECKING:
    from expfam.inference.graph import FactorGraph

HOPELESS = 2.0**36  # entries in all the cliques
WIDEST = 36  # neighbours, past which a clique is hopeless whatever their states
CHEAP = 20_000  # entries that take as long to sum as one variable takes to order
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
    matrix: Any, cards: list[int], weighted: bool, noise: list[float], limit: float
) -> np.ndarray:
    """Least fill first, by count or by states. Past `limit` entries, the rest go by degree."""
    indices, edges = matrix.indices.tolist(), matrix.indptr.tolist()
    around = [set(indices[start:stop]) for start, stop in itertools.pairwise(edges)]
    card = cards.__getitem__

    def score(v: int) -> tuple[float, float, int]:
        own = around[v]
        if len(own) > WIDEST:
            return HOPELESS, len(own), v
        if len(own) < 2:
            return 0, 0, v
        if weighted:
            fill = sum(card(a) * (sum(map(card, own - around[a])) - card(a)) for a in own)
        else:
            fill = sum([len(own - around[a]) for a in own]) - len(own)
        return fill * noise[v], prod(map(card, own)) * card(v), v

    scores: list[Any] = list(map(score, range(len(cards))))
    heap, order, total = scores.copy(), [], 0.0
    heapq.heapify(heap)
    while heap and total < limit:
        entry = heapq.heappop(heap)
        v = entry[2]
        if scores[v] is not entry:
            continue
        if entry[0] == HOPELESS:
            break
        order.append(v)
        own, scores[v], total = around[v], None, total + entry[1]
        changed = set(own)
        for a in own:
            around[a].remove(v)
        for a in own if entry[0] else ():
            for b in own - around[a] - {a}:
                changed |= around[a] & around[b]
                around[a].add(b)
                around[b].add(a)
        for a in changed:
            scores[a] = score(a)
            heapq.heappush(heap, scores[a])
    rest = np.flatnonzero([entry is not None for entry in scores])
    return np.append(order, rest[np.argsort(np.diff(matrix.indptr)[rest])]).astype(np.int32)


def elimination_order(graph: FactorGraph, hidden: np.ndarray) -> np.ndarray:
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    matrix, cards, n = adjacency(graph, hidden), graph.cards.tolist(), len(graph)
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
            least > HOPELESS and (attempt > 1 or (n > MAX_SEARCHED and matrix.nnz > 3 * n))
        ):
            break
        noise = (1 + (attempt > 1) * 0.4 * rng.random(n)).tolist()
        order = _greedy(matrix, cards, varied and attempt % 2 == 1, noise, min(least, HOPELESS))
        if (found := cost(order)) < least or (least > HOPELESS and found > HOPELESS):
            best, least = order, found
    return best
