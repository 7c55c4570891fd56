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
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from expfam.errors import DataError, needs
from expfam.io.files import places_of
from expfam.io.text import opened
from expfam.networks.variables import shortened

HEAD = 500  # rows that are looked at
TITLE_ROWS = 30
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
        skip = 0 if self.skip is None else self.skip
        for name, valid, what in (
            ("delimiter", self.delimiter in (None, *map(chr, range(128))), "one character"),
            ("decimal", self.decimal in (None, ".", ","), '"." or ","'),
            ("skip", isinstance(skip, int) and 0 <= skip < 2**62, "a count of lines"),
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


def _has_number(row: list[str]) -> bool:
    return any(map(NUMBER.fullmatch, row))


def _has_names(row: list[str], names: Sequence[Hashable]) -> bool:
    return bool(names) and all(isinstance(name, str) and places_of(name, row) for name in names)


def _first_row(rows: list[list[str]], names: Sequence[Hashable], blanks: list[str]) -> int:
    """The first below any title. A row as wide as the data is a title only on good evidence."""
    width = Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0][0]
    first = next(
        i for i, row in enumerate(rows) if any(row) and (len(row) == width or _has_number(row[:1]))
    )
    for i, row in enumerate(rows[first : first + TITLE_ROWS], first):
        filled, above = sum(map(bool, row)), rows[first:i]
        # The evidence: the names that are wanted, or words over numbers.
        heads = _has_names(row, names) or (
            not names and filled > 1 and not _has_number(row) and not set(row) & set(blanks) - {""}
            and any(map(_has_number, rows[i + 1 : i + 2 if row[0][:1] == "#" else None]))
        )  # fmt: skip
        sparser = all(
            len(title) != width or sum(map(bool, title)) < max(2, filled) or title[0][:1] == "#"
            for title in above
        )
        if heads and sparser and not any(_has_number(title[:1]) for title in above):
            return i
    return first


def _is_header(
    row: list[str], below: list[list[str]], named: bool, titled: bool, blanks: list[str]
) -> bool | None:
    """None where it could be either. `named` says that it has the names that are wanted."""
    numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
    if not numbers:
        recurs = all([cell] in (own[j : j + 1] for own in below) for j, cell in enumerate(row))
        return None if recurs and not named else True
    if any(cell not in numbers and cell not in blanks for cell in row):
        return named or None
    # Whole numbers in rising order may be years, or the column numbers that pandas writes.
    whole = [int(cell) for cell in numbers if cell.isdecimal()]
    rising = len(whole) == len(numbers) > 1 and all(a < b for a, b in pairwise(whole))
    in_turn = numbers == ["0"] or (rising and whole[-1] - whole[0] < len(whole))
    unlike = rising and not any(cell.isdecimal() for own in below for cell in own[not row[0] :])
    if unlike and below and (named or (in_turn and whole[0] == 0)):
        return True
    return None if named or in_turn or (unlike and below) or titled else False


def _layout(path: Path, dialect: Dialect, delimiter: str, names: Sequence[Hashable]) -> Layout:
    head = list(islice(records(path, dialect, delimiter), (dialect.skip or 0) + HEAD))
    skipped = sum(line <= (dialect.skip or 0) for line, _ in head)
    lines, rows = [line for line, _ in head[skipped:]], [row for _, row in head[skipped:]]
    if not any(map(any, rows)):
        raise DataError(f"{path} has no rows")
    at, has_header = next(i for i, row in enumerate(rows) if any(row)), dialect.header
    if dialect.skip is None and has_header is not False:
        at = _first_row(rows, names, dialect.blanks)
    row, below = rows[at], rows[at + 1 :]
    if has_header is None:
        titled = any(map(any, rows[:at]))
        has_header = _is_header(row, below, _has_names(row, names), titled, dialect.blanks)
    if has_header is None:
        raise DataError(
            f"{path}, line {lines[at]}: cannot tell whether {shortened(row)} is the header. "
            'Pass header=True or False, skip= for the lines above it, or decimal="," if numbers '
            "have commas."
        )
    if not has_header:
        return Layout(delimiter, skipped + at, list(range(len(row))), rows[at:])
    return Layout(delimiter, skipped + at + 1, [cell or None for cell in row], below)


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
