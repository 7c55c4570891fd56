"""One fit of an undirected model: runs its method, and makes the result."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from expfam._types import Floats, Seed
from expfam.errors import RedundancyWarning, TooLargeError, warn
from expfam.graphs.inference.graph import States
from expfam.graphs.rows import expected_counts
from expfam.graphs.undirected.learning.methods import (
    Estimate,
    ExactLikelihood,
    Maximiser,
    Method,
    Search,
)
from expfam.graphs.undirected.learning.problem import Problem
from expfam.graphs.undirected.learning.result import UndirectedFit
from expfam.graphs.undirected.learning.selection import select_graph
from expfam.graphs.undirected.learning.setup import Fitting
from expfam.graphs.undirected.log_linear import LogLinear
from expfam.graphs.undirected.outcome import Outcome
from expfam.results.history import Recorded
from expfam.solvers.base import Solver, checked_solver

MOST_SUMMED = 2.0**27  # ways to fill the gaps of all the rows


def run(
    fitting: Fitting, solver: Solver | None, start: LogLinear | None, rng: Seed
) -> UndirectedFit:
    """Estimate the free parameters, and first the graph if that is to be chosen."""
    method, problem, path = fitting.method, fitting.problem, None
    solver = None if solver is None else checked_solver(solver)
    theta = method.first_point(problem, solver, start)
    method.require_estimable(problem)
    if fitting.gamma is not None:
        if solver is not None:
            raise ValueError('l1="ebic" chooses its own solvers, so leave solver= out')
        if not isinstance(method, Maximiser):
            raise ValueError('l1="ebic" needs method="exact" or "pseudolikelihood"')
        problem, found, path = select_graph(method, problem, theta, fitting.gamma)
        estimate = method.estimate_at(problem, found)
    else:
        estimate = method.estimate(problem, theta, Search(solver, start is not None, rng))
    method.complain(estimate.status, solver)
    fit = _as_fit(fitting, problem, estimate)
    if path is not None:
        fit.penalties, fit.l1 = path, path.l1[path.ebic.argmin()]
    return fit


def _log_weight_with_gaps(model: LogLinear, method: Method) -> float:
    """NaN where a method that needs no inference has left gaps that cost too much to sum out."""
    rows, max_memory = method.rows, method.data.max_memory
    if isinstance(method, ExactLikelihood):
        return expected_counts(model, rows, max_memory)[0]
    log_cards, of_whole = np.log2(model.variables.cards), model.exact_cost()

    def cost(codes: States, _: Floats) -> Floats:
        n_ways = np.exp2((codes < 0) @ log_cards)
        return np.array([np.minimum(n_ways, of_whole).sum()])

    with suppress(TooLargeError):
        if rows.total(cost)[0] <= MOST_SUMMED:
            return expected_counts(model, rows, max_memory)[0]
    return np.nan


def _as_fit(fitting: Fitting, problem: Problem, estimate: Estimate) -> UndirectedFit:
    """`problem` is the one that was solved, which holds at 0 any edges that were not chosen."""
    method, summary, pseudo_loglik = fitting.method, problem.summary, estimate.pseudo_loglik
    model, free = problem.fitted_model(estimate.theta), problem.model.free_parameters()
    outcome = Outcome(summary.tally, summary, problem.free, problem.ridge, estimate.covariance)
    if method.data.has_gaps:
        outcome.log_weight = _log_weight_with_gaps(model, method)
    n_not_chosen = fitting.problem.size - problem.size
    n_identified = model.count_parameters(free) - n_not_chosen - problem.n_held_at_zero
    if n_identified < problem.size:
        warn(
            "The features are redundant: other weights give the same distribution, so these have "
            "no standard errors. Drop any feature that is a constant or a sum of others.",
            RedundancyWarning,
        )
        outcome.cov = None
    n_shrunk_to_zero = int(np.count_nonzero((estimate.theta == 0) & (problem.lasso > 0)))
    fit = UndirectedFit(
        model,
        outcome,
        free,
        method.name,
        estimate.steps,
        estimate.status,
        history=None if estimate.trace is None else Recorded(list(estimate.trace)),
        n_params=n_identified - n_shrunk_to_zero,
        is_maximum=method.name == "exact" and not fitting.problem.is_penalised,
        notes=() if pseudo_loglik is None else (f"Pseudo-log-likelihood = {pseudo_loglik:.10g}",),
    )
    fit.pseudo_loglik, fit.l1, fit.l2 = pseudo_loglik, problem.l1, problem.l2
    fit.solver_natural = problem.eta(estimate.theta)
    return fit
