"""Gradient descent, whose iterations are compiled."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from time import perf_counter

import numpy as np

from expfam._build import kernels
from expfam._types import Floats
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.solvers.base import Minimum, Solver
from expfam.solvers.objective import Objective

SLICE = 0.02  # seconds in one compiled call, roughly, so that Ctrl-C works


@dataclass(frozen=True)
class _Step:
    """A base of its own, so that `step` alone may be given by position."""

    step: float | None = None


@dataclass(frozen=True, kw_only=True)
class GradientDescent(Solver, _Step):
    """Gradient descent, θ ← θ − step·∇f, passed as ``solver=GradientDescent(...)``.

    Parameters
    ----------
    step : float, optional
        The multiple of the gradient to move by. Without one, it searches for one. A step that would
        leave the domain is halved until it does not.
    tol : float
        It stops when no entry of ∇f reaches this. With 0, it runs all `max_iter` iterations.
    max_iter : int
        The most iterations to run.

    Examples
    --------
    >>> solver = ef.GradientDescent(0.25)
    >>> found = ef.minimize(lambda x: x**2, lambda x: 2 * x, 8.0, solver=solver)
    >>> found.path[:4]
    array([8., 4., 2., 1.])
    """

    tol: float = 1e-10
    max_iter: int = 100_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step is not None and not (isinstance(self.step, Real) and 0 < self.step < np.inf):
            raise ValueError(f"step must be a number above 0, or None, not {self.step!r}")

    def _run(self, objective: Objective, start: Floats) -> Minimum:
        function, size = objective.compiled(), objective.size
        rows = min(self.max_iter, 2**21 // size + 1) + 1
        path, trace = np.empty((rows, size)), np.empty(rows)
        path[0] = start
        done, per_call, step = 0, 8, self.step or 1.0
        while True:
            began, window = perf_counter(), slice(done, done + per_call + 1)
            taken, outcome, step = kernels.descend(
                function, path[window], trace[window], step, self.step is None, self.tol
            )
            done += taken
            if outcome == kernels.Descent.STALLED and taken:
                outcome, step = kernels.Descent.RUNNING, 1.0  # the last step may mislead
            if outcome != kernels.Descent.RUNNING or done == self.max_iter:
                break
            if perf_counter() - began < SLICE / 2:
                per_call *= 4
            if done + 1 == rows:
                rows = min(2 * rows, self.max_iter + 1)
                work = f"A path of {rows} iterations"
                require_memory(8 * rows * (size + 1), MAX_MEMORY, work, "Lower max_iter.")
                path, trace = np.resize(path, (rows, size)), np.resize(trace, rows)
        path, trace = path[: done + 1], trace[: done + 1]
        if 2 * done < rows:
            path, trace = path.copy(), trace.copy()  # so that the unused rows are freed
        if outcome != kernels.Descent.RUNNING:
            return Minimum(path, trace, outcome.name.lower())
        return Minimum(path, trace, "diverged" if _diverges(path, trace) else "max_iter")


def _diverges(path: Floats, trace: Floats) -> bool:
    """Whether the value ends above its start, or late in the run rises or swings with no gain."""
    if trace[-1] > trace[0] + 1e-9 * abs(trace[0]):
        return True
    n_iter = len(trace) - 1
    late = max(n_iter // 2, n_iter - 10_000)
    path, trace = path[late:], trace[late:]
    rounding = 1e-9 * np.abs(trace).max()
    rises = (np.diff(trace) > rounding).any()
    swings = np.abs(np.diff(path, axis=0)).max(initial=0) > 1e-3 * np.abs(path).max()
    return bool(rises or (swings and trace[0] - trace[-1] <= 0 < rounding))
