"""What every family does, whether it is built in or is a user's ten lines of log density."""

import pickle

import dask.array as da
import numpy as np
import pytest
from catalogue import BUILT_IN, SMOOTH, TRUNCATED, each, in_sweep
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from own_families import GeneralisedPoisson, Lomax
from scipy import optimize, stats

import expfam as ef

OWN = [Lomax(shape=2.0, scale=3.0), GeneralisedPoisson(rate=2.5, excess=0.4)]
FAMILIES = [*{type(model): model for model in BUILT_IN}.values(), *SMOOTH, *TRUNCATED, *OWN]
UNIVARIATE = [model for model in FAMILIES if hasattr(model, "cdf")]
# Those that EM and Curved can move: none of their parameters is an end of the support.
MOVABLE = [model for model in UNIVARIATE if not model.support_bounds()]
SCALAR = [model for model in MOVABLE if not isinstance(model, ef.Categorical)]
# For slow tests, one of each way of being fitted: by statistics, compiled, and by a user's formula.
OF_EACH_KIND = (ef.Gamma, ef.Poisson, ef.Categorical, ef.Weibull, GeneralisedPoisson)


def assert_same_estimates(ours, theirs, rtol=1e-7):
    for name, value in theirs.params.items():
        assert_allclose(ours.params[name], value, rtol=rtol, err_msg=name)
        if theirs.stderr[name] is not None:
            assert_allclose(ours.stderr[name], theirs.stderr[name], rtol=1e-4, err_msg=name)
    assert_allclose(ours.loglik, theirs.loglik, rtol=1e-10)


def nudged(model, factor):
    """Models with one number of one parameter changed a little, where that is allowed."""
    for name, value in model.parameter_values().items():
        if not np.ndim(value) and model.domains[name].contains(value * factor):
            yield model.with_values({name: value * factor})


@each(FAMILIES)
def test_the_fit_is_a_maximum(model):
    x = model.sample(400, rng=1)
    fit = model.unset().fit(x)
    assert fit.status == "converged" and fit.loglik >= model.logpdf(x).sum()
    for other in (*nudged(fit.model, 1 + 1e-4), *nudged(fit.model, 1 - 1e-4)):
        assert other.logpdf(x).sum() < fit.loglik
    assert pickle.loads(pickle.dumps(fit)).model == fit.model


@each(FAMILIES)
def test_weights_are_repeats(model, rng):
    x, weights = model.sample(300, rng=1), rng.integers(0, 4, 300)
    weighted = model.unset().fit(x, sample_weight=weights)
    assert_same_estimates(weighted, model.unset().fit(np.repeat(x, weights, axis=0)))


@each(FAMILIES)
def test_missing_rows_are_left_out(model):
    x = model.sample(300, rng=1).astype(float)
    gapped = np.insert(x, [0, 7, 300], np.nan, axis=0)
    fit = model.unset().fit(gapped)
    assert_same_estimates(fit, model.unset().fit(x))
    assert fit.n == 300 and fit.n_missing == np.isnan(gapped).sum()


@each(FAMILIES)
def test_groups_and_axes_are_fitted_apart(model, rng):
    x, family = model.sample(900, rng=1), model.unset()
    keys, order = np.repeat(["a", "b", "c"], 300), rng.permutation(900)
    by_key = family.fit(x[order], by=keys[order])
    by_axis = family.fit(x.reshape(3, 300, *x.shape[1:]), axis=1)
    for place, key in enumerate("abc"):
        alone = family.fit(x[keys == key])
        assert_same_estimates(by_key[key], alone)
        assert_same_estimates(by_axis[place], alone)
        assert_allclose(by_key.model.logpdf(x, by=keys)[keys == key].sum(), alone.loglik)


@each(FAMILIES)
def test_streams_and_dask(model):
    x, family = model.sample(600, rng=1), model.unset()
    in_memory = family.fit(x)
    assert_same_estimates(family.fit(ef.stream(lambda: np.array_split(x, 7))), in_memory)
    assert_same_estimates(family.fit(da.from_array(x, chunks=(250, *x.shape[1:]))), in_memory)
    assert_array_equal(family.fit(x, workers=1).loglik, family.fit(x, workers=2).loglik)


@each(FAMILIES, quick=OF_EACH_KIND)
@pytest.mark.parametrize("solver", [ef.Newton(), ef.LBFGS(), ef.GradientDescent()], ids=repr)
def test_solvers(model, solver):
    x, family = model.sample(300, rng=1), model.unset()
    fit, exact = family.fit(x, solver=solver), family.fit(x)
    assert fit.status == "converged" and fit.trace[-1] == pytest.approx(fit.loglik)
    for name, value in exact.params.items():
        assert_allclose(fit.params[name], value, rtol=1e-5)


@each(SCALAR, quick=OF_EACH_KIND)
def test_a_profile_ends_where_the_likelihood_has_fallen_enough(model):
    x = model.sample(400, rng=1)
    fit = model.unset().fit(x)
    for name, ends in fit.profile_confint(data=x).items():
        assert ends[0] < fit.params[name] < ends[1]
        for end in ends:
            held = model.unset().with_values({name: end})
            loglik = held.fit(x).loglik if held.free_parameters() else held.logpdf(x).sum()
            assert 2 * (fit.loglik - loglik) == pytest.approx(stats.chi2(1).ppf(0.95), rel=1e-3)


@each(UNIVARIATE)
def test_tails_quantiles_and_draws_agree(model):
    q = np.array([1e-9, 0.1, 0.5, 0.9])
    low, high = model.ppf(q), model.isf(q)
    assert np.all(model.cdf(low) >= q * (1 - 1e-6)) and np.all(model.sf(high) <= q * (1 + 1e-6))
    assert_allclose(np.exp(model.logcdf(low)), model.cdf(low), rtol=1e-9)
    assert_allclose(np.exp(model.logsf(low)), model.sf(low), rtol=1e-9)
    assert_allclose(model.pdf(low), np.exp(model.logpdf(low)))
    share, n = model.cdf(low[2]), 4000
    draws = model.unwound(model.sample(n, rng=2))
    assert abs((draws <= low[2]).mean() - share) <= 4 * np.sqrt(share * (1 - share) / n)


@each(UNIVARIATE, quick=OF_EACH_KIND)
def test_pictures(model):
    x = model.sample(200, rng=1)
    fit = model.unset().fit(x)
    kinds = ["density"] if isinstance(model, ef.Categorical) else ["density", "qq"]
    assert all(ax.has_data() for ax in np.ravel(fit.plot(x, kinds)))
    pyplot.close("all")


@each(FAMILIES)
def test_compare(model):
    x = model.sample(300, rng=1)
    ranking = ef.compare({"free": model.unset(), "true": model}, x)
    by_size = {fit.n_params: fit.loglik for fit in ranking.fits}
    assert by_size[0] == pytest.approx(model.logpdf(x).sum())
    assert by_size[max(by_size)] == pytest.approx(model.unset().fit(x).loglik)


@each(UNIVARIATE, quick=OF_EACH_KIND)
@pytest.mark.parametrize("by", [None, "key"])
def test_a_column_of_independent(model, by, rng):
    x = model.sample(400, rng=1).astype(float)
    rows = {"x": np.where(rng.random(400) < 0.1, np.nan, x), "y": rng.normal(size=400)}
    keys = by and np.arange(400) % 2
    fit = ef.Independent({"x": model.unset(), "y": ef.Normal()}).fit(rows, by=keys)
    alone, other = model.unset().fit(rows["x"], by=keys), ef.Normal().fit(rows["y"], by=keys)
    assert_allclose(fit.loglik, alone.loglik + other.loglik, rtol=1e-10)
    for name, value in alone.params.items():
        assert_allclose(fit.params[f"x.{name}"], value, rtol=1e-7)
        if alone.stderr[name] is not None:
            assert_allclose(fit.stderr[f"x.{name}"], alone.stderr[name], rtol=1e-4)


@each(SCALAR, quick=OF_EACH_KIND)
def test_the_family_of_a_curve(model):
    name, value = next(iter(model.parameter_values().items()))

    def rebuilt(model, value):
        if isinstance(model, ef.Truncated):
            return ef.Truncated(rebuilt(model.family, value), model.low, model.high)
        return type(model)(**model.structure() | model.parameter_values() | {name: value})

    def member(root):
        return rebuilt(model, root**3)

    x = model.sample(400, rng=1)
    fit, plain = ef.Curved(member, {"root": np.cbrt(value)}).fit(x), model.unset(name).fit(x)
    root = fit.params["root"]
    assert root**3 == pytest.approx(plain.params[name], rel=1e-7)
    # One may be from the expected information, and the other from the observed.
    assert 3 * root**2 * fit.stderr["root"] == pytest.approx(plain.stderr[name], rel=5e-2)
    assert fit.model.cdf(x[0]) == pytest.approx(plain.model.cdf(x[0]), rel=1e-6)


def apart(model):
    """The model, and another of its family that is easy to tell from it."""
    if isinstance(model, ef.Categorical):
        return [model, ef.Categorical(probs=[0.9, 0.05, 0.05], states=model.states)]
    name = next(
        (n for n in ("scale", "mean", "rate") if n in model.domains), next(iter(model.domains))
    )
    value = model.domains[name].moved(
        model.parameter_values()[name], np.array(2.5), model.step_unit(name)
    )
    return [model, model.with_values({name: value})]


@each(MOVABLE, quick=OF_EACH_KIND)
@pytest.mark.filterwarnings("ignore::expfam.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::expfam.RedundancyWarning")
def test_a_component_of_a_mixture_and_an_emission(model):
    """Some of these mixtures are not identified, so EM is judged only by its likelihood."""
    mixture = ef.Mixture(apart(model), weights=[0.4, 0.6])
    chain = ef.HMM(apart(model), initial=[0.5, 0.5], transition=[[0.95, 0.05], [0.05, 0.95]])
    for truth in (mixture, chain):
        x = truth.sample(500, rng=1)
        fit = truth.unset().fit(x, solver=ef.EM(restarts=3, max_iter=100), rng=0)
        assert fit.loglik >= truth.logpdf(x).sum()


@each(UNIVARIATE)
def test_a_node_of_a_network(model, rng):
    x = model.sample(600, rng=1)
    rows = {"key": rng.choice(["a", "b"], 600), "x": x}
    fit = ef.BayesNet([("key", "x")], {"x": model.unset()}).fit(rows)
    grouped = model.unset().fit(x, by=rows["key"])
    assert fit.loglik == pytest.approx(
        grouped.loglik.sum() + ef.Categorical().fit(rows["key"]).loglik
    )
    for name, value in grouped.params.items():
        assert_allclose(fit.params[f"x.{name}"], value, rtol=1e-7)
    assert len(fit.model.sample(5, rng=0)["x"]) == 5


MIXTURES = [
    ef.Mixture([Lomax(shape=3, scale=1), Lomax(shape=2, scale=200)], weights=[0.4, 0.6]),
    ef.Mixture(
        [GeneralisedPoisson(rate=2, excess=0.2), GeneralisedPoisson(rate=14, excess=0.3)],
        weights=[0.4, 0.6],
    ),
]


@each([in_sweep(MIXTURES[0]), MIXTURES[1]])
def test_a_mixture_reaches_the_optimum_of_direct_maximisation(model):
    x, kind = model.sample(2000, rng=3), type(model.components[0])
    names = list(kind.domains)

    def loss(logs):
        weight, values = 1 / (1 + np.exp(-logs[0])), np.exp(logs[1:]).reshape(2, 2)
        first, second = (kind().with_values(dict(zip(names, v, strict=True))) for v in values)
        return -np.logaddexp(
            np.log(weight) + first.log_density(x), np.log1p(-weight) + second.log_density(x)
        ).sum()

    truth = [getattr(part, name) for part in model.components for name in names]
    options = {"xatol": 1e-8, "fatol": 1e-10, "maxfev": 20_000, "maxiter": 20_000}
    best = optimize.minimize(loss, np.log([2 / 3, *truth]), method="Nelder-Mead", options=options)
    fit = ef.Mixture(kind(), 2).fit(x, rng=0)
    assert fit.status == "converged" and fit.loglik == pytest.approx(-best.fun, abs=1e-4)
