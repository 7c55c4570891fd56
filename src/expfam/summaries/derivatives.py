"""A log-likelihood to second order about one point, which stands in for sufficient statistics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from expfam._build import kernels
from expfam._types import AxisIndex, Bools, Codes, Floats
from expfam.summaries.base import Summary, join_tallies, pool_tally


@dataclass(eq=False)
class Derivatives(Summary):
    """Totals over the rows, in the coordinates of every entry of the parameters about `at`.

    A coordinate that was not differentiated has zeros.
    """

    tally: Floats
    at: Floats  # (*batch, size)
    value: Floats  # (*batch,)
    gradient: Floats  # (*batch, size)
    hessian: Floats  # (*batch, size, size)
    outer: Floats  # of the rows' gradients, as the Hessian

    @property
    def has_one_value(self) -> Bools:
        """The groups whose rows all have the same gradient, as rows that are equal do."""
        squares = self.n * np.trace(self.outer, axis1=-2, axis2=-1)
        all_alike: Bools = (self.gradient**2).sum(axis=-1) > (1 - 1e-9) * squares
        return all_alike

    def _totals(self) -> tuple[Floats, ...]:
        return self.value, self.gradient, self.hessian, self.outer

    @classmethod
    def join(cls, parts: Sequence[Derivatives], max_memory: float) -> Derivatives:
        fields = [(part.at, part.value, part.gradient, part.hessian, part.outer) for part in parts]
        return cls(join_tallies(parts), *map(np.concatenate, zip(*fields, strict=True)))

    def pool(self, codes: Codes, n_groups: int) -> Derivatives:
        at = np.zeros((n_groups, self.at.shape[-1]))
        at[codes] = self.at

        def pooled(total: Floats) -> Floats:
            sums = kernels.group_sums(total.reshape(len(codes), -1), None, codes, n_groups)
            return sums.reshape(n_groups, *total.shape[1:])

        return Derivatives(
            pool_tally(self.tally, codes, n_groups), at, *map(pooled, self._totals())
        )

    def take(self, *index: AxisIndex) -> Derivatives:
        totals = (np.asarray(total)[index] for total in self._totals())
        return Derivatives(self.tally[:, *index], self.at[index], *totals)
