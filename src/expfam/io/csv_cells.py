"""The cells of one column of a text file, as numbers or as labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence, Set
from itertools import compress
from typing import TYPE_CHECKING
from unicodedata import normalize

import numpy as np

from expfam.data.columns import ArrayData, CodedData, Data
from expfam.data.labels import Encoded, encode, object_array
from expfam.errors import needs
from expfam.io.csv_layout import GROUPED, NUMBER
from expfam.io.csv_table import Batch
from expfam.io.options import MISSING, Options

if TYPE_CHECKING:
    import pyarrow as pa

# A label that a float holds without loss: 1.10, 007 and 1E2 are not.
PLAIN = r"-?(0|[1-9][0-9]{0,14})([.,](0+|[0-9]{0,16}[1-9]))?"
WHOLE = r"0|-?[1-9][0-9]{0,17}"
KINDS = "int64", "float64", "string"  # of labels, from the narrowest
SPELLINGS = {" ": r"[ \x{a0}\x{202f}]", "'": "['’]"}  # of the marks between thousands
OTHERWISE = "If it stands for no value, list it in missing=. Labels need a Categorical."


def real(text: str) -> float:
    return float(text.replace(",", "."))


def state_finder(states: Sequence[Hashable]) -> Callable[[str], Hashable]:
    """Known states say what a cell is, whatever the other cells of the file look like."""
    spelled = {normalize("NFC", str(state)): state for state in states}
    numbers = {state: state for state in states if isinstance(state, int | float)}

    def state_of(text: str) -> Hashable:
        if text in spelled or not re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", text):
            return spelled.get(text, text)
        return numbers.get(int(text) if text.isdecimal() else real(text), text)

    return state_of


class Column:
    def __init__(
        self, place: int, decimal: str, options: Options, states: Sequence[Hashable]
    ) -> None:
        """`decimal` is "" where it is in doubt."""
        self.place, self.decimal, self.options, self.states = place, decimal, options, states
        declared = states if self.options.missing is None else ()
        self.blanks = set(self.options.blanks).difference(declared)
        # A column of floats spells -999 as -999.0, so a number is compared by its value.
        self.sentinels = [
            real(text) for text in self.blanks if re.fullmatch(r"-?\d+[.,]?\d*", text)
        ]
        self.not_mine = {".": ",", ",": r"\.", "": f"^{GROUPED}$"}[decimal]

    def _reals(self, text: pa.ChunkedArray) -> np.ndarray | None:
        """None if a cell is no number."""
        compute = needs("pyarrow.compute", "files")
        if self.options.thousands:
            mark = SPELLINGS.get(self.options.thousands, f"[{self.options.thousands}]")
            grouped = rf"^[-+]?[1-9]\d?\d?({mark}\d\d\d?)*{mark}\d\d\d([.,]\d*)?$"
            plain = compute.replace_substring_regex(text, mark, "")
            text = compute.if_else(compute.match_substring_regex(text, grouped), plain, text)
        if self.decimal != ".":
            if compute.any(compute.match_substring_regex(text, self.not_mine)).as_py():
                return None
            text = compute.replace_substring(text, ",", ".")
        try:
            return np.asarray(text.cast("float64"))
        except ValueError:
            return None

    def numbers(self, batch: Batch) -> Data:
        compute, text = needs("pyarrow.compute", "files"), batch.rows[str(self.place)]
        if (values := self._reals(text)) is None:
            text = compute.utf8_trim_whitespace(text)
            blanks = needs("pyarrow", "files").array([*self.blanks, *MISSING])
            values = self._reals(text := compute.if_else(compute.is_in(text, blanks), None, text))
        if values is not None:
            return ArrayData(values, np.isin(values, self.sentinels) if self.sentinels else None)
        if compute.all(compute.match_substring_regex(text, "(?i)^(true|false)$")).as_py():
            return ArrayData(np.asarray(text.cast("bool").cast("float64")))
        while len(text) > 1:
            half = text[: len(text) // 2]
            text = half if self._reals(half) is None else text[len(half) :]
        cell = text[0].as_py()
        name, advice = batch.layout.header[self.place], self._advice(re.sub(r"\s", " ", cell))
        fault = f"cannot read {cell[:60]!r}, in column {name!r}, as a number. {advice or OTHERWISE}"
        raise batch.error(self._holds(cell), fault, may_be_footer=not advice)

    def _holds(self, cell: str) -> Callable[[list[str]], bool]:
        return lambda cells: cells[self.place] == cell

    def _advice(self, cell: str) -> str | None:
        if found := re.fullmatch(r"[-+]?[1-9]\d?\d?([.,' ])(\d\d\d?\1)*\d{3}([.,]\d*)?", cell):
            fraction = f', or else decimal="{found[1]}"' * bool(re.fullmatch(GROUPED, cell))
            return f'If "{found[1]}" marks thousands, pass thousands="{found[1]}"{fraction}.'
        if NUMBER.fullmatch(cell):
            return 'A file has one decimal mark. Say which, by decimal="," or decimal=".".'
        if found := re.fullmatch(r"([^\w.,]*|[A-Z]{3} )[-+]?\d[\d.,]*(\D*)", cell):
            return f"Save the column as plain numbers, without {''.join(found.groups()).strip()!r}."
        return None

    def _distinct(self, batch: Batch, refused: Set[str]) -> tuple[pa.Array, np.ndarray]:
        """The texts that occur, with null for no value; and which of them each row has."""
        arrow, compute = needs("pyarrow", "files"), needs("pyarrow.compute", "files")
        coded = batch.rows[str(self.place)].combine_chunks().dictionary_encode()
        cells = compute.utf8_trim_whitespace(coded.dictionary)
        if compute.all(compute.string_is_ascii(cells)).as_py() is False:
            # An accent is one label, whether it is written as one character or as two.
            cells = arrow.array([normalize("NFC", cell) for cell in cells.to_pylist()])
        blanks = [*self.blanks]
        if self.sentinels:
            numbers = filter(re.compile(PLAIN).fullmatch, cells.to_pylist())
            blanks += [cell for cell in numbers if real(cell) in self.sentinels]
        blank = compute.is_in(cells, arrow.array(blanks, "string"))
        for cell in filter(refused.__contains__, cells.filter(blank).to_pylist()):
            advice = 'If it is a label, pass missing="".' if cell else "Fill it in."
            raise batch.error(self._holds(cell), f"the key {cell!r} means none. {advice}")
        return compute.if_else(blank, None, cells), np.asarray(coded.indices)

    def labels(self, batch: Batch, kind: str, refused: Set[str]) -> Data:
        """`kind` is the type of the labels, where the model declares no states."""
        cells, codes = self._distinct(batch, refused)
        blank, cells = np.asarray(cells.is_null()), cells.fill_null("0")
        if self.states:
            values = object_array(map(state_finder(self.states), cells.to_pylist()))
        else:
            values = np.asarray(self._reals(cells) if kind == "float64" else cells.cast(kind))
        labels, places = encode(values, blank)
        return CodedData(Encoded(labels, places[codes]), None, None)

    def label_kinds(self, batch: Batch) -> set[str]:
        """Those of KINDS that lose nothing of these labels."""
        compute, cells = needs("pyarrow.compute", "files"), self._distinct(batch, set())[0]

        def count(pattern: str) -> int:
            return len(cells.filter(compute.match_substring_regex(cells, pattern)))

        plain, whole = (count(f"^({p})$") == len(cells) - cells.null_count for p in (PLAIN, WHOLE))
        return set(compress(KINDS, [whole, plain and not count(self.not_mine), True]))
