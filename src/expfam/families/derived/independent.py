"""Independent columns, each with a family of its own."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Any, Self

import numpy as np

from expfam._types import Values
from expfam.core.composite import Composite, names_in_part, prefixed
from expfam.core.options import Options, Solution, combined
from expfam.core.protocols import MatchesMoments, solve
from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.data.columns import ArrayData, Data, as_data
from expfam.data.row_spec import COMPILED_CELLS, RowSpec
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.families.continuous.normal import Normal
from expfam.families.matrices import block_diagonal
from expfam.families.natural import ExponentialFamily
from expfam.families.univariate import Univariate
from expfam.solvers.objective import Term
from expfam.summaries.joint import Joint


def _side_by_side(parts: Sequence[np.ndarray]) -> np.ndarray:
    batch = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return np.concatenate([np.broadcast_to(p, (*batch, p.shape[-1])) for p in parts], axis=-1)


@dataclass(frozen=True, kw_only=True)
class ColumnRows(RowSpec):
    """Each column is read as its own family reads it."""

    parts: Mapping[Hashable, RowSpec]
    by_name: bool
    ndim: int = 1
    block_cells: int = COMPILED_CELLS
    in_place: bool = True

    def read(self, data: Any) -> Data:
        if isinstance(data, list | tuple) and any(part.has_labels for part in self.parts.values()):
            return ArrayData(np.array(data, dtype=object))  # so that each label keeps its type
        return as_data(data)

    def states_in(self, name: Hashable, place: int) -> Sequence[Hashable] | None:
        part = self.parts.get(name if self.by_name else place)
        return None if part is None else part.states_in(name, 0)


class Independent(Composite, ExponentialFamily, BaseFamily, MatchesMoments):
    """The product of univariate families: a list by position, or a dict by column name.

    Parameters are named "column.parameter". Each column uses the rows in which it is present.
    The natural parameters are those of the parts in turn, where all are exponential families.
    """

    _by_name: bool

    def __init__(self, parts: Sequence[Univariate] | Mapping[Hashable, Univariate]) -> None:
        by_name = isinstance(parts, Mapping)
        named: dict[Hashable, Any] = (
            dict(parts) if isinstance(parts, Mapping) else dict(enumerate(parts))
        )
        if not named or len(set(map(str, named))) < len(named):
            raise ValueError("Independent needs one or more columns, with distinct names")
        for column, part in named.items():
            if (
                not isinstance(part, Univariate)
                or part.row_spec.ndim
                or (part.as_sufficient() is None)
            ):
                raise TypeError(
                    f"Column {column!r} needs a univariate family such as Normal(), not {part!r}"
                )
        self._by_name, self.column_names = by_name, tuple(named) if by_name else None
        super().__init__(named)

    def _each(self, *aligned: Any) -> Any:
        return zip(self.named_parts, self.named_parts.values(), *aligned, strict=True)

    @property
    def parts(self) -> Any:
        """The family of each column, as the list or dict that was given."""
        return dict(self.named_parts) if self._by_name else list(self.named_parts.values())

    def __repr__(self) -> str:
        return f"Independent({self.parts!r})"

    @cached_property
    def row_spec(self) -> RowSpec:
        parts = {key: part.row_spec for key, part in self.named_parts.items()}
        return ColumnRows(
            parts=parts,
            by_name=self._by_name,
            width=len(parts),
            columns=self.column_names,
            measure=self._measure,
        )

    @property
    def _measure(self) -> str:
        measures = [part.row_spec.measure for _, part in self.named_parts.items()]
        if len(set(measures)) == 1:
            return str(measures[0])
        by_column = zip(map(str, self.named_parts), measures, strict=True)
        return "product of " + ", ".join(f"{m} in {c}" for c, m in sorted(by_column))

    def special_options(self) -> frozenset[str]:
        return frozenset().union(*(part.special_options() for part in self.named_parts.values()))

    def as_sufficient(self) -> Self | None:
        return self

    def as_moment_matcher(self) -> Self | None:
        return self if any(part.as_moment_matcher() for part in self.named_parts.values()) else None

    def statistic_name(self) -> str:
        return f"Independent({', '.join(part.statistic_name() for _, part in self.named_parts.items())})"

    # Distribution

    def _split(self, data: Data) -> list[Data]:
        return [data.column(j) for j in range(self.checked_width(data))]

    def logpdf_rows(self, data: Data) -> Any:
        return sum(part.logpdf_rows(column) for _, part, column in self._each(self._split(data)))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        columns = {column: part.draw(rng, size) for column, part in self.named_parts.items()}
        if self._by_name:
            return columns
        mixed = any(values.dtype == object for values in columns.values())
        return np.stack(list(columns.values()), axis=-1, dtype=object if mixed else None)

    def _stacked(self, values: list[Any]) -> Any:
        return (
            None if any(v is None for v in values) else np.stack(np.broadcast_arrays(*values), -1)
        )

    def _mean(self) -> Any:
        return self._stacked([part.mean for _, part in self.named_parts.items()])

    def _var(self) -> Any:
        return self._stacked([part.var for _, part in self.named_parts.items()])

    def to_scipy(self) -> Any:
        """The frozen scipy.stats distribution of each column, as a list or a dict."""
        frozen = {column: part.to_scipy() for column, part in self.named_parts.items()}
        return frozen if self._by_name else list(frozen.values())

    # Fitting

    def _blocks(self, block: Block) -> list[Block]:
        return [block.holding(column) for column in self._split(block.data)]

    def summarise(self, block: Block) -> Joint:
        parts = []
        for column, part, rows in self._each(self._blocks(block)):
            try:
                parts.append(part.summarise(rows))
            except DataError as error:
                raise DataError(f"{error} in column {column!r}") from None
        tally = np.sum([part.tally for part in parts], axis=0)
        complete = [part for part in parts if not part.n_missing.any()]
        if complete:
            tally[0] = complete[0].n
        else:
            absent = np.logical_and.reduce([column.missing() for column in self._split(block.data)])
            tally[0] = block.sums(~absent[:, None])[:, 0]
        return Joint(parts, tally)

    def summarise_spread(self, block: Block) -> Joint:
        each = self._each(self._blocks(block))
        return Joint(
            [part.summarise_spread(rows) for _, part, rows in each if part.as_moment_matcher()]
        )

    def first_fault(self, block: Block) -> Fault | None:
        faults = []
        for column, part, rows in self._each(self._blocks(block)):
            if fault := part.first_fault(rows):
                faults.append(fault._replace(column=column))
        return min(faults, key=lambda fault: fault.position, default=None)

    def adopt(self, summary: Joint) -> tuple[Self, Joint]:
        for column, _, own in self._each(summary.parts):
            if not np.any(own.n) and np.any(summary.n):
                raise DataError(f"There is nothing to fit in column {column!r}: it is all missing")
        parts, summaries = zip(
            *(part.adopt(own) for _, part, own in self._each(summary.parts)), strict=True
        )
        return self.with_parts(parts), Joint(summaries, summary.tally)

    def contradiction(self, summary: Joint) -> tuple[Any, str] | None:
        found = [
            (c, part.contradiction(own), own.n > 0) for c, part, own in self._each(summary.parts)
        ]
        found = [
            (c, pair, filled) for c, pair, filled in found if pair and np.any(pair[0] & filled)
        ]
        if not found:
            return None
        where = reduce(or_, (pair[0] & filled for _, pair, filled in found))
        return where, f"{found[0][1][1]}, in column {found[0][0]!r}"

    def estimate(self, summary: Joint, options: Options) -> Solution:
        return self._estimate_parts(summary, iter(()), options)

    def match_moments(self, summary: Joint, spread: Joint, options: Options) -> Values:
        return self._estimate_parts(summary, iter(spread.parts), options).values

    def stack_key(self) -> Any:
        stacks = all(part.stack_key() is not None for part in self.named_parts.values())
        return self.unset() if stacks else None

    def lacks_structure(self) -> bool:
        return any(part.lacks_structure() for _, part in self.named_parts.items())

    def _as_gaussians(self, diagonal: bool) -> Any:
        if any(type(part) is not Normal for _, part in self.named_parts.items()):
            return None
        means, factors, peaks = zip(
            *(part._as_gaussians(True) for _, part in self.named_parts.items()), strict=True
        )
        return np.hstack(means), np.hstack(factors), sum(peaks)

    def _from_gaussian_sums(self, tally: Any, centre: Any, offset: Any, spread: Any) -> Joint:
        return Joint([
            part._from_gaussian_sums(tally, centre[:, [j]], offset[:, [j]], spread[:, [j]])
            for j, part in enumerate(self.named_parts.values())
        ])  # fmt: skip

    def lacks_data(self, summary: Joint) -> Any:
        return reduce(or_, (own.n == 0 for own in summary.parts))

    def _estimate_parts(self, summary: Joint, spreads: Iterator[Any], options: Options) -> Solution:
        values, solutions = {}, []
        for column, part, own in self._each(summary.parts):
            own_spread = next(spreads, None) if part.as_moment_matcher() else None
            start = options.start and options.start.named_parts[column]
            solutions.append(solve(part, own, options.for_part(part, start), own_spread))
            for name, value in solutions[-1].values.items():
                empty = np.reshape(own.n == 0, np.shape(own.n) + (1,) * part.domains[name].ndim)
                values[f"{column}.{name}"] = np.where(empty, np.nan, value)
        return combined(values, solutions)

    def why_no_mle(self, summary: Joint, options: Options) -> str:
        for _, part, own in self._each(summary.parts):
            values = solve(part, own, options.for_part(part)).values
            if not all(part.domains[name].contains(value) for name, value in values.items()):
                return str(part.why_no_mle(own, options))
        return self.no_mle_reason

    def log_likelihood(self, summary: Joint) -> Any:
        each = self._each(summary.parts)
        return sum(np.where(own.n > 0, part.log_likelihood(own), 0) for _, part, own in each)

    def mean_log_likelihood(self, summary: Joint) -> Any:
        return self.log_likelihood(summary) / summary.n

    def compiled_losses(self, summary: Joint) -> list[Term] | None:
        terms = []
        for _, part, own in self._each(summary.parts):
            if (found := part.compiled_losses(own)) is None:
                return None
            terms += [each._replace(weight=float(own.n / summary.n)) for each in found]
        return terms

    def standard_errors(self, summary: Joint, free: tuple[str, ...]) -> Values:
        errors: Values = {}
        for column, part, own in self._each(summary.parts):
            if names := names_in_part(column, part, free):
                errors |= prefixed(column, part.standard_errors(own, names))
        return errors

    def estimate_dependence(self, summary: Joint, free: tuple[str, ...]) -> Any:
        blocks = []
        for column, part, own in self._each(summary.parts):
            if names := names_in_part(column, part, free):
                block = part.estimate_dependence(own, names)
                blocks.append(np.eye(sum(part.count_entries(names))) if block is None else block)
        return block_diagonal(blocks)

    # Natural parameters

    def require_exponential(self) -> None:
        for column, part in self.named_parts.items():
            if not isinstance(part, ExponentialFamily):
                raise ValueError(f"{part!r}, in column {column!r}, is not an exponential family")
            part.require_exponential()

    def _over_batch(self, purpose: str, compute: Any, ndim: int) -> Any:
        self.require_exponential()
        return super()._over_batch(purpose, compute, ndim)

    def _sizes(self) -> list[int]:
        sizes = [part.natural_size for _, part in self.named_parts.items()]
        if None in sizes:
            raise ValueError("Natural parameters need the states of every Categorical column")
        return sizes

    @property
    def natural_size(self) -> int:
        return sum(self._sizes())

    def _pieces(self, vector: np.ndarray) -> Iterator[tuple[Any, ...]]:
        return self._each(np.split(vector, np.cumsum(self._sizes())[:-1], axis=-1))

    def _statistic(self, x: Any) -> np.ndarray:
        return _side_by_side(
            [part.statistic_rows(column) for _, part, column in self._each(self._split(x))]
        )

    def statistic_rows(self, data: Data) -> np.ndarray:
        return self._statistic(data)

    def log_base_rows(self, data: Data) -> Any:
        return np.asarray(
            sum(part.log_base_rows(column) for _, part, column in self._each(self._split(data)))
        )

    def _natural(self) -> np.ndarray:
        return _side_by_side([part.natural for _, part in self.named_parts.items()])

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {
            k: v
            for c, part, own in self._pieces(eta)
            for k, v in prefixed(c, part.values_from_natural(own)).items()
        }

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return reduce(np.logical_and, (part.unchecked_in_domain(own) for _, part, own in self._pieces(eta)))

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return sum(part.unchecked_log_partition(own) for _, part, own in self._pieces(eta))

    def _moments(self) -> np.ndarray:
        return _side_by_side([part.moments for _, part in self.named_parts.items()])

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return {
            k: v
            for c, part, own in self._pieces(mu)
            for k, v in prefixed(c, part.values_from_moments(own)).items()
        }

    def _fisher(self) -> np.ndarray:
        return block_diagonal([part.fisher for _, part in self.named_parts.items()])

    def _entropy(self) -> Any:
        return sum(part.entropy for _, part in self.named_parts.items())

    def _kl(self, other: Independent) -> Any:
        self.require_exponential()
        return sum(
            part.kl(theirs) for _, part, theirs in self._each(list(other.named_parts.values()))
        )
