"""Mixtures that counting shows to be unidentified, whatever the data."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from expfam.core.components import Atom, Product
from expfam.core.composite import Composite
from expfam.core.model import Model
from expfam.core.protocols import Smooth
from expfam.families.base import BaseFamily

MOST_CELLS = 2**40  # of a table, beyond which no model has as many parameters
MOST_VALUES = 2**12  # of a count, for them to be listed


def why_too_many(model: Composite[BaseFamily], free: tuple[str, ...]) -> str | None:
    """The reason, if a mixture has more parameters than a table of its rows can show."""
    cells = _count_cells(list(model.named_parts.values()))
    if cells is None or (count := model.count_parameters(free)) < cells:
        return None
    degrees = f"{cells - 1} degree{'' if cells == 2 else 's'} of freedom"
    return f"it has {count} free parameters, but the {cells} possible rows have only {degrees}"


def _count_cells(components: Sequence[Model]) -> int | None:
    """How many different rows the components can give. None if there are very many."""
    if any(each.row_spec.measure != "mass" for each in components):
        return None
    if not components[0].row_spec.ndim:
        values = _values_of(components)
        return None if values is None else len(values)
    products = [each for each in components if isinstance(each, Product)]
    if len(products) < len(components):
        return None
    cells = 1
    for column in zip(*(each.named_parts.values() for each in products), strict=True):
        if (values := _values_of(column)) is None or (cells := cells * len(values)) > MOST_CELLS:
            return None
    return cells


def _values_of(families: Sequence[Model]) -> set[Hashable] | None:
    """The single values that any of the families can give. None if there are very many."""
    values: set[Hashable] = set()
    for family in families:
        if isinstance(family, Atom) and family.atom_location is not None:
            values.add(float(family.atom_location))
        elif family.row_spec.states is not None:
            values.update(family.row_spec.states)
        elif isinstance(family, Smooth) and family.limits.high - family.limits.low < MOST_VALUES:
            values.update(range(int(family.limits.low), int(family.limits.high) + 1))
        else:
            return None
    return values
