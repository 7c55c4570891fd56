"""The result of a fit. It keeps statistics of the data, and works out figures on demand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Floats, Ints
from expfam.core.reading import Reader
from expfam.data.labels import plain
from expfam.errors import DataError
from expfam.results import profiles, report
from expfam.results.figures import Figures, M_co, normal_quantile
from expfam.summaries.base import Summary


class Fit(Figures[M_co]):
    """What `model.fit(data)` returns: the fitted model, its uncertainty and its likelihood.

    Print it for a table of the estimates. It keeps statistics of the data, so the calls that need
    the rows again take them as an argument. Only a small mixture or HMM holds a copy of its rows,
    until it has worked out its standard errors. No rows are ever pickled or saved.

    After `by=` or `axis=` it is a batch. Each figure is then an array over the groups, with NaN
    where a group has none, and `fit[key]` is the fit of one group.

    Attributes
    ----------
    model : Model
        The model with every parameter set, ready for `logpdf`, `sample` and the rest.
    params, stderr : dict
        The parameters and their standard errors, by name. See also `confint`, `profile_confint`
        and `cov`.
    loglik, aic, bic : float
        The total log-likelihood, and the criteria by which to compare models.
    n, n_missing, n_params : int or float
        The total weight of the rows, the missing entries, and the numbers that were estimated.
    method : str
        How it was fitted, such as "mle", "moments" or "em".
    status : str
        How the fit ended: "converged", if all went well.
    n_iter : int
        How many iterations it took. `trace` and `path` show them.
    collapsed : bool
        Whether the likelihood rests on a floor, and so cannot be compared.
    notes : tuple of str
        Remarks, which the table shows too.

    Examples
    --------
    >>> x = [1.2, 0.4, 3.1, 2.2, 5.0, 0.9]
    >>> fit = ef.Gamma().fit(x)
    >>> fit
    Gamma fitted by maximum likelihood: converged
    n = 6, log-likelihood = -10.05573006, AIC = 24.11146013, BIC = 23.69497907
           estimate  std. error       2.5%     97.5%
    shape  1.764586   0.9383527  0.6223005  5.003636
    scale  1.208971   0.7425377  0.3627574  4.029167
    >>> round(fit.params["shape"], 2), round(fit.stderr["shape"], 2)
    (1.76, 0.94)

    The fitted model is a distribution:

    >>> fit.model.ppf([0.5, 0.99]).round(2)
    array([1.75, 7.49])

    One fit for each group:

    >>> fits = ef.Exponential().fit(x, by=["a", "a", "a", "b", "b", "b"])
    >>> fits.params["scale"].round(2), fits["b"].n
    (array([1.57, 2.7 ]), 3)
    """

    __iter__ = None  # indexing picks a group, and must not make a Fit look like a sequence

    def with_stderr(self, data: Any, **options: Any) -> Self:
        """This fit with the standard errors that need another pass over its data.

        A mixture or an HMM has none until then, unless it is small and its rows were in memory.
        Nor have other fits by EM, and some fits of undirected networks. Any other fit comes back
        as it is.

        Parameters
        ----------
        data : array, frame, scan, stream or Dask collection
            The rows that were fitted.
        **options
            Those of `fit` on how to read them, such as `sample_weight` and `lengths`.

        Returns
        -------
        Fit

        Examples
        --------
        >>> x = np.tile([0, 1, 2, 9, 10, 12], 20_000)
        >>> fit = ef.Mixture(ef.Normal(), 2).fit(x, rng=0)
        >>> fit.stderr["weights"] is None
        True
        >>> fit.with_stderr(x).stderr["weights"].round(4)
        array([0.0014, 0.0014])
        """
        return self

    def profile_confint(
        self, *names: str, level: float = 0.95, data: Any = None, **options: Any
    ) -> dict[str, tuple[Any, Any]]:
        """Intervals from the profile likelihood, which suit small samples and limits.

        Parameters
        ----------
        *names : str
            The parameters. By default, all the free ones.
        level : float, default 0.95
            The confidence level, strictly between 0 and 1.
        data : array, frame, scan, stream or Dask collection, optional
            The rows that were fitted, which a model without sufficient statistics needs again.
        **options
            Those of `fit` on how to read them, such as `sample_weight` and `lengths`.

        Returns
        -------
        dict
            (low, high) by name.

        Examples
        --------
        >>> np.round(ef.Bernoulli().fit([0] * 30).profile_confint()["p"], 3)
        array([0.   , 0.062])
        """
        quantile = normal_quantile(level)
        self.require_single("profile_confint")
        self.require_maximum("profile_confint")
        with self.blas_limit():
            rows = self.own_rows(data, options) if self.has_local_summary else None
            return dict(profiles.profile_intervals(self, quantile, names, rows))

    def own_rows(self, data: Any, options: Mapping[str, Any]) -> Reader:
        """The rows that were fitted, opened again. Other data are a DataError."""
        rows = self.opened_again(data, options)
        with np.errstate(all="ignore"):
            self.require_same_rows(self.model.log_likelihood(self.model.summarise_all(rows)))
        return rows

    def opened_again(self, data: Any, options: Mapping[str, Any]) -> Reader:
        """Rows that are said to be those that were fitted, unchecked."""
        if data is None:
            raise ValueError(f"{self.model.model_name} needs the data again: pass data=")
        return self.model.open_rows(data, **options)

    def require_same_rows(self, loglik: Floats | float) -> None:
        """Raise DataError unless rows with this likelihood could be those that were fitted."""
        if not np.isclose(loglik, self.loglik, rtol=1e-7, atol=1e-7 * self.n):
            raise DataError(
                "These are not the data that were fitted: pass the same weights and lengths too"
            )

    def loglik_grid(self, **axes: ArrayLike) -> Floats:
        """The log-likelihood over the values of one or two parameters.

        The others stay at their estimates.

        Parameters
        ----------
        **axes : array_like
            The values of each parameter, under its name.

        Returns
        -------
        array
            With an axis for each parameter. It is -inf outside a parameter's range.

        Examples
        --------
        >>> ef.Exponential().fit([0.5, 1.5]).loglik_grid(scale=[-1, 1, 2]).round(3)
        array([  -inf, -2.   , -2.386])
        """
        with self.model.blas_limit():
            return profiles.loglik_grid(self, axes)

    def __getitem__(self, key: Any) -> Fit[M_co]:
        """One group's fit: by its key after `by=`, and by its index after `axis=`.

        A cell of a DataArray is also picked by a dict of its labels, as in `fit[{"lat": 10}]`.

        Examples
        --------
        >>> ef.Poisson().fit([1, 2, 6], by=["b", "a", "b"])["b"].model
        Poisson(rate=3.5)
        """
        if not self.batch_shape:
            raise TypeError(
                "Only a fit with by= or axis= has groups. Parameters are in fit.params."
            )
        assert isinstance(self.statistics, Summary)
        index = np.unravel_index(self._flat_place(key), self.batch_shape)
        n_iter = np.asarray(self.n_iter)[index]
        return Fit(
            self.model.members_at(index),
            self.statistics.take(*index),
            self.free,
            self.method,
            n_iter if np.ndim(n_iter) else int(n_iter),
            np.asarray(self.outcome)[index],
            has_stderr=self.has_stderr,
            is_maximum=self.is_maximum,
            notes=self.notes,
        )

    def _flat_place(self, key: Any) -> Ints | int:
        """Where the groups that a key picks lie in the flattened batch."""
        groups = self.model.batch_groups
        if isinstance(key, dict):
            key = self.model.batch_axes.cell_of(key)
        elif groups is not None:
            key = tuple(map(plain, key)) if isinstance(key, tuple) else plain(key)
            if key not in groups.index:
                raise KeyError(f"There is no group {key!r}")
            return groups.index[key]
        places: Ints = np.arange(prod(self.batch_shape)).reshape(self.batch_shape)[key]
        return places

    def summary(self, level: float = 0.95) -> str:
        """The fit as a readable table, which is also its repr.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the intervals.

        Returns
        -------
        str

        Examples
        --------
        >>> print(ef.Normal(sd=2).fit([1, 2, 3, 6]).summary(level=0.9))
        Normal fitted by maximum likelihood: converged
        n = 4, log-likelihood = -8.198342855, AIC = 18.39668571, BIC = 17.78298007
              estimate  std. error        5%       95%
        mean         3           1  1.355146  4.644854
        sd           2       fixed
        """
        return str(self._report(level))

    def _report(self, level: float) -> report.Report:
        table = report.summary(self, level)
        return report.Report(table.above, table.header, table.rows, [*table.below, *self._advice()])

    def _advice(self) -> tuple[str, ...]:
        """Lines for the foot of the table, on calls that would fill it in."""
        return ()

    def to_frame(self, backend: str | None = None) -> Any:
        """The estimates, their standard errors and the other figures, with a row for each group.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            By default, the first of these that is installed.

        Returns
        -------
        frame

        Examples
        --------
        >>> fit = ef.Poisson().fit([1, 2, 6], by=["b", "a", "b"])
        >>> fit.to_frame("pandas")[["group", "rate", "n", "status"]]
          group  rate    n     status
        0     a   2.0  1.0  converged
        1     b   3.5  2.0  converged
        """
        return report.to_frame(self, backend)

    def plot(
        self,
        data: Any = None,
        kind: str | Sequence[str] | None = None,
        *,
        ax: Any = None,
        **options: Any,
    ) -> Any:
        """Draw the fit with matplotlib, beside its data.

        Parameters
        ----------
        data : array, frame, scan, stream or Dask collection, optional
            The rows to show.
        kind : str or list of str, optional
            One or more of "density", "qq", "scatter", "predictions", "profiles", "images",
            "states", "transitions", "couplings", "lattice", "marginals", "trace" and "contours".
            By default, what suits the model.
        ax : Axes or list of Axes, optional
            One for each kind. By default, those of a new figure.
        **options
            `sample_weight` and `lengths`, as in `fit`; `columns`, to pick those that are shown; and
            `shape`, the (height, width) of a row that is an image.

        Returns
        -------
        Axes or array of Axes

        Examples
        --------
        >>> x = [1.2, 0.4, 3.1, 2.2, 5.0, 0.9]
        >>> density, qq = ef.Gamma().fit(x).plot(x, ["density", "qq"])
        >>> density.figure.savefig("gamma.png")
        """
        if isinstance(data, str):
            raise TypeError(f"The first argument is the data. Did you mean kind={data!r}?")
        from expfam.plot import draw  # which imports every model, and so this module

        return draw(self, data, kind, ax, options)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self._report(0.95).html()
