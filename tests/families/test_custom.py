"""Families defined by their statistic."""

import mpmath as mp
import numpy as np
import pytest
from catalogue import conway_maxwell, quartic
from numpy.testing import assert_allclose
from scipy import special, stats

import expfam as ef

LINE, HALF_LINE = ef.Interval(-np.inf, np.inf), ef.Interval(0, np.inf)


def columns(*functions):
    return lambda x: np.column_stack([function(x) for function in functions])


QUADRATIC = columns(np.positive, np.square)
TWINS = [
    *(
        (ef.Custom(QUADRATIC, LINE), ef.Normal(mean=mean, sd=sd))
        for mean, sd in [(1, 2), (1000, 1), (0, 1e-12), (3e15, 1e15)]
    ),
    *(
        (ef.Custom(columns(np.log, np.positive), HALF_LINE), ef.Gamma(shape=shape, scale=scale))
        for shape, scale in [(2.5, 1.5), (0.05, 1), (3000, 1e-7), (1, 1e9)]
    ),
    *(
        (ef.Custom(columns(np.log, lambda x: np.log1p(-x)), ef.Interval(0, 1)), ef.Beta(a=a, b=b))
        for a, b in [(2, 5), (0.5, 0.5), (400, 3)]
    ),
    (ef.Custom(columns(np.log, np.reciprocal), HALF_LINE), ef.InverseGamma(shape=1.5, scale=2)),
    (ef.Custom(np.log, ef.Interval(2, np.inf)), ef.Pareto(shape=0.3, scale=2)),
    (ef.Custom(np.positive, HALF_LINE), ef.Exponential(scale=1e-4)),
    *(
        (
            ef.Custom(np.positive, ef.Integers(0, np.inf), lambda x: -special.gammaln(x + 1)),
            ef.Poisson(rate=rate),
        )
        for rate in [0.02, 4, 1e6]
    ),
    (ef.Custom(np.positive, ef.Integers(1, np.inf), lambda x: -np.log(x)), ef.LogSeries(p=0.99999)),
    (ef.Custom(np.positive, [0, 1]), ef.Bernoulli(p=0.3)),
]


@pytest.mark.parametrize(("custom", "twin"), TWINS, ids=[repr(twin) for _, twin in TWINS])
def test_it_recovers_the_built_in_families(custom, twin):
    x = twin.sample(1000, rng=1)
    fit = custom.fit(x)
    exact = (twin.unset("shape") if isinstance(twin, ef.Pareto) else twin.unset()).fit(x)
    model, member = fit.model, exact.model
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(exact.loglik, rel=1e-8)
    assert_allclose(model.natural, member.natural, rtol=1e-6)
    assert_allclose(model.logpdf(x), member.logpdf(x), rtol=1e-6, atol=1e-6)
    assert_allclose(model.fisher, member.fisher, rtol=1e-6)
    assert_allclose([model.mean, model.var], [member.mean, member.var], rtol=1e-6)
    assert_allclose(model.cdf(x), member.cdf(x), atol=1e-7)
    assert_allclose(model.sf(x), member.sf(x), atol=1e-7)
    assert_allclose(model.ppf([0.01, 0.4, 0.9]), member.ppf([0.01, 0.4, 0.9]), rtol=1e-5)
    assert_allclose(custom.from_moments(member.moments).natural, member.natural, rtol=1e-5)
    assert_allclose(custom.from_natural(member.natural).moments, member.moments, rtol=1e-7)


@pytest.mark.sweep
def test_far_data_fit_until_the_statistic_rounds_their_spread_away(rng):
    z = rng.normal(size=1000)
    model = ef.Custom(QUADRATIC, LINE).fit(1e6 + z).model
    assert_allclose([model.mean - 1e6, model.var], [z.mean(), z.var()], atol=1e-4)
    for far in (1e8, 1e9, 1e12):
        with pytest.raises(ValueError, match="Centre x inside"):
            ef.Custom(QUADRATIC, LINE).fit(far + z)
    centred = ef.Custom(lambda x: QUADRATIC(x - 1e9), LINE).fit(1e9 + z).model
    assert centred.var == pytest.approx(z.var(), rel=1e-6)


@pytest.mark.parametrize(
    ("statistic", "support", "draw", "knots"),
    [
        (quartic, LINE, lambda r: r.normal(r.choice([-2, 3], 900), 0.6), range(-9, 10)),
        (quartic, LINE, lambda r: r.normal(size=900) + r.uniform(-3, 3, 900), range(-20, 21)),
        (QUADRATIC, ef.Interval(0, 2), lambda r: 2 * r.beta(0.8, 0.7, 900), [0, 1, 2]),
        (QUADRATIC, HALF_LINE, lambda r: np.abs(r.normal(1, 2, 900)), [0, 2, 5, 10, 40]),
        (lambda x: np.abs(x - 0.3), LINE, lambda r: r.laplace(size=900), [-60, -9, 0.3, 9, 60]),
        (
            columns(np.positive, lambda x: x > 0.7),
            HALF_LINE,
            lambda r: r.random(900),
            [0, 0.7, 3, 40],
        ),
    ],
)
def test_moments_match_by_independent_quadrature(statistic, support, draw, knots, rng):
    x = draw(rng)
    model = ef.Custom(statistic, support).fit(x).model
    means = np.reshape(statistic(x), (len(x), -1)).mean(axis=0)

    def integral(j):
        def term(point):
            t = np.append(statistic(np.array([float(point)])), 1)
            return t[j] * np.exp(t[:-1] @ model.natural - model.log_partition())

        return float(mp.quad(term, list(knots)))

    assert_allclose([integral(j) for j in range(len(means) + 1)], [*means, 1], rtol=1e-9)


def test_discrete_families_match_their_moments(rng):
    x, k = rng.binomial(12, 0.4, 500), np.arange(300)
    model = ef.Custom(conway_maxwell, ef.Integers(0, np.inf)).fit(x).model
    mass = special.softmax(conway_maxwell(k) @ model.natural)
    assert_allclose(mass @ conway_maxwell(k), conway_maxwell(x).mean(axis=0), rtol=1e-11)
    zipf = ef.Custom(np.log, ef.Integers(1, np.inf), natural=-1.2)
    assert zipf.log_partition() == pytest.approx(np.log(special.zeta(1.2)), rel=1e-12)
    assert_allclose(zipf.sf([3, 1e7]), special.zeta(1.2, [4, 1e7 + 1]) / special.zeta(1.2), 1e-10)
    assert zipf.mean == np.inf
    parity = ef.Custom(columns(np.positive, lambda x: x % 2), ef.Integers(0, np.inf))
    total = (1 + np.exp(1 - 1e-3)) / -np.expm1(-2e-3)
    assert parity.log_partition([-1e-3, 1]) == pytest.approx(np.log(total), rel=1e-11)


def test_maximum_entropy():
    die = ef.Custom(np.positive, [1, 2, 3, 4, 5, 6]).from_moments([4.5])
    # Jaynes's Brandeis die.
    expected = [0.05435, 0.07877, 0.11416, 0.16545, 0.23977, 0.34749]
    assert_allclose(np.exp(die.logpdf(range(1, 7))), expected, atol=6e-6)
    bell = ef.Custom(QUADRATIC, LINE).from_moments([0, 4])
    assert bell.entropy == pytest.approx(stats.norm(0, 2).entropy())


def test_the_domain():
    family = ef.Custom(columns(np.log, np.positive), HALF_LINE)
    etas = [[-0.99, -1], [-1, -1], [2, 0], [2, 1e-20], [-3, 0], [500, -1e-9]]
    assert family.in_domain(etas).tolist() == [True, False, False, False, False, True]
    assert_allclose(family.log_partition(etas), ef.Gamma().log_partition(etas), rtol=1e-11)
    with pytest.raises(ValueError, match="outside the domain"):
        ef.Custom(QUADRATIC, LINE, natural=[0, 0])


@pytest.mark.parametrize(
    ("statistic", "support", "x"),
    [
        (QUADRATIC, LINE, [2, 2, 2]),
        (QUADRATIC, ef.Integers(0, 9), [3, 4, 4]),
        (np.positive, ef.Integers(0, np.inf), [0, 0]),
        (np.positive, [1, 2, 5], [5]),
        (np.positive, LINE, [1, 2]),
        (QUADRATIC, HALF_LINE, [0.01, 0.02, 0.1, 9]),
        (quartic, LINE, [-1, 1, 1]),
        (columns(np.square, lambda x: x**4), LINE, [-9, -1, -0.5, -0.2, 0, 0.1, 0.3, 0.6, 1]),
    ],
)
def test_unreachable_means(statistic, support, x):
    with pytest.raises(ef.NoMLEError, match="edge"):
        ef.Custom(statistic, support).fit(x)


def test_a_redundant_statistic(rng):
    x = rng.normal(2, 3, 300)
    family = ef.Custom(columns(np.positive, np.square, lambda x: 2 * x + 1, np.ones_like), LINE)
    with pytest.warns(ef.RedundancyWarning, match="only 2 independent"):
        fit = family.fit(x)
    assert_allclose(fit.model.logpdf(x), ef.Normal().fit(x).model.logpdf(x), rtol=1e-9)
    assert fit.n_params == 2 and fit.stderr["natural"] is None


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="column_stack"):
        ef.Custom(lambda x: [x, x**2], LINE)
    with pytest.raises(ValueError, match="Narrow the support"):
        ef.Custom(np.log, LINE)
    with pytest.raises(ValueError, match="at x = 0"):
        ef.Custom(np.log, ef.Integers(0, 5))
    with pytest.raises(ef.DataError, match=r"0\.0, at index 1"):
        ef.Custom(np.log, ef.Interval(0, 1)).fit([0.5, 0])
    with pytest.raises(ef.DataError, match="Cannot add"):
        ef.Custom(np.log, HALF_LINE).stats([1]) + ef.Custom(np.sqrt, HALF_LINE).stats([1])


def test_it_goes_where_a_built_in_family_does(rng):
    x, custom = rng.gamma(3, size=(200, 2)), ef.Custom(columns(np.log, np.positive), HALF_LINE)
    ours, theirs = (ef.Independent([family, ef.Normal()]).fit(x) for family in (custom, ef.Gamma()))
    assert ours.loglik == pytest.approx(theirs.loglik)
    assert ours.stderr["0.natural"][0] == pytest.approx(theirs.stderr["0.shape"])
    table = ef.compare({"custom": custom, "gamma": ef.Gamma()}, x[:, 0]).to_frame()
    assert table["ks"][0] == pytest.approx(table["ks"][1])


@pytest.mark.parametrize(
    "second", [lambda x: np.cos(2 * np.pi * x), lambda x: np.exp(-x), lambda x: x < 1]
)
@pytest.mark.parametrize("support", [ef.Interval(0, 10), HALF_LINE], ids=str)
def test_bounded_statistics_are_not_redundant(second, support):
    x = np.array([0.1, 0.9, 1, 1.1, 2, 2.1, 2.9, 3, 5, 7.1])
    statistic = columns(np.positive, second)
    assert_allclose(ef.Custom(statistic, support).fit(x).model.moments, statistic(x).mean(axis=0))


def test_rough_statistics_are_summed_term_by_term():
    heaped = columns(np.positive, lambda x: x % 100 == 0)
    model = ef.Custom(heaped, ef.Integers(0, np.inf), natural=[-1e-4, 3])
    assert np.exp(model.logpdf(np.arange(10**6))).sum() == pytest.approx(1, rel=1e-9)
    spike = ef.Custom(lambda x: x == 50_000, ef.Integers(0, 100_000)).fit([50_000, 3])
    assert spike.model.logpdf(50_000) == pytest.approx(np.log(0.5))


@pytest.mark.sweep
def test_a_hard_group_spoils_no_other(rng):
    with pytest.warns(ef.GroupWarning):
        fit = ef.Custom(QUADRATIC, LINE).fit(rng.normal([[0], [1e9]], size=(2, 50)), axis=1)
    assert fit.status.tolist() == ["converged", "no_mle"]


def test_a_statistic_that_reads_a_loops_variable():
    def statistic(x):
        return np.log1p(x / scale)

    x, family = np.array([0.5, 2, 3, 9]), None
    for scale in (1, 5):
        model = ef.Custom(statistic, ef.Interval(0, np.inf), natural=-3)
        assert model.cdf(2.0) == pytest.approx(1 - (1 + 2 / scale) ** -2)
        family = family or model.unset()
        fit = family.fit(ef.stream([x]))  # arrays' fits are checked later, when `scale` has moved
        assert fit.params["natural"] == pytest.approx(-1 - 1 / statistic(x).mean())
