"""CSV and TSV files. DuckDB splits the rows strictly, and leaves every cell as text."""

from __future__ import annotations

import re
import threading
from collections import deque
from collections.abc import Hashable, Iterator
from functools import cache
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from expfam.data.columns import Data, FrameData
from expfam.errors import DataError, needs
from expfam.io.csv_cells import INTEGER, TEXT, Cells, Column
from expfam.io.csv_layout import NUMBER, SOURCE, Layout, connect, find_layout, records, source
from expfam.io.files import CHUNK_CELLS, Files
from expfam.io.text import opened

STRICTLY = """
    auto_detect = false, header = false, strict_mode = true, hive_partitioning = false,
    quote = '"', escape = '"', buffer_size = 4194304, delim = ?, skip = ?, columns = ?
"""
TOTAL = re.compile(r"(grand |sub)?totals?\b.*|(sum|average):?", re.IGNORECASE)
FOOTER = 5  # rows at the end, in which a total is looked for


class Csv(Files):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.tables: dict[Path, tuple[Layout, dict[Hashable, Column]]] = {}
        self.kinds: dict[Hashable, int] = {}
        self.marks: dict[Hashable, dict[str, Path]] = {}
        self.checked: set[Path] = set()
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
                self._refuse_two_marks(columns)
                self.tables[path] = layout._replace(rows=[]), columns
            return self.tables[path]

    def _refuse_two_marks(self, columns: dict[Hashable, Column]) -> None:
        """1.234 may be a thousand and more, beside a file that writes 1,5."""
        for name, column in columns.items():
            seen = self.marks.setdefault(name, {})
            seen["?" if column.doubtful else column.decimal] = column.path
            if "?" in seen and "," in seen:
                raise DataError(
                    f"{seen[',']} has decimal commas in column {name!r}, so the numbers in "
                    f"{seen['?']} can be read in two ways. Scan them apart, each with decimal=."
                )

    def _batches(self, path: Path) -> Iterator[Any]:
        """The chosen columns as text. The query holds only names of our own making."""
        (layout, columns), duckdb = self._table(path), needs("duckdb", "files")
        every = [f"c{j}" for j in range(len(layout.header))]
        broken = " OR ".join(f"contains({name}, chr(10))" for name in every)
        outputs = [
            *(every[column.place] for column in columns.values()),
            *dict.fromkeys([*every[:3], every[-1]]),  # where a footer has its label
            f"CASE WHEN {broken} THEN [{', '.join(every)}] END",
        ]
        query = f"SELECT {', '.join(outputs)} FROM read_csv({SOURCE}, {STRICTLY})"
        if len(every) > 1 and not self.keeps_empty_rows:
            query += f" WHERE coalesce({', '.join(every)}) IS NOT NULL"
        types = dict.fromkeys(every, "VARCHAR")
        values = [*source(path, self.dialect), layout.delimiter, layout.skip, types]
        try:
            with connect() as connection:
                size = max(CHUNK_CELLS // 4 // len(outputs), 2**10)
                batches = connection.sql(query, params=values).to_arrow_reader(size)
                batch: Any
                for batch, following in pairwise(chain(batches, [None])):
                    self._refuse_swallowed_rows(path, layout, batch.columns[-1])
                    if following is None and path not in self.checked:
                        self._check_end(path, layout, batch.columns[len(columns) : -1])
                    yield batch
        except (duckdb.Error, OSError) as error:
            raise _in_plain_words(path, str(error)) from None

    def _refuse_swallowed_rows(self, path: Path, layout: Layout, rows: Any) -> None:
        """Two stray quotes make one cell of the rows between them, and that is legal CSV."""
        for cells in rows.drop_null().to_pylist():
            text = layout.delimiter.join(cell or "" for cell in cells)
            lines = [line.split(layout.delimiter) for line in text.splitlines() if line]
            if len(lines) > 1 and all(len(line) == len(cells) for line in lines):
                numeric = any(all(map(NUMBER.fullmatch, own)) for own in zip(*lines, strict=True))
                if numeric or len(lines) > 5:
                    found = records(path, self.dialect, layout.delimiter)
                    wanted = [(cell or "").strip().replace("\r", "") for cell in cells]
                    last = next((line for line, row in found if row == wanted), None)
                    place = f", line {last - text.count(chr(10))}" if last else ""
                    raise DataError(
                        f"{path}{place}: a quote makes one cell of {len(lines)} lines that look "
                        f"like rows, from {lines[0]}. Remove the stray quotes."
                    )

    def _check_end(self, path: Path, layout: Layout, labels: list[Any]) -> None:
        last = [cell.strip() for own in labels for cell in own[-FOOTER:].drop_null().to_pylist()]
        for label in filter(TOTAL.fullmatch, last if len(layout.header) > 1 else ()):
            rows = islice(records(path, self.dialect, layout.delimiter), layout.skip, None)
            if len(lines := list(islice((n for n, row in rows if label in row), 2))) == 1:
                raise DataError(
                    f"{path}, line {lines[0]}: {label!r} looks like a footer, not data. Remove it."
                )
        if path.suffix.lower() == ".gz":
            # DuckDB does not verify the checksum.
            with opened(path, "latin-1") as file:
                deque(iter(lambda: file.buffer.read(2**20), b""), 0)
        self.checked.add(path)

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
            "text": lambda: column.labels(raw, TEXT),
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
