"""A family's likelihood over rows: each evaluation is one pass."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from expfam._types import Bools, Codes, Floats, Ints
from expfam.core.protocols import Smooth
from expfam.core.stats import Part, merge
from expfam.data.groups import Groups
from expfam.fitting.smooth.coordinates import Coordinates
from expfam.fitting.smooth.passes import Passes, Piece
from expfam.fitting.smooth.stencil import Likelihood, Quadratic, Stencil
from expfam.summaries.totals import Totals

TILE = 2**14  # values at a time, so that the temporaries of a NumPy formula stay in the cache

# A table with a column for each value, from the values and the family at each point for them.
Tabulate = Callable[[Floats, Callable[[int], Smooth]], Floats]


class RowLikelihood(Likelihood):
    """`family` has its fixed parameters, each for all groups or with one flat axis over them."""

    def __init__(
        self, family: Smooth, coordinates: Coordinates, passes: Passes, n: Floats, units: Floats
    ) -> None:
        self.family, self.coordinates, self.passes = family, coordinates, passes
        self.n, self.units = n, units
        self.has_derivatives = False  # whether to take the family's own, in place of differences

    def of_groups(self, groups: Ints) -> RowLikelihood:
        numbers = np.full(len(self.n), -1, np.int32)
        numbers[groups] = np.arange(len(groups))
        family = self.family.members_at(groups) if self.family.batch_shape else self.family
        passes = self.passes.mapped(partial(Piece.renumbered, numbers=numbers))
        part = RowLikelihood(family, self.coordinates, passes, self.n[groups], self.units[groups])
        part.has_derivatives = self.has_derivatives
        return part

    def _means(self, points: Floats, active: Bools, tabulate: Tabulate, height: int) -> Floats:
        """One pass: each active group's mean of the table's rows, with shape (height, groups)."""
        work = partial(_summed, self.family, self.coordinates, points, active, tabulate, height)
        part = self.passes.fold(work, partial(merge, max_memory=np.inf))
        assert isinstance(part.summary, Totals)
        totals = np.zeros((len(self.n), height))
        totals[0 if part.groups is None else part.groups.keys[0]] = part.summary.sums
        return totals.T / self.n

    def values(self, points: Floats, active: Bools) -> Floats:
        values = self._means(points, active, partial(_log_densities, len(points)), len(points))
        is_possible = np.isfinite(values) & self.coordinates.contains(points)
        return np.where(is_possible & active, values, -np.inf)

    def expand(self, stencil: Stencil, active: Bools) -> Quadratic:
        if self.has_derivatives:
            return self._exact(stencil, active)
        points, size = stencil.points(self.coordinates), self.coordinates.size
        tabulate = partial(_differences, stencil, len(points))
        means = self._means(points, active, tabulate, len(points) + size**2)
        means[: len(points)][~self.coordinates.contains(points)] = -np.inf
        outer = means[len(points) :].T.reshape(-1, size, size)
        return stencil.quadratic(means[0], means[1 : len(points)], outer)

    def _exact(self, stencil: Stencil, active: Bools) -> Quadratic:
        """From the family's derivatives in its parameters, by the chain rule."""
        size, names = self.coordinates.size, list(self.family.domains)
        free = np.array([names.index(name) for name in self.coordinates.owners])
        tabulate = partial(_derivatives, free)
        means = self._means(stencil.centre[None], active, tabulate, 1 + size + 2 * size**2).T
        moves = np.diagonal(stencil.basis, axis1=1, axis2=2) != 0
        both = moves[:, :, None] & moves[:, None, :]
        gradient = np.where(moves, means[:, 1 : 1 + size], 0)
        hessian, outer = np.where(
            both, means[:, 1 + size :].reshape(-1, 2, size, size).swapaxes(0, 1), 0
        )
        slope, bend = (np.where(moves, own, 0) for own in self.coordinates.slopes(stencil.centre))
        jacobian, basis = slope[:, :, None] * stencil.basis, stencil.basis
        of_bends = basis.swapaxes(1, 2) @ ((gradient * bend)[:, :, None] * basis)
        return Quadratic(
            np.where(self.coordinates.contains(stencil.centre), means[:, 0], -np.inf),
            np.einsum("gji,gj->gi", jacobian, gradient),
            jacobian.swapaxes(1, 2) @ hessian @ jacobian + of_bends,
            jacobian.swapaxes(1, 2) @ outer @ jacobian,
            np.zeros_like(gradient),
        )


def _summed(
    family: Smooth,
    coordinates: Coordinates,
    points: Floats,
    active: Bools,
    tabulate: Tabulate,
    height: int,
    piece: Piece,
) -> Part:
    """A piece's sums of a table, a tile at a time."""
    n_groups = 1 if piece.places is None else len(piece.places)
    values = coordinates.values_at(points)
    if piece.places is None:
        # A single fit gives the family plain numbers, which any formula can take.
        members = [
            family.with_values({n: v[s, 0] for n, v in values.items()}) for s in range(len(points))
        ]
    elif not active[piece.places].all():
        piece = piece.take(active[piece.row_groups()])
    sums = np.zeros((n_groups, height))
    step = TILE if piece.places is None else max(2 * TILE, n_groups)
    for first in range(0, len(piece.x), step):
        tile = piece.take(slice(first, first + step))
        if tile.places is None:
            sums += tile.sums(tabulate(tile.x, members.__getitem__))
        else:
            of_rows = partial(_for_each_row, family, values, tile.row_groups())
            sums += tile.sums(tabulate(tile.x, of_rows))
    groups = None if piece.places is None else Groups((piece.places,), ("index",))
    return Part(Totals(np.zeros((3, n_groups)), sums), groups)


def _for_each_row(family: Smooth, values: dict[str, Floats], groups: Codes, point: int) -> Smooth:
    fixed = family.members_at(groups) if family.batch_shape else family
    return fixed.with_values(
        {name: own[point].take(groups, axis=0) for name, own in values.items()}
    )


def _log_densities(n_points: int, x: Floats, member: Callable[[int], Smooth]) -> Floats:
    table = np.empty((n_points, len(x)))
    for point in range(n_points):
        table[point] = member(point).broadcast_log_density(x)
    return table


def _differences(
    stencil: Stencil, n_points: int, x: Floats, member: Callable[[int], Smooth]
) -> Floats:
    """The value at the centre, the rises from it, and the products of the scores."""
    size = stencil.centre.shape[1]
    table = np.empty((n_points + size**2, len(x)))
    table[0] = member(0).broadcast_log_density(x)
    for point in range(1, n_points):
        np.subtract(member(point).broadcast_log_density(x), table[0], out=table[point])
    scores = stencil.scores(table[1:])
    np.multiply(scores[:, None], scores, out=table[n_points:].reshape(size, size, len(x)))
    return table


def _derivatives(free: Ints, x: Floats, member: Callable[[int], Smooth]) -> Floats:
    """The value, the gradient, the Hessian, and the products of the scores."""
    family = member(0)
    given = family.derivatives(x)
    assert given is not None
    gradient, hessian = given
    scores = np.array([np.broadcast_to(gradient[i], x.shape) for i in free])
    bends = [np.broadcast_to(hessian[i][j], x.shape) for i in free for j in free]
    products = (scores[:, None] * scores).reshape(-1, len(x))
    return np.vstack([family.broadcast_log_density(x), scores, *bends, products])
