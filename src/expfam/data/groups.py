"""The keys of groups: found in a block, united across blocks, sorted and looked up."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from expfam._types import Array, Bools, Codes, Ints
from expfam.data.columns import Data
from expfam.data.containers import as_data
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

    keys: tuple[Array, ...]
    names: tuple[Hashable, ...]  # None for a key that came with no name

    @property
    def titles(self) -> list[str]:
        """A heading for each key."""
        if self.names == (None,):
            return ["group"]
        return [f"group_{j}" if name is None else str(name) for j, name in enumerate(self.names)]

    def in_order_of(self, other: Groups) -> Groups:
        """With the keys paired with the other's: by name, or by position where one has none."""
        if self.names == other.names:
            return self
        if len(self.names) != len(other.names):
            raise DataError("These groups have different numbers of keys")
        unpaired = list(range(len(self.names)))
        partners: dict[int, int] = {}
        for place, name in enumerate(other.names):
            if same := [j for j in unpaired if name is not None and self.names[j] == name]:
                partners[place] = same[0]
                unpaired.remove(same[0])
        for place, name in enumerate(other.names):
            if place not in partners:
                partners[place] = unpaired.pop(0)
                if name is not None and self.names[partners[place]] is not None:
                    raise DataError(
                        f"The keys {self.titles} are not the keys {other.titles}. Give them the "
                        f"same names. {BY_POSITION}."
                    )
        order = [partners[place] for place in range(len(partners))]
        return Groups(tuple(self.keys[j] for j in order), tuple(self.names[j] for j in order))

    def __len__(self) -> int:
        return len(self.keys[0])

    @cached_property
    def labels(self) -> Array:
        """One label for each group: its key, or a tuple where there are several."""
        if len(self.keys) > 1:
            labels = object_array(zip(*map(as_list, self.keys), strict=True)).view()
        else:
            labels = self.keys[0].view()
        labels.flags.writeable = False
        return labels

    @cached_property
    def index(self) -> dict[Hashable, int]:
        """The number of each group, by its label."""
        return {label: position for position, label in enumerate(as_list(self.labels))}

    def take(self, order: Ints | Codes) -> Groups:
        """The groups with these numbers."""
        return Groups(tuple(key[order] for key in self.keys), self.names)

    def sort_order(self) -> Ints:
        """The order that sorts the groups by their first key, then by their second, and so on."""
        if len(self.keys) == 1:
            return sort_order(self.keys[0])
        ranks = []
        for key in reversed(self.keys):
            labels, codes = encode(key)
            ranks.append(np.argsort(sort_order(labels))[codes])
        order: Ints = np.lexsort(ranks)
        return order

    def find(self, others: Groups) -> Codes:
        """Where each of the other groups stands among these, or ABSENT."""
        union, codes = unite([self, others])
        places: Codes = np.full(len(union), ABSENT, np.int32)
        places[codes[: len(self)]] = np.arange(len(self))
        return places[codes[len(self) :]]

    def places_of(self, others: Groups, whose: str) -> Codes:
        """Like `find`, but an absent group is an error, whose message starts with `whose`."""
        places = self.find(others)
        if (places == ABSENT).any():
            unknown = as_list(others.labels[places == ABSENT])[0]
            raise DataError(f"{whose} no group {unknown!r}")
        return places


def combine(parts: Sequence[Encoded], names: tuple[Hashable, ...]) -> tuple[Groups, Codes]:
    """The distinct combinations of complete keys, and each row's code."""
    keys, codes = [parts[0].labels], parts[0].codes
    for part in parts[1:]:
        earlier_codes, own_codes, codes = paired(codes, part.codes, len(part.labels))
        keys = [*(key[earlier_codes] for key in keys), part.labels[own_codes]]
    return Groups(tuple(keys), names), codes


def unite(parts: Sequence[Groups]) -> tuple[Groups, Codes]:
    """The union of several sets of groups, and the code in it of each of their groups in turn."""
    parts = [part.in_order_of(parts[0]) for part in parts]
    columns = zip(*(part.keys for part in parts), strict=True)
    names = tuple(map(_first_name, zip(*(part.names for part in parts), strict=True)))
    return combine([encode(concatenated(column)) for column in columns], names)


def _first_name(names: Sequence[Hashable]) -> Hashable:
    return next((name for name in names if name is not None), None)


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

    def lacking(self, rows: slice) -> Bools:
        """Which of these rows have a gap in their keys."""
        return np.asarray(np.any([each.box((rows,)).missing() for each in self.columns], axis=0))

    def encode(self, rows: slice, weights: Array | None = None) -> tuple[Groups, Codes]:
        """The groups in these rows, and each row's code. A row of no weight needs no key."""
        parts = [column.box((rows,)).labels() for column in self.columns]
        return combine([_without_gaps(part, rows.start, weights) for part in parts], self.names)


def is_list_of_columns(by: object, n_rows: int) -> bool:
    """Whether by= is a list of columns of keys, rather than a list with a key for each row."""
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


def _without_gaps(key: Encoded, start: int, weights: Array | None) -> Encoded:
    """Refuse a missing key, but put a row that has no weight either in the first group."""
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
