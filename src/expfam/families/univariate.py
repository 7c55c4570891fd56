"""Families of single numbers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import numpy as np

from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.support import LARGEST, REAL, Support
from expfam.errors import DataError
from expfam.families.base import COMPILED_CELLS, Family
from expfam.summaries.base import Summary
from expfam.summaries.gaps import Gap, Gaps

CONSTANT = (
    "the values are all equal, so the likelihood grows without limit as the spread shrinks. "
    "Hold the spread fixed, or use PointMass"
)


class Univariate(Family):
    _cells = COMPILED_CELLS
    _reads_in_place = True
    _no_mle = CONSTANT
    _support: Any = REAL
    _period: ClassVar[float | None] = None  # of a density that repeats along the line

    def _blas(self) -> AbstractContextManager[None]:
        # A family of formulas has no matrices, and setting the limit takes a tenth of a small fit.
        return nullcontext() if self._stacks else super()._blas()

    def cdf(
        self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None
    ) -> Any:
        """P(X <= x), and NaN where x is missing."""
        return self._evaluate("cdf", type(self)._cdf_rows, data, by, axis, workers)

    def sf(self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None) -> Any:
        """P(X > x), precise in the upper tail."""
        return self._evaluate("sf", type(self)._sf_rows, data, by, axis, workers)

    def ppf(self, q: Any, *, by: Any = None, axis: Any = None, workers: int | None = None) -> Any:
        """The least x in the support with cdf(x) >= q."""
        return self._evaluate("ppf", type(self)._ppf_rows, q, by, axis, workers)

    def to_scipy(self) -> Any:
        """The same distribution as a frozen scipy.stats object."""
        self._require_set("to_scipy")
        distribution, arguments = self._in_scipy()
        return distribution(**arguments)

    # What a family defines

    @abstractmethod
    def _logpdf(self, x: Any) -> Any:
        """Any value may be returned for an x outside the support."""

    @abstractmethod
    def _scipy(self) -> tuple[str, dict[str, Any]]:
        """The name in scipy.stats, and the arguments."""

    def _cdf(self, x: Any) -> Any:
        distribution, arguments = self._in_scipy()
        return distribution.cdf(x, **arguments)

    def _sf(self, x: Any) -> Any:
        distribution, arguments = self._in_scipy()
        return distribution.sf(x, **arguments)

    def _ppf(self, q: Any) -> Any:
        if self._support.whole:
            return self._search_counts(q)
        distribution, arguments = self._in_scipy()
        return distribution.ppf(q, **arguments)

    def _unwound(self, x: Any) -> Any:
        """Equivalent values on which the cdf rises."""
        return x

    # Derived

    def _in_scipy(self) -> tuple[Any, dict[str, Any]]:
        import scipy.stats  # slow to import, and fitting does not need it

        name, arguments = self._scipy()
        return getattr(scipy.stats, name), arguments

    @property
    def _rule(self) -> str:
        return str(self._support.text)

    def _screen(self, data: Data) -> tuple[Any, Any, Any]:
        x = data.floats()
        return x, self._support.contains(x), np.isnan(x)

    def _logpdf_rows(self, data: Data) -> Any:
        x, inside, missing = self._screen(data)
        result = self._logpdf(x)
        if not np.all(inside):
            result = np.where(inside, result, np.where(missing, 0.0, -np.inf))
        return result

    def _cdf_rows(self, data: Data) -> Any:
        x = data.floats()
        return self._cdf(np.floor(x) if self._support.whole else x)

    def _sf_rows(self, data: Data) -> Any:
        x = data.floats()
        return self._sf(np.floor(x) if self._support.whole else x)

    def _ppf_rows(self, data: Data) -> Any:
        return self._ppf(probabilities(data))

    def _search_counts(self, q: Any) -> Any:
        support: Support = self._support
        top = np.inf if support.high == LARGEST else support.high
        q, start = np.broadcast_arrays(q, np.maximum(np.ceil(self.mean), support.low))
        goal = np.where(q < 1, q, 0)
        high = start
        while (short := self._cdf(high) < goal).any():
            high = np.where(short, 2 * high + 1, high)
        found = bisect(
            lambda x: self._cdf(x) >= goal, np.full(q.shape, support.low - 1), high, whole=True
        )
        return np.where(q < 1, found, np.where(q == 1, np.where(self.var > 0, top, start), np.nan))

    def _summarise_spread(self, block: Block) -> Summary:
        return Gaps.of(Gap.SQUARE, block, self._support)


def probabilities(data: Data) -> np.ndarray:
    q = data.floats()
    if (outside := (q < 0) | (q > 1)).any():
        raise DataError(f"ppf needs probabilities from 0 to 1, not {q[outside].flat[0]}")
    return q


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
