"""Ising and MarkovNet as values and as exponential families."""

import pickle

import numpy as np
import pytest
from brute import all_rows, joint, random_ising, random_network
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import expfam as ef

RNG = np.random.default_rng(3)
TAGS = ef.MarkovNet(
    [(0, 1), (1, 2), (2, 3)],
    3,
    features={"2 then 1": [{t: 2, t + 1: 1} for t in range(3)], "first": {0: 0}},
    weights={"first": -0.4, "2 then 1": 1.1},
)
MODELS = [
    random_network(RNG),
    random_network(RNG, 5),
    TAGS,
    random_ising(RNG),
    random_ising(RNG, 5, (0, 1)),
    ef.Ising.lattice((3, 3), field=0.1, coupling=0.2),
    ef.Ising.lattice(13, False, field=0.1, coupling=-0.6, spins=(0, 1)),
]


@pytest.mark.parametrize("model", MODELS, ids=range(len(MODELS)))
def test_the_natural_interface(model):
    rows, mass = all_rows(model), joint(model)[1].reshape(-1)
    t, eta = model.statistic(rows), model.natural
    assert_allclose(t @ eta + model.log_base(rows) - model.log_partition(eta), np.log(mass))
    assert np.linalg.matrix_rank(t - t.mean(axis=0)) == len(eta)
    assert_allclose(model.moments, mass @ t, atol=1e-13)
    assert_allclose(model.fisher, np.cov(t.T, aweights=mass, ddof=0), rtol=1e-6, atol=1e-8)
    assert_allclose(model.mean, mass @ rows, atol=1e-13)
    assert_allclose(model.var, mass @ (rows - model.mean) ** 2, atol=1e-13)
    assert model.entropy == pytest.approx(special.entr(mass).sum())
    other = model.unset().from_natural(0.8 * eta)
    assert model.kl(other) == pytest.approx(mass @ (np.log(mass) - other.logpdf(rows)))
    assert_allclose(other.natural, 0.8 * eta, atol=1e-13)
    assert_allclose(model.log_partition([eta, 0 * eta])[1], np.log(len(rows)))
    twin = pickle.loads(pickle.dumps(model))
    assert twin == model != other and hash(twin) == hash(model)


def test_tied_features():
    assert TAGS.statistic([[2, 1, 2, 1], [0, 2, 1, 1]]).tolist() == [[2, 0], [1, 1]]
    with pytest.raises(ValueError, match="No clique holds"):
        ef.MarkovNet([(0, 1), (1, 2)], 2, features=[{0: 1, 2: 1}])


@pytest.mark.parametrize("model", MODELS[3:], ids=range(4))
def test_conversions_of_an_ising_model(model, rng):
    other = (0, 1) if model.spins == (-1, 1) else (-1, 1)
    twin = model.with_spins(other)
    assert_allclose(joint(twin)[1], joint(model)[1])
    assert_allclose(twin.with_spins(model.spins).field, model.field)
    nodes, edges = model.overcomplete
    # Moving a term from an edge's table to its node's changes nothing.
    shift = rng.normal(size=2)
    edges[0] += shift[:, None]
    nodes[model.edges[0, 0]] -= shift - 3
    assert_allclose(joint(model.from_overcomplete(nodes, edges))[1], joint(model)[1])


def test_ways_to_give_a_graph():
    matrix = np.array([[0, 0.5, 0], [0.5, 0, -1], [0, -1, 0]])
    model = ef.Ising(3, [(1, 0), (1, 2)], field=0, coupling=[0.5, -1])
    for twin in (
        ef.Ising(3, field=0, coupling=sparse.csr_array(matrix)),
        ef.Ising(3, sparse.coo_matrix(matrix), field=[0, 0, 0], coupling=matrix),
    ):
        assert twin == model
    assert_array_equal(model.coupling_matrix(), matrix)
    assert ef.Ising(3, coupling=matrix).coupling.tolist() == [0.5, 0, -1]
    named = ef.Ising(["a", "b", "c"], [("b", "a")], field={"c": 1, "a": 0, "b": 0}, coupling=2)
    assert named.edges == [("a", "b")] and named.infer({"a": 1}).marginals["b"][1] > 0.98
    assert named.logpdf({"c": [1], "b": [1], "a": [-1]}) == named.logpdf([[-1, 1, 1]])
    assert [len(ef.Ising.lattice(s).edges) for s in (5, (2, 2), (3, 4), (3, 3, 3))] == [
        5,
        4,
        24,
        81,
    ]
    for call, message in [
        (lambda: ef.Ising(3, [(0, 1), (1, 0)]), "twice"),
        (lambda: ef.Ising(3, [(0, 3)]), "no variable 3"),
        (lambda: ef.Ising(3, [(0, 1)], coupling=matrix), "share no edge"),
        (lambda: ef.Ising(3, coupling=np.triu(matrix)), "symmetric"),
        (lambda: ef.Ising(3, field=[1, 2]), "each node"),
        (lambda: ef.MarkovNet([(0, 1)], 2, [np.ones(4)]), "shape"),
        (lambda: ef.MarkovNet([range(40)], 2), "GiB|TiB"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_potentials_that_would_overflow_keep_their_logarithms():
    model = ef.MarkovNet([(0, 1)], 2).from_natural([900, -900, 1])
    assert np.isfinite(model.potentials).all() and list(model.parameter_values()) == ["potentials"]
    for same in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(same.natural, [900, -900, 1])
    assert not model.with_values({"potentials": np.ones(4)}).natural.any()


@pytest.mark.parametrize("model", [ef.Ising(2), ef.MarkovNet([(0, 1)], 2)], ids=repr)
def test_an_undirected_model_is_no_component(model):
    assert model.as_sufficient() is None
    for components, k in ((model, 2), ([model, model], None)):
        with pytest.raises(TypeError, match="A component must be a family"):
            ef.Mixture(components, k)
