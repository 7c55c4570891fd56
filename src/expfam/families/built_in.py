"""The base of the built-in families of numbers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.chances import log_complement
from expfam.core.parameters import Parameterised
from expfam.core.protocols import M
from expfam.data.columns import Data
from expfam.data.row_spec import NUMBER_ROWS
from expfam.data.support import Support, ends_of
from expfam.families.bisection import bisect
from expfam.families.family import Family
from expfam.families.supports import Interval, interval_of
from expfam.families.tails.densities import has_two_tails
from expfam.families.univariate import probabilities

# Below this, a step in the formula for a tail may have underflowed, though the result has not.
LEAST_TRUSTED_TAIL = 1e-150


class BuiltInFamily(Family[M]):
    """Its formulas take any x, in the support or not. Tails come from SciPy unless overridden."""

    row_spec = NUMBER_ROWS
    has_own_formulas = True
    __init__ = Parameterised.__init__  # each has a constructor that names its parameters

    @property
    def support(self) -> Interval:  # type: ignore[override]  # only a user's class assigns it
        """The least `Interval` or `Integers` that holds every value of every member.

        Examples
        --------
        >>> ef.Gamma().support, ef.Binomial(trials=5).support
        (Interval(low=0.0, high=inf), Integers(low=0.0, high=5.0))
        """
        return interval_of(self.limits)

    def to_scipy(self) -> Any:
        self.require_set("to_scipy")
        family, arguments = self._scipy_family()
        return family(**arguments)

    # What a family defines

    @property
    @abstractmethod
    def limits(self) -> Support:
        """Unless it depends on the parameters, a family gives it as a class attribute."""

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """Any value may be returned for an x outside the support."""

    def _scipy(self) -> tuple[str, Mapping[str, Floats | float]]:
        """The name in scipy.stats, and the arguments."""
        raise TypeError(f"SciPy has no {self.model_name}. Use its own pdf, cdf, ppf and sample.")

    def _mean(self) -> Floats:
        """A family with no parameter called `mean` overrides this."""
        return self.parameter_values()["mean"]

    def _cdf(self, x: Floats) -> Floats:
        return self._by_scipy("cdf", x)

    def _sf(self, x: Floats) -> Floats:
        return self._by_scipy("sf", x)

    def _ppf(self, q: Floats) -> Floats:
        return self._search_counts(q, False) if self.limits.whole else self._by_scipy("ppf", q)

    def _isf(self, q: Floats) -> Floats:
        return self._search_counts(q, True) if self.limits.whole else self._by_scipy("isf", q)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        tail = self._sf(x) if upper else self._cdf(x)
        result: Floats = np.log(tail)
        if np.any(near_one := tail > 0.9):
            rest = self._cdf(x) if upper else self._sf(x)
            result = np.where(near_one, np.log1p(-rest), result)
        if np.any(far := tail < LEAST_TRUSTED_TAIL):
            far = far & has_two_tails(self.limits, x)
            result = self._numerical.far_log_tail(x, upper, result, far)
        return result

    # Derived

    def _scipy_family(self) -> tuple[Any, Mapping[str, Floats | float]]:
        import scipy.stats  # slow to import, and fitting does not need it

        name, arguments = self._scipy()
        return getattr(scipy.stats, name), arguments

    def _by_scipy(self, method: str, values: Floats) -> Floats:
        family, arguments = self._scipy_family()
        result: Floats = getattr(family, method)(values, **arguments)
        return result

    def broadcast_log_density(self, x: Floats) -> Floats:
        return self.log_density(x)

    def checked_log_density(self, x: Floats) -> Floats:
        return self.log_density(x)

    def require_normalised(self, near: Floats) -> None:
        """A built-in density needs no check."""

    def logpdf_rows(self, data: Data) -> Floats:
        x, inside, missing = self.screen(data)
        result = self.log_density(x)
        if not np.all(inside):
            result = np.where(inside, result, np.where(missing, 0.0, -np.inf))
        return result

    def tail_rows(self, data: Data, upper: bool) -> Floats:
        x = np.floor(data.floats()) if self.limits.whole else data.floats()
        return self._sf(x) if upper else self._cdf(x)

    def checked_log_tail(self, x: Floats, upper: bool) -> Floats:
        return self.log_tail(np.floor(x) if self.limits.whole else x, upper) + 0.0  # not -0.0

    def quantile(self, p: Floats, upper: bool) -> Floats:
        return self._isf(p) if upper else self._ppf(p)

    def quantile_rows(self, data: Data, upper: bool) -> Floats:
        return self.quantile(probabilities(data), upper)

    def _search_counts(self, q: Floats, upper: bool) -> Floats:
        """The quantiles of a distribution of counts, by doubling and then by bisection."""
        low, top = ends_of(self.limits)
        q, start = np.broadcast_arrays(q, np.maximum(np.ceil(self.mean), low))
        below_top = q > 0 if upper else q < 1
        goal = np.where(below_top, q, float(upper))
        is_far = goal < LEAST_TRUSTED_TAIL

        def reached(x: Floats) -> Bools:
            if not upper:
                return ~(self._cdf(x) < goal)
            by_tail = ~(self._sf(x) > goal)
            if not np.any(is_far):
                return by_tail
            # The allowance for rounding lets the tail of a count lead back to that count.
            return np.where(is_far, ~(self.log_tail(x, True) > np.log(goal) + 1e-10), by_tail)

        high = start
        while (short := ~reached(high)).any():
            high = np.where(short, 2 * high + 1, high)
        found = bisect(reached, np.full(q.shape, low - 1), high, whole=True)
        at_top = np.where(np.isnan(q), np.nan, np.where(self.var > 0, top, start))
        return np.where(below_top, found, at_top)


def from_log_sf(log_sf: Floats, upper: bool) -> Floats:
    """The logarithm of either tail, from that of the upper."""
    return log_sf if upper else log_complement(log_sf)
