"""Each Gibbs kernel against exact probabilities, and against Onsager."""

import numpy as np
import pytest
from brute import assert_drawn_from, joint, log_weights, quick_first, random_ising, random_network
from numpy.testing import assert_allclose, assert_array_equal

import expfam as ef
from expfam._build import kernels
from expfam.graphs.inference.spin_samplers import GraphSampler, LatticeSampler

pytestmark = pytest.mark.kernels
RNG = np.random.default_rng(5)
SMALL = [
    *(
        ef.Ising.lattice(shape, periodic, field=0.2, coupling=coupling)
        for shape, coupling in [
            (1, 1),
            (2, 0.5),
            (7, 0.5),
            (8, -0.5),
            ((3, 3), -0.3),
            ((2, 4), 0.3),
            ((4, 1), 0.4),
            ((2, 2, 3), 0.15),
            ((3, 1, 3), 0.2),
        ]
        for periodic in (True, False)
    ),
    ef.Ising.lattice((3, 3), field=-1, coupling=0.7, spins=(0, 1)),
    ef.Ising.lattice((3, 3), False, field=-1, coupling=0.7, spins=(0, 1)),
    ef.Ising.lattice((3, 3), field=RNG.normal(size=9), coupling=RNG.normal(0, 0.3, 18)),
    random_ising(RNG, 7),
    random_network(RNG),
]


def test_the_generator_is_sfc64():
    source, seeds = np.random.SFC64(1), np.zeros((1, kernels.STREAM_WORDS), np.uint64)
    seeds[0, : 4 * kernels.PACK : kernels.PACK] = source.state["state"]["state"]
    assert kernels.random_words(seeds, 50) == source.random_raw(50).tolist()


@pytest.mark.parametrize("model", SMALL, ids=lambda model: repr(model)[:70])
def test_many_chains_reach_the_exact_distribution(model):
    chains = model.gibbs(60, 20_000, rng=1)
    assert_drawn_from(model, chains.state, joint(model)[1])


@pytest.mark.parametrize("model", SMALL, ids=lambda model: repr(model)[:70])
@pytest.mark.parametrize("n_chains", [1, 5])
def test_records_follow_the_states(model, n_chains):
    chains = model.gibbs(3, n_chains, record=True, rng=2).run(4)
    assert_allclose(chains.energy[:, -1], -log_weights(model, chains.state), atol=1e-9)
    if isinstance(model, ef.Ising):
        assert_allclose(chains.magnetisation[:, -1], chains.state.mean(axis=1), atol=1e-12)
    assert chains.energy.shape == (n_chains, 7)
    assert_array_equal(model.gibbs(7, n_chains, rng=2, workers=1).state, chains.state)


@pytest.mark.parametrize("length", [63, 64, 65, 130])
@pytest.mark.parametrize("jitter", [0, 1e-9])
def test_rows_longer_than_a_register(length, jitter, rng):
    model = ef.Ising.lattice(
        (3, length), field=0.1 + jitter * rng.random((3, length)), coupling=0.25
    )
    exact, rows = model.infer(), model.gibbs(50, 4000, rng=rng).state
    assert np.abs(rows.mean(axis=0) - exact.to_array() @ [-1, 1]).max() < 5 / 4000**0.5
    ends = (exact.joint([0, length - 1]) * [[1, -1], [-1, 1]]).sum()
    assert (rows[:, 0] * rows[:, length - 1]).mean() == pytest.approx(ends, abs=5 / 4000**0.5)


def test_rare_flips_have_their_exact_chance():
    # Far below what 16 random bits resolve.
    chains = ef.Ising.lattice((512, 512), field=6.5, coupling=0).gibbs(2000, record=True, rng=3)
    flips = ((1 - chains.magnetisation) / 2 * 512**2).sum()
    expected = 2000 * 512**2 / (1 + np.exp(13))
    assert abs(flips - expected) < 5 * expected**0.5


@pytest.mark.parametrize("kernel", ["lattice", "graph", "stripes", "tiles", "general"])
@pytest.mark.parametrize(
    ("coupling", "correlation"), quick_first(1, [(0.5, 0.8727823), (0.3, 0.3522495)])
)
def test_onsager(kernel, coupling, correlation, rng, monkeypatch):
    side = 40 if kernel == "general" else 97
    field = 1e-12 * rng.normal(size=side**2) if kernel in ("graph", "tiles") else 0
    model = ef.Ising.lattice((side, side), field=field, coupling=coupling)
    if kernel in ("stripes", "tiles"):
        monkeypatch.setattr(LatticeSampler, "STRIPE", 2000)
        monkeypatch.setattr(GraphSampler, "TILE", 500)
    if kernel == "general":
        model = ef.MarkovNet(model.edges, [-1, 1], np.exp(model.overcomplete[1]))
    chains = model.gibbs(3200, 2, start=1, record=True, rng=4)
    energy = chains.estimate(chains.energy / (-2 * coupling * side**2))
    assert abs(energy.mean - correlation) < 4.5 * energy.stderr < 0.5 / side
    if coupling == 0.5 and kernel != "general":
        order = chains.estimate(np.abs(chains.magnetisation))
        assert abs(order.mean - 0.9113194) < 4.5 * order.stderr < 0.005
    assert_array_equal(*(model.gibbs(5, 3, rng=6, workers=w).state for w in (1, 4)))


@pytest.mark.parametrize("model", [SMALL[10], SMALL[-3], SMALL[-2], SMALL[-1]], ids=range(4))
def test_chains_are_independent(model):
    energies = model.gibbs(5000, 9, start=model.sample(1, rng=0), record=True, rng=7).energy
    assert np.abs(np.corrcoef(energies) - np.eye(9)).max() < 0.1


def test_two_spins_within_the_reported_error():
    posterior = ef.Ising(2, field=0, coupling=0.5).infer(method="gibbs", rng=8)
    product = (posterior.joint([0, 1]) * [[1, -1], [-1, 1]]).sum()
    assert abs(product - 0.462117) < 3 * posterior.joint_stderr([0, 1]).sum() < 0.05


def test_a_huge_lattice_needs_no_edge_list():
    model = ef.Ising.lattice((4096, 4096), field=0, coupling=0.3)
    assert model.gibbs(2, rng=0).state.shape == (1, 4096**2)
    assert "pairs" not in vars(model.layout)


def test_bad_starts():
    model = ef.MarkovNet([(0, 1)], 2, [np.eye(2)])
    for start, message in [
        ([0, 1], "impossible"),
        ([0, 2], "every variable"),
        ([[0, 0]] * 2, "all 3"),
    ]:
        with pytest.raises(ef.DataError, match=message):
            model.gibbs(1, 3, start)


def test_the_recorded_states_of_a_lattice_are_those_that_it_sweeps_through(rng):
    codes = rng.integers(0, 2, (2, 12))
    sampler = LatticeSampler((3, 4), (False, True), 0.1, 0.3, 0.0, codes, rng)
    states = sampler.fork().record_states(5, 1)
    assert_array_equal((2 * states - 1).sum(axis=2), sampler.record_sums(5, 1)[..., 1])
