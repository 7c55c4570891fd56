"""A basis in which the columns are far from collinear, or the proof that there is none.

Products of columns have the square of their condition number. So the dense columns are whitened by
the Cholesky factor of their products, and those are taken again. A few rounds give the digits of a
QR decomposition, with no copy of the design.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Floats
from expfam.regression.design.sheets import Sheet
from expfam.regression.engine.information import Information, product
from expfam.regression.engine.problem import Problem
from expfam.regression.engine.sums import Basis, Depth, Sums
from expfam.regression.responses.base import SLOPES, information_line, new_table

EPSILON = float(np.finfo(np.float64).eps)
COMFORTABLE = 1e-4  # a pivot that leaves the standard errors twelve digits
COLLINEAR = 1e-11  # one that, after whitening, only the factors can have caused
SHIFT = 1e-13  # times the columns, which lets the factor exist where rounding has lost it
ROUNDS = 5
NOISE = 8  # roundings of its parts, within which a combination of columns is nothing


def unit_table(eta: Floats, wanted: Floats | None = None) -> Floats:
    """The derivatives of minus half the squared distance of the predictors from those wanted."""
    size, n_rows = eta.shape
    table = new_table(size, n_rows)
    for k in range(size):
        table[information_line(size, k, k)] = 1
    if wanted is not None:
        table[SLOPES : SLOPES + size] = wanted - eta
    return table


def _unit_table(sheet: Sheet, eta: Floats) -> Floats:
    return unit_table(eta)


def products_of(problem: Problem, active: Bools) -> Sums:
    """One pass: the weighted products of each predictor's columns."""
    return problem.tabulated(_unit_table, np.zeros(problem.held.shape), active, Depth.WITH_SQUARES)


def pivots_of(problem: Problem, products: Sums) -> Floats:
    """The least of each group's free columns: the share of one that the others cannot explain."""
    return products.information.restricted(problem.moves).inverse().pivot


def whitened(problem: Problem, products: Sums, active: Bools) -> tuple[Problem, Sums, Floats]:
    """The problem in a better basis, and its products there.

    Also gives, for each group, a combination of the columns that is 0; or NaN if there is none.
    """
    size = problem.arrangement.n_dense
    moves, identity = problem.moves[:size], np.eye(size)
    matrices = np.tile(identity, (len(active), 1, 1))
    nothing = np.full(problem.held.shape, np.nan)
    means = _mean_squares(products, size)
    raw_sizes = np.sqrt(means + problem.basis.centres**2)
    for _ in range(ROUNDS):
        # A column that has all but vanished is made of the rounding of its parts.
        noise = NOISE * EPSILON * product(np.abs(problem.frames).mT, raw_sizes)
        is_noise = active[:, None] & moves & (np.sqrt(means) <= noise)
        for group in np.flatnonzero(is_noise.any(axis=1)):
            nothing[group] = 0
            nothing[group, :size] = (
                problem.frames[group, :, is_noise[group].argmax()] * raw_sizes[group]
            )
            nothing[group, is_noise[group].argmax()] += not nothing[group].any()
        active = active & ~is_noise.any(axis=1)
        corner = products.information.restricted(problem.moves).corner[:, :size, :size]
        scales = np.ascontiguousarray(np.diagonal(corner, axis1=1, axis2=2))
        shifted = corner + SHIFT * size * scales[:, None, :] * identity
        roots, pivots = kernels.inverse_roots(shifted, scales)
        is_improved = active & (pivots > 0) & (pivots < 0.5)
        if not is_improved.any():
            break
        # With a diagonal of ones, a coefficient that has a column to itself keeps its meaning.
        roots = roots[is_improved] / np.diagonal(roots[is_improved], axis1=1, axis2=2)[..., None]
        matrices[is_improved] = matrices[is_improved] @ roots.mT
        problem = replace(problem, basis=Basis(problem.basis.centres, matrices.copy()))
        products.table[is_improved] = products_of(problem, is_improved).table[is_improved]
        products = Sums(problem.arrangement, products.table)
        means = _mean_squares(products, size)
    information = products.information.restricted(problem.moves)
    for group in np.flatnonzero(active & ~(information.inverse().pivot > COLLINEAR)):
        combination = null_direction(information.take(slice(group, group + 1)))
        sizes = np.sqrt(information.whole_diagonal()[group] / products.totals[group, 0])
        combination[:size] = problem.frames[group] @ combination[:size]
        sizes[:size] = raw_sizes[group]
        nothing[group] = combination * np.where(sizes > 0, sizes, 1)
    return problem, products, nothing


def _mean_squares(products: Sums, size: int) -> Floats:
    return products.information.whole_diagonal()[:, :size] / products.totals[:, :1]


def null_direction(information: Information) -> Floats:
    """For one group, the coefficients along which it is least."""
    diagonal = information.whole_diagonal()[0]
    if not (diagonal > 0).all():
        return np.where(diagonal > 0, 0.0, 1.0)
    reduced, ratios = information.eliminated()
    roots = np.sqrt(diagonal[: information.n_narrow])
    scaled = np.nan_to_num(reduced[0] / roots / roots[:, None])
    narrow = np.linalg.eigh(scaled)[1][:, 0] / roots
    return np.concatenate([narrow, -ratios[0] @ narrow])
