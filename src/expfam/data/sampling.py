"""A sample of the rows that is the same however they are cut into blocks.

One pass measures the blocks. Marks are then drawn along all the rows laid end to end, and a second
pass takes from each block the rows that its marks fall on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from expfam._types import Array, Bools, Ints
from expfam.data.block import Address, Block
from expfam.data.columns import Data, joined

T = TypeVar("T")

STRETCH = 250  # consecutive rows that are taken together from a sequence


class Collect(Protocol):
    """One pass over the data, which gives each block's result in the order of the rows."""

    def __call__(self, function: Callable[[Block], T], /) -> list[T]: ...


class _Size(NamedTuple):
    """How much one block holds."""

    address: Address
    n_rows: int
    n_counted: int  # of the rows, those that have weight
    total_weight: float  # 0 where there are no weights


class _Drawn(NamedTuple):
    """One block's share of the sample."""

    rows: Ints  # their numbers in the block
    data: Data | None  # None where there are no rows
    weights: Array | None
    starts_sequence: Bools | None  # for each row, where the rows form sequences


def _measure(block: Block) -> _Size:
    if block.weights is None:
        return _Size(block.address, block.n_rows, block.n_rows, 0.0)
    total = float(block.weights.sum(dtype=np.float64))
    return _Size(block.address, block.n_rows, int(np.count_nonzero(block.weights)), total)


def _draw(marks: dict[Address, Array], by_weight: bool, block: Block) -> _Drawn:
    """The marks count the block's rows that have weight, or else lie along their total weight."""
    own_marks = marks[block.address]
    weights: Array | None
    if block.weights is None:
        rows, weights = own_marks, None
    elif by_weight:
        hit = np.searchsorted(np.cumsum(block.weights, dtype=np.float64), own_marks, "right")
        rows, weights = np.unique(np.minimum(hit, block.n_rows - 1), return_counts=True)
    else:
        rows = np.flatnonzero(block.weights)[own_marks]
        weights = block.weights[rows]
    # A copy, since a stream may use the block's memory again.
    data = joined([block.data.take(rows)]) if len(rows) else None
    starts_sequence = None if block.edges is None else np.isin(rows, block.edges)
    return _Drawn(rows, data, weights, starts_sequence)


def _as_block(drawn: list[_Drawn], sizes: list[_Size], max_memory: float) -> Block:
    """Join the blocks' shares."""
    starts = np.cumsum([0, *(size.n_rows for size in sizes[:-1])])
    rows = np.concatenate([part.rows + start for part, start in zip(drawn, starts, strict=True)])
    data = joined([part.data for part in drawn if part.data is not None])
    block = Block(data, None, max_memory, rows.item)
    if weights := [part.weights for part in drawn if part.weights is not None]:
        block.weights = np.concatenate(weights, dtype=np.float64)
    if flags := [part.starts_sequence for part in drawn if part.starts_sequence is not None]:
        # Wherever rows were skipped, the sample starts a new sequence too.
        breaks = np.concatenate(flags) | (np.diff(rows, prepend=-2) > 1)
        block.edges = np.append(np.flatnonzero(breaks), len(rows))
    return block


def copy_of_rows(block: Block, rows: Ints) -> Block:
    """Some of a block's rows, in no sequences. They share nothing with it."""
    weights = None if block.weights is None else block.weights[rows]
    data = joined([block.data.take(rows)]) if len(rows) else block.data.box((slice(0, 0),))
    known = None if block.known is None else block.known[rows]
    return Block(data, weights, block.max_memory, int, known=known)


def end_to_end(blocks: Sequence[Block]) -> Block:
    """The rows of each in turn. If the first has sequences, each later block is one more."""
    first = blocks[0]
    whole = Block(joined([block.data for block in blocks]), None, first.max_memory, int)
    if any(block.weights is not None for block in blocks):
        whole.weights = np.concatenate([block.row_weights() for block in blocks])
    if first.known is not None:
        whole.known = np.concatenate([block.known for block in blocks if block.known is not None])
    if first.edges is not None:
        whole.edges = np.append(first.edges[:-1], np.cumsum([block.n_rows for block in blocks]))
    return whole


def sample_rows(
    collect: Collect, size: int, in_sequences: bool, rng: np.random.Generator, max_memory: float
) -> tuple[Block | None, bool]:
    """About `size` rows at most of those that have weight, and whether they are all of them."""
    sizes = collect(_measure)
    edges = np.cumsum([0, *(block.n_counted for block in sizes)])
    n_rows = int(edges[-1])
    if not n_rows:
        return None, True
    whole = n_rows <= size
    by_weight = not (whole or in_sequences) and any(block.total_weight for block in sizes)
    marks: Array
    if whole:
        marks = np.arange(n_rows)
    elif in_sequences:
        stretches = np.sort(rng.choice(n_rows // STRETCH, size // STRETCH, replace=False))
        marks = (stretches[:, None] * STRETCH + np.arange(STRETCH)).reshape(-1)
    elif by_weight:
        edges = np.cumsum([0, *(block.total_weight for block in sizes)])
        marks = np.sort(rng.random(size)) * edges[-1]
    elif 20 * size > n_rows:
        marks = np.sort(rng.choice(n_rows, size, replace=False))
    else:
        marks = np.unique(rng.integers(0, n_rows, size))
    shares = np.split(marks, np.searchsorted(marks, edges[1:-1]))
    marks_by_block = {
        block.address: share - start
        for block, share, start in zip(sizes, shares, edges[:-1], strict=True)
    }
    drawn = collect(partial(_draw, marks_by_block, by_weight))
    return _as_block(drawn, sizes, max_memory), whole
