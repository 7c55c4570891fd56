"""The options that go into an estimate, and the solution that comes back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from expfam._build import kernels
from expfam._types import Codes, Floats, Strings, Values
from expfam.core.model import Model
from expfam.solvers.base import Solver
from expfam.solvers.em import EM
from expfam.solvers.roots import MAX_STEPS, Kernel, find_roots

METHODS = ("mle", "moments")


class History(Protocol):
    """The route that a fit took."""

    def trace(self) -> Floats:
        """The log-likelihood at the start and after each iteration."""

    def path(self) -> Values | None:
        """The free parameters at the same moments, where they were kept."""


class Options(NamedTuple):
    """What a fit asks of a family."""

    free: tuple[str, ...]  # the parameters to estimate
    method: str = "mle"
    ddof: float = 0
    workers: int | None = 1
    max_steps: int = MAX_STEPS  # with 0, the answer is the family's first guess
    start: Model | None = None
    solver: Solver | EM | None = None
    l1: float = 0  # the penalties on a regression's coefficients
    l2: float = 0

    def inflation(self, n: Floats) -> Floats | float:
        """What `ddof` multiplies a variance by."""
        return np.where(n > self.ddof, n / (n - self.ddof), np.nan) if self.ddof else 1.0

    @property
    def notes(self) -> tuple[str, ...]:
        """What a fit should say of these options."""
        return (f"Variances are divided by n - {self.ddof}, not by n.",) if self.ddof else ()

    def for_part(self, part: Model, start: Model | None = None) -> Options:
        """The options for one part of a composite. A solver is run on the whole alone."""
        free = part.free_parameters()
        return Options(free, self.method, self.ddof, self.workers, self.max_steps, start)

    def find_roots(
        self, kernel: Kernel, first: Floats, *others: Floats | float, event_ndim: int = 0
    ) -> tuple[Floats, Codes]:
        """A compiled solve, within these limits on threads and steps."""
        if not first.ndim:
            return kernels.one_root(kernel, first, *others, self.max_steps)
        return find_roots(
            kernel,
            first,
            *others,
            event_ndim=event_ndim,
            max_steps=self.max_steps,
            workers=self.workers,
        )


class Solution(NamedTuple):
    """What an estimate gives. A value outside its domain says that there is no maximum.

    In a batch, `steps` and `status` have an entry for each group.
    """

    values: Values
    steps: Codes | int = 0
    status: Strings | str | None = None  # None from a solve that cannot fall short
    history: History | None = None


def combined(values: Values, parts: Iterable[Solution]) -> Solution:
    """A composite's solution: it took the most steps of any part, and fell short where any did."""
    steps: Codes | int = 0
    status: Strings | str | None = None
    for part in parts:
        steps = np.maximum(steps, part.steps)
        if part.status is not None:
            earlier = "converged" if status is None else status
            status = np.where(np.equal(part.status, "converged"), earlier, part.status)
    return Solution(values, steps, status)
