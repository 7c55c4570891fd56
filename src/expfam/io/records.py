"""The saved form of statistics and fits: each record's name, and the key of each of its fields.

The names and keys are format version 1. Only the attributes that they map to may be renamed. A key
may be added, if `completed` supplies it for the files that lack it. Any other change needs a new
version, and a step in `load`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from expfam.core.penalties import PenaltyPath
from expfam.core.stats import Fault, Layout, Part, Stats
from expfam.data.axes import Axes, Axis, Coordinate
from expfam.data.chunks import Place
from expfam.data.groups import Groups
from expfam.families.derived.custom.landmarks import Landmarked
from expfam.families.vector.sparse_fit import SparseFit
from expfam.fitting.expected import EMFit, Expected
from expfam.fitting.partly_known import PartlyKnownFit
from expfam.graphs.directed.summaries import Counted
from expfam.graphs.tables import Tables
from expfam.graphs.undirected.learning.result import UndirectedFit
from expfam.graphs.undirected.outcome import Outcome
from expfam.graphs.variables import Variables
from expfam.latent.emissions import Weighed
from expfam.latent.groups.result import GroupedFit
from expfam.regression.design.expressions import Expression
from expfam.regression.engine.expansion import Expansion
from expfam.regression.least_squares import LeastSquares
from expfam.regression.result import PartlyKnownRegressionFit, RegressionFit
from expfam.results.fit import Fit
from expfam.results.history import Recorded
from expfam.summaries.counts import Counts
from expfam.summaries.derivatives import Derivatives
from expfam.summaries.extremes import Extremes
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.histogram import Histogram
from expfam.summaries.joint import Joint
from expfam.summaries.scatter import Scatter
from expfam.summaries.totals import Totals


@dataclass(frozen=True)
class Record:
    """Both mappings go from a key in the file to an attribute of the class."""

    kind: type
    arguments: Mapping[str, str]  # what the constructor takes, in its order
    attributes: Mapping[str, str] = field(default_factory=dict)  # what is set afterwards


_FIT_ARGUMENTS = {
    "model": "model",
    "summary": "statistics",
    "free": "free",
    "method": "method",
    "n_iter": "n_iter",
    "outcome": "outcome",
}
_FIT_ATTRIBUTES = {
    "notes": "notes",
    "n_params": "counted_params",
    "has_stderr": "has_stderr",
    "is_maximum": "is_maximum",
    "history": "history",
    "collapsed": "collapsed",
    "robust_covariance": "robust_covariance",
    "n_clusters": "n_clusters",
}

RECORDS = {
    "stats": Record(Stats, {"layout": "layout", "part": "part"}),
    "layout": Record(
        Layout,
        {
            "family": "family",
            "width": "width",
            "columns": "columns",
            "shape": "shape",
            "keyed": "keyed",
            "with_spread": "with_spread",
            "max_memory": "max_memory",
            "axes": "axes",
        },
    ),
    "part": Record(Part, {"summary": "summary", "groups": "groups", "fault": "fault"}),
    "fault": Record(
        Fault,
        {
            "position": "position",
            "value": "value",
            "rule": "rule",
            "column": "column",
            "incomplete": "incomplete",
        },
    ),
    "place": Record(Place, {"partition": "partition", "row": "row"}),
    "groups": Record(Groups, {"keys": "keys", "names": "names"}),
    "axes": Record(
        Axes, {"each": "each", "coords": "coords", "fitted_ndim": "fitted_ndim", "kept": "kept"}
    ),
    "axis": Record(Axis, {"size": "size", "name": "name", "labels": "labels", "levels": "levels"}),
    "coordinate": Record(Coordinate, {"dims": "dims", "values": "values", "attrs": "attrs"}),
    "variables": Record(Variables, {"names": "names", "labels": "labels", "shape": "shape"}),
    "counts": Record(
        Counts,
        {
            "tally": "tally",
            "labels": "labels",
            "counts": "counts",
            "declared": "declared",
            "unlisted": "unlisted",
        },
    ),
    "extremes": Record(Extremes, {"table": "table"}),
    "gaps": Record(Gaps, {"kind": "kind", "table": "table", "by_column": "by_column"}),
    "histogram": Record(
        Histogram, {"tally": "tally", "values": "values", "weights": "weights", "edges": "edges"}
    ),
    "joint": Record(Joint, {"parts": "parts", "tally": "tally"}),
    "landmarked": Record(
        Landmarked, {"parts": "parts", "tally": "tally", "landmarks": "landmarks"}
    ),
    "scatter": Record(
        Scatter, {"tally": "tally", "centre": "centre", "offset": "offset", "cov": "cov"}
    ),
    "totals": Record(Totals, {"tally": "tally", "sums": "sums"}),
    "tables": Record(
        Tables,
        {
            "tally": "tally",
            "counts": "counts",
            "variables": "variables",
            "scopes": "scopes",
            "declared": "declared",
        },
    ),
    "derivatives": Record(
        Derivatives,
        {
            "tally": "tally",
            "at": "at",
            "value": "value",
            "gradient": "gradient",
            "hessian": "hessian",
            "outer": "outer",
        },
    ),
    "expansion": Record(LeastSquares, {"totals": "totals", "working": "working", "at": "at"}),
    "regression_sums": Record(
        Expansion,
        {
            "tally": "tally",
            "totals": "totals",
            "gradient": "gradient",
            "matrix": "matrix",
            "diagonal": "diagonal",
            "at": "at",
            "frame": "frame",
            "order": "order",
        },
    ),
    "expression": Record(Expression, {"text": "text", "tree": "tree"}),
    "weighed": Record(Weighed, {"sets": "sets", "totals": "totals"}),
    "expected": Record(
        Expected,
        {"at": "at", "statistics": "statistics", "tally": "tally", "loglik": "loglik"},
        {"objective": "objective", "covariance": "covariance"},
    ),
    "counted": Record(
        Counted,
        {"tally": "tally", "counts": "counts", "fits": "fits", "pooled_loglik": "pooled_loglik"},
    ),
    "outcome": Record(
        Outcome,
        {
            "tally": "tally",
            "statistics": "statistics",
            "free": "free",
            "ridge": "ridge",
            "cov": "cov",
            "log_weight": "log_weight",
            "expected": "expected",
            "annealed": "annealed",
        },
    ),
    "penalties": Record(
        PenaltyPath, {"l1": "l1", "ebic": "ebic", "n_edges": "n_edges", "natural": "natural"}
    ),
    "history": Record(Recorded, {"values": "values", "parameters": "parameters"}),
    "fit": Record(Fit, _FIT_ARGUMENTS, _FIT_ATTRIBUTES),
    "em_fit": Record(EMFit, _FIT_ARGUMENTS, _FIT_ATTRIBUTES),
    "partly_known_fit": Record(PartlyKnownFit, _FIT_ARGUMENTS, _FIT_ATTRIBUTES),
    "regression_fit": Record(RegressionFit, _FIT_ARGUMENTS, _FIT_ATTRIBUTES),
    "partly_known_regression_fit": Record(
        PartlyKnownRegressionFit, _FIT_ARGUMENTS, _FIT_ATTRIBUTES
    ),
    "sparse_fit": Record(
        SparseFit, _FIT_ARGUMENTS, _FIT_ATTRIBUTES | {"l1": "l1", "penalties": "penalties"}
    ),
    "grouped_fit": Record(GroupedFit, {"model": "model", "fits": "fits"}),
    "undirected_fit": Record(
        UndirectedFit,
        _FIT_ARGUMENTS,
        _FIT_ATTRIBUTES
        | {
            "pseudo_loglik": "pseudo_loglik",
            "penalties": "penalties",
            "l1": "l1",
            "l2": "l2",
            "eta": "solver_natural",
        },
    ),
}

# The number that stands for each kind of gap in a file, whatever the kernels call it.
GAP_NUMBERS = {
    Gap.SQUARE: 0,
    Gap.LOG: 1,
    Gap.INVERSE_LOG: 2,
    Gap.LOG_BOTH: 3,
    Gap.RECIPROCAL: 4,
    Gap.LOG_SQUARE: 5,
    Gap.COUNT: 6,
    Gap.CIRCLE: 7,
}
NAMES = {record.kind: name for name, record in RECORDS.items()}


def fields_of(value: object) -> dict[str, object]:
    """What is saved of an object whose class is in `NAMES`."""
    record = RECORDS[NAMES[type(value)]]
    keys = {**record.arguments, **record.attributes}
    fields = {key: getattr(value, attribute) for key, attribute in keys.items()}
    if isinstance(value, Gaps):
        fields["kind"] = GAP_NUMBERS[Gap(value.kind)]
    if isinstance(value, Groups):
        fields["titles"] = value.titles
    if isinstance(value, Fit) and value.trace is not None:
        fields["history"] = Recorded(value.trace, value.path)
    return fields


def rebuild(name: str, fields: dict[str, Any]) -> object:
    """The object that a file's record stands for."""
    record = RECORDS[name]
    fields = completed(record.kind, fields)
    if record.kind is Gaps:
        fields["kind"] = {number: gap for gap, number in GAP_NUMBERS.items()}[fields["kind"]]
    value = record.kind(*(fields[key] for key in record.arguments))
    for key, attribute in record.attributes.items():
        setattr(value, attribute, fields[key])
    return value


def completed(kind: type, fields: dict[str, Any]) -> dict[str, Any]:
    """A record's fields, with those that expfam 0.1.0 did not write."""
    if kind is Layout:
        return {"axes": None, **fields}
    if kind is Counted:
        return {"pooled_loglik": 0, **fields}
    if kind is Outcome:
        return {"annealed": None, **fields}
    if kind is Groups and "titles" not in fields:
        # It gave these names to keys that had none.
        names = fields["names"]
        unnamed = {"group", *(f"group_{j}" for j in range(len(names)))}
        return fields | {"names": tuple(None if name in unnamed else name for name in names)}
    if issubclass(kind, Fit):
        fields = {"robust_covariance": None, "n_clusters": None, **fields}
    if issubclass(kind, Fit) and "notes" in fields and "collapsed" not in fields:
        # Only its notes said so.
        floored = ("at the floor.", "has collapsed, and is held.")
        return fields | {"collapsed": any(note.endswith(floored) for note in fields["notes"])}
    return fields
