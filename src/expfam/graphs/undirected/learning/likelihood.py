"""The exact likelihood of an undirected model, and its Gaussian approximation, as objectives."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam.data.labels import ABSENT
from expfam.errors import NoMLEError
from expfam.graphs.inference.spins import Enumerated
from expfam.graphs.rows import CodedRows, expected_counts
from expfam.graphs.undirected.learning.space import IsingSpace, Space
from expfam.solvers.convex import Convex

MAX_DENSE_FISHER = 1500


def penalised(space: Space, loss: Any, hessian: Any = None) -> Convex:
    """From loss(θ), which gives a mean and its gradient in all of η."""
    ridge = space.ridge

    def evaluate(theta: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(theta)
        return value + ridge @ theta**2 / 2, gradient[space.free] + ridge * theta

    def curvature(theta: np.ndarray) -> np.ndarray:
        return hessian(theta)[np.ix_(space.free, space.free)] + np.diag(ridge)

    return Convex(space.size, evaluate, space.scale[space.free], hessian and curvature)


def exact(space: Space, rows: CodedRows | None, max_memory: float) -> Convex:
    """With `rows`, their missing cells are summed out."""
    nothing = np.full(len(space.model.nodes), ABSENT, np.int32)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        model = space.at(theta)
        inferred = model.exact_inference(nothing, max_memory)
        seen, target = space.eta(theta) @ space.target, space.target
        if rows is not None:
            total, counts = expected_counts(model, rows, max_memory)
            seen, target = total / space.n, model._pull(counts) / space.n
        return inferred.log_partition - seen, model._moments_of(inferred) - target

    first = space.at(space.base[space.free]).exact_inference(nothing, max_memory)
    listed = rows is None and isinstance(first, Enumerated) and space.size <= MAX_DENSE_FISHER
    return penalised(space, loss, (lambda theta: space.at(theta)._fisher()) if listed else None)


class Gaussian:
    """Mean field with linear response: the couplings are minus the precision of a Gaussian that has
    the spins' covariances. The fields' coordinates hold its diagonal, until `finish` sets them.
    """

    def __init__(self, space: IsingSpace) -> None:
        model = space.model
        if (
            model._tied("field")
            or model._tied("coupling")
            or len(model.free_parameters()) < len(model.domains)
        ):
            raise ValueError(
                'method="mean_field" needs every field and coupling free, and none tied'
            )
        self.space, self.n, self.pairs = space, len(model.nodes), model._layout.pairs
        self.means, (low, high) = space.target[: self.n], model.spins
        self.variances = np.where(space.free[: self.n], (self.means - low) * (high - self.means), 1)
        self.covariances = space.target[self.n :] - self.means[self.pairs].prod(axis=1)

    def _matrix(self, diagonal: np.ndarray, edges: np.ndarray) -> np.ndarray:
        matrix = np.diag(diagonal)
        matrix[*self.pairs.T] = matrix[*self.pairs.T[::-1]] = edges
        return matrix

    def closed_form(self) -> np.ndarray | None:
        space = self.space
        if space.l1 or space.l2 or 2 * len(self.pairs) < self.n * (self.n - 1):
            return None
        cov = self._matrix(self.variances, self.covariances)
        sizes, axes = np.linalg.eigh(cov / np.sqrt(np.outer(self.variances, self.variances)))
        if sizes[0] < 1e-12:
            at_fault = np.flatnonzero((np.abs(axes[:, 0]) > 1e-6)[self.pairs].all(axis=1))
            raise NoMLEError(*space.no_maximum(self.n + at_fault, "their spins are collinear").args)
        return np.append(np.zeros(self.n), -np.linalg.inv(cov)[*self.pairs.T])

    def objective(self) -> Convex:
        from scipy import linalg

        def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
            eta = self.space.eta(theta)
            diagonal = (1 + eta[: self.n] * self.space.free[: self.n]) / self.variances
            try:
                factor = linalg.cho_factor(self._matrix(diagonal, -eta[self.n :]))
            except (np.linalg.LinAlgError, ValueError):
                return np.inf, np.zeros(len(eta))
            cov = linalg.cho_solve(factor, np.eye(self.n))
            value = diagonal @ self.variances / 2 - eta[self.n :] @ self.covariances
            slopes = (1 - np.diag(cov) / self.variances) / 2, cov[*self.pairs.T] - self.covariances
            return value - np.log(np.diag(factor[0])).sum(), np.concatenate(slopes)

        return penalised(self.space, loss)

    def finish(self, theta: np.ndarray) -> np.ndarray:
        """Each field from its spin's mean-field equation."""
        space = self.space
        couplings = np.where(space.coupled[space.free], theta, 0)
        return (
            space.base[space.free] * ~space.coupled[space.free] + couplings + space.shear(couplings)
        )
