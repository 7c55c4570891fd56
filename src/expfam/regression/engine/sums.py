"""One pass over a sheet: the log-likelihood of each group, its gradient and its information."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Floats
from expfam.data.limits import require_memory
from expfam.regression.design.layout import Arrangement
from expfam.regression.design.sheets import Sheet
from expfam.regression.engine.information import Information
from expfam.regression.responses.base import SLOPES, Law, Response, information_line, new_table

Depth = kernels.Depth
# The totals that a group's sums begin with. SIZE is that of the terms of VALUE, for its rounding.
WEIGHT, VALUE, DEVIANCE, PEARSON, SIZE, TARGET, N_TOTALS = range(7)
TABLE_CELLS = 2**17  # of the derivatives that NumPy works on at a time

Tabulate = Callable[[Sheet, Floats], Floats]  # the table of some rows, from their predictors


class Basis(NamedTuple):
    """Each group's dense columns are taken less their centres, and then times its matrix."""

    centres: Floats  # (groups, dense)
    matrices: Floats | None = None  # upper triangular, and they mix no two predictors

    @classmethod
    def of_frame(cls, frame: Floats, arrangement: Arrangement) -> Basis:
        """That of one group whose `frames` give this. The centres show in the intercepts' rows."""
        intercepts, matrix = arrangement.intercepts, frame.copy()
        matrix[intercepts] = np.eye(len(frame))[intercepts]
        centres_times_matrix = (matrix - frame)[intercepts].sum(axis=0)
        return cls(np.linalg.solve(matrix.T, centres_times_matrix)[None], matrix[None])

    def of_sheet(self, sheet: Sheet) -> Basis:
        """For its groups."""
        matrices = None if self.matrices is None else self.matrices[sheet.places]
        return Basis(self.centres[sheet.places], matrices)

    def frames(self, arrangement: Arrangement) -> Floats:
        """The matrices that take coefficients in this basis to those of the columns themselves."""
        n_groups, size = self.centres.shape
        frames = np.zeros((n_groups, size, size))
        places = np.arange(size)
        frames[:, arrangement.intercepts[arrangement.owners[:size]], places] = -self.centres
        frames[:, places, places] = 1
        return frames if self.matrices is None else frames @ self.matrices


class Sums:
    """A row for each group, as the kernel `design_sums` lays it out."""

    def __init__(self, arrangement: Arrangement, table: Floats) -> None:
        self.table, self._size, self._narrow = table, arrangement.size, arrangement.n_narrow
        self.totals = table[:, :N_TOTALS]
        self.gradient = table[:, N_TOTALS : N_TOTALS + self._size]
        self.squares = table[:, N_TOTALS + self._size : N_TOTALS + 2 * self._size]

    @cached_property
    def information(self) -> Information:
        """With the upper triangle of its corner filled in."""
        size, narrow = self._size, self._narrow
        first, second = N_TOTALS + 2 * size, N_TOTALS + 3 * size - narrow
        matrix = self.table[:, second:].reshape(-1, size, narrow).copy()
        corner = matrix[:, :narrow]
        corner[...] = np.where(_lower_triangle(narrow), corner, corner.mT)
        return Information(matrix, self.table[:, first:second])

    @cached_property
    def curvatures(self) -> Floats:
        """The diagonal of the information."""
        return self.information.whole_diagonal()


@cache
def _lower_triangle(size: int) -> Bools:
    return np.tri(size, dtype=bool)


def width_of_sums(arrangement: Arrangement) -> int:
    """The numbers in one group's."""
    size, narrow = arrangement.size, arrangement.n_narrow
    return N_TOTALS + 3 * size - narrow + size * narrow


def require_room(arrangement: Arrangement, n_groups: int, max_memory: float) -> None:
    """Raise TooLargeError unless there is memory for the copies of the sums that a step makes."""
    groups = f" in {n_groups} groups" if n_groups > 1 else ""
    require_memory(
        8 * 8 * n_groups * width_of_sums(arrangement),
        max_memory,
        f"The information of {arrangement.size} coefficients{groups}",
        "Only the factor with the most levels is cheap. Merge rare levels of the others, use "
        "fewer columns or groups, or raise max_memory=.",
    )


def predictors_in(sheet: Sheet, point: Floats, basis: Basis, of_magnitudes: bool = False) -> Floats:
    """A line for each predictor, over the rows that count."""
    own = basis.of_sheet(sheet)
    return kernels.linear_predictors(sheet.for_kernels, point[sheet.places], *own, of_magnitudes)


def _summed(
    sheet: Sheet, point: Floats, basis: Basis, law: Law | None, given: Floats | None, depth: Depth
) -> Floats:
    centres, matrices = basis.of_sheet(sheet)
    return kernels.design_sums(
        sheet.for_kernels,
        point[sheet.places],
        centres,
        matrices,
        sheet.targets[:4],
        sheet.weights,
        law,
        given,
        sheet.arrangement.n_narrow,
        depth,
    )


def tabulated_sums(
    sheet: Sheet, point: Floats, basis: Basis, tabulate: Tabulate, depth: Depth
) -> Floats:
    """A row for each of the sheet's groups, from derivatives that NumPy works out."""
    n_predictors = len(sheet.arrangement.intercepts)
    n_lines = len(new_table(n_predictors, 0))
    # A piece pays for the whole of its groups' sums, so wide ones need long pieces.
    most = max(TABLE_CELLS, width_of_sums(sheet.arrangement)) // n_lines + 1
    if sheet.count <= most:
        table = new_table(n_predictors, 0)
        if sheet.count:
            table = tabulate(sheet, predictors_in(sheet, point, basis))
        return _summed(sheet, point, basis, None, table, depth)
    total, first = None, 0
    for piece in sheet.pieces(most):
        table = tabulate(piece, predictors_in(piece, point, basis))
        sums = _summed(piece, point, basis, None, table, depth)
        if total is None:
            total = np.zeros((len(sheet.places), sums.shape[1]))
        start = int(np.searchsorted(sheet.edges, first, "right")) - 1
        total[start : start + len(sums)] += sums
        first += piece.count
    assert total is not None
    return total


def score_products(response: Response, moving: Bools, sheet: Sheet, eta: Floats) -> Floats:
    """The table of derivatives, with the products of the slopes in place of the information."""
    table, size = response.table(sheet.counted_targets(), eta, moving), len(eta)
    for m, k in combinations_with_replacement(range(size), 2):
        table[information_line(size, k, m)] = table[SLOPES + k] * table[SLOPES + m]
    return table


def likelihood_sums(
    response: Response,
    point: Floats,
    basis: Basis,
    moving: Bools,
    sheet: Sheet,
    depth: Depth = Depth.WITH_INFORMATION,
    is_expected: bool = False,
) -> Floats:
    """A row for each of the sheet's groups. Only the `moving` predictors need their derivatives."""
    if (law := response.law(is_expected)) is not None:
        return _summed(sheet, point, basis, law, None, depth)

    def tabulate(rows: Sheet, eta: Floats) -> Floats:
        return response.table(rows.counted_targets(), eta, moving, is_expected)

    return tabulated_sums(sheet, point, basis, tabulate, depth)
