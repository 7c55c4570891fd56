"""Pictures with a point for each row: of vectors, and of a regression."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from expfam._types import Floats, Ints
from expfam.comparison.comparable import takes_totals_as_given, target_of
from expfam.core.model import Model
from expfam.data.columns import Data, FrameData
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.graphs.network import Network
from expfam.latent.hmm import HMM
from expfam.latent.mixture import Mixture
from expfam.plot.expectations import Spread, expectations
from expfam.plot.pieces import pieces_of, unmixed
from expfam.plot.subject import DATA_COLOUR, MAX_POINTS, Subject, component_colour, text
from expfam.plot.turns import Turn
from expfam.regression.design.rows import Reading, Targets
from expfam.regression.predicted import Predicted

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
    model, places = subject.model, subject.places[:2]
    rows, numbers = _classified(subject)
    values, turns = np.zeros((2, rows.shape[0])), []
    axes: list[XAxis | YAxis] = [ax.xaxis, ax.yaxis]
    for own, axis, place in zip(values, axes, places, strict=False):
        own[:] = subject.along(axis, rows, place)
        turns.append(turn := subject.turn(place, own))
        if turn:
            own[:] = turn.holding(own)
        axis.set_label_text(subject.column_title(place))
    has_colours = isinstance(model, Mixture | HMM) and len(subject.components) > 1
    colours = [component_colour(number) if has_colours else DATA_COLOUR for number in numbers]
    ax.scatter(values[0], values[1], 9, colours, alpha=0.55, linewidths=0)
    if len(places) == 2:
        for number, component in enumerate(subject.components):
            for _, leaf in unmixed(component):
                if (moments := _moments(leaf, places)) is not None:
                    _ellipses(ax, *moments, turns, component_colour(number))


def _classified(subject: Subject) -> tuple[Data, Ints]:
    """The rows to show, and the component of each."""
    if isinstance(subject.model, HMM):
        return subject.steps.rows, subject.steps.path
    rows = subject.rows(MAX_POINTS).data
    if isinstance(subject.model, Mixture):
        return rows, subject.model.predict(rows)
    return rows, np.zeros(rows.shape[0], np.intp)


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


def has_predictions(subject: Subject) -> bool:
    model = subject.model
    is_of_numbers = isinstance(model, Predicted) and not model.row_spec.of_target.has_labels
    return subject.data is not None and is_of_numbers


def _observed_targets(ax: Axes, x: Floats, targets: Targets) -> None:
    """A censored row is a triangle at its known end, which points to where the value lies."""
    low, high = targets.low, targets.low if targets.high is None else targets.high
    is_above, is_below = (high == np.inf) & (low > -np.inf), (low == -np.inf) & (high < np.inf)
    is_closed = np.isfinite(low) & np.isfinite(high)
    ax.plot(x[is_closed], targets.typical[is_closed], "o", ms=3, color=DATA_COLOUR, mew=0)
    for rows, end, marker in ((is_above, low, "^"), (is_below, high, "v")):
        if rows.any():
            ax.plot(x[rows], end[rows], marker, ms=4, color="C1", mfc="none", label="censored")


def predictions(subject: Subject, ax: Axes) -> None:
    """The target against the one column that it depends on, or else against its fitted mean."""
    model, rows = subject.model, subject.rows(MAX_POINTS).data
    assert isinstance(model, Predicted) and isinstance(rows, FrameData)
    spec = model.row_spec
    means, target = model.predict_rows(rows), text(spec.response)
    others = [name for name in rows.names if name != spec.target]
    if len(others) == 1 and not spec.levels:
        x, title = rows.select(others).floats()[:, 0], text(others[0])
    else:
        x, title = means, f"fitted mean of {target}"
    _observed_targets(ax, x, Reading(spec, rows).targets())
    order = np.argsort(x)
    ax.plot(x[order], means[order], label="fitted mean")
    ax.set(xlabel=title, ylabel=target)
    ax.legend(frameon=False)
