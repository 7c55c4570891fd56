"""A node's family, with parameters for every combination of the states of its keys."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from expfam._types import Bools, Floats, Shape, Values
from expfam.core.array_domains import Simplex
from expfam.core.domains import Domain
from expfam.core.draws import Sample
from expfam.core.model import Model
from expfam.data.columns import Data
from expfam.data.row_spec import RowSpec
from expfam.families.base import BaseFamily
from expfam.families.discrete.categorical import Categorical
from expfam.summaries.base import Summary


class PerCombination(Domain):
    """One value of a domain for each combination of the keys."""

    def __init__(self, inner: Domain, n_keys: int) -> None:
        self.inner, self.n_keys = inner, n_keys
        self.ndim = inner.ndim + n_keys
        self.text, self.bounds_support = inner.text, inner.bounds_support

    def contains(self, value: Floats) -> Bools:
        return np.asarray(np.all(self.inner.contains(value)))

    def on_boundary(self, value: Floats) -> Bools:
        return self.inner.on_boundary(value)

    def dimension(self, shape: Shape) -> int:
        return prod(shape[: self.n_keys]) * self.inner.dimension(shape[self.n_keys :])

    def interval(self, value: Floats, margin: Floats) -> tuple[Floats, Floats]:
        return self.inner.interval(value, margin)

    def movable(self, origin: Floats) -> Bools:
        return self.inner.movable(origin)

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        return self.inner.moved(origin, steps, unit)

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        return self.inner.position(origin, value, unit)


class Node(Model[Summary]):
    """A batch of a family, with an axis for each key, seen as a single model."""

    family: BaseFamily

    def __init__(self, family: BaseFamily, n_keys: int) -> None:
        self.family = family
        if isinstance(family, Categorical):
            self.domains = {"probs": Simplex(n_keys + 1)}
        else:
            self.domains = {n: PerCombination(d, n_keys) for n, d in family.domains.items()}
        self._sealed = True

    def with_family(self, family: BaseFamily) -> Self:
        """A copy with another member of its family."""
        return self._replace(family=family)

    @property
    def size(self) -> int:
        """The combinations for which it has parameters: 1 while none is set."""
        return prod(self.family.batch_shape)

    @cached_property
    def flat(self) -> BaseFamily:
        """The family with one batch axis, over the combinations."""
        if not (batch := self.family.batch_shape):
            return self.family.members_at(None)
        return self.family.members_at(np.unravel_index(np.arange(self.size), batch))

    @cached_property
    def _in_a_column(self) -> BaseFamily:
        """The same with a second axis, along which rows broadcast."""
        return self.flat.members_at((slice(None), None))

    def members(self) -> list[BaseFamily]:
        """A single model for each combination."""
        return [self.flat.members_at(j) for j in range(self.size)]

    def first_member(self) -> BaseFamily:
        """The family of the first combination, as a single model."""
        return self.flat.members_at(0) if self.family.batch_shape else self.family

    def log_densities(self, data: Data) -> Floats:
        """Of the rows under each combination, in the shape (combinations, rows)."""
        return self._in_a_column.logpdf_rows(data)

    def log_likelihood(self, summary: Summary) -> Floats:
        """The total over the combinations, for which the summary has one batch axis."""
        total: Floats = np.where(summary.n > 0, self.flat.log_likelihood(summary), 0).sum()
        return total

    # The rest is its family's.

    @property
    def row_spec(self) -> RowSpec:
        return self.family.row_spec

    def parameter_values(self) -> Values:
        return self.family.parameter_values()

    def with_values(self, values: Mapping[str, Floats | float | None]) -> Self:
        return self.with_family(self.family.with_values(values))

    def step_unit(self, name: str) -> Floats | float:
        return 1.0 if self.family.domains[name].ndim else self.family.step_unit(name)

    def diverging_parameters(self, following: Self) -> list[str]:
        return self.family.diverging_parameters(following.family)

    def identity(self) -> tuple[object, ...]:
        return (self.family,)

    def logpdf_rows(self, data: Data) -> Floats:
        return self.family.logpdf_rows(data)

    def draw(self, rng: np.random.Generator, size: Shape) -> Sample:
        return self.family.draw(rng, size)
