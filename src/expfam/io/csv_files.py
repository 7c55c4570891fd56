"""CSV, TSV and other text files as one table: their columns, decimal marks and types of label."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from expfam.data.columns import Data
from expfam.data.threads import ahead
from expfam.errors import DataError
from expfam.io.csv_cells import KINDS, Column
from expfam.io.csv_layout import GROUPED, Layout, find_layout
from expfam.io.csv_table import Batch, batches, less_empty_rows
from expfam.io.files import Files, Unreadable, Wanted
from expfam.io.options import Options
from expfam.io.text_blocks import blocks

FRACTION = re.compile(rf"(?!{GROUPED}$)[-+]?\d*([.,])\d+([eE][-+]?\d+)?")  # and not thousands


def _marks(cells: list[str]) -> set[str]:
    return {found[1] for found in map(FRACTION.fullmatch, cells) if found}


class Table(NamedTuple):
    source: Path
    options: Options
    layout: Layout
    columns: dict[Hashable, Column]


class Csv(Files):
    takes = frozenset(vars(Options())) - {"sheet"}

    def __init__(self, paths: list[Path], options: Options, wanted: Wanted) -> None:
        super().__init__(paths, options, wanted)
        self.tables: dict[Path, Table | None] = {}
        self.kinds: dict[Hashable, str] = {}
        self.marks: dict[str, Path] = {}

    def text_of(self, path: Path) -> tuple[Path, Options]:
        """The file that holds its rows as text, and how that is written."""
        return path, self.options

    def _open(self, path: Path) -> Table | None:
        source, options = self.text_of(path)
        if (layout := find_layout(source, path, options, self.sought(path))) is None:
            return None
        header = layout.header
        advice = " If that is a title, pass skip= for the lines above the real header."
        nameless = [j for j, name in enumerate(header) if name is None and j]
        if self.wanted.names is None and any(layout.cells(nameless)):
            raise DataError(
                f"{path} has columns with no name: its header is {header[:12]}.{advice}"
            )
        chosen = self.choose(path, header, advice)
        decimal = self._decimal(path, layout, options, list(chosen.values()))
        columns = {
            n: Column(j, decimal, options, self.states_of(n) or ()) for n, j in chosen.items()
        }
        return Table(source, options, layout, columns)

    def _decimal(self, path: Path, layout: Layout, options: Options, places: list[int]) -> str:
        """What the wanted columns show, or else the others; "" if 1.234 could be read two ways."""
        own = layout.cells(places)
        if options.decimal or options.thousands in (".", ","):
            return options.decimal or ("," if options.thousands == "." else ".")
        # In other columns only a comma counts, since 01.2020 is a month.
        marks = _marks(own)
        if not marks and _marks(layout.cells(range(len(layout.header)))) == {","}:
            marks = {","}
        in_doubt = not marks and any(re.fullmatch(GROUPED, cell) for cell in own)
        self.marks.setdefault("?" if in_doubt else "".join(marks), path)
        if {",", "?"} <= self.marks.keys():
            raise DataError(
                f"{self.marks[',']} has decimal commas, so the numbers in {self.marks['?']} can be "
                "read in two ways. Scan them apart, each with decimal=."
            )
        return max(marks, default="" if layout.delimiter == ";" else ".")

    def _batches(self, path: Path) -> Iterator[tuple[Batch, dict[Hashable, Column]]]:
        if path not in self.tables:
            self.tables[path] = self._open(path)
        if table := self.tables[path]:
            source, options, layout, columns = table
            lines = blocks(source, options.encoding, layout.skip, options.footer or 0)
            named = (own._replace(source=path) for own in ahead(lines))
            places = [column.place for column in columns.values()]
            for batch in ahead(batches(named, layout, options, places)):
                yield batch if self.wanted.every_row else less_empty_rows(batch), columns

    def _find_kinds(self) -> None:
        """Labels are numbers only if they are in every file, which can take a pass to learn."""
        labelled = filter(self.is_label, self.first or ())
        kinds = {name: {"string"} if self.states_of(name) else set(KINDS) for name in labelled}
        for batch, columns in chain.from_iterable(map(self._batches, self.paths)):
            for name in (unsettled := [name for name in columns if len(kinds.get(name, ())) > 1]):
                kinds[name] &= columns[name].label_kinds(batch)
            if not unsettled:
                break
        self.kinds = {name: min(possible, key=KINDS.index) for name, possible in kinds.items()}

    def _converted(self, name: Hashable, column: Column, batch: Batch) -> Data:
        if self.is_label(name):
            if name not in self.kinds:
                self._find_kinds()
            # A row needs no key if it may have no weight, or nothing in it.
            excused = {""} if self.wanted.weights or self.wanted.every_row else set()
            is_key = name in self.wanted.keys and self.options.missing is None
            refused = column.blanks - excused if is_key else set()
            return column.labels(batch, self.kinds[name], refused)
        try:
            return column.numbers(batch)
        except DataError as error:
            return Unreadable(len(batch.rows), error)

    def read(self, path: Path) -> Iterator[Data]:
        for batch, columns in self._batches(path):
            found = {name: self._converted(name, own, batch) for name, own in columns.items()}
            yield self.frame(path, len(batch.rows), found)
