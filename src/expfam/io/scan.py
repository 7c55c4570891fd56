"""Files as data: found by path or pattern, and read in chunks as often as a fit needs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any

from expfam.data.chunks import Beside, Chunks, ChunkSource, Need, named_columns
from expfam.data.columns import Data
from expfam.data.streams import Sequential, Stretches
from expfam.data.threads import ahead
from expfam.errors import DataError
from expfam.io.binary import Feather, Npy, Parquet
from expfam.io.csv_files import Csv
from expfam.io.files import KEPT_CELLS, Files, Wanted
from expfam.io.json_lines import JsonLines
from expfam.io.options import Options
from expfam.io.paths import Scratch, find_files, suffix_of
from expfam.io.sheets import Workbooks

FORMATS: dict[str, type[Files]] = {
    **dict.fromkeys(["csv", "tsv", "txt"], Csv),
    **dict.fromkeys(["parquet", "pq"], Parquet),
    **dict.fromkeys(["feather", "arrow", "ipc"], Feather),
    **dict.fromkeys(["jsonl", "ndjson"], JsonLines),
    "xlsx": Workbooks,
    "npy": Npy,
}


class Scan(ChunkSource):
    """What `scan` returns."""

    def __init__(
        self, given: Any, columns: list[Hashable] | None, format: str | None, options: Options
    ) -> None:
        self._scratch, self._columns, self._options = Scratch(), columns, options
        self.paths = find_files(given, self._scratch)
        names = {format or self._format_of(path) for path in self.paths}
        kinds = {FORMATS.get(name) for name in names}
        if len(kinds) != 1 or (kind := kinds.pop()) is None:
            raise DataError(
                f"scan reads files of one kind at a time, among {list(FORMATS)}; not "
                f"{sorted(names)}. Narrow the pattern, or pass format=."
            )
        if unused := options.given() - kind.takes:
            raise ValueError(f"{min(unused)}= does not apply to {min(names)} files")
        self._kind = kind

    def _format_of(self, path: Path) -> str:
        """What comes through a pipe may have no name to go by."""
        return suffix_of(path) or ("csv" if path.parent in self._scratch.folders else "")

    def open(self, need: Need, beside: Beside) -> Chunks:
        chosen = self._columns if self._columns is not None else need.columns
        names = None if chosen is None else list(dict.fromkeys([*chosen, *beside.names]))
        weights = named_columns(beside.given.get("sample_weight"))
        wanted = Wanted(
            names,
            required=beside.names if self._columns is None else names or (),
            spelled=[*(need.columns or ()), *beside.names],
            keys=[name for name in beside.names if name not in weights],
            weights=weights,
            every_row=need.in_sequences or need.every_row,
            states=need.states,
        )
        files = self._kind(self.paths, self._options, wanted)
        stretches = files.stretches()
        if len(stretches) > 1 and not need.in_sequences:
            return Stretches(stretches, need, beside)
        return Sequential(_Passes(files), need, beside)

    def __repr__(self) -> str:
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"<scan of {self.paths[0]}{more}>"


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
    path: Any,
    columns: Hashable | Sequence[Hashable] = None,
    *,
    format: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    comment: str | None = None,
    skip: int | None = None,
    footer: int | None = None,
    header: bool | None = None,
    missing: Any = None,
    encoding: str = "utf-8",
    sheet: str | int | None = None,
) -> Scan:
    """Files as data, which are read in chunks: text, Parquet, Feather, JSON Lines, .xlsx or .npy.

    An option that is left out is worked out from the first rows. One that the format has no use
    for is refused.

    Parameters
    ----------
    path : path or list of paths
        A file, a folder or a pattern. "-" is standard input.
    columns : name or list of names, optional
        By default, those that the model names, or else all. An integer counts from 0.
    format : {"csv", "parquet", "feather", "jsonl", "xlsx", "npy"}, optional
        For files whose names do not say.
    delimiter : str, optional
        The character between cells. " " stands for any number of spaces.
    decimal, thousands : str, optional
        The marks within numbers.
    comment : str, optional
        What starts a line that is no data.
    skip, footer : int, optional
        How many lines to drop above the header, and at the end.
    header : bool, optional
        Whether the first row holds names. Without them, columns are numbered from 0.
    missing : text, number or list of them, optional
        What stands for no value, in any format.
    encoding : str, default "utf-8"
        Any of Python's codecs.
    sheet : str or int, optional
        Which sheet of a workbook to read, where several hold something.

    Returns
    -------
    Scan
        Data that any model takes.

    Examples
    --------
    >>> import pathlib
    >>> _ = pathlib.Path("claims.csv").write_text("region;amount\\nN;1,5\\nS;4,5\\n")
    >>> ef.Normal().fit(ef.scan("claims.csv", "amount")).params["mean"]
    3.0
    """
    if columns is not None:
        columns = [columns] if isinstance(columns, str | int) else list(columns)  # type: ignore[call-overload]
    if missing is not None:
        is_several = isinstance(missing, Iterable) and not isinstance(missing, str)
        missing = tuple(map(str, missing if is_several else [missing]))
    options = Options(
        delimiter=delimiter,
        decimal=decimal,
        thousands=thousands,
        comment=comment,
        skip=skip,
        footer=footer,
        header=header,
        missing=missing,
        encoding=encoding,
        sheet=sheet,
    )
    return Scan(path, columns, format, options)  # type: ignore[arg-type]
