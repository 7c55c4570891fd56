"""A lone MultivariateNormal on rows that are partly missing, by EM."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam.core.options import Options
from expfam.core.protocols import solve
from expfam.core.reading import Reader
from expfam.core.stats import Fault, Part, merge
from expfam.data.block import Block
from expfam.data.support import REAL
from expfam.errors import DataError, NoMLEError
from expfam.fitting.latent import Ascent, Expected, checked_em
from expfam.results.fit import Fit
from expfam.solvers.em import Held
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint
from expfam.summaries.totals import Totals


def expect(model: Any, reader: Reader) -> Expected:
    def part_of(summary: Any, loglik: Any) -> Part:
        return Part(Joint([summary, Totals(summary.tally, np.reshape(loglik, (1, 1)))]))

    def of_block(block: Block) -> Part:
        parts = []
        if (complete := block.finite_rows()).any():
            weights = complete * (1.0 if block.weights is None else block.weights)
            summary = model.summarise(block.weighing(weights))
            parts.append(
                part_of(
                    summary, model.expected_log_likelihood(summary.take(0)) if summary.n[0] else 0.0
                )
            )
        if not complete.all():
            rest = block.part(np.flatnonzero(~complete))
            parts.append(
                part_of(model._expect(rest), rest.sums(model.logpdf_rows(rest.data)[:, None]))
            )
        return merge(parts, block.max_memory)

    part: Any = reader.reduce(of_block)
    scatter, totals = part.summary.take(0).parts
    return Expected(model, scatter, scatter.tally, totals.sums[0])


class _Ascent(Ascent):
    def maximise(self, model: Any, expected: Expected) -> tuple[Any, tuple[Held, ...]]:
        blank: Any = self.blank
        options = Options(self.free)
        following = blank.with_values(solve(blank, expected.statistics, options).values)
        if not type(model).cov.contains(following.cov) or following._nearly_singular():
            raise NoMLEError(
                "MultivariateNormal has no maximum-likelihood estimate of cov: some columns are "
                "collinear in the rows that have them all. Drop a column, or add rows."
            )
        return following, ()


def fit_incomplete(family: Any, reader: Reader, options: Options) -> Fit:
    if options.ddof or options.method != "mle":
        raise DataError(
            "Rows that are partly missing are fitted by maximum likelihood, with no ddof"
        )

    def of_block(block: Block) -> Part:
        rows, complete = np.asfortranarray(block.data.numbers()), block.finite_rows()
        # One complete row stands for them all.
        shown = np.append(
            np.flatnonzero(block.counted(complete))[:1], np.flatnonzero(block.counted(~complete))
        )
        seen = 1.0 * ~np.isnan(rows[shown])
        pairs = Totals(np.zeros((3, 1)), (seen.T @ seen).reshape(1, -1))
        columns, fault = [Gaps.of(Gap.SQUARE, block, REAL, x) for x in rows.T], None
        if any(column.n_bad[0] for column in columns):
            row = int(block.counted(np.isinf(rows).any(axis=1)).argmax())
            rule = f"MultivariateNormal needs {family.support_text}"
            fault = Fault(block.position(row), rows[row].tolist(), rule)
        return Part(Joint([pairs, *columns]), None, fault)

    reader.require_passes("A fit of rows that are partly missing")
    part: Any = reader.reduce(of_block)
    pairs, *columns = part.summary.take(0).parts
    names = reader.names or range(len(columns))
    if part.fault:
        raise DataError(part.fault.describe(int(sum(column.n_bad for column in columns))))
    for name, column in zip(names, columns, strict=True):
        if not column.n:
            raise DataError(f"Column {name!r} is all missing")
        if not column.gap > 0 and family.cov is None:
            raise NoMLEError(
                f"MultivariateNormal has no estimate of cov: column {name!r} is constant."
            )
    family = family.with_columns(reader.names or family.column_names)
    apart = pairs.sums.reshape(len(columns), -1) == 0
    apart &= family.cov is None and (family.graph is None or family.allowed_precision(len(columns)))
    if apart.any():
        i, j = np.argwhere(apart)[0]
        raise DataError(
            f"No row has both column {names[i]!r} and column {names[j]!r}, so the data say nothing "
            "of their covariance. Drop one, or give a graph= without that edge."
        )
    first = {
        "mean": np.array([c.centre for c in columns]),
        "cov": np.diag([c.gap**2 for c in columns]),
    }
    first = first if options.start is None else options.start.parameter_values()
    ascent = _Ascent(family, lambda model: expect(model, reader))
    solver = checked_em(options.solver)
    start = family.with_values({name: first[name] for name in options.free})
    return ascent.fit(ascent.best([start], solver, reader.progress), solver)
