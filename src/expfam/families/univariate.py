"""What every model of single values offers: its density, its tails and its quantiles."""

from __future__ import annotations

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np

from expfam._types import Array, Floats
from expfam.core.model import S
from expfam.data.columns import Data
from expfam.errors import DataError
from expfam.families.base import WithMoments


class Univariate(WithMoments[S]):
    """A model whose row is one value, on which there is an order."""

    def pdf(
        self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None
    ) -> Any:
        """The density, or the mass, and NaN where x is missing.

        Parameters
        ----------
        data, by, axis, workers
            As in `logpdf`.

        Examples
        --------
        >>> ef.Uniform(low=0, high=4).pdf([1, 5, np.nan])
        array([0.25, 0.  ,  nan])
        """
        function = type(self).pdf_rows
        return self._evaluate("pdf", function, data, by, axis, workers)

    def cdf(
        self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None
    ) -> Any:
        """P(X <= x), and NaN where x is missing.

        Parameters
        ----------
        data, by, axis, workers
            As in `logpdf`.

        Examples
        --------
        >>> ef.Uniform(low=0, high=4).cdf([1, 5])
        array([0.25, 1.  ])
        """
        function = partial(type(self).tail_rows, upper=False)
        return self._evaluate("cdf", function, data, by, axis, workers)

    def sf(self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None) -> Any:
        """P(X > x), precise in the upper tail.

        Parameters
        ----------
        data, by, axis, workers
            As in `logpdf`.

        Examples
        --------
        >>> ef.Uniform(low=0, high=4).sf([1, 5])
        array([0.75, 0.  ])
        """
        function = partial(type(self).tail_rows, upper=True)
        return self._evaluate("sf", function, data, by, axis, workers)

    def logcdf(
        self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None
    ) -> Any:
        """log P(X <= x), finite even where the probability is too small for a float.

        Parameters
        ----------
        data, by, axis, workers
            As in `logpdf`.

        Examples
        --------
        >>> ef.Normal(mean=0, sd=1).logcdf([-10, 0]).round(3)
        array([-53.231,  -0.693])
        """
        function = partial(type(self).log_tail_rows, upper=False)
        return self._evaluate("logcdf", function, data, by, axis, workers)

    def logsf(
        self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None
    ) -> Any:
        """log P(X > x), finite even where the probability is too small for a float.

        Parameters
        ----------
        data, by, axis, workers
            As in `logpdf`.

        Examples
        --------
        >>> ef.Exponential(scale=2).logsf([1, 100])
        array([ -0.5, -50. ])
        """
        function = partial(type(self).log_tail_rows, upper=True)
        return self._evaluate("logsf", function, data, by, axis, workers)

    def ppf(self, q: Any, *, by: Any = None, axis: Any = None, workers: int | None = None) -> Any:
        """The quantile: the least x in the support with cdf(x) >= q.

        Parameters
        ----------
        q, by, axis, workers
            As in `logpdf`, with probabilities for the rows.

        Examples
        --------
        >>> ef.Poisson(rate=3).ppf([0.5, 0.99])
        array([3., 8.])
        """
        function = partial(type(self).quantile_rows, upper=False)
        return self._evaluate("ppf", function, q, by, axis, workers)

    def isf(self, q: Any, *, by: Any = None, axis: Any = None, workers: int | None = None) -> Any:
        """The least x in the support with sf(x) <= q, precise for a tiny q.

        Parameters
        ----------
        q, by, axis, workers
            As in `logpdf`, with probabilities for the rows.

        Examples
        --------
        >>> ef.Exponential(scale=1).isf([0.5, 1e-10]).round(3)
        array([ 0.693, 23.026])
        """
        function = partial(type(self).quantile_rows, upper=True)
        return self._evaluate("isf", function, q, by, axis, workers)

    # Of rows that are in memory, and that broadcast against the batch

    def pdf_rows(self, data: Data) -> Floats:
        """The density."""
        return np.where(data.missing(), np.nan, np.exp(self.logpdf_rows(data)))

    @abstractmethod
    def tail_rows(self, data: Data, upper: bool) -> Floats:
        """P(X > x) for the upper tail, and otherwise P(X <= x)."""

    def log_tail_rows(self, data: Data, upper: bool) -> Floats:
        """Its logarithm. A model whose tails can underflow overrides this."""
        tail, rest = self.tail_rows(data, upper), self.tail_rows(data, not upper)
        return np.where(tail > 0.5, np.log1p(-rest), np.log(tail))

    @abstractmethod
    def quantile_rows(self, data: Data, upper: bool) -> Array:
        """The least x whose upper tail is at most q, or whose lower tail is at least q."""

    def unwound(self, x: Floats) -> Floats:
        """Equivalent values on which the cdf rises. They differ only for angles."""
        return x


def probabilities(data: Data) -> Floats:
    """The argument of `ppf` or `isf`, checked."""
    q = data.floats()
    if (outside := (q < 0) | (q > 1)).any():
        raise DataError(f"A quantile needs probabilities from 0 to 1, not {q[outside].flat[0]}")
    return q
