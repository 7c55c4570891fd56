"""Sets of columns, each held as an integer with a bit for each column."""

from __future__ import annotations

import numpy as np

from expfam._types import Bools, Ints


def members(columns: int) -> list[int]:
    """Those of a set that has a bit for each column, in order."""
    found = []
    while columns:
        lowest = columns & -columns
        found.append(lowest.bit_length() - 1)
        columns ^= lowest
    return found


def every_set_of(columns: Ints) -> Ints:
    """All the subsets of a few columns. Bit i of a subset's place says if it has the i-th."""
    return as_flags(np.arange(1 << len(columns)), len(columns)) @ (1 << columns)


def as_flags(sets: Ints, n_columns: int) -> Bools:
    """A row for each set, which says of each column whether it is a member."""
    return (sets[:, None] >> np.arange(n_columns) & 1).astype(bool)
