"""An error bar covers the truth, or is not given."""

import pickle
from itertools import permutations

import numpy as np
import pytest
from brute import quick_first
from numpy.testing import assert_array_equal
from scipy import signal

import expfam as ef
from expfam.graphs.undirected.learning import stochastic

lattice = ef.Ising.lattice
COLD = lattice((8, 8), field=0.05, coupling=1)
quiet = pytest.mark.filterwarnings("ignore::expfam.ConvergenceWarning")


def truths(model):
    spins = model.infer().to_array() @ model.spins
    return {"energy": -model.moments @ model.natural, "magnetisation": spins.mean()}


def z_scores(model, series, truth, seeds, sweeps=2000, **options):
    """NaN where there is no error, which must come with its reason."""
    found = [
        model.gibbs(sweeps, record=True, rng=seed, **options).estimate(series)
        for seed in range(seeds)
    ]
    assert all(np.isnan(each.stderr) == bool(each.reason) for each in found)
    return np.array([abs(each.mean - truth) / each.stderr for each in found])


def potts(side, weight=None):
    edges = lattice((side, side)).edges.tolist()
    same = [{i: state, j: state} for i, j in edges for state in range(3)]
    return ef.MarkovNet(edges, 3, features={"same": same}, weights=weight and [weight])


# Series


def test_one_chain_in_the_wrong_mode():
    chains = COLD.gibbs(2000, record=True, rng=1)
    for series in ("magnetisation", "energy", chains.magnetisation + 0):
        with pytest.warns(ef.ConvergenceWarning, match="different modes"):
            found = chains.estimate(series)
        assert np.isnan(found.stderr) and "different modes" in found.reason
    assert_array_equal(chains.run(5).state, COLD.gibbs(2005, rng=1).state)


@quiet
@pytest.mark.parametrize("start", [None, 1])
def test_the_critical_point(start):
    model = lattice((64, 64), field=0, coupling=np.log(1 + 2**0.5) / 2)
    assert not np.any(z_scores(model, "energy", -2570.284, 25, start=start) > 4)


@quiet
@pytest.mark.parametrize("start", quick_first(1, [None, 1, -1]))
@pytest.mark.parametrize(
    ("side", "field", "coupling"), [(8, 0.05, 0.55), (4, 0.2, 0.7), (4, 0.25, 1), (6, 0.3, -0.8)]
)
def test_cold_lattices(side, field, coupling, start):
    model = lattice((side, side), field=field, coupling=coupling)
    for series, truth in truths(model).items():
        assert not np.any(z_scores(model, series, truth, 15, start=start) > 4.5)


@quiet
@pytest.mark.parametrize("disorder", ["glass", "hidden mirror"])
def test_modes_that_are_not_at_the_ends(disorder, rng):
    signs, pairs = rng.choice([-1, 1], 36), lattice((6, 6)).edges
    couplings = rng.normal(0, 1.2, 72) if disorder == "glass" else signs[pairs].prod(axis=1)
    model = lattice((6, 6), field=0.04 * signs, coupling=couplings)
    for series, truth in truths(model).items():
        assert not np.any(z_scores(model, series, truth, 20) > 4.5)


@quiet
def test_marginals_of_cold_lattices(rng):
    given = 0
    for seed in range(30):
        model = lattice((4, 5), field=rng.uniform(0, 0.5), coupling=rng.uniform(0.2, 1))
        sampled = model.infer(method="gibbs", chains=1 + seed % 8, rng=seed)
        errors = np.array(list(sampled.stderr.values()))
        assert np.isnan(errors).all() if sampled.reason else errors.min() > 0
        assert not np.any(np.abs(sampled.to_array() - model.infer().to_array()) > 5 * errors)
        given += not sampled.reason
    assert given > 10


@pytest.mark.parametrize("options", quick_first(1, [{}, {"start": 1}, {"chains": 4}]), ids=str)
def test_easy_cases_have_errors_of_the_right_size(options):
    model = lattice((6, 6), field=0.05, coupling=0.2)
    for series, truth in truths(model).items():
        z = z_scores(model, series, truth, 50, **options)
        # The root mean square of 50 standard normals has a standard error of 0.1.
        assert 0.6 < np.sqrt(np.mean(z**2)) < 1.3


def test_autocorrelation_time_and_effective_sample_size(rng):
    series = signal.lfilter([1], [1, -0.8], rng.normal(size=(2, 50_000)))
    found = COLD.gibbs(0).estimate(series)
    mean, stderr, r_hat = found
    assert found.autocorrelation_time == pytest.approx(9, rel=0.12)
    assert found.effective_sample_size == pytest.approx(80_000 / found.autocorrelation_time)
    assert abs(mean) < 4 * stderr < 0.12 and r_hat < 1.01 and found.reason is None
    assert vars(pickle.loads(pickle.dumps(found))) == vars(found)


def test_series_that_earn_no_error(rng):
    chains, noise = COLD.gibbs(0), rng.normal(size=(400, 200))
    for series, reason in [
        (noise + 0.3 * np.exp(-np.arange(200) / 100), "drifting"),
        (np.ones((1, 100)), "never changed"),
        (noise[:1, :30], "effective draws|disagree"),
        (noise * np.inf, "not finite"),
    ]:
        with pytest.warns(ef.ConvergenceWarning, match=reason):
            assert np.isnan(chains.estimate(series).stderr)


def test_arrays_and_functions_of_one_chain():
    hot = lattice((8, 8), field=0, coupling=0.2).gibbs(1000, record=True, rng=0)
    assert hot.estimate(np.abs(hot.magnetisation)).stderr < 0.02
    cold = lattice((8, 8), field=0, coupling=0.7).gibbs(3000, record=True, rng=0)
    assert cold.estimate(lambda chains: np.abs(chains.magnetisation)).stderr < 0.002
    assert cold.estimate(cold.energy / 64).stderr < 0.01
    with pytest.warns(ef.ConvergenceWarning, match="Pass a function"):
        cold.estimate(cold.magnetisation**3)
    # Neither the energy nor the magnetisation tells an antiferromagnet's two modes apart.
    anti = lattice((8, 8), field=0, coupling=-0.7).gibbs(0, rng=0)
    corner = np.transpose([anti.run(1).state[:, 0] for _ in range(2000)])
    with pytest.warns(ef.ConvergenceWarning, match="Pass a function"):
        anti.estimate(corner)


# Fits


def test_one_potts_image():
    images = potts(16, 0.8).gibbs(60, 40, rng=0).state
    model = potts(16)
    fits = [model.fit(image[None]) for image in images]
    errors = np.array([fit.stderr["weights"][0] for fit in fits])
    z = (np.array([fit.params["weights"][0] for fit in fits]) - 0.8) / errors
    assert errors.mean() == pytest.approx(0.089, rel=0.1)
    assert np.sqrt(np.mean(z**2)) == pytest.approx(1, abs=3 / 80**0.5)
    heavy = model.fit(images[:1], sample_weight=[400])
    assert heavy.stderr["weights"] == pytest.approx(errors[0] / 20)


@pytest.mark.parametrize(
    ("side", "free"), quick_first(2, [(20, "field"), (20, "coupling"), (8, "coupling")])
)
def test_one_image_with_one_shared_parameter(side, free, rng):
    held = {"field": rng.normal(0, 0.3, side**2), "coupling": rng.normal(0, 0.3, 2 * side**2)}
    del held[free]
    images = lattice((side, side), **held, **{free: 0.2}).gibbs(50, 40, rng=0).state
    model = lattice((side, side), **held)
    fits = [model.fit(image, method="pseudolikelihood") for image in images]
    z = np.array([(fit.params[free] - 0.2) / fit.stderr[free] for fit in fits])
    assert np.sqrt(np.mean(z**2)) == pytest.approx(1, abs=3 / 80**0.5)


def test_every_method_gives_one_image_about_the_same_error():
    truth = lattice((6, 30), False, field=0.1, coupling=0.25)
    image = truth.sample(1, rng=0)
    exact = truth.unset().fit(image, method="exact")
    for method in ("gibbs", "pseudolikelihood"):
        fit = truth.unset().fit(image, method=method, rng=0)
        assert fit.stderr["coupling"] == pytest.approx(exact.stderr["coupling"], rel=0.3)
    penalised = ef.Ising(6, field=0).fit(image[:, :6], method="pseudolikelihood", l2=5)
    assert penalised.stderr["coupling"].min() > 0.05


def test_a_gibbs_fit_whose_chains_cannot_weigh_the_modes(monkeypatch):
    monkeypatch.setattr(stochastic, "PATIENCE", 10)
    truth = lattice((7, 7), field=0, coupling=0.7)
    with pytest.warns(ef.ConvergenceWarning, match="stuck in different modes"):
        fit = truth.unset().fit(truth.sample(30, rng=2), method="gibbs", rng=2)
    assert fit.status == "stalled" and fit.stderr["field"] is None


def test_empty_cells_that_split_the_rows_only_together():
    # Single changes join the cells of each table, but no two colourings of the triangle.
    model, rows = ef.MarkovNet([(0, 1), (1, 2), (0, 2)]), list(permutations(range(3)))
    weights = [30, 10, 10, 20, 10, 20]
    with pytest.raises(ef.NoMLEError, match="one at a time"):
        model.fit(rows, sample_weight=weights, method="pseudolikelihood")
    exact = model.fit(rows, sample_weight=weights)
    sampled = model.fit(rows, sample_weight=weights, method="gibbs", rng=0)
    assert exact.loglik - sampled.loglik < 2


@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize(
    ("field", "has_error"), [(-0.001, False), (0.001, False), (0, True), (0.05, True), (0.2, True)]
)
def test_a_start_hides_no_mode_behind_a_weak_field(field, has_error, general, recwarn):
    model = ef.Ising.lattice((12, 12), field=field, coupling=0.7)
    if general:
        nodes, edges = map(np.exp, model.overcomplete)
        model = ef.MarkovNet([*([v] for v in model.nodes), *model.edges], [-1, 1], [*nodes, *edges])
    found = model.gibbs(1500, start=1, record=True, rng=1).estimate("energy")
    assert (found.reason is None) == has_error == (not recwarn.list)


def test_a_function_that_ignores_its_chains_is_an_array():
    chains = ef.Ising.lattice((8, 8), field=0.002, coupling=0.7).gibbs(2000, record=True, rng=0)
    with pytest.warns(ef.ConvergenceWarning, match="different modes"):
        assert np.isnan(chains.estimate(lambda _: chains.magnetisation).stderr)
