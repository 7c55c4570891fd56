"""What the families of counts share."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from expfam.families.closed_form import ClosedFormFamily

EXACT_TERMS = 4096
PANELS = 256
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)


def checked_trials(trials: Any) -> int:
    if not isinstance(trials, Real) or not 1 <= float(trials) <= 2**53 or trials % 1:
        raise ValueError(f"trials must be one whole number from 1, not {trials!r}")
    return int(float(trials))


def sum_over_counts(term: Callable[[Any], Any], low: float, high: float) -> float:
    """The sum of a smooth term from low to high, in bounded time.

    Past the first few thousand terms the sum is an integral, with Euler and Maclaurin's correction.
    """
    if high - low < 64 * EXACT_TERMS:
        return float(term(np.arange(low, high + 1)).sum())
    start = low + EXACT_TERMS - 0.5
    edges = np.union1d(np.geomspace(start, high, PANELS), np.linspace(start, high, PANELS))
    half = np.diff(edges)[:, None] / 2
    integral = (half * _WEIGHTS * term(edges[:-1, None] + half * (1 + _NODES))).sum()
    slope = term(start + 0.5) - term(start - 0.5)
    return float(term(low + np.arange(EXACT_TERMS)).sum() + integral + slope / 24)


def expectation(model: ClosedFormFamily, function: Callable[[Any, Any], Any], tail: Any = 0) -> Any:
    """E function(model, x), for each model of a batch. `tail` is the length of a geometric tail."""
    batch = model.batch_shape
    result, tails = np.full(batch, np.nan), np.broadcast_to(tail, batch)
    for index in np.ndindex(batch):
        one = model.members_at(index)
        if one.failed_members():
            continue
        mean, reach = one.mean, 12 * np.sqrt(one.var) + 50 * tails[index] + 40
        support = one.limits
        low = max(np.floor(mean - reach), support.low)
        high = min(np.ceil(mean + reach), support.high)

        def term(x: Any, one: ClosedFormFamily = one) -> Any:
            mass = np.exp(one.log_density(x))
            return np.where(mass > 0, mass * function(one, x), 0)

        result[index] = sum_over_counts(term, low, high)
    return result


def summed_entropy(model: ClosedFormFamily, tail: Any = 0) -> Any:
    return -expectation(model, type(model).log_density, tail)
