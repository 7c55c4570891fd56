"""What a Custom family's grid must find: windows, far tails and narrow peaks."""

import pickle
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import expfam as ef

LINE, HALF_LINE = ef.Interval(-np.inf, np.inf), ef.Interval(0, np.inf)
COUNTS = ef.Integers(0, np.inf)


def gamma_statistic(x):
    return np.column_stack([np.log(x), x])


def powers(degree):
    return lambda x: x[:, None] ** np.arange(1, degree + 1)


# Windows


@dataclass(frozen=True)
class Window:
    """The statistic of a Gamma, and of a window."""

    low: float
    high: float

    def __call__(self, x):
        return np.column_stack([x, np.log(x), (self.low <= x) & (x <= self.high)])

    def probability(self, natural):
        rate, shape = -mp.mpf(natural[0]), natural[1] + 1
        plain = mp.gammainc(shape, rate * self.low, rate * self.high, regularized=True)
        return float(plain * mp.exp(natural[2]) / (1 + plain * mp.expm1(natural[2])))

    def rows(self, rng):
        return np.append(rng.gamma(2, 300, 380), rng.uniform(self.low, self.high, 20))

    def share(self, x):
        return self(x)[:, 2].mean()


NEEDLE = Window(660.1, 660.10001)  # too narrow for anything but data or breaks to show


def test_the_window_of_the_bulk():
    model = ef.Custom(Window(660, 670), HALF_LINE, natural=[-1 / 300, 1, 2])
    assert model.cdf(670) - model.cdf(660) == pytest.approx(0.0565846, abs=5e-8)
    assert_allclose(model.unset().from_moments(model.moments).natural, model.natural, 1e-8)


@pytest.mark.parametrize(
    ("low", "high", "boost"), [(20, 20.1, 9), (660, 660.01, 9), (5000, 5010, 15), (300, 301, -4)]
)
def test_a_window_is_found_with_no_data(low, high, boost):
    window, natural = Window(low, high), [-1 / 300, 1, boost]
    model = ef.Custom(window, HALF_LINE, natural=natural)
    assert model.moments[2] == pytest.approx(window.probability(natural), rel=1e-9)


def test_windows_in_any_column_and_holes_are_found():
    def inside(x):
        return (np.abs(x - 1.234) < 2e-3) | (np.abs(x - 2.345) < 5e-3)

    plain = np.exp(-1.232) - np.exp(-1.236) + np.exp(-2.34) - np.exp(-2.35)
    mixed = ef.Custom(lambda x: x - 3 * inside(x), HALF_LINE)
    holed = ef.Custom(np.positive, HALF_LINE, lambda x: np.where(inside(x), -np.inf, 0))
    assert mixed.log_partition(-1) == pytest.approx(np.log1p(plain * np.expm1(3)), rel=1e-9)
    assert holed.log_partition(-1) == pytest.approx(np.log1p(-plain), rel=1e-9)


def test_breaks_name_what_cannot_be_found():
    natural = [-1 / 300, 1, 16]
    with pytest.raises(ValueError, match=r"Column 2 .* breaks="):
        ef.Custom(NEEDLE, HALF_LINE, natural=natural)
    with pytest.raises(ValueError, match="breaks="):
        ef.Curved(lambda t: ef.Custom(NEEDLE, HALF_LINE, natural=[-1, 1, t]), {"t": 0})
    named = ef.Custom(NEEDLE, HALF_LINE, natural=natural, breaks=[NEEDLE.low, NEEDLE.high])
    assert named.moments[2] == pytest.approx(NEEDLE.probability(natural), rel=1e-6)
    assert named.unset() == ef.Custom(NEEDLE, HALF_LINE)
    spike = ef.Custom(lambda x: x == 10**9, ef.Integers(1, 10**12), breaks=[10**9], natural=30)
    assert spike.log_partition() == pytest.approx(np.log(10**12 + np.expm1(30)), rel=1e-12)
    for breaks in ([np.nan], [-1], [[1, 2]]):
        with pytest.raises(ValueError, match="breaks must be"):
            ef.Custom(NEEDLE, HALF_LINE, breaks=breaks)


@pytest.mark.parametrize("window", [Window(660, 670), Window(9000, 9001), NEEDLE], ids=str)
def test_a_fit_keeps_the_window_that_its_data_show(window, rng):
    family, x = ef.Custom(window, HALF_LINE), window.rows(rng)
    for fit in (family.fit(x), family.fit(family.stats(x[:200]) + family.stats(x[200:]))):
        model = pickle.loads(pickle.dumps(fit.model))
        assert window.probability(model.natural) == pytest.approx(window.share(x), rel=1e-6)
        assert_allclose(model.moments, window(x).mean(axis=0), rtol=1e-6)
        assert fit.n_params == 3 and np.isfinite(fit.stderr["natural"]).all()


def test_batches_columns_and_mixtures_keep_it_too(rng):
    family, x = ef.Custom(NEEDLE, HALF_LINE), NEEDLE.rows(rng)
    far = ef.Normal(mean=1e5, sd=1)
    models = [
        family.fit(np.tile(x, 2), by=np.repeat(["a", "b"], len(x)))["b"].model,
        ef.Independent([family, family]).fit(np.column_stack([x, x])).model.parts[1],
        ef.Mixture([family, far])
        .fit(np.append(x, [1e5] * 50), solver=ef.EM(restarts=1), rng=0)
        .model.components[0],
    ]
    for model in models:
        assert NEEDLE.probability(model.natural) == pytest.approx(0.05, rel=1e-6)
        assert model.moments[2] == pytest.approx(0.05, rel=1e-6)


@pytest.mark.parametrize(
    "statistic", [Window(2, 2.001), lambda x: np.column_stack([x, x > 2, x > 2.1])]
)
def test_a_window_with_no_data_has_no_estimate(statistic):
    with pytest.raises(ef.NoMLEError):
        ef.Custom(statistic, ef.Interval(0, 9)).fit([0.2, 1, 3, 4])


def test_families_that_differ_only_in_a_window_are_told_apart(rng):
    ours, theirs = (ef.Custom(w, HALF_LINE) for w in (Window(660, 661), Window(662, 663)))
    with pytest.raises(ef.DataError, match="another statistic"):
        theirs.fit(ours.stats(Window(660, 661).rows(rng)))
    with pytest.raises(ValueError, match="same statistic"):
        ours.from_natural([-1 / 300, 1, 2]).kl(theirs.from_natural([-1 / 300, 1, 2]))


def test_saved_statistics_keep_the_window(rng, tmp_path):
    family, x = ef.Custom(NEEDLE, HALF_LINE), NEEDLE.rows(rng)
    ef.save(family.stats(x), tmp_path / "stats.json")
    assert family.fit(ef.load(tmp_path / "stats.json")).model == family.fit(x).model


def test_statistics_saved_by_the_first_release_still_serve():
    family = ef.Custom(gamma_statistic, HALF_LINE)
    saved = ef.load(Path(__file__).parents[1] / "stored" / "custom_stats.json")  # of 1, 2 and 4
    assert family.fit(saved).loglik == pytest.approx(ef.Gamma().fit([1, 2, 4]).loglik)
    for both in (saved + family.stats([7]), family.stats([7]) + saved):
        assert family.fit(both).loglik == pytest.approx(ef.Gamma().fit([1, 2, 4, 7]).loglik)


# Tails


def test_the_far_tail_of_an_exponential():
    model = ef.Custom(np.positive, HALF_LINE, natural=-1)
    assert model.sf(200) == pytest.approx(1.384e-87, rel=1e-4, abs=0)


def beta_statistic(x):
    return np.column_stack([np.log(x), np.log1p(-x)])


TWINS = {
    "normal": (powers(2), LINE, [1000, -0.5], stats.norm(1000)),
    "gamma": (gamma_statistic, HALF_LINE, [2, -1], stats.gamma(3)),
    "steep gamma": (gamma_statistic, HALF_LINE, [-0.1, -1], stats.gamma(0.9)),
    "cauchy": (lambda x: np.log1p(x * x), LINE, -1, stats.t(1)),
    "laplace": (lambda x: np.abs(x - 0.3), LINE, -1, stats.laplace(0.3)),
    "gumbel": (lambda x: np.column_stack([x, np.exp(-x)]), LINE, [-1, -1], stats.gumbel_r()),
    "lognormal": (lambda x: powers(2)(np.log(x)), HALF_LINE, [-1, -0.02], stats.lognorm(5)),
}


@pytest.mark.parametrize(("statistic", "support", "natural", "twin"), TWINS.values(), ids=TWINS)
def test_both_tails_have_relative_precision(statistic, support, natural, twin):
    model = ef.Custom(statistic, support, natural=natural)
    q = 10.0 ** -np.array([0.4, 1, 3.9, 4.1, 9, 15, 40, 87, 140])
    low, high = twin.ppf(q), twin.isf(q)
    assert_allclose(model.cdf(low), twin.cdf(low), rtol=1e-9)
    assert_allclose(model.sf(high), twin.sf(high), rtol=1e-9)
    assert_allclose(model.ppf(q), low, rtol=1e-9)
    assert_allclose(model.ppf(1 - q[:6]), twin.isf(1 - (1 - q[:6])), rtol=1e-9)
    assert_allclose(model.isf(q), high, rtol=1e-9)
    assert_allclose(model.cdf(high) + model.sf(high), 1, rtol=1e-15)


@pytest.mark.parametrize(("a", "b"), [(2, 5), (0.5, 0.5), (400, 3)])
def test_tails_at_finite_bounds(a, b):
    model = ef.Custom(beta_statistic, ef.Interval(0, 1), natural=[a - 1, b - 1])
    near = 2.0 ** -np.array([2, 10, 25, 35, 50])
    assert_allclose(model.cdf(near), special.betainc(a, b, near), rtol=1e-9)
    assert_allclose(model.sf(1 - near), special.betainc(b, a, near), rtol=1e-5)


def test_mass_that_hugs_a_distant_bound():
    for bound, rate in [(1e6, 1e3), (1.7e9, 30)]:
        family = ef.Custom(lambda x, bound=bound: x - bound, ef.Interval(bound, np.inf))
        assert family.log_partition(-rate) == pytest.approx(-np.log(rate), abs=1e-5)


@pytest.mark.parametrize("rate", [4, 10**4])
def test_tails_of_counts(rate):
    model = ef.Custom(np.positive, COUNTS, lambda x: -special.gammaln(x + 1), natural=np.log(rate))
    k = np.unique(np.maximum(rate + rate**0.5 * np.array([-30, -7, -1, 0, 2, 7, 30]), 0))
    below = [float(mp.gammainc(each + 1, rate, mp.inf, regularized=True)) for each in k]
    above = [float(mp.gammainc(each + 1, 0, rate, regularized=True)) for each in k[k >= rate]]
    assert_allclose(model.cdf(k), below, rtol=1e-9)
    assert_allclose(model.sf(k[k >= rate]), above, rtol=1e-9)
    assert_array_equal(model.ppf(model.cdf(k[:-1])), k[:-1])
    assert_array_equal(model.isf(model.sf(k[1:])), k[1:])


def test_long_and_heavy_tails_of_counts():
    k = np.array([0, 1e3, 1e5, 3e6, 6e7])
    geometric = ef.Custom(np.positive, COUNTS, natural=-1e-5)
    assert_allclose(geometric.sf(k), np.exp(-1e-5 * (k + 1)), rtol=1e-10)
    assert_array_equal(geometric.ppf(-np.expm1(-1e-5 * (k[:3] + 0.5))), k[:3])
    k = np.array([3, 1e7, 1e17, 1e99, 1e150])
    zipf = ef.Custom(np.log, ef.Integers(1, np.inf), natural=-2.5)
    assert_allclose(zipf.sf(k), special.zeta(2.5, k + 1) / special.zeta(2.5), rtol=1e-10)


def test_a_mean_that_lies_far_out_in_a_tail():
    assert ef.Custom(np.log, ef.Interval(1, np.inf), natural=-2.01).mean == pytest.approx(101)


def test_what_cannot_be_integrated_is_refused():
    log_normal = ef.Custom(lambda x: powers(2)(np.log(x)), HALF_LINE)
    with pytest.raises(ValueError, match="power law"):
        log_normal.from_natural([-1, -0.5 / 100**2])
    with pytest.raises(ValueError, match="power law"):
        log_normal.from_natural([-1, -0.5 / 10**2]).sf(1e130)
    for natural in (-0.9, -1.5):
        with pytest.raises(ValueError, match=r"piles up at x = 0\.3"):
            ef.Custom(lambda x: np.log(np.abs(x - 0.3)), ef.Interval(-1, 1), natural=natural)


# Narrow peaks


@pytest.mark.parametrize(
    ("degree", "centres", "n", "bound"),
    [
        (4, [-100, 70], 1000, np.inf),
        (4, [-100, 70], 10, np.inf),
        (4, [-100, 70], 1000, 1e12),
        (4, [-1e4, 7e3], 1000, np.inf),
        (4, [0, 0, 0, 0, 200], 1000, np.inf),
        (6, [-1000, 100, 700], 1000, np.inf),
        (8, [-100, 0, 70], 1000, 1000),
        (10, [-100, -50, -10, 30, 70], 1000, np.inf),
    ],
)
def test_polynomials_match_the_moments_of_far_clusters(degree, centres, n, bound):
    rng = np.random.default_rng(0)
    x = rng.normal(rng.choice(centres, n))
    fit = ef.Custom(powers(degree), ef.Interval(-bound, bound)).fit(x)
    # The trapezoid rule is exact for peaks that are much wider than its step.
    grid, step = np.linspace(min(centres) - 900, max(centres) + 900, 200_001, retstep=True)
    mass = np.exp(fit.model.logpdf(grid)) * step
    ours, theirs = (powers(degree)((values - x.mean()) / x.std()) for values in (grid, x))
    assert fit.status == "converged" and mass.sum() == pytest.approx(1, abs=1e-7)
    assert_allclose(mass @ ours, theirs.mean(axis=0), rtol=1e-6, atol=1e-7)
    # A smooth hump has the moments nearly, but not the likelihood.
    assert fit.loglik / n > -2.3 - np.log(len(set(centres)))
