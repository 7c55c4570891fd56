"""The searches that are sure to find the best graph: of a few nodes, and of one parent each."""

from __future__ import annotations

from math import inf

import numpy as np

from expfam.graphs.directed.structure.rules import Rules
from expfam.graphs.directed.structure.scores import Scores, members


def best_of_all(scores: Scores, rules: Rules) -> list[int]:
    """By dynamic programming: the best graph on a set of nodes ends in one with no children."""
    n = len(rules.allowed)
    choices = [_best_parents_among(scores, rules, node) for node in range(n)]
    totals, last = [0.0] + [-inf] * ((1 << n) - 1), [0] * (1 << n)
    for nodes in range(1, 1 << n):
        for node in members(nodes):
            rest = nodes ^ 1 << node
            total = totals[rest] + choices[node][rest][0]
            # Of graphs that are level, it keeps that whose edges follow the order of the columns.
            if total > totals[nodes] - scores.tolerance:
                totals[nodes], last[nodes] = max(total, totals[nodes]), node
    parents, nodes = [0] * n, (1 << n) - 1
    while nodes:
        node = last[nodes]
        nodes ^= 1 << node
        parents[node] = choices[node][nodes][1]
    return parents


def _best_parents_among(scores: Scores, rules: Rules, node: int) -> dict[int, tuple[float, int]]:
    """For each set of the other nodes, the best score and the parents that give it."""
    required, allowed = rules.required[node], members(rules.allowed[node])
    best: dict[int, tuple[float, int]] = {}
    score_of = scores.of[node].among(node, allowed)
    for among in range(1 << len(rules.allowed)):
        if among >> node & 1:
            continue
        smaller = [best[among ^ 1 << other] for other in members(among)]
        best[among] = max(smaller, default=(-inf, 0))
        is_legal = among & required == required and not among & ~rules.allowed[node]
        if is_legal and among.bit_count() <= rules.most_parents:
            score = score_of([i for i, other in enumerate(allowed) if among >> other & 1])
            if score > best[among][0] + scores.tolerance:
                best[among] = score, among
    return best


def best_forest(scores: Scores) -> list[int]:
    """Chow and Liu's, by Prim's method, which needs no matrix of all the pairs."""
    n = len(scores.of)
    parents, outside = [0] * n, np.arange(n)
    # For each node outside, its best link to those inside
    gains, links = np.full(n, scores.tolerance), np.full(n, -1)
    while len(outside):
        node = int(outside[gains[outside].argmax()])
        parents[node] = 1 << int(links[node]) if links[node] >= 0 else 0
        outside = outside[outside != node]
        if len(outside):
            offers = scores.of[node].with_each(node, [], outside) - scores.family(node, [])
            is_better = offers > gains[outside]
            gains[outside[is_better]], links[outside[is_better]] = offers[is_better], node
    return parents
