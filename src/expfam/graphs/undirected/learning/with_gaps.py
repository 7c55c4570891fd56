"""Pseudolikelihood from rows with gaps.

The estimate is where the rows' scores sum to 0 once each is averaged over the model's own
distribution of its gaps. That is consistent whenever cells are missing at random, and needs
inference only within a row's gaps. It is found as by EM: fill, fit, and repeat.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from expfam._types import Floats
from expfam.data.threads import progress_bar
from expfam.errors import DataError
from expfam.graphs.undirected.learning.completions import Completions
from expfam.graphs.undirected.learning.methods import Estimate, Maximiser, Pseudolikelihood, Search
from expfam.graphs.undirected.learning.problem import Problem
from expfam.graphs.undirected.learning.sandwich import require_room_for_errors
from expfam.graphs.undirected.outcome import Covariance
from expfam.solvers.base import Minimum, Solver
from expfam.solvers.newton import Newton

TOLERANCE = 1e-6  # of a step in θ, in the features' standard deviations
MOST_STEPS = 300
MOST_REDRAWS = 20
NEAR = 0.2  # standard errors; after a step that is smaller, the draws are kept and reweighted
REMEMBERED = 8  # steps, from which the next point is extrapolated
RIDGE = 1.0  # of the fit that fills the gaps while a graph is chosen
SCORES_AT_ONCE = 2**21


class PseudolikelihoodWithGaps(Pseudolikelihood):
    """Each step is a plain fit of the completed rows."""

    @cached_property
    def _completions(self) -> Completions:
        return Completions(self.rows, self.data.variables.cards, self.data.max_memory)

    def _completed_at(self, problem: Problem, theta: Floats) -> Pseudolikelihood:
        whole = Pseudolikelihood(self.data._replace(has_gaps=False, progress=False))
        whole.rows = self._completions.under(problem.model_at(theta))
        return whole

    def require_estimable(self, problem: Problem) -> None:
        if (never_seen := np.flatnonzero(self.rows.times_seen() == 0)).size:
            name = self.data.variables.names[never_seen[0]]
            raise DataError(f'{name!r} is never seen, which only method="exact" can fit')
        problem.require_every_cell()

    def minimise(
        self, problem: Problem, theta: Floats, solver: Solver | None = None, *, checks: bool = True
    ) -> Minimum:
        completions, scale = self._completions, problem.scale[problem.free]
        rough = solver or (None if problem.l1 else Newton(tol=1e-4, max_iter=3))
        redraws = MOST_REDRAWS * completions.has_draws
        points: list[Floats] = []
        steps: list[Floats] = []
        values, status = [], "max_iter"
        with progress_bar(None, self.data.progress, "step") as tick:
            for _ in range(MOST_STEPS):
                if redraws:
                    completions.redraw(problem.model_at(theta))
                    points, steps = [], []
                found = self._completed_at(problem, theta).minimise(
                    problem, theta, rough, checks=False
                )
                values.append(found.value)
                step = (found.x - theta) * scale
                size = np.sqrt(np.mean(step**2)) if len(step) else 0
                if not redraws and np.abs(step).max(initial=0) < TOLERANCE:
                    status = "converged"
                    break
                redraws = 0 if size * np.sqrt(problem.n) < NEAR else max(redraws - 1, 0)
                if steps and step @ step > 4 * steps[-1] @ steps[-1]:
                    points, steps = [], []  # the extrapolation has led astray
                points, steps = [*points[-REMEMBERED:], found.x], [*steps[-REMEMBERED:], step]
                theta = _extrapolated(np.array(points), np.array(steps))
                tick()
        last = self._completed_at(problem, found.x).minimise(
            problem, found.x, solver, checks=checks
        )
        return Minimum(last.x[None], np.append(values, last.value), status)

    def estimate(self, problem: Problem, theta: Floats, search: Search) -> Estimate:
        return self.estimate_at(problem, self.minimise(problem, theta, search.solver))

    def pseudo_loglik(self, problem: Problem, theta: Floats) -> float:
        return self._completed_at(problem, theta).pseudo_loglik(problem, theta)

    def for_selection(self, problem: Problem, theta: Floats) -> tuple[Maximiser, Floats | float]:
        """The rows are completed once, under every edge. That overstates what they say of an edge,
        by the share of them that lack one of its ends.
        """
        saturated = problem.with_penalties(0, max(problem.l2, RIDGE))
        theta = self.minimise(saturated, theta, checks=False).x
        return self._completed_at(problem, theta), problem.shares_seen(self.rows)

    def _covariance(self, problem: Problem, theta: Floats, budget: float) -> Covariance:
        """A sandwich, whose bread allows for the way that the completions' weights follow θ."""
        completions, size, model = self._completions, problem.size, problem.model_at(theta)
        if self.rows.are_few(problem.n) or 2 * len(completions.owners) * size**2 > 10 * budget:
            return None
        require_room_for_errors(size)
        if completions.has_draws:
            completions.redraw(model)
            completions.redraw(model)
        conditionals = problem.conditionals(completions.under(model))
        shares, weights = completions.shares(model), completions.row_weights / problem.n
        bread, meat = conditionals.hessian(theta), np.zeros((size, size))
        inflated = weights[completions.owners] * completions.inflations(shares)
        ends = np.append(completions.starts, len(shares))
        n_pieces = min(len(weights), 1 + len(shares) * len(problem.base) // SCORES_AT_ONCE)
        for rows in np.array_split(np.arange(len(weights)), n_pieces):
            own = slice(ends[rows[0]], ends[rows[-1] + 1])
            codes, owners = completions.codes[own], completions.owners[own]
            firsts = ends[rows] - own.start
            scores = conditionals.row_scores(theta, codes, shares[own])
            features = model.features_of(codes)[:, problem.free]
            mean_scores = np.add.reduceat(scores, firsts)
            mean_features = np.add.reduceat(features * shares[own, None], firsts)
            deviations = (features - mean_features[owners - rows[0]]) * inflated[own, None]
            bread += scores.T @ deviations
            meat += mean_scores.T @ (mean_scores * weights[rows, None])
        meat -= np.outer(problem.ridge * theta, problem.ridge * theta)
        inverse = np.linalg.pinv(bread, 1e-10)
        cov: Floats = inverse @ meat @ inverse.T / problem.n
        return cov


def _extrapolated(points: Floats, steps: Floats) -> Floats:
    """Anderson's mixture of the points that some steps led to: that whose step would be least."""
    shares = np.linalg.lstsq(np.diff(steps, axis=0).T, steps[-1], 1e-8)[0]
    mixed: Floats = points[-1] - shares @ np.diff(points, axis=0)
    return mixed
