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
from expfam.io.values import Json, decode_value, encode_value

VERSION = 1
MAX_TEXT = 2**30  # characters
# What building objects from the wrong fields can raise.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def _encode(value: object) -> Json:
    if isinstance(value, Model):
        name, fields = "model", models.describe(value)
    elif type(value) in records.NAMES:
        name, fields = records.NAMES[type(value)], records.fields_of(value)
    else:
        return encode_value(value, _encode)
    return {"type": name, **{key: _encode(field) for key, field in fields.items()}}


def _decode(value: Json) -> object:
    if isinstance(value, list):
        # The long lists hold only numbers or text, and need no call for each item.
        is_flat = {list, dict}.isdisjoint(map(type, value))
        return value if is_flat else list(map(_decode, value))
    if not isinstance(value, dict):
        return value
    fields: dict[str, Any] = {key: _decode(field) for key, field in value.items()}
    name = fields["type"]
    if name == "model":
        del fields["type"]
        return models.rebuild(**fields)
    if name in records.RECORDS:
        return records.rebuild(name, fields)
    return decode_value(fields)


def _text(content: Json) -> str:
    """In one canonical form, so that the checksum survives a change of layout."""
    return json.dumps(content, allow_nan=False, separators=(",", ":"), sort_keys=True)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def save(obj: object, path: FilePath) -> None:
    """Write a model, statistics or a fit to a JSON file, for `load`.

    Numbers are kept to the bit. A failure leaves any earlier file as it was.

    Parameters
    ----------
    obj : Model, Stats or Fit, or a list or dict of those
        What to write.
    path : path
        It may end in .gz.

    Raises
    ------
    TypeError
        For a model that holds your code: a `Custom`, a `Curved` or your own `Family`.

    Examples
    --------
    >>> ef.save(ef.Poisson().fit([1, 2, 6]), "fit.json")
    >>> ef.load("fit.json").params
    {'rate': 3.0}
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
    """Read what `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : path
        It may end in .gz.

    Returns
    -------
    Model, Stats or Fit, or a list or dict of those

    Raises
    ------
    DataError
        If the file is damaged or edited, or is from a newer version of the format.

    Examples
    --------
    >>> ef.save({"prior": ef.Beta(a=1, b=3)}, "models.json.gz")
    >>> ef.load("models.json.gz")
    {'prior': Beta(a=1.0, b=3.0)}
    """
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
    except DAMAGE as error:
        raise DataError(f"{path} is damaged: {error}") from None
