"""From a problem to each group's maximum: a basis, a start, the climb, and the last pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from expfam._types import Bools, Codes, Floats, Strings
from expfam.fitting.smooth.newton import IMPOSSIBLE, Summit, climb
from expfam.regression.engine.ascent import SINGULAR, Ascent
from expfam.regression.engine.conditioning import COMFORTABLE, pivots_of, products_of, whitened
from expfam.regression.engine.problem import Problem
from expfam.regression.engine.starts import Guesser
from expfam.regression.engine.sums import VALUE, WEIGHT, Sums
from expfam.solvers.newton import Newton

COLLINEAR, OVERFLOWED = "collinear", "overflow"  # the statuses of groups that have no start
FEWEST_SAMPLED = 2**14  # rows, whose fit is the start for all
SAMPLED_PER_COEFFICIENT = 40
SAMPLE_TOLERANCE, SAMPLE_STEPS = 1e-4, 12
FEWEST_TO_SPARE = 10**5  # rows, from which a last pass costs more than its digits are worth
FURTHEST_START = 8.0  # of a parameter that could come to rest at a limit


def tolerance_of(limits: Newton) -> float:
    """The gain for a row from a step that leaves an error far below `tol`, as it squares it."""
    return 1e-3 * limits.tol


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

    def __init__(self, problem: Problem, active: Bools) -> None:
        self.problem, self.active = problem, active
        self.status: Strings = np.full(len(active), IMPOSSIBLE, "U9")
        self.blame = np.zeros(problem.held.shape)
        self.least_pivot = 1.0
        self.ascent: Ascent | None = None
        self._guesser = Guesser(problem, active)
        self._pilot = self._on_sample(problem)
        self._squares = self._guesser.least_squares(self._pilot)
        is_finite = np.isfinite(self._squares.information.whole_diagonal()).all(axis=1)
        self._fail(active & ~is_finite, OVERFLOWED)
        if not problem.is_penalised:
            self._condition()

    def _fail(self, groups: Bools, status: str) -> None:
        self.status[groups], self.active = status, self.active & ~groups

    @staticmethod
    def _on_sample(problem: Problem) -> Problem:
        """The problem itself, unless a sample of it is much smaller."""
        counts = problem.passes.counts
        size = max(FEWEST_SAMPLED, SAMPLED_PER_COEFFICIENT * problem.arrangement.size)
        if len(counts) > 1 or counts[0] < 6 * size or problem.response.has_edges:
            return problem
        share = size / counts[0]
        passes = problem.passes.thinned(size)
        return replace(problem, passes=passes, l1=share * problem.l1, l2=share * problem.l2)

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
        problem = self.problem
        for predictor, place in zip(
            problem.layout.predictors, problem.arrangement.intercepts, strict=True
        ):
            for sign in predictor.limits if problem.moves[place] else ():
                point[:, place] = np.where(
                    sign * point[:, place] > 3 * FURTHEST_START,
                    sign * FURTHEST_START,
                    point[:, place],
                )
        return point

    def _first_points(self) -> list[Floats]:
        """The guess, after the fit of the sample if there is one."""
        pilot, squares, arrangement = self._pilot, self._squares, self.problem.arrangement
        if pilot is self.problem:
            return [self._guesser.first_point(pilot, squares)]
        # A sample may lack a level, or be separated. A part of a row holds each slope near 0.
        count = pilot.passes.counts[0]
        typical = np.where(
            pilot.layout.are_indicators[arrangement.order], 1, squares.squares[0] / count
        )
        ridge = 0.1 * typical * squares.totals[0, WEIGHT] / count
        ridge[arrangement.intercepts] = 0
        guess = self._guesser.first_point(pilot, squares, ridge)
        held_back = replace(
            pilot, l2=pilot.l2 + ridge * ~pilot.layout.have_units[arrangement.owners]
        )
        ascent = Ascent(held_back, SAMPLE_TOLERANCE, seeks_ends=False)
        summit = climb(ascent, guess, self.active, SAMPLE_STEPS)
        if summit.status[0] not in ("converged", "max_iter", SINGULAR):
            return [guess]
        return [
            self._within_limits(summit.point + ascent.step * (summit.status == "converged")),
            guess,
        ]

    def _climb(self, given: Floats | None, limits: Newton) -> tuple[Floats, Summit]:
        """From the first start under which each group's rows are possible."""
        problem = self.problem
        ascent = self.ascent = Ascent(problem, tolerance_of(limits))
        start, *others = (
            self._first_points() if given is None else [self._within_limits(problem.framed(given))]
        )
        summit = climb(ascent, start, self.active, limits.max_iter)
        if given is not None:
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

    def run(self, given: Floats | None, limits: Newton, shifts: Floats | None = None) -> Outcome:
        """`given` is the user's start, and `shifts` are added to the estimates, as for ddof."""
        start, summit = self._climb(given, limits)
        problem, ascent, status = self.problem, self.ascent, self.status
        assert ascent is not None
        status[self.active] = summit.status[self.active]
        is_converged = status == "converged"
        expanded_at, table = summit.point, ascent.table
        point = expanded_at + np.where(is_converged[:, None], ascent.step, 0)
        # An intercept is judged at the centre of the columns, and not where they are 0.
        runaway, intercepts = problem.unframed(ascent.runaway), problem.arrangement.intercepts
        runaway[:, intercepts] = ascent.runaway[:, intercepts]
        self.blame[self.active] = (runaway * ascent.sizes)[self.active]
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
