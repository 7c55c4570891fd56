"""Which delimiter a text file has, from its first rows."""

from __future__ import annotations

import re
from typing import NamedTuple

from expfam.io.column_names import Names, has_names
from expfam.io.csv_rows import NUMBER, Record, cells_of, records_of, usual_width
from expfam.io.options import SPACES, Options

# Quoted names with spaces between them, above a row that starts with its own quoted name.
AS_R_WRITES = re.compile(r'\s*("[^"\n]*" ?)+\n"[^"\n]*" [^ ]')


class _Merit(NamedTuple):
    """How well a delimiter divides some rows. The first field counts most."""

    n_regular_rows: int  # that have the usual width
    share_of_numbers: float  # among the cells of the last row


def find_delimiter(text: str, options: Options, names: Names) -> str:
    """The one that gives most rows one width, and then the most numbers. A comma loses a tie."""
    if options.delimiter is None and AS_R_WRITES.match(text):
        return SPACES
    merits = {}
    for delimiter in _candidates(text, options):
        records = records_of(text, delimiter)
        divided = [record for record in records if record.width > 1]
        if options.delimiter or 2 * len(divided) >= len(records):
            merits[delimiter] = _merit(divided, delimiter)
    if merits:
        return max(merits, key=lambda delimiter: merits[delimiter])
    if _is_lined_up(text, options, names):
        return SPACES
    # There is one column, so any delimiter will do that does not cut its numbers.
    return ";" if options.decimal == "," else ","


def _candidates(text: str, options: Options) -> list[str]:
    """The delimiters to try, of which the earlier wins a tie."""
    if options.delimiter == " ":
        return [SPACES, " "]
    if options.delimiter is not None:
        return [options.delimiter]
    # A decimal comma can be the delimiter too only if the numbers are quoted.
    may_be_comma = options.decimal != "," or re.search(r'\d,\d+"', text)
    return [mark for mark in ("\t;|," if may_be_comma else "\t;|") if mark in text]


def _merit(divided: list[Record], delimiter: str) -> _Merit:
    if not divided:
        return _Merit(0, 0.0)
    width = usual_width(divided)
    last_row = cells_of(divided[-1:], delimiter)[0]
    n_numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in last_row)
    return _Merit(sum(record.width == width for record in divided), n_numbers / len(last_row))


def _is_lined_up(text: str, options: Options, names: Names) -> bool:
    """Whether spaces divide columns.

    Labels such as "Grade 2" hold spaces too, so it takes several numbers, a fraction or names.
    """
    rows = cells_of(records_of(text, SPACES), SPACES)
    if not rows or len(rows[0]) < 2 or len(rows[-1]) < 2 or options.thousands == " ":
        return False
    if has_names([" ".join(rows[0])], names):
        return False  # the whole first line is the name that is sought
    numbers = [cell for cell in rows[-1] if NUMBER.fullmatch(cell)]
    has_fraction = any("." in number for number in numbers)
    return len(numbers) > 1 or has_fraction or has_names(rows[0], names)
