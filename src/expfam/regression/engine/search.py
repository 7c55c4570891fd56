"""From a problem to each group's maximum: a basis, a start, the climb, and the last pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from expfam._types import Bools, Codes, Floats, Strings
from expfam.fitting.smooth.newton import IMPOSSIBLE, Summit, climb
from expfam.regression.engine.ascent import Ascent
from expfam.regression.engine.conditioning import COMFORTABLE, pivots_of, products_of, whitened
from expfam.regression.engine.kinks import climb_over_kinks, kinked_widths
from expfam.regression.engine.passes import Passes
from expfam.regression.engine.problem import Problem
from expfam.regression.engine.starts import Guesser
from expfam.regression.engine.sums import VALUE, Sums
from expfam.regression.engine.warm_start import on_sample, ridge_for, warm_start
from expfam.solvers.newton import Newton

COLLINEAR, OVERFLOWED = "collinear", "overflow"  # the statuses of groups that have no start
LAST_GAIN = 1e-3  # for a row, over `tol`. That step squares the error, which is then far below it.
FEWEST_TO_SPARE = 10**5  # rows, from which a last pass costs more than its digits are worth
FURTHEST_START = 8.0  # of a parameter that could come to rest at a limit


@dataclass
class Outcome:
    """Where each group's search ended."""

    problem: Problem
    start: Floats
    point: Floats  # of the estimates
    expanded_at: Floats  # which may be one short step before
    sums: Sums
    steps: Codes
    status: Strings
    blame: Floats  # for a group that has no maximum, each coefficient's part in that
    route: list[tuple[Floats, float]]


class Search:
    """That of one problem. `problem` changes as it finds a better basis."""

    def __init__(self, problem: Problem, sample: Passes, active: Bools) -> None:
        self.problem, self.active = problem, active
        self.status: Strings = np.full(len(active), IMPOSSIBLE, "U9")
        self.blame = np.zeros(problem.held.shape)
        self.least_pivot = 1.0
        self.ascent: Ascent | None = None
        self._guesser = Guesser(problem, sample, active)
        self._pilot = on_sample(problem, sample)
        self._squares = self._guesser.least_squares(self._pilot)
        is_finite = np.isfinite(self._squares.curvatures).all(axis=1)
        self._fail(active & ~is_finite, OVERFLOWED)
        if not problem.is_penalised:
            self._condition()

    def _fail(self, groups: Bools, status: str) -> None:
        self.status[groups], self.active = status, self.active & ~groups

    def _condition(self) -> None:
        """Columns that are far from collinear in a sample are so in all the rows."""
        problem, products = self.problem, self._squares
        is_sampled = self._pilot is not problem
        poor = self.active & ~(pivots_of(problem, products) > COMFORTABLE)
        if poor.any() and is_sampled:
            products = products_of(problem, poor)
            poor &= ~(pivots_of(problem, products) > COMFORTABLE)
        if not poor.any():
            return
        self.problem, products, nothing = whitened(problem, products, poor)
        self.least_pivot = float(pivots_of(self.problem, products)[poor].min())
        is_collinear = ~np.isnan(nothing[:, 0])
        self.blame[is_collinear] = nothing[is_collinear]
        self._fail(is_collinear, COLLINEAR)
        if self.problem is not problem:
            self._pilot = (
                replace(self._pilot, basis=self.problem.basis) if is_sampled else self.problem
            )
            self._squares = self._guesser.least_squares(self._pilot)

    # Starts

    def _within_limits(self, point: Floats) -> Floats:
        """No step could bring a parameter back from a limit."""
        for place, sign in self.problem.limits:
            point[sign * point[:, place] > 3 * FURTHEST_START, place] = sign * FURTHEST_START
        return point

    def _first_points(self) -> list[Floats]:
        """The guess, after the fit of the sample if there is one."""
        if self._pilot is self.problem:
            return [self._guesser.first_point(self.problem, self._squares)]
        ridge = ridge_for(self._pilot, self._squares)
        guess = self._guesser.first_point(self._pilot, self._squares, ridge)
        warm = warm_start(self._pilot, guess, ridge)
        return [guess] if warm is None else [self._within_limits(warm), guess]

    def _climb(
        self, starts: list[Floats], may_retreat: bool, limits: Newton
    ) -> tuple[Floats, Summit]:
        """From the first start under which each group's rows are possible."""
        problem = self.problem
        ascent = self.ascent = Ascent(problem, LAST_GAIN * limits.tol)
        start, *others = starts
        summit = climb(ascent, start, self.active, limits.max_iter)
        if not may_retreat:
            return start, summit
        retreats = self._guesser.retreats(problem, others[-1] if others else start)
        while (lost := self.active & (summit.status == IMPOSSIBLE)).any():
            if (other := others.pop() if others else next(retreats, None)) is None:
                break
            again = climb(
                ascent, np.where(lost[:, None], other, summit.point), lost, limits.max_iter
            )
            start = np.where(lost[:, None], other, start)
            summit.steps[lost], summit.status[lost] = again.steps[lost], again.status[lost]
            summit = summit._replace(point=again.point)
        return start, summit

    # The end

    def _record(self, ascent: Ascent, summit: Summit) -> None:
        self.status[self.active] = summit.status[self.active]
        # An intercept is judged at the centre of the columns, and not where they are 0.
        runaway = self.problem.unframed(ascent.runaway)
        intercepts = self.problem.arrangement.intercepts
        runaway[:, intercepts] = ascent.runaway[:, intercepts]
        self.blame[self.active] = (runaway * ascent.sizes)[self.active]

    def _run_over_kinks(self, start: Floats, widths: Floats, limits: Newton) -> Outcome:
        problem = self.problem
        ascent, summit, scores = climb_over_kinks(
            problem, start, widths, self.active, limits.max_iter
        )
        self._record(ascent, summit)
        point, steps, _ = summit
        route = [(point[0], float(scores.totals[0, VALUE]))]
        return Outcome(problem, start, point, point, scores, steps, self.status, self.blame, route)

    def run(self, given: Floats | None, limits: Newton, shifts: Floats | None = None) -> Outcome:
        """`given` is the user's start, and `shifts` are added to the estimates, as for ddof."""
        problem = self.problem
        starts = (
            self._first_points() if given is None else [self._within_limits(problem.framed(given))]
        )
        if (
            widths := kinked_widths(problem, self._guesser.few, starts[0], self.active)
        ) is not None:
            return self._run_over_kinks(starts[0], widths, limits)
        start, summit = self._climb(starts, given is None, limits)
        ascent, status = self.ascent, self.status
        assert ascent is not None
        self._record(ascent, summit)
        is_converged = status == "converged"
        expanded_at, table = summit.point, ascent.table
        point = expanded_at + np.where(is_converged[:, None], ascent.step, 0)
        if ascent.edges is not None:
            at_edge = ascent.edges.are_reached(point, ascent.term_sizes(point))
            status[is_converged & at_edge] = "boundary"
        is_spared = problem.passes.counts.min() >= FEWEST_TO_SPARE and problem.response.is_canonical
        if shifts is not None or not is_spared:
            point = point if shifts is None else point + shifts
            wanted = np.isin(status, ("converged", "boundary", "max_iter", "stalled"))
            last = problem.expand(point, wanted, is_expected=True)
            is_sound = wanted & np.isfinite(last.totals[:, VALUE])
            table[is_sound] = last.table[is_sound]
            point = expanded_at = np.where(is_sound[:, None], point, expanded_at)
        sums = Sums(problem.arrangement, table)
        return Outcome(
            problem, start, point, expanded_at, sums, summit.steps, status, self.blame, ascent.route
        )
