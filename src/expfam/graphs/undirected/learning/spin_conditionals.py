"""The pseudolikelihood of an Ising model: a logistic regression of each spin on the others."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Floats
from expfam.data.blas import serial_blas
from expfam.graphs.inference.graph import States
from expfam.graphs.rows import CodedRows
from expfam.graphs.undirected.layouts import Lattice
from expfam.graphs.undirected.learning.pseudolikelihood import Conditionals
from expfam.graphs.undirected.learning.space import Space
from expfam.graphs.undirected.spin_model import SpinModel
from expfam.solvers.convex import Convex, conjugate_gradients

MAX_DENSE = 1000  # spins whose couplings are held as a matrix
MAX_CURVED = 128  # and whose regressions each keep a Hessian
MAX_NEIGHBOURS = 6  # of a site in a lattice


def spin_conditionals(space: Space[SpinModel], rows: CodedRows) -> Conditionals[SpinModel]:
    """The form that is quickest for this graph."""
    model, n = space.model, len(space.model.nodes)
    ties = model.is_tied("field"), model.is_tied("coupling")
    if all(ties):
        return OnUniformLattice(space, rows)
    is_dense = n <= MAX_CURVED or (n <= MAX_DENSE and model.layout.n_edges > n * n / 200)
    return OnDenseSpins(space, rows) if is_dense and not any(ties) else OnSparseSpins(space, rows)


def _logistic(model: SpinModel, x: Floats | States, local_fields: Floats) -> tuple[Floats, Floats]:
    """Each spin's loss given its local field, and the slope of that."""
    low, high = model.spins
    flip = (low + high) - 2.0 * x  # what changing the spin would add to it
    return np.logaddexp(0, flip * local_fields), flip * special.expit(flip * local_fields)


def _lattice_of(model: SpinModel) -> Lattice:
    assert isinstance(model.layout, Lattice)  # only a lattice shares weights
    return model.layout


class OnSparseSpins(Conditionals[SpinModel]):
    """For any graph, by a sparse matrix of the couplings."""

    def _local_fields(self, model: SpinModel, x: Floats) -> Floats:
        fields: Floats = x @ model.sparse_couplings + model.field
        return fields

    def _terms(
        self, model: SpinModel, codes: States, weights: Floats, by_row: bool
    ) -> tuple[float, Floats]:
        x, (i, j) = model.decode_rows(codes).astype(np.float64), model.layout.pairs.T
        losses, slopes = _logistic(model, x, self._local_fields(model, x))
        slopes *= weights[:, None]
        scores = model.tie(slopes, slopes[:, i] * x[:, j] + slopes[:, j] * x[:, i])
        return weights @ losses.sum(axis=1), scores if by_row else scores.sum(axis=0)

    def hessian(self, theta: Floats) -> Floats:
        """The sum of the regressions' own, since differences would take two passes a parameter."""
        space, model = self.space, self.space.model_at(theta)
        if model.is_tied("field") or model.is_tied("coupling"):
            return super().hessian(theta)
        n_spins, size, (low, high) = len(model.nodes), space.size, model.spins
        ends = model.layout.pairs.reshape(-1)  # edge e has the ends 2e and 2e + 1
        by_spin, starts = kernels.group_order(ends.astype(np.int32), n_spins)
        place_in_theta = np.cumsum(space.free) - 1

        def of_rows(codes: States, weights: Floats) -> Floats:
            x = model.decode_rows(codes).astype(np.float64)
            chances = special.expit((high - low) * self._local_fields(model, x))
            variances = (high - low) ** 2 * chances * (1 - chances) * weights[:, None]
            total = np.zeros((size, size))
            for spin, own_ends in enumerate(np.split(by_spin, starts[1:-1])):
                entries = np.append(spin, n_spins + own_ends // 2)
                inputs = np.column_stack([np.ones(len(x)), x[:, ends[own_ends ^ 1]]])
                inputs, own = inputs[:, space.free[entries]], entries[space.free[entries]]
                block = np.ix_(place_in_theta[own], place_in_theta[own])
                total[block] += inputs.T @ (inputs * variances[:, spin, None])
            return total.reshape(-1)

        return self.rows.total(of_rows).reshape(size, size) / space.n + np.diag(space.ridge)

    def site_scores(self, model: SpinModel, row: States) -> Floats:
        x = np.array(model.spins, np.float64)[row]
        _, slopes = _logistic(model, x, self._local_fields(model, x))
        scores = {"field": slopes, "coupling": slopes * self.neighbour_sums(x)}
        return np.array([scores[name] for name in self.space.model.shared_parameters()])

    def neighbour_sums(self, values: Floats) -> Floats:
        return _lattice_of(self.space.model).neighbour_sums(values)


class OnUniformLattice(OnSparseSpins):
    """With one field and one coupling, only the count of each kind of site matters.

    A kind is a spin together with the sum of its neighbours.
    """

    def __init__(self, space: Space[SpinModel], rows: CodedRows) -> None:
        super().__init__(space, rows)
        model, lattice = space.model, _lattice_of(space.model)
        possible_sums = np.arange(-MAX_NEIGHBOURS, MAX_NEIGHBOURS + 1)

        def count_kinds(codes: States, weights: Floats) -> Floats:
            kinds = 2 * (lattice.neighbour_sums(model.decode_rows(codes)) + MAX_NEIGHBOURS) + codes
            site_weights = np.repeat(weights, codes.shape[1])
            counts = np.bincount(kinds.reshape(-1), site_weights, 2 * len(possible_sums))
            return np.asarray(counts, np.float64)

        # Of each kind.
        self._counts = rows.total(count_kinds) / space.n
        self._spins = np.tile(model.spins, len(possible_sums))
        self._sums = np.repeat(possible_sums, 2)

    def _local_fields(self, model: SpinModel, x: Floats) -> Floats:
        return model.field + model.coupling * self.neighbour_sums(x)

    def _terms(
        self, model: SpinModel, codes: States, weights: Floats, by_row: bool
    ) -> tuple[float, Floats]:
        x = model.decode_rows(codes)
        sums = _lattice_of(model).neighbour_sums(x)
        losses, slopes = _logistic(model, x, model.field + model.coupling * sums)
        totals = slopes.sum(axis=1), (slopes * sums).sum(axis=1)
        scores = weights[:, None] * np.column_stack(totals)
        return weights @ losses.sum(axis=1), scores if by_row else scores.sum(axis=0)

    def loss(self, theta: Floats) -> tuple[float, Floats]:
        field, coupling = self.space.eta(theta)
        losses, slopes = _logistic(self.space.model, self._spins, field + coupling * self._sums)
        gradient = np.array([slopes, slopes * self._sums]) @ self._counts
        return float(self._counts @ losses), gradient


class Curvatures(NamedTuple):
    """The Hessian of each spin's regression, whose number is along the first axis.

    Each regression weighs a row by the variance of its own spin, given the others.
    """

    weight: Floats  # the total
    means: Floats  # of the spins
    scatter: Floats  # of the spins about those means


class Expansion(NamedTuple):
    """What Newton's steps keep of the curvature at one point."""

    theta: Floats
    curvatures: Curvatures  # with the l2 penalty, and over the free couplings alone
    inverses: Floats  # of each scatter matrix


class WithOwnStep(Convex):
    """An objective whose Newton step comes from step(θ, gradient)."""

    def __init__(self, plain: Convex, step: Callable[[Floats, Floats], Floats]) -> None:
        super().__init__(plain.size, plain.evaluate, plain.scale, plain.hessian)
        self._step = step

    def solve(self, x: Floats, gradient: Floats) -> Floats:
        return self._step(x, gradient)


class OnDenseSpins(OnSparseSpins):
    """The compiled regressions, on bits that mark each spin's rarer value.

    A spin is its usual value, plus its jump where its bit is set.
    """

    def __init__(self, space: Space[SpinModel], rows: CodedRows) -> None:
        super().__init__(space, rows)
        (low, high), self._layout = space.model.spins, space.model.layout
        self._n_spins = len(space.model.nodes)
        self._usual_codes = (space.target[: self._n_spins] > (low + high) / 2).astype(np.int8)
        self._usual = np.where(self._usual_codes, high, low)
        self._jump = (high - low) * (1 - 2.0 * self._usual_codes)
        self._expansion: Expansion | None = None

    def _on_edges(self, matrix: Floats) -> Floats:
        """The sum of the two entries of each edge."""
        sums: Floats = (matrix + matrix.T)[*self._layout.pairs.T]
        return sums

    def _regress(self, theta: Floats, curved: bool) -> tuple[float, Floats, Floats]:
        """One pass: the mean loss, with its slopes and, if asked, its curvatures on the bits.

        Each regression is a column, in which the intercept comes last.
        """
        n, eta = self._n_spins, self.space.eta(theta)
        jump, usual_codes = self._jump, self._usual_codes
        couplings = self._layout.symmetric_matrix(eta[n:])
        width = -(-n // kernels.PACK) * kernels.PACK
        coefficients = np.zeros((n + 1, width))
        intercepts = eta[:n] + self._usual @ couplings
        coefficients[:, :n] = np.vstack([couplings * jump[:, None], intercepts]) * jump

        def of_rows(codes: States, weights: Floats) -> Floats:
            bits = np.not_equal(codes, usual_codes, order="C").view(np.uint8)
            found = kernels.logistic_conditionals(bits, weights, coefficients, curved)
            return np.concatenate([np.reshape(part, -1) for part in found])

        means = self.rows.total(of_rows) / self.space.n
        slopes, curvatures = np.split(means[1:], [coefficients.size])
        slopes, curvatures = slopes.reshape(n + 1, width), curvatures.reshape(-1, n + 1, width)
        return means[0], slopes[:, :n], curvatures[..., :n]

    def loss(self, theta: Floats) -> tuple[float, Floats]:
        value, slopes, _ = self._regress(theta, curved=False)
        slopes = slopes * self._jump
        in_fields = slopes[-1]
        in_couplings = slopes[:-1] * self._jump[:, None] + np.outer(self._usual, in_fields)
        return value, np.append(in_fields, self._on_edges(in_couplings))

    def _curvatures(self, theta: Floats) -> Curvatures:
        _, _, on_bits = self._regress(theta, curved=True)
        jump = self._jump
        lower = np.moveaxis(on_bits, -1, 0) * jump[:, None, None] ** 2  # triangles
        weight = np.maximum(lower[:, -1, -1], 1e-300)
        sums, products = lower[:, -1, :-1], lower[:, :-1, :-1]
        products = products + np.triu(products.swapaxes(1, 2), 1)
        scatter = products - sums[:, :, None] * (sums / weight[:, None])[:, None]
        means = self._usual + jump * sums / weight[:, None]
        return Curvatures(weight, means, scatter * np.outer(jump, jump))

    def _hessian(self, theta: Floats) -> Floats:
        (weight, means, scatter), n = self._curvatures(theta), self._n_spins
        # The entry of η for each pair of spins, and 0 where they share no edge.
        entries = self._layout.symmetric_matrix(n + np.arange(self._layout.n_edges)).astype(int)
        hessian = np.zeros((len(self.space.base), len(self.space.base)))
        for spin in range(n):
            neighbours = np.flatnonzero(entries[spin])
            mean = np.append(1, means[spin, neighbours])
            block = weight[spin] * np.outer(mean, mean)
            block[1:, 1:] += scatter[spin][np.ix_(neighbours, neighbours)]
            own = np.append(spin, entries[spin, neighbours])
            hessian[np.ix_(own, own)] += block
        return hessian

    def _expand_at(self, theta: Floats) -> Expansion:
        space, n = self.space, self._n_spins
        weight, means, scatter = self._curvatures(theta)
        # A field that is held cannot absorb the means.
        held = ~space.free[:n]
        scatter[held] += weight[held, None, None] * means[held, :, None] * means[held, None]
        is_free = self._layout.symmetric_matrix(space.free[n:])
        scatter = np.ascontiguousarray(scatter * (is_free[:, :, None] * is_free[:, None]))
        diagonals = np.einsum("ijj->ij", scatter)
        diagonals += is_free * space.l2 / space.n / 2  # each coupling is in two regressions
        invertible = scatter.copy()
        np.einsum("ijj->ij", invertible)[...] += (1 - is_free) + 1e-9 * diagonals + 1e-100
        inverses = np.asarray(np.linalg.inv(invertible), np.float64)
        return Expansion(theta, Curvatures(weight, means, scatter), inverses)

    def _times(self, matrices: Floats, per_edge: Floats) -> Floats:
        """Each regression's matrix times its own couplings, summed on each edge."""
        couplings = self._layout.symmetric_matrix(per_edge)
        return self._on_edges((matrices @ couplings[..., None])[..., 0])

    def _newton_step(self, theta: Floats, gradient: Floats) -> Floats:
        """Each field is in one regression only, so it is eliminated first.

        Then each regression's own inverse preconditions the couplings.
        """
        space, n, slopes = self.space, self._n_spins, np.zeros(len(self.space.base))
        slopes[space.free] = gradient
        with serial_blas:
            # The curvature costs many gradients, and changes little over a short step.
            if self._expansion is None or np.abs(theta - self._expansion.theta).max() > 0.2:
                self._expansion = self._expand_at(theta)
            _, (weight, means, scatter), inverses = self._expansion
            wanted = (self._on_edges(slopes[:n, None] * means) - slopes[n:]) * space.free[n:]
            couplings = conjugate_gradients(
                partial(self._times, scatter), lambda v: self._times(inverses, v) / 4, wanted
            )
        pulls = (means * self._layout.symmetric_matrix(couplings)).sum(axis=1)
        return np.append(-slopes[:n] / weight - pulls, couplings)[space.free]

    def hessian(self, theta: Floats) -> Floats:
        if self._n_spins > MAX_CURVED:
            return super().hessian(theta)
        return self.objective().hessian(theta)

    def objective(self) -> Convex:
        if self._n_spins > MAX_CURVED:
            return super().objective()
        return WithOwnStep(self.space.with_ridge(self.loss, self._hessian), self._newton_step)
