"""A directed graph with no cycle, and the part that each parent plays for its child."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

from expfam.data.labels import plain, shortened
from expfam.data.networkx_graphs import Edge
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.families.continuous.normal import Normal
from expfam.families.discrete.categorical import Categorical
from expfam.graphs.tables import Scopes
from expfam.regression.design.expressions import is_declared_factor
from expfam.regression.design.terms import levels_of
from expfam.regression.regression import Regression

Names: TypeAlias = tuple[Hashable, ...]
DEFAULT_FAMILY = Categorical()  # one for all nodes, so that what it derives is worked out once


class Dag:
    """The nodes, their parents, and the family that each was given.

    A Categorical node is *labelled*: it has a table, and is a variable of the factor graph. A
    parent is either an *input*, which its child regresses on, or a *key*, which is labelled and
    whose state picks one of the child's sets of parameters.

    `mentioned` are the names in the constructor's other arguments, which must be nodes.
    """

    names: Names
    edges: tuple[Edge, ...]
    parents: dict[Hashable, Names]
    order: Names  # in which each node comes after its parents
    families: dict[Hashable, BaseFamily]
    labelled: Names
    place: dict[Hashable, int]  # of each labelled node among those
    others: Names  # the nodes that are not labelled, each after its parents
    keys: dict[Hashable, Names]
    scopes: Scopes  # of each labelled node's table: the places of its keys, and then its own
    is_linear: bool  # whether the whole network is linear and Gaussian

    def __init__(self, edges: Iterable[Any], nodes: Any, mentioned: Sequence[Hashable]) -> None:
        self.edges = checked_edges(edges)
        given = nodes if isinstance(nodes, Mapping) else dict.fromkeys(nodes or ())
        self.names = _node_names(self.edges, given)
        parents: dict[Hashable, list[Hashable]] = {name: [] for name in self.names}
        if unknown := [name for name in mentioned if name not in parents]:
            raise ValueError(
                f"There is no node {unknown[0]!r}. List a node with no edges in nodes=."
            )
        for parent, child in self.edges:
            parents[child].append(parent)
        self.parents = {name: tuple(own) for name, own in parents.items()}
        self.order = _parents_first(self.parents)
        self.families = {name: given.get(name) or DEFAULT_FAMILY for name in self.names}
        self.labelled = tuple(n for n, f in self.families.items() if isinstance(f, Categorical))
        self.place = {name: i for i, name in enumerate(self.labelled)}
        self.others = tuple(name for name in self.order if name not in self.place)
        self.keys = {name: self._checked_keys(name) for name in self.names}
        self.scopes = tuple((*self.key_places(name), self.place[name]) for name in self.labelled)
        self.is_linear = all(map(is_linear_gaussian, self.families.values()))

    def checked_node(self, name: Hashable) -> Hashable:
        """The name, if it is a node's."""
        if name not in self.parents:
            raise DataError(f"There is no node {name!r}, only {shortened(self.names)}")
        return name

    def key_places(self, name: Hashable) -> list[int]:
        """The places of a node's keys among the labelled nodes."""
        return [self.place[key] for key in self.keys[name]]

    def inputs(self, name: Hashable) -> list[Hashable]:
        """The parents that a Regression takes as numbers."""
        return [column for column in self.families[name].column_names or () if column != name]

    def _checked_keys(self, name: Hashable) -> Names:
        family = self.families[name]
        if not _can_be_a_node(family):
            raise TypeError(
                f"Node {name!r} needs a univariate family or a Regression, not {family!r}"
            )
        inputs, target = set(self.inputs(name)), family.row_spec.target
        if target is not None and (target != name or not inputs <= set(self.parents[name])):
            raise ValueError(
                f"The Regression of {name!r} must have it as its target, and only its parents as "
                "columns"
            )
        if (regression := as_regression(family)) is not None:
            _require_settled(name, regression)
        keys = tuple(parent for parent in self.parents[name] if parent not in inputs)
        if numeric := [key for key in keys if key not in self.place]:
            advice = f"Make {name!r} a Regression on it in nodes=."
            if name in self.place:
                advice = (
                    f"If {name!r} holds labels, reverse the edge or bin the parent; if numbers, "
                )
                advice += "make it a Regression on that in nodes=."
            raise ValueError(
                f"{name!r} has the parent {numeric[0]!r}, which is not Categorical. {advice}"
            )
        return keys


def as_regression(family: BaseFamily) -> Regression | None:
    """A node's family, if it models one column given others."""
    if family.row_spec.target is None:
        return None
    assert isinstance(family, Regression)
    return family


def _require_settled(name: Hashable, regression: Regression) -> None:
    spec = regression.row_spec
    if spec.of_target.has_labels or spec.response != name:
        raise ValueError(f"The Regression of {name!r} must be of that column itself, as numbers")
    for variable in filter(is_declared_factor, spec.inputs):
        if levels_of(variable, spec.levels) is None:
            raise ValueError(f"In a network, list the levels of {variable} in levels=")


def _can_be_a_node(family: object) -> bool:
    if not isinstance(family, BaseFamily):
        return False
    return family.row_spec.ndim == 0 or isinstance(family, Regression)


def is_linear_gaussian(family: BaseFamily) -> bool:
    """Whether it is a Normal, or a plain Normal regression with the identity link."""
    if (regression := as_regression(family)) is None:
        return type(family) is Normal
    return regression.as_sufficient() is not None and regression.is_plain


def checked_edges(edges: Iterable[Any]) -> tuple[Edge, ...]:
    """The user's pairs, with plain names."""
    pairs = [(edge,) if isinstance(edge, str) else tuple(map(plain, edge)) for edge in edges]
    for pair, count in Counter(pairs).items():
        if len(pair) != 2 or count > 1:
            fault = "is no pair" if len(pair) != 2 else "is listed twice"
            raise ValueError(f"edges must be distinct pairs of (parent, child), but {pair} {fault}")
    return tuple((pair[0], pair[1]) for pair in pairs)


def _node_names(edges: Sequence[Edge], listed: Iterable[Hashable]) -> Names:
    """A list of all the nodes sets their order. Otherwise the edges do."""
    ends, listed = dict.fromkeys(name for edge in edges for name in edge), dict.fromkeys(listed)
    names = tuple(listed if ends.keys() <= listed.keys() else ends | listed)
    if not names:
        raise ValueError("A BayesNet needs at least one node")
    return names


def _parents_first(parents: Mapping[Hashable, Names]) -> Names:
    try:
        return tuple(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = " → ".join(map(repr, error.args[1]))
        raise ValueError(f"The edges form a cycle: {cycle}") from None
