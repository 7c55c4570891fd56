"""Models, statistics and fits as versioned JSON. Loading builds only the types named here.

The names and fields below are the stored format. A field may be added, if `_completed` supplies it
for the files that lack it. Any other change needs a new VERSION, and a step in `load`.
"""

from __future__ import annotations

import hashlib
import json
import os
from typing import Any

import numpy as np

from expfam.core.expectation import EMFit, Expected
from expfam.core.fit import Fit
from expfam.core.history import Recorded
from expfam.core.model import Model
from expfam.core.stats import Fault, Layout, Part, Stats
from expfam.custom.landmarks import Landmarked
from expfam.data.axes import Axes, Axis, Coordinate
from expfam.data.chunks import Place
from expfam.data.groups import Groups
from expfam.data.limits import require_memory
from expfam.directed.fitting import Counted
from expfam.errors import DataError
from expfam.io import models
from expfam.io.text import FilePath, read_text, write_text
from expfam.io.values import decode_value, encode_value
from expfam.latent.emissions import Weighed
from expfam.learning.fitting import Outcome, PenaltyPath, UndirectedFit
from expfam.networks.tables import Tables
from expfam.networks.variables import Variables
from expfam.regression.expansion import Expansion
from expfam.summaries.counts import Counts
from expfam.summaries.extremes import Extremes
from expfam.summaries.gaps import Gaps
from expfam.summaries.histogram import Histogram
from expfam.summaries.joint import Joint
from expfam.summaries.scatter import Scatter
from expfam.summaries.totals import Totals

VERSION = 1
MAX_TEXT = 2**30  # characters

_FIT = "model _summary _free method n_iter _outcome"
_FIT_REST = "notes _n_params _has_stderr _is_maximum _history collapsed"
# For each name: the class, the attributes that its constructor takes, and those that are set after.
RECORDS: dict[str, tuple[type, str, str]] = {
    "stats": (Stats, "_layout _part", ""),
    "layout": (Layout, "family width columns shape keyed with_spread max_memory axes", ""),
    "part": (Part, "summary groups fault", ""),
    "fault": (Fault, "position value rule column incomplete", ""),
    "place": (Place, "partition row", ""),
    "groups": (Groups, "keys names", ""),
    "axes": (Axes, "each coords fitted_ndim kept", ""),
    "axis": (Axis, "size name labels levels", ""),
    "coordinate": (Coordinate, "dims values attrs", ""),
    "variables": (Variables, "names labels shape", ""),
    "counts": (Counts, "tally labels counts declared unlisted", ""),
    "extremes": (Extremes, "table", ""),
    "gaps": (Gaps, "kind table by_column", ""),
    "histogram": (Histogram, "tally values weights edges", ""),
    "joint": (Joint, "parts tally", ""),
    "landmarked": (Landmarked, "parts tally landmarks", ""),
    "scatter": (Scatter, "tally centre offset cov", ""),
    "totals": (Totals, "tally sums", ""),
    "tables": (Tables, "tally counts variables scopes declared", ""),
    "expansion": (Expansion, "totals working at", ""),
    "weighed": (Weighed, "sets totals", ""),
    "expected": (Expected, "at statistics tally loglik", "objective covariance"),
    "counted": (Counted, "tally counts fits", ""),
    "outcome": (Outcome, "tally statistics free ridge cov log_weight expected", ""),
    "penalties": (PenaltyPath, "l1 ebic n_edges natural", ""),
    "history": (Recorded, "values parameters", ""),
    "fit": (Fit, _FIT, _FIT_REST),
    "em_fit": (EMFit, _FIT, _FIT_REST),
    "undirected_fit": (UndirectedFit, _FIT, f"{_FIT_REST} pseudo_loglik penalties l1 l2 _eta"),
}
_NAMES = {kind: name for name, (kind, _, _) in RECORDS.items()}


def _encode(value: Any) -> Any:
    if isinstance(value, Model):
        name, fields = "model", models.describe(value)
    elif type(value) in _NAMES:
        name = _NAMES[type(value)]
        fields = {
            key.lstrip("_"): getattr(value, key) for key in " ".join(RECORDS[name][1:]).split()
        }
        if isinstance(value, Groups):
            fields["titles"] = value.titles
        if isinstance(value, Fit) and value._history:
            fields["history"] = Recorded(value.trace, value.path)  # type: ignore[arg-type]
    else:
        return encode_value(value, _encode)
    return {"type": name, **{key: _encode(field) for key, field in fields.items()}}


def _completed(kind: type, fields: dict[str, Any]) -> dict[str, Any]:
    """A record's fields, with those that expfam 0.1.0 did not write."""
    if kind is Layout:
        return {"axes": None, **fields}
    if kind is Groups and "titles" not in fields:
        # It gave these names to keys that had none.
        unnamed = {"group", *(f"group_{j}" for j in range(len(fields["names"])))}
        return fields | {"names": tuple(None if n in unnamed else n for n in fields["names"])}
    if issubclass(kind, Fit) and "collapsed" not in fields:
        floored = ("at the floor.", "has collapsed, and is held.")
        return fields | {"collapsed": any(note.endswith(floored) for note in fields["notes"])}
    return fields


def _decode(value: Any) -> Any:
    if not isinstance(value, dict):
        nested = isinstance(value, list) and not {list, dict}.isdisjoint(map(type, value))
        return list(map(_decode, value)) if nested else value
    fields = {key: _decode(field) for key, field in value.items()}
    if fields["type"] == "model":
        return models.rebuild(**{key: field for key, field in fields.items() if key != "type"})
    if fields["type"] not in RECORDS:
        return decode_value(fields)
    kind, taken, later = RECORDS[fields["type"]]
    fields = _completed(kind, fields)
    record = kind(*(fields[key.lstrip("_")] for key in taken.split()))
    for key in later.split():
        setattr(record, key, fields[key.lstrip("_")])
    return record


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
