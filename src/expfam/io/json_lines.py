"""JSON Lines: an object on each line, whose fields are the columns."""

from __future__ import annotations

import json
import re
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

# Python's json module writes NaN, which JSON lacks. The first group is any text in quotes.
TEXT_OR_NAN = re.compile(r'("(?:[^"\\\n]|\\.)*+")|\bNaN\b')


def _parsed(lines: Lines) -> pa.Table:
    """Each block finds its own types, so whole numbers may be followed by fractions."""
    arrow, arrow_json = needs("pyarrow", "files"), needs("pyarrow.json", "files")
    text = lines.text
    if "NaN" in text:
        text = TEXT_OR_NAN.sub(lambda found: found[1] or "null", text)
    data = arrow.py_buffer(text.encode())
    in_one_piece = arrow_json.ReadOptions(use_threads=False, block_size=data.size + 1)
    try:
        table = arrow_json.read_json(data, in_one_piece)
        # Text that looks like a date in one block must be the same label as in the next.
        if dates := [field.name for field in table.schema if arrow.types.is_timestamp(field.type)]:
            as_text = arrow_json.ParseOptions(arrow.schema(dict.fromkeys(dates, arrow.string())))
            return arrow_json.read_json(data, in_one_piece, as_text).select(table.column_names)
        return table
    except arrow.ArrowException as error:
        raise _explained(error, lines) from None


def _explained(error: Exception, lines: Lines) -> DataError:
    """pyarrow says neither which line is no JSON, nor what to do."""
    first_line = lines.first_line()
    for number, line in enumerate(lines.text.split("\n"), first_line):
        if line.strip() and (fault := _fault_of(line.strip())):
            return DataError(f"{lines.source}, line {number}: {fault}")
    return DataError(f"{lines.source}, where row 0 is line {first_line}: {error}")


def _fault_of(line: str) -> str | None:
    """Why a line is no JSON object; None if it is one."""
    if line.startswith("["):
        return "this is an array. Read it with pandas.read_json, or save one object a line."
    constants: list[str] = []
    try:
        is_object = isinstance(json.loads(line, parse_constant=constants.append), dict)
    except (ValueError, RecursionError):
        is_object = False
    if not is_object:
        return f"expected one whole JSON object, but found {line[:60]!r}. Mend or remove the line."
    if {"Infinity", "-Infinity"}.intersection(constants):
        return "JSON has no Infinity. Save such data as CSV or as Parquet."
    return None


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
