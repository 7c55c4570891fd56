"""The route that a fit took, worked out only when it is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from expfam._types import Floats, Values
from expfam.core.chart import Chart
from expfam.core.model import Model
from expfam.core.options import Options
from expfam.core.protocols import Summarised, solve
from expfam.solvers.base import Minimum
from expfam.summaries.base import Summary


def stacked(models: Sequence[Model], free: tuple[str, ...]) -> Values:
    """The free parameters of the models, with a first axis over them."""
    values = [model.parameter_values() for model in models]
    return {name: np.array([each[name] for each in values]) for name in free}


@dataclass(eq=False)
class Recorded:
    """A route that was written down as the fit went."""

    values: Sequence[float] | Floats  # of the log-likelihood
    parameters: Values | None = None

    def trace(self) -> Floats:
        return np.array(self.values, dtype=np.float64)

    def path(self) -> Values | None:
        return self.parameters


@dataclass(eq=False)
class Walk:
    """A solver's run on a chart. It knows the mean log-likelihood only up to a constant."""

    chart: Chart
    found: Minimum
    n: float  # the total weight of the rows
    end: int  # the iteration that the fit reports
    loglik: float  # at that iteration

    def __post_init__(self) -> None:
        # In place, since a run may have millions of steps.
        trace = self.found.trace
        trace -= trace[self.end]
        trace *= -self.n
        trace += self.loglik

    def trace(self) -> Floats:
        return self.found.trace

    def path(self) -> Values:
        return self.chart.values_at(self.found.path)


@dataclass(eq=False, slots=True)
class Replay:
    """A compiled solve is repeated with each cap on its steps, so that it need not record them."""

    family: Summarised
    summary: Summary
    spread: Summary | None  # for the method of moments
    options: Options
    steps: int

    def _models(self) -> list[Summarised]:
        capped = (self.options._replace(max_steps=cap) for cap in range(self.steps + 1))
        solutions = (solve(self.family, self.summary, each, self.spread) for each in capped)
        return [self.family.with_values(solution.values) for solution in solutions]

    def trace(self) -> Floats:
        return np.array([model.log_likelihood(self.summary) for model in self._models()])

    def path(self) -> Values:
        return stacked(self._models(), self.options.free)
