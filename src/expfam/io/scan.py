"""Files as data: found by path or pattern, and read in chunks as often as a fit needs."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any

from expfam.data.chunks import Beside, Chunks, Need
from expfam.data.columns import Data
from expfam.data.streams import Sequential, Stretches
from expfam.data.threads import ahead
from expfam.errors import DataError
from expfam.io.binary import Npy, Parquet
from expfam.io.csv_files import Csv
from expfam.io.csv_layout import Dialect
from expfam.io.files import KEPT_CELLS, Files

FORMATS = {"parquet": Parquet, "pq": Parquet, "npy": Npy, "csv": Csv, "tsv": Csv, "txt": Csv}


def _format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix[1:]


def _paths(given: Any) -> list[Path]:
    """In the order of their names, within a folder or a pattern."""
    if not isinstance(given, str | os.PathLike):
        return [path for each in given for path in _paths(each)]
    path = Path(given).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        # Spark and Dask mark what is not data with a leading dot or underscore.
        found = [
            p
            for p in path.rglob("*")
            if not any(part[0] in "._" for part in p.relative_to(path).parts)
        ]
    else:
        found = list(map(Path, glob.glob(str(path), recursive=True)))
    if not (files := sorted((p for p in found if p.is_file()), key=_natural_order)):
        pipe = ". A pipe cannot be read twice: save it to a file" * path.is_fifo()
        raise FileNotFoundError(f"There is no file at {os.fspath(given)}{pipe}")
    return files


def _natural_order(path: Path) -> list[Any]:
    """part.2 comes before part.10, since the order of the rows matters to an HMM."""
    return [
        int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"([0-9]+)", str(path)))
    ]


class Scan:
    """What `scan` returns."""

    def __init__(self, paths: list[Path], kind: Any, columns: Any, dialect: Dialect) -> None:
        self._paths, self._kind, self._columns, self._dialect = paths, kind, columns, dialect

    def _open(self, need: Need, beside: Beside) -> Chunks:
        chosen = self._columns if self._columns is not None else need.columns
        names = None if chosen is None else list(dict.fromkeys([*chosen, *beside.names]))
        files = self._kind(self._paths, names, self._dialect)
        files.spelled = [*(need.columns or ()), *beside.names]
        files.required = beside.names if self._columns is None else names
        files.keeps_empty_rows = need.in_sequences
        stretches = [] if need.in_sequences else files.stretches()
        if len(stretches) > 1:
            return Stretches(stretches, need, beside)
        return Sequential(_Passes(files), need, beside)

    def __repr__(self) -> str:
        more = f" and {len(self._paths) - 1} more" if len(self._paths) > 1 else ""
        return f"<scan of {self._paths[0]}{more}>"


class _Passes:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.kept: list[Data] | None = None

    def __call__(self) -> Iterator[Data]:
        if self.kept is not None:
            yield from self.kept
            return
        kept: list[Data] = []
        cells = 0
        for chunk in ahead(self.files.chunks()):
            cells += prod(chunk.shape)
            kept = [*kept, chunk] if cells <= KEPT_CELLS else []
            yield chunk
        self.kept = kept or None


def scan(
    path: Any, columns: Hashable | Sequence[Hashable] = None, *, format: str | None = None,
    delimiter: str | None = None, decimal: str | None = None, skip: int | None = None,
    header: bool | None = None, missing: Sequence[str] | None = None, encoding: str = "utf-8",
) -> Scan:  # fmt: skip
    """Parquet, CSV, TSV or .npy files as data: a path, a folder, a pattern, or a list of those.

    columns: a name or a list of names. By default, those that the model names, or else all.
    format: "parquet", "csv" or "npy", where the names do not say.
    The other options are for text files, where they are otherwise worked out. `skip` counts the
    lines above the header, and `missing` lists the texts that stand for no value.
    """
    paths = _paths(path)
    kinds = {FORMATS.get(format or _format(each)) for each in paths}
    if len(kinds) != 1 or None in kinds:
        found = sorted({format or _format(each) for each in paths})
        raise DataError(
            f"scan reads Parquet, CSV, TSV or .npy files, of one kind at a time; not {found}. "
            "Narrow the pattern, or pass format=."
        )
    if columns is not None:
        columns = [columns] if isinstance(columns, str | int) else list(columns)  # type: ignore[call-overload]
    dialect = Dialect(
        delimiter,
        decimal,
        skip,
        header,
        [missing] if isinstance(missing, str) else missing,
        encoding,
    )
    return Scan([each.absolute() for each in paths], kinds.pop(), columns, dialect)
