"""Models, statistics and fits as versioned JSON. Loading builds only the types that are listed."""

from __future__ import annotations

import hashlib
import json
import os
from typing import Any

import numpy as np

from expfam.core.model import Model
from expfam.data.limits import require_memory
from expfam.errors import DataError
from expfam.io import models, records
from expfam.io.text import FilePath, read_text, write_text
from expfam.io.values import decode_value, encode_value

VERSION = 1
MAX_TEXT = 2**30  # characters


def _encode(value: Any) -> Any:
    if isinstance(value, Model):
        name, fields = "model", models.describe(value)
    elif type(value) in records.NAMES:
        name, fields = records.NAMES[type(value)], records.fields_of(value)
    else:
        return encode_value(value, _encode)
    return {"type": name, **{key: _encode(field) for key, field in fields.items()}}


def _decode(value: Any) -> Any:
    if not isinstance(value, dict):
        nested = isinstance(value, list) and not {list, dict}.isdisjoint(map(type, value))
        return list(map(_decode, value)) if nested else value
    fields = {key: _decode(field) for key, field in value.items()}
    if fields["type"] == "model":
        return models.rebuild(**{key: field for key, field in fields.items() if key != "type"})
    if fields["type"] in records.RECORDS:
        return records.rebuild(fields["type"], fields)
    return decode_value(fields)


def _text(content: Any) -> str:
    return json.dumps(content, allow_nan=False, separators=(",", ":"), sort_keys=True)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def save(obj: Any, path: FilePath) -> None:
    """Write a model, statistics or a fit, or a list or dict of those. The path may end in .gz.

    Numbers are kept to the bit. A failure leaves any earlier file as it was.
    """
    if isinstance(obj, str | os.PathLike):
        raise TypeError("save takes the object, and then the path")
    with np.errstate(all="ignore"):
        text = _text(_encode(obj))
    require_memory(
        len(text) + 200, MAX_TEXT, "This file", "Save fit.model, or fewer groups at a time."
    )
    head = f'"format":"expfam","version":{VERSION},"sha256":"{_digest(text)}"'
    write_text(path, f'{{{head},"content":{text}}}\n')


def load(path: FilePath) -> Any:
    """What `save` wrote. No code in the file is run."""
    text = read_text(path, MAX_TEXT)
    try:
        file = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is damaged, or is not from expfam.save: {error}") from None
    if not isinstance(file, dict) or file.get("format") != "expfam":
        raise DataError(f"{path} is not from expfam.save")
    if isinstance(version := file.get("version"), int) and version > VERSION:
        raise DataError(
            f"{path} has format version {version}, and this expfam reads up to {VERSION}. Upgrade "
            "it."
        )
    try:
        if version != VERSION or _digest(_text(file["content"])) != file["sha256"]:
            raise ValueError("its content does not match its checksum")
        with np.errstate(all="ignore"):
            return _decode(file["content"])
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise DataError(f"{path} is damaged: {error}") from None
