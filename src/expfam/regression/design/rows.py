"""What a row of a regression is, and the variables of some rows."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Array, Bools, Floats, Ints
from expfam.core.stats import Fault
from expfam.data.blas import blas_for
from expfam.data.block import Block, Position
from expfam.data.columns import Data, FrameData
from expfam.data.labels import ABSENT, as_list, positions, shortened
from expfam.data.partly_known import PartlyKnown
from expfam.data.remedies import LEAVE_OUT, remedy_for_value
from expfam.data.row_spec import COMPILED_CELLS, NUMBERS_OR_LABELS, RowSpec
from expfam.data.support import COUNTS, POSITIVE, REAL, Support
from expfam.errors import DataError
from expfam.regression.design.expressions import (
    Expression,
    Variable,
    columns_of,
    is_declared_factor,
    name_of,
)
from expfam.regression.design.terms import Coding, Levels, levels_of

UNSEEN = -2  # the code of a label that is no level


@dataclass(frozen=True, kw_only=True)
class RegressionRows(RowSpec):
    """A row has the inputs of every term, the target, and any offset, exposure or trials."""

    inputs: tuple[Variable, ...]
    response: Variable  # the target's column, or an expression of it
    family_name: str
    family_code: str  # that makes the family, for an error's advice
    of_target: RowSpec  # as its family takes it
    limits: Support  # of the target, beside any `atoms`
    levels: Levels
    offset: Variable = None
    exposure: Hashable = None
    trials: Hashable = None  # the name of their column
    fixed_trials: int = 1
    ndim: int = 1
    block_cells: int = COMPILED_CELLS

    @property
    def of_ordered_value(self) -> RowSpec:
        return self if self.atoms else self.of_target

    def blas_limit(self) -> AbstractContextManager[None]:
        return blas_for(len(self.inputs))

    def aligned(self, data: Data) -> FrameData:
        """The target may be absent, as for a prediction."""
        frame = as_frame(data)
        present = [
            name for name in self.columns or () if name != self.target or name in frame.names
        ]
        return frame.select(present or frame.names[:1])

    def states_in(self, name: Hashable, place: int) -> Sequence[Hashable] | None:
        if name == self.target:
            return self.of_target.states_in(name, place)
        readers = [variable for variable in self.inputs if name in columns_of(variable)]
        for variable in readers:
            own = levels_of(variable, self.levels)
            if own is not None or is_declared_factor(variable):
                return own or ()
        return NUMBERS_OR_LABELS if readers == [name] else None


def as_frame(data: Data) -> FrameData:
    """The data, if they have named columns."""
    if not isinstance(data, FrameData):
        advice = (
            "For one row of a frame, pass frame.iloc[[i]]"
            if len(data.shape) == 1
            else "Name an array's columns, as by dict(zip(names, array.T))"
        )
        raise DataError(f"Regression needs a data frame, or a dict of columns. {advice}.")
    return data


class Targets(NamedTuple):
    """What is known of each row's target: it lies in (low, high], or with no high is `low`."""

    low: Array
    high: Floats | None
    entry: Floats | None
    trials: Array | None
    typical: Array  # a value in the support that is typical of what is known

    def take(self, rows: slice | Array) -> Targets:
        """Some of the rows, as floats."""
        low, high, entry, trials, typical = (
            None if column is None else column[rows].astype(np.float64, copy=False)
            for column in self
        )
        assert low is not None and typical is not None
        return Targets(low, high, entry, trials, typical)


class Flaw(NamedTuple):
    """The rows in which a variable has a value that it cannot have."""

    rows: Bools
    variable: Variable
    values: Array
    rule: str
    support: Support | None  # None where the fault is more successes than trials


class Reading:
    """The variables of some rows. As they are read, it notes the rows that lack one or are bad."""

    def __init__(self, spec: RegressionRows, data: Data) -> None:
        self.spec, self.frame, self.n_rows = spec, as_frame(data), data.shape[0]
        self._read: dict[Variable, Array] = {}
        self._gaps: list[Bools] = []
        self._flaws: list[Flaw] = []
        self._unseen: list[tuple[Variable, Array]] = []

    # Variables

    def _column(self, name: Hashable) -> Array:
        try:
            return self.frame.column_named(name).numbers()
        except DataError as error:
            if name not in self.frame.names or ", line " in str(error):
                raise
            advice = ". For a target of labels, use Categorical()" * (name == self.spec.target)
            raise DataError(f"{error} in column {name!r}{advice}") from None

    def _screened(self, variable: Variable, values: Array, support: Support) -> Array:
        if kernels.all_within(values, support.bounds):
            return values
        is_gap = np.isnan(values)
        if isinstance(variable, Expression):  # the log of a negative number is no gap
            is_gap = np.any([np.isnan(self._column(name)) for name in variable.columns], axis=0)
        is_fine = support.contains(values) | is_gap
        if variable == self.spec.response:
            is_fine |= np.isin(values, self.spec.atoms)
        self._gaps.append(is_gap)
        self._flaws.append(Flaw(~is_fine, variable, values, support.text, support))
        return values

    def numbers(self, variable: Variable, support: Support = REAL) -> Array:
        """Where they lie, if they are a column that the kernels can read."""
        if variable not in self._read:
            if isinstance(variable, Expression):
                values = variable.evaluate(lambda name: self._column(name).astype(np.float64))
            else:
                values = self._column(variable)
            self._read[variable] = self._screened(variable, values, support)
        elif support is not REAL:
            self._screened(variable, self._read[variable], support)
        return self._read[variable]

    def codes(self, variable: Variable, levels: tuple[Hashable, ...], first: int = 0) -> Array:
        """Each row's place among the levels from `first`, and a negative number if it has none."""
        if variable not in self._read:
            labels, found = self.frame.column_named(columns_of(variable)[0]).numbered()
            places = positions(as_list(labels), levels)
            by_code = np.append(np.where(places == ABSENT, UNSEEN, places), ABSENT)
            narrow = by_code.astype(np.min_scalar_type(-len(levels) - 3))
            is_in_order = np.array_equal(places, np.arange(len(places)))
            codes = found.astype(narrow.dtype, copy=False) if is_in_order else narrow.take(found)
            if codes.min(initial=0) < 0:
                self._gaps.append(codes == ABSENT)
                self._unseen.append((variable, codes))
            self._read[variable] = codes
        return self._read[variable] - first if first else self._read[variable]

    def coded(self, coding: Coding) -> tuple[Array | None, Array | None]:
        """A term's code and its value in each row. Either is None if it has no such variable."""
        numbers = [self.numbers(variable) for variable in coding.numbers]
        values = None
        if numbers:
            values = reduce(lambda a, b: np.multiply(a, b, dtype=np.float64), numbers)
        each = [self.codes(*contrast) for contrast in coding.contrasts]
        if len(each) < 2:
            return (each[0] if each else None), values
        codes, stride = np.zeros(self.n_rows, np.int64), 1
        for own, contrast in zip(each, coding.contrasts, strict=True):
            codes += own * np.int64(stride)
            stride *= contrast.width
        codes[reduce(np.minimum, each) < 0] = ABSENT
        return codes.astype(np.min_scalar_type(-stride)), values

    def offset(self) -> Array | None:
        """With the log of any exposure."""
        spec = self.spec
        offset = None if spec.offset is None else self.numbers(spec.offset)
        if spec.exposure is None:
            return offset
        with np.errstate(all="ignore"):
            logs: Floats = np.log(self.numbers(spec.exposure, POSITIVE), dtype=np.float64)
        return logs if offset is None else logs + offset

    def trials(self) -> Array | None:
        """None where there is one in each row."""
        spec = self.spec
        if spec.trials is not None:
            return self.numbers(spec.trials, COUNTS)
        if spec.fixed_trials == 1:
            return None
        return np.broadcast_to(float(spec.fixed_trials), self.n_rows)

    def targets(
        self, position: Callable[[int], Position] = int, weights: Array | None = None
    ) -> Targets:
        """A label is given as the number of its state."""
        spec, column = self.spec, self.frame.column_named(self.spec.target)
        trials, high, entry = self.trials(), None, None
        if spec.of_target.has_labels:
            low = typical = self.codes(spec.target, spec.of_target.states or ())
        elif not isinstance(column, PartlyKnown):
            low = typical = self.numbers(spec.response, spec.limits)
        elif isinstance(spec.response, Expression):
            raise ValueError(
                f"With event=, upper= or entry= the target must be a column, not {spec.response}"
            )
        else:
            low, high, entry = column.ends(spec.of_target, position, weights)
            typical = kernels.typical_values(low, high, spec.limits.bounds)
            self._screened(spec.target, typical, spec.limits)
        if trials is not None and spec.trials is not None:
            rule = f"no more successes than the trials in {spec.trials!r}"
            self._flaws.append(Flaw(typical > trials, spec.target, typical, rule, None))
            self._gaps.append(trials == 0)  # such a row says nothing
        return Targets(low, high, entry, trials, typical)

    # The rows, by the variables that have been read

    def bad(self) -> Bools | None:
        """Which have a value outside its range; None if there are none."""
        bad = reduce(np.logical_or, [flaw.rows for flaw in self._flaws]) if self._flaws else None
        return bad if bad is not None and bad.any() else None

    def missing(self) -> Bools | None:
        """Which lack a variable; None if there are none."""
        missing = reduce(np.logical_or, self._gaps) if self._gaps else None
        return missing if missing is not None and missing.any() else None

    def unseen(self, variable: Variable) -> Bools:
        """Which have a label that is none of a factor's levels."""
        is_unseen: Bools = self._read[variable] == UNSEEN
        return is_unseen

    def require_levels(self, weights: Array | None = None, but: Variable = None) -> None:
        """Raise DataError if a row that counts has a label that is no level."""
        missing = self.missing() if self._unseen else None
        for variable, codes in self._unseen:
            is_wrong = (codes == UNSEEN) & (variable != but)
            is_wrong &= True if missing is None else ~missing
            is_wrong &= True if weights is None else weights > 0
            if is_wrong.any():
                raise self._no_level(variable, np.flatnonzero(is_wrong)[:1])

    def _no_level(self, variable: Variable, row: Ints) -> DataError:
        column = columns_of(variable)[0]
        label = as_list(self.frame.column_named(column).take(row).labels().labels)[0]
        known = levels_of(variable, self.spec.levels) or self.spec.of_target.states or ()
        return DataError(
            f"Column {column!r} has the label {label!r}, which has no coefficient: the model's "
            f"levels are {shortened(known)}. Fit it to rows that have that label too, or map the "
            "label to one of those."
        )

    def first_fault(self, block: Block) -> Fault | None:
        """Among the rows of their block that have weight."""
        if (bad := self.bad()) is None or not (bad := block.counted(bad)).any():
            return None
        row = int(bad.argmax())
        flaw = next(flaw for flaw in self._flaws if flaw.rows[row])
        is_target = flaw.variable in (self.spec.response, self.spec.target)
        needer = f"{self.spec.family_name} regression" if is_target else "Regression"
        if not is_target and flaw.variable == self.spec.exposure:
            needer = "exposure="
        value, rule = float(flaw.values[row]), f"{needer} needs {flaw.rule}"
        if flaw.support is None:
            remedy = "The trials must count the successes and the failures together."
        elif isinstance(flaw.variable, Expression) and not np.isfinite(value):
            remedy = "Drop such rows, or write an expression that is finite in them."
        elif is_target:
            model = f"Regression({self.spec.family_code}, ...)"
            remedy = remedy_for_value(value, flaw.support, model)
        else:
            remedy = LEAVE_OUT
        return Fault(block.position(row), value, rule, name_of(flaw.variable), remedy=remedy)
