"""The tables of the labelled nodes: their counts, and the estimates from those."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from expfam._types import Floats, Values
from expfam.core.reading import Reader
from expfam.core.stats import Layout, Part, Stats
from expfam.data.block import Block
from expfam.errors import DataError
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.declared import scopes_of
from expfam.graphs.directed.rows import labelled_columns
from expfam.graphs.tables import Tables, copies_in_pass


def require_countable(model: Directed) -> None:
    """Raise ValueError unless counts can be sufficient statistics of the network."""
    if model.dag.others or model.latent:
        raise ValueError(
            "Only a network of observed Categorical nodes has statistics: fit the data"
        )


def count_cells(model: Directed, rows: Reader) -> Stats:
    """One pass: the `Tables`, each of which counts the rows that have all its nodes."""
    copies = copies_in_pass(rows)

    def summarise(block: Block) -> Part:
        labelled = block.holding(labelled_columns(model.dag, block.data))
        tables = Tables.of(labelled, model.variables, scopes_of(model.dag), copies)
        return Part(tables, None, model.first_fault(block) if tables.n_bad.any() else None)

    part = rows.reduce(summarise)
    if part and part.fault:
        raise DataError(part.fault.describe(int(part.summary.n_bad[0])))
    layout = Layout(model.statistic_name(), None, None, None, False, False, rows.max_memory)
    return Stats(layout, part)


def _counts_of_free_tables(model: Directed, counts: Floats) -> dict[Hashable, Floats]:
    tables = model.split_cells(counts)
    return {name: own for name, own in tables.items() if model.named_parts[name].free_parameters()}


def estimate_tables(model: Directed, counts: Floats) -> Values:
    """The free tables. A combination of parents with no weight gets a uniform row."""
    values = {}
    for name, table in _counts_of_free_tables(model, counts).items():
        totals = table.sum(axis=-1, keepdims=True)
        uniform = np.full(table.shape, 1 / table.shape[-1])
        values[f"{name}.probs"] = np.divide(table, totals, out=uniform, where=totals > 0)
    return values


def uniform_row_notes(model: Directed, counts: Floats) -> list[str]:
    """A note on each free table that has such rows."""
    notes = []
    for name, table in _counts_of_free_tables(model, counts).items():
        totals = table.sum(axis=-1)
        if model.dag.keys[name] and not totals.all():
            unseen = model.combinations_in_words(name, np.flatnonzero(totals == 0))
            notes.append(f"{name} is uniform where no row has its parents: {unseen}.")
    return notes
