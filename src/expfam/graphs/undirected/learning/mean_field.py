"""The mean-field estimate of an Ising model, with linear response."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats
from expfam.graphs.undirected.learning.space import Space
from expfam.graphs.undirected.spin_model import SpinModel
from expfam.solvers.convex import Convex


class LinearResponse:
    """The couplings are minus the precision of a Gaussian that has the spins' covariances.

    The fields' entries of θ hold the diagonal of that precision, until `with_fields` sets them.
    """

    def __init__(self, space: Space[SpinModel]) -> None:
        model = space.model
        if model.is_tied("field") or model.is_tied("coupling") or model.set_values():
            raise ValueError(
                'method="mean_field" needs every field and coupling free, and none tied. Use '
                'method="pseudolikelihood".'
            )
        n, (low, high) = len(model.nodes), model.spins
        self._space, self._n_spins, self._pairs = space, n, model.layout.pairs
        means = space.target[:n]
        self._variances = np.where(space.free[:n], (means - low) * (high - means), 1)
        self._covariances = space.target[n:] - means[self._pairs].prod(axis=1)

    def _matrix(self, diagonal: Floats, per_edge: Floats) -> Floats:
        matrix = self._space.model.layout.symmetric_matrix(per_edge)
        np.fill_diagonal(matrix, diagonal)
        return matrix

    def closed_form(self) -> Floats | None:
        """θ for a complete graph with no penalty; None for any other."""
        space, n = self._space, self._n_spins
        if space.is_penalised or 2 * len(self._pairs) < n * (n - 1):
            return None
        cov = self._matrix(self._variances, self._covariances)
        correlation = cov / np.sqrt(np.outer(self._variances, self._variances))
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        if eigenvalues[0] < 1e-12:
            is_collinear = np.abs(eigenvectors[:, 0]) > 1e-6
            edges = np.flatnonzero(is_collinear[self._pairs].all(axis=1))
            raise space.no_maximum(n + edges, "their spins are collinear")
        return np.append(np.zeros(n), -np.linalg.inv(cov)[*self._pairs.T])

    def objective(self) -> Convex:
        """The Gaussian's mean negative log-likelihood."""
        from scipy import linalg

        space, n, variances = self._space, self._n_spins, self._variances

        def loss(theta: Floats) -> tuple[float, Floats]:
            eta = space.eta(theta)
            diagonal = (1 + eta[:n] * space.free[:n]) / variances
            try:
                factor = linalg.cho_factor(self._matrix(diagonal, -eta[n:]))
            except (np.linalg.LinAlgError, ValueError):
                return np.inf, np.zeros(len(eta))
            cov = linalg.cho_solve(factor, np.eye(n))
            half_trace = diagonal @ variances / 2 - eta[n:] @ self._covariances
            half_log_determinant = np.log(np.diag(factor[0])).sum()
            in_diagonal = (1 - np.diag(cov) / variances) / 2
            in_couplings = cov[*self._pairs.T] - self._covariances
            return half_trace - half_log_determinant, np.concatenate([in_diagonal, in_couplings])

        return space.with_ridge(loss)

    def with_fields(self, theta: Floats) -> Floats:
        """θ with each field from its spin's mean-field equation."""
        space = self._space
        is_coupling = space.coupled[space.free]
        couplings = np.where(is_coupling, theta, 0)
        independent_fields = space.base[space.free] * ~is_coupling
        return independent_fields + couplings + space.centring(couplings)
