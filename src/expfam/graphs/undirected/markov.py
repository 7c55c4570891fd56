"""Markov networks of discrete variables."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from expfam._types import Values
from expfam.core.domains import Positive, RealVector
from expfam.core.parameters import frozen
from expfam.data.block import Block
from expfam.data.labels import plain
from expfam.data.limits import MAX_MEMORY
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.tables import Scopes, Tables, graph_of
from expfam.graphs.undirected.base import MAX_COVARIED, Undirected
from expfam.graphs.undirected.codings import Chosen, Minimal
from expfam.graphs.variables import Variables, declared_states

Pattern = tuple[tuple[Hashable, Hashable], ...]  # (variable, state) pairs that must all hold


class Potentials(Positive):
    """Every cell of every table, in one vector."""

    ndim = 1

    def __init__(self) -> None:
        super().__init__(limit=0)

    def contains(self, value: Any) -> Any:
        return super().contains(value).all(axis=-1)


class Structure:
    """The cliques and the features, with what is worked out from them once the states are known."""

    def __init__(
        self, variables: Variables, scopes: Scopes,
        features: dict[Hashable, tuple[Pattern, ...]] | None,
    ) -> None:  # fmt: skip
        self.variables, self.scopes, self.features = variables, scopes, features

    def __reduce__(self) -> tuple[Any, ...]:
        return Structure, (self.variables, self.scopes, self.features)

    @cached_property
    def graph(self) -> FactorGraph:
        _ = self.variables.cards
        return graph_of(self.variables, self.scopes, MAX_MEMORY)

    @cached_property
    def minimal(self) -> Minimal:
        return Minimal(self.graph)

    @cached_property
    def coding(self) -> Minimal | Chosen:
        from scipy import sparse

        if self.features is None:
            return self.minimal
        variables, cells = self.variables, self.graph.split(np.arange(self.graph.n_cells))
        homes: dict[int, list[int]] = {}
        for f, scope in enumerate(self.scopes):
            for v in scope:
                homes.setdefault(v, []).append(f)
        columns = []
        for name, patterns in self.features.items():
            chosen = []
            for pattern in patterns:
                held = {variables.place(variable): state for variable, state in pattern}
                home = next(
                    (f for f in homes[next(iter(held))] if held.keys() <= set(self.scopes[f])), None
                )
                if home is None:
                    raise ValueError(
                        f"No clique holds all the variables of the feature {name!r}: "
                        f"{dict(pattern)}"
                    )
                index = tuple(
                    variables.code(v, held[v]) if v in held else slice(None)
                    for v in self.scopes[home]
                )
                chosen.append(np.reshape(cells[home][index], -1))
            columns.append(np.concatenate(chosen))
        rows, starts = np.concatenate(columns), np.cumsum([0, *map(len, columns)])
        matrix = sparse.csc_array(
            (np.ones(len(rows)), rows, starts), (self.graph.n_cells, len(columns))
        )
        return Chosen(matrix.tocsr(), np.array([max(map(len, p)) for p in self.features.values()]))


class MarkovNet(Undirected):
    """p(x) ∝ the product of a table on each clique, or exp(Σ weight × feature).

    `states` maps a name to its labels or their count; or is one such for all. Without it they come
    from the potentials' shapes, or from the data. A feature is a mapping from some variables of a
    clique to a state each, or a list of those that share one weight. `features` is a list of
    features, or a mapping that names them.
    """

    _structured: Structure
    _logs: np.ndarray | None = None  # of the potentials, where those would overflow
    weights: Any

    def __init__(
        self, cliques: Sequence[Sequence[Hashable]], states: Any = None, potentials: Any = None,
        features: Any = None, weights: Any = None,
    ) -> None:  # fmt: skip
        cliques = [(c,) if isinstance(c, str | int) else tuple(map(plain, c)) for c in cliques]
        if not cliques or any(not 0 < len(set(c)) == len(c) <= 60 for c in cliques):
            raise ValueError("cliques must be one or more lists of 1 to 60 distinct variables")
        if (features is None and weights is not None) or (
            features is not None and potentials is not None
        ):
            raise ValueError("Give either potentials, or features with their weights")
        named = states if isinstance(states, Mapping) else {}
        found = dict.fromkeys(name for clique in cliques for name in clique)
        if lonely := [name for name in named if name not in found]:
            raise ValueError(f"states names {lonely[0]!r}, which is in no clique")
        names = tuple(found)
        if set(names) == set(range(len(names))):
            names = tuple(range(len(names)))
        given = named if isinstance(states, Mapping | None) else dict.fromkeys(names, states)
        labels = {name: declared_states(given[name]) for name in given}
        if potentials is not None:
            potentials = _flat_potentials(cliques, potentials, labels)
        variables = Variables(names, [labels.get(name) for name in names])
        scopes = tuple(tuple(map(variables.place, clique)) for clique in cliques)
        structure = Structure(
            variables, scopes, None if features is None else _checked_features(features)
        )
        if hasattr(weights, "keys") and structure.features:
            if set(weights.keys()) != set(structure.features):
                raise ValueError("weights must have the keys of features")
            weights = [weights[name] for name in structure.features]
        if weights is not None and np.shape(weights) != (len(structure.features or ()),):
            raise ValueError("weights needs one number for each feature")
        if variables.known:
            _ = structure.graph if features is None else structure.coding
        domains = {"potentials": Potentials()} if features is None else {"weights": RealVector()}
        vars(self).update(_structured=structure, variables=variables, domains=domains)
        super().__init__(potentials=potentials, weights=weights)

    # Structure

    @property
    def nodes(self) -> Sequence[Hashable]:
        """The names of the variables."""
        return self.variables.names

    @property
    def cliques(self) -> list[tuple[Hashable, ...]]:
        """The variables of each table."""
        return [tuple(self.nodes[v] for v in scope) for scope in self._structured.scopes]

    @property
    def features(self) -> dict[Hashable, list[dict[Hashable, Hashable]]] | None:
        """The configurations that share each weight, where features were given."""
        found = self._structured.features
        return {name: list(map(dict, each)) for name, each in found.items()} if found else None

    @property
    def potentials(self) -> list[np.ndarray] | None:
        """The table of each clique, with an axis for each of its variables."""
        if self.free_parameters():
            return None
        flat = vars(self)["potentials"]
        return self.graph.split(frozen(np.exp(self.log_tables)) if flat is None else flat)

    def as_users_give_it(self, name: str, value: Any) -> Any:
        return self.graph.split(value) if name == "potentials" and value is not None else value

    def with_values(self, values: Mapping[str, Any]) -> Self:
        model = super().with_values(
            {name: value for name, value in values.items() if name != "_logs"}
        )
        vars(model)["_logs"] = values.get("_logs")
        return model

    def entry_labels(self, name: str, value: Any) -> list[str]:
        if name == "weights":
            return [f"weights[{feature}]" for feature in self._structured.features or ()]
        texts = [[f"{name}={state}" for state in states] for name, states in self.states.items()]
        return [
            f"potentials[{', '.join(cell)}]"
            for scope in self._structured.scopes
            for cell in product(*(texts[v] for v in scope))
        ]

    def _shape_of(self) -> tuple[Any, ...]:
        features = self._structured.features
        return self.nodes, tuple(self.cliques), features and tuple(features.items())

    def identity(self) -> tuple[Any, ...]:
        return self._shape_of(), self.variables, super().identity()

    def statistic_name(self) -> str:
        digest = hashlib.sha256(repr(self._shape_of()[:2]).encode()).hexdigest()[:8]
        return (
            f"MarkovNet({len(self.nodes)} variables, {len(self._structured.scopes)} cliques "
            f"{digest})"
        )

    def __repr__(self) -> str:
        cliques = self.cliques
        shown = repr(cliques) if len(cliques) <= 8 else f"<{len(cliques)} cliques>"
        return f"MarkovNet({shown}{'' if self.free_parameters() else f', {next(iter(self.domains))}=...'})"

    # Inference

    @property
    def graph(self) -> FactorGraph:
        return self._structured.graph

    def _compute_log_tables(self) -> np.ndarray:
        if self._logs is not None:
            return self._logs
        if self.weights is not None:
            return self._structured.coding.tables(self.weights)
        return np.log(vars(self)["potentials"])

    # Fitting

    def summarise(self, block: Block) -> Tables:
        return Tables.of(block, self.variables, self._structured.scopes)

    def adopt(self, summary: Tables) -> tuple[Self, Tables]:
        variables, structure = self.variables.completed_by(summary.variables), self._structured
        model = self
        if variables is not self.variables:
            structure = Structure(variables, structure.scopes, structure.features)
            model = self._replace(variables=variables, _structured=structure)
        return model, summary.over(variables)

    def _feature_totals(self, codes: np.ndarray) -> np.ndarray:
        return self._pull(self.graph.compiled.count(np.asfortranarray(codes), None))

    def _total_log_weight(self, statistics: Tables) -> float:
        seen = statistics.counts > 0
        return float(statistics.counts[seen] @ self.log_tables[seen])

    def count_parameters(self, free: tuple[str, ...]) -> int:
        structure = self._structured
        if not free or "potentials" in free or structure.coding.size > 2000:
            return structure.coding.size * len(free)
        columns = map(structure.coding.tables, np.eye(structure.coding.size))
        return int(np.linalg.matrix_rank(np.array(list(map(structure.minimal.natural, columns)))))

    def _entries_from(self, cov: np.ndarray, free: tuple[str, ...]) -> Any:
        if "weights" in free:
            return cov
        if np.isinf(self.log_tables).any() or self.graph.n_cells > 2 * MAX_COVARIED:
            return None
        tables = self._structured.coding.tables
        return tables(tables(cov).T) * np.outer(*[vars(self)["potentials"]] * 2)

    def _finite_natural(self) -> np.ndarray:
        if self.weights is not None:
            return self.weights
        return self._structured.minimal.natural(np.nan_to_num(self.log_tables, neginf=0))

    # Natural parameters

    @property
    def natural_size(self) -> int:
        return self._structured.coding.size

    def _pull(self, cells: np.ndarray) -> np.ndarray:
        return self._structured.coding.pull(cells)

    def _features(self, codes: np.ndarray) -> np.ndarray:
        graph, step = self.graph, max(1, 2**21 // self.graph.n_cells)
        out = np.empty((len(codes), self.natural_size))
        for start in range(0, len(codes), step):
            cells = graph.cells_of(codes[start : start + step])
            marks = np.zeros((len(cells), graph.n_cells))
            np.put_along_axis(marks, cells, 1, axis=1)
            out[start : start + step] = self._pull(marks)
        return out

    def _natural(self) -> np.ndarray:
        if self.weights is not None:
            return self.weights
        if np.isinf(self.log_tables).any():
            raise ValueError("A potential of 0 is a limit of the family, and has no finite η")
        return self._structured.minimal.natural(self.log_tables)

    def _of_logs(self, logs: np.ndarray) -> Values:
        """Potentials that would overflow are scaled down, though their logarithms are not."""
        edges = self.graph.cell_edges
        tops = np.maximum.reduceat(logs, edges[:-1])
        shifts = np.repeat(
            np.where(np.isfinite(tops) & (np.abs(tops) > 600), tops, 0), np.diff(edges)
        )
        return {"potentials": np.exp(logs - shifts), "_logs": logs}

    def values_from_natural(self, eta: np.ndarray) -> Values:
        if "weights" in self.domains:
            return {"weights": eta}
        return self._of_logs(self._structured.coding.tables(eta))

    def _tilted(self, step: np.ndarray) -> Self:
        if "weights" in self.domains:
            return super()._tilted(step)
        return self.with_values(
            self._of_logs(self.log_tables + self._structured.coding.tables(step))
        )


def _flat_potentials(
    cliques: list[Any], potentials: Any, labels: dict[Hashable, Any]
) -> np.ndarray:
    """Also gives the states 0, 1, ... to the variables that have none."""
    if isinstance(potentials, Mapping):
        by_clique = {
            (c,) if isinstance(c, str | int) else tuple(c): t for c, t in potentials.items()
        }
        potentials = [by_clique[clique] for clique in cliques if clique in by_clique]
    if len(potentials) != len(cliques):
        raise ValueError(f"potentials needs one table for each of the {len(cliques)} cliques")
    tables = [np.asarray(table, dtype=np.float64) for table in potentials]
    for clique, table in zip(cliques, tables, strict=True):
        for name, size in zip(clique, table.shape, strict=False):
            if name not in labels:
                labels[name] = declared_states(size)
        if table.shape != tuple(len(labels.get(name, ())) for name in clique):
            raise ValueError(
                f"The table of {clique} has shape {table.shape}, not an axis of states for each"
            )
        if not (table.min() >= 0 and 0 < table.max() < np.inf):
            raise ValueError(f"The table of {clique} must be finite, not negative, and not all 0")
    return np.concatenate([table.reshape(-1) for table in tables])


def _checked_features(features: Any) -> dict[Hashable, tuple[Pattern, ...]]:
    checked = {}
    for name, feature in features.items() if isinstance(features, Mapping) else enumerate(features):
        patterns = [feature] if isinstance(feature, Mapping) else feature
        if not (
            isinstance(patterns, list | tuple)
            and patterns
            and all(isinstance(p, Mapping) and p for p in patterns)
        ):
            raise ValueError(
                f"A feature maps variables to states, or lists such mappings; not {feature!r}"
            )
        checked[name] = tuple(tuple(pattern.items()) for pattern in patterns)
    if not checked:
        raise ValueError("features is empty")
    return checked
