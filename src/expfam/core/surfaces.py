"""The mean negative log-likelihood as a function on a chart, for the general solvers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from expfam._types import Floats
from expfam.core.chart import Chart
from expfam.core.model import Model
from expfam.solvers.objective import Differenced, Objective
from expfam.summaries.base import Tallied


def surface(chart: Chart, summary: Tallied) -> Differenced:
    """From one summary of the data, with derivatives by differences."""

    def value(theta: Floats) -> float:
        model = chart.model_at(theta)
        mean = np.nan if model is None else float(-model.log_likelihood(summary) / summary.n)
        return mean if np.isfinite(mean) else np.inf

    return Differenced(chart.size, value)


def local_surface(chart: Chart, summarise: Callable[[Model], Tallied]) -> Objective:
    """From a pass at each point: a local summary holds there, and has the right slope."""

    def evaluate(theta: Floats) -> tuple[float, Floats]:
        model = chart.model_at(theta)
        if model is None:
            return np.inf, np.zeros(chart.size)
        return surface(chart, summarise(model)).evaluate(theta)

    return Objective(chart.size, evaluate)


def objective_of(chart: Chart, summary: Tallied) -> Objective:
    """From sufficient statistics: compiled where the model offers that."""
    terms = chart.origin.compiled_losses(summary)
    return surface(chart, summary) if terms is None else Objective.of_terms(terms, chart.moves)
