"""Expectation-maximisation: its settings, what it needs of a model, and one run from a start.

The loop itself is the kernel `Climb`, whether a model's two steps are compiled or in Python.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from expfam._build import kernels
from expfam._types import Floats
from expfam.solvers.base import Limits

NEGLIGIBLE = 1e-4  # nats in all: a hundredth of a standard error in the estimates
PATIENCE = 200  # iterations at most, before a gain that is negligible will do
PATIENT_SECONDS = 0.002  # of arithmetic, before the same
# Probabilities this near to a limit are tried at it, the boldest threshold first.
NEAR_A_LIMIT = (1e-4, 1e-7, 1e-12)


@dataclass(frozen=True, kw_only=True)
class EM(Limits):
    """Settings for expectation-maximisation, passed as ``fit(solver=EM(...))``.

    Parameters
    ----------
    tol : float
        It stops when the gain that is left, estimated from the rate of convergence, is below `tol`
        nats a row. At the default or above, 1e-4 nats in all will do where steps are slow or many.
        With 0, it runs all `max_iter` iterations.
    max_iter : int
        The most iterations to run from any one start.
    restarts : int, optional
        How many starts to try when ``start`` is not given. By default, more for small data.
    accelerate : bool
        Whether to extrapolate from the last steps, where that does not lower the likelihood.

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
    windfall: float | None = None  # of a collapse that can be priced: nats for each of its rows
    component: int | None = None  # of a mixture or an HMM, until the note names it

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


M = TypeVar("M")  # a model, in whatever form its problem holds it
E = TypeVar("E", bound=Expectation)
M_co = TypeVar("M_co", covariant=True)
E_co = TypeVar("E_co", bound=Expectation, covariant=True)


class Coordinates(Protocol[M]):
    """Unconstrained coordinates, which are 0 at some model."""

    def position(self, model: M, /) -> Floats:
        """The coordinates of a model."""

    def model_at(self, position: Floats, /) -> M | None:
        """The model at these coordinates, or None if there is none."""


class Slots(Protocol[M_co, E_co]):
    """The numbered models of one run, the first of which is its start."""

    @property
    def steps(self) -> kernels.Steps:
        """What the loop calls."""

    @property
    def steps_at_a_time(self) -> int:
        """How many iterations are quick enough for Ctrl-C to wait for."""

    @property
    def notes(self) -> tuple[Held, ...]:
        """What the last M-step held back."""

    def model(self, slot: int, /) -> M_co:
        """The model in a slot."""

    def expected(self, slot: int, /) -> E_co:
        """Its E-step."""


class Problem(ABC, Generic[M, E]):
    """The two steps of EM, for one kind of model on some data."""

    seconds = 0.0  # roughly those of one step's arithmetic, from the sizes alone
    can_leap = True  # whether every point of a chart is a model
    has_slopes = False  # whether an E-step gives the gradient too, at little cost

    @abstractmethod
    def expect(self, model: M, /) -> E:
        """The expected statistics under a model."""

    @abstractmethod
    def maximise(self, model: M, expected: E, /) -> tuple[M, tuple[Held, ...]]:
        """The next model, and each part that had to be held back."""

    @abstractmethod
    def chart(self, model: M, /) -> Coordinates[M]:
        """Coordinates about a model, in which steps are extrapolated."""

    @abstractmethod
    def snapped(self, model: M, distance: float, /) -> M | None:
        """The model with the probabilities that are this near to a limit put there, if any are."""

    def slopes(self, model: M, expected: E, /) -> Floats:
        """What `Steps.run_slopes` gives, for a problem that `has_slopes`."""
        raise NotImplementedError

    def unsettled(self, model: M, expected: E, /) -> tuple[Held, ...]:
        """Notes on the parameters that still move, where the likelihood has converged."""
        return ()

    def slots(self, start: M, /) -> Slots[M, E]:
        """Room for a run. A problem whose steps are compiled can keep Python out of it."""
        return CalledSteps(self, start)


class CalledSteps(kernels.Steps, Generic[M, E]):
    """The `Slots` of a run whose loop calls a problem's methods."""

    steps_at_a_time = 1

    def __init__(self, problem: Problem[M, E], start: M) -> None:
        self._problem, self._models = problem, {0: start}
        self._expected: dict[int, E] = {}
        self.notes: tuple[Held, ...] = ()
        self.has_slopes = problem.has_slopes

    @property
    def steps(self) -> Self:
        return self

    def model(self, slot: int, /) -> M:
        return self._models[slot]

    def expected(self, slot: int, /) -> E:
        return self._expected[slot]

    def expect(self, slot: int) -> float:
        self._expected[slot] = self._problem.expect(self._models[slot])
        return self._expected[slot].objective

    def maximise(self, slot: int, into: int) -> None:
        model, expected = self._models[slot], self._expected[slot]
        self._models[into], self.notes = self._problem.maximise(model, expected)

    def locate(self, origin: int, first: int, second: int) -> Floats:
        """With 0 for any coordinate that is at a limit."""
        self._chart = self._problem.chart(self._models[origin])
        positions = [self._chart.position(self._models[slot]) for slot in (first, second)]
        return np.nan_to_num(np.array(positions), posinf=0, neginf=0)

    def slopes(self, slot: int) -> Floats:
        self._chart = self._problem.chart(self._models[slot])
        return self._problem.slopes(self._models[slot], self._expected[slot])

    def place(self, position: Floats, into: int) -> bool:
        if (model := self._chart.model_at(position)) is not None:
            self._models[into] = model
        return model is not None


class Ending(NamedTuple, Generic[M, E]):
    """Where a run has ended."""

    model: M
    expected: E
    notes: tuple[Held, ...]
    trace: Floats
    converged: bool

    @property
    def status(self) -> str:
        """As a `Fit` gives it."""
        if not self.converged:
            return "max_iter"
        if any(held.stalled for held in self.notes):
            return "stalled"
        return "boundary" if self.notes else "converged"


class Run(Generic[M, E]):
    """One ascent, which can be left and taken up again. Its objective never falls."""

    def __init__(self, problem: Problem[M, E], solver: EM, start: M) -> None:
        self.problem, self.solver = problem, solver
        self._slots = problem.slots(start)
        self._climb = kernels.Climb(self._slots.steps, solver.accelerate and problem.can_leap)
        self._climb.n = self._n = float(self.expected.n)
        self._patience = int(min(PATIENCE, PATIENT_SECONDS / (problem.seconds + 1e-9)))

    @property
    def model(self) -> M:
        return self._slots.model(self._climb.present)

    @property
    def expected(self) -> E:
        return self._slots.expected(self._climb.present)

    @property
    def notes(self) -> tuple[Held, ...]:
        return self._slots.notes

    @property
    def objective(self) -> float:
        return self._climb.objective

    @property
    def n_iter(self) -> int:
        return self._climb.n_iter

    def recent_gain(self) -> float:
        """What the last quarter of its iterations gained, or the last one."""
        trace = self._climb.trace()
        return float(trace[-1] - trace[3 * self.n_iter // 4])

    def _tolerance(self, enough: float) -> float:
        """The gain that may be left, in nats."""
        tolerance = self.solver.tol * self._n
        if self.n_iter >= self._patience and self.solver.tol >= EM.tol:
            # Weights that sum to little, such as 1, do not make the rows few.
            tolerance = max(tolerance, min(NEGLIGIBLE, 1e-6 * self._n))
        return max(tolerance, enough)

    def has_converged(self, enough: float = 0) -> bool:
        """To the solver's tolerance, or to `enough` nats."""
        return self._climb.gain_left <= self._tolerance(enough)

    def is_over(self, enough: float = 0) -> bool:
        """Whether it has converged, or may take no more steps."""
        return self.n_iter >= self.solver.max_iter or self.has_converged(enough)

    def advance(self, until: float, enough: float, tick: Callable[[int], object]) -> None:
        """Go on to iteration `until`, or until it is over. `tick` is told of the steps."""
        while (done := self.n_iter) < until and not self.is_over(enough):
            stop = int(min(until, self.solver.max_iter, done + self._slots.steps_at_a_time))
            if done < self._patience:
                stop = min(stop, self._patience)
            self._climb.advance(stop, self._tolerance(enough))
            tick(self.n_iter - done)

    def ending(self) -> Ending[M, E]:
        """Of a run that is over."""
        model, expected, trace = self.model, self.expected, self._climb.trace()
        if not self.solver.tol:
            trace = np.pad(trace, (0, self.solver.max_iter - self.n_iter), "edge")
        if not (self.solver.tol and self.has_converged()):
            return Ending(model, expected, self.notes, trace, False)
        model, expected = self._onto_limits(model, expected)
        trace[-1] = expected.objective
        notes = self.problem.maximise(model, expected)[1] + self.problem.unsettled(model, expected)
        return Ending(model, expected, notes, trace, True)

    def _onto_limits(self, model: M, expected: E) -> tuple[M, E]:
        """EM only ever approaches a probability of 0, so try 0 itself."""
        rounding = 1e-13 * (abs(self.objective) + self._n)
        for distance in NEAR_A_LIMIT:
            if (snapped := self.problem.snapped(model, distance)) is None:
                break
            there = self.problem.expect(snapped)
            if there.objective >= self.objective - rounding:
                return snapped, there
        return model, expected
