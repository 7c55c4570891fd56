"""The cdf and its inverse, from the polynomial through each panel's nodes.

Each tail is summed from its own end: side -1 is P(X <= x), and side 1 is P(X > x). Where it is
small, it comes from a second grid that is refined for relative precision, and is made only if it
is needed.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.polynomial import chebyshev

from expfam._types import Bools, Floats, Ints
from expfam.families.bisection import bisect
from expfam.families.derived.custom.log_tails import log_far_tail
from expfam.families.derived.custom.normalising import (
    TINY,
    Normalised,
    no_power_law,
    normalise,
    rough_tail,
)
from expfam.families.derived.custom.panels import NODES, TO_SERIES

FAR_TAIL = 1e-4  # below it, the first grid's absolute error could show in the tenth digit
UNDERFLOW = 1e-290  # below it, a tail must be summed in logarithms
_TABLE = -np.cos(np.linspace(0, np.pi, 513))  # the places from which a quantile is interpolated
_TO_INTEGRAL = chebyshev.chebint(np.eye(NODES), lbnd=-1)


def tail_probability(member: Normalised, x: Floats, side: int) -> Floats:
    """The mass on one side of each x."""
    continuous = member.grid.form.rule.continuous
    inside = _divides_support(member, x)
    is_whole_support = (x >= member.grid.form.support.high) == (side < 0)
    result = np.where(np.isnan(x), np.nan, is_whole_support)
    # The smaller tail keeps its digits, and the other is its complement.
    below_median = x < _Side(member, -1).edge_of(np.array([0.5]))
    for smaller, rows in ((-1, inside & below_median), (1, inside & ~below_median)):
        points = x[rows]
        mass = _Side(member, smaller).mass(points)
        far = mass < FAR_TAIL
        # A complement needs no more than absolute precision, except to lead ppf back to a point.
        if (smaller == side or not continuous) and far.any():
            tail = _Side(_with_far_tails(member), smaller)
            mass[far] = tail.mass(points[far])
            if smaller == side:
                tail.check(points[far], mass[far])
        result[rows] = np.clip(mass if smaller == side else 1 - mass, 0, 1)
    return result


def log_tail_probability(member: Normalised, x: Floats, side: int) -> Floats:
    """Its logarithm, which keeps its digits where the mass is near 1, and where it underflows."""
    mass = tail_probability(member, x, side)
    result: Floats = np.log(mass)
    if (large := mass > 0.5).any():
        result[large] = np.log1p(0 - tail_probability(member, x[large], -side))
    if (small := (mass < UNDERFLOW) & _divides_support(member, x)).any():
        result[small] = log_far_tail(member, x[small], side)
    return result


def quantile(member: Normalised, q: Floats, side: int) -> Floats:
    """The least x with cdf(x) >= q for side -1, and with sf(x) <= q for side 1."""
    form = member.grid.form
    ends = {-1: form.support.low, 1: form.support.high}
    x: Floats = np.full(q.shape, np.nan)
    x[q == 0], x[q == 1] = ends[side], ends[-side]
    own, other = q, 1 - q
    if not form.rule.continuous:
        # Allow for rounding, so that the tail at a point leads back to that point.
        own, other = own * (1 + side * 2e-15), other * (1 - side * 2e-15) - side * 2.0**-54
    for smaller, mass, rows in (
        (side, own, (q > 0) & (q <= 0.5)),
        (-side, other, (q > 0.5) & (q < 1)),
    ):
        far = rows & (mass < FAR_TAIL)
        x[rows & ~far] = _Side(member, smaller).edge_of(mass[rows & ~far])
        if far.any():
            tail = _Side(_with_far_tails(member), smaller)
            x[far] = tail.edge_of(mass[far])
            tail.check(x[far], mass[far])
    return x


def _divides_support(member: Normalised, x: Floats) -> Bools:
    """Where each tail holds some of the support."""
    form = member.grid.form
    if form.rule.continuous:
        return (form.support.low < x) & (x < form.support.high)
    return (form.support.low <= x) & (x < form.support.high) & (x > -np.inf)


@lru_cache(maxsize=8)
def _with_far_tails(member: Normalised) -> Normalised:
    refined = normalise(member.grid, member.eta, far_tails=True)
    assert refined is not None  # the tails decide divergence, and they are the same
    return refined


class _Side:
    """The mass between one end of the support and a point: -1 is the low end, and 1 the high."""

    def __init__(self, member: Normalised, side: int) -> None:
        grid = member.grid
        self.member, self.grid, self.side = member, grid, side
        self.whole = grid.form.support.whole
        self.inwards = slice(None, None, -side)
        self.node_mass, self.beyond = member.node_mass, member.mass_beyond(side)
        self.panel_mass = member.panel_mass()
        self.tail = grid.tail_on(side)
        self.by_terms = grid.form.rule.summed_exactly(grid.panels)
        # The upper tail leaves out x itself, so a tie falls the other way.
        self.ties: Literal["left", "right"] = "left" if side < 0 else "right"

    def mass(self, x: Floats) -> Floats:
        """The mass from this end to each x."""
        panels, tail = self.grid.panel_of(x), self.tail
        mass = self.beyond[panels] + _by_panel(self._within, panels, x)
        if tail and (outside := tail.holds(x)).any():
            # The panel's sum has stopped at its edge, so `mass` is the whole tail's.
            mass[outside] *= np.exp(-tail.decay(self.member.eta) * tail.depth(x[outside]))
        return mass

    def check(self, x: Floats, mass: Floats) -> None:
        """Raise ValueError if these masses beyond x have lost their relative precision."""
        errors, tail = np.cumsum(self.member.errors[self.inwards])[self.inwards], self.tail
        if (lost := errors[self.grid.panel_of(x)] > 1e-5 * mass + TINY).any():
            raise rough_tail(x[lost][0])
        if tail and (outside := tail.holds(x) & (mass > TINY)).any():
            x = x[outside]
            distance = np.abs(x - tail.origin)
            assumed = np.log(mass[outside] * tail.decay(self.member.eta)) - np.log(distance)
            misfit = np.abs(self.member.log_density(x) - assumed)
            # Very near a bound, a quantile is rounded by a large part of its distance.
            resolved = distance > 1e6 * np.spacing(np.abs(x))
            if (misfit[resolved & (distance > TINY)] > 1e-3).any():
                raise no_power_law(tail.x)

    def edge_of(self, mass: Floats) -> Floats:
        """The x at which the mass from this end reaches each value."""
        beyond, tail = self.beyond[self.inwards], self.tail
        passed = np.searchsorted(beyond, mass, self.ties) - 1
        filled = np.flatnonzero(self.panel_mass[self.inwards])
        panels = np.arange(len(beyond))[self.inwards][np.clip(passed, filled[0], filled[-1])]
        x = _by_panel(self._inverse, panels, mass - self.beyond[panels])
        if tail and (outside := passed < 0).any():
            depth = (np.log(beyond[0]) - np.log(mass[outside])) / tail.decay(self.member.eta)
            log_distance = np.log(abs(tail.x - tail.origin)) + tail.outward * depth
            x[outside] = tail.origin + np.sign(tail.x - tail.origin) * np.exp(log_distance)
        return x

    # Within one panel

    def _place(self, panel: int, x: Floats) -> Floats:
        """From -1 at the panel's outer edge to 1 at its inner one."""
        low, high = self.grid.low[panel], self.grid.high[panel]
        outer = low if self.side < 0 else high
        place: Floats = np.clip(2 * self.side * (outer - x) / (high - low) - 1, -1, 1)
        return place

    def _series(self, panel: int) -> Floats:
        """The mass from the panel's outer edge, as a Chebyshev series in `_place`."""
        grid = self.grid
        half = (grid.high[panel] - grid.low[panel]) / 2
        # The density times the half width, in an order that does not underflow.
        heights = (self.node_mass[panel] * (half / grid.fine[panel]))[self.inwards]
        if not self.whole or half > 1e12 or grid.high[panel] > 2**52:
            return np.asarray(_TO_INTEGRAL @ (TO_SERIES @ heights), np.float64)
        nodes = self._place(panel, grid.x[panel] + 0.5)[self.inwards]
        density = np.linalg.solve(chebyshev.chebvander(nodes, NODES - 1), heights)
        # Euler and Maclaurin: a sum is the integral, less a 24th of the rise in the slope.
        correction = chebyshev.chebder(density) / (24 * half**2)
        series = np.asarray(chebyshev.chebsub(_TO_INTEGRAL @ density, correction), np.float64)
        series[0] -= chebyshev.chebval(-1, series)
        return series

    def _running_sums(self, panel: int) -> Floats:
        return np.append(0, np.cumsum(self.node_mass[panel][self.inwards]))

    def _within(self, panel: int, x: Floats) -> Floats:
        """The mass from the panel's outer edge to each x."""
        if self.by_terms[panel]:
            up_to = np.searchsorted(self.grid.x[panel], x, "right")
            return self._running_sums(panel)[up_to if self.side < 0 else NODES - up_to]
        place = self._place(panel, np.floor(x) + 1 if self.whole else x)
        mass = np.clip(_value_of(self._series(panel), place), 0, self.panel_mass[panel])
        return np.where(place > -1, mass, 0)

    def _inverse(self, panel: int, mass: Floats) -> Floats:
        """The x at which the mass from the panel's outer edge reaches each value."""
        low, high = self.grid.low[panel], self.grid.high[panel]
        if self.by_terms[panel]:
            filled = np.flatnonzero(self.node_mass[panel][self.inwards])
            terms = np.searchsorted(self._running_sums(panel), mass, self.ties) - 1
            x = self.grid.x[panel][self.inwards][np.clip(terms, filled[0], filled[-1])]
        elif self.whole:
            series = self._series(panel)

            def reached(count: Floats) -> Bools:
                passed = _value_of(series, self._place(panel, count + 1))
                return self.side * (mass - passed) >= 0

            before, last = np.full(len(mass), low - 1), np.full(len(mass), high - 1)
            x = bisect(reached, before, last, whole=True)
        else:
            place = _solve_rising(self._series(panel), mass)
            x = (low if self.side < 0 else high) - self.side * (high - low) * (1 + place) / 2
        return np.asarray(x, np.float64)


def _value_of(series: Floats, places: Floats) -> Floats:
    return np.asarray(chebyshev.chebval(places, series), np.float64)


def _solve_rising(series: Floats, values: Floats) -> Floats:
    """Where in [-1, 1] a rising Chebyshev series takes these values: from a table, then Newton."""
    table = np.maximum.accumulate(chebyshev.chebval(_TABLE, series))
    cell = np.clip(np.searchsorted(table, values), 1, len(table) - 1)
    share = np.nan_to_num((values - table[cell - 1]) / (table[cell] - table[cell - 1]))
    start, stop = _TABLE[cell - 1], _TABLE[cell]
    place: Floats = start + (stop - start) * np.clip(share, 0, 1)
    slope = chebyshev.chebder(series)
    for _ in range(2):
        step = (chebyshev.chebval(place, series) - values) / chebyshev.chebval(place, slope)
        place = np.clip(place - np.nan_to_num(step), start, stop)
    return place


def _by_panel(function: Callable[[int, Floats], Floats], panels: Ints, values: Floats) -> Floats:
    """function(panel, its values), for each panel that has some."""
    order, out = np.argsort(panels, kind="stable"), np.empty(len(values))
    for rows in np.split(order, np.flatnonzero(np.diff(panels[order])) + 1):
        if len(rows):
            out[rows] = function(int(panels[rows[0]]), values[rows])
    return out
