"""Gibbs samplers for any tables: by single variables, and by the blocks that zeros call for."""

from __future__ import annotations

import numpy as np

from expfam._build import kernels
from expfam.data.labels import ABSENT
from expfam.errors import DataError, TooLargeError
from expfam.graphs.inference.blocks import Blocks
from expfam.graphs.inference.exact import IMPOSSIBLE, Exact
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.inference.samplers import Sampler, opposite


class FactorSampler(Sampler):
    """One variable at a time, which with zeros in the tables may not reach every state."""

    def __init__(
        self,
        graph: FactorGraph,
        tables: np.ndarray,
        evidence: np.ndarray,
        codes: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.graph, self.tables, self.evidence = graph, tables, evidence
        self.moving = np.flatnonzero(evidence == ABSENT).astype(np.int32)
        self.states = np.where(evidence == ABSENT, codes, evidence).astype(np.int32, order="C")
        self.n_chains, self.phases = len(codes), [[(0, 0)]]
        self.cost = 10.0 * graph.state_edges[-1] + 3.0 * graph.cards[graph.scopes].sum()
        self._seed(rng)

    def log_weights(self, codes: np.ndarray) -> np.ndarray:
        return self.graph.compiled.score(self.tables, np.asfortranarray(codes))

    def stuck(self) -> np.ndarray:
        """Which chains are where the weight is 0."""
        return self.log_weights(self.states) == -np.inf

    def make_possible(self, rng: np.random.Generator) -> None:
        """Move the chains that start where the weight is 0."""
        stuck = self.stuck()
        if not stuck.any():
            return
        try:
            exact = Exact(self.graph, self.tables, self.evidence, 2**26)
        except TooLargeError:
            self.states[stuck] = self._annealed(self.states[stuck], rng)
            stuck = self.stuck()
            if stuck.all():
                raise DataError("Found no state with a weight above 0 to start from") from None
            self.states[stuck] = self.states[rng.choice(np.flatnonzero(~stuck), stuck.sum())]
            return
        if exact.log_partition == -np.inf:
            raise DataError(IMPOSSIBLE)
        self.states[stuck] = exact.sample(int(stuck.sum()), rng)

    def _annealed(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """After sweeps in which the zeros are penalties that grow."""
        finite = np.isfinite(self.tables)
        spread = np.ptp(self.tables[finite]) if finite.any() else 0
        walker = FactorSampler(self.graph, self.tables, self.evidence, codes, rng)
        for penalty in [*np.linspace(1, 12, 24), 40, 1e3]:
            walker.tables = np.where(finite, self.tables / (1 + spread), -penalty)
            walker.advance(20, 1)
        return walker.states

    def _call(
        self, units: slice, tile: int, run: tuple[int, int], sweeps: int, out: np.ndarray | None
    ) -> None:
        states, seeds = self.states[units], self.seeds[0, units]
        kernels.gibbs_factors(
            self.graph.compiled, self.tables, self.moving, states, seeds, sweeps, out
        )

    def _output(self, sweeps: int, keep: bool) -> np.ndarray:
        return np.empty((self.n_chains, sweeps, len(self.graph)), np.int32)

    def _result(self, out: np.ndarray, keep: bool) -> np.ndarray:
        if keep:
            return out
        weights = self.log_weights(out.reshape(-1, len(self.graph))).reshape(self.n_chains, -1)
        return np.stack([weights, 2 * out.sum(axis=2) - len(self.graph)], axis=2)

    def codes(self) -> np.ndarray:
        return self.states.copy()


class BlockSampler(FactorSampler):
    """Each block together, and the other variables one at a time, which reaches every state."""

    def __init__(self, blocks: Blocks, codes: np.ndarray, rng: np.random.Generator) -> None:
        support, self.blocks = blocks.support, blocks
        codes = support.nearest_allowed(codes)
        super().__init__(support.graph, support.tables, support.evidence, codes, rng)
        self.moving = np.flatnonzero(blocks.single).astype(np.int32)
        self.cost += 20 * blocks.entries
        self.exact, self.doubt = blocks.is_exact(), blocks.doubt()
        blocks.isolated_tree()  # before any threads need it
        self._mend()
        self.make_possible(rng)

    def blocks_of(self, n_variables: int) -> np.ndarray:
        return self.blocks.units

    def restart_last_opposite(self, codes: np.ndarray, rng: np.random.Generator) -> None:
        before = self.states[-1].copy()
        far = opposite(codes, self.graph.cards, rng)
        self.states[-1] = self.blocks.support.nearest_allowed(far)
        self._mend()
        if self.stuck().any():
            self.states[-1] = before

    def _mend(self) -> None:
        """Lead chains out of states of weight 0 by few changes, which keeps them far apart."""
        self._draw_blocks(self.stuck())
        stuck = self.stuck()
        if stuck.any():
            finite = np.isfinite(self.tables)
            penalty = 1e3 * (1 + np.abs(self.tables[finite]).max(initial=0))
            states, seeds = self.states[stuck], self.seeds[0, stuck]
            softened = np.where(finite, self.tables, -penalty)
            kernels.gibbs_factors(
                self.graph.compiled, softened, self.moving, states, seeds, 5, None
            )
            self.states[stuck], self.seeds[0, stuck] = states, seeds
            self._draw_blocks(self.stuck())

    def _draw_blocks(self, chains: np.ndarray) -> None:
        if chains.any():
            states, seeds = self.states[chains], self.seeds[0, chains]
            self._sweep(self.moving[:0], states, seeds, 1, None)
            self.states[chains], self.seeds[0, chains] = states, seeds

    def _sweep(
        self,
        moving: np.ndarray,
        states: np.ndarray,
        seeds: np.ndarray,
        sweeps: int,
        out: np.ndarray | None,
    ) -> None:
        trees = self.blocks.isolated_tree(), self.blocks.working_trees()
        kernels.gibbs_factors(
            self.graph.compiled, self.tables, moving, states, seeds, sweeps, out, *trees
        )

    def _call(
        self, units: slice, tile: int, run: tuple[int, int], sweeps: int, out: np.ndarray | None
    ) -> None:
        self._sweep(self.moving, self.states[units], self.seeds[0, units], sweeps, out)
