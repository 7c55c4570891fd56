"""The cells of one column of a text file, as numbers or as labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence, Set
from typing import TYPE_CHECKING, Literal, TypeAlias
from unicodedata import normalize

import numpy as np

from expfam._types import Codes, Floats
from expfam.data.columns import ArrayData, CodedData
from expfam.data.labels import Encoded, encode, object_array
from expfam.errors import DataError, needs
from expfam.io.csv_rows import AMBIGUOUS_NUMBER, NUMBER, Row
from expfam.io.csv_table import Batch
from expfam.io.options import MISSING, Options

if TYPE_CHECKING:
    import pyarrow as pa

LabelType: TypeAlias = Literal["int64", "float64", "string"]
LABEL_TYPES: tuple[LabelType, ...] = ("int64", "float64", "string")  # from the narrowest

# Labels that a float, or an integer, holds without loss: 1.10, 007 and 1E2 are not.
EXACT_FLOAT = r"-?(0|[1-9][0-9]{0,14})([.,](0+|[0-9]{0,16}[1-9]))?"
EXACT_INTEGER = r"0|-?[1-9][0-9]{0,17}"
# The marks between thousands that can be written in several ways.
THOUSANDS_PATTERNS = {" ": r"[ \x{a0}\x{202f}]", "'": "['’]"}
# For each decimal mark, and for one that is in doubt, the cells that cannot be read with it.
UNREADABLE_PATTERNS = {".": ",", ",": r"\.", None: f"^{AMBIGUOUS_NUMBER}$"}
GENERAL_ADVICE = "If it stands for no value, list it in missing=. Labels need a Categorical."


def _as_float(text: str) -> float:
    return float(text.replace(",", "."))


def _state_finder(states: Sequence[Hashable]) -> Callable[[str], Hashable]:
    """Known states say what a cell is, whatever the other cells of the file look like."""
    by_text = {normalize("NFC", str(state)): state for state in states}
    by_value = {state: state for state in states if isinstance(state, int | float)}

    def state_of(text: str) -> Hashable:
        if text in by_text or not re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", text):
            return by_text.get(text, text)
        return by_value.get(int(text) if text.isdecimal() else _as_float(text), text)

    return state_of


def _advice_on_number(cell: str) -> str | None:
    """How to read a cell that is nearly a number: it has other marks, a currency or a unit."""
    if grouped := re.fullmatch(r"[-+]?[1-9]\d?\d?([.,' ])(\d\d\d?\1)*\d{3}([.,]\d*)?", cell):
        mark = grouped[1]
        otherwise = f', or else decimal="{mark}"' if re.fullmatch(AMBIGUOUS_NUMBER, cell) else ""
        return f'If "{mark}" marks thousands, pass thousands="{mark}"{otherwise}.'
    if NUMBER.fullmatch(cell):
        return 'A file has one decimal mark. Say which, by decimal="," or decimal=".".'
    if with_unit := re.fullmatch(r"([^\w.,]*|[A-Z]{3} )[-+]?\d[\d.,]*(\D*)", cell):
        unit = "".join(with_unit.groups()).strip()
        return f"Save the column as plain numbers, without {unit!r}."
    return None


class Column:
    """How to read one column of one file. `decimal` is None where the mark is in doubt."""

    def __init__(
        self, place: int, decimal: str | None, options: Options, states: Sequence[Hashable]
    ) -> None:
        self.place = place
        self.decimal = decimal
        self.thousands = options.thousands
        self.states = states
        self.blanks = set(options.blanks)
        if options.missing is None:
            # A state that the model declares, such as "NA", is a label.
            self.blanks.difference_update(states)
        # A column of floats spells -999 as -999.0, so a number is compared by its value.
        self.missing_numbers = [
            _as_float(text) for text in self.blanks if re.fullmatch(r"-?\d+[.,]?\d*", text)
        ]

    def _name(self, batch: Batch) -> Hashable:
        return batch.layout.header[self.place]

    def _holds(self, cell: str) -> Callable[[Row], bool]:
        return lambda row: row[self.place] == cell

    # Numbers

    def numbers(self, batch: Batch) -> ArrayData:
        """The column as floats. True and false count as 1 and 0."""
        compute, cells = needs("pyarrow.compute", "files"), batch.rows[str(self.place)]
        values = self._floats(cells)
        if values is None:
            # Most columns are clean, so spaces and missing values are looked for only now.
            cells = compute.utf8_trim_whitespace(cells)
            blanks = needs("pyarrow", "files").array([*self.blanks, *MISSING])
            cells = compute.if_else(compute.is_in(cells, blanks), None, cells)
            values = self._floats(cells)
        if values is not None:
            absent = np.isin(values, self.missing_numbers) if self.missing_numbers else None
            return ArrayData(values, absent)
        if compute.all(compute.match_substring_regex(cells, "(?i)^(true|false)$")).as_py():
            return ArrayData(np.asarray(cells.cast("bool").cast("float64")))
        raise self._not_a_number(batch, cells)

    def _floats(self, cells: pa.Array | pa.ChunkedArray) -> Floats | None:
        """None if a cell is no number."""
        compute = needs("pyarrow.compute", "files")
        if self.thousands:
            mark = THOUSANDS_PATTERNS.get(self.thousands, f"[{self.thousands}]")
            grouped = rf"^[-+]?[1-9]\d?\d?({mark}\d\d\d?)*{mark}\d\d\d([.,]\d*)?$"
            unmarked = compute.replace_substring_regex(cells, mark, "")
            cells = compute.if_else(compute.match_substring_regex(cells, grouped), unmarked, cells)
        if self.decimal != ".":
            is_unreadable = compute.match_substring_regex(cells, UNREADABLE_PATTERNS[self.decimal])
            if compute.any(is_unreadable).as_py():
                return None
            cells = compute.replace_substring(cells, ",", ".")
        try:
            return np.asarray(cells.cast("float64"))
        except ValueError:
            return None

    def _not_a_number(self, batch: Batch, cells: pa.ChunkedArray) -> DataError:
        """About the first cell that is no number, which is found by bisection."""
        while len(cells) > 1:
            first_half = cells[: len(cells) // 2]
            cells = first_half if self._floats(first_half) is None else cells[len(first_half) :]
        cell, name = cells[0].as_py(), self._name(batch)
        advice = _advice_on_number(re.sub(r"\s", " ", cell))
        fault = f"cannot read {cell[:60]!r}, in column {name!r}, as a number."
        return batch.error(
            self._holds(cell), f"{fault} {advice or GENERAL_ADVICE}", may_be_footer=not advice
        )

    # Labels

    def labels(self, batch: Batch, label_type: LabelType, refused: Set[str]) -> CodedData:
        """The column as the model's states, or else as labels of this type.

        `refused` are the texts for no value that are an error here, as they are in a key.
        """
        texts, codes = self._distinct(batch, refused)
        is_blank = np.asarray(texts.is_null())
        texts = texts.fill_null("0")  # which every type can hold
        if self.states:
            values = object_array(map(_state_finder(self.states), texts.to_pylist()))
        elif label_type == "float64":
            values = np.asarray(self._floats(texts))
        else:
            values = np.asarray(texts.cast(label_type))
        labels, code_of_text = encode(values, is_blank)
        return CodedData(Encoded(labels, code_of_text[codes]), None, None)

    def label_types(self, batch: Batch) -> set[LabelType]:
        """The types that lose nothing of these labels."""
        compute = needs("pyarrow.compute", "files")
        texts, _ = self._distinct(batch, refused=set())
        n_labels = len(texts) - texts.null_count

        def count(pattern: str) -> int:
            return len(texts.filter(compute.match_substring_regex(texts, pattern)))

        types: set[LabelType] = {"string"}
        if count(f"^({EXACT_INTEGER})$") == n_labels:
            types.add("int64")
        if count(f"^({EXACT_FLOAT})$") == n_labels and not count(UNREADABLE_PATTERNS[self.decimal]):
            types.add("float64")
        return types

    def _distinct(self, batch: Batch, refused: Set[str]) -> tuple[pa.Array, Codes]:
        """The texts that occur, with null for no value; and which of them each row has."""
        arrow, compute = needs("pyarrow", "files"), needs("pyarrow.compute", "files")
        coded = batch.rows[str(self.place)].combine_chunks().dictionary_encode()
        texts = compute.utf8_trim_whitespace(coded.dictionary)
        if compute.all(compute.string_is_ascii(texts)).as_py() is False:
            # An accent is one label, whether it is written as one character or as two.
            texts = arrow.array([normalize("NFC", text) for text in texts.to_pylist()])
        blanks = list(self.blanks)
        if self.missing_numbers:
            numbers = filter(re.compile(EXACT_FLOAT).fullmatch, texts.to_pylist())
            blanks += [text for text in numbers if _as_float(text) in self.missing_numbers]
        is_blank = compute.is_in(texts, arrow.array(blanks, "string"))
        for text in texts.filter(is_blank).to_pylist():
            if text in refused:
                advice = 'If it is a label, pass missing="".' if text else "Fill it in."
                fault = f"the key {text!r} means none, in column {self._name(batch)!r}."
                raise batch.error(self._holds(text), f"{fault} {advice}")
        return compute.if_else(is_blank, None, texts), np.asarray(coded.indices)
