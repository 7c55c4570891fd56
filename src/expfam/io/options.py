"""The options of `scan` that say how a file is written."""

from __future__ import annotations

import codecs
from dataclasses import dataclass, fields

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
SPACES = r"\s+"  # the delimiter of columns that are lined up by any number of spaces
_DELIMITERS = (SPACES, *(chr(code) for code in range(1, 128) if chr(code) not in '"\r\n'))
_THOUSANDS_MARKS = (",", ".", "'", " ", "_")


def _require(name: str, value: object, is_valid: bool, expected: str) -> None:
    if value is not None and not is_valid:
        raise ValueError(f"{name} must be {expected}, not {value!r}")


def _is_count(value: object) -> bool:
    return isinstance(value, int) and 0 <= value < 2**62


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a file is written. An option that is None is worked out from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    comment: str | None = None
    skip: int | None = None
    footer: int | None = None
    header: bool | None = None
    missing: tuple[str, ...] | None = None
    encoding: str = "utf-8"
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        decimal, thousands, sheet = self.decimal, self.thousands, self.sheet
        one_character = r'one character, such as ";" or "\t"'
        _require("delimiter", self.delimiter, self.delimiter in _DELIMITERS, one_character)
        _require("decimal", decimal, decimal in (".", ","), '"." or ","')
        listed_marks = 'one of "," "." "\'" " " "_"'
        _require("thousands", thousands, thousands in _THOUSANDS_MARKS, listed_marks)
        _require("thousands", thousands, thousands != decimal, "another mark than decimal")
        is_text = isinstance(self.comment, str) and bool(self.comment.strip())
        _require("comment", self.comment, is_text, "some text")
        _require("skip", self.skip, _is_count(self.skip), "a count of lines")
        _require("footer", self.footer, _is_count(self.footer), "a count of lines")
        _require("header", self.header, isinstance(self.header, bool), "True or False")
        _require("sheet", sheet, isinstance(sheet, str | int), "a name, or a number from 0")
        try:
            "a".encode(codecs.lookup(self.encoding).name)
        except (LookupError, TypeError):
            raise ValueError(
                f'encoding must name a text codec, such as "cp1252", not {self.encoding!r}'
            ) from None

    def given(self) -> set[str]:
        """The names of the options that are not at their defaults."""
        return {field.name for field in fields(self) if getattr(self, field.name) != field.default}

    @property
    def blanks(self) -> tuple[str, ...]:
        """The texts that stand for no value."""
        return MISSING if self.missing is None else ("", *self.missing)

    @property
    def implied_decimal(self) -> str | None:
        """The decimal mark, if it is given or follows from the mark between thousands."""
        if self.decimal:
            return self.decimal
        if self.thousands == ".":
            return ","
        return "." if self.thousands == "," else None


OPTION_NAMES = tuple(field.name for field in fields(Options))
