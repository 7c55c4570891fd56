"""The members of a batch as numbered log densities."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.core.protocols import Smooth
from expfam.data.support import Support, ends_of


def has_two_tails(limits: Support, x: Floats) -> Bools:
    """Where the support has room both up to x and above it."""
    low, high = ends_of(limits)
    return (x >= limits.low if limits.whole else x > low) & (x < high)


class Densities(NamedTuple):
    """Some members of a model, which is single or a batch with one axis.

    An `owner` is a place in `members`.
    """

    model: Smooth
    limits: Support
    single: bool
    members: Ints  # places in the batch
    hints: Floats  # for each, a row of points at which something may happen: its parameters

    @classmethod
    def of(cls, model: Smooth) -> tuple[Densities, Ints]:
        """The distinct members of any model, and the owner for each cell of its batch."""
        batch = model.batch_shape
        values = model.broadcast_to(batch).parameter_values().values()
        columns = [np.reshape(value, (prod(batch), -1)) for value in values]
        rows = np.hstack([np.zeros((prod(batch), 1)), *columns])
        if not batch:
            return cls(model, model.limits, True, np.zeros(1, np.intp), rows), np.zeros((), np.intp)
        order = np.lexsort(rows.T)
        is_new = np.append(True, (rows[order[1:]] != rows[order[:-1]]).any(axis=1))
        owners = np.empty(len(rows), np.intp)
        owners[order] = np.cumsum(is_new) - 1
        firsts = order[is_new]
        distinct = model.members_at(np.unravel_index(firsts, batch))
        densities = cls(distinct, model.limits, False, np.arange(len(firsts)), rows[firsts])
        return densities, owners.reshape(batch)

    @property
    def size(self) -> int:
        """How many there are."""
        return len(self.members)

    @property
    def magnitudes(self) -> Floats:
        """The size of the largest hint or bound of each, and at least 1."""
        bounds = [abs(end) for end in ends_of(self.limits) if np.isfinite(end)]
        finite = np.where(np.isfinite(self.hints), np.abs(self.hints), 0)
        largest: Floats = finite.max(axis=1, initial=max([1.0, *bounds]))
        return largest

    def take(self, owners: Ints) -> Densities:
        """Some of them, numbered afresh."""
        return self._replace(members=self.members[owners], hints=self.hints[owners])

    def with_hints(self, points: Floats) -> Densities:
        """The same, with another row of hints for each."""
        return self._replace(hints=np.hstack([self.hints, points]))

    def member(self, owner: int) -> Smooth:
        """One of them as a model."""
        return self.model if self.single else self.model.members_at(self.members[owner])

    def at(self, owner: Ints, x: Floats) -> Floats:
        """The log density at a point, or a row of points, for each owner.

        It is -inf at a pole, since one point has no mass.
        """
        if not x.size:
            return np.zeros(x.shape)
        x = np.minimum(np.maximum(x, self.limits.low), self.limits.high)
        if self.single:
            values = self.model.checked_log_density(x.reshape(-1))
            values = np.broadcast_to(values, x.size).reshape(x.shape)
        else:
            members = self.members[owner].reshape((-1,) + (1,) * (x.ndim - 1))
            values = np.broadcast_to(self.model.members_at(members).checked_log_density(x), x.shape)
        return np.where(values < np.inf, values, -np.inf)

    def rounded(self, x: Floats) -> Floats:
        """Points moved down to whole numbers, if the support has only those."""
        return np.floor(x) if self.limits.whole else x

    def spacing(self, x: Floats) -> Floats:
        """The distance from x to the next point at which the density can be evaluated."""
        spacing: Floats = np.maximum(np.spacing(np.abs(x)), 1 if self.limits.whole else 0)
        return spacing


def largest_by_owner(owner: Ints, values: Floats, size: int) -> Floats:
    """The greatest of each owner's values, or -inf."""
    largest = np.full(size, -np.inf)
    np.maximum.at(largest, owner, values)
    return largest


def log_sum_by_owner(owner: Ints, logs: Floats, size: int) -> Floats:
    """The logarithm of the sum of each owner's exp(logs)."""
    largest = largest_by_owner(owner, logs, size)
    shift = np.where(np.isfinite(largest), largest, 0)
    total: Floats = shift + np.log(np.bincount(owner, np.exp(logs - shift[owner]), size))
    return total
