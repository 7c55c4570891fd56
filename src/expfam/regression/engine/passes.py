"""Passes over a regression's rows as sheets, which are kept where they take little memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Floats, Ints
from expfam.core.protocols import Summariser
from expfam.core.rows import Rows
from expfam.core.stats import Stats
from expfam.data.block import Address, Block
from expfam.data.chunks import chained
from expfam.data.groups import Groups
from expfam.data.threads import reduce_all
from expfam.fitting.sufficient import gather
from expfam.regression.design.layout import Arrangement
from expfam.regression.design.rows import RegressionRows
from expfam.regression.design.sheets import Sheet
from expfam.summaries.totals import Totals

T = TypeVar("T")

COPIED_BYTES = 48 * 2**20  # that the sheets of rows in memory may add to them
HELD_BYTES = 128 * 2**20  # of rows from elsewhere, which are then read no more
FEW_CELLS = 2**16  # in all the sheets, which no thread would be worth waking for

Summed = tuple[Ints, Floats]  # the places of some groups, and a row for each


class Passes:
    """`counts` has the number of rows that count in each group."""

    def __init__(
        self, rows: Rows, sheet_of: Callable[[Block], Sheet], counts: Ints, kept: list[Sheet] | None
    ) -> None:
        self._rows, self._sheet_of, self.counts, self._kept = rows, sheet_of, counts, kept

    def __getstate__(self) -> dict[str, object]:
        """A function that is sent to a worker may hold this, but must not bring the data."""
        return {}

    def fold(self, work: Callable[[Sheet], T], join: Callable[[list[T]], T]) -> T:
        """Each sheet's result, joined in a fixed tree."""
        if (sheets := self._kept) is None:
            sheet_of = self._sheet_of
            result = self._rows.fold(lambda block: work(sheet_of(block)), join, False)
            assert result is not None
            return result
        if len(sheets) == 1:
            return work(sheets[0])
        is_small = self.counts.sum() * len(sheets[0].dense) < FEW_CELLS
        workers = 1 if is_small else self._rows.workers
        return reduce_all(len(sheets), lambda number: work(sheets[number]), join, workers)

    def collect(self, work: Callable[[Sheet], T], active: Bools | None = None) -> list[T]:
        """Each sheet's result, in the order of the rows."""

        def listed(sheet: Sheet) -> list[T]:
            own = sheet if active is None else sheet.of_groups(active)
            return [] if own is None else [work(own)]

        return self.fold(listed, chained)

    def sums(self, work: Callable[[Sheet], Floats], active: Bools) -> Floats:
        """The total of each group's row of results. It is 0 for a group that is not active."""

        def placed(sheet: Sheet) -> Summed | None:
            own = sheet.of_groups(active)
            return None if own is None else (own.places, work(own))

        found = self.fold(placed, _added)
        assert found is not None
        places, table = found
        if len(active) == 1:
            return table
        whole = np.zeros((len(active), table.shape[1]))
        whole[places] = table
        return whole

    def thinned(self, size: int) -> Passes:
        """Over a sample of about so many rows of each group, which is in memory."""
        if self._kept is not None and self.counts.max() <= size:
            return self
        shares, is_kept = size / np.maximum(self.counts, 1), self._kept is not None

        def thin(sheet: Sheet) -> Sheet:
            return sheet.thinned(shares) if is_kept else sheet.thinned(shares).compacted()

        sheets = [thin(sheet) for sheet in self._kept] if self._kept else self.collect(thin)
        counts = np.zeros(len(self.counts), np.intp)
        for sheet in sheets:
            counts[sheet.places] += sheet.counts
        return Passes(self._rows, self._sheet_of, counts, sheets)

    def in_one_sheet(self) -> Passes:
        """Over a copy of the rows, which are of one group and are in memory."""
        assert self._kept is not None
        return Passes(self._rows, self._sheet_of, self.counts, [Sheet.joined(self._kept)])


def _added(parts: Sequence[Summed | None]) -> Summed | None:
    present = [part for part in parts if part is not None]
    if not present:
        return None
    (places, total), *others = present
    if all(np.array_equal(places, theirs) for theirs, _ in others):
        for _, table in others:
            total += table
        return places, total
    places, codes = np.unique(np.concatenate([own for own, _ in present]), return_inverse=True)
    tables = np.concatenate([table for _, table in present])
    return places, kernels.group_sums(tables, None, codes.astype(np.int32), len(places))


def _placed(sheet: Sheet, own: Groups | None, groups: Groups | None) -> Sheet:
    if own is None or groups is None:
        return sheet
    return replace(sheet, places=groups.find(own).astype(np.intp))


def _sheet_of(
    spec: RegressionRows, arrangement: Arrangement, groups: Groups | None, block: Block
) -> Sheet:
    return _placed(Sheet.of(spec, arrangement, block), block.groups, groups)


def surveyed(
    model: Summariser, spec: RegressionRows, arrangement: Arrangement, rows: Rows
) -> tuple[Stats, Passes]:
    """The first pass, which checks the rows and finds their groups."""
    read: dict[Address, tuple[Sheet, Groups | None]] = {}
    copied = [0 if rows.in_memory else COPIED_BYTES + 1]

    def survey(block: Block) -> Totals:
        sheet = Sheet.of(spec, arrangement, block)
        if sum(copied) <= COPIED_BYTES:
            copied.append(sheet.copied_bytes)
            read[block.address] = sheet, block.groups
        return Totals(sheet.tally, sheet.counts[:, None].astype(np.float64))

    stats = gather(model, rows, summarise=survey)
    if stats.part is None:
        return stats, Passes(
            rows, partial(_sheet_of, spec, arrangement, None), np.zeros(1, int), []
        )
    assert isinstance(stats.part.summary, Totals)
    counts, groups = stats.part.summary.sums[:, 0].astype(np.intp), stats.part.groups
    sheet_of, kept = partial(_sheet_of, spec, arrangement, groups), None
    if sum(copied) <= COPIED_BYTES:
        kept = [_placed(*read[address], groups) for address in sorted(read)]
    elif not rows.in_memory:
        n_columns = arrangement.n_dense + 2 * len(arrangement.coded) + 4
        if 8 * counts.sum() * n_columns <= HELD_BYTES:
            kept = rows.collect(lambda block: sheet_of(block).compacted())
    return stats, Passes(rows, sheet_of, counts, kept)
