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
from expfam.io.csv_files import Csv, TextFile
from expfam.io.csv_layout import HEAD_LINES
from expfam.io.files import Wanted
from expfam.io.options import Options
from expfam.io.paths import Scratch

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.worksheet.worksheet import Worksheet


class Workbooks(Csv):
    """Files in Excel's .xlsx format, of which one sheet each is read."""

    option_names = (Csv.option_names - {"delimiter", "encoding"}) | {"sheet"}

    def __init__(self, paths: list[Path], options: Options, wanted: Wanted) -> None:
        super().__init__(paths, options, wanted)
        self._scratch = Scratch()

    def as_text(self, path: Path) -> TextFile:
        options = self.options
        decimal = options.implied_decimal or "."
        copy = self._scratch.new_folder() / path.name
        load = needs("openpyxl", "files").load_workbook
        try:
            with (
                # openpyxl warns about styles and the like, which are not read.
                warnings.catch_warnings(action="ignore", category=UserWarning),
                path.open("rb") as source,
                closing(load(source, read_only=True, data_only=True)) as book,
                copy.open("w", encoding="utf-8") as file,
            ):
                file.writelines(_lines(_chosen_sheet(book, options.sheet, path), decimal))
        except (BadZipFile, KeyError, SyntaxError) as error:
            raise DataError(f"Cannot read {path} as an .xlsx workbook: {error}") from None
        return TextFile(copy, replace(options, delimiter="\t", decimal=decimal))


def _rows(sheet: Worksheet) -> Iterator[Sequence[object]]:
    """The values in each row, up to the last cell that is filled."""
    sheet.reset_dimensions()  # some programs state them wrongly, which would cut rows off
    for row in sheet.iter_rows(values_only=True):
        filled = [place for place, value in enumerate(row) if value is not None]
        yield row[: filled[-1] + 1] if filled else ()


def _chosen_sheet(book: Workbook, chosen: str | int | None, path: Path) -> Worksheet:
    """The sheet of this name or number, or else the only one that holds something."""
    sheets = book.worksheets
    names = [sheet.title for sheet in sheets]
    if chosen is None:
        filled = [sheet for sheet in sheets if any(_rows(sheet))] if len(sheets) > 1 else sheets
        if len(filled) > 1:
            raise DataError(f"{path} has the sheets {names}. Say which, by sheet=.")
        return filled[0] if filled else sheets[0]
    if chosen in names:
        return book[chosen]
    if str(chosen).isdecimal() and int(chosen) < len(sheets):
        return sheets[int(chosen)]
    raise DataError(f"{path} has no sheet {chosen!r}, only {names}")


def _cell_text(value: object, decimal: str) -> str:
    """A value as a cell between tabs, on one line."""
    if value is None:
        return ""
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    text = " ".join(str(value).replace("\t", " ").splitlines())
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


def _lines(sheet: Worksheet, decimal: str) -> Iterator[str]:
    """A line for each row, so that an error's line is the row's number."""
    rows = _rows(sheet)
    first_rows = list(islice(rows, HEAD_LINES))
    width = max(map(len, first_rows), default=0)
    empty_line = "\t" * (width - 1) + "\n"
    # Formatting makes rows of its own below the table, so empty rows wait for one that is filled.
    n_waiting = 0
    for row in chain(first_rows, rows):
        if not row:
            n_waiting += 1
            continue
        yield from [empty_line] * n_waiting
        n_waiting = 0
        padding = "\t" * (width - len(row))
        yield "\t".join([_cell_text(value, decimal) for value in row]) + padding + "\n"
