"""Spins on a graph as an exponential family: their rows, statistics and natural parameters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from expfam._build import kernels
from expfam._types import Bools, Floats, Shape, Values
from expfam.core.array_domains import RealVector
from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.data.columns import Data, FrameData
from expfam.graphs.inference.graph import FactorGraph, States
from expfam.graphs.reading import NetworkRows
from expfam.graphs.tables import screen
from expfam.graphs.undirected.layouts import Lattice, Layout
from expfam.graphs.undirected.log_linear import LogLinear
from expfam.summaries.totals import Totals

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SIGNS, BITS = (-1, 1), (0, 1)  # the two ways to code spins


class Fields(RealVector):
    """An infinite field holds its spin at one value."""

    text = "a number, or one for each node"

    def contains(self, value: Floats) -> Bools:
        inside: Bools = ~np.any(np.isnan(value), axis=-1)
        return inside

    def on_boundary(self, value: Floats) -> Bools:
        return np.isinf(value)


@dataclass(frozen=True, kw_only=True)
class ImageRows(NetworkRows):
    """The spins of a lattice may come in its own shape."""

    image: Shape | None

    def read(self, data: Any) -> Data:
        found, image = super().read(data), self.image or ()
        are_images = len(image) > 1 and found.shape[-len(image) :] == image
        if not are_images or isinstance(found, FrameData):
            return found
        flat = (*found.shape[: -len(image)], len(self.variables))
        return found.array().map(lambda images: images.reshape(flat))

    def as_batch_of_rows(self, data: Data) -> Data:
        is_one_image = self.image is not None and data.shape == (len(self.variables),)
        return data.array().map(lambda image: image[None]) if is_one_image else data


class SpinModel(LogLinear[Totals]):
    """T is each spin, and then each edge's product. η is the fields, and then the couplings.

    A parameter that is *tied* is one number for a whole lattice, and its feature is the sum.
    """

    field = Fields()
    coupling = RealVector()
    spins: tuple[int, int]
    layout: Layout

    @property
    def shape(self) -> Shape | None:
        """The sides of a lattice; None for any other graph.

        Examples
        --------
        >>> ef.Ising.lattice((3, 4)).shape
        (3, 4)
        """
        return self.layout.shape

    # The parameters

    def is_tied(self, name: str) -> bool:
        """Whether the "field" or the "coupling" is one number."""
        return name in self.domains and not self.domains[name].ndim

    def shared_parameters(self) -> list[str]:
        """The names of those that are both free and tied."""
        return [name for name in self.free_parameters() if self.is_tied(name)]

    @property
    def n_fields(self) -> int:
        """The entries of η that come before the couplings."""
        return 1 if self.is_tied("field") else len(self.nodes)

    def _fields(self) -> Floats:
        return np.broadcast_to(self.field, len(self.nodes))

    def _couplings(self) -> Floats:
        return np.broadcast_to(self.coupling, self.layout.n_edges)

    def _new_sparse_couplings(self) -> csr_array:
        from scipy.sparse import coo_array

        n, (first, second) = len(self.nodes), self.layout.pairs.T
        upper = coo_array((self._couplings(), (first, second)), (n, n)).tocsr()
        matrix: csr_array = upper + upper.T
        return matrix

    @cached_property
    def sparse_couplings(self) -> csr_array:
        """The symmetric matrix of couplings, kept for the passes of a fit."""
        return self._new_sparse_couplings()

    @property
    def graph(self) -> FactorGraph:
        return self.layout.graph

    def _compute_log_tables(self) -> Floats:
        values, field = np.array(self.spins), self._fields()[:, None]
        if_infinite = np.where((field > 0) == [False, True], 0, -np.inf)
        nodes = np.where(np.isinf(field), if_infinite, field * values)
        return np.append(nodes, np.multiply.outer(self._couplings(), np.outer(values, values)))

    # Natural parameters

    @property
    def natural_size(self) -> int:
        return self.n_fields + (1 if self.is_tied("coupling") else self.layout.n_edges)

    def _natural(self) -> Floats:
        return np.append(self.field, self.coupling)

    def values_from_natural(self, eta: Floats) -> Values:
        entries = {"field": eta[: self.n_fields], "coupling": eta[self.n_fields :]}
        return {
            name: entries[name][0] if self.is_tied(name) else entries[name] for name in self.domains
        }

    def _mean_log_weight(self, other: Self) -> float:
        if np.isinf(other.field).any():
            return super()._mean_log_weight(other)
        return float(self._moments() @ other.finite_natural())

    def _covariance_of_entries(self, cov: Floats, free: tuple[str, ...]) -> Floats:
        names = tuple(self.domains)
        kept = np.repeat([name in free for name in names], self.count_entries(names))
        of_free: Floats = cov[np.ix_(kept, kept)]
        return of_free

    # Rows

    @cached_property
    def row_spec(self) -> NetworkRows:
        return ImageRows(variables=self.variables, width=len(self.variables), image=self.shape)

    def decode_rows(self, codes: States) -> States:
        spins = codes.astype(np.int8)
        if self.spins == SIGNS:
            spins += spins  # NumPy adds bytes far faster than it multiplies them
            spins -= 1
        return spins

    def first_fault(self, block: Block) -> Fault | None:
        fault = super().first_fault(block)
        if fault and fault.value in (0, -1):
            other = BITS if self.spins == SIGNS else SIGNS
            fault = fault._replace(rule=f"{fault.rule} (for other data, use spins={other})")
        return fault

    # The features

    def tie(self, nodes: Floats | States, edges: Floats | States) -> Floats:
        """T, from a value for each node and for each edge along the last axis."""
        if self.is_tied("field"):
            nodes = nodes.sum(-1, np.float64, keepdims=True)
        if self.is_tied("coupling"):
            edges = edges.sum(-1, np.float64, keepdims=True)
        return np.concatenate([nodes, edges], axis=-1, dtype=np.float64)

    def features_of(self, codes: States) -> Floats:
        x, layout = self.decode_rows(codes), self.layout
        if self.is_tied("coupling") and isinstance(layout, Lattice):
            return self.tie(x, (x * layout.neighbour_sums(x)).sum(axis=1, keepdims=True) / 2)
        return self.tie(x, x[:, layout.pairs[:, 0]] * x[:, layout.pairs[:, 1]])

    def feature_sums(self, cells: Floats) -> Floats:
        values, n = np.array(self.spins), len(self.nodes)
        nodes, edges = cells[: 2 * n].reshape(n, 2), cells[2 * n :].reshape(-1, 4)
        return self.tie(nodes @ values, edges @ np.outer(values, values).reshape(-1))

    def feature_totals(self, codes: States, weights: Floats | None = None) -> Floats:
        if self.is_tied("coupling"):
            features = self.features_of(codes)
            totals: Floats = features.sum(axis=0) if weights is None else weights @ features
            return totals
        words = kernels.pack_spins(codes, 0, 1)
        assert words is not None  # as it is only for other values
        return self._totals_of_bits(words, len(codes), weights)

    def _totals_of_bits(
        self, words: NDArray[np.uint64], n_rows: int, weights: Floats | None
    ) -> Floats:
        """The sum of T. Each node has words with a bit for each row, set where it is high."""
        n: float = n_rows
        if weights is not None:
            weights = np.append(weights.astype(np.float64), np.zeros(-n_rows % 64))
            n = weights.sum()
        pairs, (low, high) = self.layout.pairs, self.spins
        with_itself = np.broadcast_to(np.arange(len(words))[:, None], (len(words), 2))
        highs = kernels.count_pairs(words, with_itself, weights)
        both_high, span = kernels.count_pairs(words, pairs, weights), high - low
        edges = low * low * n + low * span * highs[pairs].sum(axis=1) + span * span * both_high
        return self.tie(low * n + span * highs, edges)

    def summarise(self, block: Block) -> Totals:
        """The sum of T over the complete rows."""
        if block.data.numeric and not self.is_tied("coupling"):
            words = kernels.pack_spins(block.data.numbers(), *self.spins)
            if words is not None:
                sums = self._totals_of_bits(words, block.n_rows, block.weights)
                no_gaps = np.zeros(0, np.int8)
                return Totals(screen(no_gaps, block), sums[None])
        codes = self.variables.encode(block.data)
        tally, complete = screen(codes, block), codes.min(axis=1) >= 0
        weights = None if block.weights is None else block.weights[complete]
        return Totals(tally, self.feature_totals(codes[complete], weights)[None])

    def _total_log_weight(self, statistics: Totals) -> float:
        eta, sums, (low, high) = self._natural(), statistics.sums, self.spins
        held = np.isinf(eta)
        required = np.where(eta[held] > 0, high, low)
        if np.any(np.abs(sums[held] / statistics.n - required) > 1e-12):
            return -np.inf
        return float(eta[~held] @ sums[~held])
