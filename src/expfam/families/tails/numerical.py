"""The tails, quantiles and moments of a model, from its log density alone."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from expfam._types import Bools, Floats, Ints, Shape
from expfam.core.protocols import Smooth
from expfam.data.support import LARGEST, ends_of
from expfam.families.bisection import bisect
from expfam.families.tails.densities import Densities, has_two_tails
from expfam.families.tails.far import far_log_tail
from expfam.families.tails.integration import Goal
from expfam.families.tails.moments import mean_and_variance
from expfam.families.tails.normalising import normalised, require_normalised
from expfam.families.tails.table import ONE, Table

# A table is right down to tails that are e^28 times what it leaves out. The first serves all but
# the rarest points, and the second every tail that a float can hold.
SHALLOW, DEEP = Goal(depth=52), Goal(depth=775)
SHALLOW_FLOOR, DEEP_FLOOR = 1e-10 * ONE, 2.0**-1074 * ONE
MEMBERS_AT_ONCE = {SHALLOW: 128, DEEP: 16}
ROWS_AT_ONCE = 2**14  # so that temporaries stay in cache


class Numerical:
    """A single model keeps its tables. So does a small batch; a large one makes them in turn."""

    def __init__(self, model: Smooth) -> None:
        self._densities, self._owners = Densities.of(model)
        self._failed = np.asarray(np.isnan(self._densities.hints).any(axis=1))
        self._kept: dict[Goal, Table] = {}

    def _flattened(self, values: Floats) -> tuple[Ints, Floats, Shape]:
        """Each value with its owner; NaN where that has no parameters."""
        owner, values = np.broadcast_arrays(self._owners, np.asarray(values, np.float64))
        flat = owner.reshape(-1)
        return flat, np.where(self._failed[flat], np.nan, values.reshape(-1)), values.shape

    def _table(self, densities: Densities, goal: Goal) -> Table:
        if goal in self._kept:
            return self._kept[goal]
        table = Table(normalised(densities, goal), densities.limits.whole)
        if densities is self._densities:
            self._kept[goal] = table
        return table

    def _tables(self, owner: Ints, chosen: Bools, goal: Goal) -> Iterator[tuple[Table, Ints, Ints]]:
        """Tables for the chosen rows, each with some of the rows and their owners within it."""
        rows, densities, step = np.flatnonzero(chosen), self._densities, MEMBERS_AT_ONCE[goal]
        if not len(rows):
            return
        if densities.size <= step and not self._failed.any():
            table = self._table(densities, goal)
            for some in _blocks(rows):
                yield table, some, owner[some]
            return
        rows = rows[np.argsort(owner[rows], kind="stable")]
        needed, starts, local = np.unique(owner[rows], return_index=True, return_inverse=True)
        bounds = np.append(starts[::step], len(rows))
        for number, owners in enumerate(_blocks(needed, step)):
            table = self._table(densities.take(owners), goal)
            for places in _blocks(np.arange(bounds[number], bounds[number + 1])):
                yield table, rows[places], local[places] - number * step

    # Tails

    @np.errstate(all="ignore")
    def tail(self, x: Floats, upper: bool, log: bool) -> Floats:
        """P(X > x) or P(X <= x), or its logarithm."""
        densities = self._densities
        owner, x, shape = self._flattened(x)
        x = densities.rounded(x)
        inside = has_two_tails(densities.limits, x)
        lesser, is_upper = np.where(np.isnan(x), np.nan, 0), x >= densities.limits.high
        for table, rows, owners in self._tables(owner, inside, SHALLOW):
            lesser[rows], is_upper[rows] = table.lesser_tail(owners, x[rows])
        # The complement of a small tail is 1 to within rounding, but its logarithm is not 0.
        small = inside & (lesser < SHALLOW_FLOOR) & ((is_upper == upper) | log)
        hopeless = np.flatnonzero(small & (lesser == 0))
        small[hopeless] = self._has_density(owner[hopeless], x[hopeless])
        for table, rows, owners in self._tables(owner, small, DEEP):
            lesser[rows], is_upper[rows] = table.lesser_tail(owners, x[rows])
        probability, own = lesser / ONE, is_upper == upper
        if not log:
            return np.where(own, probability, 1 - probability).reshape(shape)
        result = np.where(own, np.log(probability), np.log1p(-probability))
        tiny = np.flatnonzero(own & inside & (probability < 1e-300))
        result[tiny] = np.log(lesser[tiny]) - np.log(ONE)
        far = tiny[lesser[tiny] < DEEP_FLOOR]
        result[far] = far_log_tail(densities, owner[far], x[far], upper)
        return result.reshape(shape)

    def _has_density(self, owner: Ints, x: Floats) -> Bools:
        """Whether there is enough at x for the deep table to be of any use."""
        densities = self._densities
        return (densities.at(owner, x) > -1500) | densities.limits.whole

    @np.errstate(all="ignore")
    def far_log_tail(self, x: Floats, upper: bool, known: Floats, chosen: Bools) -> Floats:
        """The `known` log tails, but by integration at chosen points far out in the support."""
        owner, x, shape = self._flattened(np.broadcast_to(x, chosen.shape))
        result, rows = np.array(known).reshape(-1), np.flatnonzero(chosen)
        result[rows] = far_log_tail(self._densities, owner[rows], x[rows], upper)
        return result.reshape(shape)

    # Quantiles

    @np.errstate(all="ignore")
    def quantile(self, p: Floats, upper: bool) -> Floats:
        """The least x whose upper tail is at most p, or lower tail is at least p; 0 < p < 1."""
        owner, p, shape = self._flattened(p)
        result, lesser = np.full(len(p), np.nan), np.minimum(p, 1 - p) * ONE
        is_upper = (p <= 0.5) == upper
        if self._densities.limits.whole:
            # Allow for rounding, so that the tail of a count leads back to that count.
            slack = lesser * 1e-14 + np.where(p > 0.5, 2.0**-54 * ONE, 0)
            lesser = lesser + np.where(is_upper, slack, -slack)
        for goal, chosen in ((SHALLOW, lesser >= SHALLOW_FLOOR), (DEEP, lesser < SHALLOW_FLOOR)):
            for table, rows, owners in self._tables(owner, chosen, goal):
                for side in (False, True):
                    own = is_upper[rows] == side
                    result[rows[own]] = table.quantile(owners[own], lesser[rows[own]], side)
        return result.reshape(shape)

    @np.errstate(all="ignore")
    def with_ends(self, quantiles: Floats, p: Floats, upper: bool) -> Floats:
        """The ends of the support where p is 0 or 1, from quantiles that are somewhat within."""
        owner, p, shape = self._flattened(p)
        result = np.array(quantiles, np.float64).reshape(-1)
        for side in (False, True):
            rows = np.flatnonzero(p == (side != upper))
            if len(rows):
                owners, first, back = np.unique(owner[rows], return_index=True, return_inverse=True)
                result[rows] = self._end(owners, result[rows[first]], side)[back]
        return result.reshape(shape)

    def _end(self, owner: Ints, within: Floats, upper: bool) -> Floats:
        """Where the density ends, beyond a point that has some. That may be short of the bound."""
        densities, side = self._densities, 1 if upper else -1
        whole, bound = densities.limits.whole, ends_of(densities.limits)[upper]

        def has_ended(outwards: Floats) -> Bools:
            ended: Bools = densities.at(owner, densities.rounded(side * outwards)) == -np.inf
            return ended

        outermost = np.full(len(owner), min(side * bound, LARGEST))
        end = side * bisect(has_ended, side * within, outermost)
        last = densities.rounded(np.nextafter(end, -side * np.inf))
        height = densities.at(owner, last)
        # These are the marks of a formula that overflows or underflows, and of no true end.
        fails = (height < -1e300) | ((height > -746) & (height < -700))
        fails |= (np.abs(end) > 1e30 * densities.magnitudes[owner]) | (np.abs(end - bound) < 1e-150)
        return np.where(fails | ~has_ended(outermost), bound, last if whole else end)

    # Moments

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """The mean and the variance."""
        mean, variance = np.full((2, self._densities.size), np.nan)
        with np.errstate(all="ignore"):
            for owners in _blocks(np.flatnonzero(~self._failed), 32):
                mean[owners], variance[owners] = mean_and_variance(self._densities.take(owners))
        return mean[self._owners], variance[self._owners]

    @np.errstate(all="ignore")
    def require_normalised(self, near: Floats) -> None:
        """Raise ValueError if a single model's total is clearly not 1."""
        if not self._failed.any():
            require_normalised(self._densities, near)


def _blocks(rows: Ints, size: int = ROWS_AT_ONCE) -> list[Ints]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
