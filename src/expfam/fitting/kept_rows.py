"""The rows of a small fit, which it keeps until its standard errors are asked for."""

from __future__ import annotations

from dataclasses import fields, replace

import numpy as np

from expfam.core.rows import BlockRows
from expfam.data.block import Block
from expfam.data.columns import joined


class KeptRows(BlockRows):
    """A copy of one block, which shares no memory with the user's data."""

    def __init__(self, block: Block) -> None:
        # A position may be a closure over the data.
        own = replace(block, data=joined([block.data]), position=int, workers=1, scratch=None)
        for field in fields(block):
            if isinstance(value := getattr(block, field.name), np.ndarray):
                setattr(own, field.name, value.copy())
        super().__init__(own)
