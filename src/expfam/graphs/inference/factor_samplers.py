"""Gibbs samplers for any tables: by single variables, and by the blocks that zeros call for."""

from __future__ import annotations

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Codes, Floats, Ints
from expfam.data.labels import ABSENT
from expfam.errors import DataError, TooLargeError
from expfam.graphs.inference.blocks import Blocks
from expfam.graphs.inference.exact import IMPOSSIBLE, Exact
from expfam.graphs.inference.graph import FactorGraph, States
from expfam.graphs.inference.samplers import Piece, Sampler, opposite
from expfam.graphs.inference.streams import Words


class FactorSampler(Sampler):
    """One variable at a time, which with zeros in the tables may not reach every state."""

    states: Codes

    def __init__(
        self,
        graph: FactorGraph,
        tables: Floats,
        evidence: Codes,
        codes: States,
        rng: np.random.Generator,
    ) -> None:
        self.graph, self.tables, self.evidence = graph, tables, evidence
        self.moving = np.flatnonzero(evidence == ABSENT).astype(np.int32)
        self.states = np.where(evidence == ABSENT, codes, evidence).astype(np.int32, order="C")
        self.n_chains, self.phases = len(codes), [[(0, 0)]]
        self.cost = 10.0 * graph.state_edges[-1] + 3.0 * graph.cards[graph.scopes].sum()
        self._seed(rng)

    def log_weights(self, codes: Codes) -> Floats:
        """The log of the product of the tables, for each row."""
        return self.graph.compiled.score(self.tables, np.asfortranarray(codes))

    def stuck(self) -> Bools:
        """Which chains are where the weight is 0."""
        return np.isneginf(self.log_weights(self.states))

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
                raise DataError(
                    "Found no state with a weight above 0 to start from. There may be none; or "
                    'else give gibbs a start=, or use infer(method="loopy").'
                ) from None
            self.states[stuck] = self.states[rng.choice(np.flatnonzero(~stuck), stuck.sum())]
            return
        if exact.log_partition == -np.inf:
            raise DataError(IMPOSSIBLE)
        self.states[stuck] = exact.sample(int(stuck.sum()), rng)

    def _annealed(self, codes: States, rng: np.random.Generator) -> Codes:
        """These states, after sweeps in which the zeros are penalties that grow."""
        finite = np.isfinite(self.tables)
        spread = np.ptp(self.tables[finite]) if finite.any() else 0
        walker = FactorSampler(self.graph, self.tables, self.evidence, codes, rng)
        for penalty in [*np.linspace(1, 12, 24), 40, 1e3]:
            walker.tables = np.where(finite, self.tables / (1 + spread), -penalty)
            walker.advance(20, 1)
        return walker.states

    def _sweep(self, piece: Piece, out: Codes | None) -> None:
        states, seeds = self.states[piece.units], self.seeds[0, piece.units]
        kernels.gibbs_factors(
            self.graph.compiled, self.tables, self.moving, states, seeds, piece.betas, out
        )

    def record_states(self, sweeps: int, workers: int | None, betas: Floats | None = None) -> Codes:
        kept = np.empty((self.n_chains, sweeps, len(self.graph)), np.int32)
        self._run(self._sweep, sweeps, workers, betas, kept)
        return kept

    def record_sums(self, sweeps: int, workers: int | None, betas: Floats | None = None) -> Floats:
        kept, n_variables = self.record_states(sweeps, workers, betas), len(self.graph)
        log_weights = self.log_weights(kept.reshape(-1, n_variables)).reshape(self.n_chains, -1)
        return np.stack([log_weights, 2 * kept.sum(axis=2) - n_variables], axis=2)

    def codes(self) -> States:
        return self.states.copy()


class BlockSampler(FactorSampler):
    """Each block together, and the other variables one at a time, which reaches every state."""

    def __init__(self, blocks: Blocks, codes: States, rng: np.random.Generator) -> None:
        support, self.blocks = blocks.support, blocks
        codes = support.nearest_allowed(codes)
        super().__init__(support.graph, support.tables, support.evidence, codes, rng)
        self.moving = np.flatnonzero(blocks.single).astype(np.int32)
        self.cost += 20 * blocks.entries
        self.exact, self.doubt = blocks.is_exact(), blocks.doubt()
        blocks.isolated_tree()  # before any threads need it
        self._mend()
        self.make_possible(rng)

    def blocks_of(self, n_variables: int) -> Ints:
        return self.blocks.labels

    def restart_last_opposite(self, codes: States, rng: np.random.Generator) -> None:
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
                self.graph.compiled, softened, self.moving, states, seeds, np.ones(5), None
            )
            self.states[stuck], self.seeds[0, stuck] = states, seeds
            self._draw_blocks(self.stuck())

    def _draw_blocks(self, chains: Bools) -> None:
        if chains.any():
            states, seeds = self.states[chains], self.seeds[0, chains]
            self._sweep_blocks(self.moving[:0], states, seeds, np.ones(1), None)
            self.states[chains], self.seeds[0, chains] = states, seeds

    def _sweep_blocks(
        self, moving: Codes, states: Codes, seeds: Words, betas: Floats, out: Codes | None
    ) -> None:
        isolated, working = self.blocks.isolated_tree(), self.blocks.working_trees()
        kernels.gibbs_factors(
            self.graph.compiled, self.tables, moving, states, seeds, betas, out, isolated, working
        )

    def _sweep_tempered(
        self, states: Codes, seeds: Words, betas: Floats, out: Codes | None
    ) -> None:
        """The trees read the tables, so it is those that each beta scales. A 0 stays 0."""
        tables, is_finite = self.tables.copy(), np.isfinite(self.tables)
        trees = self.blocks.trees_on(tables)
        record = None if out is None else np.empty_like(out[:, :1], order="C")
        for sweep, beta in enumerate(betas):
            np.multiply(self.tables, beta, out=tables, where=is_finite)
            kernels.gibbs_factors(
                self.graph.compiled,
                tables,
                self.moving,
                states,
                seeds,
                np.ones(1),
                record,
                None,
                trees,
            )
            if out is not None and record is not None:
                out[:, sweep] = record[:, 0]

    def _sweep(self, piece: Piece, out: Codes | None) -> None:
        states, seeds = self.states[piece.units], self.seeds[0, piece.units]
        if (piece.betas == 1).all() or np.array_equal(self.blocks.single, self.blocks.free):
            self._sweep_blocks(self.moving, states, seeds, piece.betas, out)
        else:
            self._sweep_tempered(states, seeds, piece.betas, out)
