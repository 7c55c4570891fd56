"""Small random networks, and their answers by listing every state."""

from itertools import product

import numpy as np
from scipy import special

import expfam as ef


def random_network(rng, n=6, zeros=0.0):
    cards = rng.integers(1, 5, n)
    cliques = [rng.choice(n, rng.integers(1, 4), replace=False).tolist() for _ in range(n + 1)]
    cliques += [[v] for v in range(n) if not any(v in clique for clique in cliques)]
    tables = [rng.lognormal(size=cards[clique]) for clique in cliques]
    for table in tables:
        table.reshape(-1)[1:][rng.random(table.size - 1) < zeros] = 0
    return ef.MarkovNet(cliques, dict(enumerate(cards.tolist())), tables)


def random_ising(rng, n=6, spins=(-1, 1), scale=0.5):
    edges = [(i, j) for i in range(n) for j in range(i) if rng.random() < 0.6]
    return ef.Ising(
        n,
        edges,
        field=rng.normal(0, scale, n),
        coupling=rng.normal(0, scale, len(edges)),
        spins=spins,
    )


def all_rows(model):
    return np.array(list(product(*model.states.values())))


def log_weights(model, rows):
    if isinstance(model, ef.Ising):
        i, j = model.edges.T
        return (rows * model.field).sum(axis=1) + (rows[:, i] * rows[:, j] * model.coupling).sum(
            axis=1
        )
    with np.errstate(divide="ignore"):
        pairs = zip(model.cliques, model.potentials, strict=True)
        return sum(np.log(table[tuple(rows[:, list(clique)].T)]) for clique, table in pairs)


def joint(model, evidence=None):
    """log Z, and the probabilities with an axis for each variable."""
    rows = all_rows(model)
    logs = log_weights(model, rows)
    for name, states in (evidence or {}).items():
        logs[~np.isin(rows[:, name], states)] = -np.inf
    total = special.logsumexp(logs)
    return total, np.exp(logs - total).reshape([len(s) for s in model.states.values()])


def marginal(table, variables):
    return np.einsum(table, range(table.ndim), list(variables))


def assert_drawn_from(model, rows, table):
    """Every state's count is within five standard errors, by the exact binomial tails."""
    from scipy import stats

    codes = [np.searchsorted(states, rows[:, v]) for v, states in enumerate(model.states.values())]
    counts = np.bincount(np.ravel_multi_index(codes, table.shape), minlength=table.size)
    draws = stats.binom(len(rows), np.minimum(table.reshape(-1), 1))
    assert np.minimum(draws.cdf(counts), draws.sf(counts - 1)).min() > 3e-7
