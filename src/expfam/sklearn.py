"""Any model as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from expfam._types import Array, Bools, Floats, Seed
from expfam.comparison.comparable import latent_nodes, scored_columns, target_of
from expfam.core.composite import Composite
from expfam.core.model import Model
from expfam.data.columns import ArrayData, Data, FrameData
from expfam.data.containers import as_data
from expfam.data.indexed import BY_POSITION, is_pandas
from expfam.data.labels import as_list, positions, sort_order
from expfam.data.sequences import edges_of
from expfam.data.weights import Weights
from expfam.errors import DataError, NoMLEError, needs
from expfam.families.base import BaseFamily
from expfam.families.derived.independent import Independent
from expfam.families.discrete.bernoulli import Bernoulli
from expfam.families.discrete.categorical import Categorical
from expfam.fitting.estimable import Estimable
from expfam.graphs.network import Network
from expfam.latent.gated.classes import GatedClasses
from expfam.latent.hmm import HMM
from expfam.latent.mixture import Mixture
from expfam.regression.predicted import Predicted
from expfam.regression.regression import Regression
from expfam.results.fit import Fit

if not TYPE_CHECKING:
    needs("sklearn", "sklearn")  # whose error says what to install

from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import ClassifierTags, RegressorTags, metaestimators, multiclass, validation

if TYPE_CHECKING:
    from sklearn.utils import Tags

Method = TypeVar("Method")


def _only_if(*tests: Callable[[Model], bool]) -> Callable[[Method], Method]:
    """Hide a method unless the model passes a test, since scikit-learn asks by `hasattr`."""
    decorator: Callable[[Method], Method] = metaestimators.available_if(
        lambda estimator: any(test(estimator.model) for test in tests)
    )
    return decorator


def _is_classifier(model: Model) -> bool:
    return isinstance(model, Regression) and isinstance(
        model.specification.family, Bernoulli | Categorical
    )


def _is_regressor(model: Model) -> bool:
    return isinstance(model, Predicted) and not _is_classifier(model)


def _has_states(model: Model) -> bool:
    return isinstance(model, Mixture | HMM | GatedClasses)


def _may_have_labels(model: Model) -> bool:
    if isinstance(model, Network):
        return True
    if target_of(model) is not None:
        return bool(model.state_sets())
    if isinstance(model, Composite):
        return any(part.row_spec.has_labels for part in model.named_parts.values())
    return model.row_spec.has_labels


def _in_every_column(model: Estimable, columns: Sequence[Hashable]) -> Estimable:
    """A model of single values as one of rows whose columns are independent, given any state."""

    def repeated(part: BaseFamily) -> Independent:
        if isinstance(columns, range):
            return Independent([part] * len(columns))
        return Independent(dict.fromkeys(columns, part))

    if isinstance(model, BaseFamily):  # as a zero-inflated density is, having no hidden state
        return repeated(model)
    assert isinstance(model, Mixture | HMM)
    structure = model.structure()
    structure["emissions" if isinstance(model, HMM) else "components"] = [
        _in_every_column(component, columns) for component in model.components
    ]
    if model.covariance == "diag":  # as independent columns have already
        structure["covariance"] = "full"
    probabilities = {name: getattr(model, name) for name in type(model).domains}
    kind: Callable[..., Estimable] = HMM if isinstance(model, HMM) else Mixture
    return kind(**structure, **probabilities)


def _require_same_index(X: Any, name: str, value: Any) -> None:
    """scikit-learn pairs rows by position and pandas by label, so the two must agree."""
    if is_pandas(X) and is_pandas(value) and not X.index.equals(value.index):
        raise DataError(
            f"The index of {name} differs from that of X. To pair them by label, pass "
            f"{name}.loc[X.index]. {BY_POSITION}."
        )


def _require_plain_target(model: Model) -> None:
    """scikit-learn would compare y itself with predictions of a function of it."""
    if isinstance(model, Predicted) and (spec := model.row_spec).response != spec.target:
        raise ValueError(
            f"An Estimator's target must be y itself, not {spec.response}. Use a link or a family "
            "such as LogNormal, or scikit-learn's TransformedTargetRegressor."
        )


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _frequencies(sample_weight: Any, count: int) -> Floats:
    """So many weights, checked as `fit` checks them."""
    if sample_weight is None:
        return np.ones(count)
    return Weights(sample_weight, (count,), (0,)).read((slice(None),)).floats()


def _as_frame(rows: Data, names: Sequence[Hashable]) -> FrameData:
    return FrameData(names, [rows.column(j) for j in range(len(names))])


def _shaped_for(model: Model, rows: Data) -> Data:
    """X has two axes, even for a model of single values."""
    return rows if model.row_spec.ndim else rows.column(0)


class Estimator(DensityMixin, BaseEstimator):  # type: ignore[misc]  # scikit-learn has no types
    """Any model as a scikit-learn estimator, for pipelines and searches.

    A model of single values applies to each column of X on its own. `y` is the target of a
    Regression, and is otherwise ignored. A Regression of a Bernoulli or a Categorical is a
    classifier, and any other is a regressor.

    Parameters
    ----------
    model : Model
        Any model with something left to estimate.
    options : dict, optional
        They go to the model's `fit`.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The seed of the fit.

    Attributes
    ----------
    model_ : Model
        The fitted model, after `fit`.
    fit_ : Fit
        The whole result.
    classes_ : array
        The labels of a classifier, in order.

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> from expfam.sklearn import Estimator
    >>> X = ef.LogNormal(meanlog=0, sdlog=1).sample(100, rng=0)[:, None]
    >>> models = [ef.Normal(), ef.LogNormal()]
    >>> GridSearchCV(Estimator(models[0]), {"model": models}).fit(X).best_params_
    {'model': LogNormal()}
    """

    model_: Model
    fit_: Fit
    classes_: Array
    _fitted_columns: tuple[Hashable, ...] | None = None  # of the fitted frame, for later arrays
    _option_columns: Sequence[Hashable] = ()  # those that options such as sample_weight= named

    def __init__(
        self,
        model: Estimable,
        *,
        options: dict[str, Any] | None = None,
        random_state: Seed | np.random.RandomState = None,
    ) -> None:
        self.model = model
        self.options = options
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        if _is_classifier(self.model):
            is_binary = not self.model.row_spec.of_ordered_value.has_labels
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=not is_binary)
        elif _is_regressor(self.model):
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        tags.target_tags.required = target_of(self.model) is not None
        return tags

    # X and y as rows

    def _rows(self, X: Any, y: Any, fitting: bool = False) -> Data:
        """X, and y as one more column if the model has a target."""
        target = target_of(self.model)
        if not fitting:
            validation.check_is_fitted(self)
        if target is not None:
            _require_same_index(X, "y", y)
        rows = self._validated(X, fitting)
        if fitting:
            self._fitted_columns = rows.names
        elif rows.names is None and self._fitted_columns is not None:
            rows = _as_frame(rows, self._fitted_columns)
        if target is None:
            return rows
        names = rows.names or self._input_names(target, rows.shape[1])
        columns = {name: rows.column(j) for j, name in enumerate(names)}
        if y is not None:
            columns[target] = as_data(validation.column_or_1d(y, warn=True))
        if _is_classifier(self.model) and target in columns:
            columns[target] = self._as_classes(columns[target], fitting)
        return FrameData(list(columns), list(columns.values()))

    def _as_classes(self, y: Data, fitting: bool) -> Data:
        """A classifier's target as its model takes it: for a Bernoulli, 1 for the second class."""
        labels, codes = y.labels()
        if fitting:
            self.classes_ = labels[sort_order(labels)]
        if self.model.row_spec.of_ordered_value.has_labels:
            return y
        if fitting and len(labels) > 2:
            multiclass.check_classification_targets(labels)
            raise DataError(
                f"Only binary classification is supported by a Bernoulli, but y has {len(labels)} "
                "classes. Use Categorical()."
            )
        if fitting and len(labels) < 2:
            raise NoMLEError("A classifier needs two classes, but y has only one class")
        # An unknown label is neither 0 nor 1, and a gap stays one.
        places = positions(as_list(labels), as_list(self.classes_))
        return ArrayData(np.append(places, np.nan)[codes])

    def _validated(self, X: Any, fitting: bool) -> Data:
        """X after scikit-learn's checks. A frame's columns keep their names and their types."""
        if hasattr(X, "columns"):
            validation.validate_data(self, X, reset=fitting, skip_check_array=True)
            model_has_names = self.model.row_spec.wanted is not None
            if model_has_names or all(isinstance(name, str) for name in X.columns):
                return as_data(X)
            return as_data(X).array()
        dtype = None if _may_have_labels(self.model) else "numeric"
        return as_data(
            validation.validate_data(
                self, X, reset=fitting, dtype=dtype, ensure_all_finite="allow-nan"
            )
        )

    def _input_names(self, target: Hashable, width: int) -> Sequence[Hashable]:
        """An array's columns are a Regression's in their order, unless it picks them by number."""
        names = [name for name in self.model.column_names or () if name != target]
        numbered = all(isinstance(name, int) for name in names)
        return range(width) if numbered or len(names) != width else names

    # Fitting

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        event: Any = None,
        upper: Any = None,
        entry: Any = None,
        lengths: Any = None,
        **options: Any,
    ) -> Self:
        """Fit the model to the rows of X.

        Parameters
        ----------
        X : array or frame
            It has two dimensions, and may hold NaN.
        y : array, optional
            The target of a Regression.
        sample_weight, event, upper, entry, lengths, **options
            Those of the model's `fit`. The named ones can be routed as metadata.

        Returns
        -------
        Estimator
            This one.

        Examples
        --------
        >>> from expfam.sklearn import Estimator
        >>> Estimator(ef.Poisson()).fit([[1, 10], [3, 20]]).model_
        Independent([Poisson(rate=2.0), Poisson(rate=15.0)])
        """
        if not isinstance(self.model, Estimable):
            raise TypeError(f"model must be a model such as Normal(), not {self.model!r}")
        _require_plain_target(self.model)
        rows, model = self._rows(X, y, fitting=True), self.model
        beside = {"sample_weight": sample_weight, "event": event, "upper": upper, "entry": entry}
        for name, value in () if model.row_spec.in_sequences else beside.items():
            _require_same_index(X, name, value)
        options |= _given(**beside, lengths=lengths)
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        options = {"rng": seed, **(self.options or {}), **options}
        by_row = [options.get(name) for name in ("sample_weight", "lengths", "labels")]
        self._option_columns = [value for value in by_row if isinstance(value, str)]
        if not model.row_spec.ndim and rows.shape[1] > 1:
            names = [name for name in rows.names or () if name not in self._option_columns]
            model = _in_every_column(model, names or range(rows.shape[1]))
        try:
            self.fit_ = model.fit(_shaped_for(model, rows), **options)
        except NoMLEError as error:
            # scikit-learn's checks look for these words in the refusal of a single row.
            raise NoMLEError(f"{error} (n_samples={rows.shape[0]})") from None
        self.model_ = self.fit_.model
        return self

    def _fitted_rows(self, X: Any, y: Any = None) -> Data:
        """X and y as the fitted model takes them."""
        rows = self._rows(X, y)
        return _shaped_for(self.model_, rows)

    # Scores

    def score_samples(self, X: Any, y: Any = None, **options: Any) -> Floats:
        """The log density of each row.

        Parameters
        ----------
        X, y
            As in `fit`.
        **options
            Those of the model's `logpdf`, such as `lengths`.

        Returns
        -------
        array

        Examples
        --------
        >>> from expfam.sklearn import Estimator
        >>> Estimator(ef.Exponential()).fit([[0.5], [1.5]]).score_samples([[1], [3]])
        array([-1., -3.])
        """
        rows = self._fitted_rows(X, y)
        scores: Floats = self.model_.logpdf(rows, **options)
        return scores

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        event: Any = None,
        upper: Any = None,
        entry: Any = None,
        **options: Any,
    ) -> float:
        """The mean log density, of the same rows and columns whatever the model. Higher is better.

        A regression is scored on the rows that have all of X and y. Any other model must cover
        every column of X. A collapsed fit scores -inf.

        Parameters
        ----------
        X, y, event, upper, entry, **options
            As in `score_samples`.
        sample_weight : array or column name, optional
            The frequency of each row; or of each sequence, where `lengths` is a list.

        Returns
        -------
        float

        Examples
        --------
        >>> from expfam.sklearn import Estimator
        >>> Estimator(ef.Exponential()).fit([[0.5], [1.5]]).score([[1], [3]])
        -2.0
        """
        options |= _given(event=event, upper=upper, entry=entry)
        scores, rows = self.score_samples(X, y, **options), self._rows(X, y)
        option_columns = list(self._option_columns)
        if isinstance(sample_weight, str):
            if not isinstance(rows, FrameData):
                raise DataError(f"sample_weight={sample_weight!r} needs X to be a frame")
            option_columns.append(sample_weight)
            sample_weight = rows.column_named(sample_weight).floats()
            frequencies = _frequencies(sample_weight, rows.shape[0])
        elif sample_weight is not None and np.ndim(lengths := options.get("lengths", 0)):
            counts = np.diff(edges_of(lengths, rows.shape[0]))
            frequencies = np.repeat(_frequencies(sample_weight, len(counts)), counts)
        else:
            _require_same_index(X, "sample_weight", sample_weight)
            frequencies = _frequencies(sample_weight, rows.shape[0])
        if isinstance(rows, FrameData):
            rows = rows.without([name for name in rows.names if name in option_columns])
        weights = self._scored_rows(rows) * frequencies
        if not weights.any():
            raise DataError("No row can be scored: each has a gap in X or y, or no weight")
        if np.any(self.fit_.collapsed):
            return -np.inf
        weights /= weights.max()  # or their sum might overflow
        return float(np.where(weights > 0, scores, 0) @ (weights / weights.sum()))

    def _scored_rows(self, rows: Data) -> Bools:
        """Which rows count. It depends on the data alone, so that all models meet the same."""
        gaps = rows.missing()
        if target_of(self.model) is not None:
            return np.asarray(~gaps.any(axis=1))
        self._require_every_column(rows)
        return np.asarray(~gaps.all(axis=1))

    def _require_every_column(self, rows: Data) -> None:
        columns = scored_columns(self.model_)
        if rows.names is None or columns is None or len(columns) == len(rows.names):
            return
        known = {*columns, *latent_nodes(self.model_)}
        if others := [name for name in rows.names if name not in known]:
            raise DataError(
                f"The model leaves out the columns {others}, and fewer columns always score "
                "higher. Drop them from X, or add them to the model."
            )

    # Predictions

    @_only_if(_has_states, _is_classifier, _is_regressor)
    def predict(self, X: Any, *, y: Any = None, **options: Any) -> Any:
        """The likeliest component or path of states; a classifier's label; a regressor's mean.

        Parameters
        ----------
        X
            As in `fit`.
        y : array, optional
            A mixture of regressions needs it to tell its components apart.
        **options
            Those of the model's `predict`, such as `lengths`.

        Returns
        -------
        array

        Examples
        --------
        >>> from expfam.sklearn import Estimator
        >>> line = Estimator(ef.Regression(ef.Normal(), "y", ["x"]))
        >>> line.fit([[0], [1], [2], [3]], [1, 2, 6, 7]).predict([[4]]).round(1)
        array([9.5])
        """
        rows = self._fitted_rows(X, y)
        if _is_classifier(self.model_):
            probabilities = self.predict_proba(X, **options)
            if np.isnan(probabilities).any():
                raise DataError("A row with a gap in X has no class. Fill the gaps first.")
            return self.classes_[probabilities.argmax(axis=1)]
        if isinstance(self.model_, Regression):
            return self.model_.predict(rows, **options)
        if isinstance(self.model_, Predicted):
            return self.model_.predict_rows(rows)
        return self._hidden_model().predict(rows, **options)

    @_only_if(_has_states, _is_classifier, _is_regressor)
    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Any:
        """`fit`, and then `predict` of the same rows.

        Parameters
        ----------
        X, y, **options
            As in `fit`.

        Returns
        -------
        array

        Examples
        --------
        >>> from expfam.sklearn import Estimator
        >>> clusters = Estimator(ef.Mixture(ef.Poisson(), 2), random_state=0)
        >>> clusters.fit_predict([[0], [1], [2], [30], [31]])
        array([0, 0, 0, 1, 1])
        """
        lengths = {"lengths": options["lengths"]} if "lengths" in options else {}
        return self.fit(X, y, **options).predict(X, y=y, **lengths)

    @_only_if(_has_states, _is_classifier)
    def predict_proba(self, X: Any, *, y: Any = None, **options: Any) -> Floats:
        """Each component's probability in each row, or each class's.

        Parameters
        ----------
        X, y, **options
            As in `predict`.

        Returns
        -------
        array
            With a column for each component, or for each of `classes_`.

        Examples
        --------
        >>> from expfam.sklearn import Estimator
        >>> clusters = Estimator(ef.Mixture(ef.Poisson(), 2), random_state=0)
        >>> clusters.fit([[0], [1], [2], [30], [31]]).predict_proba([[1], [25]]).round(3)
        array([[1., 0.],
               [0., 1.]])
        """
        rows = self._fitted_rows(X, y)
        if not isinstance(self.model_, Regression):
            return np.asarray(self._hidden_model().predict_proba(rows, **options))
        means: Floats = self.model_.predict(rows, **options)
        if (states := self.model_.specification.states) is None:
            return np.column_stack([1 - means, means])
        return means[:, positions(as_list(self.classes_), states)]

    def _hidden_model(self) -> Mixture | HMM | GatedClasses:
        if not isinstance(self.model_, Mixture | HMM | GatedClasses):
            raise TypeError(
                "The mixture was fitted to each column alone, so a row has no one component. Fit "
                "and predict one column at a time."
            )
        return self.model_
