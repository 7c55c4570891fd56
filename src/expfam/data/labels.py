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


def plain(label: Any) -> Any:
    """A NumPy scalar as Python's own, so that a label is the same from every container."""
    if isinstance(label, np.datetime64 | np.timedelta64):
        exact = label
        if isinstance(label.item(), int):
            exact = label.astype(f"{label.dtype.kind}8[us]")
        return exact.item() if exact == label and not isinstance(exact.item(), int) else label
    return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label


def as_list(labels: np.ndarray) -> list[Any]:
    return list(map(plain, labels)) if labels.dtype.kind in "mM" else labels.tolist()


def narrowed(labels: np.ndarray) -> np.ndarray:
    """Object labels as numbers, where they are all numbers of one type."""
    if labels.dtype == object:
        labels = object_array(map(plain, labels))
        types = set(map(type, labels))
        if types in ({bool}, {float}) or (types == {int} and max(map(abs, labels)) < 2**63):
            return labels.astype(types.pop())
    return labels


def distinct(values: np.ndarray) -> Encoded:
    """Integers of a short span come out sorted, and other values as they first appear."""
    if values.dtype == object and any(isinstance(v, np.datetime64) for v in values[:1]):
        values = object_array(map(plain, values))
    if values.dtype.kind in "iub" and len(values) and kernels.readable(values):
        least, greatest = int(values.min()), int(values.max())
        if greatest - least < min(2 * len(values) + 256, 2**30) and greatest < 2**63:
            excess, codes = kernels.rank_dense(values, least, greatest - least + 1)
            return Encoded((excess + least).astype(values.dtype), codes)
    firsts, codes = _first_rows(values)
    return Encoded(values[firsts], codes)


def _first_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kind = values.dtype.kind
    if kind == "f" and values.itemsize <= 8:
        return kernels.encode_records(values + 0.0)  # -0.0 becomes 0.0
    if kind in "iuSUmM":
        return kernels.encode_records(values)
    try:
        return kernels.encode_objects(values)
    except TypeError as error:
        raise DataError(f"Labels must be hashable: {error}") from None


def paired(first: np.ndarray, second: np.ndarray, n_second: int) -> tuple[np.ndarray, ...]:
    """The two codes of each distinct pair, and the code of every row's pair."""
    pairs, codes = distinct(first.astype(np.int64) * n_second + second)
    return *np.divmod(pairs, max(n_second, 1)), codes


def encode(values: np.ndarray, mask: np.ndarray | None = None) -> Encoded:
    if mask is not None and mask.any():
        present = encode(values[~mask])
        codes = np.full(len(values), ABSENT, np.int32)
        codes[~mask] = present.codes
        return Encoded(present.labels, codes)
    return _less_missing(*distinct(values))


def _less_missing(labels: np.ndarray, codes: np.ndarray) -> Encoded:
    if labels.dtype.kind in "OT":
        labels = labels.astype(object)
        if set(map(type, labels)) == {str}:
            return Encoded(labels, codes)
        missing = np.fromiter(map(is_missing, labels), bool, len(labels))
    else:
        missing = labels != labels
    if missing.any():
        codes = Encoded(labels, codes).recoded(np.where(missing, ABSENT, np.cumsum(~missing) - 1))
        labels = labels[~missing]
    return Encoded(narrowed(labels), codes)


def from_dictionary(array: Any) -> Encoded | None:
    """An Arrow dictionary array of text as it is numbered; None unless its labels are few."""
    if len(array.dictionary) > 256 + len(array) // 16:
        return None
    labels = array.dictionary.to_pylist()
    if set(map(type, labels)) != {str} or len(set(labels)) < len(labels):
        return None
    codes = array.indices.cast("int32") if array.type.index_type != "int32" else array.indices
    codes = codes.fill_null(ABSENT) if codes.null_count else codes
    return Encoded(object_array(labels), np.from_dlpack(codes))


def from_polars(text: Any) -> Encoded:
    """Strings or categories, by their hashes, which is quicker than Polars' own numbering."""
    seed, is_string = 0, str(text.dtype) == "String"
    while True:
        numbers = text.hash(seed) if is_string else text.to_physical()
        firsts, codes = kernels.encode_records(numbers.to_numpy())
        if len(firsts) < 50 and not is_string:  # a gather has the fixed cost of a query
            return _less_missing(object_array(map(text.item, firsts.tolist())), codes)
        labels = text.gather(firsts.view(np.uint32))
        if not is_string or labels.gather(codes.view(np.uint32)).equals(text):
            return _less_missing(object_array(labels.to_list()), codes)
        seed += 1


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
