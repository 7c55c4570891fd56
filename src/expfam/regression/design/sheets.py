"""A block of rows as the kernels take it. Its columns are the user's, where they can be."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from expfam._build import kernels
from expfam._types import Array, Bools, Codes, Floats, Ints
from expfam.data.block import Block
from expfam.regression.design.layout import Arrangement, Dense
from expfam.regression.design.rows import Reading, RegressionRows, Targets

RUN = 32  # consecutive rows of a sample, which share their cache lines


@dataclass(slots=True)
class Sheet:
    """The rows that count are those in `rows`, and group g has those between two of its `edges`."""

    arrangement: Arrangement
    dense: tuple[Array | None, ...]  # None for an intercept
    coded: tuple[tuple[Array, Array | None], ...]  # each term's codes and values
    offset: Array | None
    targets: Targets
    weights: Array | None
    rows: Codes | None  # None for all, in their order
    edges: Ints
    places: Ints  # of its groups, among those of the fit
    tally: Floats

    @classmethod
    def of(cls, spec: RegressionRows, arrangement: Arrangement, block: Block) -> Sheet:
        """Without the rows that lack a variable, are bad, or have no weight."""
        return cls.read(Reading(spec, block.data), arrangement, block)

    @classmethod
    def read(cls, reading: Reading, arrangement: Arrangement, block: Block) -> Sheet:
        """The same, by a reading that can then say which rows were bad."""
        dense = tuple(dense_column(reading, column) for column in arrangement.dense)
        coded = []
        for term in arrangement.coded:
            codes, values = reading.coded(term.coding)
            assert codes is not None
            coded.append((codes, values))
        offset, targets = reading.offset(), reading.targets(block.position, block.weights)
        reading.require_levels(block.weights)
        tally, usable = screened(reading, block)
        rows, edges = _by_group(block, usable)
        places = np.arange(block.n_groups)
        return cls(
            arrangement,
            dense,
            tuple(coded),
            offset,
            targets,
            block.weights,
            rows,
            edges,
            places,
            tally,
        )

    @property
    def for_kernels(self) -> tuple[object, ...]:
        """What they take as the columns."""
        arrangement = self.arrangement
        coded = tuple(
            (codes, values, term.first, term.coding.width, term.predictor)
            for (codes, values), term in zip(self.coded, arrangement.coded, strict=True)
        )
        n_rows = len(self.targets.low)
        return n_rows, self.dense, arrangement.starts, coded, self.offset, self.rows, self.edges

    @property
    def count(self) -> int:
        """Of the rows that count."""
        return int(self.edges[-1])

    @property
    def counts(self) -> Ints:
        """The same in each group."""
        return self.edges[1:] - self.edges[:-1]

    @property
    def counted(self) -> Codes | slice:
        """What picks them from a column."""
        return slice(None) if self.rows is None else self.rows

    def row_groups(self) -> Ints:
        """The place of each one's group."""
        return np.repeat(self.places, self.counts)

    def counted_targets(self) -> Targets:
        """Theirs."""
        return self.targets.take(self.counted)

    def counted_weights(self) -> Floats:
        """Theirs, which are 1 where the user gave none."""
        if self.weights is None:
            return np.ones(self.count)
        return self.weights[self.counted].astype(np.float64)

    @property
    def copied_bytes(self) -> int:
        """The memory that it holds beside the user's."""
        coded = (array for pair in self.coded for array in pair)
        arrays = [*self.dense, *coded, self.offset, *self.targets, self.weights, self.rows]
        distinct = {id(array): array for array in arrays if array is not None}
        return sum(array.nbytes for array in distinct.values() if _is_a_copy(array))

    # Parts of it

    def at(self, chosen: Ints, edges: Ints, places: Ints) -> Sheet:
        """Some of the rows that count, by their numbers among those, and in other groups."""
        rows = chosen.astype(np.int32) if self.rows is None else self.rows[chosen]
        return replace(self, rows=rows, edges=edges, places=places)

    def of_groups(self, wanted: Bools) -> Sheet | None:
        """With those of the fit's groups alone; None if it has none of them."""
        own = wanted[self.places]
        if own.all() or not own.any():
            return self if own.all() else None
        counts = self.counts
        edges = np.append(0, np.cumsum(counts[own]))
        return self.at(np.flatnonzero(np.repeat(own, counts)), edges, self.places[own])

    def thinned(self, shares: Floats) -> Sheet:
        """About this share of the rows of each of the fit's groups, and at least one."""
        counts = self.counts
        kept = np.minimum(np.ceil(counts * shares[self.places]).astype(np.int64), counts)
        if np.array_equal(kept, counts):
            return self
        edges = np.append(0, np.cumsum(kept))
        ranks = np.arange(edges[-1]) - np.repeat(edges[:-1], kept)
        within_run = ranks % np.repeat(np.where(kept > 8 * RUN, RUN, 1), kept)
        strides = np.repeat(counts / np.maximum(kept, 1), kept)
        chosen = ((ranks - within_run) * strides).astype(np.int64) + within_run
        return self.at(chosen + np.repeat(self.edges[:-1], kept), edges, self.places)

    def pieces(self, most: int) -> Iterator[Sheet]:
        """Runs of the rows that count, of which none has more than so many."""
        if self.count <= most:
            yield self
            return
        for start in range(0, self.count, most):
            stop = min(start + most, self.count)
            first = int(np.searchsorted(self.edges, start, "right")) - 1
            last = int(np.searchsorted(self.edges, stop, "left"))
            edges = np.clip(self.edges[first : last + 1], start, stop) - start
            yield self.at(np.arange(start, stop), edges, self.places[first:last])

    def compacted(self) -> Sheet:
        """A copy of the rows that count, which holds on to no others."""
        return replace(self.joined([self]), edges=self.edges)

    @classmethod
    def joined(cls, sheets: Sequence[Sheet]) -> Sheet:
        """A copy of the rows that count in each, as the first one's group."""
        picks = [slice(None) if own.rows is None else own.rows.astype(np.intp) for own in sheets]

        def column(parts: Iterable[Array | None]) -> Array | None:
            taken = [
                part[rows] for part, rows in zip(parts, picks, strict=True) if part is not None
            ]
            return np.concatenate(taken) if taken else None

        def columns(parts: Iterable[Iterable[Array | None]]) -> list[Array | None]:
            return [column(alike) for alike in zip(*parts, strict=True)]

        coded = []
        for alike in zip(*(own.coded for own in sheets), strict=True):
            codes, values = columns(alike)
            assert codes is not None
            coded.append((codes, values))
        targets = Targets._make(columns(own.targets for own in sheets))
        return replace(
            sheets[0],
            dense=tuple(columns(own.dense for own in sheets)),
            coded=tuple(coded),
            offset=column(own.offset for own in sheets),
            targets=targets,
            weights=column(own.weights for own in sheets),
            rows=None,
            edges=np.array([0, len(targets.low)]),
        )

    def centres(self) -> Floats:
        """A typical row of each group's dense columns: the median of a few, to ignore outliers."""
        centres = np.zeros((len(self.places), len(self.dense)))
        if not self.count:
            return centres
        spread = (self.counts[:, None] * np.array([0.1, 0.3, 0.5, 0.7, 0.9])).astype(np.intp)
        chosen = np.minimum(self.edges[:-1, None] + spread, self.count - 1)
        rows = chosen if self.rows is None else self.rows[chosen]
        numbers = [(j, column) for j, column in enumerate(self.dense) if column is not None]
        if numbers:
            values = np.array([column[rows] for _, column in numbers], np.float64)
            centres[:, [j for j, _ in numbers]] = np.sort(values, axis=-1)[..., 2].T
        return centres


def _is_a_copy(array: Array) -> bool:
    """A view of the user's column is a small part of its base, or else one of many views of it."""
    base = array.base
    return base is None or (isinstance(base, np.ndarray) and base.nbytes <= array.nbytes + 64)


def dense_column(reading: Reading, column: Dense) -> Array | None:
    """Its numbers; None for an intercept."""
    if column.coding is None:
        return None
    codes, values = reading.coded(column.coding)
    if codes is None:
        return values
    is_level: Array = codes == column.code
    return is_level if values is None else is_level * values


def screened(reading: Reading, block: Block) -> tuple[Floats, Bools | None]:
    """The block's tally, and which rows are usable; None for all."""
    missing, bad, weights = reading.missing(), reading.bad(), block.weights
    if missing is None and bad is None and weights is None and block.codes is None:
        tally = np.zeros((3, block.n_groups))
        tally[0] = block.n_rows // block.n_groups
        return tally, None
    none = np.zeros(block.n_rows, bool)
    bad = none if bad is None else bad
    missing = none if missing is None else missing & ~bad
    usable = block.counted(~(missing | bad))
    return block.tally(missing, bad), None if usable.all() else usable


def _by_group(block: Block, usable: Bools | None) -> tuple[Codes | None, Ints]:
    """The usable rows in the order of their groups, and the edges of those."""
    if block.codes is None or block.n_groups == 1:
        edges = np.arange(block.n_groups + 1) * (block.n_rows // block.n_groups)
        if usable is None:
            return None, edges
        rows = np.flatnonzero(usable)
        return rows.astype(np.int32), np.searchsorted(rows, edges)
    codes = block.codes if usable is None else np.where(usable, block.codes, block.n_groups)
    order, edges = kernels.group_order(codes.astype(np.int32, copy=False), block.n_groups + 1)
    return order[: edges[-2]].astype(np.int32), edges[:-1]
