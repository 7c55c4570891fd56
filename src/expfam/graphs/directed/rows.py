"""The rows of a Bayesian network: a frame with a column for each node."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam._types import Array
from expfam.data.columns import ArrayData, CodedData, Data, FrameData
from expfam.data.containers import as_data
from expfam.data.labels import ABSENT, Encoded
from expfam.errors import DataError
from expfam.families.discrete.point_mass import PointMass
from expfam.graphs.directed.dag import Dag, Names
from expfam.graphs.reading import NetworkRows


@dataclass(frozen=True, kw_only=True)
class BayesRows(NetworkRows):
    """A row has a value, or a gap, for each node."""

    nodes: Names
    latent: Names

    @property
    def wanted(self) -> Sequence[Hashable]:
        return [name for name in self.nodes if name not in self.latent]

    def aligned(self, data: Data) -> FrameData:
        """A column for each node. Latent ones hold only gaps."""
        frame, observed = self._named(data), self.wanted
        columns = {}
        if observed:
            columns = dict(zip(observed, frame.select(observed).columns, strict=True))
        absent: Array = np.broadcast_to(np.int8(ABSENT), frame.shape[0])
        gaps = CodedData(Encoded(np.zeros(0), absent), None, None)
        return FrameData(self.nodes, [columns.get(name, gaps) for name in self.nodes])

    def _named(self, data: Data) -> FrameData:
        """An array has its columns in the order of the nodes, unless those are column numbers."""
        if isinstance(data, FrameData):
            return data
        observed = self.wanted
        if len(data.shape) != 2 or data.shape[1] not in (len(observed), len(self.nodes)):
            raise DataError(
                f"Expected a frame, or a column for each of {len(observed)} nodes; not shape "
                f"{data.shape}"
            )
        numbers = range(data.shape[1])
        names = observed if len(numbers) == len(observed) else self.nodes
        if set(names) == set(numbers):
            names = numbers
        return FrameData(names, [data.column(j) for j in numbers])


def as_frame(data: Data) -> FrameData:
    """Rows that `BayesRows` has aligned."""
    assert isinstance(data, FrameData)
    return data


def labelled_columns(dag: Dag, data: Data) -> FrameData:
    """A column for each variable of the factor graph."""
    if dag.labelled:
        return as_frame(data).select(dag.labelled)
    placeholder = Encoded(np.zeros(1, int), np.zeros(data.shape[0], np.int8))
    return FrameData([None], [CodedData(placeholder, None, None)])


def own_columns(dag: Dag, name: Hashable, data: Data) -> Data:
    """What a node's family reads."""
    frame, family = as_frame(data), dag.families[name]
    if family.column_names is None:
        return frame.column_named(name)
    own = frame.select(family.column_names)
    if own.numeric:
        return own
    # A parent is a factor only if the regression lists its levels.
    columns = [
        column
        if family.row_spec.states_in(parent, 0)
        else ArrayData(own.select([parent]).numbers()[:, 0])
        for parent, column in zip(own.names, own.columns, strict=True)
    ]
    return FrameData(own.names, columns)


def evidence_row(dag: Dag, evidence: Mapping[Hashable, Any]) -> Data:
    """One row, with a gap wherever the evidence is not a single value."""
    single = {name: value for name, value in evidence.items() if not _has_entries(value)}
    # A list of states, or anything like one, is for the variables to read or to refuse.
    if (evidence.keys() - single.keys()).intersection(dag.others):
        raise DataError("Evidence on a node that is not Categorical must be one number")
    return as_data({name: [single.get(name)] for name in dag.names})


def _has_entries(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "shape", None) == ()
    return isinstance(value, Sized) and not is_scalar


def with_constants(dag: Dag, data: Data) -> Data:
    """With its value in the gaps of each node that `do` has set, which its children may need."""
    frame, filled = as_frame(data), {}
    for name in dag.others:
        family = dag.families[name]
        if type(family) is PointMass and not dag.keys[name] and not family.free_parameters():
            values = frame.select([name]).floats()[:, 0]
            filled[name] = ArrayData(np.where(np.isnan(values), family.value, values))
    if not filled:
        return frame
    columns = dict(zip(frame.names, frame.columns, strict=True)) | filled
    return FrameData(frame.names, list(columns.values()))
