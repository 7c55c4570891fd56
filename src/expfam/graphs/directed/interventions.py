"""The network that is left when some nodes are set from outside."""

from __future__ import annotations

from collections.abc import Hashable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from expfam.data.labels import is_missing
from expfam.data.networkx_graphs import Edge
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.families.discrete.categorical import Categorical
from expfam.families.discrete.point_mass import PointMass
from expfam.graphs.directed.base import Directed


class Intervened(NamedTuple):
    """The first arguments of its constructor."""

    edges: list[Edge]
    nodes: dict[Hashable, BaseFamily]


def intervened(model: Directed, settings: Any) -> Intervened:
    """Each node that is set loses its parents, and is certain of its value."""
    if not hasattr(settings, "items"):
        raise TypeError(f"do takes a dict from nodes to their values, not {settings!r}")
    dag, settings = model.dag, dict(settings.items())
    nodes = {name: node.family for name, node in model.named_parts.items()}
    for name, value in settings.items():
        if dag.checked_node(name) in dag.place:
            if not isinstance(value, Hashable) or is_missing(value):
                raise DataError(f"do needs one state of {name!r}, not {value!r}")
            states = model.variables.states_of(dag.place[name])
            is_chosen = np.arange(len(states)) == model.variables.code(dag.place[name], value)
            nodes[name] = Categorical(probs=1.0 * is_chosen, states=states)
        elif isinstance(value, Real) and np.isfinite(float(value)):
            nodes[name] = PointMass(value=float(value))
        else:
            raise DataError(f"do needs one finite number for {name!r}, not {value!r}")
    return Intervened([edge for edge in dag.edges if edge[1] not in settings], nodes)
