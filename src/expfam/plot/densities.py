"""A fitted distribution of single values beside its data: its density, and its quantiles."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Floats
from expfam.comparison.comparable import as_distribution_of_numbers, components_of
from expfam.core.model import Model
from expfam.data.labels import as_list, positions
from expfam.families.discrete.point_mass import PointMass
from expfam.families.univariate import Univariate
from expfam.latent.mixture import Mixture
from expfam.plot.subject import (
    DATA_COLOUR,
    MAX_BINNED,
    MAX_NAMED,
    Empirical,
    Subject,
    component_colour,
    name_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BARS = 80  # distinct values that each get a bar, or bins
MAX_LABELS = 40
TAIL = 5e-4  # of the data and of the model, left out at each end


class _Component(NamedTuple):
    """One of a mixture, or else the whole model with a weight of 1."""

    number: int
    weight: float
    model: Univariate


def _components(model: Model) -> list[_Component]:
    weights = model.weights if isinstance(model, Mixture) else np.ones(1)
    return [
        _Component(number, weights[number], component)
        for number, component in enumerate(components_of(model))
        if isinstance(component, Univariate)
    ]


def _is_discrete(model: Model) -> bool:
    return model.row_spec.measure == "mass"


def _atoms(model: Model) -> dict[int, float]:
    """Where its point masses lie, by component, if they stand beside a density."""
    if _is_discrete(model):
        return {}
    components = enumerate(components_of(model))
    return {number: float(part.value) for number, part in components if isinstance(part, PointMass)}


def has_density(subject: Subject) -> bool:
    return isinstance(subject.model, Univariate)


def density(subject: Subject, ax: Axes) -> None:
    """The density or the masses, over a histogram of the data."""
    model = subject.model
    ax.set_xlabel(subject.column_titles[0])
    if model.row_spec.has_labels:
        _masses_of_labels(subject, ax)
        return
    data = subject.empirical
    shown = _typical_values(model, data)
    if _is_discrete(model) and len(shown) <= MAX_BARS:
        shares = np.array([data.share_of(value) for value in shown]) if len(data.values) else None
        ax.locator_params("x", integer=not np.any(shown % 1))
        _masses(ax, model, shown, shown, shares)
    else:
        _histogram(ax, model, shown, data)


def _typical_values(model: Model, data: Empirical) -> Floats:
    """The quantiles of each component that has weight, and the data; all but the far tails."""
    components = _components(model)
    levels = np.linspace(TAIL, 1 - TAIL, 2000 // len(components) + 2)
    expected = np.concatenate([each.model.ppf(levels) for each in components if each.weight > 0])
    cdf = np.cumsum(data.shares)
    in_bulk = (cdf > TAIL) & (cdf - data.shares < 1 - TAIL)
    return np.union1d(expected[np.isfinite(expected)], data.values[in_bulk])


def _curves(
    ax: Axes, model: Model, places: ArrayLike, values: Floats | list[Hashable], as_dots: bool
) -> None:
    """The density of the values, drawn at the places: of each weighted component, and the whole."""
    components, atoms = _components(model), _atoms(model)
    is_mixture = len(components) > 1
    for number, weight, component in components:
        if is_mixture and number not in atoms:
            label = f"component {number}" if len(components) <= MAX_NAMED else None
            heights = weight * np.exp(component.logpdf(values))
            ax.plot(places, heights, component_colour(number), lw=1.2, label=label)
    colour = "black" if is_mixture else "C0"
    (whole,) = ax.plot(places, np.exp(model.logpdf(values)), color=colour, label=model.model_name)
    if as_dots:
        whole.set(marker="o", markersize=4, linestyle="")
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False)


def _masses(
    ax: Axes, model: Model, places: Floats, values: Floats | list[Hashable], shares: Floats | None
) -> None:
    """A bar for each value's share of the data, and a dot for its probability."""
    if shares is not None:
        least_gap = np.diff(places).min(initial=np.ptp(places) or 1)
        ax.bar(places, shares, 0.8 * least_gap, color=DATA_COLOUR, label="data")
    _curves(ax, model, places, values, as_dots=True)
    ax.set_ylabel("probability")


def _masses_of_labels(subject: Subject, ax: Axes) -> None:
    model = subject.model
    of_components = (part.row_spec.states or () for part in components_of(model))
    states = list(dict.fromkeys(state for own in of_components for state in own))
    likeliest = np.argsort(-model.logpdf(states), kind="stable")[:MAX_LABELS]
    shown = [states[place] for place in np.sort(likeliest)]
    shares = None
    if subject.data is not None:
        block = subject.rows(MAX_BINNED)
        labels, codes = block.data.labels()
        totals = np.bincount(codes + 1, block.weights, len(labels) + 1)[1:]  # a gap's code is -1
        # So is the position of a state that never occurs, which picks the 0 at the end.
        shares = np.append(totals / totals.sum(), 0)[positions(shown, as_list(labels))]
    _masses(ax, model, np.arange(len(shown), dtype=np.float64), shown, shares)
    name_ticks(ax.xaxis, shown)


def _histogram(ax: Axes, model: Model, typical: Floats, data: Empirical) -> None:
    atoms, components, has_data = _atoms(model), _components(model), len(data.values) > 0
    shares = data.shares
    for number, value in atoms.items():
        label = f"mass at {value:g}: {components[number].weight:.1%}"
        if has_data:
            label += f" (data: {data.share_of(value):.1%})"
        ax.axvline(value, color=component_colour(number), ls=":", label=label)
        shares = np.where(data.values == value, 0, shares)

    low, high = _axis_ends(model, typical)
    n_bins = int(np.clip(np.sqrt(2 * len(data.values)), 12, MAX_BARS))
    edges, grid = np.linspace(low, high, n_bins + 1), np.linspace(low, high, 800)[1:-1]
    if _is_discrete(model) and not np.any(typical % 1):
        edges, grid = np.unique(np.round(edges)) - 0.5, np.unique(np.round(grid))
    grid = grid[~np.isin(grid, list(atoms.values()))]
    heights = np.histogram(data.values, edges, weights=shares)[0] / np.diff(edges)
    if has_data:
        ax.stairs(heights, edges, fill=True, color=DATA_COLOUR, label="data")
    _curves(ax, model, grid, grid, as_dots=False)
    if has_data:
        # A density that is infinite at an end would flatten everything else.
        ax.set_ylim(top=min(ax.get_ylim()[1], 2 * heights.max() or np.inf))
    ax.set_ylabel("probability" if _is_discrete(model) else "density")


def _axis_ends(model: Model, typical: Floats) -> tuple[float, float]:
    """One turn of a circle. On a line a long tail is cut, so that the bulk can be seen."""
    if period := components_of(model)[0].row_spec.period:
        ordered = as_distribution_of_numbers(model)
        middle = 0.0 if ordered is None else ordered.ppf(0.5)
        return middle - period / 2, middle + period / 2
    lower, upper = np.quantile(typical, [0.05, 0.95])
    reach = 2 * (upper - lower) or 1.0
    low, high = max(typical[0], lower - reach), min(typical[-1], upper + reach)
    return (low, high) if low < high else (low - 1, high + 1)


def has_quantiles(subject: Subject) -> bool:
    if subject.data is None or subject.model.row_spec.has_labels:
        return False
    return as_distribution_of_numbers(subject.model) is not None


def quantiles(subject: Subject, ax: Axes) -> None:
    """The Q-Q plot."""
    assert isinstance(subject.model, Univariate)
    values, shares = subject.empirical
    levels = np.clip(np.cumsum(shares) - shares / 2, 0, 1)
    ranks = np.arange(len(values))
    # The tails are where a model fails, so they keep every point.
    in_a_tail = np.minimum(ranks, ranks[::-1]) < 200
    kept = in_a_tail | (ranks % (1 + len(values) // 1000) == 0)
    ax.plot(subject.model.ppf(levels[kept]), values[kept], "o", ms=3, color="0.4", mew=0)
    median = values[len(values) // 2]
    ax.axline((median, median), slope=1, color="C0", lw=1)
    ax.set(xlabel="quantile of the model", ylabel="quantile of the data")
