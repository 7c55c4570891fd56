"""Expectation-maximisation, with safeguarded SQUAREM and restarts that drop losers early."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np

from expfam.errors import resumable
from expfam.solvers.base import Limits

PATIENCE = 200  # iterations, after which a gain of NEGLIGIBLE nats in all will do
NEGLIGIBLE = 1e-4
FIRST_HEAT = 9  # iterations before the first losers are dropped
FINALISTS = 3


@dataclass(frozen=True, kw_only=True)
class EM(Limits):
    """It stops when the gain that is left, estimated from the rate of convergence, is below `tol`
    nats a row; or, where that is slow, below 1e-4 nats in all.

    restarts: how many starts to try where none is given. By default, more for small data.
    """

    restarts: int | None = None
    accelerate: bool = True
    tol: float = 1e-12
    max_iter: int = 5000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.restarts is not None and not (
            isinstance(self.restarts, Integral) and self.restarts >= 1
        ):
            raise ValueError(f"restarts must be a whole number from 1, not {self.restarts!r}")


class Held(NamedTuple):
    """A part of a model that the M-step had to hold back."""

    note: str
    collapsed: bool = False  # whether the likelihood would otherwise grow without limit


class Problem(Protocol):
    trivial: float  # the objective of a model whose hidden states make no difference

    def expect(self, model: Any) -> Any:
        """The expected statistics, with their `objective` and their total weight `n`."""

    def maximise(self, model: Any, expected: Any) -> tuple[Any, tuple[Held, ...]]:
        """The next model, and each part that had to be held back."""

    def chart(self, model: Any) -> Any:
        """Coordinates about a model, with `position` and `model_at`."""


class Run:
    """One ascent, which can be left and taken up again. Its objective never falls."""

    def __init__(self, problem: Problem, solver: EM, model: Any) -> None:
        self.problem, self.solver, self.model = problem, solver, model
        self.expected = problem.expect(model)
        self.trace, self.recent = [self.expected.objective], [model]
        self.notes: tuple[Held, ...] = ()
        self.converged, self.reach, self.slowness = False, 4.0, 1.0

    def rank(self) -> tuple[bool, int, float]:
        """A regular optimum is better than any with a collapsed part, unless it is trivial."""
        return self.trace[-1] <= self.problem.trivial, len(self.notes), -self.trace[-1]

    def _accept(self, model: Any, slack: float) -> bool:
        expected = None if model is None else self.problem.expect(model)
        if expected is None or not expected.objective >= self.trace[-1] - slack:
            return False
        self.model, self.expected = model, expected
        self.trace.append(expected.objective)
        return True

    def _leap(self, third: Any) -> bool:
        """SQUAREM, from two steps. The chart is about the last, so that its zeros stay."""
        chart = self.problem.chart(third)
        first, second = (
            np.nan_to_num(chart.position(m), posinf=0, neginf=0) for m in self.recent[-2:]
        )
        step, bend = second - first, first - 2 * second
        # A probability on its way to 0 moves steadily, and says nothing of the rate.
        steady = np.abs(bend) < 1e-2 * np.abs(step)
        counted = ~(steady & (np.abs(step) > 0.02))
        length = np.sqrt((step[counted] @ step[counted]) / (bend[counted] @ bend[counted] + 1e-300))
        if not length > 1.2:
            return False
        self.slowness, alpha = max(min(length, 1e4), self.slowness / 2), min(length, self.reach)
        move = first + 2 * alpha * step + alpha**2 * bend
        move[~counted] = np.clip(move[~counted], -2, 2)
        accepted = self._accept(chart.model_at(move / max(np.abs(move).max() / 4, 1)), 0)
        self.reach = max(self.reach, 3 * alpha) if accepted else max(alpha / 3, 2)
        return accepted

    def _step(self) -> None:
        rounding = 1e-14 * (abs(self.trace[-1]) + self.expected.n)
        following, notes = self.problem.maximise(self.model, self.expected)
        if self.solver.accelerate and len(self.recent) >= 3:
            leapt, self.recent = self._leap(following), []
            if leapt:
                self.recent = [self.model]
                return
        if not self._accept(following, 10 * rounding):
            # A Newton step in a part, or a floor, can overshoot.
            chart = self.problem.chart(self.model)
            way = np.nan_to_num(chart.position(following), posinf=0, neginf=0)
            if not any(
                self._accept(chart.model_at(way * share), 0) for share in (0.5, 0.1, 1e-2, 1e-4)
            ):
                self.converged, self.notes = True, notes
                return
        self.notes, self.recent = notes, [*self.recent[-2:], self.model]
        if len(self.recent) == 3:
            earlier, gain = np.diff(self.trace[-3:])
            rate = gain / earlier if earlier > gain else 1
            left = gain * max(rate / (1 - rate) if rate < 1 else 1e4, self.slowness)
            allowed = self.solver.tol * self.expected.n
            if len(self.trace) > PATIENCE and self.solver.tol >= EM.tol:
                allowed = max(allowed, NEGLIGIBLE)
            self.converged = self.solver.tol > 0 and (
                gain <= rounding / 20 or max(left, gain) < allowed
            )

    def advance(self, until: int, tick: Callable[[], Any]) -> Run:
        with resumable(lambda: self.model):
            while len(self.trace) <= min(until, self.solver.max_iter):
                if not self.converged:
                    self._step()
                    tick()
                elif self.solver.tol:
                    break
                else:
                    self.trace.append(self.trace[-1])
        return self


def best_of(runs: Sequence[Run], tick: Callable[[], Any]) -> Run:
    """Successive halving: the better half of the runs goes on, for half as long again."""
    runs, until = list(runs), FIRST_HEAT
    while len(runs) > FINALISTS:
        runs.sort(key=lambda run: run.advance(until, tick).rank())
        runs, until = runs[: max(FINALISTS, len(runs) // 2)], until * 3 // 2 + 3
    return min((run.advance(2**62, tick) for run in runs), key=Run.rank)
