"""A MultivariateNormal under an l1 penalty on its precision, or with the graph of least EBIC."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from expfam.core.options import Options
from expfam.core.penalties import PenaltyPath
from expfam.core.stats import Stats
from expfam.data.blas import blas_for
from expfam.data.labels import shortened
from expfam.errors import IncompleteRows, NoMLEError
from expfam.families.vector.incomplete import NormalWithGaps, expect, independent_start
from expfam.families.vector.sparse_rows import Gapped, Rows, Whole, at_point, moments_of, penalised
from expfam.families.vector.sparse_selection import Selection
from expfam.fitting.outcomes import opened
from expfam.fitting.sufficient import checked_statistics, gather
from expfam.results.fit import Fit
from expfam.solvers.base import complain
from expfam.summaries.base import Tallied
from expfam.summaries.scatter import Scatter

GAMMA = 0.5  # of the extended BIC, as in R's qgraph


class SparseFit(Fit):
    """The `Fit` of a `MultivariateNormal` with `l1`, which has these attributes too.

    Attributes
    ----------
    l1 : float
        The penalty. After ``l1="ebic"`` it is the one on the standardised columns whose graph was
        the best of the path.
    penalties : PenaltyPath or None
        After ``l1="ebic"``, the path that it tried: `l1`, `ebic` and `n_edges`.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(200, 3)).cumsum(axis=1)
    >>> fit = ef.MultivariateNormal().fit(x, l1="ebic")
    >>> fit.penalties.n_edges[:2].tolist(), fit.model.graph
    ([0, 1], ((0, 1), (1, 2)))
    """

    l1: float = 0
    penalties: PenaltyPath | None = None

    def require_repeatable(self, purpose: str, options: Collection[str]) -> None:
        if not self.is_maximum:
            raise ValueError(
                f"{purpose} cannot repeat a fit with l1, since each sample would have its own "
                "graph. Use the fit of MultivariateNormal(graph=fit.model.graph)."
            )


def fit_sparse(
    family: NormalWithGaps, data: Any, l1: Any, gamma: float | None, reading: Mapping[str, Any]
) -> SparseFit:
    """With a `gamma`, the graph is chosen. `reading` has the options of `open_rows`."""
    family, rows, summary_at = _rows_of(family, data, reading)
    names = family.column_names or range(len(rows.cov))
    if (constant := np.flatnonzero(np.diagonal(rows.cov) <= 0)).size:
        shown = shortened([names[column] for column in constant])
        raise NoMLEError(f"The columns {shown} are constant, so have no precision. Drop them.")
    allowed, path = family.allowed_precision(len(names)), None
    with blas_for(len(names)):
        if gamma is None:
            point = penalised(rows, allowed, float(l1))
            is_maximum = False
            notes = [f"The precision is penalised by l1={l1:g}, so there are no errors."]
        else:
            point, path, collinear = Selection(rows, allowed, gamma).run()
            l1 = path.l1[path.ebic.argmin()]
            is_maximum = not collinear
            notes = [
                f"The graph is that of least EBIC, with gamma={gamma:g}. Errors take it as given."
            ]
            if collinear:
                notes.append(
                    f"The columns {shortened([names[column] for column in collinear])} are "
                    "collinear, so their edges keep a penalty of l1=1 and there are no errors."
                )
        model = at_point(family, point)
    first, second = (map(names.__getitem__, ends.tolist()) for ends in np.nonzero(point.edges))
    model = model.with_graph(tuple(zip(first, second, strict=True)))
    status = "converged" if point.sparse.has_converged else "max_iter"
    complain(status, "The graphical lasso")
    fit = SparseFit(
        model,
        summary_at(model),
        family.free_parameters(),
        "mle" if isinstance(rows, Whole) else "em",
        point.sparse.n_sweeps,
        status,
        has_stderr=is_maximum and isinstance(rows, Whole),
        is_maximum=is_maximum,
        notes=tuple(notes),
    )
    fit.l1, fit.penalties = float(l1), path
    return fit


def _rows_of(
    family: NormalWithGaps, data: Any, reading: Mapping[str, Any]
) -> tuple[NormalWithGaps, Rows, Callable[[NormalWithGaps], Tallied]]:
    """The family with the data's columns, those data, and what a fit is to keep of them."""
    if isinstance(data, Stats):
        stats = checked_statistics(family, data, **reading)
    else:
        reader = family.open_rows(data, **reading)
        try:
            stats = gather(family, reader)
        except IncompleteRows:
            family, start = independent_start(family, reader)
            return family, Gapped(family, reader, start), partial(expect, rows=reader)
    family, scatter, _ = opened(family, stats, Options(family.free_parameters()))
    assert isinstance(scatter, Scatter)
    if np.ndim(scatter.n):
        raise ValueError("l1 fits one group at a time, since each has its own graph")
    return family, moments_of(family, scatter), lambda _: scatter
