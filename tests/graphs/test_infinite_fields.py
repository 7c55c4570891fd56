"""Infinite fields and weights, against sums over every state."""

import numpy as np
import pytest
from brute import all_rows
from numpy.testing import assert_allclose
from scipy import special

import expfam as ef

EDGES = [(0, 1), (1, 2)]


@pytest.mark.parametrize(
    "model",
    [
        ef.Ising(3, EDGES),
        ef.Ising(3, EDGES, spins=(0, 1)),
        ef.Ising.lattice(3, spins=(0, 1)),
        ef.Ising.lattice(3),
        ef.MarkovNet(EDGES, 3),
        ef.MarkovNet(EDGES, 2, features=[{0: 1}, [{0: 0, 1: 0}, {1: 0, 2: 0}]]),
        ef.MarkovNet.potts(3, 3),
    ],
    ids=repr,
)
def test_the_log_partition_at_an_infinite_weight_is_its_limit(model, rng):
    features = model.statistic(all_rows(model))
    for entry in range(features.shape[1]):
        for sign in (-1, 1):
            eta = rng.normal(size=features.shape[1])
            eta[entry] = sign * 1e4
            far = special.logsumexp(features @ eta)
            eta[entry] = sign * np.inf
            assert model.log_partition(eta) == pytest.approx(far if far < 1e3 else np.inf)
    assert np.isnan(model.log_partition(np.where(np.isinf(eta), np.nan, -np.inf)))


@pytest.mark.parametrize("spins", [(-1, 1), (0, 1)])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_held_spin_leaves_the_model_of_the_others(spins, sign):
    model = ef.Ising(3, EDGES, field=[sign * np.inf, 0.3, 0.1], coupling=[0, 0.5], spins=spins)
    others = ef.Ising(2, field=[0.3, 0.1], coupling=0.5, spins=spins)
    adds_nothing = spins[sign > 0] == 0
    assert model.log_partition() == pytest.approx(
        others.log_partition() if adds_nothing else np.inf
    )
    assert model.infer().log_partition == pytest.approx(others.log_partition())
    assert model.entropy == pytest.approx(others.entropy)
    assert_allclose(model.mean, [spins[sign > 0], *others.mean])
    rows = model.sample(500, rng=0)
    assert_allclose(model.logpdf(rows), others.logpdf(rows[:, 1:]))
    for method in ("exact", "pseudolikelihood"):
        found = model.unset("coupling").fit(rows, method=method).params["coupling"]
        wanted = others.unset("coupling").fit(rows[:, 1:], method=method).params["coupling"]
        assert_allclose(found, [0, *wanted], atol=1e-6)
        with pytest.raises(ef.DataError, match="against the infinite field of the Ising node 0"):
            model.unset("coupling").fit(np.vstack([rows, [spins[sign < 0]] * 3]), method=method)


def test_weights_whose_sum_would_overflow():
    model = ef.MarkovNet([(0, 1)], 2, features=[{0: 1}, {1: 1}])
    for call in (
        lambda eta: ef.MarkovNet([(0, 1)], 2, features=model.features, weights=eta),
        model.from_natural,
        model.log_partition,
    ):
        with pytest.raises(ValueError, match="too large to sum"):
            call([1e308, 1e308])


@pytest.mark.parametrize("method", ["exact", "pseudolikelihood"])
def test_the_fields_of_a_potts_model_are_relative_to_the_first_state(method, tmp_path):
    truth = ef.MarkovNet.potts(4, 3, 0.5, field=[1, 1.3, 0.6])
    rows = all_rows(truth)
    weights = 1000 * np.exp(truth.logpdf(rows))
    fit = truth.unset().fit(rows, sample_weight=weights, method=method)
    assert_allclose(fit.params["field"], [[0, 0.3, -0.4]] * 4, atol=1e-6)
    assert fit.params["coupling"] == pytest.approx(0.5) and fit.n_params == 9
    assert not fit.stderr["field"][:, 0].any() and fit.stderr["field"][:, 1:].all()
    assert truth.unset().fit(rows, sample_weight=weights, method=method, start=truth).n_iter <= 1
    ef.save(fit, tmp_path / "fit.json")
    assert str(ef.load(tmp_path / "fit.json")) == str(fit)
