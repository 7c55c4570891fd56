"""The ways off ground that is level: back from an overshoot, or onto a limit of a parameter."""

from __future__ import annotations

import numpy as np

from expfam._types import Bools, Floats
from expfam.fitting.smooth.compass import along_axes
from expfam.fitting.smooth.gauge import chosen, rounding_of
from expfam.fitting.smooth.stencil import Likelihood

PROBES = (1.0, 4.0, 16.0)  # how far to look, in `Likelihood.lengths`
CLEAR_RISE = 1e-7  # in the mean log-likelihood
NEAR_START = 3  # lengths


def off_level_ground(
    likelihood: Likelihood,
    start: Floats,
    point: Floats,
    value: Floats,
    direction: Floats,
    groups: Bools,
) -> tuple[Floats, Bools]:
    """Better points for those of the groups that have one, and which those are.

    `direction` is the one along which each group's likelihood is level.
    """
    coordinates, size = likelihood.coordinates, point.shape[1]
    lengths = likelihood.lengths(point)
    direction = direction / np.abs(direction / lengths).max(axis=1, keepdims=True)
    on_axes = np.concatenate([along_axes(likelihood, point, far * lengths) for far in PROBES])
    along = np.outer(PROBES, (1, -1)).reshape(-1, 1, 1)
    probes = np.concatenate([on_axes, coordinates.moved(point, along * direction)])
    values = likelihood.values(probes, groups)

    def from_start(points: Floats) -> Floats:
        steps = np.nan_to_num(coordinates.step_between(start, points), posinf=0, neginf=0)
        distance: Floats = np.linalg.norm(steps / lengths, axis=-1)
        return distance

    # Further along an asymptote a formula loses its digits, and its values cannot be believed.
    distance = from_start(point)
    believed = np.where((from_start(probes) < distance) | (distance < NEAR_START), values, -np.inf)
    moved = groups & (believed.max(axis=0) > value + CLEAR_RISE)
    result = chosen(moved, probes[believed.argmax(axis=0), np.arange(len(point))], point)

    # A limit is a maximum only for a parameter that makes some difference.
    least = value - 100 * rounding_of(value)
    matters = values[: len(on_axes)].reshape(-1, size, len(point)).min(axis=0) < least
    for entry, ends in enumerate(coordinates.closed_ends):
        for end in ends:
            if (trying := groups & ~moved & matters[entry]).any():
                trial = np.where(np.arange(size) == entry, end, point)
                is_best = trying & (likelihood.values(trial[None], trying)[0] >= least)
                result, moved = chosen(is_best, trial, result), moved | is_best
    return result, moved


def is_flat_peak(likelihood: Likelihood, point: Floats, value: Floats, groups: Bools) -> Bools:
    """Whether a lone parameter is at a maximum with no curvature, as that of -x⁴ is."""
    sides = likelihood.values(along_axes(likelihood, point, likelihood.lengths(point)), groups)
    falls: Bools = groups & (sides.max(axis=0) < value - 1000 * CLEAR_RISE)
    return falls
