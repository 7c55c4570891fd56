"""Properties of every family as a distribution."""

import copy
import pickle

import mpmath
import numpy as np
import pytest
from catalogue import BUILT_IN, MODELS, UNIVARIATE, each, masses, parameters, value_of
from numpy.testing import assert_allclose, assert_array_equal

import expfam as ef


@each(MODELS)
def test_density_integrates_to_one(model):
    assert masses(model)[1].sum() == pytest.approx(1, abs=1e-10)


@each(MODELS)
def test_mean_and_variance_are_those_of_the_density(model):
    points, mass = masses(model)
    mean = mass @ points
    assert_allclose(model.mean, mean, rtol=1e-9)
    assert_allclose(model.var, mass @ (points - mean) ** 2, rtol=1e-8)


@each(BUILT_IN)
def test_logpdf_agrees_with_scipy(model):
    def scipy_logpdf(frozen, x):
        return frozen.logpmf(x) if hasattr(frozen, "logpmf") else frozen.logpdf(x)

    x, frozen = model.sample(200, rng=1), model.to_scipy()
    if isinstance(model, ef.Independent):
        expected = sum(map(scipy_logpdf, frozen, x.T))
    else:
        expected = scipy_logpdf(frozen, x.T if isinstance(model, ef.Dirichlet) else x)
    assert_allclose(model.logpdf(x), expected, rtol=1e-11, atol=1e-12)
    assert_allclose(model.logpdf(x[0]), expected[0], rtol=1e-11, atol=1e-12)


@each([model for model in UNIVARIATE if model in BUILT_IN])
def test_cdf_sf_and_ppf_agree_with_scipy(model):
    x, frozen = model.sample(100, rng=2), model.to_scipy()
    assert_allclose(model.cdf(x), frozen.cdf(x), rtol=1e-9)
    assert_allclose(model.sf(x), frozen.sf(x), rtol=1e-9, atol=1e-15)
    q = np.array([0.001, 0.11, 0.49, 0.77, 0.999])
    assert_allclose(model.ppf(q), frozen.ppf(q), rtol=1e-8)
    assert_allclose(model.cdf([-np.inf, np.inf, np.nan]), [0, 1, np.nan], atol=1e-15)
    assert_allclose(model.sf([-np.inf, np.inf, np.nan]), [1, 0, np.nan], atol=1e-15)
    assert np.isnan(model.ppf(np.nan))
    assert model.ppf(0) <= x.min() and x.max() <= model.ppf(1)
    assert_allclose(model.ppf(model.cdf(x)), x, rtol=1e-8)
    with pytest.raises(ef.DataError, match="from 0 to 1"):
        model.ppf(1.5)


@each(MODELS)
def test_samples_have_the_exact_mean_and_variance(model):
    n = 40_000
    x = model.sample(n, rng=3)
    points, mass = masses(model)
    fourth = mass @ (points - model.mean) ** 4
    assert np.all(np.abs(x.mean(axis=0) - model.mean) < 4.5 * np.sqrt(model.var / n))
    assert np.all(np.abs(x.var(axis=0) - model.var) < 4.5 * np.sqrt((fourth - model.var**2) / n))


@each(UNIVARIATE)
def test_samples_follow_the_cdf(model):
    n = 40_000
    x, cuts = model.sample(n, rng=4), model.ppf([0.02, 0.25, 0.6, 0.97])
    expected = model.cdf(cuts)
    error = np.sqrt(expected * (1 - expected) / n)
    assert np.all(np.abs((x[:, None] <= cuts).mean(axis=0) - expected) <= 4.5 * error)


@each(MODELS)
def test_sampling_is_seeded_and_leaves_global_state_alone(model):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    assert_array_equal(model.sample(5, rng=7), model.sample(5, rng=np.random.default_rng(7)))
    assert len(model.sample(0)) == 0
    assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


@each(MODELS)
def test_missing_rows_score_zero_and_impossible_ones_minus_infinity(model):
    x = model.sample(3, rng=5).astype(float)
    x[0], x[1] = np.nan, np.inf
    assert_allclose(model.logpdf(x), [0, -np.inf, model.logpdf(x[2])])


@each(MODELS)
def test_models_are_immutable_values(model):
    name = next(iter(parameters(model)))
    with pytest.raises(AttributeError):
        setattr(model, name, 1.0)
    for twin in (
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        eval(repr(model), vars(ef)) if model in BUILT_IN else model,
    ):
        assert twin == model and hash(twin) == hash(model)
        value = value_of(twin, name)
        assert not isinstance(value, np.ndarray) or not value.flags.writeable
    assert model != model.unset()
    assert value_of(model.unset(name), name) is None
    with pytest.raises(ValueError, match=r"unset\(\).*start="):
        model.fit(model.sample(10, rng=0))
    with pytest.raises(ValueError, match="needs every parameter"):
        model.unset().logpdf(model.sample(10, rng=0))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ef.Normal(sd=0),
        lambda: ef.Normal(mean=np.nan),
        lambda: ef.Normal(mean="1"),
        lambda: ef.Normal(mean=[0, 1], sd=[1, 2, 3]),
        lambda: ef.Gamma(shape=-1),
        lambda: ef.Bernoulli(p=1.1),
        lambda: ef.Geometric(p=0),
        lambda: ef.LogSeries(p=1),
        lambda: ef.Binomial(trials=2.5),
        lambda: ef.Uniform(low=2, high=1),
        lambda: ef.Categorical(probs=[0.5, 0.6]),
        lambda: ef.Categorical(probs=[0.5, 0.5], states="ab"),
        lambda: ef.Categorical(probs=[0.5, 0.5], states=["a", "b", "c"]),
        lambda: ef.Categorical(states=["a", "a"]),
        lambda: ef.Dirichlet(alpha=2.0),
        lambda: ef.VonMisesFisher(direction=[1, 1]),
        lambda: ef.MultivariateNormal(cov=[[1, 2], [2, 1]]),
        lambda: ef.MultivariateNormal(cov=[[1, 0.5], [0, 1]]),
        lambda: ef.MultivariateNormal(mean=[0, 0, 0], cov=np.eye(2)),
    ],
)
def test_parameters_out_of_range_are_refused(make):
    with pytest.raises(ValueError):
        make()


def test_a_parameter_array_is_copied():
    alpha = np.array([1.0, 2.0])
    model = ef.Dirichlet(alpha=alpha)
    alpha[0] = 5
    assert model.alpha[0] == 1


def test_point_mass():
    model = ef.PointMass(value=2.5)
    assert model.unset() == model
    assert_array_equal(model.logpdf([2.5, 1]), [0, -np.inf])
    assert_array_equal(model.cdf([2, 2.5, 3]), [0, 1, 1])
    assert (model.mean, model.var, model.ppf(0.3)) == (2.5, 0, 2.5)
    assert_array_equal(model.sample(2), [2.5, 2.5])
    assert model.to_scipy().pmf(2.5) == 1
    assert ef.PointMass().fit([2.5, 2.5]).model == model
    with pytest.raises(ef.NoMLEError, match="differ"):
        ef.PointMass().fit([1, 2])


def test_partly_missing_rows_are_scored_by_their_marginals():
    normal = ef.MultivariateNormal(mean=[1, 2, 3], cov=[[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])
    outer = ef.MultivariateNormal(mean=[1, 3], cov=[[2, 0], [0, 3]])
    assert_allclose(
        normal.logpdf([[0, np.nan, 1], [np.nan, 0, np.nan]]),
        [outer.logpdf([0, 1]), ef.Normal(mean=2, sd=1).logpdf(0)],
    )
    shares = ef.Dirichlet(alpha=[2, 3, 4]).logpdf([0.3, np.nan, np.nan])
    assert_allclose(shares, ef.Beta(a=2, b=7).logpdf(0.3))
    counts = ef.Multinomial(trials=5, probs=[0.2, 0.3, 0.5]).logpdf([[2, np.nan, np.nan]])
    assert_allclose(counts, ef.Binomial(trials=5, p=0.2).logpdf([2]))


def test_long_input_is_evaluated_in_blocks_to_the_same_values(rng):
    model = ef.Gamma(shape=[[1.0], [2.0]], scale=[1.0, 2.0, 3.0])
    x = rng.gamma(2, size=(30_000, 2, 3))
    assert_allclose(model.logpdf(x), model.to_scipy().logpdf(x), rtol=1e-10, atol=1e-13)
    rows = ef.Normal(mean=np.arange(100_000), sd=1)
    assert_allclose(rows.cdf(np.arange(100_000)), 0.5)


@pytest.mark.parametrize(
    "model", [ef.InverseGaussian(mean=2, shape=5), ef.Beta(a=2, b=5)], ids=repr
)
def test_quantiles_far_into_the_tail(model):
    q = np.array([0, 1e-300, 1e-100, 1e-30, 1e-10, 0.5])
    assert_allclose(model.cdf(model.ppf(q)), q, rtol=1e-9)


@pytest.mark.parametrize("shape", [0.01, 3, 1000])
def test_inverse_gaussian_tails(shape):
    model = ef.InverseGaussian(mean=1, shape=shape)
    for q in (1e-200, 1e-15, 0.3, 1 - 2.0**-50):
        x = model.ppf(q)
        with mpmath.workdps(60):
            root, at = mpmath.sqrt(mpmath.mpf(shape) / x), mpmath.mpf(x)
            cdf = mpmath.ncdf(root * (at - 1)) + mpmath.exp(2 * mpmath.mpf(shape)) * mpmath.ncdf(
                -root * (at + 1)
            )
            exact = float(cdf), float(1 - cdf)
        assert_allclose([[model.cdf(x), model.sf(x)], [q, 1 - q]], [exact] * 2, rtol=1e-10)
    assert model.sf([-1, 0, 1e10, np.inf]).tolist() == [1, 1, 0, 0]
    assert model.ppf([0, 1]).tolist() == [0, np.inf]


@pytest.mark.parametrize(
    "model",
    [
        ef.Poisson(rate=3.7),
        ef.Binomial(trials=12, p=0.35),
        ef.NegativeBinomial(size=2.5, mean=6.0),
        ef.BetaBinomial(trials=12, a=2.0, b=3.0),
    ],
    ids=repr,
)
@pytest.mark.parametrize("odd", [3, -1, 13, 2.5, 1e9, np.inf, -np.inf, np.nan])
def test_many_counts_score_as_each_does_alone(model, odd):
    x = np.append(model.sample(3000, rng=0), odd)
    scores = model.logpdf(x)
    assert_allclose(scores[:-1], model.to_scipy().logpmf(x[:-1]), rtol=1e-12)
    assert scores[-1] == model.logpdf(odd)
