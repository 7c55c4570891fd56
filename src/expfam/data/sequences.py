"""Rows that form sequences, cut into blocks that each hold whole ones."""

from __future__ import annotations

from functools import partial
from operator import add
from typing import Any

import numpy as np

from expfam._types import Array, Floats, Ints
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.containers import as_data
from expfam.data.labels import as_list, concatenated, encode
from expfam.data.source import Source
from expfam.data.support import COUNTS
from expfam.data.weights import Weights
from expfam.errors import DataError

ROWS = 2**15  # in a block of short sequences


def edges_of(lengths: Any, n_rows: int) -> Ints:
    """Where each sequence starts, and the last ends."""
    counts = np.array([n_rows], float) if lengths is None else as_data(lengths).floats()
    if counts.ndim != 1 or not COUNTS.contains(counts).all() or counts.sum() != n_rows:
        raise DataError(f"lengths must be whole numbers from 0 that sum to the {n_rows} rows")
    return np.append(0, np.cumsum(counts)).astype(np.int64)


def runs_of(keys: Data) -> Ints:
    """The lengths of the runs of equal keys."""
    labels, codes = keys.labels()
    starts = np.flatnonzero(np.diff(codes, prepend=-2))
    if len(starts) > len(labels) or codes.min(initial=0) < 0:
        raise DataError(
            "The rows of each sequence must be next to each other, and each needs a key"
        )
    return np.diff(starts, append=len(codes))


def keys_of_runs(keys: Data) -> Array:
    """The key of each run of equal keys."""
    labels, codes = keys.labels()
    last_rows: Ints = np.cumsum(runs_of(keys)) - 1
    return labels[codes[last_rows]]


def weights_of_sequences(column: Data, lengths: Any) -> Floats:
    """Each sequence's weight, from a column that holds it in all the sequence's rows."""
    weights, edges = column.floats(), edges_of(lengths, column.shape[0])
    firsts: Floats = weights[np.minimum(edges[:-1], len(weights) - 1)]
    if not np.array_equal(np.repeat(firsts, np.diff(edges)), weights, equal_nan=True):
        raise DataError("A sequence has one weight, but sample_weight= varies within one")
    return firsts


def require_distinct(keys: list[Array]) -> None:
    """Refuse a sequence that lies in more than one chunk, given the keys of those in each."""
    if len(keys) < 2:
        return
    labels, codes = encode(concatenated(keys))
    counts = np.bincount(codes)
    if counts.max() > 1:
        raise DataError(
            "The rows of each sequence must be next to each other, and with Dask in one partition. "
            f"Those of {as_list(labels[counts > 1])[0]!r} are not."
        )


class SequenceSource(Source):
    """Blocks of whole sequences, where the weights are given for each sequence."""

    def __init__(self, data: Data, weights: Any, lengths: Any, max_memory: float) -> None:
        self.data = data
        self.max_memory = max_memory
        edges = edges_of(lengths, data.shape[0])
        has_rows = np.diff(edges) > 0
        self.edges = np.append(edges[:-1][has_rows], edges[-1])
        self.sequence_weights: Floats | None = None
        if weights is not None:
            if as_data(weights).shape != has_rows.shape:
                raise DataError(
                    f"sample_weight needs one weight for each of the {len(has_rows)} sequences"
                )
            checked = Weights(weights, has_rows.shape, (0,)).read((slice(None),))
            self.sequence_weights = checked.floats()[has_rows]
        # A block starts with the first sequence at or after each multiple of ROWS.
        even_cuts = np.append(np.arange(0, edges[-1], ROWS), edges[-1])
        self.cuts = np.unique(np.searchsorted(self.edges, even_cuts))
        self.count = len(self.cuts) - 1
        self.cells = ROWS
        self.scratch = {}

    def block(self, number: int) -> Block:
        first, last = self.cuts[number : number + 2]
        edges = self.edges[first : last + 1]
        weights = None
        if self.sequence_weights is not None:
            weights = np.repeat(self.sequence_weights[first:last], np.diff(edges))
        start = int(edges[0])
        data = self.data.box((slice(start, edges[-1]),))
        return Block(data, weights, self.max_memory, partial(add, start), edges=edges - start)
