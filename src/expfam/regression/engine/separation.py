"""The proof that a likelihood has no maximum: a direction that harms no row, and helps some.

Newton's step is nearly such a direction when there is one. The rows that it harms are held still,
by taking from it whatever moves them, and what is left is tried on every row again. Each round
holds more rows, so soon either nothing is left or no row is harmed.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from expfam._types import Bools, Floats
from expfam.regression.design.sheets import Sheet
from expfam.regression.engine.problem import Problem
from expfam.regression.engine.sums import (
    DEVIANCE,
    VALUE,
    Basis,
    Depth,
    Sums,
    predictors_in,
    tabulated_sums,
)
from expfam.regression.responses import base
from expfam.regression.responses.base import Response, information_line, new_table

ROUNDS = 8
STILL = 1e-10  # of the sum of the sizes of its terms, within which a row has not moved
NEGLIGIBLE = 1e-9  # of the largest term of a direction, below which another is rounding
RIDGE = 1e-11  # of the diagonal; whatever the held rows resist less than this is left in


def _judged(
    response: Response, direction: Floats, basis: Basis, sheet: Sheet, move: Floats
) -> Floats:
    """A table that counts the rows harmed and helped, and has the products of those harmed."""
    size = len(move)
    sizes = predictors_in(sheet, np.abs(direction), basis, of_magnitudes=True)
    table = new_table(size, sheet.count)
    for harmless in response.harmless_moves(sheet.counted_targets()):
        gain = (harmless * move).sum(axis=0)
        rounding = STILL * (np.abs(harmless) * sizes).sum(axis=0)
        is_harmed = gain < -rounding
        table[base.VALUE] += is_harmed
        table[base.DEVIANCE] += gain > 1e3 * rounding
        if is_harmed.any():
            for m, k in combinations_with_replacement(range(size), 2):
                table[information_line(size, k, m)] += is_harmed * harmless[k] * harmless[m]
    return table


def _tried(response: Response, direction: Floats, basis: Basis, sheet: Sheet) -> Floats:
    bare = replace(sheet, offset=None, weights=None)
    tabulate = partial(_judged, response, direction, basis)
    return tabulated_sums(bare, direction, basis, tabulate, Depth.WITH_INFORMATION)


def separating_directions(problem: Problem, steps: Floats, sizes: Floats, active: Bools) -> Floats:
    """For each active group, a direction near its step along which the likelihood rises for ever.

    It is 0 where none was found. `sizes` are those of the columns.
    """
    # Only the predictors of the target's place can be judged by the order of its values.
    is_judged, response = problem.layout.are_leading[problem.arrangement.order], problem.response
    moves = problem.moves & is_judged & (problem.l1 + problem.l2 == 0)
    direction, proved = np.where(moves, steps, 0), np.zeros(steps.shape)
    first_size = np.abs(direction * sizes).max(axis=1)
    held: Floats | float = 0.0
    for _ in range(ROUNDS):
        terms = np.abs(direction * sizes)
        largest = terms.max(axis=1)
        direction = np.where(terms > NEGLIGIBLE * largest[:, None], direction, 0)
        active = active & (largest > 1e-4 * first_size)
        if not active.any():
            break
        found = problem.passes.sums(partial(_tried, response, direction, problem.basis), active)
        is_harmless = found[:, VALUE] == 0
        is_proof = active & is_harmless & (found[:, DEVIANCE] > 0)
        proved[is_proof], active = direction[is_proof], active & ~is_harmless
        if not active.any():
            break
        held = held + found
        products = Sums(problem.arrangement, held).information.restricted(moves)
        diagonal = products.whole_diagonal()
        ridge = RIDGE * np.where(diagonal > 0, diagonal, 1)
        inverse = products.plus_diagonal(ridge).inverse()
        for _ in range(3):
            direction = np.nan_to_num(inverse.solve(ridge * direction))
    return proved
