"""A model's graph, drawn as named nodes and the edges between them."""

from __future__ import annotations

from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

import numpy as np

from expfam._types import Floats, Ints
from expfam.data.networkx_graphs import HasLinks, Links
from expfam.errors import TooLargeError
from expfam.plot.subject import PANEL, Subject, text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NODES, MOST_EDGES = 500, 5000
LONGEST_NAME = 18
POSITIVE, NEGATIVE, PLAIN = "#b2182b", "#2166ac", "0.35"  # as in the picture of the couplings
STEPS = 200  # of a layout
BENDS = np.array([0, 1, -1, 2, -2, 3, -3, 4, -4]) / 10  # to try for an edge, the least first
MOST_BENT = 300  # edges, past which all are straight
LETTER = 0.68  # the width of one, over the size of the font


def has_graph(subject: Subject) -> bool:
    return isinstance(subject.model, HasLinks)


def _links(subject: Subject) -> tuple[Links, Ints]:
    """The graph, and its edges by the nodes' numbers."""
    assert isinstance(subject.model, HasLinks)
    links = subject.model.links()
    if len(links.nodes) > MOST_NODES or len(links.edges) > MOST_EDGES:
        raise TooLargeError(
            f"A picture can show {MOST_NODES} nodes and {MOST_EDGES} edges, and this graph has "
            f"{len(links.nodes)} and {len(links.edges)}. Use model.to_networkx()."
        )
    places = {name: place for place, name in enumerate(links.nodes)}
    pairs = [[places[name] for name in edge] for edge in links.edges]
    return links, np.array(pairs, np.intp).reshape(-1, 2)


def size_of_graph(subject: Subject) -> tuple[float, float]:
    side = float(np.sqrt(len(_links(subject)[0].nodes)))
    return min(max(PANEL[0], 2 * side), 24), min(max(PANEL[1], 1.4 * side), 18)


def graph(subject: Subject, ax: Axes) -> None:
    """Arrows point down the page. A weighted edge is wider where it is stronger."""
    from matplotlib.patches import FancyArrowPatch

    links, pairs = _links(subject)
    n_nodes = len(links.nodes)
    heights = -_depths(n_nodes, pairs) if links.is_directed and len(pairs) else None
    points = _spread_out(n_nodes, pairs, heights)
    size = 9 if n_nodes <= 60 else 6
    names = [_short(name) for name in links.nodes]
    boxes = np.array([(LETTER * len(name) + 1, 2) for name in names]) * size / 72  # in inches
    inches = _inches_of(ax)
    points = _pushed_apart(points, boxes / inches, heights is not None)
    box = {"boxstyle": "round,pad=0.3", "facecolor": "white", "edgecolor": PLAIN}
    labels = [
        ax.text(x, y, text(name), ha="center", va="center", size=size, bbox=box, zorder=3)
        for name, (x, y) in zip(names, points, strict=True)
    ]
    weights = np.zeros(len(pairs)) if links.weights is None else np.array(links.weights)
    strongest = np.abs(weights).max(initial=0)
    for (first, second), weight in zip(pairs, weights, strict=True):
        bend = _bend(points * inches, boxes, first, second) if len(pairs) <= MOST_BENT else 0
        arrow = FancyArrowPatch(
            tuple(points[first]),
            tuple(points[second]),
            patchA=labels[first].get_bbox_patch(),
            patchB=labels[second].get_bbox_patch(),
            arrowstyle="-|>" if links.is_directed else "-",
            connectionstyle=f"arc3,rad={bend}",
            mutation_scale=12,
            color=(PLAIN, POSITIVE, NEGATIVE)[int(np.sign(weight))],
            linewidth=0.3 + 4 * abs(weight) / strongest if weight else 1,
            zorder=4 if links.is_directed else 2,  # a box has its size only once it is drawn
        )
        ax.add_artist(arrow)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    ax.set_axis_off()
    if strongest:
        key = f"red is positive, blue negative, the widest {strongest:.2g}"
        ax.set_title(f"{links.quantity}: {key}", size=9)


def _short(name: object) -> str:
    return str(name) if len(str(name)) <= LONGEST_NAME else f"{str(name)[: LONGEST_NAME - 1]}…"


def _inches_of(ax: Axes) -> Floats:
    """Its width and height."""
    return np.array([side / ax.figure.dpi for side in ax.bbox.size])


def _bend(centres: Floats, boxes: Floats, first: int, second: int) -> float:
    """That of an edge which crosses the fewest boxes. All lengths are in inches."""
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


def _pushed_apart(points: Floats, boxes: Floats, has_layers: bool) -> Floats:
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
        is_sideways = has_layers | (overlaps[..., 0] < overlaps[..., 1])
        along = np.dstack([is_clash & is_sideways, is_clash & ~is_sideways])
        pushes = 0.55 * (along * overlaps * np.sign(gaps)).sum(axis=1)
        placed = np.clip(placed + pushes, boxes / 2, 1 - boxes / 2)
    return placed


def _depths(n_nodes: int, pairs: Ints) -> Floats:
    """Each node's layer: below its parents, and then as near to its children as it can be."""
    parents = {node: pairs[pairs[:, 1] == node, 0].tolist() for node in range(n_nodes)}
    order, depths = list(TopologicalSorter(parents).static_order()), np.zeros(n_nodes)
    for node in order:
        depths[node] = depths[parents[node]].max(initial=-1) + 1
    for node in reversed(order):
        if len(children := pairs[pairs[:, 0] == node, 1]):
            depths[node] = depths[children].min() - 1
    return depths


def _spread_out(n_nodes: int, pairs: Ints, heights: Floats | None) -> Floats:
    """Points whose distances are like the lengths of the paths, by stress majorisation."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import shortest_path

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
        if heights is not None:
            points[:, 1] = heights
        gaps = points[:, None] - points
        directions = gaps / np.maximum(np.hypot(*gaps.T).T, 1e-9)[..., None]
        wishes = np.einsum("ij,ijk->ik", pulls, points + lengths[..., None] * directions)
        points = (points + wishes / pulls.sum(axis=1)[:, None]) / 2
    if heights is None:
        return points
    # Within a layer, names keep their order and are pushed apart until none overlap.
    for height in np.unique(heights):
        layer = np.flatnonzero(heights == height)
        layer = layer[np.argsort(points[layer, 0])]
        steps, x = np.arange(len(layer)), points[layer, 0]
        pushed = np.maximum.accumulate(x - steps) + steps
        points[layer, 0] = pushed - (pushed - x).mean()
    return np.column_stack([points[:, 0], heights])
