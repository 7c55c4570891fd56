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
    box = {"boxstyle": "round,pad=0.3", "facecolor": "white", "edgecolor": PLAIN}
    size = 9 if n_nodes <= 60 else 6
    labels = [
        ax.text(x, y, text(_short(name)), ha="center", va="center", size=size, bbox=box, zorder=3)
        for name, (x, y) in zip(links.nodes, points, strict=True)
    ]
    weights = np.zeros(len(pairs)) if links.weights is None else np.array(links.weights)
    strongest = np.abs(weights).max(initial=0)
    for (first, second), weight in zip(pairs, weights, strict=True):
        skips_a_layer = heights is not None and heights[first] - heights[second] > 1
        arrow = FancyArrowPatch(
            tuple(points[first]),
            tuple(points[second]),
            patchA=labels[first].get_bbox_patch(),
            patchB=labels[second].get_bbox_patch(),
            arrowstyle="-|>" if links.is_directed else "-",
            connectionstyle=f"arc3,rad={0.2 * skips_a_layer}",  # round any node on its way
            mutation_scale=12,
            color=(PLAIN, POSITIVE, NEGATIVE)[int(np.sign(weight))],
            linewidth=0.3 + 4 * abs(weight) / strongest if weight else 1,
            zorder=4 if links.is_directed else 2,  # a box has its size only once it is drawn
        )
        ax.add_artist(arrow)
    low, high = points.min(axis=0) - 0.5, points.max(axis=0) + 0.5
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_axis_off()
    if strongest:
        ax.set_title(f"red is positive, blue negative; the widest is {strongest:.2g}", size=9)


def _short(name: object) -> str:
    return str(name) if len(str(name)) <= LONGEST_NAME else f"{str(name)[: LONGEST_NAME - 1]}…"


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
