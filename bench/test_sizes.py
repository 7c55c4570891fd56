"""The default call of each kind of model at 100, 1e4 and 1e6 rows, beside its quickest peer.

Each case builds its data, and gives our call, the peer's, and a check of the two answers.
"""

import time
import warnings

import numpy as np
import pandas as pd
import pybnesian
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import surpyval
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose
from pgmpy.models import DiscreteBayesianNetwork
from race import random, record, shared, shown, times
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from test_families import Weibull as OwnWeibull

import expfam as ef

SIZES = {"100 rows": 100, "1e4 rows": 10**4, "1e6 rows": 10**6}
CASES = {}


def case(title, peer):
    return lambda build: CASES.setdefault((title, peer), build)


def best(call):
    """The least time of the calls that fit in half a second, and the answer."""
    least, deadline = np.inf, time.perf_counter() + 0.5
    for count in range(10**6):
        start = time.perf_counter()
        if start > deadline and (count > 2 or least > 1):
            break
        answer = call()
        least = min(least, time.perf_counter() - start)
    return least, answer


def no_worse(ours, theirs, slack=1e-6):
    assert ours >= theirs - slack * (1 + abs(theirs))


def by_scipy(family, x, peer, **fixed):
    def check(fit, theirs):
        no_worse(fit.loglik, peer(*theirs).logpdf(x).sum())

    return lambda: family().fit(x), lambda: peer.fit(x, **fixed), check


@case("Normal", "SciPy")
def normal(n):
    return by_scipy(ef.Normal, random().normal(3, 2, n), stats.norm)


@case("Gamma, from a pandas series", "SciPy")
def gamma(n):
    return by_scipy(ef.Gamma, pd.Series(random().gamma(2.5, 1.5, n)), stats.gamma, floc=0)


@case("LogNormal", "SciPy")
def log_normal(n):
    return by_scipy(ef.LogNormal, random().lognormal(1, 0.5, n), stats.lognorm, floc=0)


@case("Beta", "SciPy")
def beta(n):
    return by_scipy(ef.Beta, random().beta(2, 5, n), stats.beta, floc=0, fscale=1)


@case("Weibull", "SciPy")
def weibull(n):
    return by_scipy(ef.Weibull, 3 * random().weibull(1.7, n), stats.weibull_min, floc=0)


@case("Gumbel", "SciPy")
def gumbel(n):
    return by_scipy(ef.Gumbel, random().gumbel(3, 2, n), stats.gumbel_r)


@case("A user's own Weibull", "SciPy")
def own_family(n):
    return by_scipy(OwnWeibull, 3 * random().weibull(1.7, n), stats.weibull_min, floc=0)


@case("MultivariateNormal, 5 columns", "SciPy")
def multivariate_normal(n):
    return by_scipy(ef.MultivariateNormal, random().normal(size=(n, 5)), stats.multivariate_normal)


@case("Censored Weibull", "surpyval")
def censored(n):
    life = 3 * random().weibull(1.7, n)
    x, event = life.clip(max=3), life < 3

    def check(fit, theirs):
        assert_allclose([fit.params["scale"], fit.params["shape"]], theirs.params, rtol=1e-3)

    censoring = (~event).astype(int)
    return (
        lambda: ef.Weibull().fit(x, event=event),
        lambda: surpyval.Weibull.fit(x, censoring),
        check,
    )


@case("NegativeBinomial", "statsmodels")
def negative_binomial(n):
    x, ones = random().negative_binomial(2, 0.3, n), np.ones(n)
    return (
        lambda: ef.NegativeBinomial().fit(x),
        lambda: sm.NegativeBinomial(x, ones).fit(disp=False),
        lambda fit, theirs: no_worse(fit.loglik, theirs.llf),
    )


@case("Categorical, 20 strings", "pandas `value_counts`")
def categorical(n):
    x = pd.Series([f"label {i}" for i in range(20)]).take(random().integers(0, 20, n))
    return (
        lambda: ef.Categorical().fit(x),
        lambda: x.value_counts(normalize=True),
        lambda fit, theirs: assert_allclose(fit.params["probs"], theirs.sort_index()),
    )


@case("Gamma in 10 groups", "pandas `groupby` and SciPy")
def grouped(n):
    frame = pd.DataFrame({"x": random().gamma(2.5, 1.5, n), "key": np.arange(n) % 10})
    return (
        lambda: ef.Gamma().fit(frame, by="key"),
        lambda: [stats.gamma.fit(x, floc=0)[0] for _, x in frame.groupby("key")["x"]],
        lambda fit, theirs: assert_allclose(fit.params["shape"], theirs),
    )


def regression_rows(family, n):
    rng = random()
    frame = pd.DataFrame(rng.normal(size=(n, 5))).add_prefix("x")
    on = list(frame)
    truth = ef.Regression(family, "y", on, intercept=0.2, coef=rng.normal(0, 0.3, 5))
    return frame.assign(y=truth.sample(frame, rng=rng).astype(float)), on


def same_slopes(fit, theirs):
    assert_allclose(fit.params["coef"], np.squeeze(theirs), atol=2e-3)


@case("Linear regression, 5 columns", "statsmodels or scikit-learn")
def linear(n):
    frame, on = regression_rows(ef.Normal(sd=1), n)
    peers = (
        lambda: sm.OLS(frame["y"], sm.add_constant(frame[on])).fit().params[1:],
        lambda: LinearRegression().fit(frame[on], frame["y"]).coef_,
    )
    return lambda: ef.Regression(ef.Normal(), "y", on).fit(frame), peers, same_slopes


@case("Logistic regression, 5 columns", "statsmodels or scikit-learn")
def logistic(n):
    frame, on = regression_rows(ef.Bernoulli(), n)
    peers = (
        lambda: sm.Logit(frame["y"], sm.add_constant(frame[on])).fit(disp=False).params[1:],
        lambda: LogisticRegression(C=np.inf).fit(frame[on], frame["y"]).coef_,
    )
    return lambda: ef.Regression(ef.Bernoulli(), "y", on).fit(frame), peers, same_slopes


@case("Poisson regression, a formula with a factor", "statsmodels")
def poisson_formula(n):
    frame, _ = regression_rows(ef.Poisson(), n)
    frame["arm"] = pd.Series(["a", "b", "c", "d"]).take(np.arange(n) % 4).array
    formula = "y ~ x0 + x1 + arm"
    return (
        lambda: ef.Regression(ef.Poisson(), formula).fit(frame),
        lambda: smf.poisson(formula, frame).fit(disp=False),
        lambda fit, theirs: no_worse(fit.loglik, theirs.llf),
    )


@case("Softmax regression, 3 classes, 5 columns", "scikit-learn")
def softmax(n):
    frame, on = regression_rows(ef.Normal(sd=1), n)
    frame["y"] = np.digitize(frame["y"], [-0.3, 0.7])

    def check(fit, theirs):
        chances = theirs.predict_log_proba(frame[on])[np.arange(n), frame["y"]]
        no_worse(fit.loglik, chances.sum())

    return (
        lambda: ef.Regression(ef.Categorical(), "y", on).fit(frame),
        lambda: LogisticRegression(C=np.inf).fit(frame[on], frame["y"]),
        check,
    )


@case("Gaussian mixture, 2 columns, k = 3", "scikit-learn")
def mixture(n):
    rng = random()
    x = rng.normal(size=(n, 2)) + np.array([[0, 0], [4, 0], [2, 4]])[rng.integers(0, 3, n)]
    return (
        lambda: ef.Mixture(ef.MultivariateNormal(), 3).fit(x, rng=0),
        lambda: GaussianMixture(3, random_state=0).fit(x),
        lambda fit, theirs: no_worse(fit.loglik, n * theirs.score(x)),
    )


@case("Gaussian HMM, k = 2", "hmmlearn, scaling")
def hmm(n):
    chain = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]]}
    x = ef.HMM([ef.Normal(mean=0, sd=1), ef.Normal(mean=3, sd=1)], **chain).sample(n, rng=0)
    return (
        lambda: ef.HMM(ef.Normal(), 2).fit(x, rng=0),
        lambda: GaussianHMM(2, implementation="scaling", random_state=0).fit(x[:, None]),
        lambda fit, theirs: no_worse(fit.loglik, theirs.score(x[:, None])),
    )


def network_rows(n):
    truth = ef.read_bif(shared() / "bif" / "sachs.bif")
    frame = truth.sample(n, rng=0)
    for name in frame:  # PyBNesian takes no other kind of text
        frame[name] = frame[name].cat.set_categories(frame[name].cat.categories.astype(object))
    return truth, frame


@case("BayesNet tables, 11 nodes", "pgmpy")
def network(n):
    truth, frame = network_rows(n)

    def check(fit, theirs):
        assert_allclose(np.sort(fit.model.table("PKC")), np.sort(theirs.get_cpds("PKC").values))

    return (
        lambda: ef.BayesNet(truth.edges).fit(frame),
        lambda: DiscreteBayesianNetwork(truth.edges).fit(frame),
        check,
    )


@case("Learning a graph of 11 nodes", "PyBNesian")
def structure(n):
    _, frame = network_rows(n)

    def check(fit, theirs):
        no_worse(-fit.bic, -ef.BayesNet(theirs.arcs(), list(frame)).fit(frame).bic)

    return (
        lambda: ef.BayesNet.learn(frame),
        lambda: pybnesian.hc(frame, pybnesian.DiscreteBNType(), score="bic", operators=["arcs"]),
        check,
    )


@case("Ising, 8 spins", "scikit-learn for each node")
def ising(n):
    rng = random()
    x = np.where(rng.normal(size=(n, 8)) + 0.5 * rng.normal(size=(n, 1)) > 0, 1, -1)

    def peer():
        slopes = np.zeros((8, 8))
        for j, others in enumerate(~np.eye(8, dtype=bool)):
            slopes[j, others] = LogisticRegression(C=np.inf).fit(x[:, others], x[:, j]).coef_[0]
        return (slopes + slopes.T)[np.triu_indices(8, 1)] / 4

    def check(fit, theirs):
        assert_allclose(fit.model.coupling, theirs, atol=0.5 / n**0.5)

    return lambda: ef.Ising(8).fit(x), peer, check


@pytest.mark.parametrize(("title", "peer"), CASES, ids=[b.__name__ for b in CASES.values()])
def test_sizes(title, peer):
    cells = {}
    for heading, n in SIZES.items():
        ours, peers, check = CASES[title, peer](n)
        our_time, fit = best(ours)
        with warnings.catch_warnings(action="ignore"):
            timed = map(best, peers if isinstance(peers, tuple) else [peers])
            their_time, theirs = min(timed, key=lambda result: result[0])
        check(fit, theirs)
        cells[heading] = f"{times(their_time / our_time)} ({shown(our_time)})"
    record("sizes", Model=title, Peer=peer, **cells)
