"""Pseudolikelihood: the sum, over rows and variables, of log p(variable | the others)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam.data.blas import serial_blas
from expfam.graphs.inference.ordering import adjacency
from expfam.graphs.rows import CodedRows
from expfam.graphs.undirected.learning.likelihood import penalised
from expfam.graphs.undirected.learning.space import IsingSpace, Space
from expfam.solvers.convex import Convex, conjugate_gradients

MAX_DENSE = 1000  # spins whose couplings are held as a matrix
MAX_CURVED = 128  # and whose conditionals each keep a Hessian
CHUNK = 2**18  # numbers in one NumPy temporary


class Conditionals(ABC):
    def __init__(self, space: Any, rows: CodedRows) -> None:
        self.space, self.rows = space, rows

    @abstractmethod
    def terms(
        self, model: Any, codes: np.ndarray, weights: np.ndarray, by_row: bool
    ) -> tuple[float, Any]:
        """The loss, and its gradient in η: the total, or each row's."""

    def _chunks(self, codes: np.ndarray, weights: np.ndarray, width: int) -> Any:
        step = max(1, CHUNK // width)
        return ((codes[i : i + step], weights[i : i + step]) for i in range(0, len(codes), step))

    def loss(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        model, size = self.space.at(theta), len(self.space.base)

        def of_rows(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
            chunks = self._chunks(codes, weights, codes.shape[1])
            return sum(
                (np.append(*self.terms(model, x, w, False)) for x, w in chunks), np.zeros(size + 1)
            )

        found = self.rows.total(of_rows) / self.space.n
        return found[0], found[1:]

    def objective(self) -> Convex:
        return penalised(self.space, self.loss)

    def score_products(
        self, theta: np.ndarray, codes: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The weighted sum of the outer products of some rows' scores."""
        space, model = self.space, self.space.at(theta)
        total, width = np.zeros((space.size, space.size)), max(len(space.base), codes.shape[1])
        for chunk, own in self._chunks(codes, weights, width // 4 + 1):
            scores = self.terms(model, chunk, np.sqrt(own), True)[1][:, space.free]
            total += scores.T @ scores
        return total

    @abstractmethod
    def site_scores(self, model: Any, row: np.ndarray) -> np.ndarray:
        """Where weights are shared: each site's part of a row's score, as (weights, sites)."""

    @abstractmethod
    def neighbour_sums(self, values: np.ndarray) -> np.ndarray:
        """Along the last axis: for each site, the sum over those that share a table with it."""


class OnFactors(Conditionals):
    def terms(
        self, model: Any, codes: np.ndarray, weights: np.ndarray, by_row: bool
    ) -> tuple[float, Any]:
        loss, cells = kernels.factor_conditionals(
            model.graph.compiled,
            model.log_tables,
            codes.astype(np.int32, order="C"),
            weights,
            by_row,
        )
        return loss, model._pull(cells if by_row else cells[0])

    def site_scores(self, model: Any, row: np.ndarray) -> np.ndarray:
        from scipy import sparse

        graph = self.space.graph
        parts = kernels.site_slopes(graph.compiled, model.log_tables, row.astype(np.int32))
        slopes = sparse.csr_array(parts, (len(graph), graph.n_cells))
        return self.space.coding.pull(slopes).toarray().T[self.space.free]

    @cached_property
    def _neighbours(self) -> Any:
        graph = self.space.graph
        return adjacency(graph, np.ones(len(graph), bool)).sign()

    def neighbour_sums(self, values: np.ndarray) -> np.ndarray:
        return values @ self._neighbours


def _logistic(model: Any, x: np.ndarray, local: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each spin's loss given its local field, and the slope of that."""
    low, high = model.spins
    away = (low + high) - 2.0 * x
    return np.logaddexp(0, away * local), away * special.expit(away * local)


class OnSparseSpins(Conditionals):
    def _local_fields(self, model: Any, x: np.ndarray) -> np.ndarray:
        matrix = model.sparse_couplings
        return x @ matrix + model.field

    def terms(
        self, model: Any, codes: np.ndarray, weights: np.ndarray, by_row: bool
    ) -> tuple[float, Any]:
        x, (i, j) = model.decode_rows(codes).astype(np.float64), model._layout.pairs.T
        losses, slopes = _logistic(model, x, self._local_fields(model, x))
        slopes *= weights[:, None]
        scores = model._tie(slopes, slopes[:, i] * x[:, j] + slopes[:, j] * x[:, i])
        return weights @ losses.sum(axis=1), scores if by_row else scores.sum(axis=0)

    def site_scores(self, model: Any, row: np.ndarray) -> np.ndarray:
        x = np.array(model.spins, np.float64)[row]
        slopes = _logistic(model, x, self._local_fields(model, x))[1]
        scores = {"field": slopes, "coupling": slopes * self.neighbour_sums(x)}
        return np.array([scores[name] for name in self.space.shared])

    def neighbour_sums(self, values: np.ndarray) -> np.ndarray:
        return self.space.layout.neighbour_sums(values)  # only a lattice shares weights


class OnUniformLattice(OnSparseSpins):
    """Only the count of each spin beside each sum of neighbours matters."""

    def __init__(self, space: IsingSpace, rows: CodedRows) -> None:
        super().__init__(space, rows)
        model = space.model

        def of_rows(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
            kinds = 2 * (model._layout.neighbour_sums(model.decode_rows(codes)) + 6) + codes
            return np.bincount(kinds.reshape(-1), np.repeat(weights, codes.shape[1]), 26)

        self.counts = rows.total(of_rows) / space.n
        self.x, self.sums = np.tile(model.spins, 13), np.repeat(np.arange(-6, 7), 2)

    def _local_fields(self, model: Any, x: np.ndarray) -> np.ndarray:
        return model.field + model.coupling * self.neighbour_sums(x)

    def terms(
        self, model: Any, codes: np.ndarray, weights: np.ndarray, by_row: bool
    ) -> tuple[float, Any]:
        x = model.decode_rows(codes)
        losses, slopes = _logistic(model, x, self._local_fields(model, x))
        totals = slopes.sum(axis=1), (slopes * self.neighbour_sums(x)).sum(axis=1)
        scores = weights[:, None] * np.column_stack(totals)
        return weights @ losses.sum(axis=1), scores if by_row else scores.sum(axis=0)

    def loss(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        field, coupling = self.space.eta(theta)
        losses, slopes = _logistic(self.space.model, self.x, field + coupling * self.sums)
        return self.counts @ losses, np.array([slopes, slopes * self.sums]) @ self.counts


class OnDenseSpins(OnSparseSpins):
    """The compiled regressions, on bits that mark each spin's rarer value."""

    curved_at: np.ndarray | None = None

    def __init__(self, space: IsingSpace, rows: CodedRows) -> None:
        super().__init__(space, rows)
        (low, high), n = space.model.spins, len(space.model.nodes)
        self.n, self.pairs = n, space.model._layout.pairs
        self.common = (space.target[:n] > (low + high) / 2).astype(np.int8)
        self.x0 = np.where(self.common, high, low)
        self.jump = (high - low) * (1 - 2.0 * self.common)

    def _pass(self, theta: np.ndarray, curved: bool) -> tuple[float, np.ndarray, np.ndarray]:
        n, eta, common = self.n, self.space.eta(theta), self.common
        matrix, width = self._matrix(eta[n:]), -(-n // kernels.PACK) * kernels.PACK
        coefficients = np.zeros((n + 1, width))
        coefficients[:, :n] = (
            np.vstack([matrix * self.jump[:, None], eta[:n] + self.x0 @ matrix]) * self.jump
        )

        def of_rows(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
            bits = np.not_equal(codes, common, order="C").view(np.uint8)
            found = kernels.logistic_conditionals(bits, weights, coefficients, curved)
            return np.concatenate([np.reshape(part, -1) for part in found])

        total = self.rows.total(of_rows) / self.space.n
        slopes, curvatures = np.split(total[1:], [coefficients.size])
        return (
            total[0],
            slopes.reshape(n + 1, width)[:, :n],
            curvatures.reshape(-1, n + 1, width)[..., :n],
        )

    def _matrix(self, edges: np.ndarray) -> np.ndarray:
        matrix = np.zeros((self.n, self.n))
        matrix[*self.pairs.T] = matrix[*self.pairs.T[::-1]] = edges
        return matrix

    def _edges(self, matrix: np.ndarray) -> np.ndarray:
        return (matrix + matrix.T)[*self.pairs.T]

    def loss(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes, _ = self._pass(theta, False)
        slopes = slopes * self.jump
        edges = self._edges(slopes[:-1] * self.jump[:, None] + np.outer(self.x0, slopes[-1]))
        return value, np.append(slopes[-1], edges)

    def _curvatures(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each spin's regression: its weight, and the spins' weighted mean and scatter."""
        lower = np.moveaxis(self._pass(theta, True)[2], -1, 0) * self.jump[:, None, None] ** 2
        weight, bits = np.maximum(lower[:, -1, -1], 1e-300), lower[:, -1, :-1]
        inner = lower[:, :-1, :-1]
        scatter = (
            inner
            + np.triu(inner.swapaxes(1, 2), 1)
            - bits[:, :, None] * (bits / weight[:, None])[:, None]
        )
        return (
            weight,
            self.x0 + self.jump * bits / weight[:, None],
            scatter * np.outer(self.jump, self.jump),
        )

    def hessian(self, theta: np.ndarray) -> np.ndarray:
        (weight, means, scatter), n = self._curvatures(theta), self.n
        index = self._matrix(n + np.arange(len(self.pairs))).astype(int)
        whole = np.zeros((len(self.space.base),) * 2)
        for i in range(n):
            others = np.flatnonzero(index[i])
            mean, own = np.append(1, means[i, others]), np.append(i, index[i, others])
            block = weight[i] * np.outer(mean, mean)
            block[1:, 1:] += scatter[i][np.ix_(others, others)]
            whole[np.ix_(own, own)] += block
        return whole

    def _curve_at(self, theta: np.ndarray) -> None:
        space, n = self.space, self.n
        weight, means, scatter = self._curvatures(theta)
        fixed, live = ~space.free[:n], self._matrix(space.free[n:])
        scatter[fixed] += weight[fixed, None, None] * means[fixed, :, None] * means[fixed, None]
        scatter = np.ascontiguousarray(scatter * (live[:, :, None] * live[:, None]))
        diagonal = np.einsum("ijj->ij", scatter)
        diagonal += live * space.l2 / space.n / 2
        blocks = scatter.copy()
        np.einsum("ijj->ij", blocks)[...] += (1 - live) + 1e-9 * diagonal + 1e-100
        self.curved_at, self.curvatures = theta, (weight, means, scatter, np.linalg.inv(blocks))

    def _through(self, matrices: np.ndarray, edges: np.ndarray) -> np.ndarray:
        return self._edges((matrices @ self._matrix(edges)[..., None])[..., 0])

    def solve(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Newton's step. Each field is in one regression only, so it is eliminated first; then each
        regression's own inverse preconditions the couplings.
        """
        space, n, slopes = self.space, self.n, np.zeros(len(self.space.base))
        slopes[space.free] = gradient
        with serial_blas:
            # The curvature costs many gradients, and changes little over a short step.
            if self.curved_at is None or np.abs(theta - self.curved_at).max() > 0.2:
                self._curve_at(theta)
            weight, means, scatter, inverses = self.curvatures
            wanted = (self._edges(slopes[:n, None] * means) - slopes[n:]) * space.free[n:]
            edges = conjugate_gradients(
                partial(self._through, scatter), lambda v: self._through(inverses, v) / 4, wanted
            )
        fields = -slopes[:n] / weight - (means * self._matrix(edges)).sum(axis=1)
        return np.append(fields, edges)[space.free]

    def objective(self) -> Convex:
        if self.n > MAX_CURVED:
            return super().objective()
        objective = penalised(self.space, self.loss, self.hessian)
        vars(objective)["solve"] = self.solve
        return objective


def conditionals(space: Space, rows: CodedRows) -> Conditionals:
    if not isinstance(space, IsingSpace):
        return OnFactors(space, rows)
    model, n = space.model, len(space.model.nodes)
    ties = model._tied("field"), model._tied("coupling")
    if all(ties):
        return OnUniformLattice(space, rows)
    dense = n <= MAX_CURVED or (n <= MAX_DENSE and model._layout.n_edges > n * n / 200)
    return OnDenseSpins(space, rows) if dense and not any(ties) else OnSparseSpins(space, rows)
