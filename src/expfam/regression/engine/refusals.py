"""The error of a regression that has no estimate, which names the columns at fault."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import numpy as np

from expfam._types import Floats, Ints
from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.data.labels import shortened
from expfam.errors import NOTHING, DataError, NoMLEError
from expfam.regression.design.layout import Layout
from expfam.regression.design.rows import RegressionRows, as_frame
from expfam.regression.engine import search, verdicts
from expfam.regression.engine.search import Outcome

LEAST_PART = 1e-3  # of the largest, for a coefficient to be named


def _at_fault(blame: Floats, order: Ints, least: float) -> Ints:
    """The places in the model's order of the coefficients that have a part."""
    parts = np.nan_to_num(np.abs(blame))
    return np.sort(order[parts > least * parts.max()])


def _columns(layout: Layout, places: Ints) -> list[Hashable]:
    slopes = [place for place in places.tolist() if place not in layout.intercepts]
    return list(dict.fromkeys(map(layout.label_of, slopes)))


def why_collinear(layout: Layout, order: Ints, blame: Floats) -> str:
    """Given each column's part in a combination that is 0."""
    is_intercept = np.isin(order, layout.intercepts)
    columns = _columns(layout, _at_fault(np.where(is_intercept, 0, blame), order, 1e-6))
    # `null_direction` marks with 1 each column that is 0 in every row.
    are_empty = not blame[is_intercept].any() and set(blame) <= {0, 1}
    if len(columns) == 1 or are_empty:
        return (
            f"the columns {shortened(columns)} are constant. Drop them; or if they are levels that "
            "have no rows, merge those with others or pass l2="
        )
    return f"the columns {shortened(columns)} are collinear. Drop one, add rows, or pass l2="


def runaways(outcome: Outcome) -> str:
    """The entries that were on their way to infinity, in words."""
    layout, order = outcome.problem.layout, outcome.problem.arrangement.order
    names = []
    for place in _at_fault(outcome.blame[0], order, 0.05).tolist():
        predictor = layout.predictors[layout.owners[place]]
        label = layout.label_of(place)
        names.append(label if place in layout.intercepts else f"{predictor.coef}[{label}]")
    return shortened(list(dict.fromkeys(names)))


@contextmanager
def naming_empty_columns(spec: RegressionRows, rows: Rows) -> Iterator[None]:
    """Where no row is left to fit, one more pass finds the columns that have no values."""

    def filled(block: Block) -> set[Hashable]:
        frame = as_frame(block.data)
        return {name for name in frame.names if not frame.column_named(name).missing().all()}

    try:
        yield
    except DataError as error:
        if str(error) != NOTHING:
            raise
        found = rows.fold(filled, lambda parts: set().union(*parts), False) or set()
        if not (empty := [name for name in spec.columns or () if name not in found]):
            raise
        raise DataError(f"{NOTHING}. The columns {shortened(empty)} have no values.") from None


def refusal(outcome: Outcome, target: Hashable) -> ValueError:
    """For a fit of one group."""
    problem, status, blame = outcome.problem, outcome.status[0], outcome.blame[0]
    layout, order = problem.layout, problem.arrangement.order
    opening = f"Regression of {target!r} has no maximum-likelihood estimate"
    if status == search.OVERFLOWED:
        return DataError("The data are too large or too small for float64. Change their units.")
    n_rows, n_free = problem.passes.counts[0], (problem.moves & layout.are_leading[order]).sum()
    if status == search.COLLINEAR and n_rows < n_free:
        return NoMLEError(
            f"{opening}: it has {n_free} coefficients for {n_rows} rows, so its columns are "
            "collinear. Drop columns, such as any that has a label for each row, or pass l2=."
        )
    if status == search.COLLINEAR:
        return NoMLEError(f"{opening}: {why_collinear(layout, order, blame)}.")
    if status == verdicts.SEPARATED:
        if not (columns := _columns(layout, _at_fault(blame, order, LEAST_PART))):
            return NoMLEError(f"{opening}: it has only one outcome, or every row is censored.")
        return NoMLEError(
            f"{opening}: the columns {shortened(columns)} separate its outcomes, so the likelihood "
            "rises as coefficients grow without limit. Pass l2= or l1=; or drop those columns, or "
            "the rows that they predict perfectly."
        )
    if status == verdicts.EXACT:
        return NoMLEError(
            f"{opening}: the columns predict the target exactly, in all the rows or in some that "
            "have a spread of their own. Hold the dispersion fixed, as in Normal(sd=1)."
        )
    if status in (verdicts.LEVEL, verdicts.SINGULAR):
        return NoMLEError(
            f"{opening}: the likelihood is level in {runaways(outcome)}, or keeps rising along "
            f"them without limit. {problem.response.advice()}"
        )
    return ValueError(
        f"Some rows are impossible at the start: the {layout.predictors[0].link.name} link or the "
        "fixed parameters take them out of range. Pass another start=, or use the default link."
    )
