"""Annealed importance sampling, cluster moves and temperatures, against exact answers."""

import pickle

import numpy as np
import pytest
from brute import (
    all_rows,
    assert_drawn_from,
    joint,
    kaufman,
    log_weights,
    marginal,
    quick_first,
    random_ising,
    random_network,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import expfam as ef

pytestmark = pytest.mark.kernels
CRITICAL = np.arcsinh(1) / 2
RNG = np.random.default_rng(3)


def assert_standard(errors):
    """Errors over their standard errors, from independent seeds."""
    assert np.abs(errors).max() < 4.5 and abs(np.mean(errors)) < 4 / np.sqrt(len(errors))
    assert 0.45 < np.std(errors) < 1.5


def test_kaufmans_formula():
    assert kaufman(32, CRITICAL) == pytest.approx(952.64808, abs=1e-5)
    for coupling in (0.2, 0.7):
        exact = ef.Ising.lattice((4, 4), field=0, coupling=coupling).infer().log_partition
        assert kaufman(4, coupling) == pytest.approx(exact)


@pytest.mark.sweep
def test_the_critical_lattice_over_twenty_seeds():
    model = ef.Ising.lattice((32, 32), field=0, coupling=CRITICAL)
    found = [model.infer(method="annealing", rng=seed) for seed in range(20)]
    assert_standard(
        [(each.log_partition - 952.64808) / each.log_partition_stderr for each in found]
    )
    assert max(each.log_partition_stderr for each in found) < 0.15


@pytest.mark.sweep
def test_weights_that_spread_widely_over_twenty_seeds():
    model = ef.Ising.lattice((48, 48), field=0, coupling=0.3)
    found = [model.infer(method="annealing", sweeps=128, rng=seed) for seed in range(20)]
    errors = [(each.log_partition - kaufman(48, 0.3)) / each.log_partition_stderr for each in found]
    assert_standard(errors)


def test_small_models_by_enumeration():
    errors = []
    for seed in range(24):
        rng = np.random.default_rng(seed)
        model = random_network(rng, zeros=0.2 * (seed % 2)) if seed % 3 else random_ising(rng)
        evidence = {1: model.states[1][0]} if seed % 4 else {}
        total, table = joint(model, evidence)
        found = model.infer(evidence, "annealing", sweeps=128, rng=rng)
        errors.append((found.log_partition - total) / found.log_partition_stderr)
        for v in model.nodes:
            assert (
                abs(found.marginals[v] - marginal(table, [v])) <= 5 * found.stderr[v] + 1e-12
            ).all()
        assert (
            abs(found.joint([2, 0]) - marginal(table, [2, 0])) <= 5 * found.joint_stderr([2, 0])
        ).all()
    assert_standard(errors)


def test_a_cooling_that_is_too_quick_has_no_error():
    model = ef.Ising.lattice((128, 128), field=0, coupling=0.6)
    with pytest.warns(ef.ConvergenceWarning, match="cooled too quickly"):
        found = model.infer(method="annealing", sweeps=64, rng=0)
    assert np.isnan(found.log_partition_stderr) and not found.converged


@pytest.mark.filterwarnings("ignore::expfam.ConvergenceWarning")
@pytest.mark.parametrize("rare", [0, 1e-9])
@pytest.mark.parametrize("first_seed", quick_first(1, [0, 4, 8]))
def test_chains_that_are_held_up_do_not_raise_the_estimate(rare, first_seed):
    """Each child is the AND of its parents, and so the log weights have a long lower tail."""
    both = np.array([[[1, rare], [1, rare]], [[1, rare], [rare, 1]]]) / (1 + rare)
    edges = [(parent, child) for child in range(10, 30) for parent in (child - 10, child - 9)]
    tables = {node: both if node >= 10 else [0.2, 0.8] for node in range(30)}
    model = ef.BayesNet(edges, states=dict.fromkeys(range(30), 2), tables=tables)
    for seed, sweeps in enumerate([128, 256, 512, 1024], first_seed):
        found = model.infer(method="annealing", sweeps=sweeps, rng=seed)
        assert not abs(found.log_partition) > 4 * found.log_partition_stderr


def test_a_large_fit_reports_its_likelihood_on_request(tmp_path):
    images = ef.Ising.lattice((40, 40), field=0, coupling=0.3).gibbs(200, 6, rng=0).state
    fit = ef.Ising.lattice((40, 40), field=0).fit(images)
    assert fit.loglik is None and "with_loglik" in str(fit)
    estimated, coupling = fit.with_loglik(rng=0), fit.params["coupling"]
    exact = log_weights(fit.model, images).sum() - 6 * kaufman(40, coupling)
    assert abs(estimated.loglik - exact) < 4.5 * estimated.loglik_stderr < 4
    assert "an estimate" in str(estimated) and fit.loglik is None and fit.loglik_stderr is None
    ef.save(estimated, tmp_path / "fit.json")
    assert ef.load(tmp_path / "fit.json").bic == estimated.bic


def potts(shape, n_states, coupling, has_field):
    field = RNG.normal(0, 0.6, (*shape, n_states)) if has_field else None
    n_edges = len(ef.MarkovNet.potts(shape, n_states).edges)
    coupling = RNG.normal(0, 0.9, n_edges) if coupling is None else coupling
    return ef.MarkovNet.potts(shape, n_states, coupling, field=field)


CLUSTERED = [
    ef.Ising.lattice((3, 3), field=0, coupling=0.4),
    ef.Ising.lattice((3, 3), field=0, coupling=-0.4),
    ef.Ising.lattice((2, 4), field=-1, coupling=1.2, spins=(0, 1)),
    ef.Ising(3, [], field=0.3),
    random_ising(RNG, 7),
    ef.MarkovNet([(1, 0), (0, 1), (2, 1)], 2, RNG.lognormal(size=(3, 2, 2))),
    *(
        potts((2, 3) if n_states == 3 else (2, 2), n_states, coupling, has_field)
        for n_states in (3, 4)
        for coupling in (0.9, -0.9, None)
        for has_field in (False, True)
    ),
]


@pytest.mark.parametrize("model", quick_first(8, CLUSTERED), ids=range(len(CLUSTERED)))
def test_cluster_moves_reach_the_exact_distribution(model):
    chains = model.gibbs(30, 12_000, clusters=True, record=True, rng=1)
    assert_drawn_from(model, chains.state, joint(model)[1])
    assert_allclose(chains.energy[:, -1], -log_weights(model, chains.state), atol=1e-9)
    again = model.gibbs(10, 12_000, clusters=True, rng=1, workers=1).run(20)
    assert_array_equal(again.state, chains.state)


@pytest.mark.sweep
def test_clusters_at_the_critical_point_over_twenty_seeds():
    model, step = ef.Ising.lattice((32, 32), field=0, coupling=CRITICAL), 1e-5
    slope = (kaufman(32, CRITICAL + step) - kaufman(32, CRITICAL - step)) / (2 * step)
    errors = []
    for seed in range(20):
        chains = model.gibbs(3000, 2, clusters=True, record=True, rng=seed)
        energy = chains.estimate()
        errors.append((energy.mean + CRITICAL * slope) / energy.stderr)
        assert energy.autocorrelation_time < 15
    assert_standard(errors)


def test_clusters_give_onsagers_magnetisation():
    model = ef.Ising.lattice((97, 97), field=0, coupling=0.5)
    chains = model.gibbs(1500, 2, clusters=True, record=True, rng=0)
    order = chains.estimate(lambda chains: abs(chains.magnetisation))
    assert abs(order.mean - 0.9113194) < 4.5 * order.stderr < 0.003


def test_clusters_refuse_other_models(rng):
    for tables in (rng.lognormal(size=(1, 3, 3)), [np.eye(2)]):
        with pytest.raises(ValueError, match="an Ising or a Potts model"):
            ef.MarkovNet([(0, 1)], potentials=tables).gibbs(1, clusters=True)


TEMPERED = [
    (ef.Ising.lattice((3, 3), field=0.3, coupling=0.8), False),
    (random_ising(RNG, 7, scale=1), False),
    (ef.Ising(3, [(0, 1)], field=[0, 0.5, np.inf], coupling=1), False),
    (random_network(RNG), False),
    (random_network(RNG, zeros=0.3), False),
    (CLUSTERED[0], True),
    (CLUSTERED[-1], True),
]


@pytest.mark.parametrize(("model", "clusters"), TEMPERED, ids=range(len(TEMPERED)))
@pytest.mark.parametrize("last", [0, 0.4])
def test_a_schedule_ends_at_its_last_temperature(model, clusters, last):
    schedule = np.append(np.linspace(2, last, 5), np.full(10, last))
    chains = model.gibbs(15, 6000, clusters=clusters, beta=schedule, rng=2).run(10)
    logs = model.logpdf(all_rows(model))
    table = special.softmax(np.where(logs > -np.inf, last * np.nan_to_num(logs), -np.inf))
    shape = [len(states) for states in model.states.values()]
    assert_drawn_from(model, chains.state, table.reshape(shape))
    assert chains.beta == last


def test_an_estimate_is_of_the_sweeps_at_the_last_temperature():
    model = ef.Ising.lattice((4, 4), field=0, coupling=1)
    chains = model.gibbs(3000, 4, beta=np.linspace(1, 0.2, 3000), record=True, rng=0)
    with pytest.raises(ValueError, match="at one beta"):
        chains.estimate()
    found = chains.run(4000).estimate()
    exact = -ef.Ising.lattice((4, 4), field=0, coupling=0.2).moments[1]
    assert abs(found.mean - exact) < 4.5 * found.stderr < 0.6
    for beta in (-1, np.nan, [1, 2], "hot"):
        with pytest.raises(ValueError, match="beta must be"):
            chains.run(3, beta=beta)


@pytest.mark.parametrize("shape", [(6, 17), (5, 50), (3, 3, 9)])
@pytest.mark.parametrize("n_chains", [5, 37, 250])
def test_interleaved_chains_keep_their_own_sums(shape, n_chains):
    model = ef.Ising.lattice(shape, field=0.1, coupling=0.2)
    chains = model.gibbs(20, n_chains, record=True, rng=0)
    assert_allclose(chains.energy[:, -1], -log_weights(model, chains.state), atol=1e-9)
    assert len(np.unique(chains.state, axis=0)) == n_chains


def test_floats_do_not_round_a_rare_flip_away():
    field = 8 + 1e-9 * np.arange(256**2)
    model = ef.Ising.lattice((256, 256), field=field, coupling=0)
    flips = ((1 - model.gibbs(8000, record=True, rng=3).magnetisation) / 2 * 256**2).sum()
    expected = 8000 * special.expit(-2 * field).sum()
    assert abs(flips - expected) < 5 * expected**0.5
    huge = ef.Ising(2, field=[1e12 + 0.5, 1e13], coupling=-1e12)
    ups = huge.single_site_sampler(np.full(2, -1), np.ones((4000, 2), np.int8), RNG)
    ups.advance(1, 1)
    assert abs(ups.codes()[:, 0].mean() - special.expit(1)) < 0.035


def test_a_potts_model_is_fitted_and_saved(tmp_path):
    truth = ef.MarkovNet.potts((2, 3), ["r", "g", "b"], 0.7, field=[0, 0.4, -0.2])
    rows = truth.sample(4000, rng=0)
    fit = truth.unset("coupling").fit(rows.reshape(-1, 2, 3))
    assert abs(fit.params["coupling"] - 0.7) < 4 * fit.stderr["coupling"] < 0.1
    assert fit.n_params == 1 and fit.loglik == pytest.approx(fit.model.logpdf(rows).sum())
    assert "coupling" in str(fit)
    ef.save(fit, tmp_path / "fit.json")
    assert (
        ef.load(tmp_path / "fit.json").model == fit.model == pickle.loads(pickle.dumps(fit.model))
    )
    two = ef.MarkovNet.potts((4, 4), 2, 0.6).infer().log_partition
    assert two == pytest.approx(kaufman(4, 0.3) + 32 * 0.3)
