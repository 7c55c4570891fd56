"""`labels=`: rows whose hidden state is known."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from expfam._types import Codes
from expfam.core.parameters import listed
from expfam.core.reading import Reader
from expfam.data.alignment import Given, line_up
from expfam.data.block import Block
from expfam.data.chunks import T
from expfam.data.columns import Data, FrameData
from expfam.data.containers import as_data, is_chunked
from expfam.data.indexed import is_data_array
from expfam.data.labels import ABSENT, as_list, sort_order
from expfam.data.row_spec import RowSpec
from expfam.data.sampling import copy_of_rows, end_to_end
from expfam.data.streams import is_query
from expfam.errors import DataError

MOST_ADDED = 200  # rows of each state that join a sample, which might otherwise lack it


class KnownReader(Reader):
    """Each of its blocks has the rows' `known` states. `names_of_states` is for labels of text."""

    def __init__(self, spec: RowSpec, k: int, data: Any, labels: Any, **options: Any) -> None:
        data, column = _taken_from(data, labels, spec)
        super().__init__(spec, data, **options)
        if column.shape != (self.n_rows,):
            raise DataError(
                f"labels needs one entry for each of the {self.n_rows} rows, but has shape "
                f"{column.shape}"
            )
        self._k = k
        self._known, self.names_of_states = states_of(column, k)

    def fold(
        self, work: Callable[[Block], T], join: Callable[[list[T]], T], quiet: bool
    ) -> T | None:
        def with_states(block: Block) -> T:
            first = block.position(0)
            assert isinstance(first, int)
            return work(replace(block, known=self._known[first : first + block.n_rows]))

        return super().fold(with_states, join, quiet)

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Block | None, bool]:
        block, is_all_rows = super().sample(size, rng)
        if block is None:
            return block, is_all_rows
        block.known = self._known[[block.position(row) for row in range(block.n_rows)]]
        if is_all_rows:
            return block, is_all_rows
        n_sampled = np.bincount(block.known + 1, minlength=self._k + 1)[1:]
        rare = np.flatnonzero(n_sampled < MOST_ADDED / 4)

        def rare_rows(rows: Block) -> Block:
            assert rows.known is not None
            places = np.flatnonzero(rows.counted(np.isin(rows.known, rare)))
            return copy_of_rows(rows, places[: MOST_ADDED * len(rare)]).weighing(None)

        added = [each for each in self.collect(rare_rows) if each.n_rows] if len(rare) else []
        return end_to_end([block, *added]) if added else block, False

    def of_sample(self, block: Block) -> Reader:
        options = self._options_of_sample(block)
        return KnownReader(self.spec, self._k, block.data, block.known, **options)


def _taken_from(data: Any, labels: Any, spec: RowSpec) -> tuple[Any, Data]:
    """The data without any column that `labels` names, and the labels in the order of its rows."""
    if is_chunked(data) or is_query(data):
        raise DataError("labels= needs the rows in memory. Read the file, or compute the frame.")
    if not isinstance(labels, str):
        labels = line_up(Given(data, labels=labels), spec.ndim, spec.wanted).labels
        return data, as_data(labels, tuples_are_labels=True)
    if is_data_array(data):
        return data, as_data(line_up(Given(data, labels=labels), spec.ndim, spec.wanted).labels)
    frame = as_data(data)
    if not isinstance(frame, FrameData):
        raise DataError("labels= can name a column only where the data are a frame")
    column = frame.column_named(labels)
    if isinstance(data, Mapping):
        return {name: own for name, own in data.items() if name != labels}, column
    native = nw.from_native(data, pass_through=True)
    return frame.without([labels]) if native is data else native.drop(labels).to_native(), column


def naming_note(names: Sequence[Hashable]) -> str:
    """What a fit says of labels that were not the numbers of its states."""
    return f"The first components are, in order, {listed(map(repr, names))}."


def states_of(column: Data, k: int) -> tuple[Codes, tuple[Hashable, ...] | None]:
    """Each row's state, or -1; and the labels of the states, unless they are their numbers."""
    found = column.labels()
    labels = as_list(found.labels)
    if all(isinstance(label, Real) for label in labels):
        if odd := [label for label in labels if label not in range(-1, k)]:
            raise DataError(
                f"labels must be states from 0 to {k - 1}, with -1 or a missing value where the "
                f"state is unknown, not {odd[0]!r}"
            )
        return np.array([*labels, ABSENT], np.int32)[found.codes], None
    in_order = column.categories or as_list(found.labels[sort_order(found.labels)])
    names = tuple(name for name in in_order if name != ABSENT)
    if len(names) > k:
        raise DataError(
            f"labels has {len(names)} different values, but there are {k} components. Use "
            f"{len(names)}, or make the label missing where the state is unknown."
        )
    states = [ABSENT if label == ABSENT else names.index(label) for label in labels]
    return np.array([*states, ABSENT], np.int32)[found.codes], names
