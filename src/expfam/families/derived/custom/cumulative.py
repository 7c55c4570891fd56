"""The cdf and its inverse, from the polynomial through each panel's nodes.

Each tail is summed from its own end. Where it is small, it comes from a second grid that is
refined for relative precision, and is made only if it is needed.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.polynomial import chebyshev

from expfam.families.bisection import bisect
from expfam.families.derived.custom.normalising import TINY, Normalised, no_power_law, normalise
from expfam.families.derived.custom.panels import NODES, TO_SERIES

FAR_TAIL = 1e-4  # below it, the first grid's absolute error could show in the tenth digit
_TABLE = -np.cos(np.linspace(0, np.pi, 513))
_TO_INTEGRAL = chebyshev.chebint(np.eye(NODES), lbnd=-1)


@lru_cache(maxsize=8)
def _with_far_tails(member: Normalised) -> Normalised:
    refined = normalise(member.grid, member.eta, far_tails=True)
    assert refined is not None  # the tails decide divergence, and they are the same
    return refined


def tail_probability(member: Normalised, x: np.ndarray, side: int) -> np.ndarray:
    """P(X <= x) for side -1, and P(X > x) for side 1."""
    support = member.grid.form.support
    below = (
        x <= support.low if member.grid.form.rule.continuous else (x < support.low) | (x == -np.inf)
    )
    result = np.where(np.isnan(x), np.nan, below == (side > 0))
    inside = ~below & (x < support.high)
    # The smaller tail keeps its digits, and the other is its complement.
    lower = x < _Side(member, -1).edge_of(np.array([0.5]))
    for own, rows in ((-1, inside & lower), (1, inside & ~lower)):
        points = x[rows]
        mass = _Side(member, own).mass(points)
        # A complement needs no more than absolute precision, except to lead ppf back to a point.
        if (own == side or not member.grid.form.rule.continuous) and (far := mass < FAR_TAIL).any():
            tail = _Side(_with_far_tails(member), own)
            mass[far] = tail.mass(points[far])
            if own == side:
                tail.check(points[far], mass[far])
        result[rows] = np.clip(mass if own == side else 1 - mass, 0, 1)
    return result


def quantile(member: Normalised, q: np.ndarray) -> np.ndarray:
    """The least x with cdf(x) >= q."""
    support = member.grid.form.support
    x = np.where(q == 0, support.low, np.where(q == 1, support.high, np.nan))
    lower, upper = q, 1 - q
    if not member.grid.form.rule.continuous:
        # Allow for rounding, so that the cdf of a point leads back to that point.
        lower, upper = lower * (1 - 2e-15), upper * (1 + 2e-15) + 2.0**-54
    for side, mass, rows in ((-1, lower, (q > 0) & (q <= 0.5)), (1, upper, (q > 0.5) & (q < 1))):
        far = rows & (mass < FAR_TAIL)
        x[rows & ~far] = _Side(member, side).edge_of(mass[rows & ~far])
        if far.any():
            tail = _Side(_with_far_tails(member), side)
            x[far] = tail.edge_of(mass[far])
            tail.check(x[far], mass[far])
    return x


class _Side:
    """The mass between one end of the support and a point: -1 is the low end, and 1 the high."""

    def __init__(self, member: Normalised, side: int) -> None:
        grid = member.grid
        self.member, self.grid, self.side, self.support = member, grid, side, grid.form.support
        self.inwards = slice(None, None, -side)
        self.node_mass, self.beyond = member.node_mass, member.mass_beyond(side)
        self.totals = self.node_mass.sum(axis=1)
        self.tail = next((tail for tail in grid.tails if tail.side == side), None)
        self.by_terms = np.full(len(self.totals), not grid.form.rule.continuous)
        if self.support.whole:
            self.by_terms = grid.high - grid.low <= NODES

    def mass(self, x: np.ndarray) -> np.ndarray:
        panels = self.grid.panel_of(x)
        mass = self.beyond[panels] + _by_panel(self._within, panels, x)
        if self.tail and (outside := self._past_the_panels(x)).any():
            # The panel's sum has stopped at its edge, so `mass` is the whole tail's.
            mass[outside] *= np.exp(-self.tail.decay(self.member.eta) * self._depth(x[outside]))
        return mass

    def check(self, x: np.ndarray, mass: np.ndarray) -> None:
        """Raise ValueError if these masses beyond x have lost their relative precision."""
        errors = np.cumsum(self.member.errors[self.inwards])[self.inwards]
        if (lost := errors[self.grid.panel_of(x)] > 1e-5 * mass + TINY).any():
            raise ValueError(
                f"The density is too rough to integrate its tail beyond x = {x[lost][0]:.6g}. "
                "Narrow the support, or smooth the statistic."
            )
        if self.tail and (outside := self._past_the_panels(x) & (mass > TINY)).any():
            x, tail = x[outside], self.tail
            distance = np.abs(x - tail.origin)
            assumed = np.log(mass[outside] * tail.decay(self.member.eta)) - np.log(distance)
            misfit = np.abs(self.member.log_density(x) - assumed)
            # Very near a bound, a quantile is rounded by a large part of its distance.
            resolved = distance > 1e6 * np.spacing(np.abs(x))
            if (misfit[resolved & (distance > TINY)] > 1e-3).any():
                raise ValueError(no_power_law(tail.x))

    def edge_of(self, mass: np.ndarray) -> np.ndarray:
        """The x at which the mass from this end reaches each value."""
        passed = np.searchsorted(self.beyond[self.inwards], mass, self._ties) - 1
        filled = np.flatnonzero(self.totals[self.inwards])
        panels = np.arange(len(self.totals))[self.inwards][np.clip(passed, filled[0], filled[-1])]
        x = _by_panel(self._inverse, panels, mass - self.beyond[panels])
        if self.tail and (outside := passed < 0).any():
            tail, whole = self.tail, self.beyond[self.inwards][0]
            depth = (np.log(whole) - np.log(mass[outside])) / tail.decay(self.member.eta)
            log_distance = np.log(abs(tail.x - tail.origin)) + tail.outward * depth
            x[outside] = tail.origin + np.sign(tail.x - tail.origin) * np.exp(log_distance)
        return x

    @property
    def _ties(self) -> Literal["left", "right"]:
        """The upper tail leaves out x itself, so a tie falls the other way."""
        return "left" if self.side < 0 else "right"

    def _past_the_panels(self, x: np.ndarray) -> np.ndarray:
        assert self.tail is not None
        return self.side * (x - self.tail.x) > 0

    def _depth(self, x: np.ndarray) -> np.ndarray:
        """How far x is into the tail, in the log of the distance."""
        assert self.tail is not None
        origin = self.tail.origin
        return np.abs(np.log(np.abs(x - origin)) - np.log(abs(self.tail.x - origin)))

    def _place(self, panel: int, x: np.ndarray) -> np.ndarray:
        """From -1 at the panel's outer edge to 1 at its inner one."""
        low, high = self.grid.low[panel], self.grid.high[panel]
        outer = low if self.side < 0 else high
        return np.clip(2 * self.side * (outer - x) / (high - low) - 1, -1, 1)

    def _series(self, panel: int) -> np.ndarray:
        """The mass from the panel's outer edge, as a Chebyshev series in `_place`."""
        grid = self.grid
        half = (grid.high[panel] - grid.low[panel]) / 2
        # The density times the half width, in an order that does not underflow.
        heights = (self.node_mass[panel] * (half / grid.fine[panel]))[self.inwards]
        if not self.support.whole or half > 1e12 or grid.high[panel] > 2**52:
            return _TO_INTEGRAL @ (TO_SERIES @ heights)
        nodes = self._place(panel, grid.x[panel] + 0.5)[self.inwards]
        density = np.linalg.solve(chebyshev.chebvander(nodes, NODES - 1), heights)
        # Euler and Maclaurin: a sum is the integral, less a 24th of the rise in the slope.
        correction = chebyshev.chebder(density) / (24 * half**2)
        series = chebyshev.chebsub(_TO_INTEGRAL @ density, correction)
        return chebyshev.chebsub(series, [chebyshev.chebval(-1, series)])

    def _running_sums(self, panel: int) -> np.ndarray:
        return np.append(0, np.cumsum(self.node_mass[panel][self.inwards]))

    def _within(self, panel: int, x: np.ndarray) -> np.ndarray:
        if self.by_terms[panel]:
            up_to = np.searchsorted(self.grid.x[panel], x, "right")
            return self._running_sums(panel)[up_to if self.side < 0 else NODES - up_to]
        place = self._place(panel, np.floor(x) + 1 if self.support.whole else x)
        mass = np.clip(chebyshev.chebval(place, self._series(panel)), 0, self.totals[panel])
        return np.where(place > -1, mass, 0)

    def _inverse(self, panel: int, mass: np.ndarray) -> np.ndarray:
        low, high = self.grid.low[panel], self.grid.high[panel]
        if self.by_terms[panel]:
            filled = np.flatnonzero(self.node_mass[panel][self.inwards])
            terms = np.searchsorted(self._running_sums(panel), mass, self._ties) - 1
            return self.grid.x[panel][self.inwards][np.clip(terms, filled[0], filled[-1])]
        series = self._series(panel)
        if self.support.whole:

            def reached(x: np.ndarray) -> np.ndarray:
                return (
                    self.side * (mass - chebyshev.chebval(self._place(panel, x + 1), series)) >= 0
                )

            ends = np.full(len(mass), low - 1), np.full(len(mass), high - 1)
            return bisect(reached, *ends, whole=True)
        table = np.maximum.accumulate(chebyshev.chebval(_TABLE, series))
        cell = np.clip(np.searchsorted(table, mass), 1, len(table) - 1)
        share = np.nan_to_num((mass - table[cell - 1]) / (table[cell] - table[cell - 1]))
        outer, inner = _TABLE[cell - 1], _TABLE[cell]
        place, slope = outer + (inner - outer) * np.clip(share, 0, 1), chebyshev.chebder(series)
        for _ in range(2):
            step = (chebyshev.chebval(place, series) - mass) / chebyshev.chebval(place, slope)
            place = np.clip(place - np.nan_to_num(step), outer, inner)
        return (low if self.side < 0 else high) - self.side * (high - low) * (1 + place) / 2


def _by_panel(
    function: Callable[[int, np.ndarray], np.ndarray], panels: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """function(panel, its values), for each panel that has some."""
    order, out = np.argsort(panels, kind="stable"), np.empty(len(values))
    for rows in np.split(order, np.flatnonzero(np.diff(panels[order])) + 1):
        if len(rows):
            out[rows] = function(panels[rows[0]], values[rows])
    return out
