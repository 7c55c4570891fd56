"""The graphical lasso of some rows: from their moments or, where they have gaps, by EM."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.reading import Reader
from expfam.errors import DataError, NoMLEError
from expfam.families.vector.graphical_lasso import TOLERANCE, Sparse, graphical_lasso
from expfam.families.vector.incomplete import NormalWithGaps, expect
from expfam.summaries.scatter import Scatter

LEAST_PENALTY = 1e-9  # on a correlation, which keeps a graph's own fit finite
MOST_EM_STEPS = 1000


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

    @property
    def n_edges(self) -> int:
        return int(np.count_nonzero(self.edges))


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
        self._first = moments_of(family, expect(start, reader).statistics)
        self.n, self.cov = self._first.n, self._first.cov

    def solved(self, penalties: Floats, start: Point | None, tol: float) -> Point:
        point = start or self._first.solved(penalties, None, tol)
        scales = np.sqrt(np.outer(*[np.diagonal(self.cov)] * 2))
        for _ in range(MOST_EM_STEPS):
            if point.loglik == -np.inf:
                return point
            expected = expect(at_point(self._family, point), self._reader)
            before = point.sparse.cov
            point = moments_of(self._family, expected.statistics).solved(penalties, point, tol)
            if (np.abs(point.sparse.cov - before) / scales).max() <= 10 * tol:
                break
        else:
            point = point._replace(sparse=point.sparse._replace(has_converged=False))
        if point.loglik == -np.inf:
            return point
        return point._replace(loglik=expect(at_point(self._family, point), self._reader).loglik)


def penalised(rows: Rows, allowed: Bools, l1: float) -> Point:
    """The maximum of the log-likelihood less l1 Σ |precision| over the allowed pairs."""
    sd = np.sqrt(np.diagonal(rows.cov))
    penalties = np.maximum(l1 / rows.n, LEAST_PENALTY * np.outer(sd, sd))
    return finite(rows.solved(np.where(allowed, penalties, np.inf), None, TOLERANCE))


def finite(point: Point) -> Point:
    """The same point, unless its likelihood is lost."""
    if point.loglik == -np.inf:
        raise NoMLEError(
            "The columns are collinear, and the penalty is too small for floats to tell the "
            "covariance from a singular one. Raise l1."
        )
    return point


def at_point(family: NormalWithGaps, point: Point) -> NormalWithGaps:
    """Its covariance is the inverse of the precision, and so has that graph to the last digits."""
    scales = np.sqrt(np.outer(*[np.diagonal(point.sparse.precision)] * 2))
    cov = np.linalg.inv(point.sparse.precision / scales) / scales
    values = {"mean": point.mean, "cov": cov / 2 + cov.T / 2}
    return family.with_values({name: values[name] for name in family.free_parameters()})


def moments_of(family: NormalWithGaps, scatter: Scatter) -> Whole:
    """About the family's mean, if that is held."""
    if scatter.overflowed:
        raise DataError("The squares of some columns are out of a float's range: rescale them")
    held = family.parameter_values()["mean"]
    if held is None:
        return Whole(float(scatter.n), scatter.centre, scatter.cov)
    shift = (scatter.centre - held) + scatter.offset
    return Whole(float(scatter.n), held, scatter.cov + np.outer(shift, shift))
