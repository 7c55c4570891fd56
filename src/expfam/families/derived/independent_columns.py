"""The fit of an `Independent` whose parts are not all sufficient: each column by its own engine."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from expfam._types import Values
from expfam.core.composite import Composite, prefixed
from expfam.core.options import Options, Solution, combined
from expfam.core.rows import Rows, RowsView
from expfam.core.stats import Part, Stats
from expfam.data.block import Block
from expfam.errors import ConvergenceWarning, DataError, GroupWarning, NoMLEError
from expfam.families.base import BaseFamily
from expfam.families.derived.independent_rows import ColumnFamily
from expfam.fitting.outcomes import batch_fit, opened, single_fit
from expfam.fitting.sufficient import fit_statistics, gather
from expfam.results.fit import Fit
from expfam.summaries.base import Summary
from expfam.summaries.joint import Joint


def fit_by_column(
    family: ColumnFamily, rows: Rows, options: Options, survey: Callable[[Block], Joint]
) -> Fit:
    """In one pass, `survey` summarises the sufficient columns and tallies the rest."""
    rows.require_passes("A fit of columns that have no sufficient statistics")
    stats = gather(family, rows, summarise=survey)
    shaped, summary, _ = opened(family, stats, options)
    assert isinstance(summary, Joint)
    starts = options.start.named_parts if isinstance(options.start, Composite) else {}
    fits: dict[Hashable, Fit[BaseFamily]] = {}
    for place, (column, part) in enumerate(family.named_parts.items()):
        own = options.for_part(part, starts.get(column))._replace(solver=options.solver)
        try:
            # The whole fit says once how its groups fared.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", GroupWarning)
                warnings.simplefilter("ignore", ConvergenceWarning)
                fits[column] = _fit_column(part, place, rows, stats, own)
        except (DataError, NoMLEError) as error:
            raise type(error)(f"Column {column!r}: {error}") from None

    values: Values = {}
    for column, fit in fits.items():
        values |= prefixed(column, {name: fit.model.parameter_values()[name] for name in fit.free})
    outcomes = [Solution({}, fit.n_iter, np.asarray(fit.status)) for fit in fits.values()]
    solution = combined(values, outcomes)
    fitted = shaped.with_parts([fit.model for fit in fits.values()])
    summaries = [fit.statistics for fit in fits.values() if isinstance(fit.statistics, Summary)]
    whole = Joint(summaries, summary.tally)
    if np.ndim(summary.n):
        return batch_fit(fitted, solution, whole, options, stats)
    notes = tuple(
        f"{column}: {note}"
        for column, fit in fits.items()
        for note in fit.notes
        if note not in options.notes
    )
    return single_fit(fitted, solution, whole, options, notes=notes)


def _column(place: int, block: Block) -> Block:
    return block.holding(block.data.column(place))


def _fit_column(part: BaseFamily, place: int, rows: Rows, stats: Stats, options: Options) -> Fit:
    if part.as_sufficient() is None:
        head = None if rows.head is None else rows.head.column(place)
        return part.fit_rows(RowsView(rows, partial(_column, place), head), options)
    assert stats.part is not None and isinstance(stats.part.summary, Joint)
    layout = stats.layout._replace(family=part.statistic_name(), width=None, columns=None)
    own = Part(stats.part.summary.parts[place], stats.part.groups)
    return fit_statistics(part, Stats(layout, own), options)
