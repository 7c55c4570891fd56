"""The log of a tail that is too small for a float, by an integral of its own for each point."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats, Ints
from expfam.data.support import ends_of
from expfam.families.tails.densities import Densities
from expfam.families.tails.integration import Goal, edge_width, partition
from expfam.families.tails.landmarks import FARTHEST, Kind, Landmarks
from expfam.families.tails.pieces import PowerLaws

_GOAL = Goal(depth=28, tolerance=1e-10)
_POINTS_AT_ONCE = 512
_PROBES = 2.0 ** np.arange(4, 68, 4)


def far_log_tail(densities: Densities, owner: Ints, x: Floats, upper: bool) -> Floats:
    """For points within the support, beyond which the density falls."""
    if densities.limits.whole and upper:
        x = x + 1
    result = densities.at(owner, x)
    # Below this the width of the tail is lost in the rounding of its height.
    rows = np.flatnonzero(result > -1e15)
    for start in range(0, len(rows), _POINTS_AT_ONCE):
        some = rows[start : start + _POINTS_AT_ONCE]
        result[some] = _from_each(densities.take(owner[some]), x[some], result[some], upper)
    return result


def _from_each(densities: Densities, x: Floats, height: Floats, upper: bool) -> Floats:
    """The log of the mass from a point on, with the point itself, for each owner."""
    owner, side = np.arange(len(x)), 1 if upper else -1
    whole, bound = densities.limits.whole, ends_of(densities.limits)[upper]
    if np.isinf(bound):
        end = Landmarks.of(owner, np.full(len(x), side * FARTHEST), Kind.HORIZON)
        origin, near_end = np.zeros(len(x)), side * x > FARTHEST / 2**50
    else:
        origin = np.full(len(x), bound)
        end = Landmarks.of(owner, origin + 1 if whole and upper else origin, Kind.BOUND)
        near_end = (np.abs(x - bound) < 32 * edge_width(densities, owner, origin)) & (not whole)

    probes = densities.spacing(x)[:, None] * _PROBES
    has_fallen = densities.at(owner, x[:, None] + side * probes) < height[:, None] - 4
    has_fallen[:, -1] = True
    width = probes[owner, has_fallen.argmax(axis=1)] / 4
    start = Landmarks.of(owner, x + 1 if whole and not upper else x, Kind.PEAK, width)
    landmarks = Landmarks.joined([start[~near_end], end[~near_end]])
    landmarks = landmarks[np.lexsort((landmarks.x, landmarks.owner))]
    result = partition(densities, landmarks, _GOAL).totals()[0]
    if near_end.any():
        tip = np.full(near_end.sum(), bound)
        laws = PowerLaws.fitted(densities, owner[near_end], origin[near_end], x[near_end], tip)
        result[laws.owner] = laws.log_mass
    return result
