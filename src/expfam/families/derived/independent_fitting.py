"""The fit of `Independent`: each part is summarised and estimated on its own column."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, reduce
from operator import or_
from typing import Self

import numpy as np

from expfam._types import Bools, Floats, Values
from expfam.core.composite import Composite, names_in_part, prefixed
from expfam.core.model import Model
from expfam.core.options import Options, Solution, combined
from expfam.core.protocols import Contradiction, MatchesMoments, Smooth, solve
from expfam.core.rows import Rows
from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.data.support import REAL
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.families.derived.independent_columns import fit_by_column
from expfam.families.derived.independent_rows import ColumnFamily, total
from expfam.families.matrices import block_diagonal
from expfam.results.fit import Fit
from expfam.solvers.objective import Term
from expfam.summaries.base import Summary
from expfam.summaries.extremes import Extremes
from expfam.summaries.joint import Joint


class FittedByColumn(ColumnFamily, MatchesMoments[Joint]):
    """Its summary joins those of the parts, and each of them counts its own rows."""

    # What the parts can all do

    def special_options(self) -> frozenset[str]:
        return frozenset().union(*(part.special_options() for part in self.named_parts.values()))

    @cached_property
    def _is_sufficient(self) -> bool:
        return all(part.as_sufficient() is not None for part in self.named_parts.values())

    def as_sufficient(self) -> Self | None:
        return self if self._is_sufficient else None

    def as_moment_matcher(self) -> Self | None:
        parts = self.named_parts.values()
        return self if any(part.as_moment_matcher() is not None for part in parts) else None

    @cached_property
    def _stacks(self) -> bool:
        return all(part.stack_key() is not None for part in self.named_parts.values())

    def stack_key(self) -> Model | None:
        return self.unset() if self._stacks else None

    def statistic_name(self) -> str:
        names = ", ".join(part.statistic_name() for part in self.named_parts.values())
        return f"Independent({names})"

    # Summaries

    def _blocks(self, block: Block) -> list[Block]:
        return [block.holding(column) for column in self._split(block.data)]

    def summarise(self, block: Block) -> Joint:
        return self._of_columns(block, lambda part, rows: part.summarise(rows))

    def _survey(self, block: Block) -> Joint:
        """The same before there are parameters, which a part that is not sufficient would need."""

        def summarise(part: BaseFamily, rows: Block) -> Summary:
            if part.as_sufficient() is not None:
                summary: Summary = part.summarise(rows)
                return summary
            return Extremes.of(rows, part.limits if isinstance(part, Smooth) else REAL)

        return self._of_columns(block, summarise)

    def _of_columns(self, block: Block, summarise: Callable[[BaseFamily, Block], Summary]) -> Joint:
        summaries: list[Summary] = []
        for column, part, rows in self._beside(self._blocks(block)):
            try:
                summaries.append(summarise(part, rows))
            except DataError as error:
                raise DataError(f"{error} in column {column!r}") from None
        tally = np.sum([own.tally for own in summaries], axis=0)
        tally[0] = self._weight_of_rows(block, summaries)
        return Joint(summaries, tally)

    def _weight_of_rows(self, block: Block, summaries: list[Summary]) -> Floats:
        """In each group, that of the rows in which any column is present."""
        for own in summaries:
            if not own.n_missing.any():
                return own.n
        absent = np.logical_and.reduce([column.missing() for column in self._split(block.data)])
        return block.sums(~absent[:, None])[:, 0]

    def summarise_spread(self, block: Block) -> Joint:
        """Those of the parts that match moments. The others need only their own summary."""
        spreads = []
        for _, part, rows in self._beside(self._blocks(block)):
            if (matcher := part.as_moment_matcher()) is not None:
                spreads.append(matcher.summarise_spread(rows))
        return Joint(spreads)

    def first_fault(self, block: Block) -> Fault | None:
        faults = []
        for column, part, rows in self._beside(self._blocks(block)):
            if fault := part.first_fault(rows):
                faults.append(fault._replace(column=column))
        return min(faults, key=lambda fault: fault.position, default=None)

    def roughly_fitted(self, block: Block) -> Self:
        columns = self._beside(self._blocks(block))
        return self.with_parts([part.roughly_fitted(rows) for _, part, rows in columns])

    def level_parameters(self, summary: Joint, free: tuple[str, ...]) -> list[str]:
        wanted = set(free)
        return [
            f"{column}.{name}"
            for column, part, own in self._beside(summary.parts)
            for name in part.level_parameters(own, names_in_part(column, part, wanted))
        ]

    def lacks_structure(self) -> bool:
        return any(part.lacks_structure() for part in self.named_parts.values())

    def adopt(self, summary: Joint) -> tuple[Self, Joint]:
        for column, _, own in self._beside(summary.parts):
            if not np.any(own.n) and np.any(summary.n):
                raise DataError(f"There is nothing to fit in column {column!r}: it is all missing")
        adopted = [part.adopt(own) for _, part, own in self._beside(summary.parts)]
        parts, summaries = zip(*adopted, strict=True)
        return self.with_parts(parts), Joint(summaries, summary.tally)

    def contradiction(self, summary: Joint) -> Contradiction | None:
        """In any column. The message is that of the first."""
        found = []
        for column, part, own in self._beside(summary.parts):
            if (contradiction := part.contradiction(own)) is None:
                continue
            where, message = contradiction
            if np.any(where := where & (own.n > 0)):
                found.append(Contradiction(where, f"{message}, in column {column!r}"))
        if not found:
            return None
        return Contradiction(reduce(or_, (each.where for each in found)), found[0].message)

    def lacks_data(self, summary: Joint) -> Bools:
        has_empty_column: Bools = reduce(or_, (own.n == 0 for own in summary.parts))
        return has_empty_column

    def idle_parameters(self, summary: Joint) -> dict[str, Bools]:
        return {
            f"{column}.{name}": groups
            for column, part, own in self._beside(summary.parts)
            for name, groups in part.idle_parameters(own).items()
        }

    def separate_parameters(self) -> list[str]:
        parts = self.named_parts.items()
        return [f"{column}.{name}" for column, part in parts for name in part.separate_parameters()]

    # Estimates

    def fit_rows(self, rows: Rows, options: Options) -> Fit:
        if self.as_sufficient() is None:
            return fit_by_column(self, rows, options, self._survey)
        return super().fit_rows(rows, options)

    def estimate(self, summary: Joint, options: Options) -> Solution:
        return self._estimate_parts(summary, iter(()), options)

    def match_moments(self, summary: Joint, spread: Joint, options: Options) -> Values:
        return self._estimate_parts(summary, iter(spread.parts), options).values

    def _estimate_parts(
        self, summary: Joint, spreads: Iterator[Summary], options: Options
    ) -> Solution:
        """`spreads` is empty, or has one for each part that matches moments."""
        starts: dict[Hashable, Model] = {}
        if isinstance(options.start, Composite):
            starts = options.start.named_parts
        values: Values = {}
        solutions = []
        for column, part, own in self._beside(summary.parts):
            spread = None if part.as_moment_matcher() is None else next(spreads, None)
            solution = solve(part, own, options.for_part(part, starts.get(column)), spread)
            solutions.append(solution)
            for name, value in solution.values.items():
                empty = np.reshape(own.n == 0, np.shape(own.n) + (1,) * part.domains[name].ndim)
                values[f"{column}.{name}"] = np.where(empty, np.nan, value)
        return combined(values, solutions)

    def why_no_mle(self, summary: Joint, options: Options) -> str:
        for _, part, own in self._beside(summary.parts):
            values = solve(part, own, options.for_part(part)).values
            if not all(part.domains[name].contains(value) for name, value in values.items()):
                return part.why_no_mle(own, options)
        return self.no_mle_reason

    # The likelihood, and uncertainty

    def log_likelihood(self, summary: Joint) -> Floats:
        by_column = (
            np.where(own.n > 0, part.log_likelihood(own), 0)
            for _, part, own in self._beside(summary.parts)
        )
        return total(by_column)

    def mean_log_likelihood(self, summary: Joint) -> Floats:
        return self.log_likelihood(summary) / summary.n

    def compiled_losses(self, summary: Joint) -> list[Term] | None:
        terms = []
        for _, part, own in self._beside(summary.parts):
            if (own_terms := part.compiled_losses(own)) is None:
                return None
            terms += [term._replace(weight=float(own.n / summary.n)) for term in own_terms]
        return terms

    def standard_errors(self, summary: Joint, free: tuple[str, ...]) -> Values:
        errors: Values = {}
        wanted = set(free)
        for column, part, own in self._beside(summary.parts):
            if names := names_in_part(column, part, wanted):
                errors |= prefixed(column, part.standard_errors(own, names))
        return errors

    def estimate_dependence(self, summary: Joint, free: tuple[str, ...]) -> Floats:
        blocks, wanted = [], set(free)
        for column, part, own in self._beside(summary.parts):
            if names := names_in_part(column, part, wanted):
                block = part.estimate_dependence(own, names)
                blocks.append(np.eye(sum(part.count_entries(names))) if block is None else block)
        return block_diagonal(blocks)
