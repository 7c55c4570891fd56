"""Gibbs sweeps on one core. The ratio is of spin updates in a second."""

import dimod
import numpy as np
from dwave.samplers import SimulatedAnnealingSampler
from mcising import IsingSimulation
from race import Race, race, random

import expfam as ef

COUPLING = 0.44


def correlation(states, side):
    images = np.reshape(states, (-1, side, side))
    return (images * np.roll(images, 1, axis=1)).mean()


def uniform(side, chains, peer_chains):
    model = ef.Ising.lattice((side, side), field=0, coupling=COUPLING)

    def peer():
        runs = [IsingSimulation(side, 1.0, 0.0, 0.0, 0.0, seed) for seed in range(peer_chains)]
        for run in runs:
            run.sweep(200, temperature=1 / COUPLING)
        return [run.get_spins() for run in runs]

    def check(ours, theirs):
        assert abs(correlation(ours, side) - correlation(theirs, side)) < 0.03

    return Race(
        lambda: model.gibbs(200, chains, rng=0, workers=1).state,
        peer,
        check,
        peer_work=peer_chains / chains,
    )


@race("Gibbs, uniform 1024² lattice, 200 sweeps, one core", "mcising (Metropolis)")
def test_large_lattice():
    return uniform(1024, 1, 1)


@race("Gibbs, uniform 64² lattice, 256 chains, 200 sweeps, one core", "mcising")
def test_many_chains():
    return uniform(64, 256, 256)


@race("The same on a side of 16", "mcising")
def test_many_small_lattices():
    return uniform(16, 256, 256)


@race("The same on a side of 50", "mcising")
def test_many_uneven_lattices():
    return uniform(50, 256, 256)


@race("The same on a side of 127", "mcising, scaled from 32 chains")
def test_many_odd_lattices():
    return uniform(127, 256, 32)


def autocorrelation_time(series):
    """1 + 2 Σ ρ, over Sokal's window."""
    x = series - series.mean()
    products = np.fft.irfft(np.abs(np.fft.rfft(x, 2 * len(x))) ** 2)[: len(x)]
    times = 2 * np.cumsum(products / products[0]) - 1
    return float(times[np.argmax(np.arange(len(x)) > 4 * times)])


@race(
    "Effective samples of the size of the magnetisation, critical 256², one core", "mcising (Wolff)"
)
def test_clusters():
    """A long run of each gives its autocorrelation time, and a short one is timed."""
    critical, long, short = np.arcsinh(1) / 2, 40_000, 1000
    model = ef.Ising.lattice((256, 256), field=0, coupling=critical)
    start = model.gibbs(200, clusters=True, rng=0).state
    wolff = IsingSimulation(256, 1.0, 0.0, 0.0, 0.0, 0, "wolff")

    def ours(sweeps=short):
        chains = model.gibbs(sweeps, start=start, clusters=True, record=True, rng=1, workers=1)
        return np.abs(chains.magnetisation[0])

    def peer(flips=short):
        wolff.set_spins(start.reshape(256, 256))
        sizes = np.empty(flips)
        for flip in range(flips):
            wolff.sweep(1, temperature=1 / critical)
            sizes[flip] = abs(wolff.magnetization())
        return sizes

    ours_long, peer_long = ours(long), peer(long)

    def check(*_):
        assert abs(ours_long.mean() - peer_long.mean()) < 0.01

    work = autocorrelation_time(ours_long) / autocorrelation_time(peer_long)
    return Race(ours, peer, check, peer_work=work)


@race("Gibbs, 128² Gaussian couplings, 1000 sweeps, one core", "dwave-samplers (Gibbs)")
def test_spin_glass():
    couplings = random().normal(0, 0.5, 2 * 128**2)
    model = ef.Ising.lattice((128, 128), field=0, coupling=couplings)
    i, j = model.edges.T
    problem = dimod.BQM.from_numpy_vectors(np.zeros(128**2), (i, j, -couplings), 0, "SPIN")

    def peer():
        return SimulatedAnnealingSampler().sample(
            problem,
            num_reads=1,
            num_sweeps=1000,
            beta_range=(1, 1),
            seed=0,
            proposal_acceptance_criteria="Gibbs",
        )

    def check(state, theirs):
        energy = -(state[0, i] * state[0, j]) @ couplings
        assert abs(energy / theirs.record.energy[0] - 1) < 0.05

    return Race(lambda: model.gibbs(1000, rng=0, workers=1).state, peer, check)
