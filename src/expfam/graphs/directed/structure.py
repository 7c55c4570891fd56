"""A directed graph, and each node's family for every combination of its labelled parents."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self

import numpy as np

from expfam._types import Values
from expfam.core.domains import Domain, Simplex
from expfam.core.model import Model
from expfam.data.labels import plain
from expfam.families.base import BaseFamily
from expfam.families.discrete.categorical import Categorical
from expfam.graphs.tables import Scopes


class Dag:
    """`labelled` are the Categorical nodes; `keys` the labelled parents that pick a node's row."""

    def __init__(self, edges: Any, nodes: Any, named: Sequence[Hashable]) -> None:
        pairs = [
            tuple(map(plain, edge)) if not isinstance(edge, str) else (edge,) for edge in edges
        ]
        if any(len(pair) != 2 for pair in pairs) or len(set(pairs)) < len(pairs):
            raise ValueError("edges must be distinct pairs of (parent, child)")
        given = nodes if isinstance(nodes, Mapping) else dict.fromkeys(nodes or ())
        # A whole list of nodes sets their order.
        ends = dict.fromkeys(name for pair in pairs for name in pair)
        self.names = tuple({**given, **ends} if ends.keys() <= given.keys() else {**ends, **given})
        if not self.names:
            raise ValueError("A BayesNet needs at least one node")
        if unknown := [name for name in named if name not in ends and name not in given]:
            raise ValueError(
                f"There is no node {unknown[0]!r}. List a node with no edges in nodes=."
            )
        lists: dict[Hashable, list[Hashable]] = {name: [] for name in self.names}
        for parent, child in pairs:
            lists[child].append(parent)
        self.edges, self.parents = tuple(pairs), {name: tuple(each) for name, each in lists.items()}
        try:
            self.order = tuple(TopologicalSorter(self.parents).static_order())
        except CycleError as error:
            raise ValueError(
                f"The edges form a cycle: {' → '.join(map(repr, error.args[1]))}"
            ) from None
        self.families = {name: given.get(name) or Categorical() for name in self.names}
        self.labelled = tuple(n for n, f in self.families.items() if isinstance(f, Categorical))
        self.place = {name: i for i, name in enumerate(self.labelled)}
        self.others = tuple(name for name in self.order if name not in self.place)
        self.keys = {name: self._keys(name) for name in self.names}
        self.scopes: Scopes = tuple((*self.key_places(n), self.place[n]) for n in self.labelled)

    def key_places(self, name: Hashable) -> list[int]:
        return [self.place[key] for key in self.keys[name]]

    def inputs(self, name: Hashable) -> list[Hashable]:
        """The parents that a Regression takes as numbers."""
        return [column for column in self.families[name].column_names or () if column != name]

    def _keys(self, name: Hashable) -> tuple[Hashable, ...]:
        family = self.families[name]
        regresses = isinstance(family, BaseFamily) and family.row_spec.target is not None
        if not isinstance(family, BaseFamily) or not (
            regresses or not (family.row_spec.ndim or (family.as_sufficient() is None))
        ):
            raise TypeError(
                f"Node {name!r} needs a univariate family or a Regression, not {family!r}"
            )
        if regresses and (
            getattr(family, "target", None) != name
            or not set(self.inputs(name)) <= set(self.parents[name])
        ):
            raise ValueError(
                f"The Regression of {name!r} must have it as its target, and only its parents as "
                "columns"
            )
        keys = tuple(parent for parent in self.parents[name] if parent not in self.inputs(name))
        if numeric := [key for key in keys if key not in self.place]:
            raise ValueError(
                f"{name!r} has the parent {numeric[0]!r}, which is not Categorical. Make {name!r} "
                "a Regression on it."
            )
        return keys


class PerRow(Domain):
    """One value of a domain for each combination of the parents."""

    def __init__(self, inner: Domain, n_keys: int) -> None:
        self.inner = inner
        self.n_keys = n_keys
        self.ndim = inner.ndim + n_keys
        self.text, self.bounds_support = inner.text, inner.bounds_support

    def contains(self, value: Any) -> Any:
        return np.all(self.inner.contains(value))

    def on_boundary(self, value: Any) -> Any:
        return self.inner.on_boundary(value)

    def dimension(self, shape: tuple[int, ...]) -> int:
        return int(np.prod(shape[: self.n_keys])) * self.inner.dimension(shape[self.n_keys :])

    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        return self.inner.interval(value, margin)

    def movable(self, origin: Any) -> np.ndarray:
        return self.inner.movable(origin)

    def moved(self, origin: Any, steps: np.ndarray, unit: Any) -> Any:
        return self.inner.moved(origin, steps, unit)

    def position(self, origin: Any, value: Any, unit: Any) -> Any:
        return self.inner.position(origin, value, unit)


class Node(Model):
    """A family whose parameters have an axis for each labelled parent."""

    family: Any

    def __init__(self, family: Any, n_keys: int) -> None:
        domains: dict[str, Domain] = {n: PerRow(d, n_keys) for n, d in family.domains.items()}
        if isinstance(family, Categorical):
            domains = {"probs": Simplex(n_keys + 1)}
        vars(self).update(family=family, domains=domains)

    @property
    def row_spec(self) -> Any:
        return self.family.row_spec

    def parameter_values(self) -> Values:
        return dict(self.family.parameter_values())

    def with_values(self, values: Mapping[str, Any]) -> Self:
        return self._replace(family=self.family.with_values(values))

    def step_unit(self, name: str) -> Any:
        return self.family.step_unit(name) if not self.family.domains[name].ndim else 1.0

    def diverging_parameters(self, following: Node) -> list[str]:
        return list(self.family.diverging_parameters(following.family))

    def identity(self) -> tuple[Any, ...]:
        return (self.family,)

    def logpdf_rows(self, data: Any) -> Any:
        return self.family.logpdf_rows(data)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return self.family.draw(rng, size)

    def log_likelihood(self, summary: Any) -> Any:
        return np.where(summary.n > 0, self.family.log_likelihood(summary), 0).sum()

    def flat(self) -> Any:
        """The family with one batch axis over the combinations."""
        batch = self.family.batch_shape
        return self.family.members_at(
            np.unravel_index(np.arange(self.size), batch) if batch else None
        )

    @property
    def size(self) -> int:
        return int(np.prod(self.family.batch_shape))
