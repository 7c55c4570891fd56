"""A lone MultivariateNormal on rows that are partly missing, by EM."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.array_domains import correlation_of
from expfam.core.components import FillsGaps
from expfam.core.options import Options
from expfam.core.protocols import solve
from expfam.core.reading import Reader
from expfam.core.rows import Rows
from expfam.core.stats import Fault, Part, merge
from expfam.data.block import Block
from expfam.data.remedies import LEAVE_OUT
from expfam.data.support import REAL
from expfam.errors import DataError, NoMLEError
from expfam.families.vector.base import Vector
from expfam.families.vector.sparse_precision import Edges
from expfam.fitting.expected import Expected
from expfam.fitting.latent import Ascent, checked_em, em_fit
from expfam.results.fit import Fit
from expfam.solvers.em import Held
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint
from expfam.summaries.scatter import Scatter
from expfam.summaries.totals import Totals

LEAST_EIGENVALUE = 1e-12  # of the correlations, below which EM is heading for a singular matrix


class NormalWithGaps(Vector[Scatter], FillsGaps[Scatter]):
    """What this fit needs of the family, whose parameters are `mean` and `cov`."""

    @abstractmethod
    def allowed_precision(self, width: int) -> Bools:
        """Where the precision may be other than 0."""

    def with_graph(self, graph: Edges) -> Self:
        """A copy whose precision is 0 off these edges, unchecked."""
        return self._replace(graph=graph)

    def expected_log_likelihood(self, scatter: Scatter) -> Floats:
        """That of the rows with their gaps filled, which the M-step maximises."""
        return scatter.n * self.mean_log_likelihood(scatter)


def expect(model: NormalWithGaps, rows: Rows) -> Expected[Scatter]:
    """The E-step. Whole rows take the quicker way."""

    def part_of(scatter: Scatter, log_likelihood: Floats | float) -> Part:
        return Part(Joint([scatter, Totals(scatter.tally, np.reshape(log_likelihood, (1, 1)))]))

    def of_block(block: Block) -> Part:
        parts = []
        if (is_whole := block.finite_rows()).any():
            weights = is_whole * (1.0 if block.weights is None else block.weights)
            scatter = model.summarise(block.weighing(weights))
            total = model.expected_log_likelihood(scatter.take(0)) if scatter.n[0] else 0.0
            parts.append(part_of(scatter, total))
        if not is_whole.all():
            rest = block.part(np.flatnonzero(~is_whole))
            total = rest.sums(model.logpdf_rows(rest.data)[:, None])
            parts.append(part_of(model.expected_summary(rest), total))
        return merge(parts, block.max_memory)

    both = _only_group(rows.reduce(of_block))
    scatter = both.part(0, Scatter)
    return Expected(model, scatter, scatter.tally, both.part(1, Totals).sums[0])


def _only_group(part: Part | None) -> Joint:
    if part is None:
        raise DataError("There are no rows to fit")
    assert isinstance(part.summary, Joint)
    return part.summary.take(0)


class _Ascent(Ascent[NormalWithGaps, Scatter]):
    def maximise(
        self, model: NormalWithGaps, expected: Expected[Scatter]
    ) -> tuple[NormalWithGaps, tuple[Held, ...]]:
        blank = self.blank
        following = blank.with_values(solve(blank, expected.statistics, Options(self.free)).values)
        cov = following.parameter_values()["cov"]
        is_covariance = blank.domains["cov"].contains(cov)
        if not is_covariance or np.linalg.eigvalsh(correlation_of(cov))[0] < LEAST_EIGENVALUE:
            raise NoMLEError(
                "MultivariateNormal has no maximum-likelihood estimate of cov: some columns are "
                "collinear in the rows that have them all. Drop a column, or add rows."
            )
        return following, ()


class Survey(NamedTuple):
    """What a first pass shows."""

    columns: list[Gaps]  # the moments of each, over the rows that have it
    seen_together: Bools  # for each pair of columns, whether some row has both


def _survey(family: NormalWithGaps, rows: Rows) -> Survey:
    """An infinite value is a DataError."""

    def of_block(block: Block) -> Part:
        x, is_whole = np.asfortranarray(block.data.numbers()), block.finite_rows()
        one_whole_row = np.flatnonzero(block.counted(is_whole))[:1]  # which stands for them all
        shown = np.append(one_whole_row, np.flatnonzero(block.counted(~is_whole)))
        is_seen = 1.0 * ~np.isnan(x[shown])
        pairs = Totals(np.zeros((3, 1)), (is_seen.T @ is_seen).reshape(1, -1))
        columns, fault = [Gaps.of(Gap.SQUARE, block, REAL, column) for column in x.T], None
        if any(column.n_bad[0] for column in columns):
            row = int(block.counted(np.isinf(x).any(axis=1)).argmax())
            rule = f"MultivariateNormal needs {family.support_text}"
            fault = Fault(block.position(row), x[row].tolist(), rule, remedy=LEAVE_OUT)
        return Part(Joint([pairs, *columns]), None, fault)

    part = rows.reduce(of_block)
    found = _only_group(part)
    columns = [found.part(j, Gaps) for j in range(1, len(found.parts))]
    if part and part.fault:
        raise DataError(part.fault.describe(sum(int(column.n_bad) for column in columns)))
    return Survey(columns, found.part(0, Totals).sums.reshape(len(columns), -1) > 0)


def _require_estimable(family: NormalWithGaps, survey: Survey, names: Sequence[Hashable]) -> None:
    cov_is_free = "cov" in family.free_parameters()
    for name, column in zip(names, survey.columns, strict=True):
        if not column.n:
            raise DataError(f"Column {name!r} is all missing. Drop it.")
        if cov_is_free and not column.gap > 0:
            raise NoMLEError(
                f"MultivariateNormal has no estimate of cov: column {name!r} is constant. Drop it."
            )
    if (
        cov_is_free
        and (apart := family.allowed_precision(len(names)) & ~survey.seen_together).any()
    ):
        i, j = np.argwhere(apart)[0]
        raise DataError(
            f"No row has both column {names[i]!r} and column {names[j]!r}, so the data say nothing "
            "of their covariance. Drop one, or give a graph= without that edge."
        )


def independent_start(
    family: NormalWithGaps, reader: Reader
) -> tuple[NormalWithGaps, NormalWithGaps]:
    """The family with the data's columns; and its member with each one's own mean and variance."""
    reader.require_passes("A fit of rows that are partly missing")
    survey = _survey(family, reader)
    family = family.with_columns(reader.names or family.column_names)
    _require_estimable(family, survey, reader.names or range(len(survey.columns)))
    first = {
        "mean": np.array([column.centre for column in survey.columns]),
        "cov": np.diag([column.gap**2 for column in survey.columns]),
    }
    return family, family.with_values({name: first[name] for name in family.free_parameters()})


def fit_incomplete(family: NormalWithGaps, reader: Reader, options: Options) -> Fit:
    """By default, EM starts from independent columns."""
    if options.ddof or options.method != "mle":
        raise DataError(
            "Rows that are partly missing are fitted by maximum likelihood, with no ddof= or "
            "method=. Leave that out, or drop those rows."
        )
    family, start = independent_start(family, reader)
    if options.start is not None:
        given = options.start.parameter_values()
        start = family.with_values({name: given[name] for name in options.free})
    ascent, solver = _Ascent(family, partial(expect, rows=reader)), checked_em(options.solver)
    return em_fit(ascent.best([start], solver, reader.progress), ascent.free)
