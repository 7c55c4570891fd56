"""Exact inference by the junction tree: for one set of evidence, or for each of many rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from expfam._build import kernels
from expfam.data.limits import in_units, require_memory
from expfam.errors import TooLargeError
from expfam.graphs.inference.graph import FactorGraph

Sweep = kernels.Sweep
BUDGET = 3e7  # table entries that one compiled call reads, so that Ctrl-C works
ROWS_AT_ONCE = 4096
IMPOSSIBLE = "The evidence is impossible: no state that agrees with it has any weight"
OTHERWISE = 'Use method="gibbs" or "mean_field", give more evidence, or raise max_memory=.'


def streams(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """The seeds of independent generators for the kernels."""
    return rng.integers(0, 2**64, (*shape, kernels.STREAM_WORDS), np.uint64)


def _too_large(tree: Any, limit: float, what: str, alternatives: str) -> TooLargeError:
    more = "over " if tree.n_messages > 1e15 else ""
    return TooLargeError(
        f"Exact inference {what}would need {more}{in_units(16 * tree.n_messages)} for its junction "
        f"tree, and the limit is {in_units(limit)}. {alternatives}"
    )


def tree_entries(graph: FactorGraph, evidence: np.ndarray) -> float:
    """The entries in all the cliques, which measure the work."""
    tree = kernels.Tree(graph.compiled, graph.order(evidence), np.empty(graph.n_cells))
    tree.plan(evidence, 0)
    return tree.n_entries


class Exact:
    def __init__(
        self, graph: FactorGraph, tables: np.ndarray, evidence: np.ndarray, max_memory: float,
        alternatives: str = OTHERWISE,
    ) -> None:  # fmt: skip
        self.graph, self.tables, self.evidence, self.limit = graph, tables, evidence, max_memory
        self.alternatives = alternatives
        self._tree = self._after(Sweep.SUM)
        self.log_partition = self._tree.log_total()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_tree": None}

    def _after(self, sweep: Any) -> Any:
        tree = kernels.Tree(self.graph.compiled, self.graph.order(self.evidence), self.tables)
        if not tree.plan(self.evidence, self.limit):
            raise _too_large(tree, self.limit, "", self.alternatives)
        while not tree.advance(sweep, None, None, BUDGET):
            pass
        return tree

    def _spread(self, cells: Any, states: Any) -> None:
        # The tree is taken, so that no other thread uses it and its memory is freed.
        tree = vars(self).pop("_tree", None) or self._after(Sweep.SUM)
        while not tree.advance(Sweep.SPREAD, cells, states, BUDGET):
            pass

    @cached_property
    def marginals(self) -> np.ndarray:
        states = np.zeros(self.graph.state_edges[-1])
        self._spread(None, states)
        return states / np.repeat(
            np.add.reduceat(states, self.graph.state_edges[:-1]), self.graph.cards
        )

    @cached_property
    def cells(self) -> np.ndarray:
        """The probability of each cell of each table."""
        cells = np.zeros(self.graph.n_cells)
        self._spread(cells, None)
        return cells

    def joint(self, variables: Sequence[int]) -> np.ndarray:
        shape = self.graph.cards[list(variables)].tolist()
        require_memory(24 * prod(shape), self.limit, "This joint table", "Name fewer variables.")
        graph = self.graph.extended([variables])
        tables = np.append(self.tables, np.zeros(prod(shape)))
        cells = Exact(graph, tables, self.evidence, self.limit, "Name fewer variables.").cells
        return cells[self.graph.n_cells :].reshape(shape)

    def best(self) -> np.ndarray:
        return self._after(Sweep.MAXIMISE).sample(1, None)[0]

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        tree = vars(self).pop("_tree", None) or self._after(Sweep.SUM)
        rows, step = np.empty((n, len(self.graph)), np.int32), max(1, 2**18 // len(self.graph))
        for start in range(0, n, step):
            rows[start : start + step] = tree.sample(min(step, n - start), streams(rng, 1))
        return rows


def each_row(
    graph: FactorGraph, tables: np.ndarray, rows: np.ndarray, sweep: Any, max_memory: float, *,
    weights: Any = None, counts: Any = None, marginals: Any = None,
) -> np.ndarray:  # fmt: skip
    """The log total of each row over its missing states, at a cost that follows those alone."""
    tree = kernels.Tree(graph.compiled, graph.order(graph.nothing_seen()), tables)
    totals, done = np.empty(len(rows)), 0
    while done < len(rows):
        part = slice(done, done + ROWS_AT_ONCE)
        own_weights, own_marginals = (None if a is None else a[part] for a in (weights, marginals))
        taken = tree.each_row(
            rows[part], own_weights, sweep, totals[part], counts, own_marginals, max_memory, BUDGET
        )
        if taken < 0:
            missing = np.count_nonzero(rows[done - 1 - taken] < 0)
            advice = "Drop or fill such rows, or raise max_memory=."
            raise _too_large(tree, max_memory, f"of a row with {missing} gaps ", advice)
        done += taken
    return totals
