"""Results as a data frame, in whichever library is installed."""

from collections.abc import Hashable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, Literal, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from expfam._types import Array
from expfam.data.columns import Data, FrameData
from expfam.data.labels import Encoded
from expfam.data.series import Series
from expfam.errors import DataError, needs

Backend: TypeAlias = Literal["pandas", "polars", "pyarrow"]
Columns: TypeAlias = Sequence[tuple[str, Array | Sequence[object]]]  # each with its heading

BACKENDS: tuple[Backend, ...] = ("pandas", "polars", "pyarrow")


def _backend(backend: str | None) -> Backend:
    """The library that the user asked for, or else the first that is installed."""
    for name in BACKENDS:
        if name == backend or (not backend and find_spec(name)):
            return name
    if backend:
        raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}")
    raise ImportError("A data frame needs pandas, Polars or pyarrow: pip install pandas")


def _values(column: Array | Encoded) -> Array:
    return column.labels[column.codes] if isinstance(column, Encoded) else column


def _series(name: Any, column: Array | Encoded, backend: Any) -> Any:
    """A column in the user's library. Labels that are not numbers become categories."""
    if not isinstance(column, Encoded) or column.labels.dtype != object:
        return nw.new_series(name, _values(column), backend=backend).to_native()
    if backend == "pandas":
        import pandas

        categories = pandas.Index(column.labels, dtype=object, tupleize_cols=False).infer_objects()
        return pandas.Series(pandas.Categorical.from_codes(column.codes, categories), name=name)
    labels = column.labels.tolist()
    dtype = nw.Enum(labels) if backend == "polars" and set(map(type, labels)) == {str} else None
    return nw.new_series(name, labels, dtype, backend=backend)[column.codes].to_native()


def labelled_frame(columns: Mapping[Hashable, Array | Encoded], backend: str | None) -> Any:
    """A frame of arrays and coded labels. Only pandas takes names that are not strings."""
    chosen = _backend(backend)
    named: dict[Any, Any] = {}
    for name, column in columns.items():
        heading = name if chosen == "pandas" else str(name)
        named[heading] = _series(heading, column, chosen)
    if chosen == "pandas" and named:
        return needs("pandas", "pandas").DataFrame(named, copy=False)  # in a third of the time
    return nw.from_dict(named, backend=chosen).to_native()


def _in_type_of(given: Series, read: Data, filled: Any, column: Encoded) -> Any:
    """The filled column in the type of the given one, if that can hold its labels."""
    declared = read.categories
    used = column.labels[np.bincount(column.codes, minlength=len(column.labels)) > 0].tolist()
    if given.dtype == nw.Unknown or (declared is not None and not set(used) <= set(declared)):
        return filled
    native = given.to_native()
    if given.implementation.is_pandas():
        if filled.dtype == "category":
            filled = filled.cat.remove_unused_categories()
        text_in_numbers = given.dtype.is_numeric() and column.labels.dtype == object
        return filled if text_in_numbers else filled.astype(native.dtype)
    return filled.cast(native.dtype if given.implementation.is_polars() else native.type)


def with_gaps_filled(given: Any, data: Data, columns: Mapping[Hashable, Array | Encoded]) -> Any:
    """A copy of the user's data, in their own container, in which these columns have no gaps.

    `data` is what was read from `given`.
    """
    frame = nw.from_native(given, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        assert isinstance(data, FrameData)
        return _filled_frame(frame, data, columns)
    arrays = {name: _values(column) for name, column in columns.items()}
    if isinstance(given, Mapping):
        return {**given, **arrays}
    if isinstance(data, FrameData) or len(arrays) < data.shape[1]:
        raise DataError("impute needs a frame or a dict of columns here")
    mixed = len({values.dtype for values in arrays.values()}) > 1
    return np.stack(list(arrays.values()), axis=1, dtype=object if mixed else None)


def _filled_frame(
    frame: nw.DataFrame[Any], data: FrameData, columns: Mapping[Any, Array | Encoded]
) -> Any:
    """A column that has no gaps is left as it is, and one that the frame lacks is added."""
    backend = frame.implementation.name.lower()
    filled = []
    for name, column in columns.items():
        is_present = name in frame.columns
        if is_present and not data.column_named(name).missing().any():
            continue
        native = _series(name, column, backend)
        if is_present and isinstance(column, Encoded):
            native = _in_type_of(frame.get_column(name), data.column_named(name), native, column)
        if backend == "pandas":
            native.index = frame.to_native().index
        filled.append(nw.from_native(native, series_only=True).alias(name))
    return frame.with_columns(*filled).to_native() if filled else frame.clone().to_native()


def make_frame(keys: Columns, figures: Columns, backend: str | None) -> Any:
    """A table of results. A key whose name is taken, by a figure or a key, gains an underscore."""
    chosen = _backend(backend)
    named: dict[str, Array | Sequence[object]] = {}
    figure_names = {name for name, _ in figures}
    for position, (name, values) in enumerate([*keys, *figures]):
        is_key = position < len(keys)
        while name in named or (is_key and name in figure_names):
            name += "_"
        if isinstance(values, np.ndarray) and values.dtype == object:
            values = values.tolist()
        named[name] = values
    return nw.from_dict(named, backend=chosen).to_native()
