"""The linear algebra of the multivariate Normal. Any axes before a matrix's own are a batch."""

from __future__ import annotations

from math import isqrt
from typing import NamedTuple

import numpy as np

from expfam._types import Floats, Ints
from expfam.core.array_domains import Covariance, correlation_of
from expfam.data.blas import blas_for
from expfam.families.matrices import side_by_side

COVARIANCE = Covariance()


class Whitening(NamedTuple):
    """A factor of a covariance's inverse."""

    matrix: Floats  # W with W cov Wᵀ = I; NaN where cov is not a covariance
    half_log_det: Floats  # of cov


def whitening(cov: Floats) -> Whitening:
    """Through the correlations, so that the columns' units do not matter."""
    usable = COVARIANCE.contains(cov)[..., None, None]
    cov = np.where(usable, cov, np.eye(cov.shape[-1]))
    sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    with blas_for(cov.shape[-1]):
        factor = np.linalg.cholesky(correlation_of(cov))
        inverse_factor = np.linalg.inv(factor)
    half_log_det = np.log(np.diagonal(factor, axis1=-2, axis2=-1) * sd).sum(axis=-1)
    return Whitening(np.where(usable, inverse_factor / sd[..., None, :], np.nan), half_log_det)


def inverse(matrix: Floats) -> Floats:
    """That of a covariance or a precision, exactly symmetric."""
    factor = whitening(matrix).matrix
    product = factor.swapaxes(-1, -2) @ factor
    return product / 2 + product.swapaxes(-1, -2) / 2


def times(matrix: Floats, vectors: Floats) -> Floats:
    """The matrix times each vector."""
    if matrix.ndim == 2:
        return vectors @ matrix.T
    products: Floats = np.einsum("...ij,...j->...i", matrix, vectors)
    return products


def pair_covariance(cov: Floats, i: Ints, j: Ints) -> Floats:
    """Cov(z_i z_j, z_k z_l) between the listed pairs, for centred Normal z."""
    straight = cov[..., i[:, None], i] * cov[..., j[:, None], j]
    crossed = cov[..., i[:, None], j] * cov[..., j[:, None], i]
    return straight + crossed


def packed(vector: Floats, matrix: Floats) -> Floats:
    """A vector, and then the upper triangle of a matrix by rows."""
    return side_by_side([vector, matrix[..., *np.triu_indices(vector.shape[-1])]])


def unpacked(entries: Floats) -> tuple[Floats, Floats]:
    """The vector and the symmetric matrix that were `packed`."""
    size = entries.shape[-1]
    d = (isqrt(9 + 8 * size) - 3) // 2
    if d == 0 or d * (d + 3) != 2 * size:
        raise ValueError(f"In d dimensions there are d(d + 3)/2 natural parameters, never {size}")
    i, j = np.triu_indices(d)
    matrix = np.empty((*entries.shape[:-1], d, d))
    matrix[..., i, j] = matrix[..., j, i] = entries[..., d:]
    return entries[..., :d], matrix


def canonical_of(eta: Floats) -> tuple[Floats, Floats]:
    """The precision, and the precision times the mean, from the natural parameters."""
    shift, quadratic = unpacked(eta)
    return -quadratic * (1 + np.eye(shift.shape[-1])), shift
