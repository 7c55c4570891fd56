"""Passes over the rows that count, as plain arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Codes, Floats, Ints
from expfam.core.protocols import Ordered
from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.data.chunks import chained
from expfam.data.partly_known import Bounded, Ends, bounded
from expfam.data.threads import reduce_all

T = TypeVar("T")

KEPT_ROWS = 2**21  # up to which the rows are read once, and kept in memory between the passes
JOINED_ROWS = 2**16  # up to which they are joined
SHARED_ROWS = 2**14  # from which a lone piece is cut in two
FEWEST_TO_MERGE = 1024


@dataclass(slots=True)
class Piece:
    """The rows of a block that are in the support, and that have weight."""

    x: Floats
    weights: Floats | None = None
    codes: Codes | None = None  # each row's group among `places`; None for a single fit
    places: Codes | None = None  # those groups' numbers in the batch
    ends: Ends | None = None  # of rows that are partly known, of which x is only typical
    is_merged: bool = False  # whether equal rows have been made one

    @classmethod
    def of(cls, block: Block, family: Ordered, places: Codes | None = None) -> Piece:
        limits = family.limits
        block = bounded(block, family.row_spec, limits)
        ends = block.data.ends if isinstance(block.data, Bounded) else None
        collapsed = block.collapsed() if limits.whole and places is None and not ends else None
        block = block if collapsed is None else collapsed[0]
        weights = None if block.weights is None else block.weights.astype(np.float64, copy=False)
        codes = None if places is None else block.row_codes()
        piece = cls(block.data.floats(), weights, codes, places, ends, collapsed is not None)
        if kernels.all_within(piece.x, limits.bounds) and (weights is None or weights.all()):
            return piece
        return piece.take(block.counted(limits.contains(piece.x)))

    @classmethod
    def joined(cls, pieces: Sequence[Piece]) -> Piece:
        x, weights = np.concatenate([piece.x for piece in pieces]), None
        if any(piece.weights is not None for piece in pieces):
            weights = np.concatenate([piece.row_weights() for piece in pieces])
        each = [piece.ends for piece in pieces if piece.ends is not None]
        ends = Ends.joined(each) if each else None
        if pieces[0].places is None:
            return cls(x, weights, ends=ends, is_merged=all(piece.is_merged for piece in pieces))
        places = np.unique(np.concatenate([piece.group_places() for piece in pieces]))
        codes = [
            np.searchsorted(places, p.group_places()).astype(np.int32)[p.codes] for p in pieces
        ]
        return cls(x, weights, np.concatenate(codes), places, ends)

    def group_places(self) -> Codes:
        """The numbers of its groups in the batch."""
        assert self.places is not None
        return self.places

    def row_weights(self) -> Floats:
        return np.ones(len(self.x)) if self.weights is None else self.weights

    def row_groups(self) -> Codes:
        """The number of each row's group in the batch."""
        assert self.places is not None and self.codes is not None
        return self.places.take(self.codes)

    def take(self, rows: slice | Bools | Ints) -> Piece:
        weights = None if self.weights is None else self.weights[rows]
        codes = None if self.codes is None else self.codes[rows]
        ends = None if self.ends is None else self.ends.take(rows)
        return Piece(self.x[rows], weights, codes, self.places, ends, self.is_merged)

    def by_group(self) -> Piece:
        """With its rows in the order of their groups."""
        if self.codes is None or (self.codes[1:] >= self.codes[:-1]).all():
            return self
        return self.take(kernels.group_order(self.codes, len(self.group_places()))[0])

    def of_groups(self, wanted: Bools) -> Piece:
        """The rows of some groups, for which `wanted` has a flag at their place in the batch."""
        is_kept = wanted[self.group_places()]
        if is_kept.all():
            return self
        rows = self.take(is_kept[self.codes])
        codes = (np.cumsum(is_kept, dtype=np.int32) - 1)[rows.codes]
        return replace(rows, codes=codes, places=self.group_places()[is_kept])

    def renumbered(self, numbers: Codes) -> Piece:
        """The rows of those groups that have a new number, which the others lack as -1."""
        rows = self.of_groups(numbers >= 0)
        places = numbers[rows.group_places()]
        # A piece with no group left still needs one, to hold its sums of nothing.
        return replace(rows, places=places if len(places) else np.zeros(1, np.int32))

    def thinned(self, stride: int) -> Piece:
        """A copy of every so many rows, as one group."""
        rows = self.take(slice(None, None, stride))
        weights = None if rows.weights is None else rows.weights.copy()
        ends = rows.ends and Ends.joined([rows.ends])
        return Piece(rows.x.copy(), weights, ends=ends, is_merged=self.is_merged)

    def thinned_by_group(self, strides: Ints) -> Piece:
        """A copy of every so many rows of each group, and of none where the stride is 0."""
        if self.places is None:
            # Merged rows are few, and any of them may hold most of the weight.
            return self.thinned(1 if self.is_merged and len(self.x) < 256 else int(strides[0]))
        piece = self.of_groups(strides > 0)
        if strides.max() > 1:
            piece = piece.by_group()
            return piece.take(np.arange(len(piece.x)) % strides[piece.row_groups()] == 0)
        return piece.take(np.arange(len(piece.x))) if piece is self else piece

    def as_exact(self) -> Piece:
        """With each row taken to be at its typical value."""
        return replace(self, ends=None)

    def merged(self) -> Piece:
        """With rows that are partly known and equal as one, if there are many such, as in bins."""
        if self.ends is None or self.places is not None or len(self.x) < FEWEST_TO_MERGE:
            return self
        probe = self.x[:: len(self.x) // 256]
        if 2 * len(np.unique(probe)) > len(probe):
            return self
        records = np.column_stack([end for end in self.ends if end is not None])
        as_bytes = records.view(f"S{records[0].nbytes}").reshape(-1)
        firsts, codes = kernels.encode_records(as_bytes)
        weights = np.bincount(codes, self.row_weights()).astype(np.float64)
        return replace(self.take(firsts.astype(np.intp)), weights=weights, is_merged=True)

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


def passes_over(rows: Rows, read: Callable[[Block], Piece], n_rows: int) -> Passes:
    """`n_rows` are those of all the pieces that `read` makes of the blocks."""
    # The ends of a row take three times the memory of its value.
    if n_rows > (KEPT_ROWS // 2 if rows.is_partly_known else KEPT_ROWS):
        return Reread(rows, lambda block: read(block).merged())
    return Kept.of(rows.collect(lambda block: read(block).merged()), rows.workers)


def sample_of(passes: Passes, stride: int) -> Piece:
    """Every so many rows, as one group."""
    pieces: list[Piece] = passes.fold(lambda piece: [piece.thinned(stride)], chained)
    return Piece.joined(pieces)


def sample_by_group(passes: Passes, strides: Ints) -> Piece:
    """Every so many rows of each group, and none of a group whose stride is 0."""
    pieces: list[Piece] = passes.fold(lambda piece: [piece.thinned_by_group(strides)], chained)
    return Piece.joined(pieces)
