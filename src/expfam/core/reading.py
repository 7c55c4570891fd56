"""The user's data and options, opened once for any number of passes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from expfam._types import Array, Shape
from expfam.core.rows import Rows
from expfam.data.alignment import Given, line_up, rows_first, with_columns
from expfam.data.axes import Axes
from expfam.data.block import Block
from expfam.data.chunks import Chunks, Need, T, named_columns, open_chunks
from expfam.data.columns import Data, FrameData
from expfam.data.containers import is_chunked
from expfam.data.cutting import Cutter
from expfam.data.limits import checked_limit
from expfam.data.partly_known import END_OPTIONS, given_ends, require_order
from expfam.data.row_spec import RowSpec
from expfam.data.sampling import sample_rows
from expfam.data.shared_rows import SharedRows
from expfam.data.source import Source, checked_axes
from expfam.data.threads import check_workers

READING_OPTIONS = frozenset(
    {"sample_weight", "by", "axis", "workers", "progress", "max_memory", "lengths", "every_row"}
).union(END_OPTIONS)
FEW_CELLS = 2048  # in a block whose products no BLAS shares between threads


class Reader(Rows):
    """The one way in to the data, whether they are in memory, in files or on other machines.

    The options are those of `fit`. With `every_row`, there is to be a result for each row, so a
    file's row of empty cells keeps its place.
    """

    _chunks: Chunks | None = None  # where the data are not in memory

    def __init__(
        self,
        spec: RowSpec,
        data: Any,
        sample_weight: Any = None,
        by: Any = None,
        axis: Any = None,
        workers: int | None = None,
        progress: bool | None = None,
        max_memory: float | None = None,
        lengths: Any = None,
        every_row: bool = False,
        **ends: Any,
    ) -> None:
        if spec.in_sequences and (by is not None or axis is not None):
            raise ValueError(
                "An HMM takes no axis=, and takes by= only to fit groups and to score their rows"
            )
        if lengths is not None and not spec.in_sequences:
            raise TypeError("lengths= is for an HMM")
        if ends := ends and given_ends(ends):
            require_order(spec, f"{min(ends)}=")
            self.is_partly_known = True
        check_workers(workers)
        self.spec, self.max_memory, self.keyed = spec, checked_limit(max_memory), by is not None
        self.workers, self.progress = workers, progress
        wanted, complete = spec.wanted, None
        if isinstance(data, SharedRows):
            data, complete, wanted = data.data, data.rule, data.rule.columns
        given = Given(data, by, sample_weight, axis, lengths, ends=ends)
        given = line_up(given, spec.ndim, wanted, spec.in_sequences)
        # The axes as the user laid them out, which `rows_first` may then change.
        self._given, self._axis = given, given.axis
        if axis is not None:
            rows_first(given)
        given.data = data = with_columns(given, wanted)
        self._cutter = Cutter(spec, given.axis, self.max_memory, complete)
        if is_chunked(data):
            self._open_chunks(data, wanted, every_row)
        else:
            self._source = self._cutter.source(given)

    def _open_chunks(self, data: Any, wanted: Sequence[Hashable] | None, every_row: bool) -> None:
        spec, given = self.spec, self._given
        need = Need(
            spec.read, wanted, spec.in_sequences, self.max_memory, spec.states_in, every_row
        )
        beside = {"by": given.by, "sample_weight": given.sample_weight, "lengths": given.lengths}
        self._chunks = open_chunks(data, need, **beside, **given.ends)
        self._cutter.axis = self._chunks.numbered(given.axis)
        if given.axis is not None and given.axes is None and (first := self._chunks.axes()):
            # A stream of DataArrays shows its dimensions only in its chunks.
            of_rows = first.each[: len(first.each) - spec.ndim]
            given.axes, self._axis = Axes(of_rows, first.coords), self._cutter.axis

    def __getstate__(self) -> dict[str, object]:
        """A function that is sent to a worker may hold a Reader, but must not bring the data."""
        return {}

    @cached_property
    def _source(self) -> Source:
        """Of the first rows alone, where the data are not in memory."""
        chunk = self._chunks.head() if self._chunks else None
        if chunk is None:
            return Source(self.spec.read(np.zeros(0)), None, None, 1, self.max_memory)
        data, given = chunk.data, self._given
        if isinstance(data, FrameData):
            options = given.by, given.sample_weight, given.lengths, *given.ends.values()
            named = [name for option in options for name in named_columns(option)]
            data = data.without([name for name in named if name not in self.spec.shared_columns])
        return self._cutter.source(Given(data))

    @property
    def n_rows(self) -> int | None:
        """None where the rows have not been counted, or lie on other machines."""
        return self._chunks.n_rows if self._chunks else self._source.data.shape[0]

    @property
    def head(self) -> Data | None:
        return self._source.data if self._source.count else None

    @property
    def width(self) -> int:
        """The values in a row."""
        return prod(self._source.data.shape[1:])

    @property
    def shape(self) -> Shape | None:
        return None if self._cutter.axis is None else self._source.shape

    @property
    def axes(self) -> Axes | None:
        if self._axis is None or not self.shape:
            return None
        rows = self._given.axes_of(self._source.data, self.spec.ndim)
        return rows.left_by(checked_axes(self._axis, len(rows.each)))

    @property
    def names(self) -> tuple[Hashable, ...] | None:
        data, labels = self._source.data, self._given.columns
        if data.names is not None or labels is None:
            return data.names
        names = tuple(self.spec.wanted or labels)
        return names if len(names) == data.shape[-1] else None

    @property
    def in_memory(self) -> bool:
        return self._chunks is None

    @property
    def repeatable(self) -> bool:
        return self._chunks is None or self._chunks.repeatable

    def fold(
        self, work: Callable[[Block], T], join: Callable[[list[T]], T], quiet: bool
    ) -> T | None:
        progress = False if quiet else self.progress
        if self._chunks:
            of_chunk = partial(self._cutter.fold_chunk, work, join)
            with np.errstate(all="ignore"), self.spec.blas_limit():
                return self._chunks.fold(of_chunk, join, self.workers, progress)
        if not self._source.count:
            return None
        if self._source.cells < FEW_CELLS:
            return self._cutter.fold(self._source, work, join, self.workers, progress)
        with self.spec.blas_limit():
            return self._cutter.fold(self._source, work, join, self.workers, progress)

    def for_few_columns(self, n_columns: int) -> Reader:
        """The same rows, cut into blocks for work that reads only so many columns of a frame."""
        if self._chunks or self.keyed or self.shape or self.spec.in_sequences:
            return self
        narrow = object.__new__(Reader)  # a copy would leave the data behind, as a pickle does
        vars(narrow).update(vars(self))
        narrow._source = self._source.with_longer_blocks(max(1, self.width // n_columns))
        return narrow

    def by_row(self, function: Callable[[Block], Array], empty: Array) -> Any:
        """A result for each row, with a DataArray's coordinates. `empty` is that for no rows."""
        parts = self.collect(function) or [empty]
        result = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return result if self._given.axes is None else self._given.axes.labelled(result)

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Block | None, bool]:
        """About `size` rows at most of those that have weight, and whether they are all of them."""
        return sample_rows(self.collect, size, self.spec.in_sequences, rng, self.max_memory)

    def of_sample(self, block: Block) -> Reader:
        """A reader of the rows that `sample` gave."""
        return Reader(self.spec, block.data, **self._options_of_sample(block))

    def _options_of_sample(self, block: Block) -> dict[str, Any]:
        weights, lengths = block.weights, None
        if block.edges is not None:
            weights = None if weights is None else weights[block.edges[:-1]]
            lengths = np.diff(block.edges)
        limits = {"workers": self.workers, "max_memory": self.max_memory}
        return {"sample_weight": weights, "lengths": lengths, **limits}
