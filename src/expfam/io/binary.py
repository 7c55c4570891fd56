"""Files that store each column's type, a chunk at a time: Parquet, Feather and .npy."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from expfam.data.columns import ArrayData, Data
from expfam.data.streams import Stretch
from expfam.errors import DataError, needs
from expfam.io.arrow_columns import (
    has_pandas_type,
    in_pandas,
    less_missing,
    register_pandas_types,
    typed_column,
)
from expfam.io.files import CHUNK_CELLS, KEPT_CELLS, Files

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

# How to read a folder's key, by the type that pandas says its column had.
KEY_READERS: dict[str, Callable[[str], Hashable]] = {
    "unicode": str,
    "bool": lambda text: text.lower() == "true",
    "float64": float,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
}


class ArrowFiles(Files):
    takes = frozenset({"missing"})

    def stored_schema(self, path: Path) -> pa.Schema:
        raise NotImplementedError

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (needs("pyarrow", "files").ArrowException, OSError) as error:
            raise DataError(f"Cannot read {path} as {type(self).__name__}: {error}") from None

    def schema(self, path: Path) -> pa.Schema:
        if any(map(has_pandas_type, schema := self.stored_schema(path))):
            register_pandas_types()
            return self.stored_schema(path)
        return schema

    def chosen(self, path: Path, schema: pa.Schema) -> dict[Hashable, str]:
        """The file's own name for each stored column. A pandas index must be named."""
        named = self.wanted.names or self.wanted.spelled
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        header = [None if name in index and name not in named else name for name in schema.names]
        return {name: schema.names[j] for name, j in self.choose(path, header).items()}

    def key_reader(self, name: str) -> Callable[[str], Hashable]:
        noted = in_pandas(self.schema(self.paths[0])).get(name, {})
        is_text = noted.get("pandas_type") == "object" and noted["numpy_type"] in ("str", "string")
        kind = "unicode" if is_text else noted.get("pandas_type", "")
        return KEY_READERS.get(kind) or super().key_reader(name)

    def frames(
        self, path: Path, schema: pa.Schema, batches: Iterator[pa.RecordBatch]
    ) -> Iterator[Data]:
        chosen, noted = self.chosen(path, schema), in_pandas(schema)
        categorical = {own for own, note in noted.items() if note["pandas_type"] == "categorical"}
        for batch in batches:
            columns = {}
            for name, own in chosen.items():
                column = typed_column(batch[own], schema.field(own), own in categorical, str(path))
                columns[name] = less_missing(column, self.options.missing)
            yield self.frame(path, len(batch), columns)


class Parquet(ArrowFiles):
    def stored_schema(self, path: Path) -> pa.Schema:
        return needs("pyarrow.parquet", "files").read_schema(path)

    def stretches(self) -> list[Stretch]:
        found: list[Stretch] = []
        for path in self.paths:
            with self.reading(path):
                index = needs("pyarrow.parquet", "files").read_metadata(path)
                width = len(self.chosen(path, index.schema.to_arrow_schema())) or 1
            count = min(index.num_row_groups, 1 + index.num_rows * width // (4 * CHUNK_CELLS), 16)
            for groups in np.array_split(range(index.num_row_groups), count) if count else ():
                n_rows = sum(index.row_group(group).num_rows for group in groups)
                found.append((n_rows, partial(self.read, path, groups.tolist())))
        self._require_categories()
        # A little data is better kept in memory from pass to pass.
        return found if sum(n_rows for n_rows, _ in found) * width > KEPT_CELLS else []

    def _require_categories(self) -> None:
        """Parquet keeps a category's states only if they are text. Of others it has the count."""
        with self.reading(first := self.paths[0]):
            schema = self.schema(first)
            for name, own in self.chosen(first, schema).items():
                noted = in_pandas(schema).get(own, {})
                is_lost = noted.get("pandas_type") == "categorical" and not hasattr(
                    schema.field(own).type, "index_type"
                )
                if not is_lost or self.states_of(name) != ():
                    continue
                count, seen = noted["metadata"]["num_categories"], set()
                for chunk in self.chunks():
                    seen.update(chunk.select([name]).column(0).labels().labels.tolist())  # type: ignore[attr-defined]
                    if len(seen) >= count:
                        break
                if len(seen) < count and not self.options.missing:
                    raise DataError(
                        f"{first}: column {own!r} had {count} categories, but the file keeps only "
                        f"the {len(seen)} that occur. Give them all to the model, as states=."
                    )

    def read(self, path: Path, row_groups: list[int] | None = None) -> Iterator[Data]:
        parquet = needs("pyarrow.parquet", "files")
        with self.reading(path):
            schema, index = self.schema(path), parquet.read_metadata(path)
            stored = list(self.chosen(path, schema).values())
            kinds = {name: schema.field(name).type for name in stored}
            flat = {name: kind for name, kind in kinds.items() if not kind.num_fields}
            texts = {name for name, kind in flat.items() if "string" in str(kind)}
            coded = sorted(texts - _delta_encoded(index, texts))
            # Without these options, a whole row group is held in memory.
            options = {"pre_buffer": False, "buffer_size": 2**20, "read_dictionary": coded}
            size, alone = max(CHUNK_CELLS // max(len(stored), 1), 16), row_groups is None
            with parquet.ParquetFile(path, **options) as file:
                batches = file.iter_batches(size, row_groups, stored, use_threads=alone)
                yield from self.frames(path, schema, batches)


def _delta_encoded(index: pq.FileMetaData, texts: set[str]) -> set[str]:
    """The columns of text that pyarrow cannot read straight into a dictionary."""
    places = [j for j in range(index.num_columns) if index.schema.column(j).path in texts]
    groups = map(index.row_group, range(index.num_row_groups) if places else ())
    chunks = (group.column(j) for group in groups for j in places)
    return {own.path_in_schema for own in chunks if "DELTA" in " ".join(own.encodings)}


class Feather(ArrowFiles):
    """Which is Arrow's own file format."""

    def stored_schema(self, path: Path) -> pa.Schema:
        return needs("pyarrow.dataset", "files").dataset(path, format="ipc").schema

    def read(self, path: Path) -> Iterator[Data]:
        with self.reading(path):
            schema = self.schema(path)
            stored = list(self.chosen(path, schema).values())
            scanner = (
                needs("pyarrow.dataset", "files")
                .dataset(path, format="ipc")
                .scanner(
                    stored,
                    batch_size=max(CHUNK_CELLS // max(len(stored), 1), 16),
                    batch_readahead=0,
                    use_threads=False,
                )
            )
            yield from self.frames(path, schema, scanner.to_batches())


class Npy(Files):
    takes = frozenset({"missing"})

    def read(self, path: Path) -> Iterator[Data]:
        def mapped() -> np.ndarray:
            try:
                return np.lib.format.open_memmap(path, "r")
            except ValueError as error:
                raise DataError(
                    f"Cannot read {path} as a .npy file of numbers or text: {error}"
                ) from None

        shape, fields = (first := mapped()).shape, first.dtype.names
        if not shape:
            raise DataError(f"{path} holds a single value, not rows")
        numbered = len(shape) == 2 and self.wanted.required
        chosen = self.choose(path, fields or range(shape[1])) if fields or numbered else None
        step = max(1, 8 * CHUNK_CELLS // max(1, max(8, first.itemsize) * prod(shape[1:])))
        for start in range(0, shape[0], step):
            # Mapped afresh, since pages that stay mapped count as this process's memory.
            rows = np.array(mapped()[start : start + step])
            if chosen is None:
                yield self._less_missing(rows)
            else:
                stored = {n: rows[fields[j]] if fields else rows[:, j] for n, j in chosen.items()}
                columns = {name: self._less_missing(own) for name, own in stored.items()}
                yield self.frame(path, len(rows), columns)

    def _less_missing(self, values: np.ndarray) -> Data:
        if not self.options.missing:
            return ArrayData(values)
        found = less_missing(ArrayData(values.reshape(-1)), self.options.missing).array()
        return found.map(lambda flat: flat.reshape(values.shape))
