"""The covariance of a pseudolikelihood estimate: H⁻¹ J H⁻¹ / n, where J is that of a row's score.

The rows' own spread gives J whether or not the model is right, but needs many rows: the score of a
single image is exactly 0 at the estimate. With few, J comes from the model.
"""

from __future__ import annotations

import numpy as np

from expfam._types import Floats
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import TooLargeError
from expfam.graphs.inference.graph import States
from expfam.graphs.undirected.learning.pseudolikelihood import Conditionals

MIN_SITES = 30  # that in effect share each weight, and neighbourhoods, for the sites to give J
MAX_SITE_SCORES = 2**27  # numbers held for one row
DRAWS = 200, 1000  # the least and the most rows that are simulated
SIMULATED_CELLS = 2**22  # in those rows, which decides between the two
SWEEPS = 20  # of each simulated chain, after half as many of burn-in


def require_room_for_errors(size: int) -> None:
    """Raise TooLargeError unless the matrices of a sandwich of this many parameters would fit."""
    work = f"The standard errors of {size} parameters"
    require_memory(64 * size**2, MAX_MEMORY, work, "Fit fewer edges, or share their weights.")


def sandwich(conditionals: Conditionals, theta: Floats, budget: float) -> Floats | None:
    """The covariance of θ; None where it would take more operations than the budget."""
    space = conditionals.space
    require_room_for_errors(space.size)
    # With a weight of its own for everything, and no penalty, few rows have no estimate at all.
    if conditionals.rows.are_few(space.n) and (space.shares_weights or space.l2):
        meat = _between_sites(conditionals, theta)
        if meat is None:
            meat = _simulated(conditionals, theta, budget)
        if meat is None:
            return None
    else:
        meat = _between_rows(conditionals, theta)
    bread = np.linalg.pinv(conditionals.hessian(theta), 1e-10, hermitian=True)
    cov: Floats = bread @ meat @ bread / space.n
    return cov


def _between_rows(conditionals: Conditionals, theta: Floats) -> Floats:
    """J from the scores of the rows. At the estimate, their mean balances the l2 penalty."""
    space = conditionals.space
    products = conditionals.rows.total(
        lambda codes, weights: conditionals.score_products(theta, codes, weights).reshape(-1)
    )
    mean = space.ridge * theta
    return products.reshape(space.size, space.size) / space.n - np.outer(mean, mean)


def _between_sites(conditionals: Conditionals, theta: Floats) -> Floats | None:
    """J from the scores of the sites; None where too few sites share some weight.

    A site's score has the mean 0 given all the other sites, so it is correlated only with the
    scores of those that share a table with it.
    """
    space = conditionals.space
    size, n_sites = space.size, len(space.model.nodes)
    if not space.all_shared or size * n_sites > MAX_SITE_SCORES:
        return None
    model = space.model_at(theta)

    def of_rows(codes: States, weights: Floats) -> Floats:
        products, squares, fourths = np.zeros((size, size)), np.zeros(size), np.zeros(size)
        for row, weight in zip(codes, weights, strict=True):
            scores = conditionals.site_scores(model, row)
            products += weight * scores @ (scores + conditionals.neighbour_sums(scores)).T
            squared = scores**2
            squares += squared.sum(axis=1)
            fourths += np.einsum("ij,ij->i", squared, squared)
        return np.concatenate([products.reshape(-1), squares, fourths, [len(codes)]])

    totals = conditionals.rows.total(of_rows)
    products, squares, fourths, (n_rows,) = np.split(totals, size * size + np.arange(3) * size)
    effective_sites = np.nan_to_num(squares**2 / fourths).min()
    neighbourhood = 1 + conditionals.neighbour_sums(np.ones((1, n_sites))).mean()
    if min(effective_sites, n_rows * n_sites / neighbourhood) < MIN_SITES:
        return None
    products = products.reshape(size, size)
    # Such a sum need not be positive, and one that is nearly singular is mostly noise.
    least_eigenvalue = np.linalg.eigvalsh(products / np.sqrt(np.outer(squares, squares)))[0]
    return products / space.n if least_eigenvalue > 0.01 else None


def _simulated(conditionals: Conditionals, theta: Floats, budget: float) -> Floats | None:
    """J from chains that start at the data. Scores are local, so they need not change modes."""
    space, rows, rng = conditionals.space, conditionals.rows, np.random.default_rng(0)
    n_sites = len(space.model.nodes)
    draws = int(np.clip(SIMULATED_CELLS // (n_sites + space.size), *DRAWS))
    if 30 * draws * n_sites > budget:
        return None
    try:
        sampler = space.sampler(theta, rows.drawn(draws // SWEEPS, rng), rng)
    except TooLargeError:
        return None
    sampler.advance(SWEEPS // 2, rows.reader.workers)
    products, weights = np.zeros((space.size, space.size)), np.ones(sampler.n_chains)
    for _ in range(SWEEPS):
        sampler.advance(1, rows.reader.workers)
        products += conditionals.score_products(theta, sampler.codes(), weights)
    return products / (SWEEPS * sampler.n_chains)
