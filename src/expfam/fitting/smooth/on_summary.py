"""The Smooth engine on sufficient statistics, for a model that has no formula for its estimate."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from expfam._types import Bools, Floats, Ints, Values
from expfam.core.options import Options, Solution
from expfam.core.protocols import Smooth, Summarised
from expfam.data.blas import serial_blas
from expfam.fitting.smooth.coordinates import Coordinates
from expfam.fitting.smooth.gauge import Gauge
from expfam.fitting.smooth.maximum import Search
from expfam.fitting.smooth.newton import IMPOSSIBLE
from expfam.fitting.smooth.stencil import Likelihood
from expfam.solvers.newton import Newton
from expfam.summaries.base import Summary
from expfam.summaries.derivatives import Derivatives

# Where to look for other peaks along each coordinate, in `Likelihood.lengths`: on both sides, and
# closely about the point at which a real parameter changes its sign.
_DISTANCES = np.concatenate([sign * np.geomspace(0.03, 30, 16) for sign in (-1, 1)])
SCAN = np.sort([0, *_DISTANCES, *(_DISTANCES / 30 - 1)])
RIVALS = 3  # peaks along each coordinate that are climbed
MAX_ROUNDS = 5
STACKED_BYTES = 2**22  # of the copies of summaries that are evaluated at once


class SummaryLikelihood(Likelihood):
    """Each group has its model, with any fixed parameters, and its summary."""

    def __init__(
        self, groups: Sequence[tuple[Summarised, Summary]], coordinates: Coordinates, units: Floats
    ) -> None:
        self.groups, self.coordinates, self.units = groups, coordinates, units

    def values(self, points: Floats, active: Bools) -> Floats:
        values = np.full(points.shape[:2], -np.inf)
        parameters = self.coordinates.values_at(points)
        for point, group in np.argwhere(self.coordinates.contains(points) & active):
            model, summary = self.groups[group]
            own = {name: value[point, group] for name, value in parameters.items()}
            values[point, group] = model.with_values(own).mean_log_likelihood(summary)
        return np.where(np.isfinite(values), values, -np.inf)

    def of_groups(self, groups: Ints) -> SummaryLikelihood:
        chosen = [self.groups[group] for group in groups]
        return SummaryLikelihood(chosen, self.coordinates, self.units[groups])


class StackedLikelihood(Likelihood):
    """The same for a model that takes many members at once. Any batch is flat."""

    def __init__(
        self, model: Summarised, summary: Summary, coordinates: Coordinates, units: Floats
    ) -> None:
        self.model, self.summary, self.coordinates, self.units = model, summary, coordinates, units

    @classmethod
    def about(cls, model: Smooth, summary: Summary, free: tuple[str, ...]) -> StackedLikelihood:
        """Over the free parameters, in the units that they have at this model."""
        batch, shapes = np.shape(summary.n), model.parameter_shapes()
        coordinates = Coordinates(model.domains, {name: shapes[name] for name in free})
        if batch:
            cells = np.unravel_index(np.arange(prod(batch)), batch)
            model, summary = model.broadcast_to(batch).members_at(cells), summary.take(*cells)
        units = np.ones((prod(batch), coordinates.size))
        for j in np.flatnonzero(coordinates.is_linear):
            if not shapes[name := coordinates.owners[j]]:
                units[:, j] = model.step_unit(name)
        return cls(model, summary if batch else summary.as_batch(), coordinates, units)

    def values(self, points: Floats, active: Bools) -> Floats:
        values = np.full(points.shape[:2], -np.inf)
        wanted = np.argwhere(self.coordinates.contains(points) & active)
        step = max(1, STACKED_BYTES * len(active) // max(1, self.summary.nbytes))
        for first in range(0, len(wanted), step):
            point, group = wanted[first : first + step].T
            model = self.model.members_at(group) if self.model.batch_shape else self.model
            members = model.with_values(self.coordinates.values_at(points[point, group]))
            values[point, group] = members.mean_log_likelihood(self.summary.take(group))
        return np.where(np.isfinite(values), values, -np.inf)

    def of_groups(self, groups: Ints) -> StackedLikelihood:
        model = self.model.members_at(groups) if self.model.batch_shape else self.model
        summary = self.summary.take(groups)
        return StackedLikelihood(model, summary, self.coordinates, self.units[groups])

    def scales(self) -> Floats:
        """A first guess at each coordinate's standard error from one row."""
        return np.where(self.coordinates.is_linear, self.units, 1.0)

    def own_points(self) -> Floats:
        """Where its model is, for each group."""
        return self.coordinates.point_of(self.model.parameter_values(), np.shape(self.summary.n))


@serial_blas
def maximise_from(model: Smooth, summary: Summary, options: Options, guess: Values) -> Solution:
    """For a likelihood that has one peak at most. A group whose guess is no member has none."""
    batch, first = np.shape(summary.n), {name: guess[name] for name in options.free}
    likelihood = StackedLikelihood.about(model.with_values(first), summary, options.free)
    coordinates = likelihood.coordinates
    start = coordinates.off_limits(likelihood.own_points())
    active = np.ravel((summary.n > 0) & (summary.n_bad == 0)) & coordinates.contains(start)
    if not (options.max_steps and active.any()):
        return Solution(coordinates.values_at(start.reshape(*batch, -1)))
    search = Search(likelihood, start, likelihood.scales(), Newton(max_iter=options.max_steps))
    search.run(active).status[~active] = "no_mle"
    return _solution(search, model, summary, "Hold a parameter fixed, or use another family.")


@serial_blas
@np.errstate(all="ignore")
def derivatives_on_summary(model: Smooth, summary: Summary, free: tuple[str, ...]) -> Derivatives:
    """At the model, by differences. A parameter that is at a bound of the support is held."""
    likelihood = StackedLikelihood.about(model, summary, tuple(model.domains))
    coordinates, point, n = likelihood.coordinates, likelihood.own_points(), likelihood.summary.n
    moving = [name for name in free if name not in model.support_bounds()]
    moves = np.isin(coordinates.owners, moving) & ~coordinates.at_limit(point)
    gauge = Gauge(likelihood, np.where(moves, likelihood.scales(), 0), is_wide=True)
    any_value = np.full(len(n), -np.inf)
    found = gauge.measure(point, coordinates.contains(point), any_value).in_coordinates()
    hessian = n[:, None, None] * found.hessian
    flat = Derivatives(
        likelihood.summary.tally, point, n * found.value, 0 * point, hessian, -hessian
    )
    return flat.take(np.arange(len(n)).reshape(np.shape(summary.n)))


@serial_blas
def maximise_on_summary(
    model: Summarised, summary: Summary, options: Options, guess: Values
) -> Solution:
    """From the start in the options; or else from `guess`, and then any other peak in sight."""
    batch = np.shape(summary.n)
    coordinates = Coordinates(model.domains, {name: np.shape(guess[name]) for name in options.free})
    first = guess if options.start is None else options.start.parameter_values()
    start = coordinates.point_of(first, batch)
    if not options.max_steps:
        return Solution(coordinates.values_at(start))
    groups = (
        [
            (model.members_at(index) if model.batch_shape else model, summary.take(*index))
            for index in np.ndindex(batch)
        ]
        if batch
        else [(model, summary)]
    )
    sizes = np.abs(coordinates.point_of(guess, (len(groups),)))
    likelihood = SummaryLikelihood(groups, coordinates, np.where(sizes > 0, sizes, 1))
    start, active = start.reshape(len(groups), -1), np.ravel((summary.n > 0) & (summary.n_bad == 0))
    search = Search(
        likelihood, start, likelihood.lengths(start), Newton(max_iter=options.max_steps)
    )
    search.run(active)
    if options.start is None:
        _climb_rivals(search, active & (search.status != IMPOSSIBLE))
    return _solution(search, model, summary, "Bound that, or hold it fixed.")


def _solution(search: Search, model: Summarised, summary: Summary, advice: str) -> Solution:
    if batch := np.shape(summary.n):
        return search.batch_solution(batch)
    end = model.with_values(search.likelihood.coordinates.values_at(search.point[0]))
    if search.status[0] == IMPOSSIBLE:
        raise ValueError(f"The data are impossible at the start, {end!r}")
    search.require_maximum(end, advice)
    return search.solution(float(summary.n))


def _climb_rivals(search: Search, active: Bools) -> None:
    """The likelihood along a curve may have several peaks."""
    likelihood, (n_groups, size) = search.likelihood, search.point.shape
    for _ in range(MAX_ROUNDS):
        point, before = search.point.copy(), search.value.copy()
        lengths = likelihood.lengths(point)
        for axis in np.eye(size):
            line = likelihood.coordinates.moved(point, SCAN[:, None, None] * axis * lengths)
            values = likelihood.values(line, active)
            padded = np.pad(values, ((1, 1), (0, 0)), constant_values=-np.inf)
            is_peak = (values > padded[:-2] + 1e-9) & (values > padded[2:]) & (SCAN != 0)[:, None]
            heights = np.where(is_peak, values, -np.inf)
            for places in np.argsort(-heights, axis=0)[:RIVALS]:
                cells = places, np.arange(n_groups)
                search.challenge(line[cells], likelihood.lengths(line[cells]), is_peak[cells])
        if not (active := active & (search.value > before)).any():
            break
