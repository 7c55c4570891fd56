"""What any model needs to be fitted by EM, and the Fit that comes of it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from expfam.core.chart import Chart
from expfam.core.domains import Probability, Simplex
from expfam.core.model import Model
from expfam.core.surfaces import local_surface
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.data.threads import progress_bar
from expfam.errors import DataError
from expfam.results.fit import Fit
from expfam.results.history import Recorded
from expfam.solvers.base import complain
from expfam.solvers.em import EM, Held, Run, best_of
from expfam.summaries.base import Tallied


class Expected(Tallied):
    """One E-step. `statistics` are what the model's M-step and `_expected_loglik` take."""

    covariance: Any = None
    fault: str | None = None  # which row is impossible

    def __init__(self, at: Any, statistics: Any, tally: np.ndarray, loglik: float) -> None:
        self.at, self.statistics, self.tally, self.loglik = at, statistics, tally, float(loglik)
        self.objective = self.loglik
        self._level: float | None = None

    def loglik_near(self, model: Any) -> float:
        """Exact at the E-step's own model, with the right slope there, and too low elsewhere."""
        if model is self.at or model == self.at:
            return self.loglik
        if self._level is None:
            self._level = self.at.expected_log_likelihood(self.statistics)
        return float(self.loglik + (model.expected_log_likelihood(self.statistics) - self._level))


class EMFit(Fit):
    def with_stderr(self, data: Any, **options: Any) -> Fit:
        """This fit with standard errors from the observed information: two passes a parameter."""
        with np.errstate(all="ignore"), self.blas_limit():
            summarise, expected = self._reading(data, options), self.statistics
            chart = Chart(self.model, self.free, expected)
            work = f"The standard errors of {chart.size} parameters"
            require_memory(64 * chart.size**2, MAX_MEMORY, work, "")
            information = local_surface(chart, summarise).hessian(np.zeros(chart.size))
            twin = Expected(expected.at, expected.statistics, expected.tally, expected.loglik)
            twin.covariance = chart.covariance(information * expected.n)
        return self._with_summary(twin)


class Ascent:
    """A model's EM problem on some data. `blank` is the model with only its fixed parameters."""

    trivial = -np.inf

    def __init__(self, blank: Model, summarise: Callable[[Any], Expected]) -> None:
        self.blank, self.free, self.summarise = blank, blank.free_parameters(), summarise

    def expect(self, model: Any) -> Expected:
        return self.summarise(model)

    @abstractmethod
    def maximise(self, model: Any, expected: Expected) -> tuple[Any, tuple[Held, ...]]: ...

    def chart(self, model: Any) -> Chart:
        return Chart(model, self.free)

    def _probabilities(self, model: Any) -> dict[str, Any]:
        values = model.parameter_values()
        return {n: values[n] for n in self.free if isinstance(model.domains[n], Probability)}

    def softened(self, model: Any, share: float) -> Any:
        """With every free probability moved a little towards even."""
        values = self._probabilities(model)
        for name, value in values.items():
            even = 1 / value.shape[-1] if isinstance(model.domains[name], Simplex) else 0.5
            values[name] = value + share * (even - value)
        return model.with_values(values)

    def _onto_limits(self, run: Run) -> None:
        """EM only ever approaches a probability of 0, so try 0 itself."""
        for tiny in (1e-4, 1e-7, 1e-12):
            before, values = self._probabilities(run.model), {}
            for name, value in before.items():
                domain: Any = run.model.domains[name]
                snapped = np.where((value < tiny) & domain.zero, 0, value)
                if isinstance(domain, Simplex):
                    snapped = snapped / snapped.sum(axis=-1, keepdims=True)
                else:
                    snapped = np.where((value > 1 - tiny) & domain.one, 1, snapped)
                if np.count_nonzero(domain.on_boundary(snapped)) > np.count_nonzero(
                    domain.on_boundary(value)
                ):
                    values[name] = snapped
            if not values:
                return
            expected = self.expect(model := run.model.with_values(values))
            if expected.objective >= run.trace[-1] - 1e-13 * (abs(run.trace[-1]) + expected.n):
                run.model, run.expected, run.trace[-1] = model, expected, expected.objective
                return

    def best(self, starts: list[Any], solver: EM, progress: bool | None) -> Run:
        solver = solver if self.blank.fills_chart() else replace(solver, accelerate=False)
        with progress_bar(None, progress, "step") as tick:
            runs = [Run(self, solver, start) for start in starts]
            if possible := [run for run in runs if np.isfinite(run.trace[0])]:
                return best_of(possible, tick)
        raise DataError(self.impossibility(runs[0]))

    def impossibility(self, run: Run) -> str:
        return "Some rows are impossible under the start, or under the fixed parameters"

    def fit(self, run: Run, solver: EM, arrange: Callable[[Any], Any] | None = None) -> EMFit:
        status = "converged" if run.converged and solver.tol else "max_iter"
        if status == "converged":
            self._onto_limits(run)
        if arrange and (model := arrange(run.model)) is not run.model:
            run.model, run.expected = model, self.expect(model)
            run.notes = self.maximise(model, run.expected)[1]
        if status == "converged":
            names = run.model.diverging_parameters(self.maximise(run.model, run.expected)[0])
            run.notes += tuple(
                Held(f"{name} grows without limit: its rows are separated.") for name in names
            )
        complain(status, "EM")
        return EMFit(
            run.model, run.expected, self.free, "em", len(run.trace) - 1,
            "boundary" if run.notes and status == "converged" else status, has_stderr=False,
            is_maximum=run.expected.objective == run.expected.loglik,
            history=Recorded(run.trace), notes=tuple(held.note for held in run.notes),
            collapsed=any(held.collapsed for held in run.notes),
        )  # fmt: skip


def checked_em(solver: Any) -> EM:
    if not isinstance(solver, EM | None):
        raise TypeError(f"This model is fitted by solver=EM(...), not by {solver!r}")
    return solver or EM()
