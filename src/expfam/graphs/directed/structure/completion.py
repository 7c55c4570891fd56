"""The E-step of structural EM: whole rows, whose statistics are those that a network expects."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from expfam._types import Array
from expfam.data.limits import MAX_MEMORY
from expfam.data.threads import run_all
from expfam.families.vector.incomplete import expect
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.gaussian import rows_with_moments
from expfam.graphs.directed.row_graph import RowGraph
from expfam.graphs.directed.sampling import draw_node
from expfam.graphs.directed.structure.table import Table
from expfam.graphs.inference.exact import streams

ROWS = 100_000  # that the copies of a small table come to
MOST_COPIES = 50
ROWS_AT_ONCE = 2048


def completed(
    table: Table, model: Directed, rng: np.random.Generator, workers: int | None
) -> Table:
    """Numbers alone have exact moments. Otherwise each row is copied, and its gaps are drawn."""
    if model.dag.is_linear:
        rows = model.open_rows(table.frame(), sample_weight=table.row_weights, workers=workers)
        frame, weights = rows_with_moments(table.names, expect(model.joint_normal, rows).statistics)
        return replace(table, columns=list(frame.floats().T), weights=weights, unit=1)
    copies = table.repeated(int(np.clip(ROWS // table.n_rows, 1, MOST_COPIES)))
    frame, dag = copies.frame(), model.dag
    codes = np.empty((copies.n_rows, len(dag.labelled)), np.int32, order="F")
    seeds = streams(rng, -(-copies.n_rows // ROWS_AT_ONCE), 1)

    def fill(number: int) -> None:
        rows = slice(number * ROWS_AT_ONCE, (number + 1) * ROWS_AT_ONCE)
        codes[rows] = RowGraph(model, frame.box((rows,))).drawn_states(MAX_MEMORY, seeds[number])

    run_all(len(seeds), fill, workers)
    columns: dict[Hashable, Array] = dict(zip(table.names, copies.columns, strict=True))
    columns |= {name: codes[:, place] for name, place in dag.place.items()}
    for name in dag.others:
        if (gaps := np.isnan(columns[name])).any():  # so it is no parent
            columns[name] = np.where(
                gaps, draw_node(model, name, codes, columns, rng), columns[name]
            )
    return replace(copies, columns=list(columns.values()))
