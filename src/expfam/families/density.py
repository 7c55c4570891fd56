"""A distribution of numbers that is known by its log density. All else follows from that."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from expfam._types import Array, Bools, Floats, Shape
from expfam.core.protocols import M, Smooth
from expfam.core.rows import Rows
from expfam.data.columns import Data
from expfam.data.remedies import remedy_for_value
from expfam.data.support import LARGEST, ends_of
from expfam.families.base import SimpleFamily
from expfam.families.bisection import bisect
from expfam.families.tails.densities import has_two_tails
from expfam.families.tails.numerical import Numerical
from expfam.families.univariate import Univariate, probabilities
from expfam.fitting.smooth.driver import greatest_loglik


class Density(Univariate[M], SimpleFamily[M], Smooth[M]):
    """The distribution's side of a `Family`."""

    @property
    def support_text(self) -> str:
        return self.limits.text

    def remedy_for(self, row: Data) -> str:
        return remedy_for_value(row.floats().item(), self.limits, repr(self.unset()))

    def screen(self, data: Data) -> tuple[Floats, Bools, Bools]:
        x = data.floats()
        return x, self.limits.contains(x), np.isnan(x)

    def logpdf_rows(self, data: Data) -> Floats:
        x, inside, missing = self.screen(data)
        if np.all(inside):
            return self.checked_log_density(x)
        # A user's function sees only values in the support.
        values = self.checked_log_density(np.where(inside, x, self._somewhere_inside()))
        return np.where(inside, values, np.where(missing, 0.0, -np.inf))

    def _somewhere_inside(self) -> float:
        low, high = self.limits.low, self.limits.high
        if self.limits.whole:
            return float(np.clip(1.0, low, max(low, high - 1)))
        return 1.0 if low < 1 < high else low / 2 + high / 2

    def to_scipy(self) -> Any:
        """The same distribution as a frozen scipy.stats object.

        Raises
        ------
        TypeError
            For a family of your own, which SciPy does not know.

        Examples
        --------
        >>> ef.Gamma(shape=2, scale=3).to_scipy().kwds == {"a": 2, "scale": 3}
        True
        """
        raise TypeError(
            f"{self.model_name} has no SciPy form. Use its own pdf, cdf, ppf and sample."
        )

    # What a family may override

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        """The logarithm of one tail. Override it where there is a formula.

        The default integrates the density, to about 10 digits of either tail. An override then
        serves `cdf`, `sf`, `logcdf` and `logsf`, and is inverted for quantiles and draws.

        Parameters
        ----------
        x : array
            Values in the support, which broadcast against the parameters.
        upper : bool
            Whether to give log P(X > x), and not log P(X <= x).

        Returns
        -------
        array

        Raises
        ------
        ValueError
            From the default, if the density's total is clearly not 1.

        Examples
        --------
        >>> class Lomax(ef.Family):
        ...     shape = ef.Positive()
        ...     support = ef.Interval(0, np.inf)
        ...
        ...     def log_density(self, x):
        ...         return np.log(self.shape) - (self.shape + 1) * np.log1p(x)
        ...
        ...     def log_tail(self, x, upper):
        ...         log_sf = -self.shape * np.log1p(x)
        ...         return log_sf if upper else np.log(-np.expm1(log_sf))
        >>> Lomax(shape=2).sf([1, 9]).round(6)
        array([0.25, 0.01])
        """
        return self._numerical.tail(x, upper, log=True)

    def quantile(self, p: Floats, upper: bool) -> Floats:
        """The inverse of one tail. Override it where there is a formula.

        The default inverts `log_tail`. An override then serves `ppf`, `isf` and `sample`.

        Parameters
        ----------
        p : array
            Probabilities from 0 to 1, which broadcast against the parameters.
        upper : bool
            Whether to give the least x with P(X > x) <= p, and not with P(X <= x) >= p.

        Returns
        -------
        array

        Examples
        --------
        >>> class Lomax(ef.Family):
        ...     shape = ef.Positive()
        ...     support = ef.Interval(0, np.inf)
        ...
        ...     def log_density(self, x):
        ...         return np.log(self.shape) - (self.shape + 1) * np.log1p(x)
        ...
        ...     def quantile(self, p, upper):
        ...         log_sf = np.log(p) if upper else np.log1p(-p)
        ...         return np.expm1(-log_sf / self.shape)
        >>> Lomax(shape=2).isf([0.25, 0.01]).round(6)
        array([1., 9.])
        """
        at_end = (p == 0) | (p == 1)
        within = np.where(at_end, np.clip(p, 1e-6, 1 - 1e-6), p)
        if self._has_own_tails():
            x = self._inverse_of_log_tail(within, upper)
        else:
            x = self._numerical.quantile(within, upper)
        return self._numerical.with_ends(x, p, upper) if np.any(at_end) else x

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        """Random values, for `sample`. Override it where there is a quicker way.

        The default takes the `quantile` of uniform numbers.

        Parameters
        ----------
        rng : numpy.random.Generator
            The only source of randomness to use.
        size : tuple of int
            The shape of the result, against which the parameters broadcast.

        Returns
        -------
        array

        Examples
        --------
        >>> class Lomax(ef.Family):
        ...     shape = ef.Positive()
        ...     support = ef.Interval(0, np.inf)
        ...
        ...     def log_density(self, x):
        ...         return np.log(self.shape) - (self.shape + 1) * np.log1p(x)
        ...
        ...     def draw(self, rng, size):
        ...         return rng.pareto(self.shape, size)
        >>> Lomax(shape=[2, 3]).sample(5, rng=0).shape
        (5, 2)
        """
        x = np.asarray(self.quantile(np.maximum(rng.random(size), 2.0**-54), False), np.float64)
        low, high = self.limits.low, self.limits.high
        if not self.limits.whole:
            # A draw may round to a bound, at which the density may have a pole.
            return np.clip(x, np.nextafter(low, high), np.nextafter(high, low))
        return x.astype(np.int64) if np.all(np.abs(x) < 2**63) else np.clip(x, low, high)

    # Derived

    @cached_property
    def _numerical(self) -> Numerical:
        return Numerical(self)

    def greatest_loglik(self, rows: Rows, near: Smooth) -> float:
        return greatest_loglik(self, rows, near)

    def require_normalised(self, near: Floats) -> None:
        """Raise ValueError if the total of a single model's density is clearly not 1.

        `near` holds a few values at which there is mass. It stays silent when in doubt.
        """
        self._numerical.require_normalised(np.asarray(near, np.float64).reshape(-1))

    def _has_own_tails(self) -> bool:
        return type(self).log_tail is not Density.log_tail

    def tail_rows(self, data: Data, upper: bool) -> Floats:
        if self._has_own_tails():
            return np.exp(self.checked_log_tail(data.floats(), upper))
        return self._numerical.tail(data.floats(), upper, log=False)

    def log_tail_rows(self, data: Data, upper: bool) -> Floats:
        return self.checked_log_tail(data.floats(), upper)

    def checked_log_tail(self, x: Floats, upper: bool) -> Floats:
        """`log_tail` for any x, in the shape of x and the batch together."""
        if not self._has_own_tails():
            return self.log_tail(x, upper)
        x = np.floor(x) if self.limits.whole else x
        # A family may put an atom on its lower bound, so its own formula is asked about that.
        inside = has_two_tails(self.limits, x) | (x == self.limits.low)
        values = self.log_tail(np.where(inside, x, self._somewhere_inside()), upper)
        certain = x <= self.limits.low if upper else x >= self.limits.high
        outside = np.where(np.isnan(x), np.nan, np.where(certain, 0.0, -np.inf))
        is_known = inside & ~(np.isnan(values) & (x == self.limits.low))
        result = np.where(is_known, np.minimum(values, 0.0), outside)
        return result + np.zeros(self.batch_shape)

    def quantile_rows(self, data: Data, upper: bool) -> Floats:
        p = probabilities(data)
        missing = np.isnan(p)
        x = self.quantile(np.where(missing, 0.5, p), upper)
        return np.where(missing, np.nan, x) + np.zeros(self.batch_shape)

    def _inverse_of_log_tail(self, p: Floats, upper: bool) -> Floats:
        p = p + np.zeros(self.batch_shape)
        x = np.array(self._rough_quantile(p, upper))
        if self.limits.whole:
            is_right = self._reaches(x, p, upper) & ~self._reaches(x - 1, p, upper)
        else:
            log_p = np.log(p)
            misfit = np.abs(self.checked_log_tail(x, upper) - log_p)
            is_right = misfit <= 1e-11 * np.minimum(-log_p, 1) + 1e-15
        if not np.all(is_right):
            wrong = ~is_right
            members = self.broadcast_to(p.shape).members_at(wrong) if self.batch_shape else self
            x[wrong] = members.bisect_log_tail(p[wrong], upper)
        return x

    def _rough_quantile(self, p: Floats, upper: bool) -> Floats:
        """Far quicker than bisection. It serves wherever `log_tail` bears it out."""
        with suppress(ValueError):
            if not self.batch_shape:
                return self._numerical.quantile(p, upper)
        return np.full(p.shape, np.nan)

    def _reaches(self, x: Floats, p: Floats, upper: bool) -> Bools:
        """Whether x is at or above the quantile."""
        tail, goal = self.checked_log_tail(x, upper), p
        if self.limits.whole:
            tail = np.exp(tail)  # as `cdf` does, so that the tail of a count leads back to it
        else:
            goal = np.log(p)
        return tail <= goal if upper else tail >= goal

    def bisect_log_tail(self, p: Floats, upper: bool) -> Floats:
        """The quantiles, for probabilities that have the shape of the result."""
        low, high = ends_of(self.limits)
        below = np.full(p.shape, np.nextafter(max(low, -LARGEST), -np.inf))
        return bisect(lambda x: self._reaches(x, p, upper), below, high + 0 * p)

    def _mean(self) -> Floats:
        return self._numerical.moments[0]

    def _var(self) -> Floats:
        return self._numerical.moments[1]
