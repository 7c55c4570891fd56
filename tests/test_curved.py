"""Curved families."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import expfam as ef

TIED = ef.Curved(lambda mu: ef.Normal(mean=mu, sd=mu), start={"mu": 1}, bounds={"mu": (0, None)})
GENOTYPES = ef.Curved(
    lambda p: ef.Categorical(probs={"AA": p**2, "Aa": 2 * p * (1 - p), "aa": (1 - p) ** 2}),
    start={"p": 0.5},
    bounds={"p": (0, 1)},
)


@pytest.mark.parametrize("unit", [1, 1e-8, 1e9])
@pytest.mark.parametrize("solver", [None, ef.Newton(), ef.LBFGS(), ef.GradientDescent()], ids=repr)
def test_normal_with_its_mean_as_its_sd(unit, solver):
    fit = TIED.fit(np.array([1, 2, 3]) * unit, solver=solver)
    assert fit.status == "converged"
    assert fit.model.mu == pytest.approx(1.3804761428 * unit, rel=1e-7 if solver else 4e-11)
    assert fit.stderr["mu"] == pytest.approx(fit.model.mu / 3, rel=1e-6)
    assert fit.model.member == ef.Normal(mean=fit.model.mu, sd=fit.model.mu)
    assert fit.trace[-1] == pytest.approx(fit.loglik) and fit.n_params == 1


def test_hardy_weinberg():
    fit = GENOTYPES.fit(["AA", "Aa", "aa"], sample_weight=[30, 50, 20])
    assert fit.params["p"] == pytest.approx(0.55, rel=1e-11)
    assert fit.stderr["p"] == pytest.approx((0.55 * 0.45 / 200) ** 0.5, rel=1e-6)
    full = ef.Categorical().fit(["AA", "Aa", "aa"], sample_weight=[30, 50, 20])
    g_test = stats.power_divergence([30, 50, 20], 100 * fit.model.member.probs, 1, lambda_=0)
    assert ef.lr_test(fit, full).pvalue == pytest.approx(g_test.pvalue)
    fixed = GENOTYPES.fit(["AA"] * 4)
    assert (fixed.status, fixed.params["p"], fixed.stderr["p"]) == ("boundary", 1, None)
    with pytest.raises(ef.DataError, match="'ab', at index 1"):
        GENOTYPES.fit(["AA", "ab"])


def test_the_highest_of_two_peaks_is_found(rng):
    x = rng.normal(-2, 2, 50)
    both_signs = ef.Curved(lambda mu: ef.Normal(mean=mu, sd=abs(mu)), start={"mu": 1})
    expected = (-x.mean() - np.sqrt(x.mean() ** 2 + 4 * (x**2).mean())) / 2
    assert both_signs.fit(x).params["mu"] == pytest.approx(expected, rel=1e-10)


def test_a_start_at_a_minimum_is_left(rng):
    circle = ef.Curved(
        lambda t: ef.MultivariateNormal(mean=[np.cos(t), np.sin(t)], cov=np.eye(2)), start={"t": 0}
    )
    fit = circle.fit([[-1, 1], [-1, -1]])
    assert np.cos(fit.params["t"]) == pytest.approx(-1)
    assert fit.stderr["t"] == pytest.approx(0.5**0.5, rel=1e-5)


def test_a_reparameterisation_gives_the_same_fit(rng):
    x = 1e6 + rng.normal(size=200)
    family = ef.Curved(
        lambda centre, var: ef.Normal(mean=centre, sd=var**0.5), {"centre": 0, "var": 1},
        {"var": (0, None)},
    )  # fmt: skip
    fit, plain = family.fit(x), ef.Normal().fit(x)
    assert fit.params["centre"] == pytest.approx(x.mean(), abs=1e-6)
    assert fit.params["var"] == pytest.approx(x.var(), rel=1e-6)
    assert fit.stderr["centre"] == pytest.approx(plain.stderr["mean"], rel=1e-4)
    assert_allclose(fit.profile_confint()["var"], np.square(plain.profile_confint()["sd"]), 1e-5)


def test_vector_and_fixed_parameters(rng):
    def decay(rates, floor):
        return ef.Independent([ef.Poisson(rate=floor + rates[0] * rates[1] ** t) for t in range(5)])

    start = {"rates": [1, 0.5], "floor": 1}
    x = decay([20, 0.6], 2).sample(300, rng=1)
    fit = ef.Curved(decay, start, {"rates": (0, None)}, floor=2).fit(x)
    best = optimize.minimize(
        lambda r: -decay(r, 2).logpdf(x).mean(), [20, 0.6], method="Nelder-Mead", tol=1e-12
    )
    assert_allclose(fit.params["rates"], best.x, rtol=1e-6)
    assert fit.stderr["floor"] is None and fit.cov.shape == (2, 2)


def test_no_finite_maximum():
    logistic = ef.Curved(lambda t: ef.Bernoulli(p=1 / (1 + np.exp(-t))), start={"t": 0})
    spread = ef.Curved(lambda s: ef.Normal(mean=0, sd=s), {"s": 1}, {"s": (0, None)})
    unused = ef.Curved(lambda a, b: ef.Poisson(rate=a), {"a": 1, "b": 1})
    for family, x, name in [(logistic, [1, 1], "t"), (spread, [0, 0], "s"), (unused, [1, 2], "b")]:
        with pytest.raises(ef.NoMLEError, match=f"estimate of {name}"):
            family.fit(x)


def test_bad_definitions():
    with pytest.raises(ValueError, match="does not name sigma"):
        ef.Curved(lambda mu: ef.Poisson(rate=mu), {"mu": 1}, {"sigma": (0, 1)})
    with pytest.raises(ValueError, match="start of mu"):
        ef.Curved(lambda mu: ef.Poisson(rate=mu), {"mu": -1}, {"mu": (0, None)})
    with pytest.raises(TypeError, match="with all set"):
        ef.Curved(lambda mu: ef.Normal(mean=mu), {"mu": 1})


def test_ridges_collapses_and_loose_bounds():
    def normal(m, s):
        return ef.Normal(mean=m, sd=s)

    for function, start, bounds, x in [
        (normal, {"m": 0, "s": 1}, {"s": (0, None)}, [1, 1, 1]),
        (lambda a, b: normal(a + b, 1), {"a": 0, "b": 1}, None, [1, 2]),
        (lambda a, b: normal(a, 1), {"a": 0, "b": 0.5}, {"b": (0, 1)}, [1, 2]),
    ]:
        with pytest.raises(ef.NoMLEError, match=f"{list(start)[1]}:"):
            ef.Curved(function, start, bounds).fit(x)
    loose = ef.Curved(lambda m: normal(m, 1), {"m": 1}, {"m": (-1e9, 1e9)})
    assert loose.fit([1, 2, 4]).params["m"] == pytest.approx(7 / 3, rel=1e-9)
    with pytest.raises(ValueError, match="bounds the support"):
        ef.Curved(lambda t: ef.Uniform(low=-t, high=t), {"t": 10})
