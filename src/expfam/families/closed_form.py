"""The base of the built-in families of numbers that have sufficient statistics."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np

from expfam.core.parameters import Parameterised
from expfam.core.protocols import M, Sufficient
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.row_spec import NUMBER_ROWS
from expfam.data.support import LARGEST, REAL, Support
from expfam.families.bisection import bisect
from expfam.families.family import Family
from expfam.families.univariate import Univariate, probabilities
from expfam.summaries.base import Summary
from expfam.summaries.gaps import Gap, Gaps

CONSTANT = (
    "the values are all equal, so the likelihood grows without limit as the spread shrinks. "
    "Hold the spread fixed, or use PointMass"
)


class ClosedFormFamily(Family[M], Sufficient[M]):
    row_spec = NUMBER_ROWS
    no_mle_reason = CONSTANT
    limits: Any = REAL
    __init__ = Parameterised.__init__  # each has a constructor that names its parameters

    def checked_log_density(self, x: Any) -> Any:
        return self.log_density(x)

    def to_scipy(self) -> Any:
        """The same distribution as a frozen scipy.stats object."""
        self.require_set("to_scipy")
        distribution, arguments = self._in_scipy()
        return distribution(**arguments)

    # What a family defines

    @abstractmethod
    def log_density(self, x: Any) -> Any:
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
        if self.limits.whole:
            return self._search_counts(q)
        distribution, arguments = self._in_scipy()
        return distribution.ppf(q, **arguments)

    # Derived

    def _in_scipy(self) -> tuple[Any, dict[str, Any]]:
        import scipy.stats  # slow to import, and fitting does not need it

        name, arguments = self._scipy()
        return getattr(scipy.stats, name), arguments

    @property
    def support_text(self) -> str:
        return str(self.limits.text)

    def screen(self, data: Data) -> tuple[Any, Any, Any]:
        x = data.floats()
        return x, self.limits.contains(x), np.isnan(x)

    def logpdf_rows(self, data: Data) -> Any:
        x, inside, missing = self.screen(data)
        result = self.log_density(x)
        if not np.all(inside):
            result = np.where(inside, result, np.where(missing, 0.0, -np.inf))
        return result

    def log_tail_rows(self, data: Data, upper: bool) -> Any:
        return Univariate.log_tail_rows(self, data, upper)

    def _mean(self) -> Any:
        return self.parameter_values()["mean"]

    def tail_rows(self, data: Data, upper: bool) -> Any:
        x = np.floor(data.floats()) if self.limits.whole else data.floats()
        return self._sf(x) if upper else self._cdf(x)

    def quantile_rows(self, data: Data, upper: bool) -> Any:
        q = probabilities(data)
        return self._ppf(1 - q if upper else q)

    def _search_counts(self, q: Any) -> Any:
        support: Support = self.limits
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

    def summarise_spread(self, block: Block) -> Summary:
        return Gaps.of(Gap.SQUARE, block, self.limits)
