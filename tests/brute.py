"""Small random networks, and their answers by listing every state."""

from itertools import product

import numpy as np
import pytest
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


def random_tree(rng, n=7, scale=1.0, zeros=0.0):
    """Each table joins one earlier variable to one or two new ones, so there is no loop."""
    cards, cliques, reached = rng.integers(2, 5, n), [[0]], 1
    while reached < n:
        new = list(range(reached, min(n, reached + rng.integers(1, 3))))
        cliques.append(rng.permutation([rng.integers(reached), *new]).tolist())
        reached += len(new)
    tables = [rng.lognormal(0, scale, cards[clique]) for clique in cliques]
    for table in tables:
        table.reshape(-1)[1:][rng.random(table.size - 1) < zeros] = 0
    shuffled = rng.permutation(len(cliques))
    states = dict(enumerate(cards.tolist()))
    return ef.MarkovNet([cliques[i] for i in shuffled], states, [tables[i] for i in shuffled])


def kaufman(side, coupling):
    """log Z of a periodic square lattice with no field (Kaufman 1949)."""
    angles = np.pi * np.arange(2 * side) / side
    gammas = np.arccosh(np.cosh(2 * coupling) / np.tanh(2 * coupling) - np.cos(angles) + 1e-15)
    gammas[0] = 2 * coupling + np.log(np.tanh(coupling))
    logs, signs = [], []
    for own in (gammas[1::2], gammas[0::2]):
        for function in (np.cosh, np.sinh):
            terms = 2 * function(side * own / 2)
            logs.append(np.log(np.abs(terms) + 1e-300).sum())
            signs.append(np.sign(terms).prod())
    total = special.logsumexp(logs, b=signs)
    return total - np.log(2) + side**2 / 2 * np.log(2 * np.sinh(2 * coupling))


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


def quick_first(count, cases):
    """Parameters of a test, of which all but the first few are left to the sweeps."""
    later = [case if isinstance(case, tuple) else (case,) for case in list(cases)[count:]]
    return [*list(cases)[:count], *(pytest.param(*case, marks=pytest.mark.sweep) for case in later)]
