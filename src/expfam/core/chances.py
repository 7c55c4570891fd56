"""The likelihood of rows that are partly known, written once on a model's two log tails."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from expfam._types import Bools, Codes, Floats, Ints
from expfam.core.protocols import Ordered
from expfam.data.columns import ArrayData, Data
from expfam.data.partly_known import Ends, PartlyKnown

NARROW = 1e-4  # of a tail, below which an interval's chance loses digits as a difference
LOG_HALF = float(np.log(0.5))

T = TypeVar("T", bound=Ordered)


def log_complement(log_chance: Floats) -> Floats:
    """log(1 - p) from log p, with the digits of either."""
    near_one, near_zero = np.log(-np.expm1(log_chance)), np.log1p(-np.exp(log_chance))
    return np.where(log_chance > LOG_HALF, near_one, near_zero)


def log_between(model: Ordered, low: Floats, high: Floats) -> Floats:
    """log P(low < X <= high), as a difference of whichever tails are the smaller."""
    low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
    if np.all(high == np.inf):
        return _log_tail(model, low + np.zeros(high.shape), upper=True)
    if np.all(low == -np.inf):
        return _log_tail(model, high + np.zeros(low.shape), upper=False)
    above_low = _log_tail(model, low, upper=True)
    is_high = above_low < LOG_HALF
    greater, lesser = above_low, _log_tail(model, high, upper=True) if is_high.any() else above_low
    if not is_high.all():
        greater = np.where(is_high, greater, _log_tail(model, high, upper=False))
        lesser = np.where(is_high, lesser, _log_tail(model, low, upper=False))
    ratio = np.minimum(lesser - greater, 0)
    chance = np.where(
        (greater == -np.inf) | (low >= high), -np.inf, greater + log_complement(ratio)
    )
    is_narrow = (ratio > -NARROW) & (low < high)
    return _from_density(model, low, high, chance, is_narrow) if is_narrow.any() else chance


def _log_tail(model: Ordered, x: Floats, upper: bool) -> Floats:
    """Rows often share one value, such as a deductible or the end of a study."""
    x = np.asarray(x)
    if x.size > 1 and x.flat[0] == x.flat[-1] and x.min() == x.max():
        one = model.log_tail_rows(ArrayData(x.reshape(-1)[:1]), upper)
        return np.broadcast_to(one, np.broadcast_shapes(x.shape, model.batch_shape))
    return np.asarray(model.log_tail_rows(ArrayData(x), upper))


def _from_density(
    model: Ordered, low: Floats, high: Floats, chance: Floats, is_narrow: Bools
) -> Floats:
    """By Simpson's rule, where the density is about constant over the interval."""
    spec = model.row_spec
    middle, width = low / 2 + high / 2, high - low
    if spec.measure == "mass":
        if not model.limits.whole:
            return chance
        is_one_count = is_narrow & (np.floor(high) - np.floor(low) == 1)
        return np.where(is_one_count, model.logpdf_rows(ArrayData(np.floor(high))), chance)
    first, centre, last = (model.logpdf_rows(ArrayData(np.asarray(x))) for x in (low, middle, high))
    is_level = (np.abs(first - centre) < 1e-2) & (np.abs(last - centre) < 1e-2)
    for atom in spec.atoms:
        is_level = is_level & ~((low <= atom) & (atom <= high))
    mean_height = (np.exp(first - centre) + 4 + np.exp(last - centre)) / 6
    return np.where(is_narrow & is_level, centre + np.log(width * mean_height), chance)


def members_along_rows(batch: T, places: Ints | Codes) -> T:
    """Those at some places on the last axis of a batch."""
    return batch.members_at((*[slice(None)] * (len(batch.batch_shape) - 1), places))


class Chances:
    """Rows along one axis, sorted once by what is known of them, for any number of models."""

    def __init__(self, ends: Ends) -> None:
        low, high, self._entry = ends
        self._size, is_censored = len(low), low < high
        is_above = is_censored & (high == np.inf)
        is_below = is_censored & ~is_above & (low == -np.inf)
        self._exact = np.flatnonzero(low == high)
        kinds = is_above, is_below, is_censored & ~is_above & ~is_below
        self._censored = [np.flatnonzero(kind) for kind in kinds if kind.any()]
        self._ends = ends

    def under(self, model: Ordered) -> Floats:
        """Each row's log-likelihood. The last axis of a batch has one member, or one for each."""
        low, high = self._ends.low, self._ends.high
        result = np.zeros((*model.batch_shape[:-1], self._size))
        if len(rows := self._exact):
            result[..., rows] = self._members(model, rows).logpdf_rows(ArrayData(low[rows]))
        for rows in self._censored:
            result[..., rows] = log_between(self._members(model, rows), low[rows], high[rows])
        if self._entry is None:
            return result
        seen = _log_tail(model, self._entry, upper=True)
        return np.where(low <= high, np.where(result > -np.inf, result - seen, result), 0)

    def _members(self, model: Ordered, rows: Ints) -> Ordered:
        is_shared = model.batch_shape[-1:] in ((), (1,)) or len(rows) == self._size
        return model if is_shared else members_along_rows(model, rows)


def log_chances(model: Ordered, data: Data) -> Floats:
    """`logpdf_rows`, of rows that may be partly known."""
    if not isinstance(data, PartlyKnown):
        return model.logpdf_rows(data)
    shape = np.broadcast_shapes(data.shape, model.batch_shape)
    data = data.rearranged(lambda values: np.broadcast_to(values, shape).reshape(-1))
    if model.batch_shape:
        cells = np.unravel_index(np.arange(data.shape[0]), shape)
        model = model.broadcast_to(shape).members_at(cells)
    return Chances(data.ends(model.row_spec)).under(model).reshape(shape)
