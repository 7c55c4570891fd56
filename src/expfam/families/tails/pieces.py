"""The three kinds of piece into which a density is cut: panels, single counts, and power laws."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from expfam._types import Floats, Ints
from expfam.families.ragged import ragged_range
from expfam.families.tails import polynomials
from expfam.families.tails.densities import Densities, log_sum_by_owner
from expfam.families.tails.polynomials import NODES
from expfam.families.tails.records import Records

SHORTEST_PANEL = 256  # in spacings of the support; in a shorter one, nodes round to the same point
P = TypeVar("P", bound="Pieces")


@dataclass
class Pieces(Records):
    """Intervals and their masses. A count k stands for the interval from k to k + 1."""

    low: Floats
    high: Floats
    log_mass: Floats
    error: Floats  # an estimate, relative to the mass

    def plain(self) -> Pieces:
        """Without the fields of a subclass."""
        return Pieces(self.owner, self.low, self.high, self.log_mass, self.error)


def single_counts(densities: Densities, owner: Ints, low: Floats, high: Floats) -> Pieces:
    """A piece for each count from `low` up to, and without, `high`."""
    run, place = ragged_range((high - low).astype(np.intp))
    x = low[run] + place
    return Pieces(owner[run], x, x + 1, densities.at(owner[run], x), np.zeros(len(x)))


@dataclass
class Panels(Pieces):
    """Intervals on which a polynomial stands in for the density."""

    values: Floats  # at the nodes, in units of the mean density

    @classmethod
    def fitted(cls, densities: Densities, owner: Ints, low: Floats, high: Floats) -> Panels:
        """The polynomials through the density at the nodes."""
        width, whole = high - low, densities.limits.whole
        x = densities.rounded(low[:, None] + width[:, None] * ((1 + NODES) / 2))
        x[:, -1] = high - 1 if whole else high
        heights = densities.at(owner, x)
        top = np.maximum(heights.max(axis=1), -1e308)
        values = np.exp(heights - top[:, None])
        spacings = width / densities.spacing(np.maximum(np.abs(low), np.abs(high)))
        if (rounded := spacings < 1e13).any():
            offsets = x[rounded] - low[rounded, None] + (0.5 if whole else 0)
            t = 2 * offsets / width[rounded, None] - 1
            values[rounded] = _without_rounding(t, values[rounded], spacings[rounded])
        mean = polynomials.mean_of(polynomials.as_summand(values, width) if whole else values)
        mean = np.maximum(mean, 1e-300)
        error = polynomials.truncation_error(values) / mean
        log_mass = np.where(top > -1e308, top + np.log(mean) + np.log(width), -np.inf)
        return cls(owner, low, high, log_mass, error, values / mean[:, None])


def _without_rounding(t: Floats, values: Floats, spacings: Floats) -> Floats:
    """The values at the nodes, from those at the nearest points t that the support has."""
    exact = polynomials.at_nodes(t, values)
    if (spacings >= SHORTEST_PANEL).all():
        return exact
    slope = np.clip(np.nan_to_num(np.log(values[:, -1:] / values[:, :1]) / 2), -5, 5)
    return np.where(spacings[:, None] < SHORTEST_PANEL, values * np.exp(slope * (NODES - t)), exact)


@dataclass
class PowerLaws(Pieces):
    """The last stretch to an edge or to infinity, where floats cannot follow the density.

    The mass between the tip and a point at distance d from the origin is in proportion to
    d ** exponent. The tip is the origin if the exponent is above 0, and otherwise is at infinity.
    """

    origin: Floats
    base: Floats  # the end that is not the tip
    exponent: Floats

    @classmethod
    def fitted(
        cls, densities: Densities, owner: Ints, origin: Floats, base: Floats, tip: Floats
    ) -> PowerLaws:
        """From the density at the base and at two points short of it."""
        endless = np.isinf(tip)
        factors = np.where(endless[:, None], [1, 1 / 16, 1 / 256], [1, 4, 16])
        x = densities.rounded(origin[:, None] + (base - origin)[:, None] * factors)
        x[:, 0] = base
        distances = np.abs(x - origin[:, None])
        heights = densities.at(owner, x)
        spans = np.log(distances[:, 1:] / distances[:, :-1])
        exponent, next_exponent = (np.diff(heights) / spans + 1).T
        decay = np.where(endless, -exponent, exponent)
        log_size = heights[:, 0] + np.log(distances[:, 0])
        log_mass = np.where(decay > 1e-9, log_size - np.log(decay), np.inf)
        # Where the density is this small, its slope may be only rounding error.
        vanishes = ~np.isfinite(exponent) | ((log_mass == np.inf) & (log_size < -1000))
        log_mass = np.where(vanishes, -np.inf, log_mass)
        bend = np.abs((next_exponent - exponent) / spans[:, 0])
        error = np.fmin(bend / np.maximum(decay, 1e-3) ** 2, 1)
        low, high = np.minimum(base, tip), np.maximum(base, tip)
        laws = cls(owner, low, high, log_mass, error, origin, base, exponent)
        return laws[~vanishes]

    def log_share_to_tip(self, x: Floats) -> Floats:
        """That of the mass, from a point within each piece."""
        log_ratio: Floats = np.log(np.abs(x - self.origin)) - np.log(
            np.abs(self.base - self.origin)
        )
        return self.exponent * log_ratio

    def point_at(self, log_share: Floats) -> Floats:
        """The inverse of `log_share_to_tip`."""
        offset = self.base - self.origin
        distance = np.exp(np.log(np.abs(offset)) + log_share / self.exponent)
        point: Floats = self.origin + np.copysign(distance, offset)
        return point


class Partition(NamedTuple):
    """Pieces that together hold all the mass that matters, for each of `size` owners."""

    size: int
    panels: Panels
    counts: Pieces
    laws: PowerLaws

    def pieces(self) -> Pieces:
        """The panels, then the counts, then the power laws."""
        return Pieces.joined([self.panels.plain(), self.counts, self.laws.plain()])

    def totals(self) -> tuple[Floats, Floats]:
        """The log of each owner's mass, and an estimate of its error."""
        pieces = self.pieces()
        log_total = log_sum_by_owner(pieces.owner, pieces.log_mass, self.size)
        shares = np.exp(np.fmin(pieces.log_mass - log_total[pieces.owner], 0))
        error = np.bincount(pieces.owner, shares * pieces.error, self.size)
        return log_total, error.astype(np.float64)

    def replacing(self, owners: Ints, other: Partition, chosen: Ints) -> Partition:
        """With the `chosen` owners of another partition, whose owners here are `owners`."""
        stays, arrives = np.ones(self.size, bool), np.zeros(other.size, bool)
        stays[owners[chosen]], arrives[chosen] = False, True

        def merged(ours: P, theirs: P) -> P:
            theirs = theirs[arrives[theirs.owner]]
            theirs.owner = owners[theirs.owner]
            return ours.joined([ours[stays[ours.owner]], theirs])

        return Partition(
            self.size,
            merged(self.panels, other.panels),
            merged(self.counts, other.counts),
            merged(self.laws, other.laws),
        )
