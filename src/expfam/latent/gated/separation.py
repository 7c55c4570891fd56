"""Coefficients of a gate that have no finite estimate, whatever the units of their columns.

Where the columns rule a component out in some rows, EM drives its weight there towards 0 and stops
only for want of gain. The weights that are left then do not settle every coefficient.
"""

from __future__ import annotations

import numpy as np

from expfam._types import Bools, Floats
from expfam.data.block import Block
from expfam.latent.gated.design import design_of
from expfam.regression.regression import Regression

VANISHED = 0.01  # rows in all, that the weights which count as 0 would give their components
SETTLED = 1e-9  # of the information in a direction, that the other weights must have


def separated_parameters(
    gate: Regression, free: tuple[str, ...], sample: Block, n: float
) -> list[str]:
    """Those of the `free` ones, judged on a sample of rows whose weights in all would be `n`."""
    weights, row_weights = gate.predict_rows(sample.data), sample.row_weights()
    rows = np.flatnonzero(~np.isnan(weights[:, 0]) & (row_weights > 0))
    if not (free and len(rows)):
        return []
    shares = weights[rows] * (row_weights[rows] / row_weights[rows].sum())[:, None]
    ascending = np.sort(shares, axis=None)
    # Weights that sum to little, such as 1, do not make the rows few.
    least_left = ascending[np.searchsorted(ascending.cumsum(), VANISHED / max(n, len(rows)))]
    if (is_left := shares >= least_left).all():
        return []
    design = design_of(gate, sample.data)[:, rows]
    owners = np.array(["intercept"] + ["coef"] * (len(design) - 1))
    is_free = np.isin(owners, free)
    is_unsettled = _unsettled_columns(design[is_free], is_left)
    return [name for name in free if name in owners[is_free][is_unsettled]]


def _unsettled_columns(design: Floats, is_left: Bools) -> Bools:
    """Those whose coefficients can change, and leave the odds of the weights that are left."""
    lengths = np.abs(design).max(axis=1, keepdims=True)
    axes, sizes, orthonormal = np.linalg.svd(design / np.where(lengths, lengths, 1), False)
    is_spanned = sizes > 1e-13 * sizes.max(initial=0)
    to_columns, basis = axes[:, is_spanned] / sizes[is_spanned], orthonormal[is_spanned]
    # The information of a softmax whose weights are even among those that are left in each row.
    even = is_left / np.maximum(is_left.sum(axis=1, keepdims=True), 1)
    others = range(1, is_left.shape[1])
    information = np.block(
        [[basis * (even[:, j] * ((j == m) - even[:, m])) @ basis.T for m in others] for j in others]
    )
    amounts, directions = np.linalg.eigh(information)
    unsettled = directions[:, amounts < SETTLED]
    moves = np.abs(to_columns @ unsettled.reshape(len(others), len(basis), unsettled.shape[1]))
    is_moved: Bools = (moves > 1e-6 * moves.max(axis=(0, 1), initial=0)).any(axis=(0, 2))
    return is_moved
