"""An error about the data names the family and a way out, and that way out works."""

import re

import numpy as np
import pandas as pd
import pytest

import expfam as ef

RNG = np.random.default_rng(0)
AMOUNTS = RNG.gamma(2, size=60)
RAIN = np.where(np.arange(60) % 6 == 3, 0, AMOUNTS)
SHARES = RNG.beta(2, 3, 60)
COUNTS = RNG.poisson(2, 60)
ROWS = RNG.gamma(3, size=(20, 3))
FRAME = pd.DataFrame({"y": RAIN, "x": RNG.normal(size=60), "k": np.arange(60) // 30, "n": 12})


class Lomax(ef.Family):
    shape = ef.Positive()
    support = ef.Interval(0, np.inf)

    def log_density(self, x):
        return np.log(self.shape) - (self.shape + 1) * np.log1p(x)


def complaint(model, data, **options):
    with pytest.raises(ef.DataError) as caught:
        model.fit(data, **options)
    return str(caught.value)


def advised_mixture(message):
    """The model that the message spells out."""
    code = re.search(r"Mixture\(\[.*\]\)", message)[0].replace("...", '"y ~ x"')
    return eval(code, vars(ef).copy())


@pytest.mark.parametrize(
    ("family", "x"),
    [
        (ef.Gamma(), RAIN),
        (ef.LogNormal(), RAIN),
        (ef.InverseGaussian(), RAIN),
        (ef.Weibull(), RAIN),
        (ef.Truncated(ef.Gamma(), high=20), RAIN),
        (ef.Beta(), np.r_[SHARES, 0]),
        (ef.Beta(), np.r_[SHARES, 1]),
        (ef.Geometric(), COUNTS),
        (ef.LogSeries(), COUNTS),
    ],
    ids=lambda each: repr(each) if isinstance(each, ef.Model) else "",
)
def test_a_value_at_an_open_end_is_given_a_mass_of_its_own(family, x):
    fit = advised_mixture(complaint(family, x)).fit(x)
    is_inside = family.limits.contains(x)
    assert fit.params["weights"][1] == pytest.approx(is_inside.mean(), abs=1e-4)


def regression(family):
    return ef.Regression(family, "y ~ x")


HOLDERS = {
    "Independent": (lambda y: ef.Independent({"x": ef.Normal(), "y": y}), FRAME, "column 'y'"),
    "classes": (
        lambda y: ef.Mixture(ef.Independent({"x": ef.Normal(sd=1), "y": y}), 1),
        FRAME,
        "column 'y'",
    ),
    "BayesNet": (lambda y: ef.BayesNet([("k", "y")], {"y": y}), FRAME, "Node 'y'"),
    "Series": (lambda y: y, FRAME["y"], "column 'y'"),
}


@pytest.mark.parametrize(("holding", "data", "place"), HOLDERS.values(), ids=HOLDERS)
def test_the_advice_on_zeros_holds_inside_other_models(holding, data, place):
    message = complaint(holding(ef.Gamma()), data)
    assert "Gamma needs" in message and place in message and "is 0.0" in message.replace(":", " is")
    assert "zero inflation" in message and "Tweedie()" in message
    assert np.isfinite(holding(advised_mixture(message)).fit(data, rng=0).loglik)


def test_the_advice_on_zeros_holds_for_a_regression():
    message = complaint(regression(ef.Gamma()), FRAME)
    assert "Gamma regression needs" in message and "column 'y'" in message
    alone = regression(ef.Gamma()).fit(FRAME[RAIN > 0]).params["coef"]
    assert advised_mixture(message).fit(FRAME).params["1.coef"] == pytest.approx(alone)
    assert complaint(ef.Mixture(regression(ef.Gamma()), 2), FRAME) == message
    assert regression(ef.Tweedie()).fit(FRAME).status == "converged"


@pytest.mark.parametrize("kind", [ef.Mixture, ef.HMM])
def test_a_point_mass_joins_the_components(kind):
    components = [ef.Gamma(), ef.Weibull(shape=9, scale=5)]
    message = complaint(kind(components), RAIN)
    assert message.startswith("Gamma") and "Add PointMass(value=0)" in message
    assert np.isfinite(kind([ef.PointMass(value=0), *components]).fit(RAIN, rng=0).loglik)


def test_groups_and_censored_rows_get_the_advice_too():
    assert "zero inflation" in complaint(ef.Weibull(), RAIN, event=RAIN < 3)
    with pytest.warns(ef.GroupWarning, match="zero inflation"):
        ef.Gamma().fit(RAIN, by=np.arange(60) % 2)


def with_target(y):
    return FRAME.assign(y=y)


def log_and_itself(x):
    return np.column_stack([np.log(x), x])


ON_HALF_LINE = ef.Custom(log_and_itself, ef.Interval(0, np.inf))
BY_TRIALS = regression(ef.Binomial(trials="n"))
ON_SIMPLEX = ROWS / ROWS.sum(axis=1, keepdims=True)
WITH_A_ZERO = np.vstack([ON_SIMPLEX, [0, 0.5, 0.5]])
LEAVE_OUT = "make them NaN"

# A model and data that it refuses; some words of its advice; and the fits that follow the advice.
CASES = [
    (ef.Gamma(), RAIN, "Tweedie()", [(ef.Tweedie(), RAIN)]),
    (ef.Normal(), [1, 2, np.inf], LEAVE_OUT, [(None, [1, 2, np.nan])]),
    (ef.Gamma(), [1, 2, -999], "make it NaN", [(None, [1, 2, np.nan])]),
    (Lomax(), FRAME["x"], "Normal() or StudentT()", [(ef.Normal(), None), (ef.StudentT(), None)]),
    (ef.Poisson(), [1, -2], "either sign", [(ef.Normal(), None)]),
    (ef.Poisson(), [1, 0.1 * 3 * 10], "np.round", [(None, np.round([1, 0.1 * 3 * 10]))]),
    (ef.NegativeBinomial(), AMOUNTS, "Gamma() or Tweedie()", [(ef.Gamma(), None)]),
    (
        regression(ef.Poisson()),
        with_target(COUNTS / 12),
        "exposure=",
        [(ef.Regression(ef.Poisson(), "y ~ x", exposure="n"), with_target(COUNTS))],
    ),
    (ef.Geometric(), COUNTS, "Add 1", [(None, COUNTS + 1)]),
    (ef.Beta(), 100 * SHARES, "divide them by 100", [(None, SHARES)]),
    (ef.Beta(), SHARES - 1, "(x - low) / (high - low)", [(None, SHARES)]),
    (ef.Bernoulli(), SHARES, "Beta()", [(ef.Beta(), None)]),
    (ef.Bernoulli(), [-1, 1], "Categorical()", [(ef.Categorical(), None)]),
    (ef.Bernoulli(), [1, 2], "Binomial(trials=...)", [(ef.Binomial(trials=2), None)]),
    (ef.Binomial(trials=2), COUNTS, "Raise trials=", [(ef.Binomial(trials=12), None)]),
    (ef.BetaBinomial(trials=2), COUNTS, 'trials="n"', [(BY_TRIALS, with_target(COUNTS))]),
    (BY_TRIALS, with_target(COUNTS + 12), "the failures", [(None, with_target(COUNTS))]),
    (
        ef.Regression(ef.Normal(), "log(y) ~ x"),
        FRAME,
        "write an expression",
        [(ef.Regression(ef.Normal(), "log(y + 1) ~ x"), None), (None, FRAME[RAIN > 0])],
    ),
    (ef.Categorical(states=["a"]), ["a", "b"], "leave states=", [(ef.Categorical(), None)]),
    (ef.Pareto(scale=2), [1, 3, 4], "from scale= up", [(None, [3, 4]), (ef.Pareto(scale=1), None)]),
    (ef.GeneralizedPareto(threshold=1), AMOUNTS, "threshold=", [(None, AMOUNTS[AMOUNTS > 1])]),
    (ef.Uniform(low=0), [-1, 3], "Lower low=", [(ef.Uniform(), None)]),
    (ef.Uniform(high=0), [-1, 3], "Raise high=", [(ef.Uniform(high=3), None)]),
    (ef.Truncated(ef.Poisson(), low=1), COUNTS, "from low=", [(None, COUNTS[COUNTS > 0])]),
    (ef.Truncated(ef.Poisson(), high=3), COUNTS, "up to high=", [(None, COUNTS[COUNTS <= 3])]),
    (
        ON_HALF_LINE,
        RAIN,
        "Mixture([PointMass(value=0), Custom(...)])",
        [(ef.Mixture([ef.PointMass(value=0), ON_HALF_LINE]), None)],
    ),
    (ef.Dirichlet(), ROWS, "Divide each row by its sum", [(None, ON_SIMPLEX)]),
    (ef.Dirichlet(), ROWS.round() + 1, "Multinomial()", [(ef.Multinomial(), None)]),
    (ef.Dirichlet(), WITH_A_ZERO, "Merge", [(None, WITH_A_ZERO @ [[1, 0], [1, 0], [0, 1]])]),
    (ef.Dirichlet(), -ROWS, "MultivariateNormal()", [(ef.MultivariateNormal(), None)]),
    (ef.Dirichlet(), SHARES[:, None], "Beta()", [(ef.Beta(), None)]),
    (ef.Dirichlet(), [*ON_SIMPLEX, [0.5, np.nan, 0.2]], "Drop the rows", [(None, ON_SIMPLEX)]),
    (ef.Multinomial(), ON_SIMPLEX, "Dirichlet()", [(ef.Dirichlet(), None)]),
    (ef.Multinomial(trials=3), ROWS.round(), "Leave trials= out", [(ef.Multinomial(), None)]),
    (ef.VonMisesFisher(), [[3, 4], [0, 2]], "its length", [(None, [[0.6, 0.8], [0, 1]])]),
    (ef.VonMisesFisher(), AMOUNTS[:, None], "VonMises()", [(ef.VonMises(), None)]),
    (ef.MultivariateNormal(), [*ROWS, [1, 2, np.inf]], "NaN", [(None, [*ROWS, [np.nan] * 3])]),
    # Rows of the wrong shape
    (ef.Normal(), FRAME[["x", "y"]], "one of the columns ['x', 'y']", [(None, FRAME["x"])]),
    (ef.Gamma(), ROWS, "Independent([", [(ef.Independent([ef.Gamma()] * 3), None)]),
    (
        ef.Mixture(ef.Gamma(), 1),
        ROWS,
        "each component Independent([Gamma()] * 3)",
        [(ef.Mixture(ef.Independent([ef.Gamma()] * 3), 1), None)],
    ),
    (ef.MultivariateNormal(), AMOUNTS, "Normal()", [(ef.Normal(), None)]),
    (ef.Multinomial(), [1, 2, 3], "pass [row]", [(None, [[1, 2, 3]])]),
]


@pytest.mark.parametrize(
    ("model", "data", "advice", "mended"), CASES, ids=[case[2] for case in CASES]
)
def test_the_advice_works(model, data, advice, mended):
    message = complaint(model, data)
    assert advice in message and model.full_name.split()[0] in message
    for other_model, other_data in mended:
        fit = (other_model or model).fit(data if other_data is None else other_data)
        assert np.isfinite(fit.loglik)


def test_columns_can_be_fitted_along_an_axis():
    assert "axis=0" in complaint(ef.Gamma(), ROWS)
    assert ef.Gamma().fit(ROWS, axis=0).batch_shape == (3,)
