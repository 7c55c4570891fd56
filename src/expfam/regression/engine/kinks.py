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
from expfam.regression.design.sheets import Sheet
from expfam.regression.engine.ascent import Ascent
from expfam.regression.engine.passes import Passes
from expfam.regression.engine.problem import Problem
from expfam.regression.engine.sums import WEIGHT, Sums, predictors_in, score_products
from expfam.regression.engine.verdicts import EXACT, SEPARATED
from expfam.regression.responses.smoothed import Smoothed

# A *width* is the standard error of the first predictor from one row.
SCANNED_ROWS, SCAN = 6, np.linspace(-8, 8, 2049)  # in widths
SHARP = 20  # times the bend on either side, at which one is a kink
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


def _has_kink(problem: Problem, point: Floats, widths: Floats, sheet: Sheet) -> bool:
    rows = np.flatnonzero(np.isfinite(widths[sheet.row_groups()]))
    rows = rows[:: len(rows) // SCANNED_ROWS + 1]
    if not len(rows):
        return False
    repeated = np.repeat(rows, len(SCAN))
    eta = predictors_in(sheet, point, problem.basis)[:, repeated]
    eta[0] += np.outer(widths[sheet.row_groups()[rows]], SCAN).ravel()
    values = problem.response.log_densities(sheet.counted_targets().take(repeated), eta)
    values = values.reshape(len(rows), len(SCAN))
    bends = np.abs(np.diff(values, 2))
    beside = np.maximum(bends[:, :-6], bends[:, 6:])
    rounding = 1e-6 * (1 + np.abs(values[:, 4:-4]))
    return bool((bends[:, 3:-3] > SHARP * beside + rounding).any())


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
    """The first ascent, which looks for separation; the end of the last; and the scores there."""

    def ascent_at(spacing: float, is_rough: bool) -> Ascent:
        n_rows, nats = int(problem.passes.counts.max()), 0.01 * spacing / widths.max()
        # Damping would hide a likelihood that rises for ever.
        response = Smoothed(problem.response, spacing, DAMPING / n_rows if is_rough else 0)
        return Ascent(replace(problem, response=response), nats / n_rows, is_rough=is_rough)

    spacing = float(widths.max())
    first = ascent_at(spacing, is_rough=False)
    point, steps, status = climb(first, start, active, max_iter)
    is_separated = status == SEPARATED
    while spacing > FINEST * widths.min():
        spacing /= NARROWING
        ascent = ascent_at(spacing, is_rough=True)
        point, more, status = climb(ascent, point, active & ~is_separated, max_iter)
        steps += more
    scores = scores_at(problem, point, active)
    # With no residuals, the spread has followed the spacing down.
    status[_widths(scores) < 10 * spacing] = EXACT
    status[is_separated] = SEPARATED
    return first, Summit(point, steps, status), scores
