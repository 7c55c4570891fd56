"""Runs of EM from several starts compete, and the losers are dropped early."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias

from expfam.data.threads import run_all
from expfam.solvers.em import E, M, Run

FINALISTS = 3  # runs that halving leaves
REACH = 8  # times its recent gain, that a run is thought able to gain yet
WORTH_THREADS = 1e-3  # seconds of arithmetic in a heat

# A key that sorts the best run first: its defects, and then how far it falls short of 0 in nats.
Rank: TypeAlias = tuple[int, float]


def by_objective(run: Run[M, E]) -> Rank:
    """A regular optimum is better than any with a part held back."""
    return len(run.notes), -run.objective


@dataclass
class Race(Generic[M, E]):
    """Successive halving: the better half of the runs goes on, for half as long again."""

    tick: Callable[[int], object]  # is told of the steps
    rank: Callable[[Run[M, E]], Rank] = by_objective
    enough: float = 0  # nats, within which two optima are as good as each other
    first_heat: int = 9  # iterations before the first losers are dropped
    workers: int | None = 1
    leader: Run[M, E] | None = None  # for Ctrl-C to carry out

    def winner(self, *leagues: Sequence[Run[M, E]]) -> Run[M, E]:
        """The best of the runs, converged to `enough`.

        A run is dropped only for one of its own league, so that kinds which start slowly survive.
        """
        best, runs = self._last_left(leagues), [run for league in leagues for run in league]
        # It may have led only because it was collapsing.
        while ahead := [run for run in runs if self.rank(run) < self.rank(best)]:
            best = self._last_left([[*ahead, best]])
        self.leader = best
        return best

    def _last_left(self, leagues: Sequence[Sequence[Run[M, E]]]) -> Run[M, E]:
        self.leader, until = self.leader or leagues[0][0], self.first_heat
        while going := [run for runs in leagues for run in runs if not run.is_over(self.enough)]:
            self._heat(going, until)
            finalists = max(FINALISTS // len(leagues), 1)
            leagues = [self._survivors(runs, finalists) for runs in leagues]
            self.leader, until = leagues[0][0], until * 3 // 2 + 3
        return min((run for runs in leagues for run in runs), key=self.rank)

    def _heat(self, runs: Sequence[Run[M, E]], until: int) -> None:
        seconds = sum(max(until - run.n_iter, 0) * run.problem.seconds for run in runs)
        workers = self.workers if seconds > WORTH_THREADS else 1
        run_all(len(runs), lambda i: runs[i].advance(until, self.enough, self.tick), workers)

    def _survivors(self, runs: Sequence[Run[M, E]], finalists: int) -> Sequence[Run[M, E]]:
        """In order: the better half, less those that cannot catch the leader."""
        if len(runs) == 1:
            return runs
        ranked = sorted(((self.rank(run), run) for run in runs), key=lambda pair: pair[0])
        (least_defects, least_shortfall), leader = ranked[0]
        rivals = [
            run
            for (defects, shortfall), run in ranked[1:]
            if defects == least_defects
            and not run.is_over(self.enough)
            and shortfall - REACH * run.recent_gain() < least_shortfall
        ]
        return [leader, *rivals][: max(finalists, len(runs) // 2)]
