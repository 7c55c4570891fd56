"""The scatter plot of vectors, with the ellipses of what was fitted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from expfam._types import Floats
from expfam.comparison.comparable import takes_totals_as_given, target_of
from expfam.core.model import Model
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.graphs.network import Network
from expfam.plot.expectations import Spread, expectations
from expfam.plot.pieces import pieces_of, unmixed
from expfam.plot.style import colours_of_rows, component_colour, marker_opacity, marker_size
from expfam.plot.subject import Subject
from expfam.plot.turns import Turn

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import XAxis, YAxis

DRAWS = 20_000  # from which an ellipse is estimated


def has_scatter(subject: Subject) -> bool:
    model = subject.model
    if subject.data is None or not model.row_spec.ndim or target_of(model) is not None:
        return False
    return not (isinstance(model, Network) and model.states)


def scatter(subject: Subject, ax: Axes) -> None:
    """The first two columns, coloured by component, with the ellipses of each."""
    places = subject.places[:2]
    rows, numbers = subject.classified()
    values, turns = np.zeros((2, rows.shape[0])), []
    axes: list[XAxis | YAxis] = [ax.xaxis, ax.yaxis]
    for own, axis, place in zip(values, axes, places, strict=False):
        own[:] = subject.along(axis, rows, place)
        turns.append(turn := subject.turn(place, own))
        if turn:
            own[:] = turn.holding(own)
        axis.set_label_text(subject.column_title(place))
    colours = colours_of_rows(numbers, len(subject.components))
    size, opacity = marker_size(len(numbers)), marker_opacity(len(numbers))
    ax.scatter(values[0], values[1], size**2, colours, alpha=opacity, linewidths=0)
    if len(places) == 2:
        for number, component in enumerate(subject.components):
            for _, leaf in unmixed(component):
                if (moments := _moments(leaf, places)) is not None:
                    _ellipses(ax, *moments, turns, component_colour(number))


def _moments(model: Model, places: Sequence[int]) -> tuple[Floats, Floats] | None:
    """The mean and the covariance of two columns: exact where that is easy, and else of draws."""
    if isinstance(model, MultivariateNormal):
        return model.mean[list(places)], model.cov[np.ix_(places, places)]
    if (columns := pieces_of([model], places)) is not None:
        found = expectations([model], places, columns) or ()
        if len(spreads := [each for each in found if isinstance(each, Spread)]) < 2:
            return None
        means, deviations = np.array(spreads)[..., 0].T
        return means, np.diag(deviations**2)
    if takes_totals_as_given(model):
        return None  # the rows' totals differ, so there is no one distribution
    spec = model.row_spec
    draws = spec.aligned(spec.read(model.sample(DRAWS, rng=0)))
    drawn = [draws.column(place) for place in places]
    if not all(column.numeric for column in drawn):
        return None
    pair = np.array([column.floats() for column in drawn])
    return pair.mean(axis=1), np.cov(pair)


def _ellipses(
    ax: Axes, mean: Floats, cov: Floats, turns: Sequence[Turn | None], colour: str
) -> None:
    """One and two standard deviations from the mean."""
    if not np.isfinite(cov).all():
        return
    variances, directions = np.linalg.eigh(cov)
    angles = np.linspace(0, 2 * np.pi, 120)
    circle = np.array([np.cos(angles), np.sin(angles)])
    ellipse = directions * np.sqrt(np.maximum(variances, 0)) @ circle
    for radius in (1, 2):
        curve = mean[:, None] + radius * ellipse
        for along, turn in enumerate(turns):
            if turn:
                # It leaves at one end of the turn, and comes back at the other.
                curve[along] = turn.holding(curve[along])
                jumps = np.abs(np.diff(curve[along])) > (turn.high - turn.low) / 2
                curve = np.insert(curve, np.flatnonzero(jumps) + 1, np.nan, axis=1)
        ax.plot(curve[0], curve[1], color=colour, lw=2 / radius)
