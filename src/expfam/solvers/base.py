"""What every iterative solver takes and gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real

import numpy as np

from expfam._types import Floats
from expfam.errors import ConvergenceWarning, warn
from expfam.solvers.objective import Objective

_COMPLAINTS = {
    "max_iter": "stopped at its iteration cap before it converged",
    "diverged": "diverged: its step is too long, or there is no minimum",
    "stalled": "stopped short of an optimum. Try another start or solver, and check any gradient",
}
# For a solver whose settings the user can reach.
_REMEDIES = {
    "max_iter": " Raise max_iter=, unless there is no minimum.",
    "diverged": " Shorten any step=, or leave it out.",
}


@dataclass(eq=False)
class Minimum:
    """Where a solver stopped, and how it got there. `minimize` returns one.

    Attributes
    ----------
    x : float or ndarray
        The last point.
    value : float
        The function's value there.
    n_iter : int
        The number of iterations.
    status : str
        ``"converged"``, ``"max_iter"``, ``"stalled"`` or ``"diverged"``.
    path, trace : ndarray
        The point and the value, at the start and after each iteration.

    Examples
    --------
    >>> found = ef.minimize(lambda x: (x - 3) ** 2, lambda x: 2 * (x - 3), 0.0)
    >>> found.status, round(float(found.x), 6), float(found.trace[0])
    ('converged', 3.0, 9.0)
    """

    path: Floats
    trace: Floats
    status: str

    @property
    def x(self) -> Floats:
        """The last point."""
        last: Floats = self.path[-1]
        return last

    @property
    def value(self) -> float:
        """The function's value at the last point."""
        return float(self.trace[-1])

    @property
    def n_iter(self) -> int:
        """The number of iterations."""
        return len(self.trace) - 1

    def __repr__(self) -> str:
        return f"<Minimum: {self.status} after {self.n_iter}, x={self.x}, value={self.value}>"


def complain(status: str, who: object, groups: int | None = None) -> None:
    """Warn if `status` is a failure of the solver `who`, in this many groups of a batch."""
    if status in _COMPLAINTS:
        where = "" if groups is None else f"In {groups} groups, "
        remedy = _REMEDIES.get(status, "") if isinstance(who, Limits) else ""
        warn(f"{where}{who} {_COMPLAINTS[status]}.{remedy}", ConvergenceWarning)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """When a solver stops. `tol=0` runs all `max_iter` iterations."""

    tol: float
    max_iter: int

    def __post_init__(self) -> None:
        if not (isinstance(self.tol, Real) and 0 <= self.tol < np.inf):
            raise ValueError(f"tol must be a number from 0, not {self.tol!r}")
        in_range = isinstance(self.max_iter, Real) and 0 <= self.max_iter < 2**62
        if not in_range or self.max_iter % 1:
            raise ValueError(f"max_iter must be a whole number from 0, not {self.max_iter!r}")
        object.__setattr__(self, "max_iter", int(self.max_iter))


class Solver(Limits, ABC):
    """A method that minimises a smooth function from its values and gradients."""

    @np.errstate(all="ignore")
    def run(self, objective: Objective, start: Floats) -> Minimum:
        """Minimise the objective, which must be finite at the start."""
        found = self._run(objective, start)
        if self.tol == 0 and found.status in ("converged", "stalled"):
            # The iterations that are left would not move.
            rest = np.minimum(np.arange(self.max_iter + 1), found.n_iter)
            return Minimum(found.path[rest], found.trace[rest], "max_iter")
        return found

    @abstractmethod
    def _run(self, objective: Objective, start: Floats) -> Minimum:
        """Iterate until the method's own test is met, or it can go no further."""


def checked_solver(solver: object) -> Solver:
    """The user's `solver=`, if it is one."""
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be Newton(), LBFGS() or GradientDescent(), not {solver!r}")
    return solver
