"""Which files a scan is of, and the keys that their folders' names hold."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from expfam.errors import DataError, needs
from expfam.io.text import FilePath

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
# A table of these keeps the files of its earlier versions beside those of the present one.
VERSIONED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def compression_of(path: Path) -> str | None:
    """The name of the codec that its suffix stands for, as pyarrow spells it."""
    return COMPRESSIONS.get(path.suffix.lower())


def suffix_of(path: Path) -> str:
    """The suffix that names its format: "csv" for data.CSV.gz."""
    return (path.with_suffix("") if compression_of(path) else path).suffix[1:].lower()


class Scratch:
    """Temporary folders, which are removed when this object goes."""

    def __init__(self) -> None:
        self.folders: list[Path] = []

    def new_folder(self) -> Path:
        """An empty folder."""
        folder = Path(tempfile.mkdtemp(prefix="expfam-"))
        self.folders.append(folder)
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def copy_of(self, source: BinaryIO, name: str) -> Path:
        """A file of this name, with all that is left to read of the source."""
        path = self.new_folder() / name
        with path.open("wb") as target:
            shutil.copyfileobj(source, target)
        return path


def find_files(given: FilePath | Iterable[FilePath], scratch: Scratch) -> list[Path]:
    """The files at some paths. Those of a folder or a pattern are in the order of their names.

    A fit may take several passes, so what can be read only once is copied to a scratch folder.
    """
    if not isinstance(given, str | os.PathLike):
        return [path for each in given for path in find_files(each, scratch)]
    if given == "-":
        return [scratch.copy_of(sys.stdin.buffer, "stdin")]
    path = Path(given).expanduser()
    if path.is_fifo():
        with path.open("rb") as pipe:
            return [scratch.copy_of(pipe, path.name)]
    if path.is_file():
        return [path.absolute()]
    found = _files_in(path) if path.is_dir() else glob.glob(str(path), recursive=True)
    files = sorted((Path(each).absolute() for each in found), key=_natural_order)
    # A link may lead to a file that the folder also holds under its own name.
    first_names = {file.resolve(): file for file in reversed(files) if file.is_file()}
    if not first_names:
        raise FileNotFoundError(f"There is no file at {os.fspath(given)}")
    _refuse_versions({folder for file in files for folder in file.parents})
    return sorted(first_names.values(), key=_natural_order)


def _files_in(folder: Path) -> list[str]:
    """The files at any depth, but for those whose names start with . or _."""
    # Given a schema, pyarrow lists the files without reading any.
    schema = needs("pyarrow", "files").schema([])
    dataset = needs("pyarrow.dataset", "files").dataset(folder.absolute(), schema, "csv")
    return list(dataset.files)


def _natural_order(path: Path) -> list[int | str]:
    """part.2 comes before part.10, since the order of the rows matters to an HMM."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]


def _refuse_versions(folders: Iterable[Path]) -> None:
    for folder in folders:
        for marker, kind in VERSIONED.items():
            if os.path.exists(folder / marker):
                raise DataError(
                    f"{folder} is a {kind} table ({marker}), whose files include rows that were "
                    "overwritten or deleted. Read it with its own library, into stream()."
                )


def folder_keys(path: Path) -> dict[str, str | None]:
    """The columns that a partitioned data set keeps in its folders' names, as in year=2020."""
    folders = [part for part in path.parts[:-1] if "=" in part]
    if not folders:
        return {}
    arrow, dataset = needs("pyarrow", "files"), needs("pyarrow.dataset", "files")
    # As text, since pyarrow's guess would make 7 of 007.
    schema = arrow.schema({unquote(part.split("=")[0]): arrow.string() for part in folders})
    keys = dataset.HivePartitioning(schema).parse("/".join([*folders, path.name]))
    return dict(dataset.get_partition_keys(keys))
