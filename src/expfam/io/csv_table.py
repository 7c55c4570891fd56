"""The rows of one text file. Whatever could hide a row, or pass for one, is an error."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from expfam.errors import DataError, needs
from expfam.io.csv_layout import NUMBER, Layout
from expfam.io.csv_rows import cells_of, records, separator_of, split, tidied
from expfam.io.options import Options
from expfam.io.text_blocks import BLANK, LONGEST_ROW, Lines

if TYPE_CHECKING:
    import pyarrow as pa

FOOTER = 5  # rows at the end, in which a total is looked for
TOTAL = re.compile(r"(?i)((grand |sub)?total[es]?|sum|summe|gesamt|average|mean|all|overall):?")
END = "\0"  # the cells of a row that is put after a block, and that an open quote would swallow


class Batch(NamedTuple):
    """Some rows, with every cell as text, and the lines that they came from."""

    rows: pa.Table
    lines: Lines
    layout: Layout
    comment: str | None

    def row(self, place: int) -> list[str]:
        return [column[place].as_py().strip() for column in self.rows.columns]

    def _is_data(self, cells: list[str]) -> bool:
        is_full = len(cells) == len(self.layout.header) and any(map(NUMBER.fullmatch, cells))
        return is_full and not any(map(TOTAL.match, cells))

    def error(
        self, is_at_fault: Callable[[list[str]], bool], message: str, may_be_footer: bool = False
    ) -> DataError:
        """About the first row that is at fault, or else the last. Lines are counted only now."""
        delimiter, lines = self.layout.delimiter, self.lines
        found = records(tidied(lines.text, delimiter, self.comment, keep_lines=True), delimiter)
        rows = cells_of(found, delimiter)
        place = next((i for i, cells in enumerate(rows) if is_at_fault(cells)), len(rows) - 1)
        line = found[place].line
        below = lines.text.rstrip(BLANK).count("\n") + 1 - line
        is_end = lines.is_last and place and not any(map(self._is_data, rows[place + 1 :]))
        if may_be_footer and is_end and below <= 4 * FOOTER:
            message += f" If the data end above it, pass footer={below + lines.dropped}."
        return DataError(f"{lines.source}, line {lines.first() + line}: {message}")


def batches(
    blocks: Iterator[Lines], layout: Layout, options: Options, wanted: list[int]
) -> Iterator[Batch]:
    """The other columns are left out, but where a quote, an empty row or a total needs them."""
    width, delimiter, unclosed, count = len(layout.header), layout.delimiter, None, 0
    last_row, empty_row = (separator_of(delimiter).join([cell] * width) for cell in (END, ""))
    few = sorted({0, *wanted, width - 1})
    for lines in blocks:
        if unclosed is not None:
            lines = lines._replace(text=unclosed.text + lines.text, first=unclosed.first)
        if not (text := tidied(lines.text, delimiter, options.comment)):
            continue
        if quoted := '"' in text:
            text = text.removesuffix("\n") + "\n" + last_row
        only = () if len(few) == width or quoted or lines.is_last or empty_row in text else few
        rows, others = split(text, delimiter, width, width == 1 and not layout.double_spaced, only)
        batch = Batch(rows, lines, layout, options.comment)
        unclosed = lines if quoted and not (len(rows) and batch.row(-1)[0] == END) else None
        if unclosed and (lines.is_last or len(text) > LONGEST_ROW):
            raise batch.error(lambda _: False, "a quote is not closed.")
        if unclosed:
            continue
        if others:
            fault = f"expected {width} fields. Mend the line or its quotes, or pass comment=."
            raise batch.error(lambda cells: len(cells) != width, fault, may_be_footer=True)
        batch = batch._replace(rows=rows.slice(0, len(rows) - quoted))
        if quoted:
            _refuse_swallowed_rows(batch)
        if width > 1 or options.header is None:
            _refuse_second_header(batch)
        if lines.is_last and width > 1 and options.footer != 0:
            _refuse_totals(less_empty_rows(batch), is_whole=not count)
        count += len(batch.rows)
        yield batch
    if layout.rows and not count:
        raise DataError(f"{lines.source} has rows, but footer= or comment= leaves none of them")


def less_empty_rows(batch: Batch) -> Batch:
    """In a file of one column, an empty row is a missing value."""
    compute, rows = needs("pyarrow.compute", "files"), batch.rows
    is_whole = 1 < rows.num_columns == len(batch.layout.header)
    if not is_whole or np.all(compute.binary_length(rows[0]).to_numpy()):
        return batch
    filled = compute.not_equal(compute.binary_join_element_wise(*rows.columns, ""), "")
    return batch._replace(rows=rows.filter(filled))


def _refuse_swallowed_rows(batch: Batch) -> None:
    """Two stray quotes make one cell of the rows between them, and that is legal CSV."""
    compute, separator = needs("pyarrow.compute", "files"), separator_of(batch.layout.delimiter)
    for column in batch.rows.columns:
        for row in batch.rows.filter(compute.match_substring(column, "\n")).to_pylist():
            cells = [cell.strip() for cell in row.values()]
            lines = [line.split(separator) for line in separator.join(cells).split("\n") if line]
            if len(lines) > 1 and all(len(line) == len(cells) for line in lines):
                numeric = any(all(map(NUMBER.fullmatch, own)) for own in zip(*lines, strict=True))
                if numeric or len(lines) > 5:
                    fault = f"a quote makes one cell of {len(lines)} lines that look like rows."
                    raise batch.error(cells.__eq__, fault)


def _refuse_second_header(batch: Batch) -> None:
    """As there is in files that were joined end to end, perhaps after a byte-order mark."""
    compute, rows = needs("pyarrow.compute", "files"), batch.rows
    header = [name or "" for name in batch.layout.header]
    if not all(letter in batch.lines.text for letter in f"{header[0]}{header[-1]}"):
        return  # which is quick to see in a file of numbers
    for column in reversed(rows.column_names[len(header) > 1 :]):
        if not (isinstance(name := header[int(column)], str) and len(rows)):
            return
        same = compute.equal(rows[column], name)
        rows = rows.filter(same) if compute.any(same).as_py() else rows.slice(0, 0)
    for cell in rows[0].unique().to_pylist():
        if cell.strip('\ufeff" ') == header[0]:
            fault = "the header comes again. Remove it, or scan the files that were joined."
            raise batch.error([cell.strip(), *header[1:]].__eq__, fault)


def _refuse_totals(batch: Batch, is_whole: bool) -> None:
    """By a label that can only be one; or, since "Total Recall" is a film, by the sums too."""
    columns = batch.rows.columns
    for place in range(max(len(batch.rows) - FOOTER, len(batch.rows) == 1), len(batch.rows)):
        for cell, column in zip(row := batch.row(place), columns, strict=True):
            hinted = re.match(r"(?i)(grand |sub)?totals?\b", cell)
            is_total = TOTAL.fullmatch(cell) or (hinted and _sums_up(batch, place, is_whole))
            if is_total and [own.strip() for own in column.to_pylist()].count(cell) == 1:
                fault = f"{cell!r} looks like a footer. If it is data, pass footer=0."
                raise batch.error(row.__eq__, fault, may_be_footer=True)


def _sums_up(batch: Batch, place: int, is_whole: bool) -> bool:
    """Whether a cell of this row is about the sum of those above, of which these may be a part."""
    for cell, column in zip(batch.row(place), batch.rows.columns, strict=True):
        texts = [text.strip() for text in column[: place + 1].to_pylist()]
        for thousands, decimal in (",.", ".,") if NUMBER.fullmatch(cell) else ():
            plain = (text.replace(thousands, "").replace(decimal, ".") for text in texts)
            *above, last = [float(t) for t in plain if re.fullmatch(r"-?\d*\.?\d+", t)] or [0]
            if abs(last - sum(above)) < 0.03 * abs(last) or (last > sum(above) and not is_whole):
                return True
    return False
