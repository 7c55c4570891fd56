"""Labels, arrays and containers as JSON, exactly. Only the types listed here are ever built."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from decimal import Decimal
from math import isfinite
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

Convert = Callable[[Any], Any]

# Types that are one piece of text: how to write it, and how to read it.
TEXTS: dict[str, tuple[type, Convert, Convert]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
}
SEQUENCES = {"tuple": tuple, "frozenset": frozenset}


def _array(array: np.ndarray, encode: Convert) -> dict[str, Any]:
    # The order in memory can change the last bit of a product.
    order: Any = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    flat, kind = array.reshape(-1, order=order), array.dtype.kind
    items = (flat.view(np.int64) if kind in "mM" else flat).tolist()
    if kind not in "iubmMU" and not (kind == "f" and np.isfinite(flat).all()):
        items = list(map(encode, items))
    dtype = "object" if kind in "OT" else str(array.dtype)
    return {"dtype": dtype, "shape": list(array.shape), "order": order, "items": items}


def encode_value(value: Any, encode: Convert) -> Any:
    """`encode` is for what the value holds."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and isfinite(value)):
        return value
    if kind is list:
        return list(map(encode, value))
    if isinstance(value, np.ndarray | np.generic) and not np.ma.isMaskedArray(value):
        return {
            "type": "array" if isinstance(value, np.ndarray) else "scalar",
            **_array(np.asarray(value), encode),
        }
    if kind is dict:
        return {"type": "dict", "items": [[encode(k), encode(v)] for k, v in value.items()]}
    if kind is range:
        return {"type": "range", "items": [value.start, value.stop, value.step]}
    if isinstance(value, datetime.datetime) and not getattr(value, "nanosecond", 0):
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        return {"type": "datetime", "text": value.isoformat(), "zone": zone}
    if isinstance(value, datetime.timedelta) and not getattr(value, "nanoseconds", 0):
        return {"type": "timedelta", "items": [value.days, value.seconds, value.microseconds]}
    if kind.__name__ == "Interval" and kind.__module__.startswith("pandas"):
        return {"type": "interval", "items": encode([value.left, value.right, value.closed])}
    if kind.__name__ == "Period" and kind.__module__.startswith("pandas"):
        return {"type": "period", "items": [value.ordinal, value.freqstr]}
    for name, (own, write, _) in TEXTS.items():
        if kind is own:
            return {"type": name, "text": write(value)}
    for name, own in SEQUENCES.items():
        if isinstance(value, own):
            return {"type": name, "items": list(map(encode, value))}
    raise TypeError(
        f"Cannot save a {kind.__name__}. save takes models, statistics and fits, whose labels are "
        "numbers, text, dates or tuples of those."
    )


def decode_value(fields: dict[str, Any]) -> Any:
    """From one JSON object, whose contents are decoded already."""
    name, items = fields["type"], fields.get("items", ())
    if name in TEXTS:
        return TEXTS[name][2](fields["text"])
    if name in ("array", "scalar"):
        dtype = np.dtype(fields["dtype"])
        if dtype.kind == "V":
            raise ValueError(f"{dtype} is no type of ours")
        if dtype.itemsize > 4096:
            dtype = np.dtype(dtype.kind)  # as wide as the items, whatever the file claims
        flat = np.fromiter(items, object) if dtype.kind == "O" else np.array(items, dtype)
        array = flat.reshape(fields["shape"], order=fields["order"])
        return array if name == "array" else array[()]
    if name == "datetime":
        moment = datetime.datetime.fromisoformat(fields["text"])
        return moment.astimezone(ZoneInfo(fields["zone"])) if fields["zone"] else moment
    if name in ("interval", "period"):
        import pandas

        if name == "period":
            return pandas.Period(ordinal=items[0], freq=items[1])
        return pandas.Interval(*items)
    if name in ("range", "timedelta"):
        return (range if name == "range" else datetime.timedelta)(*items)
    return dict(items) if name == "dict" else SEQUENCES[name](items)
