"""The Ising model: how it is built and converted, and its own quick ways of inference."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Codes, Floats, Ints
from expfam.core.domains import Real
from expfam.core.parameters import frozen, short
from expfam.data.labels import ABSENT
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.data.networkx_graphs import Links, is_networkx, undirected_edges
from expfam.errors import DataError
from expfam.graphs.factors import ExactAnswers
from expfam.graphs.inference.checks import Origin
from expfam.graphs.inference.exact import tree_entries
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.samplers import Sampler
from expfam.graphs.inference.spin_samplers import GraphSampler, LatticeSampler
from expfam.graphs.inference.spins import Enumerated, Spins
from expfam.graphs.inference.support import NEAR_ZERO
from expfam.graphs.reading import digest
from expfam.graphs.rows import CodedRows
from expfam.graphs.undirected.base import Undirected
from expfam.graphs.undirected.layouts import (
    Lattice,
    Layout,
    couplings_on_edges,
    is_sparse,
    layout_of,
)
from expfam.graphs.undirected.learning.spin_problem import SpinProblem
from expfam.graphs.undirected.log_linear import require_summable
from expfam.graphs.undirected.spin_model import BITS, SIGNS, SpinModel
from expfam.graphs.variables import Variables
from expfam.summaries.totals import Totals

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_BLOCKED = 10_000  # spins, and table entries for each, up to which near-copies make a block
BLOCK_ENTRIES = 256
CERTAIN_FIELD = 400  # stands for an infinite one in a sampler: the other spin's chance rounds to 0


class Ising(SpinModel, Undirected[Totals]):
    """Spins on a graph, with p(x) ∝ exp(Σ field_i x_i + Σ coupling_ij x_i x_j).

    Each edge is counted once. A positive coupling makes its two spins agree, and a positive field
    favours a spin's higher value. A parameter that is left out is estimated by `fit`.
    `Ising.lattice` makes a grid.

    Parameters
    ----------
    nodes : int, list or networkx.Graph
        A count of the spins, or their names. A graph gives the edges too.
    edges : list of pairs, or SciPy sparse matrix, optional
        The pairs that interact. By default, all; or those of a `coupling` that is a sparse matrix.
    field : float, array or mapping, optional
        One number, or one for each node. An infinite field holds its spin at one value. Such a
        spin has no couplings, and `infer().log_partition` leaves its field out of the weights.
    coupling : float, array or matrix, optional
        One number, one for each edge, or a symmetric matrix.
    spins : {(-1, 1), (0, 1)}
        The two values of a spin.

    Attributes
    ----------
    field, coupling : ndarray, float or None
        A value for each of `nodes` and for each of `edges`. A lattice may have one for all.
    spins : tuple of int
        As given.

    Examples
    --------
    Ask about a model whose parameters are known:

    >>> model = ef.Ising(["a", "b", "c"], [("a", "b"), ("b", "c")], field=0, coupling=[0.8, -0.4])
    >>> model.infer({"a": 1}).marginals["b"].round(3)
    array([0.168, 0.832])
    >>> model.logpdf([[1, 1, -1]]).round(3)
    array([-1.248])

    Estimate a coupling for every pair:

    >>> fit = ef.Ising(["a", "b", "c"]).fit(model.sample(5000, rng=0))
    >>> fit.model.edges
    [('a', 'b'), ('a', 'c'), ('b', 'c')]
    >>> fit.params["coupling"].round(1) + 0
    array([ 0.8,  0. , -0.4])

    A large model is sampled by `gibbs`, and is fitted by pseudolikelihood:

    >>> images = ef.Ising.lattice((40, 40), field=0, coupling=0.3).gibbs(200, 10, rng=0).state
    >>> fit = ef.Ising.lattice((40, 40), field=0).fit(images)
    >>> fit.method, round(fit.params["coupling"], 1)
    ('pseudolikelihood', 0.3)
    """

    def __init__(
        self,
        nodes: Any,
        edges: Any = None,
        *,
        field: Any = None,
        coupling: Any = None,
        spins: tuple[int, int] = (-1, 1),
    ) -> None:
        if is_networkx(nodes) and edges is None:
            nodes, edges = list(nodes), nodes
        if is_networkx(edges):
            edges = undirected_edges(edges)
        if edges is None and is_sparse(coupling):
            edges = coupling
        self._build(layout_of(nodes, edges), field, coupling, spins, tied=False)

    @classmethod
    def lattice(
        cls,
        shape: int | tuple[int, ...],
        periodic: bool | Sequence[bool] = True,
        *,
        field: Any = None,
        coupling: Any = None,
        spins: tuple[int, int] = (-1, 1),
        tied: bool = True,
    ) -> Self:
        """Nearest neighbours in 1 to 3 dimensions, numbered in row-major order.

        Its data may be rows, a stack of images, or one image.

        Parameters
        ----------
        shape : int or tuple of int
            The sides.
        periodic : bool, or one for each axis
            Whether the ends are joined. A side of 1 or 2 does not wrap.
        field, coupling, spins
            As for `Ising`. The field may also be an image.
        tied : bool
            Whether there is one field and one coupling. One that is given as an array is not tied.

        Returns
        -------
        Ising

        Examples
        --------
        >>> ef.Ising.lattice((3, 4), field=0, coupling=0.3)
        Ising.lattice((3, 4), field=0.0, coupling=0.3, spins=(-1, 1))
        """
        return cls._on_layout(Lattice(shape, periodic), field, coupling, spins, tied)

    @classmethod
    def _on_layout(
        cls, layout: Layout, field: Any, coupling: Any, spins: tuple[int, int], tied: bool
    ) -> Self:
        model = object.__new__(cls)
        cls._build(model, layout, field, coupling, spins, tied)
        return model

    def _build(
        self, layout: Layout, field: Any, coupling: Any, spins: tuple[int, int], tied: bool
    ) -> None:
        """The work of the constructor, once the graph is known."""
        if tuple(spins) not in (SIGNS, BITS):
            raise ValueError(f"spins must be (-1, 1) or (0, 1), not {spins!r}")
        self.spins = SIGNS if tuple(spins) == SIGNS else BITS
        self.layout, self.variables = layout, Variables(layout.names, [self.spins], layout.shape)
        if hasattr(field, "keys"):
            if len(field.keys()) != len(layout.names):
                raise ValueError("field needs one value for each node")
            field = [field[name] for name in layout.names]
        if is_sparse(coupling) or np.ndim(coupling) == 2:
            coupling = couplings_on_edges(coupling, layout)
        if np.shape(field) == layout.shape:
            field = np.reshape(field, -1)
        given, domains = {"field": field, "coupling": coupling}, dict(self.domains)
        sizes = ("field", "node", len(layout.names)), ("coupling", "edge", layout.n_edges)
        for name, unit, size in sizes:
            shape = np.shape(given[name])
            if shape not in ((), (size,)):
                raise ValueError(
                    f"{name} needs one value, or one for each {unit} ({size}), not shape {shape}"
                )
            if tied and not shape:
                domains[name] = Real()
            elif given[name] is not None:
                given[name] = np.broadcast_to(given[name], size)
        if not layout.n_edges:
            del domains["coupling"]
            given["coupling"] = frozen(np.empty(0))
        self.domains = domains
        super().__init__(**given)

    def _check_together(self) -> None:
        require_summable(self.set_values())
        if self.free_parameters() or not np.isinf(self.field).any():
            return
        coupled_ends = self.layout.pairs[self._couplings() != 0].reshape(-1)
        if len(held := coupled_ends[np.isinf(self.field)[coupled_ends]]):
            raise ValueError(
                f"The Ising node {self.nodes[held[0]]!r} has an infinite field, so it can have no "
                "couplings. Give it a finite field, and hold its spin by the evidence of infer."
            )

    def fitting_problem(
        self, summary: Totals, l1: float, l2: float, rows_with_gaps: CodedRows | None
    ) -> SpinProblem:
        return SpinProblem(self, summary, l1, l2, rows_with_gaps)

    # Structure

    @property
    def edges(self) -> Ints | list[tuple[Hashable, Hashable]]:
        """Pairs of nodes: an array of shape (edges, 2) where they are numbered, else a list.

        Examples
        --------
        >>> ef.Ising(["a", "b", "c"]).edges
        [('a', 'b'), ('a', 'c'), ('b', 'c')]
        """
        return self.layout.pairs if isinstance(self.nodes, range) else self._named_edges()

    def _named_edges(self) -> list[tuple[Hashable, Hashable]]:
        names = self.nodes
        return [(names[i], names[j]) for i, j in self.layout.pairs.tolist()]

    def entry_labels(self, name: str, value: Floats) -> list[str]:
        if self.is_tied(name):
            return [name]
        if name == "field":
            return [f"field[{node}]" for node in self.nodes]
        return [f"coupling[{first}, {second}]" for first, second in self._named_edges()]

    def structure(self) -> dict[str, object]:
        layout, spins = self.layout, self.spins
        if isinstance(layout, Lattice):
            tied = [self.is_tied("field"), self.is_tied("coupling")]
            return {"shape": layout.shape, "periodic": layout.wraps, "tied": tied, "spins": spins}
        nodes = len(self.nodes) if isinstance(self.nodes, range) else self.nodes
        return {"nodes": nodes, "edges": self.edges, "spins": spins}

    @classmethod
    def from_structure(cls, structure: Mapping[str, Any]) -> Self:
        if "periodic" not in structure:
            return super().from_structure(structure)
        layout = Lattice(structure["shape"], structure["periodic"])
        field_is_tied, coupling_is_tied = structure["tied"]
        # One parameter is untied, and not the other, only by giving it a value for each entry.
        field = None if field_is_tied else np.zeros(len(layout.names))
        coupling = None if coupling_is_tied else np.zeros(layout.n_edges)
        return cls._on_layout(layout, field, coupling, structure["spins"], tied=True)

    def identity(self) -> tuple[object, ...]:
        return self.layout.identity(), self.spins, super().identity()

    def statistic_name(self) -> str:
        ties = self.is_tied("field"), self.is_tied("coupling")
        name = digest((self.layout.identity(), ties))
        size = f"{len(self.nodes)} nodes, {self.layout.n_edges} edges"
        return f"Ising({size} {name}, spins={self.spins})"

    def __repr__(self) -> str:
        given = [f"{name}={short(value)}" for name, value in self.set_values().items()]
        arguments = ", ".join([*given, f"spins={self.spins}"])
        if self.shape is not None:
            return f"Ising.lattice({self.shape}, {arguments})"
        return f"Ising(<{len(self.nodes)} nodes, {self.layout.n_edges} edges>, {arguments})"

    # Other forms

    def links(self) -> Links:
        edges = self._named_edges()
        if self.coupling is None:
            return Links(self.nodes, edges)
        return Links.weighted(self.nodes, edges, self._couplings())

    def coupling_matrix(self, sparse: bool = False) -> Floats | csr_array:
        """The symmetric matrix of couplings, with zeros on its diagonal.

        Parameters
        ----------
        sparse : bool
            Give a SciPy sparse matrix.

        Returns
        -------
        ndarray or scipy.sparse.csr_array

        Examples
        --------
        >>> ef.Ising(3, [(0, 1), (1, 2)], coupling=[0.5, -1]).coupling_matrix()
        array([[ 0. ,  0.5,  0. ],
               [ 0.5,  0. , -1. ],
               [ 0. , -1. ,  0. ]])
        """
        self.with_values({"field": 0}).require_set("coupling_matrix")  # the field may be free
        if sparse:
            return self._new_sparse_couplings()
        require_memory(8 * len(self.nodes) ** 2, MAX_MEMORY, "This matrix", "Pass sparse=True.")
        return self._new_sparse_couplings().toarray()

    def with_spins(self, spins: tuple[int, int]) -> Ising:
        """The same distribution, with its spins coded as (-1, 1) or as (0, 1).

        Parameters
        ----------
        spins : {(-1, 1), (0, 1)}
            The two values of a spin.

        Returns
        -------
        Ising

        Examples
        --------
        >>> ef.Ising(2, field=0, coupling=0.5).with_spins((0, 1))
        Ising(<2 nodes, 1 edges>, field=[-1.0, -1.0], coupling=[2.0], spins=(0, 1))
        """
        self.require_set("with_spins")
        field, coupling, layout = self.field, self.coupling, self.layout
        if tuple(spins) != self.spins:
            # The sum of the couplings around each node, which is one number where all are alike.
            if self.is_tied("coupling") and isinstance(layout, Lattice) and all(layout.wraps):
                around = coupling * 2 * len(layout.shape)
            else:
                around = layout.at_nodes(self._couplings())
            if self.spins == SIGNS:
                field, coupling = 2 * (field - around), coupling * 4
            else:
                field, coupling = field / 2 + around / 4, coupling / 4
        return self._on_layout(layout, field, coupling, spins, tied=layout.shape is not None)

    @property
    def overcomplete(self) -> tuple[Floats, Floats]:
        """The log tables of the nodes, of shape (nodes, 2), and of the edges, (edges, 2, 2).

        Examples
        --------
        >>> ef.Ising(2, field=0, coupling=0.5).overcomplete[1].tolist()
        [[[0.5, -0.5], [-0.5, 0.5]]]
        """
        self.require_set("overcomplete")
        tables, n = self.log_tables, len(self.nodes)
        return tables[: 2 * n].reshape(n, 2).copy(), tables[2 * n :].reshape(-1, 2, 2).copy()

    def from_overcomplete(self, node_tables: ArrayLike, edge_tables: ArrayLike) -> Ising:
        """The model on the same graph whose distribution these log tables give.

        Parameters
        ----------
        node_tables : array of shape (nodes, 2)
            The log weight of each node's lower and higher spin.
        edge_tables : array of shape (edges, 2, 2)
            That of each pair of spins on each edge.

        Returns
        -------
        Ising

        Examples
        --------
        >>> ef.Ising(2).from_overcomplete([[0, 1], [0, 0]], [[[1, 0], [0, 1]]])
        Ising(<2 nodes, 1 edges>, field=[0.5, 0.0], coupling=[0.5], spins=(-1, 1))
        """
        layout, n = self.layout, len(self.nodes)
        nodes, edges = np.asarray(node_tables, np.float64), np.asarray(edge_tables, np.float64)
        if nodes.shape != (n, 2) or edges.shape != (layout.n_edges, 2, 2):
            raise ValueError(f"The tables need shapes ({n}, 2) and ({layout.n_edges}, 2, 2)")
        if not np.isfinite(edges).all():
            raise ValueError(
                "edge_tables must be finite, as an Ising model's couplings are. To rule out a pair "
                "of spins, use a MarkovNet with a potential of 0."
            )
        coupling = edges[:, 1, 1] - edges[:, 1, 0] - edges[:, 0, 1] + edges[:, 0, 0]
        # What each edge gains where just one of its two spins is high.
        gains = np.column_stack([edges[:, 1, 0], edges[:, 0, 1]]) - edges[:, :1, 0]
        from_edges = np.bincount(layout.pairs.reshape(-1), gains.reshape(-1), n)
        field = nodes[:, 1] - nodes[:, 0] + from_edges
        return self._on_layout(layout, field, coupling, BITS, tied=False).with_spins(self.spins)

    def _as_signs(self) -> Spins:
        """The same weights for spins of ±1. An infinite field counts as 0."""
        field = np.nan_to_num(self._fields(), posinf=0, neginf=0)
        coupling, layout = self._couplings(), self.layout
        if self.spins == SIGNS:
            return Spins(layout.pairs, field, coupling)
        constant = field.sum() / 2 + coupling.sum() / 4
        field = field / 2 + layout.at_nodes(coupling) / 4
        return Spins(layout.pairs, field, coupling / 4, constant)

    def has_zeros(self) -> bool:
        return bool(np.isinf(self.field).any())

    def as_spins(self) -> Spins | None:
        return None if self.has_zeros() else self._as_signs()

    # Exact inference

    def _enumerates(self, evidence: Codes, max_memory: float) -> bool:
        """Whether a list of every state is possible, and quicker than a junction tree."""
        n = np.count_nonzero(evidence == ABSENT)
        if n >= 40 or 24 * 2.0**n > max_memory or not np.isfinite(self.field).all():
            return False
        return bool(n <= 10 or 2.0**n < 4 * tree_entries(self.graph, evidence))

    def exact_inference(self, evidence: Codes, max_memory: float) -> ExactAnswers:
        if self._enumerates(evidence, max_memory):
            return Enumerated(self._as_signs(), evidence)
        # A lattice's narrowest cut is known, so a large one is refused with no search.
        cut = self.layout.narrowest_cut if isinstance(self.layout, Lattice) else 0
        if cut > 60 and np.count_nonzero(evidence != ABSENT) * 10 < len(evidence):
            advice = 'Use gibbs(), or infer with method="gibbs", "loopy" or "annealing".'
            require_memory(2.0 ** min(cut, 99), max_memory, "Exact inference", advice)
        return super().exact_inference(evidence, max_memory)

    def exact_cost(self) -> float:
        if isinstance(self.layout, Lattice) and self.layout.narrowest_cut > 30:
            return np.inf
        return min(2.0 ** min(len(self.nodes), 99), super().exact_cost())

    def _from_sign_moments(self, moments: Floats, mean_of_one: float) -> Floats:
        """T from the ±1 spins and their products, along the last axis.

        The constant 1 has the mean 1, but in a covariance it counts as 0.
        """
        nodes, edges = np.split(moments, [len(self.nodes)], axis=-1)
        if self.spins == BITS:
            ends = nodes[..., self.layout.pairs].sum(axis=-1)
            nodes, edges = (mean_of_one + nodes) / 2, (mean_of_one + ends + edges) / 4
        return self.tie(nodes, edges)

    def moments_of(self, inferred: ExactAnswers) -> Floats:
        if isinstance(inferred, Enumerated):
            return self._from_sign_moments(inferred.mean(), 1)
        return super().moments_of(inferred)

    def has_quick_fisher(self, max_memory: float) -> bool:
        return self._enumerates(self.variables.nothing_seen(), max_memory)

    def unchecked_fisher(self) -> Floats:
        if not self.has_quick_fisher(MAX_MEMORY):
            return super().unchecked_fisher()
        of_signs = Enumerated(self._as_signs(), self.variables.nothing_seen()).covariance()
        return self._from_sign_moments(self._from_sign_moments(of_signs, 0).T, 0)

    # Gibbs chains

    def _hidden_signs(self, evidence: Codes) -> Spins:
        """The ±1 spins that are not observed, with finite fields."""
        signs, held = self._as_signs(), np.isinf(self.field)
        if held.any():
            ruled_out = np.where(self.field > 0, 0, 1)
            if np.any(held & (evidence == ruled_out)):
                raise DataError("The evidence is impossible: it goes against an infinite field")
            signs = signs._replace(
                field=np.where(held, np.sign(self.field) * CERTAIN_FIELD, signs.field),
                constant=signs.constant - CERTAIN_FIELD * held.sum(),
            )
        return signs.given(evidence)

    def gibbs_sampler(
        self,
        evidence: Codes,
        codes: States,
        rng: np.random.Generator,
        max_memory: float = MAX_MEMORY,
    ) -> Sampler:
        signs, n = self._hidden_signs(evidence), len(self.nodes)
        # The general sampler is far slower, so it is used only where it can draw all at once.
        near_copies = 2 * np.abs(signs.coupling).max(initial=0) >= NEAR_ZERO
        if near_copies and n <= MAX_BLOCKED and self.exact_cost() <= BLOCK_ENTRIES * max(n, 256):
            return super().gibbs_sampler(evidence, codes, rng, max_memory)
        return GraphSampler(signs, codes[:, evidence == ABSENT], rng)

    def retuned_sampler(self, sampler: Sampler, rng: np.random.Generator) -> Sampler:
        if not isinstance(sampler, GraphSampler):
            return super().retuned_sampler(sampler, rng)
        sampler.retune(self._as_signs())
        return sampler

    def sampler_at(self, codes: States, rng: np.random.Generator) -> Sampler:
        return self._on_uniform_lattice(codes, rng) or super().sampler_at(codes, rng)

    def single_site_sampler(
        self, evidence: Codes, codes: States, rng: np.random.Generator
    ) -> Sampler:
        quick = self._on_uniform_lattice(codes, rng) if (evidence == ABSENT).all() else None
        return quick or super().single_site_sampler(evidence, codes, rng)

    def _on_uniform_lattice(self, codes: States, rng: np.random.Generator) -> Sampler | None:
        layout, values = self.layout, (self.field, self.coupling)
        is_uniform = all(np.size(value) and np.ptp(value) == 0 for value in values)
        # As ±1 spins, bits have a uniform field only where every site has as many neighbours.
        if not (
            isinstance(layout, Lattice)
            and is_uniform
            and (self.spins == SIGNS or all(layout.wraps))
        ):
            return None
        field, coupling = (float(np.ravel(value)[0]) for value in values)
        constant = 0.0
        if self.spins == BITS:
            constant = field * len(self.nodes) / 2 + coupling * layout.n_edges / 4
            field, coupling = field / 2 + coupling * len(layout.shape) / 2, coupling / 4
        return LatticeSampler(layout.shape, layout.wraps, field, coupling, constant, codes, rng)

    def tempered_sampler_at(self, codes: States, rng: np.random.Generator) -> Sampler:
        if not self.has_zeros():
            return self.sampler_at(codes, rng)
        # The finite field that stands for an infinite one would give way at a small beta.
        return super().gibbs_sampler(self.variables.nothing_seen(), codes, rng)

    def _all_possible(self, codes: Codes) -> bool:
        return bool(np.isfinite(self.field).all()) or super()._all_possible(codes)

    def _mirror_gain(self, codes: States) -> Floats:
        if self.has_zeros():
            return np.full(len(codes), -np.inf)  # the mirror image goes against an infinite field
        field = self.field if self.spins == SIGNS else self._as_signs().field
        gain: Floats = -2 * np.sum(field * (2.0 * codes - 1), axis=1)
        return gain

    def _origin(self) -> Origin:
        return super()._origin()._replace(decode=self.decode_rows, spins=self.spins)
