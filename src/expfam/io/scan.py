"""Files as data: found by path or pattern, and read in chunks as often as a fit needs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from math import prod

from expfam.data.chunks import Beside, Chunks, ChunkSource, Need, named_columns
from expfam.data.columns import Data
from expfam.data.streams import Sequential, Stretches
from expfam.data.threads import ahead
from expfam.errors import DataError
from expfam.io.files import KEPT_CELLS, Files, Wanted
from expfam.io.formats import format_of, reader_of
from expfam.io.options import Options
from expfam.io.paths import Scratch, find_files
from expfam.io.text import FilePath


class Scan(ChunkSource):
    """Files as data, which `scan` returns. Each fit reads them afresh."""

    def __init__(
        self,
        given: FilePath | Iterable[FilePath],
        columns: list[Hashable] | None,
        format: str | None,
        options: Options,
    ) -> None:
        self._scratch = Scratch()
        self._columns = columns
        self._options = options
        self.paths = find_files(given, self._scratch)
        if not self.paths:
            raise DataError("scan needs a file, but its list of paths is empty")
        if not format:
            format = format_of(self.paths, self._scratch)
        self._reader = reader_of(format)
        if unused := options.given() - self._reader.option_names:
            raise ValueError(f"{min(unused)}= does not apply to {format} files")

    def open(self, need: Need, beside: Beside) -> Chunks:
        chosen = self._columns if self._columns is not None else need.columns
        names = None if chosen is None else list(dict.fromkeys([*chosen, *beside.names]))
        numeric = (beside.given.get(option) for option in ("sample_weight", "upper", "entry"))
        numbers = [name for option in numeric for name in named_columns(option)]
        events = named_columns(beside.given.get("event"))
        wanted = Wanted(
            names,
            required=beside.names if self._columns is None else names or (),
            spelled=[*(need.columns or ()), *beside.names],
            keys=[name for name in beside.names if name not in (*numbers, *events)],
            numbers=numbers,
            events=events,
            every_row=need.in_sequences or need.every_row,
            states=need.states,
        )
        files = self._reader(self.paths, self._options, wanted)
        stretches = files.stretches()
        if len(stretches) > 1 and not need.in_sequences:
            return Stretches(stretches, need, beside)
        return Sequential(_Passes(files), need, beside)

    def __repr__(self) -> str:
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"<scan of {self.paths[0]}{more}>"


class _Passes:
    """The chunks of each pass over some files. A little data is kept from the first pass."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.kept: list[Data] | None = None

    def __call__(self) -> Iterator[Data]:
        if self.kept is not None:
            yield from self.kept
            return
        kept: list[Data] = []
        n_cells = 0
        for chunk in ahead(self.files.chunks()):
            n_cells += prod(chunk.shape)
            if n_cells <= KEPT_CELLS:
                kept.append(chunk)
            else:
                kept.clear()
            yield chunk
        self.kept = kept or None


def _missing_texts(missing: object) -> tuple[str, ...] | None:
    """What was given as missing=, which may be one value or several, as texts."""
    if missing is None:
        return None
    if isinstance(missing, Iterable) and not isinstance(missing, str):
        return tuple(map(str, missing))
    return (str(missing),)


def scan(
    path: FilePath | Iterable[FilePath],
    columns: str | int | Iterable[Hashable] | None = None,
    *,
    format: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    comment: str | None = None,
    skip: int | None = None,
    footer: int | None = None,
    header: bool | None = None,
    missing: str | float | Iterable[str | float] | None = None,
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

    A column's name serves for ``by=`` and ``sample_weight=``:

    >>> fit = ef.Exponential().fit(ef.scan("claims.csv", "amount"), by="region")
    >>> fit.groups.tolist()
    ['N', 'S']
    """
    names: list[Hashable] | None = None
    if columns is not None:
        names = [columns] if isinstance(columns, str | int) else list(columns)
    options = Options(
        delimiter=delimiter,
        decimal=decimal,
        thousands=thousands,
        comment=comment,
        skip=skip,
        footer=footer,
        header=header,
        missing=_missing_texts(missing),
        encoding=encoding,
        sheet=sheet,
    )
    return Scan(path, names, format, options)
