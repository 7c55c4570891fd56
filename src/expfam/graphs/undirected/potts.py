"""The Potts model: a Markov network on a lattice, whose neighbours gain a weight by agreeing."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from expfam._types import Bools, Floats, Ints, Shape, Values
from expfam.core.array_domains import RealMatrix, RealVector
from expfam.core.domains import Domain, Real
from expfam.core.parameters import short
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.data.networkx_graphs import Links
from expfam.graphs.inference.clusters import Agreements
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.reading import NetworkRows
from expfam.graphs.rows import CodedRows
from expfam.graphs.tables import Scopes, Tables
from expfam.graphs.undirected.clique_model import CliqueStructure
from expfam.graphs.undirected.codings import Chosen, Coding
from expfam.graphs.undirected.layouts import Lattice
from expfam.graphs.undirected.learning.clique_problem import CliqueProblem
from expfam.graphs.undirected.markov import MarkovNet
from expfam.graphs.undirected.spin_model import ImageRows
from expfam.graphs.variables import Variables, declared_states


class PottsStructure(CliqueStructure):
    """A table for each site and for each edge. η is any fields, and then the couplings."""

    def __init__(
        self, variables: Variables, lattice: Lattice, has_field: bool, is_tied: bool
    ) -> None:
        self.variables, self.lattice = variables, lattice
        self.has_field, self.is_tied = has_field, is_tied
        self.n_states = len(variables.states_of(0))
        self.features = {}  # they are many and regular, so only the coding lists them

    def __reduce__(self) -> tuple[object, ...]:  # type: ignore[override]
        return type(self), (self.variables, self.lattice, self.has_field, self.is_tied)

    @cached_property
    def scopes(self) -> Scopes:  # type: ignore[override]
        return tuple(map(tuple, self.graph.scope_list))

    @cached_property
    def graph(self) -> FactorGraph:
        size = 24 * self.n_states**2 * self.lattice.n_edges
        advice = "Use a smaller one; only gibbs(clusters=True) needs no tables."
        require_memory(size, MAX_MEMORY, "The tables of this lattice", advice)
        return self.lattice.graph_of(self.n_states)

    @cached_property
    def coding(self) -> Coding:
        from scipy import sparse

        k, n_edges = self.n_states, self.lattice.n_edges
        n_site_cells = k * len(self.variables)
        agreeing = n_site_cells + np.add.outer(k * k * np.arange(n_edges), (k + 1) * np.arange(k))
        n_fields, n_couplings = n_site_cells * self.has_field, 1 if self.is_tied else n_edges
        cells = np.append(np.arange(n_fields), agreeing)
        of_edges = np.repeat(np.arange(n_edges) * (not self.is_tied), k)
        features = np.append(np.arange(n_fields), n_fields + of_edges)
        shape = self.graph.n_cells, n_fields + n_couplings
        matrix = sparse.csr_array((np.ones(len(cells)), (cells, features)), shape)
        return Chosen(matrix, np.repeat([1, 2], [n_fields, n_couplings]))


class Potts(MarkovNet):
    """What `MarkovNet.potts` returns."""

    clique_structure: PottsStructure
    coupling: Floats

    def __init__(self, shape: Any, states: Any, periodic: Any, coupling: Any, field: Any) -> None:
        lattice, labels = Lattice(shape, periodic), declared_states(states)
        self.variables = Variables(lattice.names, [labels], lattice.shape)
        if np.shape(coupling) not in ((), (lattice.n_edges,)):
            raise ValueError(
                f"coupling needs one value, or one for each edge ({lattice.n_edges}), not shape "
                f"{np.shape(coupling)}"
            )
        is_tied, given = not np.ndim(coupling), {"coupling": coupling}
        domains: dict[str, Domain] = {"coupling": Real() if is_tied else RealVector()}
        if field is not None:
            domains = {"field": RealMatrix(), **domains}
            given["field"] = _by_site(field, lattice.shape, len(labels))
        self.domains = domains
        self.clique_structure = PottsStructure(self.variables, lattice, field is not None, is_tied)
        # MarkovNet's own would lay out a table for each edge, which a lattice does without.
        super(MarkovNet, self).__init__(**given)

    @property
    def shape(self) -> Shape:
        """The sides of the lattice."""
        return self.clique_structure.lattice.shape

    @property
    def edges(self) -> Ints:
        """The pairs of sites, in the order of the couplings: shape (edges, 2)."""
        return self.clique_structure.lattice.pairs

    @property
    def weights(self) -> Floats | None:  # type: ignore[override]
        """η."""
        if self.free_parameters():
            return None
        return np.concatenate([np.ravel(value) for value in self.parameter_values().values()])

    @property
    def features(self) -> None:
        return None

    @cached_property
    def row_spec(self) -> NetworkRows:
        return ImageRows(variables=self.variables, width=len(self.variables), image=self.shape)

    def _n_fields(self) -> int:
        structure = self.clique_structure
        return structure.has_field * len(self.nodes) * structure.n_states

    def values_from_natural(self, eta: Floats) -> Values:
        field, coupling = np.split(eta, [self._n_fields()])
        values = {"coupling": coupling[0] if self.clique_structure.is_tied else coupling}
        return values | {"field": field.reshape(len(self.nodes), -1)} if len(field) else values

    def count_parameters(self, free: tuple[str, ...]) -> int:
        # A constant can be added to the fields of a site.
        of_fields = self._n_fields() - len(self.nodes) if "field" in free else 0
        return of_fields + (self.natural_size - self._n_fields()) * ("coupling" in free)

    def _are_entries_of(self, names: tuple[str, ...]) -> Bools:
        """For each entry of η."""
        sizes = self._n_fields(), self.natural_size - self._n_fields()
        return np.repeat(["field" in names, "coupling" in names], sizes)

    def _covariance_of_entries(self, cov: Floats, free: tuple[str, ...]) -> Floats:
        kept = self._are_entries_of(free)
        return cov[np.ix_(kept, kept)]

    def fitting_problem(
        self, summary: Tables, l1: float, l2: float, rows_with_gaps: CodedRows | None
    ) -> CliqueProblem:
        free = self.free_parameters()
        zeros = self.values_from_natural(np.zeros(self.natural_size))
        held = self.with_values({name: zeros[name] for name in free}).finite_natural()
        is_estimated = self._are_entries_of(free)
        # A constant can be added to the fields of a site, so that of its first state stays at 0.
        is_estimated[: self._n_fields() : self.clique_structure.n_states] = False
        return CliqueProblem(self, summary, l1, l2).with_free(is_estimated, held)

    def starting_natural(self) -> Floats:
        field, coupling = np.split(self.finite_natural(), [self._n_fields()])
        by_site = field.reshape(-1, self.clique_structure.n_states)
        return np.append(by_site - by_site[:, :1], coupling)

    def weight_names(self, entries: Ints) -> list[object]:
        return list(dict.fromkeys("field" if i < self._n_fields() else "coupling" for i in entries))

    def has_zeros(self) -> bool:
        return False

    def as_agreements(self) -> Agreements:
        structure = self.clique_structure
        no_field = np.broadcast_to(0.0, (len(self.nodes), structure.n_states))
        coupling = np.broadcast_to(self.coupling, len(self.edges))
        return Agreements(self.edges, self.parameter_values().get("field", no_field), coupling)

    def links(self) -> Links:
        edges = [(i, j) for i, j in self.edges.tolist()]
        if self.coupling is None:
            return Links(self.nodes, edges)
        return Links.weighted(self.nodes, edges, np.broadcast_to(self.coupling, len(edges)))

    def entry_labels(self, name: str, value: Floats) -> list[str]:
        if name == "field":
            states = self.variables.states_of(0)
            return [f"field[{site}, {state}]" for site in self.nodes for state in states]
        is_tied = self.clique_structure.is_tied
        return [name] if is_tied else [f"coupling[{i}, {j}]" for i, j in self.edges.tolist()]

    def structure(self) -> dict[str, object]:
        structure = self.clique_structure
        return {
            "shape": self.shape,
            "states": self.variables.states_of(0),
            "periodic": structure.lattice.wraps,
            "has_field": structure.has_field,
            "tied": structure.is_tied,
        }

    @classmethod
    def from_structure(cls, structure: Mapping[str, Any]) -> Self:
        shape, states, periodic = structure["shape"], structure["states"], structure["periodic"]
        coupling = None if structure["tied"] else np.zeros(Lattice(shape, periodic).n_edges)
        field = np.zeros(len(states)) if structure["has_field"] else None
        return cls(shape, states, periodic, coupling, field)

    def identity(self) -> tuple[object, ...]:
        # The lattice stands for MarkovNet's list of cliques.
        return tuple(self.structure().values()), super(MarkovNet, self).identity()

    def statistic_name(self) -> str:
        return f"Potts({self.shape}, periodic={self.clique_structure.lattice.wraps})"

    def __repr__(self) -> str:
        given = "".join(f", {name}={short(value)}" for name, value in self.set_values().items())
        return f"MarkovNet.potts({self.shape}, {self.clique_structure.n_states}{given})"


def _by_site(field: Any, shape: Shape, n_states: int) -> Any:
    """The user's fields, with a row for each site."""
    table_shape = int(np.prod(shape)), n_states
    if np.shape(field) not in ((n_states,), table_shape, (*shape, n_states)):
        raise ValueError(
            f"field needs a number for each state, or shape {(*shape, n_states)}; not shape "
            f"{np.shape(field)}"
        )
    return np.broadcast_to(np.reshape(field, (-1, n_states)), table_shape)
