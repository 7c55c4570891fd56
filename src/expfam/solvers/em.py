"""Expectation-maximisation, with safeguarded SQUAREM and restarts that drop losers early."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from expfam._types import Floats
from expfam.errors import resumable
from expfam.solvers.base import Limits

PATIENCE = 200  # iterations, after which a gain of NEGLIGIBLE nats in all will do
NEGLIGIBLE = 1e-4
FIRST_HEAT = 9  # iterations before the first losers are dropped
FINALISTS = 3  # runs that go on until they converge


@dataclass(frozen=True, kw_only=True)
class EM(Limits):
    """Settings for expectation-maximisation, passed as ``fit(solver=EM(...))``.

    Parameters
    ----------
    tol : float
        It stops when the gain that is left, estimated from the rate of convergence, is below `tol`
        nats a row; or, where that is slow, below 1e-4 nats in all. With 0, it runs all `max_iter`
        iterations.
    max_iter : int
        The most iterations to run from any one start.
    restarts : int, optional
        How many starts to try when ``start`` is not given. By default, more for small data.
    accelerate : bool
        Whether to extrapolate from the last steps (SQUAREM), where that does not lower the
        likelihood.

    Examples
    --------
    >>> mixture = ef.Mixture(ef.Normal(), 2)
    >>> fit = mixture.fit([0, 1, 2, 9, 10, 12], solver=ef.EM(restarts=20), rng=0)
    >>> [round(float(component.mean), 2) for component in fit.model.components]
    [1.0, 10.33]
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
    stalled: bool = False  # whether it is short of a maximum

    def said_of(self, part: str) -> Held:
        """With the note as a sentence about this part."""
        return self._replace(note=f"{part} {self.note}.")


class Expectation(Protocol):
    """What the solver reads of an E-step."""

    @property
    def objective(self) -> float:
        """What EM raises: the log-likelihood, with any penalty."""

    @property
    def n(self) -> Floats | float:
        """The total weight of the rows."""


M = TypeVar("M")  # a model
E = TypeVar("E", bound=Expectation)


class Coordinates(Protocol[M]):
    """Unconstrained coordinates, which are 0 at some model."""

    def position(self, model: M, /) -> Floats:
        """The coordinates of a model."""

    def model_at(self, position: Floats, /) -> M | None:
        """The model at these coordinates, or None if there is none."""


class Problem(Protocol[M, E]):
    """The two steps of EM, for one kind of model on some data."""

    @property
    def trivial(self) -> float:
        """The objective of a model whose hidden states make no difference."""

    def expect(self, model: M, /) -> E:
        """The expected statistics under a model."""

    def maximise(self, model: M, expected: E, /) -> tuple[M, tuple[Held, ...]]:
        """The next model, and each part that had to be held back."""

    def chart(self, model: M, /) -> Coordinates[M]:
        """Coordinates about a model."""


class Run(Generic[M, E]):
    """One ascent, which can be left and taken up again. Its objective never falls."""

    def __init__(self, problem: Problem[M, E], solver: EM, model: M) -> None:
        self.problem, self.solver, self.model = problem, solver, model
        self.expected = problem.expect(model)
        self.trace = [self.expected.objective]
        self.notes: tuple[Held, ...] = ()
        self.converged = False
        self._recent = [model]  # the last three, at most, that plain steps of EM join
        self._longest_leap = 4.0  # in steps of EM
        self._slowness = 1.0  # about 1 / (1 - the rate of convergence), as the leaps measured it

    def rank(self) -> tuple[bool, int, float]:
        """A key that sorts the best run first.

        A regular optimum is better than any with a collapsed part, unless it is trivial.
        """
        return self.trace[-1] <= self.problem.trivial, len(self.notes), -self.trace[-1]

    def advance(self, until: int, tick: Callable[[], object]) -> Self:
        """Go on to iteration `until`, or to convergence. `tick` is called after each step."""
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

    def _step(self) -> None:
        rounding = 1e-14 * (abs(self.trace[-1]) + float(self.expected.n))
        following, notes = self.problem.maximise(self.model, self.expected)
        if self.solver.accelerate and len(self._recent) >= 3:
            if self._leap(following):
                self._recent = [self.model]
                return
            self._recent = []
        moved = self._accept(following, 10 * rounding) or self._backtrack(following)
        self.notes = notes
        if not moved:
            self.converged = True
            return
        self._recent = [*self._recent[-2:], self.model]
        if len(self._recent) == 3:
            self.converged = self.solver.tol > 0 and self._has_converged(rounding)

    def _accept(self, model: M | None, slack: float) -> bool:
        """Move to the model, unless that lowers the objective by more than `slack`."""
        if model is None:
            return False
        expected = self.problem.expect(model)
        if not expected.objective >= self.trace[-1] - slack:
            return False
        self.model, self.expected = model, expected
        self.trace.append(expected.objective)
        return True

    def _backtrack(self, following: M) -> bool:
        """Try part of the M-step, which a floor or a Newton step in a part can make overshoot."""
        chart = self.problem.chart(self.model)
        step = _finite_position(chart, following)
        shares = (0.5, 0.1, 1e-2, 1e-4)
        return any(self._accept(chart.model_at(step * share), 0) for share in shares)

    def _leap(self, third: M) -> bool:
        """Try SQUAREM, from two steps. The chart is about the last, so that its zeros stay."""
        chart = self.problem.chart(third)
        first, second = (_finite_position(chart, model) for model in self._recent[-2:])
        step, bend = second - first, first - 2 * second
        # A probability on its way to 0 moves steadily, and says nothing of the rate.
        steady = np.abs(bend) < 1e-2 * np.abs(step)
        counted = ~(steady & (np.abs(step) > 0.02))
        step_square, bend_square = step[counted] @ step[counted], bend[counted] @ bend[counted]
        length = float(np.sqrt(step_square / (bend_square + 1e-300)))
        if not length > 1.2:
            return False
        self._slowness = max(min(length, 1e4), self._slowness / 2)
        alpha = min(length, self._longest_leap)
        move = first + 2 * alpha * step + alpha**2 * bend
        move[~counted] = np.clip(move[~counted], -2, 2)
        accepted = self._accept(chart.model_at(move / max(np.abs(move).max() / 4, 1)), 0)
        self._longest_leap = max(self._longest_leap, 3 * alpha) if accepted else max(alpha / 3, 2)
        return accepted

    def _has_converged(self, rounding: float) -> bool:
        """Whether the gains to come, as a geometric series from the last two, are small enough."""
        earlier_gain, gain = np.diff(self.trace[-3:])
        rate = gain / earlier_gain if earlier_gain > gain else 1
        series = rate / (1 - rate) if rate < 1 else 1e4
        gain_left = gain * max(series, self._slowness)
        allowed = self.solver.tol * float(self.expected.n)
        if len(self.trace) > PATIENCE and self.solver.tol >= EM.tol:
            allowed = max(allowed, NEGLIGIBLE)
        return bool(gain <= rounding / 20 or max(gain_left, gain) < allowed)


def _finite_position(chart: Coordinates[M], model: M) -> Floats:
    """The model's coordinates, with 0 for any that is at a limit."""
    return np.nan_to_num(chart.position(model), posinf=0, neginf=0)


def best_of(runs: Sequence[Run[M, E]], tick: Callable[[], object]) -> Run[M, E]:
    """Successive halving: the better half of the runs goes on, for half as long again."""
    runs, until = list(runs), FIRST_HEAT
    while len(runs) > FINALISTS:
        runs.sort(key=lambda run: run.advance(until, tick).rank())
        runs = runs[: max(FINALISTS, len(runs) // 2)]
        until = until * 3 // 2 + 3
    return min((run.advance(2**62, tick) for run in runs), key=Run.rank)
