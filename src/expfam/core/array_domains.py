"""The ranges of parameters that are vectors or matrices."""

from __future__ import annotations

from math import prod

import numpy as np
from scipy import linalg, special

from expfam._types import Bools, Floats, Shape
from expfam.core.domains import Domain, Positive, Probability
from expfam.data.blas import blas_for

# How far a given probability vector, direction or covariance may be from exact: float32 rounding.
ROUNDING = 1e-6


class RealVector(Domain):
    """A vector of finite numbers."""

    ndim = 1
    text = "a vector of finite numbers"

    def contains(self, value: Floats) -> Bools:
        inside: Bools = np.all(np.isfinite(value), axis=-1)
        return inside

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        """The unit is a square matrix, or a number."""
        return origin + (steps @ np.transpose(unit) if np.ndim(unit) else steps * unit)

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        if not np.ndim(unit):
            return (value - origin) / unit
        scale = np.abs(unit).max(axis=1)  # so that the columns' units do not matter
        steps: Floats = np.linalg.solve(unit / scale[:, None], (value - origin) / scale)
        return steps


class RealMatrix(Domain):
    """A matrix of finite numbers."""

    ndim = 2
    text = "a matrix of finite numbers"

    def contains(self, value: Floats) -> Bools:
        inside: Bools = np.all(np.isfinite(value), axis=(-2, -1))
        return inside


class Concentrations(Positive):
    """The parameters of a Dirichlet."""

    ndim = 1

    def __init__(self) -> None:
        super().__init__()
        self.text = "a vector of two or more finite numbers above 0"

    def contains(self, value: Floats) -> Bools:
        inside: Bools = super().contains(value).all(axis=-1) & (value.shape[-1] > 1)
        return inside


class Simplex(Probability):
    """Probabilities that sum to 1 along the last axis."""

    def __init__(self, ndim: int = 1) -> None:
        super().__init__()
        self.ndim = ndim
        self.text = f"{'a vector' if ndim == 1 else 'rows'} of probabilities that sum to 1"

    def contains(self, value: Floats) -> Bools:
        rows = (value >= 0).all(axis=-1) & (np.abs(value.sum(axis=-1) - 1) <= ROUNDING)
        inside: Bools = rows.all(axis=tuple(range(1 - self.ndim, 0)))
        return inside

    def on_boundary(self, value: Floats) -> Bools:
        at_end: Bools = super().on_boundary(value) & (np.shape(value)[-1] > 1)
        return at_end

    def dimension(self, shape: Shape) -> int:
        return prod(shape[:-1]) * (shape[-1] - 1)

    def movable(self, origin: Floats) -> Bools:
        """The largest probability is the reference, against which the others move."""
        others: Bools = np.arange(origin.shape[-1]) != origin.argmax(-1, keepdims=True)
        return (origin > 0) & others

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        return special.softmax(np.log(origin) + steps, axis=-1)

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        log_ratios = np.log(value / origin)
        reference = origin.argmax(-1, keepdims=True)
        steps: Floats = log_ratios - np.take_along_axis(log_ratios, reference, -1)
        return steps

    def tidy(self, value: Floats) -> Floats:
        return _rescaled(value, value.sum(axis=-1, keepdims=True))


class UnitVector(Domain):
    """A direction on the sphere."""

    ndim = 1
    text = "a vector of length 1, with two or more entries"

    def contains(self, value: Floats) -> Bools:
        length = np.linalg.norm(value, axis=-1)
        inside: Bools = (np.abs(length - 1) <= ROUNDING) & (value.shape[-1] > 1)
        return inside

    def dimension(self, shape: Shape) -> int:
        return shape[0] - 1

    def interval(self, value: Floats, margin: Floats) -> tuple[Floats, Floats]:
        return np.maximum(value - margin, -1), np.minimum(value + margin, 1)

    @staticmethod
    def reflected(origin: Floats, vectors: Floats) -> Floats:
        """The reflection that swaps the origin and the first axis."""
        sign = np.copysign(1, origin[0])
        normal = origin + sign * np.eye(1, len(origin))[0]
        along_normal = vectors @ normal / (1 + abs(origin[0]))
        images: Floats = sign * (along_normal[..., None] * normal - vectors)
        return images

    def movable(self, origin: Floats) -> Bools:
        return np.ones(len(origin) - 1, bool)

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        """By stereographic projection, which reaches all but the opposite direction."""
        square = (steps**2).sum(axis=-1, keepdims=True) / 4
        return self.reflected(origin, np.concatenate([1 - square, steps], -1) / (1 + square))

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        turned = self.reflected(origin, value)
        steps: Floats = 2 * turned[1:] / (1 + turned[0])
        return steps

    def tidy(self, value: Floats) -> Floats:
        return _rescaled(value, np.linalg.norm(value, axis=-1, keepdims=True))


def _rescaled(value: Floats, size: Floats) -> Floats:
    # A value that is exact but for float64 rounding keeps its bits.
    return value / np.where(np.abs(size - 1) < 1e-14, 1, size)


def correlation_of(cov: Floats) -> Floats:
    """The correlations. An entry with no variance is uncorrelated with the others."""
    sd: Floats = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    sd = np.where(sd == 0, np.inf, sd)
    return cov / sd[..., :, None] / sd[..., None, :]


def cholesky(cov: Floats) -> Floats:
    """The lower factor, found through the correlations so that the columns' units do not matter."""
    sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    factor: Floats = sd[..., :, None] * np.linalg.cholesky(correlation_of(cov))
    return factor


class Covariance(Domain):
    """A symmetric, positive-definite matrix."""

    ndim = 2
    text = "a symmetric, positive-definite matrix"

    def contains(self, value: Floats) -> Bools:
        size = value.shape[-1]
        if value.shape[-2] != size:
            return np.zeros((), bool)
        # On the correlations, so that the columns' units do not matter.
        correlation = correlation_of(value)
        asymmetry = np.abs(correlation - correlation.swapaxes(-1, -2)).max(axis=(-2, -1))
        symmetric = asymmetry <= ROUNDING
        correlation = np.where(symmetric[..., None, None], correlation, 0)
        with blas_for(size):
            least_eigenvalue = np.linalg.eigvalsh(correlation)[..., 0]
        inside: Bools = symmetric & (least_eigenvalue > 2e-15 * size)
        return inside

    def dimension(self, shape: Shape) -> int:
        return shape[0] * (shape[0] + 1) // 2

    def interval(self, value: Floats, margin: Floats) -> tuple[Floats, Floats]:
        diagonal = np.eye(value.shape[-1], dtype=bool)
        low, high = Positive().interval(value, margin)
        return np.where(diagonal, low, value - margin), np.where(diagonal, high, value + margin)

    def movable(self, origin: Floats) -> Bools:
        return np.ones(self.dimension(origin.shape), bool)

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        """The coordinates fill a triangular whitener, with logarithms on its diagonal."""
        whitener = np.zeros((*steps.shape[:-1], *origin.shape))
        rows, columns = np.tril_indices(len(origin))
        whitener[..., rows, columns] = np.where(
            rows == columns, np.exp(-np.clip(steps, -300, 300)), -steps
        )
        # Transposed, so that the solve needs no pivots.
        root = np.linalg.inv(whitener.swapaxes(-1, -2)) @ cholesky(origin).T
        return self.tidy(root.swapaxes(-1, -2) @ root)

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        whitener = linalg.solve_triangular(cholesky(value), cholesky(origin), lower=True)
        rows, columns = np.tril_indices(len(origin))
        return -np.where(rows == columns, np.log(np.diag(whitener))[rows], whitener[rows, columns])

    def tidy(self, value: Floats) -> Floats:
        return value / 2 + value.swapaxes(-1, -2) / 2
