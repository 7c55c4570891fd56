"""A file of lines, of any size, in blocks."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from expfam.errors import DataError, needs
from expfam.io.paths import compression_of

BLOCK = 2**22  # characters
LONGEST_ROW = 2**24  # characters
TAIL = 200  # lines that wait for the last block, so that a footer can be judged against them
BLANK = " \t\n,;|"  # what an empty row is made of
BYTE_ORDER_MARK = "\ufeff"


class Lines(NamedTuple):
    """A block of whole lines."""

    source: Path  # as errors name it
    text: str
    first_line: Callable[[], int]  # its number, which is counted only if an error needs it
    is_last: bool = False
    n_dropped: int = 0  # lines after these, which footer= left out

    def after(self, earlier: Lines) -> Lines:
        """One block of the earlier lines and then these."""
        return self._replace(text=earlier.text + self.text, first_line=earlier.first_line)


@contextmanager
def decoded(path: Path, encoding: str) -> Iterator[TextIO]:
    """Open a file of text, which may be compressed. Every line ending is read as a line feed."""
    try:
        stream = needs("pyarrow", "files").input_stream(str(path), compression_of(path))
        with io.TextIOWrapper(stream, encoding) as file:
            yield file
    except UnicodeError as error:
        reason = error.reason if isinstance(error, UnicodeDecodeError) else error
        raise DataError(
            f"{path} is not {encoding} text: {reason}. If it is no text, pass format=, or unpack "
            'it. Otherwise name its codec: in the West, Excel writes CSV with encoding="cp1252", '
            'and "Unicode text" in "utf-16".'
        ) from None
    except OSError as error:
        raise DataError(f"{path} cannot be read, is cut short or fails its CRC: {error}") from None


def _line_at(path: Path, encoding: str, offset: int) -> int:
    """The number of the line that has this many characters before it."""
    with decoded(path, encoding) as file:
        sizes = (min(BLOCK, offset - start) for start in range(0, offset, BLOCK))
        return 1 + sum(file.read(size).count("\n") for size in sizes)


def _tail_start(text: str, footer: int) -> int:
    """Where the lines start that wait for the next block: any footer, and some above it."""
    line_feed = len(text.rstrip(BLANK))
    for n_held in range(footer + TAIL):
        line_feed = text.rfind("\n", 0, line_feed)
        if line_feed < 0 or (n_held > footer and len(text) - line_feed > BLOCK // 4):
            break
    return line_feed + 1


def blocks(
    path: Path, encoding: str, skip: int = 0, footer: int = 0, source: Path | None = None
) -> Iterator[Lines]:
    """Whole lines, without the first `skip`, and the last `footer` above any empty rows.

    If the file is a copy, `source` is the original, which errors about its rows should name.
    """
    source = source or path
    with decoded(path, encoding) as file:
        offset = sum(map(len, islice(file, skip)))
        text = file.read(BLOCK)
        if text.startswith(BYTE_ORDER_MARK):
            offset, text = offset + 1, text[1:]
        while following := file.read(BLOCK):
            end = _tail_start(text, footer)
            if end == 0 and len(text) - text.rfind("\n") > LONGEST_ROW:
                raise DataError(f"{path} has a line of over {LONGEST_ROW} characters")
            yield Lines(source, text[:end], partial(_line_at, path, encoding, offset))
            offset, text = offset + end, text[end:] + following
        if footer:
            text = "\n".join(text.rstrip(BLANK).split("\n")[:-footer])
        first_line = partial(_line_at, path, encoding, offset)
        yield Lines(source, text, first_line, is_last=True, n_dropped=footer)
