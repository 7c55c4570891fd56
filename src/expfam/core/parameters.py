"""An immutable set of named parameters, each of which may hold a batch of values."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from math import isnan, prod
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, overload

import numpy as np

from expfam._types import Bools, Floats, Index, Shape, Values
from expfam.core.domains import Domain
from expfam.core.labelled import labels_of
from expfam.data.axes import Axes
from expfam.data.data_arrays import parameters_by_name
from expfam.data.groups import Groups
from expfam.data.indexed import is_data_array

A = TypeVar("A", bound=np.ndarray)


@overload
def frozen(value: None) -> None: ...
@overload
def frozen(value: A) -> A: ...
@overload
def frozen(value: float) -> Floats: ...
def frozen(value: np.ndarray | float | None) -> np.ndarray | np.float64 | None:
    """A float or a read-only array. NumPy's floats, unlike Python's, can divide by zero."""
    if type(value) is np.float64:
        return value
    if isinstance(value, np.ndarray) and value.ndim:
        value = value.view()
        value.flags.writeable = False
        return value
    return None if value is None else np.float64(value)


def listed(names: Iterable[object]) -> str:
    """Names as a phrase: "a, b and c"."""
    *others, last = map(str, names)
    return f"{', '.join(others)} and {last}" if others else last


def short(value: object) -> str:
    """A repr that stays short for a large value."""
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= 20 else f"<array of shape {value.shape}>"
    if isinstance(value, tuple) and len(value) > 20:
        return f"({', '.join(map(repr, value[:5]))}, ... {len(value)} in all)"
    return repr(float(value) if isinstance(value, float) else value)


def _comparable(value: Floats | float | None) -> object:
    """A parameter's value in a form that hashes, and in which NaN equals itself."""
    if value is None:
        return None
    if isinstance(value, float) or not np.ndim(value):
        return "nan" if isnan(value) else float(value)
    return np.shape(value), (np.asarray(value) + 0.0).tobytes()


class Parameterised:
    """A class declares each parameter as an attribute that is a `Domain`.

    An instance holds the value under the same name, or None where it is left to be estimated. A
    subclass sets its other attributes before it calls `__init__`, after which nothing can change.
    Whatever it derives from them can be a `cached_property`, which copies leave behind.
    """

    model_name: ClassVar[str]  # in messages and in saved files
    structure_names: ClassVar[tuple[str, ...]] = ()  # attributes that are never estimated
    domains: Mapping[str, Domain]
    column_names: tuple[Hashable, ...] | None = None  # the frame's columns that make up a row
    batch_groups: Groups | None = None  # what the batch axis stands for, after a fit with by=
    declared_axes: Axes | None = None  # and the batch's axes, after a fit with axis=
    _cached_names: ClassVar[frozenset[str]]
    _sealed = False

    def __init_subclass__(cls, model_name: str | None = None) -> None:
        super().__init_subclass__()
        declared = [item for base in reversed(cls.__mro__) for item in vars(base).items()]
        members = dict(declared)
        # In the order of the declarations, though a parameter may take the name of a property.
        names = dict.fromkeys(name for name, value in declared if isinstance(value, Domain))
        cls.domains = {name: members[name] for name in names if isinstance(members[name], Domain)}
        cached = (name for name, value in members.items() if isinstance(value, cached_property))
        cls._cached_names = frozenset(cached)
        cls.model_name = model_name or cls.__name__

    @property
    def full_name(self) -> str:
        """For titles and legends."""
        return self.model_name

    def __init__(self, **given: Any) -> None:
        """`given` has every parameter, and any structure."""
        state = self.__dict__
        state.update(given)
        any_set = False
        for name, domain in self.domains.items():
            if state[name] is not None:
                state[name], any_set = frozen(domain.checked(name, state[name])), True
        if any_set:
            self._take_labels(given)
            self._check_together()
        state["_sealed"] = True

    def _take_labels(self, given: Mapping[str, Any]) -> None:
        if any(map(is_data_array, given.values())):
            # DataArrays broadcast by name.
            event_ndims = {name: domain.ndim for name, domain in self.domains.items()}
            arrays, self.declared_axes = parameters_by_name(given, event_ndims)
            for name, array in arrays.items():
                setattr(self, name, frozen(self.domains[name].checked(name, array)))
        if all(type(given[name]) in _UNLABELLED for name in self.domains):
            return
        Parameterised._check_together(self)
        labels = labels_of(given, self.domains, len(self.batch_shape))
        if labels.columns is not None and self._has_columns():
            self.column_names = labels.columns
        if labels.groups is not None:
            self.batch_groups = labels.groups
        if labels.axes is not None:
            self.declared_axes = labels.axes

    def _has_columns(self) -> bool:
        """Whether the entries of a vector parameter stand for the columns of a row."""
        return False

    def _check_together(self) -> None:
        """Raise ValueError if parameters that are each in range do not go together."""
        try:
            _ = self.batch_shape
        except ValueError:
            shapes = {name: np.shape(value) for name, value in self.set_values().items()}
            raise ValueError(f"The parameters' shapes do not broadcast: {shapes}") from None

    # Values

    def parameter_values(self) -> Values:
        """Every parameter by name. One that is free is None, so first see that none is."""
        # Here and below, a loop takes half as long as a comprehension, which shows in a small fit.
        state, values = self.__dict__, {}
        for name in self.domains:
            values[name] = state[name]
        return values

    def set_values(self) -> Values:
        """The parameters that have a value."""
        return {name: value for name, value in self.parameter_values().items() if value is not None}

    def free_parameters(self) -> tuple[str, ...]:
        """The names of those that have none."""
        free: list[str] = []
        for name, value in self.parameter_values().items():
            if value is None:
                free.append(name)
        return tuple(free)

    def support_bounds(self) -> tuple[str, ...]:
        """The parameters that bound the support, and so have no gradient."""
        return tuple(name for name, domain in self.domains.items() if domain.bounds_support)

    def _replace(self, **changes: object) -> Self:
        """A copy with other attributes, unchecked."""
        copy = object.__new__(type(self))
        state = copy.__dict__
        state.update(self.__dict__)
        if not self._cached_names.isdisjoint(state):
            for name in self._cached_names.intersection(state):
                del state[name]
        if changes:
            state.update(changes)
        return copy

    def with_values(self, values: Mapping[str, Floats | float | None]) -> Self:
        """A copy with these parameters, unchecked."""
        copy = self._replace()
        state = copy.__dict__
        for name, value in values.items():
            state[name] = frozen(value)
        return copy

    def with_columns(self, names: tuple[Hashable, ...] | None) -> Self:
        """A copy whose rows are made of these columns of a frame."""
        return self._replace(column_names=names)

    def unset(self, *names: str) -> Self:
        """A copy with some parameters, or all of them, free to be estimated.

        Parameters
        ----------
        *names : str
            The parameters to free. By default, all. Structure, such as `trials`, stays.

        Examples
        --------
        >>> ef.Gamma(shape=2, scale=3).unset("scale")
        Gamma(shape=2.0)
        """
        for name in names:
            if name not in self.domains:
                raise ValueError(
                    f"{self.model_name} has no parameter {name!r}, only {list(self.domains)}"
                )
        model = self.with_values(dict.fromkeys(names or self.domains))
        return model if names and model.batch_shape else model.labelled_as(None, None)

    def require_set(self, purpose: str) -> None:
        """Raise ValueError if any parameter is free."""
        if free := self.free_parameters():
            raise ValueError(
                f"{purpose} needs every parameter, but {self.model_name} has no value for "
                f"{listed(free)}. Give {'them' if free[1:] else 'one'}, or use fit(data).model."
            )

    def require_free(self) -> tuple[str, ...]:
        """The free parameters; a ValueError if there are none."""
        if not (free := self.free_parameters()):
            raise ValueError(
                f"{self!r} has nothing left to estimate. Free its parameters with unset(), "
                "and pass the model as start= to begin from its values."
            )
        return free

    # The entries of a parameter

    def parameter_shape(self, name: str, value: Floats) -> Shape:
        """The shape of one value of a parameter, without the axes of the batch."""
        return np.shape(value)[np.ndim(value) - self.domains[name].ndim :]

    def parameter_labels(self, name: str) -> tuple[Hashable, ...] | None:
        """What the entries along an axis of a parameter stand for."""
        return self.column_names

    def entry_labels(self, name: str, value: Floats) -> list[str]:
        """A label for each number in one value of a parameter, such as "cov[a, b]"."""
        labels = self.parameter_labels(name)
        return [
            f"{name}[{', '.join(str(labels[i] if labels else i) for i in index)}]"
            if index
            else name
            for index in np.ndindex(self.parameter_shape(name, value))
        ]

    def count_parameters(self, free: tuple[str, ...]) -> int:
        """How many numbers in these parameters can move independently."""
        values = self.parameter_values()
        return sum(self.domains[n].dimension(self.parameter_shape(n, values[n])) for n in free)

    def count_entries(self, names: tuple[str, ...]) -> list[int]:
        """How many numbers each of these parameters holds."""
        values = self.parameter_values()
        return [prod(self.parameter_shape(name, values[name])) for name in names]

    # Batches

    @property
    def batch_shape(self) -> Shape:
        """The shape over which the parameters vary; () for a single model."""
        return self._shape_of_batch()

    def _shape_of_batch(self) -> Shape:
        shapes = {
            value.shape[: value.ndim - self.domains[name].ndim]
            for name, value in self.parameter_values().items()
            if isinstance(value, np.ndarray)
        }
        if len(shapes) > 1:
            return np.broadcast_shapes(*shapes)
        return shapes.pop() if shapes else ()

    def _spread_values(self, batch: Shape) -> Values:
        return {
            name: np.broadcast_to(value, batch + self.parameter_shape(name, value))
            for name, value in self.set_values().items()
        }

    def broadcast_to(self, batch: Shape) -> Self:
        """A copy each of whose parameters is spread over the whole batch."""
        return self.with_values(self._spread_values(batch))

    def members_at(self, index: Index) -> Self:
        """The part of a batch that a NumPy index selects."""
        spread = self._spread_values(self.batch_shape)
        part = self.with_values({name: value[index] for name, value in spread.items()})
        if self.batch_groups is None and self.declared_axes is None:
            return part
        return part.labelled_as(None, None)

    def labelled_as(self, groups: Groups | None, axes: Axes | None) -> Self:
        """A copy whose batch stands for these groups, or these axes."""
        if groups is self.batch_groups and axes is self.declared_axes:
            return self
        return self._replace(batch_groups=groups, declared_axes=axes)

    @property
    def batch_axes(self) -> Axes:
        """What the axes of the batch stand for, even if that is only their positions."""
        if self.batch_groups is not None:
            return Axes.of_labels(self.batch_groups.labels)
        return self.declared_axes or Axes.of_shape(self.batch_shape)

    def laid_along(self, rows: Axes, places: tuple[int, ...] | None = None) -> Self:
        """The batch matched to the axes of some rows, or of another batch, by names and labels."""
        cells = self.batch_axes.cells_for(rows, places)
        return self.labelled_as(None, None) if cells is None else self.members_at(cells)

    def failed_members(self) -> Bools:
        """Which members of the batch hold NaN, since their fit failed."""
        failed = np.zeros((), bool)
        for name, value in self.parameter_values().items():
            if isinstance(value, float) and not isnan(value):
                continue  # the usual case, on which NumPy would take thirty times as long
            failed = failed | np.isnan(value).any(axis=tuple(range(-self.domains[name].ndim, 0)))
        return failed

    # A value object

    if not TYPE_CHECKING:  # or mypy would allow an assignment to any name

        def __setattr__(self, name: str, value: object) -> None:
            if self._sealed:
                raise AttributeError(f"Models are immutable. Make a new {self.model_name} instead.")
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"Models are immutable. Make a new {self.model_name} instead.")

    def _become(self, kind: type[Parameterised]) -> None:
        """In a constructor: take on the subclass that suits the arguments."""
        own = _as_written(type(self))
        # After type(model)(...), ours is one such subclass already, and may be the wrong one.
        self.__class__ = kind if own.__module__ == kind.__module__ else _combined(own, kind)

    def __reduce__(self) -> tuple[object, ...]:
        # A class that `_become` made has no name to be found by, but its bases have.
        kind = type(self)
        bases = kind.__bases__ if kind in _COMBINED.values() else (kind, kind)
        return _bare, bases, self.__getstate__()

    def __getstate__(self) -> dict[str, object]:
        return {name: v for name, v in self.__dict__.items() if name not in self._cached_names}

    def __setstate__(self, state: dict[str, object]) -> None:
        for name, value in state.items():
            self.__dict__[name] = frozen(value) if isinstance(value, np.ndarray) else value

    def fixed_settings(self) -> dict[str, object]:
        """The plain values that are never estimated, such as a number of trials."""
        return {name: getattr(self, name) for name in self.structure_names}

    def structure(self) -> dict[str, object]:
        """All that the constructor takes beside the parameters. It is saved under these keys."""
        return self.fixed_settings()

    @classmethod
    def from_structure(cls, structure: Mapping[str, Any]) -> Self:
        """A model with this `structure()`, which has been read from a file."""
        return cls(**structure)

    def identity(self) -> tuple[object, ...]:
        """Equal for two models exactly when they are."""
        return self._identity_with(self.parameter_values().values())

    def _identity_with(self, values: Iterable[Floats | None]) -> tuple[object, ...]:
        groups = self.batch_groups and tuple(self.batch_groups.index)
        return type(self), groups, *self.fixed_settings().values(), *map(_comparable, values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parameterised) and self.identity() == other.identity()

    def __hash__(self) -> int:
        return hash(self.identity())

    def __repr__(self) -> str:
        given = self.fixed_settings() | self.parameter_values()
        shown = (f"{name}={short(value)}" for name, value in given.items() if value is not None)
        return f"{self.model_name}({', '.join(shown)})"


_COMBINED: dict[tuple[type, type], type] = {}


def _combined(own: type, kind: type) -> type:
    """A class that is both. Only a user's subclass needs a new one."""
    if issubclass(kind, own) or issubclass(own, kind):
        return kind if issubclass(kind, own) else own
    if (own, kind) not in _COMBINED:
        _COMBINED[own, kind] = type(own.__name__, (own, kind), {"__module__": own.__module__})
    return _COMBINED[own, kind]


def _as_written(kind: type) -> type:
    return kind.__bases__[0] if kind in _COMBINED.values() else kind


def _bare(own: type, kind: type) -> object:
    return object.__new__(_combined(own, kind))


_UNLABELLED = {type(None), int, float, list, np.float64, np.ndarray}
