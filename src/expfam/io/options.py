"""The options of `scan` that say how a file is written."""

from __future__ import annotations

import codecs
from dataclasses import dataclass, fields

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
SPACES = r"\s+"  # the delimiter of columns that are lined up by any number of spaces


@dataclass(frozen=True, kw_only=True)
class Options:
    """None is left to be worked out."""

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
        delimiters = {SPACES, *map(chr, range(1, 128))} - set('"\r\n')
        counts = [isinstance(n, int) and 0 <= n < 2**62 for n in (self.skip, self.footer)]
        for name, valid, what in (
            ("delimiter", self.delimiter in tuple(delimiters), "one character"),
            ("decimal", self.decimal in (".", ","), '"." or ","'),
            ("thousands", self.thousands in tuple(",.' _"), 'one of "," "." "\'" " " "_"'),
            ("thousands", self.thousands != self.decimal, "another mark than decimal"),
            ("comment", isinstance(self.comment, str) and self.comment.strip(), "some text"),
            ("skip", counts[0], "a count of lines"),
            ("footer", counts[1], "a count of lines"),
            ("header", isinstance(self.header, bool), "True or False"),
            ("sheet", isinstance(self.sheet, str | int), "a name, or a number from 0"),
        ):
            if getattr(self, name) is not None and not valid:
                raise ValueError(f"{name} must be {what}, not {getattr(self, name)!r}")
        try:
            "a".encode(codecs.lookup(self.encoding).name)
        except (LookupError, TypeError):
            raise ValueError(f"encoding must name a text codec, not {self.encoding!r}") from None

    def given(self) -> set[str]:
        return {own.name for own in fields(self) if getattr(self, own.name) != own.default}

    @property
    def blanks(self) -> tuple[str, ...]:
        """The texts that stand for no value."""
        return MISSING if self.missing is None else ("", *self.missing)
