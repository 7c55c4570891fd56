"""Parquet and .npy files, a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from expfam.data.columns import ArrayData, CodedData, Data, FrameData, as_data
from expfam.data.labels import ABSENT, Encoded, narrowed, object_array
from expfam.errors import DataError, needs
from expfam.io.files import CHUNK_CELLS, Files


def _folder_keys(path: Path) -> dict[str, str]:
    """The columns that a partitioned data set keeps in its folders' names, as in year=2020."""
    return dict(unquote(part).split("=", 1) for part in path.parts[:-1] if "=" in part)


class Parquet(Files):
    def _constant(self, name: str, text: str, n_rows: int) -> Data:
        null = "__HIVE_DEFAULT_PARTITION__"
        if name not in (kinds := vars(self).setdefault("_kinds", {})):
            texts = {_folder_keys(path).get(name, null) for path in self.paths} - {null}
            kinds[name] = int if all(t.isdecimal() and str(int(t)) == t for t in texts) else str
        labels = narrowed(object_array([] if text == null else [kinds[name](text)]))
        return CodedData(
            Encoded(labels, np.full(n_rows, ABSENT * (text == null), np.int8)), None, name
        )

    def read(self, path: Path) -> Iterator[Data]:
        parquet, arrow = needs("pyarrow.parquet", "files"), needs("pyarrow", "files")
        try:
            schema, keys = parquet.read_schema(path), _folder_keys(path)
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            header: list[Any] = [
                None if name in index and name not in (self.names or self.spelled) else name
                for name in schema.names
            ]
            header += [
                name for name in keys if name in (self.names or self.spelled) and name not in header
            ]
            chosen = {name: header[place] for name, place in self.choose(path, header).items()}
            stored = [name for name in chosen.values() if name in schema.names]
            texts = [name for name in stored if "string" in str(schema.field(name).type)]
            # Without these options, a whole row group is held in memory.
            with parquet.ParquetFile(
                path, pre_buffer=False, buffer_size=2**20, read_dictionary=texts
            ) as file:
                for batch in file.iter_batches(max(CHUNK_CELLS // len(chosen), 16), columns=stored):
                    columns = [
                        as_data(batch[name])
                        if name in stored
                        else self._constant(name, keys[name], len(batch))
                        for name in chosen.values()
                    ]
                    yield FrameData(list(chosen), columns)
        except (arrow.ArrowException, OSError) as error:
            raise DataError(f"Cannot read {path} as Parquet: {error}") from None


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
