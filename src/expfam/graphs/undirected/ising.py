"""The Ising model."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from expfam._types import Values
from expfam.core.domains import Real, RealVector
from expfam.core.parameters import frozen
from expfam.data.labels import ABSENT
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import DataError
from expfam.graphs.inference.checks import Origin
from expfam.graphs.inference.exact import tree_entries
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.inference.samplers import Sampler
from expfam.graphs.inference.spin_samplers import GraphSampler, LatticeSampler
from expfam.graphs.inference.spins import Enumerated, Spins
from expfam.graphs.inference.support import NEAR_ZERO
from expfam.graphs.undirected.layouts import Lattice, Layout, layout_of
from expfam.graphs.undirected.spin_rows import CODINGS, SpinRows
from expfam.graphs.variables import Variables

MAX_BLOCKED = 10_000  # spins, and table entries for each, up to which near-copies make a block
BLOCK_ENTRIES = 256


class Fields(RealVector):
    """An infinite field holds its spin at one value."""

    text = "a number, or one for each node"

    def contains(self, value: Any) -> Any:
        return ~np.isnan(value).any(axis=-1)

    def on_boundary(self, value: Any) -> Any:
        return np.isinf(value)


class Ising(SpinRows):
    """p(x) ∝ exp(Σ field_i x_i + Σ coupling_ij x_i x_j), with each edge counted once.

    `nodes` is a count or a list of names. `edges` is a list of pairs or a SciPy sparse matrix; none
    means all pairs. `coupling` is a number, one for each edge, or a symmetric matrix.
    """

    field = Fields()
    coupling = RealVector()

    def __init__(
        self, nodes: int | Sequence[Hashable], edges: Any = None, *, field: Any = None,
        coupling: Any = None, spins: tuple[int, int] = (-1, 1),
    ) -> None:  # fmt: skip
        if edges is None and hasattr(coupling, "tocoo"):
            edges = coupling
        self._build(layout_of(nodes, edges), field, coupling, spins, False)

    @classmethod
    def lattice(
        cls, shape: int | tuple[int, ...], periodic: Any = True, *, field: Any = None,
        coupling: Any = None, spins: tuple[int, int] = (-1, 1), tied: bool = True,
    ) -> Ising:  # fmt: skip
        """Nearest neighbours in 1 to 3 dimensions, numbered in row-major order.

        It has one field and one coupling, unless it is given arrays or `tied=False`.
        """
        model = object.__new__(cls)
        model._build(Lattice(shape, periodic), field, coupling, spins, tied)
        return model

    def _build(self, layout: Layout, field: Any, coupling: Any, spins: Any, tied: bool) -> None:
        if tuple(spins) not in CODINGS:
            raise ValueError(f"spins must be (-1, 1) or (0, 1), not {spins!r}")
        spins = CODINGS[CODINGS.index(tuple(spins))]
        variables = Variables(layout.names, [spins], layout.shape)
        if hasattr(field, "keys"):
            if len(field.keys()) != len(variables):
                raise ValueError("field needs one value for each node")
            field = [field[name] for name in layout.names]
        if hasattr(coupling, "tocoo") or np.ndim(coupling) == 2:
            coupling = _on_edges(coupling, layout)
        if np.shape(field) == layout.shape:
            field = np.reshape(field, -1)
        given, domains = {"field": field, "coupling": coupling}, dict(self.domains)
        for (name, value), size in zip(
            given.items(), (len(variables), layout.n_edges), strict=True
        ):
            if np.shape(value) not in ((), (size,)):
                what = "node" if name == "field" else "edge"
                raise ValueError(
                    f"{name} needs one value, or one for each {what} ({size}), not shape "
                    f"{np.shape(value)}"
                )
            if tied and not np.ndim(value):
                domains[name] = Real()
            elif value is not None:
                given[name] = np.broadcast_to(value, size)
        if not layout.n_edges:
            del domains["coupling"]
            given["coupling"] = frozen(np.empty(0))
        vars(self).update(_layout=layout, variables=variables, domains=domains)
        super().__init__(spins=spins, **given)

    def _check_together(self) -> None:
        for name, value in self.parameter_values().items():
            if value is not None and np.any(np.isfinite(value) & (np.abs(value) > 1e290)):
                raise ValueError(f"{name} is too large to sum: it must be within ±1e290")
        if self.free_parameters() or not np.isinf(self.field).any():
            return
        if np.any(self._couplings() * np.isinf(self.field)[self._layout.pairs].any(axis=1)):
            raise ValueError("A node with an infinite field can have no couplings")

    # Structure

    @property
    def edges(self) -> Any:
        """Pairs of nodes: an array of shape (edges, 2) where they are numbered, else a list."""
        names, pairs = self.nodes, self._layout.pairs
        return (
            pairs if isinstance(names, range) else [(names[i], names[j]) for i, j in pairs.tolist()]
        )

    def _fields(self) -> np.ndarray:
        return np.broadcast_to(self.field, len(self.nodes))

    def _couplings(self) -> np.ndarray:
        return np.broadcast_to(self.coupling, self._layout.n_edges)

    def coupling_matrix(self, sparse: bool = False) -> Any:
        """The symmetric matrix of couplings, with zeros on its diagonal."""
        from scipy.sparse import coo_array

        self.unset("field").with_values({"field": 0}).require_set("coupling_matrix")
        n = len(self.nodes)
        require_memory(8 * n * n * (not sparse), MAX_MEMORY, "This matrix", "Pass sparse=True.")
        upper = coo_array((self._couplings(), tuple(self._layout.pairs.T)), (n, n)).tocsr()
        return upper + upper.T if sparse else (upper + upper.T).toarray()

    def entry_labels(self, name: str, value: Any) -> list[str]:
        if self._tied(name):
            return [name]
        if name == "field":
            return [f"field[{node}]" for node in self.nodes]
        return [
            f"coupling[{self.nodes[i]}, {self.nodes[j]}]" for i, j in self._layout.pairs.tolist()
        ]

    def identity(self) -> tuple[Any, ...]:
        return self._layout.identity(), self.spins, super().identity()

    def statistic_name(self) -> str:
        ties = self._tied("field"), self._tied("coupling")
        digest = hashlib.sha256(repr((self._layout.identity(), ties)).encode()).hexdigest()[:8]
        return (
            f"Ising({len(self.nodes)} nodes, {self._layout.n_edges} edges {digest}, "
            f"spins={self.spins})"
        )

    def __repr__(self) -> str:
        size = f"{len(self.nodes)} nodes, {self._layout.n_edges} edges"
        given = super().__repr__()[len("Ising(") : -1]
        head = f"Ising(<{size}>" if self.shape is None else f"Ising.lattice({self.shape}"
        return f"{head}, {given}{', ' * bool(given)}spins={self.spins})"

    # Other forms

    def _as_spins(self) -> Spins:
        """The same weights for spins of ±1. An infinite field counts as 0."""
        field = np.nan_to_num(self._fields(), posinf=0, neginf=0)
        coupling = self._couplings()
        layout = self._layout
        if self.spins == (-1, 1):
            return Spins(layout.pairs, field, coupling)
        constant = field.sum() / 2 + coupling.sum() / 4
        return Spins(
            layout.pairs, field / 2 + layout.at_nodes(coupling) / 4, coupling / 4, constant
        )

    def with_spins(self, spins: tuple[int, int]) -> Ising:
        """The same distribution, with its spins coded as (-1, 1) or as (0, 1)."""
        self.require_set("with_spins")
        field, coupling, layout = self.field, self.coupling, self._layout
        if tuple(spins) != self.spins:
            if self._tied("coupling") and isinstance(layout, Lattice) and all(layout.wraps):
                around = coupling * 2 * len(layout.shape)
            else:
                around = layout.at_nodes(self._couplings())
            to_bits = self.spins == (-1, 1)
            field = 2 * (field - around) if to_bits else field / 2 + around / 4
            coupling = coupling * (4 if to_bits else 0.25)
        model = object.__new__(Ising)
        model._build(layout, field, coupling, spins, layout.shape is not None)
        return model

    @property
    def overcomplete(self) -> tuple[np.ndarray, np.ndarray]:
        """The log tables of the nodes, of shape (nodes, 2), and of the edges, (edges, 2, 2)."""
        self.require_set("overcomplete")
        tables, n = self.log_tables, len(self.nodes)
        return tables[: 2 * n].reshape(n, 2).copy(), tables[2 * n :].reshape(-1, 2, 2).copy()

    def from_overcomplete(self, node_tables: Any, edge_tables: Any) -> Ising:
        """The model on the same graph whose distribution these log tables give."""
        layout, (low, high) = self._layout, self.spins
        nodes, edges = np.asarray(node_tables, np.float64), np.asarray(edge_tables, np.float64)
        if nodes.shape != (len(self.nodes), 2) or edges.shape != (layout.n_edges, 2, 2):
            raise ValueError(
                f"The tables need shapes ({len(self.nodes)}, 2) and ({layout.n_edges}, 2, 2)"
            )
        coupling = edges[:, 1, 1] - edges[:, 1, 0] - edges[:, 0, 1] + edges[:, 0, 0]
        rises = np.column_stack([edges[:, 1, 0], edges[:, 0, 1]]) - edges[:, :1, 0]
        field = (
            nodes[:, 1]
            - nodes[:, 0]
            + np.bincount(layout.pairs.reshape(-1), rises.reshape(-1), len(nodes))
        )
        model = object.__new__(Ising)
        model._build(layout, field, coupling, (0, 1), False)
        return model.with_spins((low, high))

    # Inference

    @property
    def graph(self) -> FactorGraph:
        return self._layout.graph

    def _compute_log_tables(self) -> np.ndarray:
        values, field = np.array(self.spins), self._fields()[:, None]
        held = np.where((field > 0) == [False, True], 0, -np.inf)
        nodes = np.where(np.isinf(field), held, field * values)
        return np.append(nodes, np.multiply.outer(self._couplings(), np.outer(values, values)))

    @cached_property
    def sparse_couplings(self) -> Any:
        """The symmetric matrix of couplings, kept for the passes of a fit."""
        return self.coupling_matrix(sparse=True)

    def _enumerates(self, evidence: np.ndarray, max_memory: float) -> bool:
        n = np.count_nonzero(evidence == ABSENT)
        return bool(
            n < 40 and 24 * 2.0**n <= max_memory and np.isfinite(self.field).all()
            and (n <= 10 or 2.0**n < 4 * tree_entries(self.graph, evidence))
        )  # fmt: skip

    def exact_inference(self, evidence: np.ndarray, max_memory: float) -> Any:
        if self._enumerates(evidence, max_memory):
            return Enumerated(self._as_spins(), evidence)
        if self.shape is not None and np.count_nonzero(evidence != ABSENT) * 10 < len(evidence):
            # A lattice's narrowest cut is known, so a large one is refused with no search.
            cut = len(self.nodes) // max(self.shape)
            advice = 'Use gibbs(), or infer(method="gibbs").'
            require_memory(2.0 ** min(cut, 99) * (cut > 60), max_memory, "Exact inference", advice)
        return super().exact_inference(evidence, max_memory)

    def _sampled_spins(self, evidence: np.ndarray) -> Spins:
        spins = self._as_spins()
        if np.isinf(self.field).any():
            if np.any(np.isinf(self.field) & (evidence == (self.field < 0))):
                raise DataError("The evidence is impossible: it goes against an infinite field")
            spins = spins._replace(
                field=np.where(np.isinf(self.field), np.sign(self.field) * 400, spins.field)
            )
            spins = spins._replace(constant=spins.constant - 400 * np.isinf(self.field).sum())
        return spins.given(evidence)

    def gibbs_sampler(
        self,
        evidence: np.ndarray,
        codes: np.ndarray,
        rng: np.random.Generator,
        max_memory: float = MAX_MEMORY,
    ) -> Sampler:
        spins, n = self._sampled_spins(evidence), len(self.nodes)
        # The general sampler is far slower, so it is used only where it can draw all at once.
        near_copies = 2 * np.abs(spins.coupling).max(initial=0) >= NEAR_ZERO
        if near_copies and n <= MAX_BLOCKED and self.exact_cost() <= BLOCK_ENTRIES * max(n, 256):
            return super().gibbs_sampler(evidence, codes, rng, max_memory)
        return GraphSampler(spins, codes[:, evidence == ABSENT], rng)

    def retuned_sampler(self, sampler: Sampler, rng: np.random.Generator) -> Sampler:
        if not isinstance(sampler, GraphSampler):
            return super().retuned_sampler(sampler, rng)
        sampler.retune(self._as_spins())
        return sampler

    def exact_cost(self) -> float:
        n = len(self.nodes)
        if self.shape is not None and n // max(self.shape) > 30:
            return np.inf
        return min(2.0 ** min(n, 99), super().exact_cost())

    def _all_possible(self, codes: np.ndarray) -> bool:
        return bool(np.isfinite(self.field).all()) or super()._all_possible(codes)

    def sampler_at(self, codes: np.ndarray, rng: np.random.Generator) -> Sampler:
        layout = self._layout
        uniform = all(
            np.size(value) and np.ptp(value) == 0 for value in (self.field, self.coupling)
        )
        if isinstance(layout, Lattice) and uniform and (self.spins == (-1, 1) or all(layout.wraps)):
            field, coupling = (float(np.ravel(value)[0]) for value in (self.field, self.coupling))
            constant = 0.0
            if self.spins == (0, 1):
                constant = field * len(self.nodes) / 2 + coupling * layout.n_edges / 4
                field, coupling = field / 2 + coupling * len(layout.shape) / 2, coupling / 4
            return LatticeSampler(layout.shape, layout.wraps, field, coupling, constant, codes, rng)
        return super().sampler_at(codes, rng)

    def _mirror_gain(self, codes: np.ndarray) -> np.ndarray:
        field = self.field if self.spins == (-1, 1) else self._as_spins().field
        return -2 * np.sum(field * (2.0 * codes - 1), axis=1)

    def _origin(self) -> Origin:
        return super()._origin()._replace(decode=self.decode_rows, spins=self.spins)

    # Natural parameters

    @property
    def natural_size(self) -> int:
        return len(
            self._tie(
                np.broadcast_to(0.0, len(self.nodes)), np.broadcast_to(0.0, self._layout.n_edges)
            )
        )

    def _pull(self, cells: np.ndarray) -> np.ndarray:
        values, n = np.array(self.spins), len(self.nodes)
        nodes, edges = cells[: 2 * n].reshape(n, 2), cells[2 * n :].reshape(-1, 4)
        return self._tie(nodes @ values, edges @ np.outer(values, values).reshape(-1))

    def _from_spin_moments(self, moments: np.ndarray, one: float) -> np.ndarray:
        """T from the ±1 spins and their products, along the last axis. `one` is the mean of 1."""
        nodes, edges = np.split(moments, [len(self.nodes)], axis=-1)
        if self.spins == (0, 1):
            ends = nodes[..., self._layout.pairs].sum(axis=-1)
            nodes, edges = (one + nodes) / 2, (one + ends + edges) / 4
        return self._tie(nodes, edges)

    def _moments_of(self, exact: Any) -> np.ndarray:
        if isinstance(exact, Enumerated):
            return self._from_spin_moments(exact.mean(), 1)
        return super()._moments_of(exact)

    def _fisher(self) -> np.ndarray:
        if not self._enumerates(self.graph.nothing_seen(), MAX_MEMORY):
            return super()._fisher()
        half = self._from_spin_moments(self._unconditioned().covariance(), 0)
        return self._from_spin_moments(half.T, 0)

    def _natural(self) -> np.ndarray:
        return np.append(self.field, self.coupling)

    def values_from_natural(self, eta: np.ndarray) -> Values:
        field, coupling = np.split(eta, [1 if self._tied("field") else len(self.nodes)])
        values = {"field": field, "coupling": coupling}
        return {
            name: values[name][0] if self._tied(name) else values[name] for name in self.domains
        }

    def _mean_log_weight(self, other: Any) -> float:
        if np.isinf(other.field).any():
            return super()._mean_log_weight(other)
        return float(self._moments() @ other._natural())


def _on_edges(matrix: Any, layout: Layout) -> np.ndarray:
    from scipy.sparse import csr_array

    n = len(layout.names)
    if hasattr(matrix, "loc") and set(matrix.columns) == set(layout.names):
        matrix = matrix.loc[list(layout.names), list(layout.names)]
    if np.shape(matrix) != (n, n):
        raise ValueError(
            f"A matrix of couplings must have shape ({n}, {n}), not {np.shape(matrix)}"
        )
    matrix = csr_array(matrix if hasattr(matrix, "tocoo") else np.asarray(matrix), dtype=np.float64)
    if not abs(matrix - matrix.T).max() <= 1e-12 * abs(matrix).max() or matrix.diagonal().any():
        raise ValueError("A matrix of couplings must be finite and symmetric, with a zero diagonal")
    values = matrix[*layout.pairs.T] if layout.n_edges else np.empty(0)
    if matrix.count_nonzero() > 2 * np.count_nonzero(values):
        raise ValueError("The matrix has couplings between nodes that share no edge")
    return values
