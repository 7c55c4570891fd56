"""Elimination orders that keep a junction tree small. The search grows with what is at stake."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Codes, Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array

HOPELESS = 2.0**36  # entries in all the cliques
CHEAP = 8_000  # entries that take as long to sum as one variable takes to order
MAX_TRIES = 12
MAX_SEARCHED = 50_000  # variables, past which only trees and sweeps are tried


class Structure(Protocol):
    """What the search reads of a factor graph."""

    cards: Codes
    edges: Ints
    scopes: Codes
    compiled: kernels.Factors


def adjacency(graph: Structure, hidden: Bools) -> csr_array[np.float64]:
    """For each pair of hidden variables, the number of factors that they share."""
    from scipy import sparse

    shape = len(graph.edges) - 1, len(graph.cards)
    members = sparse.csr_array((hidden[graph.scopes] * 1.0, graph.scopes, graph.edges), shape)
    matrix = (members.T @ members).tocoo()
    kept = (matrix.row != matrix.col) & (matrix.data > 0)
    return sparse.csr_array((matrix.data[kept], (matrix.row[kept], matrix.col[kept])), matrix.shape)


def _greedy(
    matrix: csr_array[np.float64], cards: Floats, weighted: bool, noise: Floats, limit: float
) -> Codes:
    """Least fill first, by count or by states. Past `limit` entries, the rest go by degree."""
    edges, neighbours = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    order = kernels.least_fill_order(edges, neighbours, cards, weighted, noise, limit)
    rest = np.setdiff1d(np.arange(len(cards), dtype=np.int32), order, assume_unique=True)
    return np.append(order, rest[np.argsort(np.diff(edges)[rest])])


def elimination_order(graph: Structure, hidden: Bools, hopeless: float = HOPELESS) -> Codes:
    """The best order found, by the entries in its cliques.

    Little time goes into orders whose cliques have more than `hopeless` entries.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    matrix = adjacency(graph, hidden)
    cards, n = graph.cards.astype(np.float64), len(graph.cards)
    evidence = np.where(hidden, -1, 0).astype(np.int32)
    tables = np.empty(graph.compiled.n_cells)

    def cost(order: Codes) -> float:
        tree = kernels.Tree(graph.compiled, order, tables)
        tree.plan(evidence, 0)
        return tree.n_entries

    # A sweep by breadth suits grids and chains, where greedy orders do badly or take long.
    best = reverse_cuthill_mckee(matrix, symmetric_mode=True).astype(np.int32)
    n_hidden = np.count_nonzero(hidden)
    if matrix.nnz == n_hidden * (n_hidden - 1):
        return best  # every order of a complete graph has the same largest clique
    least, rng = cost(best), np.random.default_rng(0)
    cards_differ = len(set(graph.cards[hidden])) > 1
    large_and_loopy = n > MAX_SEARCHED and matrix.nnz > 3 * n
    for attempt in range(MAX_TRIES):
        cheap_enough = n * (CHEAP * attempt if attempt else 200)
        if least <= cheap_enough or (least > hopeless and (attempt > 1 or large_and_loopy)):
            break
        # The first two tries are plain, and the rest perturb each variable's score.
        noise = 1 + (0.4 if attempt > 1 else 0.0) * rng.random(n)
        weighted = cards_differ and attempt % 2 == 1
        order = _greedy(matrix, cards, weighted, noise, min(least, hopeless))
        entries = cost(order)
        if entries < least or (least > hopeless and entries > hopeless):
            best, least = order, entries
    return best
