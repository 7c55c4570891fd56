"""The Smooth engine on sufficient statistics, for a model that has no formula for its estimate."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from expfam._types import Bools, Floats, Ints, Values
from expfam.core.options import Options, Solution
from expfam.core.protocols import Summarised
from expfam.data.blas import serial_blas
from expfam.fitting.smooth.coordinates import Coordinates
from expfam.fitting.smooth.maximum import Search
from expfam.fitting.smooth.newton import IMPOSSIBLE
from expfam.fitting.smooth.stencil import Likelihood
from expfam.solvers.newton import Newton
from expfam.summaries.base import Summary

# Where to look for other peaks along each coordinate, in `Likelihood.lengths`: on both sides, and
# closely about the point at which a real parameter changes its sign.
_DISTANCES = np.concatenate([sign * np.geomspace(0.03, 30, 16) for sign in (-1, 1)])
SCAN = np.sort([0, *_DISTANCES, *(_DISTANCES / 30 - 1)])
RIVALS = 3  # peaks along each coordinate that are climbed
MAX_ROUNDS = 5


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
    if batch:
        return search.batch_solution(batch)
    end = model.with_values(coordinates.values_at(search.point[0]))
    if search.status[0] == IMPOSSIBLE:
        raise ValueError(f"The data are impossible at the start, {end!r}")
    search.require_maximum(end, "Bound that, or hold it fixed.")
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
