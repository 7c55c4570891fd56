"""Small vectors and matrices on the last axes of an array. Any axes before them are a batch."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from expfam._types import Floats


def vector(*entries: Floats | float) -> Floats:
    """The entries along a new last axis."""
    return np.stack(np.broadcast_arrays(*entries), axis=-1).astype(np.float64, copy=False)


def side_by_side(vectors: Sequence[Floats]) -> Floats:
    """The vectors joined end to end, with their batches broadcast together."""
    batch = np.broadcast_shapes(*(each.shape[:-1] for each in vectors))
    spread = [np.broadcast_to(each, (*batch, each.shape[-1])) for each in vectors]
    return np.concatenate(spread, axis=-1)


def symmetric(first: Floats | float, between: Floats | float, second: Floats | float) -> Floats:
    """The 2 × 2 matrix [[first, between], [between, second]]."""
    first, between, second = np.broadcast_arrays(first, between, second)
    return np.stack([vector(first, between), vector(between, second)], axis=-2)


def diagonal(entries: Floats) -> Floats:
    """The matrix with this vector on its diagonal."""
    return np.where(np.eye(entries.shape[-1], dtype=bool), entries[..., None], 0.0)


def block_diagonal(blocks: Sequence[Floats]) -> Floats:
    """The matrix with these square blocks along its diagonal."""
    edges = np.cumsum([0, *(block.shape[-1] for block in blocks)])
    batch = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    matrix = np.zeros((*batch, edges[-1], edges[-1]))
    for block, (start, stop) in zip(blocks, pairwise(edges), strict=True):
        matrix[..., start:stop, start:stop] = block
    return matrix


def outer(entries: Floats) -> Floats:
    """The outer product of a vector with itself."""
    return entries[..., :, None] * entries[..., None, :]
