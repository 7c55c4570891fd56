"""A distribution as a product of tables, which is all that inference needs of a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from expfam._types import Codes, Floats
from expfam.data.labels import ABSENT
from expfam.data.limits import MAX_MEMORY
from expfam.graphs.inference.blocks import Blocks
from expfam.graphs.inference.clusters import Agreements
from expfam.graphs.inference.exact import Exact, tree_entries
from expfam.graphs.inference.factor_samplers import BlockSampler, FactorSampler
from expfam.graphs.inference.graph import FactorGraph, States
from expfam.graphs.inference.samplers import Sampler
from expfam.graphs.inference.spin_samplers import GraphSampler
from expfam.graphs.inference.spins import Enumerated, Spins
from expfam.graphs.inference.support import Support

ExactAnswers: TypeAlias = Exact | Enumerated


class Factor(NamedTuple):
    """One table."""

    scope: Sequence[int]  # its variables
    log_table: Floats  # flat, in row-major order


class Factorised(ABC):
    """Numbered variables, whose weight is a product of tables."""

    @property
    @abstractmethod
    def graph(self) -> FactorGraph:
        """The variables of each table."""

    @abstractmethod
    def _compute_log_tables(self) -> Floats: ...

    @cached_property
    def log_tables(self) -> Floats:
        """The logarithm of every cell of every table, in one vector."""
        with np.errstate(all="ignore"):
            return self._compute_log_tables()

    def has_zeros(self) -> bool:
        """Whether some cell of a table has no weight."""
        return bool(self.log_tables.min() == -np.inf)

    def as_spins(self) -> Spins | None:
        """The same weights as an Ising model's, for which there are quicker kernels; or None."""
        return Spins.of_tables(self.graph, self.log_tables)

    def as_agreements(self) -> Agreements | None:
        """The same weights as a Potts model's, which has cluster moves; or None."""
        if (spins := self.as_spins()) is not None:
            return Agreements.of_spins(spins)
        return Agreements.of_tables(self.graph, self.log_tables)

    def exact_inference(self, evidence: Codes, max_memory: float) -> ExactAnswers:
        """The distribution of the variables given the evidence."""
        return Exact(self.graph, self.log_tables, evidence, max_memory)

    def exact_cost(self) -> float:
        """The table entries that exact inference would visit."""
        return tree_entries(self.graph, self.graph.nothing_seen())

    def gibbs_sampler(
        self,
        evidence: Codes,
        codes: States,
        rng: np.random.Generator,
        max_memory: float = MAX_MEMORY,
    ) -> Sampler:
        """Chains given the evidence, one from each row of `codes`."""
        if (evidence == ABSENT).all() and max_memory == MAX_MEMORY:
            return BlockSampler(self._blocks_without_evidence, codes, rng)
        return BlockSampler(self._blocks(evidence, max_memory), codes, rng)

    def single_site_sampler(
        self, evidence: Codes, codes: States, rng: np.random.Generator
    ) -> Sampler:
        """Chains that update one variable at a time, whatever the tables."""
        if (spins := self.as_spins()) is not None:
            return GraphSampler(spins.given(evidence), codes[:, evidence == ABSENT], rng)
        return FactorSampler(self.graph, self.log_tables, evidence, codes, rng)

    def _blocks(self, evidence: Codes, max_memory: float) -> Blocks:
        return Blocks(Support(self.graph, self.log_tables, evidence), max_memory)

    @cached_property
    def _blocks_without_evidence(self) -> Blocks:
        """Only these are kept, since there is no end to the others."""
        with np.errstate(all="ignore"):
            return self._blocks(self.graph.nothing_seen(), MAX_MEMORY)

    def times(self, factors: Sequence[Factor]) -> Factorised:
        """The product with more tables, such as evidence gives."""
        if not factors:
            return self
        graph = self.graph.extended([factor.scope for factor in factors])
        log_tables = np.concatenate([self.log_tables, *(factor.log_table for factor in factors)])
        return _Product(graph, log_tables)


class _Product(Factorised):
    """Tables that belong to no model."""

    def __init__(self, graph: FactorGraph, log_tables: Floats) -> None:
        self._graph, self._log_tables = graph, log_tables

    @property
    def graph(self) -> FactorGraph:
        return self._graph

    def _compute_log_tables(self) -> Floats:
        return self._log_tables
