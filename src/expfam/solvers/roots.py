"""Drives the compiled Newton solves of the built-in families."""

from collections.abc import Callable
from typing import Any

import numpy as np

from expfam.data.threads import run_all

MAX_STEPS = 200
CHUNK = 2**14  # equations in one call, so that threads share a large batch and Ctrl-C works


class Roots:
    """Solves batches of equations, and remembers the most steps that each group took."""

    workers: int | None = None
    max_steps = MAX_STEPS
    steps: Any = None

    def record(self, steps: Any) -> None:
        self.steps = steps if self.steps is None else np.maximum(self.steps, steps)

    def solve(self, kernel: Callable[..., Any], *given: Any, event_ndim: int = 0) -> Any:
        """The roots that `kernel(*given, max_steps)` finds; `given[0]` has the batch's shape."""
        if given[0].size <= CHUNK:
            roots, steps = kernel(*given, float(self.max_steps))
            self.record(steps)
            return roots
        shape = given[0].shape
        batch, event = shape[: len(shape) - event_ndim], shape[len(shape) - event_ndim :]
        flat = [np.broadcast_to(part, shape).reshape(-1, *event) for part in given]
        roots, steps = np.empty(flat[0].shape), np.empty(len(flat[0]), np.int32)
        size = max(1, CHUNK // flat[0][0].size)

        def work(number: int) -> None:
            rows = slice(number * size, (number + 1) * size)
            roots[rows], steps[rows] = kernel(*(part[rows] for part in flat), self.max_steps)

        run_all(-(-len(steps) // size), work, self.workers)
        self.record(steps.reshape(batch))
        return roots.reshape(shape)

    def solve_runs(
        self, kernel: Callable[..., Any], values: Any, weights: Any, edges: Any, *given: Any
    ) -> Any:
        """The same where each group's equation sums over its run of a histogram."""
        shape = given[-1].shape
        flat = [np.broadcast_to(part, shape).flatten() for part in given]
        roots, steps = np.empty(len(edges) - 1), np.empty(len(edges) - 1, np.int32)
        cuts = np.unique([0, *np.searchsorted(edges, np.arange(0, edges[-1], CHUNK)), len(roots)])

        def work(number: int) -> None:
            runs = slice(cuts[number], cuts[number + 1])
            roots[runs], steps[runs] = kernel(
                values, weights, edges[runs.start : runs.stop + 1],
                *(part[runs] for part in flat), self.max_steps,
            )  # fmt: skip

        run_all(len(cuts) - 1, work, self.workers)
        self.record(steps.reshape(shape))
        return roots.reshape(shape)
