"""Pseudolikelihood with missing cells, against its equations and the truth."""

import numpy as np
import pytest
from brute import all_rows, joint, quick_first, random_ising
from numpy.testing import assert_allclose

import expfam as ef
from expfam.graphs.undirected.learning import completions


def with_gaps(rows, share, rng):
    return np.where(rng.random(rows.shape) < share, np.nan, rows)


@pytest.mark.parametrize("kind", ["spins", "bits", "tables"])
def test_it_is_the_fit_of_the_rows_that_it_expects(kind, rng):
    truth = random_ising(rng, 5, (0, 1) if kind == "bits" else (-1, 1))
    if kind == "tables":
        truth = ef.MarkovNet([(0, 1), (1, 2), (2, 0)], 3, rng.lognormal(0, 0.4, (3, 3, 3)))
    x, weights = with_gaps(truth.sample(1500, rng=rng), 0.25, rng), rng.uniform(0.5, 2, 1500)
    fit = truth.unset().fit(x, method="pseudolikelihood", sample_weight=weights)
    rows, is_seen = all_rows(truth), ~np.isnan(x).all(axis=1)
    shares = ((x[:, None] == rows) | np.isnan(x)[:, None]).all(axis=2) * joint(fit.model)[1].ravel()
    expected = (weights * is_seen) @ (shares / shares.sum(axis=1, keepdims=True))
    again = truth.unset().fit(rows, method="pseudolikelihood", sample_weight=expected)
    assert_allclose(fit.model.natural, again.model.natural, atol=2e-5)
    assert fit.pseudo_loglik == pytest.approx(again.pseudo_loglik) and fit.status == "converged"
    assert fit.loglik == pytest.approx(weights @ fit.model.logpdf(x))


@pytest.mark.parametrize(("n_spins", "most"), quick_first(2, [(6, 64), (6, 8), (11, 8)]))
def test_errors_cover_where_gaps_depend_on_what_is_seen(n_spins, most, monkeypatch):
    monkeypatch.setattr(completions, "MOST", most)  # with 8, rows of four gaps are drawn
    truth, errors = random_ising(np.random.default_rng(0), n_spins, scale=0.2), []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = truth.sample(2000, rng=rng).astype(float)
        x[:, 1:] = with_gaps(x[:, 1:], np.where(x[:, :1] > 0, 0.6, 0.1), rng)
        fit = truth.unset().fit(x, method="pseudolikelihood")
        errors.append((fit.model.natural - truth.natural) / np.sqrt(np.diag(fit.cov)))
    assert 0.8 < np.std(errors) < 1.2 and np.abs(np.mean(errors, axis=0)).max() < 1.2


@pytest.mark.sweep
def test_a_survey_of_25_items(rng):
    edges = [(i, i + 1) for i in range(24)]
    truth = ef.Ising(25, edges, field=rng.normal(0, 0.2, 25), coupling=0.35)
    x = with_gaps(truth.sample(2500, rng=rng), np.append(0.6, np.full(24, 0.06)), rng)
    fit = ef.Ising(25).fit(x)
    assert (fit.method, fit.status, fit.n) == ("pseudolikelihood", "converged", 2500)
    errors = fit.with_stderr(x).stderr["coupling"]
    wanted = truth.coupling_matrix()[tuple(fit.model.edges.T)]
    assert 0.85 < np.std((fit.params["coupling"] - wanted) / errors) < 1.15
    found = set(ef.Ising(25).fit(x, l1="ebic").model.to_networkx().edges)
    assert found >= set(edges) and len(found) <= 25


def test_gamma_prices_the_edges(rng):
    x = ef.Ising(8, field=0, coupling=rng.normal(0, 0.1, 28)).sample(600, rng=rng)
    counts = [ef.Ising(8).fit(x, l1="ebic", gamma=gamma).n_params for gamma in (0, 0.25, 3)]
    assert counts[0] >= counts[1] == ef.Ising(8).fit(x, l1="ebic").n_params > counts[2]
    for options in ({"gamma": 0.5}, {"l1": "ebic", "gamma": -1}):
        with pytest.raises(ValueError, match="gamma"):
            ef.Ising(8).fit(x, **options)


def test_what_it_cannot_estimate(rng):
    x = with_gaps(rng.choice([-1, 1], (200, 3)), 0.1, rng)
    with pytest.raises(ef.DataError, match="2 is never seen"):
        ef.Ising(3).fit(x * [1, 1, np.nan], method="pseudolikelihood")
    with pytest.raises(ef.NoMLEError, match=r"coupling on \(0, 1\)"):
        ef.Ising(3).fit(x[:, [0, 0, 2]], method="pseudolikelihood")
