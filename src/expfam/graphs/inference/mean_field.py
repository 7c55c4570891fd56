"""The independent distribution nearest to a model, and its lower bound on log Z."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod

import numpy as np

from expfam._build import kernels
from expfam._types import Codes, Floats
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
    """The best of several ascents, since the bound has local maxima.

    `marginals` holds the probability of each state of each variable, and `log_partition` the bound.
    """

    def __init__(
        self, graph: FactorGraph, tables: Floats, evidence: Codes, rng: np.random.Generator
    ) -> None:
        self.graph, self.log_partition = graph, -np.inf
        sampler = FactorSampler(graph, tables, evidence, dispersed(graph.cards, STARTS, rng), rng)
        sampler.make_possible(rng)
        converged = True
        for q in _starts(graph, evidence, sampler.states):
            bound, settled = _ascend(graph, tables, sampler.moving, q)
            if bound > self.log_partition + 1e-12 * abs(bound):
                self.marginals, self.log_partition, converged = q, bound, settled
        if not converged:
            warn(f"Mean field was still moving after {MAX_SWEEPS} sweeps", ConvergenceWarning)

    def joint(self, variables: Sequence[int]) -> Floats:
        """The probabilities of these variables together, with an axis for each."""
        edges = self.graph.state_edges
        parts = [self.marginals[edges[v] : edges[v + 1]] for v in variables]
        require_memory(
            8 * prod(map(len, parts)), MAX_MEMORY, "This joint table", "Name fewer variables."
        )
        return reduce(np.multiply.outer, parts)


def _starts(graph: FactorGraph, evidence: Codes, states: Codes) -> Iterator[Floats]:
    """Marginals that are uniform where nothing is observed, and then certain of each row."""

    def certain_of(codes: Codes) -> Floats:
        q = np.zeros(graph.state_edges[-1])
        q[graph.state_edges[:-1] + codes] = 1
        return q

    hidden = np.repeat(evidence == ABSENT, graph.cards)
    yield np.where(hidden, np.repeat(1 / graph.cards, graph.cards), certain_of(states[0]))
    yield from map(certain_of, states)


def _ascend(graph: FactorGraph, tables: Floats, moving: Codes, q: Floats) -> tuple[float, bool]:
    """Improve the marginals q in place. Return the bound, and whether they stopped changing."""
    per_call = min(max(1, int(3e6 / (graph.n_cells + len(graph)))), MAX_SWEEPS)
    for _ in range(0, MAX_SWEEPS, per_call):
        change, bound = kernels.mean_field_sweeps(
            graph.compiled, tables, moving, q, per_call, TOLERANCE
        )
        if change <= TOLERANCE:
            break
    return bound, change <= TOLERANCE
