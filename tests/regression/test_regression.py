"""Regression, against statsmodels and NIST."""

import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from catalogue import assert_same_fit
from numpy.testing import assert_allclose

import expfam as ef

LINKS = {
    "identity": "Identity",
    "log": "Log",
    "inverse": "InversePower",
    "sqrt": "Sqrt",
    "logit": "Logit",
    "probit": "Probit",
    "cloglog": "CLogLog",
}
CASES = [
    *((ef.Normal(sd=0.2), "Gaussian", link, 1) for link in ("identity", "log", "inverse")),
    *((ef.Gamma(shape=4), "Gamma", link, 1) for link in ("log", "inverse", "identity")),
    *((ef.Poisson(), "Poisson", link, 2) for link in ("log", "identity", "sqrt")),
    *((ef.Bernoulli(), "Binomial", link, 0) for link in ("logit", "probit", "cloglog")),
    (ef.Binomial(trials=7), "Binomial", "logit", 0),
    (ef.Binomial(trials=7), "Binomial", "log", -1),
]
each_case = pytest.mark.parametrize(("family", "peer", "link", "intercept"), CASES, ids=str)


def simulated(family, link, intercept, rng, n=600):
    data = {"a": rng.uniform(-1, 1, n), "b": rng.uniform(-1, 1, n), "o": rng.uniform(0, 0.1, n)}
    truth = ef.Regression(
        family, "y", ["a", "b"], link, offset="o", intercept=intercept, coef={"b": -0.2, "a": 0.4}
    )
    return truth.unset(), pd.DataFrame({**data, "y": truth.sample(data, rng=rng)})


@each_case
@pytest.mark.parametrize("held", [False, True])
def test_it_agrees_with_statsmodels(family, peer, link, intercept, held, rng):
    model, frame = simulated(family, link, intercept, rng)
    if held:
        model = ef.Regression(
            family.unset(), "y", ["a", "b"], link, offset="o", intercept=intercept
        )
    weights, trials = rng.integers(1, 4, len(frame)), getattr(family, "trials", 1)
    fit = model.fit(frame, sample_weight=weights)
    y = np.column_stack([frame.y, trials - frame.y]) if trials > 1 else frame.y
    columns = frame[["a", "b"]] if held else sm.add_constant(frame[["a", "b"]])
    with warnings.catch_warnings(action="ignore"):
        response = getattr(sm.families, peer)(getattr(sm.families.links, LINKS[link])())
        glm = sm.GLM(y, columns, response, offset=frame.o + intercept * held, freq_weights=weights)
        theirs = glm.fit(tol=1e-13, tol_criterion="params")
    assert fit.status == "converged"
    assert_allclose(
        np.append(fit.params["intercept"], fit.params["coef"])[held:], theirs.params, 1e-7
    )
    size = len(theirs.params)
    assert_allclose(fit.cov[:size, :size], theirs.cov_params(), rtol=1e-6)
    assert_allclose(fit.model.predict(frame.drop(columns="y")), trials * theirs.mu, rtol=1e-7)
    scores = fit.model.given(frame).logpdf(frame.y)
    assert_allclose(fit.model.logpdf(frame), scores, rtol=1e-10)
    assert fit.loglik == pytest.approx(weights @ scores, rel=1e-12)
    assert fit.trace[-1] == pytest.approx(fit.loglik) and (np.diff(fit.trace) > -1e-8).all()
    for name in {"sd", "shape"} & set(fit.params):
        rivals = [fit.model.with_values({name: fit.params[name] * k}) for k in (0.999, 1.001)]
        fall = 2 * fit.loglik - sum(weights @ rival.logpdf(frame) for rival in rivals)
        assert fit.stderr[name] == pytest.approx(1e-3 * fit.params[name] / fall**0.5, rel=1e-4)


@each_case
def test_groups_missing_rows_and_solvers(family, peer, link, intercept, rng):
    model, frame = simulated(family, link, intercept, rng)
    frame["g"] = rng.choice(["p", "q"], len(frame))
    holed = frame.astype({"y": float})
    holed.loc[0, "a"] = holed.loc[1, "y"] = np.nan
    grouped = model.fit(pl.from_pandas(holed), by="g")
    assert grouped.n_missing.sum() == 2
    rows = frame[2:][frame.g[2:] == "q"]
    alone = model.fit(rows)
    assert_same_fit(grouped["q"], alone, 1e-7)
    assert_allclose(grouped.model.predict(rows, by="g"), alone.model.predict(rows), rtol=1e-7)
    assert grouped.model.sample(frame, by="g", rng=0).shape == (len(frame),)
    assert_same_fit(model.fit(rows, solver=ef.LBFGS()), alone, 1e-5)


def test_blocks_and_workers(rng):
    model, frame = simulated(ef.Bernoulli(), "logit", 0, rng, 300_000)
    one, two = (model.fit(frame, workers=workers) for workers in (1, 3))
    assert one.model == two.model
    assert np.all(np.abs(one.params["coef"] - [0.4, -0.2]) < 4 * one.stderr["coef"])


def test_least_squares_has_sufficient_statistics(rng):
    model, frame = simulated(ef.Normal(sd=1), "identity", 5, rng)
    assert_same_fit(model.fit(model.stats(frame[:9]) + model.stats(frame[9:])), model.fit(frame))
    with pytest.raises(ValueError, match="no sufficient statistics"):
        ef.Regression(ef.Poisson(), "y", "a").stats(frame)


def test_profiles_and_ratio_tests(rng):
    model, frame = simulated(ef.Poisson(), "log", 0, rng, 60)
    fit = model.fit(frame)
    for end in fit.profile_confint("coef", data=frame)["coef"]:
        held = ef.Regression(ef.Poisson(), "y", "b", offset="o")
        null = held.fit(frame.assign(o=frame.o + end[0] * frame.a))
        assert ef.lr_test(null, fit).pvalue == pytest.approx(0.05, rel=1e-4)
    with pytest.raises(ef.DataError, match="not the data"):
        fit.profile_confint(data=frame[1:])
    constant = ef.Regression(ef.Poisson(), "y", []).fit(frame)
    assert constant.loglik == pytest.approx(ef.Poisson().fit(frame.y).loglik)


def test_collinearity_and_separation_are_named(rng):
    a, b, c = rng.normal(size=(3, 400))
    y, rare = rng.random(400) < 0.5, np.arange(400) < 3
    data = {
        "a": a,
        "b": b,
        "c": c,
        "sum": a + 2 * b,
        "one": 0 * a + 0.1,
        "rare": rare,
        "far": a + 1e7,
    }
    for family, target, on, message in [
        (ef.Normal(), c, ["a", "rare", "b", "sum"], r"\['a', 'b', 'sum'\] are collinear"),
        (ef.Bernoulli(), y, ["a", "one"], r"\['one'\] are constant"),
        (ef.Bernoulli(), a > 0.2, ["a"], r"\['a'\] separate"),
        (ef.Bernoulli(), a > 0.2, ["far", "b"], r"\['far'.*\] separate"),
        (ef.Bernoulli(), y | rare, ["a", "rare"], r"\['rare'\] separate"),
        (ef.Bernoulli(), y | rare, ["far", "rare"], r"\['rare'\] separate"),
        (ef.Poisson(), 3 * (y & ~rare), ["a", "rare"], r"\['rare'\] separate"),
        (ef.Bernoulli(), 0 * a, ["a"], "only one outcome"),
        (ef.Normal(), 3 * a + 1, ["a", "b"], "exactly"),
        (ef.Gamma(), np.exp(a), ["a"], "exactly"),
    ]:
        with pytest.raises(ef.NoMLEError, match=message):
            ef.Regression(family, "y", on).fit({**data, "y": target})
    overlapping = {"x": [-9, -5, -1, -1e-4, 1e-4, 1, 5, 9], "y": [0, 0, 0, 1, 0, 1, 1, 1]}
    assert ef.Regression(ef.Bernoulli(), "y", "x").fit(overlapping).status == "converged"


def test_bad_input_is_named():
    model = ef.Regression(ef.Poisson(), "y", "x")
    for data, message in [
        ({"x": [1, 2, 3], "y": [1, -1, 2]}, "-1.0, at index 1 of column 'y'"),
        ({"x": [1, np.inf, 3], "y": [1, 1, 2]}, "inf, at index 1 of column 'x'"),
        ({"x": [1, 2, "c"], "y": [1, 1, 2]}, "'x' looks like numbers, but holds text such as 'c'"),
        ({"x": [1, 2]}, "no column 'y'"),
        (np.ones((3, 2)), "data frame"),
    ]:
        with pytest.raises(ef.DataError, match=message):
            model.fit(data)
    with pytest.raises(ValueError, match="links of Poisson"):
        ef.Regression(ef.Poisson(), "y", "x", "logit")


@pytest.mark.parametrize("name", ["Norris", "Longley", "Pontius"])
def test_nist(shared, name):
    text = (shared / "nist" / f"{name}.dat").read_text()
    certified = np.array(re.findall(r"B\d +(\S+) +(\S+)", text[text.index("Estimate") :]), float)
    sd = float(re.search(r"Residual\s+Standard Deviation\s+(\S+)", text)[1])
    y, *columns = np.loadtxt(text.splitlines()[60:]).T
    columns = dict(enumerate([columns[0], columns[0] ** 2] if name == "Pontius" else columns))
    fit = ef.Regression(ef.Normal(), "y", list(columns)).fit(
        {**columns, "y": y}, ddof=len(certified)
    )
    for found, expected in zip((fit.params, fit.stderr), certified.T, strict=True):
        assert_allclose(np.append(found["intercept"], found["coef"]), expected, rtol=1e-10)
    assert fit.params["sd"] == pytest.approx(sd, rel=1e-10)


def test_hard_fits():
    wild = {"x": [1, 2, 3, 4, 5], "y": [100, 3, 3, 5, 100]}
    assert ef.Regression(ef.Gamma(), "y", "x").fit(wild).n_iter < 10
    linear = ef.Regression(ef.Poisson(), "y", "x", "identity")
    fit = linear.fit({"x": [0, 0, 0, 1, 1, 1], "y": [0, 0, 0, 2, 3, 4]})
    assert (fit.status, fit.stderr["coef"]) == ("boundary", None)
    assert_allclose([fit.params["intercept"], *fit.params["coef"]], [0, 3], atol=1e-9)
    data = {"x": [0, 1] * 3, "o": [0, 0, 0, 0, 20, 20], "y": [1, 2, 2, 1, 10, 12]}
    assert (
        ef.Regression(ef.Poisson(), "y", "x", "identity", offset="o").fit(data).status
        == "converged"
    )
