"""The information of the coefficients, whose last block is diagonal, and its inverse.

A factor of a thousand levels has such a block. It is eliminated, so it is never factored or stored
as a square. Every array has a first axis over the groups.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import AxisIndex, Bools, Floats, Ints

SINGULAR = 1e-14  # a pivot, as a share of its diagonal entry, that is all rounding


def product(matrices: Floats, vectors: Floats) -> Floats:
    """Each group's matrix times its vector."""
    result: Floats = (matrices @ vectors[..., None])[..., 0]
    return result


def dot(first: Floats, second: Floats | Bools) -> Floats:
    """Along the last axis."""
    result: Floats = np.vecdot(first, second)
    return result


class Information(NamedTuple):
    """A symmetric matrix: its first few columns, and the diagonal of the rest."""

    matrix: Floats  # (groups, size, narrow)
    diagonal: Floats  # (groups, size - narrow)

    @property
    def n_narrow(self) -> int:
        """The columns that it holds whole."""
        return int(self.matrix.shape[-1])

    @property
    def corner(self) -> Floats:
        """The square block of those."""
        return self.matrix[..., : self.n_narrow, :]

    @property
    def cross(self) -> Floats:
        """The block below it."""
        return self.matrix[..., self.n_narrow :, :]

    def take(self, groups: AxisIndex) -> Information:
        """Some of the groups."""
        return Information(self.matrix[groups], self.diagonal[groups])

    def whole_diagonal(self) -> Floats:
        """Of every coefficient."""
        narrow = self.corner.diagonal(0, -2, -1)
        return np.concatenate([narrow, self.diagonal], -1) if self.diagonal.shape[-1] else narrow

    def times(self, vectors: Floats) -> Floats:
        """One for each group."""
        narrow, wide = vectors[..., : self.n_narrow], vectors[..., self.n_narrow :]
        result = product(self.matrix, narrow)
        if wide.shape[-1]:
            result[..., : self.n_narrow] += product(self.cross.mT, wide)
            result[..., self.n_narrow :] += self.diagonal * wide
        return result

    def plus_diagonal(self, added: Floats) -> Information:
        """With these added to the whole diagonal."""
        matrix, places = self.matrix.copy(), np.arange(self.n_narrow)
        matrix[..., places, places] += added[..., : self.n_narrow]
        return Information(matrix, self.diagonal + added[..., self.n_narrow :])

    def restricted(self, moves: Bools) -> Information:
        """With the coefficients that do not move cut off from the others, and given a 1."""
        if moves.all():
            return self
        both = moves[..., :, None] & moves[..., None, : self.n_narrow]
        diagonal = np.where(moves[..., self.n_narrow :], self.diagonal, 0)
        return Information(np.where(both, self.matrix, 0), diagonal).plus_diagonal(
            (~moves).astype(np.float64)
        )

    def eliminated(self) -> tuple[Floats, Floats]:
        """The corner once the diagonal block is eliminated, and the ratios that do it."""
        if not self.diagonal.shape[-1]:
            return self.corner, self.cross
        ratios = self.cross / self.diagonal[..., None]
        return self.corner - self.cross.mT @ ratios, ratios

    def inverse(self) -> Inverse:
        """It holds NaN where this is not positive definite."""
        reduced, ratios = self.eliminated()
        scales = self.corner.diagonal(0, 1, 2).copy()
        root, pivot = kernels.inverse_roots(np.ascontiguousarray(reduced), scales)
        if self.diagonal.shape[-1]:
            pivot[~(self.diagonal > 0).all(axis=1)] = 0
        return Inverse(root, ratios, self.diagonal, pivot)

    def repaired(self, owners: Ints, floors: Floats, least: float) -> Information:
        """A positive-definite matrix like it, for a step that goes uphill.

        The predictors, which `owners` tells apart, are cut off from each other. Then each curvature
        is made positive, and at least `least` in units of the diagonal or of its `floors`.
        """
        narrow = self.n_narrow
        matrix = np.where(owners[:, None] == owners[:narrow], self.matrix, 0)
        scales = np.maximum(np.abs(self.whole_diagonal()), floors)
        scales = np.where(scales > 0, scales, 1)
        apart = Information(matrix, scales[:, narrow:])
        reduced, _ = apart.eliminated()
        roots = np.sqrt(scales[:, :narrow])
        units = roots[:, :, None] * roots[:, None, :]
        sizes, axes = np.linalg.eigh(np.nan_to_num(reduced / units, posinf=0, neginf=0))
        sizes = np.maximum(np.abs(sizes), least)
        matrix[:, :narrow] += (axes * sizes[:, None, :]) @ axes.mT * units - reduced
        return apart


class Inverse(NamedTuple):
    """That of an `Information`."""

    root: Floats  # W, where W'W inverts what is left of the corner
    ratios: Floats
    diagonal: Floats
    pivot: Floats  # the least, as a share of its diagonal entry; 0 where there is no inverse

    def take(self, groups: AxisIndex) -> Inverse:
        """Some of the groups."""
        return Inverse(*(part[groups] for part in self))

    def solve(self, vectors: Floats) -> Floats:
        """One for each group; or several, if there is one group."""
        n_narrow = self.root.shape[-1]
        narrow, wide = vectors[..., :n_narrow], vectors[..., n_narrow:]
        if not wide.shape[-1]:
            return product(self.root.mT, product(self.root, narrow))
        narrow = product(self.root.mT, product(self.root, narrow - product(self.ratios.mT, wide)))
        return np.concatenate([narrow, wide / self.diagonal - product(self.ratios, narrow)], -1)

    def narrow_root(self) -> Floats:
        """R, such that the inverse is RR' plus the inverse of the diagonal block."""
        return np.concatenate([self.root.mT, -self.ratios @ self.root.mT], axis=-2)
