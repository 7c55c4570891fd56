"""Starts and moves on one sample, which may be all the rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from math import isfinite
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
from expfam.latent.search.repeats import Repeats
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
        # By the number of their partitions. Those that begin alike are one run.
        self._starts: dict[int, Run[M, E]] = {}
        self._n_tried = 0
        self._repeats: Repeats[M, E] = Repeats(sample.unit_weight)
        self._last_moves: tuple[Run[M, E], int, Moves] | None = None  # with the run's iteration
        self.k = len(self._blank.named_parts)
        self.ranking = Ranking(problem, sample.block.n_rows)
        transitions = self._blank.permitted().get("transition")
        self._goes_forward = transitions is not None and not np.tril(transitions, -1).any()
        seconds = problem.seconds + problem.overhead / 20
        affordable = min(int(MOST_STARTS * (QUICK / seconds) ** 0.35), MOST_STARTS, 4 * self.k + 2)
        # A chain has more optima, since its states may differ in their timing alone.
        if self._blank.row_spec.in_sequences:
            affordable = int(affordable * min(max(self.k**2 / 9, 1), 2.5))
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

    @property
    def _first_heat(self) -> int:
        """The slower the steps, the sooner the first losers go."""
        seconds = self.problem.seconds
        return 9 if seconds < QUICK else 6 if seconds < COSTLY else 3

    def race(self, tick: Callable[[int], object]) -> Race[M, E]:
        """For runs on these rows."""
        return Race(tick, self.ranking, self.enough, self._first_heat, self._workers)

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

    def _sizes(self, run: Run[M, E]) -> list[float]:
        """The weight of each component's rows."""
        sizes: list[float] = self.problem.outcome(run.expected).counts.tolist()
        return sizes

    def _add_starts(self, count: int) -> None:
        """Until there are so many, unless most partitions leave a component with no estimate."""

        def start(place: int, rng: np.random.Generator) -> Run[M, E] | None:
            return self._run_from(self._partition(self._n_tried + place, rng), rng)

        while (wanted := count - len(self._starts)) > 0 and self._n_tried < 3 * count + 6:
            runs = self._each(wanted, start)
            for number, run in enumerate(runs, self._n_tried):
                if run:
                    self._starts[number] = self._repeats.first_like(run, self._sizes(run))
            self._n_tried += wanted

    def obvious_optimum(self, tick: Callable[[int], object]) -> Run[M, E] | None:
        """The one to which most of the first starts go straight, if its components are single
        clusters that are large and stand apart. More starts and moves would only find it again.
        """
        are_alike = self.k > 1 and len(set(self._blank.components)) == 1
        is_plain = are_alike and self.sample.block.edges is None and self.sample.block.known is None
        # Where threads share the starts, it is quicker to make them all at once.
        are_quick = self._effort * self.problem.seconds < WORTH_THREADS
        if self.solver.restarts or not (is_plain and are_quick):
            return None
        self._add_starts(FEWEST_STARTS)
        runs = [run for run in self._starts.values() if isfinite(run.objective)]
        if not runs:
            return None
        # The race would take these steps anyway.
        distinct, steps = list(dict.fromkeys(runs)), self._first_heat
        workers = self._workers if steps * self.problem.seconds > WORTH_THREADS / 2 else 1
        run_all(len(distinct), lambda i: distinct[i].advance(steps, self.enough, tick), workers)
        best = min(runs, key=self.ranking)
        n_agreed = sum(
            run.has_converged(self.enough)
            and abs(run.objective - best.objective) < WORTH_A_ROUND * self.enough
            for run in runs
        )
        least_rows = min(self._sizes(best)) / self.sample.unit_weight
        if 2 * n_agreed <= FEWEST_STARTS or best.notes or self.ranking.is_small(least_rows):
            return None
        moves = self._moves_from(best)
        return best if moves and moves.are_needless(self.ranking.noise) else None

    def starts(self) -> list[list[Run[M, E]]]:
        """Runs from varied partitions, in their leagues. There are more where steps are quick."""
        count = self._effort if self.k > 1 else self.solver.restarts or 1
        self._add_starts(count)
        numbers = {run: number for number, run in reversed(self._starts.items())}
        runs = {number: run for number, run in self._starts.items() if numbers[run] == number}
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

    def _moves_from(self, run: Run[M, E]) -> Moves | None:
        """None if no component can move."""
        parts = self._blank.named_parts
        movable = [j for j in range(self.k) if parts[j].free_parameters()]
        if self.k == 1 or not movable:
            return None
        if self._last_moves is None or self._last_moves[:2] != (run, run.n_iter):
            self._last_moves = run, run.n_iter, Moves(self.sample, *self._shares(run), movable)
        return self._last_moves[2]

    def rivals(self, run: Run[M, E]) -> list[tuple[Move, Run[M, E]]]:
        """The likeliest moves from an optimum, each with a run that starts there."""
        if (moves := self._moves_from(run)) is None:
            return []
        model, self._last_moves = run.model, None  # their tables are large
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

        return [
            (move, rival)
            for move, rival in zip(chosen, self._each(len(chosen), start), strict=True)
            if rival
            and isfinite(rival.objective)
            and self._repeats.first_like(rival, self._sizes(rival)) is rival
        ]
