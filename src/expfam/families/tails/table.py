"""Tails and quantiles, looked up in the pieces of a density.

Each tail is summed from its own end, so that a small one keeps its digits.
"""

from __future__ import annotations

from functools import cached_property
from typing import Literal

import numpy as np

from expfam._types import Array, Bools, Floats, Ints
from expfam.families.ragged import ragged_range
from expfam.families.tails import polynomials
from expfam.families.tails.normalising import Integrated

ONE = 2.0**500  # the unit of mass, so that a tail at the end of the floats' range is not rounded


class Table:
    """The pieces of some densities, in order of owner and then of x. Masses are in units of ONE."""

    def __init__(self, integrated: Integrated, whole: bool) -> None:
        self.parts, self.whole = integrated.parts, whole
        pieces = self.parts.pieces()
        root = np.exp((pieces.log_mass - integrated.log_total[pieces.owner]) / 2)
        mass = (root * np.sqrt(ONE)) ** 2
        order = np.lexsort((pieces.low, pieces.owner))
        self.source = order[mass[order] > 0]  # each piece's place in `parts.pieces()`
        self.owner, self.mass = pieces.owner[self.source], mass[self.source]
        self.low, self.high = pieces.low[self.source], pieces.high[self.source]
        counts = np.bincount(self.owner, minlength=self.parts.size)
        self.last = np.cumsum(counts) - 1
        self.first = self.last - counts + 1
        _, place = ragged_range(counts)
        rows = np.zeros((self.parts.size, counts.max() + 2))
        rows[self.owner, place + 1] = self.mass
        self.below: Floats = np.cumsum(rows, axis=1)[self.owner, place]
        self.above: Floats = np.cumsum(rows[:, ::-1], axis=1)[:, ::-1][self.owner, place + 2]

    @cached_property
    def _running_means(self) -> tuple[Floats, Floats]:
        """Of each panel's density from its low end, and from its high end."""
        panels = self.parts.panels
        values = panels.values
        if self.whole:
            values = polynomials.as_summand(values, panels.high - panels.low)
        return polynomials.running_means(values), polynomials.running_means(values[:, ::-1])

    def _search(self, keys: Floats, owner: Ints, x: Floats, side: Literal["left", "right"]) -> Ints:
        """`searchsorted` among each owner's own pieces."""
        if self.parts.size == 1:
            return np.searchsorted(keys, x, side)
        return np.searchsorted(_paired(self.owner, keys), _paired(owner, x), side)

    def _kinds(self, piece: Ints) -> tuple[Bools, Bools, Ints]:
        """Which pieces are panels, which are power laws, and the place of each among its kind."""
        source, first_law = self.source[piece], len(self.parts.panels) + len(self.parts.counts)
        is_law = source >= first_law
        return source < len(self.parts.panels), is_law, np.where(is_law, source - first_law, source)

    # Tails

    def lesser_tail(self, owner: Ints, x: Floats) -> tuple[Floats, Bools]:
        """The smaller of the masses up to x and above it, and whether it is the one above."""
        x = x + 1 if self.whole else x
        piece = np.maximum(self._search(self.low, owner, x, "right") - 1, self.first[owner])
        x = np.clip(x, self.low[piece], self.high[piece])
        tail, upper = np.empty(len(x)), self.below[piece] > ONE / 2
        rows = np.flatnonzero(~upper)
        tail[rows] = self._tail(piece[rows], x[rows], upper=False)
        upper[rows] = tail[rows] > ONE / 2
        rows = np.flatnonzero(upper)
        tail[rows] = np.minimum(self._tail(piece[rows], x[rows], upper=True), ONE / 2)
        return tail, upper

    def _tail(self, piece: Ints, x: Floats, upper: bool) -> Floats:
        """The mass on one side of a point within each piece."""
        low, high = self.low[piece], self.high[piece]
        share = (high - x if upper else x - low) / (high - low)
        is_panel, is_law, place = self._kinds(piece)
        rows = np.flatnonzero(is_panel & (share < 1))
        share[rows] = polynomials.integral(self._running_means[upper], place[rows], share[rows])
        if is_law.any():
            laws = self.parts.laws[place[is_law]]
            log_share = laws.log_share_to_tip(x[is_law])
            towards_tip = (laws.base == laws.low) == upper
            share[is_law] = np.where(towards_tip, np.exp(log_share), -np.expm1(log_share))
        beyond = self.above if upper else self.below
        tail: Floats = beyond[piece] + self.mass[piece] * np.clip(share, 0, 1)
        return tail

    # Quantiles

    def quantile(self, owner: Ints, tail: Floats, upper: bool) -> Floats:
        """The least x with at most this mass above it, or with at least this mass up to it."""
        if upper:
            piece = np.minimum(self._search(-self.above, owner, -tail, "left"), self.last[owner])
        else:
            piece = np.maximum(self._search(self.below, owner, tail, "left") - 1, self.first[owner])
        beyond = self.above if upper else self.below
        share = np.clip((tail - beyond[piece]) / self.mass[piece], 0, 1)
        low, high = self.low[piece], self.high[piece]
        is_panel, is_law, place = self._kinds(piece)
        share[is_panel] = self._share_of_width(place[is_panel], share[is_panel], upper)
        x: Floats = high - share * (high - low) if upper else low + share * (high - low)
        if is_law.any():
            laws, part = self.parts.laws[place[is_law]], share[is_law]
            towards_tip = (laws.base == laws.low) == upper
            x[is_law] = laws.point_at(np.where(towards_tip, np.log(part), np.log1p(-part)))
        x = np.clip(x, low, high)
        if not self.whole:
            return x
        # The answer is one of the two counts that meet at the nearest whole number.
        x = np.round(x)
        there = self._tail(piece, x, upper)
        reached = there <= tail if upper else there >= tail
        x = np.clip(np.where(reached, x - 1, x), low, high - 1)
        return x

    def _share_of_width(self, panel: Ints, goal: Floats, upper: bool) -> Floats:
        """That which holds a share of each panel's mass, by Newton's method within a bracket."""
        values, means = self.parts.panels.values, self._running_means[upper]
        # The first guess takes the density to be exponential.
        rate = np.log(values[:, -1][panel] / values[:, 0][panel]) * (-1 if upper else 1)
        share = np.log1p(goal * np.expm1(rate)) / rate
        share = np.where((share >= 0) & (share <= 1), share, goal)
        result, rows = np.empty(len(goal)), np.arange(len(goal))
        low, high = np.zeros(len(goal)), np.ones(len(goal))
        for _ in range(60):
            mass, density = polynomials.integral_and_slope(means, panel, share)
            step = (goal - mass) / density
            low, high = np.where(mass < goal, share, low), np.where(mass < goal, high, share)
            done = np.abs(step) <= 1e-7 * share
            share = share + step
            share = np.where(done | ((share > low) & (share < high)), share, (low + high) / 2)
            result[rows] = share
            if done.all():
                break
            if done.any():
                left = np.flatnonzero(~done)
                rows, panel, goal = rows[left], panel[left], goal[left]
                share, low, high = share[left], low[left], high[left]
        return result


def _paired(owner: Ints, x: Floats) -> Array:
    """Complex numbers, which NumPy orders by the real part and then by the imaginary."""
    pairs = owner.astype(np.complex128)
    pairs.imag = x
    return pairs
