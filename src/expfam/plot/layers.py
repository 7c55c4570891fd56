"""Where the nodes of a directed graph go: in layers, with a way between them for every edge.

This is Sugiyama's method. An edge takes a place of its own, a waypoint, in each layer that it
passes, so that it crosses no name.
"""

from __future__ import annotations

from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from expfam._types import Floats, Ints

GAP, WAYPOINT_GAP = 14, 6  # points between neighbours in a layer, if they are names or waypoints
SWEEPS = 12


class Layers(NamedTuple):
    """The places of the nodes, and after them those of the waypoints."""

    x: Floats  # in points, from 0
    depths: Ints
    routes: list[list[int]]  # for each edge, the places from its parent's to its child's
    width: float  # of the whole, with the names


def in_layers(pairs: Ints, widths: Floats) -> Layers:
    """For edges from parents to children, and names of these widths in points."""
    depth_of, routes = _depths(len(widths), pairs).tolist(), []
    for parent, child in pairs.tolist():
        passed = range(depth_of[parent] + 1, depth_of[child])
        routes.append([parent, *range(len(depth_of), len(depth_of) + len(passed)), child])
        depth_of += passed
    depths = np.array(depth_of)
    steps = np.array([step for route in routes for step in pairwise(route)])
    room = np.append(widths + GAP, np.full(len(depths) - len(widths), WAYPOINT_GAP))
    x = _spaced(_untangled(depths, steps, room), steps, room)
    x -= (x - room / 2).min()
    return Layers(x, depths, routes, float((x + room / 2).max()))


def _depths(n_nodes: int, pairs: Ints) -> Ints:
    """Each node's layer: below its parents, and then nearer its children if that shortens edges."""
    parents = {node: pairs[pairs[:, 1] == node, 0].tolist() for node in range(n_nodes)}
    order, depths = list(TopologicalSorter(parents).static_order()), np.zeros(n_nodes, np.intp)
    for node in order:
        depths[node] = depths[parents[node]].max(initial=-1) + 1
    for node in reversed(order):
        children = pairs[pairs[:, 0] == node, 1]
        if len(children) >= max(1, len(parents[node])):
            depths[node] = depths[children].min() - 1
    return depths


def _pulled(x: Floats, layer: Ints, steps: Ints) -> Floats:
    """The mean of the places from which these steps lead to each of a layer; or else its own."""
    counts = np.bincount(steps[:, 1], minlength=len(x))[layer]
    totals = np.bincount(steps[:, 1], x[steps[:, 0]], len(x))[layer]
    return np.where(counts > 0, totals / np.maximum(counts, 1), x[layer])


def _packed(wished: Floats, room: Floats) -> Floats:
    """The nearest places, in the same order, at which each has its room."""
    least = np.cumsum(room) - room / 2
    places: Floats = isotonic_regression(wished - least).x + least
    return places


def _untangled(depths: Ints, steps: Ints, room: Floats) -> list[Ints]:
    """Each layer in an order that makes the edges short, and so seldom lets them cross."""
    layers = [np.flatnonzero(depths == depth) for depth in np.unique(depths)]
    x, best, least = np.zeros(len(depths)), list(layers), np.inf
    for sweep in range(2 * SWEEPS):
        is_down = sweep % 2 == 0
        for depth in range(len(layers))[:: 1 if is_down else -1]:
            wished = _pulled(x, layers[depth], steps if is_down else steps[:, ::-1])
            order = np.argsort(wished, kind="stable")
            layer = layers[depth] = layers[depth][order]
            x[layer] = _packed(wished[order], room[layer])
        if (length := np.abs(np.diff(x[steps])).sum()) < least:
            best, least = list(layers), length
    return best


def _spaced(layers: list[Ints], steps: Ints, room: Floats) -> Floats:
    """Each place as near to its neighbours above and below as its layer lets it be."""
    x, both_ways = np.zeros(len(room)), np.vstack([steps, steps[:, ::-1]])
    for _ in range(SWEEPS):
        for layer in [*layers, *layers[::-1]]:
            x[layer] = _packed(_pulled(x, layer, both_ways), room[layer])
    return x
