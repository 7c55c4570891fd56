"""The step under an l1 penalty: the maximum of Newton's quadratic less that penalty."""

from __future__ import annotations

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Floats
from expfam.regression.engine.information import SINGULAR, Information

SWEEPS = 20  # of coordinate ascent, between two exact solves
MOST_ROUNDS = 200
SLACK = 1e-9  # by which the slope of a coefficient at 0 may pass its penalty


def _on_support(
    information: Information, slope: Floats, point: Floats, l1: Floats, moves: Bools
) -> Floats | None:
    """The exact step, if the coefficients that are 0 stay so and the others keep their signs."""
    support = moves & ((point != 0) | (l1 == 0))
    inverse = information.restricted(support).inverse()
    if not inverse.pivot[0] > SINGULAR:
        return None
    step: Floats = inverse.solve(np.where(support, slope - l1 * np.sign(point), 0)[None])[0]
    return step


def lasso_step(
    information: Information,
    convex: Information,
    slope: Floats,
    point: Floats,
    l1: Floats,
    moves: Bools,
) -> Floats:
    """For one group. `convex` is positive definite, and stands in where the information is not.

    Coordinate ascent finds which coefficients are 0, and one solve then gives the others exactly.
    """
    matrix = np.ascontiguousarray(convex.matrix[0])
    diagonal = np.ascontiguousarray(convex.diagonal[0])
    best, left = point.copy(), slope.copy()
    for _ in range(MOST_ROUNDS):
        if not kernels.lasso_sweeps(matrix, diagonal, l1, best, left, SWEEPS) > 0:
            break
        if (step := _on_support(convex, left, best, l1, moves)) is None:
            continue
        # As far as the first coefficient that would change its sign, which stops at 0.
        crosses = (l1 > 0) & (best * (best + step) < 0)
        shares = np.where(crosses, -best / step, 1)
        step *= shares.min()
        step[crosses & (shares == shares.min())] = -best[crosses & (shares == shares.min())]
        best, left = best + step, left - convex.times(step[None])[0]
        if not crosses.any() and np.all(np.abs(left[best == 0]) <= l1[best == 0] * (1 + SLACK)):
            break
    if convex is not information:
        left = slope - information.times((best - point)[None])[0]
        step = _on_support(information, left, best, l1, moves)
        if step is not None and not ((l1 > 0) & (best * (best + step) < 0)).any():
            change = best + step - point
            if slope @ change > l1 @ (np.abs(best + step) - np.abs(point)):
                return change
    return best - point
