"""Fitting Ising models and Markov networks."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
from brute import all_rows, quick_first, random_ising
from numpy.testing import assert_allclose
from scipy import special
from test_undirected import MODELS

import expfam as ef
from expfam.graphs.undirected.learning import spin_conditionals

PAIRS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
each_model = pytest.mark.parametrize("model", MODELS, ids=range(len(MODELS)))


def sample(model, n=3000):
    """With every state in it, so that no cell is empty."""
    return np.concatenate([model.sample(n, rng=1), all_rows(model)])


def brute_objective(model, x, method, l2=0):
    rows = all_rows(model)
    t, cards = model.statistic(rows), [len(s) for s in model.states.values()]
    codes = [np.searchsorted(s, x[:, v]) for v, s in enumerate(model.states.values())]
    counts = np.bincount(np.ravel_multi_index(codes, cards), minlength=len(rows)).reshape(cards)

    def total(eta):
        logs = (t @ eta).reshape(cards)
        axes = [None] if method == "exact" else range(len(cards))
        return sum((counts * special.log_softmax(logs, axis)).sum() for axis in axes)

    return total


def gradient(function, x):
    return np.array([function(x + h) - function(x - h) for h in 1e-5 * np.eye(len(x))]) / 2e-5


@each_model
@pytest.mark.parametrize("method", ["exact", "pseudolikelihood"])
def test_small_models_match_brute_force(model, method):
    x = sample(model)
    fit = model.unset().fit(x, method=method)
    total, eta = brute_objective(model, x, method), fit.model.natural
    assert fit.status == "converged" and fit.n_params == len(eta)
    assert np.abs(gradient(total, eta)).max() < 1e-4
    assert (fit.pseudo_loglik or fit.loglik) == pytest.approx(total(eta)) == fit.trace[-1]
    assert fit.loglik == pytest.approx(fit.model.logpdf(x).sum())
    rows, weights = np.unique(x, axis=0, return_counts=True)
    twin = model.unset().fit(pd.DataFrame(rows), method=method, sample_weight=weights / 2)
    assert_allclose(twin.model.natural, eta, atol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(twin)).cov, 2 * fit.cov, rtol=1e-3, atol=1e-8)
    assert "log-likelihood" in fit.summary() and len(fit.to_frame()) == 1


@each_model
def test_statistics_solvers_and_moments(model):
    x, blank = sample(model), model.unset()
    fit = blank.fit(blank.stats(x[:100]) + blank.stats(x[100:]))
    assert_allclose(fit.model.moments, model.statistic(x).mean(axis=0), atol=1e-9)
    assert_allclose(blank.from_moments(model.moments).natural, model.natural, atol=1e-6)
    for solver in (ef.GradientDescent(tol=1e-7), ef.LBFGS()):
        assert blank.fit(x, solver=solver).loglik == pytest.approx(fit.loglik, abs=1e-5)


@each_model
def test_missing_cells_are_summed_out(model, rng):
    x = sample(model, 600)[:: 1 + len(all_rows(model)) // 600].astype(float)
    x[rng.random(x.shape) < 0.2] = np.nan
    fit = model.unset().fit(x)
    assert fit.n_missing == np.isnan(x).sum() and fit.method == "exact"
    assert fit.loglik == pytest.approx(fit.model.logpdf(x).sum())
    if fit.status == "converged":
        slopes = gradient(lambda eta: model.from_natural(eta).logpdf(x).sum(), fit.model.natural)
        assert np.abs(slopes).max() < 2e-3
    with pytest.raises(ef.DataError, match='only method="exact"'):
        model.unset().fit(x, method="gibbs")


@pytest.mark.parametrize("method", ["exact", "pseudolikelihood"])
@pytest.mark.parametrize("spins", [(-1, 1), (0, 1)])
def test_penalties(method, spins, rng):
    model = random_ising(rng, 6, spins)
    x, n, penalty = model.sample(300, rng=2), 6, 12 if spins == (0, 1) else 100
    total = brute_objective(model, x, method)
    eta = model.unset().fit(x, method=method, l2=7).model.natural
    assert_allclose(gradient(total, eta), np.append(np.zeros(n), 7 * eta[n:]), atol=1e-4)
    fit = model.unset().fit(x, method=method, l1=penalty, l2=1)
    slopes, coupling = gradient(total, fit.model.natural)[n:], fit.params["coupling"]
    zero = coupling == 0
    assert 0 < zero.sum() == len(eta) - fit.n_params and np.abs(slopes[zero]).max() <= penalty
    assert_allclose(slopes[~zero], (penalty * np.sign(coupling) + coupling)[~zero], atol=2e-3)
    held = model.unset("coupling").fit(x, method=method)
    assert (
        np.abs(gradient(total, held.model.natural)[n:]).max() < 1e-4
        and held.stderr["field"] is None
    )


@pytest.mark.parametrize("method", ["exact", "pseudolikelihood"])
def test_two_spins(method):
    fit = ef.Ising(2).fit(PAIRS, sample_weight=[4, 1, 1, 4], method=method)
    assert_allclose(fit.model.natural, [0, 0, np.log(2)], atol=1e-10)
    fit = ef.Ising(2, spins=(0, 1)).fit(PAIRS > 0, sample_weight=[4, 1, 1, 4], method=method)
    assert_allclose(fit.model.natural, np.log([1 / 4, 1 / 4, 16]))
    assert fit.stderr["coupling"] == pytest.approx(2.5**0.5, rel=1e-6)
    with pytest.raises(ef.DataError, match=r"spins=\(0, 1\)"):
        ef.Ising(2).fit((PAIRS + 1) // 2, method=method)


@pytest.mark.parametrize("method", ["exact", "pseudolikelihood", "gibbs", "mean_field"])
def test_no_finite_estimate(method):
    model = ef.Ising(["a", "b"])
    for x, name in [(PAIRS[[0, 0, 3, 3]], r"\('a', 'b'\)"), (PAIRS[[0, 2, 2]], "field of 'b'")]:
        with pytest.raises(ef.NoMLEError, match=name):
            model.fit(x, method=method)
        fit = model.fit(x, method=method, l2=1, rng=0)
    assert (fit.status, fit.params["field"][1], fit.params["coupling"][0]) == (
        "boundary",
        np.inf,
        0,
    )
    assert fit.loglik == pytest.approx(np.log(4 / 27), abs=0.2)
    if method == "mean_field":
        return  # it looks no further than pairs
    with pytest.raises(ef.NoMLEError, match=r"\(0, 1\), \(0, 2\), \(1, 2\)"):
        ef.Ising(3).fit(all_rows(ef.Ising(3))[1:-1], method=method)


@pytest.mark.parametrize("method", ["exact", "pseudolikelihood"])
def test_empty_cells_are_a_boundary(method):
    data = {"a": list("xxyyzz"), "b": [0, 0, 0, 1, 1, 0], "c": [True, False] * 3}
    fit = ef.MarkovNet([("a", "b"), ("c",)]).fit(data, method=method)
    assert fit.status == "boundary" and fit.params["potentials"][0][0, 1] == 0
    assert_allclose(
        fit.model.infer().joint(["a", "b"]), np.array([[2, 0], [1, 1], [1, 1]]) / 6, atol=1e-8
    )
    cycle = ef.MarkovNet([(0, 1), (1, 2), (0, 2)], 2)
    with pytest.raises(ef.NoMLEError, match="potentials on"):
        cycle.fit(all_rows(cycle)[1:-1], method=method)


@pytest.mark.parametrize("method", quick_first(1, ["pseudolikelihood", "exact"]))
def test_standard_errors_are_the_spread_of_the_estimates(method, rng):
    model = random_ising(rng, 4)
    fits = [
        model.unset().fit(x, method=method)
        for x in model.sample(600 * 300, rng=3).reshape(300, 600, 4)
    ]
    spread = np.std([fit.model.natural for fit in fits], axis=0)
    assert_allclose(np.mean([np.diag(fit.cov) for fit in fits], axis=0) ** 0.5, spread, rtol=0.17)


def test_mean_field_inverts_the_covariance(rng):
    x = random_ising(rng, scale=0.1).sample(5000, rng=4)
    model = ef.Ising(6).fit(x, method="mean_field").model
    matrix = -np.linalg.inv(np.cov(x.T, ddof=0)) * (1 - np.eye(6))
    assert_allclose(model.coupling_matrix(), matrix)
    assert_allclose(model.field, np.arctanh(x.mean(axis=0)) - matrix @ x.mean(axis=0))
    assert_allclose(
        ef.Ising(6).fit(x, method="mean_field", l2=1e-6).model.natural, model.natural, atol=1e-7
    )


@pytest.mark.parametrize("model", MODELS[1:6], ids=range(5))
def test_gibbs_comes_within_sampling_error(model):
    x = sample(model)
    exact, fit = model.unset().fit(x), model.unset().fit(x, method="gibbs", rng=5)
    assert fit.status == "converged" and 0 <= exact.loglik - fit.loglik < 1 + fit.n_params / 2


@pytest.mark.parametrize(("n", "n_edges"), quick_first(1, [(13, 18), (50, 70)]))
def test_ebic_recovers_a_sparse_graph(n, n_edges, rng):
    edges = sorted({tuple(sorted(rng.choice(n, 2, replace=False))) for _ in range(n_edges)})
    truth = ef.Ising(
        n, edges, field=rng.normal(0, 0.1, n), coupling=rng.choice([-0.3, 0.2, 0.4], len(edges))
    )
    fit = ef.Ising(n).fit(truth.sample(20_000, rng=6), l1="ebic")
    assert np.array_equal(fit.model.coupling_matrix() != 0, truth.coupling_matrix() != 0)
    assert_allclose(fit.model.coupling_matrix(), truth.coupling_matrix(), atol=0.04)
    assert (
        fit.n_params == n + len(edges) and fit.l1 == fit.penalties.l1[fit.penalties.ebic.argmin()]
    )


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_a_lattice_is_recovered_from_its_images(method):
    truth = ef.Ising.lattice((40, 40), field=0.05, coupling=0.3)
    images = truth.gibbs(300, 12, rng=7).state.reshape(12, 40, 40)
    fit = truth.unset().fit(images, method=method, rng=8)
    for name, value in fit.params.items():
        assert abs(value - getattr(truth, name)) < 4 * fit.stderr[name] < 0.03
    assert fit.loglik is fit.bic is None and "coupling" in fit.summary()


def test_one_image_has_honest_standard_errors():
    truth = ef.Ising.lattice((64, 64), field=0, coupling=0.3)
    fits = [
        truth.unset().fit(image.reshape(64, 64)) for image in truth.gibbs(200, 200, rng=9).state
    ]
    spread = np.std([fit.params["coupling"] for fit in fits])
    assert np.mean([fit.stderr["coupling"] for fit in fits]) == pytest.approx(spread, rel=0.2)


def test_a_large_sparse_graph_and_later_standard_errors():
    truth = ef.Ising.lattice((12, 11), field=0, coupling=0.2, tied=False)
    x = truth.gibbs(60, 1500, rng=10).state
    fit = truth.unset().fit(x)
    assert fit.stderr["coupling"] is None
    z = (fit.params["coupling"] - 0.2) / fit.with_stderr(x).stderr["coupling"]
    assert z.std() == pytest.approx(1, abs=0.15)


def digits(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return np.array(
            [list(line.strip().replace(",", "")) for line in file if line.strip()], np.int8
        )


def test_real_ising_data(shared):
    fit = ef.Ising(9).fit(2 * digits(shared / "ising" / "SCOTUS_n9_N895_Data.dat") - 1)
    assert_allclose(
        [fit.loglik, fit.params["coupling"][0]], [-2934.2181622, -0.37644995], rtol=2e-8
    )
    train, test = (digits(shared / "twenty" / f"nltcs.{k}") for k in ("train.data.gz", "test.data"))
    model = ef.Ising(16, spins=(0, 1))
    fit = model.fit(train)
    assert_allclose(
        [fit.loglik / fit.n, fit.model.logpdf(test).mean()], [-6.02546813, -6.02840929], atol=1e-8
    )
    assert (fit.loglik - model.fit(train, method="gibbs", rng=0).loglik) / fit.n < 0.005
    for name in ("twenty/plants.train.data.gz", "ising/spikes15.txt.gz"):
        x = digits(shared / name)
        with pytest.raises(ef.NoMLEError):
            ef.Ising(x.shape[1], spins=(0, 1)).fit(x)


@pytest.mark.sweep
def test_gibbs_reproduces_the_moments_of_fifty_neurons(shared):
    x = digits(shared / "ising" / "spikes50.txt.gz").astype(float)
    fit = ef.Ising(50, spins=(0, 1)).fit(x, method="gibbs", l2=1, rng=0)
    drawn = fit.model.gibbs(300, 80_000, rng=1).state.astype(float)
    ours, theirs = (rows.T @ rows / len(rows) for rows in (drawn, x))
    z = (ours - theirs) / np.sqrt((theirs * (1 - theirs) + 1 / len(x)) / len(x))
    assert fit.status == "converged" and np.sqrt((z**2).mean()) < 1.5


def test_reinis(shared):
    frame = pd.read_csv(shared / "classic" / "reinis.csv")
    names = ["smoke", "systol", "mental", "phys"]
    fit = ef.MarkovNet([names[:2], ["smoke", *names[2:]]]).fit(frame, sample_weight="Freq")
    test = ef.lr_test(fit, ef.MarkovNet([names]).fit(frame, sample_weight="Freq"))
    assert_allclose([-2 * fit.loglik, test.statistic, test.df], [9391.38, 3.80, 6], atol=0.005)


def test_a_hidden_spin_is_no_saddle_and_split_tables_are_refused():
    star = ef.Ising(4, [(0, 1), (0, 2), (0, 3)], field=0, coupling=1)
    x = star.sample(3000, rng=0).astype(float)
    x[:, 0] = np.nan
    assert_allclose(np.abs(star.unset("coupling").fit(x).params["coupling"]), 1, atol=0.15)
    assert star.unset().fit(x).loglik > star.logpdf(x).sum()
    for method in ("pseudolikelihood", "gibbs"):
        with pytest.raises(ef.NoMLEError, match="one at a time"):
            ef.MarkovNet([(0, 1)]).fit([[0, 0]] * 9 + [[1, 1]], method=method)


@pytest.mark.sweep
def test_gibbs_errors_on_an_ordered_lattice():
    truth = ef.Ising.lattice((32, 32), field=0, coupling=0.5)
    chains = truth.gibbs(1500, 20, start=1, record=True, rng=0)
    fit = truth.unset("coupling").fit(chains.state, method="gibbs", rng=0)
    fisher = (chains.energy[:, 500:] / 0.5).var() * 20
    assert fit.stderr["coupling"] == pytest.approx(fisher**-0.5, rel=0.5)


def test_hidden_spins_get_several_starts():
    rng, edges = np.random.default_rng(8), [(h, v) for h in (0, 1) for v in range(2, 7)]
    truth = ef.Ising(7, edges, field=rng.normal(0, 0.3, 7), coupling=rng.normal(0, 0.8, 10))
    x = truth.sample(1500, rng=8).astype(float)
    x[:, :2] = np.nan
    one_start = truth.unset().fit(x, l2=0.1, start=truth.from_natural(np.full(17, 0.05)))
    assert truth.unset().fit(x, l2=0.1).loglik > one_start.loglik + 1


@pytest.mark.parametrize("spins", [(-1, 1), (0, 1)])
@pytest.mark.parametrize("held", [(), ("field",)])
def test_the_sandwich_of_a_large_graph_is_that_of_a_small_one(spins, held, rng, monkeypatch):
    truth = random_ising(rng, 7, spins)
    x, weights = truth.sample(600, rng=rng), rng.uniform(0.5, 2, 600)
    model = truth.unset("coupling") if held else truth.unset()
    options = {"method": "pseudolikelihood", "sample_weight": weights, "l2": 0.5}
    by_kernel = model.fit(x, **options).cov
    monkeypatch.setattr(spin_conditionals, "MAX_CURVED", 0)
    assert_allclose(model.fit(x, **options).cov, by_kernel, rtol=1e-5, atol=1e-9)
