"""Long sequences cut into overlapping windows, which threads and vector lanes smooth apart.

A chain forgets, so a margin of rows on each side stands in for the rest of the sequence. That is
checked, not assumed: two neighbours must find the same probabilities where they meet, each to a
relative TOLERANCE. Forward and backward steps never widen such a gap.
"""

from __future__ import annotations

import threading

import numpy as np

MARGINS = (192, 1536)  # rows, tried in turn
WIDE = 16  # margins in the part of a window that counts
TOLERANCE = 1e-12
CELLS = 2**18  # rows times states in a piece
LANES = 4  # in the widest pack, so that the pieces are the same on every build


class Unforgotten(Exception):
    """The margins were too short."""


class Windows:
    """Each is (begin, first, last, end), as `smooth_windows` takes them."""

    def __init__(self, edges: np.ndarray, margin: int, k: int) -> None:
        lengths, size = np.diff(edges), WIDE * margin
        counts = -(-lengths // size)
        self.sequences = np.repeat(np.arange(len(lengths)), counts)
        begin, end = edges[self.sequences], edges[self.sequences + 1]
        place = np.arange(len(begin)) - (np.cumsum(counts) - counts)[self.sequences]
        first = begin + (end - begin) * place // counts[self.sequences]
        last = np.append(first[1:], edges[-1])
        self.bounds = np.column_stack(
            [np.maximum(first - margin, begin), first, last, np.minimum(last + margin, end)]
        )
        rows = max(CELLS // k, size)
        self.cuts = np.append(
            np.unique(np.searchsorted(first, np.arange(0, first[-1] + 1, rows)) // LANES) * LANES,
            len(first),
        )
        self.n_pieces = len(self.cuts) - 1
        self.seams, self.lock = np.full((len(first), 2, 2, k), np.nan), threading.Lock()

    def _by_length(self, number: int) -> np.ndarray:
        first, last = self.cuts[number : number + 2]
        return first + np.argsort(
            self.bounds[first:last, 3] - self.bounds[first:last, 0], kind="stable"
        )

    def piece(self, number: int) -> tuple[slice, slice, np.ndarray, np.ndarray]:
        """The rows to read, those that count, the windows in the former, and their sequences."""
        head, tail = self.bounds[[self.cuts[number], self.cuts[number + 1] - 1]].tolist()
        own = self._by_length(number)
        read, counted = slice(head[0], tail[3]), slice(head[1], tail[2])
        return read, counted, self.bounds[own] - head[0], self.sequences[own]

    def check(self, number: int, seams: np.ndarray) -> None:
        """Compare a piece's windows with each other, and with the neighbours that are done."""
        first, last = self.cuts[number : number + 2]
        later = np.arange(first, min(last + 1, len(self.bounds)))
        later = later[self.bounds[later, 0] < self.bounds[later, 1]]
        with self.lock:  # so that the second of two neighbours sees the first
            self.seams[self._by_length(number)] = seams
            left, right = self.seams[later - 1, 1], self.seams[later, 0]
        if (np.abs(left - right) > TOLERANCE * left + 1e-280).any():
            raise Unforgotten
