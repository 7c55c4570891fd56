"""What a fit asks of a family, and what the family's solver has to say in return."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from expfam.core.model import Values
from expfam.errors import DataError, NoMLEError
from expfam.results.history import History
from expfam.solvers.roots import MAX_STEPS, Roots

if TYPE_CHECKING:
    from expfam.families.base import Family

METHODS = ("mle", "moments")


class Request(Roots):
    solver: Any = None
    status: Any = None  # of each group, where a solver can fall short
    history: History | None = None

    def __init__(
        self, free: tuple[str, ...], method: str = "mle", ddof: float = 0,
        workers: int | None = 1, max_steps: int = MAX_STEPS, start: Any = None,
    ) -> None:  # fmt: skip
        self.free, self.method, self.ddof = free, method, ddof
        self.workers, self.max_steps = workers, max_steps
        self.start: Any = start  # a model to begin from

    def inflation(self, n: Any) -> Any:
        """What `ddof` multiplies a variance by."""
        return np.where(n > self.ddof, n / (n - self.ddof), np.nan) if self.ddof else 1.0

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"Variances are divided by n - {self.ddof}, not by n.",) if self.ddof else ()

    def alike(self, free: tuple[str, ...], start: Any = None) -> Request:
        return Request(free, self.method, self.ddof, self.workers, self.max_steps, start)

    def estimate(self, family: Family, summary: Any, spread: Any = None) -> Values:
        if not self.free:
            return {}
        if spread is None:
            values = family._estimate(summary, self)
        else:
            values = family._match_moments(summary, spread, self)
        return {name: values[name] for name in self.free}

    def report(self, steps: Any, status: Any) -> None:
        self.record(steps)
        self.status = (
            status if self.status is None else np.where(status == "converged", self.status, status)
        )

    def of_part(self, part: Family, summary: Any, spread: Any = None, start: Any = None) -> Values:
        """The estimates of one part of a composite, whose steps count towards this request."""
        own = self.alike(part._free(), start)
        values = own.estimate(part, summary, spread)
        if own.status is not None:
            self.report(own.steps, own.status)
        elif own.steps is not None:
            self.record(own.steps)
        return values

    def group_by_group(
        self, family: Family, summary: Any, blank: Values,
        solve: Callable[[Any, Any, Request], Values],
    ) -> Values:  # fmt: skip
        """solve(family, summary, request) for each group. `blank` has the shapes of its answer."""
        batch = np.shape(summary.n)
        if not batch:
            return solve(family, summary, self)
        values = {name: np.full(batch + np.shape(blank[name]), np.nan) for name in self.free}
        steps, status = np.zeros(batch, np.int32), np.full(batch, "converged", "U9")
        for index in map(tuple, np.argwhere((summary.n > 0) & (summary.n_bad == 0))):
            ours, start = (
                model._index(index) if model is not None and model._batch_shape else model
                for model in (family, self.start)
            )
            own = self.alike(self.free, start)
            own.solver = self.solver
            try:
                found = solve(ours, summary.take(*index), own)
            except (NoMLEError, DataError):
                continue
            for name in self.free:
                values[name][index] = found[name]
            if own.status is not None:
                steps[index], status[index] = own.steps, own.status
        self.report(steps, status)
        return values
