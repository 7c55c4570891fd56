"""Fisher's scoring, as a surface for the Smooth engine's Newton loop."""

from __future__ import annotations

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.chart import Chart
from expfam.core.model import Model
from expfam.core.options import Options, Solution
from expfam.core.rows import Rows
from expfam.core.surfaces import local_surface
from expfam.data.block import Block
from expfam.errors import DataError, NoMLEError, resumable
from expfam.families.continuous.normal import Normal
from expfam.fitting.iterative import walk
from expfam.fitting.outcomes import batch_fit, opened, single_fit
from expfam.fitting.smooth.newton import GO_ON, IMPOSSIBLE, Finding, Summit, climb
from expfam.fitting.sufficient import gather
from expfam.regression.design import expand
from expfam.regression.expansion import MISFIT, MOVED, OFFSET, WRONG_WAY, Expansion
from expfam.regression.model import RegressionModel
from expfam.regression.responses import NormalResponse
from expfam.results.fit import Fit
from expfam.results.history import Recorded, stacked
from expfam.solvers.base import checked_solver
from expfam.solvers.newton import Newton

EPSILON = float(np.finfo(np.float64).eps)
WATCH_FROM = 5  # the step from which each pass also looks for separation
SEPARATED, SINGULAR = "separated", "singular"  # the two ways to have no maximum


class Problem:
    """One regression on some rows. Its constructor takes a first pass, as for least squares.

    Coefficients, here, have a first axis over the groups, even where there is only one.
    """

    def __init__(self, family: RegressionModel, rows: Rows, options: Options) -> None:
        design, least_squares = family.row_spec, NormalResponse(Normal(), "identity")

        def summarise(block: Block) -> Expansion:
            return expand(
                design, least_squares, block, np.zeros((block.n_groups, 1 + len(design.on)))
            )

        self.rows, self.stats = rows, gather(family, rows, summarise=summarise)
        self.family, plain, self.options = opened(family, self.stats, options)
        assert self.stats.part is not None and isinstance(plain, Expansion)
        self.groups = self.stats.part.groups
        self.plain = plain.as_batch() if self.groups is None else plain
        self.moves = "intercept" in options.free, "coef" in options.free
        self.limits = options.solver if isinstance(options.solver, Newton) else Newton()

    def expand(self, at: Floats, step: Floats | None = None, observed: bool = True) -> Expansion:
        """One pass. A group whose coefficients are NaN is expanded about 0."""
        family, groups, at = self.family, self.groups, np.nan_to_num(at)

        def summarise(block: Block) -> Expansion:
            places = (
                slice(None) if groups is None or block.groups is None else groups.find(block.groups)
            )
            own_step = None if step is None else step[places]
            return expand(family.row_spec, family.response, block, at[places], own_step, observed)

        part = gather(family, self.rows, summarise=summarise).part
        assert part is not None and isinstance(part.summary, Expansion)
        return part.summary

    def start(self) -> tuple[Floats, Expansion]:
        """The first coefficients, with NaN where the columns are collinear, and their expansion."""
        at = self._guess(less_offset=True)
        summary = self.expand(at)
        lost = np.isnan(at).any(axis=-1) | ~np.isfinite(summary.mean(MISFIT))
        if lost.any() and self.options.start is None and self.family.offset is not None:
            at = np.where(lost[:, None], self._guess(less_offset=False), at)
            summary = self.expand(at)
        return at, summary

    def _guess(self, less_offset: bool) -> Floats:
        """The user's; else least squares for a linear model, and a constant mean for the others."""
        family, plain, start = self.family, self.plain, self.options.start
        held = np.broadcast_to(family.coefficients(), plain.at.shape)
        if isinstance(start, RegressionModel):
            if start.statistic_name() != family.statistic_name():
                raise ValueError(f"start must have the columns and the link of {family!r}")
            return np.where(np.isnan(held), start.coefficients(), held)
        if family.response.is_linear:
            return plain.step(held, *self.moves)[0]
        link, offset = family.response.link, plain.mean(OFFSET)
        mean = (plain.working.centre[..., -1] + offset) / family.response.trials
        level = link.forward(mean)
        level = np.where(np.isfinite(level), level, link.forward(np.abs(mean - 0.5)))
        return plain.step(held, *self.moves, level - offset * less_offset)[0]

    def rounding(self, summary: Expansion) -> Floats:
        """The misfit that the predictor's rounding alone would cause."""
        working, sizes = summary.working, np.abs(summary.at)
        columns = np.abs(working.centre) + np.sqrt(np.diagonal(working.cov, axis1=-2, axis2=-1))
        predictor = sizes[..., 0] + (sizes[..., 1:] * columns[..., :-1]).sum(axis=-1)
        predictor += np.abs(summary.mean(OFFSET)) + (
            self.family.link not in ("identity", "inverse")
        )
        misfit: Floats = summary.curvature * (4 * EPSILON * predictor) ** 2
        return misfit

    def model_at(self, at: Floats, summary: Expansion) -> RegressionModel:
        """The model with these coefficients, and the dispersion that suits them."""
        misfit = summary.mean(MISFIT)
        misfit = np.where(misfit > self.rounding(summary), misfit, np.nan)
        return self.family.with_values(self.family.values_from(at, misfit, summary.n, self.options))


class ScoringSurface:
    """A `newton.Surface`. `latest` is the last pass, and `route` a single fit's accepted ones."""

    shrink = 0.5
    max_refusals = 40

    def __init__(self, problem: Problem, first: Expansion) -> None:
        self.problem, self.latest = problem, first
        self.route: list[tuple[RegressionModel, Expansion]] = []
        self.last_step = np.zeros_like(first.at)
        self._first_curvature = first.curvature
        self._allowed = np.full(len(first.n), np.inf)  # the misfit that a trial may have
        self._n_accepted = np.zeros(len(first.n), int)  # with the start

    def moved(self, point: Floats, step: Floats) -> Floats:
        return point + step

    def examine(self, trial: Floats, step: Floats, active: Bools) -> Finding:
        problem, limits = self.problem, self.problem.limits
        if self._n_accepted.any():
            is_watched = (self._n_accepted > WATCH_FROM)[:, None]
            self.latest = problem.expand(trial, step * is_watched if is_watched.any() else None)
        summary, self.last_step = self.latest, step
        misfit, rounding = summary.mean(MISFIT), problem.rounding(summary)
        accepted = active & np.isfinite(misfit) & (misfit <= self._allowed)
        allowed = misfit * (1 + 1e-14) + 4 * np.sqrt(misfit * rounding) + rounding
        self._allowed = np.where(accepted, allowed, self._allowed)
        self._n_accepted += accepted
        if problem.groups is None and accepted[0]:
            self.route.append((problem.model_at(trial[0], summary.take(0)), summary.take(0)))

        following, gain = summary.step(trial, *problem.moves)
        is_done = (gain <= limits.tol**2 * misfit + rounding) & (limits.tol > 0)
        is_last = is_done | np.isnan(gain) | (self._n_accepted > limits.max_iter)
        # A mean that closes on the edge of its range takes a weight that grows without limit.
        at_edge = summary.curvature > 1e11 * self._first_curvature
        verdict = np.full(len(trial), GO_ON, "U9")
        verdict[is_done], verdict[np.isnan(gain)] = "converged", SINGULAR
        verdict[_moved_one_way(summary, np.where(is_last, 1e-5, 1e-11))] = SEPARATED
        verdict[at_edge & problem.family.response.has_edge] = "boundary"
        return Finding(accepted, following, verdict)


def _moved_one_way(summary: Expansion, slack: Floats) -> Bools:
    """Whether the last step moved rows only towards outcomes that lie at infinity."""
    moved = summary.mean(MOVED)
    return (moved * summary.n > 1e-4) & (summary.mean(WRONG_WAY) <= slack**2 * moved)


def fit_by_scoring(family: RegressionModel, rows: Rows, options: Options) -> Fit:
    """A pass for each step, for every group at once."""
    problem = Problem(family, rows, options)
    start, first = problem.start()
    surface = ScoringSurface(problem, first)
    has_start = np.asarray(~np.isnan(start).any(axis=1))
    with resumable(lambda: surface.route[-1][0] if surface.route else None):
        summit = climb(surface, start, has_start, problem.limits.max_iter)
    summary = surface.latest
    if family.response.has_own_curvature or (summit.status == "stalled").any():
        summary = problem.expand(summit.point, observed=False)  # for the standard errors
    lost = np.isin(summit.status, (IMPOSSIBLE, SEPARATED, SINGULAR))
    if problem.groups is not None:
        model = problem.model_at(np.where(lost[:, None], np.nan, summit.point), summary)
        values = {name: model.parameter_values()[name] for name in options.free}
        solution = Solution(values, summit.steps, np.where(lost, "no_mle", summit.status))
        return batch_fit(problem.family, solution, summary, problem.options, problem.stats)
    if lost[0]:
        raise _no_estimate(problem, surface, summit)
    return _single_fit(problem, surface, summit, summary.take(0), start)


def _single_fit(
    problem: Problem, surface: ScoringSurface, summit: Summit, summary: Expansion, start: Floats
) -> Fit:
    family, options = problem.family, problem.options
    model = problem.model_at(summit.point[0], summary)
    if model.failed_members():
        has_rows = summary.n > options.ddof
        cause = family.why_no_mle(summary, options) if has_rows else "ddof is too large"
        raise NoMLEError(f"Regression has no estimate of {family.response.dispersion}: {cause}.")
    if not isinstance(options.solver, Newton | None):
        return _by_solver(problem, start, float(model.log_likelihood(summary)))
    trace = [float(each.log_likelihood(own)) for each, own in surface.route]
    history = Recorded(trace, stacked([each for each, _ in surface.route], options.free))
    values = {name: model.parameter_values()[name] for name in options.free}
    solution = Solution(values, int(summit.steps[0]), str(summit.status[0]), history)
    fit = single_fit(family, solution, summary, options)
    if solution.status == "boundary":
        fit.has_stderr, fit.notes = False, ("Some rows' means are at the edge of their range.",)
    return fit


def _no_estimate(problem: Problem, surface: ScoringSurface, summit: Summit) -> ValueError:
    family, plain, status = problem.family, problem.plain.take(0), summit.status[0]
    if status == SEPARATED:
        effects = np.abs(surface.last_step[0, 1:]) * np.sqrt(np.diag(plain.working.cov)[:-1])
        least = max(1e-3 * effects.max(initial=0), 1e-9)
        named = [column for column, size in zip(family.on, effects, strict=True) if size > least]
        cause = f"the columns {named} separate its outcomes" if named else "it has only one outcome"
        return NoMLEError(
            f"Regression of {family.target!r} has no maximum-likelihood estimate: {cause}, so "
            "the likelihood rises as coefficients grow without limit. Drop those columns, or the "
            "rows that they predict perfectly."
        )
    if plain.overflowed:
        return DataError("The data are too large or too small for float64. Change their units.")
    if status == SINGULAR or np.isnan(summit.point).any():
        summary = surface.latest.take(0) if status == SINGULAR else plain
        cause = family.why_no_mle(summary, problem.options)
        return NoMLEError(f"Regression has no maximum-likelihood estimate of coef: {cause}.")
    return ValueError(
        f"At the start, the {family.link} link gives means that {family.family!r} cannot have. "
        "Pass another start=, or use the default link."
    )


def _by_solver(problem: Problem, start: Floats, maximum: float) -> Fit:
    """Reach the maximum again, by the solver that the user chose."""
    options, first = problem.options, problem.expand(start).take(0)
    model = problem.model_at(start[0], first)
    if options.start is not None:
        model = model.with_values({n: options.start.parameter_values()[n] for n in options.free})

    def summarise(model: Model) -> Expansion:
        assert isinstance(model, RegressionModel)
        return problem.expand(model.coefficients()[None], observed=False).take(0)

    chart, solver = Chart(model, options.free, first), checked_solver(options.solver)
    solution, summary = walk(chart, local_surface(chart, summarise), solver, summarise, maximum)
    return single_fit(model, solution, summary, options)
