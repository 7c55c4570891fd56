"""The graphical lasso, against its optimality conditions, scikit-learn and exhaustive search."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from catalogue import in_sweep
from numpy.testing import assert_allclose
from sklearn.covariance import graphical_lasso

import expfam as ef

pytestmark = pytest.mark.kernels


def chain(rng, n_rows, width, strength=0.5):
    x = rng.normal(size=(n_rows, width))
    for j in range(1, width):
        x[:, j] += strength * x[:, j - 1]
    return x


def assert_optimal(fit, cov, alpha, tol=1e-5):
    """The slope of the likelihood balances the penalty on the graph, and is within it elsewhere."""
    scales = np.sqrt(np.outer(np.diag(cov), np.diag(cov)))
    excess, signs = fit.model.cov - cov, np.sign(fit.model.precision) - np.eye(len(cov))
    on_graph = fit.model.precision != 0
    assert fit.status == "converged"
    assert (np.abs(excess - alpha * signs) / scales)[on_graph].max() < tol
    assert ((np.abs(excess) - alpha) / scales).max() < tol


@pytest.mark.parametrize("alpha", [0.02, 0.2, 5])
def test_it_agrees_with_scikit_learn(alpha, rng):
    x = chain(rng, 200, 15)
    fit, cov = ef.MultivariateNormal().fit(x, l1=200 * alpha), np.cov(x.T, ddof=0)
    wanted = graphical_lasso(cov, alpha, tol=1e-10, enet_tol=1e-12, max_iter=500)[1]
    assert_allclose(fit.model.precision, wanted, atol=1e-6)
    assert fit.n_params == 30 + len(fit.model.graph) == 30 + np.count_nonzero(np.triu(wanted, 1))
    assert fit.loglik == pytest.approx(fit.model.logpdf(x).sum()) and fit.stderr["cov"] is None


@pytest.mark.parametrize("alpha", [0.3, 1e-2, 1e-4])
@pytest.mark.parametrize("kind", ["wide", "one factor", "copies", "units", "walk"])
def test_it_is_never_ill_conditioned(kind, alpha, rng):
    x = chain(rng, 12 if kind == "wide" else 60, 30)
    if kind == "one factor":
        x = 0.01 * x + rng.normal(size=(60, 1))
    elif kind == "copies":
        x[:, 20:] = x[:, :10]
    elif kind == "units":
        x *= 10.0 ** rng.integers(-3, 4, 30)
    elif kind == "walk":
        x = x[:20].cumsum(axis=1)
    assert_optimal(ef.MultivariateNormal().fit(x, l1=alpha * len(x)), np.cov(x.T, ddof=0), alpha)


@pytest.mark.parametrize("seed", [0, in_sweep(1), in_sweep(2)])
def test_ebic_matches_all_the_graphs_of_five_nodes(seed):
    x = chain(np.random.default_rng(seed), 150, 5, 0.35)
    stats, pairs = ef.MultivariateNormal().stats(x), list(combinations(range(5), 2))
    price, cov = np.log(150) + 2 * np.log(5), np.cov(x.T, ddof=0)

    def ebic(graph):
        precision = np.diag(1 / np.diag(cov))
        for _ in range(15):  # iterative proportional scaling
            for edge in graph:
                block = np.ix_(edge, edge)
                fitted = np.linalg.inv(precision)[block]
                precision[block] += np.linalg.inv(cov[block]) - np.linalg.inv(fitted)
        return price * len(graph) - 150 * np.linalg.slogdet(precision)[1]

    best = min((graph for k in range(6) for graph in combinations(pairs, k)), key=ebic)
    fit = ef.MultivariateNormal().fit(stats, l1="ebic")
    assert fit.model.graph == best
    assert_allclose(fit.model.cov, ef.MultivariateNormal(graph=best).fit(x).model.cov, atol=1e-6)


def test_ebic_with_more_columns_than_rows_and_in_any_units(rng):
    x = chain(rng, 120, 200, 0.8)
    graph = ef.MultivariateNormal().fit(x, l1="ebic").model.graph
    n_true = sum(j == i + 1 for i, j in graph)
    assert n_true >= 195 and len(graph) <= n_true + 5
    rescaled = x * 10.0 ** rng.integers(-8, 9, 200)
    assert ef.MultivariateNormal().fit(rescaled, l1="ebic").model.graph == graph


def test_ebic_finds_edges_where_every_pair_is_strongly_correlated(rng):
    x = 0.3 * rng.normal(size=(40, 30)) + rng.normal(size=(40, 1))
    fit = ef.MultivariateNormal().fit(x, l1="ebic")
    star = ef.MultivariateNormal(graph=[(0, j) for j in range(1, 30)]).fit(x)
    price = np.log(40) + 2 * np.log(30)
    assert price * len(fit.model.graph) - 2 * fit.loglik <= price * 29 - 2 * star.loglik


def test_ebic_names_collinear_columns(rng):
    x = chain(rng, 200, 5)
    fit = ef.MultivariateNormal().fit(np.column_stack([x, 2 * x[:, 1]]), l1="ebic")
    assert (1, 5) in fit.model.graph and fit.stderr["cov"] is None
    assert "[1, 5] are collinear" in " ".join(str(fit).split())


def test_gaps(rng):
    x = chain(rng, 600, 8)
    x[rng.random(x.shape) < 0.2] = np.nan
    fit = ef.MultivariateNormal().fit(x, l1="ebic")
    assert fit.model.graph == tuple((j, j + 1) for j in range(7))
    assert fit.loglik == pytest.approx(fit.model.unset().fit(x).loglik)

    def objective(mean, precision):
        model = ef.MultivariateNormal().from_canonical(precision, precision @ mean)
        return model.logpdf(x).sum() - 30 * np.abs(np.triu(precision, 1)).sum()

    model = ef.MultivariateNormal().fit(x, l1=30).model
    for step in rng.normal(0, 1e-3, (20, 8, 8)):
        moved = model.precision + (step + step.T) * (model.precision != 0)
        assert objective(model.mean + step[0], moved) < objective(model.mean, model.precision)


def test_names_weights_a_graph_and_saving(rng, tmp_path):
    frame, weights = pd.DataFrame(chain(rng, 300, 4), columns=list("abcd")), rng.integers(0, 3, 300)
    fit = ef.MultivariateNormal().fit(frame, l1="ebic", gamma=1, sample_weight=weights)
    copies = ef.MultivariateNormal().fit(frame.loc[frame.index.repeat(weights)], l1="ebic", gamma=1)
    assert fit.model.graph == (("a", "b"), ("b", "c"), ("c", "d")) == copies.model.graph
    ef.save(fit, tmp_path / "fit.json")
    loaded = ef.load(tmp_path / "fit.json")
    assert (loaded.model, loaded.l1, str(loaded)) == (fit.model, fit.l1, str(fit))
    within = ef.MultivariateNormal(mean=np.zeros(4), graph=[("a", "b"), ("a", "d")])
    assert within.fit(frame, l1=60).model.graph == (("a", "b"),)


def test_refusals(rng):
    x = chain(rng, 30, 3)
    with pytest.raises(ef.NoMLEError, match=r"\[1\] are constant"):
        ef.MultivariateNormal().fit(x * [1, 0, 1], l1=1)
    for options in ({"l1": -1}, {"l1": "bic"}, {"gamma": 1}, {"l1": 1, "by": x[:, 0] > 0}):
        with pytest.raises(ValueError, match="l1"):
            ef.MultivariateNormal().fit(x, **options)
