"""The result of a fit. It keeps statistics of the data, and works out figures on demand."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Floats, Ints, Seed
from expfam.core.parameters import listed
from expfam.core.reading import READING_OPTIONS, Reader
from expfam.data.labels import plain
from expfam.errors import DataError, GroupWarning, warn
from expfam.results import intervals, profiles, report, resamples, sandwich
from expfam.results.figures import Figures, M_co, normal_quantile
from expfam.results.goodness.tests import Goodness, goodness_of
from expfam.results.intervals import Estimate
from expfam.summaries.base import Summary

NOT_THE_DATA = (
    "These are not the data that were fitted: pass the same weights and lengths too, and any "
    "event=, upper= or entry="
)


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

    if not TYPE_CHECKING:  # or mypy would allow any name

        def __getattr__(self, name: str) -> object:
            model = self.__dict__.get("model")
            is_models = model is not None and (name in model.domains or hasattr(type(model), name))
            if is_models and not (name.startswith("_") or hasattr(type(self), name)):
                raise AttributeError(
                    f"A Fit has no {name!r}, but its model has: use fit.model.{name}"
                )
            return object.__getattribute__(self, name)  # for Python's own error

    def with_stderr(
        self, data: Any, kind: str | None = None, cluster: Any = None, **options: Any
    ) -> Self:
        """This fit with standard errors that need another pass over its data.

        By default those are the model's own. A mixture or an HMM has none until then, unless it is
        small and its rows were in memory. Nor have other fits by EM, and some fits of undirected
        networks. Any other fit comes back as it is.

        Parameters
        ----------
        data : array, frame, scan, stream or Dask collection
            The rows that were fitted.
        kind : {None, "robust"}
            "robust" gives sandwich errors, which hold even if the family is wrong. The rows must
            be independent under the model.
        cluster : array or column name, optional
            The cluster of each row. The errors are then robust, and allow for any dependence
            within a cluster.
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

        Counts that vary more than a Poisson's:

        >>> counts = [0, 0, 1, 15]
        >>> fit = ef.Poisson().fit(counts)
        >>> fit.stderr["rate"], round(fit.with_stderr(counts, kind="robust").stderr["rate"], 3)
        (1.0, 3.182)
        """
        if kind not in (None, "robust"):
            raise ValueError(f'kind must be "robust" or None, not {kind!r}')
        if kind is None and cluster is None:
            return self._with_own_errors(data, options)
        sandwich.require_applicable(self)
        fit = (
            self.with_summary(self.statistics)
            if self.has_stderr
            else self._with_own_errors(data, options)
        )
        rows = fit.own_rows(data, options)
        if not fit.flat_stderr:
            raise ValueError("This fit has no standard errors, so it has no robust ones either")
        with np.errstate(all="ignore"), self.blas_limit(), sandwich.keys_called_clusters():
            if cluster is not None:
                rows = self.opened_again(data, {**options, "by": cluster})
            return sandwich.made_robust(fit, fit.sandwich_over(rows))

    def _with_own_errors(self, data: Any, options: Mapping[str, Any]) -> Self:
        return self

    def sandwich_over(self, rows: Reader) -> sandwich.Sandwich:
        """The covariance that the scores of these rows, or of their groups, give."""
        return sandwich.by_differences(self, rows)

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
        if not all(isinstance(name, str) for name in names):
            raise ValueError("profile_confint takes the names of parameters. Pass rows as data=.")
        if unknown := [name for name in names if name not in self.free]:
            raise ValueError(f"Only {listed(self.free)} can be profiled, not {listed(unknown)}")
        with self.blas_limit():
            rows = self.own_rows(data, options) if self.has_local_summary else None
            return dict(self._profile_intervals(quantile, names or self.free, rows))

    def _profile_intervals(
        self, quantile: float, names: tuple[str, ...], rows: Reader | None
    ) -> dict[str, tuple[Floats | float, Floats | float]]:
        return profiles.profile_intervals(self, quantile, names, rows)

    def interval(
        self,
        f: Callable[[Any], Any],
        method: str = "delta",
        level: float = 0.95,
        data: Any = None,
        rng: Seed = None,
        *,
        n_resamples: int = 999,
        **options: Any,
    ) -> Estimate:
        """A confidence interval for any function of the model, such as a return level.

        Parameters
        ----------
        f : callable
            It takes a model, and gives a number or an array.
        method : {"delta", "profile", "bootstrap"}
            "delta" is the estimate ± a multiple of its standard error. It is instant, and serves a
            batch too. "profile" follows the likelihood, so it suits a quantile far into a tail.
            "bootstrap" takes the percentiles over `bootstrap`, so it does not assume the family.
        level : float, default 0.95
            The confidence level, strictly between 0 and 1.
        data : array, frame, scan, stream or Dask collection, optional
            The rows that were fitted. A bootstrap needs them, and so does a profile, unless the
            model has sufficient statistics.
        rng : int or numpy.random.Generator, optional
            The seed of a bootstrap.
        n_resamples : int, default 999
            Of a bootstrap.
        **options
            Those of `fit` on how to read the rows, such as `sample_weight` and `event`.

        Returns
        -------
        Estimate
            The tuple (estimate, low, high). An end of a profile that the data do not bound is
            infinite.

        Examples
        --------
        >>> x = [1.2, 0.4, 3.1, 2.2, 5.0, 0.9, 1.7, 2.6]
        >>> fit = ef.Weibull().fit(x)
        >>> np.round(fit.interval(lambda model: model.ppf(0.99)), 2)
        array([6.14, 2.68, 9.59])
        >>> np.round(fit.interval(lambda model: model.ppf(0.99), "profile", data=x), 2)
        array([ 6.14,  4.08, 15.49])
        """
        quantile, quantity = normal_quantile(level), intervals.Quantity(f, self.model)
        if method not in intervals.METHODS:
            raise ValueError(f"method must be one of {intervals.METHODS}, not {method!r}")
        if method == "bootstrap":
            fits = self.bootstrap(data, n_resamples, rng, **options)
            return intervals.by_percentiles(fits, quantity, level)
        if method == "delta":
            fit = self if self.has_stderr or data is None else self.with_stderr(data, **options)
            with self.blas_limit():
                return intervals.by_delta(fit, quantity, fit.quantile(level))
        self.require_single("A profile")
        self.require_maximum("A profile")
        with self.blas_limit():
            rows = self.own_rows(data, options) if self.has_local_summary else None
            return intervals.by_profile(self, quantity, quantile, rows)

    def bootstrap(
        self, data: Any, n_resamples: int = 999, rng: Seed = None, **options: Any
    ) -> Fit[M_co]:
        """The same fit to each of many resamples of the rows, drawn with replacement.

        Parameters
        ----------
        data : array, frame, scan, stream or Dask collection
            The rows that were fitted. They must fit in memory, but the resamples need not.
        n_resamples : int, default 999
            How many.
        rng : int or numpy.random.Generator, optional
            The seed. The result does not depend on `workers`.
        **options
            Those that `fit` was given, such as `sample_weight`, `event` and `ddof`.

        Returns
        -------
        Fit
            A batch, with a group for each resample. One that has no fit holds NaN.

        Examples
        --------
        >>> x = [1.2, 0.4, 3.1, 2.2, 5.0, 0.9, 1.7, 2.6]
        >>> fits = ef.Exponential().fit(x).bootstrap(x, rng=0)
        >>> fits.params["scale"].shape, fits.params["scale"].std().round(1).item()
        ((999,), 0.5)
        """
        reading, estimating = _split_options(self, options)
        model = resamples.refittable(self, "bootstrap", estimating)
        reader = self.own_rows(data, reading)
        if not self.free:
            raise ValueError(f"bootstrap needs a fit that estimated something, not {self.model!r}")
        rows = resamples.rows_in_memory(reader, "bootstrap")

        def fit_some(generator: np.random.Generator, count: int) -> Figures:
            return model.fit_samples(resamples.resampled(rows, generator, count), self, estimating)

        first, *others = resamples.in_chunks(
            fit_some, n_resamples, prod(rows.data.shape), rng, reader
        )
        fits = first.followed_by(others)
        assert isinstance(fits, Fit)
        if n_failed := int(fits.failed.sum()):
            warn(f"{n_failed} of {n_resamples} resamples have no fit and hold NaN", GroupWarning)
        return fits

    def goodness(
        self, data: Any, n_resamples: int = 999, rng: Seed = None, **options: Any
    ) -> Goodness:
        """Tests of whether the data could have come from the family, which allow for the fit.

        Each p-value compares the data with samples from the fitted model, each fitted in its turn.

        Parameters
        ----------
        data : array, frame, scan, stream or Dask collection
            The rows that were fitted. They must fit in memory.
        n_resamples : int, default 999
            How many samples. The least p-value is 1 / (n_resamples + 1).
        rng : int or numpy.random.Generator, optional
            The seed. The result does not depend on `workers`.
        **options
            Those that `fit` was given, such as `sample_weight`, `event` and `ddof`.

        Returns
        -------
        Goodness
            A dict with a `statistic` and a `pvalue` under "ks" (Kolmogorov-Smirnov), "ad"
            (Anderson-Darling) and "cvm" (Cramér-von Mises); or for counts and bins, under "chi2".

        Examples
        --------
        >>> x = ef.LogNormal(meanlog=0, sdlog=1).sample(300, rng=0)
        >>> ef.Gamma().fit(x).goodness(x, rng=0)["ad"].pvalue
        0.001
        """
        reading, estimating = _split_options(self, options)
        self.require_single("goodness")
        return goodness_of(self, self.own_rows(data, reading), n_resamples, rng, estimating)

    def own_rows(self, data: Any, options: Mapping[str, Any]) -> Reader:
        """The rows that were fitted, opened again. Other data are a DataError."""
        rows = self.opened_again(data, options)
        with np.errstate(all="ignore"):
            model = self.likelihood_model
            self.require_same_rows(model.log_likelihood(model.summarise_all(rows)))
        return rows

    def opened_again(self, data: Any, options: Mapping[str, Any]) -> Reader:
        """Rows that are said to be those that were fitted, unchecked."""
        if data is None:
            raise ValueError(f"{self.model.model_name} needs the data again: pass data=")
        rows = self.model.open_rows(data, **options)
        if rows.is_partly_known != self.is_partly_known:
            raise DataError(NOT_THE_DATA)
        return rows

    def require_same_rows(self, loglik: Floats | float) -> None:
        """Raise DataError unless rows with this likelihood could be those that were fitted."""
        if not np.isclose(loglik, self.loglik, rtol=1e-7, atol=1e-7 * self.n):
            raise DataError(NOT_THE_DATA)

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
        return self._kind_of_group(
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

    @property
    def _kind_of_group(self) -> type[Fit[M_co]]:
        return Fit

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

    def full_summary(self) -> str:
        """The same, however many lines it takes."""
        return str(self._report(0.95, sys.maxsize))

    def _report(self, level: float, most: int | None = None) -> report.Report:
        table = report.summary(self, level, most)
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

    def table(self, level: float = 0.95, backend: str | None = None) -> Any:
        """A frame with a row for each entry of the free parameters, in each group.

        Its columns are term, estimate, stderr, statistic, pvalue, low and high. Only the
        coefficients of a regression have a statistic and a p-value.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the intervals.
        backend : {"pandas", "polars", "pyarrow"}, optional
            By default, the first of these that is installed.

        Returns
        -------
        frame

        Examples
        --------
        >>> rows = {"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 7]}
        >>> ef.Regression(ef.Normal(), "y", "x").fit(rows).table().round(3)
                term  estimate  stderr  statistic  pvalue    low   high
        0  intercept       1.4   1.083      1.292   0.287 -2.047  4.847
        1    coef[x]       1.0   0.327      3.062   0.055 -0.039  2.039
        2         sd       0.8   0.253        NaN     NaN  0.292  2.189
        """
        return report.table(self, level, backend)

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
            One or more of "density", "qq", "survival", "return_level", "scatter", "predictions",
            "profiles", "images", "states", "transitions", "couplings", "lattice", "marginals",
            "graph", "trace" and "contours". By default, what suits the model.
        ax : Axes or list of Axes, optional
            One for each kind. By default, those of a new figure.
        **options
            `sample_weight`, `lengths`, `event`, `upper` and `entry`, as in `fit`; `columns`, to
            pick those that are shown; `shape`, the (height, width) of a row that is an image;
            `log`, for logarithmic axes, which a heavy tail has by default; and `rate`, the
            number of rows in one unit of a return period.

        Returns
        -------
        Axes or array of Axes

        Examples
        --------
        >>> x = [1.2, 0.4, 3.1, 2.2, 5.0, 0.9]
        >>> density, qq = ef.Gamma().fit(x).plot(x, ["density", "qq"])
        >>> density.figure.savefig("gamma.png")
        """
        from expfam.plot import draw  # which imports every model, and so this module

        return draw(self, data, kind, ax, options)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self._report(0.95).html()


def _split_options(fit: Fit, options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of `fit` that say how to read the rows, and those that say how to estimate."""
    reading = {name: value for name, value in options.items() if name in READING_OPTIONS}
    estimating = {name: value for name, value in options.items() if name not in reading}
    if estimating.get("method") == fit.method:
        del estimating["method"]  # which a fit remembers
    return reading, estimating
