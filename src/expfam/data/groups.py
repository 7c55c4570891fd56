"""The keys of groups: found in a block, united across blocks, sorted and looked up."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from expfam.data.columns import Data, as_data
from expfam.data.indexed import BY_POSITION
from expfam.data.labels import (
    ABSENT,
    Encoded,
    as_list,
    concatenated,
    encode,
    object_array,
    paired,
    sort_order,
)
from expfam.errors import DataError


@dataclass(frozen=True, eq=False)
class Groups:
    """Distinct keys, as one array for each part of the key."""

    keys: tuple[np.ndarray, ...]
    names: tuple[Hashable, ...]  # None for a key that came with no name

    @property
    def titles(self) -> list[str]:
        """A heading for each key."""
        single = len(self.names) == 1
        return [
            str(name) if name is not None else "group" if single else f"group_{j}"
            for j, name in enumerate(self.names)
        ]

    def in_order_of(self, other: Groups) -> Groups:
        """With the keys paired with the other's: by name, or by position where one has none."""
        if self.names == other.names:
            return self
        if len(self.names) != len(other.names):
            raise DataError("These groups have different numbers of keys")
        unpaired = list(range(len(self.names)))
        paired: dict[int, int] = {}
        for place, name in enumerate(other.names):
            if same := [j for j in unpaired if name is not None and self.names[j] == name]:
                paired[place] = same[0]
                unpaired.remove(same[0])
        for place, name in enumerate(other.names):
            if place not in paired:
                paired[place] = unpaired.pop(0)
                if name is not None and self.names[paired[place]] is not None:
                    raise DataError(
                        f"The keys {self.titles} are not the keys {other.titles}. Give them the "
                        f"same names. {BY_POSITION}."
                    )
        order = [paired[place] for place in range(len(paired))]
        return Groups(tuple(self.keys[j] for j in order), tuple(self.names[j] for j in order))

    def __len__(self) -> int:
        return len(self.keys[0])

    @cached_property
    def labels(self) -> np.ndarray:
        """One label for each group: its key, or a tuple where there are several."""
        several = len(self.keys) > 1
        labels = (
            object_array(zip(*map(as_list, self.keys), strict=True)) if several else self.keys[0]
        )
        labels = labels.view()
        labels.flags.writeable = False
        return labels

    @cached_property
    def index(self) -> dict[Hashable, int]:
        return {label: position for position, label in enumerate(as_list(self.labels))}

    def take(self, order: np.ndarray) -> Groups:
        return Groups(tuple(key[order] for key in self.keys), self.names)

    def sort_order(self) -> np.ndarray:
        if len(self.keys) == 1:
            return sort_order(self.keys[0])
        ranks = []
        for key in reversed(self.keys):
            labels, codes = encode(key)
            ranks.append(np.argsort(sort_order(labels))[codes])
        return np.lexsort(ranks)

    def find(self, others: Groups) -> np.ndarray:
        """Where each of the other groups stands among these, or ABSENT."""
        union, codes = unite([self, others])
        places = np.full(len(union), ABSENT, np.int32)
        places[codes[: len(self)]] = np.arange(len(self))
        return places[codes[len(self) :]]

    def places_of(self, others: Groups, whose: str) -> np.ndarray:
        """The same, where an absent group is an error."""
        places = self.find(others)
        if (places == ABSENT).any():
            raise DataError(f"{whose} no group {as_list(others.labels[places == ABSENT])[0]!r}")
        return places


def combine(parts: Sequence[Encoded], names: tuple[Hashable, ...]) -> tuple[Groups, np.ndarray]:
    """The distinct combinations of complete keys, and each row's code."""
    keys, codes = [parts[0].labels], parts[0].codes
    for part in parts[1:]:
        before, own, codes = paired(codes, part.codes, len(part.labels))
        keys = [*(key[before] for key in keys), part.labels[own]]
    return Groups(tuple(keys), names), codes


def unite(parts: Sequence[Groups]) -> tuple[Groups, np.ndarray]:
    """The union of several sets of groups, and the code in it of each of their groups in turn."""
    parts = [part.in_order_of(parts[0]) for part in parts]
    columns = zip(*(part.keys for part in parts), strict=True)
    each_name = zip(*(part.names for part in parts), strict=True)
    names = tuple(next((n for n in found if n is not None), None) for found in each_name)
    return combine([encode(concatenated(column)) for column in columns], names)


class Keys:
    """What the user gave as `by=`: one or more keys for each row."""

    def __init__(self, by: Any, n_rows: int) -> None:
        names = None
        if is_list_of_columns(by, n_rows):
            self.columns = [as_data(key, tuples_are_labels=True) for key in by]
        else:
            data = as_data(by, tuples_are_labels=True)
            several = len(data.shape) == 2 and data.shape[0] == n_rows
            self.columns = [data.column(j) for j in range(data.shape[1])] if several else [data]
            names = data.names
        for column in self.columns:
            if column.shape != (n_rows,):
                raise DataError(
                    f"by= needs one key for each of the {n_rows} rows, but has shape {column.shape}"
                )
        if not self.columns:
            raise DataError("by= holds no keys")
        names = names or tuple(column.name for column in self.columns)
        self.names = tuple(None if name == "" else name for name in names)

    def encode(self, rows: slice, weights: np.ndarray | None = None) -> tuple[Groups, np.ndarray]:
        parts = [column.box((rows,)).labels() for column in self.columns]
        return combine([_complete(part, rows.start, weights) for part in parts], self.names)


def is_list_of_columns(by: Any, n_rows: int) -> bool:
    if not isinstance(by, list | tuple) or not by:
        return False
    first = by[0]
    if isinstance(first, tuple):
        return len(by) != n_rows
    if isinstance(first, list):
        return len(first) == n_rows
    return isinstance(first, Data) or (
        hasattr(first, "__len__") and not isinstance(first, str | bytes | frozenset)
    )


def _complete(key: Encoded, start: int, weights: np.ndarray | None) -> Encoded:
    if key.codes.min(initial=0) != ABSENT:
        return key
    absent = key.codes == ABSENT
    counted = absent if weights is None or not len(key.labels) else absent & (weights > 0)
    if counted.any():
        raise DataError(
            f"by= has a missing key at index {start + counted.argmax()}. "
            "Give such rows a key of their own, or drop them."
        )
    return Encoded(key.labels, np.maximum(key.codes, 0))
