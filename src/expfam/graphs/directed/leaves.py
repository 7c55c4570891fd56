"""What a Bayesian network says of a node that is not Categorical: its marginal, and its mean."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.model import Model
from expfam.data.columns import Data
from expfam.data.limits import MAX_MEMORY
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.families.continuous.normal import Normal
from expfam.families.discrete.point_mass import PointMass
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.dag import as_regression, is_linear_gaussian
from expfam.graphs.directed.linked import Linked
from expfam.graphs.directed.row_graph import RowGraph
from expfam.graphs.directed.rows import as_frame, evidence_row, own_columns, with_constants
from expfam.latent.mixture import Mixture


@np.errstate(all="ignore")
def marginal(
    model: Directed,
    evidence: Mapping[Hashable, Any],
    name: Hashable,
    joint: Callable[[Sequence[int]], Floats],
) -> Model:
    """Its family, mixed over the combinations of the keys that bear on it."""
    dag = model.dag
    if name not in dag.others:
        raise KeyError(name)
    row = with_constants(dag, evidence_row(dag, evidence))
    if not (own := as_frame(row).select([name])).missing().any():
        return PointMass(value=evidence.get(name, own.floats().item()))
    if is_linear_gaussian(dag.families[name]):
        group = RowGraph(model, row, wanted=[name]).group_of(name)
        weights = joint(group.keys).reshape(-1) if group.keys else np.ones(1)
        return _mixed(_normals(group, name, weights > 0), weights[weights > 0])
    # No evidence lies below it, since that would need its value.
    _require_inputs(model, name, row)
    weights = joint(dag.key_places(name)).reshape(-1) if dag.keys[name] else np.ones(1)
    members = compress(model.named_parts[name].members(), weights)
    given = (_given(member, model, name, row) for member in members)
    singles = [each.members_at(0) if each.batch_shape else each for each in given]
    return _mixed(singles, weights[weights > 0])


def _mixed(members: list[BaseFamily], weights: Floats) -> Model:
    return members[0] if len(members) == 1 else Mixture(members, weights=weights / weights.sum())


def _normals(group: Linked, name: Hashable, is_possible: Bools) -> list[BaseFamily]:
    """A node's distribution given a group's only row, in each possible cell."""
    place = group.columns.index(name)
    return [
        Normal(mean=filled.rows[0, place], sd=np.sqrt(filled.spread[place, place]))
        for _, _, filled in group.by_cell(is_possible[None].astype(float))
    ]


def _require_inputs(model: Directed, name: Hashable, rows: Data) -> None:
    for parent in model.dag.inputs(name):
        if as_frame(rows).column_named(parent).missing().any():
            raise DataError(
                f"{name!r} is not Normal and linear, so it needs a value for {parent!r}, which it "
                "regresses on. Give that, or draw from the network."
            )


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
    if is_linear_gaussian(dag.families[name]):
        graph = RowGraph(model, rows, wanted=[name])
        group = graph.group_of(name)
        totals, shares = graph.probabilities(group.keys, MAX_MEMORY)
        return totals, group.means(shares)[:, group.names.index(name)]
    rows = with_constants(dag, rows)
    _require_inputs(model, name, rows)
    totals, shares = RowGraph(model, rows).probabilities(dag.key_places(name), MAX_MEMORY)
    each = [_given(member, model, name, rows).mean for member in node.members()]
    terms = (np.where(own > 0, own * mean, 0) for own, mean in zip(shares.T, each, strict=True))
    return totals, sum(terms, np.zeros(len(shares)))
