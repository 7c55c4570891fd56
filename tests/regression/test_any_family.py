"""Regressions of every family, whose own `logpdf` and its differences are the reference."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from catalogue import assert_same_fit
from numpy.testing import assert_allclose
from own_families import Lomax
from scipy import stats
from statsmodels.tools import numdiff

import expfam as ef

pytestmark = pytest.mark.kernels
# Each with the values of its other parameters, and an intercept.
FAMILIES = [
    (ef.Weibull(shape=1.7), 1),
    (ef.LogNormal(sdlog=0.6), 1),
    (ef.LogLogistic(shape=3), 1),
    (ef.Exponential(), 1),
    (ef.Normal(sd=2), 100),
    (ef.Logistic(scale=0.5), -3),
    (ef.Gumbel(scale=0.5), 2),
    (ef.GEV(scale=0.5, shape=-0.2), 2),
    (ef.GEV(scale=0.5, shape=0.3), 2),
    (ef.GeneralizedPareto(shape=0.2, threshold=3), 0),
    (ef.StudentT(df=3, scale=0.2), 5),
    (ef.Gamma(shape=2), 1),
    (ef.InverseGamma(shape=4), 1),
    (ef.Pareto(scale=2), 1),
    (ef.Beta(), 0),
    (ef.Poisson(), 1),
    (ef.NegativeBinomial(size=2), 1),
    (ef.Geometric(), -1),
    (ef.LogSeries(), 1),
    (ef.BetaBinomial(trials=12), 0),
    (ef.Tweedie(dispersion=1.5, power=1.5), 0),
    (ef.Truncated(ef.Normal(sd=1), low=0), 1),
    (ef.Truncated(ef.Poisson(), low=1), 0.5),
    (ef.VonMises(kappa=4), 1),
    (Lomax(shape=2), 0),
]
each_family = pytest.mark.parametrize(("family", "intercept"), FAMILIES, ids=str)


def simulated(family, intercept, rng, n=500, **others):
    rows = {"x": rng.uniform(-1, 1, n), "g": rng.choice([*"abc"], n)}
    if isinstance(family, ef.Beta | ef.BetaBinomial) and not others:
        others = {"precision": 6}
    truth = ef.Regression(
        family,
        "y",
        ["x", "g"],
        levels={"g": [*"abc"]},
        intercept=intercept,
        coef=[0.5, 0.3, -0.2],
        **others,
    )
    blank = truth.unset()
    return blank, pd.DataFrame({**rows, "y": truth.sample(rows, rng=rng)})


def assert_at_maximum(fit, rows, **ends):
    """By differences of the likelihood of the family in each row, in units of the fit's errors."""
    values, sizes = fit.flat_params, np.cumsum(fit.model.count_entries(fit.free))[:-1]
    centre = np.concatenate([np.ravel(values[n]) for n in fit.free])
    root = np.linalg.cholesky(fit.cov)

    def loglik(z):
        pieces = zip(fit.free, np.split(centre + root @ z, sizes), strict=True)
        model = fit.model.with_values({n: own.reshape(np.shape(values[n])) for n, own in pieces})
        return model.given(rows).logpdf(rows.y.to_numpy(), **ends).sum()

    zero = np.zeros(len(centre))
    assert fit.status == "converged" and fit.loglik == pytest.approx(loglik(zero), rel=1e-10)
    assert np.abs(numdiff.approx_fprime(zero, loglik, 1e-3, centered=True)).max() < 1e-5
    # The errors of R's families are from the expected information, which is only near the observed.
    allowed = 0.5 if fit.model.response_for(bool(ends)).has_variance_function else 1e-3
    assert_allclose(-numdiff.approx_hess3(zero, loglik, 1e-2), np.eye(len(zero)), atol=allowed)


@each_family
def test_the_maximum_and_its_errors(family, intercept, rng):
    model, rows = simulated(family, intercept, rng)
    fit = model.fit(rows)
    assert_at_maximum(fit, rows)
    assert np.all(np.abs(fit.params["coef"] - [0.5, 0.3, -0.2]) < 4.5 * fit.stderr["coef"])
    assert_allclose(fit.model.predict(rows[:5]), fit.model.given(rows[:5]).mean)
    if not family.row_spec.period:
        assert stats.kstest(fit.model.residuals(rows, "quantile", rng=0), "norm").pvalue > 1e-3


@each_family
def test_groups(family, intercept, rng):
    model, rows = simulated(family, intercept, rng, 700)
    keys = rng.integers(0, 2, len(rows))
    assert_same_fit(model.fit(rows, by=keys)[1], model.fit(rows[keys == 1]), 1e-5)


@pytest.mark.parametrize(
    ("family", "intercept"), [FAMILIES[j] for j in (*range(13), 15, 21)], ids=str
)
@pytest.mark.parametrize("scheme", ["event", "upper"])
def test_partly_known_rows(family, intercept, scheme, rng):
    model, rows = simulated(family, intercept, rng, 300)
    y = rows.y.to_numpy(float)
    cuts = np.quantile(y, [0.15, 0.4, 0.6, 0.85], method="lower")
    if scheme == "event":
        ends = {
            "event": y <= cuts[3],
            "entry": np.where((y > cuts[0]) & (rng.random(300) < 0.3), cuts[0], -np.inf),
        }
        rows["y"] = np.minimum(y, cuts[3])
    else:
        edges, place = np.r_[-np.inf, cuts, np.inf], np.searchsorted(cuts, y)
        is_exact = rng.random(300) < 0.5
        rows["y"] = np.where(is_exact, y, edges[place])
        ends = {"upper": np.where(is_exact, y, edges[place + 1])}
    fit = model.fit(rows, **ends)
    assert fit.deviance is None
    assert_at_maximum(fit, rows, **ends)


@pytest.mark.parametrize(
    ("family", "name", "intercept", "own"),
    [
        (ef.Normal(), "sd", 1, 0),
        (ef.Gamma(), "shape", 1, 1),
        (ef.Weibull(), "shape", 1, 0.5),
        (ef.NegativeBinomial(), "size", 2, 0.5),
        (ef.Beta(), "precision", 0, 2),
        (ef.GEV(scale=1), "shape", 0, 0.1),
        (ef.StudentT(scale=1), "df", 0, 0.5),
        (ef.Tweedie(power=1.5), "dispersion", 0, 0),
        (ef.Tweedie(dispersion=1), "power", 0, 0),
        (Lomax(), "shape", 0, 0.5),
    ],
    ids=str,
)
def test_other_parameters_can_follow_columns(family, name, intercept, own, rng):
    values = {f"{name}.intercept": own, f"{name}.coef": [0.2]}
    model, rows = simulated(family, intercept, rng, 900, varying={name: ["x"]}, **values)
    fit = model.fit(rows)
    assert_at_maximum(fit, rows)
    assert abs(fit.params[f"{name}.coef"][0] - 0.2) < 4 * fit.stderr[f"{name}.coef"][0]
    assert f"{name}.coef[x]" in fit.cov_labels


@pytest.mark.sweep
def test_limits_of_a_family(rng):
    rows = {"x": (x := rng.normal(size=400)), "y": rng.binomial(9, 1 / (1 + np.exp(-x / 3)))}
    wide, plain = (
        ef.Regression(f, "y", "x").fit(rows) for f in (ef.NegativeBinomial(), ef.Poisson())
    )
    assert (wide.status, wide.params["size"], wide.stderr["size"]) == ("boundary", np.inf, None)
    assert_allclose(
        [*wide.params["coef"], *wide.stderr["coef"]], [*plain.params["coef"], *plain.stderr["coef"]]
    )
    assert ef.lr_test(plain, wide).pvalue > 0.49
    low, high = wide.profile_confint("size", data=rows)["size"]
    held = ef.Regression(ef.NegativeBinomial(size=low), "y", "x").fit(rows)
    assert high == np.inf and wide.loglik - held.loglik == pytest.approx(1.92073, abs=1e-4)
    rows["y"] = x + rng.uniform(size=400)
    heavy = ef.Regression(ef.StudentT(), "y", "x").fit(rows)
    assert heavy.params["df"] == np.inf
    assert heavy.loglik == pytest.approx(ef.Regression(ef.Normal(), "y", "x").fit(rows).loglik)
    for _ in range(60):
        rows["y"] = rng.binomial(2, 0.5, 400) + 4
        with pytest.raises(ef.NoMLEError, match=r"level in \['precision'\]"):
            ef.Regression(ef.BetaBinomial(trials=10), "y", "x").fit(rows)


def test_a_level_whose_rows_are_all_censored(rng):
    rows = {"g": np.repeat([*"abc"], 20), "y": rng.exponential(size=60)}
    for family in (ef.Weibull(), ef.Normal(), ef.Gamma()):
        with pytest.raises(ef.NoMLEError, match=r"\['g\[c\]'\] separate"):
            ef.Regression(family, "y", "g").fit(rows, event=rows["g"] != "c")


def test_softmax(rng):
    rows = pd.DataFrame({"x": rng.normal(size=900), "g": rng.choice([*"uvw"], 900)})
    labels = ef.Categorical(states=["low", "mid", "high", "top"])
    truth = ef.Regression(labels, "y", "x", intercept=[0, 0.5, -1], coef=[[1], [-1], [2]])
    rows["y"] = truth.sample(rows, rng=rng)
    fit = ef.Regression(labels, "y ~ x + g").fit(rows)
    design = sm.add_constant(pd.get_dummies(rows[["x", "g"]], drop_first=True, dtype=float))
    theirs = sm.MNLogit(pd.Categorical(rows.y, labels.states).codes, design).fit(
        disp=False, tol=1e-12
    )
    for ours, expected in (
        (fit.params, theirs.params),
        (fit.stderr, theirs.bse),
        (fit.pvalues, theirs.pvalues),
    ):
        assert_allclose(np.column_stack([ours["intercept"], ours["coef"]]), expected.T, rtol=1e-6)
    assert_allclose(fit.model.predict(rows.drop(columns="y")), theirs.predict(), rtol=1e-7)
    assert fit.deviance == pytest.approx(-2 * theirs.llf) and "coef[top, g[v]]" in fit.cov_labels
    assert_allclose(fit.model.residuals(rows, "response").sum(axis=0), 0, atol=1e-8)
    assert ef.Regression(ef.Categorical(), "y ~ 0 + g + x").fit(rows).loglik == pytest.approx(
        fit.loglik
    )
    assert fit.model.logpdf({"x": [0], "g": ["u"], "y": ["other"]}) == -np.inf
    with pytest.raises(ef.NoMLEError, match=r"g\[w\].* separate"):
        fit.model.unset().fit(rows[(rows.g != "w") | (rows.y != "top")])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: ef.Regression(ef.MultivariateNormal(), "y", "x"), TypeError, "single values"),
        (lambda: ef.Regression(ef.Uniform(), "y", "x"), ValueError, "bound of the support"),
        (lambda: ef.Regression(ef.Gamma(scale=1), "y", "x"), ValueError, "scale: leave it out"),
        (lambda: ef.Regression(ef.Normal(), "y", "x", varying={"df": "x"}), ValueError, "only sd"),
        (lambda: ef.Regression(ef.Normal(), "y", "x", exposure="t"), ValueError, "log link"),
        (lambda: ef.Regression(ef.Normal(), "y", "x", ofset="t"), TypeError, "no option 'ofset'"),
        (lambda: ef.Regression(ef.Normal(), "y"), TypeError, "formula"),
        (lambda: ef.Binomial(trials="n").fit([1]), ValueError, "only in a Regression"),
        (lambda: ef.Binomial(trials="n", p=0.5), ValueError, "only in a Regression"),
    ],
)
def test_what_is_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()
