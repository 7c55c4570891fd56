"""The first pass of a smooth fit: it checks the rows, and finds the groups and their extremes."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from expfam.core.options import Options, Solution
from expfam.core.protocols import Smooth
from expfam.core.rows import Rows
from expfam.core.stats import Stats
from expfam.data.block import Block
from expfam.data.groups import Groups
from expfam.data.partly_known import bounded
from expfam.fitting.outcomes import opened
from expfam.fitting.smooth.passes import Piece
from expfam.fitting.sufficient import gather
from expfam.summaries.base import Summary
from expfam.summaries.derivatives import Derivatives
from expfam.summaries.extremes import Extremes
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint
from expfam.summaries.totals import Totals


class Solved(NamedTuple):
    """A family's solution on some rows, before it is made a Fit."""

    family: Smooth  # with its fixed parameters in the shape of the batch
    solution: Solution
    summary: Derivatives
    stats: Stats  # of the first pass, which has the groups


def _survey(family: Smooth, with_moments: bool, block: Block) -> Joint:
    block = bounded(block, family.row_spec, family.limits)
    extremes = Extremes.of(block, family.limits)
    sizes = np.ones((block.n_groups, 2))  # each group's rows, and the blocks that it is in
    if block.codes is not None:
        sizes[:, 0] = np.bincount(block.codes, minlength=block.n_groups)
    elif block.groups is None and (family.limits.whole or with_moments):
        sizes[:, 0] = len(Piece.of(block, family).x)  # once equal rows are merged
    else:
        sizes[:, 0] = block.n_rows // block.n_groups
    parts: list[Summary] = [extremes, Totals(extremes.tally, sizes)]
    return Joint([*parts, Gaps.of(Gap.SQUARE, block, family.limits)] if with_moments else parts)


def _piece_of(family: Smooth, groups: Groups | None, keyed: bool, block: Block) -> Piece:
    places = None
    if groups is not None and block.groups is not None:
        # The cells that axis= leaves are known by their places, so need no search.
        places = groups.find(block.groups) if keyed else block.groups.keys[0].astype(np.int32)
    return Piece.of(block, family, places)


class Survey:
    """Its arrays have one flat axis over the groups, even if there is only one.

    `family` and `options` are in the shape of the batch. Only the `active` groups can be fitted.
    """

    def __init__(self, family: Smooth, rows: Rows, options: Options, with_moments: bool) -> None:
        self.stats = gather(family, rows, summarise=partial(_survey, family, with_moments))
        self.family, summary, self.options = opened(family, self.stats, options)
        assert self.stats.part is not None and isinstance(summary, Joint)
        groups = self.stats.part.groups
        self.is_batch, self.batch = groups is not None, np.shape(summary.n)
        self.tally, self.active = summary.tally, np.ravel((summary.n > 0) & (summary.n_bad == 0))
        extremes = summary.part(0, Extremes)
        self.least, self.greatest = np.ravel(extremes.least), np.ravel(extremes.greatest)
        self.n_rows, self.n_blocks = summary.part(1, Totals).sums.reshape(-1, 2).T
        self.moments = summary.part(2, Gaps) if with_moments else None
        self.reader_of_pieces = partial(_piece_of, family, groups, rows.keyed)

    def flat_family(self) -> Smooth:
        """The family, with any fixed parameters that vary along one flat axis."""
        if not self.family.batch_shape:
            return self.family
        return self.family.members_at(np.unravel_index(np.arange(prod(self.batch)), self.batch))
