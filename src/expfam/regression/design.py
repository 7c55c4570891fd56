"""A regression's columns: how they are read, and the pass that expands its misfit."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from expfam._types import Array, Bools, Floats
from expfam.core.stats import Fault
from expfam.data.blas import blas_for
from expfam.data.block import Block
from expfam.data.columns import Data, FrameData
from expfam.data.row_spec import RowSpec
from expfam.data.support import Support
from expfam.errors import DataError
from expfam.regression.expansion import BASE, MISFIT, MOVED, OFFSET, WRONG_WAY, Expansion
from expfam.regression.responses import Response
from expfam.summaries.scatter import Scatter
from expfam.summaries.totals import Totals


class Table(NamedTuple):
    """Some rows, as a copy with one row of the array for each column."""

    values: Floats  # the inputs, and then the target
    offset: Floats | float
    missing: Bools
    bad: Bools


def predictor(coefficients: Floats, inputs: Floats) -> Floats:
    """intercept + coef·inputs, where the intercept is the first of the coefficients."""
    spelling = "j,jn->n" if coefficients.ndim == 1 else "...j,j...->..."
    total: Floats = coefficients[..., 0] + np.einsum(spelling, coefficients[..., 1:], inputs)
    return total


@dataclass(frozen=True, kw_only=True)
class Design(RowSpec):
    """A row has the inputs `on`, the target, and any offset."""

    on: tuple[Hashable, ...]
    offset: Hashable
    limits: Support  # of the target
    ndim: int = 1
    block_cells: int = 2**18

    def blas_limit(self) -> AbstractContextManager[None]:
        return blas_for(len(self.on))

    def aligned(self, data: Data) -> FrameData:
        """The target may be absent, as for a prediction."""
        frame = _frame(data)
        present = [
            name for name in self.columns or () if name != self.target or name in frame.names
        ]
        return frame.select(present or frame.names[:1])

    def inputs_of(self, data: Data) -> tuple[Floats, Floats | float]:
        """The inputs, with a row for each column, and the offset."""
        return self._columns(data, self.on), self._offset(data)

    def table_of(self, data: Data) -> Table:
        values, offset = self._columns(data, (*self.on, self.target)), self._offset(data)
        target = values[-1]
        bad = ~(self.limits.contains(target) | np.isnan(target))
        total = values.sum(axis=0) + offset
        if np.isfinite(total).all():
            return Table(values, offset, np.zeros(len(target), bool), bad)
        bad |= np.isinf(values).any(axis=0) | np.isinf(offset)
        return Table(values, offset, np.isnan(total) & ~bad, bad)

    @staticmethod
    def _columns(data: Data, names: tuple[Hashable, ...]) -> Floats:
        return _frame(data).select(names).numbers().T if names else np.empty((0, data.shape[0]))

    def _offset(self, data: Data) -> Floats | float:
        return 0.0 if self.offset is None else self._columns(data, (self.offset,))[0]

    def first_fault(self, block: Block) -> Fault:
        """Of a block that has a bad row."""
        row = int(block.counted(self.table_of(block.data).bad).argmax())
        cells = block.data.box((slice(row, row + 1),)).floats()[0]
        values = dict(zip(_frame(block.data).names, cells, strict=True))
        column = next((name for name, value in values.items() if np.isinf(value)), self.target)
        rule = self.limits.text if column == self.target else "finite numbers"
        return Fault(block.position(row), float(values[column]), f"Regression needs {rule}", column)


def _frame(data: Data) -> FrameData:
    if not isinstance(data, FrameData):
        raise DataError("Regression needs a data frame, or a dict of columns")
    return data


@np.errstate(all="ignore")
def expand(
    design: Design,
    response: Response,
    block: Block,
    at: Floats,
    step: Floats | None = None,
    observed: bool = False,
) -> Expansion:
    """The misfit about `at`, which has the coefficients of each of the block's groups.

    With the `step` that led there, it also totals how that moved the rows, to show separation. With
    `observed`, it takes the observed curvature where that is always positive.
    """
    values, offset, missing, bad = design.table_of(block.data)
    groups = 0 if block.n_groups == 1 else block.row_codes()
    inputs, target = values[:-1], values[-1]
    eta = predictor(at[groups], inputs) if at.any() else 0.0
    misfit, score, weight = response.terms(target, eta + offset + np.zeros(len(target)))
    terms = np.zeros((WRONG_WAY + 1, len(target)))
    terms[MISFIT], terms[BASE], terms[OFFSET] = misfit, response.base(target), offset
    if step is not None:
        moved = predictor(step[groups], inputs)
        end = response.link.forward(target / response.trials)
        towards_end = ~np.isfinite(end) & ((moved > 0) == (end > 0))
        terms[MOVED], terms[WRONG_WAY] = moved**2, np.where(towards_end, 0, moved**2)
    if observed and response.has_own_curvature:
        weight = np.maximum(1 + score, 1e-8)
    if not response.is_linear:
        weight = np.maximum(weight, 1e-100 * np.abs(score))
    values[-1] = score / weight  # the working residual

    usable = ~(missing | bad)
    weights: Array | None = None
    if block.weights is not None:
        weights = usable * 1.0 * block.weights
    elif not usable.all():
        weights = usable * 1.0
    sums = block.weighing(weights).sums(terms.T)
    if not response.is_linear:
        weights = weight if weights is None else np.where(weights > 0, weight * weights, 0)
    working = Scatter.of(block.weighing(weights).holding_numbers(values.T))
    return Expansion(Totals(block.tally(missing, bad), sums), working, np.array(at))
