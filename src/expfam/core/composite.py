"""A model made of parts, whose parameters it names "part.parameter"."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

from expfam.core.model import Model, Values, frozen
from expfam.data.axes import Axes
from expfam.data.groups import Groups


class Composite(Model):
    """Any parameters that the class declares are its own, and come first."""

    _parts: dict[Hashable, Any]
    _owners: dict[str, tuple[Hashable, str]]

    def _assemble(self, parts: Mapping[Hashable, Model]) -> None:
        owners = {
            f"{key}.{name}": (key, name) for key, part in parts.items() for name in part._domains
        }
        if len(owners) < sum(len(part._domains) for part in parts.values()):
            raise ValueError(f"These names are not distinct as text: {list(parts)}")
        vars(self).update(
            _parts=dict(parts),
            _owners=owners,
            _domains=type(self)._domains
            | {k: parts[key]._domains[name] for k, (key, name) in owners.items()},
            _edges=tuple(k for k, (key, name) in owners.items() if name in parts[key]._edges),
        )
        labelled = [p for p in parts.values() if p._groups is not None or p._axes is not None]
        if labelled:
            first = labelled[0]
            if not all(part._batch_axes.same_as(first._batch_axes) for part in labelled):
                raise ValueError("The parts are batches over different groups or dimensions")
            vars(self).update(_groups=first._groups, _axes=first._axes)

    @property
    def _leaps(self) -> bool:
        return all(part._leaps for part in self._parts.values())

    def _each(self, *aligned: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        return zip(self._parts, self._parts.values(), *aligned, strict=True)

    def _with_parts(self, parts: Sequence[Model]) -> Self:
        return self._replace(_parts=dict(zip(self._parts, parts, strict=True)))

    @staticmethod
    def _prefixed(key: Hashable, values: Values) -> Values:
        return {f"{key}.{name}": value for name, value in values.items()}

    @staticmethod
    def _own(key: Hashable, part: Model, names: Any) -> tuple[str, ...]:
        return tuple(name for name in part._domains if f"{key}.{name}" in names)

    def _values(self) -> Values:
        values = [vars(self)[name] for name in type(self)._domains]
        for part in self._parts.values():
            values.extend(part._values().values())
        return dict(zip(self._domains, values, strict=True))

    def _with(self, values: Mapping[str, Any]) -> Self:
        own, changes = {}, {}  # type: ignore[var-annotated]
        for full, value in values.items():
            if full in self._owners:
                key, name = self._owners[full]
                changes.setdefault(key, {})[name] = value
            else:
                own[full] = frozen(value)
        parts = self._parts | {key: self._parts[key]._with(each) for key, each in changes.items()}
        return self._replace(_parts=parts, **own)

    def unset(self, *names: str) -> Self:
        if names:
            return super().unset(*names)
        blank = self._with_parts([part.unset() for part in self._parts.values()])
        return blank._replace(**dict.fromkeys(type(self)._domains))._labelled_as(None, None)

    def _labelled_as(self, groups: Groups | None, axes: Axes | None) -> Self:
        """The parts too, since users take them out."""
        if groups is self._groups and axes is self._axes:
            return self
        parts = [part._labelled_as(groups, axes) for part in self._parts.values()]
        return self._with_parts(parts)._replace(_groups=groups, _axes=axes)

    def _axis_labels(self, name: str) -> Any:
        key, own = self._owners.get(name, (None, None))
        return own and self._parts[key]._axis_labels(own)

    def _unit(self, name: str) -> Any:
        key, own = self._owners.get(name, (None, None))
        return self._parts[key]._unit(own) if own else 1.0

    def _runaways(self, following: Any) -> list[str]:
        each = self._each(following._parts.values())
        return [f"{key}.{name}" for key, part, after in each for name in part._runaways(after)]

    def _count_parameters(self, free: tuple[str, ...]) -> int:
        own = super()._count_parameters(tuple(name for name in free if name not in self._owners))
        return own + sum(
            part._count_parameters(self._own(k, part, free)) for k, part in self._each()
        )

    def _identity(self) -> tuple[Any, ...]:
        return super()._identity(), *self._parts.items()
