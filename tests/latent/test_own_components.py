"""Components with no sufficient statistics, against direct maximisation of the likelihood."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from own_families import (
    GEV,
    GeneralisedPoisson,
    Lomax,
    OwnGamma,
    OwnNegativeBinomial,
    OwnNormal,
    ShiftedExponential,
    Weibull,
)
from scipy import optimize, special, stats

import expfam as ef

FEW = ef.EM(restarts=6)


def maximised(loglik, start):
    """The greatest value that SciPy finds, from the truth."""
    with np.errstate(all="ignore"):
        return -optimize.minimize(lambda v: -loglik(v), start, method="BFGS").fun


def mixed(logit, first, second):
    """The log density of a mixture of two, from those of its components."""
    return np.logaddexp(special.log_expit(logit) + first, special.log_expit(-logit) + second)


def lomax(x, v):
    return stats.lomax.logpdf(x, np.exp(v[0]), scale=np.exp(v[1]))


def weibull(x, v):
    return stats.weibull_min.logpdf(x, np.exp(v[0]), scale=np.exp(v[1]))


def normal(x, v):
    return stats.norm.logpdf(x, v[0], np.exp(v[1]))


def gamma(x, v):
    return stats.gamma.logpdf(x, np.exp(v[0]), scale=np.exp(v[1]))


def negative_binomial(x, v):
    return stats.nbinom.logpmf(x, np.exp(v[0]), special.expit(v[0] - v[1]))


def poisson(x, v):
    return stats.poisson.logpmf(x, np.exp(v[0]))


# The components as they are fitted; and for each the truth, its log density and its coordinates.
HEAVY = Lomax(shape=2, scale=2), lomax, np.log([2, 2])
EARLY = Weibull(shape=1.5, scale=1), weibull, np.log([1.5, 1])
LATE = Weibull(shape=6, scale=8), weibull, np.log([6, 8])
LEFT = OwnNormal(mean=-2, sd=1), normal, [-2, 0]
RIGHT = OwnNormal(mean=3, sd=2), normal, [3, np.log(2)]
SELDOM = OwnNegativeBinomial(size=2, mean=2), negative_binomial, np.log([2, 2])
OFTEN = OwnNegativeBinomial(size=8, mean=30), negative_binomial, np.log([8, 30])
PAIRS = {
    "weibulls": (EARLY, LATE),
    "normals": (LEFT, RIGHT),
    "counts": (SELDOM, OFTEN),
    "lomaxes": ((Lomax(shape=2, scale=0.01), lomax, np.log([2, 0.01])), HEAVY),
    "lomax and weibull": (HEAVY, LATE),
    "lomax and gamma": (HEAVY, (ef.Gamma(shape=40, scale=0.25), gamma, np.log([40, 0.25]))),
    "poisson and counts": ((ef.Poisson(rate=2), poisson, np.log([2])), OFTEN),
    "normal below a lomax's support": ((ef.Normal(mean=-2, sd=1), normal, [-2, 0]), HEAVY),
    "own normal below a weibull's support": (LEFT, EARLY),
}


@pytest.mark.parametrize(
    "is_weighted",
    [pytest.param(False, marks=pytest.mark.sweep), True],
    ids=["plain", "gaps and weights"],
)
@pytest.mark.parametrize("name", PAIRS)
def test_a_mixture_reaches_the_optimum(name, is_weighted, rng):
    (first, f, u), (second, g, v) = PAIRS[name]
    x = np.append(first.sample(300, rng=rng), second.sample(400, rng=rng)).astype(float)
    weights = rng.integers(0, 4, 700) if is_weighted else np.ones(700)
    if is_weighted:
        x[::25] = np.nan
    seen = ~np.isnan(x)

    def loglik(p):
        own = f(x[seen], p[1 : 1 + len(u)]), g(x[seen], p[1 + len(u) :])
        return mixed(p[0], *own) @ weights[seen]

    model = ef.Mixture([first.unset(), second.unset()])
    fit = model.fit(x, sample_weight=weights, rng=0, solver=FEW if is_weighted else None)
    assert fit.loglik == pytest.approx(maximised(loglik, [0, *u, *v]), abs=1e-3)
    assert (fit.status, fit.notes, fit.n) == ("converged", (), weights[seen].sum())
    medians = [component.ppf(0.5) for component in fit.model.components]
    assert medians[0] < medians[1]


@pytest.mark.parametrize("name", ["weibulls", "counts", "normal below a lomax's support"])
def test_an_hmm_reaches_the_optimum(name, rng):
    (first, f, u), (second, g, v) = PAIRS[name]
    truth = ef.HMM([first, second], initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]])
    lengths, weights = [20] * 20, rng.integers(1, 4, 20)
    x = truth.sample(lengths=lengths, rng=rng).astype(float)
    x[::23] = np.nan

    def loglik(p):
        start, stay, back = special.expit(p[:3])
        transition = np.array([[stay, 1 - stay], [back, 1 - back]])
        scores = np.column_stack([f(x, p[3:5]), g(x, p[5:])])
        steps = np.where(np.isnan(x)[:, None], 1, np.exp(scores)).reshape(20, 20, 2)
        forward = [start, 1 - start] * steps[:, 0]
        for step in range(1, 20):
            forward = forward @ transition * steps[:, step]
        return np.log(forward.sum(axis=1)) @ weights

    fit = truth.unset().fit(x, lengths=lengths, sample_weight=weights, rng=0, solver=FEW)
    assert fit.loglik == pytest.approx(maximised(loglik, [0, 2, -1, *u, *v]), abs=1e-3)
    errors = fit.with_stderr(x, lengths=lengths, sample_weight=weights).stderr
    assert all(np.all(error > 0) for error in errors.values())


def test_errors_are_those_of_the_built_in_family(rng):
    x = np.append(rng.normal(0, 1, 300), rng.normal(4, 2, 300))
    ours, theirs = (
        ef.Mixture(family, 2).fit(x, rng=0, solver=FEW).with_stderr(x)
        for family in (OwnNormal(), ef.Normal())
    )
    for name, error in theirs.stderr.items():
        assert_allclose(ours.params[name], theirs.params[name], atol=1e-4)
        assert_allclose(ours.stderr[name], error, rtol=2e-3)
    assert pickle.loads(pickle.dumps(ours)).loglik == ours.loglik


@pytest.mark.sweep
def test_columns_and_curves_of_them(rng):
    late = rng.random(500) < 0.4
    frame = {
        "wait": rng.weibull(np.where(late, 6, 1.5)) * np.where(late, 8, 2),
        "kind": np.where(rng.random(500) < np.where(late, 0.8, 0.3), "a", "b"),
    }
    frame["wait"][::20] = np.nan
    x, is_a = frame["wait"], frame["kind"] == "a"

    def of_class(v):
        kind = special.log_expit(np.where(is_a, v[2], -v[2]))
        return np.where(np.isnan(x), 0, weibull(x, v)) + kind

    best = maximised(
        lambda p: mixed(p[0], of_class(p[1:4]), of_class(p[4:])).sum(), [0, 0.4, 0.7, 0, 2, 2, 0]
    )
    by_rate = ef.Curved(
        lambda shape, rate: Weibull(shape=shape, scale=1 / rate),
        {"shape": 1, "rate": 1},
        {"shape": (0, None), "rate": (0, None)},
    )
    for wait in (Weibull(), by_rate):
        model = ef.Mixture(ef.Independent({"wait": wait, "kind": ef.Categorical()}), 2)
        fit = model.fit(frame, rng=0, solver=ef.EM(restarts=3))
        assert fit.loglik == pytest.approx(best, abs=1e-3) and fit.model.weights[0] > 0.5
    alone = [ef.Mixture(family, 2).fit(x, rng=0, solver=FEW) for family in (Weibull(), by_rate)]
    assert alone[1].loglik == pytest.approx(alone[0].loglik, abs=1e-3)


def test_a_regression_beside_rows_that_it_cannot_have(rng):
    x = rng.uniform(-1, 1, 500)
    y = np.where(rng.random(500) < 0.5, rng.gamma(5, np.exp(1 + x) / 5), rng.normal(x - 1))

    def loglik(p):
        first = gamma(y, [p[1], p[2] + p[3] * x - p[1]])
        return mixed(p[0], first, normal(y, [p[4] + p[5] * x, p[6]])).sum()

    parts = [ef.Regression(family, "y", "x") for family in (ef.Gamma(), ef.Normal())]
    fit = ef.Mixture(parts).fit({"x": x, "y": y}, rng=0, solver=FEW)
    assert fit.loglik == pytest.approx(maximised(loglik, [0, 1.6, 1, 1, -1, 1, 0]), abs=1e-3)


def test_more_rows_than_the_sample(rng):
    x = rng.permutation(np.append(LEFT[0].sample(6000, rng=rng), HEAVY[0].sample(9000, rng=rng)))
    fit = ef.Mixture([ef.Normal(), Lomax()]).fit(x, rng=0)
    best = maximised(
        lambda p: mixed(p[0], normal(x, p[1:3]), lomax(x, p[3:])).sum(), [0, -2, 0, 1, 1]
    )
    assert fit.loglik == pytest.approx(best, abs=1e-3)


def test_supports_that_move_with_the_parameters(rng):
    x = np.append(*(stats.genextreme.rvs(0.2, at, size=300, random_state=rng) for at in (0, 6)))

    def gev(v):
        return stats.genextreme.logpdf(x, v[0], v[1], np.exp(v[2]))

    best = maximised(lambda p: mixed(p[0], gev(p[1:4]), gev(p[4:])).sum(), [0, 0, 0, 0, 0, 6, 0])
    assert ef.Mixture(GEV(), 2).fit(x, rng=0, solver=FEW).loglik == pytest.approx(best, abs=1e-3)


def test_a_component_that_is_stuck_at_a_jump_says_so(rng):
    x = np.append(5 + rng.exponential(1, 200), rng.normal(0, 1, 200))
    with pytest.warns(ef.ConvergenceWarning, match="stopped short"):
        fit = ef.Mixture([ShiftedExponential(), ef.Normal()]).fit(x, rng=0, solver=FEW)
    assert (fit.status, fit.collapsed) == ("stalled", False)
    assert fit.notes[0].startswith("Component 0 stopped short of a maximum")
    network = ef.BayesNet([("state", "x")], {"x": ShiftedExponential()}, latent=["state"])
    with pytest.warns(ef.ConvergenceWarning, match="stopped short"):
        assert network.fit({"x": x}, rng=0, solver=FEW).status == "stalled"


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_errors_follow_the_units(unit, rng):
    x = unit * rng.normal(np.repeat([0, 4], 150))
    ours, theirs = (
        ef.Mixture(family, 2).fit(x, rng=0, solver=FEW).with_stderr(x).stderr
        for family in (OwnNormal(), ef.Normal())
    )
    for name, error in theirs.items():
        np.testing.assert_allclose(ours[name], error, rtol=1e-3)


def test_a_row_that_no_component_can_have_is_named():
    with pytest.raises(ef.DataError, match=r"-3\.0, at index 1"):
        ef.Mixture(Weibull(), 2).fit([1, -3, 2, 5, 7, 8], rng=0)


@pytest.mark.parametrize(
    "family",
    [OwnNormal(), *(pytest.param(f, marks=pytest.mark.sweep) for f in (Weibull(), OwnGamma()))],
    ids=repr,
)
def test_a_collapse_is_held_and_loses_to_a_regular_optimum(family, rng):
    fit = ef.Mixture(family, 2).fit([1, 1, 1, 5, 6, 7], rng=0, solver=FEW)
    assert fit.collapsed and fit.notes == ("Component 0 has collapsed, and is held.",)
    x = np.concatenate([rng.normal(5, 1, 60), rng.normal(12, 1, 60), [20, 20]])
    assert not ef.Mixture(family, 2).fit(x, rng=0, solver=FEW).collapsed


def test_components_with_no_mean_come_in_order(rng):
    x = np.append(1e6 * rng.pareto(0.8, 300), rng.pareto(0.8, 300))
    for seed in range(2):
        fit = ef.Mixture(Lomax(), 2).fit(x, rng=seed, solver=FEW)
        assert fit.params["0.scale"] < 10 and fit.params["1.scale"] > 1e5


@pytest.mark.parametrize("kind", [ef.Mixture, ef.HMM])
def test_a_component_that_runs_off_to_a_simpler_family(kind, rng):
    x = np.append(rng.uniform(0, 2, 200), rng.normal(20, 1, 200))
    fit = kind([Lomax(), ef.Normal()]).fit(x, rng=0, solver=FEW)
    limit = kind([ef.Exponential(), ef.Normal()]).fit(x, rng=0)
    assert fit.loglik == pytest.approx(limit.loglik, abs=1e-3) and fit.n_iter < 300
    assert (fit.status, fit.collapsed) == ("boundary", False)
    assert fit.notes == (
        "Component 0 tends to a limit of its family: the likelihood is level in shape and scale.",
    )


def test_counts_that_run_off_to_a_poisson(rng):
    x = np.append(rng.binomial(6, 0.5, 200), rng.binomial(60, 0.5, 200))
    limit = ef.Mixture(ef.Poisson(), 2).fit(x, rng=0)
    for family in (OwnNegativeBinomial(), GeneralisedPoisson()):
        fit = ef.Mixture(family, 2).fit(x, rng=0, solver=FEW)
        assert fit.loglik == pytest.approx(limit.loglik, abs=1e-2) and fit.status == "boundary"


def test_a_point_mass_beside_one_of_them_needs_no_em(rng):
    x = rng.weibull(2, 400) * (rng.random(400) < 0.7)
    x[::50] = np.nan
    weights, by = rng.integers(1, 4, 400), np.arange(400) % 2
    model = ef.Mixture([ef.PointMass(value=0), Weibull()])
    fit, wet = model.fit(x, sample_weight=weights), x > 0
    alone = Weibull().fit(x[wet], sample_weight=weights[wet])
    assert (fit.method, fit.n_missing, fit.cov.shape) == ("mle", 8, (4, 4))
    assert fit.model.weights[1] == pytest.approx(alone.n / fit.n)
    assert_allclose(fit.params["1.shape"], alone.params["shape"])
    assert_allclose(fit.stderr["1.shape"], alone.stderr["shape"], rtol=1e-6)
    assert fit.model.unset("weights").fit(x, sample_weight=weights).loglik == pytest.approx(
        fit.loglik
    )
    assert_allclose(model.fit(x, by=by)[1].loglik, model.fit(x[1::2]).loglik)
    assert model.fit(x * by, by=by).params["weights"][0].tolist() == [1, 0]
    with pytest.raises(ef.DataError, match="at a point mass"):
        model.fit([0, 0])
    with pytest.raises(ef.DataError, match="index 1"):
        model.fit([0, -1, 2])
    with pytest.raises(ValueError, match="no sufficient statistics"):
        model.stats(x)


def test_such_a_mixture_as_a_column_of_latent_classes(rng):
    late = rng.random(400) < 0.5
    rain = rng.weibull(3, 400) * np.where(late, 6, 1) * (rng.random(400) < 0.7)
    x = np.column_stack([rain, rng.normal(8 * late)])
    columns = ef.Independent([ef.Mixture([ef.PointMass(value=0), Weibull()]), ef.Normal()])
    fit = ef.Mixture(columns, 2).fit(x, rng=0, solver=FEW)
    alone = columns.fit(x[late])
    assert_allclose(fit.params["1.0.1.scale"], alone.params["0.1.scale"], rtol=1e-3)
