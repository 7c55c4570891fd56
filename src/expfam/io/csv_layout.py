"""Where the table lies in a text file, from its first rows: the delimiter, a title, the header."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from expfam.errors import DataError
from expfam.io.column_names import Names
from expfam.io.csv_header import TITLE_ROWS, FirstRows
from expfam.io.csv_rows import Row
from expfam.io.options import Options
from expfam.io.text_blocks import BYTE_ORDER_MARK, LONGEST_ROW, decoded

HEAD_LINES = 500  # that are looked at, not counting comments
HEAD_CHARACTERS = 2**19  # after which fewer lines will do


class Layout(NamedTuple):
    """What the top of a text file says about the rest."""

    delimiter: str
    skip: int  # lines above the first row of data
    header: list[Hashable]  # None for a column with no name; numbers where there is no header
    rows: list[Row]  # the first of the data
    double_spaced: bool  # as a file is whose line endings were translated twice

    def cells(self, places: Sequence[int]) -> list[str]:
        """The cells of these columns in the first rows."""
        return [row[place] for row in self.rows for place in places if place < len(row)]


def _head(path: Path, options: Options) -> str:
    """The first lines. Those that are skipped are empty, so that the others keep their numbers."""
    with decoded(path, options.encoding) as file:
        lines = iter(lambda: file.readline(LONGEST_ROW), "")
        text = "".join("\n" for _ in islice(lines, options.skip or 0))
        n_lines = 0
        for line in lines:
            text += line if text else line.removeprefix(BYTE_ORDER_MARK)
            if not line.startswith(options.comment or "#"):
                n_lines += 1
            if n_lines == HEAD_LINES or (n_lines > TITLE_ROWS and len(text) > HEAD_CHARACTERS):
                break
    if text.count("\0") > len(text) / 10:
        raise DataError(f'{path} is no plain text. Pass format=, or encoding="utf-16-le".')
    return text


def find_layout(path: Path, source: Path, options: Options, sought: Names) -> Layout | None:
    """None for a file with nothing in it. Errors name `source`, and `sought` are wanted columns."""
    text = _head(path, options)
    first = FirstRows(text, source, options, sought)
    if not first.rows:
        return None
    start, names = first.header()
    rows = first.rows[start:]
    skip = first.records[start].line if rows else text.count("\n") + 1
    body = text.lstrip("\n")
    double_spaced = body.count("\n") == 2 * body.count("\n\n")
    return Layout(first.delimiter, skip, list(names), rows, double_spaced)
