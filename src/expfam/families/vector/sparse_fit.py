"""A MultivariateNormal under an l1 penalty on its precision, or with the graph of least EBIC."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.domains import correlation_of
from expfam.core.options import Options
from expfam.core.penalties import HOPELESS, PenaltyPath, edge_price
from expfam.core.reading import Reader
from expfam.core.stats import Stats
from expfam.data.blas import blas_for
from expfam.data.labels import shortened
from expfam.errors import DataError, IncompleteRows, NoMLEError
from expfam.families.vector.graphical_lasso import TOLERANCE, Sparse, graphical_lasso
from expfam.families.vector.incomplete import NormalWithGaps, expect, independent_start
from expfam.fitting.outcomes import opened
from expfam.fitting.sufficient import checked_statistics, gather
from expfam.results.fit import Fit
from expfam.solvers.base import complain
from expfam.summaries.base import Tallied
from expfam.summaries.scatter import Scatter

GAMMA = 0.5  # of the extended BIC, as in R's qgraph
PATH = np.geomspace(1, 1e-3, 60)[1:]  # as shares of the least penalty that leaves no edge
PATH_TOLERANCE = 1e-4
LEAST_PENALTY = 1e-9  # on a correlation, which keeps a graph's own fit finite
MOST_EM_STEPS = 1000
PRUNINGS = (1, 0.5, 0.25, 0.1)  # the shares of its price under which an edge is tried without


class Point(NamedTuple):
    """A solution, with what the rows say of it."""

    sparse: Sparse
    mean: Floats
    loglik: float

    @property
    def edges(self) -> Bools:
        """Where the precision is not 0, above its diagonal."""
        edges: Bools = np.triu(self.sparse.precision != 0, 1)
        return edges


class Rows(Protocol):
    """Data, whose gaps may need EM."""

    n: float
    cov: Floats  # a first estimate

    def solved(self, penalties: Floats, start: Point | None, tol: float) -> Point:
        """The maximum of the mean log-likelihood less Σ penalty |precision| over the pairs."""


class Whole:
    """Rows with no gaps, which their moments stand for. `cov` is about `mean`."""

    def __init__(self, n: float, mean: Floats, cov: Floats) -> None:
        self.n, self.mean, self.cov = n, mean, cov

    def solved(self, penalties: Floats, start: Point | None, tol: float) -> Point:
        sparse = graphical_lasso(self.cov, penalties, start and start.sparse, tol)
        sd = np.sqrt(np.diagonal(self.cov))
        try:
            root = np.linalg.cholesky(sparse.precision * np.outer(sd, sd))
        except np.linalg.LinAlgError:
            return Point(sparse._replace(has_converged=False), self.mean, -np.inf)
        log_det = 2 * np.log(np.diagonal(root) / sd).sum()
        mean_square = (sparse.precision * self.cov).sum()
        return Point(
            sparse, self.mean, self.n * (log_det - mean_square - len(sd) * np.log(2 * np.pi)) / 2
        )


class Gapped:
    """Rows with gaps, for which each step of EM is a graphical lasso."""

    def __init__(self, family: NormalWithGaps, reader: Reader, start: NormalWithGaps) -> None:
        self._family, self._reader = family, reader
        self._first = _moments(family, expect(start, reader).statistics)
        self.n, self.cov = self._first.n, self._first.cov

    def solved(self, penalties: Floats, start: Point | None, tol: float) -> Point:
        point = start or self._first.solved(penalties, None, tol)
        scales = np.sqrt(np.outer(*[np.diagonal(self.cov)] * 2))
        for _ in range(MOST_EM_STEPS):
            if point.loglik == -np.inf:
                return point
            expected = expect(_at_point(self._family, point), self._reader)
            before = point.sparse.cov
            point = _moments(self._family, expected.statistics).solved(penalties, point, tol)
            if (np.abs(point.sparse.cov - before) / scales).max() <= 10 * tol:
                break
        else:
            point = point._replace(sparse=point.sparse._replace(has_converged=False))
        if point.loglik == -np.inf:
            return point
        return point._replace(loglik=expect(_at_point(self._family, point), self._reader).loglik)


def penalised(rows: Rows, allowed: Bools, l1: float) -> Point:
    """The maximum of the log-likelihood less l1 Σ |precision| over the allowed pairs."""
    sd = np.sqrt(np.diagonal(rows.cov))
    penalties = np.maximum(l1 / rows.n, LEAST_PENALTY * np.outer(sd, sd))
    return _finite(rows.solved(np.where(allowed, penalties, np.inf), None, TOLERANCE))


def _finite(point: Point) -> Point:
    if point.loglik == -np.inf:
        raise NoMLEError(
            "The columns are collinear, and the penalty is too small for floats to tell the "
            "covariance from a singular one. Raise l1."
        )
    return point


def selected(rows: Rows, allowed: Bools, gamma: float) -> tuple[Point, PenaltyPath]:
    """Walk down the penalties on the correlations, so that the columns' units play no part.

    Each graph is scored by its own fit with no penalty, since the penalty that finds the right
    graph also shrinks its edges.
    """
    sd, price = np.sqrt(np.diagonal(rows.cov)), edge_price(rows.n, len(allowed), gamma)
    units = np.where(allowed & ~np.eye(len(sd), dtype=bool), np.outer(sd, sd), np.inf)

    def refitted(edges: Bools, near: Point | None, tol: float = PATH_TOLERANCE) -> Point:
        return rows.solved(np.where(edges | edges.T, LEAST_PENALTY * units, np.inf), near, tol)

    def ebic(point: Point) -> float:
        degrees = np.count_nonzero(point.sparse.precision, axis=0) - 1
        # With nearly as many neighbours as rows, any column would seem to be explained.
        if not point.sparse.has_converged or 2 * degrees.max() > max(rows.n - 1, 0):
            return np.inf
        return price * float(degrees.sum()) / 2 - 2 * point.loglik

    point = best = refitted(np.zeros(allowed.shape, bool), None)
    largest = (np.abs(rows.cov) / units).max()
    shares, scores, n_edges = [1.0], [ebic(best)], [0]
    for share in PATH if largest else ():
        edges, point = point.edges, rows.solved(share * largest * units, point, PATH_TOLERANCE)
        score = scores[-1]
        if not np.array_equal(edges, point.edges):
            refit = refitted(point.edges, point) if ebic(point) < np.inf else point
            best, score = min(best, refit, key=ebic), ebic(refit)
        shares.append(share)
        scores.append(score)
        n_edges.append(int(np.count_nonzero(point.edges)))
        if score > min(scores) + HOPELESS * price:
            break
    # The lasso lets in some false edges before the last true ones, and a refit shows them up.
    for share in PRUNINGS:
        worth = -rows.n * np.log1p(-(correlation_of(best.sparse.precision) ** 2))
        kept = best.edges & (worth > share * price)
        if not np.array_equal(kept, best.edges):
            best = min(best, refitted(kept, best), key=ebic)
    path = PenaltyPath(
        rows.n * largest * np.array(shares), np.array(scores), np.array(n_edges), None
    )
    return _finite(refitted(best.edges, best, TOLERANCE)), path


class SparseFit(Fit):
    """The `Fit` of a `MultivariateNormal` with `l1`, which has these attributes too.

    Attributes
    ----------
    l1 : float
        The penalty. After ``l1="ebic"`` it is the one on the standardised columns that led to the
        chosen graph.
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
            note = f"The precision is penalised by l1={l1:g}, so there are no errors."
        else:
            point, path = selected(rows, allowed, gamma)
            l1 = path.l1[path.ebic.argmin()]
            note = (
                f"The graph is that of least EBIC, with gamma={gamma:g}. Errors take it as given."
            )
        model = _at_point(family, point)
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
        has_stderr=path is not None and isinstance(rows, Whole),
        is_maximum=path is not None,
        notes=(note,),
    )
    fit.l1, fit.penalties = float(l1), path
    return fit


def _at_point(family: NormalWithGaps, point: Point) -> NormalWithGaps:
    """Its covariance is the inverse of the precision, and so has that graph to the last digits."""
    scales = np.sqrt(np.outer(*[np.diagonal(point.sparse.precision)] * 2))
    cov = np.linalg.inv(point.sparse.precision / scales) / scales
    values = {"mean": point.mean, "cov": cov / 2 + cov.T / 2}
    return family.with_values({name: values[name] for name in family.free_parameters()})


def _moments(family: NormalWithGaps, scatter: Scatter) -> Whole:
    """About the family's mean, if that is held."""
    if scatter.overflowed:
        raise DataError("The squares of some columns are out of a float's range: rescale them")
    held = family.parameter_values()["mean"]
    if held is None:
        return Whole(float(scatter.n), scatter.centre, scatter.cov)
    shift = (scatter.centre - held) + scatter.offset
    return Whole(float(scatter.n), held, scatter.cov + np.outer(shift, shift))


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
    return family, _moments(family, scatter), lambda _: scatter
