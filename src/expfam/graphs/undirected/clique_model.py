"""Tables on cliques as an exponential family: their statistics and natural parameters."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import cached_property
from math import prod
from typing import Self, TypeAlias

import numpy as np

from expfam._types import Codes, Floats, Ints, Values
from expfam.core.parameters import frozen
from expfam.data.block import Block
from expfam.data.limits import MAX_MEMORY
from expfam.graphs.inference.graph import FactorGraph, States
from expfam.graphs.tables import Scopes, Tables, graph_of
from expfam.graphs.undirected.codings import Chosen, Coding, Minimal
from expfam.graphs.undirected.log_linear import MAX_COVARIED, LogLinear, require_summable
from expfam.graphs.variables import Variables

Pattern: TypeAlias = tuple[tuple[Hashable, Hashable], ...]  # (variable, state) pairs that all hold
Features: TypeAlias = dict[Hashable, tuple[Pattern, ...]]  # the patterns that share each weight

MAX_RANKED = 2000  # features, past which none is taken to be redundant
# Up to these a list of every state is kept: variables, features, and states times cells.
MAX_LISTED_VARIABLES, MAX_LISTED_FEATURES, MAX_LISTED_CELLS = 20, 300, 2**20
MAX_LOG = 600  # of a table's largest potential, past which the table is rescaled


class CliqueStructure:
    """The cliques and the features, with what is worked out from them once the states are known."""

    def __init__(self, variables: Variables, scopes: Scopes, features: Features | None) -> None:
        self.variables, self.scopes, self.features = variables, scopes, features

    def __reduce__(self) -> tuple[type[Self], tuple[Variables, Scopes, Features | None]]:
        return type(self), (self.variables, self.scopes, self.features)

    @cached_property
    def graph(self) -> FactorGraph:
        """A table for each clique."""
        _ = self.variables.cards  # which refuses states that are not known
        return graph_of(self.variables, self.scopes, MAX_MEMORY)

    @cached_property
    def minimal(self) -> Minimal:
        """The fewest features that give every set of tables."""
        return Minimal(self.graph)

    @cached_property
    def coding(self) -> Coding:
        """The features that η weighs."""
        return self.minimal if self.features is None else self._chosen(self.features)

    @cached_property
    def can_list_states(self) -> bool:
        """Whether the states are so few that a sum over them all is the quick way to Cov T."""
        if len(self.variables) > MAX_LISTED_VARIABLES:
            return False
        n_states, size = prod(self.variables.cards.tolist()), self.coding.size
        return n_states * self.graph.n_cells <= MAX_LISTED_CELLS and size <= MAX_LISTED_FEATURES

    @cached_property
    def listed(self) -> tuple[Codes, Floats]:
        """Every state of the variables together, and its features."""
        cards = self.variables.cards
        states = np.indices(cards.tolist(), np.int32).reshape(len(cards), -1).T
        of_cells = self.coding.log_tables(np.eye(self.coding.size)).T
        return states, _cell_indicators(self.graph, states) @ of_cells

    def _chosen(self, features: Features) -> Chosen:
        from scipy import sparse

        cell_numbers = self.graph.split(np.arange(self.graph.n_cells))
        tables_with: dict[int, list[int]] = {}  # each variable
        for table, scope in enumerate(self.scopes):
            for variable in scope:
                tables_with.setdefault(variable, []).append(table)

        def cells_matching(name: Hashable, pattern: Pattern) -> Ints:
            """In the first table that has all of the pattern's variables."""
            held = {self.variables.place(variable): state for variable, state in pattern}
            for table in tables_with[next(iter(held))]:
                if held.keys() <= set(self.scopes[table]):
                    index = tuple(
                        self.variables.code(v, held[v]) if v in held else slice(None)
                        for v in self.scopes[table]
                    )
                    return np.reshape(cell_numbers[table][index], -1)
            raise ValueError(
                f"No clique holds all the variables of the feature {name!r}: {dict(pattern)}"
            )

        columns = [
            np.concatenate([cells_matching(name, pattern) for pattern in patterns])
            for name, patterns in features.items()
        ]
        cells, starts = np.concatenate(columns), np.cumsum([0, *map(len, columns)])
        shape = self.graph.n_cells, len(columns)
        matrix = sparse.csc_array((np.ones(len(cells)), cells, starts), shape)
        orders = np.array([max(map(len, patterns)) for patterns in features.values()])
        return Chosen(matrix.tocsr(), orders)


def _cell_indicators(graph: FactorGraph, codes: States) -> Floats:
    """For each complete row, 1 in its cell of each table."""
    indicators = np.zeros((len(codes), graph.n_cells))
    np.put_along_axis(indicators, graph.cells_of(codes), 1, axis=1)
    return indicators


class CliqueModel(LogLinear[Tables]):
    """It has one parameter: the "weights" of the user's features, or else the "potentials".

    That holds every cell of every table, in one vector.
    """

    clique_structure: CliqueStructure
    weights: Floats | None
    # Where the potentials came from their logarithms, those: the potentials may have overflowed.
    exact_logs: Floats | None = None

    @property
    def cliques(self) -> list[tuple[Hashable, ...]]:
        """The variables of each table.

        Examples
        --------
        >>> ef.MarkovNet([["a", "b"], "c"]).cliques
        [('a', 'b'), ('c',)]
        """
        return [tuple(self.nodes[v] for v in scope) for scope in self.clique_structure.scopes]

    @property
    def has_features(self) -> bool:
        """Whether its parameter is the weights."""
        return self.clique_structure.features is not None

    def weight_names(self, entries: Ints) -> list[object]:
        """Those of some of its features, for a message."""
        names = list(self.clique_structure.features or ())
        return [names[i] for i in entries]

    def _check_together(self) -> None:
        if self.has_features:
            require_summable(self.set_values())

    # The tables

    @property
    def graph(self) -> FactorGraph:
        return self.clique_structure.graph

    @property
    def _flat_potentials(self) -> Floats:
        return self.parameter_values()["potentials"]

    def _compute_log_tables(self) -> Floats:
        if self.exact_logs is not None:
            return self.exact_logs
        if self.weights is not None:
            return self.clique_structure.coding.log_tables(self.weights)
        return np.log(self._flat_potentials)

    def with_values(self, values: Mapping[str, Floats | float | None]) -> Self:
        changes = {name: frozen(value) for name, value in values.items()}
        return self._replace(exact_logs=None, **changes)

    def with_exact_logs(self, logs: Floats) -> Self:
        """A copy that knows the logarithms from which its potentials came."""
        return self._replace(exact_logs=logs)

    def at_log_tables(self, logs: Floats) -> Self:
        """A copy whose potentials have these logarithms."""
        return self._replace(exact_logs=logs, potentials=frozen(self._potentials_from(logs)))

    def _potentials_from(self, logs: Floats) -> Floats:
        """A table that would overflow is scaled down, which leaves the distribution as it is."""
        if np.abs(logs).max() <= MAX_LOG:
            return np.exp(logs)
        edges = self.graph.cell_edges
        tops = np.maximum.reduceat(logs, edges[:-1])
        shifts = np.where(np.isfinite(tops) & (np.abs(tops) > MAX_LOG), tops, 0)
        potentials: Floats = np.exp(logs - np.repeat(shifts, np.diff(edges)))
        return potentials

    # Natural parameters

    @property
    def natural_size(self) -> int:
        return self.clique_structure.coding.size

    def _natural(self) -> Floats:
        if self.weights is not None:
            return self.weights
        if np.isinf(self.log_tables).any():
            raise ValueError(
                "This MarkovNet has a potential of 0, which is a limit of the family and has no "
                "finite η. For the log of its total weight, use infer().log_partition."
            )
        return self.clique_structure.minimal.natural(self.log_tables)

    def finite_natural(self) -> Floats:
        if self.weights is not None:
            return self.weights
        return self.clique_structure.minimal.natural(np.nan_to_num(self.log_tables, neginf=0))

    def values_from_natural(self, eta: Floats) -> Values:
        if self.has_features:
            return {"weights": eta}
        return {"potentials": self._potentials_from(self.clique_structure.coding.log_tables(eta))}

    def at_natural(self, eta: Floats) -> Self:
        if self.has_features:
            return super().at_natural(eta)
        return self.at_log_tables(self.clique_structure.coding.log_tables(eta))

    def _tilted(self, step: Floats) -> Self:
        if self.has_features:
            return super()._tilted(step)
        # By the tables, since with a potential of 0 there is no η.
        return self.at_log_tables(self.log_tables + self.clique_structure.coding.log_tables(step))

    def has_quick_fisher(self, max_memory: float) -> bool:
        return self.clique_structure.can_list_states

    def unchecked_fisher(self) -> Floats:
        if not self.clique_structure.can_list_states:
            return super().unchecked_fisher()
        states, features = self.clique_structure.listed
        probabilities = np.exp(
            self.graph.compiled.score(self.log_tables, states) - self.log_total()
        )
        deviations = features - probabilities @ features
        deviations *= np.sqrt(probabilities)[:, None]
        fisher: Floats = deviations.T @ deviations
        return fisher

    def count_parameters(self, free: tuple[str, ...]) -> int:
        structure = self.clique_structure
        size = structure.coding.size
        if not free:
            return 0
        if not self.has_features or size > MAX_RANKED:
            return size
        log_tables = map(structure.coding.log_tables, np.eye(size))
        in_minimal_terms = np.array([structure.minimal.natural(each) for each in log_tables])
        return int(np.linalg.matrix_rank(in_minimal_terms))

    def _covariance_of_entries(self, cov: Floats, free: tuple[str, ...]) -> Floats | None:
        if self.has_features:
            return cov
        if np.isinf(self.log_tables).any() or self.graph.n_cells > 2 * MAX_COVARIED:
            return None
        coding, potentials = self.clique_structure.coding, self._flat_potentials
        of_logs = coding.log_tables(coding.log_tables(cov).T)
        return of_logs * np.outer(potentials, potentials)

    # The features

    def feature_sums(self, cells: Floats) -> Floats:
        return self.clique_structure.coding.feature_sums(cells)

    def features_of(self, codes: States) -> Floats:
        graph, step = self.graph, max(1, 2**21 // self.graph.n_cells)
        features = np.empty((len(codes), self.natural_size))
        for start in range(0, len(codes), step):
            indicators = _cell_indicators(graph, codes[start : start + step])
            features[start : start + step] = self.feature_sums(indicators)
        return features

    def feature_totals(self, codes: States) -> Floats:
        counts = self.graph.compiled.count(np.asfortranarray(codes, np.int32), None)
        return self.feature_sums(counts)

    def summarise(self, block: Block) -> Tables:
        return Tables.of(block, self.variables, self.clique_structure.scopes)

    def adopt(self, summary: Tables) -> tuple[Self, Tables]:
        variables, old = self.variables.completed_by(summary.variables), self.clique_structure
        model = self
        if variables is not self.variables:
            structure = CliqueStructure(variables, old.scopes, old.features)
            model = self._replace(variables=variables, clique_structure=structure)
        return model, summary.over(variables)

    def _total_log_weight(self, statistics: Tables) -> float:
        seen = statistics.counts > 0
        return float(statistics.counts[seen] @ self.log_tables[seen])
