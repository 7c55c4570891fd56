"""A likelihood with its kinks in the first predictor rounded off."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from expfam._types import Bools, Floats
from expfam.regression.design.rows import Targets
from expfam.regression.responses.base import (
    SLOPES,
    VALUE,
    Response,
    Sample,
    information_line,
    new_table,
)

# The weights of the four nearest points of a grid, as polynomials in the place between two.
B_SPLINE = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6


class Smoothed(Response):
    """The cubic B-spline of another response's values on a grid of the first predictor.

    The grid stays still as the predictor moves, so the values and the derivatives belong to one
    smooth function. That is concave wherever the other is, and the same wherever it is straight.
    Each row's information also gets a share of what it would have at a kink, `damping`, which keeps
    a step within some spacings where too few rows are at theirs.
    """

    def __init__(self, inner: Response, spacing: float, damping: float) -> None:
        self._damping = damping
        self._inner, self._spacing, self.n_predictors = inner, spacing, inner.n_predictors

    def table(
        self, targets: Targets, eta: Floats, moving: Bools, is_expected: bool = False
    ) -> Floats:
        size, spacing = self.n_predictors, self._spacing
        cells, within = np.divmod(eta[0] / spacing, 1)
        others = moving & (np.arange(size) > 0)
        table, on_grid = new_table(size, len(cells)), eta.copy()
        powers = np.vander(within, 4, increasing=True).T
        weights = B_SPLINE @ powers
        slopes = B_SPLINE[:, 1:] * [1, 2, 3] @ powers[:3] / spacing
        bends = B_SPLINE[:, 2:] * [2, 6] @ powers[:2] / spacing**2
        for offset, weight, slope, bend in zip(range(-1, 3), weights, slopes, bends, strict=True):
            on_grid[0] = (cells + offset) * spacing
            own = self._inner.table(targets, on_grid, others)
            table += weight * own
            table[SLOPES] += slope * own[VALUE]
            table[information_line(size, 0, 0)] -= bend * own[VALUE]
            for k in range(1, size):
                table[information_line(size, k, 0)] -= slope * own[SLOPES + k]
        table[information_line(size, 0, 0)] += self._damping * np.abs(table[SLOPES]) / spacing
        return table

    def guess(self, sample: Sample) -> Floats:
        return self._inner.guess(sample)

    def harmless_moves(self, targets: Targets) -> Iterator[Floats]:
        return self._inner.harmless_moves(targets)
