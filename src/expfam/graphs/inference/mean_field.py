"""The independent distribution nearest to a model, and its lower bound on log Z."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np

from expfam._build import kernels
from expfam.data.labels import ABSENT
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import ConvergenceWarning, warn
from expfam.graphs.inference.factor_samplers import FactorSampler
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.inference.samplers import dispersed

TOLERANCE = 1e-9
MAX_SWEEPS = 10_000
STARTS = 4


class MeanField:
    """The best of several ascents, since the bound has local maxima."""

    def __init__(
        self, graph: FactorGraph, tables: np.ndarray, evidence: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.graph, self.log_partition = graph, -np.inf
        sampler = FactorSampler(graph, tables, evidence, dispersed(graph.cards, STARTS, rng), rng)
        sampler.make_possible(rng)
        hidden, converged = np.repeat(evidence == ABSENT, graph.cards), True
        sweeps = max(1, int(3e6 / (graph.n_cells + len(graph))))
        for number, codes in enumerate([sampler.states[0], *sampler.states]):
            q = np.zeros(graph.state_edges[-1])
            q[graph.state_edges[:-1] + codes] = 1
            if number == 0:
                q = np.where(hidden, np.repeat(1 / graph.cards, graph.cards), q)
            for _ in range(0, MAX_SWEEPS, sweeps):
                change, bound = kernels.mean_field_sweeps(
                    graph.compiled, tables, sampler.moving, q, min(sweeps, MAX_SWEEPS), TOLERANCE
                )
                if change <= TOLERANCE:
                    break
            if bound > self.log_partition + 1e-12 * abs(bound):
                self.marginals, self.log_partition, converged = q, bound, change <= TOLERANCE
        if not converged:
            warn(f"Mean field was still moving after {MAX_SWEEPS} sweeps", ConvergenceWarning)

    def joint(self, variables: Sequence[int]) -> np.ndarray:
        edges = self.graph.state_edges
        parts = [self.marginals[edges[v] : edges[v + 1]] for v in variables]
        require_memory(
            8 * prod(map(len, parts)), MAX_MEMORY, "This joint table", "Name fewer variables."
        )
        return reduce(np.multiply.outer, parts)
