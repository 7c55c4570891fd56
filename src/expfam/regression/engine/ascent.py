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
from expfam.regression.engine.verdicts import (
    LARGE_GAIN,
    LEVEL_GAIN,
    LONG_MOVE,
    SEPARATED,
    Judge,
    Proposal,
)
from expfam.regression.links import AT_LIMIT, is_at_limit


class Ascent:
    """A `newton.Surface`. It keeps each group's sums at its last accepted point, and its next step.

    `pinned` is a combination of the coefficients that no step changes. One that `is_rough` stops at
    any small gain, and looks neither for limits nor for the proof that there is no maximum.
    """

    shrink = 0.3
    max_refusals = 40

    def __init__(
        self,
        problem: Problem,
        tolerance: float,
        pinned: Floats | None = None,
        is_rough: bool = False,
    ) -> None:
        self.problem, self._pinned, self._is_rough = problem, pinned, is_rough
        n_groups, arrangement = len(problem.held), problem.arrangement
        self.table = np.zeros((n_groups, 0))
        # `runaway` is the step before it was shortened, or a direction proved to have no end.
        self.step, self.runaway, self.sizes = np.zeros((3, n_groups, arrangement.size))
        self.route: list[tuple[Floats, float]] = []  # a single fit's points and log-likelihoods
        self.edges = Edges(problem) if problem.response.has_edges else None
        self._tolerance, self._judge = tolerance, Judge(problem, tolerance)
        self._floor = np.full(n_groups, -np.inf)  # the objective that a trial must reach
        self._was_heading = np.zeros(n_groups, bool)
        self._is_capped = problem.layout.are_logarithmic[arrangement.order]
        self._is_leading = problem.layout.are_leading[arrangement.order]

    def moved(self, point: Floats, step: Floats) -> Floats:
        return point + step

    def examine(self, trial: Floats, step: Floats, active: Bools) -> Finding:
        problem, needs_sizes = self.problem, not self._judge.n_steps[active].all()
        sums = problem.expand(
            trial, active, Depth.WITH_SQUARES if needs_sizes else Depth.WITH_INFORMATION
        )
        objective = sums.totals[:, VALUE] - problem.penalty(trial)
        is_finite = np.isfinite(objective + sums.gradient.sum(axis=1) + sums.curvatures.sum(axis=1))
        accepted = active & is_finite & (objective >= self._floor)
        groups, verdicts = np.flatnonzero(accepted), np.full(len(trial), GO_ON, "U9")
        own = slice(None) if len(groups) == len(trial) else groups
        if isinstance(own, slice) or not self.table.shape[1]:
            self.table = sums.table
        else:
            self.table[own] = sums.table[own]
        if needs_sizes:
            self.sizes[own] = np.sqrt(sums.squares[own])
        if len(groups):
            if len(trial) == 1:
                self.route.append((trial[0], float(sums.totals[0, VALUE])))
            # A row that keeps its margin from an edge may cost a little.
            slack = (1e-14 if self.edges is None else 1e-11) * sums.totals[own, SIZE]
            self._floor[own] = objective[own] - slack
            verdicts[own] = self._look_on(trial, sums, groups, own)
        return Finding(accepted, self.step, verdicts)

    def _look_on(self, trial: Floats, sums: Sums, groups: Ints, own: slice | Ints) -> Strings | str:
        """Work out the next step of the groups that were accepted, and give their verdicts."""
        problem, n, point = self.problem, sums.totals[own, WEIGHT], trial[own]
        quadratic = self.quadratic(point, sums, own)
        step = self.runaway[own] = self._next_step(trial, quadratic, groups)
        gain = quadratic.gain(step)
        if problem.has_l1:
            gain -= (np.abs(point + step) - np.abs(point)) @ problem.l1
        is_constrained = self._pinned is not None or self.edges is not None
        self.step[own] = quadratic.shortened(step, self._is_capped, only_whole=is_constrained)
        if self._judge.is_early(groups, gain, n):
            return GO_ON
        if self._is_rough:
            return np.where(gain <= self._tolerance * n, "converged", GO_ON)
        is_regular = quadratic.is_concave | (problem.has_l1 or self.edges is not None)
        curvatures, shifts = np.abs(sums.curvatures[own]), self._shifts(trial)[own]
        proposal = Proposal(
            groups, point, step, gain, n, curvatures, self.sizes[own], shifts, is_regular
        )
        verdicts, rounding, may_be_separated = self._judge.rule(proposal)
        self._floor[own] -= 4 * np.sqrt(n * rounding) + rounding
        if problem.limits:
            self._head_for_limits(proposal)
        if may_be_separated.any():
            verdicts[self._are_separated(groups[may_be_separated])[groups]] = SEPARATED
        return verdicts

    def quadratic(self, point: Floats, sums: Sums, own: slice | Ints) -> Quadratic:
        """Of some groups at their points, with any l2 penalty."""
        problem = self.problem
        gradient, information = sums.gradient[own], sums.information.take(own)
        if problem.is_penalised:
            gradient = gradient - problem.l2 * point
            information = information.plus_diagonal(problem.l2)
        moves = problem.moves[None].repeat(len(point), axis=0)
        for place, sign in problem.limits:
            moves[:, place] &= is_at_limit(point[:, place]) != sign
        # Along an edge the likelihood may well be straight, and a very long step would cost digits.
        least = LEAST_CURVATURE if self.edges is None else 1e-4
        n, owners = sums.totals[own, WEIGHT], problem.arrangement.owners
        return Quadratic(gradient, information, moves, owners, n, least, self._pinned)

    def term_sizes(self, point: Floats) -> Floats:
        """The typical sum of the sizes of the terms of each group's first predictor."""
        typical = self.sizes / np.sqrt(np.maximum(self.problem.passes.counts, 1))[:, None]
        return dot(np.abs(point * typical), self._is_leading) + self._shifts(point)

    def _shifts(self, point: Floats) -> Floats:
        """What centring takes from those terms; and 1 for the rounding of a logarithm."""
        problem, size = self.problem, self.problem.arrangement.n_dense
        slopes = np.abs(problem.unframed(point)[:, :size]) * self._is_leading[:size]
        return dot(slopes, np.abs(problem.basis.centres)) + float(self._is_capped[0])

    def _next_step(self, trial: Floats, quadratic: Quadratic, groups: Ints) -> Floats:
        if self.problem.has_l1:
            return np.array(
                [self._lasso_step(quadratic, j, trial[g]) for j, g in enumerate(groups)]
            )
        step = quadratic.newton_step()
        if self.edges is None:
            return step
        steps, active = np.zeros(trial.shape), np.zeros(len(trial), bool)
        steps[groups], active[groups] = step, True
        places, sizes = np.cumsum(active) - 1, self.term_sizes(trial)
        steps = self.edges.within(
            trial, steps, lambda g: partial(quadratic.solve_in, places[g]), sizes, active
        )
        return steps[groups]

    def _lasso_step(self, quadratic: Quadratic, place: int, point: Floats) -> Floats:
        own = slice(place, place + 1)
        information = quadratic.information.take(own)
        convex = information if quadratic.is_concave[place] else quadratic.convex.take(own)
        slope, moves = quadratic.gradient[place], quadratic.moves[place]
        return lasso_step(information, convex, slope, point, self.problem.l1, moves)

    def _head_for_limits(self, proposal: Proposal) -> None:
        """Try a parameter at its limit, where the steps show that the maximum is there.

        Such a likelihood is close to a line in exp(-predictor), along which each step is 1.
        """
        groups = proposal.groups
        gain = self._judge.in_nats(groups, proposal.gain, proposal.n)
        is_heading = np.zeros(len(groups), bool)
        for place, sign in self.problem.limits:
            towards = sign * proposal.step[:, place]
            is_steady = (np.abs(towards - 1) < 0.1) & (gain < LARGE_GAIN)
            is_heading |= is_steady
            leaps = (is_steady & self._was_heading[groups]) | (
                (towards > LONG_MOVE) & (gain < LEVEL_GAIN)
            )
            self.step[groups[leaps], place] = sign * AT_LIMIT - proposal.point[leaps, place]
        self._was_heading[groups] = is_heading

    def _are_separated(self, suspects: Ints) -> Bools:
        """For every group, whether it is one of these and is proved to be."""
        active = np.zeros(len(self.step), bool)
        active[suspects] = True
        directions = separating_directions(self.problem, self.runaway, self.sizes, active)
        is_proved = np.asarray(directions.any(axis=1))
        self.runaway[is_proved] = directions[is_proved]
        return is_proved
