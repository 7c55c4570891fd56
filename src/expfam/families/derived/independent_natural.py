"""The natural parameters of `Independent`: those of its parts, one after another."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import reduce
from typing import Self

import numpy as np

from expfam._types import Bools, Floats, Values
from expfam.core.composite import prefixed
from expfam.data.columns import Data
from expfam.families.derived.independent_rows import ColumnFamily, total
from expfam.families.matrices import block_diagonal, side_by_side
from expfam.families.natural import ExponentialFamily
from expfam.summaries.joint import Joint


class NaturalByColumn(ColumnFamily, ExponentialFamily[Joint]):
    """Every call is a ValueError unless all the parts are exponential families."""

    def exponential_parts(self) -> list[ExponentialFamily]:
        """The parts, in order; a ValueError if any is not an exponential family."""
        parts: list[ExponentialFamily] = []
        for column, part in self.named_parts.items():
            if not isinstance(part, ExponentialFamily):
                raise ValueError(f"{part!r}, in column {column!r}, is not an exponential family")
            part.require_exponential()
            parts.append(part)
        return parts

    def require_exponential(self) -> None:
        self.exponential_parts()

    def _over_batch(self, purpose: str, compute: Callable[[], Floats | float], ndim: int) -> Floats:
        self.require_exponential()  # first, since no value for a free parameter would cure it
        return super()._over_batch(purpose, compute, ndim)

    def _sizes(self) -> list[int]:
        sizes = []
        for part in self.exponential_parts():
            if part.natural_size is None:
                raise ValueError("Natural parameters need the states of every Categorical column")
            sizes.append(part.natural_size)
        return sizes

    @property
    def natural_size(self) -> int:
        return sum(self._sizes())

    def _pieces(self, whole: Floats) -> Iterator[tuple[Hashable, ExponentialFamily, Floats]]:
        """Each column's key and family, with its own entries of η or of the moments."""
        pieces = np.split(whole, np.cumsum(self._sizes())[:-1], axis=-1)
        return zip(self.named_parts, self.exponential_parts(), pieces, strict=True)

    def statistic_rows(self, data: Data) -> Floats:
        pairs = zip(self.exponential_parts(), self._split(data), strict=True)
        return side_by_side([part.statistic_rows(column) for part, column in pairs])

    def log_base_rows(self, data: Data) -> Floats:
        pairs = zip(self.exponential_parts(), self._split(data), strict=True)
        return np.asarray(total(part.log_base_rows(column) for part, column in pairs))

    def _natural(self) -> Floats:
        return side_by_side([part.natural for part in self.exponential_parts()])

    def values_from_natural(self, eta: Floats) -> Values:
        values: Values = {}
        for column, part, own in self._pieces(eta):
            values |= prefixed(column, part.values_from_natural(own))
        return values

    def unchecked_in_domain(self, eta: Floats) -> Bools | np.bool_ | bool:
        by_column = (part.unchecked_in_domain(own) for _, part, own in self._pieces(eta))
        return reduce(np.logical_and, by_column)

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return total(part.unchecked_log_partition(own) for _, part, own in self._pieces(eta))

    def _moments(self) -> Floats:
        return side_by_side([part.moments for part in self.exponential_parts()])

    def values_from_moments(self, mu: Floats) -> Values:
        values: Values = {}
        for column, part, own in self._pieces(mu):
            values |= prefixed(column, part.values_from_moments(own))
        return values

    def _fisher(self) -> Floats:
        return block_diagonal([part.fisher for part in self.exponential_parts()])

    def _entropy(self) -> Floats:
        return total(part.entropy for part in self.exponential_parts())

    def _kl(self, other: Self) -> Floats:
        pairs = zip(self.exponential_parts(), other.exponential_parts(), strict=True)
        return total(ours.kl(theirs) for ours, theirs in pairs)
