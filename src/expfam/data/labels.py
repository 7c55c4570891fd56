"""Labels of any hashable type, numbered and ordered."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from expfam._build import kernels
from expfam.errors import DataError

ABSENT = -1


class Encoded(NamedTuple):
    """Row i holds labels[codes[i]], or is missing where its code is ABSENT."""

    labels: np.ndarray
    codes: np.ndarray

    def recoded(self, new_codes: Any, absent: int = ABSENT) -> np.ndarray:
        """Each row's code in another numbering, given the new code of each label."""
        return np.append(np.asarray(new_codes, np.int32), np.int32(absent))[self.codes]


def is_missing(value: Any) -> bool:
    if value is None or value is np.ma.masked:
        return True
    if value is getattr(sys.modules.get("pandas"), "NA", None):
        return True
    return bool(value != value)


def object_array(items: Iterable[Any]) -> np.ndarray:
    """One element for each item, even where the items are tuples."""
    return np.fromiter(items, dtype=object)


def as_list(labels: np.ndarray) -> list[Any]:
    # tolist() would turn nanosecond times into integers.
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def narrowed(labels: np.ndarray) -> np.ndarray:
    """Object labels as numbers, where they are all numbers of one type."""
    if labels.dtype == object:
        labels = object_array(
            label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
            for label in labels
        )
        types = set(map(type, labels))
        if types in ({bool}, {float}) or (types == {int} and max(map(abs, labels)) < 2**63):
            return labels.astype(types.pop())
    return labels


def first_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row where each distinct value first appears, and the code of every row."""
    kind = values.dtype.kind
    if kind in "iub" and len(values) and kernels.readable(values):
        least, greatest = int(values.min()), int(values.max())
        if greatest - least < 2 * len(values) + 256 and greatest < 2**63:
            found = kernels.encode_dense(values, least, greatest - least + 1)
            if found is not None:
                return found
    if kind == "f" and values.itemsize <= 8:
        return kernels.encode_records(values + 0.0)  # -0.0 becomes 0.0
    if kind in "iuSUmM":
        return kernels.encode_records(values)
    try:
        return kernels.encode_objects(values)
    except TypeError as error:
        raise DataError(f"Labels must be hashable: {error}") from None


def encode(values: np.ndarray, mask: np.ndarray | None = None) -> Encoded:
    if mask is not None and mask.any():
        present = encode(values[~mask])
        codes = np.full(len(values), ABSENT, np.int32)
        codes[~mask] = present.codes
        return Encoded(present.labels, codes)
    firsts, codes = first_rows(values)
    labels = values[firsts]
    if labels.dtype.kind in "OT":
        labels = labels.astype(object)
        missing = np.fromiter(map(is_missing, labels), bool, len(labels))
    else:
        missing = labels != labels
    if missing.any():
        codes = Encoded(labels, codes).recoded(np.where(missing, ABSENT, np.cumsum(~missing) - 1))
        labels = labels[~missing]
    return Encoded(narrowed(labels), codes)


def concatenated(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Labels keep their types, where NumPy would turn numbers into text or round them."""
    filled = [part for part in parts if len(part)] or list(parts[:1])
    if len({part.dtype.kind for part in filled}) == 1:
        return np.concatenate(filled)
    return object_array(label for part in filled for label in as_list(part))


def sort_order(labels: np.ndarray) -> np.ndarray:
    try:
        return np.argsort(labels)
    except TypeError:
        # Labels that do not compare still need an order that no split of the data changes.
        return np.argsort(object_array((type(label).__name__, repr(label)) for label in labels))


def positions(labels: Iterable[Any], among: Iterable[Any]) -> np.ndarray:
    """Where each label stands among the others, or ABSENT."""
    index = {label: position for position, label in enumerate(among)}
    return np.fromiter((index.get(label, ABSENT) for label in labels), np.int32)
