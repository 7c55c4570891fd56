"""How a network reads its data: what a row is, and which options and statistics it takes."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam.core.stats import Stats
from expfam.data.columns import ArrayData, Data
from expfam.data.containers import as_data
from expfam.data.row_spec import COMPILED_CELLS, RowSpec
from expfam.errors import DataError
from expfam.graphs.variables import Variables

_READING_OPTIONS = frozenset({"sample_weight", "workers", "progress", "max_memory", "by", "axis"})


@dataclass(frozen=True, kw_only=True)
class LabelRows(RowSpec):
    """A row is a vector, any of whose cells may be a label."""

    ndim: int = 1

    def read(self, data: Any) -> Data:
        if isinstance(data, list | tuple) and len(data) and not isinstance(data[0], np.ndarray):
            return ArrayData(np.array(data, dtype=object))  # so that each label keeps its type
        return as_data(data)


@dataclass(frozen=True, kw_only=True)
class NetworkRows(LabelRows):
    """A row has a state, or a gap, for each variable."""

    variables: Variables
    measure: str = "mass"
    block_cells: int = COMPILED_CELLS

    @property
    def wanted(self) -> Sequence[Hashable] | None:
        return None if isinstance(self.variables.names[0], int) else self.variables.names

    def states_in(self, name: Hashable, place: int) -> Sequence[Hashable] | None:
        variable = self.variables.find(name)
        if variable is None and self.wanted is None:
            variable = self.variables.find(place)
        return None if variable is None else self.variables.states_of(variable)

    def aligned(self, data: Data) -> Data:
        return self.variables.aligned(data)


def refuse_batches(options: Mapping[str, object]) -> None:
    """Raise unless these are options on how to read the rows of one group."""
    if unknown := options.keys() - _READING_OPTIONS:
        raise TypeError(f"A network has no option {min(unknown)!r}")
    if options.get("by") is not None or options.get("axis") is not None:
        raise ValueError("A network takes neither by= nor axis=. Fit each group's rows in turn.")


def of_whole_rows(stats: Stats) -> Stats:
    """The statistics, unless their rows had gaps."""
    if stats.n_missing:
        raise DataError("Rows with missing cells have no sufficient statistics: fit the data")
    return stats


def digest(structure: object) -> str:
    """A short name for a structure, by which saved statistics know their network."""
    return hashlib.sha256(repr(structure).encode()).hexdigest()[:8]
