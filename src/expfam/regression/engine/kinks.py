"""The maximum of a likelihood that has a kink in each row, as a Laplace's has.

It lies where some rows are at their kinks, so Newton's method cannot find it. But that can find the
maximum of a smoothed likelihood, and follow it as the smoothing narrows.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from expfam._types import Bools, Floats
from expfam.fitting.smooth.newton import Summit, climb
from expfam.regression.design.rows import Targets
from expfam.regression.design.sheets import Sheet
from expfam.regression.engine.ascent import Ascent
from expfam.regression.engine.passes import Passes
from expfam.regression.engine.problem import Problem
from expfam.regression.engine.sums import WEIGHT, Sums, predictors_in, score_products
from expfam.regression.engine.verdicts import EXACT, LEVEL, SEPARATED
from expfam.regression.responses.base import Response
from expfam.regression.responses.smoothed import Smoothed

# A *width* is the standard error of the first predictor from one row.
SCANNED_ROWS, SCAN = 6, np.linspace(-8, 8, 2049)  # in widths
DEEPEST = 10  # nats below a row's peak, to which it is scanned
SHARP, LEAST_BEND = 20, 1e-6  # a kink's bend over those on either side, and in nats
ZOOM = 512  # of the second scan
FINEST = 1e-6  # spacing, in widths. The maximum is then missed by about so many nats a coefficient.
NARROWING = 4
DAMPING = 0.1  # of all the rows together, in the curvatures of one that is at its kink


def scores_at(problem: Problem, point: Floats, active: Bools) -> Sums:
    """One pass. At a kink the products of the scores stand in for the information."""
    tabulate = partial(score_products, problem.response, problem.moving)
    return problem.tabulated(tabulate, point, active)


def _widths(scores: Sums) -> Floats:
    widths: Floats = np.sqrt(scores.totals[:, WEIGHT] / scores.curvatures[:, 0])
    return widths


def _bends(response: Response, targets: Targets, eta: Floats, moves: Floats) -> Floats:
    """The second differences of each row's likelihood, over its own line of even moves."""
    repeated = np.repeat(np.arange(len(moves)), moves.shape[1])
    moved = eta[:, repeated]
    moved[0] += moves.ravel()
    values = response.log_densities(targets.take(repeated), moved).reshape(moves.shape)
    # Far from the peak a formula may lose its digits, and no row would rest there.
    values[~(values > np.fmax.reduce(values, axis=1, keepdims=True) - DEEPEST)] = np.nan
    return np.abs(np.diff(values, 2, prepend=np.nan, append=np.nan))


def _has_kink(problem: Problem, point: Floats, widths: Floats, sheet: Sheet) -> bool:
    """A kink stands out from the bends beside it, and shrinks in proportion to the steps."""
    rows = np.flatnonzero(np.isfinite(widths[sheet.row_groups()]))
    rows = rows[:: len(rows) // SCANNED_ROWS + 1]
    if not len(rows):
        return False
    eta = predictors_in(sheet, point, problem.basis)[:, rows]
    bends_over = partial(_bends, problem.response, sheet.counted_targets().take(rows), eta)
    moves = np.outer(widths[sheet.row_groups()[rows]], SCAN)
    bends = bends_over(moves)
    beside = np.maximum(np.roll(bends, 3, axis=1), np.roll(bends, -3, axis=1))
    sharp = np.where(bends > SHARP * beside + LEAST_BEND, bends, 0)
    if not sharp.any():
        return False
    centres = np.take_along_axis(moves, sharp.argmax(axis=1)[:, None], axis=1)
    ratios = ZOOM * np.fmax.reduce(bends_over(centres + moves / ZOOM), axis=1) / sharp.max(axis=1)
    return bool(((ratios > 1 / 4) & (ratios < 4)).any())


def kinked_widths(problem: Problem, few: Passes, point: Floats, active: Bools) -> Floats | None:
    """The groups' widths, if a scan of a few rows along the first predictor finds a kink."""
    response = problem.response
    if not (response.is_differenced and problem.moving[0] and active.any()) or response.has_edges:
        return None
    widths = _widths(scores_at(replace(problem, passes=few), point, active))
    if not any(few.collect(partial(_has_kink, problem, point, widths))):
        return None
    return widths[np.isfinite(widths) & (widths > 0)]


def climb_over_kinks(
    problem: Problem, start: Floats, widths: Floats, active: Bools, max_iter: int
) -> tuple[Ascent, Summit, Sums]:
    """The first ascent, which finds any endless rise; the end of the last; and the scores there."""

    def ascent_at(spacing: float, is_rough: bool) -> Ascent:
        n_rows, nats = int(problem.passes.counts.max()), 0.01 * spacing / widths.max()
        # Damping would hide a likelihood that rises for ever.
        response = Smoothed(problem.response, spacing, DAMPING / n_rows if is_rough else 0)
        return Ascent(replace(problem, response=response), nats / n_rows, is_rough=is_rough)

    spacing = float(widths.max())
    first = ascent_at(spacing, is_rough=False)
    point, steps, verdicts = climb(first, start, active, max_iter)
    status, is_endless = verdicts, np.isin(verdicts, (SEPARATED, LEVEL))
    while spacing > FINEST * widths.min():
        spacing /= NARROWING
        ascent = ascent_at(spacing, is_rough=True)
        point, more, status = climb(ascent, point, active & ~is_endless, max_iter)
        steps += more
    scores = scores_at(problem, point, active)
    # With no residuals, the spread has followed the spacing down.
    status[_widths(scores) < 10 * spacing] = EXACT
    status[is_endless] = verdicts[is_endless]
    return first, Summit(point, steps, status), scores
