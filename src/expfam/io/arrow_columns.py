"""A column that a file stores with its type, as it was in the frame that was written."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from expfam.data.columns import ArrayData, CodedData, Data, as_data
from expfam.data.labels import (
    ABSENT,
    Encoded,
    as_list,
    from_dictionary,
    narrowed,
    object_array,
    positions,
)
from expfam.errors import DataError, needs

if TYPE_CHECKING:
    import pyarrow as pa

POLARS_ENUM = (b"_PL_ENUM_VALUES2", b"_PL_ENUM_VALUES")


def in_pandas(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """What pandas noted of each column, if it wrote the file."""
    return {own["field_name"]: own for own in (schema.pandas_metadata or {}).get("columns", [])}


def has_pandas_type(field: pa.Field) -> bool:
    """Whether it holds periods or intervals, which pyarrow knows only once pandas has told it."""
    return (field.metadata or {}).get(b"ARROW:extension:name", b"").startswith(b"pandas.")


def register_pandas_types() -> None:
    needs("pyarrow", "files").array(needs("pandas", "pandas").array([], dtype="period[D]"))


def _enum_states(field: pa.Field) -> list[str] | None:
    """Polars lists them as, for each in turn, its length in bytes, a semicolon and its text."""
    metadata = field.metadata or {}
    listing = next((metadata[key] for key in POLARS_ENUM if key in metadata), None)
    if listing is None:
        return None
    states, start = [], 0
    while start < len(listing):
        semicolon = listing.index(b";", start)
        end = semicolon + 1 + int(listing[start:semicolon])
        states.append(listing[semicolon + 1 : end].decode())
        start = end
    return states


def typed_column(values: pa.Array, field: pa.Field, is_categorical: bool, where: str) -> Data:
    """Numbers and labels go straight to NumPy: any other way makes pyarrow import pandas."""
    types, kind = needs("pyarrow", "files").types, values.type
    if types.is_nested(kind):
        raise DataError(
            f"{where}: column {field.name!r} holds {kind}, not one value a row. Leave it out of "
            "columns=, or explode it into rows first."
        )
    if not values.null_count and (types.is_floating(kind) or types.is_integer(kind)):
        return ArrayData(np.from_dlpack(values))
    if getattr(kind, "extension_name", "").startswith("pandas."):
        return as_data(values.to_pandas())
    if not types.is_dictionary(kind):
        return as_data(values)
    if is_categorical and hasattr(kind.value_type, "extension_name"):
        return as_data(values.to_pandas())
    if (states := _enum_states(field)) is None and not is_categorical:
        coded = from_dictionary(values)
        return CodedData(coded, None, None) if coded else as_data(values)
    labels = narrowed(object_array(values.dictionary.to_pylist()))
    coded = Encoded(labels, np.from_dlpack(values.indices.cast("int32").fill_null(ABSENT)))
    if states is not None:
        coded = Encoded(object_array(states), coded.recoded(positions(labels, states)))
    return CodedData(coded, tuple(as_list(coded.labels)), None)


def less_missing(column: Data, missing: Sequence[str] | None) -> Data:
    """With the values that missing= lists taken out: a text as it is, and a number by its value."""
    if not missing:
        return column
    numbers = []
    for text in missing:
        with suppress(ValueError):
            numbers.append(float(text))
    if column.numeric:
        array = column.array()
        # In the column's own precision, so that -99.9 is found among 32-bit floats.
        listed = np.array(numbers, array.values.dtype if array.values.dtype.kind == "f" else float)
        absent = np.isin(array.values, listed)
        return ArrayData(array.values, absent if array.mask is None else absent | array.mask)
    found, listed_labels = column.numbered(), {*missing, *numbers}
    kept = np.array([label not in listed_labels for label in as_list(found.labels)], bool)
    coded = Encoded(found.labels[kept], found.recoded(np.where(kept, np.cumsum(kept) - 1, ABSENT)))
    states = column.categories and tuple(s for s in column.categories if s not in listed_labels)
    return CodedData(coded, states, column.name)
