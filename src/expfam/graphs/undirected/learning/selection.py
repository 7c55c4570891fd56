"""The choice of a graph by the extended BIC, along a path of l1 penalties."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Floats
from expfam.core.penalties import HOPELESS, PenaltyPath, edge_price
from expfam.graphs.undirected.learning.methods import Maximiser
from expfam.graphs.undirected.learning.problem import Problem
from expfam.solvers.base import Minimum
from expfam.solvers.lbfgs import LBFGS
from expfam.solvers.newton import Newton

GAMMA = 0.25  # of the extended BIC, as in R's IsingFit
PATH = np.geomspace(1, 1e-3, 40)[1:]  # as shares of the least penalty that leaves no edge
LEAST_RIDGE = 1e-3  # keeps the fits of the graphs along the way finite


class Refit(NamedTuple):
    """The fit of one graph, with no l1 penalty."""

    ebic: float
    problem: Problem  # in which only that graph's couplings are free
    theta: Floats


class Selection(NamedTuple):
    """The best graph, its fit, and the path that led to it."""

    problem: Problem
    found: Minimum
    path: PenaltyPath


def select_graph(final: Maximiser, problem: Problem, theta: Floats, gamma: float) -> Selection:
    """Walk down the penalties from θ.

    Each graph on the path is scored by its own unpenalised fit, since the penalty that finds the
    right graph also shrinks its couplings.
    """
    is_coupling = problem.coupled[problem.free]
    method, shares_seen = final.for_selection(problem, theta)
    price = edge_price(problem.n, len(problem.model.nodes), gamma)
    prices = problem.coupled * price / np.maximum(shares_seen, 1e-12)
    best = _refit(method, problem, np.where(is_coupling, 0, theta), prices)
    theta = best.problem.eta(best.theta)[problem.free]
    _, gradient = method.objective(problem).evaluate(theta)
    largest = problem.n * np.abs(gradient[is_coupling]).max(initial=0)
    penalties, scores, n_edges, etas = [largest], [best.ebic], [0], [problem.eta(theta)]
    for l1 in largest * PATH if largest else ():
        theta = method.minimise(problem.with_penalties(l1, problem.l2), theta, LBFGS(tol=1e-5)).x
        eta, score = problem.eta(theta), scores[-1]
        if not np.array_equal(eta != 0, etas[-1] != 0):
            refit = _refit(method, problem, theta, prices)
            score = refit.ebic
            if score < best.ebic:
                best = refit
        penalties.append(l1)
        scores.append(score)
        n_edges.append(int(np.count_nonzero(theta[is_coupling])))
        etas.append(eta)
        if score > best.ebic + HOPELESS * price:
            break
    chosen = best.problem.with_penalties(0, problem.l2)
    path = PenaltyPath(np.array(penalties), np.array(scores), np.array(n_edges), np.array(etas))
    return Selection(chosen, final.minimise(chosen, best.theta), path)


def _refit(method: Maximiser, problem: Problem, theta: Floats, prices: Floats) -> Refit:
    """Of the graph whose couplings are not 0 in θ."""
    eta = problem.eta(theta)
    free = problem.free & ~(problem.coupled & (eta == 0))
    own = problem.with_free(free, eta).with_penalties(0, max(problem.l2, LEAST_RIDGE))
    found = method.minimise(own, eta[free], Newton(tol=1e-5), checks=False)
    deviance = problem.n * (2 / method.times_counted) * found.value
    return Refit(deviance + prices[free].sum(), own, found.x)
