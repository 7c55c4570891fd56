"""Mixtures whose weights follow columns."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from catalogue import assert_same_fit
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tools import numdiff

import expfam as ef

ZERO = ef.PointMass(value=0)
ITEMS = [f"q{j}" for j in range(5)]


def counts(n=1500):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"x": rng.normal(size=n), "z": rng.normal(size=n), "g": rng.choice([*"ab"], n)}
    )
    is_zero = rng.random(n) < special.expit(rows.z - 1)
    return rows.assign(y=~is_zero * rng.poisson(np.exp(1 + 0.5 * rows.x)))


def answers(n=1500):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"age": rng.normal(40, 10, n), "sex": rng.choice([*"fm"], n)})
    is_second = rng.random(n) < special.expit((rows.age - 40) / 10 + (rows.sex == "m"))
    for item in ITEMS:
        rows[item] = np.where(rng.random(n) < np.where(is_second, 0.8, 0.25), "yes", "no")
    return rows.assign(level=rng.normal(4.0 * is_second))


def test_zero_inflation_agrees_with_statsmodels():
    rows = counts()
    fit = ef.Mixture([ef.Regression(ef.Poisson(), "y ~ x"), ZERO], weights_on="z").fit(rows)
    peer = sm.ZeroInflatedPoisson(rows.y, sm.add_constant(rows.x), sm.add_constant(rows.z))
    with warnings.catch_warnings(action="ignore"):
        theirs = peer.fit(disp=False, gtol=1e-10, maxiter=500)
    table = fit.table()
    assert table.term.tolist() == [
        "weights.intercept[1]",
        "weights.coef[1, z]",
        "0.intercept",
        "0.coef[x]",
    ]
    assert_allclose(table.estimate, theirs.params, rtol=1e-6)
    assert_allclose(
        fit.cov,
        np.linalg.inv(-numdiff.approx_hess(theirs.params.to_numpy(), peer.loglike)),
        rtol=1e-3,
    )
    assert_allclose(fit.model.given(rows[["x", "z"]]).mean, theirs.predict(), rtol=1e-6)
    assert_allclose(fit.model.given(rows).logpdf(rows.y), fit.model.logpdf(rows))
    posterior = fit.model.predict_proba(rows)
    assert (posterior[rows.y > 0, 1] == 0).all()
    assert posterior[:, 1].sum() == pytest.approx(fit.model.given(rows).weights[:, 1].sum())


def test_an_inflated_regression_does_what_a_regression_does(tmp_path):
    rows, parts = counts(), [ZERO, ef.Regression(ef.Poisson(), "y ~ x + g")]
    model = ef.Mixture(parts, weights_on="~ z + g")
    fit, constant = model.fit(rows), ef.Mixture(parts).fit(rows)
    assert ef.lr_test(constant, fit).df == 2
    with pytest.raises(ValueError, match="number of components"):
        ef.lr_test(parts[1].fit(rows), fit)
    assert ef.compare([parts[1], model], rows).best.model == fit.model
    rows.to_csv(tmp_path / "a.csv", index=False)
    assert_same_fit(model.fit(ef.scan(tmp_path / "a.csv")), fit, 1e-8)
    keys = np.arange(len(rows)) % 2
    fits = model.fit(rows, by=keys)
    assert_same_fit(fits[1], model.fit(rows[1::2]), 1e-7)
    assert_allclose(
        fits.model.given(rows, by=keys).mean[1::2], fits[1].model.given(rows[1::2]).mean
    )
    ef.save([model, fit], tmp_path / "a.json")
    for blank, again in (ef.load(tmp_path / "a.json"), pickle.loads(pickle.dumps([model, fit]))):
        assert blank == model and again.model == fit.model and again.summary() == fit.summary()
    error = fit.stderr["weights.coef"][0, 0]
    assert fit.with_stderr(rows, "robust").stderr["weights.coef"][0, 0] == pytest.approx(
        error, rel=0.2
    )
    assert fit.bootstrap(rows, 200, rng=0).params["weights.coef"][:, 0, 0].std() == pytest.approx(
        error, rel=0.3
    )
    low, high = fit.profile_confint("weights.coef", data=rows)["weights.coef"]
    assert (high - low)[0, 0] == pytest.approx(3.92 * error, rel=0.05)


def test_a_density_gives_way_to_its_atoms(rng):
    rows = pd.DataFrame({"x": rng.normal(size=600)})
    rows["y"] = rng.choice([0, 1, np.nan], 600, p=[0.2, 0.1, 0.7])
    inside = rows.y.isna()
    rows.loc[inside, "y"] = rng.beta(3, np.exp(1 + rows.x[inside] / 2))
    shares = ef.Regression(ef.Beta(), "y", "x")
    fit = ef.Mixture([ZERO, shares, ef.PointMass(value=1)], weights_on="x").fit(rows)
    kinds = ef.Regression(ef.Categorical(), "kind", "x").fit(
        rows.assign(kind=np.where(inside, 0.5, rows.y))
    )
    assert fit.loglik == pytest.approx(kinds.loglik + shares.fit(rows[inside]).loglik)
    assert_allclose(fit.params["weights.coef"], kinds.params["coef"], rtol=1e-7)


def test_no_excess_of_zeros_is_a_boundary(rng):
    rows = {"x": rng.normal(size=300), "y": rng.binomial(4, 0.5, 300)}
    plain = ef.Regression(ef.Poisson(), "y", "x")
    fit = ef.Mixture([ZERO, plain]).fit(rows)
    assert fit.status == "boundary" and "weights.intercept" in fit.notes[0]
    assert fit.loglik == pytest.approx(plain.fit(rows).loglik, abs=1e-6)


def test_latent_classes_with_covariates(tmp_path):
    rows = answers()
    rows.loc[:4, "age"], rows.loc[5:9, "q0"] = np.nan, None
    items = ef.Independent(dict.fromkeys(ITEMS, ef.Categorical()))
    model = ef.Mixture(items, 2, weights_on=["age", "sex"])
    fit = model.fit(rows, rng=0)
    assert (fit.status, fit.n, fit.n_missing, fit.n_params) == ("converged", 1495, 10, 13)

    kept = rows[5:]
    design = np.column_stack([np.ones(1495), kept.age, kept.sex == "m"])
    yes = (kept[ITEMS] == "yes").to_numpy()

    def loglik(theta):
        chances = np.where(yes, theta[3:].reshape(2, 1, 5), 1 - theta[3:].reshape(2, 1, 5))
        each = np.where(kept[ITEMS].isna().to_numpy(), 1, chances).prod(axis=-1)
        second = special.expit(design @ theta[:3])
        return np.log((1 - second) * each[0] + second * each[1]).sum()

    def flat(figures):
        probs = [figures[f"{j}.{item}.probs"][1] for j in (0, 1) for item in ITEMS]
        return np.concatenate([figures["weights.intercept"], figures["weights.coef"][0], probs])

    theta, errors = flat(fit.params), flat(fit.stderr)
    assert fit.loglik == pytest.approx(loglik(theta))
    assert np.abs(numdiff.approx_fprime(theta, loglik, centered=True) * errors).max() < 1e-3
    assert_allclose(
        errors, np.sqrt(np.diag(np.linalg.inv(-numdiff.approx_hess3(theta, loglik)))), rtol=1e-3
    )
    assert abs(theta[1]) == pytest.approx(0.1, abs=3 * errors[1])
    assert fit.model.predict(rows)[:6].tolist()[:5] == [-1] * 5
    assert ef.lr_test(ef.Mixture(items, 2).fit(kept, rng=0), fit).df == 2
    assert set(fit.model.sample(kept, rng=0)) == set(ITEMS)
    ef.save(fit, tmp_path / "a.json")
    assert ef.load(tmp_path / "a.json").summary() == fit.summary()
    assert model.fit(rows, start=fit.model).loglik == pytest.approx(fit.loglik)


@pytest.mark.parametrize(
    "component",
    [ef.Normal(), ef.MultivariateNormal(), ef.Regression(ef.Normal(), "level", "age")],
    ids=repr,
)
def test_components_of_numbers(component):
    rows = answers()[["age", "level"]]
    fit = ef.Mixture(component, 2, weights_on="age").fit(rows, rng=0)
    assert abs(fit.params["weights.coef"][0, 0]) == pytest.approx(
        0.1, abs=3 * fit.stderr["weights.coef"][0, 0]
    )
    assert_allclose(
        fit.model.predict_proba(rows).sum(axis=0),
        fit.model.given(rows).weights.sum(axis=0),
        rtol=1e-4,
    )
    assert (np.diff(fit.trace) > -1e-8).all()


def test_what_is_refused():
    rows, line = answers(50), ef.Regression(ef.Normal(), "level", "age")
    with pytest.raises(ef.DataError, match="one column"):
        ef.Mixture(ef.Normal(), 2, weights_on="age").fit(rows)
    with pytest.raises(ValueError, match="cannot follow 'level'"):
        ef.Mixture(line, 2, weights_on="level")
    with pytest.raises(ValueError, match="not both"):
        ef.Mixture(line, 2, weights_on="age", weights=[0.5, 0.5])
    with pytest.raises(TypeError, match="one regression"):
        ef.Mixture([ZERO, line, line])
    with pytest.raises(ValueError, match="one regression"):
        ef.Mixture([ZERO, line]).fit(rows, event=rows.age > 0)


@pytest.mark.parametrize("family", [ef.Gamma(), ef.Normal(), ef.LogNormal()], ids=repr)
def test_the_second_of_two_parts_has_its_own_errors(family, rng):
    x = rng.normal(size=200)
    rows = pd.DataFrame({"x": x, "y": rng.lognormal(x / 2, 1.5) * (rng.logistic(x) > 0)})
    regression = ef.Regression(family, "y", "x")
    fit = ef.Mixture([ef.PointMass(value=0), regression], weights_on="x").fit(rows)
    alone, gate = (
        regression.fit(rows[rows.y > 0]),
        sm.Logit(rows.y > 0, sm.add_constant(x)).fit(disp=0),
    )
    assert_allclose(fit.confint()["1.coef"], alone.confint()["coef"], rtol=1e-7)
    assert_allclose(fit.stderr["weights.coef"].ravel(), gate.bse.iloc[1], rtol=1e-7)


@pytest.mark.parametrize("family", [ef.Gamma(shape=2), ef.Poisson()], ids=repr)
def test_residuals_beside_a_point_mass(family, rng):
    parts = [ef.Regression(family, "y", "x", intercept=1, coef=[0.5]), ef.PointMass(value=0)]
    model, rows = ef.Mixture(parts, weights=[0.7, 0.3]), {"x": rng.normal(size=4000)}
    rows["y"] = model.sample(rows, rng=rng)
    rows["x"][0] = np.nan
    first, *quantile = model.residuals(rows, rng=rng)
    assert np.isnan(first) and stats.kstest(quantile, "norm").pvalue > 1e-3
    assert_allclose(np.nanvar(model.residuals(rows, "pearson")), 1, atol=0.15)
    assert_allclose(model.residuals(rows, "response"), rows["y"] - 0.7 * np.exp(1 + rows["x"] / 2))
    with pytest.raises(ef.DataError, match=r"given\(data\).mean"):
        model.predict({"x": [1]})


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1000, -39_500), (1e-6, 0), (1, 2000)])
def test_a_separated_gate_says_so_in_any_units(unit, origin, rng):
    steps, x = np.arange(80.0), rng.normal(np.repeat([0, 12], 40))
    overlapping = steps.copy()
    overlapping[[39, 40]] = 40, 39
    model = ef.Mixture(ef.Normal(), 2, weights_on="z")
    whole, partial, steep = (
        model.fit({"x": x, "z": origin + unit * z}, rng=0)
        for z in (steps, 1.0 * (steps >= 60), overlapping)
    )
    assert (whole.status, partial.status, steep.status) == ("boundary", "boundary", "converged")
    assert "no finite estimate of weights.intercept and weights.coef" in whole.notes[0]
    assert ("weights.intercept" in partial.notes[0]) == bool(origin)
    assert whole.params["1.mean"] == pytest.approx(x[40:].mean())
