"""What every iterative solver takes and gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from expfam.errors import ConvergenceWarning, warn
from expfam.solvers.objective import Objective

_COMPLAINTS = {
    "max_iter": "stopped at its iteration cap before it converged",
    "diverged": "diverged: its step is too long, or there is no minimum",
    "stalled": "stopped short of an optimum. Try another start or solver, and check any gradient",
}


@dataclass(eq=False)
class Minimum:
    """`path` and `trace` hold the point and the value at the start and after each iteration."""

    path: np.ndarray
    trace: np.ndarray
    status: str

    @property
    def x(self) -> Any:
        return self.path[-1]

    @property
    def value(self) -> float:
        return float(self.trace[-1])

    @property
    def n_iter(self) -> int:
        return len(self.trace) - 1

    def __repr__(self) -> str:
        return f"<Minimum: {self.status} after {self.n_iter}, x={self.x}, value={self.value}>"


def complain(status: str, who: object, groups: int | None = None) -> None:
    if status in _COMPLAINTS:
        where = "" if groups is None else f"In {groups} groups, "
        warn(f"{where}{who} {_COMPLAINTS[status]}.", ConvergenceWarning)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """`tol=0` runs all `max_iter` iterations."""

    tol: float
    max_iter: int

    def __post_init__(self) -> None:
        if not (isinstance(self.tol, Real) and 0 <= self.tol < np.inf):
            raise ValueError(f"tol must be a number from 0, not {self.tol!r}")
        if not (isinstance(self.max_iter, Real) and 0 <= self.max_iter < 2**62) or (
            not isinstance(self.max_iter, Integral) and self.max_iter % 1
        ):
            raise ValueError(f"max_iter must be a whole number from 0, not {self.max_iter!r}")
        object.__setattr__(self, "max_iter", int(self.max_iter))


class Solver(Limits, ABC):
    @np.errstate(all="ignore")
    def run(self, objective: Objective, start: np.ndarray) -> Minimum:
        """The function must be finite at the start."""
        found = self._run(objective, start)
        if self.tol == 0 and found.status in ("converged", "stalled"):
            # The iterations that are left would not move.
            rest = np.minimum(np.arange(self.max_iter + 1), found.n_iter)
            return Minimum(found.path[rest], found.trace[rest], "max_iter")
        return found

    @abstractmethod
    def _run(self, objective: Objective, start: np.ndarray) -> Minimum: ...


def checked_solver(solver: Any) -> Solver:
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be Newton(), LBFGS() or GradientDescent(), not {solver!r}")
    return solver
