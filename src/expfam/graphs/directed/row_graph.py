"""Exact inference over the gaps of each of many rows."""

from __future__ import annotations

from collections.abc import Collection, Hashable

import numpy as np

from expfam._types import Bools, Codes, Floats
from expfam.data.columns import Data
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.linked import Linked, linked_groups
from expfam.graphs.directed.rows import own_columns, with_constants
from expfam.graphs.inference.exact import Sweep, each_row
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.inference.streams import Words
from expfam.graphs.rows import clear_unknown, log_weights


class RowGraph:
    """Some rows, and a factor graph that gives the likelihood of each.

    It has the network's own tables, and then one for each node that is not labelled. That holds the
    node's likelihoods, and is over its keys and one more, observed, variable: the row's number.
    The nodes that are `lone` come first. The rest are in `groups` that gaps link, which have one
    table each. A `wanted` node is in a group even if it is alone there.
    """

    def __init__(
        self,
        model: Directed,
        data: Data,
        counted: Bools | bool = True,
        wanted: Collection[Hashable] = (),
    ) -> None:
        dag = model.dag
        self.data = data = with_constants(dag, data)
        self.graph, self.log_tables = model.graph, model.log_tables
        self.codes = model.encode_rows(data)
        self._network_graph, self._unknown = model.graph, clear_unknown(self.codes)
        groups = linked_groups(dag, data, counted, wanted)
        self.groups = [Linked(model, names, data, self.codes) for names in groups]
        linked = {name for names in groups for name in names}
        self.lone = [name for name in dag.others if name not in linked]
        self.likelihoods = [
            (
                dag.key_places(name),
                model.named_parts[name].log_densities(own_columns(dag, name, data)).T,
            )
            for name in self.lone
        ]
        self.likelihoods += [(group.keys, group.log_densities()) for group in self.groups]
        if self.likelihoods:
            self.add_tables(self.likelihoods)

    def group_of(self, name: Hashable) -> Linked:
        """That of a node which was wanted."""
        return next(group for group in self.groups if name in group.names)

    def add_tables(self, tables: list[tuple[list[int], Floats]]) -> None:
        """More factors. Each is a log table over the row's number and some variables."""
        own, n_rows = self._network_graph, len(self.codes)
        if self.graph is own:
            numbers = np.arange(n_rows, dtype=np.int32)
            self.codes = np.asfortranarray(np.column_stack([self.codes, numbers]))
        scopes = [*self.graph.scope_list, *([len(own), *places] for places, _ in tables)]
        self.graph = FactorGraph.of(np.append(own.cards, np.int64(n_rows)), scopes)
        self.graph.keep_order(np.append(own.order(own.nothing_seen()), np.int32(len(own))))
        self.log_tables = np.concatenate([self.log_tables, *(logs.ravel() for _, logs in tables)])

    def log_probabilities(self) -> Floats:
        """Of each row, with its gaps summed out."""
        return self._ruling_out_unknown(log_weights(self.graph, self.log_tables, self.codes))

    def expected_counts(
        self, max_memory: float, weights: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Each row's log probability, and the expected count of each cell of the tables."""
        codes, counts = np.ascontiguousarray(self.codes), np.zeros(self.graph.n_cells)
        graph, tables = self.graph, self.log_tables
        totals = each_row(
            graph, tables, codes, Sweep.SPREAD, max_memory, weights=weights, counts=counts
        )
        return self._ruling_out_unknown(totals), counts

    def probabilities(self, places: list[int], max_memory: float) -> tuple[Floats, Floats]:
        """Each row's log probability, and that of each combination of some variables given it."""
        # They share a table with the row's number, whose counts are what is wanted.
        blank = np.zeros((len(self.codes), self._network_graph.cards[places].prod()))
        self.add_tables([(places, blank)])
        totals, counts = self.expected_counts(max_memory)
        return totals, counts[-blank.size :].reshape(blank.shape)

    def likeliest_states(self, max_memory: float) -> tuple[Floats, Codes]:
        """The log probability of each row at its likeliest, and the states that give it."""
        codes = np.array(self.codes, order="C")  # the kernel fills in the gaps
        totals = each_row(self.graph, self.log_tables, codes, Sweep.MAXIMISE, max_memory)
        return self._ruling_out_unknown(totals), codes[:, : len(self._network_graph)]

    def drawn_states(self, max_memory: float, seeds: Words) -> Codes:
        """The states of each row, with its gaps drawn given the rest of it."""
        codes = np.array(self.codes, order="C")
        each_row(self.graph, self.log_tables, codes, Sweep.SUM, max_memory, seeds=seeds)
        return codes[:, : len(self._network_graph)]

    def completed(self, states: Codes, rng: np.random.Generator | None) -> dict[Hashable, Floats]:
        """The nodes of the groups given these states, with draws or else means in their gaps."""
        columns: dict[Hashable, Floats] = {}
        for group in self.groups:
            columns |= zip(group.names, group.completed(states, rng).T, strict=True)
        return columns

    def _ruling_out_unknown(self, totals: Floats) -> Floats:
        return np.where(self._unknown, -np.inf, totals)
