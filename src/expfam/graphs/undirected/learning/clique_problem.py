"""The problem of fitting a Markov network, some of whose cells may have no weight."""

from __future__ import annotations

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.errors import NoMLEError
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.support import Support
from expfam.graphs.rows import CodedRows, expected_counts
from expfam.graphs.tables import Tables
from expfam.graphs.undirected.clique_model import CliqueModel
from expfam.graphs.undirected.learning.clique_conditionals import OnCliques
from expfam.graphs.undirected.learning.problem import Minimise, Problem
from expfam.graphs.undirected.learning.pseudolikelihood import Conditionals
from expfam.graphs.undirected.learning.space import MAX_NAMED, first_of
from expfam.graphs.undirected.log_linear import LogLinear
from expfam.solvers.base import Minimum


class CliqueProblem(Problem[CliqueModel]):
    """A cell that is empty in the data is held at a potential of 0, whatever η says."""

    score_overhead = 100
    least_curvature = 1e-10  # empty cells and redundant features leave directions that have none

    def __init__(self, model: CliqueModel, summary: Tables, l1: float, l2: float) -> None:
        super().__init__(model, summary, l1, l2)
        coding, graph = model.clique_structure.coding, model.clique_structure.graph
        self._coding, self._graph, self._counts = coding, graph, summary.counts
        self.shares_weights = model.has_features
        self.base, self.free = np.zeros(coding.size), np.ones(coding.size, bool)
        self.coupled = coding.orders > 1
        self.target = coding.feature_sums(summary.counts) / self.n
        table_sizes = np.diff(graph.cell_edges)
        uniform_means = coding.feature_sums(np.repeat(1 / table_sizes, table_sizes))
        floor = np.minimum(uniform_means, 1 / self.n)  # for a feature that never occurs
        self.scale = np.sqrt(np.maximum(self.target, floor) + l2 / self.n * self.coupled)
        self._empty: Bools = np.zeros(graph.n_cells, bool)
        if not (model.has_features or summary.n_missing):
            self._mark_empty(summary.counts == 0)

    def _mark_empty(self, empty: Bools) -> None:
        """Under a penalty, only a state that never occurs is given no weight."""
        if not self.is_penalised:
            self._empty = empty
            return
        self._empty = np.zeros(len(empty), bool)
        tables = zip(self._graph.split(empty), self._graph.split(self._empty), strict=True)
        for table, marked in tables:
            for axis in range(table.ndim):
                others = tuple(other for other in range(table.ndim) if other != axis)
                marked |= table.all(axis=others, keepdims=True)

    def keep_limits_of(self, model: LogLinear) -> None:
        self._empty = self._empty | np.isinf(model.log_tables)

    def model_at(self, theta: Floats) -> CliqueModel:
        model = super().model_at(theta)
        if not self._empty.any():
            return model
        return model.at_log_tables(np.where(self._empty, -np.inf, model.log_tables))

    def in_words(self, entries: Ints) -> str:
        structure = self.model.clique_structure
        if structure.features is not None:
            names = self.model.weight_names(entries)
            return f"the weight of {first_of(names[:MAX_NAMED], len(names))}"
        cells = structure.minimal.home_cells[entries]
        tables = np.unique(np.searchsorted(self._graph.cell_edges, cells, "right") - 1)
        cliques = self.model.cliques
        shown = [cliques[table] for table in tables[:MAX_NAMED]]
        return f"the potentials on {first_of(shown, len(tables))}"

    def conditionals(self, rows: CodedRows) -> Conditionals:
        return OnCliques(self, rows)

    def require_connected(self, method: str) -> None:
        if not self._empty.any():
            return
        for clique, empty in zip(self.model.cliques, self._graph.split(self._empty), strict=True):
            if empty.any() and not _is_connected(~empty):
                raise NoMLEError(
                    f'method="{method}" has no estimate of the potentials on {clique}: its '
                    'variables never change one at a time. Use method="exact", or l2=0.1.'
                )

    def require_every_cell(self) -> None:
        if not (self.is_penalised or self.model.has_features or self._counts.all()):
            table = np.searchsorted(self._graph.cell_edges, self._counts.argmin(), "right") - 1
            raise NoMLEError(
                f"No row has one of the cells of {self.model.cliques[table]}, so with gaps its "
                'potentials need method="exact", or a penalty such as l2=0.1.'
            )

    def shares_seen(self, rows: CodedRows) -> Floats:
        edges = self._graph.cell_edges
        of_cells = np.repeat(np.add.reduceat(self._counts, edges[:-1]) / self.n, np.diff(edges))
        return self._coding.feature_sums(of_cells) / self._coding.feature_sums(np.ones(edges[-1]))

    def _has_ties(self) -> bool:
        """Whether the empty cells tie some variables together."""
        logs = np.where(self._empty, -np.inf, 0)
        support = Support(self._graph, logs, self._graph.nothing_seen())
        return bool(self._empty.any() and support.forbidden(support.allowed).any())

    def require_identified(self, theta: Floats, rows: CodedRows, minimise: Minimise) -> None:
        """Empty cells of several tables may together leave no single change between some rows.

        Pseudolikelihood is then blind to their odds, and a fit from elsewhere gives other odds.
        """
        if self.is_penalised or not self._has_ties():
            return
        elsewhere = theta + np.random.default_rng(0).normal(0, 0.5, len(theta))
        first, second = (minimise(start, checks=False).x for start in (theta, elsewhere))
        change, graph = self._coding.log_tables(self.eta(second) - self.eta(first)), self._graph

        def shifts(codes: States) -> Floats:
            """Of each row's log weight, between the two fits."""
            return graph.compiled.score(change, codes.astype(np.int32, order="F"))

        mean = rows.total(lambda codes, weights: weights @ shifts(codes)[:, None]) / self.n
        n_moved = rows.total(lambda codes, _: np.sum([abs(shifts(codes) - mean) > 0.01], axis=1))
        if n_moved:
            raise NoMLEError(
                'method="pseudolikelihood" has no estimate of the potentials: empty cells leave '
                "rows that no changes of variables one at a time can join. "
                'Use method="exact" or "gibbs", or l2=0.1.'
            )

    def minimum_with_gaps(
        self, theta: Floats, rows: CodedRows, max_memory: float, minimise: Minimise
    ) -> Minimum:
        """Only a first fit shows which cells of the tables are empty."""
        if self.model.has_features:
            return minimise(theta)
        first = minimise(theta, checks=False)
        _, expected = expected_counts(self.model_at(first.x), rows, max_memory)
        vanishing = (expected < 1e-5 * min(self.n, 1e3)) & (self._counts == 0)
        self._mark_empty(self._empty | vanishing)
        second = minimise(first.x)
        return Minimum(second.path, np.append(first.trace, second.trace[1:]), second.status)


def _is_connected(possible: Bools) -> bool:
    """Whether changes of one variable at a time join all the possible cells of a table."""
    reached, n_reached = np.zeros(possible.shape, bool), 0
    reached.flat[possible.argmax()] = True
    while n_reached < np.count_nonzero(reached):
        n_reached = int(np.count_nonzero(reached))
        for axis in range(possible.ndim):
            reached = reached.any(axis=axis, keepdims=True) & possible
    return bool(n_reached >= np.count_nonzero(possible))
