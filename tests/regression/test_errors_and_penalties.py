"""Robust errors, profiles, tests and penalties."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_equal
from scipy import special
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge

import expfam as ef


def table(n=400):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(
        {"x": rng.normal(size=n), "z": rng.normal(30, 2, n), "firm": rng.integers(0, 20, n)}
    )
    rows["g"] = rng.choice([*"abc"], n)
    rows["wide"] = rng.choice([f"w{j:02}" for j in range(20)], n)
    rows["y"] = rng.poisson(np.exp(1 + 0.4 * rows.x + rng.normal(0, 0.4, 20)[rows.firm]))
    return rows


ROWS = table()


def both(figures):
    return np.append(figures["intercept"], figures["coef"])


@pytest.mark.parametrize("terms", ["x + z", "g + wide + x + z + I(z**2)"])
def test_robust_errors(terms):
    formula, clusters = f"y ~ {terms}", {"groups": ROWS.firm}
    line, counts = (
        ef.Regression(family, formula).fit(ROWS) for family in (ef.Normal(), ef.Poisson())
    )
    ols, glm = smf.ols(formula, ROWS), smf.glm(formula, ROWS, family=sm.families.Poisson())
    assert_allclose(
        both(line.with_stderr(ROWS, "robust").stderr), ols.fit(cov_type="HC1").bse, rtol=1e-6
    )
    clustered = line.with_stderr(ROWS, cluster=ROWS.firm)
    theirs = ols.fit(cov_type="cluster", cov_kwds=clusters, use_t=True)
    assert_allclose(both(clustered.pvalues), theirs.pvalues, rtol=1e-5)
    assert_allclose(
        both(counts.with_stderr(ROWS, "robust").stderr), glm.fit(cov_type="HC0").bse, rtol=1e-6
    )
    theirs = glm.fit(cov_type="cluster", cov_kwds={**clusters, "use_correction": False})
    assert_allclose(
        counts.with_stderr(ROWS, cluster="firm").cov, theirs.cov_params() * 20 / 19, rtol=1e-4
    )
    assert "20 clusters" in clustered.summary() and "robust" not in line.summary()


def test_robust_errors_of_any_model(rng, tmp_path):
    amounts, weights = rng.lognormal(size=400), rng.integers(1, 4, 400)
    constant, event = {"y": amounts}, amounts < 3
    for options in ({}, {"cluster": ROWS.firm.to_numpy()}):
        ends = {"event": event, "sample_weight": weights}
        plain = ef.Weibull().fit(amounts, **ends).with_stderr(amounts, "robust", **options, **ends)
        fit = ef.Regression(ef.Weibull(), "y", []).fit(constant, **ends)
        fit = fit.with_stderr(constant, "robust", **options, **ends)
        assert_allclose(plain.stderr["shape"], fit.stderr["shape"], rtol=1e-5)
        assert_allclose(
            plain.stderr["scale"] / plain.params["scale"], fit.stderr["intercept"], rtol=1e-5
        )
    ef.save([plain, fit], tmp_path / "a.json")
    assert [each.summary() for each in ef.load(tmp_path / "a.json")] == [
        plain.summary(),
        fit.summary(),
    ]
    mean = ef.Normal().fit(amounts).with_stderr(amounts, "robust")
    assert mean.stderr["mean"] == pytest.approx(amounts.std() / 20)
    # Each row five times over, as a cluster, says no more than it did once.
    x = np.append(rng.normal(size=300), rng.normal(5, 1, 200))
    once = ef.Mixture(ef.Normal(), 2).fit(x, rng=0).with_stderr(x, "robust")
    often = ef.Mixture(ef.Normal(), 2).fit(x.repeat(5), rng=0)
    often = often.with_stderr(x.repeat(5), cluster=np.arange(500).repeat(5))
    assert_allclose(often.cov, once.cov * 500 / 499, rtol=2e-3, atol=1e-8)
    for fit, message in [
        (ef.HMM(ef.Normal(), 2).fit(x, rng=0), "independent"),
        (ef.Uniform().fit(x), "bound"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.with_stderr(x, "robust")


@pytest.mark.parametrize(
    ("family", "link", "options"),
    [
        (ef.Poisson(), "log", {}),
        (ef.Poisson(), "identity", {}),
        (ef.NegativeBinomial(), "log", {}),
        (ef.Normal(), "identity", {"event": ROWS.y[:60] < 6}),
    ],
    ids=str,
)
def test_each_end_of_a_profile_is_where_the_test_rejects(family, link, options):
    rows = ROWS[:60]
    fit = ef.Regression(family, "y ~ x + z + g", link=link).fit(rows, **options)
    intervals = fit.profile_confint(data=rows, **options)
    for low_or_high in (0, 1):
        held = rows.assign(o=intervals["coef"][low_or_high][1] * (rows.z - 30))
        null = ef.Regression(family, "y ~ x + g + offset(o)", link=link).fit(held, **options)
        assert fit.loglik - null.loglik == pytest.approx(1.92073, abs=1e-4)
        for name in fit.params.keys() & {"size", "sd"}:
            fixed = family.with_values({name: intervals[name][low_or_high]})
            null = ef.Regression(fixed, "y ~ x + z + g").fit(rows, **options)
            assert fit.loglik - null.loglik == pytest.approx(1.92073, abs=1e-4)
    if fit.status == "converged":
        ends = fit.interval(lambda model: model.coef[0], "profile", data=rows, **options)[1:]
        assert_allclose(ends, np.array(intervals["coef"])[:, 0], rtol=1e-4)


def test_nesting():
    def fit(family, formula, **options):
        return ef.Regression(family, formula, **options).fit(ROWS)

    plain, wide = fit(ef.Poisson(), "y ~ x + g"), fit(ef.NegativeBinomial(), "y ~ x + g")
    assert ef.lr_test(plain, fit(ef.Poisson(), "y ~ g:x + g:wide", exposure=None)).df == 59
    test = ef.lr_test(plain, wide)
    assert test.pvalue == pytest.approx(special.chdtrc(1, test.statistic) / 2)
    assert ef.lr_test(wide, fit(ef.NegativeBinomial(), "y ~ x + g", varying={"size": "x"})).df == 1
    for other in (fit(ef.Poisson(), "y ~ x + wide"), fit(ef.Poisson(), "y ~ x * g", exposure="z")):
        with pytest.raises(ValueError, match="not nested"):
            ef.lr_test(plain, other)
    with pytest.raises(ValueError, match="different data"):
        ef.lr_test(plain, ef.Regression(ef.Poisson(), "y ~ x * g").fit(ROWS.assign(y=ROWS.y // 2)))


@pytest.mark.parametrize(("n", "width"), [(200, 8), (30, 80)])
@pytest.mark.parametrize(("l1", "l2"), [(0, 3), (2, 0), (4, 1)])
def test_penalties_agree_with_scikit_learn(n, width, l1, l2, rng):
    columns = rng.normal(size=(n, width)) + rng.normal(size=(n, 1)) + 3
    signal = columns[:, 0] - 2 * columns[:, 1] + 3
    rows = {
        **dict(enumerate(columns.T)),
        "y": rng.normal(signal),
        "b": rng.random(n) < special.expit(signal),
    }
    line = ef.Regression(ef.Normal(sd=1), "y", range(width)).fit(rows, l1=l1, l2=l2)
    theirs = ElasticNet((l1 + l2) / n, l1_ratio=l1 / (l1 + l2), tol=1e-13, max_iter=10**6)
    theirs = theirs if l1 else Ridge(l2)
    theirs.fit(columns, rows["y"])
    assert_allclose(both(line.params), np.append(theirs.intercept_, theirs.coef_), atol=1e-6)
    assert line.stderr["coef"] is None and line.n_params == 1 + np.count_nonzero(
        line.params["coef"]
    )
    # For any family, the slope of the likelihood balances that of the penalty.
    fit = ef.Regression(ef.Bernoulli(), "b", range(width)).fit(rows, l1=l1, l2=l2)
    residuals, coef = fit.model.residuals(rows, "response"), fit.params["coef"]
    slopes = residuals @ columns - l2 * coef
    assert abs(residuals.sum()) < 1e-9 and np.abs(slopes).max() < l1 + 1e-7
    assert_allclose(slopes[coef != 0], l1 * np.sign(coef[coef != 0]), atol=1e-7)


@pytest.mark.parametrize("penalty", [{"l1": 5}, {"l2": 5}])
def test_penalties_with_a_dispersion_and_a_wide_factor(penalty):
    fit = ef.Regression(ef.Normal(), "y ~ wide + x").fit(ROWS, **penalty)
    residuals, coef = fit.model.residuals(ROWS, "response"), fit.params["coef"]
    assert fit.params["sd"] ** 2 == pytest.approx(np.mean(residuals**2))
    columns = np.column_stack([pd.get_dummies(ROWS.wide, drop_first=True, dtype=float), ROWS.x])
    slopes = residuals @ columns / fit.params["sd"] ** 2
    expected = 5 * (
        coef if "l2" in penalty else np.where(coef, np.sign(coef), slopes.clip(-5, 5) / 5)
    )
    assert_allclose(slopes, expected, atol=1e-7)


def test_a_penalty_is_the_way_out_of_separation():
    rows = {"x": np.arange(8.0), "y": np.arange(8) > 3}
    model = ef.Regression(ef.Bernoulli(), "y", "x")
    with pytest.raises(ef.NoMLEError, match="Pass l2="):
        model.fit(rows)
    theirs = LogisticRegression(C=100, tol=1e-12, solver="newton-cholesky").fit(
        rows["x"][:, None], rows["y"]
    )
    fit = model.fit(rows, l2=0.01)
    assert_allclose(both(fit.params), np.append(theirs.intercept_, theirs.coef_), rtol=1e-6)
    assert model.fit(rows, l1=1e-6).status == "converged"
    with pytest.raises(ValueError, match="pass its"):
        fit.bootstrap(rows)
    with pytest.warns(ef.GroupWarning):  # some resamples have one outcome
        assert np.nanmin(fit.bootstrap(rows, 500, rng=0, l2=0.01).params["coef"]) > 0
    with pytest.raises(ValueError, match="l1 must be"):
        model.fit(rows, l1=-1)


def test_regressions_of_version_1_open_with_their_figures():
    stored = ef.load(Path(__file__).parents[1] / "stored" / "v1_regressions.json.gz")
    assert len(stored) == 8
    for fit, rows, by, figures in stored:
        assert_equal(fit.params, figures["params"])
        assert_allclose(fit.loglik, figures["loglik"], rtol=1e-12)
        assert_allclose(fit.cov, figures["cov"], rtol=1e-9, atol=1e-15)
        assert_allclose(fit.model.predict(rows, **by), figures["predict"], rtol=1e-13)
        for name, ends in fit.confint().items():
            assert_allclose(fit.stderr[name], figures["stderr"][name], rtol=1e-10)
            assert_allclose(ends, figures["confint"][name], rtol=1e-9)
        assert fit.summary() and fit.model.coef_labels == ("a", ("b", 1))


def test_a_row_that_is_left_out_needs_no_cluster(rng):
    rows = pd.DataFrame({"x": rng.normal(size=60), "y": rng.weibull(2, 60), "seen": True})
    rows = rows.assign(firm=rng.choice([*"abcdef"], 60))
    rows.loc[3, ["x", "firm"]] = np.nan
    for options in ({}, {"event": "seen"}):
        fit = ef.Regression(ef.Weibull(), "y", "x").fit(rows, **options)
        found, expected = (
            fit.with_stderr(each, cluster="firm", **options) for each in (rows, rows.dropna())
        )
        assert_allclose(found.cov, expected.cov)
    rows.loc[4, "firm"] = np.nan
    with pytest.raises(ef.DataError, match="cluster= has a missing key at index 4"):
        fit.with_stderr(rows, cluster="firm", event="seen")


def test_a_bootstrap_with_a_held_parameter_prints(rng):
    rows = {"x": rng.normal(size=30), "y": rng.normal(size=30)}
    fits = ef.Regression(ef.Normal(), "y ~ x - 1").fit(rows).bootstrap(rows, 5, rng=0)
    assert "5 converged" in str(fits) and fits.to_frame()["intercept"].tolist() == [0] * 5


def test_what_a_regression_cannot_do_is_said():
    rows = {"x": [1, 2, 3, 4.0], "y": [1, 0, 2, 5], "none": [np.nan] * 4}
    fit = ef.Regression(ef.Poisson(), "y", "x").fit(rows)
    for call, message in {
        lambda: fit.goodness(rows): "residuals",
        lambda: fit.model.given({"x": [1, np.nan]}): "Row 1 has a missing column",
        lambda: ef.Regression(ef.Poisson(), "y", ["x", "none"]).fit(rows): r"\['none'\] have no",
        lambda: ef.Regression(ef.Gamma(), "y", "x").fit(rows): "Gamma regression needs",
        lambda: ef.Regression(ef.Bernoulli(), "y", "x", exposure="t"): "offset=",
        lambda: ef.Regression(ef.Normal(), "y ~ z + (x - 1)^2"): r"I\(\(x-1\)\*\*2\)",
        lambda: ef.Regression(ef.Normal(), "y ~ (log(x))**2"): "For a power",
        lambda: ef.Regression(ef.Normal(), "y ~ x | z"): "weights_on",
        lambda: ef.Regression(ef.Weibull(), "Surv(y, seen) ~ x"): "event=",
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
