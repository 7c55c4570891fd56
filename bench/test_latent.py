"""Mixtures and hidden Markov models."""

import warnings

import numpy as np
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose
from race import Race, race, random
from sklearn.mixture import GaussianMixture

import expfam as ef

K = 8


def quietly(call):
    def run():
        with warnings.catch_warnings(action="ignore"):
            return call()

    return run


def blobs(n, d, apart=2):
    rng = random()
    means = rng.normal(0, apart, (K, d))
    return rng.normal(size=(n, d)) + means[rng.integers(0, K, n)]


def steps(n, d, covariance):
    x, weights = blobs(n, d), np.full(K, 1 / K)
    parts = [ef.MultivariateNormal(mean=mean, cov=4 * np.eye(d)) for mean in x[:K]]
    start = ef.Mixture(parts, weights=weights, covariance=covariance)
    solver = ef.EM(accelerate=False, tol=0, max_iter=10)
    precisions = np.array([np.eye(d) if covariance == "full" else np.ones(d)] * K) / 4
    peer = GaussianMixture(
        K,
        covariance_type=covariance,
        reg_covar=0,
        tol=0,
        max_iter=10,
        means_init=x[:K],
        weights_init=weights,
        precisions_init=precisions,
        init_params="random_from_data",
    )

    def check(fit, theirs):
        assert_allclose([part.mean for part in fit.model.components], theirs.means_, atol=1e-7)

    return Race(
        quietly(lambda: start.unset().fit(x, start=start, solver=solver)),
        quietly(lambda: peer.fit(x)),
        check,
    )


@race("Gaussian mixture, 5e5 × 8, k = 8, full, 10 EM steps", "scikit-learn")
def test_full():
    return steps(500_000, 8, "full")


@race("Gaussian mixture, 5e5 × 8, k = 8, diagonal, 10 EM steps", "scikit-learn")
def test_diagonal():
    return steps(500_000, 8, "diag")


@race("Gaussian mixture, 5e5 × 1, 10 EM steps", "scikit-learn")
def test_one_column():
    return steps(500_000, 1, "diag")


@race("Gaussian mixture, 5e4 × 64, full, 10 EM steps", "scikit-learn")
def test_wide():
    return steps(50_000, 64, "full")


@race(
    "Gaussian mixture, 1e5 × 8, to the optimum", "scikit-learn, one start, `tol=1e-8` or 100 steps"
)
def test_to_the_optimum():
    x = blobs(100_000, 8, apart=1.5)

    def check(fit, theirs):
        assert fit.status == "converged" and fit.loglik > theirs.score(x) * len(x) - 0.1

    return Race(
        lambda: ef.Mixture(ef.MultivariateNormal(), K).fit(x, rng=0),
        quietly(lambda: GaussianMixture(K, tol=1e-8, random_state=0).fit(x)),
        check,
    )


@race("Gaussian HMM, 1e6 steps, k = 8, 5 EM steps", "hmmlearn, scaling")
def test_hmm():
    initial, transition = np.full(K, 1 / K), 0.9 * np.eye(K) + 0.1 / K
    parts = [ef.Normal(mean=2 * j, sd=1) for j in range(K)]
    x = ef.HMM(parts, initial=initial, transition=transition).sample(1_000_000, rng=0)
    start = ef.HMM(
        [ef.Normal(mean=2.1 * j, sd=2) for j in range(K)], initial=initial, transition=transition
    )

    def peer():
        model = GaussianHMM(
            K, covars_prior=0, n_iter=5, tol=-np.inf, init_params="", implementation="scaling"
        )
        model.startprob_, model.transmat_ = initial.copy(), transition.copy()
        model.means_, model.covars_ = 2.1 * np.arange(K)[:, None], np.full((K, 1), 4.0)
        return model.fit(x[:, None])

    def check(fit, theirs):
        assert_allclose(fit.model.transition, theirs.transmat_, atol=1e-8)

    solver = ef.EM(accelerate=False, tol=0, max_iter=5)
    return Race(quietly(lambda: start.unset().fit(x, start=start, solver=solver)), peer, check)
