"""The problem of fitting an Ising model, whose η is its fields and then its couplings."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.errors import DataError, NoMLEError
from expfam.graphs.rows import CodedRows
from expfam.graphs.undirected.learning.mean_field import LinearResponse
from expfam.graphs.undirected.learning.problem import Problem
from expfam.graphs.undirected.learning.pseudolikelihood import Conditionals
from expfam.graphs.undirected.learning.space import MAX_NAMED, first_of
from expfam.graphs.undirected.learning.spin_conditionals import spin_conditionals
from expfam.graphs.undirected.spin_model import SpinModel
from expfam.summaries.totals import Totals

HELD_FIELD = 60.0  # stands for an infinite field while the rest is fitted


class CellWeights(NamedTuple):
    """The weight of the rows in each cell of the tables."""

    nodes: Floats  # shape (nodes, 2)
    edges: Floats | None  # shape (edges, 4); None where the statistics have only their total


class SpinProblem(Problem[SpinModel]):
    """A spin that is constant in the data has an infinite field, and no couplings."""

    summary: Totals

    def __init__(
        self,
        model: SpinModel,
        summary: Totals,
        l1: float,
        l2: float,
        rows_with_gaps: CodedRows | None,
    ) -> None:
        super().__init__(model, summary, l1, l2)
        (low, high), free_names = model.spins, model.free_parameters()
        self.n_fields = model.n_fields
        sizes = [self.n_fields, model.natural_size - self.n_fields]
        self.shares_weights = bool(model.shared_parameters())
        self.free = np.repeat(["field" in free_names, "coupling" in free_names], sizes)
        self.coupled = np.repeat([False, True], sizes)
        self.base = np.zeros(sum(sizes))
        if "field" not in free_names:
            self.base[: self.n_fields] = model.field
        if "coupling" not in free_names:
            self.base[self.n_fields :] = model.coupling
        self.target = summary.sums[: len(self.base)] / self.n
        n_terms = model.tie(
            np.broadcast_to(1.0, len(model.nodes)), np.broadcast_to(1.0, model.layout.n_edges)
        )
        self.scale = np.sqrt(n_terms) * (high - low) / 2
        self._limits = np.where(np.isinf(self.base), self.base, 0)  # ±inf where η is, or else 0
        self._edge_weights: Floats | None = None  # where each edge has a coupling of its own
        self._means: Floats | None = None  # of the spins, where each has a field of its own
        if not model.is_tied("field"):
            cells = _cell_weights(model, summary, rows_with_gaps)
            self._require_possible(cells.nodes)
            self._require_uncoupled()
            deviations = self._start_fields(cells.nodes)
            if cells.edges is not None and not model.is_tied("coupling"):
                self._start_couplings(cells.edges, deviations)
        self.free &= self._limits == 0
        self.base = np.where(self._limits == 0, self.base, np.sign(self._limits) * HELD_FIELD)

    def _touches_constant_spin(self) -> Bools:
        """For each edge, whether the field at either end is infinite."""
        is_constant = np.isinf(self._limits[: self.n_fields])
        touches: Bools = np.any(is_constant[self.model.layout.pairs], axis=1)
        return touches

    def _require_possible(self, node_weights: Floats) -> None:
        """Raise DataError if some rows go against an infinite field that was given."""
        limits = self._limits[: self.n_fields]
        against = np.where(limits > 0, node_weights[:, 0], node_weights[:, 1])
        if len(broken := np.flatnonzero((limits != 0) & (against > 1e-13 * self.n))):
            raise DataError(
                f"Some rows are impossible: they go against the infinite field of the Ising node "
                f'{self.model.nodes[broken[0]]!r}. Drop those rows, or unset("field").'
            )

    def _require_uncoupled(self) -> None:
        """Raise if a spin with an infinite field has a coupling that cannot be held at 0."""
        model, is_constant = self.model, np.isinf(self._limits[: self.n_fields])
        if not is_constant.any():
            return
        if "coupling" in model.free_parameters():
            is_coupled = model.is_tied("coupling") & self._touches_constant_spin()
        else:
            is_coupled = (self.base[self.n_fields :] != 0) & self._touches_constant_spin()
        if not is_coupled.any():
            return
        nodes = self.in_words(np.flatnonzero(is_constant))
        if "field" in model.free_parameters():
            raise NoMLEError(
                f"Ising has no finite estimate of {nodes}: such a column is constant, and its "
                "couplings cannot be 0. Hold the field fixed."
            )
        raise ValueError(
            f"Ising cannot fit one coupling for the whole lattice, since {nodes} is infinite and "
            "such a spin has no couplings. Pass tied=False."
        )

    def _start_fields(self, node_weights: Floats) -> Floats:
        """Begin at the fields of independent spins. Gives the spins' standard deviations."""
        (low, high), fields = self.model.spins, slice(self.n_fields)
        field_is_free = "field" in self.model.free_parameters()
        share = node_weights[:, 1] / node_weights.sum(axis=1)
        constant = (share * (1 - share) < 1e-13) & field_is_free
        if constant.any():
            self._limits[fields][constant] = np.where(share[constant] > 0.5, np.inf, -np.inf)
            self._require_uncoupled()
            if not self.is_penalised:
                raise self.no_maximum(np.flatnonzero(constant), "such a column is constant")
        share = np.clip(np.nan_to_num(share, nan=0.5), 1e-9, 1 - 1e-9)
        self._means = low + (high - low) * share
        deviations: Floats = (high - low) * np.sqrt(share * (1 - share))
        self.scale[fields] = deviations
        if field_is_free:
            self.base[fields] = np.log(share / (1 - share)) / (high - low)
        return deviations

    def _start_couplings(self, edge_weights: Floats, deviations: Floats) -> None:
        """Scale the couplings, hold those of constant spins, and refuse any that are infinite."""
        couplings, pairs = slice(self.n_fields, None), self.model.layout.pairs
        self.scale[couplings] = np.hypot(deviations[pairs].prod(axis=1), np.sqrt(self.l2 / self.n))
        idle = self._touches_constant_spin()
        self.n_held_at_zero = int((self.free[couplings] & idle).sum())
        self.free[couplings] &= ~idle
        self._edge_weights = edge_weights
        if not self.summary.n_missing:
            self.require_every_cell()

    def require_every_cell(self) -> None:
        if self.is_penalised or self._edge_weights is None:
            return
        rarest = self._edge_weights.min(axis=1, initial=np.inf)
        has_empty_cell = (rarest <= 1e-13 * self.n) & self.free[self.n_fields :]
        if has_empty_cell.any() and "field" in self.model.free_parameters():
            cause = "on such an edge, one of the four pairs of spins never occurs"
            raise self.no_maximum(self.n_fields + np.flatnonzero(has_empty_cell), cause)

    def shares_seen(self, rows: CodedRows) -> Floats:
        nodes, edges = _cell_weights(self.model, self.summary, rows)
        assert edges is not None
        counts = self.model.tie(np.ones(len(nodes)), np.ones(len(edges)))
        return self.model.tie(nodes.sum(axis=1), edges.sum(axis=1)) / counts / self.n

    @property
    def all_shared(self) -> bool:
        return len(self.model.shared_parameters()) == self.size

    def fitted_model(self, theta: Floats) -> SpinModel:
        return self.model.at_natural(self.eta(theta) + self._limits)

    def centring(self, theta: Floats, transposed: bool = False) -> Floats:
        if self._means is None or self.model.is_tied("coupling"):
            return super().centring(theta)
        n, pairs = self.n_fields, self.model.layout.pairs
        whole, shift = np.zeros(len(self.base)), np.zeros(len(self.base))
        whole[self.free] = theta
        means_at_other_end = self._means[pairs[:, ::-1]]
        if transposed:
            shift[n:] = -(whole[pairs] * means_at_other_end).sum(axis=1)
        else:
            pulls = whole[n:, None] * means_at_other_end
            shift[:n] = -np.bincount(pairs.reshape(-1), pulls.reshape(-1), n)
        return shift[self.free]

    def in_words(self, entries: Ints) -> str:
        model, nodes = self.model, self.model.nodes
        edges = entries[entries >= self.n_fields] - self.n_fields
        name = "coupling" if len(edges) else "field"
        if model.is_tied(name):
            return f"the {name}"
        if name == "field":
            return f"the field of {first_of([nodes[i] for i in entries[:MAX_NAMED]], len(entries))}"
        named = [(nodes[i], nodes[j]) for i, j in model.layout.pairs[edges[:MAX_NAMED]]]
        return f"the coupling on {first_of(named, len(edges))}"

    def _penalty_helps(self, entries: Ints) -> bool:
        # A penalised fit gives a constant spin its infinite field.
        return super()._penalty_helps(entries) or bool(self._limits[entries].all())

    def conditionals(self, rows: CodedRows) -> Conditionals:
        return spin_conditionals(self, rows)

    def linear_response(self) -> LinearResponse:
        return LinearResponse(self)


def _cell_weights(
    model: SpinModel, summary: Totals, rows_with_gaps: CodedRows | None
) -> CellWeights:
    """From the rows that have all of a table's spins. Each spin must have a field of its own."""
    n, (low, high) = len(model.nodes), model.spins
    if rows_with_gaps is not None:
        graph = model.layout.graph
        cells = rows_with_gaps.total(
            lambda codes, weights: graph.compiled.count(codes.astype(np.int32, order="F"), weights)
        )
        return CellWeights(cells[: 2 * n].reshape(n, 2), cells[2 * n :].reshape(-1, 4))
    total, span = summary.n, high - low
    highs = (summary.sums[:n] - low * total) / span
    nodes = np.column_stack([total - highs, highs])
    if model.is_tied("coupling"):
        return CellWeights(nodes, None)
    first, second = highs[model.layout.pairs.T]
    both = (summary.sums[n:] - low * low * total - low * span * (first + second)) / span**2
    neither = total - first - second + both
    return CellWeights(nodes, np.column_stack([neither, second - both, first - both, both]))
