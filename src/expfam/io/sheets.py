"""Excel workbooks. A sheet is copied out as text, and is then read as a CSV is."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

from expfam.errors import DataError, needs
from expfam.io.csv_files import Csv
from expfam.io.csv_layout import HEAD
from expfam.io.files import Wanted
from expfam.io.options import Options
from expfam.io.paths import Scratch

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.worksheet.worksheet import Worksheet


class Workbooks(Csv):
    takes = Csv.takes - {"delimiter", "encoding"} | {"sheet"}

    def __init__(self, paths: list[Path], options: Options, wanted: Wanted) -> None:
        super().__init__(paths, options, wanted)
        self.scratch = Scratch()

    def text_of(self, path: Path) -> tuple[Path, Options]:
        options = self.options
        decimal = options.decimal or ("," if options.thousands == "." else ".")
        copy = self.scratch.new_folder() / path.name
        load = needs("openpyxl", "files").load_workbook
        try:
            with (
                # They are about styles and the like, which are not read.
                warnings.catch_warnings(action="ignore", category=UserWarning),
                path.open("rb") as source,
                closing(load(source, read_only=True, data_only=True)) as book,
                copy.open("w", encoding="utf-8") as file,
            ):
                file.writelines(_lines(_sheet(book, options.sheet, path), decimal))
        except (BadZipFile, KeyError, SyntaxError) as error:
            raise DataError(f"Cannot read {path} as an .xlsx workbook: {error}") from None
        return copy, replace(options, delimiter="\t", decimal=decimal)


def _rows(sheet: Worksheet) -> Iterator[Sequence[object]]:
    sheet.reset_dimensions()  # some programs state them wrongly, which would cut rows off
    for row in sheet.iter_rows(values_only=True):
        filled = [j for j, value in enumerate(row) if value is not None]
        yield row[: filled[-1] + 1] if filled else ()


def _sheet(book: Workbook, chosen: str | int | None, path: Path) -> Worksheet:
    sheets, names = book.worksheets, [sheet.title for sheet in book.worksheets]
    if chosen is None:
        filled = [sheet for sheet in sheets if any(_rows(sheet))] if len(sheets) > 1 else sheets
        if len(filled) <= 1:
            return (filled or sheets)[0]
        raise DataError(f"{path} has the sheets {names}. Say which, by sheet=.")
    if chosen in names:
        return book[chosen]
    if str(chosen).isdecimal() and int(chosen) < len(sheets):
        return sheets[int(chosen)]
    raise DataError(f"{path} has no sheet {chosen!r}, only {names}")


def _lines(sheet: Worksheet, decimal: str) -> Iterator[str]:
    """One for each row, so that an error's line is the row's number."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return repr(value).replace(".", decimal)
        cell = " ".join(str("" if value is None else value).replace("\t", " ").splitlines())
        return '"' + cell.replace('"', '""') + '"' if '"' in cell else cell

    rows = _rows(sheet)
    first = list(islice(rows, HEAD))
    width, empty = max(map(len, first), default=0), 0
    for row in chain(first, rows):
        # Formatting makes rows of its own below the table, so an empty one waits for the next.
        empty += not row
        if row:
            yield from ["\t" * (width - 1) + "\n"] * empty
            yield "\t".join(map(text, row)) + "\t" * (width - len(row)) + "\n"
            empty = 0
