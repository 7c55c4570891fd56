"""A model's graph, drawn as named nodes and the edges between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from expfam._types import Floats, Ints
from expfam.data.networkx_graphs import HasLinks, Links
from expfam.errors import TooLargeError
from expfam.plot.layers import Layers, in_layers
from expfam.plot.names import short_text
from expfam.plot.springs import bend_of, by_springs
from expfam.plot.style import PANEL, POINTS_PER_INCH, room_in
from expfam.plot.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NODES, MOST_EDGES = 500, 5000
MOST_BENT = 300  # undirected edges, past which all are straight
LARGEST = 24, 18  # inches
POSITIVE, NEGATIVE, PLAIN = "#b2182b", "#2166ac", "0.35"  # as in the picture of the couplings
FONT = 9  # points, where there is room
BOX_HEIGHT, LAYER_HEIGHT = 1.9 * FONT, 6 * FONT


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


def _boxes(links: Links) -> Floats:
    """The width and the height of each name's box, in points."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font, measure = FontProperties(size=FONT), text_to_path.get_text_width_height_descent
    widths = [measure(short_text(name), font, ismath=False)[0] for name in links.nodes]
    return np.array([(1.05 * width + 0.8 * FONT, BOX_HEIGHT) for width in widths])


def _extent(layers: Layers) -> Floats:
    """The width and the height that they need, in points."""
    return np.array([layers.width, LAYER_HEIGHT * (layers.depths.max() + 0.5)])


def size_of_graph(subject: Subject) -> tuple[float, float]:
    links, pairs = _links(subject)
    wanted = np.sqrt(len(links.nodes)) * np.array([2, 1.4])
    if links.is_directed and len(pairs):
        wanted = 1.1 * _extent(in_layers(pairs, _boxes(links)[:, 0])) / POINTS_PER_INCH
    width, height = np.clip(wanted, PANEL, LARGEST)
    return width, height


def graph(subject: Subject, ax: Axes) -> None:
    """Arrows point down the page. A weighted edge is wider where it is stronger."""
    links, pairs = _links(subject)
    ax.set_axis_off()
    if links.is_directed and len(pairs):
        _directed(ax, links, pairs)
    else:
        _undirected(ax, links, pairs)


def _write_names(ax: Axes, links: Links, points: Floats, size: float) -> None:
    box = {"boxstyle": "round,pad=0.3", "fc": "white", "ec": PLAIN, "lw": size / FONT}
    for name, (x, y) in zip(links.nodes, points, strict=False):
        ax.text(x, y, short_text(name), ha="center", va="center", size=size, bbox=box, zorder=3)


def _undirected(ax: Axes, links: Links, pairs: Ints) -> None:
    from matplotlib.patches import FancyArrowPatch

    zoom, room = 1 if len(links.nodes) <= 60 else 2 / 3, room_in(ax)
    boxes = zoom * _boxes(links)
    points = by_springs(pairs, boxes / room)
    _write_names(ax, links, points, zoom * FONT)
    weights = np.zeros(len(pairs)) if links.weights is None else np.array(links.weights)
    strongest = np.abs(weights).max(initial=0)
    for (first, second), weight in zip(pairs, weights, strict=True):
        bend = bend_of(points * room, boxes, first, second) if len(pairs) <= MOST_BENT else 0
        line = FancyArrowPatch(
            tuple(points[first]),
            tuple(points[second]),
            arrowstyle="-",
            connectionstyle=f"arc3,rad={bend}",
            color=(PLAIN, POSITIVE, NEGATIVE)[int(np.sign(weight))],
            linewidth=0.3 + 4 * abs(weight) / strongest if weight else 1,
        )
        ax.add_artist(line)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    if strongest:
        key = f"red is positive, blue negative, the widest {strongest:.2g}"
        ax.set_title(f"{links.quantity}: {key}", size=9)


def _directed(ax: Axes, links: Links, pairs: Ints) -> None:
    """It is laid out in points. In a smaller panel all shrinks; in a larger, only the gaps grow."""
    from matplotlib.patches import FancyArrowPatch
    from matplotlib.path import Path

    widths = _boxes(links)[:, 0]
    layers = in_layers(pairs, widths)
    extent, room = _extent(layers), room_in(ax)
    zoom = min(1, *(room / extent))
    stretch = np.minimum(room / extent, 2.5)
    points = np.column_stack([layers.x, -LAYER_HEIGHT * layers.depths]) * stretch
    _write_names(ax, links, points, zoom * FONT)
    exits = _ports([route[:2] for route in layers.routes], points, zoom * widths)
    entries = _ports([route[:-3:-1] for route in layers.routes], points, zoom * widths)
    for route, leaving, entering in zip(layers.routes, exits, entries, strict=True):
        stops = points[route]
        stops[[0, -1], 0] = leaving, entering
        corners = _curve_through(stops, zoom * BOX_HEIGHT / 2)
        codes = [Path.MOVETO, *([Path.CURVE4] * 3 + [Path.LINETO]) * (len(route) - 1)]
        arrow = FancyArrowPatch(path=Path(corners, codes), arrowstyle="-|>", color=PLAIN)
        arrow.set(mutation_scale=10 * zoom, linewidth=max(zoom, 0.3))
        ax.add_artist(arrow)
    middle = np.array([extent[0] / 2, -LAYER_HEIGHT * layers.depths.max() / 2]) * stretch
    xlim, ylim = np.transpose([middle - room / 2, middle + room / 2])
    ax.set(xlim=xlim, ylim=ylim)


def _ports(ends: Sequence[Sequence[int]], points: Floats, widths: Floats) -> Floats:
    """Where along its box each edge meets a node, given that node and the edge's next place."""
    edges_at = defaultdict(list)
    for edge in sorted(range(len(ends)), key=lambda edge: points[ends[edge][1], 0]):
        edges_at[ends[edge][0]].append(edge)
    ports = np.empty(len(ends))
    for node, edges in edges_at.items():
        shares = (np.arange(len(edges)) + 0.5) / len(edges) - 0.5
        ports[edges] = points[node, 0] + 0.9 * widths[node] * shares
    return ports


def _curve_through(stops: Floats, half_box: float) -> Floats:
    """Bézier points of a line that is upright within each layer, and so clear of its boxes."""
    down = np.array([0, -half_box])
    corners = [stops[0] + down]
    for stop in stops[1:]:
        start, end = corners[-1], stop - 1.7 * down  # which leaves room for an arrow's head
        lead = np.array([0, 0.4 * (end[1] - start[1])])
        corners += [start + lead, end - lead, end, stop + down]
    corners[-1] = stops[-1] - down
    return np.array(corners)
