"""Fits a family from its log density, and says why where it cannot."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from expfam._types import Floats
from expfam.core.chances import log_chances
from expfam.core.chart import Chart
from expfam.core.model import Model
from expfam.core.options import Options, Solution
from expfam.core.protocols import Smooth
from expfam.core.rows import Rows
from expfam.core.surfaces import local_surface
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.errors import DataError, NoMLEError
from expfam.fitting.iterative import origin_for, walk
from expfam.fitting.outcomes import batch_fit, single_fit
from expfam.fitting.smooth.compiled.solve import solve_compiled
from expfam.fitting.smooth.local import all_coordinates
from expfam.fitting.smooth.maximum import FOUND, Search
from expfam.fitting.smooth.newton import IMPOSSIBLE
from expfam.fitting.smooth.problem import Problem
from expfam.fitting.smooth.survey import Solved
from expfam.fitting.sufficient import gather
from expfam.results.fit import Fit
from expfam.solvers.base import checked_solver
from expfam.solvers.newton import Newton
from expfam.summaries.derivatives import Derivatives

AT_A_WALL = "The maximum is where a row meets the end of the support."
IRREGULAR = (
    "At a shape of -0.5 or less the information does not give the errors, so there are none."
)


def fit_smooth(family: Smooth, rows: Rows, options: Options) -> Fit:
    """The fit of one group, or of a batch."""
    family, solution, summary, stats = solve_smooth(family, rows, options)
    if np.ndim(summary.n) or (stats.part is not None and stats.part.groups is not None):
        return batch_fit(family, solution, summary, options, stats)
    notes: tuple[str, ...] = (AT_A_WALL,) if solution.status == "boundary" else ()
    if not family.with_values(solution.values).has_fisher_errors():
        notes += (IRREGULAR,)
    return single_fit(family, solution, summary, options, notes=notes)


@np.errstate(all="ignore")
def solve_smooth(family: Smooth, rows: Rows, options: Options) -> Solved:
    """In a batch, a group with no estimate holds NaN. A single fit raises the reason."""
    if options.method == "moments":
        raise ValueError(f"{family.model_name} is fitted by maximum likelihood only")
    why = (
        " to partly known rows" if rows.is_partly_known else ", which has no sufficient statistics,"
    )
    rows.require_passes(f"A fit of {family.model_name}{why}")
    form = family.as_form()
    if form is not None and options.free and options.solver is None:
        return solve_compiled(family, form, rows, options)
    with serial_blas:
        problem = Problem(family, rows, options)
        if problem.is_batch and not isinstance(options.solver, Newton | None):
            raise ValueError(f"With by= or axis=, {family.model_name} is fitted by Newton() only")
        if not options.free or not problem.active.any():
            return _unsearched(problem)
        search, start = problem.search()
        _require_normalised(problem, search, start)
        if not problem.is_batch:
            _require_maximum(problem, search, rows)
        solved = _solved(problem, search)
        if isinstance(options.solver, Newton | None):
            return solved
        return _by_solver(problem, solved, start[0], rows)


@np.errstate(all="ignore")
def greatest_loglik(family: Smooth, rows: Rows, near: Smooth) -> float:
    """One point of a profile. On an asymptote it is the height at which the likelihood levels."""
    free, form = family.free_parameters(), family.as_form()
    if form is not None and free:
        with suppress(NoMLEError, DataError):  # the general search can tell how high it rises
            options = Options(free, workers=rows.workers, start=near)
            return float(solve_compiled(family, form, rows, options).summary.value)
    problem = Problem(family, rows, Options(free, workers=rows.workers))
    n = float(problem.likelihood.n[0])
    if not free:
        return n * float(problem.likelihood.values(np.empty((1, 1, 0)), problem.active)[0, 0])
    search = problem.search_from(problem.coordinates.point_of(near.parameter_values(), (1,)))
    return n * float(search.value[0])


def _summary(problem: Problem, point: Floats, value: Floats, information: Floats) -> Derivatives:
    """At each group's end, where the gradient is 0. The arguments are of the free coordinates."""
    whole, batch, n = all_coordinates(problem.family), problem.batch, problem.likelihood.n
    values = problem.flat_family.parameter_values() | problem.coordinates.values_at(point)
    at = whole.point_of(values, n.shape).reshape(*batch, whole.size)
    free = np.flatnonzero(np.isin(whole.owners, problem.options.free))
    matrix = np.zeros((len(n), whole.size, whole.size))
    matrix[:, free[:, None], free] = information * n[:, None, None]
    matrix = matrix.reshape(*batch, whole.size, whole.size)
    total = np.where(n > 0, value * n, 0).reshape(batch)
    return Derivatives(problem.tally, at, total, np.zeros_like(at), -matrix, matrix)


def _unsearched(problem: Problem) -> Solved:
    """A model that has nothing free, or a batch in which no group can be fitted."""
    coordinates, n_groups = problem.coordinates, len(problem.active)
    point = np.full((n_groups, coordinates.size), np.nan)
    value = problem.likelihood.values(point[None], problem.active)[0]
    if not problem.is_batch and value[0] == -np.inf:
        raise DataError(f"Some rows are impossible under {problem.family!r}")
    summary = _summary(problem, point, value, np.zeros((*point.shape, coordinates.size)))
    values = coordinates.values_at(point.reshape(*problem.batch, coordinates.size))
    return Solved(problem.family, Solution(values), summary, problem.stats)


def _solved(problem: Problem, search: Search) -> Solved:
    summary = _summary(problem, search.estimates(), search.value, search.information)
    if problem.is_batch:
        solution = search.batch_solution(problem.batch)
    else:
        solution = search.solution(float(summary.n))
    return Solved(problem.family, solution, summary, problem.stats)


def _member(problem: Problem, point: Floats, group: int = 0) -> Smooth:
    family = problem.flat_family
    member = family.members_at(group) if family.batch_shape else family
    return member.with_values(problem.coordinates.values_at(point[group]))


def _require_normalised(problem: Problem, search: Search, start: Floats) -> None:
    """A density that lacks part of its constant has a maximum in the wrong place, or none."""
    features, coordinates = problem.features, problem.coordinates
    landmarks = np.column_stack([features.least, features.centre, features.greatest])

    def fault_at(points: Floats, group: int) -> ValueError | None:
        try:
            _member(problem, points, group).require_normalised(landmarks[group])
        except ValueError as error:
            return error
        return None

    def require_constant(group: int) -> None:
        """A right formula may overflow at extreme values, but not at modest ones as well."""
        modest = np.broadcast_to(np.where(coordinates.is_linear, 0.0, 0.75), start.shape)
        # Round values may hide the fault, as a scale of 1 does.
        nudge = np.full(start.shape, 0.1)
        fault = fault_at(coordinates.moved(start, nudge), group)
        is_usable = coordinates.contains(modest).all()
        if fault and (not is_usable or fault_at(coordinates.moved(modest, nudge), group)):
            raise fault

    # A single fit that stalls is returned too, and an overflow may be what has stopped it.
    found = np.flatnonzero(
        np.isin(search.status, FOUND if problem.is_batch else (*FOUND, "stalled"))
    )
    if not len(found) and search.status[first := int(problem.active.argmax())] != IMPOSSIBLE:
        require_constant(first)
    for group in map(int, found):
        if (fault := fault_at(search.point, group)) is None:
            return
        require_constant(group)
        search.status[group] = "no_mle"
        if not problem.is_batch:
            raise NoMLEError(
                f"The likelihood rises until the formula overflows, or is no distribution. {fault}"
            )


def _require_maximum(problem: Problem, search: Search, rows: Rows) -> None:
    search.require_maximum(_member(problem, search.point), problem.family.advice_without_maximum())
    if search.status[0] != IMPOSSIBLE:
        return
    if problem.options.start is not None:
        raise ValueError("The data are impossible under the start, or too unlikely for float64")
    # The rows at fault are mostly the extreme ones, so the others show a fair start.
    sample, features = problem.small_sample, problem.features
    inner = sample.take((features.least < sample.x) & (sample.x < features.greatest))
    member = _member(
        problem, problem.starts(problem.on_sample(inner if len(inner.x) else sample))[0]
    )
    if not np.isfinite(member.checked_log_density(sample.x)).any():
        raise DataError(
            f"The log density of {member.model_name} is not finite for any row under {member!r}, "
            "the best start that was tried. The formula may fail at a value that is held fixed, "
            "as by dividing by 0. If not, pass start=."
        )

    def first_impossible(block: Block) -> str:
        x, density = block.data.floats(), log_chances(member, block.data)
        found = np.flatnonzero(block.counted(~np.isfinite(density)))[:1]
        return "".join(
            f", it is {density[i]} for {x[i]}, at index {block.position(int(i))}" for i in found
        )

    where = next(filter(None, rows.collect(first_impossible)), "")
    raise DataError(
        f"The log density of {member.model_name} is not finite for every row at any start that was "
        f"tried. Under {member!r}{where}. Drop such rows, or pass start=."
    )


def _by_solver(problem: Problem, solved: Solved, start: Floats, rows: Rows) -> Solved:
    """Newton's estimate comes first: it alone can tell a limit, or that there is none."""
    family, options = problem.family, problem.options
    best = family.with_values(solved.solution.values)
    first = family.with_values(problem.coordinates.values_at(start))
    chart = Chart(origin_for(best, first, options.free), options.free)
    if not chart.size:
        return solved
    units = np.where(problem.coordinates.is_linear, problem.features.spread, 1.0)
    chart.basis = np.diag(units[chart.moves[np.isin(all_coordinates(family).owners, options.free)]])

    def summarise(model: Model) -> Derivatives:
        part = gather(family.with_values(model.parameter_values()), rows).part
        assert part is not None and isinstance(part.summary, Derivatives)
        return part.summary.take(0)

    objective, maximum = local_surface(chart, summarise), float(solved.summary.value)
    solution, summary = walk(chart, objective, checked_solver(options.solver), summarise, maximum)
    return solved._replace(solution=solution, summary=summary)
