"""Rows under a Bayesian network: their codes, and inference over each one's gaps."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from expfam.data.columns import FrameData
from expfam.data.labels import ABSENT
from expfam.errors import DataError
from expfam.graphs.inference.exact import Sweep, each_row
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.variables import UNKNOWN


def own_columns(dag: Any, name: Hashable, data: FrameData) -> Any:
    """What a node's family reads."""
    columns = dag.families[name].column_names
    return data.select([name]).column(0) if columns is None else data.select(columns)


def combinations(model: Any, name: Hashable, codes: np.ndarray) -> np.ndarray:
    """The number of each row's combination of the node's labelled parents, or ABSENT."""
    places = model._dag.key_places(name)
    if not places:
        return np.zeros(len(codes), np.int32)
    own = codes[:, places]
    numbers = np.ravel_multi_index(tuple(np.maximum(own, 0).T), model.variables.cards[places])
    return np.where(own.min(axis=1) < 0, ABSENT, numbers).astype(np.int32)


def require_inputs(dag: Any, data: FrameData, counted: Any = True) -> None:
    for name in dag.others:
        for parent in dag.inputs(name):
            if (data.select([parent]).missing() & ~data.select([name]).missing())[:, 0].any(
                where=counted
            ):
                raise DataError(
                    f"{parent!r} is missing where its child {name!r} is not. That has no exact "
                    "answer unless the whole network is linear and Gaussian: drop or fill such "
                    "rows."
                )


class Evidence:
    """Some rows as a factor graph. The other families' likelihoods of each row are tables over
    their labelled parents and one more, observed, variable: the row's number.
    """

    def __init__(self, model: Any, data: Any, counted: Any = True) -> None:
        dag = model._dag
        self.model, self.graph, self.tables = model, model.graph, model.log_tables
        self.codes = model.encode_rows(data)
        self.unknown = self.codes.min(axis=1, initial=0) == UNKNOWN
        self.codes[self.unknown] = 0
        self.rows = self.codes
        if not dag.others:
            return
        require_inputs(dag, data, counted)
        for name in dag.others:
            family = model.named_parts[name].flat().members_at((slice(None), None))
            self.add(dag.key_places(name), family.logpdf_rows(own_columns(dag, name, data)).T)

    def add(self, places: list[int], table: np.ndarray) -> None:
        """One more factor, over the row's number and these variables."""
        base, n = self.model.graph, len(self.codes)
        if self.rows is self.codes:
            self.rows = np.asfortranarray(
                np.column_stack([self.codes, np.arange(n, dtype=np.int32)])
            )
        scopes = [*self.graph.scope_list, [len(base), *places]]
        self.graph = FactorGraph.of(np.append(base.cards, np.int64(n)), scopes)
        self.graph.keep_order(np.append(base.order(base.nothing_seen()), np.int32(len(base))))
        self.tables = np.append(self.tables, table)

    def scores(self, max_memory: float) -> np.ndarray:
        totals = self.graph.compiled.score(self.tables, self.rows)
        if (gaps := np.isnan(totals)).any():
            totals[gaps] = each_row(self.graph, self.tables, self.rows[gaps], Sweep.SUM, max_memory)
        return np.where(self.unknown, -np.inf, totals)

    def run(self, sweep: Any, max_memory: float, **outputs: Any) -> np.ndarray:
        self.rows = np.ascontiguousarray(self.rows)
        totals = each_row(self.graph, self.tables, self.rows, sweep, max_memory, **outputs)
        return np.where(self.unknown, -np.inf, totals)
