"""Text files in and out: words that know their line, and writes that are all or nothing."""

from __future__ import annotations

import errno
import gzip
import os
import re
import secrets
import stat
import zlib
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np

from expfam._types import Floats
from expfam.data.limits import require_memory
from expfam.errors import DataError

MAX_TEXT = 2**28  # characters
READ_SIZE = 2**20  # characters at a time

FilePath: TypeAlias = str | os.PathLike[str]


def _is_gzipped(path: FilePath) -> bool:
    return Path(path).suffix.lower() == ".gz"


def read_text(path: FilePath, limit: int = MAX_TEXT) -> str:
    """A whole file of UTF-8, gzipped if its name ends in .gz, of at most `limit` characters."""
    opener = gzip.open if _is_gzipped(path) else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            # Reading stops just past the limit, however much a small file unpacks to.
            pieces = iter(lambda: file.read(READ_SIZE), "")
            text = "".join(islice(pieces, limit // READ_SIZE + 1))
    except (UnicodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{path} is not whole UTF-8 text: {error}.") from None
    require_memory(len(text), limit, f"Reading {path}", "It is too large for this format.")
    return text


def write_text(path: FilePath, text: str) -> None:
    """A regular file is replaced whole or not at all. A pipe or a device is written through."""
    data = text.encode()
    if _is_gzipped(path):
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
    """Write a draft beside the target, and rename it, so that a failure leaves the old file."""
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
        self.path = path
        self.text = read_text(path)
        self.pattern = re.compile(pattern, re.DOTALL)
        self.words: list[str] = [word for word in self.pattern.findall(self.text) if word]
        self.at = 0  # the place of the next word

    def error(self, message: str, at: int | None = None) -> DataError:
        """An error about the word at this place, or else the one that was read last."""
        starts = [match.start() for match in self.pattern.finditer(self.text) if match[1]]
        if at is None:
            at = self.at - 1
        start = starts[min(max(at, 0), len(starts) - 1)] if starts else 0
        line = self.text.count("\n", 0, start) + 1
        return DataError(f"{self.path}, line {line}: {message}")

    def peek(self) -> str | None:
        """The next word, which stays unread; None at the end."""
        return self.words[self.at] if self.at < len(self.words) else None

    def take(self, what: str) -> str:
        """Read the next word. `what` says what is expected, for an error."""
        if (word := self.peek()) is None:
            raise self.error(f"the file ends where {what} should be")
        self.at += 1
        return word

    def whole(self, what: str, low: int, high: int) -> int:
        """Read a whole number from `low` to `high`."""
        word = self.take(what)
        is_whole = word.isascii() and word.isdigit() and len(word) < 19
        if not (is_whole and low <= int(word) <= high):
            allowed = low if low == high else f"from {low} to {high}"
            raise self.error(f"expected {what}, {allowed}, but found {word[:40]!r}")
        return int(word)

    def weights(self, count: int, what: str) -> Floats:
        """Read some numbers that are finite and not negative."""
        first, values = self.at, []
        for _ in range(count):
            word = self.take(what)
            try:
                values.append(float(word))
            except ValueError:
                raise self.error(f"expected a number in {what}, but found {word[:40]!r}") from None
        table = np.array(values)
        is_valid = (table >= 0) & (table < np.inf)
        if not is_valid.all():
            place = int(is_valid.argmin())
            raise self.error(f"{what} holds {table[place]}", first + place)
        return table

    def finish(self) -> None:
        """Refuse any word that is left."""
        if (word := self.peek()) is not None:
            raise self.error(f"expected the end of the file, but found {word[:40]!r}", self.at)
