"""Text files in and out: words that know their line, and writes that are all or nothing."""

from __future__ import annotations

import errno
import gzip
import os
import re
import secrets
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from expfam.data.limits import require_memory
from expfam.errors import DataError

MAX_TEXT = 2**28  # characters
FilePath = str | os.PathLike[str]


@contextmanager
def opened(path: FilePath, encoding: str = "utf-8-sig", advice: str = "") -> Iterator[Any]:
    """For reading text, gzipped if the name ends in .gz."""
    opener: Any = gzip.open if Path(path).suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            yield file
    except (UnicodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        name = encoding.removesuffix("-sig").upper()
        raise DataError(f"{path} is not whole {name} text: {error}.{advice}") from None


def read_text(path: FilePath, limit: int = MAX_TEXT) -> str:
    with opened(path) as file:
        text = "".join(islice(iter(lambda: file.read(2**20), ""), limit // 2**20 + 1))
    require_memory(len(text), limit, f"Reading {path}", "It is too large for this format.")
    return text


def write_text(path: FilePath, text: str) -> None:
    """A regular file is replaced whole or not at all. A pipe or a device is written through."""
    data = text.encode()
    if Path(path).suffix.lower() == ".gz":
        data = gzip.compress(data)
    try:
        if _is_stream(path):
            with open(path, "ab") as file:
                file.write(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _is_stream(path: FilePath) -> bool:
    """Whether something other than a regular file is there, or a name for one that is open."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return False
    # Behind /dev/stdout may be a regular file, to which the shell goes on writing.
    descriptor = re.fullmatch(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+", os.path.abspath(path))
    return not stat.S_ISREG(status.st_mode) or descriptor is not None


def _replace(target: Path, data: bytes) -> None:
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    draft = target.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


class Words:
    """The matches of a pattern's first group, in turn. Its other matches are comments."""

    def __init__(self, path: FilePath, pattern: str) -> None:
        self.path, self.text, self.pattern = path, read_text(path), re.compile(pattern, re.DOTALL)
        self.words = [word for word in self.pattern.findall(self.text) if word]
        self.at = 0

    def error(self, message: str, at: int | None = None) -> DataError:
        """About the word that was read last, unless another is named."""
        starts = [match.start() for match in self.pattern.finditer(self.text) if match[1]]
        start = (
            starts[min(max(self.at - 1 if at is None else at, 0), len(starts) - 1)] if starts else 0
        )
        line = self.text.count("\n", 0, start) + 1
        return DataError(f"{self.path}, line {line}: {message}")

    def peek(self) -> str | None:
        return self.words[self.at] if self.at < len(self.words) else None

    def take(self, what: str) -> str:
        if (word := self.peek()) is None:
            raise self.error(f"the file ends where {what} should be")
        self.at += 1
        return word

    def whole(self, what: str, low: int, high: int) -> int:
        word = self.take(what)
        if not (word.isascii() and word.isdigit() and len(word) < 19 and low <= int(word) <= high):
            allowed = low if low == high else f"from {low} to {high}"
            raise self.error(f"expected {what}, {allowed}, but found {word[:40]!r}")
        return int(word)

    def weights(self, count: int, what: str) -> np.ndarray:
        """Numbers that are finite and not negative."""
        first, values = self.at, []
        for _ in range(count):
            word = self.take(what)
            try:
                values.append(float(word))
            except ValueError:
                raise self.error(f"expected a number in {what}, but found {word[:40]!r}") from None
        table = np.array(values)
        if (bad := ~((table >= 0) & (table < np.inf))).any():
            raise self.error(f"{what} holds {table[bad][0]}", first + int(bad.argmax()))
        return table

    def finish(self) -> None:
        if self.peek() is not None:
            raise self.error(
                f"expected the end of the file, but found {self.words[self.at][:40]!r}", self.at
            )
