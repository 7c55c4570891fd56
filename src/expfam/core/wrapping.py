"""A model that has the parameters of another, under the same names."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Self

from numpy.typing import ArrayLike

from expfam._types import Bools, Floats, Index, Shape, Values
from expfam.core.linking import Linking
from expfam.core.protocols import M, Ordered, Smooth
from expfam.data.axes import Axes
from expfam.data.block import Block
from expfam.data.groups import Groups


class Wrapping(Smooth[M]):
    """Whatever concerns the parameters alone is asked of its `family`."""

    family: Ordered
    takes_any_batch = True

    def _wrap(self, family: Ordered) -> None:
        """The last step of a constructor."""
        self.family, self.domains = family, family.domains
        self.batch_groups, self.declared_axes = family.batch_groups, family.declared_axes
        self._sealed = True

    def around(self, family: Ordered) -> Self:
        """A copy with another member of its family."""
        labels = {"batch_groups": family.batch_groups, "declared_axes": family.declared_axes}
        return self._replace(family=family, **labels)

    def parameter_values(self) -> Values:
        return self.family.parameter_values()

    def with_values(self, values: Mapping[str, Floats | float | None]) -> Self:
        return self.around(self.family.with_values(values))

    def unset(self, *names: str) -> Self:
        return self.around(self.family.unset(*names))

    def members_at(self, index: Index) -> Self:
        return self.around(self.family.members_at(index))

    def labelled_as(self, groups: Groups | None, axes: Axes | None) -> Self:
        return self.around(self.family.labelled_as(groups, axes))

    def failed_members(self) -> Bools:
        return self.family.failed_members()

    def identity(self) -> tuple[object, ...]:
        return type(self), self.family.identity(), *self.fixed_settings().values()

    def parameter_labels(self, name: str) -> tuple[Hashable, ...] | None:
        return self.family.parameter_labels(name)

    def parameter_shapes(self) -> Mapping[str, Shape]:
        return self.family.parameter_shapes()

    def count_parameters(self, free: tuple[str, ...]) -> int:
        return self.family.count_parameters(free)

    def step_unit(self, name: str) -> Floats | float:
        return self.family.step_unit(name)

    def first_guess(self, x: Floats) -> Mapping[str, ArrayLike]:
        return self.family.first_guess(x) if isinstance(self.family, Smooth) else {}

    def derivatives(self, x: Floats) -> None:
        return None

    def offered_starts(self, sample: Block) -> list[Values]:
        return self.family.offered_starts(sample)

    def as_linked(self) -> Linking:
        return self.family.as_linked()._replace(law=None, dispersion=None)

    def in_order(self, values: Values) -> Values:
        return self.family.in_order(values)

    def has_fisher_errors(self) -> Bools:
        return self.family.has_fisher_errors()

    def advice_without_maximum(self) -> str:
        return self.family.advice_without_maximum()

    def require_normalised(self, near: Floats) -> None:
        if isinstance(self.family, Smooth):
            self.family.require_normalised(near)
