"""A column that a file stores with its type, as it was in the frame that was written."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from expfam.data.columns import ArrayData, CodedData, Data
from expfam.data.containers import as_data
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

POLARS_ENUM_KEYS = (b"_PL_ENUM_VALUES2", b"_PL_ENUM_VALUES")


class CategoryNote(TypedDict):
    num_categories: int


class PandasNote(TypedDict):
    """The part that is used here of what pandas writes about a column."""

    pandas_type: str
    numpy_type: str
    metadata: CategoryNote  # if the column is categorical


def pandas_notes(schema: pa.Schema) -> dict[str, PandasNote]:
    """What pandas noted of each column, if it wrote the file."""
    return {note["field_name"]: note for note in (schema.pandas_metadata or {}).get("columns", [])}


def has_pandas_type(field: pa.Field) -> bool:
    """Whether it holds periods or intervals, which pyarrow knows only once pandas has told it."""
    extension: bytes = (field.metadata or {}).get(b"ARROW:extension:name", b"")
    return extension.startswith(b"pandas.")


def register_pandas_types() -> None:
    """Have pandas tell pyarrow of its types, which it does when one is first converted."""
    needs("pyarrow", "files").array(needs("pandas", "pandas").array([], dtype="period[D]"))


def _enum_states(field: pa.Field) -> list[str] | None:
    """The states of a Polars Enum; None for any other column.

    Polars lists them as, for each in turn, its length in bytes, a semicolon and its text.
    """
    metadata = field.metadata or {}
    listing = next((metadata[key] for key in POLARS_ENUM_KEYS if key in metadata), None)
    if listing is None:
        return None
    states, start = [], 0
    while start < len(listing):
        semicolon = listing.index(b";", start)
        end = semicolon + 1 + int(listing[start:semicolon])
        states.append(listing[semicolon + 1 : end].decode())
        start = end
    return states


def typed_column(
    values: pa.Array, field: pa.Field, path: Path, is_categorical: bool = False
) -> Data:
    """An Arrow array as a column. `is_categorical` says that it was so in pandas.

    Numbers and labels go straight to NumPy: any other way makes pyarrow import pandas.
    """
    arrow, arrow_type = needs("pyarrow", "files"), values.type
    if arrow.types.is_nested(arrow_type):
        raise DataError(
            f"{path}: column {field.name!r} holds {arrow_type}, not one value a row. Leave it out "
            "of columns=, or explode it into rows first."
        )
    is_number = arrow.types.is_floating(arrow_type) or arrow.types.is_integer(arrow_type)
    if is_number and not values.null_count:
        return ArrayData(np.from_dlpack(values))
    is_extension = isinstance(arrow_type, arrow.BaseExtensionType)
    if is_extension and arrow_type.extension_name.startswith("pandas."):
        return as_data(values.to_pandas())
    if not arrow.types.is_dictionary(arrow_type):
        return as_data(values)
    if is_categorical and isinstance(arrow_type.value_type, arrow.BaseExtensionType):
        return as_data(values.to_pandas())
    return _dictionary_column(values, _enum_states(field), is_categorical)


def _dictionary_column(
    values: pa.DictionaryArray, enum_states: list[str] | None, is_categorical: bool
) -> Data:
    """Only an Enum or a categorical declares its states. Other dictionaries just save space."""
    if enum_states is None and not is_categorical:
        coded = from_dictionary(values)
        return as_data(values) if coded is None else CodedData(coded, None, None)
    labels = narrowed(object_array(values.dictionary.to_pylist()))
    indices = values.indices.cast("int32").fill_null(ABSENT)
    coded = Encoded(labels, np.asarray(np.from_dlpack(indices), np.int32))
    if enum_states is not None:
        coded = Encoded(object_array(enum_states), coded.recoded(positions(labels, enum_states)))
    return CodedData(coded, tuple(as_list(coded.labels)), None)


def without_missing(column: Data, missing: Sequence[str] | None) -> Data:
    """With the values that missing= lists taken out: a text as it is, and a number by its value."""
    if not missing:
        return column
    numbers = []
    for text in missing:
        with suppress(ValueError):
            numbers.append(float(text))
    if column.numeric:
        return _without_numbers(column.array(), numbers)
    return _without_labels(column, {*missing, *numbers})


def _without_numbers(column: ArrayData, numbers: list[float]) -> ArrayData:
    values = column.values
    # In the column's own precision, so that -99.9 is found among 32-bit floats.
    listed = np.array(numbers, values.dtype if values.dtype.kind == "f" else float)
    absent = np.isin(values, listed)
    return ArrayData(values, absent if column.mask is None else absent | column.mask)


def _without_labels(column: Data, listed: set[str | float]) -> CodedData:
    coded = column.numbered()
    kept = np.array([label not in listed for label in as_list(coded.labels)], bool)
    new_codes = np.where(kept, np.cumsum(kept) - 1, ABSENT)
    states = column.categories
    if states is not None:
        states = tuple(state for state in states if state not in listed)
    return CodedData(Encoded(coded.labels[kept], coded.recoded(new_codes)), states, column.name)
