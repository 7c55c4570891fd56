"""JSON Lines: an object on each line, whose fields are the columns."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from expfam.data.columns import FrameData
from expfam.errors import DataError, needs
from expfam.io.arrow_columns import typed_column, without_missing
from expfam.io.column_names import places_of
from expfam.io.files import Files
from expfam.io.text_blocks import Lines, blocks

if TYPE_CHECKING:
    import pyarrow as pa


def _parsed(lines: Lines) -> pa.Table:
    """Each block finds its own types, so whole numbers may be followed by fractions."""
    arrow, json = needs("pyarrow", "files"), needs("pyarrow.json", "files")
    data = arrow.py_buffer(lines.text.encode())
    in_one_piece = json.ReadOptions(use_threads=False, block_size=data.size + 1)
    try:
        table = json.read_json(data, in_one_piece)
        # Text that looks like a date in one block must be the same label as in the next.
        if dates := [field.name for field in table.schema if arrow.types.is_timestamp(field.type)]:
            as_text = json.ParseOptions(arrow.schema(dict.fromkeys(dates, arrow.string())))
            return json.read_json(data, in_one_piece, as_text).select(table.column_names)
        return table
    except arrow.ArrowException as error:
        if lines.text.lstrip().startswith("["):
            raise DataError(
                f"{lines.source} holds an array, not an object on each line. Read it with "
                "pandas.read_json, or save it with one object a line."
            ) from None
        where = f"{lines.source}, where row 0 is line {lines.first_line()}"
        raise DataError(f"{where}: {error}") from None


class JsonLines(Files):
    """Files with a JSON object on each line."""

    option_names = frozenset({"missing", "encoding"})

    def read(self, path: Path) -> Iterator[FrameData]:
        for lines in blocks(path, self.options.encoding):
            if lines.text.strip():
                yield self._chosen_columns(path, _parsed(lines))

    def _chosen_columns(self, path: Path, table: pa.Table) -> FrameData:
        arrow = needs("pyarrow", "files")
        if self.names:
            # A field that no object of a later block has is missing in them all.
            for name in self.sought(path):
                if not places_of(name, table.column_names):
                    table = table.append_column(name, arrow.nulls(len(table)))
        columns = {}
        for name, place in self.choose(path, table.column_names).items():
            values = table[place].combine_chunks()
            if arrow.types.is_null(values.type):
                values = values.cast("float64")
            column = typed_column(values, table.field(place), path)
            columns[name] = without_missing(column, self.options.missing)
        return self.frame(path, len(table), columns)
