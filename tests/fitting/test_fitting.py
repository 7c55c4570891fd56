"""Properties of every family's fit."""

import pickle

import numpy as np
import pytest
from catalogue import (
    BUILT_IN,
    HELD,
    MODELS,
    QUICKLY_FITTED,
    assert_same_fit,
    each,
    free_subsets,
    parameters,
    value_of,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import expfam as ef

REGULAR = [model for model in MODELS if not isinstance(model, ef.Uniform)]


def regular(model):
    """The family with any bound of its support held."""
    return model.unset("shape") if isinstance(model, ef.Pareto) else model.unset()


def moved(model, name, rng):
    """The model with one parameter moved a little, within its range."""
    if isinstance(model, ef.Independent):
        column, name = name.split(".")
        parts = model.parts
        parts[int(column)] = moved(parts[int(column)], name, rng)
        return ef.Independent(parts)
    value = getattr(model, name) * (1 + 1e-4 * rng.normal(size=np.shape(getattr(model, name))))
    if name == "probs":
        value /= value.sum()
    elif name == "cov":
        value = (value + value.T) / 2
    elif isinstance(model, ef.VonMisesFisher) and name == "direction":
        value /= np.linalg.norm(value)
    return model.with_values({name: value})


@each(MODELS)
def test_any_subset_of_parameters_is_fitted_to_a_maximum(model, rng):
    x = model.sample(300, rng=1)
    for free in free_subsets(model):
        fit = model.unset(*free).fit(x)
        assert fit.status == "converged"
        assert fit.loglik == pytest.approx(fit.model.logpdf(x).sum(), rel=1e-12)
        assert len(fit.trace) == fit.n_iter + 1 and fit.trace[-1] == pytest.approx(
            fit.loglik, rel=1e-14
        )
        for name in parameters(model):
            if name in free:
                rivals = [moved(fit.model, name, rng).logpdf(x).sum() for _ in range(6)]
                assert max(rivals) < fit.loglik + 1e-11
            else:
                assert_array_equal(fit.params[name], value_of(model, name))
                assert fit.stderr[name] is None


@each(MODELS)
@pytest.mark.parametrize("n", [40, 3000])
def test_weights_equal_repeated_rows(model, n, rng):
    x, weights = model.sample(n, rng=2), rng.integers(0, 4, n)
    repeated = model.unset().fit(np.repeat(x, weights, axis=0))
    assert_same_fit(model.unset().fit(x, sample_weight=weights), repeated, 1e-10)
    fractional = model.unset().fit(x, sample_weight=weights / 7)
    assert fractional.loglik == pytest.approx(repeated.loglik / 7, rel=1e-11)


@each(MODELS)
def test_any_split_merges_to_the_same_fit(model, rng):
    x, family = model.sample(6000, rng=3), model.unset()
    pieces = np.split(x, [0, 1, 1, 3, *np.sort(rng.integers(3, 6000, 4))])
    parts = [pickle.loads(pickle.dumps(family.stats(piece))) for piece in pieces]
    assert_same_fit(family.fit(sum(parts[i] for i in rng.permutation(len(parts)))), family.fit(x))
    assert family.fit(parts[2] + parts[-1] + family.stats([])).n == len(pieces[-1])


@each(MODELS)
@pytest.mark.parametrize("n", [50, 5000])
def test_missing_rows_are_left_out_and_counted(model, n, rng):
    x = model.sample(n, rng=4).astype(float)
    absent = rng.random(n) < 0.1
    holed = x.copy()
    holed[absent] = np.nan
    fit = model.unset().fit(holed)
    assert_same_fit(fit, model.unset().fit(x[~absent]), 1e-10)
    assert fit.n_missing == np.isnan(holed).sum()
    weighted = model.unset().fit(np.nan_to_num(holed, nan=np.inf), sample_weight=~absent)
    assert_same_fit(weighted, fit, 1e-10)
    assert weighted.n_missing == 0


@each(MODELS)
def test_samples_recover_their_parameters(model):
    fit = model.unset().fit(model.sample(100_000, rng=5))
    for name, estimate in fit.params.items():
        margin = 1e-3 if fit.stderr[name] is None else 4.5 * fit.stderr[name]
        assert np.all(np.abs(estimate - value_of(model, name)) < margin), name


@each(REGULAR, quick=QUICKLY_FITTED)
def test_intervals_cover_and_cov_is_the_spread_of_the_estimates(model):
    repeats, n = 1500 if model in BUILT_IN else 200, 400
    x = model.sample(repeats * n, rng=6)
    x = x.reshape(repeats, n, *x.shape[1:])
    for free in free_subsets(model):
        if isinstance(model, ef.Pareto) and "scale" in free:
            continue
        fit = model.unset(*free).fit(x, axis=1)
        for name in free:
            low, high = fit.confint()[name]
            covered = ((low <= value_of(model, name)) & (value_of(model, name) <= high)).mean(
                axis=0
            )
            assert np.all(np.abs(covered - 0.95) < 4.5 * np.sqrt(0.95 * 0.05 / repeats)), name
        estimates = np.hstack([fit.params[name].reshape(repeats, -1) for name in free])
        cov = fit.cov.mean(axis=0)
        scale = np.sqrt(np.outer(np.diag(cov), np.diag(cov)))
        assert_allclose(np.cov(estimates.T) / scale, cov / scale, atol=4.5 * np.sqrt(2 / repeats))


@each([m for m in REGULAR if hasattr(m, "natural") and type(m) not in HELD])
def test_cov_is_the_inverse_fisher_information(model):
    n = 500
    fit = model.unset().fit(model.sample(n, rng=7))
    eta = fit.model.natural

    def entries(eta):
        member = fit.model.from_natural(eta)
        return np.hstack([np.ravel(value_of(member, name)) for name in fit.params])

    steps = 1e-6 * np.eye(len(eta))
    jacobian = np.array([entries(eta + step) - entries(eta - step) for step in steps]).T / 2e-6
    expected = jacobian @ np.linalg.inv(fit.model.fisher) @ jacobian.T / n
    assert_allclose(fit.cov, expected, rtol=1e-6, atol=1e-9)
    assert_allclose(
        np.sqrt(np.diag(fit.cov)), np.hstack([np.ravel(e) for e in fit.stderr.values()])
    )
    assert fit.n_params == len(eta) and len(fit.cov_labels) == len(expected)
    assert fit.aic == pytest.approx(2 * len(eta) - 2 * fit.loglik)
    assert fit.bic == pytest.approx(np.log(n) * len(eta) - 2 * fit.loglik)


@each([m for m in BUILT_IN if not isinstance(m, ef.VonMises | ef.VonMisesFisher)])
def test_method_of_moments_matches_mean_and_variance(model):
    x = model.sample(2000, rng=8)
    fit = model.unset().fit(x, method="moments")
    assert fit.method == "moments"
    assert_allclose(fit.model.mean, x.mean(axis=0), rtol=1e-12)
    if isinstance(model, ef.Dirichlet):
        assert fit.model.var.sum() == pytest.approx(x.var(axis=0).sum())
    elif len(fit.params) == 2:
        assert_allclose(fit.model.var, x.var(axis=0), rtol=1e-11)
    assert fit.loglik == pytest.approx(fit.model.logpdf(x).sum())
    halves = [model.unset().stats(half, method="moments") for half in np.split(x, 2)]
    assert_same_fit(model.unset().fit(sum(halves), method="moments"), fit)
    assert_same_fit(model.unset().fit(sum(halves)), model.unset().fit(x))
    if isinstance(model, ef.Pareto | ef.Uniform):
        return  # bounds from moments need not hold the data, so they cannot be fixed in turn
    for name in fit.params:
        held = fit.model.unset(name).fit(x, method="moments")
        assert_allclose(held.params[name], fit.params[name], rtol=1e-9)


def test_moments_need_their_own_statistics_and_claim_no_fisher_errors():
    x = [1.0, 2, 4]
    assert ef.Gamma().fit(x, method="moments").stderr == {"shape": None, "scale": None}
    with pytest.raises(ef.DataError, match='method="moments"'):
        ef.Gamma().fit(ef.Gamma().stats(x), method="moments")
    with pytest.raises(ValueError, match="method must be"):
        ef.Gamma().fit(x, method="MLE")


def test_ddof(rng):
    x = rng.lognormal(size=(20, 3))
    assert ef.Normal().fit(x[:, 0], ddof=1).params["sd"] == pytest.approx(x[:, 0].std(ddof=1))
    assert_allclose(ef.LogNormal().fit(x, axis=0, ddof=2).params["sdlog"], np.log(x).std(0, ddof=2))
    fit = ef.MultivariateNormal().fit(x, ddof=1)
    assert_allclose(fit.params["cov"], np.cov(x.T))
    assert fit.loglik == pytest.approx(fit.model.logpdf(x).sum())
    with pytest.raises(ValueError, match="Normal families"):
        ef.Gamma().fit(x[:, 0], ddof=1)
    with pytest.raises(ef.DataError, match="ddof=2"):
        ef.Normal().fit([1, 2], ddof=2)


@pytest.mark.parametrize(
    ("family", "x", "name", "limit"),
    [
        (ef.Bernoulli(), [0, 0], "p", 0),
        (ef.Bernoulli(), [1, 1], "p", 1),
        (ef.Binomial(trials=3), [3, 3], "p", 1),
        (ef.Poisson(), [0, 0], "rate", 0),
        (ef.Geometric(), [1, 1], "p", 1),
        (ef.LogSeries(), [1, 1], "p", 0),
        (ef.NegativeBinomial(), [0, 2], "size", np.inf),
        (ef.NegativeBinomial(), [0, 0], "mean", 0),
        (ef.VonMises(), [0, np.pi], "kappa", 0),
        (ef.VonMises(direction=0), [2, 3], "kappa", 0),
        (ef.VonMisesFisher(), [[1, 0, 0], [-1, 0, 0]], "kappa", 0),
    ],
)
def test_boundaries(family, x, name, limit):
    fit = family.fit(x)
    assert (fit.status, fit.params[name]) == ("boundary", limit)
    assert fit.stderr[name] is None and fit.confint()[name] is None
    assert name in fit.summary().splitlines()[0]
    assert fit.loglik == pytest.approx(fit.model.logpdf(x).sum())
    assert np.isfinite([*fit.model.logpdf(fit.model.sample(20, rng=0)), fit.model.entropy]).all()
    if hasattr(family, "cdf"):
        assert np.isfinite(fit.model.ppf([0.1, 0.9])).all()


@pytest.mark.parametrize(
    "family",
    [
        ef.Normal(),
        ef.LogNormal(),
        ef.Gamma(),
        ef.InverseGamma(),
        ef.InverseGaussian(),
        ef.Pareto(),
        ef.Beta(),
        ef.VonMises(),
        ef.Uniform(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n", [1, 7, 5000])
def test_constant_data_have_no_maximum(family, n, rng):
    for weights in (None, rng.random(n)):
        for value in (0.1, 0.7, 1e-30):
            with pytest.raises(ef.NoMLEError, match="all equal"):
                family.fit(np.full(n, value), sample_weight=weights)
    with pytest.raises(ef.NoMLEError):
        family.fit(family.stats([0.1] * 3, sample_weight=[0.1] * 3) + family.stats([0.1] * n))


def test_singular_covariance_names_the_columns(rng):
    a, b, c = rng.normal(size=(3, 5000))
    with pytest.raises(ef.NoMLEError, match=r"\['b'\] are constant"):
        ef.MultivariateNormal().fit({"a": a, "b": 0 * b + 0.1}, sample_weight=c**2)
    with pytest.raises(ef.NoMLEError, match=r"\[0, 1, 3\] are collinear"):
        ef.MultivariateNormal().fit(np.column_stack([a, b, c, 0.3 * a - b]))


def test_intervals_stay_inside_the_range():
    assert 0 < ef.Bernoulli().fit([0] * 30 + [1]).confint(0.9999)["p"][0] < 1 / 31
    assert ef.Gamma().fit([1, 5]).confint(0.9999)["shape"][0] > 0
    low, high = ef.Categorical().fit(list("aaaaaab")).confint(0.9999)["probs"]
    assert low.min() > 0 and high.max() < 1
    rows = [[0, 0], [1, 2], [2, 1]]
    assert np.diag(ef.MultivariateNormal().fit(rows).confint(0.9999)["cov"][0]).min() > 0
    with pytest.raises(ValueError, match="level"):
        ef.Gamma().fit([1, 5]).confint(95)


def test_a_bound_of_the_support_has_no_standard_error():
    assert ef.Uniform().fit([1, 2, 4]).cov is None
    fit = ef.Pareto().fit([1, 2, 4])
    assert fit.stderr["scale"] is None and fit.cov_labels == ["shape"] and fit.n_params == 2


def test_fixed_bounds_are_enforced_on_data_and_on_statistics():
    for family in (ef.Pareto(scale=2), ef.Uniform(low=2)):
        with pytest.raises(ef.DataError, match=r"1 value is not: 1\.0, at index 1"):
            family.fit([3, 1, 4])
        with pytest.raises(ef.DataError):
            family.fit(family.unset().stats([3, 1, 4]))
    with pytest.raises(ef.DataError, match="sum to 3"):
        ef.Multinomial(trials=3).fit(ef.Multinomial().stats([[1, 1], [2, 2]]))


def test_multinomial_rows_may_have_their_own_totals():
    x = np.array([[1, 2, 0], [5, 0, 2], [0, 0, 0]])
    fit = ef.Multinomial().fit(x)
    assert fit.model.trials is None
    assert_allclose(fit.params["probs"], [0.6, 0.2, 0.2])
    expected = stats.multinomial.logpmf(x, x.sum(axis=1), [0.6, 0.2, 0.2]).sum()
    assert fit.loglik == pytest.approx(expected)
    assert ef.Multinomial().fit([[1, 2], [3, 0]]).model.trials == 3


def test_statistics_of_different_things_do_not_add():
    x = [1, 2, 3]
    for first, second in [
        (ef.Gamma().stats(x), ef.Normal().stats(x)),
        (ef.Binomial(trials=3).stats(x), ef.Binomial(trials=4).stats(x)),
        (ef.Gamma().stats(x), ef.Gamma().stats(x, by=x)),
        (ef.MultivariateNormal().stats([x]), ef.MultivariateNormal().stats([x[:2]])),
        (
            ef.MultivariateNormal().stats({"a": x, "b": x}),
            ef.MultivariateNormal().stats({"b": x, "a": x}),
        ),
    ]:
        with pytest.raises(ef.DataError, match="Cannot add"):
            first + second
    with pytest.raises(ef.DataError, match="statistics of Normal"):
        ef.Gamma().fit(ef.Normal().stats(x))
    with pytest.raises(ValueError, match="sample_weight"):
        ef.Gamma().fit(ef.Gamma().stats(x), sample_weight=x)


@each(MODELS)
def test_a_fit_is_small_picklable_and_readable(model):
    fit = model.unset().fit(model.sample(50_000, rng=9))
    saved = pickle.dumps(fit)
    assert len(saved) < 8000 and b"avx2" not in saved
    assert_same_fit(pickle.loads(saved), fit)
    assert all(name in fit.summary() for name in fit.params)
    assert fit.to_frame()["loglik"].tolist() == [fit.loglik]
