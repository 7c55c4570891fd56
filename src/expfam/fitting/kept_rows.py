"""The rows of a small fit, which it keeps until its standard errors are asked for."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import fields, replace

import numpy as np

from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.data.chunks import T
from expfam.data.columns import Data, joined


class KeptRows(Rows):
    """A copy of one block, which shares no memory with the user's data."""

    workers, keyed = 1, False

    def __init__(self, block: Block) -> None:
        self.max_memory = block.max_memory
        # A position may be a closure over the data.
        self._block = replace(
            block, data=joined([block.data]), position=int, workers=1, scratch=None
        )
        for field in fields(block):
            if isinstance(value := getattr(block, field.name), np.ndarray):
                setattr(self._block, field.name, value.copy())

    @property
    def head(self) -> Data:
        return self._block.data

    @property
    def names(self) -> tuple[Hashable, ...] | None:
        return self._block.data.names

    @property
    def shape(self) -> None:
        return None

    @property
    def axes(self) -> None:
        return None

    @property
    def repeatable(self) -> bool:
        return True

    def fold(self, work: Callable[[Block], T], join: Callable[[list[T]], T], quiet: bool) -> T:
        return work(self._block)
