"""The search for the best optimum of a mixture or an HMM.

Starts of several kinds race on a small sample of the rows. The winner then meets moves, each of
which frees one component and uses it to split another, or seeds it where rows are fitted worst or
crowd most, until none gains. Moves are made on all the rows if those are few. Otherwise they are
made on a large sample that includes the worst-fitted rows of all, and any close call is settled on
all the rows. Throughout, a regular optimum beats a collapsed one. Where the first starts agree on
clusters that stand apart, there are no more starts or moves on that sample.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from math import isfinite
from typing import Generic

import numpy as np

from expfam.core.reading import Reader
from expfam.data.block import Block
from expfam.latent.problem import HiddenProblem
from expfam.latent.sample import Sample, affordable_rows
from expfam.latent.search.moves import Move
from expfam.latent.search.ranking import Ranking
from expfam.latent.search.stage import ENOUGH, WORTH_A_ROUND, Stage
from expfam.latent.search.worst import with_worst_rows
from expfam.solvers.em import EM, E, M, Run
from expfam.solvers.race import Race

MOST_ROUNDS = 12  # of moves on one sample
MOST_SAMPLES = 4  # for moves
MOST_GROWN = 2**21  # cells
GROWTH = 8  # from one sample to the next, where the first lacks something
SOFTENING = 1e-4  # of probabilities, since what one sample lacked the other rows may have
STEPS_BEFORE_MOVES = 6  # on a new sample
STEPS_ON_A_SAMPLE = 30  # after which a run is only fitting its noise


class Search(Generic[M, E]):
    """`problem` is EM on all the rows of the reader."""

    def __init__(
        self,
        problem: HiddenProblem[M, E],
        reader: Reader,
        solver: EM,
        rng: np.random.Generator,
        tick: Callable[[int], object],
    ) -> None:
        self._problem, self._reader, self._solver, self._rng = problem, reader, solver, rng
        self._on_a_sample = replace(solver, tol=EM.tol, max_iter=STEPS_ON_A_SAMPLE)
        self._k = len(problem.settings.blank.named_parts)
        self._race: Race[M, E] = Race(tick)  # the latest, whose leader Ctrl-C carries out

    def latest(self) -> object:
        """The best model so far, if there is one."""
        leader = self._race.leader
        return None if leader is None else self._problem.to_model(leader.model)

    def finished(self, run: Run[M, E]) -> Run[M, E]:
        """The run, taken to the solver's own tolerance."""
        self._race = Race(self._race.tick)
        return self._race.winner([run])

    def best(self, sample: Sample) -> Run[M, E]:
        """The sample grows until it gives a start that suits all the rows."""
        size = sample.block.n_rows
        while True:
            # A copy, so that its features are freed before the next sample's are made.
            run = self._best_on(sample.of(sample.block, sample.is_all_rows))
            if run is not None and not sample.is_all_rows:
                run = self._on_all_rows(run)
            if run is not None and np.isfinite(run.objective):
                return self.finished(
                    run if sample.is_all_rows else self._beyond_the_sample(run, sample)
                )
            size *= GROWTH
            if sample.is_all_rows or size * self._reader.width > MOST_GROWN:
                raise self._problem.refusal(None if run is None else run.expected, sample)
            sample = sample.of(*self._sampled(size))

    def _best_on(self, sample: Sample) -> Run[M, E] | None:
        """Of the starts; and of the moves too, if these are all the rows. It may be impossible."""
        stage = self._stage(sample)
        if (obvious := stage.obvious_optimum(self._race.tick)) is not None:
            return obvious
        starts = stage.starts()
        if not (possible := [runs for runs in map(_possible, starts) if runs]):
            return next(chain(*starts), None)
        run = self._winner(stage, *possible)
        return self._improved(stage, run)[0] if sample.is_all_rows else run

    def _sampled(self, size: int) -> tuple[Block, bool]:
        block, is_all_rows = self._reader.sample(size, self._rng)
        assert block is not None
        return block, is_all_rows

    def _stage(self, sample: Sample) -> Stage[M, E]:
        solver = self._solver if sample.is_all_rows else self._on_a_sample
        problem = self._problem.on_sample(sample.block)
        return Stage(sample, problem, solver, self._rng, self._reader.workers)

    def _on_all_rows(self, run: Run[M, E]) -> Run[M, E]:
        return Run(self._problem, self._solver, self._problem.softened(run.model, SOFTENING))

    def _winner(self, stage: Stage[M, E], *leagues: Sequence[Run[M, E]]) -> Run[M, E]:
        self._race = stage.race(self._race.tick)
        return self._race.winner(*leagues)

    def _improved(
        self, stage: Stage[M, E], run: Run[M, E]
    ) -> tuple[Run[M, E], list[tuple[Move, Run[M, E]]]]:
        """The best that moves lead to, one after another; and the last moves, which fell short."""
        is_all_rows = stage.sample.is_all_rows
        for _ in range(min(max(self._k, 3), MOST_ROUNDS)):
            if is_all_rows and not run.has_converged(stage.enough):
                break  # at the user's max_iter
            rivals = stage.rivals(run)
            best = self._winner(stage, [run, *(rival for _, rival in rivals)])
            if not stage.ranking.beats(best, run, stage.worth_a_round):
                # On a sample, so small a gain may be chance.
                return best if is_all_rows else run, rivals
            run = best
        return run, []

    def _beyond_the_sample(self, run: Run[M, E], first: Sample) -> Run[M, E]:
        """The best on all the rows, of a run that starts on them and of the moves from it."""
        n = float(run.expected.n)
        n_rows = max(self._reader.n_rows or n, first.block.n_rows)
        ranking, enough = Ranking(self._problem, n_rows), ENOUGH * min(n / n_rows, 1)
        has_spare_sample = True
        for _ in range(MOST_SAMPLES if self._k > 1 else 0):
            stage = self._stage_for_moves(run, first, n_rows)
            held = Run(stage.problem, stage.solver, self._problem.softened(run.model, SOFTENING))
            if stage.sample.is_all_rows:
                return self._improved(stage, self._winner(stage, [held]))[0]
            holder, *rivals = self._finalists(stage, run, held)
            self._race = Race(self._race.tick, ranking, enough, first_heat=2)
            run = self._race.winner(_possible([holder, *rivals]) or [run])
            if not run.has_converged(enough):
                break
            if not ranking.beats(run, holder, WORTH_A_ROUND * enough):
                # A component that is too small for one sample to judge gets a second.
                least_share = self._problem.outcome(run.expected).counts.min() / n
                is_small = ranking.is_small(least_share * stage.sample.block.n_rows)
                if not (is_small and has_spare_sample):
                    break
                has_spare_sample = False
        return run

    def _finalists(self, stage: Stage[M, E], run: Run[M, E], held: Run[M, E]) -> list[Run[M, E]]:
        """Runs on all the rows, with the one to beat first. `held` is that run on the sample."""
        held.advance(STEPS_BEFORE_MOVES, stage.enough, self._race.tick)
        best, rivals = self._improved(stage, held)
        # A run that has taken no step is only a start, which this sample has bettered.
        finalists = [run] if run.n_iter else []
        if best is not held or not finalists:
            finalists.append(self._on_all_rows(best))
        return finalists + [self._on_all_rows(each) for each in _close_calls(stage, best, rivals)]

    def _stage_for_moves(self, run: Run[M, E], first: Sample, n_rows: float) -> Stage[M, E]:
        """On all the rows if they are few, and otherwise on a fifth of them and the worst."""
        problem, least = self._problem, first.block.n_rows
        most = max(affordable_rows(self._k, self._reader.width), least)
        size = n_rows if n_rows <= min(5 * least, most) else np.clip(n_rows // 5, least, most)
        block, is_all_rows = self._sampled(int(size))
        if not is_all_rows:
            counts = problem.outcome(run.expected).counts
            block = with_worst_rows(block, self._reader, problem.scorer(run.model), counts)
        stage = self._stage(first.of(block, is_all_rows))
        stage.ranking.n_rows = n_rows
        return stage


def _possible(runs: Sequence[Run[M, E]]) -> list[Run[M, E]]:
    return [run for run in runs if isfinite(run.objective)]


def _close_calls(
    stage: Stage[M, E], holder: Run[M, E], rivals: Sequence[tuple[Move, Run[M, E]]]
) -> list[Run[M, E]]:
    """The best split and the best new seed, if the sample cannot tell that they are worse.

    Chance favours a move, which places a component where the sample suits it; unless the holder has
    a component so small that it does the same.
    """
    ranking, calls = stage.ranking, []
    counts = np.sort(stage.problem.outcome(holder.expected).counts)
    margin = -ranking.noise if ranking.is_small(counts[0] / stage.sample.weights.mean()) else 0

    def is_another_optimum(run: Run[M, E]) -> bool:
        others = np.sort(stage.problem.outcome(run.expected).counts)
        has_other_sizes = np.abs(others - counts).sum() > 0.2 * counts.mean()
        return bool(has_other_sizes or abs(run.objective - holder.objective) > ranking.noise / 10)

    for is_seed in (False, True):
        alike = [run for move, run in rivals if bool(move.hosts) != is_seed]
        best = min(filter(is_another_optimum, alike), key=ranking, default=None)
        if best is not None and ranking.beats(best, holder, margin):
            calls.append(best)
    return calls
