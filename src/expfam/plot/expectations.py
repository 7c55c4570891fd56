"""What each component expects in each column: the chances of its states, or a mean and a spread."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from expfam._types import Floats
from expfam.core.model import Model
from expfam.data.columns import ArrayData
from expfam.data.labels import object_array
from expfam.families.base import WithMoments
from expfam.families.discrete.bernoulli import Bernoulli
from expfam.families.vector.multinomial import Multinomial
from expfam.plot.pieces import Piece, period_of, states_of, unmixed
from expfam.plot.turns import Turn

MAX_STATES = 10  # in one stack


class Chances(NamedTuple):
    """Of a column of labels, or of 0 and 1."""

    states: Sequence[Hashable]
    table: Floats  # shape (components, states)

    @property
    def means(self) -> Floats | None:
        """Those of the states, if they are all numbers."""
        are_numbers = all(isinstance(state, Real) for state in self.states)
        return self.table @ np.array(self.states, np.float64) if are_numbers else None


class Spread(NamedTuple):
    """Of a column of numbers, with an entry for each component."""

    means: Floats
    deviations: Floats


def expectations(
    components: Sequence[Model], places: Sequence[int], columns: list[list[Piece]] | None
) -> list[Chances | Spread] | None:
    """For each of these columns, from its pieces if they are known. None if there is no mean."""
    if columns is None:
        return _of_vectors(components, places)
    return [_of_column(pieces, len(components)) for pieces in columns]


def _of_column(pieces: Sequence[Piece], n_components: int) -> Chances | Spread:
    numbers, weights = np.array([p.number for p in pieces]), np.array([p.weight for p in pieces])
    shares = (numbers == np.arange(n_components)[:, None]) * weights
    models = [piece.model for piece in pieces]
    if states := states_of(pieces):
        rows = ArrayData(object_array(states))
        return _fewer(states, shares @ np.exp([model.logpdf_rows(rows) for model in models]))
    if len(ones := [each.p for each in models if isinstance(each, Bernoulli)]) == len(models):
        chances = shares @ ones
        return Chances((0, 1), np.column_stack([1 - chances, chances]))
    means = np.array([model.mean for model in models], np.float64)
    variances = np.array([model.var for model in models], np.float64)
    if not (period := period_of(pieces)):
        return _pooled(shares, means, variances)
    # Each piece is taken within half a turn of its component's mean direction.
    turn, radians = Turn.around(0, period), 2 * np.pi / period
    middles = np.angle(shares @ np.exp(1j * radians * means - radians**2 * variances / 2)) / radians
    offsets = turn.holding(means - middles[numbers])
    return Spread(middles, np.sqrt(shares @ (variances + offsets**2)))


def _fewer(states: Sequence[Hashable], table: Floats) -> Chances:
    """The likeliest states, and the rest as one."""
    if len(states) <= MAX_STATES:
        return Chances(states, table)
    kept = np.sort(np.argsort(-table.max(axis=0), kind="stable")[: MAX_STATES - 1])
    rest = np.delete(table, kept, axis=1).sum(axis=1)
    return Chances(["others", *(states[j] for j in kept)], np.column_stack([rest, table[:, kept]]))


def _pooled(shares: Floats, means: Floats, variances: Floats) -> Spread:
    """A mean that does not exist is NaN, and is not drawn. Nor is such a deviation."""
    is_own = shares > 0
    pooled = np.where(is_own, shares * means, 0).sum(axis=1)
    squares = np.where(is_own, shares * (variances + (means - pooled[:, None]) ** 2), 0).sum(axis=1)
    deviations = np.where(np.isfinite(squares), np.sqrt(squares), 0)
    return Spread(np.where(np.isfinite(pooled), pooled, np.nan), deviations)


def _of_vectors(
    components: Sequence[Model], places: Sequence[int]
) -> list[Chances | Spread] | None:
    """Of families whose columns depend on each other."""
    leaves = [(j, *leaf) for j, component in enumerate(components) for leaf in unmixed(component)]
    shares, means, variances = np.zeros((len(components), len(leaves))), [], []
    for position, (number, weight, leaf) in enumerate(leaves):
        shares[number, position] = weight
        if isinstance(leaf, Multinomial) and leaf.trials is None:
            means.append(leaf.probs)  # the rows' totals differ, so these are shares of them
            variances.append(0 * leaf.probs)
        elif isinstance(leaf, WithMoments) and leaf.mean is not None:
            means.append(leaf.mean)
            variances.append(leaf.var)
        else:
            return None
    by_column = np.transpose(means), np.transpose(variances)
    return [_pooled(shares, by_column[0][place], by_column[1][place]) for place in places]
