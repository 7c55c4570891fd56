"""Regression."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from lifelines import WeibullAFTFitter
from numpy.testing import assert_allclose
from race import Race, race, random
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import expfam as ef

ROWS = 1_000_000
TOL = 1e-7  # for the peers, which then agree with the maximum to a thousandth of a standard error


def simulated(family, n_rows=ROWS, width=20):
    """The columns, a frame of those and of y, and the model that y was drawn from."""
    rng = random()
    columns = rng.normal(size=(n_rows, width))
    frame = pd.DataFrame(columns).add_prefix("x")
    truth = ef.Regression(family, "y", list(frame), intercept=0.2, coef=rng.normal(0, 0.2, width))
    frame["y"] = truth.sample(frame, rng=rng).astype(float)
    return columns, frame, truth


def coefficients(fit):
    return np.append(fit.params["intercept"], fit.params["coef"])


def regression(family, peer, agreement=1e-6, **size):
    """`peer` takes the columns and y, and gives a call that returns the coefficients."""
    columns, frame, truth = simulated(family, **size)
    on = list(truth.on)

    def ours():
        return ef.Regression(family, "y", on).fit(frame)

    def check(fit, theirs):
        assert_allclose(coefficients(fit), theirs, atol=agreement)

    return Race(ours, peer(columns, frame["y"].to_numpy()), check)


def by_statsmodels(model):
    def prepare(columns, y):
        design = sm.add_constant(columns)
        return lambda: model(y, design, check_rank=False).fit(disp=False).params

    return prepare


def by_estimator(estimator):
    def fit(columns, y):
        estimator.fit(columns, y)
        return np.append(estimator.intercept_, estimator.coef_)

    return lambda columns, y: lambda: fit(columns, y)


def by_glum(family):
    return GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=TOL, drop_first=True)


@race("Logistic regression, 1e6 × 20", "scikit-learn, L-BFGS")
def test_logistic_beside_lbfgs():
    return regression(ef.Bernoulli(), by_estimator(LogisticRegression(C=np.inf, tol=TOL)))


@race("Logistic regression, 1e6 × 20", "scikit-learn's default `tol`, which stops 2.5e-4 short")
def test_logistic_beside_the_default():
    return regression(ef.Bernoulli(), by_estimator(LogisticRegression(C=np.inf)), agreement=3e-4)


@race("Logistic regression, 1e6 × 20", "scikit-learn, Newton-Cholesky")
def test_logistic_beside_newton():
    peer = LogisticRegression(C=np.inf, tol=TOL, solver="newton-cholesky")
    return regression(ef.Bernoulli(), by_estimator(peer))


@race("Logistic regression, 1e6 × 20", "statsmodels `Logit`")
def test_logistic_beside_statsmodels():
    return regression(ef.Bernoulli(), by_statsmodels(sm.Logit))


@race("Logistic regression, 1e4 × 10", "statsmodels `Logit`")
def test_some_rows_beside_statsmodels():
    return regression(ef.Bernoulli(), by_statsmodels(sm.Logit), n_rows=10_000, width=10)


@race("Logistic regression, 100 × 3", "statsmodels `Logit`")
def test_few_rows_beside_statsmodels():
    return regression(ef.Bernoulli(), by_statsmodels(sm.Logit), n_rows=100, width=3)


@race("Poisson regression, 1e6 × 20", "scikit-learn, L-BFGS")
def test_poisson_beside_lbfgs():
    return regression(ef.Poisson(), by_estimator(PoissonRegressor(alpha=0, tol=1e-5)))  # enough


@race("Poisson regression, 1e6 × 20", "glum")
def test_poisson_beside_glum():
    return regression(ef.Poisson(), by_estimator(by_glum("poisson")))


@race("Poisson regression, 1e6 rows, factors of 10, 100 and 1000 levels, 4 numbers", "glum")
def test_factors():
    rng = random()
    numbers = rng.normal(size=(ROWS, 4))
    frame, log_mean = pd.DataFrame(numbers).add_prefix("x"), numbers @ rng.normal(0, 0.2, 4)
    for n_levels in (10, 100, 1000):
        codes = rng.integers(0, n_levels, ROWS)
        frame[f"g{n_levels}"] = pd.Categorical(codes)
        log_mean += rng.normal(0, 0.3, n_levels)[codes]
    y = rng.poisson(np.exp(log_mean))
    rows = frame.assign(y=y)

    def check(fit, theirs):
        assert_allclose(coefficients(fit), theirs, atol=1e-4)  # whose errors are about 0.04

    return Race(
        lambda: ef.Regression(ef.Poisson(), "y", list(frame)).fit(rows),
        by_estimator(by_glum("poisson"))(frame, y),
        check,
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning:lifelines")
@race("Weibull regression, 1e6 × 20, a third censored", "lifelines")
def test_censored():
    _, frame, truth = simulated(ef.Weibull(shape=1.5))
    on, limits = list(truth.on), np.random.default_rng(1).exponential(3, ROWS)
    frame["failed"], frame["y"] = frame["y"] < limits, np.minimum(frame["y"], limits)
    assert 0.32 < 1 - frame["failed"].mean() < 0.35

    def check(fit, theirs):
        assert fit.loglik >= theirs.log_likelihood_ - 1e-6
        assert_allclose(coefficients(fit), theirs.params_["lambda_"][["Intercept", *on]], atol=1e-4)

    return Race(
        lambda: ef.Regression(ef.Weibull(), "y", on).fit(frame, event="failed"),
        lambda: WeibullAFTFitter().fit(frame, "y", "failed"),
        check,
    )
