"""A family's likelihood over rows: each evaluation is one pass."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from expfam._types import Bools, Codes, Floats, Ints, Values
from expfam.core.chances import Chances, members_along_rows
from expfam.core.protocols import Smooth
from expfam.core.stats import Part, merge
from expfam.data.groups import Groups
from expfam.data.partly_known import Ends
from expfam.fitting.smooth.coordinates import Coordinates
from expfam.fitting.smooth.passes import Passes, Piece
from expfam.fitting.smooth.stencil import Likelihood, Quadratic, Stencil
from expfam.summaries.totals import Totals

TILE = 2**14  # values at a time, so that the temporaries of a NumPy formula stay in the cache

Tabulate = Callable[["Tile"], Floats]  # it gives a table with a column for each row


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

    def as_exact(self) -> RowLikelihood:
        """With each row that is partly known taken at a typical value, which needs no tails."""
        passes = self.passes.mapped(Piece.as_exact)
        return RowLikelihood(self.family, self.coordinates, passes, self.n, self.units)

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


class Tile:
    """Some rows, and the family at each of some points for them."""

    def __init__(self, rows: Piece, members: Members) -> None:
        self.x, self._rows, self._members = rows.x, rows, members
        self._groups = None if rows.places is None else rows.row_groups()

    def member(self, point: int) -> Smooth:
        """The family at one point: a single model, or a batch with a member for each row."""
        return self._members.at(point, self._groups)

    def write_log_densities(self, table: Floats) -> None:
        """Into a row of the table for each point."""
        if not self._members.family.takes_any_batch:
            for point, row in enumerate(table):
                row[:] = self.member(point).broadcast_log_density(self.x)
            return
        chances = Chances(self._rows.ends or Ends(self.x, self.x, None))
        try:
            table[:] = chances.under(self._members.at_every_point(self._groups))
        except ValueError:
            # Tails that are integrated refuse a member so extreme that its total is not 1.
            table[:] = -np.inf
            for point, row in enumerate(table):
                with suppress(ValueError):
                    row[:] = chances.under(self.member(point))


class Members:
    """A family at some points, each with values for every group. It keeps the models it makes."""

    def __init__(self, family: Smooth, values: Values) -> None:
        self.family, self._values = family, values
        self._single: dict[int, Smooth] = {}

    def at(self, point: int, groups: Codes | None) -> Smooth:
        """With no groups the parameters are plain numbers, which any formula can take."""
        family, values = self.family, self._values.items()
        if groups is not None:
            fixed = family.members_at(groups) if family.batch_shape else family
            return fixed.with_values({n: own[point].take(groups, axis=0) for n, own in values})
        if point not in self._single:
            self._single[point] = family.with_values({n: own[point, 0] for n, own in values})
        return self._single[point]

    @cached_property
    def _whole(self) -> Smooth:
        return self.family.with_values(self._values)

    def at_every_point(self, groups: Codes | None) -> Smooth:
        """One batch, with an axis over the points and one that broadcasts against the rows."""
        whole = self._whole
        return (
            whole if groups is None or not whole.batch_shape else members_along_rows(whole, groups)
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
    members = Members(family, coordinates.values_at(points))
    if piece.places is not None and not active[piece.places].all():
        piece = piece.take(active[piece.row_groups()])
    sums = np.zeros((n_groups, height))
    step = TILE if piece.places is None else max(2 * TILE, n_groups)
    if family.takes_any_batch:
        step = max(4 * step // len(points), 256)
    for first in range(0, len(piece.x), step):
        rows = piece.take(slice(first, first + step))
        sums += rows.sums(tabulate(Tile(rows, members)))
    groups = None if piece.places is None else Groups((piece.places,), ("index",))
    return Part(Totals(np.zeros((3, n_groups)), sums), groups)


def _log_densities(n_points: int, tile: Tile) -> Floats:
    table = np.empty((n_points, len(tile.x)))
    tile.write_log_densities(table)
    return table


def _differences(stencil: Stencil, n_points: int, tile: Tile) -> Floats:
    """The value at the centre, the rises from it, and the products of the scores."""
    size, n_rows = stencil.centre.shape[1], len(tile.x)
    table = np.empty((n_points + size**2, n_rows))
    tile.write_log_densities(table[:n_points])
    table[1:n_points] -= table[0]
    scores = stencil.scores(table[1:])
    np.multiply(scores[:, None], scores, out=table[n_points:].reshape(size, size, n_rows))
    return table


def _derivatives(free: Ints, tile: Tile) -> Floats:
    """The value, the gradient, the Hessian, and the products of the scores."""
    family, x = tile.member(0), tile.x
    given = family.derivatives(x)
    assert given is not None
    gradient, hessian = given
    scores = np.array([np.broadcast_to(gradient[i], x.shape) for i in free])
    bends = [np.broadcast_to(hessian[i][j], x.shape) for i in free for j in free]
    products = (scores[:, None] * scores).reshape(-1, len(x))
    return np.vstack([family.broadcast_log_density(x), scores, *bends, products])
