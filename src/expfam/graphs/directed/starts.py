"""Where EM starts on a Bayesian network."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from expfam._types import Bools, Floats
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.counting import estimate_tables
from expfam.graphs.directed.node_fits import NodeFit

RESTARTS = 12  # where a node is never observed
# The standard deviations of the random moves, in the coordinates of a chart
WIDE, NARROW = 1.0, 0.3
LOCATIONS = ("mean", "meanlog")


def random_starts(
    blank: Directed,
    counts: Floats,
    fits: Mapping[Hashable, NodeFit],
    gapped: set[Hashable],
    restarts: int | None,
    rng: np.random.Generator,
) -> list[Directed]:
    """The estimate from the cells at hand, moved at random about the nodes that have gaps.

    The first is moved only where it must be, for EM to tell a node's states apart.
    """
    values = estimate_tables(blank, counts + 0.5)  # EM could never leave a probability of 0
    for own in fits.values():
        values |= own.values
    centre = blank.with_values(values)
    hidden = gapped & _interchangeable(blank, counts, fits)
    count = restarts or (RESTARTS if hidden else 1)
    first = _moved(blank, centre, hidden, rng)
    return [first, *(_moved(blank, centre, hidden or gapped, rng) for _ in range(count - 1))]


def _moved(
    blank: Directed, centre: Directed, hidden: set[Hashable], rng: np.random.Generator
) -> Directed:
    """With the free parameters of these nodes, and of their children, moved at random."""
    dag, values = blank.dag, {}
    for name, node in centre.named_parts.items():
        if hidden.isdisjoint([name, *dag.keys[name]]):
            continue
        for key in blank.named_parts[name].free_parameters():
            # The children's tables and locations are what tell the hidden states apart.
            separates = name not in hidden and (name in dag.place or key in LOCATIONS)
            value = node.parameter_values()[key]
            steps = (WIDE if separates else NARROW) * rng.normal(size=np.shape(value))
            values[f"{name}.{key}"] = node.domains[key].moved(value, steps, node.step_unit(key))
    return centre.with_values(values)


def _interchangeable(
    model: Directed, counts: Floats, fits: Mapping[Hashable, NodeFit]
) -> set[Hashable]:
    """The nodes with two states that no row shows beside a child, so EM could not part them."""
    # Of each node, the combinations of its keys for which it has an estimate
    estimated = {name: table.sum(axis=-1) > 0 for name, table in model.split_cells(counts).items()}
    for name, own in fits.items():
        estimated[name] = np.ones(model.key_shape(name), bool)
        estimated[name].flat[own.lacking] = False
    shown: dict[Hashable, Bools] = {}
    for name, table in estimated.items():
        for axis, key in enumerate(model.dag.keys[name]):
            by_state = np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)
            shown[key] = shown.get(key, False) | by_state.any(axis=1)
    return {name for name, states in shown.items() if np.count_nonzero(~states) > 1}
