"""Starts and moves on one sample, which may be all the rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from expfam._types import Floats
from expfam.data.row_spec import COMPILED_CELLS
from expfam.data.threads import run_all
from expfam.latent.emissions import mixed
from expfam.latent.problem import HiddenProblem, Kept
from expfam.latent.sample import Sample
from expfam.latent.search.moves import Move, Moves
from expfam.latent.search.ranking import Ranking
from expfam.latent.smoothing import Smoother
from expfam.solvers.em import EM, E, M, Run
from expfam.solvers.race import WORTH_THREADS, Race

ENOUGH = 0.02  # nats, to which runs converge while they compete on all the rows
WORTH_A_ROUND = 25  # times that, which a move must gain for more to be tried
MOST_STARTS = 16  # where a step takes at most QUICK seconds
FEWEST_STARTS, FEWEST_MOVES = 3, 2
CHAIN_KINDS = 3  # of starts: by the rows alone, by their running level, and by their spread
QUICK, COSTLY = 2e-5, 1e-3  # seconds of a step

T = TypeVar("T")


class Stage(Generic[M, E]):
    """`problem` is EM on the sample's rows, and each run has the `solver`'s limits."""

    def __init__(
        self,
        sample: Sample,
        problem: HiddenProblem[M, E],
        solver: EM,
        rng: np.random.Generator,
        workers: int | None,
    ) -> None:
        self.sample, self.problem, self.solver = sample, problem, solver
        self._blank, self._rng = problem.settings.blank, rng
        self._workers = 1 if problem.overhead else workers  # steps in Python hold the GIL
        self._has_moved = False
        self.k = len(self._blank.named_parts)
        self.ranking = Ranking(problem, sample.block.n_rows)
        transitions = self._blank.permitted().get("transition")
        self._goes_forward = transitions is not None and not np.tril(transitions, -1).any()
        seconds = problem.seconds + problem.overhead / 20
        affordable = min(int(MOST_STARTS * (QUICK / seconds) ** 0.35), MOST_STARTS, 4 * self.k + 2)
        # A chain has more optima, since its states may differ in their timing alone.
        if self._blank.row_spec.in_sequences:
            affordable = int(affordable * np.clip(self.k**2 / 9, 1, 2.5))
        self._effort = solver.restarts or max(affordable, FEWEST_STARTS)

    @cached_property
    def enough(self) -> float:
        """The nats within which two optima are as good as each other."""
        nats = ENOUGH if self.sample.is_all_rows else self.ranking.noise / 20
        return nats * self.sample.unit_weight

    @property
    def worth_a_round(self) -> float:
        """The nats that a move must gain. Costly steps are not spent on what chance could give."""
        by_chance = self.ranking.noise * self.sample.unit_weight
        return max(WORTH_A_ROUND * self.enough, by_chance * (self.problem.seconds > COSTLY))

    def race(self, tick: Callable[[int], object]) -> Race[M, E]:
        """For runs on these rows. The slower the steps, the sooner the first losers go."""
        seconds = self.problem.seconds
        first_heat = 9 if seconds < QUICK else 6 if seconds < COSTLY else 3
        return Race(tick, self.ranking, self.enough, first_heat, self._workers)

    def _run_from(
        self, shares: Floats, rng: np.random.Generator, kept: Kept[M] | None = None
    ) -> Run[M, E] | None:
        """None if a component has no estimate on these shares."""
        sample, problem = self.sample, self.problem
        has_zeros = kept is not None or sample.block.known is not None
        if self._goes_forward:
            shares, kept = shares[sample.order_in_time(shares)], None
        if sample.block.known is not None and kept is None:
            shares = shares[sample.order_by_labels(shares)]
        start = problem.start_from(sample, sample.weighted(shares), rng, kept)
        if start is None:
            return None
        return Run(
            problem, self.solver, problem.softened(start, 1e-2 / self.k) if has_zeros else start
        )

    def _each(self, count: int, make: Callable[[int, np.random.Generator], T]) -> list[T]:
        """make(number, rng) for each number. Across threads, each has a generator of its own."""
        if count * self.problem.seconds < WORTH_THREADS:
            return [make(number, self._rng) for number in range(count)]
        rngs = [np.random.default_rng(seed) for seed in self._rng.integers(2**63, size=count)]
        made: dict[int, T] = {}
        run_all(
            count, lambda number: made.update({number: make(number, rngs[number])}), self._workers
        )
        return [made[number] for number in range(count)]

    def _partition(self, number: int, rng: np.random.Generator) -> Floats:
        features, turn = self.sample.features, number % CHAIN_KINDS
        if self.sample.block.edges is None:
            return features.partition(self.k, number, rng)
        if turn == 0:
            return features.partition(self.k, number // CHAIN_KINDS, rng)
        if turn == 1 and self._goes_forward:
            return self.sample.stretches(self.k, None if number == 1 else rng)
        return features.spells(self.k, turn == 2, rng)

    def starts(self) -> list[list[Run[M, E]]]:
        """Runs from varied partitions, in their leagues. There are more where steps are quick."""
        count = self._effort if self.k > 1 else self.solver.restarts or 1
        runs: dict[int, Run[M, E]] = {}
        tried = 0

        def start(place: int, rng: np.random.Generator) -> Run[M, E] | None:
            return self._run_from(self._partition(tried + place, rng), rng)

        while (wanted := count - len(runs)) and tried < 3 * count + 6:
            runs |= {tried + i: run for i, run in enumerate(self._each(wanted, start)) if run}
            tried += wanted
        even = np.full((self.k, self.sample.block.n_rows), 1 / self.k)
        if runs and self.k > 1 and (trivial := self._run_from(even, self._rng)):
            self.ranking.trivial = trivial.objective + 1e-3 * self.sample.unit_weight
        size = 1 if self.sample.block.edges is None else CHAIN_KINDS * max(round(count / 8), 1)
        return [[run for i, run in runs.items() if i % size == turn] for turn in range(size)]

    def _shares(self, run: Run[M, E]) -> tuple[Floats, Floats]:
        """Each component's share of each row, and how well each row is fitted."""
        problem, block = self.problem, self.sample.block
        scorer, counts = problem.scorer(run.model), problem.outcome(run.expected).counts
        shares, logliks = mixed(scorer, counts / counts.sum(), block)
        if block.edges is not None:
            smoother = Smoother.of_vector(problem.state_vector(run.model), scorer, COMPILED_CELLS)
            smoothed, _ = smoother.probabilities(block, smoothed=True)
            shares[:] = smoothed.T
        return shares, logliks

    def rivals(self, run: Run[M, E]) -> list[tuple[Move, Run[M, E]]]:
        """The likeliest moves from an optimum, each with a run that starts there."""
        parts = self._blank.named_parts
        movable = [j for j in range(self.k) if parts[j].free_parameters()]
        if self.k == 1 or not movable:
            return []
        moves, model = Moves(self.sample, *self._shares(run), movable), run.model
        # With few components there are few different moves. Later rounds seldom gain as much.
        count = min(self._effort * 2 // 3, self.k * (self.k + 1) - 2) // (1 + self._has_moved)
        count = max(count, FEWEST_MOVES + min(self.k // 16, 4))
        self._has_moved = True
        chosen = moves.likeliest(count, self._rng)
        if self.problem.seconds > COSTLY:
            chosen = [move for move in chosen if not moves.is_hopeless(move, self.ranking.noise)]

        def start(number: int, rng: np.random.Generator) -> Run[M, E] | None:
            move = chosen[number]
            kept = Kept(model, set(range(self.k)) - {*move.freed, *move.hosts})
            return self._run_from(moves.shares_after(move, rng), rng, kept)

        pairs = zip(chosen, self._each(len(chosen), start), strict=True)
        return [(move, rival) for move, rival in pairs if rival and np.isfinite(rival.objective)]
