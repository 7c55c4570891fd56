"""An HMM's pseudo-residuals and forecasts, against enumeration and simulation."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import expfam as ef

STICKY = np.array([[0.7, 0.2, 0.1], [0.3, 0.6, 0.1], [0.0, 0.4, 0.6]])
CHAIN = {"initial": [0.5, 0.1, 0.4], "transition": STICKY}
RATES = np.array([1.0, 4.0, 9.0])
COUNTS = ef.HMM([ef.Poisson(rate=rate) for rate in RATES], **CHAIN)


def state_given(model, scores, step, rows):
    """The states' probabilities at a step given some rows, by a sum over every path."""
    paths = np.array(list(product(range(3), repeat=max([step, *rows]) + 1)))
    with np.errstate(divide="ignore"):
        logs = np.log(model.initial)[paths[:, 0]]
        logs += np.log(model.transition)[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    logs += sum(np.nan_to_num(scores[row])[paths[:, row]] for row in rows)
    return np.bincount(paths[:, step], special.softmax(logs), 3)


def states_given(model, scores, given):
    steps = range(len(scores))
    others = [[s for s in steps if s < t or (s > t and given == "others")] for t in steps]
    return np.array([state_given(model, scores, t, others[t]) for t in steps])


@pytest.mark.parametrize("given", ["earlier", "others"])
def test_tails_of_counts(given):
    x = np.array([0, 7, np.nan, 3, 70, 1])[:, None]
    weights = states_given(COUNTS, stats.poisson.logpmf(x, RATES), given)
    for name, left in product(["cdf", "sf"], [False, True]):
        expected = (weights * getattr(stats.poisson, name)(x - left, RATES)).sum(axis=1)
        twice = getattr(COUNTS, name)(np.r_[x, x], given=given, left=left, lengths=[6, 0, 6])
        assert_allclose(twice, np.tile(expected, 2), rtol=1e-10)


@pytest.mark.parametrize("x", [[0, 1, 200, 0, 100], [0, 100, 200, 200, 0.5, 0, 0]])
def test_rows_that_rule_out_each_others_states(x):
    means, x = np.array([0, 100, 200]), np.array(x)
    onward = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]
    emissions = [ef.Normal(mean=mean, sd=1) for mean in means]
    model = ef.HMM(emissions, initial=[1, 0, 0], transition=onward)
    weights = states_given(model, stats.norm.logpdf(x[:, None], means), "others")
    expected = (weights * stats.norm.cdf(x[:, None], means)).sum(axis=1)
    assert_allclose(model.cdf(x, given="others"), expected, atol=1e-9)


def test_both_ends_for_labels_and_for_a_point_mass():
    probs = np.array([[0.7, 0.2, 0.1], [0.2, 0.5, 0.3], [0.1, 0.1, 0.8]])
    grades = ef.HMM([ef.Categorical(probs=row, states=list("cba")) for row in probs], **CHAIN)
    codes = [1, 0, 2, 2]
    weights = states_given(grades, np.log(probs.T[codes]), "earlier")
    below = (weights * (probs.cumsum(axis=1) - probs).T[codes]).sum(axis=1)
    assert_allclose(grades.cdf(list("bcaa"), left=True), below, atol=1e-15)
    assert_allclose(grades.sf(list("bcaa"), left=True), 1 - below)
    emissions = [ef.PointMass(value=0), ef.Normal(mean=0, sd=1), ef.Exponential(scale=2)]
    rain = ef.HMM(emissions, **CHAIN)
    assert_allclose([rain.cdf([0], left=True), rain.cdf([0])], [[0.05], [0.55]])


def test_residuals_are_uniform_and_independent(rng):
    levels = ef.HMM([ef.Normal(mean=mean, sd=1) for mean in RATES], **CHAIN)
    x, counts = levels.sample(20_000, rng=rng), COUNTS.sample(20_000, rng=rng)
    for given in ("earlier", "others"):
        ends = (COUNTS.cdf(counts, given=given, left=left) for left in (True, False))
        for u in (levels.cdf(x, given=given), rng.uniform(*ends)):
            assert stats.kstest(u[::5], "uniform").pvalue > 0.01
            assert given == "others" or abs(np.corrcoef(u[1:], u[:-1])[0, 1]) < 0.025


def test_a_forecast_matches_enumeration():
    x = np.array([0, 7, 3])
    scores = stats.poisson.logpmf(x[:, None], RATES)
    weights = np.array([state_given(COUNTS, scores, step, [0, 1, 2]) for step in range(3, 8)])
    ahead = COUNTS.forecast(x, 5)
    assert isinstance(ahead, ef.Mixture)
    assert_allclose(ahead.weights, weights)
    assert_allclose(ahead.mean, weights @ RATES)
    values = np.arange(40)[:, None]
    masses = stats.poisson.pmf(values, RATES) @ weights.T
    assert_allclose(ahead.logpdf(values), np.log(masses))
    assert_allclose(ahead.cdf(values), masses.cumsum(axis=0))
    assert_array_equal(ahead.ppf(0.9), (masses.cumsum(axis=0) < 0.9).sum(axis=0))
    assert_allclose(ahead.sample(20_000, rng=0).mean(axis=0), weights @ RATES, atol=0.1)
    assert_allclose(COUNTS.forecast(x, 100_000).weights[-1], COUNTS.stationary, rtol=1e-13)


def test_a_forecast_for_each_sequence():
    ahead = COUNTS.forecast([0, 7, 3, 12], 2, lengths=[3, 0, 1])
    each = [COUNTS.forecast(x, 2).weights for x in ([0, 7, 3], [], [12])]
    assert_allclose(ahead.weights, each)
    assert_allclose(each[1], [COUNTS.initial, COUNTS.initial @ STICKY])
    frame = pd.DataFrame({"x": [0, 7, 3, 12], "id": list("bbba")})
    assert_allclose(COUNTS.forecast(frame, 2, lengths="id").mean, ahead.mean[::2])


@pytest.mark.parametrize(
    "emission",
    [
        lambda j: ef.MultivariateNormal(mean=[j, -j], cov=[[1, 0.5], [0.5, 1]]),
        lambda j: ef.Independent({"a": ef.Poisson(rate=1 + j), "b": ef.Normal(mean=j, sd=1)}),
        lambda j: ef.Categorical(probs={"no": 0.2 + j / 4, "yes": 0.8 - j / 4}),
        lambda j: ef.Gamma(shape=j, scale=1) if j else ef.PointMass(value=0),
    ],
)
def test_a_forecast_scores_a_row_as_the_chain_does(emission):
    model = ef.HMM([emission(j) for j in range(3)], **CHAIN)
    rows = model.sample(6, rng=0)
    rows = pd.DataFrame(rows) if isinstance(rows, dict) else rows
    ahead = model.forecast(rows[:5], 4).logpdf(rows[5:])
    assert ahead.shape == (4,) and ahead[0] == pytest.approx(model.logpdf(rows)[-1])


def test_a_forecast_of_vectors_has_moments_and_draws():
    columns = [{"a": ef.Poisson(rate=rate), "b": ef.Normal(mean=-rate, sd=1)} for rate in RATES]
    ahead = ef.HMM(list(map(ef.Independent, columns)), **CHAIN).forecast({"a": [9], "b": [-9]}, 2)
    assert_allclose(ahead.mean, np.outer(ahead.weights @ RATES, [1, -1]))
    assert_allclose(ahead.sample(20_000, rng=0)["b"].mean(axis=0), ahead.mean[:, 1], atol=0.1)


def test_refusals():
    with pytest.raises(ValueError, match="given must be one of"):
        COUNTS.cdf([1], given="all")
    with pytest.raises(TypeError, match="single values on a line"):
        ef.HMM([ef.MultivariateNormal(mean=[0, 0], cov=np.eye(2))] * 3, **CHAIN).cdf([[1, 2]])
    with pytest.raises(ValueError, match="steps must be at least 1"):
        COUNTS.forecast([1], 0)
    with pytest.raises(ef.TooLargeError, match="A forecast of"):
        COUNTS.forecast([1], 10**12)
    with pytest.raises(ef.DataError, match="index 1 is impossible"):
        COUNTS.forecast([1, -1])
