"""The graphical lasso: the precision P that maximises log det P - trace(S P) - Σ penalty |P|."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Floats, Ints
from expfam.core.array_domains import correlation_of

TOLERANCE = 1e-7  # of a change in a correlation, over its column's residual variance
MOST_SWEEPS = 2000
WORK_AT_ONCE = 2**27  # operations in one compiled call, so that Ctrl-C works
ROUGH_SHARE = 0.02  # of a column's variance left by the others, above which rough lassos are safe
EASING = 0.4  # the ratio of each penalty to the last, on the way down to a small one


class Sparse(NamedTuple):
    """A solution. Its `slopes` can start the next."""

    precision: Floats  # with exact zeros
    cov: Floats
    slopes: Floats  # of each standardised column's regression on the others, a row each
    n_sweeps: int
    has_converged: bool


def graphical_lasso(
    cov: Floats, penalties: Floats, start: Sparse | None = None, tol: float = TOLERANCE
) -> Sparse:
    """`penalties` must be above 0 off the diagonal, and may be infinite. `cov` may be singular.

    Columns that no covariance above its penalty joins are independent, and are solved apart.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    sd = np.sqrt(np.diagonal(cov))
    scales = np.outer(sd, sd)
    target, penalties = correlation_of(cov), penalties / scales
    np.fill_diagonal(penalties, np.inf)
    _, groups = connected_components(csr_array(np.abs(target) > penalties), directed=False)
    precision, fitted, slopes = np.eye(len(cov)), np.eye(len(cov)), np.zeros(cov.shape)
    n_sweeps, has_converged = 0, True
    for group in np.flatnonzero(np.bincount(groups) > 1):
        block = _block_of(np.flatnonzero(groups == group), len(cov))
        first_slopes = slopes[block] if start is None else start.slopes[block]
        near = None if start is None else correlation_of(start.cov[block])
        own = _Ascent(target[block], first_slopes, near).solved(penalties[block], tol)
        precision[block], fitted[block], slopes[block] = own[:3]
        n_sweeps, has_converged = max(n_sweeps, own.n_sweeps), has_converged and own.has_converged
    return Sparse(precision / scales, fitted * scales, slopes, n_sweeps, has_converged)


def _block_of(columns: Ints, width: int) -> tuple[Ints | slice, ...]:
    return (slice(None),) * 2 if len(columns) == width else np.ix_(columns, columns)


def _is_positive_definite(matrix: Floats) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


class _Ascent:
    """It climbs the dual: the greatest determinant within the penalties of the target.

    From a start that is within them and positive definite, every exact step is so too.
    """

    def __init__(self, target: Floats, slopes: Floats, near: Floats | None) -> None:
        self._target, self._slopes = np.ascontiguousarray(target), slopes.copy()
        self._is_cold = near is None
        self._cov = np.eye(len(target)) if near is None else near
        self._residuals, self._n_sweeps = np.ones(len(target)), 0

    def solved(self, penalties: Floats, tol: float) -> Sparse:
        """Rough steps are tried first. If the columns prove nearly collinear, exact ones follow."""
        penalties, first = np.ascontiguousarray(penalties), self._cov
        has_converged = self._climb(penalties, tol, exactly=False)
        if not has_converged:
            self._cov = first
            if self._is_cold:
                self._slopes[...] = 0
                factor = EASING * (np.abs(self._target) / penalties).max()
                while factor > 1:
                    self._climb(factor * penalties, 0.1, exactly=True)
                    factor *= EASING
            has_converged = self._climb(penalties, tol, exactly=True)
        halves = (np.eye(len(penalties)) - self._slopes) / self._residuals[:, None] / 2
        precision = np.where((halves == 0) | (halves.T == 0), 0, halves + halves.T)
        return Sparse(precision, self._cov, self._slopes, self._n_sweeps, has_converged)

    def _within(self, penalties: Floats) -> Floats:
        """A start: the present covariance, moved to the nearest within the penalties if that is
        positive definite, and otherwise along the line to the target, where every point is.
        """
        excess = self._cov - self._target
        if not self._is_cold:
            clipped = self._target + np.clip(excess, -penalties, penalties)
            if _is_positive_definite(clipped):
                return clipped
        share = 1 / max(1, (np.abs(excess) / penalties).max())
        moved: Floats = self._target + share * excess
        np.fill_diagonal(moved, 1)
        return moved

    def _climb(self, penalties: Floats, tol: float, exactly: bool) -> bool:
        """Say whether it converged."""
        self._cov, width = self._within(penalties), len(penalties)
        arrays = self._target, penalties, self._cov, self._slopes, self._residuals
        step = max(1, WORK_AT_ONCE // width**2 // (16 if exactly else 1))
        for _ in range(MOST_SWEEPS):
            self._n_sweeps += 1
            change = np.max(
                [
                    kernels.graphical_lasso_columns(
                        *arrays, first, min(first + step, width), exactly
                    )
                    for first in range(0, width, step)
                ]
            )
            if np.isnan(change) or not (exactly or self._residuals.min() > ROUGH_SHARE):
                return False
            # A change in the last digits of a correlation is rounding.
            if change <= max(tol, 1e-14 / self._residuals.min()):
                return True
        return False
