"""The choice of a Gaussian graph by the extended BIC.

Penalties are on the correlations, so that the columns' units play no part. Each graph is scored by
its own fit with no penalty, since the penalty that finds the right graph also shrinks its edges.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.array_domains import correlation_of
from expfam.core.penalties import HOPELESS, PenaltyPath, edge_price
from expfam.families.vector.graphical_lasso import TOLERANCE
from expfam.families.vector.sparse_rows import LEAST_PENALTY, Point, Rows, finite

STEP, LAST = 0.89, 1e-3  # the ratio of a penalty to that before it, and of the last to the first
FINEST_STEP = 0.995
PATH_TOLERANCE = 1e-4
PRUNINGS = (1, 0.5, 0.25, 0.1)  # the shares of its price under which an edge is tried without
COLLINEAR = 100 * LEAST_PENALTY  # the share of a column's variance that its neighbours leave


class Selection:
    """Among the graphs within the `allowed` pairs."""

    def __init__(self, rows: Rows, allowed: Bools, gamma: float) -> None:
        self._rows, self._width = rows, len(allowed)
        self._price = edge_price(rows.n, self._width, gamma)
        sd = np.sqrt(np.diagonal(rows.cov))
        self._units = np.where(allowed & ~np.eye(self._width, dtype=bool), np.outer(sd, sd), np.inf)
        self._strengths = np.abs(rows.cov) / self._units

    def run(self) -> tuple[Point, PenaltyPath, list[int]]:
        """The fit of the best graph, the lasso's path, and any columns that are collinear in it."""
        best, path = self._best_of_path()
        # Where every pair is strongly correlated, the lasso goes from no edges to dense blocks.
        best = min(self._pruned(best), self._refitted(self._forest(), None), key=self._ebic)
        best = self._refitted(best.edges, best, TOLERANCE)
        left = 1 / (np.diagonal(best.sparse.precision) * np.diagonal(self._rows.cov))
        if (is_collinear := left < COLLINEAR).any():
            # Their edges have no maximum, and a trace of a penalty would set the likelihood.
            penalties = np.where(np.outer(is_collinear, is_collinear), 1 / self._rows.n, 0)
            best = self._refitted(best.edges, None, TOLERANCE, penalties + LEAST_PENALTY)
        return finite(best), path, np.flatnonzero(is_collinear).tolist()

    def _refitted(
        self,
        edges: Bools,
        near: Point | None,
        tol: float = PATH_TOLERANCE,
        penalties: Floats | float = LEAST_PENALTY,
    ) -> Point:
        on_edges = np.where(edges | edges.T, penalties * self._units, np.inf)
        return self._rows.solved(on_edges, near, tol)

    def _ebic(self, point: Point) -> float:
        degrees = np.count_nonzero(point.sparse.precision, axis=0) - 1
        # With nearly as many neighbours as rows, any column would seem to be explained.
        if not point.sparse.has_converged or 2 * degrees.max() > max(self._rows.n - 1, 0):
            return np.inf
        return self._price * float(degrees.sum()) / 2 - 2 * point.loglik

    def _best_of_path(self) -> tuple[Point, PenaltyPath]:
        best = last = self._refitted(np.zeros(self._units.shape, bool), None)
        penalties, scores, n_edges = [self._strengths.max()], [self._ebic(best)], [0]
        for penalty, point in self._walk(best, penalties[0]):
            score = scores[-1]
            if not np.array_equal(last.edges, point.edges):
                refit = self._refitted(point.edges, point) if self._ebic(point) < np.inf else point
                best, score = min(best, refit, key=self._ebic), self._ebic(refit)
            last = point
            penalties.append(penalty)
            scores.append(score)
            n_edges.append(point.n_edges)
            if score > min(scores) + HOPELESS * self._price:
                break
        l1 = self._rows.n * np.array(penalties)
        return best, PenaltyPath(l1, np.array(scores), np.array(n_edges), None)

    def _walk(self, point: Point, first: float) -> Iterator[tuple[float, Point]]:
        """Down the penalties, with shorter steps where many edges would come in at once."""
        penalty, step = first, STEP
        while penalty > LAST * first:
            trial = self._rows.solved(penalty * step * self._units, point, PATH_TOLERANCE)
            is_jump = trial.n_edges > 1.5 * point.n_edges + self._width / 2
            if is_jump and step < FINEST_STEP:
                step **= 0.5
                continue
            penalty, point, step = penalty * step, trial, max(step**2, STEP)
            yield penalty, point

    def _worth(self, correlations: Floats) -> Floats:
        """What an edge with each of these adds to twice the log-likelihood."""
        return -self._rows.n * np.log(np.maximum(1 - correlations**2, LEAST_PENALTY))

    def _pruned(self, best: Point) -> Point:
        """The lasso lets in some false edges before the last true ones, which a refit shows up."""
        for share in PRUNINGS:
            worth = self._worth(correlation_of(best.sparse.precision))
            kept = best.edges & (worth > share * self._price)
            if not np.array_equal(kept, best.edges):
                best = min(best, self._refitted(kept, best), key=self._ebic)
        return best

    def _forest(self) -> Bools:
        """Chow and Liu's, of the edges that pay."""
        from scipy.sparse.csgraph import minimum_spanning_tree

        gains = np.maximum(self._worth(self._strengths) - self._price, 0)
        edges: Bools = minimum_spanning_tree(-np.triu(gains, 1)).toarray() != 0
        return edges
