"""A compiled fit from sufficient statistics, through a few rows that have the same ones.

A truncated Normal's likelihood lies along a narrow, curved ridge, on which differences fail.
"""

from __future__ import annotations

import numpy as np

from expfam._types import Floats, Values
from expfam.core.forms import Form
from expfam.core.options import Options, Solution
from expfam.core.protocols import Smooth
from expfam.fitting.smooth.compiled.climbs import EXACT, Setting
from expfam.fitting.smooth.compiled.derivatives import as_derivatives
from expfam.fitting.smooth.compiled.runs import AT_PEAK, Runs
from expfam.summaries.base import Summary
from expfam.summaries.derivatives import Derivatives


class StandIns:
    """`rows` has the shape of the summary's batch, and a last axis over each group's rows."""

    def __init__(self, form: Form, summary: Summary, rows: Floats) -> None:
        self._form, self._batch, self._tally = (
            form,
            np.shape(summary.n),
            summary.tally.reshape(3, -1),
        )
        self._rows = rows.reshape(-1, rows.shape[-1])
        n_groups, size = self._rows.shape
        columns = self._rows.reshape(-1), None, None, None, np.repeat(self._tally[0] / size, size)
        self._runs = Runs(columns, size * np.arange(n_groups + 1), np.arange(n_groups))

    def _flat(self, values: Values) -> Values:
        return {name: np.broadcast_to(own, self._batch).reshape(-1) for name, own in values.items()}

    def solution(self, model: Smooth, options: Options) -> Solution:
        """With NaN for a group that has no maximum."""
        given = self._form.points(self._flat(model.set_values()), len(self._rows))
        extremes = np.column_stack([self._rows.min(axis=1), self._rows.max(axis=1)])
        setting = Setting(self._form, options.free, given, extremes)
        ascents = setting.solved(self._runs, EXACT, options.workers)
        has_peak = (ascents["verdict"] == AT_PEAK)[:, None]
        points = (
            np.where(has_peak, ascents["end"], np.nan) if options.max_steps else ascents["first"]
        )
        values = self._form.values_at(points, options.free)
        shaped = {name: value.reshape(self._batch)[()] for name, value in values.items()}
        return Solution(shaped, int(has_peak.any()))

    def derivatives(self, model: Smooth) -> Derivatives:
        """At the model's parameters."""
        values = self._flat(model.parameter_values())
        points = self._form.points(values, len(self._rows))
        sums = self._runs.expand(self._form, points)
        flat = as_derivatives(self._form, values, points, sums, self._tally)
        return flat.take(np.arange(len(points)).reshape(self._batch))
