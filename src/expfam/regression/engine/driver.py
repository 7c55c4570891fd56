"""The fit of any model of linear predictors, from its rows to its `Fit`."""

from __future__ import annotations

from abc import abstractmethod
from typing import Self

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.chart import Chart
from expfam.core.model import Model
from expfam.core.options import Options, Solution
from expfam.core.protocols import Summarised
from expfam.core.rows import Rows
from expfam.core.surfaces import local_surface
from expfam.errors import DataError, resumable
from expfam.fitting.iterative import walk
from expfam.fitting.outcomes import batch_fit, opened, single_fit
from expfam.regression.design.layout import Arrangement, Layout
from expfam.regression.design.rows import RegressionRows
from expfam.regression.engine import refusals, verdicts
from expfam.regression.engine.expansion import IRREGULAR, Expansion
from expfam.regression.engine.passes import surveyed
from expfam.regression.engine.problem import Problem
from expfam.regression.engine.search import OVERFLOWED, Outcome, Search
from expfam.regression.engine.starts import centres_in
from expfam.regression.engine.sums import VALUE, Basis, require_room
from expfam.regression.engine.warm_start import sample_of
from expfam.regression.responses.base import Response
from expfam.results.fit import Fit
from expfam.results.history import Recorded
from expfam.solvers.base import checked_solver
from expfam.solvers.newton import Newton
from expfam.summaries.base import Summary

POOR_PIVOT = 1e-8  # at which coded terms are spread out, so that a basis can take them in
MOST_DENSE = 512  # columns that may then result
FOUND = ("converged", "boundary", "max_iter", "stalled")  # the statuses that come with estimates


class HasPredictors(Summarised):
    """What the engine asks of a model."""

    @property
    @abstractmethod
    def row_spec(self) -> RegressionRows:
        """What one row of its data is."""

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """Its predictors."""

    @abstractmethod
    def response_for(self, is_partly_known: bool) -> Response:
        """The likelihood of its target."""

    def expansion_of(self, summary: Summary) -> Expansion:
        """Its statistics as derivatives, whichever kind they were kept as."""
        assert isinstance(summary, Expansion)
        return summary

    def coefficients(self) -> Floats:
        """In the order of its layout, with NaN for those that are free."""
        return self.layout.coefficients(self.set_values(), self.batch_shape)

    def with_coefficients(self, coefficients: Floats, names: tuple[str, ...]) -> Self:
        """A copy in which they give these parameters."""
        return self.with_values(self.layout.values(coefficients, names))


class Setting:
    """A model, with the fixed values of each group, and its search on some rows."""

    def __init__(
        self, model: HasPredictors, rows: Rows, options: Options, arrangement: Arrangement
    ) -> None:
        layout, order = model.layout, arrangement.order
        require_room(arrangement, 1, rows.max_memory)
        self.stats, passes = surveyed(model, model.row_spec, arrangement, rows)
        self.model, summary, self.options = opened(model, self.stats, options)
        self.tally, self.is_batch = summary.tally.reshape(3, -1), np.ndim(summary.n) > 0
        shape = (len(passes.counts), layout.size)
        require_room(arrangement, shape[0], rows.max_memory)
        moves = layout.mask_of(options.free)[order]
        held = np.where(moves, 0, np.broadcast_to(self.model.coefficients(), shape)[:, order])
        # An intercept that is held cannot make up for a change of centre.
        is_centred = moves[arrangement.intercepts][arrangement.owners[: arrangement.n_dense]]
        sample = sample_of(passes, layout.size)
        basis = Basis(centres_in(sample) * is_centred)
        is_penalised = moves.astype(np.float64)
        is_penalised[arrangement.intercepts] = 0
        response = model.response_for(rows.is_partly_known)
        penalties = options.l1 * is_penalised, options.l2 * is_penalised
        problem = Problem(layout, arrangement, response, passes, basis, moves, held, *penalties)
        active = (self.tally[0] > 0) & (self.tally[2] == 0) & np.isfinite(held).all(axis=1)
        self.search = Search(problem, sample, active)

    @classmethod
    def of(cls, model: HasPredictors, rows: Rows, options: Options) -> Setting:
        """In the usual arrangement, unless its coded terms are ill-conditioned."""
        usual = model.layout.arrangement
        setting = cls(model, rows, options, usual)
        if setting.search.least_pivot > POOR_PIVOT or not usual.coded:
            return setting
        spread = Arrangement(model.layout, is_spread=True)
        is_centred = setting.search.problem.moves[usual.intercepts].all()
        may_help = not is_centred or any(term.coding.numbers for term in usual.coded)
        is_worth_it = may_help and usual.n_dense < spread.n_dense <= MOST_DENSE
        return cls(model, rows, options, spread) if is_worth_it else setting

    def given_start(self) -> Floats | None:
        """The user's, with the fixed parameters in their places."""
        start, problem = self.options.start, self.search.problem
        if start is None:
            return None
        assert isinstance(start, HasPredictors)
        if start.statistic_name() != self.model.statistic_name():
            raise ValueError(f"start must have the columns, levels and link of {self.model!r}")
        coefficients = np.broadcast_to(start.coefficients(), problem.held.shape)
        return np.where(problem.moves, coefficients[:, problem.arrangement.order], problem.held)

    def shifts(self) -> Floats | None:
        """What `ddof` adds to the logarithm of a Normal's sd."""
        options, problem = self.options, self.search.problem
        if not options.ddof or "sd" not in options.free:
            return None
        if not self.is_batch and self.tally[0, 0] <= options.ddof:
            raise DataError(
                f"ddof={options.ddof} needs a total weight above it, not {self.tally[0, 0]}"
            )
        is_sd = problem.layout.mask_of(["sd"])[problem.arrangement.order]
        return np.where(is_sd, np.log(options.inflation(self.tally[:1].T)) / 2, 0)

    def latest_model(self) -> Model | None:
        """That of a single fit's last accepted step."""
        search = self.search
        if self.is_batch or search.ascent is None or not search.ascent.route:
            return None
        coefficients = search.problem.in_models_order(search.ascent.route[-1][0][None])[0]
        return self.model.with_coefficients(coefficients, self.options.free)


def fit_predictors(model: HasPredictors, rows: Rows, options: Options) -> Fit:
    """A pass for each step, for every group at once. The model has all its levels."""
    setting = Setting.of(model, rows, options)
    model, options = setting.model, setting.options
    limits = options.solver if isinstance(options.solver, Newton) else Newton()
    with resumable(setting.latest_model):
        outcome = setting.search.run(setting.given_start(), limits, setting.shifts())
    problem, status = outcome.problem, outcome.status.copy()
    is_irregular = status == "boundary"
    if problem.response.may_level_off:
        status[np.isin(status, (verdicts.LEVEL, verdicts.SINGULAR))] = "boundary"
    at, order = problem.unframed(outcome.expanded_at), problem.arrangement.order
    summary = Expansion.of(setting.tally, outcome.sums, at, problem.frames, order)
    summary.totals[:, IRREGULAR] = is_irregular
    is_found = np.isin(status, FOUND)
    coefficients = np.where(is_found[:, None], problem.in_models_order(outcome.point), np.nan)
    if setting.is_batch:
        status[~is_found] = np.where(outcome.status == OVERFLOWED, "bad_data", "no_mle")[~is_found]
        solution = Solution(model.layout.values(coefficients, options.free), outcome.steps, status)
        fit = batch_fit(model, solution, summary, options, setting.stats)
    elif not is_found[0]:
        raise refusals.refusal(outcome, model.row_spec.response)
    elif isinstance(options.solver, Newton | None):
        fit = _single_fit(setting, outcome, str(status[0]), coefficients[0], summary.take(0))
    else:
        fit = _by_solver(setting, outcome, summary)
    if problem.is_penalised:
        _mark_penalised(fit, options, problem.l1 > 0, outcome.point)
    return fit


def _single_fit(
    setting: Setting, outcome: Outcome, status: str, coefficients: Floats, summary: Expansion
) -> Fit:
    model, options, problem = setting.model, setting.options, outcome.problem
    points, trace = (np.array(each) for each in zip(*outcome.route, strict=True))
    points[-1], trace[-1] = outcome.point[0], summary.value_at(coefficients)
    history = Recorded(trace, model.layout.values(problem.in_models_order(points), options.free))
    notes: tuple[str, ...] = ()
    if outcome.status[0] == "boundary":
        notes = ("Some rows' means are at the edge of their range.",)
    elif status == "boundary":
        runaways = refusals.runaways(outcome)
        notes = (f"The likelihood is level in {runaways}, which have no finite estimates.",)
    values = model.layout.values(coefficients, options.free)
    solution = Solution(values, int(outcome.steps[0]), status, history)
    return single_fit(model, solution, summary, options, notes=notes)


def _mark_penalised(fit: Fit, options: Options, has_l1: Bools, points: Floats) -> None:
    fit.has_stderr = fit.is_maximum = False
    weights = [
        f"{name}={weight:g}" for name, weight in (("l1", options.l1), ("l2", options.l2)) if weight
    ]
    fit.notes += (f"The coefficients are penalised by {' and '.join(weights)}, so have no errors.",)
    if options.l1 and not fit.batch_shape:
        fit.counted_params = fit.n_params - int((has_l1 & (points[0] == 0)).sum())


def _by_solver(setting: Setting, outcome: Outcome, summary: Expansion) -> Fit:
    """Reach the maximum again, by the solver that the user chose."""
    problem, options = outcome.problem, setting.options
    order, everyone = problem.arrangement.order, np.ones(1, bool)

    def summarise(model: Model) -> Expansion:
        assert isinstance(model, HasPredictors)
        at = model.coefficients()[None, order]
        sums = problem.expand(problem.framed(at), everyone, is_expected=True)
        return Expansion.of(setting.tally, sums, at, problem.frames, order).take(0)

    start = setting.model.with_coefficients(problem.in_models_order(outcome.start)[0], options.free)
    chart, solver = Chart(start, options.free, summarise(start)), checked_solver(options.solver)
    maximum = float(summary.totals[0, VALUE])
    solution, last = walk(chart, local_surface(chart, summarise), solver, summarise, maximum)
    return single_fit(start, solution, last, options)
