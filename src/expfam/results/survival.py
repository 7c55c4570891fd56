"""Estimates of a survival function that assume no family: Kaplan and Meier's, and Turnbull's."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats
from expfam.data.partly_known import Ends

MOST_STEPS, TOLERANCE = 2000, 1e-7  # of Turnbull's iteration


class Survival(NamedTuple):
    """A curve that is 1 at first, and falls to each level between its `start` and its `stop`."""

    starts: Floats
    stops: Floats  # the same, where it falls at once
    levels: Floats


def _entered(entry: Floats, events: Floats, their_entries: Floats) -> Floats:
    """If any value was rounded onto its entry, all who entered then were at risk of that too."""
    is_reached = np.isin(entry, events[events == their_entries])
    return np.where(is_reached, np.nextafter(entry, -np.inf), entry)


def kaplan_meier(times: Floats, is_event: Bools, weights: Floats, entry: Floats | None) -> Survival:
    """A row is at risk from its entry, and at its own time even if it was censored then."""
    distinct, codes = np.unique(times, return_inverse=True)
    events = np.bincount(codes, weights * is_event)
    at_risk = np.cumsum(np.bincount(codes, weights)[::-1])[::-1]
    if entry is not None:
        first = np.searchsorted(
            distinct, _entered(entry, times[is_event], entry[is_event]), "right"
        )
        arrivals = np.bincount(first, weights, len(distinct) + 1)
        at_risk = at_risk - np.cumsum(arrivals[::-1])[::-1][1:]
    falls = events > 0
    if entry is not None:
        # If all at risk fail before others enter, a fall to 0 would hide every later row.
        is_last = np.arange(len(distinct)) == len(distinct) - 1
        falls &= is_last | (events < at_risk * (1 - 1e-9))
    levels = np.cumprod(np.maximum(1 - events[falls] / at_risk[falls], 0), dtype=np.float64)
    return Survival(distinct[falls], distinct[falls], levels)


def turnbull(ends: Ends, weights: Floats) -> Survival:
    """By self-consistency, with mass only where a lower end is followed by an upper end."""
    low = np.where(ends.low == ends.high, np.nextafter(ends.low, -np.inf), ends.low)
    edges = np.unique(np.concatenate([low, ends.high]))
    first, last = np.searchsorted(edges, low), np.searchsorted(edges, ends.high)
    is_innermost = np.isin(edges[:-1], low) & np.isin(edges[1:], ends.high)
    mass, size = is_innermost / is_innermost.sum(), len(edges)
    entered = None
    if ends.entry is not None:
        is_exact = ends.low == ends.high
        entry = _entered(ends.entry, ends.low[is_exact], ends.entry[is_exact])
        entered = np.searchsorted(edges, entry)
    for _ in range(MOST_STEPS):
        below = np.append(0, np.cumsum(mass))
        shares = weights / np.maximum(below[last] - below[first], 1e-300)
        changes = np.bincount(first, shares, size) - np.bincount(last, shares, size)
        if entered is not None:
            # Each row stands for others too, which fell before their entry and were never seen.
            unseen = weights / np.maximum(1 - below[entered], 1e-300)
            changes[0] += unseen.sum()
            changes -= np.bincount(entered, unseen, size)
        expected = mass * np.maximum(np.cumsum(changes)[:-1], 0)
        before, mass = mass, expected / expected.sum()
        if np.abs(mass - before).max() < TOLERANCE:
            break
    levels = np.maximum(1 - np.cumsum(mass), 0)
    return Survival(edges[:-1][is_innermost], edges[1:][is_innermost], levels[is_innermost])


def is_right_censored(ends: Ends) -> bool:
    """Whether every row is exact, or is only known to be greater than its value."""
    return bool(((ends.low == ends.high) | (ends.high == np.inf)).all())


def survival_of(ends: Ends, weights: Floats) -> Survival:
    """By whichever estimate the rows allow."""
    if is_right_censored(ends):
        return kaplan_meier(ends.low, ends.low == ends.high, weights, ends.entry)
    return turnbull(ends, weights)
