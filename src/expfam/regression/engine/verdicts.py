"""Whether a climb has reached a maximum, is on its way to one, or has none to reach."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Ints, Strings
from expfam.fitting.smooth.newton import GO_ON
from expfam.regression.engine.information import dot
from expfam.regression.engine.problem import Problem
from expfam.regression.links import AT_LIMIT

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
# Gains in nats, as if the rows' weights were 1 on average.
LARGE_GAIN, LEVEL_GAIN = 1e-2, 1e-7
# The slopes in a shape are lost to rounding as it nears a limit, so it is judged sooner.
LEVEL_SHAPE_GAIN = 1e-5
NOISY_GAIN = 1e-13  # for one row, below which a gain that has stopped falling is rounding
FIRST_PROOF, PROOF_EVERY = 6, 4  # the steps at which a slow climb is tried for separation
MOST_LEVEL_STEPS = 3
MOST_CREEPING_STEPS = 100  # of the first predictor, where one row far out takes a few dozen


class Proposal(NamedTuple):
    """Some groups' next steps, from the points that have just been accepted."""

    groups: Ints
    point: Floats
    step: Floats  # before it is shortened
    gain: Floats
    n: Floats
    curvatures: Floats  # the diagonal of the information
    sizes: Floats  # the root of each column's sum of squares, which no row's value exceeds
    shifts: Floats  # the size of what the first predictor's terms leave out
    is_regular: Bools  # whether the objective has one peak there


class Ruling(NamedTuple):
    """On a proposal."""

    verdicts: Strings
    rounding: Floats  # the gain that the rounding of the first predictor alone could make
    may_be_separated: Bools


class Judge:
    """It follows each group's climb, which has converged when a row gains under `tolerance`."""

    def __init__(self, problem: Problem, tolerance: float) -> None:
        layout, order = problem.layout, problem.arrangement.order
        self._problem, self._tolerance = problem, tolerance
        self._is_leading = layout.are_leading[order]
        self._is_logarithm = layout.are_logarithmic[order]
        self._has_spread = bool((problem.moves & ~self._is_leading).any())
        self._last_gain = np.full(len(problem.held), np.inf)
        self.n_steps, self._n_level = np.zeros((2, len(problem.held)), int)

    def in_nats(self, groups: Ints, gain: Floats, n: Floats) -> Floats:
        """A gain as it would be if the weights were 1 on average."""
        nats: Floats = gain * self._problem.passes.counts[groups] / n
        return nats

    def is_early(self, groups: Ints, gain: Floats, n: Floats) -> bool:
        """Count a step. Says whether these groups all have too far to go to need a ruling."""
        self.n_steps[groups] += 1
        is_far = (self.in_nats(groups, gain, n) > LARGE_GAIN) & (gain > self._tolerance * n)
        if is_early := bool((is_far & (self.n_steps[groups] < FIRST_PROOF)).all()):
            self._last_gain[groups] = gain
        return is_early

    def _moves(self, proposal: Proposal) -> tuple[Floats, Floats]:
        """Bounds on how far a step moves any row's first predictor, and its others. 1 is far."""
        layout, arrangement = self._problem.layout, self._problem.arrangement
        beyond_rounding = np.maximum(np.abs(proposal.step) - 1e-12 * np.abs(proposal.point), 0)
        moves = beyond_rounding * proposal.sizes
        if layout.have_units.any():
            precisions = proposal.curvatures[:, arrangement.intercepts] / proposal.n[:, None]
            moves *= np.where(layout.have_units, np.sqrt(precisions), 1)[:, arrangement.owners]
        return moves @ self._is_leading, moves @ ~self._is_leading

    def rule(self, proposal: Proposal) -> Ruling:
        """Where the step would be the last, or shows a likelihood that rises without end."""
        groups, point, step, gain, n, curvatures, _, shifts, is_regular = proposal
        terms = dot(np.abs(point) * np.sqrt(curvatures), self._is_leading)
        rounding = (4 * EPSILON) ** 2 * (terms**2 + curvatures[:, 0] * shifts**2)
        first_move, other_move = self._moves(proposal)
        is_slow = gain > 0.1 * self._last_gain[groups]
        self._last_gain[groups] = gain

        # A level with few rows gains little, however far it has to go.
        is_settled = np.abs(step * self._is_logarithm).max(axis=1) ** 2 < 1e2 * self._tolerance
        is_small = (gain <= self._tolerance * n + rounding) & is_settled
        is_small |= is_slow & (gain < NOISY_GAIN * n + rounding)
        is_done = is_small & (first_move + other_move < SMALL_MOVE)
        is_done |= (gain <= rounding) & (rounding > 1e-6 * n)
        verdicts = np.full(len(groups), GO_ON, "U9")
        if self._tolerance > 0:
            verdicts[is_done] = np.where(is_regular, "converged", SINGULAR)[is_done]

        is_long = first_move + other_move > LONG_MOVE
        moves_shape = (other_move > LONG_MOVE) & (not self._problem.response.may_level_off)
        least_gain = np.where(moves_shape, LEVEL_SHAPE_GAIN, LEVEL_GAIN)
        is_level = is_long & (self.in_nats(groups, gain, n) < least_gain)
        self._n_level[groups] = n_level = (self._n_level[groups] + 1) * is_level
        most = np.where(other_move > LONG_MOVE, MOST_LEVEL_STEPS, MOST_CREEPING_STEPS)
        verdicts[n_level >= most] = LEVEL
        since_first = self.n_steps[groups] - FIRST_PROOF
        is_due = is_slow & (since_first >= 0) & (since_first % PROOF_EVERY == 0)
        may_be_separated = (is_due | (verdicts == LEVEL)) & (first_move > SMALL_MOVE)
        may_be_separated |= verdicts == SINGULAR
        if self._has_spread:
            logarithms = np.abs(point * (self._is_logarithm & ~self._is_leading))
            # Differences need a spread of some thousands of roundings.
            most_rounding = 1e-7 * n if self._problem.response.is_differenced else n
            verdicts[(rounding > most_rounding) | (logarithms.max(axis=1) > 2 * AT_LIMIT)] = EXACT
        return Ruling(verdicts, rounding, may_be_separated)
