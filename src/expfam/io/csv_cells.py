"""The cells of a text file, which stay text until a model asks for numbers or for labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from expfam.data.columns import ArrayData, Box, CodedData, Data, as_data, joined
from expfam.data.labels import Encoded, encode, object_array
from expfam.errors import DataError, needs
from expfam.io.csv_layout import NUMBER, Layout, records

WHOLE = r"^(0|-?[1-9]\d{0,17})$"
# A label that a float holds without loss: 1.10, 007 and 1E2 are not.
PLAIN = r"^-?(0|[1-9]\d{0,14})([.,](0+|\d{0,16}[1-9]))?$"
GROUPED = r"-?[1-9]\d{0,2}[.,]\d{3}"  # a fraction, or thousands
TRUTH = "(?i)^(true|false)$"
TEXT, REAL, INTEGER = range(3)  # what a column's labels are, from the most general


def _given(result: Data | DataError) -> Data:
    if isinstance(result, DataError):
        raise result
    return result


class Cells(Data):
    """A column of text, which is read as numbers or as labels when a model asks."""

    def __init__(self, n_rows: int, numeric: bool, views: dict[str, Callable[[], Data]]) -> None:
        self.shape, self.numeric, self.views = (n_rows,), numeric, views

    def box(self, index: Box) -> Cells:
        def part(view: Callable[[], Data]) -> Data:
            return view().box(index)

        n_rows = np.broadcast_to(False, self.shape)[index].size
        return Cells(
            n_rows, self.numeric, {name: partial(part, v) for name, v in self.views.items()}
        )

    def array(self) -> ArrayData:
        return self.views["numbers" if self.numeric else "labels"]().array()

    def numbers(self) -> np.ndarray:
        return self.views["numbers"]().numbers()

    def labels(self) -> Encoded:
        return self.views["labels"]().labels()

    def as_labels(self, states: Any) -> Data:
        """Known states say what a cell is, whatever the other cells of this file look like."""
        if states is None:
            return self.views["labels"]()
        texts, codes = self.views["text"]().numbered()
        spelled = {str(state): state for state in states}
        numbers = {state: state for state in states if isinstance(state, int | float)}

        def state_of(text: str) -> Any:
            if text in spelled or not NUMBER.fullmatch(text):
                return spelled.get(text, text)
            return numbers.get(
                int(text) if text.isdecimal() else float(text.replace(",", ".")), text
            )

        labels, places = encode(object_array(map(state_of, texts)))
        return CodedData(Encoded(labels, Encoded(texts, codes).recoded(places)), None, None)

    def prepared(self) -> Cells:
        return self

    def followed_by(self, others: Sequence[Any]) -> Cells:
        """Read now, so that the chunks' text can be let go."""
        parts, views = [self, *others], {}
        for name in self.views:
            try:
                views[name] = partial(_given, joined([part.views[name]() for part in parts]))
            except DataError as error:
                views[name] = partial(_given, DataError(*error.args))
        return Cells(sum(part.shape[0] for part in parts), self.numeric, dict(views))

    def missing(self) -> np.ndarray:
        return self.views["text"]().missing()


class Column:
    """How the text of one column of one file is read."""

    def __init__(self, path: Path, dialect: Any, layout: Layout, place: int) -> None:
        self.path, self.dialect, self.place = path, dialect, place
        self.layout = layout._replace(rows=[])
        self.arrow, self.compute = needs("pyarrow", "files"), needs("pyarrow.compute", "files")
        cells = [cell for cell in layout.column(place) if cell not in dialect.blanks]
        self.numeric = all(
            NUMBER.fullmatch(c) and not re.match(r"[-+]?0\d|\d{19}", c) for c in cells
        )
        self.whole = all(re.match(WHOLE, cell) for cell in cells)
        sure = [c for c in cells if NUMBER.fullmatch(c) and not re.fullmatch(GROUPED, c)]
        marks = {mark for cell in sure for mark in ".," if mark in cell}
        # Beside semicolons, 1.234 may well be a thousand and more.
        default = "" if layout.delimiter == ";" else "."
        self.doubtful = not (dialect.decimal or marks) and any(re.search("[.,]", c) for c in cells)
        self.decimal = dialect.decimal or ("," if marks == {","} else "." if marks else default)

    def cleaned(self, text: Any) -> Any:
        compute = self.compute
        text = compute.utf8_trim_whitespace(text)
        blank = compute.is_in(text, self.arrow.array(self.dialect.blanks))
        for number in filter(NUMBER.fullmatch, self.dialect.blanks):
            # A column of floats spells -999 as -999.0.
            whole, _, fraction = number.replace(",", ".").partition(".")
            fraction = fraction.rstrip("0")
            pattern = f"^{re.escape(whole)}([.,]{fraction}0*){'' if fraction else '?'}$"
            blank = compute.or_kleene(blank, compute.match_substring_regex(text, pattern))
        return compute.if_else(blank, None, text)

    def _all_match(self, text: Any, pattern: str) -> bool:
        return (
            self.compute.all(self.compute.match_substring_regex(text, pattern)).as_py() is not False
        )

    def _reals(self, text: Any) -> Any:
        """None if a cell is no number."""
        compute = self.compute
        if self.decimal != ".":
            doubtful = r"\." if self.decimal else rf"^{GROUPED}$|\..*,|,.*\."
            if compute.any(compute.match_substring_regex(text, doubtful)).as_py():
                return None
            text = compute.replace_substring(text, ",", ".")
        try:
            return text.cast("float64")
        except self.arrow.ArrowInvalid:
            return None

    def numbers(self, raw: Any) -> Data:
        plain = self.decimal == "." and not self.whole and self.dialect.missing is None
        if plain and (found := self._reals(raw)) is not None:
            return as_data(found).array()
        text = self.cleaned(raw)
        if self.whole and self._all_match(text, WHOLE):
            return as_data(text.cast("int64")).array()
        if (found := self._reals(text)) is not None:
            return as_data(found).array()
        if self._all_match(text, TRUTH):
            return as_data(text.cast("bool")).array()
        while len(text) > 1:
            half = text[: len(text) // 2]
            text = half if self._reals(half) is None else text[len(half) :]
        raise self._refusal(text[0].as_py())

    def _refusal(self, cell: str) -> DataError:
        rows = islice(
            records(self.path, self.dialect, self.layout.delimiter), self.layout.skip, None
        )
        line = next((line for line, row in rows if row[self.place : self.place + 1] == [cell]), 0)
        advice = "If it stands for no value, list it in missing=."
        if re.fullmatch(r"[-+]?[\d.,]+", cell):
            advice = (
                'Say which mark starts the fraction, by decimal="," or ".". Thousands take no mark.'
            )
        elif line < self.layout.skip + 20:
            advice += f" If the header is not {self.layout.header[:12]}, pass skip=."
        name = self.layout.header[self.place]
        return DataError(
            f"{self.path}, line {line}: cannot read {cell[:60]!r}, in column {name!r}, as a "
            f"number. {advice}"
        )

    def kind(self, raw: Any) -> int:
        text = self.cleaned(raw)
        if self._all_match(text, WHOLE):
            return INTEGER
        return REAL if self._all_match(text, PLAIN) and self._reals(text) is not None else TEXT

    def labels(self, raw: Any, kind: int) -> Data:
        text = self.cleaned(raw)
        found = (
            text if kind == TEXT else text.cast("int64") if kind == INTEGER else self._reals(text)
        )
        return as_data(found).prepared()
