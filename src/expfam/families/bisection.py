"""Quantiles by bisection, which lands exactly on a count or a point mass."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from expfam._types import Bools, Floats


def _reordered(bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """The bits of floats as integers in the order of the floats. It is its own inverse."""
    return np.asarray(bits ^ ((bits >> 63) & np.int64(2**63 - 1)))


def _halfway(low: Floats, high: Floats) -> Floats:
    """By the count of floats between them, so that 64 steps reach any one."""
    a, b = (_reordered(np.asarray(end, np.float64).view(np.int64)) for end in (low, high))
    return _reordered((a >> 1) + (b >> 1) + (a & b & 1)).view(np.float64)


def bisect(
    reached: Callable[[Floats], Bools], low: Floats, high: Floats, whole: bool = False
) -> Floats:
    """The least x in (low, high] at which a monotone test holds, given that it holds at high."""
    while True:
        middle = np.floor(low / 2 + high / 2) if whole else _halfway(low, high)
        is_open = (low < middle) & (middle < high)
        if not np.any(is_open):
            return high + 0  # which turns -0.0 into 0.0
        there = reached(middle)
        low = np.where(is_open & ~there, middle, low)
        high = np.where(is_open & there, middle, high)


def by_upper_tail(q: Floats, upper: bool) -> Bools:
    """Which quantiles lie so high that the cdf would lose their digits."""
    return (1 - q if upper else q) > 0.999


def inverted(
    cdf: Callable[[Floats], Floats],
    sf: Callable[[Floats], Floats],
    q: Floats,
    low: Floats,
    high: Floats,
    upper: bool = False,
) -> Floats:
    """The quantiles between two bounds, by bisection on whichever tail keeps their digits.

    With `upper`, q is the probability above the quantile.
    """
    below, above = (1 - q, q) if upper else (q, 1 - q)
    by_sf = by_upper_tail(q, upper)
    needs_sf, needs_cdf = np.any(by_sf), not np.all(by_sf)

    def reached(x: Floats) -> Bools:
        if not needs_sf:
            return cdf(x) >= below
        is_beyond = (sf(x) <= above) & (above > 0)
        return np.where(by_sf, is_beyond, cdf(x) >= below) if needs_cdf else is_beyond

    high = np.where(np.isnan(q), np.nan, np.where(below == 0, low, high))
    return bisect(reached, np.nextafter(low, -np.inf), high)
