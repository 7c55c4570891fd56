"""The standard errors of mixtures and HMMs, against numerical Hessians of `logpdf`."""

import copy
import pickle
from itertools import combinations_with_replacement

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import expfam as ef
from expfam.core.chart import Chart
from expfam.fitting.expected import EMFit


class Logistic(ef.Family):
    location, scale = ef.Real(), ef.Positive()
    support = ef.Interval(-np.inf, np.inf)

    def log_density(self, x):
        z = (x - self.location) / self.scale
        return -z - 2 * np.logaddexp(0, -z) - np.log(self.scale)


@np.errstate(divide="ignore")
def numerical_cov(fit, data, weights=1, **options):
    """From second differences of the summed `logpdf`."""
    chart = Chart(fit.model, fit.free, fit.statistics)
    steps, hessian = 1e-3 * np.eye(chart.size), np.empty((chart.size, chart.size))

    def total(theta):
        return np.sum(chart.model_at(theta).logpdf(data, **options) * weights)

    middle = total(np.zeros(chart.size))
    for i, j in combinations_with_replacement(range(len(steps)), 2):
        both = steps[i] + steps[j]
        hessian[i, j] = hessian[j, i] = total(both) + total(-both) - 2 * middle
    own = np.diag(hessian) / 4
    hessian = (hessian - own - own[:, None]) / 2
    slopes = (chart.entries(steps) - chart.entries(-steps)) / 2
    return slopes.T @ np.linalg.solve(-hessian, slopes)


def assert_errors_match(fit, data, tolerance=2e-3, **options):
    assert fit.notes == ()
    expected = numerical_cov(fit, data, **options)
    errors = np.sqrt(np.diag(expected))
    scales = np.where(errors > 1e-12, errors, 1)
    difference = (fit.statistics.covariance - expected) / scales / scales[:, None]
    assert np.abs(difference).max() < tolerance
    found = np.hstack([np.ravel(error) for error in fit.flat_stderr.values()])
    assert_allclose(found[found > 0], errors[errors > 1e-12], rtol=tolerance)


def with_gaps(x, share=0.15):
    return np.where(np.random.default_rng(1).random(np.shape(x)) < share, np.nan, x)


def mixed(*components, **options):
    return ef.Mixture(list(components), weights=[0.4, 0.6], **options)


def chained(*components, **options):
    options = {"initial": [0.4, 0.6], "transition": [[0.8, 0.2], [0.3, 0.7]]} | options
    return ef.HMM(list(components), **options)


def normals(**options):
    cov = np.array([[1, 0.5], [0.5, 2]])
    first = ef.MultivariateNormal(mean=[0, 1e3], cov=cov)
    return mixed(first, ef.MultivariateNormal(mean=[3, 1e3 - 2], cov=cov * 0.7), **options)


def line(intercept, slope):
    model = ef.Regression(ef.Normal(sd=1), "y", ["year"])
    return model.with_values({"intercept": intercept - 2000 * slope, "coef": np.array([slope])})


def proportional(mu):
    return ef.Normal(mean=mu, sd=mu / 4)


def survey(mean, p, probs, rate):
    parts = [ef.Normal(mean=mean, sd=1), ef.Bernoulli(p=p), ef.Categorical(probs=probs)]
    return ef.Independent([*parts, ef.Poisson(rate=rate)])


def inflated(share, shape):
    parts = [ef.PointMass(value=0), ef.Gamma(shape=shape, scale=1)]
    return ef.Independent([ef.Mixture(parts, weights=[share, 1 - share]), ef.Poisson(rate=shape)])


MIXTURES = {
    "normal": mixed(ef.Normal(mean=0, sd=1), ef.Normal(mean=3, sd=0.7)),
    "tied normal": mixed(ef.Normal(mean=0, sd=1), ef.Normal(mean=3, sd=1), covariance="tied"),
    "poisson": mixed(ef.Poisson(rate=2), ef.Poisson(rate=7)),
    "binomial": mixed(ef.Binomial(trials=8, p=0.2), ef.Binomial(trials=8, p=0.6)),
    "different": mixed(ef.Gamma(shape=2, scale=1), ef.LogNormal(meanlog=2, sdlog=0.3)),
    "own": mixed(Logistic(location=0, scale=1e4), Logistic(location=6e4, scale=1e4)),
    "columns": mixed(survey(0, 0.2, [0.6, 0.3, 0.1], 2), survey(2, 0.7, [0.2, 0.3, 0.5], 5)),
    **{form: normals(covariance=form) for form in ("full", "diag", "tied", "spherical")},
}


@pytest.mark.parametrize("name", MIXTURES)
def test_mixtures_with_gaps_and_weights(name):
    truth = MIXTURES[name]
    x, weights = with_gaps(truth.sample(300, rng=0)), np.random.default_rng(2).integers(0, 3, 300)
    fit = truth.unset().fit(x, start=truth, sample_weight=weights)
    assert_errors_match(fit, x, weights=weights)


def test_multinomials():
    truth = mixed(*(ef.Multinomial(trials=6, probs=p) for p in ([0.6, 0.3, 0.1], [0.2, 0.3, 0.5])))
    x = truth.sample(300, rng=0)
    assert_errors_match(truth.unset().fit(x, start=truth), x)


def test_a_point_mass_beside_densities_and_fixed_parameters():
    parts = [ef.PointMass(value=0), ef.Normal(mean=0.5, sd=1), ef.Gamma(shape=9, scale=0.5)]
    truth = ef.Mixture(parts, weights=[0.2, 0.3, 0.5])
    x = truth.sample(300, rng=0)
    fit = truth.unset("weights", "1.mean", "2.shape").fit(x, start=truth)
    assert_errors_match(fit, x)
    assert fit.stderr["1.sd"] is None


def test_a_fixed_mean_or_covariance():
    truth = normals()
    x = with_gaps(truth.sample(300, rng=0))
    assert_errors_match(truth.unset("0.mean", "1.cov").fit(x, start=truth), x)


def test_curved_components():
    truth = mixed(*(ef.Curved(proportional, {"mu": 1}, mu=mu) for mu in (2, 4)))
    x = truth.sample(200, rng=0)
    assert_errors_match(truth.unset().fit(x, start=truth), x)


def test_columns_that_are_mixtures():
    truth = mixed(inflated(0.5, 2), inflated(0.2, 6))
    x = truth.sample(300, rng=0)
    free = [name for name in truth.domains if not name.endswith(("value", "scale"))]
    assert_errors_match(truth.unset(*free).fit(x, start=truth), x)


def test_regressions_on_years_lose_no_digits():
    rng = np.random.default_rng(0)
    t = rng.uniform(-2, 2, 300)
    y = np.where(rng.random(300) < 0.4, t, 2 - t) + rng.normal(size=300)
    truth = mixed(line(0, 1), line(2, -1))
    far = truth.unset().fit({"year": t + 2000, "y": y}, start=truth)
    start = far.model.with_values({"0.intercept": 0.0, "1.intercept": 2.0})
    near = truth.unset().fit({"year": t, "y": y}, start=start)
    assert_errors_match(near, {"year": t, "y": y})
    for name in ("weights", "0.coef", "1.coef", "1.sd"):
        assert_allclose(far.stderr[name], near.stderr[name], rtol=1e-3)


def test_a_graph_constrains_the_errors():
    """Far apart, each component has the errors of its own rows."""
    family = ef.MultivariateNormal(graph=[(0, 1), (1, 2)])
    x = np.random.default_rng(0).normal(size=(400, 3)).cumsum(axis=1)
    x[200:] += 100
    fit, alone = ef.Mixture(family, 2).fit(x, rng=0, solver=ef.EM(restarts=1)), family.fit(x[:200])
    assert_allclose(fit.stderr["0.cov"], alone.stderr["cov"], rtol=1e-5)
    assert_allclose(fit.stderr["0.mean"], alone.stderr["mean"], rtol=1e-5)


def test_a_kink_has_the_error_of_its_scores():
    class Laplace(ef.Family):
        location = ef.Real()
        support = ef.Interval(-np.inf, np.inf)

        def log_density(self, x):
            return -np.abs(x - self.location) - np.log(2)

    x = np.r_[np.random.default_rng(0).laplace(size=401), np.full(100, 1e3)]
    model = ef.Mixture([Laplace(location=np.median(x[:401])), ef.Normal(mean=1e3, sd=1)])
    model = model.with_values({"weights": np.array([401, 100]) / 501})
    summary = model.summarise_all(model.open_rows(x))
    fit = EMFit(model, summary, ("0.location",), "em", 0, has_stderr=False).with_stderr(x)
    assert fit.stderr["0.location"] == pytest.approx(401**-0.5, rel=0.01)


# Chains

CHAINS = {
    "poisson": chained(ef.Poisson(rate=2), ef.Poisson(rate=6)),
    "nearly certain": chained(ef.Normal(mean=0, sd=1), ef.Normal(mean=9, sd=1)),
    "tied": chained(*normals().components, covariance="tied"),
    "stationary": chained(ef.Poisson(rate=2), ef.Poisson(rate=6), initial="stationary"),
    "gamma": chained(ef.Gamma(shape=2, scale=1), ef.Gamma(shape=9, scale=1)),
}


@pytest.mark.parametrize("name", CHAINS)
def test_chains_with_gaps_and_weights(name):
    truth, lengths = CHAINS[name], [1, 2, 97, *[10] * 20]
    x, weights = with_gaps(truth.sample(lengths=lengths, rng=0)), np.arange(23) % 3 * 1.5
    fit = truth.unset().fit(x, lengths=lengths, sample_weight=weights, start=truth)
    assert_errors_match(fit, x, weights=np.repeat(weights, lengths), lengths=lengths)


def test_a_sequence_of_several_pieces_with_zeros():
    transition = [[0.9, 0.1, 0], [0, 0.8, 0.2], [0.3, 0, 0.7]]
    rates = [ef.Poisson(rate=rate) for rate in (1, 4, 9)]
    truth = ef.HMM(rates, initial=[1, 0, 0], transition=transition)
    x = truth.sample(17_000, rng=0)
    fit = truth.unset().fit(x, start=truth).with_stderr(x)
    assert_errors_match(fit, x)
    assert fit.stderr["initial"] is None
    assert_array_equal(np.isnan(fit.stderr["transition"]), np.equal(transition, 0))


def test_allowed_transitions_with_a_stationary_start():
    transition = np.array([[0.8, 0.2, 0], [0, 0.7, 0.3], [0.3, 0.2, 0.5]])
    rates, lengths = [ef.Poisson(rate=rate) for rate in (1, 6, 15)], [5] * 60
    truth = ef.HMM(rates, initial="stationary", transition=transition, allowed=transition > 0)
    x = truth.sample(lengths=lengths, rng=0)
    assert_errors_match(truth.unset().fit(x, lengths=lengths, start=truth), x, lengths=lengths)


def test_odds_too_long_for_floats():
    """The outlier rules the first state out, until the rows after it rule it in again."""
    states = [ef.Normal(mean=0, sd=1), ef.Normal(mean=10, sd=1)]
    truth = ef.HMM(states, initial=[1, 0], transition=[[0.99, 0.01], [0, 1]])
    x = np.random.default_rng(0).normal(size=200) + 10 * (np.arange(200) >= 150)
    x[20], x[150] = 120, 5.5
    assert_errors_match(truth.unset("transition", "0.mean", "1.mean").fit(x, start=truth), x)


# The pass


@pytest.mark.parametrize("truth", [MIXTURES["normal"], CHAINS["poisson"]], ids=["mixture", "hmm"])
def test_one_pass_with_the_same_bits_on_any_threads(truth):
    n = 140_000
    options = {"lengths": [n // 4] * 4} if isinstance(truth, ef.HMM) else {}
    x = truth.sample(n, rng=0)
    fit = truth.unset().fit(x, start=truth, **options)
    assert fit.cov is None and str(fit).endswith("fit.with_stderr(data).")
    one, three = (fit.with_stderr(x, workers=workers, **options) for workers in (1, 3))
    assert_array_equal(one.cov, three.cov)
    assert "with_stderr" not in str(one) and fit.cov is None
    with pytest.raises(ef.DataError, match="not the data that were fitted"):
        fit.with_stderr(x - 1, **options)


def test_a_stream_that_can_be_read_once_and_dask():
    truth = MIXTURES["full"]
    x = truth.sample(300, rng=0)
    fit = truth.unset().fit(x, start=truth)
    assert_allclose(
        fit.with_stderr(ef.stream(iter(np.split(x, 3)))).cov, fit.cov, rtol=1e-6, atol=1e-12
    )
    array = pytest.importorskip("dask.array").from_array(x, chunks=(100, 2))
    assert_allclose(fit.with_stderr(array).cov, fit.cov, rtol=1e-6, atol=1e-12)


def test_intervals_cover():
    truth = mixed(ef.Poisson(rate=2), ef.Poisson(rate=7))
    values, hits = truth.parameter_values(), []
    for x in truth.sample(100 * 300, rng=0).reshape(100, -1):
        intervals = truth.unset().fit(x, start=truth, solver=ef.EM(tol=1e-8)).confint(0.8)
        hits += [
            np.all((low < values[n]) & (values[n] < high)) for n, (low, high) in intervals.items()
        ]
    assert 0.72 < np.mean(hits) < 0.88


# The rows that a small fit keeps


def small_fit():
    x = MIXTURES["normal"].sample(2000, rng=0)
    return MIXTURES["normal"].unset().fit(x, start=MIXTURES["normal"]), x


def test_later_changes_to_the_data_do_not_matter():
    (fit, x), expected = small_fit(), small_fit()[0].cov
    x[:] = 0
    assert fit.kept_rows is not None and np.isfinite(fit.bic) and fit.kept_rows is not None
    assert_array_equal(fit.cov, expected)
    assert fit.kept_rows is None


@pytest.mark.parametrize("way", ["pickle", "copy", "deepcopy", "save"])
def test_copies_have_the_errors_and_no_rows(way, tmp_path):
    fit, x = small_fit()
    if way == "save":
        ef.save(fit, tmp_path / "fit.json")
        twin = ef.load(tmp_path / "fit.json")
    elif way == "pickle":
        twin = pickle.loads(written := pickle.dumps(fit))
        assert len(written) < x.nbytes / 2
    else:
        twin = getattr(copy, way)(fit)
    assert twin.kept_rows is None and twin.cov is not None
    assert_array_equal(twin.cov, small_fit()[0].cov)


# Estimates that have no errors


def test_a_collapsed_fit_has_none():
    x = np.r_[np.zeros(30), np.random.default_rng(0).normal(5, 1, 50)]
    start = mixed(ef.Normal(mean=0, sd=0.1), ef.Normal(mean=5, sd=1))
    fit = start.unset().fit(x, start=start)
    assert fit.collapsed and fit.cov is None and fit.with_stderr(x).cov is None
    assert "with_stderr" not in str(fit)


def test_a_variance_below_the_floats_is_not_taken_for_zero():
    x = normals().sample(300, rng=0)
    model = ef.Mixture(ef.MultivariateNormal(), 2)
    usual, tiny = (model.fit(x * unit, rng=0, solver=ef.EM(restarts=1)) for unit in (1, 1e-100))
    assert_allclose(tiny.stderr["0.mean"], usual.stderr["0.mean"] * 1e-100, rtol=1e-3)
    assert tiny.stderr["0.cov"] is None


def held_at(truth, x, name):
    """The fit in which one parameter was free, but could not leave its true value."""
    held = truth.unset(*(other for other in truth.domains if other != name)).fit(x, start=truth)
    return held, EMFit(held.model, held.statistics, tuple(truth.domains), "em", 0).with_stderr(x)


def test_a_spread_on_a_floor_has_none_and_is_held_for_the_others():
    x = mixed(ef.Normal(mean=0, sd=0.5), ef.Normal(mean=3, sd=1)).sample(300, rng=0)
    held, fit = held_at(MIXTURES["normal"], x, "0.sd")
    assert fit.stderr["0.sd"] is None and fit.notes[0].endswith("no standard error: 0.sd.")
    assert_allclose(fit.cov, held.cov, rtol=1e-9)
    truth = normals()
    x = truth.with_values({"0.cov": np.eye(2) / 4}).sample(300, rng=0)
    fit = held_at(truth, x, "0.cov")[1]
    assert fit.cov is None and "0.cov rests on a floor" in fit.notes[0]


def test_a_probability_on_its_way_to_a_limit_has_none():
    truth = CHAINS["poisson"]
    x = truth.sample(300, rng=0)
    with pytest.warns(ef.ConvergenceWarning):
        early = truth.unset().fit(
            x, start=truth, solver=ef.EM(max_iter=60, accelerate=False, tol=0)
        )
    fit = truth.unset().fit(x, start=truth)
    assert 0 < early.model.initial.min() < 1e-4 and early.stderr["initial"] is None
    assert_allclose(early.cov, fit.cov, rtol=0.02, atol=1e-5)
