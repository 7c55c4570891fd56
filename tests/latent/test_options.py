"""`labels=`, `pseudocount=` and `min_sd=`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.datasets import load_iris
from sklearn.naive_bayes import BernoulliNB, MultinomialNB

import expfam as ef

TWO = ef.Mixture([ef.Normal(mean=2, sd=1), ef.Normal(mean=0, sd=1.5)], weights=[0.3, 0.7])


def test_some_labels_give_the_maximum_of_the_joint_likelihood(rng):
    x, states = TWO.sample(400, rng=rng, return_states=True)
    labels = np.where(rng.random(400) < 0.2, states, np.nan)

    def loss(v):
        joint = stats.norm.logpdf(x, v[1:3, None], v[3:, None]) + np.log([[v[0]], [1 - v[0]]])
        return -special.logsumexp(np.where(labels == [[1], [0]], -np.inf, joint), axis=0).sum()

    best = optimize.minimize(loss, [0.3, 2, 0, 1, 1.5], bounds=[(0.01, 0.99)] + [(-1, 3)] * 4)
    fit = TWO.unset().fit(x, labels=labels, rng=0)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-5)
    assert_allclose([fit.params["0.mean"], fit.params["1.mean"]], best.x[1:3], atol=1e-3)
    hessian = optimize.approx_fprime(best.x, lambda v: optimize.approx_fprime(v, loss, 1e-5), 1e-5)
    for errors in (fit.stderr, fit.with_stderr(x, labels=labels).stderr):
        assert errors["0.mean"] == pytest.approx(np.linalg.inv(hessian)[1, 1] ** 0.5, rel=0.02)


def test_every_row_labelled_by_a_column_of_text():
    iris = load_iris(as_frame=True)
    frame = iris.data.assign(species=iris.target_names[2 - iris.target])
    fit = ef.Mixture(ef.MultivariateNormal(), 3).fit(frame, labels="species", rng=0)
    means = frame.groupby("species").mean()
    assert_allclose([part.mean for part in fit.model.components], means)
    assert "'setosa', 'versicolor' and 'virginica'" in fit.summary()
    shuffled = frame.species.sample(frac=1, random_state=0)
    again = ef.Mixture(ef.MultivariateNormal(), 3).fit(iris.data, labels=shuffled, rng=0)
    assert again.loglik == pytest.approx(fit.loglik)


@pytest.mark.parametrize("family", [ef.Normal(), ef.Gamma()], ids=repr)
@pytest.mark.parametrize("kind", [ef.Mixture, ef.HMM])
def test_a_few_labels_among_many_rows_name_the_states(kind, family, rng):
    states = np.repeat(rng.integers(0, 3, 4000), 10)
    x, labels = rng.normal(np.array([30, 10, 20])[states]), np.full(40_000, -1)
    for state in range(3):
        labels[np.flatnonzero(states == state)[-2:]] = state
    model = kind(family, 3).fit(x, labels=labels, rng=0).model
    assert_allclose([part.mean for part in model.components], [30, 10, 20], atol=0.1)


def test_labels_with_groups(rng):
    x, states = TWO.sample(200, rng=rng, return_states=True)
    frame = pd.DataFrame({"x": x, "state": states, "site": np.arange(200) % 2})
    fit = TWO.unset().fit(frame, by="site", labels="state", rng=0)
    assert_allclose(fit.params["0.mean"], frame[frame.state == 0].groupby("site").x.mean())


def test_labels_of_text_mean_the_same_in_every_group():
    low, high = np.arange(10.0), 100 + np.arange(10.0)
    labels, groups = ["a"] * 10 + ["b"] * 20 + [None] * 5 + [-1] * 5, np.arange(40) // 20
    fit = TWO.unset().fit(np.r_[low, high, high, low], labels=labels, by=groups, rng=0)
    assert_allclose(fit.params["0.mean"], [4.5, 4.5])
    assert "'a' and 'b'" in fit.notes[-1]


def test_bad_labels():
    x, mixture = [1.0, 2, 8, 9], ef.Mixture(ef.Normal(), 2)
    for data, labels, message in [
        (x, [0, 1], "each of the 4 rows"),
        (x, [0, 1, 2, 0], "from 0 to 1"),
        (x, [0, 0.5, 1, 1], "0.5"),
        (x, list("abca"), "3 different values"),
        (x, "state", "only where the data are a frame"),
        ({"x": x}, "state", "no column 'state'"),
        (ef.stream(lambda: iter([np.array(x)])), [0, 0, 1, 1], "in memory"),
    ]:
        with pytest.raises(ef.DataError, match=message):
            mixture.fit(data, labels=labels)


def test_a_pseudocount_with_every_label_is_naive_bayes(rng):
    labels = rng.integers(0, 2, 30)
    counts = rng.multinomial(6, rng.dirichlet(np.full(12, 0.3), 2)[labels])
    for family, x, peer in [
        (ef.Multinomial(), counts, MultinomialNB),
        (ef.Independent([ef.Bernoulli()] * 12), counts > 0, BernoulliNB),
    ]:
        fit = ef.Mixture(family, 2).fit(x, labels=labels, pseudocount=0.5, rng=0)
        chances = np.exp(peer(alpha=0.5).fit(x, labels).feature_log_prob_)
        scale = 6 if peer is MultinomialNB else 1
        assert_allclose([part.mean / scale for part in fit.model.components], chances)
        assert_allclose(fit.model.weights, (np.bincount(labels) + 0.5) / 31)


def test_new_text_is_possible_with_a_pseudocount():
    letters, text = list("abcdefghijklmnopqrstuvwxyz "), list("the cat sat on the mat " * 9)
    chain = ef.HMM(ef.Categorical(states=letters), 3)
    plain, smoothed = (chain.fit(text, pseudocount=count, rng=0) for count in (0, 0.1))
    new = list("a quick fox")
    assert plain.model.logpdf(new).sum() == -np.inf < smoothed.model.logpdf(new).sum()
    assert smoothed.loglik == pytest.approx(smoothed.model.logpdf(text).sum())
    with pytest.raises(ValueError, match="penalty"):
        smoothed.profile_confint(data=text)


def test_a_pseudocount_leaves_structural_zeros(rng):
    x, allowed = np.append(rng.poisson(1, 30), rng.poisson(9, 30)), np.triu(np.ones((2, 2), bool))
    for family in (ef.Poisson(), ef.Binomial(trials=30)):
        fit = ef.HMM(family, 2, allowed=allowed).fit(x, pseudocount=1, rng=0)
        assert fit.model.transition[1, 0] == 0 < fit.model.initial.min()


@pytest.mark.parametrize("other", [ef.Normal(), ef.Gamma()], ids=repr)
def test_min_sd_gives_the_maximum_within_it(other, rng):
    x = np.append(rng.normal(5, 0.1, 200), rng.normal(9, 1, 200))
    start = ef.Mixture([ef.Normal(mean=5, sd=1), other.fit(x[200:]).model], weights=[0.5, 0.5])
    fit = start.unset().fit(x, min_sd=0.5, start=start)
    held = ef.Mixture([ef.Normal(sd=0.5), other]).fit(x, start=start)
    assert fit.params["0.sd"] == 0.5 and fit.loglik == pytest.approx(held.loglik, abs=1e-4)
    assert fit.status == "boundary" and not fit.collapsed and fit.stderr["0.sd"] is None


def test_min_sd_by_column_holds_in_every_direction(rng):
    line = rng.normal(size=200) + 20 * (np.arange(200) < 80)
    frame = pd.DataFrame({"a": line, "b": 100 * line})
    for min_sd in ([0.3, 5], {"b": 5, "a": 0.3}):
        fit = ef.Mixture(ef.MultivariateNormal(), 2).fit(frame, min_sd=min_sd, rng=0)
        for part in fit.model.components:
            scaled = part.cov / np.outer([0.3, 5], [0.3, 5])
            assert np.linalg.eigvalsh(scaled)[0] == pytest.approx(1)


def test_a_min_sd_of_zero_lifts_the_floor_of_rounding():
    x, mixture = [0] * 19 + [1] + [10, 11, 12, 13] * 5, ef.Mixture(ef.Normal(), 2)
    rounded, exact = mixture.fit(x, rng=0), mixture.fit(x, min_sd=0, rng=0)
    assert rounded.collapsed and rounded.params["0.sd"] == pytest.approx((2 * np.pi) ** -0.5)
    assert not exact.collapsed and exact.params["0.sd"] == pytest.approx(np.std(x[:20]))


def test_bad_options():
    x = [1.0, 2, 8, 9]
    for family, options, message in [
        (ef.Normal(), {"min_sd": -1}, "min_sd must be"),
        (ef.Normal(), {"min_sd": [1, 2]}, r"a finite number from 0, not \[1, 2\]"),
        (ef.Normal(), {"min_sd": {"x": 1}}, "not a column"),
        (ef.Gamma(), {"min_sd": 1}, "applies to Normal"),
        (ef.Poisson(), {"pseudocount": np.nan}, "pseudocount must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            ef.Mixture(family, 2).fit(x, **options)
