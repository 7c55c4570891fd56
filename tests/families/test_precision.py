"""Hard inputs against mpmath: tiny and huge spreads, distant data, extreme units."""

from collections import Counter

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import expfam as ef

pytestmark = pytest.mark.kernels


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(80):
        yield


def mean(values):
    values = list(values)
    return mp.fsum(values) / len(values)


def every_route(family, x):
    """The fit of the same rows whole, weighted, sorted, in pieces and as a group."""
    yield family.fit(x)
    yield family.fit(x, sample_weight=np.ones(len(x)))
    yield family.fit(np.sort(x, axis=0) if x.ndim == 1 else x[::-1])
    yield family.fit(sum(map(family.stats, np.array_split(x, 7))))
    yield family.fit(x, by=np.zeros(len(x), int))[0]


def root_near(equations, start):
    """Solved in relative terms, since the unknowns may have any size."""
    scaled = mp.findroot(
        lambda *t: equations(*(s * mp.exp(u) for s, u in zip(start, t, strict=True))),
        [mp.mpf("1e-6")] * len(start),
        solver="mdnewton",
        tol=1e-90,
        verify=False,
    )
    return [s * mp.exp(u) for s, u in zip(start, scaled, strict=True)]


@pytest.mark.parametrize("shape", [0.005, 0.3, 5, 1500, 1e4, 1e9, 1e20])
def test_gamma(shape):
    x = ef.Gamma(shape=shape, scale=3e7).sample(2500, rng=1)
    values = list(map(mp.mpf, x))
    centre, mean_log = mean(values), mean(map(mp.log, values))
    for fit in every_route(ef.Gamma(), x):
        (a,) = root_near(
            lambda a: [mp.log(a / centre) - mp.digamma(a) + mean_log], [fit.params["shape"]]
        )
        assert fit.params["shape"] == pytest.approx(float(a), rel=2e-13)
        loglik = (a - 1) * mean_log - a - a * mp.log(centre / a) - mp.loggamma(a)
        assert fit.loglik / len(x) == pytest.approx(float(loglik), rel=1e-11)


@pytest.mark.parametrize(("a", "b"), [(0.01, 0.2), (2, 5), (0.5, 1e10), (1e9, 3), (1e12, 3e12)])
def test_beta(a, b):
    model = ef.Beta(a=a, b=b)
    x = model.sample(2500, rng=2)
    logs = mean(map(mp.log, x)), mean(mp.log1p(-mp.mpf(v)) for v in x)

    def score(a, b):
        return [
            mp.digamma(p) - mp.digamma(a + b) - log for p, log in zip((a, b), logs, strict=True)
        ]

    for fit in every_route(ef.Beta(), x):
        found = list(fit.params.values())
        assert_allclose(found, np.array(root_near(score, found), float), rtol=1e-12)
    held = model.unset("b").fit(x).params["b"]
    assert held == pytest.approx(
        float(root_near(lambda b: score(mp.mpf(a), b)[1:], [held])[0]), rel=1e-12
    )


@pytest.mark.parametrize("alpha", [[0.01, 0.02, 0.5], [1e-2, 5, 1e6], [1e8, 2e8, 3e8]])
def test_dirichlet(alpha):
    x = ef.Dirichlet(alpha=alpha).sample(300, rng=3)
    logs = [mean(mp.log(row[j] / mp.fsum(row)) for row in x) for j in range(3)]

    def score(*a):
        return [
            mp.digamma(p) - mp.digamma(mp.fsum(a)) - log for p, log in zip(a, logs, strict=True)
        ]

    for fit in every_route(ef.Dirichlet(), x):
        found = fit.params["alpha"]
        assert_allclose(found, np.array(root_near(score, list(found)), float), rtol=1e-11)


@pytest.mark.parametrize("spread", [1e-12, 1e-6, 0.3, 30])
def test_closed_forms(spread, rng):
    x = 7e5 * np.exp(spread * rng.normal(size=2500))
    values = list(map(mp.mpf, x))
    logs, centre = list(map(mp.log, values)), mean(values)
    mean_log = mean(logs)
    expected = [
        (ef.Normal(), "sd", mp.sqrt(mean((v - centre) ** 2 for v in values))),
        (ef.LogNormal(), "sdlog", mp.sqrt(mean((v - mean_log) ** 2 for v in logs))),
        (ef.InverseGaussian(), "shape", 1 / (mean(1 / v for v in values) - 1 / centre)),
        (ef.Pareto(), "shape", 1 / (mean_log - min(logs))),
    ]
    for family, name, value in expected:
        for fit in every_route(family, x):
            assert fit.params[name] == pytest.approx(float(value), rel=1e-13, abs=0), family


@pytest.mark.parametrize("spread", [1e-9, 0.01, 1, 1e6])
def test_von_mises(spread, rng):
    x = 3.14 + spread * rng.normal(size=2500)
    length = mp.hypot(mean(map(mp.cos, x)), mean(map(mp.sin, x)))
    for fit in every_route(ef.VonMises(), x):
        found = fit.params["kappa"]
        kappa = mp.findroot(
            lambda k: (1 - mp.besseli(1, k) / mp.besseli(0, k)) / (1 - length) - 1,
            (found, found * (1 + 1e-6)),
            tol=1e-40,
        )
        assert found == pytest.approx(float(kappa), rel=1e-12)


@pytest.mark.parametrize("dimension", [2, 3, 10, 301])
@pytest.mark.parametrize("kappa", [1e-8, 0.5, 40, 1e4, 1e12])
def test_von_mises_fisher_normaliser(dimension, kappa):
    direction, order = np.eye(dimension)[0], mp.mpf(dimension) / 2 - 1
    log_c = (
        order * mp.log(kappa) - (order + 1) * mp.log(2 * mp.pi) - mp.log(mp.besseli(order, kappa))
    )
    model = ef.VonMisesFisher(direction=direction, kappa=kappa)
    assert model.logpdf(direction) == pytest.approx(float(log_c + kappa), rel=1e-13)


@pytest.mark.parametrize(("size", "average"), [(0.02, 50), (3, 1e9), (2e4, 1e3)])
def test_negative_binomial(size, average):
    x = ef.NegativeBinomial(size=size, mean=average).sample(1500, rng=5)
    values, centre = x.tolist(), mean(x.tolist())

    def score(r):
        total = mp.fsum(count * mp.digamma(k + r) for k, count in Counter(values).items())
        return total / len(values) - mp.digamma(r) - mp.log1p(centre / r)

    fit = ef.NegativeBinomial().fit(x)
    (r,) = root_near(lambda r: [score(r)], [fit.params["size"]])
    assert fit.params["size"] == pytest.approx(float(r), rel=1e-11)
    assert fit.stderr["size"] == pytest.approx(
        float((-len(x) * mp.diff(score, r)) ** -0.5), rel=1e-9
    )
    loglik = mp.fsum(
        mp.loggamma(k + r)
        - mp.loggamma(r)
        - mp.loggamma(k + 1)
        - r * mp.log1p(centre / r)
        - k * mp.log1p(r / centre)
        for k in values
    )
    assert fit.loglik == pytest.approx(float(loglik), rel=1e-13)


def test_binomial_with_many_trials(rng):
    n = 10**13
    x = rng.binomial(n, 0.3, 50).tolist()
    fit = ef.Binomial(trials=n).fit(x)
    p = mp.mpf(fit.params["p"])
    exact = mp.fsum(mp.log(mp.binomial(n, k)) + k * mp.log(p) + (n - k) * mp.log1p(-p) for k in x)
    assert fit.loglik == pytest.approx(float(exact), abs=1e-7)


def test_entropy_of_wide_discrete_distributions():
    normal = 0.5 * np.log(2 * np.pi * np.e * 1e12)
    assert ef.Poisson(rate=1e12).entropy == pytest.approx(normal, rel=1e-10)
    geometric = ef.Geometric(p=1 / (1 + 1e9)).entropy
    assert ef.NegativeBinomial(size=1, mean=1e9).entropy == pytest.approx(geometric, rel=1e-11)


@pytest.mark.parametrize("unit", [1e-300, 1e-160, 1e-20, 1e160, 1e295])
def test_a_change_of_units_changes_only_the_units(unit, rng):
    x = rng.gamma(3, size=3000)
    for family, unitless in [
        (ef.Normal(), ()),
        (ef.Exponential(), ()),
        (ef.Uniform(), ()),
        (ef.InverseGaussian(), ()),
        (ef.Gamma(), ("shape",)),
        (ef.InverseGamma(), ("shape",)),
        (ef.Pareto(), ("shape",)),
    ]:
        plain = family.fit(x)
        for fit in every_route(family, x * unit):
            assert fit.loglik == pytest.approx(plain.loglik - len(x) * np.log(unit), rel=1e-13)
            for name, value in plain.params.items():
                factor = 1 if name in unitless else unit
                assert fit.params[name] / factor == pytest.approx(value, rel=1e-13)
                if plain.stderr[name] is not None:
                    assert fit.stderr[name] / factor == pytest.approx(plain.stderr[name], rel=1e-12)


def test_a_misleading_start_of_the_data_costs_no_digits(rng):
    x = np.concatenate([np.full(2000, 1e15), 1 + 1e-6 * rng.random(3000)])
    weights = np.concatenate([np.full(2000, 1e-80), np.ones(3000)])
    for family in (ef.Normal(), ef.Gamma(), ef.InverseGaussian(), ef.LogNormal()):
        found, expected = family.fit(x, sample_weight=weights), family.fit(x[2000:])
        assert_allclose(list(found.params.values()), list(expected.params.values()), rtol=1e-12)
    cov = ef.MultivariateNormal().fit(x[:, None], sample_weight=weights).params["cov"]
    assert_allclose(cov, np.var(x[2000:] - 1), rtol=1e-12)


@pytest.mark.parametrize("shape", [1e5, 1e8, 1e12])
@pytest.mark.parametrize("z", [-20, -5, 0.3, 5])
def test_gamma_tails_of_a_large_shape(shape, z):
    x, a = shape + z * shape**0.5, mp.mpf(shape)
    knots = [x + np.sign(z) * k * shape**0.5 / 4 for k in (0, 1, 2, 4, 8, 16, 32, 64)]
    with mp.workdps(40):
        peak = (a - 1) * mp.log(x) - x
        area = mp.quad(lambda t: mp.exp((a - 1) * mp.log(t) - t - peak), knots)
        tail = pytest.approx(float(abs(area) * mp.exp(peak - mp.loggamma(a))), rel=1e-11, abs=0)
    gamma, counts = ef.Gamma(shape=shape, scale=1), ef.Poisson(rate=x)
    assert (gamma.sf(x) if z > 0 else gamma.cdf(x)) == tail
    assert (counts.cdf(shape - 1) if z > 0 else counts.sf(shape - 1)) == tail
    assert gamma.ppf(gamma.cdf(x)) == pytest.approx(x, rel=1e-12)


def test_a_faint_outcome_stays_possible():
    for family, x in [
        (ef.Bernoulli(), [0, 1]),
        (ef.Binomial(trials=5), [4, 5]),
        (ef.Geometric(), [2, 1]),
    ]:
        assert family.fit(x, sample_weight=[1e-17, 1]).loglik == pytest.approx(0, abs=1e-14)
