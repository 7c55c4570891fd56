"""The coordinates in which an undirected model is fitted: those entries of η that are free."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from expfam.data.labels import ABSENT
from expfam.errors import NoMLEError
from expfam.graphs.inference.samplers import Sampler
from expfam.graphs.inference.support import Support

HELD_FIELD = 60.0  # stands for an infinite field while the rest is fitted


class Space(ABC):
    """`base` is η with the held entries at their values, and the others at a first guess."""

    model: Any
    n_untied = 0  # couplings held at 0, since a spin at one end is constant
    shares_weights = False  # whether some free entry of η acts at many sites
    base: np.ndarray
    free: np.ndarray
    coupled: np.ndarray  # the entries that a penalty applies to
    scale: np.ndarray  # about each feature's standard deviation
    target: np.ndarray  # the data's mean of T, where no cell is missing

    def __init__(self, model: Any, summary: Any, l1: float, l2: float) -> None:
        self.model = model
        self.summary = summary
        self.n = float(summary.n)
        self.l1 = l1
        self.l2 = l2

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.free))

    @property
    def all_shared(self) -> bool:
        return self.shares_weights

    @property
    def ridge(self) -> np.ndarray:
        return self.l2 / self.n * self.coupled[self.free]

    @property
    def lasso(self) -> np.ndarray:
        return self.l1 / self.n * self.coupled[self.free]

    def eta(self, theta: np.ndarray) -> np.ndarray:
        eta = self.base.copy()
        eta[self.free] = theta
        return eta

    def at(self, theta: np.ndarray) -> Any:
        return self.model._at(self.eta(theta))

    def finished(self, theta: np.ndarray) -> Any:
        return self.at(theta)

    def sampler(self, theta: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> Sampler:
        """Gibbs chains of the model at θ, from these states."""
        return self.at(theta).gibbs_sampler(np.full(codes.shape[1], ABSENT, np.int32), codes, rng)

    def changed(self, **state: Any) -> Self:
        twin = copy.copy(self)
        vars(twin).update(state)
        return twin

    def shear(self, theta: np.ndarray, transposed: bool = False) -> np.ndarray:
        """What to add to the other entries, so that the coupled ones act on centred features."""
        return np.zeros_like(theta)

    @abstractmethod
    def names(self, entries: np.ndarray) -> str:
        """Some entries of η, in words."""

    def no_maximum(self, entries: np.ndarray, cause: str) -> NoMLEError:
        advice = "Hold them fixed" if self.l1 or self.l2 else "Add a penalty, such as l2=1"
        return NoMLEError(
            f"{self.model.model_name} has no finite estimate of {self.names(entries)}: "
            f"{cause}. "
            f"{advice}, or leave those out of the model."
        )


def _some(labels: list[Any], total: int) -> str:
    return ", ".join(map(repr, labels)) + (
        f" and {total - len(labels)} more" if total > len(labels) else ""
    )


class IsingSpace(Space):
    def __init__(self, model: Any, summary: Any, l1: float, l2: float, cells: Any) -> None:
        """`cells` are the weights of each node's two states and each edge's four, or None."""
        super().__init__(model, summary, l1, l2)
        layout, (low, high) = model._layout, model.spins
        sizes = [1 if model._tied("field") else len(model.nodes), 0]
        sizes[1] = model.natural_size - sizes[0]
        given, self.layout = (model.field, model.coupling), layout
        # The names of the free parameters that are one number for the whole lattice.
        self.shared = [name for name in model.free_parameters() if model._tied(name)]
        self.shares_weights = bool(self.shared)
        self.free = np.repeat([value is None for value in given], sizes)
        self.coupled, self.n_fields = np.repeat([False, True], sizes), sizes[0]
        self.base = np.concatenate(
            [np.broadcast_to(0.0 if v is None else v, n) for v, n in zip(given, sizes, strict=True)]
        )
        self.held = np.where(np.isinf(self.base), self.base, 0)
        self.target, self.means = summary.sums[: len(self.base)] / self.n, None
        counts = model._tie(
            np.broadcast_to(1.0, len(model.nodes)), np.broadcast_to(1.0, layout.n_edges)
        )
        self.scale = np.sqrt(counts) * (high - low) / 2
        if cells is not None and not model._tied("field"):
            nodes, edges = cells
            share = nodes[:, 1] / nodes.sum(axis=1)
            constant = (share * (1 - share) < 1e-13) & (model.field is None)
            self.held[: sizes[0]][constant] = np.where(share[constant] > 0.5, np.inf, -np.inf)
            touching = np.isinf(self.held[: sizes[0]])[layout.pairs].any(axis=1)
            if constant.any() and (not (l1 or l2) or np.any(self.base[sizes[0] :] * touching)):
                raise self.no_maximum(np.flatnonzero(constant), "such a column is constant")
            share = np.clip(np.nan_to_num(share, nan=0.5), 1e-9, 1 - 1e-9)
            self.means, sd = low + (high - low) * share, (high - low) * np.sqrt(share * (1 - share))
            self.scale[: sizes[0]] = sd
            if model.field is None:
                self.base[: sizes[0]] = np.log(share / (1 - share)) / (high - low)
            if not model._tied("coupling"):
                self.scale[sizes[0] :] = np.hypot(
                    sd[layout.pairs].prod(axis=1), np.sqrt(l2 / self.n)
                )
                self.n_untied = int((self.free[sizes[0] :] & touching).sum())
                self.free[sizes[0] :] &= ~touching
                empty = (edges.min(axis=1, initial=np.inf) <= 1e-13 * self.n) & self.free[
                    sizes[0] :
                ]
                if empty.any() and model.field is None and not (l1 or l2 or summary.n_missing):
                    cause = "on such an edge, one of the four pairs of spins never occurs"
                    raise self.no_maximum(sizes[0] + np.flatnonzero(empty), cause)
        self.free &= self.held == 0
        self.base = np.where(self.held == 0, self.base, np.sign(self.held) * HELD_FIELD)

    @property
    def all_shared(self) -> bool:
        return len(self.shared) == self.size

    def finished(self, theta: np.ndarray) -> Any:
        return self.model._at(self.eta(theta) + self.held)

    def shear(self, theta: np.ndarray, transposed: bool = False) -> np.ndarray:
        if self.means is None or self.model._tied("coupling"):
            return super().shear(theta)
        whole, out, n = np.zeros(len(self.base)), np.zeros(len(self.base)), self.n_fields
        whole[self.free], pairs = theta, self.model._layout.pairs
        others = self.means[pairs[:, ::-1]]
        if transposed:
            out[n:] = -(whole[pairs] * others).sum(axis=1)
        else:
            out[:n] = -np.bincount(pairs.reshape(-1), (whole[n:, None] * others).reshape(-1), n)
        return out[self.free]

    def names(self, entries: np.ndarray) -> str:
        model, edges = self.model, entries[entries >= self.n_fields] - self.n_fields
        if model._tied("coupling" if len(edges) else "field"):
            return "the coupling" if len(edges) else "the field"
        if not len(edges):
            return f"the field of {_some([model.nodes[i] for i in entries[:8]], len(entries))}"
        named = [(model.nodes[i], model.nodes[j]) for i, j in model._layout.pairs[edges[:8]]]
        return f"the coupling on {_some(named, len(edges))}"


class MarkovSpace(Space):
    def __init__(self, model: Any, summary: Any, l1: float, l2: float) -> None:
        super().__init__(model, summary, l1, l2)
        coding, graph = model._structured.coding, model.graph
        self.coding, self.graph, self.shares_weights = coding, graph, "weights" in model.domains
        self.base, self.free = np.zeros(coding.size), np.ones(coding.size, bool)
        self.coupled, self.target = coding.orders > 1, coding.pull(summary.counts) / self.n
        most = coding.pull(np.repeat(1 / np.diff(graph.cell_edges), np.diff(graph.cell_edges)))
        self.scale = np.sqrt(
            np.maximum(self.target, np.minimum(most, 1 / self.n)) + l2 / self.n * self.coupled
        )
        self.empty = np.zeros(graph.n_cells, bool)
        if "potentials" in model.domains and not summary.n_missing:
            self.mark_empty(summary.counts == 0)

    def mark_empty(self, empty: np.ndarray) -> None:
        """Under a penalty, only a state that never occurs is given no weight."""
        if self.l1 or self.l2:
            graph, whole = self.model.graph, np.zeros(len(empty), bool)
            for table, out in zip(graph.split(empty), graph.split(whole), strict=True):
                for axis in range(table.ndim):
                    out |= table.all(axis=tuple(np.delete(range(table.ndim), axis)), keepdims=True)
            empty = whole
        self.empty = empty

    def has_ties(self) -> bool:
        """Whether the empty cells tie some variables together."""
        logs = np.where(self.empty, -np.inf, 0)
        support = Support(self.graph, logs, self.graph.nothing_seen())
        return bool(self.empty.any() and support.forbidden(support.allowed).any())

    def require_connected(self, method: str) -> None:
        """Methods that change one variable at a time cannot weigh cells that no such step joins."""
        for clique, empty in zip(
            self.model.cliques, self.model.graph.split(self.empty), strict=True
        ):
            if not empty.any():
                continue
            reached, size = np.zeros(empty.shape, bool), 0
            reached.flat[empty.argmin()] = True
            while size < (size := reached.sum()):
                for axis in range(empty.ndim):
                    reached = reached.any(axis=axis, keepdims=True) & ~empty
            if size < np.count_nonzero(~empty):
                raise NoMLEError(
                    f'method="{method}" has no estimate of the potentials on {clique}: its '
                    'variables never change one at a time. Use method="exact", or l2=0.1.'
                )

    def at(self, theta: np.ndarray) -> Any:
        model = super().at(theta)
        if not self.empty.any():
            return model
        return model.with_values(model._of_logs(np.where(self.empty, -np.inf, model.log_tables)))

    def names(self, entries: np.ndarray) -> str:
        model = self.model
        if "weights" in model.domains:
            features = list(model.features)
            return f"the weight of {_some([features[i] for i in entries[:8]], len(entries))}"
        cells = model._structured.coding.owners[entries]
        cliques = np.unique(np.searchsorted(model.graph.cell_edges, cells, "right") - 1)
        return f"the potentials on {_some([model.cliques[f] for f in cliques[:8]], len(cliques))}"
