"""What the labels of pandas and xarray parameters say of a model's columns and of its batch."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from expfam.core.domains import Domain
from expfam.data.axes import Axes
from expfam.data.groups import Groups
from expfam.data.indexed import axis_labels, is_pandas
from expfam.data.labels import narrowed, object_array


class Labels(NamedTuple):
    """What the entries of a vector stand for, and the members of a batch."""

    columns: tuple[Hashable, ...] | None = None
    groups: Groups | None = None
    axes: Axes | None = None


def labels_of(given: Mapping[str, Any], domains: Mapping[str, Domain], batch_ndim: int) -> Labels:
    """The labels along a parameter's own axes name columns, and its index names groups."""
    found: dict[str, tuple[Hashable, ...]] = {}
    indexes = []
    for name, domain in domains.items():
        value = given[name]
        if is_pandas(value) and value.ndim == domain.ndim + 1:
            indexes.append(value.index)
        # A DataArray's other axes have been matched by name.
        n_axes = None if is_pandas(value) else domain.ndim
        for from_end, labels in enumerate(axis_labels(value)[::-1][:n_axes]):
            meaning = "columns" if from_end < domain.ndim else "groups"
            if labels and found.setdefault(meaning, labels) != labels:
                raise ValueError(f"The labels of {name} differ from others in value or order")
    columns = found.get("columns")
    if not indexes or batch_ndim != 1:
        return Labels(columns)
    index = indexes[0]
    if not all(index.equals(other) for other in indexes):
        raise ValueError("The labels of the parameters differ in value or order")
    if "groups" not in found:
        # Rows that only count from 0 name no groups, but data may come in another order.
        return Labels(columns, axes=Axes.of_labels(np.arange(len(index))))
    if not index.is_unique:
        raise ValueError("A parameter's index names its groups, so it cannot repeat")
    levels = map(index.get_level_values, range(index.nlevels))
    keys = tuple(narrowed(object_array(level.tolist())) for level in levels)
    return Labels(columns, Groups(keys, tuple(index.names)))
