"""NumPy's .npy files, a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from pathlib import Path

import numpy as np

from expfam._types import Array
from expfam.data.columns import ArrayData, Data
from expfam.errors import DataError
from expfam.io.arrow_columns import without_missing
from expfam.io.files import CHUNK_CELLS, Files


def _memory_mapped(path: Path) -> Array:
    try:
        array: Array = np.lib.format.open_memmap(path, "r")
    except (ValueError, OSError) as error:  # on Windows, a file that is cut short gives the second
        raise DataError(
            f"Cannot read {path} as a whole .npy file of numbers or text: {error}"
        ) from None
    return array


class Npy(Files):
    """Arrays of any shape. Records have columns by name, and a matrix has them by number."""

    option_names = frozenset({"missing"})

    def read(self, path: Path) -> Iterator[Data]:
        array = _memory_mapped(path)
        shape, fields = array.shape, array.dtype.names
        if not shape:
            raise DataError(f"{path} holds a single value, not rows")
        chosen = None
        if fields:
            chosen = self.choose(path, fields)
        elif len(shape) == 2 and self.wanted.required:
            chosen = self.choose(path, range(shape[1]))
        # An item counts as a float at least, since that is what it may be turned into.
        row_bytes = max(8, array.itemsize) * prod(shape[1:])
        rows_per_chunk = max(1, 8 * CHUNK_CELLS // max(1, row_bytes))
        for start in range(0, shape[0], rows_per_chunk):
            # Mapped afresh, since pages that stay mapped count as this process's memory.
            rows = np.array(_memory_mapped(path)[start : start + rows_per_chunk])
            if chosen is None:
                yield self._as_data(rows)
                continue
            columns = {
                name: self._as_data(rows[fields[place]] if fields else rows[:, place])
                for name, place in chosen.items()
            }
            yield self.frame(path, len(rows), columns)

    def _as_data(self, values: Array) -> ArrayData:
        if not self.options.missing:
            return ArrayData(values)
        column = without_missing(ArrayData(values.reshape(-1)), self.options.missing)
        return column.array().map(lambda flat: flat.reshape(values.shape))
