"""The products of the scores of a regression's rows, or of their clusters."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from expfam.core.rows import Rows
from expfam.core.stats import Part
from expfam.data.block import Block
from expfam.regression.design.layout import Arrangement
from expfam.regression.design.sheets import Sheet
from expfam.regression.engine.driver import HasPredictors
from expfam.regression.engine.expansion import Expansion
from expfam.regression.engine.sums import (
    N_TOTALS,
    Basis,
    Depth,
    Sums,
    likelihood_sums,
    score_products,
    tabulated_sums,
)
from expfam.results.sandwich import Sandwich
from expfam.summaries.totals import Totals


def sandwich_of(
    model: HasPredictors, summary: Expansion, free: tuple[str, ...], rows: Rows
) -> Sandwich:
    """One pass. If the rows are grouped by keys, those are the clusters."""
    layout, is_free = model.layout, model.layout.mask_of(free)
    summary, arrangement = summary.apart_from(is_free), layout.arrangement
    if summary.n_dense != arrangement.n_dense:
        arrangement = Arrangement(layout, is_spread=True)
    coefficients, size = model.coefficients(), summary.n_dense
    # The scores are taken in the basis of the information, so that neither loses digits.
    basis = Basis.of_frame(summary.frame, arrangement)
    point = replace(summary, at=np.zeros(layout.size)).step_to(coefficients)[None]
    response, spec = model.response_for(rows.is_partly_known), model.row_spec
    moving = np.bincount(layout.owners[is_free], minlength=len(layout.predictors)) > 0

    def of_block(block: Block) -> Part:
        sheet = Sheet.of(spec, arrangement, block)
        sheet.places = np.zeros(block.n_groups, np.intp)
        if rows.keyed:
            sums = likelihood_sums(response, point, basis, moving, sheet, Depth.GRADIENT_ONLY)
        else:
            tabulate = partial(score_products, response, moving)
            sums = tabulated_sums(sheet, point, basis, tabulate, Depth.WITH_INFORMATION)
        return Part(Totals(sheet.tally, sums), block.groups)

    part = rows.reduce(of_block)
    assert part is not None and isinstance(part.summary, Totals)
    moves = (is_free & ~layout.at_limits(coefficients))[summary.order]
    inverse = summary.as_batch().information.restricted(moves).inverse()
    if rows.keyed:
        scores = np.where(moves, part.summary.sums[part.summary.n > 0, N_TOTALS:], 0)
        effects = inverse.solve(scores)
        inner, n_units = effects.T @ effects, len(scores)
    else:
        columns = inverse.solve(np.diag(1.0 * moves))
        products = Sums(arrangement, part.summary.sums).information.restricted(moves)
        inner, n_units = products.times(columns) @ columns, None
    inner[:size] = summary.frame @ inner[:size]
    inner[:, :size] = inner[:, :size] @ summary.frame.T
    entries = layout.entries(free)
    kept, slopes = np.argsort(summary.order)[entries], layout.slopes(coefficients)[entries]
    return Sandwich(slopes[:, None] * inner[np.ix_(kept, kept)] * slopes, n_units)
