"""Which columns are factors, and their levels over all the rows."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from decimal import Decimal
from functools import partial
from numbers import Real

import numpy as np

from expfam._types import Bools
from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.labels import as_list, object_array, shortened, sort_order, stray_among_numbers
from expfam.errors import NOTHING, DataError, NoMLEError
from expfam.regression.design.expressions import (
    Expression,
    Variable,
    columns_of,
    is_declared_factor,
    name_of,
)
from expfam.regression.design.rows import Reading, RegressionRows, as_frame
from expfam.regression.design.terms import levels_of

FIRST_ROWS = 256  # that show whether a column of objects holds numbers

# For each variable: the labels that occur, and any that its type declares, in their order.
Found = list[tuple[dict[Hashable, None], dict[Hashable, None]]]


def _holds_labels(column: Data) -> bool:
    if column.numeric or column.categories is not None:
        return not column.numeric
    labels = as_list(column.box((slice(0, FIRST_ROWS),)).labels().labels)
    labels = labels or as_list(column.labels().labels)
    return not all(isinstance(label, Real | Decimal) for label in labels)


def unlisted_factors(spec: RegressionRows, data: Data) -> list[Variable]:
    """The inputs that are factors by their columns or by C(), and that have no levels yet."""
    frame = as_frame(data)
    unlisted = [variable for variable in spec.inputs if levels_of(variable, spec.levels) is None]
    return [
        variable
        for variable in unlisted
        if is_declared_factor(variable)
        or (
            not (isinstance(variable, Expression) or frame.numeric)
            and _holds_labels(frame.column_named(variable))
        )
    ]


def levels_in(
    spec: RegressionRows, rows: Rows, variables: Sequence[Variable]
) -> dict[Hashable, tuple[Hashable, ...]]:
    """One pass: the labels of the rows that count, in their type's order or else sorted."""
    found = rows.fold(partial(_found_in, spec, variables), _united, True)
    if found is None:
        raise DataError("There are no rows to fit")
    levels = {}
    for variable, (seen, declared) in zip(variables, found, strict=True):
        others = object_array(_tidy(label) for label in seen if label not in declared)
        own = (*(label for label in declared if label in seen), *others[sort_order(others)])
        if not (declared or is_declared_factor(variable) or variable == spec.target):
            _require_labels(variable, own)
        if len(own) < 2:
            _refuse_constant(variable, own)
        levels[name_of(variable)] = own
    return levels


def _found_in(spec: RegressionRows, variables: Sequence[Variable], block: Block) -> Found:
    frame = as_frame(block.data)
    columns = [frame.column_named(columns_of(variable)[0]) for variable in variables]
    encoded = [column.numbered() for column in columns]
    gaps = [codes < 0 for _, codes in encoded if codes.min(initial=0) < 0]
    gaps += _gaps_in_others(spec, variables, block)
    counted = ~np.any(gaps, axis=0) if gaps else slice(None)
    found: Found = []
    for column, (labels, codes) in zip(columns, encoded, strict=True):
        occurs = np.zeros(len(labels), bool)
        occurs[codes[counted].astype(np.intp)] = True
        found.append(
            (dict.fromkeys(as_list(labels[occurs])), dict.fromkeys(column.categories or ()))
        )
    return found


def _gaps_in_others(spec: RegressionRows, skipped: Sequence[Variable], block: Block) -> list[Bools]:
    """Masks of the rows that will be left out. A level that only they have has no estimate."""
    reading = Reading(spec, block.data)
    for variable in spec.inputs:
        if variable not in skipped:
            levels = levels_of(variable, spec.levels)
            reading.numbers(variable) if levels is None else reading.codes(variable, levels)
    reading.offset()
    if spec.target not in skipped and spec.target in reading.frame.names:
        reading.targets(block.position, block.weights)
    masks = [reading.missing(), None if block.weights is None else block.weights == 0]
    return [mask for mask in masks if mask is not None and mask.any()]


def _united(parts: list[Found]) -> Found:
    for part in parts[1:]:
        for (seen, declared), (more_seen, more_declared) in zip(parts[0], part, strict=True):
            seen.update(more_seen)
            declared.update(more_declared)
    return parts[0]


def _tidy(label: Hashable) -> Hashable:
    """A column of whole numbers is one of floats as soon as it has a gap."""
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _require_labels(variable: Variable, labels: Sequence[Hashable]) -> None:
    """Refuse what would become a factor only by accident."""
    advice = f"If it is a factor, write C({variable}) in a formula, or list its levels in levels=."
    if (stray := stray_among_numbers(labels)) is not None:
        raise DataError(
            f"Column {variable!r} looks like numbers, but holds text such as {stray!r}. Convert "
            f"it to numbers. {advice}"
        )
    if any(hasattr(label, "isoformat") or isinstance(label, np.generic) for label in labels[:1]):
        raise DataError(
            f"Column {variable!r} holds times, such as {labels[0]!r}. For a trend, convert it to "
            f"numbers. {advice}"
        )


def _refuse_constant(variable: Variable, labels: Sequence[Hashable]) -> None:
    if not labels:
        raise DataError(NOTHING)
    raise NoMLEError(
        f"Regression has no maximum-likelihood estimate: {name_of(variable)!r} is constant, with "
        f"only the label {shortened(labels)}. Drop it, or add rows."
    )
