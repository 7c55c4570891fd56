"""Labels, arrays and containers as JSON, exactly. Only the types listed here are ever built."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from math import isfinite
from typing import Any, Literal, NamedTuple, TypeAlias
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from expfam._types import Array
from expfam.errors import needs

Json: TypeAlias = "bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None"
Encoder: TypeAlias = Callable[[object], Json]


class TextType(NamedTuple):
    """A type whose values are saved as one piece of text."""

    kind: type
    read: Callable[[str], object]


TEXT_TYPES = {
    "float": TextType(float, float),  # JSON has no infinity or NaN
    "bytes": TextType(bytes, bytes.fromhex),
    "decimal": TextType(Decimal, Decimal),
    "uuid": TextType(UUID, UUID),
    "date": TextType(datetime.date, datetime.date.fromisoformat),
    "time": TextType(datetime.time, datetime.time.fromisoformat),
}


def encode_value(value: Any, encode: Encoder) -> Json:
    """A user's label, an array or a container as JSON. `encode` is for what the value holds."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and isfinite(value)):
        plain: Json = value
        return plain
    if kind is list:
        return list(map(encode, value))
    if isinstance(value, np.ndarray | np.generic) and not np.ma.isMaskedArray(value):
        name = "array" if isinstance(value, np.ndarray) else "scalar"
        return {"type": name, **_encode_array(np.asarray(value), encode)}
    if kind is dict:
        pairs = [[encode(key), encode(item)] for key, item in value.items()]
        return {"type": "dict", "items": pairs}
    if kind is range:
        return {"type": "range", "items": [value.start, value.stop, value.step]}
    if isinstance(value, tuple | frozenset):
        name = "tuple" if isinstance(value, tuple) else "frozenset"
        return {"type": name, "items": list(map(encode, value))}
    return _encode_label(value, encode)


def _encode_array(array: Array, encode: Encoder) -> dict[str, Json]:
    # The order in memory can change the last bit of a product.
    is_fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    order: Literal["C", "F"] = "F" if is_fortran else "C"
    flat, kind = array.reshape(-1, order=order), array.dtype.kind
    items = (flat.view(np.int64) if kind in "mM" else flat).tolist()
    are_json_already = kind in "iubmMU" or (kind == "f" and np.isfinite(flat).all())
    if not are_json_already:
        items = list(map(encode, items))
    dtype = "object" if kind in "OT" else str(array.dtype)
    return {"dtype": dtype, "shape": list(array.shape), "order": order, "items": items}


def _encode_label(value: Any, encode: Encoder) -> Json:
    """A single value of a type that JSON lacks."""
    kind = type(value)
    # pandas' subclasses of these two may have nanoseconds, which would be lost.
    if isinstance(value, datetime.datetime) and not getattr(value, "nanosecond", 0):
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        return {"type": "datetime", "text": value.isoformat(), "zone": zone}
    if isinstance(value, datetime.timedelta) and not getattr(value, "nanoseconds", 0):
        return {"type": "timedelta", "items": [value.days, value.seconds, value.microseconds]}
    if kind.__name__ == "Interval" and kind.__module__.startswith("pandas"):
        return {"type": "interval", "items": encode([value.left, value.right, value.closed])}
    if kind.__name__ == "Period" and kind.__module__.startswith("pandas"):
        return {"type": "period", "items": [value.ordinal, value.freqstr]}
    for name, text_type in TEXT_TYPES.items():
        if kind is text_type.kind:
            return {"type": name, "text": value.hex() if kind is bytes else str(value)}
    raise TypeError(
        f"Cannot save a {kind.__name__}. save takes models, statistics and fits, whose labels are "
        "numbers, text, dates or tuples of those."
    )


def decode_value(fields: dict[str, Any]) -> object:
    """The value of one JSON object, whose contents are decoded already."""
    name, items = fields["type"], fields.get("items", ())
    if name in TEXT_TYPES:
        return TEXT_TYPES[name].read(fields["text"])
    match name:
        case "array":
            return _decode_array(fields)
        case "scalar":
            return _decode_array(fields)[()]
        case "dict":
            return dict(items)
        case "range":
            return range(*items)
        case "tuple":
            return tuple(items)
        case "frozenset":
            return frozenset(items)
        case "datetime":
            moment = datetime.datetime.fromisoformat(fields["text"])
            return moment.astimezone(ZoneInfo(fields["zone"])) if fields["zone"] else moment
        case "timedelta":
            return datetime.timedelta(*items)
        case "interval":
            return needs("pandas", "pandas").Interval(*items)
        case "period":
            return needs("pandas", "pandas").Period(ordinal=items[0], freq=items[1])
    raise KeyError(name)


def _decode_array(fields: dict[str, Any]) -> Array:
    dtype, items = np.dtype(fields["dtype"]), fields.get("items", ())
    if dtype.kind == "V":
        raise ValueError(f"{dtype} is no type of ours")
    if dtype.itemsize > 4096:
        dtype = np.dtype(dtype.kind)  # as wide as the items, whatever the file claims
    flat = np.fromiter(items, object) if dtype.kind == "O" else np.array(items, dtype)
    array: Array = flat.reshape(fields["shape"], order=fields["order"])
    return array
