"""Rows of spins on a graph: how they are read, and their statistics."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from expfam._build import kernels
from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.data.columns import Data, FrameData
from expfam.graphs.network import NetworkRows
from expfam.graphs.rows import CodedRows
from expfam.graphs.tables import screen
from expfam.graphs.undirected.base import Undirected
from expfam.graphs.undirected.layouts import Lattice, Layout
from expfam.summaries.totals import Totals

CODINGS = ((-1, 1), (0, 1))


@dataclass(frozen=True, kw_only=True)
class ImageRows(NetworkRows):
    """The spins of a lattice may come in its own shape."""

    image: tuple[int, ...] | None

    def read(self, data: Any) -> Data:
        found, shape = super().read(data), self.image or ()
        if (
            len(shape) > 1
            and found.shape[-len(shape) :] == shape
            and not isinstance(found, FrameData)
        ):
            rows = found.shape[: -len(shape)]
            return found.array().map(lambda images: images.reshape(*rows, len(self.variables)))
        return found

    def as_batch_of_rows(self, data: Data) -> Data:
        one_image = self.image is not None and data.shape == (len(self.variables),)
        return data.array().map(lambda image: image[None]) if one_image else data


class SpinRows(Undirected):
    spins: tuple[int, int]
    _layout: Layout

    @property
    def nodes(self) -> Sequence[Hashable]:
        """The names of the spins."""
        return self._layout.names

    @property
    def shape(self) -> tuple[int, ...] | None:
        """That of a lattice."""
        return self._layout.shape

    def _tied(self, name: str) -> bool:
        return name in self.domains and not self.domains[name].ndim

    def decode_rows(self, codes: np.ndarray) -> np.ndarray:
        low, high = self.spins
        return codes.astype(np.int8) * np.int8(high - low) + np.int8(low)

    @cached_property
    def row_spec(self) -> NetworkRows:
        return ImageRows(variables=self.variables, width=len(self.variables), image=self.shape)

    def _tie(self, nodes: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """T, from a value for each node and for each edge along the last axis."""
        parts = zip(("field", "coupling"), (nodes, edges), strict=True)
        return np.concatenate(
            [p.sum(-1, np.float64, keepdims=True) if self._tied(name) else p for name, p in parts],
            axis=-1, dtype=np.float64,
        )  # fmt: skip

    def _features(self, codes: np.ndarray) -> np.ndarray:
        x, layout = self.decode_rows(codes), self._layout
        if self._tied("coupling") and isinstance(layout, Lattice):
            return self._tie(x, (x * layout.neighbour_sums(x)).sum(axis=1, keepdims=True) / 2)
        return self._tie(x, x[:, layout.pairs[:, 0]] * x[:, layout.pairs[:, 1]])

    def _totals(self, words: np.ndarray, n: float, weights: Any = None) -> np.ndarray:
        """The sum of T, from each node's bits."""
        pairs, (low, high) = self._layout.pairs, self.spins
        nodes = kernels.count_pairs(
            words, np.broadcast_to(np.arange(len(words))[:, None], (len(words), 2)), weights
        )
        both, span = kernels.count_pairs(words, pairs, weights), high - low
        edges = low * low * n + low * span * nodes[pairs].sum(axis=1) + span * span * both
        return self._tie(low * n + span * nodes, edges)

    def _feature_totals(self, codes: np.ndarray, weights: Any = None) -> np.ndarray:
        if self._tied("coupling"):
            features = self._features(codes)
            return features.sum(axis=0) if weights is None else weights @ features
        return self._bit_totals(kernels.pack_spins(codes, 0, 1), len(codes), weights)

    def _bit_totals(self, words: Any, n_rows: int, weights: Any) -> np.ndarray:
        if weights is None:
            return self._totals(words, n_rows)
        padded = np.append(weights.astype(np.float64), np.zeros(-n_rows % 64))
        return self._totals(words, padded.sum(), padded)

    def summarise(self, block: Block) -> Totals:
        """Of the complete rows."""
        if block.data.numeric and not self._tied("coupling"):
            words = kernels.pack_spins(block.data.numbers(), *self.spins)
            if words is not None:
                sums = self._bit_totals(words, block.n_rows, block.weights)
                return Totals(screen(np.zeros(0), block), sums[None])
        codes = self.variables.encode(block.data)
        tally, complete = screen(codes, block), codes.min(axis=1) >= 0
        weights = None if block.weights is None else block.weights[complete]
        return Totals(tally, self._feature_totals(codes[complete], weights)[None])

    def first_fault(self, block: Block) -> Fault | None:
        fault = super().first_fault(block)
        if fault and fault.value in (0, -1):
            other = CODINGS[self.spins == CODINGS[0]]
            fault = fault._replace(rule=f"{fault.rule} (for other data, use spins={other})")
        return fault

    def _cell_weights(self, summary: Totals, rows: CodedRows | None) -> Any:
        """Of each node's two states and each edge's four, from the rows that have them."""
        n, (low, high) = len(self.nodes), self.spins
        if self._tied("field"):
            return None
        if rows is not None:
            graph = self.graph
            cells = rows.total(
                lambda codes, weights: graph.compiled.count(
                    codes.astype(np.int32, order="F"), weights
                )
            )
            return cells[: 2 * n].reshape(n, 2), cells[2 * n :].reshape(-1, 4)
        total, span = summary.n, high - low
        ones = (summary.sums[:n] - low * total) / span
        nodes = np.column_stack([total - ones, ones])
        if self._tied("coupling"):
            return nodes, None
        first, second = ones[self._layout.pairs.T]
        both = (summary.sums[n:] - low * low * total - low * span * (first + second)) / span**2
        return nodes, np.column_stack(
            [total - first - second + both, second - both, first - both, both]
        )

    def _total_log_weight(self, statistics: Totals) -> float:
        eta, sums = self._natural(), statistics.sums
        held = np.isinf(eta)
        if np.any(
            np.abs(sums[held] / statistics.n - np.array(self.spins)[(eta[held] > 0) * 1]) > 1e-12
        ):
            return -np.inf
        return float(eta[~held] @ sums[~held])

    def _entries_from(self, cov: np.ndarray, free: tuple[str, ...]) -> np.ndarray:
        kept = np.repeat(
            [name in free for name in self.domains], self.count_entries(tuple(self.domains))
        )
        return cov[np.ix_(kept, kept)]
