"""Results as a data frame, in whichever library is installed."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from expfam.data.columns import FrameData
from expfam.data.labels import Encoded
from expfam.errors import DataError

BACKENDS = ("pandas", "polars", "pyarrow")

Columns = Sequence[tuple[str, Any]]


def _backend(backend: str | None) -> Any:
    chosen = backend or next((name for name in BACKENDS if find_spec(name)), None)
    if chosen is None:
        raise ImportError("A data frame needs pandas, Polars or pyarrow: pip install pandas")
    if chosen not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}")
    return chosen


def _series(name: Any, column: Any, backend: Any) -> Any:
    """A native series. Labels that are not numbers become categories, in their order."""
    if not isinstance(column, Encoded) or column.labels.dtype != object:
        values = column.labels[column.codes] if isinstance(column, Encoded) else column
        return nw.new_series(name, values, backend=backend).to_native()
    if backend == "pandas":
        import pandas

        categories = pandas.Index(column.labels, dtype=object, tupleize_cols=False).infer_objects()
        return pandas.Series(pandas.Categorical.from_codes(column.codes, categories), name=name)
    labels = column.labels.tolist()
    declared = nw.Enum(labels) if backend == "polars" and set(map(type, labels)) == {str} else None
    return nw.new_series(name, labels, declared, backend=backend)[column.codes].to_native()


def labelled_frame(columns: Mapping[Any, Any], backend: str | None) -> Any:
    """From arrays and coded labels."""
    chosen = _backend(backend)
    keys = columns if chosen == "pandas" else map(str, columns)
    named = {k: _series(k, c, chosen) for k, c in zip(keys, columns.values(), strict=True)}
    return nw.from_dict(named, backend=chosen).to_native()


def _like(filled: Any, given: Any, read: Any, column: Encoded) -> Any:
    """In the type of the given column, if that can hold the labels."""
    known = read.categories
    used = column.labels[np.bincount(column.codes, minlength=len(column.labels)) > 0].tolist()
    if given.dtype == nw.Unknown or (known is not None and not set(used) <= set(known)):
        return filled
    native = given.to_native()
    if given.implementation.is_pandas():
        filled = filled.cat.remove_unused_categories() if filled.dtype == "category" else filled
        text_in_numbers = given.dtype.is_numeric() and column.labels.dtype == object
        return filled if text_in_numbers else filled.astype(native.dtype)
    return filled.cast(native.dtype if given.implementation.is_polars() else native.type)


def with_gaps_filled(given: Any, data: Any, columns: Mapping[Any, Any]) -> Any:
    """A copy of the user's data, in their own container, in which these columns have no gaps."""
    frame = nw.from_native(given, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        plain = {k: c.labels[c.codes] if isinstance(c, Encoded) else c for k, c in columns.items()}
        if isinstance(given, Mapping):
            return {**given, **plain}
        if isinstance(data, FrameData) or len(plain) < data.shape[1]:
            raise DataError("impute needs a frame or a dict of columns here")
        mixed = len({values.dtype for values in plain.values()}) > 1
        return np.stack(list(plain.values()), axis=1, dtype=object if mixed else None)
    backend, filled = frame.implementation.name.lower(), []
    for name, column in columns.items():
        if name in frame.columns and not data.select([name]).missing().any():
            continue
        native = _series(name, column, backend)
        if name in frame.columns and isinstance(column, Encoded):
            native = _like(native, frame.get_column(name), data.select([name]).column(0), column)
        if backend == "pandas":
            native.index = given.index
        filled.append(nw.from_native(native, series_only=True).alias(name))
    return frame.with_columns(*filled).to_native() if filled else frame.clone().to_native()


def make_frame(keys: Columns, figures: Columns, backend: str | None) -> Any:
    """A key whose name is taken, by a figure or another key, gains an underscore."""
    chosen = _backend(backend)
    named: dict[str, Any] = {}
    taken = {name for name, _ in figures}
    for position, (name, values) in enumerate([*keys, *figures]):
        while name in named or (position < len(keys) and name in taken):
            name += "_"
        is_objects = isinstance(values, np.ndarray) and values.dtype == object
        named[name] = values.tolist() if is_objects else values
    return nw.from_dict(named, backend=chosen).to_native()
