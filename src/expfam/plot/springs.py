"""Where the nodes of an undirected graph go, and how its edges bend around their names."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

from expfam._types import Floats, Ints

STEPS = 200  # of a layout
BENDS = np.array([0, 1, -1, 2, -2, 3, -3, 4, -4]) / 10  # to try for an edge, the least first


def by_springs(pairs: Ints, boxes: Floats) -> Floats:
    """A point in the unit square for each node, whose name takes a box of this size in it."""
    return _pushed_apart(_spread_out(len(boxes), pairs), boxes)


def _spread_out(n_nodes: int, pairs: Ints) -> Floats:
    """Points whose distances are like the lengths of the paths, by stress majorisation."""
    matrix = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), (n_nodes, n_nodes))
    lengths = shortest_path(matrix.tocsr(), directed=False, unweighted=True)
    apart = np.isinf(lengths)
    lengths[apart] = max(lengths[~apart].max() * 0.75, 2)
    squares = lengths**2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1)[:, None] + squares.mean()
    values, vectors = np.linalg.eigh(-centred / 2)
    points = np.random.default_rng(0).normal(0, 0.1, (n_nodes, 2))
    points[:, :n_nodes] += (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1][:, :2]
    pulls = np.divide(1, squares, out=np.zeros(squares.shape), where=squares > 0)
    for _ in range(STEPS if n_nodes > 1 else 0):
        gaps = points[:, None] - points
        directions = gaps / np.maximum(np.hypot(*gaps.T).T, 1e-9)[..., None]
        wishes = np.einsum("ij,ijk->ik", pulls, points + lengths[..., None] * directions)
        points = (points + wishes / pulls.sum(axis=1)[:, None]) / 2
    return points


def _pushed_apart(points: Floats, boxes: Floats) -> Floats:
    """The points within the unit square, moved until their boxes no longer overlap."""
    margins, spans = np.minimum(boxes.max(axis=0) / 2 + 0.02, 0.4), np.ptp(points, axis=0)
    shares = np.divide(
        points - points.min(axis=0), spans, np.full(points.shape, 0.5), where=spans > 0
    )
    placed: Floats = margins + shares * (1 - 2 * margins)
    needed = 1.15 * (boxes[:, None] + boxes) / 2
    for _ in range(STEPS):
        gaps = placed[:, None] - placed
        overlaps = needed - np.abs(gaps)
        is_clash = (overlaps > 0).all(axis=2) & ~np.eye(len(points), dtype=bool)
        if not is_clash.any():
            break
        # A pair parts along the axis on which it has less far to go.
        is_sideways = overlaps[..., 0] < overlaps[..., 1]
        along = np.dstack([is_clash & is_sideways, is_clash & ~is_sideways])
        pushes = 0.55 * (along * overlaps * np.sign(gaps)).sum(axis=1)
        placed = np.clip(placed + pushes, boxes / 2, 1 - boxes / 2)
    return placed


def bend_of(centres: Floats, boxes: Floats, first: int, second: int) -> float:
    """That of an edge which crosses the fewest boxes. All lengths are in points."""
    start, end = centres[first], centres[second]
    across = np.array([[0, 1], [-1, 0]]) @ (end - start)
    along = np.linspace(0, 1, 100)[:, None]
    # Matplotlib's "arc3" is a parabola.
    curves = start + along * (end - start) + 2 * along * (1 - along) * BENDS[:, None, None] * across
    is_inside = (np.abs(curves[:, :, None] - centres) < 0.55 * boxes).all(axis=3)
    n_crossed = is_inside.any(axis=1).sum(axis=1)
    is_outside = (curves < 0) | (curves > (centres + boxes / 2).max(axis=0))
    leaves_the_page = is_outside.any(axis=(1, 2))
    return float(BENDS[np.where(leaves_the_page, np.inf, n_crossed).argmin()])
