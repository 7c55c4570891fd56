"""The rows of a call with `by=`, in memory, and each group's own part of them and of the options.

EM reads a group many times, so files and Dask are read once and held.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Codes, Floats, Ints
from expfam.core.reading import Reader
from expfam.data.alignment import Given, line_up, with_columns
from expfam.data.chunks import Chunk, Need, chained, open_chunks
from expfam.data.columns import ArrayData, Data, FrameData, joined
from expfam.data.containers import as_data, is_chunked
from expfam.data.cutting import Cutter
from expfam.data.groups import Groups, unite
from expfam.data.indexed import is_data_array
from expfam.data.labels import as_list
from expfam.data.limits import checked_limit, require_memory
from expfam.data.row_spec import RowSpec
from expfam.data.sequence_keys import lined_up_sequences
from expfam.data.sequences import edges_of, runs_of, weights_of_sequences
from expfam.data.shared_rows import SharedRows
from expfam.data.threads import check_workers, default_workers
from expfam.data.weights import Weights
from expfam.errors import DataError
from expfam.latent.known import states_of

NO_AXIS = (
    "axis= needs point masses beside one density. For a fit of each column, lay the columns end to "
    "end, and pass their numbers as by=."
)


class Table(NamedTuple):
    """Consecutive rows, with their groups."""

    data: Data
    groups: Groups
    codes: Codes
    beside: dict[str, Data]  # the options that have a value for each row


class Group(NamedTuple):
    """One group, as the arguments of a call without `by=`."""

    rows: Ints  # their places in all the data
    data: Data
    options: dict[str, object]


class GroupRows:
    """The user's data, divided among its sorted `groups`. The options are those of `fit`.

    Those that say nothing of the rows go to every group as they are.
    """

    def __init__(
        self,
        spec: RowSpec,
        data: Any,
        by: Any,
        *,
        sample_weight: Any = None,
        lengths: Any = None,
        labels: Any = None,
        axis: Any = None,
        workers: int | None = None,
        progress: bool | None = None,
        max_memory: float | None = None,
        **others: Any,
    ) -> None:
        if axis is not None:
            raise DataError("Give by= or axis=, not both")
        if lengths is not None and not spec.in_sequences:
            raise TypeError("lengths= is for an HMM")
        check_workers(workers)
        self.spec, self.workers, self.progress = spec, workers, progress
        cutter = Cutter(replace(spec, in_sequences=False), None, checked_limit(max_memory))
        if isinstance(data, SharedRows):
            data, cutter.complete = data.data, data.rule
        given = Given(data, by, sample_weight, labels=labels)
        if spec.in_sequences:
            given.sample_weight = None
        given = line_up(given, spec.ndim, _wanted(cutter))
        self.axes = given.axes
        if spec.in_sequences:
            keyed = data if is_data_array(data) else given.data
            lengths, sample_weight = lined_up_sequences(keyed, lengths, sample_weight)
            # Only a column has a value for each row. A list has one for each sequence.
            given.lengths = lengths if isinstance(lengths, str) else None
            given.sample_weight = sample_weight if isinstance(sample_weight, str) else None
        table = _gathered(cutter, given, workers)
        if spec.in_sequences:
            table = _with_sequences(table, lengths, sample_weight)
        order = table.groups.sort_order()
        self._codes = np.argsort(order).astype(np.int32)[table.codes]
        self.groups, self.data, self._beside = table.groups.take(order), table.data, table.beside
        self._order, self._edges = kernels.group_order(self._codes, len(order))
        # Threads that the groups leave idle share the work within each.
        spare = (workers or default_workers()) // len(order)
        self._shared = {**others, "workers": max(spare, 1), "progress": False}
        self._shared["max_memory"] = max_memory

    def __len__(self) -> int:
        return len(self.groups)

    def key(self, number: int) -> Hashable:
        """The label of a group."""
        return as_list(self.groups.labels[number : number + 1])[0]

    def reader(self, keyed: bool = True) -> Reader:
        """All the rows, in no sequences. If it is `keyed`, the groups go by their numbers."""
        spec, weights = replace(self.spec, in_sequences=False), self._beside.get("sample_weight")
        by = self._codes if keyed else None
        return Reader(spec, self.data, weights, by, workers=self.workers)

    def number_labels(self, k: int) -> tuple[Hashable, ...] | None:
        """Make any labels the numbers of k states, alike in every group. Gives any names."""
        if "labels" not in self._beside:
            return None
        states, names = states_of(self._beside["labels"], k)
        self._beside["labels"] = ArrayData(states)
        return names

    def _rows_of(self, number: int) -> Ints:
        return self._order[self._edges[number] : self._edges[number + 1]]

    def group(self, number: int) -> Group:
        """A copy of one group's rows."""
        rows, options = self._rows_of(number), dict(self._shared)
        beside = {name: column.take(rows) for name, column in self._beside.items()}
        if "labels" in beside:
            options["labels"] = beside["labels"].numbers()
        if "lengths" in beside:
            options["lengths"] = runs_of(beside["lengths"])
        if (weights := beside.get("sample_weight")) is not None:
            options["sample_weight"] = weights.floats()
            if self.spec.in_sequences:
                options["sample_weight"] = weights_of_sequences(weights, options.get("lengths"))
        return Group(rows, self.data.take(rows), options)

    def tally(self, number: int) -> Floats:
        """A group's weight of rows that hold something, its missing entries, and no bad rows."""
        rows, weights = self._rows_of(number), self._beside.get("sample_weight")
        gaps = self.data.take(rows).missing().reshape(len(rows), -1)
        own = np.ones(len(rows)) if weights is None else weights.take(rows).floats()
        return np.array([own @ ~gaps.all(axis=1), gaps[own > 0].sum(), 0.0])

    def in_group(self, number: int, error: object) -> str:
        """An error's message, with the group that it arose in."""
        counted = " (an index counts that group's rows)" if "index" in str(error) else ""
        return f"In group {self.key(number)!r}{counted}: {error}"

    @contextmanager
    def named_in_errors(self, number: int) -> Iterator[None]:
        """Add to a DataError which group it arose in."""
        try:
            yield
        except DataError as error:
            raise type(error)(self.in_group(number, error)) from None


def _wanted(cutter: Cutter) -> tuple[Hashable, ...] | None:
    """The columns that are read, beside those that the options name."""
    columns = cutter.spec.wanted if cutter.complete is None else cutter.complete.columns
    return None if columns is None else tuple(columns)


def _gathered(cutter: Cutter, given: Given, workers: int | None) -> Table:
    """All the rows, from any container."""
    spec, wanted = cutter.spec, _wanted(cutter)
    data = with_columns(given, wanted)
    # Not as lengths=, of which chunks ask that no key come twice. Here one may, in another group.
    beside = {
        "by": given.by,
        "sample_weight": given.sample_weight,
        "labels": given.labels,
        "sequences": given.lengths,
    }
    if is_chunked(data):
        need = Need(spec.read, wanted, False, cutter.max_memory, spec.states_in, every_row=True)
        join = partial(_within_memory, cutter.max_memory)
        chunks = open_chunks(data, need, **beside)
        tables = chunks.fold(partial(_copy_of_chunk, cutter), join, workers, False) or []
    else:
        tables = _tables_of(cutter, data, beside)
    if not tables:
        raise DataError("There are no rows")
    table = tables[0] if len(tables) == 1 else _joined(tables)
    names = wanted or given.columns
    if given.columns and names and table.data.names is None:
        columns = [table.data.column(j) for j in range(len(names))]
        table = table._replace(data=FrameData(names, columns))
    return table


def _tables_of(cutter: Cutter, data: Any, given: Mapping[str, Any]) -> list[Table]:
    """The table of rows that are in memory and lined up; or none, if there are no rows."""
    rows, beside, names = cutter.spec.read(data), {}, []
    for option, value in (("labels", given["labels"]), ("lengths", given["sequences"])):
        if isinstance(value, str):
            if not isinstance(rows, FrameData):
                raise DataError(f"{option}= can name a column only where the data are a frame")
            beside[option] = rows.column_named(value)
            names.append(value)
        elif value is not None:
            beside[option] = as_data(value, tuples_are_labels=True)
    if isinstance(rows, FrameData):
        # A column may be a key too, which the source then takes out.
        keys = given["by"] if isinstance(given["by"], list | tuple) else [given["by"]]
        key_names = [key for key in keys[: rows.shape[1]] if isinstance(key, str)]
        rows = rows.without([name for name in names if name not in key_names])
    source = cutter.source(Given(rows, given["by"], given["sample_weight"]))
    n_rows, everything = source.data.shape[0], slice(0, source.data.shape[0])
    if "labels" in beside and beside["labels"].shape != (n_rows,):
        raise DataError(f"labels= has shape {beside['labels'].shape}, but there are {n_rows} rows")
    if not n_rows:
        return []
    weights = None
    if source.weights is not None:
        beside["sample_weight"] = source.weights.read((everything,))
        weights = beside["sample_weight"].numbers()
    assert source.keys is not None
    return [Table(source.data, *source.keys.encode(everything, weights), beside)]


def _copy_of_chunk(cutter: Cutter, chunk: Chunk, workers: int | None) -> list[Table]:
    """A copy, since a stream may use the chunk's memory again."""
    options, spec = chunk.beside, cutter.spec
    given = Given(chunk.data, options["by"], options["sample_weight"], labels=options["labels"])
    given = line_up(given, spec.ndim, _wanted(cutter))
    lined_up = {"by": given.by, "sample_weight": given.sample_weight, "labels": given.labels}
    tables = _tables_of(cutter, given.data, options | lined_up)
    return [_joined([table]) for table in _within_memory(cutter.max_memory, [tables])]


def _within_memory(max_memory: float, parts: list[list[Table]]) -> list[Table]:
    """The tables of each part in turn, if they can be held."""
    tables = chained(parts)
    cells = sum(prod(t.data.shape) + len(t.codes) * (1 + len(t.beside)) for t in tables)
    advice = "Fit fewer groups at a time, or raise max_memory=."
    # As float64, here and again once joined.
    require_memory(16 * cells, max_memory, "Holding the rows of the groups", advice)
    return tables


def _joined(tables: list[Table]) -> Table:
    groups, places = unite([table.groups for table in tables])
    starts = np.cumsum([0, *(len(table.groups) for table in tables[:-1])])
    codes = [places[start + table.codes] for table, start in zip(tables, starts, strict=True)]
    beside = {name: joined([table.beside[name] for table in tables]) for name in tables[0].beside}
    return Table(joined([table.data for table in tables]), groups, np.concatenate(codes), beside)


def _with_sequences(table: Table, lengths: Any, weights: Any) -> Table:
    """With a key and a weight in each row, where the user listed those of the sequences."""
    beside, n_rows = dict(table.beside), len(table.codes)
    changes_group = np.diff(table.codes) != 0
    counts = None
    if isinstance(lengths, str):
        changes = changes_group | (np.diff(beside["lengths"].labels().codes) != 0)
        counts = np.diff(np.flatnonzero(np.r_[True, changes, True]))
    elif lengths is not None:
        counts = np.diff(edges_of(lengths, n_rows))
        numbers = np.repeat(np.arange(len(counts)), counts)
        if (within := changes_group & (np.diff(numbers) == 0)).any():
            raise DataError(
                "Each sequence must lie in one group, but by= changes within one, at index "
                f"{within.argmax() + 1}. Leave lengths= out to make each group one sequence."
            )
        beside["lengths"] = ArrayData(numbers)
    if weights is not None and not isinstance(weights, str):
        if counts is None:
            raise DataError(
                "An HMM has one weight for each sequence. With by=, give their lengths= too, or "
                "let sample_weight= name a column that is constant within each."
            )
        if as_data(weights).shape != counts.shape:
            raise DataError(
                f"sample_weight needs one weight for each of the {len(counts)} sequences"
            )
        checked = Weights(weights, counts.shape, (0,)).read((slice(None),))
        beside["sample_weight"] = ArrayData(np.repeat(checked.floats(), counts))
    return table._replace(beside=beside)
