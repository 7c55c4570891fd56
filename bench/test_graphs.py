"""Learning graphs, and approximate inference."""

import warnings

import numpy as np
import pybnesian
from numpy.testing import assert_allclose
from race import Race, race, random, record, shared
from sklearn.covariance import GraphicalLasso

import expfam as ef


def structure(name, within):
    truth = ef.read_bif(shared() / "bif" / f"{name}.bif")
    frame = truth.sample(100_000, rng=0)
    frame = frame[random().permutation(frame.columns)]  # whose order would hint at the graph's
    for column in frame:  # the peer takes no other kind of text
        frame[column] = frame[column].cat.set_categories(
            frame[column].cat.categories.astype(object)
        )

    def peer():
        return pybnesian.hc(frame, pybnesian.DiscreteBNType(), score="bic", operators=["arcs"])

    def check(fit, theirs):
        fits = fit, ef.BayesNet(theirs.arcs(), list(frame)).fit(frame)
        ours, peers = ((truth.unset().fit(frame).bic - each.bic) / 2 for each in fits)
        record("graph scores", Network=name, expfam=f"{ours:+.0f}", PyBNesian=f"{peers:+.0f}")
        assert ours > max(peers, -within)

    return Race(lambda: ef.BayesNet.learn(frame), peer, check)


@race("Structure of alarm, 1e5 rows", "PyBNesian")
def test_alarm():
    return structure("alarm", within=100)


@race("Structure of andes, 1e5 rows", "PyBNesian")
def test_andes():
    return structure("andes", within=np.inf)


@race("Graphical lasso, 1000 × 500, `alpha=0.03` on correlations", "scikit-learn")
def test_graphical_lasso():
    x = random().normal(size=(1000, 500))
    for j in range(1, 500):
        x[:, j] += 0.5 * x[:, j - 1]
    x /= x.std(axis=0)

    def check(fit, theirs):
        assert_allclose(fit.model.precision, theirs.precision_, atol=2e-3)

    def peer():
        # With the default `enet_tol` it never sees that it has converged, and is ten times slower.
        return GraphicalLasso(alpha=0.03, enet_tol=1e-6).fit(x)

    return Race(lambda: ef.MultivariateNormal().fit(x, l1=30), peer, check)


def grid():
    """A periodic 256² lattice, and 100 iterations of belief propagation on it in NumPy."""
    rng, side = random(), 256
    field, down, right = rng.normal(0, 0.5, (3, side, side))
    first, second = ef.Ising.lattice((side, side)).edges.T
    is_across, wraps = second - first < side, np.isin(second - first, (side - 1, side * (side - 1)))
    owners = np.where(wraps, second, first)
    coupling = np.where(is_across, right.ravel()[owners], down.ravel()[owners])
    ways = (0, 1), (0, -1), (1, 1), (1, -1)  # an axis and a step, each beside its opposite

    def loop():
        # In odds, which need no exp or log in the loop
        own, gains = np.exp(2 * field), np.exp(2 * np.array([down, down, right, right]))
        gains[1], gains[3] = np.roll(gains[1], 1, 0), np.roll(gains[3], 1, 1)
        heard = np.ones((4, side, side))
        for _ in range(100):
            total = own * heard[0] * heard[1] * heard[2] * heard[3]
            sent = [
                (gains[k] * total + heard[k ^ 1]) / (gains[k] * heard[k ^ 1] + total)
                for k in range(4)
            ]
            heard = [np.roll(sent[k], step, axis) for k, (axis, step) in enumerate(ways)]
        odds = own * np.prod(heard, axis=0)
        return (odds / (1 + odds)).ravel()

    return lambda: ef.Ising.lattice((side, side), field=field, coupling=coupling), loop


def loopy(**settings):
    model, loop = grid()

    def ours():
        with warnings.catch_warnings(action="ignore"):
            return model().infer(method="loopy", **settings).to_array()[:, 1]

    return Race(ours, loop, lambda found, theirs: assert_allclose(found, theirs, atol=1e-4))


@race("Loopy BP, 256² Ising grid, random couplings, 100 iterations", "A NumPy loop for that grid")
def test_loopy():
    return loopy(sweeps=100, tol=0)


@race("The same by default, to convergence", "That loop")
def test_loopy_by_default():
    return loopy()


@race("Mean field on that grid, five starts, to convergence", "That loop")
def test_mean_field():
    model, loop = grid()

    def check(found, theirs):
        assert found.converged and np.corrcoef(found.to_array()[:, 1], theirs)[0, 1] > 0.7

    return Race(lambda: model().infer(method="mean_field"), loop, check)
