"""Exact inference by the junction tree: for one set of evidence, or for each of many rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from math import prod
from typing import TypeAlias

import numpy as np

from expfam._build import kernels
from expfam._types import Codes, Floats
from expfam.data.limits import in_units
from expfam.errors import TooLargeError
from expfam.graphs.inference.answers import Answers, joint_shape
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.inference.streams import Words, streams
from expfam.graphs.inference.summing_out import summed_out

Sweep: TypeAlias = kernels.Sweep
BUDGET = 3e7  # table entries that one compiled call reads, so that Ctrl-C works
ROWS_AT_ONCE = 4096
IMPOSSIBLE = "The evidence is impossible: no state that agrees with it has any weight"
OTHERWISE = 'Use method="gibbs" or "loopy", give more evidence, or raise max_memory=.'


def _too_large(tree: kernels.Tree, limit: float, what: str, alternatives: str) -> TooLargeError:
    more = "over " if tree.n_messages > 1e15 else ""
    return TooLargeError(
        f"Exact inference {what}would need {more}{in_units(16 * tree.n_messages)} for its junction "
        f"tree, and the limit is {in_units(limit)}. {alternatives}"
    )


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """Gives a TooLargeError other advice, where the user's call has none of infer's options."""
    try:
        yield
    except TooLargeError as error:
        size, _, _ = str(error).partition(". ")
        raise TooLargeError(f"{size}. {advice}") from None


def tree_entries(graph: FactorGraph, evidence: Codes) -> float:
    """The entries in all the cliques, which measure the work."""
    tree = kernels.Tree(graph.compiled, graph.order(evidence), np.empty(graph.n_cells))
    tree.plan(evidence, 0)
    return tree.n_entries


class Exact(Answers):
    """The distribution of the variables given some evidence.

    `log_partition` is the log of the total weight that agrees with the evidence. `alternatives` is
    the advice to give if the tree does not fit in `max_memory`.
    """

    log_partition: float

    def __init__(
        self,
        graph: FactorGraph,
        tables: Floats,
        evidence: Codes,
        max_memory: float,
        alternatives: str = OTHERWISE,
    ) -> None:
        self.graph, self.tables, self.evidence, self.limit = graph, tables, evidence, max_memory
        self.alternatives = alternatives
        tree = self._tree_after(Sweep.SUM)
        self.log_partition = tree.log_total()
        self._unused_trees = [tree]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_unused_trees": []}

    def _tree_after(self, sweep: Sweep) -> kernels.Tree:
        tree = kernels.Tree(self.graph.compiled, self.graph.order(self.evidence), self.tables)
        if not tree.plan(self.evidence, self.limit):
            raise _too_large(tree, self.limit, "", self.alternatives)
        while not tree.advance(sweep, None, None, BUDGET):
            pass
        return tree

    def _take_summed_tree(self) -> kernels.Tree:
        """Taken in one step, so that no other thread uses it and its memory is freed."""
        with suppress(IndexError):
            return self._unused_trees.pop()
        return self._tree_after(Sweep.SUM)

    def _spread(self, cells: Floats | None, states: Floats | None) -> None:
        tree = self._take_summed_tree()
        while not tree.advance(Sweep.SPREAD, cells, states, BUDGET):
            pass

    @cached_property
    def marginals(self) -> Floats:
        states = np.zeros(self.graph.state_edges[-1])
        self._spread(None, states)
        totals: Floats = np.add.reduceat(states, self.graph.state_edges[:-1])
        return states / np.repeat(totals, self.graph.cards)

    @cached_property
    def cells(self) -> Floats:
        """The probability of each cell of each table."""
        cells = np.zeros(self.graph.n_cells)
        self._spread(cells, None)
        return cells

    def joint(self, variables: Sequence[int]) -> Floats:
        shape = joint_shape(self.graph.cards, variables, self.limit)
        graph = self.graph.extended([variables])
        tables = np.append(self.tables, np.zeros(prod(shape)))
        cells = Exact(graph, tables, self.evidence, self.limit, "Name fewer variables.").cells
        return cells[self.graph.n_cells :].reshape(shape)

    def best(self) -> Codes:
        likeliest: Codes = self._tree_after(Sweep.MAXIMISE).sample(1, None)[0]
        return likeliest

    def best_of(self, variables: Sequence[int]) -> Codes:
        """With no table of them all, so that it may be asked of many."""
        infer = partial(Exact, max_memory=self.limit, alternatives="Name fewer variables.")
        with np.errstate(all="ignore"):
            graph, tables = summed_out(self.graph, self.tables, self.evidence, variables, infer)
        return infer(graph, tables, self.evidence).best()[list(variables)]

    def sample(self, n: int, rng: np.random.Generator) -> Codes:
        tree = self._take_summed_tree()
        rows, step = np.empty((n, len(self.graph)), np.int32), max(1, 2**18 // len(self.graph))
        for start in range(0, n, step):
            rows[start : start + step] = tree.sample(min(step, n - start), streams(rng, 1))
        return rows


def each_row(
    graph: FactorGraph,
    tables: Floats,
    rows: Codes,
    sweep: Sweep,
    max_memory: float,
    *,
    weights: Floats | None = None,
    counts: Floats | None = None,
    seeds: Words | None = None,
) -> Floats:
    """The log total of each row over its missing states, at a cost that follows those alone.

    With Sweep.SPREAD, it adds the cells' expected counts to `counts`. Sweep.MAXIMISE fills the
    gaps, and so does Sweep.SUM with `seeds`.
    """
    tree = kernels.Tree(graph.compiled, graph.order(graph.nothing_seen()), tables)
    totals, done = np.empty(len(rows)), 0
    while done < len(rows):
        part = slice(done, done + ROWS_AT_ONCE)
        own_weights = None if weights is None else weights[part]
        taken = tree.each_row(
            rows[part], own_weights, sweep, totals[part], counts, None, max_memory, BUDGET, seeds
        )
        if taken < 0:  # the row at -1 - taken in this part does not fit
            missing = np.count_nonzero(rows[done - 1 - taken] < 0)
            advice = "Drop or fill such rows or, in a fit, raise max_memory=."
            raise _too_large(tree, max_memory, f"of a row with {missing} gaps ", advice)
        done += taken
    return totals
