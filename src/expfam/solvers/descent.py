"""Gradient descent, whose iterations are compiled."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from time import perf_counter

import numpy as np

from expfam._build import kernels
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.solvers.base import Minimum, Solver
from expfam.solvers.objective import Objective

SLICE = 0.02  # seconds in one compiled call, roughly, so that Ctrl-C works


@dataclass(frozen=True)
class _Step:
    step: float | None = None


@dataclass(frozen=True, kw_only=True)
class GradientDescent(Solver, _Step):
    """θ ← θ − step·∇f, until no entry of ∇f reaches `tol`. Without a step, it searches for one.

    A step that would leave the domain is halved until it does not.
    """

    tol: float = 1e-10
    max_iter: int = 100_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step is not None and not (isinstance(self.step, Real) and 0 < self.step < np.inf):
            raise ValueError(f"step must be a number above 0, or None, not {self.step!r}")

    def _run(self, objective: Objective, start: np.ndarray) -> Minimum:
        function, size = objective.compiled(), objective.size
        rows = min(self.max_iter, 2**21 // size + 1) + 1
        path, trace = np.empty((rows, size)), np.empty(rows)
        path[0], done, count, step = start, 0, 8, self.step or 1.0
        while True:
            began, window = perf_counter(), slice(done, done + count + 1)
            taken, outcome, step = kernels.descend(
                function, path[window], trace[window], step, self.step is None, self.tol
            )
            done += taken
            if outcome == kernels.Descent.STALLED and taken:
                outcome, step = kernels.Descent.RUNNING, 1.0  # the last step may mislead
            if outcome != kernels.Descent.RUNNING or done == self.max_iter:
                break
            count *= 4 if perf_counter() - began < SLICE / 2 else 1
            if done + 1 == rows:
                rows = min(2 * rows, self.max_iter + 1)
                work = f"A path of {rows} iterations"
                require_memory(8 * rows * (size + 1), MAX_MEMORY, work, "Lower max_iter.")
                path, trace = np.resize(path, (rows, size)), np.resize(trace, rows)
        if 2 * done < rows:
            path, trace = path[: done + 1].copy(), trace[: done + 1].copy()
        path, trace = path[: done + 1], trace[: done + 1]
        status = outcome.name.lower()
        if status == "running":
            late = slice(max(done // 2, done - 10_000), None)
            failed = trace[-1] > trace[0] + 1e-9 * abs(trace[0]) or _fails_to_fall(
                path[late], trace[late]
            )
            status = "diverged" if failed else "max_iter"
        return Minimum(path, trace, status)


def _fails_to_fall(path: np.ndarray, trace: np.ndarray) -> bool:
    """Whether the value rises, or the point swings with no gain."""
    rounding = 1e-9 * np.abs(trace).max()
    swings = np.abs(np.diff(path, axis=0)).max(initial=0) > 1e-3 * np.abs(path).max()
    return bool(
        (np.diff(trace) > rounding).any() or (swings and trace[0] - trace[-1] <= 0 < rounding)
    )
