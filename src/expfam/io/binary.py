"""Parquet and .npy files, a chunk at a time."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from expfam.data.columns import ArrayData, CodedData, Data, FrameData, as_data
from expfam.data.labels import ABSENT, Encoded, as_list, from_dictionary, narrowed, object_array
from expfam.data.streams import Stretch
from expfam.errors import DataError, needs
from expfam.io.files import CHUNK_CELLS, KEPT_CELLS, Files, places_of

NULL = "__HIVE_DEFAULT_PARTITION__"


def _folder_keys(path: Path) -> dict[str, str]:
    """The columns that a partitioned data set keeps in its folders' names, as in year=2020."""
    return dict(unquote(part).split("=", 1) for part in path.parts[:-1] if "=" in part)


def _column(values: Any, declared: bool) -> Data:
    """Numbers and labels go straight to NumPy: any other way makes pyarrow import pandas."""
    types = needs("pyarrow", "files").types
    if not values.null_count and (types.is_floating(values.type) or types.is_integer(values.type)):
        return ArrayData(np.from_dlpack(values))
    if declared:
        labels = narrowed(object_array(values.dictionary.to_pylist()))
        codes = np.from_dlpack(values.indices.cast("int32").fill_null(ABSENT))
        return CodedData(Encoded(labels, codes), tuple(as_list(labels)), None)
    coded = types.is_dictionary(values.type) and from_dictionary(values)
    return CodedData(coded, None, None) if coded else as_data(values)


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    try:
        yield needs("pyarrow.parquet", "files")
    except (needs("pyarrow", "files").ArrowException, OSError) as error:
        raise DataError(f"Cannot read {path} as Parquet: {error}") from None


class Parquet(Files):
    @cached_property
    def _whole_keys(self) -> set[str]:
        """Those whose value is a whole number in every folder."""
        pairs = {pair for path in self.paths for pair in _folder_keys(path).items()}
        texts = {name for name, t in pairs if t != NULL and not re.fullmatch("0|-?[1-9][0-9]*", t)}
        return {name for name, _ in pairs} - texts

    def _constant(self, name: str, text: str, n_rows: int) -> Data:
        labels = [] if text == NULL else [int(text) if name in self._whole_keys else text]
        codes = np.full(n_rows, 0 if labels else ABSENT, np.int8)
        return CodedData(Encoded(narrowed(object_array(labels)), codes), None, name)

    def _chosen(self, path: Path, schema: Any) -> dict[Hashable, Any]:
        """The file's own name for each column. A pandas index or a folder's key must be named."""
        named, index = self.names or self.spelled, schema.pandas_metadata or {}
        index = index.get("index_columns", [])
        header = [None if name in index and name not in named else name for name in schema.names]
        header += [
            name for name in _folder_keys(path) if places_of(name, named) and name not in header
        ]
        return {name: header[place] for name, place in self.choose(path, header).items()}

    def stretches(self) -> list[Stretch]:
        found: list[Stretch] = []
        for path in self.paths:
            with _parquet(path) as parquet:
                index = parquet.read_metadata(path)
                width = len(self._chosen(path, index.schema.to_arrow_schema()))
            count = min(index.num_row_groups, 1 + index.num_rows * width // (4 * CHUNK_CELLS), 16)
            for groups in np.array_split(range(index.num_row_groups), count) if count else ():
                n_rows = sum(index.row_group(group).num_rows for group in groups)
                found.append((n_rows, partial(self.read, path, groups.tolist())))
        # A little data is better kept in memory from pass to pass.
        return found if sum(n_rows for n_rows, _ in found) * width > KEPT_CELLS else []

    def read(self, path: Path, row_groups: list[int] | None = None) -> Iterator[Data]:
        with _parquet(path) as parquet:
            schema, keys = parquet.read_schema(path), _folder_keys(path)
            chosen = self._chosen(path, schema)
            stored = [name for name in chosen.values() if name in schema.names]
            texts = [name for name in stored if "string" in str(schema.field(name).type)]
            in_pandas = (schema.pandas_metadata or {}).get("columns", [])
            declared = {c["name"] for c in in_pandas if c["pandas_type"] == "categorical"} & {
                name for name in stored if hasattr(schema.field(name).type, "index_type")
            }
            # Without these options, a whole row group is held in memory.
            options = {"pre_buffer": False, "buffer_size": 2**20, "read_dictionary": texts}
            size, alone = max(CHUNK_CELLS // len(chosen), 16), row_groups is None
            with parquet.ParquetFile(path, **options) as file:
                for batch in file.iter_batches(size, row_groups, stored, use_threads=alone):
                    columns = [
                        _column(batch[name], name in declared)
                        if name in stored
                        else self._constant(name, keys[name], len(batch))
                        for name in chosen.values()
                    ]
                    yield FrameData(list(chosen), columns)


class Npy(Files):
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
        numbered = len(shape) == 2 and self.required
        chosen = self.choose(path, fields or range(shape[1])) if fields or numbered else None
        step = max(1, 8 * CHUNK_CELLS // max(1, max(8, first.itemsize) * prod(shape[1:])))
        for start in range(0, shape[0], step):
            # Mapped afresh, since pages that stay mapped count as this process's memory.
            rows = np.array(mapped()[start : start + step])
            if chosen is None:
                yield ArrayData(rows)
            else:
                yield as_data(
                    {n: rows[fields[j]] if fields else rows[:, j] for n, j in chosen.items()}
                )
