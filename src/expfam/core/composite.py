"""A model made of parts, whose parameters it names "part.parameter"."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, Self

import numpy as np

from expfam._types import Bools, Floats, Shape, TypeVar, Values
from expfam.core.model import Model, S
from expfam.core.parameters import frozen
from expfam.data.axes import Axes
from expfam.data.groups import Groups

P = TypeVar("P", bound=Model, default=Model)


def prefixed(key: Hashable, values: Values) -> Values:
    """A part's values under the names that they have in the whole."""
    return {f"{key}.{name}": value for name, value in values.items()}


def names_in_part(key: Hashable, part: Model, names: Container[str]) -> tuple[str, ...]:
    """Those of a part's parameters that are among some of the whole's."""
    return tuple(name for name in part.domains if f"{key}.{name}" in names)


class Names(tuple[str, ...]):
    """Names in order, for which `in` is quick however many there are."""

    @cached_property
    def _members(self) -> frozenset[str]:
        return frozenset(self)

    def __contains__(self, name: object) -> bool:
        return name in self._members


class Composite(Model[S], Generic[P, S]):
    """Any parameters that the class declares are its own, and come first.

    It may have thousands of parts, so whatever takes a walk over them is worked out once.
    """

    named_parts: dict[Hashable, P]
    owners: dict[str, tuple[Hashable, str]]  # of each part's parameter: its key, and its name there

    def __init__(self, parts: Mapping[Hashable, P], **own: Any) -> None:
        self.named_parts = dict(parts)
        self.owners = {
            f"{key}.{name}": (key, name) for key, part in parts.items() for name in part.domains
        }
        if len(self.owners) < sum(len(part.domains) for part in parts.values()):
            raise ValueError(f"These names are not distinct as text: {list(parts)}")
        for name, domain in type(self).domains.items():
            given = own[name]
            setattr(self, name, None if given is None else frozen(domain.checked(name, given)))
        theirs = {full: parts[key].domains[name] for full, (key, name) in self.owners.items()}
        self.domains = {**type(self).domains, **theirs}
        self._take_batch_labels()
        self._check_together()
        self._sealed = True

    def _take_batch_labels(self) -> None:
        labelled = [
            part
            for part in self.named_parts.values()
            if part.batch_groups is not None or part.declared_axes is not None
        ]
        if labelled:
            first = labelled[0]
            if not all(part.batch_axes.same_as(first.batch_axes) for part in labelled):
                raise ValueError("The parts are batches over different groups or dimensions")
            self.batch_groups, self.declared_axes = first.batch_groups, first.declared_axes

    def with_parts(self, parts: Sequence[P]) -> Self:
        """A copy with these parts in place of its own, unchecked."""
        return self._replace(named_parts=dict(zip(self.named_parts, parts, strict=True)))

    def _own_values(self) -> list[Floats]:
        return [self.__dict__[name] for name in type(self).domains]

    @cached_property
    def _all_values(self) -> Values:
        values = self._own_values()
        for part in self.named_parts.values():
            values.extend(part.parameter_values().values())
        return dict(zip(self.domains, values, strict=True))

    def parameter_values(self) -> Values:
        return self._all_values.copy()

    @cached_property
    def _free(self) -> Names:
        return Names(super().free_parameters())

    def free_parameters(self) -> tuple[str, ...]:
        return self._free

    @cached_property
    def _bounds(self) -> Names:
        return Names(super().support_bounds())

    def support_bounds(self) -> tuple[str, ...]:
        return self._bounds

    @cached_property
    def _batch_shape(self) -> Shape:
        return super()._shape_of_batch()

    def _shape_of_batch(self) -> Shape:
        return self._batch_shape

    @cached_property
    def _failed(self) -> Bools:
        # Each part says for itself, since it may hold a NaN that does not matter.
        failed = np.zeros((), bool)
        for domain, value in zip(type(self).domains.values(), self._own_values(), strict=True):
            failed = failed | np.isnan(value).any(axis=tuple(range(-domain.ndim, 0)))
        for part in self.named_parts.values():
            failed = failed | part.failed_members()
        return failed

    def failed_members(self) -> Bools:
        return self._failed

    def with_values(self, values: Mapping[str, Floats | float | None]) -> Self:
        own: dict[str, Floats | None] = {}
        changes: dict[Hashable, dict[str, Floats | float | None]] = {}
        for full, value in values.items():
            if owner := self.owners.get(full):
                changes.setdefault(owner[0], {})[owner[1]] = value
            else:
                own[full] = frozen(value)
        changed = {key: self.named_parts[key].with_values(each) for key, each in changes.items()}
        return self._replace(named_parts=self.named_parts | changed, **own)

    def unset(self, *names: str) -> Self:
        return super().unset(*names) if names else self._blank

    @cached_property
    def _blank(self) -> Self:
        blank = self.with_parts([part.unset() for part in self.named_parts.values()])
        return blank.with_values(dict.fromkeys(type(self).domains)).labelled_as(None, None)

    def labelled_as(self, groups: Groups | None, axes: Axes | None) -> Self:
        """The parts too, since users take them out."""
        if groups is self.batch_groups and axes is self.declared_axes:
            return self
        parts = {key: part.labelled_as(groups, axes) for key, part in self.named_parts.items()}
        return self._replace(named_parts=parts, batch_groups=groups, declared_axes=axes)

    def parameter_labels(self, name: str) -> tuple[Hashable, ...] | None:
        if name not in self.owners:
            return None
        key, own = self.owners[name]
        return self.named_parts[key].parameter_labels(own)

    def step_unit(self, name: str) -> Floats | float:
        if name not in self.owners:
            return 1.0
        key, own = self.owners[name]
        return self.named_parts[key].step_unit(own)

    def state_sets(self) -> list[Sequence[Hashable]]:
        of_parts = [states for part in self.named_parts.values() for states in part.state_sets()]
        return super().state_sets() + of_parts

    def fills_chart(self) -> bool:
        return all(part.fills_chart() for part in self.named_parts.values())

    def diverging_parameters(self, following: Self) -> list[str]:
        return [
            f"{key}.{name}"
            for key, part in self.named_parts.items()
            for name in part.diverging_parameters(following.named_parts[key])
        ]

    def count_parameters(self, free: tuple[str, ...]) -> int:
        own = super().count_parameters(tuple(name for name in free if name not in self.owners))
        wanted = set(free)
        return own + sum(
            part.count_parameters(names_in_part(key, part, wanted))
            for key, part in self.named_parts.items()
        )

    def identity(self) -> tuple[object, ...]:
        return self._identity

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        # With the parts' identities in place of the parts, a comparison calls no Python.
        of_parts = [part.identity() for part in self.named_parts.values()]
        return self._identity_with(self._own_values()), *self.named_parts, *of_parts

    @cached_property
    def _hash(self) -> int:
        return hash(self.identity())

    def __hash__(self) -> int:
        return self._hash
