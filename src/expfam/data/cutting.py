"""Cuts rows that are in memory into blocks, and folds some work over those."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

from expfam.data.alignment import Given, line_up
from expfam.data.block import Block
from expfam.data.chunks import Chunk, T, named_columns
from expfam.data.columns import Data
from expfam.data.containers import only_columns
from expfam.data.partly_known import PartlyKnown, split_ends, with_known_target
from expfam.data.row_spec import COMPILED_CELLS, NUMPY_CELLS, RowSpec
from expfam.data.sequences import SequenceSource, runs_of, weights_of_sequences
from expfam.data.shared_rows import Complete
from expfam.data.source import Source, checked_axes, open_source, split_named
from expfam.data.threads import reduce_all

MANY_BLOCKS = 8  # of which half as many would still be enough to share between threads


@dataclass(slots=True)
class Cutter:
    """How a model takes rows that are in memory. It holds no data, so can be sent to a worker."""

    spec: RowSpec
    axis: Any  # the user's axis=, which a source checks
    max_memory: float
    complete: Complete | None = None

    def source(self, given: Given) -> Source:
        """The user's data and options, once lined up: checked, and ready to give blocks."""
        spec, max_memory = self.spec, self.max_memory
        sample_weight, lengths, ends = given.sample_weight, given.lengths, given.ends
        lengths_are_named = isinstance(lengths, str)
        data = given.data
        if spec.shared_columns:
            beside = given.by, sample_weight, *ends.values()
            named = (name for option in beside for name in named_columns(option))
            of_rivals = () if self.complete is None else self.complete.columns
            data = only_columns(data, {*spec.shared_columns, *named, *of_rivals})
        rows = spec.read(data)
        keys = lengths if lengths_are_named else given.by
        weights = sample_weight
        if keys is not None or weights is not None:
            rows, keys, weights = split_named(rows, keys, weights, spec.shared_columns)
        if ends:
            rows, ends = split_ends(rows, ends, spec.shared_columns)
        if self.complete is not None:
            rows = self.complete.applied(rows)
        if self.axis is None or spec.ndim:
            rows = spec.aligned(rows)
        rows = spec.as_batch_of_rows(rows)
        if ends:
            rows = self._partly_known(rows, ends)
        if not spec.in_sequences:
            cells = self._block_cells(rows, is_keyed=keys is not None)
            if spec.shared_columns and self.axis is None:
                return Source(rows, weights, keys, cells, max_memory, drops_gaps=True)
            return open_source(rows, spec.ndim, weights, keys, self.axis, cells, max_memory)
        # Opened only to check the shape of the rows, since sequences are cut in their own way.
        rows = open_source(rows, spec.ndim, None, None, None, COMPILED_CELLS, max_memory).data
        if lengths_are_named:
            lengths = runs_of(keys.column(0))
        if isinstance(sample_weight, str) and rows.shape[0]:
            weights = weights_of_sequences(weights, lengths)
        return SequenceSource(rows, weights, lengths, max_memory)

    def _block_cells(self, rows: Data, is_keyed: bool) -> int:
        spec = self.spec
        if isinstance(rows, PartlyKnown):
            return min(spec.block_cells, NUMPY_CELLS)
        # A kernel reads a block in so short a time that the Python between two of them shows.
        is_read_in_place = spec.in_place and rows.in_place and not (is_keyed or spec.ndim)
        if is_read_in_place and prod(rows.shape) >= MANY_BLOCKS * spec.block_cells:
            return 2 * spec.block_cells
        return spec.block_cells

    def _partly_known(self, rows: Data, ends: Mapping[str, object]) -> Data:
        if self.spec.target is not None:
            return with_known_target(rows, self.spec, ends)
        if self.axis is not None:
            return PartlyKnown.of(rows, ends, checked_axes(self.axis, len(rows.shape)))
        # Opened only to check the shape of the rows.
        values = open_source(rows, 0, None, None, None, COMPILED_CELLS, self.max_memory).data
        return PartlyKnown.of(values, ends)

    def fold(
        self,
        source: Source,
        work: Callable[[Block], T],
        join: Callable[[list[T]], T],
        workers: int | None,
        progress: bool | None = False,
    ) -> T:
        """The work on each of the source's blocks, joined in a fixed tree."""

        def of_block(number: int) -> T:
            block = source.block(number)
            block.address, block.scratch = number, source.scratch
            if source.count == 1:
                block.workers = workers
            return work(block)

        if source.count == 1 and not progress:
            return of_block(0)
        workers = source.affordable(workers, self.spec.in_place)
        return reduce_all(source.count, of_block, join, workers, progress)

    def fold_chunk(
        self,
        work: Callable[[Block], T],
        join: Callable[[list[T]], T],
        chunk: Chunk,
        workers: int | None,
    ) -> T:
        """The same over one chunk, whose blocks are told where they lie in all the data."""

        def placed(block: Block) -> T:
            position_in_chunk = block.position
            block.position = lambda row: chunk.position(position_in_chunk(row))
            block.address = chunk.number, block.address
            return work(block)

        spec, given = self.spec, Given.of_chunk(chunk.data, self.axis, chunk.beside)
        source = self.source(line_up(given, spec.ndim, spec.wanted, spec.in_sequences))
        return self.fold(source, placed, join, workers)
