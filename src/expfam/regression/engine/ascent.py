"""A regression's likelihood as a surface for the Smooth engine's Newton loop."""

from __future__ import annotations

from functools import partial

import numpy as np

from expfam._types import Bools, Floats, Ints, Strings
from expfam.fitting.smooth.newton import GO_ON, Finding
from expfam.regression.engine.edges import Edges
from expfam.regression.engine.information import dot
from expfam.regression.engine.lasso import lasso_step
from expfam.regression.engine.problem import Problem
from expfam.regression.engine.separation import separating_directions
from expfam.regression.engine.steps import LEAST_CURVATURE, Quadratic
from expfam.regression.engine.sums import SIZE, VALUE, WEIGHT, Depth, Sums
from expfam.regression.links import AT_LIMIT, is_at_limit

EPSILON = float(np.finfo(np.float64).eps)

# The ways to have no maximum.
SEPARATED = "separated"  # which is proved
LEVEL = "level"  # the likelihood has all but stopped rising, and the coefficients have not
EXACT = "exact"  # the residuals are rounding, so the spread shrinks without end
SINGULAR = "singular"

# A step that moves no row's predictor further than this shows that there is a maximum: the slopes
# that it predicts for the rows cancel, and none has changed its sign.
SMALL_MOVE = 0.02
LONG_MOVE = 0.3
LEVEL_GAIN = 1e-7  # nats
NOISY_GAIN = 1e-13  # for a row, below which a gain that has stopped falling is rounding
FIRST_PROOF, PROOF_EVERY = 6, 4  # the steps at which a slow climb is tried for separation
MOST_LEVEL_STEPS = 3
MOST_CREEPING_STEPS = 60  # of the first predictor, where one row far out takes a few dozen


class Ascent:
    """A `newton.Surface`. It keeps each group's sums at its last accepted point, and its next step.

    It has converged when a row gains less than `tolerance` from that step.
    """

    shrink = 0.3
    max_refusals = 40

    def __init__(
        self,
        problem: Problem,
        tolerance: float,
        pinned: Floats | None = None,
        seeks_ends: bool = True,
    ) -> None:
        self.problem, self._tolerance, self._pinned = problem, tolerance, pinned
        self._seeks_ends = seeks_ends  # whether to look for limits and for separation
        n_groups, arrangement = len(problem.held), problem.arrangement
        self.table = np.zeros((n_groups, 0))
        self.step, self.runaway, self.sizes = np.zeros((3, n_groups, arrangement.size))
        self.route: list[tuple[Floats, float]] = []  # a single fit's points and log-likelihoods
        self.edges = Edges(problem) if problem.response.has_edges else None
        self._floor, self._last_gain = np.full(n_groups, -np.inf), np.full(n_groups, np.inf)
        self._n_accepted, self._n_level, self._n_heading = np.zeros((3, n_groups), int)
        predictors = problem.layout.predictors
        self._has_units = problem.layout.have_units
        self._is_capped = problem.layout.are_logarithmic[arrangement.order]
        self._is_first = problem.layout.are_leading[arrangement.order]
        self._limits = [
            (int(place), sign)
            for predictor, place in zip(predictors, arrangement.intercepts, strict=True)
            for sign in predictor.limits
            if problem.moves[place]
        ]

    def moved(self, point: Floats, step: Floats) -> Floats:
        return point + step

    def examine(self, trial: Floats, step: Floats, active: Bools) -> Finding:
        problem, is_first_pass = self.problem, not self.table.shape[1]
        depth = Depth.WITH_SQUARES if not self._n_accepted[active].all() else Depth.WITH_INFORMATION
        sums = problem.expand(trial, active, depth)
        objective = sums.totals[:, VALUE] - problem.penalty(trial)
        is_finite = np.isfinite(objective) & np.isfinite(sums.gradient).all(axis=1)
        is_finite &= np.isfinite(sums.information.whole_diagonal()).all(axis=1)
        accepted = active & is_finite & (objective >= self._floor)
        verdicts = np.full(len(trial), GO_ON, "U9")
        if is_first_pass or accepted.all():
            self.table = sums.table
        else:
            self.table[accepted] = sums.table[accepted]
        if depth == Depth.WITH_SQUARES:
            self.sizes[accepted] = np.sqrt(sums.squares[accepted])
        if accepted.any():
            self._n_accepted += accepted
            if len(trial) == 1:
                self.route.append((trial[0], float(sums.totals[0, VALUE])))
            verdicts[accepted] = self._look_on(trial, sums, objective, accepted)
        return Finding(accepted, self.step, verdicts)

    def _look_on(self, trial: Floats, sums: Sums, objective: Floats, accepted: Bools) -> Strings:
        """Work out the next step of the groups that were accepted, and give their verdicts."""
        problem, groups = self.problem, np.flatnonzero(accepted)
        own = slice(None) if accepted.all() else groups
        n, point = sums.totals[own, WEIGHT], trial[own]
        quadratic = self.quadratic(point, sums, own)
        term_sizes = self.term_sizes(trial)
        step = self._next_step(trial, quadratic, groups, term_sizes)
        gain = quadratic.gain(step)
        if problem.l1.any():
            gain -= (np.abs(point + step) - np.abs(point)) @ problem.l1

        # What the rounding of the first predictor alone would gain or lose.
        curvatures = np.abs(
            sums.information.whole_diagonal()[own][:, problem.arrangement.intercepts]
        )
        rounding = curvatures[:, 0] * (4 * EPSILON * term_sizes[own]) ** 2
        slack = (1e-11 if self.edges else 1e-14) * sums.totals[own, SIZE]
        self._floor[own] = objective[own] - slack - 4 * np.sqrt(n * rounding) - rounding

        # Bounds on how far the step moves any row, in units in which 1 is a long way.
        units = np.where(self._has_units, np.sqrt(n[:, None] / curvatures), 1)
        moves = np.nan_to_num(np.abs(step) * self.sizes[own] / units[:, problem.arrangement.owners])
        first_move, other_move = moves @ self._is_first, moves @ ~self._is_first
        is_slow = gain > 0.1 * self._last_gain[own]
        self._last_gain[own] = gain
        # A level with few rows gains little, however far it has to go.
        is_settled = np.abs(step * self._is_capped).max(axis=1) ** 2 < 1e2 * self._tolerance
        is_small = (gain <= self._tolerance * n + rounding) & is_settled
        is_small |= is_slow & (gain < NOISY_GAIN * n + rounding)
        is_done = is_small & (first_move + other_move < SMALL_MOVE) & (self._tolerance > 0)
        is_done |= (gain <= rounding) & (rounding > 1e-6 * n) & (self._tolerance > 0)

        verdicts = np.full(len(groups), GO_ON, "U9")
        is_regular = quadratic.is_concave | problem.l1.any() | (self.edges is not None)
        verdicts[is_done] = np.where(is_regular, "converged", SINGULAR)[is_done]
        self.step[own] = quadratic.shortened(
            step, self._is_capped, self._pinned is not None or self.edges is not None
        )
        self.runaway[own] = step
        if self._seeks_ends:
            gain = gain * problem.passes.counts[own] / n  # as if the weights were 1 on average
            is_level = (gain < LEVEL_GAIN) & (first_move + other_move > LONG_MOVE)
            self._n_level[own] = np.where(is_level, self._n_level[own] + 1, 0)
            self._head_for_limits(point, step, gain, groups)
            most = np.where(other_move > LONG_MOVE, MOST_LEVEL_STEPS, MOST_CREEPING_STEPS)
            verdicts[self._n_level[own] >= most] = LEVEL
            is_due = (self._n_accepted[own] - FIRST_PROOF) % PROOF_EVERY == 0
            is_due &= (self._n_accepted[own] >= FIRST_PROOF) & is_slow
            is_suspect = (is_due | (verdicts == LEVEL)) & (first_move > SMALL_MOVE)
            verdicts[self._are_separated(groups, is_suspect | (verdicts == SINGULAR))] = SEPARATED
        if problem.moving[1:].any() and self._is_first.sum() < len(self._is_first):
            others = np.abs(point[:, problem.arrangement.intercepts[1:]]) * ~self._has_units[1:]
            verdicts[(rounding > n) | (others.max(axis=1) > 2 * AT_LIMIT)] = EXACT
        return verdicts

    def quadratic(self, point: Floats, sums: Sums, own: slice | Ints) -> Quadratic:
        """Of some groups at their points, with any l2 penalty."""
        problem = self.problem
        gradient, information = sums.gradient[own], sums.information.take(own)
        if problem.l2.any():
            gradient, information = (
                gradient - problem.l2 * point,
                information.plus_diagonal(problem.l2),
            )
        moves = np.tile(problem.moves, (len(point), 1))
        for place, sign in self._limits:
            moves[:, place] &= is_at_limit(point[:, place]) != sign
        # Along an edge the likelihood may well be straight, and a very long step would cost digits.
        least = LEAST_CURVATURE if self.edges is None else 1e-4
        n, owners = sums.totals[own, WEIGHT], problem.arrangement.owners
        return Quadratic(gradient, information, moves, owners, n, least, self._pinned)

    def term_sizes(self, point: Floats) -> Floats:
        """The typical sum of the sizes of the terms of each group's first predictor."""
        problem, size = self.problem, self.problem.arrangement.n_dense
        typical = self.sizes / np.sqrt(np.maximum(problem.passes.counts, 1))[:, None]
        total = np.abs(point * typical) @ self._is_first + ~self._has_units[0]
        slopes = np.abs(problem.unframed(point)[:, :size]) * self._is_first[:size]
        return total + dot(slopes, np.abs(problem.basis.centres))

    def _next_step(
        self, trial: Floats, quadratic: Quadratic, groups: Ints, sizes: Floats
    ) -> Floats:
        l1 = self.problem.l1
        if l1.any():
            return np.array(
                [self._lasso_step(quadratic, j, trial[g]) for j, g in enumerate(groups)]
            )
        step = quadratic.newton_step()
        if self.edges is None:
            return step
        steps, active = np.zeros(trial.shape), np.zeros(len(trial), bool)
        steps[groups], active[groups] = step, True
        places = np.cumsum(active) - 1
        return self.edges.within(
            trial, steps, lambda g: partial(quadratic.solve_in, places[g]), sizes, active
        )[groups]

    def _lasso_step(self, quadratic: Quadratic, place: int, point: Floats) -> Floats:
        own = slice(place, place + 1)
        information = quadratic.information.take(own)
        convex = information if quadratic.is_concave[place] else quadratic.convex.take(own)
        slope, moves = quadratic.gradient[place], quadratic.moves[place]
        return lasso_step(information, convex, slope, point, self.problem.l1, moves)

    def _head_for_limits(self, point: Floats, step: Floats, gain: Floats, groups: Ints) -> None:
        """Try a parameter at its limit, where the steps show that the maximum is there.

        Such a likelihood is close to a line in exp(-predictor), along which each step is 1.
        """
        is_heading = np.zeros(len(groups), bool)
        for place, sign in self._limits:
            towards = sign * step[:, place]
            is_steady = (np.abs(towards - 1) < 0.1) & (gain < 1e-2)
            is_heading |= is_steady
            leaps = is_steady & (self._n_heading[groups] > 0)
            leaps |= (towards > LONG_MOVE) & (gain < LEVEL_GAIN)
            self.step[groups[leaps], place] = sign * AT_LIMIT - point[leaps, place]
        self._n_heading[groups] = is_heading

    def _are_separated(self, groups: Ints, is_suspect: Bools) -> Bools:
        if not is_suspect.any():
            return is_suspect
        active = np.zeros(len(self.step), bool)
        active[groups[is_suspect]] = True
        directions = separating_directions(self.problem, self.runaway, self.sizes, active)
        is_proved: Bools = directions.any(axis=1)
        self.runaway[is_proved] = directions[is_proved]
        return is_proved[groups]
