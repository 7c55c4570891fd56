"""The rows from which a graph is learned, in memory, with each column as labels or as numbers."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from expfam._types import Array, Bools, Floats
from expfam.core.reading import Reader
from expfam.data.block import Block
from expfam.data.columns import ArrayData, CodedData, Data, FrameData, joined
from expfam.data.labels import ABSENT, Encoded, narrowed, no_column, object_array, shortened
from expfam.data.limits import require_memory
from expfam.data.row_spec import NUMBERS_OR_LABELS
from expfam.errors import NOTHING, DataError, NoMLEError
from expfam.families.continuous.normal import Normal
from expfam.families.discrete.categorical import Categorical
from expfam.graphs.inference.graph import States
from expfam.graphs.reading import LabelRows
from expfam.graphs.tables import discover
from expfam.graphs.variables import UNKNOWN, Labels, Variables, declared_states

MOST_WHOLE_STATES = 20  # distinct whole numbers in a column, past which they are not labels
MOST_STATES = 2**16 - 1
MOST_CELLS = 2**22  # in the table of one family
# A column of labels gets a note if it has many, or more than a few with few rows for each.
FEW_STATES, MANY_STATES, ROWS_PER_STATE = 5, 100, 10
CELL_BYTES = 24  # that a cell takes in all its copies


@dataclass(frozen=True)
class Table:
    """A column holds codes, with ABSENT for a gap, or else floats, with NaN."""

    names: tuple[Hashable, ...]
    states: list[Labels | None]  # None for a column of numbers
    columns: list[Array]
    weights: Floats | None
    unit: float = 1  # by which every row's weight is multiplied
    notes: tuple[str, ...] = ()

    @property
    def n_rows(self) -> int:
        return len(self.columns[0])

    @cached_property
    def n(self) -> float:
        """The total weight."""
        return self.unit * (self.n_rows if self.weights is None else float(self.weights.sum()))

    @property
    def row_weights(self) -> Floats | None:
        """As `fit` takes them."""
        if self.unit == 1:
            return self.weights
        return self.unit * (np.ones(self.n_rows) if self.weights is None else self.weights)

    @cached_property
    def is_labelled(self) -> Bools:
        return np.array([states is not None for states in self.states])

    @cached_property
    def has_gaps(self) -> Bools:
        """For each column."""
        pairs = zip(self.columns, self.is_labelled, strict=True)
        return np.array([c.min() < 0 if labelled else np.isnan(c).any() for c, labelled in pairs])

    def frame(self) -> FrameData:
        """The rows as a network reads them."""
        columns = [
            ArrayData(column)
            if states is None
            else CodedData(Encoded(narrowed(object_array(states)), column), states, name)
            for name, states, column in zip(self.names, self.states, self.columns, strict=True)
        ]
        return FrameData(self.names, columns)

    def part(self, places: Sequence[int], is_kept: Bools) -> Table:
        """Some columns of some rows."""
        return replace(
            self,
            names=tuple(self.names[place] for place in places),
            states=[self.states[place] for place in places],
            columns=[self.columns[place][is_kept] for place in places],
            weights=None if self.weights is None else self.weights[is_kept],
        )

    def repeated(self, times: int) -> Table:
        """Copies of the rows, which share the weight of each."""
        weights = None if self.weights is None else np.tile(self.weights, times)
        columns = [np.tile(column, times) for column in self.columns]
        return replace(self, columns=columns, weights=weights, unit=self.unit / times)


@dataclass(frozen=True, kw_only=True)
class _AnyRows(LabelRows):
    """Every column is read, as what it was declared to be or else as what its cells show."""

    declared: Mapping[Hashable, Sequence[Hashable] | None]  # as `states_in` gives them
    block_cells: int = 2**40

    def states_in(self, name: Hashable, place: int) -> Sequence[Hashable] | None:
        return self.declared.get(name, NUMBERS_OR_LABELS)


def read_table(data: Any, nodes: Any, states: Any, reading: Mapping[str, Any]) -> Table:
    """One pass over the user's data. Rows with no weight, or with no cell at all, are left out."""
    declared = _declared(nodes, states)
    reader = Reader(_AnyRows(declared=declared), data, **reading)
    block = _in_one_block(reader)
    width = block.data.shape[1]
    names = reader.names or tuple(range(width))
    if unknown := declared.keys() - set(names):
        raise no_column(unknown.pop(), names)
    columns = [block.data.column(place) for place in range(width)]
    found = [
        _read_column(name, block.holding(column), declared.get(name, NUMBERS_OR_LABELS))
        for name, column in zip(names, columns, strict=True)
    ]
    weights = None if block.weights is None else block.row_weights()
    table = Table(names, [each for each, _ in found], [each for _, each in found], weights)
    table = _counted_rows(table)
    return replace(table, notes=_doubtful_kinds(table, declared))


def _doubtful_kinds(table: Table, declared: Container[Hashable]) -> tuple[str, ...]:
    """Notes on the columns that may have been taken for the wrong kind."""
    whole, thin = [], []
    for name, states, values in zip(table.names, table.states, table.columns, strict=True):
        if name in declared:
            continue
        if states is None:
            if not np.any(values % 1 > 0):
                whole.append(name)
        elif len(states) > max(FEW_STATES, min(MANY_STATES, table.n / ROWS_PER_STATE)):
            thin.append(name)
    notes = []
    if whole:
        notes.append(
            f"The whole numbers of {shortened(whole)} are taken as Normal, since each has over "
            f"{MOST_WHOLE_STATES} values. Say otherwise in nodes=."
        )
    if thin:
        notes.append(
            f"{shortened(thin)} are taken as labels, and have so many that an edge can seldom pay. "
            "If they are amounts or dates, make them numbers and name them in nodes= as Normal()."
        )
    return tuple(notes)


def _declared(nodes: Any, states: Any) -> dict[Hashable, Labels | None]:
    """The states of each column that the user described; () to find them, and None for numbers."""
    if not all(given is None or isinstance(given, Mapping) for given in (nodes, states)):
        raise TypeError("nodes and states must each map some columns to what they hold")
    declared: dict[Hashable, Labels | None] = {}
    for name, family in (nodes or {}).items():
        if type(family) not in (Categorical, Normal) or family.set_values():
            raise ValueError(f"learn takes {name!r} as Categorical() or Normal(), not {family!r}")
        declared[name] = (family.states or ()) if isinstance(family, Categorical) else None
    return declared | {name: declared_states(given) for name, given in (states or {}).items()}


def _in_one_block(reader: Reader) -> Block:
    sizes: list[int] = []  # of the blocks so far, so that a long file is refused early

    def kept(block: Block) -> Block:
        sizes.append(int(np.prod(block.data.shape)))
        advice = "Learn from a sample of the rows, and fit that graph to all; or raise max_memory=."
        require_memory(CELL_BYTES * sum(sizes), block.max_memory, "Learning a graph", advice)
        return block

    blocks = reader.collect(kept)
    if not blocks or len(blocks[0].data.shape) != 2 or not blocks[0].data.shape[1]:
        raise DataError("learn needs a frame, a dict of columns or a matrix, with some rows")
    if len(blocks) == 1:
        return blocks[0]
    is_weighted = any(block.weights is not None for block in blocks)
    weights = np.concatenate([block.row_weights() for block in blocks]) if is_weighted else None
    return Block(joined([block.data for block in blocks]), weights, reader.max_memory, int)


def _read_column(
    name: Hashable, block: Block, declared: Sequence[Hashable] | None
) -> tuple[Labels | None, Array]:
    """Its states, or None for numbers; and its codes, or those numbers."""
    column = block.data
    if declared is None or (declared is NUMBERS_OR_LABELS and _holds_amounts(column)):
        values = column.floats()
        if np.isinf(values).any():
            raise DataError(
                f"Column {name!r} holds an infinite value: drop its rows, or make it NaN"
            )
        return None, values
    frame = block.holding(FrameData([name], [column]))
    variables, codes, _ = discover(Variables((name,), [tuple(declared) or None]), frame)
    is_unknown = block.counted(codes[:, 0] == UNKNOWN)
    if is_unknown.any():
        fault = variables.fault(frame.data, is_unknown[:, None], block.position)
        raise DataError(fault.describe(int(is_unknown.sum())))
    states = variables.states_of(0)
    if len(states) > MOST_STATES:
        raise DataError(f"Column {name!r} has {len(states)} labels, as an identifier does: drop it")
    narrow: States = codes[:, 0].astype(np.int8 if len(states) < 128 else np.int32)
    return states, narrow


def _holds_amounts(column: Data) -> bool:
    """Whether it has numbers with fractions, or too many whole ones to be labels."""
    if column.categories is not None:
        return False
    if not column.numeric:
        labels = column.labels().labels
        if not all(type(label) in (int, float) for label in labels.tolist()):
            return False
    values = column.numbers()
    # The first rows settle most columns of amounts, with no sort of them all.
    for some in (values[:200], values):
        distinct = ArrayData(some).labels().labels.astype(np.float64)
        if len(distinct) > MOST_WHOLE_STATES or np.any(distinct != np.floor(distinct)):
            return True
    return False


def _counted_rows(table: Table) -> Table:
    """Those that tell anything. It is an error if some column is then of no use."""
    is_counted = np.ones(table.n_rows, bool) if table.weights is None else table.weights > 0
    if table.has_gaps.all():
        is_counted &= ~table.frame().missing().all(axis=1)
    if not is_counted.any():
        raise DataError(NOTHING)
    if not is_counted.all():
        table = table.part(range(len(table.names)), is_counted)
    for name, states, column in zip(table.names, table.states, table.columns, strict=True):
        if np.isnan(column).all() if states is None else column.max() == ABSENT:
            raise DataError(f"Column {name!r} is all missing: drop it")
        if states is None and np.nanmin(column) == np.nanmax(column):
            raise NoMLEError(f"Column {name!r} is constant, so it has no Normal fit: drop it")
    if not table.n > 1:
        raise DataError("learn needs a total weight above 1: a row's weight is its frequency")
    return table
