"""A family whose mean is a function of other columns."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from expfam._types import Seed
from expfam.core.options import Options
from expfam.core.rows import Rows
from expfam.data.axes import Axes
from expfam.data.block import Block
from expfam.data.indexed import is_pandas
from expfam.data.pointwise import map_rows
from expfam.errors import DataError, NoMLEError
from expfam.families.family import Family
from expfam.regression.model import RegressionModel
from expfam.regression.scoring import fit_by_scoring
from expfam.results.fit import Fit
from expfam.solvers.newton import Newton


class Regression(RegressionModel):
    """A generalised linear model: link(mean) = intercept + coef·(the columns `on`) + offset.

    The data are a frame, or a dict of columns. A row that lacks any of its columns is left out.

    Parameters
    ----------
    family : Normal, Gamma, Poisson, Binomial or Bernoulli
        The target's distribution. A Normal's `sd` and a Gamma's `shape` are parameters of the
        regression too, and are held fixed by giving them to the family.
    target : hashable
        The name of the column to predict.
    on : list of hashable
        The names of the columns that predict it.
    link : str, optional
        The first is the default: "identity", "log" or "inverse" for a Normal; "log", "inverse" or
        "identity" for a Gamma; "log", "identity" or "sqrt" for a Poisson; and "logit", "probit",
        "cloglog", "log" or "identity" for the others.
    offset : hashable, optional
        The name of a column that is added to the predictor.
    intercept : float, optional
    coef : array or dict, optional
        A value for each of `on`. Either is held fixed if it is given.

    Examples
    --------
    >>> rows = {"dose": [0, 0, 1, 1], "count": [1, 3, 7, 9]}
    >>> fit = ef.Regression(ef.Poisson(), "count", ["dose"]).fit(rows)
    >>> np.exp(fit.params["coef"]).round(6)
    array([4.])
    """

    def predict(self, data: Any, *, by: Any = None, workers: int | None = None) -> Any:
        """The target's mean in each row, and NaN where a column is missing.

        Parameters
        ----------
        data, by, workers
            As in `logpdf`. The data need not have the target.

        Examples
        --------
        >>> line = ef.Regression(ef.Normal(sd=1), "y", ["x"], intercept=1, coef=[2])
        >>> line.predict({"x": [0, 3]})
        array([1., 7.])
        """
        return self._evaluate("predict", Regression.predict_rows, data, by, None, workers)

    def given(self, data: Any, *, by: Any = None) -> Family:
        """The target's distribution in each row, as one model with array parameters.

        Parameters
        ----------
        data, by
            As in `predict`.

        Examples
        --------
        >>> line = ef.Regression(ef.Normal(sd=1), "y", ["x"], intercept=1, coef=[2])
        >>> line.given({"x": [0, 3]})
        Normal(mean=[1.0, 7.0], sd=1.0)
        """
        means, dispersion = self.predict(data, by=by), self.dispersion
        if np.ndim(dispersion):
            dispersion = map_rows(lambda model, _: model.dispersion, self, data, by, None, 1)
        member = self.response.member(means, dispersion)
        for name, value in member.parameter_values().items():
            if not np.all(inside := member.domains[name].contains(value)):
                raise DataError(
                    f"Row {np.argmin(inside)} has a missing column, or a mean out of range"
                )
        if not is_pandas(data):
            return member
        return member.labelled_as(None, Axes.of_labels(data.index.to_numpy()))

    def sample(
        self, data: Any, *, by: Any = None, rng: Seed = None, workers: int | None = None
    ) -> Any:
        """A draw of the target for each row of the data.

        Parameters
        ----------
        data, by, workers
            As in `predict`.
        rng : int or numpy.random.Generator, optional
            The seed.

        Examples
        --------
        >>> line = ef.Regression(ef.Normal(sd=0.01), "y", ["x"], intercept=1, coef=[2])
        >>> line.sample({"x": [0, 3]}, rng=0).round(1)
        array([1., 7.])
        """
        return self.given(data, by=by).sample(1, rng=rng, workers=workers)[0]

    def fit_data(self, data: Any, options: Options, **reading: Any) -> Fit:
        if options.method == "moments" or reading.get("axis") is not None:
            raise ValueError("Regression takes neither method= nor axis=. Group its rows with by=.")
        if reading.get("by") is not None and not isinstance(options.solver, Newton | None):
            raise ValueError("A Regression with by= is fitted by Newton() only")
        return super().fit_data(data, options, **reading)

    def roughly_fitted(self, block: Block) -> Self:
        if self.response.is_linear or not (free := self.free_parameters()):
            return self
        is_good = ~self.row_spec.table_of(block.data).bad
        weights = is_good * (1.0 if block.weights is None else block.weights)
        if not weights.any():
            raise NoMLEError("No row is in the support of this Regression")
        fitted: Self = self.fit_data(block.data, Options(free), sample_weight=weights).model
        return fitted

    def fit_rows(self, rows: Rows, options: Options) -> Fit:
        # A linear model needs only one pass, but more of them recover its last digits.
        if not rows.repeatable and self.response.is_linear and options.solver is None:
            return super().fit_rows(rows, options)
        rows.require_passes("This regression")
        with np.errstate(all="ignore"), self.blas_limit():
            return fit_by_scoring(self, rows, options)
