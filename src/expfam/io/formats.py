"""The formats of data files, and which of them some files have."""

from __future__ import annotations

from pathlib import Path

from expfam.errors import DataError
from expfam.io.arrow_files import Feather, Parquet
from expfam.io.csv_files import Csv
from expfam.io.files import Files
from expfam.io.json_lines import JsonLines
from expfam.io.npy import Npy
from expfam.io.paths import Scratch, suffix_of
from expfam.io.sheets import Workbooks

FORMATS: dict[str, type[Files]] = {
    **dict.fromkeys(["csv", "tsv", "txt"], Csv),
    **dict.fromkeys(["parquet", "pq"], Parquet),
    **dict.fromkeys(["feather", "arrow", "ipc"], Feather),
    **dict.fromkeys(["jsonl", "ndjson"], JsonLines),
    "xlsx": Workbooks,
    "npy": Npy,
}
# What to do with the kinds of file that no format= can read.
CONVERSIONS = {
    **dict.fromkeys(["zip", "xz", "7z", "tar", "tgz"], "Unpack it first."),
    **dict.fromkeys(["xls", "xlsb", "ods", "numbers"], "Save it as .xlsx or as CSV."),
    **dict.fromkeys(["dta", "sav", "sas7bdat", "rds", "rdata"], "Save it as CSV or as Parquet."),
    "npz": "Unpack it with numpy.load, and fit the array.",
}


def reader_of(format: str) -> type[Files]:
    """The class that reads a format."""
    if format not in FORMATS:
        raise DataError(f"format must be one of {list(FORMATS)}, not {format!r}")
    return FORMATS[format]


def format_of(paths: list[Path], scratch: Scratch) -> str:
    """The one format that the files' names stand for."""
    examples = {_named_format(path, scratch): path for path in reversed(paths)}
    if len({FORMATS.get(name) for name in examples}) > 1:
        names = [examples[name].name for name in sorted(examples)]
        raise DataError(
            f"scan reads files of one kind at a time, but these include {names}. Pick one kind by "
            'a pattern, such as "folder/*.csv"; or, if only their names differ, pass format=.'
        )
    name = min(examples)
    if name not in FORMATS:
        advice = CONVERSIONS.get(name, f"Pass format=, as one of {list(FORMATS)}.")
        raise DataError(f"{examples[name]} is not named as a format that scan reads. {advice}")
    return name


def _named_format(path: Path, scratch: Scratch) -> str:
    suffix = suffix_of(path)
    # What comes through a pipe may have no name to go by.
    if not suffix and path.parent in scratch.folders:
        return "csv"
    return suffix
