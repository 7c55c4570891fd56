"""Tables held as one array for each column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from expfam._types import Array, Bools, Ints


@dataclass
class Records:
    """A subclass declares more fields, each an array with an entry for each record."""

    owner: Ints

    def __len__(self) -> int:
        return len(self.owner)

    def columns(self) -> list[Array]:
        """The fields, in order."""
        return [getattr(self, name) for name in self.__dataclass_fields__]

    def __getitem__(self, chosen: Bools | Ints) -> Self:
        return type(self)(*[column[chosen] for column in self.columns()])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The records of one or more tables."""
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*[part.columns() for part in parts], strict=True)))
