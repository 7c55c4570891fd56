"""The errors and warnings that a fit can give."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

EXTRAS = {
    "files": "pyarrow openpyxl",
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


class DataError(ValueError):
    """The data cannot be fitted as given: a value outside the support, a bad shape or weight."""


class IncompleteRows(DataError):
    """Rows that are partly missing, where whole ones are needed."""


class NoMLEError(ValueError):
    """The likelihood has no finite maximum."""


class TooLargeError(ValueError):
    """The work needs more memory than `max_memory` allows."""


class ConvergenceWarning(UserWarning):
    """A solver stopped short of an optimum."""


class RedundancyWarning(UserWarning):
    """Different parameters give the same distribution."""


class GroupWarning(UserWarning):
    """Some groups of a batch could not be fitted, and hold NaN."""
