"""CSV, TSV and other text files as one table: their columns, decimal marks and types of label."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from expfam.data.columns import Data, FrameData
from expfam.data.labels import AMOUNT, PLAIN_NUMBER, stray_among_numbers
from expfam.data.threads import ahead
from expfam.errors import DataError
from expfam.io.csv_cells import LABEL_TYPES, Column, LabelType
from expfam.io.csv_layout import Layout, find_layout
from expfam.io.csv_rows import AMBIGUOUS_NUMBER
from expfam.io.csv_table import Batch, batches, without_empty_rows
from expfam.io.files import Files, Unreadable, Wanted
from expfam.io.options import OPTION_NAMES, Options
from expfam.io.text_blocks import blocks

# A number whose mark can only start a fraction.
FRACTION = re.compile(rf"(?!{AMBIGUOUS_NUMBER}$)[-+]?\d*([.,])\d+([eE][-+]?\d+)?")
NO_LABEL = re.compile(rf"{AMOUNT}|{PLAIN_NUMBER}|true|false|nan|[-+]?inf(inity)?|", re.IGNORECASE)
TITLE_ADVICE = " If that is a title, pass skip= for the lines above the real header."


def _decimal_marks(cells: list[str]) -> set[str]:
    return {fraction[1] for fraction in map(FRACTION.fullmatch, cells) if fraction}


class TextFile(NamedTuple):
    """A file of text, and how it is written."""

    path: Path
    options: Options


class Table(NamedTuple):
    """What is learnt of a file from its first rows, once for all the passes."""

    text: TextFile
    layout: Layout
    columns: dict[Hashable, Column]


class Csv(Files):
    """Files of delimited text. Each may have a layout of its own."""

    option_names = frozenset(OPTION_NAMES) - {"sheet"}

    def __init__(self, paths: list[Path], options: Options, wanted: Wanted) -> None:
        super().__init__(paths, options, wanted)
        self._tables: dict[Path, Table | None] = {}  # None for a file with nothing in it
        self._label_types: dict[Hashable, LabelType] = {}
        self._first_cells: dict[Hashable, list[str]] = {}
        self._holds_text: dict[Hashable, bool] = {}
        self._first_with_commas: Path | None = None  # as decimal marks
        self._first_ambiguous: Path | None = None  # that has 1.234, and nothing to say what it is

    def as_text(self, path: Path) -> TextFile:
        """The file that holds its rows as text."""
        return TextFile(path, self.options)

    def holds_text(self, name: Hashable) -> bool:
        """By the first rows. One that is mostly numbers is read so, for a clearer error."""
        if name not in self._holds_text:
            cells = {cell.strip() for cell in self._first_cells.get(name, ())}
            labels = sorted(cells.difference(self.options.blanks))
            has_words = not all(NO_LABEL.fullmatch(label) for label in labels)
            self._holds_text[name] = has_words and stray_among_numbers(labels) is None
        return self._holds_text[name]

    def read(self, path: Path) -> Iterator[FrameData]:
        for batch, columns in self._batches(path):
            data = {name: self._converted(name, column, batch) for name, column in columns.items()}
            yield self.frame(path, len(batch.rows), data)

    def _batches(self, path: Path) -> Iterator[tuple[Batch, dict[Hashable, Column]]]:
        """A file's rows as text, and how to read its columns. Each step runs ahead in a thread."""
        if path not in self._tables:
            self._tables[path] = self._find_table(path)
        if (table := self._tables[path]) is None:
            return
        text, layout, columns = table
        options = text.options
        lines = blocks(text.path, options.encoding, layout.skip, options.footer or 0, source=path)
        places = [column.place for column in columns.values()]
        for batch in ahead(batches(ahead(lines), layout, options, places)):
            yield batch if self.wanted.every_row else without_empty_rows(batch), columns

    def _find_table(self, path: Path) -> Table | None:
        text = self.as_text(path)
        layout = find_layout(text.path, path, text.options, self.sought(path))
        if layout is None:
            return None
        header = layout.header
        # A first column with no name is an index, and is left out.
        nameless = [place for place, name in enumerate(header) if name is None and place > 0]
        if self.wanted.names is None and any(layout.cells(nameless)):
            raise DataError(
                f"{path} has columns with no name: its header is {header[:12]}.{TITLE_ADVICE}"
            )
        chosen = self.choose(path, header, TITLE_ADVICE)
        places = list(chosen.values())
        decimal = text.options.implied_decimal or self._find_decimal(path, layout, places)
        for name, place in chosen.items():
            self._first_cells.setdefault(name, layout.cells([place]))
        columns = {
            name: Column(place, decimal, text.options, self.states_of(name) or ())
            for name, place in chosen.items()
        }
        return Table(text, layout, columns)

    def _find_decimal(self, path: Path, layout: Layout, places: list[int]) -> str | None:
        """The mark in the wanted columns, or else in others; None if 1.234 stays ambiguous."""
        cells = layout.cells(places)
        marks = _decimal_marks(cells)
        # In other columns only a comma counts, since 01.2020 is a month.
        if not marks and _decimal_marks(layout.cells(range(len(layout.header)))) == {","}:
            marks = {","}
        if marks == {","}:
            self._first_with_commas = self._first_with_commas or path
        elif not marks and any(re.fullmatch(AMBIGUOUS_NUMBER, cell) for cell in cells):
            self._first_ambiguous = self._first_ambiguous or path
        if self._first_with_commas and self._first_ambiguous:
            raise DataError(
                f"{self._first_with_commas} has decimal commas, so the numbers in "
                f"{self._first_ambiguous} can be read in two ways. Scan them apart, each with "
                "decimal=."
            )
        if marks == {","}:
            return ","
        # Semicolons are the delimiter of countries that write decimal commas.
        return None if not marks and layout.delimiter == ";" else "."

    def _converted(self, name: Hashable, column: Column, batch: Batch) -> Data:
        if self.is_label(name):
            if name not in self._label_types:
                self._label_types = self._find_label_types()
            return column.labels(batch, self._label_types[name], self._refused_blanks(name, column))
        try:
            return column.numbers(batch)
        except DataError as error:
            return Unreadable(len(batch.rows), error)

    def _refused_blanks(self, name: Hashable, column: Column) -> set[str]:
        """The texts for no value that a key must not be, unless the user has listed them."""
        if name not in self.wanted.keys or self.options.missing is not None:
            return set()
        if self.wanted.numbers or self.wanted.events or self.wanted.every_row:
            # A row needs no key if it may have no weight, or nothing in it.
            return column.blanks - {""}
        return column.blanks

    def _find_label_types(self) -> dict[Hashable, LabelType]:
        """Labels are numbers only if they are in every file, which can take a pass to learn."""
        possible: dict[Hashable, set[LabelType]] = {
            name: {"string"} if self.states_of(name) else set(LABEL_TYPES)
            for name in self.names
            if self.is_label(name)
        }
        for batch, columns in chain.from_iterable(map(self._batches, self.paths)):
            unsettled = [name for name in columns if len(possible.get(name, ())) > 1]
            if not unsettled:
                break
            for name in unsettled:
                possible[name] &= columns[name].label_types(batch)
        return {name: min(types, key=LABEL_TYPES.index) for name, types in possible.items()}
