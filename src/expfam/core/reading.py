"""The user's data and options, opened once for any number of passes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from expfam.core.stats import Part, merge
from expfam.data.block import Block
from expfam.data.limits import checked_limit
from expfam.data.sequences import SequenceSource, edges_of, runs_of
from expfam.data.source import Source, open_source, split_named
from expfam.data.threads import check_workers, reduce_all

if TYPE_CHECKING:
    from expfam.core.model import Model


class Reader:
    def __init__(
        self, model: Model, data: Any, sample_weight: Any = None, by: Any = None, axis: Any = None,
        workers: int | None = None, progress: bool | None = None, max_memory: float | None = None,
        lengths: Any = None,
    ) -> None:  # fmt: skip
        check_workers(workers)
        self.model, self.max_memory, self.keyed = model, checked_limit(max_memory), by is not None
        if model._in_sequences and (by is not None or axis is not None):
            raise ValueError("An HMM takes lengths=, and neither by= nor axis=")
        if lengths is not None and not model._in_sequences:
            raise TypeError("lengths= is for an HMM")
        named = isinstance(lengths, str), isinstance(sample_weight, str)
        data, by, sample_weight = split_named(
            model._read(data), lengths if named[0] else by, sample_weight
        )
        self.data = model._aligned(data) if axis is None or model._event_ndim else data
        self.data = model._as_batch_of_rows(self.data)
        if model._in_sequences:
            self.data = open_source(
                self.data, model._event_ndim, None, None, None, 2**20, self.max_memory
            ).data
            lengths = runs_of(by.column(0)) if named[0] else lengths
            if named[1]:
                sample_weight = sample_weight.floats()[
                    np.minimum(edges_of(lengths, self.data.shape[0])[:-1], self.data.shape[0] - 1)
                ]
            self.source: Source = SequenceSource(self.data, sample_weight, lengths, self.max_memory)
        else:
            self.source = open_source(
                self.data, model._event_ndim, sample_weight, by, axis, model._cells, self.max_memory
            )
        if self.source.count > 1:
            workers = self.source.affordable(workers, model._reads_in_place)
        self.workers, self.progress = workers, progress

    @property
    def n_rows(self) -> int | None:
        """None where the rows are not in memory."""
        return self.data.shape[0]

    @property
    def head(self) -> Any:
        """Rows that show the columns; None if there are no rows."""
        return self.data if self.source.count else None

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Of the batch that `axis=` leaves."""
        return self.source.shape

    @property
    def names(self) -> tuple[Hashable, ...] | None:
        return self.data.names

    def block(self, number: int) -> Block:
        block = self.source.block(number)
        if self.source.count == 1:
            block.workers, block.scratch = self.workers, vars(self).setdefault("_scratch", {})
        return block

    def blocks(self) -> Iterator[Block]:
        return map(self.block, range(self.source.count))

    def reduce(self, summarise: Callable[[Block], Part], quiet: bool = False) -> Part | None:
        """One pass: the merged parts of every block, or None if there are no rows."""
        if not self.source.count:
            return None
        return reduce_all(
            self.source.count,
            lambda number: summarise(self.block(number)),
            lambda parts: merge(parts, self.max_memory),
            self.workers,
            False if quiet else self.progress,
        )

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Block | None, bool]:
        """About `size` rows at most, and whether they are all that there are."""
        if not self.source.count:
            return None, True
        return self.source.sample(size, rng), self.data.shape[0] <= size

    def of_sample(self, block: Block) -> Reader:
        weights, lengths = block.weights, None
        if block.edges is not None:
            weights, lengths = (
                None if weights is None else weights[block.edges[:-1]],
                np.diff(block.edges),
            )
        return Reader(
            self.model,
            block.data,
            weights,
            workers=self.workers,
            max_memory=self.max_memory,
            lengths=lengths,
        )
