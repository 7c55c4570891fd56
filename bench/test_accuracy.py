"""Hard inputs with known answers. Ours must be right; the peer's is recorded, whatever it is."""

import warnings

import mpmath
import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import GaussianHMM
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.parameter_estimator import DiscreteEM
from race import random, record
from scipy import optimize, stats
from sklearn.mixture import GaussianMixture

import expfam as ef


def note(question, exact, ours, peer, theirs):
    assert ours == pytest.approx(exact, rel=1e-6, abs=0)
    try:
        with warnings.catch_warnings(action="ignore"):
            answer = f"{float(theirs()):.7g}"
    except Exception as error:
        answer = f"`{type(error).__name__}`"
    cells = {"Right_answer": f"{exact:.7g}", "expfam": f"{ours:.7g}", "Peer": peer}
    record("accuracy", Input=question, **cells, Its_answer=answer)


def test_extremes():
    x = stats.genextreme.rvs(-0.1, 70, 20, size=60, random_state=36)

    def loglik(parameters):
        return stats.genextreme.logpdf(x, *parameters).sum()

    best = optimize.minimize(lambda own: -loglik(own), [-0.1, 70, 20], method="Nelder-Mead")
    question = "Greatest log-likelihood of a GEV, on 60 of its own draws"
    note(
        question,
        -best.fun,
        ef.GEV().fit(x).loglik,
        "SciPy",
        lambda: loglik(stats.genextreme.fit(x)),
    )


def test_families():
    x = np.float32([10000, 10001, 10002])
    ours = ef.Normal().fit(x).model.var
    note(
        "Variance of float32 [10000, 10001, 10002]",
        2 / 3,
        ours,
        "SciPy",
        lambda: stats.norm.fit(x)[1] ** 2,
    )
    rows = random().normal(1000, 1, (5_000_000, 2)).astype(np.float32)
    exact, ours = rows[:, 0].astype(float).var(), ef.MultivariateNormal().fit(rows).model.var[0]
    note(
        "A variance of 5e6 float32 vectors near 1000",
        exact,
        ours,
        "SciPy",
        lambda: stats.multivariate_normal.fit(rows)[1][0, 0],
    )
    for text, values, exact in [
        ("[1e-6, 1e-3, 0.02, 0.3, 2.5]", [1e-6, 1e-3, 0.02, 0.3, 2.5], 0.1708666841697),
        ("[1e8 − 1, 1e8, 1e8 + 1]", [1e8 - 1, 1e8, 1e8 + 1], 1.5e16),
    ]:
        ours = ef.Gamma().fit(values).params["shape"]
        note(
            f"Gamma shape of {text}",
            exact,
            ours,
            "SciPy",
            lambda v=values: stats.gamma.fit(v, floc=0)[0],
        )
    angles = [3.1, -3.1, 3, -3]
    ours = ef.VonMises().fit(angles).params["kappa"]
    note(
        f"VonMises kappa of {angles}",
        92.228476,
        ours,
        "SciPy",
        lambda: stats.vonmises.fit(angles, fscale=1)[0],
    )


def test_large_counts():
    x = random().poisson(1e12, 1000)
    with mpmath.workdps(40):
        rate = mpmath.mpf(int(x.sum())) / len(x)
        exact = float(sum(k * mpmath.log(rate) - rate - mpmath.loggamma(k + 1) for k in x.tolist()))
    ours = ef.Poisson().fit(x).loglik
    note(
        "Poisson log-likelihood of 1000 counts near 1e12",
        exact,
        ours,
        "SciPy",
        lambda: stats.poisson.logpmf(x, x.mean()).sum(),
    )


def test_mixtures():
    far = 1e9 + np.array([[0.0], [1], [2]])
    ours = ef.Mixture(ef.MultivariateNormal(), 1, covariance="diag").fit(far).model.var[0]
    peer = GaussianMixture(1, covariance_type="diag")
    note(
        "Diagonal mixture's variance of 1e9 + [0, 1, 2]",
        2 / 3,
        ours,
        "scikit-learn",
        lambda: peer.fit(far).covariances_[0, 0],
    )
    small = 1e-6 * np.array([[0.0], [1], [2], [100], [101], [102]])
    ours = ef.Mixture(ef.Normal(), 2).fit(small, rng=0).model.components[0].var
    two = GaussianMixture(2, random_state=0)
    note(
        "A variance of two clusters like [0, 1e-6, 2e-6]",
        2e-12 / 3,
        ours,
        "scikit-learn",
        lambda: two.fit(small).covariances_[0, 0, 0],
    )
    x = random().normal(np.repeat([0, 2], [3000, 7000]))[:, None]

    def loss(p):
        return -np.log(stats.norm.pdf(x, p[1:3], p[3:]) @ [p[0], 1 - p[0]]).sum()

    exact = -optimize.minimize(
        loss,
        [0.3, 0, 2, 1, 1],
        method="Powell",
        tol=1e-12,
        bounds=[(0.1, 0.9), (-1, 1), (1, 3), (0.5, 2), (0.5, 2)],
    ).fun
    ours = ef.Mixture(ef.Normal(), 2).fit(x, rng=0).loglik
    note(
        "Best log-likelihood of two overlapping Normals",
        exact,
        ours,
        "scikit-learn",
        lambda: two.fit(x).score(x) * len(x),
    )


@pytest.mark.parametrize(("middle", "exact"), [(50, -1254.143109960734), (np.nan, -3.224171427529)])
def test_chain(middle, exact):
    even, x = np.full((2, 2), 0.5), np.array([0, middle, 0])
    parts = [ef.Normal(mean=0, sd=1), ef.Normal(mean=100, sd=1)]
    peer = GaussianHMM(2, implementation="scaling")
    peer.startprob_, peer.transmat_ = even[0], even
    peer.means_, peer.covars_ = np.array([[0.0], [100]]), np.ones((2, 1))
    ours = ef.HMM(parts, initial=even[0], transition=even).logpdf(x).sum()
    note(
        f"HMM log-likelihood of [0, {middle}, 0]",
        exact,
        ours,
        "hmmlearn, scaling",
        lambda: peer.score(x[:, None]),
    )


def test_network():
    rows = pd.DataFrame({"A": [0, 0, 1, 0, 1, 1, *[np.nan] * 3], "B": [0, 0, 0, 1, 1, 1, 0, 0, 0]})

    def peer():
        solver = DiscreteEM(seed=0, show_progress=False)
        return DiscreteBayesianNetwork([("A", "B")]).fit(rows, solver).get_cpds("A").values[0]

    ours = ef.BayesNet([("A", "B")]).fit(rows).model.table("A")[0]
    note("P(A = 0) in A → B, with A missing in 3 of 9 rows", 5 / 9, ours, "pgmpy's EM", peer)
