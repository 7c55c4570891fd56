"""Whether the members along a Curved family's map can all use the same statistics."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from expfam.core.composite import Composite
from expfam.families.base import BaseFamily
from expfam.families.derived.custom.custom import Custom


def parts_of(model: BaseFamily) -> dict[Hashable, BaseFamily]:
    return model.named_parts if isinstance(model, Composite) else {}


def blank_of(member: BaseFamily) -> BaseFamily:
    """The member's family. The bounds of the support stay, since they say which data it takes."""
    return member.with_values(
        {name: None for name in member.domains if name not in member.support_bounds()}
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
        alike = zip(*(parts_of(model).values() for model in (member, first, family)), strict=True)
        return member.with_parts([conformed(*parts) for parts in alike])
    return member


def _change(member: BaseFamily, first: BaseFamily) -> str | None:
    """What differs between two members of one class, apart from their parts."""
    if isinstance(member, Custom) and isinstance(first, Custom):
        same = member.has_form_of(first)
        return None if same else "the statistic, log_base or support of a Custom"
    if list(parts_of(member)) != list(parts_of(first)) or member.column_names != first.column_names:
        return "the columns or parts, or their order"
    for name in first.structure_names:
        if getattr(member, name) != getattr(first, name):
            return name
    if member.row_spec.width != first.row_spec.width:
        return "the number of columns"
    for name in first.support_bounds():
        if np.any(member.parameter_values()[name] != first.parameter_values()[name]):
            return f"{name}, which bounds the support"
    return None
