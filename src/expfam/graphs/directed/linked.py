"""Normal nodes that gaps link together, in a network that has nodes of other kinds too.

Where a regression's input is missing, it and its children no longer have a likelihood each. But
once the states of all their keys are given they are jointly Normal, and the gaps integrate out.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Codes, Floats, Ints
from expfam.data.columns import Data
from expfam.data.labels import ABSENT, shortened
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import DataError, TooLargeError
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.dag import Dag, Names, as_regression, is_linear_gaussian
from expfam.graphs.directed.rows import as_frame

MOST_CELLS = 2**14  # combinations of the keys of one group


def linked_groups(
    dag: Dag, data: Data, counted: Bools | bool = True, wanted: Collection[Hashable] = ()
) -> list[Names]:
    """The sets of nodes that must be taken together in these rows, each with parents first.

    The `wanted` nodes are in some group even if alone. It is a DataError if a group would hold a
    node that is not linear and Gaussian.
    """
    frame = as_frame(data)
    group_of = {name: {name} for name in wanted}
    for name in reversed(dag.others):
        gaps = {parent: frame.column_named(parent).missing() for parent in dag.inputs(name)}
        gaps = {parent: own for parent, own in gaps.items() if own.any(where=counted)}
        if gaps and name not in group_of:
            # A node that is missing wherever its inputs are says nothing of them.
            is_present = ~frame.column_named(name).missing() & counted
            gaps = gaps if any((own & is_present).any() for own in gaps.values()) else {}
        for parent in gaps:
            if not all(is_linear_gaussian(dag.families[each]) for each in (parent, name)):
                raise DataError(
                    f"{parent!r} is missing where its child {name!r} is not, or is asked for. That "
                    "has an exact answer only if both are Normal, and linear in their parents: "
                    f"give {parent!r}, or drop such rows."
                )
            joined = group_of.get(name, {name}) | group_of.get(parent, {parent})
            group_of |= dict.fromkeys(joined, joined)
    groups: dict[int, list[Hashable]] = {}
    for name in filter(group_of.__contains__, dag.others):
        groups.setdefault(id(group_of[name]), []).append(name)
    return [tuple(group) for group in groups.values()]


def group_keys(dag: Dag, names: Names) -> list[int]:
    """The places of the labelled parents of any of the nodes."""
    return sorted({place for name in names for place in dag.key_places(name)})


class Filled(NamedTuple):
    """Some rows under one cell."""

    rows: Floats  # with conditional means in their gaps
    log_densities: Floats  # of what they have
    spread: Floats  # the weighted sum of the conditional covariances


class Linked:
    """One group in some rows. A *cell* is a combination of the states of all its `keys`.

    Its `columns` are its nodes and then their other inputs, which have no gaps. In each cell, the
    nodes' standardised residuals are a matrix times those columns and a last column of ones.
    """

    def __init__(self, model: Directed, names: Names, data: Data, codes: Codes) -> None:
        dag, frame = model.dag, as_frame(data)
        inputs = (parent for name in names for parent in dag.inputs(name))
        self.names, self.columns = names, tuple(dict.fromkeys([*names, *inputs]))
        self.keys = group_keys(dag, names)
        self._shape = tuple(model.variables.cards[self.keys].tolist())
        self.n_cells = prod(self._shape)
        if self.n_cells > MOST_CELLS:
            raise TooLargeError(
                f"The missing values link {shortened(names)}, whose parents of labels have "
                f"{self.n_cells} combinations; the most is {MOST_CELLS}. Give more of those values."
            )
        size = 8 * self.n_cells * (len(codes) + len(names) * len(self.columns))
        require_memory(size, MAX_MEMORY, f"The gaps in {shortened(names)}", "Pass fewer rows.")
        self._states = np.zeros((self.n_cells, len(model.variables.cards)), np.int32)
        self._states[:, self.keys] = list(np.ndindex(self._shape))
        self.combinations = {name: model.combination_codes(name, self._states) for name in names}
        self._codes = codes
        self._rows = np.column_stack([frame.select(self.columns).floats(), np.ones(len(codes))])
        self._residuals = np.stack([self._residual_of(model, name) for name in names], axis=1)

    def _residual_of(self, model: Directed, name: Hashable) -> Floats:
        """Its row of each cell's matrix."""
        node, place = model.named_parts[name], self.columns.index
        values, row = node.flat.parameter_values(), np.zeros((node.size, len(self.columns) + 1))
        row[:, place(name)] = 1
        if (regression := as_regression(node.flat)) is None:
            row[:, -1] = -values["mean"]
        else:
            row[:, -1] = -regression.intercept
            row[:, [place(parent) for parent in regression.on]] = -regression.coef
        standardised: Floats = row / np.reshape(values["sd"], (-1, 1))
        return standardised[self.combinations[name]]

    def filled(self, cell: int, rows: Floats, weights: Floats | None = None) -> Filled:
        """`rows` is overwritten."""
        residuals = self._residuals[cell]
        precision, origin = residuals.T @ residuals, np.zeros(rows.shape[1])
        log_gains, spread = kernels.fill_gaussian(rows, origin, precision, weights)
        squares = ((rows @ residuals.T) ** 2).sum(axis=1)
        peak = np.log(np.diagonal(residuals) / np.sqrt(2 * np.pi)).sum()
        log_densities = np.where(np.isnan(squares), -np.inf, peak + log_gains - squares / 2)
        return Filled(rows[:, :-1], log_densities, spread[:-1, :-1])

    def log_densities(self) -> Floats:
        """Of each row in each cell; but 0 in a cell that the row's own labels rule out."""
        table = np.zeros((len(self._rows), self.n_cells))
        for cell, rows in self._possible_rows(0, 0, np.arange(len(table))):
            table[rows, cell] = self.filled(cell, self._rows[rows]).log_densities
        return table

    def _possible_rows(self, depth: int, cell: int, rows: Ints) -> Iterator[tuple[int, Ints]]:
        """Each cell that some of the rows may be in, given the states of the first keys."""
        if depth == len(self.keys):
            yield cell, rows
            return
        codes, n_states = self._codes[rows, self.keys[depth]], self._shape[depth]
        for state in range(n_states):
            if len(agreeing := rows[(codes == state) | (codes == ABSENT)]):
                yield from self._possible_rows(depth + 1, cell * n_states + state, agreeing)

    def by_cell(self, shares: Floats) -> Iterator[tuple[int, Ints, Filled]]:
        """Each cell, the rows that have a share in it, and those filled and weighed by that."""
        for cell in np.flatnonzero((shares > 0).any(axis=0)).tolist():
            rows = np.flatnonzero(shares[:, cell] > 0)
            yield cell, rows, self.filled(cell, self._rows[rows], shares[rows, cell])

    def means(self, shares: Floats) -> Floats:
        """Of each node in each row, from the probability of each cell in that row."""
        means = np.zeros((len(shares), len(self.names)))
        for cell, rows, filled in self.by_cell(shares):
            means[rows] += shares[rows, cell, None] * filled.rows[:, : len(self.names)]
        return means

    def completed(self, states: Codes, rng: np.random.Generator | None) -> Floats:
        """The nodes in rows that have these states. A gap gets a draw or, with no `rng`, a mean."""
        n_nodes, whole = len(self.names), self._rows.copy()
        cells = _cells_of(states[:, self.keys], self._shape)
        for cell in np.unique(cells).tolist():
            rows = np.flatnonzero(cells == cell)
            shifts = np.zeros((len(rows), whole.shape[1]))
            if rng is not None:
                # The likeliest gaps, once each residual has had noise added, are an exact draw.
                noise = rng.standard_normal((n_nodes, len(rows)))
                shifts[:, :n_nodes] = np.linalg.solve(self._residuals[cell, :, :n_nodes], noise).T
            whole[rows, :-1] = self.filled(cell, whole[rows] - shifts).rows + shifts[:, :-1]
        return np.where(np.isnan(self._rows), whole, self._rows)[:, :n_nodes]


def _cells_of(states: Codes, shape: Sequence[int]) -> Ints:
    cells: Ints = np.zeros(len(states), np.intp)
    for column, n_states in zip(states.T, shape, strict=True):
        cells = cells * n_states + column
    return cells
