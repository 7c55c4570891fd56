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
LONGEST_ROW = 2**24
TAIL = 200  # lines that wait for the last block, so that a footer can be judged against them
BLANK = " \t\n,;|"  # what an empty row is made of


class Lines(NamedTuple):
    source: Path  # as errors name it
    text: str
    first: Callable[[], int]  # the number of the first line, which only an error needs
    is_last: bool = False
    dropped: int = 0  # lines after these


@contextmanager
def decoded(path: Path, encoding: str) -> Iterator[TextIO]:
    """Every kind of line ending is read as a line feed."""
    try:
        stream = needs("pyarrow", "files").input_stream(str(path), compression_of(path))
        with io.TextIOWrapper(stream, encoding) as file:
            yield file
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {encoding} text: {getattr(error, 'reason', error)}. Name its codec. "
            'In the West, Excel writes CSV with encoding="cp1252", and "Unicode text" in "utf-16".'
        ) from None
    except OSError as error:
        raise DataError(f"{path} cannot be read, is cut short or fails its CRC: {error}") from None


def _line_at(path: Path, encoding: str, offset: int) -> int:
    with decoded(path, encoding) as file:
        sizes = (min(BLOCK, offset - start) for start in range(0, offset, BLOCK))
        return 1 + sum(file.read(size).count("\n") for size in sizes)


def blocks(path: Path, encoding: str, skip: int = 0, footer: int = 0) -> Iterator[Lines]:
    """Whole lines, less the first `skip`, and the last `footer` above any empty rows."""
    with decoded(path, encoding) as file:
        offset, text = sum(map(len, islice(file, skip))), file.read(BLOCK)
        if text.startswith("\ufeff"):
            offset, text = offset + 1, text[1:]
        while following := file.read(BLOCK):
            end = len(text.rstrip(BLANK))
            for held in range(footer + TAIL):
                end = text.rfind("\n", 0, end)
                if end < 0 or (held > footer and len(text) - end > BLOCK // 4):
                    break
            if end < 0 and len(text) - text.rfind("\n") > LONGEST_ROW:
                raise DataError(f"{path} has a line of over {LONGEST_ROW} characters")
            yield Lines(path, text[: end + 1], partial(_line_at, path, encoding, offset))
            offset, text = offset + end + 1, text[end + 1 :] + following
        if footer:
            text = "\n".join(text.rstrip(BLANK).split("\n")[:-footer])
        yield Lines(path, text, partial(_line_at, path, encoding, offset), True, footer)
