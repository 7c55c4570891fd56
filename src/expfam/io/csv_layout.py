"""Where the table lies in a text file. DuckDB proposes delimiters, and the first rows check them.

Nothing else that its sniffer says is used: it skips rows and picks types in ways that lose data.
"""

from __future__ import annotations

import csv
import glob
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from expfam.errors import DataError, needs
from expfam.io.files import places_of
from expfam.io.text import opened
from expfam.networks.variables import shortened

HEAD = 500  # rows that are looked at
MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
ENCODINGS = {"utf-8": "utf-8-sig", "utf-16": "utf-16", "latin-1": "latin-1"}
NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|inf)", re.ASCII | re.IGNORECASE)
# Each way of sniffing is misled by something: a title, a footer or a decimal comma.
SNIFFS = ("", ", ignore_errors = true", ", ignore_errors = true, null_padding = true")


@dataclass(frozen=True)
class Dialect:
    """What the user said. None is left to be worked out."""

    delimiter: str | None
    decimal: str | None
    skip: int | None
    header: bool | None
    missing: Sequence[str] | None
    encoding: str

    def __post_init__(self) -> None:
        for name, valid, what in (
            (
                "delimiter",
                self.delimiter is None or len(self.delimiter.encode()) == 1,
                "one character",
            ),
            ("decimal", self.decimal in (None, ".", ","), '"." or ","'),
            (
                "skip",
                self.skip is None or (isinstance(self.skip, int) and self.skip >= 0),
                "a count of lines",
            ),
            ("encoding", self.encoding in ENCODINGS, f"one of {list(ENCODINGS)}"),
        ):
            if not valid:
                raise ValueError(f"{name} must be {what}, not {getattr(self, name)!r}")

    @property
    def blanks(self) -> list[str]:
        return list(MISSING if self.missing is None else ("", *map(str, self.missing)))


class Layout(NamedTuple):
    delimiter: str
    skip: int  # rows before the first row of data
    header: list[Hashable]  # None for a column with no name
    rows: list[list[str]]  # the first of the data

    def column(self, place: int) -> list[str]:
        return [row[place] for row in self.rows if place < len(row)]


def records(path: Path, dialect: Dialect, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line: for the first rows, and to say where a fault lies."""
    advice = f" Save it as UTF-8, or pass encoding= one of {list(ENCODINGS)}."
    with opened(path, ENCODINGS[dialect.encoding], advice) as file, suppress(csv.Error):
        reader = csv.reader(file, delimiter=delimiter)
        yield from ((reader.line_num, [cell.strip() for cell in row]) for row in reader)


def connect() -> Any:
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = needs("duckdb", "files").connect(config={**offline, "threads": 1})
    connection.execute("SET enable_progress_bar = false")
    return connection


def source(path: Path, dialect: Dialect) -> list[Any]:
    """The values for SOURCE."""
    return [
        glob.escape(str(path)),
        dialect.encoding,
        "gzip" if path.suffix.lower() == ".gz" else "none",
    ]


SOURCE = "?, encoding = ?, compression = ?, comment = ''"


def _sniffed(path: Path, dialect: Dialect) -> list[str]:
    found = []
    with connect() as connection:
        for options in SNIFFS:
            query = (
                f"SELECT Delimiter FROM sniff_csv({SOURCE}, all_varchar = true, sample_size = "
                f"{HEAD}{options})"
            )
            with suppress(needs("duckdb", "files").Error):
                found += connection.execute(query, source(path, dialect)).fetchone()
    # A comma is the last choice, since text and numbers hold commas too.
    return [*dict.fromkeys(each for each in found if each != ","), ","]


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_title(row: list[str], width: int) -> bool:
    if not any(row) or any(NUMBER.fullmatch(cell) for cell in row[:1]):
        return not any(row)
    return (width > 1 and bool(row[0]) and (_filled(row) == 1 or row[0].startswith("#"))) or len(
        row
    ) > width == 1


def _header_row(rows: list[list[str]], width: int, names: Sequence[Hashable]) -> int:
    """The first row that is no title; or a later and fuller one, which has the names wanted."""
    first = next((i for i, row in enumerate(rows) if not _is_title(row, width)), 0)
    for i, row in enumerate(rows[:30] if names else ()):
        if all(isinstance(name, str) and places_of(name, row) for name in names):
            above = rows[first:i]
            fuller = all(
                len(each) != len(row) or _filled(each) < max(2, _filled(row)) for each in above
            )
            return (
                i
                if fuller and not any(NUMBER.fullmatch(each[0]) for each in above if each)
                else first
            )
    return first


def _layout(path: Path, dialect: Dialect, delimiter: str, names: Sequence[Hashable]) -> Layout:
    head = list(islice(records(path, dialect, delimiter), (dialect.skip or 0) + HEAD))
    skipped = sum(line <= (dialect.skip or 0) for line, _ in head)
    lines, rows = [line for line, _ in head[skipped:]], [row for _, row in head[skipped:]]
    if not any(map(any, rows)):
        raise DataError(f"{path} has no rows")
    width = Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0][0]
    at = next(i for i, row in enumerate(rows) if any(row))
    at = at if dialect.skip is not None else _header_row(rows, width, names)
    row, has_header = rows[at], dialect.header
    numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
    named = bool(names) and all(isinstance(name, str) and places_of(name, row) for name in names)
    if has_header is None and numbers and not named:
        counting = all(cell.isdecimal() for cell in numbers) and [
            int(c) - int(numbers[0]) for c in numbers
        ] == list(range(len(numbers)))
        like_names = counting and (len(numbers) > 1 or numbers == ["0"])
        plain = all(cell in numbers or cell in dialect.blanks for cell in row)
        has_header = numbers[0] == "0" and len(numbers) > 2 and like_names
        if not has_header and (like_names or not plain or any(map(any, rows[:at]))):
            raise DataError(
                f"{path}, line {lines[at]}: cannot tell whether {shortened(row)} is the header. "
                "Pass "
                "header=True or False, skip= for the lines above it, "
                'or decimal="," if numbers have commas.'
            )
    if has_header is False:
        return Layout(delimiter, skipped + at, list(range(width)), rows[at:])
    return Layout(delimiter, skipped + at + 1, [cell or None for cell in row], rows[at + 1 :])


def find_layout(
    path: Path, dialect: Dialect, names: Sequence[Hashable], like: Layout | None
) -> Layout:
    """`like` is that of an earlier file, which saves sniffing if this one has its header."""
    if dialect.delimiter is not None:
        return _layout(path, dialect, dialect.delimiter, names)
    with suppress(DataError):
        if (
            like
            and len(like.header) > 1
            and (found := _layout(path, dialect, like.delimiter, names)).header == like.header
        ):
            return found
    *others, last = _sniffed(path, dialect)
    for delimiter in others:
        rows = [row for _, row in islice(records(path, dialect, delimiter), HEAD) if any(row)]
        if 2 * sum(len(row) > 1 for row in rows) > len(rows):
            return _layout(path, dialect, delimiter, names)
    if dialect.decimal == ",":
        # Where a comma is the decimal mark, it divides cells only if those are quoted.
        with opened(path, ENCODINGS[dialect.encoding]) as file:
            last = last if re.search(r'\d,\d+"', file.read(2**16)) else ";"
    return _layout(path, dialect, last, names)
