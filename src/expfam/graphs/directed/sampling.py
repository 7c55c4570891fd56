"""Ancestral sampling: each node is drawn after its parents."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from expfam._build import kernels
from expfam._types import Array, Codes
from expfam.core.protocols import Ordered
from expfam.data.columns import Data
from expfam.data.containers import as_data
from expfam.data.labels import Encoded
from expfam.data.threads import run_all
from expfam.families.base import BaseFamily
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.dag import as_regression
from expfam.graphs.inference.streams import streams

DRAWS = 2**16  # rows from one random stream


def draw_codes(model: Directed, n: int, rng: np.random.Generator, workers: int | None) -> Codes:
    """Rows of the labelled nodes, whose parents are all labelled too."""
    dag, graph = model.dag, model.graph
    sums = [np.cumsum(table, axis=-1) for table in graph.split(np.exp(model.log_tables))]
    cumulative = np.concatenate([(each / each[..., -1:]).reshape(-1) for each in sums])
    order = np.array([dag.place[name] for name in dag.order if name in dag.place], np.int32)
    codes = np.zeros((n, len(graph)), np.int32, order="F")
    seeds = streams(rng, -(-n // DRAWS), 1)

    def draw(number: int) -> None:
        part = codes[number * DRAWS : (number + 1) * DRAWS]
        rows = np.zeros(part.shape, np.int32, order="F")
        kernels.ancestral(graph.compiled, cumulative, order, rows, seeds[number])
        part[...] = rows

    run_all(len(seeds), draw, workers)
    return codes


@np.errstate(all="ignore")
def draw_columns(
    model: Directed, n: int, rng: np.random.Generator, workers: int | None
) -> dict[Hashable, Array | Encoded]:
    """A column for every node, in the order of their names."""
    dag, codes = model.dag, draw_codes(model, n, rng, workers)
    columns: dict[Hashable, Array | Encoded] = dict(model.decode_columns(codes))
    for name in dag.others:
        columns[name] = _draw_node(model, name, codes, columns, rng)
    return {name: columns[name] for name in dag.names}


def _draw_node(
    model: Directed,
    name: Hashable,
    codes: Codes,
    columns: Mapping[Hashable, Array | Encoded],
    rng: np.random.Generator,
) -> Array:
    """A node that is not labelled, in rows that have these codes and the columns of its inputs."""
    n_rows = len(codes)
    # A member for each row
    members = model.named_parts[name].flat.members_at(model.combination_codes(name, codes))
    family: BaseFamily | Ordered = members
    if (regression := as_regression(members)) is not None:
        inputs = {parent: columns[parent] for parent in model.dag.inputs(name)}
        family = regression.given_rows(_as_rows(inputs or {name: np.zeros(n_rows)}))
    return np.asarray(family.draw(rng, (n_rows,)))


def _as_rows(columns: Mapping[Hashable, Array | Encoded]) -> Data:
    values = {
        name: column.labels[column.codes] if isinstance(column, Encoded) else column
        for name, column in columns.items()
    }
    return as_data(values)
