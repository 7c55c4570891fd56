"""What every model of single values offers: its density, its tails and its quantiles."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from expfam._types import Floats, Values
from expfam.core.chances import log_chances
from expfam.core.model import S
from expfam.core.protocols import Ordered, Summarised
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.partly_known import given_ends, require_order
from expfam.errors import DataError
from expfam.families.base import WithMoments
from expfam.fitting.sufficient import closed_form_start


class Univariate(WithMoments[S], Ordered[S]):
    """A model whose row is one value, on which there is an order."""

    def logpdf(
        self,
        data: Any,
        *,
        by: Any = None,
        axis: Any = None,
        workers: int | None = None,
        event: Any = None,
        upper: Any = None,
        entry: Any = None,
    ) -> Any:
        """The log density, or log mass, of each row; or the log chance of what is known of it.

        Parameters
        ----------
        data : array, frame, scan, stream or Dask collection
            The rows. Array parameters broadcast against them.
        by, axis : optional
            As in `fit`: each row then meets its own group's parameters.
        workers : int, optional
            Threads; all the usable cores by default.
        event, upper, entry : array or column name, optional
            As in `fit`, for rows that are censored, binned or truncated.

        Returns
        -------
        array
            It is -inf outside the support, and 0 where a row is missing.

        Examples
        --------
        >>> ef.Exponential(scale=2).logpdf([2, 2, -1], event=[True, False, True]).round(3)
        array([-1.693, -1.   ,   -inf])
        """
        if ends := given_ends({"event": event, "upper": upper, "entry": entry}):
            require_order(self.row_spec, f"{min(ends)}=")
        return self._evaluate("logpdf", log_chances, data, by, axis, workers, ends)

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

    def offered_starts(self, sample: Block) -> list[Values]:
        sufficient = self.as_sufficient()
        return [closed_form_start(sufficient, sample)] if isinstance(sufficient, Summarised) else []

    def unwound(self, x: Floats) -> Floats:
        """Equivalent values on which the cdf rises. They differ only for angles."""
        return x


def probabilities(data: Data) -> Floats:
    """The argument of `ppf` or `isf`, checked."""
    q = data.floats()
    if (outside := (q < 0) | (q > 1)).any():
        raise DataError(f"A quantile needs probabilities from 0 to 1, not {q[outside].flat[0]}")
    return q
