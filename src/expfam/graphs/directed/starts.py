"""Where EM starts on a Bayesian network."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from expfam._types import Bools, Floats, Values
from expfam.core.composite import prefixed
from expfam.core.reading import Reader
from expfam.graphs.directed.bands import Bands
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.counting import estimate_tables
from expfam.graphs.directed.node_fits import NodeFit, NodeRows, stacked_values

RESTARTS = 12  # where a node is never observed
# The standard deviations of the random moves, in the coordinates of a chart
WIDE, NARROW = 1.0, 0.3
LOCATIONS = ("mean", "meanlog")


class RandomStarts:
    """The estimate from the cells at hand, moved at random about the nodes that have gaps.

    `counts` and `fits` are from the rows that have all of a node's keys.
    """

    def __init__(
        self,
        blank: Directed,
        rows: Reader,
        counts: Floats,
        fits: Mapping[Hashable, NodeFit],
        rng: np.random.Generator,
    ) -> None:
        self._blank, self._rows, self._fits, self._rng = blank, rows, fits, rng
        values = estimate_tables(blank, counts + 0.5)  # EM could never leave a probability of 0
        for own in fits.values():
            values |= own.values
        self._centre = blank.with_values(values)
        self._interchangeable = _interchangeable(blank, counts, fits)
        self._bands: dict[Hashable, Bands] = {}

    def draw(self, gapped: set[Hashable], restarts: int | None) -> list[Directed]:
        """The first is moved only where it must be, for EM to tell a node's states apart."""
        hidden = gapped & self._interchangeable
        count = restarts or (RESTARTS if hidden else 1)
        return [self._moved(hidden), *(self._moved(hidden or gapped) for _ in range(count - 1))]

    def _moved(self, hidden: set[Hashable]) -> Directed:
        """With the free parameters of these nodes, and of their children, moved at random."""
        values: Values = {}
        for name, node in self._blank.named_parts.items():
            free = node.free_parameters()
            if not free or hidden.isdisjoint([name, *self._blank.dag.keys[name]]):
                continue
            if node.family.as_sufficient() is None and node.row_spec.target is None:
                values |= prefixed(name, self._towards_bands(name, free))
            else:
                values |= prefixed(name, self._jittered(name, free, name in hidden))
        return self._centre.with_values(values)

    def _jittered(self, name: Hashable, free: tuple[str, ...], is_hidden: bool) -> Values:
        node, values = self._centre.named_parts[name], {}
        for key in free:
            # The children's tables and locations are what tell the hidden states apart.
            separates = not is_hidden and (name in self._blank.dag.place or key in LOCATIONS)
            value = node.parameter_values()[key]
            steps = (WIDE if separates else NARROW) * self._rng.normal(size=np.shape(value))
            values[key] = node.domains[key].moved(value, steps, node.step_unit(key))
        return values

    def _towards_bands(self, name: Hashable, free: tuple[str, ...]) -> Values:
        """The combinations that have no estimate of their own move; or else all of them."""
        if name not in self._bands:
            column = NodeRows(self._rows, self._blank, name, grouped=False)
            self._bands[name] = Bands(column, self._rng)
        members = self._centre.named_parts[name].members()
        chosen = self._fits[name].lacking or range(len(members))
        moved = self._bands[name].spread([members[j] for j in chosen], free, self._rng)
        for j, member in zip(chosen, moved, strict=True):
            members[j] = member
        return stacked_values(members, free, self._blank.key_shape(name))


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
