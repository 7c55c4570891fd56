"""The Latent engine: what any model needs to be fitted by EM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from expfam._types import Floats, TypeVar
from expfam.core.array_domains import Simplex
from expfam.core.chart import Chart
from expfam.core.domains import Probability
from expfam.core.model import Model
from expfam.data.threads import progress_bar
from expfam.errors import DataError, resumable
from expfam.fitting.expected import EMFit, Expected
from expfam.results.history import Recorded
from expfam.solvers.base import complain
from expfam.solvers.em import EM, Coordinates, Ending, Held, Problem, Run
from expfam.solvers.race import Race

# M is a model, and T the statistics of its E-step. As in `core.model`, a bare class has any.
M = TypeVar("M", bound=Model, default=Model)
T = TypeVar("T", default=Any)

IMPOSSIBLE = "Some rows are impossible under the start, or under the fixed parameters"


class Ascent(Problem[M, Expected[T]]):
    """A model's EM problem on some data. `blank` is the model with only its fixed parameters."""

    def __init__(self, blank: M, summarise: Callable[[M], Expected[T]]) -> None:
        self.blank, self.free, self.summarise = blank, blank.free_parameters(), summarise
        self.can_leap = blank.fills_chart()

    def expect(self, model: M, /) -> Expected[T]:
        return self.summarise(model)

    def chart(self, model: M, /) -> Coordinates[M]:
        return Chart(model, self.free)

    def softened(self, model: M, share: float) -> M:
        """The model with every free probability moved this share of the way towards even."""
        values, moved = model.parameter_values(), {}
        for name, domain in self._probabilities(model).items():
            even = self._even(name, values[name]) if isinstance(domain, Simplex) else 0.5
            moved[name] = values[name] + share * (even - values[name])
        return model.with_values(moved)

    def _even(self, name: str, probabilities: Floats) -> Floats | float:
        size: int = probabilities.shape[-1]
        return 1 / size

    def snapped(self, model: M, distance: float, /) -> M | None:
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
        return model.with_values(changed) if changed else None

    def unsettled(self, model: M, expected: Expected[T], /) -> tuple[Held, ...]:
        return self._divergences(model, self.maximise(model, expected)[0], expected)

    def _divergences(self, model: M, following: M, expected: Expected[T]) -> tuple[Held, ...]:
        """Notes on the parameters that still move at the `following` step, after convergence."""
        names = model.diverging_parameters(following)
        return tuple(Held(f"{name} grows without limit: its rows are separated.") for name in names)

    def _probabilities(self, model: M) -> dict[str, Probability]:
        """The free parameters that are probabilities."""
        domains = {name: model.domains[name] for name in self.free}
        return {name: domain for name, domain in domains.items() if isinstance(domain, Probability)}

    def best(
        self, starts: Sequence[M], solver: EM, progress: bool | None
    ) -> Ending[M, Expected[T]]:
        """The best of the runs from these starts; a DataError if the data rule them all out."""
        runs = [Run(self, solver, start) for start in starts]
        if not (possible := [run for run in runs if np.isfinite(run.objective)]):
            raise DataError(runs[0].expected.fault or IMPOSSIBLE)
        with progress_bar(None, progress, "step") as tick:
            race: Race[M, Expected[T]] = Race(tick)
            with resumable(lambda: race.leader and race.leader.model):
                return race.winner(possible).ending()


def em_fit(
    ending: Ending[M, Expected[T]], free: tuple[str, ...], n_params: int | None = None
) -> EMFit:
    """The fit where a run has ended."""
    complain(ending.status, "EM")
    return EMFit(
        ending.model,
        ending.expected,
        free,
        "em",
        len(ending.trace) - 1,
        ending.status,
        has_stderr=False,
        is_maximum=ending.expected.objective == ending.expected.loglik,
        history=Recorded(ending.trace),
        notes=tuple(dict.fromkeys(held.note for held in ending.notes)),
        n_params=n_params,
        collapsed=any(held.collapsed for held in ending.notes),
    )


def checked_em(solver: object) -> EM:
    """The user's `solver`, or the default, if it is EM."""
    if not isinstance(solver, EM | None):
        raise TypeError(f"This model is fitted by solver=EM(...), not by {solver!r}")
    return solver or EM()
