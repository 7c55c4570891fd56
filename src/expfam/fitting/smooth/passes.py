"""Passes over the rows that count, as plain arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Codes, Floats
from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.data.chunks import chained
from expfam.data.groups import Groups
from expfam.data.support import Support
from expfam.data.threads import reduce_all

T = TypeVar("T")

KEPT_ROWS = 2**21  # up to which the rows are read once, and kept in memory between the passes
JOINED_ROWS = 2**16  # up to which they are joined
SHARED_ROWS = 2**14  # from which a lone piece is cut in two


@dataclass(slots=True)
class Piece:
    """The rows of a block that are in the support, and that have weight."""

    x: Floats
    weights: Floats | None = None
    codes: Codes | None = None  # each row's group among `places`; None for a single fit
    places: Codes | None = None  # those groups' numbers in the batch

    @classmethod
    def of(cls, block: Block, limits: Support, places: Codes | None = None) -> Piece:
        if limits.whole and places is None and (collapsed := block.collapsed()):
            block = collapsed[0]
        weights = None if block.weights is None else block.weights.astype(np.float64, copy=False)
        codes = None if places is None else block.row_codes()
        piece = cls(block.data.floats(), weights, codes, places)
        if weights is None and kernels.all_within(piece.x, limits.bounds):
            return piece
        return piece.take(block.counted(limits.contains(piece.x)))

    @classmethod
    def joined(cls, pieces: Sequence[Piece]) -> Piece:
        x, weights = np.concatenate([piece.x for piece in pieces]), None
        if any(piece.weights is not None for piece in pieces):
            weights = np.concatenate([piece.row_weights() for piece in pieces])
        if pieces[0].places is None:
            return cls(x, weights)
        groups = np.concatenate([piece.row_groups() for piece in pieces])
        places, codes = np.unique(groups, return_inverse=True)
        return cls(x, weights, codes.astype(np.int32), places)

    def row_weights(self) -> Floats:
        return np.ones(len(self.x)) if self.weights is None else self.weights

    def row_groups(self) -> Codes:
        """The number of each row's group in the batch."""
        assert self.places is not None and self.codes is not None
        return self.places.take(self.codes)

    def take(self, rows: slice | Bools) -> Piece:
        weights = None if self.weights is None else self.weights[rows]
        codes = None if self.codes is None else self.codes[rows]
        return Piece(self.x[rows], weights, codes, self.places)

    def renumbered(self, numbers: Codes) -> Piece:
        """The rows of those groups that have a new number, which the others lack as -1."""
        assert self.places is not None and self.codes is not None
        is_kept = numbers[self.places] >= 0
        rows = self.take(is_kept[self.codes])
        codes = (np.cumsum(is_kept, dtype=np.int32) - 1)[rows.codes]
        # A piece with no group left still needs one, to hold its sums of nothing.
        places = numbers[self.places[is_kept]] if is_kept.any() else np.zeros(1, np.int32)
        return Piece(rows.x, rows.weights, codes, places)

    def thinned(self, stride: int) -> Piece:
        """A copy of every so many rows, as one group."""
        weights = None if self.weights is None else self.weights[::stride].copy()
        return Piece(self.x[::stride].copy(), weights)

    def sums(self, table: Floats) -> Floats:
        """The weighted sum of each row of a table that has a column for each value, by group."""
        if self.places is None:
            total: Floats = table.sum(axis=1) if self.weights is None else table @ self.weights
            return total[None]
        return kernels.group_sums(table.T, self.weights, self.codes, len(self.places))


class Passes(Protocol):
    def fold(self, work: Callable[[Piece], T], join: Callable[[list[T]], T]) -> T:
        """One pass: each piece's result, joined in a tree that does not depend on the threads."""

    def mapped(self, change: Callable[[Piece], Piece]) -> Passes:
        """Passes over the pieces as they are changed."""


class Kept(NamedTuple):
    """Passes over pieces that are in memory."""

    pieces: Sequence[Piece]
    workers: int | None = 1

    @classmethod
    def of(cls, pieces: Sequence[Piece], workers: int | None) -> Kept:
        """Few rows are joined, since each piece costs calls of the formula; many go to threads."""
        n_rows = sum(len(piece.x) for piece in pieces)
        if len(pieces) > 1 and 0 < n_rows <= JOINED_ROWS:
            pieces = [Piece.joined(pieces)]
        if len(pieces) == 1 and n_rows >= SHARED_ROWS:
            pieces = [pieces[0].take(slice(n_rows // 2)), pieces[0].take(slice(n_rows // 2, None))]
        return cls(pieces, workers)

    def fold(self, work: Callable[[Piece], T], join: Callable[[list[T]], T]) -> T:
        pieces = self.pieces
        return reduce_all(len(pieces), lambda number: work(pieces[number]), join, self.workers)

    def mapped(self, change: Callable[[Piece], Piece]) -> Kept:
        return Kept.of([change(piece) for piece in self.pieces], self.workers)


class Reread(NamedTuple):
    """Passes that each read the user's data again."""

    rows: Rows
    prepare: Callable[[Block], Piece]

    def fold(self, work: Callable[[Piece], T], join: Callable[[list[T]], T]) -> T:
        prepare = self.prepare
        result = self.rows.fold(lambda block: work(prepare(block)), join, quiet=False)
        assert result is not None
        return result

    def mapped(self, change: Callable[[Piece], Piece]) -> Reread:
        prepare = self.prepare
        return Reread(self.rows, lambda block: change(prepare(block)))


def _piece_of(limits: Support, groups: Groups | None, block: Block) -> Piece:
    places = None if groups is None or block.groups is None else groups.find(block.groups)
    return Piece.of(block, limits, places)


def passes_over(rows: Rows, limits: Support, groups: Groups | None, n_rows: int) -> Passes:
    """`groups` are those of the batch, if there is one, and `n_rows` those of all the pieces."""
    prepare = partial(_piece_of, limits, groups)
    if n_rows > KEPT_ROWS:
        return Reread(rows, prepare)
    return Kept.of(rows.collect(prepare), rows.workers)


def sample_of(passes: Passes, stride: int) -> Piece:
    """Every so many rows, as one group."""
    pieces: list[Piece] = passes.fold(lambda piece: [piece.thinned(stride)], chained)
    return Piece.joined(pieces)
