"""Cuts a density into pieces, each of which is integrated to a relative precision.

Rays run from each landmark to halfway to the next. A ray is cut into cells that double in length,
and those again until the density changes little across each. Only then is a polynomial fitted.
The density is monotone along a ray, so a cell's ends show when it is too light to matter.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.families.ragged import ragged_range
from expfam.families.tails.densities import Densities, largest_by_owner
from expfam.families.tails.landmarks import NEAREST, Kind, Landmarks
from expfam.families.tails.pieces import (
    SHORTEST_PANEL,
    Panels,
    Partition,
    Pieces,
    PowerLaws,
    single_counts,
)
from expfam.families.tails.polynomials import N_NODES
from expfam.families.tails.records import Records

MAX_DROP = 6.0  # of the log density across a panel
MAX_PARTS = 16  # into which a cell is cut at once
MAX_CELLS = 2**13  # that one owner may have waiting
MAX_ROUNDS = 100
_FIRST_OCTAVES = np.array([0, 1, 2, 3, 4, 5, 6, 8, 12, 16, 32, 48, 64, 128, 256, 512, 1024, 2100])


class Goal(NamedTuple):
    """How much of a density to integrate, and how well."""

    depth: float  # a cell is left out if its log mass is this far below the total's
    tolerance: float = 1e-12
    moments: int = 0  # it stays if it matters to a moment up to this one
    terms: int = 16  # this many counts beside each landmark are summed one by one


@dataclass
class _Rays(Records):
    origin: Floats
    end: Floats
    kind: Ints  # of the landmark at the origin
    width: Floats


@dataclass
class _Cells(Records):
    low: Floats
    high: Floats
    low_height: Floats
    high_height: Floats
    origin: Floats  # of the ray
    first_width: Floats  # that of the first panel around it whose polynomial failed, or 0

    def distances(self) -> tuple[Floats, Floats]:
        """From the origin to the nearer end, and to the farther."""
        low, high = np.abs(self.low - self.origin), np.abs(self.high - self.origin)
        return np.minimum(low, high), np.maximum(low, high)

    def octaves(self) -> Floats:
        """How often the distance doubles across each; 0 for one that starts at the origin."""
        near, far = self.distances()
        return np.where(near > 0, np.log2(far) - np.log2(near), 0)


def edge_width(densities: Densities, owner: Ints, edge: Floats) -> Floats:
    """How far from an edge the density is taken to follow a power law."""
    least = 2**60 * NEAREST * np.minimum(densities.magnitudes[owner], 1e100)
    return np.maximum(4096 * densities.spacing(edge), least)


def partition(densities: Densities, landmarks: Landmarks, goal: Goal) -> Partition:
    """The pieces between each owner's first landmark and its last, and beyond any horizon."""
    rays, horizons = _rays(densities, landmarks)
    direction, length = np.sign(rays.end - rays.origin), np.abs(rays.end - rays.origin)
    at_edge = (rays.kind != Kind.PEAK) & (not densities.limits.whole)
    if densities.limits.whole:
        first = np.maximum(goal.terms, densities.spacing(rays.origin))
    else:
        beside_edge = np.minimum(edge_width(densities, rays.owner, rays.origin), length / 16)
        beside_peak = np.maximum(rays.width, 4 * SHORTEST_PANEL * densities.spacing(rays.origin))
        first = np.where(at_edge, beside_edge, beside_peak)
    first_end = np.where(first < length, rays.origin + direction * first, rays.end)
    laws = PowerLaws.fitted(
        densities,
        np.append(rays.owner[at_edge], horizons.owner),
        np.append(rays.origin[at_edge], horizons.origin),
        np.append(first_end[at_edge], horizons.end),
        np.append(rays.origin[at_edge], (horizons.end - horizons.origin) * np.inf),
    )
    refinement = _Refinement(densities, goal)
    start = np.where(at_edge, first_end, rays.origin)
    if densities.limits.whole:
        summed = np.abs(first_end) < 2**53
        low, high = np.sort([rays.origin[summed], first_end[summed]], axis=0)
        refinement.add_counts(rays.owner[summed], low, high)
        start = np.where(summed, first_end, start)
    refinement.run(_first_cells(densities, rays, start, first))
    panels, counts = Panels.joined(refinement.panels), Pieces.joined(refinement.counts)
    return Partition(densities.size, panels, counts, laws)


def _rays(densities: Densities, landmarks: Landmarks) -> tuple[_Rays, _Rays]:
    """All the rays, and those of them that end at a horizon."""
    pairs = np.flatnonzero(landmarks.owner[:-1] == landmarks.owner[1:])
    own, other = landmarks[np.append(pairs, pairs + 1)], landmarks[np.append(pairs + 1, pairs)]
    to_horizon = other.kind == Kind.HORIZON
    end = np.where(to_horizon, other.x, densities.rounded(own.x / 2 + other.x / 2))
    rays = _Rays(own.owner, own.x, end, own.kind, own.width)
    return rays[(own.kind != Kind.HORIZON) & (end != own.x)], rays[to_horizon]


def _first_cells(densities: Densities, rays: _Rays, start: Floats, first: Floats) -> _Cells:
    origin, end = rays.origin[:, None], rays.end[:, None]
    distances = np.ldexp(first[:, None], _FIRST_OCTAVES)
    x = np.where(
        distances < np.abs(end - origin), origin + np.copysign(distances, end - origin), end
    )
    x = np.sort(np.column_stack([start, densities.rounded(x)]), axis=1)
    heights = densities.at(rays.owner, x)
    ray, place = np.nonzero(x[:, :-1] < x[:, 1:])
    return _Cells(
        rays.owner[ray],
        x[ray, place],
        x[ray, place + 1],
        heights[ray, place],
        heights[ray, place + 1],
        rays.origin[ray],
        np.zeros(len(ray)),
    )


class _Refinement:
    """Turns cells into panels and single counts."""

    def __init__(self, densities: Densities, goal: Goal) -> None:
        self.densities, self.goal = densities, goal
        # Lower bounds on the log of each owner's mass, and of each moment about the landmarks.
        self.levels = np.full((goal.moments + 1, densities.size), -np.inf)
        nobody, nothing = np.zeros(0, np.intp), np.zeros(0)
        self.counts = [Pieces(nobody, nothing, nothing, nothing, nothing)]
        self.panels = [Panels(nobody, nothing, nothing, nothing, nothing, np.zeros((0, N_NODES)))]
        self.rounds = 0

    def add_counts(self, owner: Ints, low: Floats, high: Floats) -> None:
        """Sum these ranges term by term."""
        counts = single_counts(self.densities, owner, low, high)
        self.counts.append(counts[counts.log_mass > -np.inf])
        heaviest = largest_by_owner(counts.owner, counts.log_mass, self.densities.size)
        self.levels[0] = np.maximum(self.levels[0], heaviest)

    def run(self, cells: _Cells) -> None:
        """Integrate these cells."""
        while len(cells := self._tamed(cells)):
            panels = Panels.fitted(self.densities, cells.owner, cells.low, cells.high)
            failed = self._failures(cells, panels)
            self.panels.append(panels[~failed])
            if not failed.any():
                return
            cells = cells[failed]
            octaves = cells.octaves()
            wide = octaves > 1.01
            cells.first_width = np.where(
                wide, 0, np.maximum(cells.first_width, cells.high - cells.low)
            )
            cells = self._cut(cells, np.where(wide, octaves, 4), wide)

    def _tamed(self, cells: _Cells) -> _Cells:
        """The parts that matter, cut until a polynomial is likely to fit each."""
        tame = []
        while True:
            cells = cells[self._matters(cells)]
            octaves, drop = cells.octaves(), np.abs(cells.high_height - cells.low_height)
            wide = (octaves > 1.01) & (drop > 1)
            if self.densities.limits.whole:
                short = ~wide & (cells.high - cells.low <= SHORTEST_PANEL)
                short &= np.abs(cells.low) < 2**53 - SHORTEST_PANEL
                self.add_counts(cells.owner[short], cells.low[short], cells.high[short])
                cells, octaves, drop, wide = (
                    cells[~short],
                    octaves[~short],
                    drop[~short],
                    wide[~short],
                )
            to_cut = (wide | (drop > MAX_DROP)) & self._may_cut(cells)
            tame.append(cells[~to_cut])
            if not to_cut.any():
                return _Cells.joined(tame)
            parts = np.where(wide, octaves - 0.01, drop / (MAX_DROP - 1))
            cells = self._cut(cells[to_cut], parts[to_cut], wide[to_cut])

    def _matters(self, cells: _Cells) -> Bools:
        log_width = np.log(cells.high - cells.low)
        least = np.minimum(cells.low_height, cells.high_height) + log_width
        most = np.maximum(cells.low_height, cells.high_height) + log_width
        matters = np.zeros(len(cells), bool)
        for power, level in enumerate(self.levels):
            if power:
                near, far = cells.distances()
                least, most = least + np.log(near), most + np.log(far)
            np.maximum.at(level, cells.owner, least)
            matters |= most > level[cells.owner] - self.goal.depth
        return matters

    def _may_cut(self, cells: _Cells) -> Bools:
        spacing = self.densities.spacing(np.maximum(np.abs(cells.low), np.abs(cells.high)))
        has_room: Bools = (cells.high - cells.low > 2 * spacing) & (self.rounds < MAX_ROUNDS)
        if len(cells) > MAX_CELLS // MAX_PARTS:
            has_room &= np.bincount(cells.owner)[cells.owner] < MAX_CELLS // 2
        return has_room

    def _cut(self, cells: _Cells, parts: Floats, by_ratio: Bools) -> _Cells:
        """Each into about so many parts: of equal length, or of equal ratios of distance."""
        self.rounds += 1
        counts = np.ceil(np.clip(parts, 2, MAX_PARTS)).astype(np.intp)
        parent, place = ragged_range(counts + 1)
        share = place / counts[parent]
        low, high, origin = cells.low[parent], cells.high[parent], cells.origin[parent]
        log_distance = (1 - share) * np.log(np.abs(low - origin)) + share * np.log(
            np.abs(high - origin)
        )
        geometric = origin + np.copysign(np.exp(log_distance), low - origin)
        x = self.densities.rounded(
            np.where(by_ratio[parent], geometric, low + (high - low) * share)
        )
        x = np.where(share == 0, low, np.where(share == 1, high, np.clip(x, low, high)))
        owner = cells.owner[parent]
        heights = self.densities.at(owner, x)
        starts = np.flatnonzero((share[:-1] < 1) & (x[:-1] < x[1:]))
        return _Cells(
            owner[starts],
            x[starts],
            x[starts + 1],
            heights[starts],
            heights[starts + 1],
            origin[starts],
            cells.first_width[parent[starts]],
        )

    def _failures(self, cells: _Cells, panels: Panels) -> Bools:
        """The panels that would be better for being cut."""
        # Around a kink the relative error stays large, but its share of the first panel shrinks.
        allowance = np.maximum(cells.first_width / (cells.high - cells.low), 1)
        rounding = 1e-15 * np.abs(panels.log_mass)
        failed: Bools = panels.error > self.goal.tolerance * allowance + rounding
        if failed.any():
            failed &= self._may_cut(cells)
            doubtful = np.flatnonzero(failed & (panels.error < 0.01))
            failed[doubtful] = ~(panels.error[doubtful] < self._noise(cells[doubtful]))
        return failed

    def _noise(self, cells: _Cells) -> Floats:
        """A bound on the rounding error of the formula, from its differences over tiny steps."""
        width = (cells.high - cells.low)[:, None, None]
        spacing = self.densities.spacing(np.maximum(np.abs(cells.low), np.abs(cells.high)))
        spacing = spacing[:, None, None]
        # In two places, since one may hold a kink.
        starts = cells.low[:, None, None] + width * np.array([[0.29], [0.61]])
        steps = np.ceil(1.37e-4 * width / spacing) * np.arange(10)
        x = (np.floor(starts / spacing) + steps) * spacing
        differences = np.diff(self.densities.at(cells.owner, x), 5)
        noise: Floats = np.abs(differences).max(axis=2).min(axis=1)
        return noise
