"""A search by values alone, for a maximum that lies at a kink or at the edge of the support."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats
from expfam.fitting.smooth.gauge import chosen, rounding_of
from expfam.fitting.smooth.stencil import Likelihood

MAX_PASSES = 500
FINEST = 1e-14  # of a standard error of one row


class Corner(NamedTuple):
    """Where the search ended. The obstacles have an entry for each coordinate."""

    point: Floats
    value: Floats
    is_settled: Bools  # whether no step was left to try
    at_wall: Bools  # a little further on, the data are impossible
    at_kink: Bools
    is_unbounded: Bools  # the likelihood rises until the parameter or the density overflows
    is_noisy: Bools  # of each group: whether rounding in the formula hides the shape


def along_axes(likelihood: Likelihood, point: Floats, steps: Floats) -> Floats:
    """The points a step ahead on each axis, and then those a step behind."""
    axes = np.eye(point.shape[1])
    return likelihood.coordinates.moved(point, np.vstack([axes, -axes])[:, None, :] * steps)


def compass_search(
    likelihood: Likelihood, point: Floats, value: Floats, scales: Floats, active: Bools
) -> Corner:
    """Each pass tries a step each way on each axis. `scales` is 0 for a coordinate that is held.

    A step that gains is doubled, and one that does not is shortened.
    """
    size, groups = point.shape[1], np.arange(len(point))
    steps, searching = 1e-2 * scales, active
    for _ in range(MAX_PASSES):
        if not searching.any():
            break
        trials = along_axes(likelihood, point, steps)
        values = likelihood.values(trials, searching)
        gains = (values > value + rounding_of(value)) & searching
        best, moves = values.argmax(axis=0), gains.any(axis=0)
        point = chosen(moves, trials[best, groups], point)
        value = np.where(moves, values[best, groups], value)
        steps = np.where((gains[:size] | gains[size:]).T, 2 * steps, steps / 4)
        is_spent = (steps <= FINEST * scales).all(axis=1)
        # While others move, a coordinate that has settled must be able to follow.
        steps = np.maximum(steps, FINEST * scales)
        searching = searching & (moves | ~is_spent)
    return Corner(point, value, ~searching, *_obstacles(likelihood, point, value, scales, active))


def _obstacles(
    likelihood: Likelihood, point: Floats, value: Floats, scales: Floats, active: Bools
) -> tuple[Bools, Bools, Bools, Bools]:
    """What stops each coordinate, from how the likelihood falls at two distances.

    At 1000 times the distance it falls 1e6 times as far from a smooth peak, 1000 times from a kink
    or a wall, and about twice from a pole of the density.
    """
    size = point.shape[1]
    grain = likelihood.coordinates.grains(point)
    near_steps = np.where(scales > 0, np.maximum(1e-8 * scales, 100 * grain), 0)
    near_points = along_axes(likelihood, point, near_steps)
    near = value - likelihood.values(near_points, active)
    far = value - likelihood.values(along_axes(likelihood, point, 1000 * near_steps), active)

    def either_way(flags: Bools) -> Bools:
        return (flags[:size] | flags[size:]).T & (scales > 0)

    at_wall = either_way(np.isinf(near))
    falls = np.isfinite(far) & (near > 100 * rounding_of(value))
    # Between two kinks it may not fall at all, though the rows say much of the parameter.
    is_flat = either_way(np.abs(far) < 10 * rounding_of(value)) & (
        scales < likelihood.lengths(point)
    )
    at_kink = (either_way(falls & (near > 3e-5 * far)) | is_flat) & ~at_wall
    at_pole = either_way(falls & (near > 0.03 * far))
    # A scale that has left the range of any data has not stopped of its own accord.
    has_run_off = ~likelihood.coordinates.is_linear & (np.abs(np.log(np.abs(point))) > 300)
    is_unbounded = (at_pole & at_wall) | (has_run_off & (scales > 0))
    # Away from a wall, only rounding makes the values change as much nearby as further off.
    is_jagged = np.isfinite(near) & (np.abs(near) > 100 * rounding_of(value) + 0.2 * np.abs(far))
    is_noisy = np.asarray((either_way(is_jagged) & ~at_wall).any(axis=1))
    return at_wall, at_kink, is_unbounded, is_noisy
