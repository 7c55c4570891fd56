"""The messages of belief propagation: on any factor graph, and quicker ones between spins."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from expfam._build import kernels
from expfam._types import Codes, Floats
from expfam.data.labels import ABSENT
from expfam.graphs.inference.answers import Tabled
from expfam.graphs.inference.packing import Packing
from expfam.graphs.inference.samplers import with_evidence
from expfam.graphs.inference.spins import Spins, spin_marginals

MOST_LOG_ODDS = 200  # of a spin, up to which products of three such odds stay in range


class Messages(Protocol):
    """They sum over the other variables or, for the likeliest state, maximise over them."""

    cost: float  # of a sweep, in nanoseconds

    def run(self, sweeps: int, damping: float, tol: float) -> bool:
        """Say whether they have settled."""

    def beliefs(self) -> tuple[Floats, float]:
        """After sums: the marginals, and Bethe's estimate of log Z."""

    def likeliest(self) -> Codes:
        """After maxima: a state of all the variables."""


class OnFactors:
    """A sweep passes along the factors and back, which on a tree is exact."""

    def __init__(self, model: Tabled, evidence: Codes, maximises: bool) -> None:
        graph, tables = model.graph, model.log_tables
        self._graph, self._evidence, edges = graph, evidence, graph.state_edges
        self._logs = np.where(np.repeat(evidence == ABSENT, graph.cards), 0.0, -np.inf)
        self._logs[(edges[:-1] + evidence)[evidence != ABSENT]] = 0
        # No message on a tree can be lower than this.
        total_size = np.abs(tables, where=np.isfinite(tables), out=np.zeros(len(tables))).sum()
        floor = -(2 * total_size + np.log(graph.cards).sum() + 750)
        self._kernel = kernels.FactorMessages(graph.compiled, tables, self._logs, floor, maximises)
        self._by_breadth = self._order = kernels.factors_by_breadth(graph.compiled)
        n_factors = len(self._order)
        if len(graph.scopes) >= len(graph) + n_factors:  # no tree, so the cache matters more
            self._order = np.arange(n_factors, dtype=np.int32)
        self.cost = 100.0 * n_factors + 10.0 * graph.n_cells

    def run(self, sweeps: int, damping: float, tol: float) -> bool:
        return self._kernel.run(self._order, sweeps, damping, tol)

    def beliefs(self) -> tuple[Floats, float]:
        graph, starts = self._graph, self._graph.state_edges[:-1]
        tops = np.maximum.reduceat(self._logs, starts)
        weights = np.exp(self._logs - np.repeat(tops, graph.cards))
        totals = np.add.reduceat(weights, starts)
        of_factors = self._kernel.log_totals(self._order)
        if of_factors == -np.inf:
            return weights, -np.inf
        # Each variable is counted once in each of its factors, and should be once in all.
        excess = np.bincount(graph.scopes, minlength=len(graph)) - 1
        log_total = of_factors - (excess * (tops + np.log(totals))).sum()
        return weights / np.repeat(totals, graph.cards), float(log_total)

    def likeliest(self) -> Codes:
        states = self._kernel.decode(self._by_breadth)
        return np.where(self._evidence == ABSENT, np.maximum(states, 0), self._evidence)


class OnSpins:
    """A sweep sends the messages of each colour of spins in turn."""

    def __init__(self, spins: Spins, evidence: Codes, maximises: bool) -> None:
        """`spins` are those that the evidence leaves."""
        if maximises:
            # A tie would leave each spin to choose alone, as in a magnet with no field.
            nudges = np.random.default_rng(0).normal(0, 1e-5, len(spins.field))
            spins = spins._replace(field=spins.field + nudges)
        self._spins, self._evidence, self._maximises = spins, evidence, maximises
        self._packing = packing = Packing(spins.edges, len(spins.field))
        self._kernel = kernels.SpinMessages(packing.compiled(spins), packing.end_lanes)
        self.cost = 3 * packing.cost

    @staticmethod
    def suits(spins: Spins) -> bool:
        """Whether they have a loop, and no odds that could leave the range of a float."""
        n_spins, strengths = len(spins.field), np.abs(spins.coupling)
        if len(spins.edges) < n_spins:
            return False
        reach = np.abs(spins.field) + sum(
            np.bincount(end, strengths, n_spins) for end in spins.edges.T
        )
        return bool(2 * reach.max() < MOST_LOG_ODDS)

    def run(self, sweeps: int, damping: float, tol: float) -> bool:
        return self._kernel.run(sweeps, self._maximises, damping, tol)

    def beliefs(self) -> tuple[Floats, float]:
        spins, (odds, log_total) = self._spins, self._kernel.beliefs()
        log_total += spins.constant - spins.field.sum() - spins.coupling.sum()
        return spin_marginals(odds[self._packing.columns[0]], self._evidence), float(log_total)

    def likeliest(self) -> Codes:
        is_up = self._kernel.beliefs()[0][self._packing.columns[0]] > 1
        return with_evidence(is_up.astype(np.int32), self._evidence).astype(np.int32)
