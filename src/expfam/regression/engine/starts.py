"""Where the search begins: least squares for the slopes, and the family's guess for the rest."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from expfam._types import Bools, Floats
from expfam.regression.design.sheets import Sheet
from expfam.regression.engine.conditioning import unit_table
from expfam.regression.engine.passes import Passes
from expfam.regression.engine.problem import Problem
from expfam.regression.engine.sums import Depth, Sums, predictors_in
from expfam.regression.responses.base import Sample

GUESSED_ROWS = 2**10  # of all the groups together
FEWEST_GUESSED = 64  # of each
LEAST_RESIDUAL = 1e-4  # of its target, which stands in for one that is all rounding
RETREATS = 12  # towards a wider and plainer member, where the rows are impossible under the guess


def centres_in(passes: Passes) -> Floats:
    """A typical row of each group's dense columns, from the sheet that has most of its rows."""
    found = passes.collect(lambda sheet: (sheet.places, sheet.counts, sheet.centres()))
    centres = np.zeros((len(passes.counts), found[0][2].shape[1]))
    most = np.zeros(len(passes.counts), np.intp)
    for places, counts, own in found:
        has_more = counts > most[places]
        centres[places[has_more]], most[places[has_more]] = own[has_more], counts[has_more]
    return centres


def guessed_rows(n_groups: int) -> int:
    """How many of each group's rows the family's own guess is taken from."""
    return max(GUESSED_ROWS // n_groups, FEWEST_GUESSED)


class Guesser:
    """First points for a problem."""

    def __init__(self, problem: Problem, sample: Passes, active: Bools) -> None:
        self._active, self._response = active, problem.response
        self.few = sample.thinned(guessed_rows(len(active)))
        self._is_linearised = problem.response.linearised(np.ones(1)) is not None
        self._levels = np.zeros((len(active), problem.response.n_predictors))
        if not self._is_linearised:
            self._levels = self._guess(problem, None)

    def _guess(self, problem: Problem, point: Floats | None) -> Floats:
        """Constant predictors for the targets, or for their residuals at `point`."""
        response = self._response

        def of_sheet(sheet: Sheet) -> Floats:
            targets = sheet.counted_targets()
            values = targets.typical
            if point is not None and (linearised := response.linearised(values)) is not None:
                residuals = linearised - predictors_in(sheet, point, problem.basis)[0]
                # Where the columns leave nothing, a guess at the spread would make rows impossible.
                least = LEAST_RESIDUAL * (np.abs(linearised) + (linearised == 0))
                signs = np.resize([1, -1, -2, 2, 0], len(values))
                is_nothing = np.abs(residuals) < 1e-9 * least
                values = response.from_residuals(np.where(is_nothing, signs * least, residuals))
            trials = np.ones(len(values)) if targets.trials is None else targets.trials
            return np.array([values, trials, sheet.counted_weights(), sheet.row_groups()])

        values, trials, weights, groups = np.hstack(self.few.collect(of_sheet))
        weights = np.where(np.isfinite(values), weights, 0)
        sample = Sample(values, trials, weights, groups.astype(np.int32), len(self._active))
        return response.guess(sample)

    def least_squares(self, problem: Problem, is_offset_ignored: bool = False) -> Sums:
        """One pass, for a step from the held coefficients to the predictors that are wanted."""
        response, levels = self._response, self._levels

        def tabulate(sheet: Sheet, eta: Floats) -> Floats:
            wanted = np.repeat(levels[sheet.places].T, sheet.counts, axis=1)
            typical = sheet.targets.typical[sheet.counted].astype(np.float64, copy=False)
            if (linearised := response.linearised(typical)) is not None:
                wanted[0] = linearised
            if is_offset_ignored and sheet.offset is not None:
                wanted[0] += sheet.offset[sheet.counted]
            return unit_table(eta, wanted)

        origin = problem.framed(problem.held)
        return problem.tabulated(tabulate, origin, self._active, Depth.WITH_SQUARES)

    def first_point(self, problem: Problem, sums: Sums, ridge: Floats | float = 0) -> Floats:
        """From the pass of `least_squares`."""
        arrangement = problem.arrangement
        # Slopes that a penalty holds back begin at 0, where there may be more of them than rows.
        moves = problem.moves & (problem.l1 + problem.l2 == 0)
        information = sums.information.plus_diagonal(np.zeros(arrangement.size) + ridge)
        step = information.restricted(moves).inverse().solve(np.where(moves, sums.gradient, 0))
        point = problem.framed(problem.held) + np.nan_to_num(step, posinf=0, neginf=0)
        if self._is_linearised:
            intercepts = arrangement.intercepts
            point[:, intercepts] += self._guess(problem, point) * problem.moves[intercepts]
        return point

    def retreats(self, problem: Problem, point: Floats) -> Iterator[Floats]:
        """Other points, each safer than the last."""
        if not self._is_linearised:
            yield (point := self.first_point(problem, self.least_squares(problem, True)))
        intercepts = problem.arrangement.intercepts
        for _ in range(RETREATS):
            point, before = point.copy(), point[:, intercepts]
            point[:, intercepts] = np.where(
                problem.moves[intercepts], self._response.safer(before), before
            )
            yield point
