"""The searches that are sure to find the best graph: of a few nodes, and of one parent each."""

from __future__ import annotations

from math import inf

import numpy as np

from expfam._types import Floats, Ints
from expfam.graphs.directed.structure.rules import Rules
from expfam.graphs.directed.structure.scores import Scores


def best_of_all(scores: Scores, rules: Rules) -> list[int]:
    """By dynamic programming: the best graph on a set of nodes ends in one with no children."""
    n_nodes = len(rules.allowed)
    sets, bits = np.arange(1 << n_nodes), 1 << np.arange(n_nodes)[:, None]
    sizes = np.bitwise_count(sets)
    required, allowed = np.array(rules.required)[:, None], np.array(rules.allowed)[:, None]
    is_legal = (sets & required == required) & (sets & ~allowed == 0)
    of_families = scores.of_every_family(is_legal & (sizes <= rules.most_parents))
    best_within = _best_of_subsets(of_families)
    totals = np.zeros(len(sets))  # of the best graph on each set

    def ending_in_each(some: Ints) -> Floats:
        """The best score on some sets, with each of the nodes as the last."""
        rests = some & ~bits
        ends = totals[rests] + np.take_along_axis(best_within, rests, axis=1)
        return np.where(some & bits, ends, -inf)

    for size in range(1, n_nodes + 1):
        layer = sets[sizes == size]
        totals[layer] = ending_in_each(layer).max(axis=0)

    parents, left = [0] * n_nodes, len(sets) - 1
    while left:
        # Of graphs that are level, it keeps that whose edges follow the order of the columns,
        is_level = ending_in_each(np.array([left]))[:, 0] >= totals[left] - scores.tolerance
        node = int(np.flatnonzero(is_level)[-1])
        left ^= 1 << node
        # and are fewest.
        is_best = of_families[node] >= best_within[node, left] - scores.tolerance
        choices = sets[is_best & (sets & ~left == 0)]
        parents[node] = int(choices[sizes[choices].argmin()])
    return parents


def _best_of_subsets(scores: Floats) -> Floats:
    """For each node and each set, its best score with parents from that set."""
    best = scores.copy()
    for column in range(len(scores)):
        without, with_it = best.reshape(-1, 2, 1 << column).swapaxes(0, 1)
        np.maximum(with_it, without, out=with_it)
    return best


def best_forest(scores: Scores) -> list[int]:
    """Chow and Liu's, by Prim's method, which needs no matrix of all the pairs."""
    n = len(scores.of)
    parents, outside, gains_of = [0] * n, np.arange(n), scores.pair_gains()
    # For each node outside, its best link to those inside
    gains, links = np.full(n, scores.tolerance), np.full(n, -1)
    while len(outside):
        node = int(outside[gains[outside].argmax()])
        parents[node] = 1 << int(links[node]) if links[node] >= 0 else 0
        outside = outside[outside != node]
        if len(outside):
            offers = gains_of(node, outside)
            is_better = offers > gains[outside]
            gains[outside[is_better]], links[outside[is_better]] = offers[is_better], node
    return parents
