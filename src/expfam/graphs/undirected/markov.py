"""Markov networks of discrete variables, as users build and read them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations, product
from typing import Any, TypeAlias

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.array_domains import RealVector
from expfam.core.domains import Positive
from expfam.core.parameters import frozen
from expfam.data.labels import plain
from expfam.data.networkx_graphs import Links, is_networkx, undirected_edges
from expfam.graphs.reading import digest
from expfam.graphs.rows import CodedRows
from expfam.graphs.tables import Tables
from expfam.graphs.undirected.base import Undirected
from expfam.graphs.undirected.clique_model import CliqueModel, CliqueStructure, Features
from expfam.graphs.undirected.learning.clique_problem import CliqueProblem
from expfam.graphs.variables import Labels, Variables, declared_states

Clique: TypeAlias = tuple[Hashable, ...]


class Potentials(Positive):
    """Every cell of every table, in one vector."""

    ndim = 1

    def __init__(self) -> None:
        super().__init__(limit=0)

    def contains(self, value: Floats) -> Bools:
        inside: Bools = np.all(super().contains(value), axis=-1)
        return inside


class MarkovNet(CliqueModel, Undirected[Tables]):
    """Discrete variables, with p(x) ∝ the product of a table on each clique.

    With `features`, p(x) ∝ exp(Σ weight × feature) instead. The potentials or the weights are
    estimated by `fit` if they are left out.

    Parameters
    ----------
    cliques : list of lists, or networkx.Graph
        The names of the variables of each table. A graph has a table on each edge.
    states : mapping, list or int, optional
        From a name to its labels or their count; or one such for all. Without it they come from
        the potentials' shapes, or from the data.
    potentials : list of arrays, or mapping from cliques, optional
        The tables, each with an axis for each of its clique's variables.
    features : list or mapping, optional
        A list of features, or a mapping that names them. A feature is a mapping from some
        variables of a clique to a state each, or a list of those that share one weight.
    weights : array or mapping, optional
        One number for each feature.

    Attributes
    ----------
    weights : ndarray or None
        Those of the features.

    Examples
    --------
    >>> agree = [[3, 1], [1, 3]]
    >>> chain = ef.MarkovNet([("a", "b"), ("b", "c")], ["no", "yes"], [agree, agree])
    >>> chain.infer({"a": "yes"}).marginals["c"].round(3)
    array([0.375, 0.625])

    Fit the tables, with the states from the data:

    >>> data = {"sky": ["sun", "sun", "sun", "rain", "rain"], "hat": [1, 1, 0, 1, 0]}
    >>> ef.MarkovNet([("sky", "hat")]).fit(data).model.infer().joint(["sky", "hat"]).round(2)
    array([[0.2, 0.2],
           [0.2, 0.4]])

    One weight for a pattern, wherever it occurs:

    >>> repeats = {"both": [{0: 1, 1: 1}, {1: 1, 2: 1}]}
    >>> tied = ef.MarkovNet([(0, 1), (1, 2)], 2, features=repeats)
    >>> tied.fit([[1, 1, 1], [1, 1, 0], [0, 1, 0]]).params["weights"].round(3)
    array([0.805])
    """

    def __init__(
        self,
        cliques: Any,
        states: Any = None,
        potentials: Any = None,
        features: Any = None,
        weights: Any = None,
    ) -> None:
        if is_networkx(cliques):
            lone = [(node,) for node in cliques if not cliques.adj[node]]
            cliques = [*undirected_edges(cliques), *lone]
        checked = _checked_cliques(cliques)
        if (weights if features is None else potentials) is not None:
            raise ValueError("Give either potentials, or features with their weights")
        names = _variable_names(checked)
        labels = _declared_labels(states, names)
        if potentials is not None:
            potentials = _flat_potentials(checked, potentials, labels)
        self.variables = Variables(names, [labels.get(name) for name in names])
        scopes = tuple(tuple(map(self.variables.place, clique)) for clique in checked)
        patterns = None if features is None else _checked_features(features)
        self.clique_structure = structure = CliqueStructure(self.variables, scopes, patterns)
        if patterns is not None and weights is not None:
            weights = _in_order_of(patterns, weights)
        if self.variables.known:
            # So that tables too large, and features in no clique, are refused at once.
            _ = structure.graph if features is None else structure.coding
        if features is None:
            self.domains, self.weights = {"potentials": Potentials()}, None
            super().__init__(potentials=potentials)
        else:
            self.domains = {"weights": RealVector()}
            super().__init__(weights=weights)

    @staticmethod
    def potts(
        shape: int | tuple[int, ...],
        states: Any,
        coupling: Any = None,
        *,
        field: Any = None,
        periodic: bool | Sequence[bool] = True,
    ) -> MarkovNet:
        """The Potts model on a lattice: p(x) ∝ exp(Σ coupling [x_i = x_j] + Σ field[i, x_i]).

        Its sites are numbered as those of `Ising.lattice` are, and its data may be images too.

        Parameters
        ----------
        shape : int or tuple of int
            The sides, in 1 to 3 dimensions.
        states : int or list
            Their count, or their labels.
        coupling : float or array, optional
            One number, or one for each of the model's `edges`. If left out, `fit` estimates it.
        field : array, optional
            A log weight for each state, or for each state of each site. By default there is none.
            After `unset`, `fit` estimates one for each site, with that of its first state at 0.
        periodic : bool, or one for each axis
            Whether the ends are joined.

        Returns
        -------
        MarkovNet

        Examples
        --------
        >>> truth = ef.MarkovNet.potts((30, 30), 3, coupling=0.8)
        >>> images = truth.gibbs(50, 10, clusters=True, rng=0).state
        >>> round(ef.MarkovNet.potts((30, 30), 3).fit(images).params["coupling"], 1)
        0.8
        """
        from expfam.graphs.undirected.potts import Potts  # which is a subclass

        return Potts(shape, states, periodic, coupling, field)

    def links(self) -> Links:
        scopes, names = self.clique_structure.scopes, self.nodes
        pairs = dict.fromkeys(pair for scope in scopes for pair in combinations(sorted(scope), 2))
        return Links(names, [(names[i], names[j]) for i, j in pairs])

    def fitting_problem(
        self, summary: Tables, l1: float, l2: float, rows_with_gaps: CodedRows | None
    ) -> CliqueProblem:
        return CliqueProblem(self, summary, l1, l2)

    @property
    def features(self) -> dict[Hashable, list[dict[Hashable, Hashable]]] | None:
        """The configurations that share each weight, where features were given.

        Examples
        --------
        >>> ef.MarkovNet([("a", "b")], 2, features={"both": {"a": 1, "b": 1}}).features
        {'both': [{'a': 1, 'b': 1}]}
        """
        features = self.clique_structure.features
        if features is None:
            return None
        return {name: list(map(dict, patterns)) for name, patterns in features.items()}

    # Users see the parameter of this name as tables. The package takes it as one vector, from
    # `parameter_values`.
    @property
    def potentials(self) -> list[Floats] | None:
        """The table of each clique, with an axis for each of its variables.

        Examples
        --------
        >>> ef.MarkovNet([("a",), ("b",)], potentials=[[1, 2], [1, 1, 3]]).potentials
        [array([1., 2.]), array([1., 1., 3.])]
        """
        if self.free_parameters():
            return None
        if self.has_features:
            return self.graph.split(frozen(np.exp(self.log_tables)))
        return self.graph.split(self._flat_potentials)

    def as_users_give_it(self, name: str, value: Floats | None) -> object:
        return self.graph.split(value) if name == "potentials" and value is not None else value

    def entry_labels(self, name: str, value: Floats) -> list[str]:
        structure, variables = self.clique_structure, self.variables
        if structure.features is not None:
            return [f"weights[{feature}]" for feature in structure.features]
        texts = [
            [f"{node}={state}" for state in variables.states_of(place)]
            for place, node in enumerate(self.nodes)
        ]
        return [
            f"potentials[{', '.join(cell)}]"
            for scope in structure.scopes
            for cell in product(*(texts[v] for v in scope))
        ]

    def structure(self) -> dict[str, object]:
        return {"cliques": self.cliques, "states": self.known_states(), "features": self.features}

    def identity(self) -> tuple[object, ...]:
        features = tuple((self.clique_structure.features or {}).items())
        return tuple(self.cliques), features, self.variables, super().identity()

    def statistic_name(self) -> str:
        cliques = tuple(self.cliques)
        name = digest((self.nodes, cliques))
        return f"MarkovNet({len(self.nodes)} variables, {len(cliques)} cliques {name})"

    def __repr__(self) -> str:
        cliques = self.cliques
        shown = repr(cliques) if len(cliques) <= 8 else f"<{len(cliques)} cliques>"
        given = "".join(f", {name}=..." for name in self.set_values())
        return f"MarkovNet({shown}{given})"


def _as_clique(given: Any) -> Clique:
    """One name is a clique of one variable."""
    return (given,) if isinstance(given, str | int) else tuple(map(plain, given))


def _checked_cliques(given: Sequence[Sequence[Hashable]]) -> list[Clique]:
    cliques = [_as_clique(clique) for clique in given]
    faulty = [clique for clique in cliques if not 0 < len(set(clique)) == len(clique) <= 60]
    if faulty or not cliques:
        raise ValueError(
            f"cliques must be one or more lists of 1 to 60 distinct variables, not {faulty[:1]}"
        )
    return cliques


def _variable_names(cliques: list[Clique]) -> tuple[Hashable, ...]:
    """As they first appear; or 0, 1, ... if those are the names."""
    names = tuple(dict.fromkeys(name for clique in cliques for name in clique))
    numbers = tuple(range(len(names)))
    return numbers if set(names) == set(numbers) else names


def _declared_labels(states: Any, names: tuple[Hashable, ...]) -> dict[Hashable, Labels]:
    if states is None:
        return {}
    if not isinstance(states, Mapping):
        return {name: declared_states(states) for name in names}
    known = set(names)
    if strangers := [name for name in states if name not in known]:
        raise ValueError(f"states names {strangers[0]!r}, which is in no clique")
    return {name: declared_states(own) for name, own in states.items()}


def _flat_potentials(
    cliques: list[Clique], potentials: Any, labels: dict[Hashable, Labels]
) -> Floats:
    """The user's tables as one vector. It adds the states 0, 1, ... to `labels` where none are."""
    if isinstance(potentials, Mapping):
        by_clique = {_as_clique(clique): table for clique, table in potentials.items()}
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


def _checked_features(features: Any) -> Features:
    checked: Features = {}
    for name, feature in features.items() if isinstance(features, Mapping) else enumerate(features):
        patterns = [feature] if isinstance(feature, Mapping) else feature
        is_list = isinstance(patterns, list | tuple) and len(patterns) > 0
        if not (is_list and all(isinstance(pattern, Mapping) and pattern for pattern in patterns)):
            raise ValueError(
                f"A feature maps variables to states, or lists such mappings; not {feature!r}"
            )
        checked[name] = tuple(tuple(pattern.items()) for pattern in patterns)
    if not checked:
        raise ValueError("features is empty")
    return checked


def _in_order_of(features: Features, weights: Any) -> Any:
    """The user's weights, as a list if they came by name."""
    if hasattr(weights, "keys"):
        if set(weights.keys()) != set(features):
            raise ValueError("weights must have the keys of features")
        weights = [weights[name] for name in features]
    if np.shape(weights) != (len(features),):
        raise ValueError("weights needs one number for each feature")
    return weights
