"""Gradient descent and regression."""

import math
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from numpy.testing import assert_allclose
from race import Race, race, random

import expfam as ef


@race("Gradient descent, LogSeries, 1e6 fixed steps", "The same loop in Python", 5, 9)
def test_gradient_descent():
    x, steps, step = random().logseries(0.8, 1000), 1_000_000, 1e-5
    mean, base = float(x.mean()), float(np.log(x).mean())
    solver = ef.GradientDescent(step=step, tol=0, max_iter=steps)

    def ours():
        with warnings.catch_warnings(action="ignore", category=ef.ConvergenceWarning):
            return ef.LogSeries().fit(x, solver=solver, start=ef.LogSeries(p=0.5)).trace

    def peer():
        exp, log, log1p, logit, trace = math.exp, math.log, math.log1p, 0.0, []
        for _ in range(steps + 1):
            odds = exp(logit)
            rate = log1p(odds)
            trace.append(log(rate) - mean * (logit - rate))
            logit -= step * (odds / rate - mean) / (1 + odds)
        return trace

    def check(trace, losses):
        assert_allclose(trace, -len(x) * (np.array(losses) + base), rtol=1e-9)

    return Race(ours, peer, check)


def regression(family, peer):
    rng = random()
    columns = rng.normal(size=(1_000_000, 20))
    frame, on = pd.DataFrame(columns).add_prefix("x"), [f"x{j}" for j in range(20)]
    truth = ef.Regression(family, "y", on, intercept=0.2, coef=rng.normal(0, 0.2, 20))
    y = frame["y"] = truth.sample(frame, rng=rng).astype(float)

    def check(fit, theirs):
        assert_allclose(np.append(fit.params["intercept"], fit.params["coef"]), theirs, atol=1e-6)

    return Race(lambda: truth.unset().fit(frame), peer(columns, y), check)


def by_statsmodels(model):
    def prepare(columns, y):
        design = sm.add_constant(columns)
        return lambda: model(y, design, check_rank=False).fit(disp=False).params

    return prepare


def by_glum(family):
    def fit(columns, y):
        found = GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=1e-7).fit(
            columns, y
        )
        return np.append(found.intercept_, found.coef_)

    return lambda columns, y: lambda: fit(columns, y)


@race("Logistic regression, 1e6 × 20", "statsmodels `Logit`")
def test_logistic_beside_statsmodels():
    return regression(ef.Bernoulli(), by_statsmodels(sm.Logit))


@race("Logistic regression, 1e6 × 20", "glum")
def test_logistic_beside_glum():
    return regression(ef.Bernoulli(), by_glum("binomial"))


@race("Poisson regression, 1e6 × 20", "statsmodels `Poisson`")
def test_poisson_beside_statsmodels():
    return regression(ef.Poisson(), by_statsmodels(sm.Poisson))


@race("Poisson regression, 1e6 × 20", "glum")
def test_poisson_beside_glum():
    return regression(ef.Poisson(), by_glum("poisson"))
