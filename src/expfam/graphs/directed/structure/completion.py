"""The E-step of structural EM: whole rows, whose statistics are those that a network expects."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np

from expfam.data.limits import MAX_MEMORY
from expfam.data.threads import run_all
from expfam.families.vector.incomplete import expect
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.gaussian import rows_with_moments
from expfam.graphs.directed.row_graph import RowGraph
from expfam.graphs.directed.structure.table import Table
from expfam.graphs.inference.streams import streams

ROWS = 100_000  # that the copies of a small table come to
CELLS = 2**23  # or fewer, if it is wide: the copies only lessen the noise of the draws
MOST_COPIES = 50
ROWS_AT_ONCE = 4096


def completed(
    table: Table, model: Directed, rng: np.random.Generator, workers: int | None
) -> Table:
    """Numbers alone have exact moments. Otherwise each row is copied, and its gaps are drawn."""
    if model.dag.is_linear:
        rows = model.open_rows(table.frame(), sample_weight=table.row_weights, workers=workers)
        frame, weights = rows_with_moments(table.names, expect(model.joint_normal, rows).statistics)
        return replace(table, columns=list(frame.floats().T), weights=weights, unit=1)
    n_rows = min(ROWS, CELLS // len(table.names))
    copies = table.repeated(int(np.clip(n_rows // table.n_rows, 1, MOST_COPIES)))
    frame, places = copies.frame(), {name: place for place, name in enumerate(table.names)}
    gapped = list(compress(table.names, table.has_gaps & ~table.is_labelled))
    columns = [column.copy() for column in copies.columns]
    incomplete = np.flatnonzero(np.resize(table.frame().missing().any(axis=1), copies.n_rows))
    seeds = streams(rng, -(-len(incomplete) // ROWS_AT_ONCE), 1)
    generators = rng.spawn(len(seeds))

    def fill(number: int) -> None:
        rows = incomplete[number * ROWS_AT_ONCE : (number + 1) * ROWS_AT_ONCE]
        graph = RowGraph(model, frame.box((rows,)), wanted=gapped)
        codes = graph.drawn_states(MAX_MEMORY, seeds[number])
        for name, place in model.dag.place.items():
            columns[places[name]][rows] = codes[:, place]
        for name, numbers in graph.completed(codes, generators[number]).items():
            columns[places[name]][rows] = numbers

    run_all(len(seeds), fill, workers)
    return replace(copies, columns=columns)
