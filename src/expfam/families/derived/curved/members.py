"""The map of a Curved family, and whether its members can all use the same statistics."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sized
from contextlib import suppress
from typing import Any

import numpy as np

from expfam._types import Floats, Values
from expfam.core.composite import Composite
from expfam.core.domains import Between
from expfam.core.model import Model
from expfam.core.parameters import frozen, listed
from expfam.core.protocols import Smooth
from expfam.families.base import BaseFamily
from expfam.families.derived.custom.custom import Custom
from expfam.families.derived.custom.natural import UnseenColumn

Bounds = Mapping[str, tuple[float | None, float | None]]
OUTSIDE = (ValueError, ArithmeticError)  # from a map that has left its family


class Curve:
    """The arguments of `Curved`, checked.

    Attributes
    ----------
    fixed
        Each parameter's value, or None where it is free.
    first
        The member whose statistics stand for those of every other.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        start: Mapping[str, Any],
        bounds: Bounds | None,
        fixed: Mapping[str, Any],
    ) -> None:
        if not isinstance(start, Mapping) or not start:
            raise ValueError(f"start must map each parameter's name to a value, not {start!r}")
        bounds = bounds or {}
        if unknown := [name for name in (*bounds, *fixed) if name not in start]:
            raise ValueError(
                f"Curved's start does not name {listed(unknown)}: it has only {listed(start)}"
            )
        if odd := [name for name, ends in bounds.items() if not _is_pair(ends)]:
            raise TypeError(
                f"The bounds of {odd[0]} must be (low, high), with None for no bound, not "
                f"{bounds[odd[0]]!r}"
            )
        self.function = function
        self.domains = {name: _domain(bounds.get(name), value) for name, value in start.items()}
        self.start: Values = {}
        self.fixed: dict[str, Floats | None] = dict.fromkeys(start)
        for name, domain in self.domains.items():
            self.start[name] = frozen(domain.checked(f"The start of {name}", start[name]))
            if np.any(domain.on_boundary(self.start[name])):
                raise ValueError(f"The start of {name} must lie strictly within its bounds")
            if fixed.get(name) is not None:
                self.fixed[name] = frozen(domain.checked(name, fixed[name]))
        self.first = self._first_member()

    def origin(self) -> Values:
        """The start, with the fixed values that are the same for all groups."""
        return self.start | {
            name: value
            for name, value in self.fixed.items()
            if value is not None and value.shape == self.start[name].shape
        }

    def _first_member(self) -> BaseFamily:
        member = self.function(**self.start)
        if not isinstance(member, Model) or member.free_parameters() or member.batch_shape:
            raise TypeError(
                f"Curved's function must give one family with all set, not {member!r}. Give each "
                "of its parameters one value."
            )
        can_be_fitted = member.as_sufficient() is not None or isinstance(member, Smooth)
        if not (can_be_fitted and isinstance(member, BaseFamily)):
            raise TypeError(
                f"Curved needs a family with sufficient statistics, or a Family, not {member!r}"
            )
        member = _plain(member)
        # A parameter that is held may set what no free one could, such as a number of trials.
        if any(value is not None for value in self.fixed.values()):
            with suppress(*OUTSIDE):
                member = _plain(self.function(**self.origin()))
        return member

    def member_at(self, values: Values) -> BaseFamily:
        """What the function gives, or the error that it raises."""
        member = self.function(**values)
        if not isinstance(member, BaseFamily) or member.free_parameters():
            raise TypeError(f"The function gave {member!r}, not a whole {blank_of(self.first)!r}")
        return _plain(member)

    def conforming_member(self, values: Values, family: BaseFamily) -> BaseFamily | None:
        """None outside the map's domain; a ValueError if the statistics do not hold for it."""
        try:
            member = self.member_at(values)
        except UnseenColumn:
            raise
        except OUTSIDE:
            return None
        return conformed(member, self.first, family)


class OnCurve:
    """A model that stands for another."""

    @property
    @abstractmethod
    def member(self) -> BaseFamily: ...


def _is_pair(bounds: object) -> bool:
    return bounds is None or (isinstance(bounds, Sized) and len(bounds) in (0, 2))


def _domain(bounds: tuple[float | None, float | None] | None, start: Any) -> Between:
    low, high = bounds or (None, None)
    return Between(
        -np.inf if low is None else low, np.inf if high is None else high, np.ndim(start)
    )


def _plain(member: BaseFamily) -> BaseFamily:
    """The member with each Curved in it replaced by its own, since two may differ in their maps."""
    if isinstance(member, OnCurve):
        return member.member
    if isinstance(member, Composite):
        return member.with_parts([_plain(part) for part in _parts_of(member).values()])
    return member


def _parts_of(model: BaseFamily) -> dict[Hashable, BaseFamily]:
    return model.named_parts if isinstance(model, Composite) else {}


def blank_of(member: BaseFamily) -> BaseFamily:
    """The member's family. The bounds of the support stay, since they say which data it takes."""
    return member.with_values(
        {name: None for name, domain in member.domains.items() if not domain.bounds_support}
    )


def conformed(member: BaseFamily, first: BaseFamily, family: BaseFamily) -> BaseFamily:
    """The member, with what the data have shown its `family`.

    Raises ValueError unless the statistics of `first` mean the same for it.
    """
    if type(member) is not type(first):
        raise TypeError(f"The function gave {member!r}, not a whole {family!r}")
    if isinstance(member, Custom) and isinstance(first, Custom) and isinstance(family, Custom):
        member, first = member.with_breaks_of(family), first.with_breaks_of(family)
    if change := _change(member, first):
        raise ValueError(
            f"The map must not change {change}: Curved takes the data's statistics once, for "
            f"{first!r}, and they do not hold for {member!r}. Hold the parameter that changes it "
            "fixed, by keyword and at one value for all groups, and compare the fits at several."
        )
    if isinstance(member, Composite):
        alike = zip(*(_parts_of(model).values() for model in (member, first, family)), strict=True)
        return member.with_parts([conformed(*parts) for parts in alike])
    return member


def _change(member: BaseFamily, first: BaseFamily) -> str | None:
    """What differs between two members of one class, apart from their parts."""
    if isinstance(member, Custom) and isinstance(first, Custom):
        same = member.has_form_of(first)
        return None if same else "the statistic, log_base or support of a Custom"
    if (
        list(_parts_of(member)) != list(_parts_of(first))
        or member.column_names != first.column_names
    ):
        return "the columns or parts, or their order"
    settings = member.fixed_settings()
    for name, value in first.fixed_settings().items():
        if np.any(settings[name] != value):
            return name
    if member.row_spec.width != first.row_spec.width:
        return "the number of columns"
    for name in first.support_bounds():
        if np.any(member.parameter_values()[name] != first.parameter_values()[name]):
            return f"{name}, which bounds the support"
    return None
