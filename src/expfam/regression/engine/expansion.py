"""A regression's statistics: its log-likelihood to second order, about some coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import AxisIndex, Bools, Codes, Floats, Ints
from expfam.data.blas import blas_for
from expfam.regression.engine.information import Information, dot, product
from expfam.regression.engine.sums import N_TOTALS, VALUE, Sums
from expfam.summaries.base import Summary, join_tallies, pool_tally

IRREGULAR = N_TOTALS  # one more total, which is above 0 where the information gives no errors


class Spread(NamedTuple):
    """The covariance of the coefficients, in the model's order: root @ root' + diag(alone)."""

    root: Floats
    alone: Floats

    def variances(self) -> Floats:
        """Its diagonal."""
        return dot(self.root, self.root) + self.alone

    def among(self, places: Ints) -> Floats:
        """The whole matrix of some of them."""
        root = self.root[..., places, :]
        matrix, diagonal = root @ root.mT, np.arange(len(places))
        matrix[..., diagonal, diagonal] += self.alone[..., places]
        return matrix


@dataclass(eq=False)
class Expansion(Summary):
    """Totals over the rows, in the kernels' order. The derivatives are in the basis of `frame`."""

    tally: Floats
    totals: Floats
    gradient: Floats
    matrix: Floats  # with `diagonal`, the `Information`
    diagonal: Floats
    at: Floats  # the coefficients of the columns themselves
    frame: Floats  # what takes a step of the dense coefficients out of the basis
    order: Ints  # the place of each coefficient in the model's order, which is that of all groups

    @classmethod
    def of(cls, tally: Floats, sums: Sums, at: Floats, frames: Floats, order: Ints) -> Expansion:
        """From a pass."""
        totals = np.column_stack([sums.totals, np.zeros(len(at))])
        matrix, diagonal = sums.information
        return cls(tally, totals, sums.gradient.copy(), matrix, diagonal.copy(), at, frames, order)

    @property
    def information(self) -> Information:
        """Minus the Hessian."""
        return Information(self.matrix, self.diagonal)

    def by_group(self) -> tuple[Floats, ...]:
        """Its arrays whose first axes are those of the groups."""
        return self.totals, self.gradient, self.matrix, self.diagonal, self.at, self.frame

    @classmethod
    def join(cls, parts: Sequence[Expansion], max_memory: float) -> Expansion:
        totals, gradient, matrix, diagonal, at, frame = (
            np.concatenate(each) for each in zip(*map(cls.by_group, parts), strict=True)
        )
        return cls(
            join_tallies(parts), totals, gradient, matrix, diagonal, at, frame, parts[0].order
        )

    def take(self, *index: AxisIndex) -> Expansion:
        totals, gradient, matrix, diagonal, at, frame = (own[index] for own in self.by_group())
        return Expansion(
            self.tally[:, *index], totals, gradient, matrix, diagonal, at, frame, self.order
        )

    def pool(self, codes: Codes, n_groups: int) -> Expansion:
        """In the basis of each group's largest part."""
        largest = np.zeros(n_groups, np.intp)
        by_size = np.argsort(self.n, kind="stable")
        largest[codes[by_size]] = by_size
        alike = self.reframed(self.frame[largest[codes]])

        def pooled(total: Floats) -> Floats:
            if not total.size:
                return np.zeros((n_groups, *total.shape[1:]))
            sums = kernels.group_sums(total.reshape(len(codes), -1), None, codes, n_groups)
            return sums.reshape(n_groups, *total.shape[1:])

        totals, gradient, matrix, diagonal = map(pooled, alike.by_group()[:4])
        tally = pool_tally(self.tally, codes, n_groups)
        at = self.at[largest]
        frame = self.frame[largest]
        return Expansion(tally, totals, gradient, matrix, diagonal, at, frame, self.order)

    def flattened(self) -> Expansion:
        """With one axis over the groups, whatever the shape of its batch."""
        if not (batch := np.shape(self.n)):
            return self.as_batch()
        return (
            self if len(batch) == 1 else self.take(*np.unravel_index(np.arange(prod(batch)), batch))
        )

    # The basis

    @property
    def n_dense(self) -> int:
        """The coefficients that the basis mixes."""
        return int(self.frame.shape[-1])

    def reframed(self, frame: Floats) -> Expansion:
        """The same, in another basis."""
        size = self.n_dense
        change: Floats = np.asarray(np.linalg.solve(self.frame, frame), np.float64)
        gradient, matrix = self.gradient.copy(), self.matrix.copy()
        gradient[..., :size] = product(change.mT, gradient[..., :size])
        matrix[..., :size] = matrix[..., :size] @ change
        matrix[..., :size, :] = change.mT @ matrix[..., :size, :]
        return replace(self, gradient=gradient, matrix=matrix, frame=frame)

    def apart_from(self, is_free: Bools) -> Expansion:
        """In a basis in which the free coefficients, in the model's order, move no others."""
        moves = is_free[self.order[: self.n_dense]]
        mixes = ~moves[:, None] & moves
        if not (self.frame * mixes).any():
            return self
        return self.reframed(np.where(~moves[:, None], np.eye(self.n_dense), self.frame))

    def step_to(self, coefficients: Floats) -> Floats:
        """The step in the basis that leads to these coefficients, in the model's order."""
        step, size = coefficients[..., self.order] - self.at, self.n_dense
        if step[..., :size].any():
            with blas_for(size):
                step[..., :size] = np.linalg.solve(self.frame, step[..., :size, None])[..., 0]
        return step

    def stepped(self, step: Floats) -> Floats:
        """The coefficients, in the model's order, that such a step leads to."""
        raw, size = step.copy(), self.n_dense
        raw[..., :size] = product(self.frame, step[..., :size])
        coefficients = np.empty(raw.shape)
        coefficients[..., self.order] = self.at + raw
        return coefficients

    # The likelihood

    def value_at(self, coefficients: Floats) -> Floats:
        """Exact where the derivatives were taken, and to second order near there."""
        value: Floats = self.totals[..., VALUE]
        if not (step := self.step_to(coefficients)).any():
            return value + np.zeros(step.shape[:-1])
        return value + dot(step, self.gradient - self.information.times(step) / 2)

    def spread(self, is_free: Bools, at_limits: Bools, owners: Ints | None = None) -> Spread:
        """The inverse of the information, with NaN where there is none.

        With the `owners` of the coefficients, it is that of the nearest information that has one.
        """
        own, batch = self.apart_from(is_free).flattened(), np.shape(self.n)
        moves = np.broadcast_to(is_free & ~at_limits, self.at.shape).reshape(own.at.shape)
        moves = moves[:, self.order]
        information = own.information.restricted(moves)
        inverse = information.inverse()
        if owners is not None and not inverse.pivot.all():
            inverse = information.repaired(owners[self.order], np.zeros(()), 1e-8).inverse()
        root = inverse.narrow_root() * moves[..., None]
        root[:, : self.n_dense] = own.frame @ root[:, : self.n_dense]
        alone = np.zeros(moves.shape)
        alone[:, information.n_narrow :] = moves[:, information.n_narrow :] / inverse.diagonal
        root[(own.totals[:, IRREGULAR] > 0) | ~(inverse.pivot > 0)] = np.nan
        back = np.argsort(self.order)
        return Spread(
            root[:, back].reshape(*batch, *root.shape[1:]), alone[:, back].reshape(self.at.shape)
        )
