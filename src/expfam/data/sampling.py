"""A sample of the rows that is the same however they are cut into blocks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from expfam.data.block import Block
from expfam.data.columns import joined

STRETCH = 250  # consecutive rows of a sequence


def _measure(block: Block) -> tuple[Any, int, int, float | None]:
    """Its address, its rows, those of them that have weight, and their total."""
    if block.weights is None:
        return block.address, block.n_rows, block.n_rows, None
    total = float(block.weights.sum(dtype=np.float64))
    return block.address, block.n_rows, int(np.count_nonzero(block.weights)), total


def _draw(marks: dict[Any, np.ndarray], by_weight: bool, block: Block) -> tuple[Any, ...]:
    """`marks` count each block's rows that have weight; or, by weight, lie along their total."""
    rows, weights = marks[block.address], block.weights
    if by_weight and weights is not None:
        found = np.searchsorted(np.cumsum(weights, dtype=np.float64), rows, "right")
        rows, weights = np.unique(np.minimum(found, block.n_rows - 1), return_counts=True)
    elif weights is not None:
        rows = np.flatnonzero(weights)[rows]
        weights = weights[rows]
    opens = None if block.edges is None else np.isin(rows, block.edges)
    return rows, joined([block.data.take(rows)]) if len(rows) else None, weights, opens


def sample_rows(
    collect: Callable[[Callable[[Block], Any]], list[Any]], size: int, in_sequences: bool,
    rng: np.random.Generator, max_memory: float,
) -> tuple[Block | None, bool]:  # fmt: skip
    """About `size` rows at most of those that have weight, and whether they are all of them."""
    if not (measures := collect(_measure)):
        return None, True
    addresses, sizes, counted, totals = zip(*measures, strict=True)
    starts, ends = np.cumsum([0, *sizes]), np.cumsum([0, *counted])
    if not (n_rows := ends[-1]):
        return None, True
    whole = n_rows <= size
    by_weight = not (whole or in_sequences) and any(totals)
    if whole:
        marks = np.arange(n_rows)
    elif in_sequences:
        firsts = np.sort(rng.choice(n_rows // STRETCH, size // STRETCH, replace=False))
        marks = (firsts[:, None] * STRETCH + np.arange(STRETCH)).reshape(-1)
    elif by_weight:
        ends = np.cumsum([0, *totals])
        marks = np.sort(rng.random(size)) * ends[-1]
    else:
        marks = np.unique(rng.integers(0, n_rows, size))
    each = zip(addresses, np.split(marks, np.searchsorted(marks, ends[1:-1])), ends, strict=False)
    drawn = collect(partial(_draw, {address: own - end for address, own, end in each}, by_weight))
    places, parts, weights, opens = zip(*drawn, strict=True)
    rows = np.concatenate([own + start for own, start in zip(places, starts, strict=False)])
    block = Block(joined([part for part in parts if part is not None]), None, max_memory, rows.item)
    if weights[0] is not None:
        block.weights = np.concatenate(weights, dtype=np.float64)
    if in_sequences:
        breaks = np.concatenate(opens) | (np.diff(rows, prepend=-2) > 1)
        block.edges = np.append(np.flatnonzero(breaks), len(rows))
    return block, bool(whole)
