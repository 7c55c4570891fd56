"""Standard errors that hold when the model is wrong, or when rows of a cluster are dependent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from expfam._types import Floats
from expfam.core.chances import log_chances
from expfam.core.model import Model
from expfam.core.protocols import Ordered
from expfam.core.rows import Rows
from expfam.core.stats import Part
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.limits import require_memory
from expfam.errors import DataError
from expfam.results.error_axes import ErrorAxes
from expfam.results.figures import Figures
from expfam.summaries.totals import Totals

F = TypeVar("F", bound=Figures)

STEP = 1e-4  # of a difference, in standard errors of one row
LONGEST_STEP = 0.01  # in those of the estimates


class Sandwich(NamedTuple):
    """The covariance of the free parameters' entries, with no correction for a small sample."""

    covariance: Floats
    n_clusters: int | None


def require_applicable(fit: Figures[Model]) -> None:
    """Raise ValueError unless the fit is one maximum of the likelihood of independent rows."""
    fit.require_single("A robust error")
    if fit.model.row_spec.in_sequences:
        raise ValueError(
            "Robust errors need rows that are independent, and those of an HMM are not"
        )
    fit.require_maximum("A robust error")
    if bounds := [name for name in fit.model.support_bounds() if name in fit.free]:
        raise ValueError(
            f"{bounds[0]} is a bound of the support, so the fit has no robust errors. Hold it "
            "fixed, or use bootstrap()."
        )


@contextmanager
def keys_called_clusters() -> Iterator[None]:
    """Clusters are read as groups are, but an error should name the option that the user gave."""
    try:
        yield
    except DataError as error:
        raise DataError(str(error).replace("by=", "cluster=")) from None


def made_robust(fit: F, sandwich: Sandwich) -> F:
    """A copy of the fit that has these errors."""
    covariance, n_clusters = sandwich
    note = "The standard errors are robust."
    if n_clusters is not None:
        if n_clusters < 2:
            raise DataError("Clustered errors need two clusters or more, but cluster= has one key")
        covariance = covariance * n_clusters / (n_clusters - 1)
        note = f"The standard errors are robust, and allow for {n_clusters} clusters."
    twin = fit.with_summary(fit.statistics)
    twin.robust_covariance, twin.n_clusters = covariance, n_clusters
    twin.notes = (*(each for each in fit.notes if not each.startswith(note[:30])), note)
    return twin


def _log_densities(model: Model, data: Data) -> Floats:
    return log_chances(model, data) if isinstance(model, Ordered) else model.logpdf_rows(data)


def by_differences(fit: Figures[Model], rows: Rows) -> Sandwich:
    """One pass, from each row's slopes along the axes of the fit's own covariance.

    If the rows are grouped by keys, those are the clusters.
    """
    cov, model = fit.cov, fit.model
    assert cov is not None
    axes = ErrorAxes(fit, cov)
    moves = axes.moves[axes.variances > 1e-12]
    step = min(STEP * np.sqrt(float(fit.statistics.n)), LONGEST_STEP)
    pairs = [(axes.model_at(step * move), axes.model_at(-step * move)) for move in moves]

    def of_block(block: Block) -> Part:
        size = 8 * block.n_rows * len(moves)
        require_memory(size, block.max_memory, "The rows' scores", "Raise max_memory=.")
        data = block.data.prepared()
        rises = np.array(
            [_log_densities(up, data) - _log_densities(down, data) for up, down in pairs]
        )
        scores = np.where(block.counted(np.ones(block.n_rows, bool)), rises / (2 * step), 0)
        is_missing = np.asarray(data.missing().reshape(block.n_rows, -1).all(axis=1))
        tally = block.tally(is_missing, np.zeros(block.n_rows, bool))
        if rows.keyed:
            return Part(Totals(tally, block.sums(scores.T)), block.groups)
        return Part(Totals(tally, (scores * block.row_weights() @ scores.T).reshape(1, -1)))

    part = rows.reduce(of_block)
    assert part is not None and isinstance(part.summary, Totals)
    sums = part.summary.sums[part.summary.n > 0]
    products = sums.T @ sums if rows.keyed else sums.reshape(len(moves), len(moves))
    inner = np.where(np.isnan(cov), np.nan, moves.T @ products @ moves)
    is_known = [name in fit.flat_stderr for name in fit.free]
    has_errors = np.repeat(is_known, model.count_entries(fit.free))
    whole = np.full((len(has_errors), len(has_errors)), np.nan)
    whole[np.ix_(has_errors, has_errors)] = inner
    return Sandwich(whole, len(sums) if rows.keyed else None)
