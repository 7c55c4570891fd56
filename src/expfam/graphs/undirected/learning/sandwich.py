"""The covariance of a pseudolikelihood estimate: H⁻¹ J H⁻¹ / n, where J is that of a row's score.

The rows' own spread gives J whether or not the model is right, but needs many rows: the score of a
single image is exactly 0 at the estimate. With few, J comes from the model.
"""

from __future__ import annotations

import numpy as np

from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import TooLargeError
from expfam.graphs.undirected.learning.pseudolikelihood import Conditionals

MIN_SITES = 30  # that in effect share each weight, and neighbourhoods, for the sites to give J
MAX_SITE_SCORES = 2**27  # numbers held for one row
DRAWS = 200, 1000  # the least and the most rows that are simulated
SIMULATED_CELLS = 2**22  # in those rows, which decides between the two
SWEEPS = 20  # of each simulated chain, after half as many of burn-in


def sandwich(conditionals: Conditionals, theta: np.ndarray, budget: float) -> np.ndarray | None:
    """None where it would take more operations than the budget."""
    space, rows = conditionals.space, conditionals.rows
    size = space.size
    require_memory(64 * size**2, MAX_MEMORY, f"The standard errors of {size} parameters", "")
    # With a weight of its own for everything, and no penalty, few rows have no estimate at all.
    if rows.are_few(space.n) and (space.shares_weights or space.l2):
        meat = _between_sites(conditionals, theta)
        if meat is None:
            meat = _simulated(conditionals, theta, budget)
        if meat is None:
            return None
    else:
        mean = space.ridge * theta
        products = rows.total(
            lambda codes, weights: conditionals.score_products(theta, codes, weights).reshape(-1)
        )
        meat = products.reshape(size, size) / space.n - np.outer(mean, mean)
    bread = np.linalg.pinv(conditionals.objective().hessian(theta), 1e-10, hermitian=True)
    return bread @ meat @ bread / space.n


def _between_sites(conditionals: Conditionals, theta: np.ndarray) -> np.ndarray | None:
    """A site's score has the mean 0 given all the other sites, so it is correlated only with the
    scores of those that share a table with it. None where too few sites share some weight.
    """
    space = conditionals.space
    size, n_sites = space.size, len(space.model.nodes)
    if not space.all_shared or size * n_sites > MAX_SITE_SCORES:
        return None
    model = space.at(theta)

    def of_rows(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        products, powers = np.zeros((size, size)), np.zeros((2, size))
        for row, weight in zip(codes, weights, strict=True):
            scores = conditionals.site_scores(model, row)
            products += weight * scores @ (scores + conditionals.neighbour_sums(scores)).T
            squares = scores**2
            powers += squares.sum(axis=1), np.einsum("ij,ij->i", squares, squares)
        return np.concatenate([products.reshape(-1), powers.reshape(-1), [len(codes)]])

    found = conditionals.rows.total(of_rows)
    products, squares, fourths, n_rows = np.split(found, size * size + np.arange(3) * size)
    neighbourhood = 1 + conditionals.neighbour_sums(np.ones((1, n_sites))).mean()
    sharing = np.nan_to_num(squares**2 / fourths).min()
    if min(sharing, n_rows[0] * n_sites / neighbourhood) < MIN_SITES:
        return None
    products = products.reshape(size, size)
    # Such a sum need not be positive, and one that is nearly singular is mostly noise.
    least = np.linalg.eigvalsh(products / np.sqrt(np.outer(squares, squares)))[0]
    return products / space.n if least > 0.01 else None


def _simulated(conditionals: Conditionals, theta: np.ndarray, budget: float) -> np.ndarray | None:
    """From chains that start at the data. Scores are local, so the chains need not change modes."""
    space, rng = conditionals.space, np.random.default_rng(0)
    n_sites = len(space.model.nodes)
    draws = int(np.clip(SIMULATED_CELLS // (n_sites + space.size), *DRAWS))
    if 30 * draws * n_sites > budget:
        return None
    try:
        sampler = space.sampler(theta, conditionals.rows.drawn(draws // SWEEPS, rng), rng)
    except TooLargeError:
        return None
    sampler.advance(SWEEPS // 2, conditionals.rows.reader.workers)
    products, weights = np.zeros((space.size, space.size)), np.ones(sampler.n_chains)
    for _ in range(SWEEPS):
        sampler.advance(1, conditionals.rows.reader.workers)
        products += conditionals.score_products(theta, sampler.codes(), weights)
    return products / (SWEEPS * sampler.n_chains)
