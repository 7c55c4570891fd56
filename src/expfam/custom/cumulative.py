"""The cdf and its inverse, from the polynomial through each panel's nodes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from expfam.core.univariate import bisect
from expfam.custom.quadrature import Normalised
from expfam.custom.supports import NODES, Interval

_TABLE = -np.cos(np.linspace(0, np.pi, 513))


class Cumulative:
    """Its error is absolute, near 1e-13: a far tail has no relative precision."""

    def __init__(self, member: Normalised) -> None:
        grid = self.grid = member.grid
        self.mass, self.support = member.node_mass, grid.form.support
        self.is_continuous = type(self.support) is Interval
        tails = dict(zip((tail.side for tail in grid.tails), member.tail_mass(), strict=True))
        totals = self.totals = self.mass.sum(axis=1)
        self.before = tails.get(-1, 0) + np.concatenate([[0], np.cumsum(totals)])
        self.after = tails.get(1, 0) + np.append(np.cumsum(totals[::-1])[::-1], 0)[1:]
        self.by_terms = np.full(len(totals), not self.is_continuous)
        if self.support.whole:
            self.by_terms = grid.high - grid.low <= NODES

    def _series(self, panel: int) -> np.ndarray:
        """The mass from the panel's start, as a Chebyshev series over the panel."""
        grid = self.grid
        low, half = grid.low[panel], (grid.high[panel] - grid.low[panel]) / 2
        t = -np.cos(np.pi * np.arange(NODES) / (NODES - 1))
        if self.support.whole and half < 1e12:
            t = (grid.x[panel] - low + 0.5) / half - 1
        density = np.linalg.solve(
            chebyshev.chebvander(t, NODES - 1), self.mass[panel] / grid.fine[panel]
        )
        series = chebyshev.chebint(density * half)
        if self.support.whole:
            series = chebyshev.chebsub(series, chebyshev.chebder(density) / (24 * half))
        return chebyshev.chebsub(series, [chebyshev.chebval(-1, series)])

    def _within(self, panel: int, x: np.ndarray) -> np.ndarray:
        grid = self.grid
        if self.by_terms[panel]:
            return np.append(0, np.cumsum(self.mass[panel]))[
                np.searchsorted(grid.x[panel], x, "right")
            ]
        low, high = grid.low[panel], grid.high[panel]
        t = np.clip(
            2 * ((np.floor(x) + 1 if self.support.whole else x) - low) / (high - low) - 1, -1, 1
        )
        return np.clip(chebyshev.chebval(t, self._series(panel)), 0, self.totals[panel])

    def _inverse(self, panel: int, mass: np.ndarray) -> np.ndarray:
        grid = self.grid
        low, high = grid.low[panel], grid.high[panel]
        if self.by_terms[panel]:
            last = np.flatnonzero(self.mass[panel]).max(initial=0)
            return grid.x[panel][
                np.minimum(np.searchsorted(np.cumsum(self.mass[panel]), mass), last)
            ]
        series = self._series(panel)
        if self.support.whole:
            return bisect(
                lambda x: chebyshev.chebval(2 * (x + 1 - low) / (high - low) - 1, series) >= mass,
                np.full(len(mass), low - 1), np.full(len(mass), high - 1), whole=True,
            )  # fmt: skip
        table = np.maximum.accumulate(chebyshev.chebval(_TABLE, series))
        cell = np.clip(np.searchsorted(table, mass), 1, len(table) - 1)
        t, slope = np.interp(mass, table, _TABLE), chebyshev.chebder(series)
        for _ in range(2):
            step = (chebyshev.chebval(t, series) - mass) / chebyshev.chebval(t, slope)
            t = np.clip(t - np.nan_to_num(step), _TABLE[cell - 1], _TABLE[cell])
        return low + (high - low) * (1 + t) / 2

    @staticmethod
    def _by_panel(function: Any, panels: np.ndarray, values: np.ndarray) -> np.ndarray:
        order, out = np.argsort(panels, kind="stable"), np.empty(len(values))
        for rows in np.split(order, np.flatnonzero(np.diff(panels[order])) + 1):
            if len(rows):
                out[rows] = function(panels[rows[0]], values[rows])
        return out

    def tail(self, x: np.ndarray, upper: bool) -> np.ndarray:
        panels = np.maximum(np.searchsorted(self.grid.low, x, "right") - 1, 0)
        within = self._by_panel(self._within, panels, np.nan_to_num(x))
        tail = self.before[panels] + within
        if upper:
            tail = self.after[panels] + (self.totals[panels] - within)
        below = (
            x <= self.support.low if self.is_continuous else (x < self.support.low) | (x == -np.inf)
        )
        tail = np.where(
            below, upper, np.where(x >= self.support.high, not upper, np.clip(tail, 0, 1))
        )
        return np.where(np.isnan(x), np.nan, tail)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        # Less a rounding error, so that the cdf of a point leads back to that point.
        goal = np.nan_to_num(q) * (1 if self.is_continuous else 1 - 1e-15)
        filled = np.flatnonzero(self.totals)
        panels = np.clip(np.searchsorted(self.before, goal) - 1, filled[0], filled[-1])
        x = self._by_panel(self._inverse, panels, goal - self.before[panels])
        x = np.where(q == 0, self.support.low, np.where(q == 1, self.support.high, x))
        return np.where(np.isnan(q), np.nan, x)
