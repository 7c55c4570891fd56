"""The user's data and options, opened once for any number of passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from expfam.core.stats import Part, merge
from expfam.data.block import Block
from expfam.data.limits import checked_limit
from expfam.data.source import open_source, split_named
from expfam.data.threads import check_workers, reduce_all

if TYPE_CHECKING:
    from expfam.core.model import Model


class Reader:
    def __init__(
        self, model: Model, data: Any, sample_weight: Any = None, by: Any = None, axis: Any = None,
        workers: int | None = None, progress: bool | None = None, max_memory: float | None = None,
    ) -> None:  # fmt: skip
        check_workers(workers)
        self.max_memory, self.keyed = checked_limit(max_memory), by is not None
        data, by, sample_weight = split_named(model._read(data), by, sample_weight)
        self.data = model._aligned(data) if axis is None or model._event_ndim else data
        self.data = model._as_batch_of_rows(self.data)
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

    def blocks(self) -> Iterator[Block]:
        return map(self.source.block, range(self.source.count))

    def reduce(self, summarise: Callable[[Block], Part]) -> Part | None:
        """One pass: the merged parts of every block, or None if there are no rows."""
        if not self.source.count:
            return None
        return reduce_all(
            self.source.count,
            lambda number: summarise(self.source.block(number)),
            lambda parts: merge(parts, self.max_memory),
            self.workers,
            self.progress,
        )
