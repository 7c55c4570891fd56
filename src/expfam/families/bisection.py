"""Quantiles by bisection, which lands exactly on a count or a point mass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def _rank(x: Any) -> Any:
    """Floats as integers in the same order; and, from integers, the floats' bits again."""
    bits = np.asarray(x).view(np.int64)
    return np.asarray(bits ^ ((bits >> 63) & np.int64(2**63 - 1)))


def _halfway(low: Any, high: Any) -> Any:
    """By the count of floats between them, so that 64 steps reach any one."""
    low, high = (_rank(np.asarray(end, np.float64)) for end in (low, high))
    return _rank((low >> 1) + (high >> 1) + (low & high & 1)).view(np.float64)


def bisect(reached: Callable[[Any], Any], low: Any, high: Any, whole: bool = False) -> Any:
    """The least x in (low, high] at which a monotone test holds, given that it holds at high."""
    while True:
        middle = np.floor(low / 2 + high / 2) if whole else _halfway(low, high)
        open_ = (low < middle) & (middle < high)
        if not np.any(open_):
            return high + 0
        there = reached(middle)
        low, high = np.where(open_ & ~there, middle, low), np.where(open_ & there, middle, high)


def inverted(
    cdf: Callable[[Any], Any], sf: Callable[[Any], Any], q: Any, low: Any, high: Any
) -> Any:
    """The quantiles between two bounds, by bisection on whichever tail keeps their digits."""
    upper = q > 0.999

    def reached(x: Any) -> Any:
        below = cdf(x) >= q
        return np.where(upper, sf(x) <= 1 - q, below) & (q < 1) if np.any(upper) else below

    high = np.where(np.isnan(q), np.nan, np.where(q == 0, low, high))
    return bisect(reached, np.nextafter(low, -np.inf), high)
