"""Gibbs on networks whose zeros, or near-zeros, tie variables together."""

import pickle

import numpy as np
import pytest
from brute import assert_drawn_from, joint, quick_first, random_network
from numpy.testing import assert_array_equal

import expfam as ef
from expfam._build import kernels
from expfam.graphs.inference import blocks
from expfam.graphs.inference.graph import FactorGraph

pytestmark = pytest.mark.kernels
HARD_CORE = np.array([[1.0, 1], [1, 0]])


def flat(by_name):
    return np.concatenate(list(by_name.values()))


def z_scores(model, evidence, seed, sweeps=2000):
    """Of the states that have an error. The others must be exactly right."""
    sampled = model.infer(evidence, "gibbs", sweeps=sweeps, rng=seed)
    misses = np.abs(flat(sampled.marginals) - flat(model.infer(evidence).marginals))
    errors = flat(sampled.stderr)
    assert np.all(misses[errors == 0] < 1e-12)
    return misses[errors != 0] / errors[errors != 0]


def grid(side, table, periodic=True, twins=None):
    """With `twins`, each site has another variable, joined to it by that table."""
    edges = ef.Ising.lattice((side, side), periodic).edges.tolist()
    pairs = [] if twins is None else [(v, side**2 + v) for v in range(side**2)]
    return ef.MarkovNet(edges + pairs, potentials=[table] * len(edges) + [twins] * len(pairs))


def copied(noise):
    table = [[1 - noise, noise], [noise, 1 - noise]]
    return ef.MarkovNet([("a",), ("a", "b")], potentials=[[0.95, 0.05], table])


@pytest.fixture
def no_whole_components(monkeypatch):
    """As for a network that is too wide to draw at once."""
    monkeypatch.setattr(blocks, "ISOLATED_IF_HELD", 0)
    monkeypatch.setattr(blocks, "ISOLATED_IF_TIGHT", 0)


@pytest.mark.parametrize(
    "evidence", [{}, {"xray": "yes"}, {"either": "yes", "smoke": ["yes", "no"]}, {"either": "no"}]
)
def test_asia(shared, evidence):
    model = ef.read_bif(shared / "bif" / "asia.bif")
    assert max(z_scores(model, evidence, seed).max() for seed in range(5)) < 4.5
    lung = model.infer(method="gibbs", rng=0)
    assert abs(lung.marginals["lung"][0] - 0.055) < 4 * lung.stderr["lung"][0] < 0.012


def test_a_pedigree_is_large_but_thin(shared):
    model = ef.read_bif(shared / "bif" / "pigs.bif")
    evidence = model.sample(1, rng=0).iloc[0].iloc[::5].to_dict()
    assert z_scores(model, evidence, 0, sweeps=400).max() < 5


@pytest.mark.parametrize("noise", [0, 1e-9, 1e-4])
def test_a_copy(noise):
    model = copied(noise)
    posterior = model.infer(method="gibbs", rng=0)
    assert np.all(np.abs(posterior.marginals["b"] - [0.95, 0.05]) < 4 * posterior.stderr["b"])
    assert posterior.stderr["b"].max() < 0.003
    share = model.gibbs(3, 4000, start=0, rng=0).state[:, 0].mean()
    assert abs(share - 0.05) < 4 * (0.05 * 0.95 / 4000) ** 0.5


def test_a_copy_in_a_bayesian_network_and_between_spins():
    tables = {"a": [0.95, 0.05], "b": np.eye(2)}
    spins = ef.Ising(2, field=[1, 0], coupling=10)
    for model in (ef.BayesNet([("a", "b")], tables=tables), spins):
        assert z_scores(model, {}, 0).max() < 4
    mean, stderr, _ = spins.gibbs(20_000, record=True, rng=0).estimate("magnetisation")
    assert abs(mean - np.tanh(1)) < 4 * stderr < 0.1


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("floor", quick_first(1, [0, 1e-6]))
def test_errors_cover_the_truth_on_random_networks(whole, floor, request):
    if not whole:
        request.getfixturevalue("no_whole_components")
    found = []
    for seed in range(24):
        rng = np.random.default_rng(seed)
        model = random_network(rng, 9, zeros=0.3)
        states = {name: len(own) for name, own in model.states.items()}
        model = ef.MarkovNet(model.cliques, states, [t + floor for t in model.potentials])
        row = model.sample(1, rng=rng)[0]
        evidence = [{}, {1: row[1]}, {0: row[0], 4: [row[4], model.states[4][-1]]}][seed % 3]
        found.append(z_scores(model, evidence, seed, sweeps=1000))
    assert max(z.max() for z in found) < 5
    # States of one network move together, so each network counts as one trial.
    assert np.mean([np.mean(z > 1.96) for z in found]) < 0.05 + 3 * (0.05 * 0.95 / 24) ** 0.5


@pytest.mark.usefixtures("no_whole_components")
def test_blocks_that_are_neighbours_reach_the_exact_distribution():
    model = grid(2, np.array([[2.0, 1], [1, 1.5]]), twins=np.array([[1.0, 0, 2], [0, 1, 0]]))
    chains = model.gibbs(30, 5000, rng=0)
    assert_drawn_from(model, chains.state, joint(model)[1])
    assert_array_equal(model.gibbs(12, 5000, rng=0, workers=1).run(18).state, chains.state)
    assert_array_equal(pickle.loads(pickle.dumps(chains)).run(2).state, chains.run(2).state)


def test_copies_on_a_lattice_too_wide_for_exact_inference():
    posterior = grid(30, np.exp(0.3 * np.eye(2)), twins=np.eye(2)).infer(
        method="gibbs", sweeps=200, rng=0
    )
    assert np.all(np.abs(flat(posterior.marginals) - 0.5) < 6 * flat(posterior.stderr))


@pytest.mark.parametrize(
    ("table", "share"),
    quick_first(1, [(HARD_CORE, 0.22657), (HARD_CORE + 1e-9, 0.22657), (1 - np.eye(6), 1 / 6)]),
)
def test_zeros_that_cut_nothing_off_need_no_block(table, share):
    posterior = grid(30, table).infer(method="gibbs", sweeps=600, rng=0)
    found, errors = posterior.to_array()[:, 1], np.array([e[1] for e in posterior.stderr.values()])
    assert np.all(np.abs(found - share) < 6 * errors) and errors.max() < 0.03


@pytest.mark.filterwarnings("ignore::expfam.ConvergenceWarning")
@pytest.mark.usefixtures("no_whole_components")
def test_single_changes_are_trusted_only_where_they_join_every_state(monkeypatch):
    from scipy.sparse.csgraph import connected_components

    for budget in ("EACH_IF_TIGHT", "EACH_IF_TIED", "SMALL_IF_TIED", "ISOLATED_AT_MOST"):
        monkeypatch.setattr(blocks, budget, 0)
    outcomes = set()
    for seed in range(120):
        model = random_network(np.random.default_rng(seed), 5, zeros=0.4)
        states = np.argwhere(joint(model)[1] > 0)
        pieces = connected_components((states[:, None] != states).sum(axis=2) == 1)[0]
        try:
            model.gibbs(0, rng=0)
            outcomes.add(("ran", pieces == 1))
        except ef.TooLargeError:
            outcomes.add(("refused", pieces == 1))
    assert ("ran", False) not in outcomes and {("ran", True), ("refused", False)} <= outcomes


def test_ties_that_cost_too_much():
    model = grid(30, np.eye(2))
    for call in (lambda: model.gibbs(1), lambda: model.infer(method="gibbs")):
        with pytest.raises(ef.TooLargeError, match=r"tie 900 variables.*more evidence"):
            call()
    assert_array_equal(model.infer({0: 1}, "gibbs", rng=0).to_array()[:, 1], 1)
    assert model.infer(method="mean_field").log_partition == 0
    with pytest.warns(ef.ConvergenceWarning):
        near = grid(30, np.eye(2) + 1e-9).infer(method="gibbs", sweeps=100, rng=0)
    assert np.isnan(flat(near.stderr)).all()


@pytest.mark.usefixtures("no_whole_components")
def test_a_peak_that_no_chain_finds_has_no_error(monkeypatch):
    monkeypatch.setattr(blocks, "EACH_IF_TIGHT", 0)
    table = np.ones((10,) * 6)
    table[3, 1, 4, 1, 5, 9] = 1e7
    with pytest.warns(ef.ConvergenceWarning, match="nearly 0"):
        ef.MarkovNet([range(6)], potentials=[table]).infer(method="gibbs", sweeps=400, rng=0)


def test_only_what_is_impossible_has_an_error_of_zero():
    cliques = [("a",), ("a", "b"), ("c",)]
    model = ef.MarkovNet(cliques, potentials=[[1, 1e-7, 0], np.eye(3), [1, 1]])
    posterior = model.infer({"c": 0}, "gibbs", rng=0)
    assert posterior.marginals["b"][1] == 0 and 1e-7 < posterior.stderr["b"][1] < 1e-3
    assert posterior.stderr["b"][2] == 0 and not posterior.stderr["c"].any()
    assert_array_equal(posterior.joint_stderr(["b", "a"]) > 0, np.diag([True, True, False]))


def test_the_kernel_checks_its_trees():
    graph, other = (FactorGraph.of([2, 2], [[0, 1]]) for _ in range(2))
    tables, order = np.zeros(4), np.arange(2, dtype=np.int32)
    unplanned, foreign = (kernels.Tree(g.compiled, order, tables) for g in (graph, other))
    foreign.plan(other.nothing_seen(), 1e6)
    states, seeds = np.zeros((1, 2), np.int32), np.ones((1, kernels.STREAM_WORDS), np.uint64)
    for trees in [(unplanned, ()), (foreign, ()), (None, (unplanned,)), (None, (foreign, None))]:
        with pytest.raises(ValueError, match="tree of the same graph"):
            kernels.gibbs_factors(
                graph.compiled, tables, order, states, seeds, np.ones(1), None, *trees
            )
    with pytest.raises(ValueError, match="outside"):
        kernels.site_slopes(graph.compiled, tables, np.array([0, 2], np.int32))
