"""Fisher's scoring with step halving: a pass for each step, for every group at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from expfam.core.chart import Chart
from expfam.core.options import Options, Solution
from expfam.core.reading import Reader
from expfam.core.surfaces import local_surface
from expfam.errors import DataError, NoMLEError, resumable
from expfam.fitting.iterative import walk
from expfam.fitting.outcomes import batch_fit, opened, single_fit
from expfam.fitting.sufficient import gather
from expfam.regression.expansion import MISFIT, MOVED, OFFSET, WRONG_WAY, Expansion
from expfam.results.fit import Fit
from expfam.results.history import Recorded, stacked
from expfam.solvers.newton import Newton

if TYPE_CHECKING:
    from expfam.regression.regression import Regression

EPSILON = float(np.finfo(np.float64).eps)
MAX_HALVINGS = 40
WATCH_FROM = 5  # the step from which each pass also looks for separation


class Scoring:
    def __init__(self, family: Regression, reader: Reader, options: Options) -> None:
        self.reader, self.options = reader, options
        self.stats = gather(family._linear_twin(), reader)
        self.family, self.plain, self.options = opened(family, self.stats, options)
        self.moves = "intercept" in options.free, "coef" in options.free
        self.limits = options.solver if isinstance(options.solver, Newton) else Newton()
        assert self.stats.part is not None
        self.groups = self.stats.part.groups

    def expand(self, at: np.ndarray, step: Any = None, observed: bool = True) -> Expansion:
        model = self.family._replace(_expanding=(self.groups, at, step), _observed=observed)
        part = gather(model, self.reader).part
        assert part is not None
        summary: Any = part.summary if self.groups else part.summary.take(0)
        return summary

    def first(self, less_offset: bool = True) -> np.ndarray:
        """The start; else least squares for a linear model, and a constant mean for the others."""
        family, plain, start = self.family, self.plain, self.options.start
        held = np.broadcast_to(family._coefficients(), plain.at.shape)
        if start is not None:
            if start.statistic_name() != family.statistic_name():
                raise ValueError(f"start must have the columns and the link of {family!r}")
            return np.where(np.isnan(held), start._coefficients(), held)
        if family.as_sufficient() is not None:
            return plain.step(held, *self.moves)[0]
        response, offset = family._response, plain.mean(OFFSET)
        mean = (plain.working.centre[..., -1] + offset) / response.trials
        level = response.link.forward(mean)
        level = np.where(np.isfinite(level), level, response.link.forward(np.abs(mean - 0.5)))
        return plain.step(held, *self.moves, level - offset * less_offset)[0]

    def rounding(self, summary: Expansion) -> Any:
        """The misfit that the predictor's rounding alone would cause."""
        working = summary.working
        sizes = np.abs(working.centre) + np.sqrt(np.diagonal(working.cov, axis1=-2, axis2=-1))
        predictor = np.abs(summary.at[..., 0]) + (
            np.abs(summary.at[..., 1:]) * sizes[..., :-1]
        ).sum(-1)
        predictor += np.abs(summary.mean(OFFSET)) + (
            self.family.link not in ("identity", "inverse")
        )
        return summary.curvature * (4 * EPSILON * predictor) ** 2

    def run(self) -> Fit:
        models: list[Any] = []
        with resumable(lambda: models[-1][0] if models else None):
            return self.iterate(models)

    def iterate(self, models: list[Any]) -> Fit:
        family, options, limits = self.family, self.options, self.limits
        at = self.first()
        summary = self.expand(np.nan_to_num(at))
        lost = np.isnan(at).any(axis=-1) | ~np.isfinite(summary.mean(MISFIT))
        if lost.any() and options.start is None and family.offset is not None:
            at = np.where(lost[..., None], self.first(less_offset=False), at)
            summary = self.expand(np.nan_to_num(at))
            lost = np.isnan(at).any(axis=-1) | ~np.isfinite(summary.mean(MISFIT))
        if self.groups is None and lost:
            raise self.refusal(at)
        origin, curvature = at, summary.curvature
        active, status = ~lost, np.full(np.shape(lost), "max_iter", "U9")
        steps, separated = np.zeros(np.shape(lost), np.int32), np.zeros(np.shape(lost), bool)
        for count in range(limits.max_iter + 1):
            step, gain = summary.step(at, *self.moves)
            misfit, rounding = summary.mean(MISFIT), self.rounding(summary)
            if self.groups is None:
                models.append((self.settled(at, summary), summary))
            done = active & (gain <= limits.tol**2 * misfit + rounding) & (limits.tol > 0)
            # A mean that closes on the edge of its range takes a weight that grows without limit.
            edge = active & (summary.curvature > 1e11 * curvature) & family._response.has_edge
            status[edge], active = "boundary", active & ~edge
            done &= ~edge
            ended = done | np.isnan(gain) | (count == limits.max_iter)
            separated |= active & self.one_way(summary, np.where(ended, 1e-5, 1e-11))
            lost = lost | separated | (active & np.isnan(gain))
            status[done] = "converged"
            active = active & ~(ended | lost)
            if not active.any():
                break
            step = np.where(active[..., None], step, 0)
            allowed = misfit * (1 + 1e-14) + 4 * np.sqrt(misfit * rounding) + rounding
            for _ in range(MAX_HALVINGS):
                trial = self.expand(np.nan_to_num(at + step), step if count >= WATCH_FROM else None)
                worse = active & ~(trial.mean(MISFIT) <= allowed)
                if not worse.any():
                    break
                step = np.where(worse[..., None], step / 2, step)
            else:
                step = np.where(worse[..., None], 0, step)
                status[worse], active = "stalled", active & ~worse
                trial = self.expand(np.nan_to_num(at + step))
            at, summary, last_step = at + step, trial, step
            steps += active
        if family._response.has_own_curvature:
            summary = self.expand(np.nan_to_num(at), observed=False)  # for the standard errors
        model = self.settled(np.where(lost[..., None], np.nan, at), summary)
        values = {name: model.parameter_values()[name] for name in options.free}
        if self.groups is not None:
            return batch_fit(family, Solution(values, steps, status), summary, options, self.stats)
        if lost:
            raise self.separation(last_step) if separated else self.refusal(at + np.nan, summary)
        if model.failed_members():
            raise NoMLEError(family._no_dispersion(summary, options))
        if limits is options.solver or options.solver is None:
            trace = [each.log_likelihood(own) for each, own in models]
            history = Recorded(trace, stacked([each for each, _ in models], options.free))
            fit = single_fit(model, Solution(values, steps, status, history), summary, options)
            if status == "boundary":
                fit.has_stderr = False
                fit.notes = ("Some rows' means are at the edge of their range.",)
            return fit
        return self.by_solver(model, summary, origin)

    def settled(self, at: np.ndarray, summary: Expansion) -> Regression:
        """The model with these coefficients, and the dispersion that suits them."""
        misfit = summary.mean(MISFIT)
        misfit = np.where(misfit > self.rounding(summary), misfit, np.nan)
        return self.family.with_values(self.family._completed(at, misfit, summary.n, self.options))

    @staticmethod
    def one_way(summary: Expansion, slack: Any) -> Any:
        """Whether the last step moved rows only towards outcomes that lie at infinity."""
        moved = summary.mean(MOVED)
        return (moved * summary.n > 1e-4) & (summary.mean(WRONG_WAY) <= slack**2 * moved)

    def separation(self, step: np.ndarray) -> NoMLEError:
        effects = np.abs(step[1:]) * np.sqrt(np.diag(self.plain.working.cov)[:-1])
        named = [
            c
            for c, size in zip(self.family.on, effects, strict=True)
            if size > max(1e-3 * effects.max(), 1e-9)
        ]
        cause = f"the columns {named} separate its outcomes" if named else "it has only one outcome"
        return NoMLEError(
            f"Regression of {self.family.target!r} has no maximum-likelihood estimate: {cause}, so "
            "the likelihood rises as coefficients grow without limit. Drop those columns, or the "
            "rows that they predict perfectly."
        )

    def refusal(self, at: np.ndarray, summary: Expansion | None = None) -> ValueError:
        if self.plain.overflowed:
            return DataError("The data are too large or too small for float64. Change their units.")
        if np.isnan(at).any():
            cause = self.family.why_no_mle(summary or self.plain, self.options)
            return NoMLEError(f"Regression has no maximum-likelihood estimate of coef: {cause}.")
        return ValueError(
            f"At the start, the {self.family.link} link gives means that {self.family.family!r} "
            "cannot have. Pass another start=, or use the default link."
        )

    def by_solver(self, best: Regression, summary: Expansion, origin: np.ndarray) -> Fit:
        options = self.options
        first = self.expand(origin)
        model = self.settled(origin, first)
        if options.start is not None:
            model = model.with_values(
                {name: options.start.parameter_values()[name] for name in options.free}
            )

        def summarise(model: Regression) -> Expansion:
            return self.expand(model._coefficients(), observed=False)

        chart = Chart(model, options.free, first)
        objective = local_surface(chart, summarise)
        return single_fit(
            model,
            *walk(chart, objective, options.solver, summarise, best.log_likelihood(summary)),
            options,
        )
