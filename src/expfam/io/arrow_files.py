"""Parquet and Feather files, which store each column's type, a chunk at a time."""

from __future__ import annotations

import datetime
from abc import abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from expfam.data.columns import CodedData, FrameData
from expfam.data.streams import Stretch
from expfam.errors import DataError, needs
from expfam.io.arrow_columns import (
    has_pandas_type,
    pandas_notes,
    register_pandas_types,
    typed_column,
    without_missing,
)
from expfam.io.files import CHUNK_CELLS, KEPT_CELLS, Files, KeyReader

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

MAX_STRETCHES = 16  # in one file

# How to read a folder's key, by the type that pandas says its column had.
KEY_READERS: dict[str, KeyReader] = {
    "unicode": str,
    "bool": lambda text: text.lower() == "true",
    "float64": float,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
}


def _rows_per_chunk(n_columns: int) -> int:
    return max(CHUNK_CELLS // max(n_columns, 1), 16)


class ArrowFiles(Files):
    """Files that pyarrow reads as record batches."""

    option_names = frozenset({"missing"})

    @abstractmethod
    def stored_schema(self, path: Path) -> pa.Schema:
        """A file's columns, with the types that pyarrow knows so far."""

    def schema(self, path: Path) -> pa.Schema:
        """A file's columns, with the types that pandas defines too."""
        schema = self.stored_schema(path)
        if any(map(has_pandas_type, schema)):
            register_pandas_types()
            return self.stored_schema(path)
        return schema

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Turn pyarrow's errors into one that names the file."""
        try:
            yield
        except (needs("pyarrow", "files").ArrowException, OSError) as error:
            raise DataError(f"Cannot read {path} as {type(self).__name__}: {error}") from None

    def stored_names(self, path: Path, schema: pa.Schema) -> dict[Hashable, str]:
        """The file's own name for each column to read. A pandas index is read only if named."""
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        left_out = [name for name in index if name not in self.wanted.mentioned]
        header = [None if name in left_out else name for name in schema.names]
        return {name: schema.names[place] for name, place in self.choose(path, header).items()}

    def key_reader(self, name: str) -> KeyReader:
        """By the type that the column had in pandas, if pandas wrote the files."""
        note = pandas_notes(self.schema(self.paths[0])).get(name)
        if note is not None:
            if note["pandas_type"] == "object" and note["numpy_type"] in ("str", "string"):
                return str
            if note["pandas_type"] in KEY_READERS:
                return KEY_READERS[note["pandas_type"]]
        return super().key_reader(name)

    def frames(
        self, path: Path, schema: pa.Schema, batches: Iterator[pa.RecordBatch]
    ) -> Iterator[FrameData]:
        """The chosen columns of each of a file's batches."""
        stored_names = self.stored_names(path, schema)
        notes = pandas_notes(schema)
        categorical = {name for name, note in notes.items() if note["pandas_type"] == "categorical"}
        for batch in batches:
            columns = {}
            for name, stored in stored_names.items():
                field = schema.field(stored)
                column = typed_column(batch[stored], field, path, stored in categorical)
                if stored in categorical and column.numeric and self.is_undecided(name):
                    column = CodedData(column.labels(), (), None)  # the file has lost their order
                columns[name] = without_missing(column, self.options.missing)
            yield self.frame(path, len(batch), columns)


class Parquet(ArrowFiles):
    """Parquet files, whose row groups can be read side by side."""

    def stored_schema(self, path: Path) -> pa.Schema:
        return needs("pyarrow.parquet", "files").read_schema(path)

    def stretches(self) -> list[Stretch]:
        stretches: list[Stretch] = []
        total_rows = 0
        for path in self.paths:
            with self.reading(path):
                metadata = needs("pyarrow.parquet", "files").read_metadata(path)
                n_columns = len(self.stored_names(path, metadata.schema.to_arrow_schema())) or 1
            for row_groups in _runs_of_row_groups(metadata, n_columns):
                n_rows = sum(metadata.row_group(group).num_rows for group in row_groups)
                stretches.append((n_rows, partial(self.read, path, row_groups)))
                total_rows += n_rows
        self._require_categories()
        # A little data is better kept in memory from pass to pass.
        return stretches if total_rows * n_columns > KEPT_CELLS else []

    def _require_categories(self) -> None:
        """Refuse a categorical column that has lost the states that do not occur in it.

        Parquet keeps a category's states only if they are text. Of others it has the count.
        """
        path, types = self.paths[0], needs("pyarrow", "files").types
        with self.reading(path):
            schema = self.schema(path)
            notes = pandas_notes(schema)
            for name, stored in self.stored_names(path, schema).items():
                if stored not in notes or notes[stored]["pandas_type"] != "categorical":
                    continue
                if types.is_dictionary(schema.field(stored).type) or self.states_of(name) != ():
                    continue
                n_categories = notes[stored]["metadata"]["num_categories"]
                n_seen = self._count_labels(name, enough=n_categories)
                if n_seen < n_categories and not self.options.missing:
                    raise DataError(
                        f"{path}: column {stored!r} had {n_categories} categories, but the file "
                        f"keeps only the {n_seen} that occur. Give them all to the model, as "
                        "states=."
                    )

    def _count_labels(self, name: Hashable, enough: int) -> int:
        """How many labels occur in a column. Reading stops once there are enough."""
        seen: set[Hashable] = set()
        for frame in chain.from_iterable(map(self.read, self.paths)):
            seen.update(frame.select([name]).column(0).labels().labels.tolist())
            if len(seen) >= enough:
                break
        return len(seen)

    def read(self, path: Path, row_groups: list[int] | None = None) -> Iterator[FrameData]:
        parquet = needs("pyarrow.parquet", "files")
        with self.reading(path):
            schema = self.schema(path)
            metadata = parquet.read_metadata(path)
            stored = list(self.stored_names(path, schema).values())
            texts = {name for name in stored if _is_text(schema.field(name).type)}
            as_dictionaries = sorted(texts - _delta_encoded(metadata, texts))
            # Without the two options on buffers, a whole row group is held in memory.
            with parquet.ParquetFile(
                path, pre_buffer=False, buffer_size=2**20, read_dictionary=as_dictionaries
            ) as file:
                # Stretches are read side by side already, so only a whole file takes threads.
                batches = file.iter_batches(
                    _rows_per_chunk(len(stored)), row_groups, stored, use_threads=row_groups is None
                )
                yield from self.frames(path, schema, batches)


def _runs_of_row_groups(metadata: pq.FileMetaData, n_columns: int) -> list[list[int]]:
    """A file's row groups, divided into runs of a few chunks or more."""
    n_cells = metadata.num_rows * n_columns
    n_runs = min(metadata.num_row_groups, 1 + n_cells // (4 * CHUNK_CELLS), MAX_STRETCHES)
    if not n_runs:
        return []
    return [run.tolist() for run in np.array_split(range(metadata.num_row_groups), n_runs)]


def _is_text(arrow_type: pa.DataType) -> bool:
    return not arrow_type.num_fields and "string" in str(arrow_type)


def _delta_encoded(metadata: pq.FileMetaData, texts: set[str]) -> set[str]:
    """The columns of text that pyarrow cannot read straight into a dictionary."""
    places = [j for j in range(metadata.num_columns) if metadata.schema.column(j).path in texts]
    if not places:
        return set()
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(place) for group in row_groups for place in places)
    return {chunk.path_in_schema for chunk in chunks if "DELTA" in " ".join(chunk.encodings)}


class Feather(ArrowFiles):
    """Files in Arrow's own format."""

    def _dataset(self, path: Path) -> ds.Dataset:
        return needs("pyarrow.dataset", "files").dataset(path, format="ipc")

    def stored_schema(self, path: Path) -> pa.Schema:
        return self._dataset(path).schema

    def read(self, path: Path) -> Iterator[FrameData]:
        with self.reading(path):
            schema = self.schema(path)
            stored = list(self.stored_names(path, schema).values())
            scanner = self._dataset(path).scanner(
                stored,
                batch_size=_rows_per_chunk(len(stored)),
                batch_readahead=0,
                use_threads=False,
            )
            yield from self.frames(path, schema, scanner.to_batches())
