"""A fitted distribution of single values beside its data: its density, and its quantiles."""

from __future__ import annotations

from collections.abc import Hashable
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Floats
from expfam.comparison.comparable import as_distribution_of_numbers
from expfam.data.labels import as_list, positions
from expfam.families.discrete.point_mass import PointMass
from expfam.latent.hmm import HMM
from expfam.plot.bins import bin_edges, rounding_step
from expfam.plot.names import name_ticks
from expfam.plot.pieces import Piece, is_discrete, states_of
from expfam.plot.style import (
    BAR_COLOUR,
    MAX_NAMED,
    POINT_COLOUR,
    add_legend,
    component_colour,
    marker_size,
    rival_style,
)
from expfam.plot.subject import Empirical, Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BARS = 80  # distinct values that each get a bar, or bins
MAX_LABELS = 40
TAIL = 5e-4  # of the data and of the model, left out at each end


def _weighted_pieces(subject: Subject) -> list[Piece]:
    """Those of the first column that have weight, with their weights in the whole."""
    pieces, shares = subject.pieces_in(subject.places[0]), subject.shares
    weighted = (piece._replace(weight=piece.weight * shares[piece.number]) for piece in pieces)
    return [piece for piece in weighted if piece.weight > 0]


def has_density(subject: Subject) -> bool:
    return bool(subject.pieces_in(subject.places[0]))


def prefers_density(subject: Subject) -> bool:
    """Of a vector it would show only one column."""
    return len(subject.places) == 1


def density(subject: Subject, ax: Axes) -> None:
    """The density or the masses, over a histogram of the data."""
    pieces = _weighted_pieces(subject)
    ax.set_xlabel(subject.column_title(subject.places[0]))
    if states_of(pieces):
        _masses_of_labels(subject, ax, pieces)
        return
    data = subject.empirical
    shown = _typical_values(pieces, data)
    if is_discrete(pieces) and len(shown) <= MAX_BARS and subject.bins is None:
        shares = np.array([data.share_of(value) for value in shown]) if len(data.values) else None
        ax.locator_params("x", integer=not np.any(shown % 1))
        _masses(subject, ax, pieces, shown, shown, shares)
    else:
        _histogram(subject, ax, pieces, shown)


def _typical_values(pieces: list[Piece], data: Empirical) -> Floats:
    """The quantiles of each piece, and the data; all but the far tails."""
    levels = np.linspace(TAIL, 1 - TAIL, 2000 // len(pieces) + 2)
    expected = np.concatenate([piece.model.ppf(levels) for piece in pieces])
    cdf = np.cumsum(data.shares)
    in_bulk = (cdf > TAIL) & (cdf - data.shares < 1 - TAIL)
    return np.union1d(expected[np.isfinite(expected)], data.values[in_bulk])


def _heights(pieces: list[Piece], values: Floats | list[Hashable]) -> dict[int, Floats]:
    """Each component's part in the density of the values."""
    heights: dict[int, Floats] = {}
    for number, weight, model in pieces:
        heights[number] = heights.get(number, 0.0) + weight * np.exp(model.logpdf(values))
    return heights


def _curves(
    subject: Subject, ax: Axes, places: ArrayLike, heights: dict[int, Floats], as_dots: bool
) -> None:
    """Each component's, and their sum; or in a comparison, each model's."""
    if subject.is_comparison:
        marker, width = ("o", 0.6) if as_dots else ("", 1.5)
        for number, (name, model) in enumerate(subject.curves):
            (line,) = ax.plot(places, model.pdf(places), label=name, **rival_style(number))
            line.set(marker=marker, ms=4, lw=width)
        ax.set_ylim(bottom=0)
        add_legend(ax)
        return
    n_components = len(subject.components)
    total = np.zeros(np.shape(places))
    is_stacked = bool(states_of(subject.pieces_in(subject.places[0])))  # no line joins labels
    for number, own in heights.items():
        label = subject.component_title(number) if n_components <= MAX_NAMED else None
        if n_components > 1 and is_stacked:
            ax.bar(places, own, 0.4, total, color=component_colour(number), label=label)
        elif n_components > 1:
            ax.plot(places, own, component_colour(number), lw=1.2, label=label)
        total = total + own
    colour = "black" if n_components > 1 else "C0"
    (whole,) = ax.plot(places, total, color=colour, label=subject.fit.model.model_name, zorder=1.9)
    if as_dots:
        whole.set(marker="o", markersize=4, linestyle="", zorder=2)
    ax.set_ylim(bottom=0)
    if is_stacked or n_components > 1:
        # These tend to fill the whole width, so the legend gets room of its own.
        n_rows = 1 + ceil(n_components / 2) * (n_components <= MAX_NAMED)
        ax.set_ylim(top=(1 + 0.1 * n_rows) * ax.get_ylim()[1])
        ax.legend(frameon=False, fontsize="small", ncols=2, loc="upper center")
    else:
        add_legend(ax)


def _masses(
    subject: Subject,
    ax: Axes,
    pieces: list[Piece],
    places: Floats,
    values: Floats | list[Hashable],
    shares: Floats | None,
) -> None:
    """A bar for each value's share of the data, and a dot for its probability."""
    if shares is not None:
        least_gap = np.diff(places).min(initial=np.ptp(places) or 1)
        ax.bar(places, shares, 0.8 * least_gap, color=BAR_COLOUR, label="data")
    _curves(subject, ax, places, _heights(pieces, values), as_dots=True)
    ax.set_ylabel("probability")


def _masses_of_labels(subject: Subject, ax: Axes, pieces: list[Piece]) -> None:
    states = states_of(pieces)
    masses = np.sum([*_heights(pieces, states).values()], axis=0)
    shown = [states[place] for place in np.sort(np.argsort(-masses, kind="stable")[:MAX_LABELS])]
    shares = None
    if subject.data is not None:
        block = subject.binned
        labels, codes = block.data.labels()
        totals = np.bincount(codes + 1, block.weights, len(labels) + 1)[1:]  # a gap's code is -1
        # So is the position of a state that never occurs, which picks the 0 at the end.
        shares = np.append(totals / totals.sum(), 0)[positions(shown, as_list(labels))]
    _masses(subject, ax, pieces, np.arange(len(shown), dtype=np.float64), shown, shares)
    name_ticks(ax.xaxis, shown)


def _histogram(subject: Subject, ax: Axes, pieces: list[Piece], typical: Floats) -> None:
    data, has_masses = subject.empirical, is_discrete(pieces)
    shares, has_data = data.shares, len(data.values) > 0
    turn = subject.binned_turn
    if not has_masses:
        for value, own in _atoms(pieces).items():
            at = float(turn.holding(np.array(value))) if turn else value
            label = f"mass at {value:g}: {sum(piece.weight for piece in own):.1%}"
            if has_data:
                label += f" (data: {data.share_of(at):.1%})"
            colour = component_colour(own[0].number) if len(own) == 1 else "black"
            ax.axvline(at, color=colour, ls=":", label=label)
            shares = np.where(data.values == at, 0, shares)
        pieces = [piece for piece in pieces if not isinstance(piece.model, PointMass)]

    is_logarithmic, are_counts = subject.has_log_values, has_masses and not np.any(typical % 1)
    low, high = turn or (typical[[0, -1]] if subject.has_log_chances else _axis_ends(typical))
    if is_logarithmic and has_data:
        low, high = data.values[0], max(data.values[-1], 2 * data.values[0])
    elif is_logarithmic:
        low = typical[typical > 0][0]
    if (edges := subject.bins) is not None:
        edges = edges[edges > 0] if is_logarithmic else edges
        low, high = edges[[0, -1]]
    else:
        count = int(np.clip(np.sqrt(2 * subject.fit.n * has_data), 12, MAX_BARS))
        lattice = (0.0, 1.0) if are_counts else rounding_step(data.values, shares)
        edges = bin_edges(low, high, count // (1 + is_logarithmic), lattice, is_logarithmic)
    grid = (np.geomspace if is_logarithmic else np.linspace)(low, high, 800)[1:-1]
    grid = np.unique(np.round(grid)) if are_counts else grid
    # The value of a bin that the user gave is its upper end, which belongs to it.
    inside = data.values if subject.bins is None else np.nextafter(data.values, -np.inf)
    heights = np.histogram(inside, edges, weights=shares)[0] / np.diff(edges)
    if has_data:
        ax.stairs(heights, edges, fill=True, color=BAR_COLOUR, label="data")
    _curves(subject, ax, grid, _heights(pieces, grid), as_dots=False)
    if is_logarithmic:
        ax.set_xscale("log")
    if subject.has_log_chances:
        shown = heights if heights.any() else sum(_heights(pieces, grid).values(), 0 * grid)
        shown = shown[(shown > 0) & (shown < np.inf)]
        ax.set_ylim(shown.min() / 10, 3 * shown.max())
        ax.set_yscale("log")
    elif has_data and not has_masses:
        # A density that is infinite at an end would flatten everything else.
        ax.set_ylim(top=min(ax.get_ylim()[1], 2 * heights.max() or np.inf))
    ax.set_ylabel("probability" if has_masses else "density")


def _atoms(pieces: list[Piece]) -> dict[float, list[Piece]]:
    """The point masses, by where they lie."""
    atoms: dict[float, list[Piece]] = {}
    for piece in pieces:
        model = piece.model
        for value in [model.value] if isinstance(model, PointMass) else model.row_spec.atoms:
            mass = piece._replace(weight=piece.weight * float(model.pdf(value)))
            atoms.setdefault(float(value), []).append(mass)
    return atoms


def _axis_ends(typical: Floats) -> tuple[float, float]:
    """A long tail is cut, so that the bulk can be seen."""
    lower, upper = np.quantile(typical, [0.05, 0.95])
    reach = 2 * (upper - lower) or 1.0
    low, high = max(typical[0], lower - reach), min(typical[-1], upper + reach)
    return (low, high) if low < high else (low - 1, high + 1)


def has_quantiles(subject: Subject) -> bool:
    if subject.data is None or subject.model.row_spec.has_labels or isinstance(subject.model, HMM):
        return False
    return as_distribution_of_numbers(subject.model) is not None


def quantiles(subject: Subject, ax: Axes) -> None:
    """The Q-Q plot."""
    values, shares = subject.empirical
    levels = np.clip(np.cumsum(shares) - shares / 2, 0, 1)
    ranks = np.arange(len(values))
    # The tails are where a model fails, so they keep every point.
    in_a_tail = np.minimum(ranks, ranks[::-1]) < 200
    kept = in_a_tail | (ranks % (1 + len(values) // 1000) == 0)
    if subject.bins is not None:
        levels = np.minimum(np.cumsum(shares), 1)  # which is known exactly at each bin's end
        kept &= levels < 1 - 1e-9
    for number, (name, model) in enumerate(subject.curves):
        expected = model.ppf(levels[kept])
        if turn := subject.binned_turn:
            expected = turn.holding(expected)
        style = rival_style(number)
        if not subject.is_comparison:
            style["color"] = POINT_COLOUR
        ax.plot(
            expected, values[kept], "o", ms=marker_size(len(values)), mew=0, label=name, **style
        )
    if subject.has_log_values:
        ax.set(xscale="log", yscale="log")
    median = values[len(values) // 2]
    further = values[-1] if values[-1] > median else np.nextafter(median, np.inf)
    line_colour = "0.4" if subject.is_comparison else "C0"
    ax.axline((median, median), (further, further), color=line_colour, lw=1)
    if subject.is_comparison:
        add_legend(ax)
    ax.set(xlabel="quantile of the model", ylabel="quantile of the data")
