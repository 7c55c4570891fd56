"""The rows of one text file. Whatever could hide a row, or pass for one, is an error."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from expfam.errors import DataError, needs
from expfam.io.csv_layout import Layout
from expfam.io.csv_rows import (
    NUMBER,
    Row,
    cells_of,
    has_number,
    records_of,
    separator_of,
    split,
    tidied,
)
from expfam.io.options import Options
from expfam.io.text_blocks import BLANK, BYTE_ORDER_MARK, LONGEST_ROW, Lines

if TYPE_CHECKING:
    import pyarrow as pa

FOOTER_ROWS = 5  # at the end, in which a total is looked for
TOTAL = re.compile(r"(?i)((grand |sub)?total[es]?|sum|summe|gesamt|average|mean|all|overall):?")
STARTS_AS_TOTAL = re.compile(r"(?i)(grand |sub)?totals?\b")
SENTINEL = "\0"  # each cell of a row that is put after a block, which an open quote would swallow


class Batch(NamedTuple):
    """Some rows, with every cell as text, and the lines that they came from."""

    rows: pa.Table
    lines: Lines
    layout: Layout
    comment: str | None

    def with_rows(self, rows: pa.Table) -> Batch:
        """A part of the rows, from the same lines."""
        return Batch(rows, self.lines, self.layout, self.comment)

    def row(self, place: int) -> Row:
        """The cells of one row."""
        return [column[place].as_py().strip() for column in self.rows.columns]

    def _is_data(self, row: Row) -> bool:
        is_full = len(row) == len(self.layout.header)
        return is_full and has_number(row) and not any(map(TOTAL.match, row))

    def error(
        self, is_at_fault: Callable[[Row], bool], message: str, may_be_footer: bool = False
    ) -> DataError:
        """About the first row that is at fault, or else the last. Lines are counted only now."""
        delimiter, lines = self.layout.delimiter, self.lines
        text = tidied(lines.text, delimiter, self.comment, keep_lines=True)
        records = records_of(text, delimiter)
        rows = cells_of(records, delimiter)
        place = next((i for i, row in enumerate(rows) if is_at_fault(row)), len(rows) - 1)
        line = records[place].line
        if may_be_footer and lines.is_last and place > 0:
            lines_to_end = lines.text.rstrip(BLANK).count("\n") + 1 - line
            if lines_to_end <= 4 * FOOTER_ROWS and not any(map(self._is_data, rows[place + 1 :])):
                footer = lines_to_end + lines.n_dropped
                message += f" If the data end above it, pass footer={footer}."
        return DataError(f"{lines.source}, line {lines.first_line() + line}: {message}")


def batches(
    blocks: Iterator[Lines], layout: Layout, options: Options, places: list[int]
) -> Iterator[Batch]:
    """The checked rows of each block, with at least the columns at these places."""
    width = len(layout.header)
    unfinished: Lines | None = None  # a block that ends within a quoted cell
    n_rows = 0
    for lines in blocks:
        if unfinished is not None:
            lines = lines.after(unfinished)
        text = tidied(lines.text, layout.delimiter, options.comment)
        if not text:
            continue
        batch = _split_block(text, lines, layout, options.comment, places)
        if batch is None:
            unfinished = lines
            continue
        unfinished = None
        if width > 1 or options.header is None:
            _refuse_second_header(batch)
        if lines.is_last and width > 1 and options.footer != 0:
            _refuse_totals(without_empty_rows(batch), is_whole_file=not n_rows)
        n_rows += len(batch.rows)
        yield batch
    if layout.rows and not n_rows:
        raise DataError(f"{lines.source} has rows, but footer= or comment= leaves none of them")


def _split_block(
    text: str, lines: Lines, layout: Layout, comment: str | None, places: list[int]
) -> Batch | None:
    """The rows of a block's tidied text; None if a quoted cell goes on into the next block."""
    width, separator = len(layout.header), separator_of(layout.delimiter)
    has_quotes = '"' in text
    if has_quotes:
        text = text.removesuffix("\n") + "\n" + separator.join([SENTINEL] * width)
    # The first and last columns show a second header. A quote, a total or an empty row needs all.
    needed = sorted({0, *places, width - 1})
    empty_row = separator * (width - 1)
    needs_all = len(needed) == width or has_quotes or lines.is_last or empty_row in text
    keep_blank = width == 1 and not layout.double_spaced
    rows, misfits = split(text, layout.delimiter, width, keep_blank, () if needs_all else needed)
    batch = Batch(rows, lines, layout, comment)

    if has_quotes and not (len(rows) and batch.row(-1)[0] == SENTINEL):
        if lines.is_last or len(text) > LONGEST_ROW:
            raise batch.error(lambda _: False, "a quote is not closed.")
        return None
    if misfits:
        fault = f"expected {width} fields. Mend the line or its quotes, or pass comment=."
        raise batch.error(lambda row: len(row) != width, fault, may_be_footer=True)
    if has_quotes:
        batch = batch.with_rows(rows.slice(0, len(rows) - 1))
        _refuse_swallowed_rows(batch)
    return batch


def without_empty_rows(batch: Batch) -> Batch:
    """Drop the rows with no cell filled. In a file of one column they stay, as missing values."""
    compute, rows = needs("pyarrow.compute", "files"), batch.rows
    # A block is read in part only if it has no empty row.
    has_all_columns = rows.num_columns == len(batch.layout.header)
    if rows.num_columns <= 1 or not has_all_columns:
        return batch
    if np.all(compute.binary_length(rows[0]).to_numpy()):
        return batch
    is_filled = compute.not_equal(compute.binary_join_element_wise(*rows.columns, ""), "")
    return batch.with_rows(rows.filter(is_filled))


def _equal_to(faulty: Sequence[Hashable]) -> Callable[[Row], bool]:
    return lambda row: row == faulty


def _refuse_swallowed_rows(batch: Batch) -> None:
    """Two stray quotes make one cell of the rows between them, and that is legal CSV."""
    compute, separator = needs("pyarrow.compute", "files"), separator_of(batch.layout.delimiter)
    for column in batch.rows.columns:
        for row in batch.rows.filter(compute.match_substring(column, "\n")).to_pylist():
            cells = [cell.strip() for cell in row.values()]
            lines = [line.split(separator) for line in separator.join(cells).split("\n") if line]
            if _look_like_rows(lines, len(cells)):
                fault = f"a quote makes one cell of {len(lines)} lines that look like rows."
                raise batch.error(_equal_to(cells), fault)


def _look_like_rows(lines: list[Row], width: int) -> bool:
    """Whether they all have the table's width, and are many or have a column of numbers."""
    if len(lines) < 2 or any(len(line) != width for line in lines):
        return False
    columns = zip(*lines, strict=True)
    return len(lines) > 5 or any(all(map(NUMBER.fullmatch, column)) for column in columns)


def _refuse_second_header(batch: Batch) -> None:
    """Files that were joined end to end repeat the header, perhaps after a byte-order mark."""
    compute, rows = needs("pyarrow.compute", "files"), batch.rows
    header = [name or "" for name in batch.layout.header]
    if not all(letter in batch.lines.text for letter in f"{header[0]}{header[-1]}"):
        return  # which is quick to see in a file of numbers
    # The first of several columns is compared last, since it may have the mark.
    exact_columns = rows.column_names[1:] if len(header) > 1 else rows.column_names
    for column in reversed(exact_columns):
        name = header[int(column)]
        if not (isinstance(name, str) and len(rows)):
            return
        is_same = compute.equal(rows[column], name)
        rows = rows.filter(is_same) if compute.any(is_same).as_py() else rows.slice(0, 0)
    for cell in rows[0].unique().to_pylist():
        if cell.strip(f'{BYTE_ORDER_MARK}" ') == header[0]:
            fault = "the header comes again. Remove it, or scan the files that were joined."
            raise batch.error(_equal_to([cell.strip(), *header[1:]]), fault)


def _refuse_totals(batch: Batch, is_whole_file: bool) -> None:
    """A total is known by its label; or, since "Total Recall" is a film, by its sums too."""
    n_rows = len(batch.rows)
    if n_rows == 1:
        return  # it has nothing to be the total of
    for place in range(max(n_rows - FOOTER_ROWS, 0), n_rows):
        row = batch.row(place)
        for cell, column in zip(row, batch.rows.columns, strict=True):
            is_total = TOTAL.fullmatch(cell) or (
                STARTS_AS_TOTAL.match(cell) and _has_a_sum(batch, place, is_whole_file)
            )
            # A label that other rows have too is data.
            if is_total and [text.strip() for text in column.to_pylist()].count(cell) == 1:
                fault = f"{cell!r} looks like a footer. If it is data, pass footer=0."
                raise batch.error(_equal_to(row), fault, may_be_footer=True)


def _has_a_sum(batch: Batch, place: int, is_whole_file: bool) -> bool:
    """Whether a cell of this row is about the sum of those above, of which these may be a part."""
    for cell, column in zip(batch.row(place), batch.rows.columns, strict=True):
        if not NUMBER.fullmatch(cell):
            continue
        texts = [text.strip() for text in column[: place + 1].to_pylist()]
        for thousands, decimal in ((",", "."), (".", ",")):
            plain = (text.replace(thousands, "").replace(decimal, ".") for text in texts)
            numbers = [float(text) for text in plain if re.fullmatch(r"-?\d*\.?\d+", text)]
            if not numbers:
                continue
            last, sum_above = numbers[-1], sum(numbers[:-1])
            if abs(last - sum_above) < 0.03 * abs(last) or (last > sum_above and not is_whole_file):
                return True
    return False
