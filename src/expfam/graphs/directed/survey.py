"""A first pass over rows that may have gaps, which tells whether they need EM."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import compress
from typing import NamedTuple

import numpy as np

from expfam._types import Floats
from expfam.core.rows import Rows
from expfam.core.stats import Part
from expfam.data.block import Block
from expfam.data.support import REAL
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.dag import Dag
from expfam.graphs.directed.linked import linked_groups
from expfam.graphs.directed.rows import as_frame, with_constants
from expfam.graphs.tables import screen
from expfam.latent.floors import least_deviations
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint
from expfam.summaries.totals import Totals


class Survey(NamedTuple):
    """What is missing from the rows, and how the numbers in them spread."""

    tally: Floats  # of all the columns
    gapped: set[Hashable]  # the nodes that some row lacks
    least_sd: Floats  # the floor on the spread of each of `Dag.others`

    def needs_em(self, dag: Dag) -> bool:
        """A gap needs none only in a node that is neither labelled nor a parent."""
        parents = (parent for parent, _ in dag.edges)
        return not self.gapped.isdisjoint([*dag.labelled, *parents])


def survey(model: Directed, rows: Rows) -> Survey:
    """One pass. A gap that EM could not sum out is a DataError."""
    dag = model.dag
    observed = np.array([name not in model.latent for name in dag.names])

    def of_block(block: Block) -> Part:
        frame = as_frame(block.data)
        if not dag.is_linear:
            counted = block.counted(np.ones(block.n_rows, bool))
            linked_groups(dag, with_constants(dag, frame), counted)  # for its refusals
        gaps = frame.missing()
        codes = -gaps[:, observed].astype(np.int8)  # ABSENT for a gap, and otherwise a state
        totals = Totals(screen(codes, block), block.sums(gaps))
        columns = (block.holding(frame.column_named(name)) for name in dag.others)
        return Part(Joint([totals, *(Gaps.of(Gap.SQUARE, column, REAL) for column in columns)]))

    part = rows.reduce(of_block, quiet=True)
    assert part is not None and isinstance(part.summary, Joint)
    found = part.summary.take(0)
    totals = found.part(0, Totals)
    moments = [found.part(1 + j, Gaps) for j in range(len(dag.others))]
    least_sd = least_deviations(
        np.array([m.centre for m in moments]), np.array([m.gap for m in moments])
    )
    return Survey(totals.tally, set(compress(dag.names, totals.sums)), least_sd)
