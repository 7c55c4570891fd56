"""Lines of text as rows and cells, which pyarrow alone splits."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from expfam.errors import needs
from expfam.io.options import SPACES

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow.csv import InvalidRow

QUOTED = r'(?<![^\s,;|])"[^"]*"'  # a quote within a cell, as in 5" nail, opens nothing
WORD = re.compile(r'"[^"]*"\S*|\S+')


def separator_of(delimiter: str) -> str:
    return " " if delimiter == SPACES else delimiter


def tidied(text: str, delimiter: str, comment: str | None = None, keep_lines: bool = False) -> str:
    """Without comments, and with one space between columns that are lined up."""
    if comment and comment in text:
        mark = re.escape(comment) + "(?!N/A)"
        whole_line = rf"^[ \t]*{mark}.*" + "\n?" * (not keep_lines)
        line_end = rf"|[ \t]+{mark}.*" * (delimiter == SPACES)
        text = re.sub(f"(?m)({QUOTED})|{whole_line}{line_end}", r"\1", text)
    if delimiter != SPACES:
        return text
    if '"' in text:
        return "\n".join([" ".join(WORD.findall(line)) for line in text.split("\n")])
    return "\n".join([" ".join(line.split()) for line in text.split("\n")])


def split(
    text: str,
    delimiter: str,
    width: int,
    keep_blank: bool = False,
    only: Sequence[int] = (),
    in_order: bool = False,
) -> tuple[pa.Table, list[InvalidRow]]:
    """The rows that have this many cells, with every cell as text; and the other rows.

    The columns are named by their places, and are all there unless `only` picks some.
    """
    csv, others = needs("pyarrow.csv", "files"), []
    names, data = list(map(str, range(width))), (text or "\n" * (not keep_blank)).encode()

    kept = list(map(str, only)) or names

    def set_aside(row: InvalidRow) -> str:
        others.append(row)
        return "skip"

    # Its threads share the text by pieces, and a row must fit in one.
    in_order = in_order or '"' in text or width > 1000
    piece = len(data) + 1 if in_order else max(2**20, len(data) // 4)
    table = csv.read_csv(
        needs("pyarrow", "files").py_buffer(data),
        csv.ReadOptions(column_names=names, use_threads=not in_order, block_size=piece),
        csv.ParseOptions(
            delimiter=separator_of(delimiter),
            ignore_empty_lines=not keep_blank,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(kept, "string"), include_columns=kept, check_utf8=False
        ),
    )
    return table, [row for row in others if row.text.strip()]


class Record(NamedTuple):
    line: int  # the count of lines above it
    text: str
    width: int


def records(text: str, delimiter: str) -> list[Record]:
    """The rows that have something in them, whatever their widths."""
    text, found, line, start = tidied(text, delimiter), [], 0, 0
    separator = separator_of(delimiter)
    too_wide = 2 + max(row.count(separator) for row in text.split("\n"))
    for row in split(text, delimiter, too_wide, only=[0], in_order=True)[1]:
        place = text.index(row.text, start)
        line += text.count("\n", start, place)
        if row.text.strip(f'"{separator} '):
            found.append(Record(line, row.text, row.actual_columns))
        line, start = line + row.text.count("\n"), place + len(row.text)
    return found


def cells_of(rows: list[Record], delimiter: str) -> list[list[str]]:
    by_width = {}
    for width in {row.width for row in rows}:
        text = "\n".join(row.text for row in rows if row.width == width)
        table, _ = split(text, delimiter, width)
        by_width[width] = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return [[cell.strip() for cell in next(by_width[row.width])] for row in rows]
