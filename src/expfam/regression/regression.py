"""A family whose parameters are functions of other columns."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from expfam._types import Floats, Seed
from expfam.core.protocols import Ordered
from expfam.data.axes import Axes
from expfam.data.columns import Data
from expfam.data.indexed import is_pandas
from expfam.data.partly_known import given_ends, require_order
from expfam.data.pointwise import map_rows
from expfam.regression import per_row
from expfam.regression.model import RegressionModel
from expfam.regression.per_row import RESIDUALS, Inputs


class Regression(RegressionModel):
    """A family whose mean follows columns: link(mean) = intercept + coef·columns + offset.

    The data are a frame, or a dict of columns. A row that lacks any of its columns is left out. A
    column of labels, or of a categorical type, is a factor, whose first level is the reference.

    Parameters
    ----------
    family : family of single values
        The target's distribution: any built-in one, or your own. If it has no `mean` parameter,
        the columns set its `location`, or else its `scale`, or else its first parameter. Its others
        are parameters of the regression too, and are held fixed by giving them to the family. A
        `Categorical` gives softmax regression, and `trials` may name a column.
    target : hashable or str
        The name of the column to predict; or a formula such as ``"y ~ log(x) + a*C(b)"``, which
        needs the `formula` extra.
    on : list
        Unless there is a formula, the names of the columns that predict it. A tuple of names is an
        interaction.
    link : str, optional
        By default "identity" for a parameter that may be any number, "log" for a positive one, and
        "logit" for a probability. The others are "inverse", "sqrt", "inverse_square", "probit" and
        "cloglog".
    offset : hashable, optional
        The name of a column that is added to the predictor.
    exposure : hashable, optional
        The name of a column whose logarithm is added to it.
    varying : dict, optional
        Other parameters that follow columns, as in ``{"sd": ["x"]}``. Each has its default link,
        and the parameters "sd.intercept" and "sd.coef".
    levels : dict, optional
        The levels of some columns, with the reference first. It makes them factors. By default
        `fit` finds them, in the order of a categorical type or else sorted.
    intercept : float, optional
    coef : array or dict, optional
        A value for each of `coef_labels`. Either is held fixed if it is given.
    **parameters
        Values of any other parameters.

    Examples
    --------
    >>> rows = {"dose": [0, 0, 1, 1], "count": [1, 3, 7, 9]}
    >>> fit = ef.Regression(ef.Poisson(), "count", ["dose"]).fit(rows)
    >>> np.exp(fit.params["coef"]).round(6)
    array([4.])

    With a formula, and a factor:

    >>> rows = {"arm": list("aabbcc"), "days": [3, 5, 8, 12, 2, 6]}
    >>> fit = ef.Regression(ef.Normal(), "days ~ arm").fit(rows)
    >>> fit.model.coef_labels, fit.pvalues["coef"].round(3)
    (('arm[b]', 'arm[c]'), array([0.092, 1.   ]))
    """

    @property
    def coef_labels(self) -> tuple[Hashable, ...]:
        """What each entry of `coef` stands for. Those of factors are known once their levels are.

        Examples
        --------
        >>> ef.Regression(ef.Normal(), "y", ["x", ("g", "x")], levels={"g": [1, 2]}).coef_labels
        ('x', 'g[2]:x')
        """
        return self.layout.predictors[0].design.labels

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
        """The log density of each row's target; or the log chance of what is known of it.

        Parameters
        ----------
        data : frame, dict of columns, scan, stream or Dask frame
            The rows.
        by, axis, workers, event, upper, entry : optional
            As in `fit`.

        Returns
        -------
        array
            It is -inf outside the support, and 0 where a row lacks a column.

        Examples
        --------
        >>> model = ef.Regression(ef.Exponential(), "t", ["x"], intercept=0, coef=[1])
        >>> model.logpdf({"x": [0, 0], "t": [2, 3]}, event=[True, False]).round(9)
        array([-2., -3.])
        """
        ends = self._checked_ends(event=event, upper=upper, entry=entry)
        return self._evaluate("logpdf", Regression.logpdf_rows, data, by, axis, workers, ends)

    def _checked_ends(self, **options: Any) -> dict[str, Any]:
        if ends := given_ends(options):
            require_order(self.row_spec, f"{min(ends)}=")
        return ends

    def predict_rows(self, data: Data) -> Floats:
        return per_row.means_of(self.specification, Inputs.in_rows(self, data))

    def given_rows(self, data: Data) -> Ordered:
        """The target's distribution in each row, unchecked."""
        return per_row.member_of(self.specification, Inputs.in_rows(self, data))

    def _map(
        self,
        purpose: str,
        function: Callable[[Regression, Data], Floats],
        data: Any,
        by: Any,
        workers: int | None,
        ends: dict[str, Any] | None = None,
    ) -> Any:
        """Unlike `_evaluate`, for a result that may have an axis of its own."""
        self.require_set(purpose)
        return map_rows(function, self, data, by, None, workers, ends)

    def predict(self, data: Any, *, by: Any = None, workers: int | None = None) -> Any:
        """The target's mean in each row, and NaN where a column is missing.

        For a `Categorical` it is the probability of each state, along a second axis. A label that
        the fit did not see is a DataError.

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
        return self._map("predict", Regression.predict_rows, data, by, workers)

    def given(self, data: Any, *, by: Any = None) -> Any:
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
        table = self._map("given", per_row.table_of_inputs, data, by, None)
        inputs = Inputs.from_table(self.specification, np.asarray(table))
        member = per_row.checked_member(self.specification, inputs)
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

    def residuals(
        self,
        data: Any,
        kind: str | None = None,
        *,
        by: Any = None,
        rng: Seed = None,
        workers: int | None = None,
        event: Any = None,
        upper: Any = None,
        entry: Any = None,
    ) -> Any:
        """How far each row's target is from what the model expects; NaN where a column is missing.

        Parameters
        ----------
        data, by, workers
            As in `logpdf`.
        kind : {"deviance", "pearson", "response", "quantile"}, optional
            "response" is the target less its mean, and the first two are as in R's `glm`.
            "quantile" residuals are standard Normal under the model, whatever the family. The
            default is "deviance" where the family has one, and otherwise "quantile".
        rng : int or numpy.random.Generator, optional
            The seed. A quantile residual is drawn at random, for a count or a censored row.
        event, upper, entry : optional
            As in `fit`. Only quantile residuals take them.

        Returns
        -------
        array
            For a `Categorical`, "response" and "pearson" have a second axis over its states.

        Examples
        --------
        >>> model = ef.Regression(ef.Poisson(), "y", ["x"], intercept=0, coef=[np.log(4)])
        >>> model.residuals({"x": [0, 1], "y": [2, 10]}, "pearson").round(9)
        array([1., 3.])
        """
        ends = self._checked_ends(event=event, upper=upper, entry=entry)
        has_deviance = self.response_for(bool(ends)).has_deviance
        kinds = [each for each in RESIDUALS if has_deviance or each != "deviance"]
        if ends or self.specification.states is not None:
            kinds = ["quantile"] if ends else kinds[:-1]
        if kind is None:
            kind = "deviance" if has_deviance else "quantile"
        if kind not in kinds:
            raise ValueError(
                f"The residuals of this model and these rows are {kinds}, not {kind!r}"
            )
        found = self._map("residuals", partial(per_row.residuals_of, kind), data, by, workers, ends)
        if kind != "quantile":
            return found
        return per_row.quantile_residuals(np.asarray(found), np.random.default_rng(rng))
