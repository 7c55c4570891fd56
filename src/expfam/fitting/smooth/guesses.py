"""Starts for a family that gives none: its parameters may be anything that the data suggest."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.domains import Domain, Positive, Probability
from expfam.fitting.smooth.stencil import Likelihood

MOST_TRIED = 400  # combinations, past which a fixed random choice of them is tried
PER_PASS = 2**18  # combinations times groups


class Features(NamedTuple):
    """What each group's data look like."""

    centre: Floats
    spread: Floats  # above 0
    least: Floats
    greatest: Floats

    @classmethod
    def of(cls, centre: Floats, spread: Floats, least: Floats, greatest: Floats) -> Features:
        """Data that are constant have only their size to go by."""
        size = np.where(centre != 0, np.abs(centre), 1.0)
        return cls(
            centre, np.where((spread > 0) & np.isfinite(spread), spread, size), least, greatest
        )

    def units(self) -> Floats:
        """No smaller than a location's measure, a slope's or a shape's: see `Likelihood.units`."""
        return np.maximum(self.spread, 1 / self.spread)[:, None]

    def scales(self, is_linear: Bools) -> Floats:
        """A first guess at the standard error of each coordinate from one row."""
        return np.where(is_linear, self.spread[:, None], 1.0)


def plausible_values(domain: Domain, data: Features) -> list[Floats]:
    """A value for each part that a parameter may play."""
    one = np.ones_like(data.centre)
    size = np.where(data.centre != 0, np.abs(data.centre), data.spread)
    if isinstance(domain, Probability):
        return [0.3 * one, 0.9 * one]
    if isinstance(domain, Positive):
        largest = np.maximum(np.abs(data.least), np.abs(data.greatest))
        # Two shapes, two scales, two rates, and the two ends of a support.
        ends = [data.least / 2, 2 * largest]
        return [one, 5 * one, data.spread, size, 1 / data.spread, 1 / size, *ends]
    # Two shapes, a location, that of the logarithms, and the two ends of a support.
    ends = [data.least - data.spread, data.greatest + data.spread]
    return [0 * one, 0.1 * one, data.centre, np.log(size), *ends]


def likeliest_starts(
    likelihood: Likelihood, choices: Mapping[str, list[Floats]], active: Bools, count: int
) -> Floats:
    """The best few combinations of the choices for each group, with shape (count, groups, size)."""
    coordinates, batch = likelihood.coordinates, active.shape
    sizes = [len(values) for values in choices.values()]
    if prod(sizes) <= MOST_TRIED:
        combinations = np.indices(sizes).reshape(len(sizes), -1).T
    else:
        combinations = np.random.default_rng(0).integers(sizes, size=(MOST_TRIED, len(sizes)))
    tables = {
        name: np.array([np.broadcast_to(v, batch + coordinates.shapes[name]) for v in values])
        for name, values in choices.items()
    }
    best, best_values = np.empty((0, *batch, coordinates.size)), np.empty((0, *batch))
    step = max(8, PER_PASS // len(active))
    for first in range(0, len(combinations), step):
        chosen = combinations[first : first + step]
        values = {
            name: table[own] for (name, table), own in zip(tables.items(), chosen.T, strict=True)
        }
        points = coordinates.point_of(values, (len(chosen), *batch))
        # No step can leave a limit, and the family is not asked about what is outside its domains.
        is_usable = coordinates.contains(points) & ~coordinates.at_limit(points).any(axis=-1)
        points = np.where(is_usable[..., None], points, points[0] if first == 0 else best[0])
        found = np.where(is_usable, likelihood.values(points, active), -np.inf)
        best, best_values = np.concatenate([best, points]), np.concatenate([best_values, found])
        order = np.argsort(-best_values, axis=0, kind="stable")[:count]
        best = np.take_along_axis(best, order[..., None], axis=0)
        best_values = np.take_along_axis(best_values, order, axis=0)
    return best
