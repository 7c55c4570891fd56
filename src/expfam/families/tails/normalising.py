"""Integrates whole densities, and looks again where a total is not 1."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.data.support import ends_of
from expfam.families.ragged import ragged_range
from expfam.families.tails.densities import Densities
from expfam.families.tails.integration import Goal, edge_width, partition
from expfam.families.tails.landmarks import (
    FARTHEST,
    QUICK,
    SHORT,
    THOROUGH,
    Kind,
    Landmarks,
    find_landmarks,
)
from expfam.families.tails.pieces import Partition

CLEARLY_OFF = 1e-3  # in the total
_ROUGH = Goal(depth=16, tolerance=1e-6)
_SEARCHED_AT_ONCE = 8


class Integrated(NamedTuple):
    """Densities in pieces, with the log of each total and an estimate of its error."""

    parts: Partition
    log_total: Floats
    error: Floats

    @classmethod
    def of(cls, parts: Partition) -> Integrated:
        """With the totals of these pieces."""
        return cls(parts, *parts.totals())

    def is_off(self, allowed: float) -> Bools:
        """Which totals are further from 1 than this, and than their error can explain."""
        off: Bools = np.abs(self.log_total) > allowed + 10 * np.minimum(self.error, 1e-3)
        return off

    def improved(self, owners: Ints, other: Partition) -> Integrated:
        """With another attempt at some owners, where its total is nearer to 1."""
        nearer = np.abs(other.totals()[0]) < np.abs(self.log_total[owners])
        if not nearer.any():
            return self
        return Integrated.of(self.parts.replacing(owners, other, np.flatnonzero(nearer)))


def integrated(densities: Densities, goal: Goal) -> Integrated:
    """The best of up to three attempts. The total shows when mass was missed, or made up."""
    landmarks = find_landmarks(densities, QUICK)
    best = Integrated.of(partition(densities, landmarks, goal))
    allowed = 100 * goal.tolerance
    excess = np.flatnonzero(best.is_off(allowed) & (best.log_total > 0))
    if len(excess):
        some = densities.take(excess)
        best = best.improved(excess, partition(some, find_landmarks(some, SHORT), goal))
    wrong = np.flatnonzero(best.is_off(allowed))
    for start in range(0, len(wrong), _SEARCHED_AT_ONCE):
        owners = wrong[start : start + _SEARCHED_AT_ONCE]
        some = densities.take(owners).with_hints(_peaks_by_owner(landmarks, densities.size)[owners])
        parts = partition(some, find_landmarks(some, THOROUGH), goal._replace(terms=2**14))
        best = best.improved(owners, parts)
    return best


def _peaks_by_owner(landmarks: Landmarks, size: int) -> Floats:
    """A row of the first few for each, filled up with zeros."""
    peaks = landmarks[landmarks.kind == Kind.PEAK]
    _, place = ragged_range(np.bincount(peaks.owner, minlength=size))
    rows = np.zeros((size, place.max(initial=0) + 1))
    rows[peaks.owner, place] = peaks.x
    return rows[:, :8]


def normalised(densities: Densities, goal: Goal) -> Integrated:
    """`integrated`, with a ValueError if any total is clearly not 1."""
    result = integrated(densities, goal)
    if (off := result.is_off(CLEARLY_OFF)).any():
        owner = int(off.argmax())
        raise _not_normalised(densities, owner, result.log_total[owner])
    return result


def require_normalised(densities: Densities, near: Floats) -> None:
    """The same error for a single model, but only where there is no doubt."""
    hinted = densities.with_hints(near[None, np.isfinite(near)])
    result = integrated(hinted, _ROUGH)
    (log_total,), (error,) = result.log_total, result.error
    in_doubt = error > 1e-4 or log_total == -np.inf or _is_out_of_range(hinted, 0)
    if result.is_off(CLEARLY_OFF)[0] and not in_doubt and not (log_total < 0 and _has_atom(hinted)):
        raise _not_normalised(densities, 0, log_total)


def _is_out_of_range(densities: Densities, owner: int) -> bool:
    """Whether its mass may lie beyond the points at which the formula is evaluated."""
    return bool(densities.magnitudes[owner] > FARTHEST / 1e10)


def _has_far_mass(densities: Densities, owner: int) -> bool:
    """Whether a factor of e at the farthest points still holds mass that counts."""
    heights = densities.at(np.array([owner]), np.array([[-FARTHEST, FARTHEST]]))
    return bool(heights.max() + np.log(FARTHEST) > np.log(1e-8))


def _has_atom(densities: Densities) -> bool:
    """Whether the formula gives a bound or a hint a mass of its own, as Tweedie's does to 0."""
    if densities.limits.whole:
        return False
    points = np.append(densities.hints, ends_of(densities.limits))
    points = points[densities.limits.contains(points)]
    owner = np.zeros(len(points), np.intp)
    x = points[:, None] + edge_width(densities, owner, points)[:, None] * [0, -1, 1]
    heights = densities.at(owner, x)
    differs = ~(np.abs(heights[:, 1:] - heights[:, :1]) < 1e-3) | ~densities.limits.contains(
        x[:, 1:]
    )
    return bool(((heights[:, 0] > -np.inf) & differs.all(axis=1)).any())


def _not_normalised(densities: Densities, owner: int, log_total: float) -> ValueError:
    if _is_out_of_range(densities, owner):
        member = densities.member(owner)
        return ValueError(f"{member!r} is too large for float64 to integrate. Change the units.")
    verb = "sums" if densities.limits.whole else "integrates"
    is_extreme = 700 < abs(log_total) < np.inf
    total = f"exp({log_total:.6g})" if is_extreme else f"{np.exp(log_total):.6g}"
    advice = "include every constant, and check the support"
    if _has_far_mass(densities, owner):
        advice += ". If it is normalised, the cause is its mass beyond 1e300, which is out of reach"
    if log_total == -np.inf:
        advice += ". If all the mass lies in a short stretch, narrow the support to that"
    return ValueError(
        f"The density of {densities.member(owner)!r} {verb} to {total} over its support, not to 1. "
        f"log_density must be normalised: {advice}."
    )
