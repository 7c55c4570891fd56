"""Labels of any hashable type, numbered and ordered."""

from __future__ import annotations

import re
import sys
from collections.abc import Hashable, Iterable, Sequence
from difflib import get_close_matches
from itertools import count, repeat
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from expfam._build import kernels
from expfam._types import Array, Bools, Codes, Ints
from expfam.errors import DataError

if TYPE_CHECKING:
    import pyarrow as pa

ABSENT = -1  # the code of a missing value, and the place of a label that is not found
PLAIN_NUMBER = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"
AMOUNT = r"[-+]?[$€£¥]? ?[-+]?\d[\d.,' ]*([eE][-+]?\d+)? ?[%$€£¥]?"
MANY_LABELS = 12


class Encoded(NamedTuple):
    """Row i holds labels[codes[i]], or is missing where its code is ABSENT."""

    labels: Array
    codes: Codes

    def recoded(self, new_codes: ArrayLike, absent: int = ABSENT) -> Codes:
        """Each row's code in another numbering, given the new code of each label."""
        by_old_code: Codes = np.append(np.asarray(new_codes, np.int32), np.int32(absent))
        return by_old_code[self.codes]

    def decoded(self) -> tuple[Array, Bools]:
        """Each row's label, and a mask of the missing rows, whose labels mean nothing."""
        labels, codes = self
        values = labels[codes] if len(labels) else np.zeros(len(codes))
        return values, codes == ABSENT


def is_missing(value: object) -> bool:
    """Whether it is None, masked, pandas' NA, NaN or NaT."""
    if value is None or value is np.ma.masked:
        return True
    if value is getattr(sys.modules.get("pandas"), "NA", None):
        return True
    return bool(value != value)


def object_array(items: Iterable[object]) -> Array:
    """One element for each item, even where the items are tuples."""
    return np.fromiter(items, dtype=object)


def plain(label: Hashable) -> Hashable:
    """A NumPy scalar as Python's own, so that a label is the same from every container."""
    if isinstance(label, np.datetime64 | np.timedelta64):
        return _plain_time(label)
    return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label


def _plain_time(time: np.datetime64 | np.timedelta64) -> Hashable:
    """Python's own date, time or duration, where that can hold it exactly."""
    rounded = time
    # For a unit finer than Python's microsecond, item() gives a bare count.
    if isinstance(time.item(), int):
        rounded = time.astype(f"{time.dtype.kind}8[us]")
    if rounded == time and not isinstance(rounded.item(), int):
        return rounded.item()
    return time


def as_list(labels: Array) -> list[Hashable]:
    """The labels as Python's own objects."""
    return list(map(plain, labels)) if labels.dtype.kind in "mM" else labels.tolist()


def shortened(labels: Sequence[object]) -> str:
    """The first of some labels, for a message."""
    return f"{list(labels[:12])}{' ...' if len(labels) > 12 else ''}"


def no_column(name: Hashable, names: Sequence[Hashable]) -> DataError:
    """The error for a column that the data lack, with the one that was most likely meant."""
    by_spelling = {str(each).strip().casefold(): each for each in names}
    nearest = get_close_matches(str(name).strip().casefold(), by_spelling, 1, cutoff=0.8)
    guess = f". Is it {by_spelling[nearest[0]]!r}?" if nearest else ""
    return DataError(f"The data have no column {name!r}, only {shortened(names)}{guess}")


def stray_among_numbers(labels: Sequence[Hashable]) -> Hashable | None:
    """A label that shows distinct labels to be numbers gone wrong; None if they are true labels.

    They are so if half are plain numbers and the rest are not, or if there are many and half are
    written like amounts.
    """
    texts = [str(label).strip() for label in labels]
    is_plain = [re.fullmatch(PLAIN_NUMBER, text) is not None for text in texts]
    if len(labels) <= 2 * sum(is_plain) < 2 * len(labels):
        return labels[is_plain.index(False)]
    pairs = zip(labels, texts, strict=True)
    amounts = [label for label, text in pairs if re.fullmatch(AMOUNT, text) and not text.isdigit()]
    return amounts[0] if MANY_LABELS < len(labels) <= 2 * len(amounts) else None


def narrowed(labels: Array) -> Array:
    """Object labels as numbers, where they are all numbers of one type."""
    if labels.dtype == object:
        labels = object_array(map(plain, labels))
        types = set(map(type, labels))
        if types in ({bool}, {float}) or (types == {int} and max(map(abs, labels)) < 2**63):
            return labels.astype(types.pop())
    return labels


def distinct(values: Array) -> Encoded:
    """The distinct values, with the missing ones among them, and each row's code.

    Integers of a short span come out sorted, and other values as they first appear.
    """
    if values.dtype == object and any(isinstance(v, np.datetime64) for v in values[:1]):
        values = object_array(map(plain, values))
    if values.dtype.kind in "iub" and len(values) and kernels.readable(values):
        least, greatest = int(values.min()), int(values.max())
        if greatest - least < min(2 * len(values) + 256, 2**30) and greatest < 2**63:
            excess, codes = kernels.rank_dense(values, least, greatest - least + 1)
            return Encoded((excess + least).astype(values.dtype), codes)
    firsts, codes = _first_rows(values)
    return Encoded(values[firsts], codes)


def _first_rows(values: Array) -> tuple[Codes, Codes]:
    """The row in which each distinct value first appears, and each row's code."""
    kind = values.dtype.kind
    if kind == "f" and values.itemsize <= 8:
        return kernels.encode_records(values + 0.0)  # -0.0 becomes 0.0
    if kind in "iuSUmM":
        return kernels.encode_records(values)
    try:
        return kernels.encode_objects(values)
    except TypeError as error:
        raise DataError(f"Labels must be hashable: {error}") from None


def paired(first: Array, second: Array, n_second: int) -> tuple[Ints, Ints, Codes]:
    """The two codes of each distinct pair, and the code of every row's pair."""
    pairs, codes = distinct(first.astype(np.int64) * n_second + second)
    of_first, of_second = np.divmod(pairs, max(n_second, 1))
    return of_first, of_second, codes


def encode(values: Array, mask: Bools | None = None) -> Encoded:
    """Number the labels of a flat array. Missing and masked values get the code ABSENT."""
    if mask is not None and mask.any():
        present = encode(values[~mask])
        codes = np.full(len(values), ABSENT, np.int32)
        codes[~mask] = present.codes
        return Encoded(present.labels, codes)
    return without_missing(*distinct(values))


def without_missing(labels: Array, codes: Codes) -> Encoded:
    """Drop the labels that stand for a missing value, and give their rows the code ABSENT."""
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


def from_dictionary(array: pa.DictionaryArray) -> Encoded | None:
    """An Arrow dictionary array of text as it is numbered; None unless its labels are few."""
    if len(array.dictionary) > 256 + len(array) // 16:
        return None
    labels = array.dictionary.to_pylist()
    if set(map(type, labels)) != {str} or len(set(labels)) < len(labels):
        return None
    codes = array.indices.cast("int32") if array.type.index_type != "int32" else array.indices
    codes = codes.fill_null(ABSENT) if codes.null_count else codes
    return Encoded(object_array(labels), np.asarray(np.from_dlpack(codes), np.int32))


def concatenated(parts: Sequence[Array]) -> Array:
    """Join arrays of labels. They keep their types, where NumPy would round or print them."""
    filled = [part for part in parts if len(part)] or list(parts[:1])
    if len({part.dtype.kind for part in filled}) == 1:
        return np.concatenate(filled)
    return object_array(label for part in filled for label in as_list(part))


def sort_order(labels: Array) -> Ints:
    """The order that sorts the labels."""
    try:
        return np.argsort(labels)
    except TypeError:
        # Labels that do not compare still need an order that no split of the data changes.
        return np.argsort(object_array((type(label).__name__, repr(label)) for label in labels))


class Places(dict[Hashable, int]):
    """Where each of some labels stands. Worth keeping where `positions` is asked many times."""

    @classmethod
    def of(cls, labels: Iterable[Hashable]) -> Places:
        """Of these labels."""
        return cls(zip(labels, count()))


def positions(labels: Iterable[Hashable], among: Iterable[Hashable]) -> Codes:
    """Where each label stands among the others, or ABSENT."""
    index = among if isinstance(among, Places) else Places.of(among)
    return np.fromiter(map(index.get, labels, repeat(ABSENT)), np.int32)
