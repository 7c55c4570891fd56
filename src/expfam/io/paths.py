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
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from expfam.errors import DataError, needs

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
# A table of these keeps the files of its earlier versions beside those of the present one.
VERSIONED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def compression_of(path: Path) -> str | None:
    return COMPRESSIONS.get(path.suffix.lower())


def suffix_of(path: Path) -> str:
    """The one that names its format: "csv" for data.CSV.gz."""
    return (path.with_suffix("") if compression_of(path) else path).suffix[1:].lower()


class Scratch:
    """Temporary folders, which are removed when this object goes."""

    def __init__(self) -> None:
        self.folders: list[Path] = []

    def new_folder(self) -> Path:
        self.folders.append(folder := Path(tempfile.mkdtemp(prefix="expfam-")))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder


def find_files(given: Any, scratch: Scratch) -> list[Path]:
    """In the order of their names, within a folder or a pattern.

    A fit may take several passes, so what can be read only once is copied to a scratch folder.
    """
    if not isinstance(given, str | os.PathLike):
        return [path for each in given for path in find_files(each, scratch)]
    path = Path(given).expanduser()
    if given == "-" or path.is_fifo():
        copy = scratch.new_folder() / ("stdin" if given == "-" else path.name)
        pipe = nullcontext(sys.stdin.buffer) if given == "-" else path.open("rb")
        with pipe as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        return [copy]
    if path.is_file():
        return [path.absolute()]
    if path.is_dir():
        # With a schema it lists the files without reading any, less those that start with . or _.
        empty = needs("pyarrow", "files").schema([])
        found = needs("pyarrow.dataset", "files").dataset(path.absolute(), empty, "csv").files
    else:
        found = glob.glob(str(path), recursive=True)
    files = sorted((Path(each).absolute() for each in found), key=_natural_order)
    # A link may lead to a file that the folder also holds under its own name.
    first_names = {each.resolve(): each for each in reversed(files) if each.is_file()}
    if not first_names:
        raise FileNotFoundError(f"There is no file at {os.fspath(given)}")
    _refuse_versions({folder for each in files for folder in each.parents})
    return sorted(first_names.values(), key=_natural_order)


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
    if not (folders := [part for part in path.parts[:-1] if "=" in part]):
        return {}
    arrow, dataset = needs("pyarrow", "files"), needs("pyarrow.dataset", "files")
    # As text, since its guess would make 7 of 007.
    schema = arrow.schema({unquote(part.split("=")[0]): arrow.string() for part in folders})
    keys = dataset.HivePartitioning(schema).parse("/".join([*folders, path.name]))
    return dict(dataset.get_partition_keys(keys))
