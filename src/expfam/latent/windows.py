"""Long sequences cut into overlapping windows, which threads and vector lanes smooth apart.

A chain forgets, so a margin of rows on each side stands in for the rest of the sequence. That is
checked, not assumed: two neighbours must find the same probabilities where they meet, each to a
relative TOLERANCE. Forward and backward steps never widen such a gap.
"""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np

from expfam._types import Floats, Ints

MARGINS = (192, 1536)  # rows, tried in turn
WIDE = 16  # margins in the part of a window that counts
TOLERANCE = 1e-12
CELLS = 2**18  # rows times states in a piece
LANES = 4  # in the widest pack, so that the pieces are the same on every build

# The bounds of a window, as `smooth_windows` takes them. It reads the rows from BEGIN up to END,
# and those from FIRST up to LAST count.
BEGIN, FIRST, LAST, END = range(4)


class MarginTooShort(Exception):
    """Two windows disagree where they meet: the chain has not forgotten what lies beyond."""


class Piece(NamedTuple):
    """The windows that one thread smooths at a time."""

    read: slice  # the rows that they read
    counted: slice  # those among them that count
    bounds: Ints  # of each window, within the rows that are read
    sequences: Ints  # the number of each window's sequence


class Windows:
    """The windows over sequences with these `edges`, for a chain of `k` states."""

    def __init__(self, edges: Ints, margin: int, k: int) -> None:
        size = WIDE * margin
        per_sequence = -(-np.diff(edges) // size)
        sequences = np.repeat(np.arange(len(per_sequence)), per_sequence)
        start, stop = edges[sequences], edges[sequences + 1]
        windows_before = np.cumsum(per_sequence) - per_sequence
        place_in_sequence = np.arange(len(sequences)) - windows_before[sequences]
        first = start + (stop - start) * place_in_sequence // per_sequence[sequences]
        last = np.append(first[1:], edges[-1])
        begin, end = np.maximum(first - margin, start), np.minimum(last + margin, stop)
        self._sequences, self._bounds = sequences, np.column_stack([begin, first, last, end])

        rows_in_piece = max(CELLS // k, size)
        openers = np.searchsorted(first, np.arange(0, first[-1] + 1, rows_in_piece))
        # Piece i has the windows between entries i and i + 1.
        self._cuts = np.append(np.unique(openers // LANES) * LANES, len(first))
        self.n_pieces = len(self._cuts) - 1

        # The forward and backward probabilities at each end of each window, once it is smoothed.
        self._seams = np.full((len(first), 2, 2, k), np.nan)
        self._lock = threading.Lock()

    def _by_length(self, number: int) -> Ints:
        """A piece's windows, shortest first, so that those which share a pack end together."""
        first, last = self._cuts[number : number + 2]
        bounds = self._bounds[first:last]
        windows: Ints = first + np.argsort(bounds[:, END] - bounds[:, BEGIN], kind="stable")
        return windows

    def piece(self, number: int) -> Piece:
        """One of the `n_pieces`."""
        head, tail = self._bounds[[self._cuts[number], self._cuts[number + 1] - 1]].tolist()
        own = self._by_length(number)
        read, counted = slice(head[BEGIN], tail[END]), slice(head[FIRST], tail[LAST])
        return Piece(read, counted, self._bounds[own] - head[BEGIN], self._sequences[own])

    def check(self, number: int, seams: Floats) -> None:
        """Compare a piece's windows with each other, and with the neighbours that are done."""
        first, last = self._cuts[number : number + 2]
        later = np.arange(first, min(last + 1, len(self._bounds)))
        # A window with no margin before it opens a sequence, and so meets no other.
        later = later[self._bounds[later, BEGIN] < self._bounds[later, FIRST]]
        with self._lock:  # so that the second of two neighbours sees the first
            self._seams[self._by_length(number)] = seams
            left, right = self._seams[later - 1, 1], self._seams[later, 0]
        if (np.abs(left - right) > TOLERANCE * left + 1e-280).any():
            raise MarginTooShort
