"""The profile likelihood of a function of the parameters, which no refit can hold fixed."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from expfam._types import Floats
from expfam.core.chart import Chart
from expfam.core.model import Model
from expfam.core.reading import Reader
from expfam.core.surfaces import local_surface, objective_of
from expfam.results.figures import Figures
from expfam.solvers.contour import Region, greatest_within
from expfam.solvers.objective import Objective

PROBE = 1e-3  # the step, in standard errors, over which an entry's slope is measured


def entries_at(name: str, chart: Chart, thetas: Floats) -> Floats:
    """Those of one parameter, with a row for each point of the chart."""
    return chart.values_at(thetas)[name].reshape(len(thetas), -1)


class FunctionProfile:
    """The extremes of each entry of a function, over the parameters that are likely enough.

    The search is in coordinates `z` that are 0 at the fit, where their information is the identity.
    `values_at` gives a row of the entries for each of some points of a chart.
    """

    def __init__(
        self,
        fit: Figures[Model],
        rows: Reader | None,
        values_at: Callable[[Chart, Floats], Floats],
        leaves_limits: bool = False,
    ) -> None:
        self._fit, self._rows, self._values_at = fit, rows, values_at
        self.n = float(fit.statistics.n)
        self._lay_chart(fit.likelihood_model)
        if rows is not None and fit.status == "boundary":
            self._require_room()
        for name, at_limit in fit.at_limit.items() if leaves_limits else ():
            if not at_limit.ndim and at_limit:
                self._leave_limit(name)
        if leaves_limits and not self.chart.size:
            raise ValueError(
                'A profile cannot move a bound of the support. Use method="bootstrap".'
            )
        self.mean_loss = self._loss_on_chart()
        self.mean_loss.evaluate(self.zero)
        eigenvalues, eigenvectors = np.linalg.eigh(self.mean_loss.hessian(self.zero) * self.n)
        least = 1e-12 * eigenvalues.max(initial=0)
        self.basis = eigenvectors / np.sqrt(np.maximum(np.abs(eigenvalues), least))
        self.probes = PROBE * np.concatenate([self.basis.T, -self.basis.T])

    def _lay_chart(self, origin: Model) -> None:
        fit = self._fit
        smooth = tuple(name for name in fit.free if name not in origin.support_bounds())
        self.chart = Chart(origin, smooth, fit.statistics)
        self.zero = np.zeros(self.chart.size)

    def _loss_on_chart(self) -> Objective:
        if (rows := self._rows) is not None:
            return local_surface(self.chart, lambda at: at.summarise_all(rows))
        return objective_of(self.chart, self._fit.statistics)

    def _leave_limit(self, name: str) -> None:
        """No step can leave a limit, so begin at a value near it that is almost as likely."""
        origin = self.chart.origin
        for value in origin.domains[name].approaching(origin.parameter_values()[name]):
            self._lay_chart(origin.with_values({name: value}))
            if self._half_deviance(self.zero) < 0.25:
                return

    def _half_deviance(self, theta: Floats) -> float:
        """It needs no gradient, so is far quicker than the loss."""
        if (model := self.chart.model_at(theta)) is None:
            return np.inf
        summary = self._fit.statistics if self._rows is None else model.summarise_all(self._rows)
        fall = float(self._fit.loglik - model.log_likelihood(summary))
        return fall if np.isfinite(fall) else np.inf

    def _require_room(self) -> None:
        """The search follows slopes, which fail where a row meets the end of the support."""
        steps, loss = 1e-6 * np.eye(self.chart.size), self._loss_on_chart()
        if not all(np.isfinite(loss.evaluate(step)[0]) for step in (*steps, *-steps)):
            raise ValueError(
                "A row meets the end of the support of one part, so the whole has no profile. "
                "Fit that part alone, and profile it."
            )

    def interval(self, quantile: float) -> Floats:
        """The lower ends and the upper, with NaN for an entry that cannot move."""
        slopes = self._slopes(self.zero)
        ends = np.full((2, slopes.shape[1]), np.nan)
        for entry in np.flatnonzero(np.isfinite(slopes).all(axis=0) & slopes.any(axis=0)):
            for side, sign in enumerate((-1, 1)):
                region = self._region(int(entry), sign, quantile)
                ends[side, entry] = sign * greatest_within(region, self.chart.size)
        return ends

    def _slopes(self, z: Floats) -> Floats:
        """By central differences, with a row for each coordinate and a column for each entry."""
        around = self._values_at(self.chart, self.basis @ z + self.probes)
        return (around[: len(z)] - around[len(z) :]) / (2 * PROBE)

    def _region(self, entry: int, sign: int, quantile: float) -> Region:
        @lru_cache(maxsize=8)
        def half_deviance(z: bytes) -> float:
            return self._half_deviance(self.basis @ np.frombuffer(z))

        return Region(
            lambda z: half_deviance(z.tobytes()) - quantile**2 / 2,
            lambda z: self.n * self.mean_loss.evaluate(self.basis @ z)[1] @ self.basis,
            lambda z: sign * float(self._values_at(self.chart, (self.basis @ z)[None])[0, entry]),
            lambda z: sign * self._slopes(z)[:, entry],
        )
