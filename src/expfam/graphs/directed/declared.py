"""From the states and tables that a user declares to the variables and nodes of a network."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from expfam._types import Floats, Shape
from expfam.core.array_domains import Simplex
from expfam.data.limits import MAX_MEMORY
from expfam.families.base import BaseFamily
from expfam.families.discrete.categorical import Categorical
from expfam.graphs.directed.dag import Dag, Names
from expfam.graphs.directed.node import Node
from expfam.graphs.tables import Scopes, graph_of
from expfam.graphs.variables import Labels, Variables, declared_states

CELLS_AT_ONCE = 2**16
# A network with no labelled node still needs a factor graph, and gets one of this variable.
PLACEHOLDER = Variables((None,), [(0,)])


def scopes_of(dag: Dag) -> Scopes:
    """The variables of each table of the factor graph."""
    return dag.scopes or ((0,),)


def key_shape(dag: Dag, variables: Variables, name: Hashable) -> Shape:
    """How many states each of a node's keys has; 0 where they are not known yet."""
    return tuple(len(variables.states_of(place)) for place in dag.key_places(name))


def declare(
    dag: Dag, states: Mapping[Hashable, Any], latent: Names, tables: Mapping[Hashable, Any]
) -> tuple[Variables, dict[Hashable, Node]]:
    """The labelled nodes with the states that are known so far, and every node's parameters."""
    families = dict(dag.families)
    labels: dict[Hashable, Labels | None] = {
        name: family.states for name, family in families.items() if isinstance(family, Categorical)
    }
    for name in (*states, *latent, *tables):
        if name not in labels:
            raise ValueError(
                f"Only a Categorical node has states or a table, or is latent; not {name!r}"
            )
    labels |= {name: declared_states(given) for name, given in states.items()}
    for name in dag.labelled:
        table = tables.get(name, families[name].parameter_values()["probs"])
        if table is not None:
            axes = (*dag.keys[name], name)
            table = _checked_table(table, axes)
            for axis, size in zip(axes, table.shape, strict=True):
                labels[axis] = labels[axis] or declared_states(size)
        families[name] = families[name].with_values({"probs": table})
    labels |= {name: (0, 1) for name in latent if labels[name] is None}
    variables = Variables(dag.labelled, list(labels.values())) if labels else PLACEHOLDER
    return variables, shaped_nodes(dag, variables, families)


def _checked_table(given: Any, axes: Names) -> Floats:
    """`axes` are the node's keys, and then the node."""
    if np.ndim(given) != len(axes):
        raise ValueError(f"The table of {axes[-1]!r} needs an axis for each of {axes}")
    what = f"The table of {axes[-1]!r}"
    if not isinstance(given, np.ndarray) or given.size <= CELLS_AT_ONCE:
        return Simplex(len(axes)).checked(what, given)
    # A large one is checked in pieces, and an axis along which it is broadcast stays so.
    distinct = given[tuple(slice(None if stride else 1) for stride in given.strides[:-1])]
    rows, step = distinct.reshape(-1, given.shape[-1]), max(1, CELLS_AT_ONCE // given.shape[-1])
    checked = np.empty(rows.shape)
    for start in range(0, len(rows), step):
        checked[start : start + step] = Simplex(2).checked(what, rows[start : start + step])
    return np.broadcast_to(checked.reshape(distinct.shape), given.shape)


def shaped_nodes(
    dag: Dag, variables: Variables, families: Mapping[Hashable, BaseFamily]
) -> dict[Hashable, Node]:
    """Each family with these states, and with its parameters spread over its keys'."""
    graph_of(variables, scopes_of(dag), MAX_MEMORY)  # refuses tables that are too large
    nodes = {}
    for name, family in families.items():
        shape = key_shape(dag, variables, name)
        if isinstance(family, Categorical):
            states = variables.states_of(dag.place[name])
            wanted = (*shape, len(states))
            if not family.free_parameters() and family.probs.shape != wanted:
                raise ValueError(
                    f"The table of {name!r} needs shape {wanted}, not {family.probs.shape}"
                )
            if states:
                family = family.with_states(states)
        elif all(shape):
            try:
                family = family.broadcast_to(shape)
            except ValueError:
                raise ValueError(f"The parameters of {name!r} need the shape {shape}") from None
        nodes[name] = Node(family, len(shape))
    return nodes
