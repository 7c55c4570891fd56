"""CSV and TSV files. DuckDB splits the rows strictly, and each cell stays text until it is used."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from expfam.data.columns import ArrayData, Box, Data, FrameData, as_data, joined
from expfam.data.labels import Encoded
from expfam.errors import DataError, needs
from expfam.io.csv_layout import NUMBER, SOURCE, Layout, connect, find_layout, records, source
from expfam.io.files import CHUNK_CELLS, Files

WHOLE = r"^(0|-?[1-9]\d{0,17})$"
CODE = r"^[-+]?(0\d+|\d{19,})$"  # digits that a number would lose
GROUPED = r"-?[1-9]\d{0,2}[.,]\d{3}"  # a fraction, or thousands
TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
STRICTLY = """
    auto_detect = false, header = false, strict_mode = true, hive_partitioning = false,
    quote = '"', escape = '"', buffer_size = 4194304, delim = ?, skip = ?, columns = ?
"""
TEXT, REAL, INTEGER = range(3)  # what a column's labels are, from the most general


def _given(result: Data | DataError) -> Data:
    if isinstance(result, DataError):
        raise result
    return result


class Cells(Data):
    """A column of text, which is read as numbers or as labels when a model asks."""

    def __init__(self, n_rows: int, numeric: bool, views: dict[str, Callable[[], Data]]) -> None:
        self.shape, self.numeric, self.views = (n_rows,), numeric, views

    def box(self, index: Box) -> Cells:
        def part(view: Callable[[], Data]) -> Data:
            return view().box(index)

        n_rows = np.broadcast_to(False, self.shape)[index].size
        return Cells(
            n_rows, self.numeric, {name: partial(part, v) for name, v in self.views.items()}
        )

    def array(self) -> ArrayData:
        return self.views["numbers" if self.numeric else "labels"]().array()

    def numbers(self) -> np.ndarray:
        return self.views["numbers"]().numbers()

    def labels(self) -> Encoded:
        return self.views["labels"]().labels()

    def as_labels(self) -> Data:
        return self.views["labels"]()

    def prepared(self) -> Cells:
        return self

    def followed_by(self, others: Sequence[Any]) -> Cells:
        """Read now, so that the chunks' text can be let go."""
        parts, views = [self, *others], {}
        for name in self.views:
            try:
                views[name] = partial(_given, joined([part.views[name]() for part in parts]))
            except DataError as error:
                views[name] = partial(_given, DataError(*error.args))
        return Cells(sum(part.shape[0] for part in parts), self.numeric, dict(views))

    def missing(self) -> np.ndarray:
        return self.views["missing"]().array().values


class Column:
    """How the text of one column of one file is read."""

    def __init__(self, path: Path, dialect: Any, layout: Layout, place: int) -> None:
        self.path, self.dialect, self.place = path, dialect, place
        self.layout = layout._replace(rows=[])
        self.arrow, self.compute = needs("pyarrow", "files"), needs("pyarrow.compute", "files")
        cells = [cell for cell in layout.column(place) if cell not in dialect.blanks]
        self.numeric = all(NUMBER.fullmatch(c) and not re.match(CODE, c) for c in cells)
        self.whole = all(re.match(WHOLE, cell) for cell in cells)
        sure = [c for c in cells if NUMBER.fullmatch(c) and not re.fullmatch(GROUPED, c)]
        marks = {mark for cell in sure for mark in ".," if mark in cell}
        # Beside semicolons, 1.234 may well be a thousand and more.
        default = "" if layout.delimiter == ";" else "."
        self.decimal = dialect.decimal or ("," if marks == {","} else "." if marks else default)

    def cleaned(self, text: Any) -> Any:
        text = self.compute.utf8_trim_whitespace(text)
        return self.compute.if_else(
            self.compute.is_in(text, self.arrow.array(self.dialect.blanks)), None, text
        )

    def _all_match(self, text: Any, pattern: str) -> bool:
        return (
            self.compute.all(self.compute.match_substring_regex(text, pattern)).as_py() is not False
        )

    def _reals(self, text: Any) -> Any:
        """None if a cell is no number."""
        compute = self.compute
        if self.decimal != ".":
            doubtful = r"\." if self.decimal else rf"^{GROUPED}$|\..*,|,.*\."
            if compute.any(compute.match_substring_regex(text, doubtful)).as_py():
                return None
            text = compute.replace_substring(text, ",", ".")
        try:
            return text.cast("float64")
        except self.arrow.ArrowInvalid:
            return None

    def numbers(self, raw: Any) -> Data:
        plain = self.decimal == "." and not self.whole and self.dialect.missing is None
        if plain and (found := self._reals(raw)) is not None:
            return as_data(found).array()
        text = self.cleaned(raw)
        if self.whole and self._all_match(text, WHOLE):
            return as_data(text.cast("int64")).array()
        if (found := self._reals(text)) is not None:
            return as_data(found).array()
        while len(text) > 1:
            half = text[: len(text) // 2]
            text = half if self._reals(half) is None else text[len(half) :]
        raise self._refusal(text[0].as_py())

    def _refusal(self, cell: str) -> DataError:
        rows = islice(
            records(self.path, self.dialect, self.layout.delimiter), self.layout.skip, None
        )
        line = next((line for line, row in rows if row[self.place : self.place + 1] == [cell]), 0)
        advice = "If it stands for no value, list it in missing=."
        if re.fullmatch(r"[-+]?[\d.,]+", cell):
            advice = (
                'Say which mark starts the fraction, by decimal="," or ".". Thousands take no mark.'
            )
        elif line < self.layout.skip + 20:
            advice += f" If the header is not {self.layout.header[:12]}, pass skip=."
        name = self.layout.header[self.place]
        return DataError(
            f"{self.path}, line {line}: cannot read {cell[:60]!r}, in column {name!r}, as a "
            f"number. {advice}"
        )

    def kind(self, raw: Any) -> int:
        text = self.cleaned(raw)
        if self._all_match(text, WHOLE):
            return INTEGER
        coded = self.compute.any(self.compute.match_substring_regex(text, CODE)).as_py()
        return TEXT if coded or self._reals(text) is None else REAL

    def labels(self, raw: Any, kind: int) -> Data:
        text = self.cleaned(raw)
        found = (
            text if kind == TEXT else text.cast("int64") if kind == INTEGER else self._reals(text)
        )
        return as_data(found).prepared()


class Csv(Files):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.tables: dict[Path, tuple[Layout, dict[Hashable, Column]]] = {}
        self.kinds: dict[Hashable, int] = {}
        self.layout_lock, self.kinds_lock = threading.Lock(), threading.Lock()

    def _table(self, path: Path) -> tuple[Layout, dict[Hashable, Column]]:
        with self.layout_lock:
            if path not in self.tables:
                like = self.tables[self.paths[0]][0] if self.tables else None
                layout = find_layout(
                    path, self.dialect, self.first or self.names or self.spelled, like
                )
                nameless = [j for j, name in enumerate(layout.header) if name is None and j]
                advice = " If that is a title, pass skip= for the lines above the real header."
                if self.names is None and any(any(layout.column(j)) for j in nameless):
                    raise DataError(
                        f"{path} has columns with no name: its header is "
                        f"{layout.header[:12]}.{advice}"
                    )
                chosen = self.choose(path, layout.header, advice)
                columns = {
                    name: Column(path, self.dialect, layout, j) for name, j in chosen.items()
                }
                self.tables[path] = layout._replace(rows=[]), columns
            return self.tables[path]

    def _batches(self, path: Path) -> Iterator[Any]:
        """The chosen columns as text. The query holds only names of our own making."""
        (layout, columns), duckdb = self._table(path), needs("duckdb", "files")
        every = [f"c{j}" for j in range(len(layout.header))]
        chosen = ", ".join(every[column.place] for column in columns.values())
        query = f"SELECT {chosen}, c0 FROM read_csv({SOURCE}, {STRICTLY})"
        if len(every) > 1 and not self.keeps_empty_rows:
            query += f" WHERE coalesce({', '.join(every)}) IS NOT NULL"
        types = dict.fromkeys(every, "VARCHAR")
        values = [*source(path, self.dialect), layout.delimiter, layout.skip, types]
        try:
            with connect() as connection:
                size = max(CHUNK_CELLS // 4 // len(columns), 16)
                batches = connection.sql(query, params=values).to_arrow_reader(size)
                batch: Any
                for batch, following in pairwise(chain(batches, [None])):
                    if following is None and len(every) > 1:
                        self._refuse_totals(path, layout, batch.columns[-1])
                    yield batch
        except (duckdb.Error, OSError) as error:
            raise _in_plain_words(path, str(error)) from None

    def _refuse_totals(self, path: Path, layout: Layout, labels: Any) -> None:
        label = labels[-1].as_py() or ""
        if TOTAL.fullmatch(label.strip()) and labels.index(label).as_py() == len(labels) - 1:
            rows = records(path, self.dialect, layout.delimiter)
            if len(lines := [n for n, row in rows if row[:1] == [label.strip()]]) == 1:
                raise DataError(
                    f"{path}, line {lines[0]}: {label!r} looks like a footer, not data. Remove it."
                )

    def _kind(self, name: Hashable) -> int:
        """Labels are numbers only if they are in every file, which can take a pass to learn."""
        with self.kinds_lock:
            if not self.kinds:
                first = self._table(self.paths[0])[1]
                kinds = {n: INTEGER if column.numeric else TEXT for n, column in first.items()}
                if kinds[name] == TEXT:
                    return TEXT
                for path in self.paths:
                    for batch in self._batches(path):
                        for (n, column), raw in zip(
                            self._table(path)[1].items(), batch.columns, strict=False
                        ):
                            kinds[n] = kinds[n] and min(kinds[n], column.kind(raw))
                self.kinds = kinds
            return self.kinds[name]

    def _cells(self, name: Hashable, column: Column, raw: Any) -> Cells:
        views = {
            "numbers": lambda: column.numbers(raw),
            "labels": lambda: column.labels(raw, self._kind(name)),
            "missing": lambda: as_data(column.cleaned(raw).is_null()),
        }
        return Cells(len(raw), column.numeric, {key: cache(view) for key, view in views.items()})

    def read(self, path: Path) -> Iterator[Data]:
        columns = self._table(path)[1]
        for batch in self._batches(path):
            each = zip(columns.items(), batch.columns, strict=False)
            yield FrameData(list(columns), [self._cells(*pair, raw) for pair, raw in each])


def _miscounted(expected: int, found: int) -> str:
    return (
        f"expected {expected} fields, but found {'more' if found > expected else found}. "
        "Mend or remove the line, or pass skip=, delimiter= or decimal="
    )


def _in_plain_words(path: Path, message: str) -> DataError:
    line = re.search(r"Line: (\d+)", message)
    if found := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        cause = _miscounted(int(found[1]), int(found[2]))
    elif "unterminated quote" in message:
        cause = "a quote is not closed"
    elif "not utf-8" in message:
        cause = "this is not UTF-8. Save it as that, or pass encoding="
    elif "state machine" in message:
        cause = "the line endings are of more than one kind, or a quote is out of place"
    else:
        cause = message.splitlines()[0]
    return DataError(f"{path}{f', line {line[1]}' if line else ''}: {cause}")
