"""Lines of text as rows and cells, which pyarrow alone splits."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from expfam.errors import needs
from expfam.io.options import SPACES

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow.csv import InvalidRow

Row: TypeAlias = list[str]  # its cells, without their quotes or outer spaces

QUOTED = r'(?<![^\s,;|])"[^"]*"'  # a quote within a cell, as in 5" nail, opens nothing
WORD = re.compile(r'"[^"]*"\S*|\S+')
# A number with any marks in it, and one whose mark may start a fraction or divide thousands.
NUMBER = re.compile(r"[-+]?((\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|inf)", re.ASCII | re.IGNORECASE)
AMBIGUOUS_NUMBER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


def has_number(cells: Sequence[str]) -> bool:
    """Whether any of these cells looks like a number."""
    return any(map(NUMBER.fullmatch, cells))


def separator_of(delimiter: str) -> str:
    """The character between the cells of tidied text."""
    return " " if delimiter == SPACES else delimiter


def tidied(text: str, delimiter: str, comment: str | None = None, keep_lines: bool = False) -> str:
    """Without comments, and with one space between columns that are lined up.

    With `keep_lines`, a comment leaves an empty line, so that the others keep their numbers.
    """
    if comment and comment in text:
        mark = re.escape(comment) + "(?!N/A)"  # #N/A is a missing value in Excel
        comments = rf"^[ \t]*{mark}.*"
        if not keep_lines:
            comments += "\n?"
        if delimiter == SPACES:
            comments += rf"|[ \t]+{mark}.*"  # at the end of a row too
        text = re.sub(f"(?m)({QUOTED})|{comments}", r"\1", text)
    if delimiter != SPACES:
        return text
    if '"' in text:
        return "\n".join([" ".join(WORD.findall(line)) for line in text.split("\n")])
    return "\n".join([" ".join(line.split()) for line in text.split("\n")])


class Split(NamedTuple):
    """Text that was split into rows of one width."""

    table: pa.Table  # every cell as text, in columns that are named by their places
    misfits: list[InvalidRow]  # the rows of other widths


def split(
    text: str,
    delimiter: str,
    width: int,
    keep_blank: bool = False,
    only: Sequence[int] = (),
    in_order: bool = False,
) -> Split:
    """The rows that have `width` cells, and the others.

    All the columns are kept unless `only` picks some. `in_order` keeps the misfits in order.
    """
    csv = needs("pyarrow.csv", "files")
    if not text and not keep_blank:
        text = "\n"  # pyarrow refuses an empty file
    data = text.encode()
    names = list(map(str, range(width)))
    kept = list(map(str, only)) or names
    misfits: list[InvalidRow] = []

    def set_aside(row: InvalidRow) -> str:
        misfits.append(row)
        return "skip"

    # pyarrow's threads share the text by pieces, and a row must fit in one.
    in_one_piece = in_order or '"' in text or width > 1000
    piece_size = len(data) + 1 if in_one_piece else max(2**20, len(data) // 4)
    table = csv.read_csv(
        needs("pyarrow", "files").py_buffer(data),
        csv.ReadOptions(column_names=names, use_threads=not in_one_piece, block_size=piece_size),
        csv.ParseOptions(
            delimiter=separator_of(delimiter),
            ignore_empty_lines=not keep_blank,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(kept, "string"), include_columns=kept, check_utf8=False
        ),
    )
    return Split(table, [row for row in misfits if row.text.strip()])


class Record(NamedTuple):
    """A row as it is written, which may take several lines."""

    line: int  # the count of lines above it
    text: str
    width: int


def records_of(text: str, delimiter: str) -> list[Record]:
    """The rows that have something in them, whatever their widths."""
    text = tidied(text, delimiter)
    separator = separator_of(delimiter)
    # pyarrow gives the text and the width only of a misfit, so ask for a width that no row has.
    too_wide = 2 + max(row.count(separator) for row in text.split("\n"))
    records = []
    line, end = 0, 0
    for row in split(text, delimiter, too_wide, only=[0], in_order=True).misfits:
        start = text.index(row.text, end)
        line += text.count("\n", end, start)
        if row.text.strip(f'"{separator} '):
            records.append(Record(line, row.text, row.actual_columns))
        line += row.text.count("\n")
        end = start + len(row.text)
    return records


def cells_of(records: list[Record], delimiter: str) -> list[Row]:
    """Each record's cells. Those of one width are split together."""
    rows_by_width = {}
    for width in {record.width for record in records}:
        text = "\n".join(record.text for record in records if record.width == width)
        columns = [column.to_pylist() for column in split(text, delimiter, width).table.columns]
        rows_by_width[width] = zip(*columns, strict=True)
    return [[cell.strip() for cell in next(rows_by_width[record.width])] for record in records]


def usual_width(records: list[Record]) -> int:
    """The commonest number of cells. In a tie the later rows win, since titles come first."""
    if not records:
        return 1
    return Counter(record.width for record in reversed(records)).most_common(1)[0][0]
