"""Swendsen-Wang moves, for models whose edges care only whether their two ends agree."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Codes, Floats, Ints
from expfam.graphs.inference.graph import FactorGraph, States
from expfam.graphs.inference.samplers import Piece, Sampler
from expfam.graphs.inference.spins import Spins, pairwise_tables


class Agreements(NamedTuple):
    """The log weight is constant + Σ field[i, s_i] + Σ coupling [s_i = s_j]: a Potts model."""

    edges: Ints
    field: Floats  # shape (variables, states)
    coupling: Floats
    constant: float = 0

    @classmethod
    def of_spins(cls, spins: Spins) -> Agreements:
        """The same weights, since a product of spins is 2 [s_i = s_j] - 1."""
        field, constant = np.outer(spins.field, [-1, 1]), spins.constant - spins.coupling.sum()
        return cls(spins.edges, field, 2 * spins.coupling, constant)

    @classmethod
    def of_tables(cls, graph: FactorGraph, log_tables: Floats) -> Agreements | None:
        """None unless each pair's table has one value on its diagonal, and one off it."""
        if (found := pairwise_tables(graph, log_tables)) is None:
            return None
        edges, field, tables = found
        same, different = tables[:, 0, 0], tables[:, 0, -1]
        is_diagonal = np.eye(field.shape[1], dtype=bool)
        wanted = np.where(is_diagonal, same[:, None, None], different[:, None, None])
        if not np.allclose(tables, wanted, rtol=1e-12, atol=1e-12):
            return None
        return cls(edges, field, same - different, float(different.sum()))


class ClusterSampler(Sampler):
    """A sweep is one move of all the clusters. With fields or negative couplings, a Gibbs sweep
    follows it.
    """

    states: Codes

    def __init__(self, model: Agreements, codes: States, rng: np.random.Generator) -> None:
        (n_sites, n_states), self.constant = model.field.shape, model.constant
        field = np.ascontiguousarray(model.field) if model.field.any() else None
        first, second = model.edges.T
        pairs = np.column_stack([np.minimum(first, second), np.maximum(first, second)])
        self.kernel = kernels.Clusters(n_sites, n_states, pairs, model.coupling, field)
        self.states, self.n_chains = codes.astype(np.int32, order="C"), len(codes)
        self.cost, self.phases = 3.0 * (len(pairs) + n_sites), [[(0, 0)]]
        if field is not None or (model.coupling < 0).any():
            self.cost += 12.0 * n_sites * n_states
        self._seed(rng)

    def _sweep(self, piece: Piece, sums: Floats | None) -> None:
        self.kernel.sweep(self.states[piece.units], self.seeds[0, piece.units], piece.betas, sums)

    def record_sums(self, sweeps: int, workers: int | None, betas: Floats | None = None) -> Floats:
        sums = np.empty((self.n_chains, sweeps, 2))
        self._run(self._sweep, sweeps, workers, betas, sums)
        sums[..., 0] += self.constant
        sums[..., 1] = 2 * sums[..., 1] - self.states.shape[1]
        return sums

    def codes(self) -> States:
        return self.states.copy()
