"""Rows that form sequences, cut into blocks that each hold whole ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam.data.block import Block
from expfam.data.columns import Data, as_data
from expfam.data.labels import as_list, concatenated, encode
from expfam.data.source import Source, Weights
from expfam.data.support import COUNTS
from expfam.errors import DataError

ROWS = 2**15  # in a block of short sequences


def edges_of(lengths: Any, n_rows: int) -> np.ndarray:
    """Where each sequence starts, and the last ends."""
    counts = np.array([n_rows], float) if lengths is None else as_data(lengths).floats()
    if counts.ndim != 1 or not COUNTS.contains(counts).all() or counts.sum() != n_rows:
        raise DataError(f"lengths must be whole numbers from 0 that sum to the {n_rows} rows")
    return np.append(0, np.cumsum(counts)).astype(np.int64)


def runs_of(keys: Data) -> np.ndarray:
    """The lengths of the runs of equal keys."""
    labels, codes = keys.labels()
    starts = np.flatnonzero(np.diff(codes, prepend=-2))
    if len(starts) > len(labels) or codes.min(initial=0) < 0:
        raise DataError(
            "The rows of each sequence must be next to each other, and each needs a key"
        )
    return np.diff(starts, append=len(codes))


def keys_of_runs(keys: Data) -> np.ndarray:
    labels, codes = keys.labels()
    return labels[codes[np.cumsum(runs_of(keys)) - 1]]


def weights_of_sequences(column: Data, lengths: Any) -> np.ndarray:
    """From a column that holds each sequence's weight in all its rows."""
    weights, edges = column.floats(), edges_of(lengths, column.shape[0])
    each = weights[np.minimum(edges[:-1], len(weights) - 1)]
    if not np.array_equal(np.repeat(each, np.diff(edges)), weights, equal_nan=True):
        raise DataError("A sequence has one weight, but sample_weight= varies within one")
    return each


def require_distinct(keys: list[np.ndarray]) -> None:
    """Of the sequences of every chunk."""
    if (
        len(keys) > 1
        and (counts := np.bincount((found := encode(concatenated(keys))).codes)).max() > 1
    ):
        raise DataError(
            "The rows of each sequence must be next to each other, and with Dask in one partition. "
            f"Those of {as_list(found.labels[counts > 1])[0]!r} are not."
        )


class SequenceSource(Source):
    """The weights are those of the sequences."""

    def __init__(self, data: Data, weights: Any, lengths: Any, max_memory: float) -> None:
        self.data, self.max_memory, self.keys, self.weights = data, max_memory, None, None
        edges = edges_of(lengths, data.shape[0])
        filled = np.diff(edges) > 0
        self.edges, self.each = np.append(edges[:-1][filled], edges[-1]), None
        if weights is not None:
            if as_data(weights).shape != filled.shape:
                raise DataError(
                    f"sample_weight needs one weight for each of the {len(filled)} sequences"
                )
            self.each = Weights(weights, filled.shape, (0,)).read((slice(None),)).floats()[filled]
        self.cuts = np.unique(
            np.searchsorted(self.edges, np.append(np.arange(0, edges[-1], ROWS), edges[-1]))
        )
        self.count, self.cells, self.scratch = len(self.cuts) - 1, ROWS, {}

    def block(self, number: int) -> Block:
        first, last = self.cuts[number : number + 2]
        edges = self.edges[first : last + 1]
        weights = None if self.each is None else np.repeat(self.each[first:last], np.diff(edges))
        data = self.data.box((slice(edges[0], edges[-1]),))
        return Block(data, weights, self.max_memory, int(edges[0]).__add__, edges=edges - edges[0])
