"""The rows of a Bayesian network: a frame with a column for each node."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from expfam._types import Array, Bools
from expfam.data.columns import ArrayData, CodedData, Data, FrameData
from expfam.data.labels import ABSENT, Encoded
from expfam.errors import DataError
from expfam.graphs.directed.dag import Dag, Names
from expfam.graphs.network import NetworkRows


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


def require_inputs(dag: Dag, data: Data, counted: Bools | bool = True) -> None:
    """Raise DataError if any of the counted rows has a Regression's target, but lacks an input."""
    frame = as_frame(data)
    for name in dag.others:
        for parent in dag.inputs(name):
            lacks_input = frame.column_named(parent).missing() & ~frame.column_named(name).missing()
            if lacks_input.any(where=counted):
                raise DataError(
                    f"{parent!r} is missing where its child {name!r} is not. That has no exact "
                    "answer unless the whole network is linear and Gaussian: drop or fill such "
                    "rows."
                )
