"""The independent distribution nearest to a model, and its lower bound on log Z."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Codes, Floats
from expfam.data.labels import ABSENT
from expfam.data.threads import reduce_all
from expfam.graphs.inference.answers import Answers, Tabled, joint_shape
from expfam.graphs.inference.factor_samplers import FactorSampler
from expfam.graphs.inference.graph import FactorGraph, state_edges
from expfam.graphs.inference.iteration import Limits
from expfam.graphs.inference.packing import Packing
from expfam.graphs.inference.samplers import dispersed
from expfam.graphs.inference.spins import Spins, spin_marginals

STARTS = 4  # besides the uniform one


class Peak(NamedTuple):
    """Where one ascent ended."""

    bound: float
    marginals: Floats
    is_settled: bool


class MeanField(Answers):
    """The best of several ascents, since the bound on log Z has local maxima."""

    def __init__(self, cards: Codes, peak: Peak, limits: Limits) -> None:
        self._cards, self._marginals = cards, peak.marginals
        self.log_partition, self.converged = peak.bound, peak.is_settled
        if not self.converged:
            self.reason = f"mean field was still moving after {limits.sweeps} sweeps. Raise sweeps="

    @property
    def marginals(self) -> Floats:
        return self._marginals

    def _each(self, variables: Sequence[int]) -> list[Floats]:
        edges = state_edges(self._cards)
        return [self._marginals[edges[v] : edges[v + 1]] for v in variables]

    def joint(self, variables: Sequence[int]) -> Floats:
        joint_shape(self._cards, variables)
        return reduce(np.multiply.outer, self._each(variables))

    def best_of(self, variables: Sequence[int]) -> Codes:
        return np.array([own.argmax() for own in self._each(variables)], np.int32)


def _highest(peaks: list[Peak]) -> Peak:
    """The first of those that are level, so that rounding does not choose."""
    best = peaks[0]
    for peak in peaks[1:]:
        if peak.bound > best.bound + 1e-12 * abs(peak.bound):
            best = peak
    return best


def peak_of_tables(
    model: Tabled, evidence: Codes, limits: Limits, rng: np.random.Generator, workers: int | None
) -> Peak:
    """For any factor graph."""
    graph, tables = model.graph, model.log_tables
    sampler = FactorSampler(graph, tables, evidence, dispersed(graph.cards, STARTS, rng), rng)
    sampler.make_possible(rng)
    starts = list(_starts(graph, evidence, sampler.states))

    def ascend(number: int) -> Peak:
        q, stale = starts[number], np.ones(len(graph), np.uint8)
        is_settled = limits.settles(
            lambda sweeps: kernels.mean_field_sweeps(
                graph.compiled, tables, sampler.moving, q, stale, sweeps, limits.tol
            ),
            cost=7.0 * (graph.n_cells + len(graph)),
        )
        bound = kernels.mean_log_weight(graph.compiled, tables, q) + special.entr(q).sum()
        return Peak(float(bound), q, is_settled)

    return reduce_all(len(starts), ascend, _highest, workers)


def _starts(graph: FactorGraph, evidence: Codes, states: Codes) -> Iterator[Floats]:
    """Marginals that are uniform where nothing is observed, and then certain of each row."""

    def certain_of(codes: Codes) -> Floats:
        q = np.zeros(graph.state_edges[-1])
        q[graph.state_edges[:-1] + codes] = 1
        return q

    hidden = np.repeat(evidence == ABSENT, graph.cards)
    yield np.where(hidden, np.repeat(1 / graph.cards, graph.cards), certain_of(states[0]))
    yield from map(certain_of, states)


def peak_of_spins(
    whole: Spins, evidence: Codes, limits: Limits, rng: np.random.Generator, workers: int | None
) -> Peak:
    """The same, several times quicker."""
    spins = whole.given(evidence)
    n_spins, (first, second) = len(spins.field), spins.edges.T
    packing = Packing(spins.edges, n_spins)
    packs = packing.compiled(spins)
    starts = [np.zeros(n_spins), *(2.0 * dispersed(np.full(n_spins, 2, np.int32), STARTS, rng) - 1)]

    def ascend(number: int) -> Peak:
        lanes, stale = packing.in_lanes(starts[number]), np.ones(packing.n_packs, np.uint8)
        is_settled = limits.settles(
            lambda sweeps: kernels.spin_mean_field_sweeps(packs, lanes, stale, sweeps, limits.tol),
            cost=3 * packing.cost,
        )
        means = lanes[packing.columns[0]]
        ups, pair_terms = (1 + means) / 2, spins.coupling * means[first] * means[second]
        entropy = (special.entr(ups) + special.entr(1 - ups)).sum()
        bound = spins.constant + (spins.field * means).sum() + pair_terms.sum() + entropy
        return Peak(float(bound), means, is_settled)

    peak = reduce_all(len(starts), ascend, _highest, workers)
    # From the local fields, since a mean near ±1 has rounded a small probability away.
    means = peak.marginals
    local_fields = spins.field + np.bincount(first, spins.coupling * means[second], n_spins)
    local_fields += np.bincount(second, spins.coupling * means[first], n_spins)
    return peak._replace(marginals=spin_marginals(np.exp(2 * local_fields), evidence))
