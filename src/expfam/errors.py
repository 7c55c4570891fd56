"""The errors and warnings that a fit can give."""

import inspect
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

EXTRAS = {
    "files": "pyarrow openpyxl",
    "formula": "formulaic",
    "graphs": "networkx",
    "pandas": "pandas",
    "plot": "matplotlib",
    "sklearn": "scikit-learn",
    "xarray": "xarray",
}


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("expfam.", "numpy.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def needs(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that has it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"This needs expfam[{extra}]: run pip install {EXTRAS[extra]}") from error


@contextmanager
def resumable(latest: Callable[[], object]) -> Iterator[None]:
    """Let Ctrl-C carry the last complete model out of a fit."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        if (model := latest()) is not None and not hasattr(interrupt, "model"):
            # The exception must stay a plain KeyboardInterrupt, which declares no such attribute.
            interrupt.model = model  # type: ignore[attr-defined]
            interrupt.add_note("The last complete model is this exception's .model, for start=.")
        raise


NOTHING = "There is nothing to fit: every row is missing or has a weight of zero"


class DataError(ValueError):
    """The data cannot be fitted as given: a value outside the support, a bad shape or weight.

    Examples
    --------
    >>> try:
    ...     ef.Gamma().fit([1.0, 2.0, -3.0])
    ... except ef.DataError as error:
    ...     print(error)
    Gamma needs finite numbers above 0, but 1 value is not: -3.0, at index 2. If it stands ...
    """


class IncompleteRows(DataError):
    """Rows that are partly missing, where whole ones are needed."""


class NotANumber(DataError):
    """A value that is no real number, where those are needed. Its `args` are the value alone."""

    def __str__(self) -> str:
        return f"Expected real numbers, but found {self.args[0]!r} ({type(self.args[0]).__name__})"

    def told_by(self, model_name: str, column: Hashable) -> DataError:
        """With the model, the column if it has a name, and a way out."""
        where = "" if column is None else f" in column {column!r}"
        advice = "Convert the values to numbers"
        if isinstance(self.args[0], str):
            advice += ", with NaN for those that are missing. For labels, use Categorical()"
        return DataError(f"{model_name} cannot take these data. {self}{where}. {advice}.")


class WrongShape(DataError):
    """Data whose axes are not those of a model's rows."""


class NoMLEError(ValueError):
    """The likelihood has no finite maximum.

    In a batch, such a group holds NaN instead, and the fit gives a `GroupWarning`.

    Examples
    --------
    The likelihood of equal values grows without limit as the spread shrinks.

    >>> try:
    ...     ef.Gamma().fit([2.0, 2.0, 2.0])
    ... except ef.NoMLEError as error:
    ...     print(error)
    Gamma has no maximum-likelihood estimate of shape: ...
    """


class TooLargeError(ValueError):
    """The work needs more memory than `max_memory` allows.

    It is raised before that memory is allocated, and its message says what to do instead.

    Examples
    --------
    >>> try:
    ...     ef.Normal().fit(np.arange(1000.0), by=np.arange(1000) // 2, max_memory=1000)
    ... except ef.TooLargeError as error:
    ...     print(error)
    The statistics of 500 or more groups would need 62.5 KiB, and the limit is 0.977 KiB. ...
    """


class ConvergenceWarning(UserWarning):
    """A solver stopped short of an optimum.

    The fit holds the point that was reached, and its `status` says why it stopped.

    Examples
    --------
    >>> import warnings
    >>> x = np.random.default_rng(0).normal(size=200)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = ef.Mixture(ef.Normal(), 2).fit(x, solver=ef.EM(max_iter=2), rng=0)
    >>> caught[0].category is ef.ConvergenceWarning
    True
    >>> print(fit.status)
    max_iter
    """


class RedundancyWarning(UserWarning):
    """Different parameters give the same distribution.

    The fitted distribution is unique, but its parameters are one choice among many.

    Examples
    --------
    The second statistic here is twice the first.

    >>> import warnings
    >>> family = ef.Custom(lambda x: x[:, None] * [1, 2], ef.Interval(0, 1))
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = family.fit([0.1, 0.2, 0.6])
    >>> caught[0].category is ef.RedundancyWarning
    True
    """


class GroupWarning(UserWarning):
    """Some groups of a batch could not be fitted, and hold NaN.

    The fit's `status` gives the reason for each group.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = ef.Gamma().fit([1.0, 2.0, 3.0, 3.0], by=["a", "a", "b", "b"])
    >>> caught[0].category is ef.GroupWarning
    True
    >>> fit.status.tolist()
    ['converged', 'no_mle']
    """
