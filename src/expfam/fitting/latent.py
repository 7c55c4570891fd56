"""The Latent engine: what any model needs to be fitted by EM."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from expfam._types import Values
from expfam.core.chart import Chart
from expfam.core.domains import Probability, Simplex
from expfam.core.model import Model
from expfam.data.threads import progress_bar
from expfam.errors import DataError
from expfam.fitting.expected import EMFit, Expected
from expfam.results.history import Recorded
from expfam.solvers.base import complain
from expfam.solvers.em import EM, Held, Run, best_of

# M is a model, and T the statistics of its E-step. As in `core.model`, a bare class has any.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    M = TypeVar("M", bound=Model, default=Model)
    T = TypeVar("T", default=Any)
else:
    from typing import TypeVar

    M = TypeVar("M", bound=Model)
    T = TypeVar("T")

# Probabilities this near to a limit are tried at it, the boldest threshold first.
NEAR_A_LIMIT = (1e-4, 1e-7, 1e-12)


class Ascent(ABC, Generic[M, T]):
    """A model's EM problem on some data. `blank` is the model with only its fixed parameters."""

    trivial = -np.inf  # the objective of a model whose hidden states make no difference

    def __init__(self, blank: M, summarise: Callable[[M], Expected[T]]) -> None:
        self.blank, self.free, self.summarise = blank, blank.free_parameters(), summarise

    def expect(self, model: M) -> Expected[T]:
        """The E-step."""
        return self.summarise(model)

    @abstractmethod
    def maximise(self, model: M, expected: Expected[T]) -> tuple[M, tuple[Held, ...]]:
        """The M-step: the next model, and each part that had to be held back."""

    def chart(self, model: M) -> Chart[M]:
        """Coordinates about a model, in which EM's steps are extrapolated."""
        return Chart(model, self.free)

    def softened(self, model: M, share: float) -> M:
        """The model with every free probability moved this share of the way towards even."""
        values, moved = model.parameter_values(), {}
        for name, domain in self._probabilities(model).items():
            even = 1 / values[name].shape[-1] if isinstance(domain, Simplex) else 0.5
            moved[name] = values[name] + share * (even - values[name])
        return model.with_values(moved)

    def best(self, starts: Sequence[M], solver: EM, progress: bool | None) -> Run[M, Expected[T]]:
        """The best of the runs from these starts; a DataError if the data rule them all out."""
        if not self.blank.fills_chart():
            solver = replace(solver, accelerate=False)
        with progress_bar(None, progress, "step") as tick:
            runs = [Run(self, solver, start) for start in starts]
            if possible := [run for run in runs if np.isfinite(run.trace[0])]:
                return best_of(possible, tick)
        raise DataError(
            runs[0].expected.fault
            or "Some rows are impossible under the start, or under the fixed parameters"
        )

    def fit(
        self, run: Run[M, Expected[T]], solver: EM, arrange: Callable[[M], M] | None = None
    ) -> EMFit:
        """The fit where a run has ended. `arrange` puts the hidden states in their final order."""
        converged = run.converged and solver.tol > 0
        if converged:
            self._move_onto_limits(run)
        if arrange and (model := arrange(run.model)) is not run.model:
            run.model, run.expected = model, self.expect(model)
            run.notes = self.maximise(model, run.expected)[1]
        if converged:
            following = self.maximise(run.model, run.expected)[0]
            run.notes += self._divergences(run.model, following, run.expected)
        if not converged:
            status = "max_iter"
        elif any(held.stalled for held in run.notes):
            status = "stalled"
        else:
            status = "boundary" if run.notes else "converged"
        complain(status, "EM")
        return EMFit(
            run.model,
            run.expected,
            self.free,
            "em",
            len(run.trace) - 1,
            status,
            has_stderr=False,
            is_maximum=run.expected.objective == run.expected.loglik,
            history=Recorded(run.trace),
            notes=tuple(held.note for held in run.notes),
            collapsed=any(held.collapsed for held in run.notes),
        ).with_identification()

    def _divergences(self, model: M, following: M, expected: Expected[T]) -> tuple[Held, ...]:
        """Notes on the parameters that still move at the `following` step, after convergence."""
        names = model.diverging_parameters(following)
        return tuple(Held(f"{name} grows without limit: its rows are separated.") for name in names)

    def _probabilities(self, model: M) -> dict[str, Probability]:
        """The free parameters that are probabilities."""
        domains = {name: model.domains[name] for name in self.free}
        return {name: domain for name, domain in domains.items() if isinstance(domain, Probability)}

    def _snapped(self, model: M, distance: float) -> Values:
        """The free probabilities that have an entry this near to a limit, with it put there."""
        values, changed = model.parameter_values(), {}
        for name, domain in self._probabilities(model).items():
            value = values[name]
            snapped = np.where((value < distance) & domain.zero, 0, value)
            if isinstance(domain, Simplex):
                snapped = snapped / snapped.sum(axis=-1, keepdims=True)
            else:
                snapped = np.where((value > 1 - distance) & domain.one, 1, snapped)
            at_limit_before = np.count_nonzero(domain.on_boundary(value))
            if np.count_nonzero(domain.on_boundary(snapped)) > at_limit_before:
                changed[name] = snapped
        return changed

    def _move_onto_limits(self, run: Run[M, Expected[T]]) -> None:
        """EM only ever approaches a probability of 0, so try 0 itself."""
        for distance in NEAR_A_LIMIT:
            if not (values := self._snapped(run.model, distance)):
                return
            model = run.model.with_values(values)
            expected = self.expect(model)
            rounding = 1e-13 * (abs(run.trace[-1]) + expected.n)
            if expected.objective >= run.trace[-1] - rounding:
                run.model, run.expected, run.trace[-1] = model, expected, expected.objective
                return


def checked_em(solver: object) -> EM:
    """The user's `solver`, or the default, if it is EM."""
    if not isinstance(solver, EM | None):
        raise TypeError(f"This model is fitted by solver=EM(...), not by {solver!r}")
    return solver or EM()
