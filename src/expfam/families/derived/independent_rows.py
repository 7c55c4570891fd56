"""The rows of `Independent`: a column for each part, read as that part reads it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, TypeVar

import numpy as np

from expfam._types import Floats
from expfam.core import draws
from expfam.core.components import Product
from expfam.data.columns import ArrayData, Data
from expfam.data.containers import as_data
from expfam.data.pointwise import ROWS_PER_CALL
from expfam.data.row_spec import COMPILED_CELLS, RowSpec
from expfam.families.base import BaseFamily
from expfam.summaries.joint import Joint

T = TypeVar("T")


def total(by_column: Iterable[Floats | float]) -> Floats:
    """The sum of a term for each column. The terms broadcast together."""
    result: Floats = np.zeros(())
    for term in by_column:
        result = result + term
    return result


@dataclass(frozen=True, kw_only=True)
class ColumnRows(RowSpec):
    """Each column is read as its own family reads it."""

    parts: Mapping[Hashable, RowSpec]
    by_name: bool  # whether the keys of `parts` are names, and not positions
    ndim: int = 1

    def read(self, data: Any) -> Data:
        if isinstance(data, list | tuple) and any(part.has_labels for part in self.parts.values()):
            return ArrayData(np.array(data, dtype=object))  # so that each label keeps its type
        return as_data(data)

    def states_in(self, name: Hashable, place: int) -> Sequence[Hashable] | None:
        part = self.parts.get(name if self.by_name else place)
        return None if part is None else part.states_in(name, 0)


def _product_measure(parts: Mapping[Hashable, RowSpec]) -> str:
    """The name of the measure, which does not depend on the order of the columns."""
    measures = {str(column): part.measure for column, part in parts.items()}
    if len(distinct := set(measures.values())) == 1:
        return distinct.pop()
    each = (f"{measures[column]} in {column}" for column in sorted(measures))
    return "product of " + ", ".join(each)


class ColumnFamily(Product[BaseFamily], BaseFamily[Joint]):
    """A family whose parts each describe one column."""

    _by_name: bool

    @cached_property
    def row_spec(self) -> RowSpec:
        parts = {column: part.row_spec for column, part in self.named_parts.items()}
        return ColumnRows(
            parts=parts,
            by_name=self._by_name,
            width=len(parts),
            columns=self.column_names,
            measure=_product_measure(parts),
            block_cells=max(COMPILED_CELLS, ROWS_PER_CALL * len(parts)),
            in_place=all(part.in_place for part in parts.values()),
        )

    @property
    def cells_per_draw(self) -> int:
        # Columns are drawn one at a time, so more of them must not shorten the pieces without end.
        return prod(self.batch_shape) * min(len(self.named_parts), draws.CELLS // ROWS_PER_CALL)

    def _split(self, data: Data) -> list[Data]:
        """The rows as one column for each part."""
        return [data.column(j) for j in range(self.checked_width(data))]

    def _beside(self, items: Iterable[T]) -> Iterator[tuple[Hashable, BaseFamily, T]]:
        """Each column's key and family, with its own one of the items."""
        return zip(self.named_parts, self.named_parts.values(), items, strict=True)
