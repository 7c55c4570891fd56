"""What a Bayesian network says of a node that is not Categorical: its marginal, and its mean."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from expfam._types import Floats
from expfam.core.model import Model
from expfam.data.columns import Data, as_data
from expfam.data.labels import is_missing
from expfam.data.limits import MAX_MEMORY
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.families.discrete.point_mass import PointMass
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.dag import as_regression
from expfam.graphs.directed.row_graph import RowGraph
from expfam.graphs.directed.rows import own_columns
from expfam.latent.mixture import Mixture


def marginal(
    model: Directed,
    evidence: Mapping[Hashable, Any],
    name: Hashable,
    joint: Callable[[Sequence[int]], Floats],
) -> Model:
    """Its family, mixed over the combinations of its keys.

    No evidence can lie below it, since a regression's target is never given without its inputs.
    """
    dag = model.dag
    if name not in dag.others:
        raise KeyError(name)
    values = {each: evidence.get(each) for each in (name, *dag.inputs(name))}
    if not is_missing(values[name]):
        return PointMass(value=values[name])
    if unknown := [each for each in dag.inputs(name) if is_missing(values[each])]:
        raise ValueError(
            f"The marginal of {name!r} needs evidence on {unknown[0]!r}, which it regresses on. "
            "Give that, or draw from the network."
        )
    row = as_data({each: [value] for each, value in values.items()})
    members = [_given(member, model, name, row) for member in model.named_parts[name].members()]
    singles: list[BaseFamily] = [
        each.members_at(0) if each.batch_shape else each for each in members
    ]
    weights = joint(dag.key_places(name)).reshape(-1) if dag.keys[name] else np.ones(1)
    possible = np.flatnonzero(weights)
    if len(possible) == 1:
        return singles[int(possible[0])]
    return Mixture([singles[j] for j in possible], weights=weights[possible] / weights.sum())


def _given(member: BaseFamily, model: Directed, name: Hashable, rows: Data) -> BaseFamily:
    """A node's family under one combination of its keys, at each row's inputs."""
    if (regression := as_regression(member)) is None:
        return member
    family = regression.given_rows(own_columns(model.dag, name, rows))
    assert isinstance(family, BaseFamily)
    return family


def means(model: Directed, name: Hashable, rows: Data) -> tuple[Floats, Floats]:
    """Each row's log probability, and the node's mean given the row, which must lack it."""
    dag, node = model.dag, model.named_parts[name]
    for parent in dag.inputs(name):
        if own_columns(dag, parent, rows).missing().any():
            raise DataError(
                f"To predict {name!r}, every row needs {parent!r}, which it regresses on"
            )
    graph, shares = RowGraph(model, rows), np.zeros((rows.shape[0], node.size))
    graph.add_tables([(dag.key_places(name), shares)])
    totals, counts = graph.expected_counts(MAX_MEMORY)
    shares = counts[-shares.size :].reshape(shares.shape)
    each = [_given(member, model, name, rows).mean for member in node.members()]
    terms = (np.where(own > 0, own * mean, 0) for own, mean in zip(shares.T, each, strict=True))
    return totals, sum(terms, np.zeros(len(shares)))
