"""JSON Lines: an object on each line, whose fields are the columns."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from expfam.data.columns import Data
from expfam.errors import DataError, needs
from expfam.io.arrow_columns import less_missing, typed_column
from expfam.io.files import Files, places_of
from expfam.io.text_blocks import Lines, blocks

if TYPE_CHECKING:
    import pyarrow as pa


def _table(lines: Lines) -> pa.Table:
    """Each block finds its own types, so whole numbers may be followed by fractions."""
    arrow, json = needs("pyarrow", "files"), needs("pyarrow.json", "files")
    data = arrow.py_buffer(lines.text.encode())
    whole = json.ReadOptions(use_threads=False, block_size=data.size + 1)
    try:
        table = json.read_json(data, whole)
        # Text that looks like a date in one block must be the same label as in the next.
        if dates := [own.name for own in table.schema if arrow.types.is_timestamp(own.type)]:
            as_text = json.ParseOptions(arrow.schema(dict.fromkeys(dates, arrow.string())))
            return json.read_json(data, whole, as_text).select(table.column_names)
        return table
    except arrow.ArrowException as error:
        raise DataError(f"{lines.source}, where row 0 is line {lines.first()}: {error}") from None


class JsonLines(Files):
    takes = frozenset({"missing", "encoding"})

    def read(self, path: Path) -> Iterator[Data]:
        arrow = needs("pyarrow", "files")
        for lines in blocks(path, self.options.encoding):
            if lines.text.strip():
                table = _table(lines)
                # A field that no object of this block has is missing in them all.
                for name in self.sought(path) if self.first else ():
                    if not places_of(name, table.column_names):
                        table = table.append_column(name, arrow.nulls(len(table)))
                columns = {}
                for name, place in self.choose(path, table.column_names).items():
                    values = table[place].combine_chunks()
                    values = values.cast("float64") if arrow.types.is_null(values.type) else values
                    column = typed_column(values, table.field(place), False, str(path))
                    columns[name] = less_missing(column, self.options.missing)
                yield self.frame(path, len(table), columns)
