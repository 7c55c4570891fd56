"""Belief propagation and mean field, against enumeration and a plain loop."""

import numpy as np
import pytest
from brute import (
    all_rows,
    joint,
    log_weights,
    marginal,
    quick_first,
    random_ising,
    random_network,
    random_tree,
)
from numpy.testing import assert_allclose

import expfam as ef

pytestmark = pytest.mark.kernels


def plain_loop(model):
    """The marginals and Bethe's log Z, by the textbook's messages."""
    cliques, tables = model.cliques, model.potentials
    sent = {(f, v): np.ones(len(model.states[v])) for f, own in enumerate(cliques) for v in own}

    def heard(v, but=None):
        return np.prod([m for (f, u), m in sent.items() if u == v and f != but] or [1.0], axis=0)

    def belief(f, but=None):
        table = tables[f]
        for axis, v in enumerate(cliques[f]):
            if v != but:
                table = np.moveaxis(np.moveaxis(table, axis, -1) * heard(v, f), -1, axis)
        return table / table.sum()

    for _ in range(150):
        for f, v in sent:
            sent[f, v] = marginal(belief(f, v), [cliques[f].index(v)])
    marginals = {v: heard(v) / heard(v).sum() for v in model.nodes}
    total = sum((belief(f) * np.log(tables[f] / belief(f))).sum() for f in range(len(cliques)))
    for v, p in marginals.items():
        total += (sum(v in own for own in cliques) - 1) * (p @ np.log(p))
    return marginals, total


def as_markov_net(model):
    nodes, edges = model.overcomplete
    cliques = [*([v] for v in model.nodes), *model.edges.tolist()]
    return ef.MarkovNet(cliques, 2, [*np.exp(nodes), *np.exp(edges)])


@pytest.mark.parametrize("seed", range(30))
def test_trees_are_exact(seed):
    rng = np.random.default_rng(seed)
    model = random_tree(rng, scale=[1, 1, 200][seed % 3], zeros=0.3 * (seed % 2))
    evidence = {3: 0, 5: [0, 1]} if seed % 4 < 2 else {}
    total, table = joint(model, evidence)
    found = model.infer(evidence, "loopy", damping=[None, 0.3][seed % 5 == 0], tol=1e-12)
    assert found.converged and not found.exact
    assert found.log_partition == pytest.approx(total, abs=1e-8)
    for v in model.nodes:
        assert_allclose(found.marginals[v], marginal(table, [v]), rtol=1e-7, atol=1e-300)
    assert_allclose(found.joint([6, 0, 3]), marginal(table, [6, 0, 3]), atol=1e-9)
    assert table[tuple(found.most_probable().values())] == pytest.approx(table.max())


def test_a_long_stiff_chain_needs_two_sweeps():
    field = np.append(np.zeros(4999), 2.0)
    model = ef.Ising.lattice(5000, False, field=field, coupling=800)
    found, exact = model.infer(method="loopy", sweeps=2), model.infer()
    assert_allclose(found.to_array(), exact.to_array(), atol=1e-8)
    assert found.log_partition == pytest.approx(exact.log_partition, rel=1e-12)


def test_ties_on_a_tree_are_broken_together():
    differ = [[1, 9], [9, 1]]
    model = ef.MarkovNet([(0, 1), (1, 2), (2, 3)], 2, [differ] * 3)
    assert list(model.infer(method="loopy").most_probable().values()) in ([0, 1] * 2, [1, 0] * 2)


@pytest.mark.parametrize("seed", quick_first(2, range(6)))
@pytest.mark.parametrize("kind", ["tables", "spins", "bits"])
def test_loops_reach_the_plain_fixed_point(kind, seed):
    rng = np.random.default_rng(seed)
    if kind == "tables":
        model = tabled = random_network(rng)
    else:
        model = random_ising(rng, 9, (-1, 1) if kind == "spins" else (0, 1), scale=0.25)
        tabled = as_markov_net(model)
    marginals, total = plain_loop(tabled)
    for each in (model, tabled):
        found = each.infer(method="loopy", damping=[None, 0.5][seed % 2])
        assert found.log_partition == pytest.approx(total, abs=1e-6)
        for v in model.nodes:
            assert_allclose(found.marginals[v], marginals[v], atol=1e-7)


def test_evidence_on_spins_is_that_on_tables(rng):
    model = ef.Ising.lattice((5, 6), field=rng.normal(size=30), coupling=rng.normal(0, 0.3, 60))
    tabled, evidence = as_markov_net(model), {4: 1, 17: 1, 9: {1: 0.3, 0: 0.1}}
    # A state that cannot occur keeps these tables from passing for spins.
    padded = [np.pad(table, (0, 1)) for table in tabled.potentials]
    general = ef.MarkovNet(tabled.cliques, 3, padded)
    for method in ("loopy", "mean_field"):
        found = tabled.infer(evidence, method)
        wanted = general.infer({**evidence, 9: {1: 0.3, 0: 0.1, 2: 1}}, method)
        assert_allclose(found.to_array(), wanted.to_array()[:, :2], atol=1e-6)
        assert found.log_partition == pytest.approx(wanted.log_partition)


def test_it_says_when_it_has_not_converged():
    couplings = np.random.default_rng(0).normal(0, 2, 288)
    model = ef.Ising.lattice((12, 12), field=0.1, coupling=couplings)
    with pytest.warns(ef.ConvergenceWarning, match="had not converged after 50 sweeps"):
        found = model.infer(method="loopy", damping=0, sweeps=50)
    assert not found.converged and "Not converged" in repr(found)
    with pytest.warns(ef.ConvergenceWarning, match="mean field was still moving"):
        assert not model.infer(method="mean_field", sweeps=1).converged


def test_impossible_evidence_and_bad_settings():
    model = ef.MarkovNet([(0, 1), (1, 2), (2, 3)], 2, [np.eye(2)] * 3)
    with pytest.raises(ef.DataError, match="impossible"):
        model.infer({0: 0, 3: 1}, "loopy")
    for settings in ({"damping": 1}, {"damping": "a"}, {"tol": -1}, {"sweeps": 0}):
        with pytest.raises(ValueError, match=next(iter(settings))):
            model.infer(method="loopy", **settings)


@pytest.mark.filterwarnings("ignore:Belief propagation did not converge on a likeliest")
@pytest.mark.parametrize("n_states", [2, 3])
def test_an_image_is_denoised(n_states, rng):
    side = 512 if n_states == 2 else 64
    rows, columns = np.indices((side, side))
    clean = (rows // 32 + columns // 40) % n_states
    noisy = np.where(rng.random(clean.shape) < 0.3, rng.integers(0, n_states, clean.shape), clean)
    field = np.log(0.7 * np.eye(n_states) + 0.3 / n_states)[noisy]
    model = ef.MarkovNet.potts((side, side), n_states, 1.4, field=field, periodic=False)
    found = model.infer(method="loopy")
    assert (found.to_array().argmax(axis=1) != clean.ravel()).mean() < 0.015
    assert (list(found.most_probable().values()) != clean.ravel()).mean() < 0.015


@pytest.mark.parametrize("seed", range(8))
def test_mean_field_of_spins_is_a_stationary_bound(seed):
    model = random_ising(np.random.default_rng(seed), 10, scale=0.7)
    found, rows = model.infer(method="mean_field"), all_rows(model)
    q = np.where(rows > 0, found.to_array()[:, 1], found.to_array()[:, 0]).prod(axis=1)
    assert found.log_partition == pytest.approx(q @ (log_weights(model, rows) - np.log(q)))
    means = found.to_array() @ [-1, 1]
    assert_allclose(means, np.tanh(model.field + model.coupling_matrix() @ means), atol=1e-7)
