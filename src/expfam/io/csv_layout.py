"""Where the table lies in a text file, from its first rows: the delimiter, a title, the header."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import islice, pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from expfam.errors import DataError
from expfam.graphs.variables import shortened
from expfam.io.csv_rows import Record, cells_of, records
from expfam.io.files import places_of
from expfam.io.options import SPACES, Options
from expfam.io.text_blocks import LONGEST_ROW, decoded

HEAD = 500  # lines that are looked at, with comments on top
TITLE_ROWS = 30
NUMBER = re.compile(r"[-+]?((\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|inf)", re.ASCII | re.IGNORECASE)
GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # a fraction, or thousands
Names = Sequence[Hashable]


class Layout(NamedTuple):
    delimiter: str
    skip: int  # lines above the first row of data
    header: list[Hashable]  # None for a column with no name; numbers where there is no header
    rows: list[list[str]]  # the first of the data
    double_spaced: bool  # as a file is whose line endings were translated twice

    def cells(self, places: Sequence[int]) -> list[str]:
        return [row[j] for row in self.rows for j in places if j < len(row)]


def _has_number(row: list[str]) -> bool:
    return any(map(NUMBER.fullmatch, row))


def _has_names(row: list[str], names: Names) -> bool:
    return bool(names) and all(isinstance(name, str) and places_of(name, row) for name in names)


def _usual_width(rows: list[Record]) -> tuple[int, int]:
    """And how many rows have it."""
    return Counter(row.width for row in reversed(rows)).most_common(1)[0] if rows else (1, 0)


def _delimiter(text: str, options: Options, names: Names) -> str:
    """The one that gives most rows one width, and then the most numbers. A comma loses a tie."""
    marks = [mark for mark in "\t;|," if mark in text]
    if options.decimal == "," and not re.search(r'\d,\d+"', text):
        marks = [mark for mark in marks if mark != ","]  # unless the numbers are quoted
    if options.delimiter is not None:
        marks = [SPACES, " "] if options.delimiter == " " else [options.delimiter]
    elif re.match(r'\s*("[^"\n]*" ?)+\n"[^"\n]*" [^ ]', text):
        return SPACES  # as R writes
    merits = {}
    for mark in marks:
        rows = records(text, mark)
        divided = [row for row in rows if row.width > 1]
        if options.delimiter or 2 * len(divided) >= len(rows):
            last = [cell for row in cells_of(divided[-1:], mark) for cell in row] or [""]
            numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in last) / len(last)
            merits[mark] = _usual_width(divided)[1], numbers
    if merits:
        return max(merits, key=merits.__getitem__)
    # Labels such as "Grade 2" hold spaces too, so it takes several numbers, fractions or names.
    words = cells_of(records(text, SPACES), SPACES)
    if words and len(words[0]) > 1 and len(words[-1]) > 1 and options.thousands != " ":
        numbers_seen = " ".join(filter(NUMBER.fullmatch, words[-1]))
        is_table = re.search("[ .]", numbers_seen) or _has_names(words[0], names)
        if is_table and not _has_names([" ".join(words[0])], names):
            return SPACES
    return ";" if options.decimal == "," else ","


def _first_row(rows: list[list[str]], width: int, names: Names, blanks: Sequence[str]) -> int:
    """The first below any title. A row as wide as the data is a title only on good evidence."""
    first = next(i for i, row in enumerate(rows) if len(row) == width or _has_number(row[:1]))
    for i, row in enumerate(rows[first : first + TITLE_ROWS], first):
        filled, above = sum(map(bool, row)), rows[first:i]
        words = filled > 1 and not _has_number(row) and not set(row) & set(blanks) - {""}
        heads = _has_names(row, names) if names else words and any(map(_has_number, rows[i + 1 :]))
        sparser = all(len(own) != width or sum(map(bool, own)) < max(2, filled) for own in above)
        if heads and sparser and not any(_has_number(own[:1]) for own in above):
            return i
    return first


def _is_header(
    row: list[str], below: list[list[str]], named: bool, titled: bool, blanks: Sequence[str]
) -> bool | None:
    """None where it could be either. `named` says that it has the names that are wanted."""
    numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
    if not numbers:
        recurs = all([cell] in (own[j : j + 1] for own in below) for j, cell in enumerate(row))
        return None if recurs and not named else True
    if any(cell not in numbers and cell not in blanks for cell in row):
        return named or None
    if not row[0] and below and all(own[0] == str(i) for i, own in enumerate(below)):
        return True  # pandas wrote its index beside the data
    # Whole numbers in order may be years or wavelengths, or the column numbers that pandas writes.
    whole = [int(cell) for cell in numbers if cell.isdecimal()]
    steps = {(a < b) - (a > b) for a, b in pairwise(whole)}
    ordered = len(whole) == len(numbers) and steps in ({1}, {-1})
    in_turn = numbers == ["0"] or (steps == {1} and ordered and whole[-1] - whole[0] < len(whole))
    alike = r"(1[89]|20)\d\d" if ordered and all(1800 <= n < 2100 for n in whole) else r"\d+"
    cells = [cell for own in below for cell in own[not row[0] :]]
    unlike = ordered and 4 * sum(bool(re.fullmatch(alike, cell)) for cell in cells) < len(cells)
    if unlike and (named or (in_turn and whole[0] == 0)):
        return True
    return None if named or in_turn or unlike or titled or not row[0] else False


def _head(path: Path, options: Options) -> str:
    """With empty lines for those that are skipped, so that the others keep their numbers."""
    with decoded(path, options.encoding) as file:
        lines = iter(lambda: file.readline(LONGEST_ROW), "")
        text, counted = "\n" * sum(1 for _ in islice(lines, options.skip or 0)), 0
        for line in lines:
            text += line if text else line.removeprefix("\ufeff")
            counted += not line.startswith(options.comment or "#")
            if counted == HEAD or (counted > TITLE_ROWS and len(text) > 2**19):
                break
    if text.count("\0") > len(text) / 10:
        raise DataError(f'{path} is no plain text. Pass format=, or encoding="utf-16-le".')
    return text


class _FirstRows:
    """Each way of finding the header gives the place of the first row of data, and the names."""

    def __init__(self, text: str, source: Path, options: Options, names: Names) -> None:
        self.source, self.options, self.names = source, options, names
        self.mark = options.comment or "#"
        remark = "[ \t]*" + re.escape(self.mark) + ("(?!N/A)" if options.comment else "([ #]|$)")
        self.delimiter = _delimiter(re.sub(f"(?m)^{remark}.*\n?", "", text), options, names)
        every = records(text, self.delimiter)
        others = [row for row in every if not re.match(remark, row.text)]
        width = _usual_width(others)[0]

        def is_remark(row: Record) -> bool:
            """With no comment=, a row such as "# 2 pencil,1" is data."""
            cells = cells_of([row], self.delimiter)[0] if row.width == width else []
            is_data = self.delimiter != SPACES and _has_number(cells[1:])
            return bool(re.match(remark, row.text) and (options.comment or not is_data))

        self.remarks = list(takewhile(is_remark, every))
        self.records = others if options.comment else every[len(self.remarks) :]
        self.rows = cells_of(self.records, self.delimiter)

    def header(self) -> tuple[int, Names]:
        rows, width, at = self.rows, _usual_width(self.records)[0], 0
        if self.options.header is False:
            return 0, range(len(rows[0]))
        if self.options.skip is None:
            at = _first_row(rows, width, self.names, self.options.blanks)
        elif len(rows) > 1 and len(rows[0]) + 1 == width:
            at = 1
        named = _has_names(rows[at], self.names)
        if at and (not named or _has_names(rows[at - 1], self.names)):
            return self._one_short(at) or self._own_row(at, named)
        return (None if named else self._in_remark()) or self._own_row(at, named)

    def _doubt(self, at: int, message: str) -> DataError:
        return DataError(f"{self.source}, line {self.records[at].line + 1}: {message}")

    def _own_row(self, at: int, named: bool) -> tuple[int, Names]:
        row, below, blanks = self.rows[at], self.rows[at + 1 :], self.options.blanks
        quoted = ['"' in own.text for own in self.records[at : at + 2]] == [True, False]
        named = named or (quoted and all(map(NUMBER.fullmatch, filter(None, row))))
        is_header = self.options.header or _is_header(row, below, named, at > 0, blanks)
        if is_header is None:
            advice = 'Pass header=True or False, skip= for the lines above it, or decimal="," if'
            doubt = f"cannot tell whether {shortened(row)} is the header."
            raise self._doubt(at, f"{doubt} {advice} numbers have commas.")
        return (at + 1, [cell or None for cell in row]) if is_header else (at, range(len(row)))

    def _one_short(self, at: int) -> tuple[int, Names] | None:
        """R leaves the row names out of the header, and some programs end rows in a delimiter."""
        above, data = self.rows[at - 1], self.rows[at:]
        quoted = all(own.text[0] == '"' for own in self.records[at - 1 : at + 1])
        is_short = len(above) + 1 == len(data[0]) and all(above)
        looks_so = not _has_number(above) and (quoted or _has_number(data[0]))
        if not (is_short and (looks_so or _has_names(above, self.names))):
            return None
        if not any(row[-1] for row in data):
            return at, [*above, None]
        counting = all(row[0] == str(i) for i, row in enumerate(data, 1))
        if self.options.header or quoted or (counting and self.delimiter != ","):
            return at, [None, *above]
        raise self._doubt(
            at,
            f"the rows have one cell more than {shortened(above)}. If each starts with a name of "
            f"its own, as in R, so that {above[0]!r} is {data[0][1]!r} here, pass header=True. If "
            'their commas are in numbers, pass decimal=",". '
            f"Or number the columns, by header=False and skip={self.records[at].line}.",
        )

    def _in_remark(self) -> tuple[int, Names] | None:
        """numpy.savetxt writes its header as a comment."""
        above = self.remarks[-1].text.lstrip().removeprefix(self.mark) if self.remarks else ""
        found = records(above, self.delimiter)
        row, names = self.rows[0], cells_of(found, self.delimiter)
        if not names or len(names[0]) != len(row):
            return None
        if _has_number(row) or _has_names(names[0], self.names):
            return 0, names[0]
        if self.options.comment or self.options.header or any(map(_has_number, self.rows)):
            return None
        doubt = f"cannot tell whether {shortened(row)} or the line above is the header."
        raise self._doubt(0, f"{doubt} Pass comment=, or name the columns to read.")


def find_layout(path: Path, source: Path, options: Options, names: Names) -> Layout | None:
    """None for a file with nothing in it. Errors name `source`, and `names` are wanted columns."""
    text = _head(path, options)
    if not (first := _FirstRows(text, source, options, names)).rows:
        return None
    start, header = first.header()
    skip = first.records[start].line if start < len(first.rows) else text.count("\n") + 1
    double_spaced = text.lstrip("\n").count("\n") == 2 * text.lstrip("\n").count("\n\n")
    return Layout(first.delimiter, skip, list(header), first.rows[start:], double_spaced)
