"""Which of a text file's first rows is the header. Where that is in doubt, the user is asked."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from expfam.data.labels import shortened
from expfam.errors import DataError
from expfam.io.column_names import Names, has_names
from expfam.io.csv_delimiter import find_delimiter
from expfam.io.csv_rows import NUMBER, Record, Row, cells_of, has_number, records_of, usual_width
from expfam.io.options import SPACES, Options

TITLE_ROWS = 30  # the most that a title is taken to have


class Header(NamedTuple):
    data_start: int  # the place of the first row of data, among `FirstRows.rows`
    names: Names  # None for a column with no name; numbers where the file has no header


class FirstRows:
    """The top of a text file, split into rows and cells. `sought` are the names that are wanted."""

    def __init__(self, text: str, source: Path, options: Options, sought: Names) -> None:
        self.source = source
        self.options = options
        self.sought = sought
        self.comment_mark = options.comment or "#"
        # With no comment=, a name such as "#id" starts no comment.
        after_mark = "(?!N/A)" if options.comment else "([ #]|$)"
        self.comment_start = "[ \t]*" + re.escape(self.comment_mark) + after_mark

        uncommented_text = re.sub(f"(?m)^{self.comment_start}.*\n?", "", text)
        self.delimiter = find_delimiter(uncommented_text, options, sought)
        records = records_of(text, self.delimiter)
        uncommented = [row for row in records if not re.match(self.comment_start, row.text)]
        width = usual_width(uncommented)
        self.top_comments = list(takewhile(lambda row: self._is_comment(row, width), records))
        self.records = uncommented if options.comment else records[len(self.top_comments) :]
        self.rows = cells_of(self.records, self.delimiter)

    def _is_comment(self, record: Record, width: int) -> bool:
        """With no comment=, a row such as "# 2 pencil,1" is data."""
        if not re.match(self.comment_start, record.text):
            return False
        if self.options.comment or self.delimiter == SPACES or record.width != width:
            return True
        return not has_number(cells_of([record], self.delimiter)[0][1:])

    def header(self) -> Header:
        """The names of the columns, and where the data start."""
        rows, width = self.rows, usual_width(self.records)
        if self.options.header is False:
            return Header(0, range(len(rows[0])))
        if self.options.skip is None:
            at = self._below_title(width)
        else:
            first_is_one_short = len(rows) > 1 and len(rows[0]) + 1 == width
            at = 1 if first_is_one_short else 0
        has_sought = has_names(rows[at], self.sought)
        header = None
        if at and (not has_sought or has_names(rows[at - 1], self.sought)):
            header = self._in_short_row_above(at)
        elif not has_sought:
            header = self._in_comment()
        return header or self._in_row(at, has_sought)

    def _below_title(self, width: int) -> int:
        """The first row below any title. A full-width row is a title only on good evidence."""
        rows = self.rows
        first = next(i for i, row in enumerate(rows) if len(row) == width or has_number(row[:1]))
        for at in range(first, min(first + TITLE_ROWS, len(rows))):
            if self._looks_like_names(at) and _may_be_title(rows[first:at], rows[at], width):
                return at
        return first

    def _looks_like_names(self, at: int) -> bool:
        """Whether a row has the names that are sought, or else is words with numbers below."""
        row = self.rows[at]
        if self.sought:
            return has_names(row, self.sought)
        has_missing_value = any(cell in self.options.blanks for cell in row if cell)
        is_words = _n_filled(row) > 1 and not has_number(row) and not has_missing_value
        return is_words and any(map(has_number, self.rows[at + 1 :]))

    def _error(self, at: int, message: str) -> DataError:
        return DataError(f"{self.source}, line {self.records[at].line + 1}: {message}")

    def _in_row(self, at: int, has_sought: bool) -> Header:
        """The row is either the header, or the first of data that have none."""
        row, below = self.rows[at], self.rows[at + 1 :]
        # Numbers in quotes, above a row with none, were written as names.
        is_quoted_alone = ['"' in own.text for own in self.records[at : at + 2]] == [True, False]
        is_quoted_numbers = is_quoted_alone and all(NUMBER.fullmatch(cell) for cell in row if cell)
        is_header = self.options.header or _is_header(
            row, below, self.options.blanks, named=has_sought or is_quoted_numbers, titled=at > 0
        )
        if is_header is None:
            raise self._error(
                at,
                f"cannot tell whether {shortened(row)} is the header. Pass header=True or False, "
                'skip= for the lines above it, or decimal="," if numbers have commas.',
            )
        if is_header:
            return Header(at + 1, [cell or None for cell in row])
        return Header(at, range(len(row)))

    def _in_short_row_above(self, at: int) -> Header | None:
        """R leaves the row names out of the header, and some programs end rows in a delimiter."""
        above, data = self.rows[at - 1], self.rows[at:]
        if len(above) + 1 != len(data[0]) or not all(above):
            return None
        both_quoted = all(record.text[0] == '"' for record in self.records[at - 1 : at + 1])
        looks_like_names = not has_number(above) and (both_quoted or has_number(data[0]))
        if not (looks_like_names or has_names(above, self.sought)):
            return None
        if not any(row[-1] for row in data):
            return Header(at, [*above, None])
        rows_are_numbered = all(row[0] == str(number) for number, row in enumerate(data, 1))
        if self.options.header or both_quoted or (rows_are_numbered and self.delimiter != ","):
            return Header(at, [None, *above])
        raise self._error(
            at,
            f"the rows have one cell more than {shortened(above)}. If each starts with a name of "
            f"its own, as in R, so that {above[0]!r} is {data[0][1]!r} here, pass header=True. If "
            'their commas are in numbers, pass decimal=",". '
            f"Or number the columns, by header=False and skip={self.records[at].line}.",
        )

    def _in_comment(self) -> Header | None:
        """numpy.savetxt writes its header as a comment."""
        if not self.top_comments:
            return None
        comment = self.top_comments[-1].text.lstrip().removeprefix(self.comment_mark)
        comment_rows = cells_of(records_of(comment, self.delimiter), self.delimiter)
        row = self.rows[0]
        if not comment_rows or len(comment_rows[0]) != len(row):
            return None
        if has_number(row) or has_names(comment_rows[0], self.sought):
            return Header(0, comment_rows[0])
        if self.options.comment or self.options.header or any(map(has_number, self.rows)):
            return None
        raise self._error(
            0,
            f"cannot tell whether {shortened(row)} or the line above is the header. "
            "Pass comment=, or name the columns to read.",
        )


def _n_filled(row: Row) -> int:
    return sum(map(bool, row))


def _may_be_title(rows: list[Row], header: Row, width: int) -> bool:
    """Whether none of these rows starts with a number, or is as full as the header below them."""
    full = max(2, _n_filled(header))
    return not any(
        has_number(row[:1]) or (len(row) == width and _n_filled(row) >= full) for row in rows
    )


def _is_header(
    row: Row, below: list[Row], blanks: Sequence[str], named: bool, titled: bool
) -> bool | None:
    """Whether a row holds names and not data; None where it could be either.

    `named` says that there is other evidence of names in it, and `titled` that a title is above it.
    """
    numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
    if not numbers:
        return True if named or not _recurs(row, below) else None
    if any(cell not in numbers and cell not in blanks for cell in row):
        return True if named else None  # both words and numbers
    if not row[0] and below and all(own[0] == str(index) for index, own in enumerate(below)):
        return True  # pandas wrote its index beside the data
    return _are_numbers_names(numbers, below, not row[0], named, titled)


def _recurs(row: Row, below: list[Row]) -> bool:
    """Whether each cell comes again in its column, as labels do and names do not."""
    return all(
        any(place < len(other) and other[place] == cell for other in below)
        for place, cell in enumerate(row)
    )


def _are_numbers_names(
    numbers: list[str], below: list[Row], has_empty_corner: bool, named: bool, titled: bool
) -> bool | None:
    """As `_is_header`, for a row of nothing but numbers.

    Whole numbers in order may be years or wavelengths, or the column numbers that pandas writes.
    """
    whole = [int(cell) for cell in numbers if cell.isdecimal()]
    steps = [after - before for before, after in pairwise(whole)]
    is_monotonic = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    are_ordered = len(whole) == len(numbers) > 1 and is_monotonic
    are_consecutive = numbers == ["0"] or (are_ordered and all(step == 1 for step in steps))

    are_years = all(1800 <= number < 2100 for number in whole)
    same_kind = re.compile(r"(1[89]|20)\d\d" if are_years else r"\d+")
    # Below an empty corner are the names of the rows.
    cells = [cell for row in below for cell in (row[1:] if has_empty_corner else row)]
    n_same_kind = sum(bool(same_kind.fullmatch(cell)) for cell in cells) if are_ordered else 0
    are_unlike_data = are_ordered and 4 * n_same_kind < len(cells)

    if are_unlike_data and (named or (are_consecutive and whole[0] == 0)):
        return True
    if named or are_consecutive or are_unlike_data or titled or has_empty_corner:
        return None
    return False
