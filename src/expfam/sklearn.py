"""Any model as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from expfam.comparison.comparable import scored_columns, target_of
from expfam.data.columns import Data, FrameData, as_data
from expfam.data.indexed import BY_POSITION, is_pandas
from expfam.errors import DataError, NoMLEError, needs
from expfam.families.derived.independent import Independent
from expfam.latent.hidden import Hidden

needs("sklearn", "sklearn")

from sklearn.base import BaseEstimator, DensityMixin  # noqa: E402
from sklearn.utils import metaestimators, validation  # noqa: E402


def _if_model_has(name: str) -> Any:
    return metaestimators.available_if(
        lambda self: hasattr(self.model, name) and not hasattr(self.model, "infer")
    )


def _in_every_column(model: Any, columns: Any) -> Any:
    """A model of single numbers as one of rows whose columns are independent, given any state."""

    def repeated(part: Any) -> Independent:
        named = not isinstance(columns, range)
        return Independent(dict.fromkeys(columns, part) if named else [part] * len(columns))

    if not (isinstance(model, Hidden) and (model.as_sufficient() is None)):
        return repeated(model)
    own = {name: getattr(model, name) for name in type(model).domains}
    kind: Any = type(model)
    covariance = "full" if model.covariance == "diag" else model.covariance
    return kind([repeated(part) for part in model.components], covariance=covariance, **own)


def _require_one_order(X: Any, **beside: Any) -> None:
    """scikit-learn pairs rows by position and pandas by label, so the two must agree."""
    for name, value in beside.items():
        if is_pandas(X) and is_pandas(value) and not X.index.equals(value.index):
            raise DataError(
                f"The index of {name} differs from that of X. To pair them by label, pass "
                f"{name}.loc[X.index]. {BY_POSITION}."
            )


def _frame(rows: Data, names: Any) -> FrameData:
    return FrameData(names, [rows.column(j) for j in range(len(names))])


class Estimator(DensityMixin, BaseEstimator):
    """`model` is any model with something left to estimate, and `options` go to its `fit`.

    After `fit`, `model_` is the fitted model and `fit_` the whole result. `y` is the target of a
    Regression, and is otherwise ignored.
    """

    _columns_in: tuple[Hashable, ...] | None = None  # of the fitted frame, for later arrays
    _columns_beside: Sequence[Hashable] = ()  # those that sample_weight= and lengths= named

    def __init__(
        self, model: Any, *, options: dict[str, Any] | None = None, random_state: Any = None
    ) -> None:
        self.model, self.options, self.random_state = model, options, random_state

    @property
    def _target(self) -> Any:
        return target_of(self.model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _rows(self, X: Any, y: Any = None, reset: bool = False) -> Any:
        if not reset:
            validation.check_is_fitted(self)
        if self._target is not None:
            _require_one_order(X, y=y)
        if hasattr(X, "columns"):  # a frame's columns keep their names and types
            validation.validate_data(self, X, reset=reset, skip_check_array=True)
            named = self.model.row_spec.wanted is not None or all(
                isinstance(n, str) for n in X.columns
            )
            rows = as_data(X) if named else as_data(X).array()
        else:
            parts = getattr(self.model, "named_parts", {0: self.model}).values()
            labels = hasattr(self.model, "infer") or any(part.row_spec.has_labels for part in parts)
            kinds = {"dtype": None if labels else "numeric", "ensure_all_finite": "allow-nan"}
            rows = as_data(validation.validate_data(self, X, reset=reset, **kinds))
        if rows.names is None and not reset and self._columns_in is not None:
            rows = _frame(rows, self._columns_in)
        if reset:
            self._columns_in = rows.names
        if self._target is None:
            return rows
        names = rows.names or self._names(rows.shape[1])
        columns = {name: rows.column(j) for j, name in enumerate(names)}
        if y is not None:
            columns[self._target] = as_data(validation.column_or_1d(y))
        return FrameData(list(columns), list(columns.values()))

    def _names(self, width: int) -> Any:
        """An array's columns are a Regression's in their order, unless it picks them by number."""
        names = [name for name in self.model.column_names if name != self._target]
        numbered = all(isinstance(name, int) for name in names)
        return range(width) if numbered or len(names) != width else names

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """`options`, such as sample_weight and lengths, go to the model's `fit`."""
        rows, model, seed = self._rows(X, y, reset=True), self.model, self.random_state
        if not model.row_spec.in_sequences:
            _require_one_order(X, sample_weight=options.get("sample_weight"))
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        options = {"rng": seed, **(self.options or {}), **options}
        beside = [options.get(name) for name in ("sample_weight", "lengths")]
        beside = [name for name in beside if isinstance(name, str)]
        names = [name for name in rows.names or () if name not in beside] or range(rows.shape[1])
        self._columns_beside = beside
        if not model.row_spec.ndim and rows.shape[1] > 1:
            model = _in_every_column(model, names)
        try:
            self.fit_ = model.fit(self._shaped(model, rows), **options)
        except NoMLEError as error:
            raise NoMLEError(f"{error} (n_samples={rows.shape[0]})") from None
        self.model_ = self.fit_.model
        return self

    @staticmethod
    def _shaped(model: Any, rows: Any) -> Any:
        return rows if model.row_spec.ndim else rows.column(0)

    def _ask(self, method: str, X: Any, y: Any = None, **options: Any) -> Any:
        rows = self._rows(X, y)
        return getattr(self.model_, method)(self._shaped(self.model_, rows), **options)

    def score_samples(self, X: Any, y: Any = None, **options: Any) -> Any:
        """The log density of each row."""
        return self._ask("logpdf", X, y, **options)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> float:
        """The mean log density, of the same rows and columns whatever the model. Higher is better.

        A regression is scored on the rows that have all of X and y. Any other model must cover
        every column of X. A collapsed fit scores -inf.
        """
        scores, rows = self.score_samples(X, y, **options), self._rows(X, y)
        beside = [*self._columns_beside, *[sample_weight] * isinstance(sample_weight, str)]
        if isinstance(sample_weight, str):
            sample_weight = rows.select([sample_weight]).column(0).floats()
        elif np.ndim(options.get("lengths", 0)) and sample_weight is not None:
            sample_weight = np.repeat(sample_weight, options["lengths"])
        if rows.names is not None:
            rows = rows.without([name for name in rows.names if name in beside])
        _require_one_order(X, sample_weight=sample_weight)
        gaps = rows.missing()
        if self._target is None:
            self._require_every_column(rows)
            counted = ~gaps.all(axis=1)
        else:
            counted = ~gaps.any(axis=1)
        weights = counted * (1.0 if sample_weight is None else np.asarray(sample_weight))
        if not weights.any():
            raise DataError("No row can be scored: each has a gap in X or y, or no weight")
        if self.fit_.collapsed:
            return -np.inf
        return float(np.average(np.where(weights > 0, scores, 0), weights=weights))

    def _require_every_column(self, rows: Data) -> None:
        columns = scored_columns(self.model_)
        if rows.names is None or columns is None or len(columns) == len(rows.names):
            return
        known = {*columns, *getattr(self.model_, "latent", ())}
        if others := [name for name in rows.names if name not in known]:
            raise DataError(
                f"The model leaves out the columns {others}, and fewer columns always score "
                "higher. Drop them from X, or add them to the model."
            )

    @_if_model_has("predict")
    def predict(self, X: Any, **options: Any) -> Any:
        """The likeliest component or path of states; for a Regression, the target's mean."""
        return self._ask("predict", X, **options)

    @_if_model_has("predict")
    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Any:
        """`fit`, and then `predict` of the same rows."""
        lengths = {"lengths": options["lengths"]} if "lengths" in options else {}
        return self.fit(X, y, **options)._ask("predict", X, y, **lengths)

    @_if_model_has("predict_proba")
    def predict_proba(self, X: Any, **options: Any) -> Any:
        """Each component's probability in each row."""
        return self._ask("predict_proba", X, **options)
