"""Errors about the options of families, fits and comparisons, and the calls that they advise."""

import numpy as np
import pytest

import expfam as ef

RNG = np.random.default_rng(0)
X = RNG.gamma(2, size=40)
ROWS = RNG.normal(size=(40, 3))
GAPPED = np.where(np.arange(120).reshape(40, 3) == 0, np.nan, ROWS)
TABLE = {"x": ROWS[:, 0], "y": X}
TIED = [1, 1, 1, 1, 2]
LINE = ef.Regression(ef.Normal(), "y ~ x")
NORMAL = ef.MultivariateNormal()
INFLATED = ef.Mixture([ef.PointMass(value=0), ef.Gamma()])
COUNTS = RNG.multinomial(6, [0.5, 0.5], 20)
POISSONS = ef.Independent([ef.Poisson()] * 2)


def mean(model):
    return model.mean


def by_moments():
    return ef.Gamma().fit(X, method="moments")


def unit_normal(centre):
    return ef.Normal(mean=centre, sd=1)


# A call that fails, some words of its advice, and the call that follows the advice.
CASES = [
    (
        lambda: LINE.fit(TABLE, l2=1).bootstrap(TABLE, 5),
        "l2=",
        lambda: LINE.fit(TABLE, l2=1).bootstrap(TABLE, 5, l2=1),
    ),
    (
        lambda: NORMAL.fit(ROWS, l1=1).bootstrap(ROWS, 5),
        "graph=fit.model.graph",
        lambda: (
            ef.MultivariateNormal(graph=NORMAL.fit(ROWS, l1=1).model.graph)
            .fit(ROWS)
            .bootstrap(ROWS, 5)
        ),
    ),
    (
        lambda: by_moments().bootstrap(X, 5, solver=ef.Newton()),
        "take no solver=",
        lambda: by_moments().bootstrap(X, 5, method="moments"),
    ),
    (
        lambda: by_moments().interval(mean),
        'Use method="bootstrap"',
        lambda: by_moments().interval(mean, "bootstrap", data=X),
    ),
    (
        lambda: ef.Uniform().fit(X).interval(mean),
        'Use method="bootstrap"',
        lambda: ef.Uniform().fit(X).interval(mean, "bootstrap", data=X),
    ),
    (
        lambda: ef.Poisson().fit([0, 0]).interval(mean),
        'Use method="profile"',
        lambda: ef.Poisson().fit([0, 0]).interval(mean, "profile", data=[0, 0]),
    ),
    (
        lambda: by_moments().interval(mean, "bootstrap", data=X, n_resamples=20),
        "Raise n_resamples=",
        lambda: by_moments().interval(mean, "bootstrap", data=X, n_resamples=50),
    ),
    (
        lambda: by_moments().profile_confint(),
        "method='moments'",
        lambda: ef.Gamma().fit(X).profile_confint(),
    ),
    (
        lambda: ef.Normal().fit(X, ddof=1).profile_confint(),
        "without ddof=",
        lambda: ef.Normal().fit(X).profile_confint(),
    ),
    (
        lambda: ef.Weibull().fit(X).profile_confint(X),
        "as data=",
        lambda: ef.Weibull().fit(X).profile_confint("shape", data=X),
    ),
    (
        lambda: ef.Pareto().fit(X).with_stderr(X, "robust"),
        "Hold it fixed",
        lambda: ef.Pareto(scale=X.min()).fit(X).with_stderr(X, "robust"),
    ),
    (
        lambda: ef.Gamma().fit(X, solver=ef.Newton(max_iter=1)),
        "Raise max_iter=",
        lambda: ef.Gamma().fit(X, solver=ef.Newton(max_iter=50)),
    ),
    (
        lambda: ef.Gamma().fit(X, solver=ef.GradientDescent(step=1e3)),
        "step=",
        lambda: ef.Gamma().fit(X, solver=ef.GradientDescent()),
    ),
    (lambda: ef.minimize(abs, None, 1.0), "gradient", lambda: ef.minimize(np.cosh, np.sinh, 1.0)),
    (lambda: ef.StudentT().fit(TIED), "divided by", lambda: ef.StudentT(df=5).fit(TIED)),
    (lambda: ef.compare(ef.Gamma(), X), "[Gamma()]", lambda: ef.compare([ef.Gamma()], X)),
    (lambda: ef.compare(X, [ef.Gamma()]), "then the data", lambda: ef.compare([ef.Gamma()], X)),
    (
        lambda: ef.compare([ef.Tweedie(), ef.Gamma()], X),
        "Mixture([PointMass(value=0)",
        lambda: ef.compare([ef.Tweedie(), INFLATED], X),
    ),
    (
        lambda: ef.compare([ef.Multinomial(), POISSONS], COUNTS),
        "trials=",
        lambda: ef.compare([ef.Multinomial(trials=6), POISSONS], COUNTS),
    ),
    (
        lambda: ef.lr_test(ef.Gamma().fit(X), ef.Exponential().fit(X)),
        "Swap",
        lambda: ef.lr_test(ef.Exponential().fit(X), ef.Gamma().fit(X)),
    ),
    (
        lambda: ef.lr_test(ef.Exponential().fit(X), ef.Normal().fit(X)),
        "compare()",
        lambda: ef.compare([ef.Exponential(), ef.Normal()], X),
    ),
    (lambda: NORMAL.fit(GAPPED, ddof=1), "drop those rows", lambda: NORMAL.fit(GAPPED[1:], ddof=1)),
    (
        lambda: ef.MultivariateNormal(graph=(0, 1)),
        "[(0, 1), (1, 2)]",
        lambda: ef.MultivariateNormal(graph=[(0, 1)]),
    ),
    (
        lambda: ef.VonMisesFisher(direction=[1, 0], kappa=1).logpdf([[1, np.nan]]),
        "all its entries NaN",
        lambda: ef.VonMisesFisher(direction=[1, 0], kappa=1).logpdf([[np.nan, np.nan]]),
    ),
    (lambda: ef.Independent(ef.Gamma()), "in a list", lambda: ef.Independent([ef.Gamma()])),
    (
        lambda: ef.Pareto().from_natural([-3]),
        "Pareto(scale=1)",
        lambda: ef.Pareto(scale=1).from_natural([-3]),
    ),
    (
        lambda: ef.Curved(unit_normal, {"centre": 1}, {"centre": 3}),
        "(low, high)",
        lambda: ef.Curved(unit_normal, {"centre": 1}, {"centre": (None, 3)}),
    ),
    (
        lambda: ef.Custom(np.sin, (0, 1)).fit([0.2, 0.5]),
        "Interval(0, 1)",
        lambda: ef.Custom(np.sin, ef.Interval(0, 1)).fit([0.2, 0.5]),
    ),
]


@pytest.mark.parametrize(("failing", "advice", "mended"), CASES, ids=[case[1] for case in CASES])
def test_the_advice_works(failing, advice, mended):
    with pytest.raises((ValueError, TypeError, ef.ConvergenceWarning)) as caught:
        failing()
    assert advice in str(caught.value)
    mended()  # any warning is an error too


def test_an_unfinished_fit_is_named_as_such():
    with pytest.warns(ef.ConvergenceWarning):
        fit = ef.Gamma().fit(X, solver=ef.Newton(max_iter=1))
    with pytest.raises(ValueError, match="status is 'max_iter'"):
        fit.profile_confint()
