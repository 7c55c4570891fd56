"""Finds where a density peaks, and where it turns to 0, with no knowledge of its scale.

A survey evaluates it at all orders of magnitude. The log density points the way to a peak from any
distance, so each local maximum, and each change to -inf, is then closed in on.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.data.support import ends_of
from expfam.families.ragged import ragged_range
from expfam.families.tails.densities import Densities
from expfam.families.tails.records import Records

FARTHEST = 2.0**996
NEAREST = 2.0**-996
MAX_BRACKETS = 16  # that are followed at once for one owner
RESOLVED_DROP = 0.02  # in the log density, from a peak to the points beside it
_FAR_POWERS = np.concatenate([np.arange(40, 64, 8), np.arange(64, 996, 64), [996]])


class Survey(NamedTuple):
    """Where to look first."""

    distances: Floats  # from 0 and from each bound
    around_hints: bool  # whether to look at those distances from each hint too
    reach: float = np.inf  # how far to trust the formula, in units of the largest hint


def _ladder(octaves: int, step: float) -> Floats:
    near = np.arange(-octaves, octaves + step, step)
    far = _FAR_POWERS[octaves < _FAR_POWERS]
    ladder: Floats = 2.0 ** np.concatenate([-far, near, far])
    return ladder


QUICK = Survey(_ladder(32, 2), around_hints=False)
THOROUGH = Survey(_ladder(64, 0.25), around_hints=True)
# A difference of log-gammas, as in many heavy-tailed counts, is all rounding error far out.
SHORT = QUICK._replace(reach=1e7)


class Kind(IntEnum):
    """Of two landmarks in one place, the later kind is kept."""

    PEAK = 0
    EDGE = 1  # the density is 0 on one side, or has a pole
    BOUND = 2
    HORIZON = 3  # as far as the formula is evaluated on a side with no bound


@dataclass
class Landmarks(Records):
    x: Floats
    kind: Ints
    width: Floats  # of a peak

    @classmethod
    def of(cls, owner: Ints, x: Floats, kind: Kind, width: Floats | float = 0) -> Landmarks:
        """Landmarks of one kind."""
        return cls(owner, x, np.full(len(x), kind, np.intp), np.zeros(len(x)) + width)


@dataclass
class _Brackets(Records):
    """Intervals that each hold a peak or an edge, with the highest point that is known."""

    low: Floats
    high: Floats
    best: Floats
    height: Floats


def find_landmarks(densities: Densities, survey: Survey) -> Landmarks:
    """In order of owner and then of x. Each owner's first and last are bounds or horizons."""
    owner = np.arange(densities.size)
    x = _survey_points(densities, survey)
    heights = densities.at(owner, x)
    found = _ends(densities, x, heights)
    exhaustive = np.zeros(len(owner), bool)
    while True:
        landmarks, brackets = _inspect(densities, owner, x, heights, exhaustive)
        found += landmarks
        if not len(brackets):
            return _in_order(densities, Landmarks.joined(found))
        brackets = _highest(brackets)
        owner = brackets.owner
        x, exhaustive = _points_within(densities, brackets)
        heights = densities.at(owner, x)


def _survey_points(densities: Densities, survey: Survey) -> Floats:
    low, high = ends_of(densities.limits)
    hints = np.where(np.isfinite(densities.hints), densities.hints, 0)
    offsets = np.concatenate([-survey.distances, [0], survey.distances])
    centres = {0.0, *filter(np.isfinite, (low, high))}
    shared = np.concatenate([centre + offsets for centre in centres])
    shared = np.unique(densities.rounded(np.clip(shared, low, high)))
    if survey.around_hints:
        hints = (hints[:, :, None] + offsets).reshape(len(hints), -1)
    x = np.hstack([np.broadcast_to(shared, (len(hints), len(shared))), hints])
    reach = np.minimum(survey.reach * densities.magnitudes, FARTHEST)[:, None]
    x = np.clip(x, low if low > -np.inf else -reach, high if high < np.inf else reach)
    return _sorted_distinct(densities.rounded(x))


def _sorted_distinct(x: Floats) -> Floats:
    """Each row in order, with copies of its last point in place of any repeats."""
    x = np.sort(x, axis=1)
    x[:, 1:] = np.where(x[:, 1:] == x[:, :-1], x[:, -1:], x[:, 1:])
    return np.sort(x, axis=1)


def _overflows(densities: Densities, owner: Ints, x: Floats) -> Bools:
    """Whether a density that ends here does so only because its formula fails."""
    far: Bools = np.abs(x) > 1e30 * densities.magnitudes[owner]
    return far


def _ends(densities: Densities, x: Floats, heights: Floats) -> list[Landmarks]:
    owner, ends = np.arange(densities.size), []
    for side, bound in zip((-1, 1), ends_of(densities.limits), strict=True):
        if np.isfinite(bound):
            # A count k stands for the interval from k to k + 1.
            edge = bound + 1 if densities.limits.whole and side > 0 else bound
            ends.append(Landmarks.of(owner, np.full(len(owner), edge), Kind.BOUND))
            continue
        inwards = x[:, ::-side]
        last_finite = inwards[owner, (heights[:, ::-side] > -np.inf).argmax(axis=1)]
        fails = _overflows(densities, owner, last_finite) & (side * last_finite > 0)
        fails &= last_finite != inwards[:, 0]
        # A formula loses digits for some way before it fails.
        horizon = np.where(fails, last_finite * 2.0**-24, inwards[:, 0])
        ends.append(Landmarks.of(owner, horizon, Kind.HORIZON))
    return ends


def _local_maxima(heights: Floats) -> tuple[Ints, Ints, Ints]:
    """The row of each, and the first and last of the level points that form its top."""
    floored = np.maximum(heights, -1e308)
    rises = floored[:, 1:] - floored[:, :-1]
    rounding = 1e-9 + 1e-12 * np.abs(np.maximum(floored[:, 1:], floored[:, :-1]))
    row, place = np.nonzero(np.abs(rises) > rounding)
    rising = rises[row, place] > 0
    turns = np.flatnonzero(rising[:-1] & ~rising[1:] & (row[:-1] == row[1:]))
    return row[turns], place[turns] + 1, place[turns + 1]


def _inspect(
    densities: Densities, owner: Ints, x: Floats, heights: Floats, exhaustive: Bools
) -> tuple[list[Landmarks], _Brackets]:
    """The landmarks that rows of points pin down, and brackets around the others.

    An `exhaustive` row holds every point that there is between its ends.
    """
    row, first, last = _local_maxima(heights)
    top, left, right = x[row, first], x[row, first - 1], x[row, last + 1]
    height = heights[row, first]
    drop = height - np.minimum(heights[row, first - 1], heights[row, last + 1])
    resolved = (drop < RESOLVED_DROP) | (last - first > 1) | exhaustive[row]
    resolved |= np.minimum(top - left, right - top) <= NEAREST
    peaks = _Brackets(owner[row], left, right, top, height)
    found = [Landmarks.of(owner[row], top, Kind.PEAK, 4 * (right - left))[resolved]]

    peaks, finite = peaks[~resolved], heights > -np.inf
    changes = finite[:, 1:] != finite[:, :-1]
    # An edge beside a peak is found in the peak's bracket.
    changes[row[~resolved], first[~resolved] - 1] = changes[row[~resolved], last[~resolved]] = False
    if not changes.any():
        return found, peaks
    row, place = np.nonzero(changes)
    inside, outside = place + finite[row, place + 1], place + finite[row, place]
    left, right, height = x[row, place], x[row, place + 1], heights[row, inside]
    edges = _Brackets(owner[row], left, right, x[row, inside], height)
    matters = height > np.minimum(heights.max(axis=1)[row], 0) - 2000
    matters &= ~_overflows(densities, edges.owner, edges.best)
    resolved = right - left <= np.maximum(densities.spacing(edges.best), NEAREST)
    edge = right if densities.limits.whole else x[row, outside]
    found.append(Landmarks.of(edges.owner, edge, Kind.EDGE)[matters & resolved])
    return found, _Brackets.joined([peaks, edges[matters & ~resolved]])


def _highest(brackets: _Brackets) -> _Brackets:
    """A limited number for each owner, since a rough density has peaks without end."""
    if len(brackets) <= MAX_BRACKETS:
        return brackets
    order = np.lexsort((-brackets.height, brackets.owner))
    _, rank = ragged_range(np.bincount(brackets.owner))
    return brackets[order[rank < MAX_BRACKETS]]


def _points_within(densities: Densities, brackets: _Brackets) -> tuple[Floats, Bools]:
    """A row of points across each bracket, and whether it leaves none out."""
    # For one model, the cost lies in the number of rounds and not in the number of points.
    steps = 256 if densities.single else 16
    shares = np.arange(steps + 1) / steps
    low, high = brackets.low[:, None], brackets.high[:, None]
    x = low + (high - low) * shares
    octaves = np.log2(high / low)
    if (wide := np.isfinite(octaves) & (np.abs(octaves) > 4)).any():
        x = np.where(wide, low * 2 ** (octaves * shares), x)
    x[:, -1] = brackets.high
    x = _sorted_distinct(np.column_stack([densities.rounded(x), brackets.best]))
    finest = densities.spacing(np.minimum(np.abs(brackets.low), np.abs(brackets.high)))
    return x, brackets.high - brackets.low <= steps * finest


def _in_order(densities: Densities, found: Landmarks) -> Landmarks:
    """Sorted, within the horizons, and with one landmark in each place."""
    size = densities.size
    low, high = found.x[:size], found.x[size : 2 * size]
    within = (found.x > low[found.owner]) & (found.x < high[found.owner])
    found = found[within | (found.kind >= Kind.BOUND)]
    # Distances are measured from a landmark that is no horizon, so each owner needs one.
    lacking = np.flatnonzero(np.bincount(found.owner, found.kind != Kind.HORIZON, size) == 0)
    if len(lacking):
        found = Landmarks.joined(
            [found, Landmarks.of(lacking, np.zeros(len(lacking)), Kind.PEAK, 1)]
        )
    found = found[np.lexsort((found.x, found.owner))]
    if densities.limits.whole:
        return found
    before, after = found.kind[:-1], found.kind[1:]
    # A peak must leave room for the power law that stands in for the density next to an edge.
    room = np.where((before == Kind.PEAK) != (after == Kind.PEAK), 2**16, 16)
    crowded = np.diff(found.x) < np.maximum(room * densities.spacing(found.x[1:]), 2**80 * NEAREST)
    crowded &= (np.diff(found.owner) == 0) & (np.minimum(before, after) < Kind.BOUND)
    dropped = np.append(crowded & (before < after), False)
    dropped[1:] |= crowded & (before >= after)
    return found[~dropped]
