"""Exact inference, Gibbs marginals and mean field, against brute force."""

import pickle

import numpy as np
import pytest
from brute import (
    all_rows,
    assert_drawn_from,
    joint,
    log_weights,
    marginal,
    quick_first,
    random_ising,
    random_network,
)
from numpy.testing import assert_allclose

import expfam as ef

pytestmark = pytest.mark.kernels


def some_evidence(model, rng):
    row = model.sample(1, rng=rng)[0]
    return [{}, {1: row[1]}, {0: row[0], 4: [row[4], model.states[4][-1]]}]


def models(seed):
    rng = np.random.default_rng(seed)
    yield random_network(rng), rng
    yield random_network(rng, 7, zeros=0.25), rng
    yield random_ising(rng), rng
    yield random_ising(rng, 12, (0, 1)), rng
    yield ef.Ising.lattice((2, 7), False, field=rng.normal(size=14), coupling=0.4), rng


@pytest.mark.parametrize("seed", quick_first(3, range(12)))
def test_exact_inference(seed):
    for model, rng in models(seed):
        for evidence in some_evidence(model, rng):
            posterior, (total, table) = model.infer(evidence), joint(model, evidence)
            assert posterior.exact and posterior.stderr is None
            assert posterior.log_partition == pytest.approx(total, abs=1e-12)
            for v, found in posterior.marginals.items():
                assert_allclose(found, marginal(table, [v]), rtol=1e-11)
            assert_allclose(posterior.joint([5, 1, 2]), marginal(table, [5, 1, 2]), rtol=1e-11)
            best = [model.states[v].index(s) for v, s in posterior.most_probable().items()]
            assert table[tuple(best)] == pytest.approx(table.max())
        assert_drawn_from(model, posterior.sample(20_000, rng=rng), table)


@pytest.mark.parametrize("seed", quick_first(2, range(5)))
def test_logpdf_marginalises_gaps(seed):
    for model, rng in models(seed):
        rows, (total, _) = all_rows(model), joint(model)
        assert_allclose(model.logpdf(rows), log_weights(model, rows) - total, atol=1e-12)
        holed = np.where(rng.random((20, rows.shape[1])) < 0.5, np.nan, model.sample(20, rng=rng))
        seen = [{v: s for v, s in enumerate(row) if s == s} for row in holed]
        assert_allclose(model.logpdf(holed), [joint(model, e)[0] - total for e in seen], atol=1e-12)
        assert model.logpdf([9] * rows.shape[1]) == -np.inf


@pytest.mark.parametrize("seed", quick_first(1, range(3)))
@pytest.mark.filterwarnings("ignore::expfam.ConvergenceWarning")
def test_gibbs_marginals_and_mean_field(seed):
    for model, rng in models(seed):
        for evidence in some_evidence(model, rng):
            total, table = joint(model, evidence)
            # Zeros in the tables make some of these mix slowly.
            sampled = model.infer(evidence, "gibbs", sweeps=40_000, rng=rng)
            assert not sampled.exact and sampled.log_partition is None
            for v, found in sampled.marginals.items():
                assert np.all(np.abs(found - marginal(table, [v])) < 5 * sampled.stderr[v] + 1e-3)
            bound = model.infer(evidence, "mean_field")
            q = bound.joint(list(model.nodes)).reshape(-1)
            gap = q[q > 0] @ np.log(q[q > 0] / table.reshape(-1)[q > 0])
            assert not bound.exact and bound.log_partition == pytest.approx(total - gap, abs=1e-9)


def test_mean_field_solves_its_equations_and_breaks_symmetry(rng):
    model = random_ising(rng)
    means = model.infer(method="mean_field").to_array() @ [-1, 1]
    assert_allclose(means, np.tanh(model.field + model.coupling_matrix() @ means), atol=1e-8)
    cold = ef.Ising.lattice((6, 6), field=0, coupling=1).infer(method="mean_field")
    assert cold.marginals[0].max() > 0.99


def test_nothing_overflows_or_underflows():
    chain = ef.Ising.lattice(1000, periodic=False, field=0, coupling=1)
    assert chain.infer().log_partition == pytest.approx(1126.4942302124894, rel=1e-13)
    # Each half of the tables favours a state by 1e2400, and they cancel.
    tables = [[1, 1e-300]] * 8 + [np.eye(2)] + [[1e-300, 1]] * 8
    posterior = ef.MarkovNet([["a"]] * 8 + [["a", "b"]] + [["b"]] * 8, potentials=tables).infer()
    assert_allclose(posterior.marginals["a"], [0.5, 0.5])
    assert posterior.log_partition == pytest.approx(np.log(2) - 2400 * np.log(10))


def test_wide_cliques_are_summed_in_tiles(rng):
    model = ef.Ising(17, field=rng.normal(size=17), coupling=rng.normal(0, 0.3, 136))
    nodes, edges = model.overcomplete
    twin = ef.MarkovNet([*model.nodes, *model.edges], potentials=[*np.exp(nodes), *np.exp(edges)])
    assert_allclose(twin.infer().to_array(), model.infer().to_array(), rtol=1e-10)
    assert twin.infer().log_partition == pytest.approx(model.log_partition())


def test_stuck_chains_are_reported():
    cold = ef.Ising.lattice((8, 8), field=0, coupling=1)
    with pytest.warns(ef.ConvergenceWarning, match="different modes"):
        assert cold.infer(method="gibbs", rng=0).r_hat > 2
    with pytest.warns(ef.ConvergenceWarning, match="magnetisation"):
        cold.gibbs(100, 4, record=True, rng=0).estimate("magnetisation")


def test_refusals():
    model = ef.MarkovNet([("a", "b")], {"a": ["x", "y"], "b": 2}, [np.eye(2)])
    for evidence, message in [
        ({"c": 0}, "no variable 'c'"),
        ({"a": "z"}, "no state 'z'"),
        ({"a": "x", "b": 1}, "impossible"),
        ({"a": []}, "impossible"),
    ]:
        for method in ("exact", "gibbs", "mean_field"):
            with pytest.raises(ef.DataError, match=message):
                model.infer(evidence, method)
    for large in (
        ef.Ising(60, field=0, coupling=0.1),
        ef.Ising.lattice((4096, 4096), field=0, coupling=0.1),
        ef.Ising.lattice((40, 40), field=0, coupling=0.1),
    ):
        with pytest.raises(ef.TooLargeError, match="gibbs"):
            large.infer()
    posterior = pickle.loads(pickle.dumps(model.infer()))
    assert posterior.to_frame()["probability"].tolist() == [0.5] * 4 and "exact" in repr(posterior)
