"""Tails, quantiles, draws and moments: a user's by quadrature, and the built-in ones far out."""

import pickle
import tracemalloc
from functools import partial

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import expfam as ef

LINE, HALF_LINE, COUNTS = (
    ef.Interval(-np.inf, np.inf),
    ef.Interval(0, np.inf),
    ef.Integers(0, np.inf),
)


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(60):
        yield


def written(log_density, support=LINE):
    """A model with no parameters that could hint at where its mass is."""

    class Written(ef.Family):
        unused = ef.Real()

    Written.support = support
    members = {"log_density": lambda self, x: log_density(x)}
    return type("Written", (Written,), members)(unused=0)


class Lomax(ef.Family):
    shape = ef.Positive()
    scale = ef.Positive()
    support = HALF_LINE

    def log_density(self, x):
        return np.log(self.shape / self.scale) - (self.shape + 1) * np.log1p(x / self.scale)


class Gauss(ef.Family):
    location = ef.Real()
    scale = ef.Positive()
    support = LINE

    def log_density(self, x):
        return normal(self.location, self.scale)(x)


class Counts(ef.Family):
    rate = ef.Positive()
    support = COUNTS

    def log_density(self, x):
        return x * np.log(self.rate) - self.rate - special.gammaln(x + 1)


def normal(mean, sd):
    return lambda x: -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def phi(x, mean=0, sd=1):
    return mp.erfc((mean - x) / sd / mp.sqrt(2)) / 2


def of_normal(mean, sd):
    def tails(x):
        return phi(x, mean, sd), phi(-x, -mean, sd)

    return written(normal(mean, sd)), tails, mean, sd**2


def of_two_normals(a, b, sd, weight=0.3):
    def log_density(x):
        return np.logaddexp(np.log(weight) + normal(a, sd)(x), np.log1p(-weight) + normal(b, sd)(x))

    def tails(x):
        w = mp.mpf(weight)
        return [w * phi(s * x, s * a, sd) + (1 - w) * phi(s * x, s * b, sd) for s in (1, -1)]

    var = sd**2 + weight * (1 - weight) * (a - b) ** 2
    return written(log_density), tails, b + weight * (a - b), var


def by_hazard(hazard):
    """Both tails, from -log sf."""
    return lambda x: (-mp.expm1(-hazard(x)), mp.exp(-hazard(x)))


def of_lomax(shape, scale):
    tails = by_hazard(lambda x: shape * mp.log1p(x / scale))
    moments = stats.lomax(shape, scale=scale).stats()
    return Lomax(shape=shape, scale=scale), tails, *moments


def of_weibull(k, scale):
    def log_density(x):
        return np.log(k / scale) + (k - 1) * np.log(x / scale) - (x / scale) ** k

    tails = by_hazard(lambda x: (x / scale) ** k)
    return written(log_density, HALF_LINE), tails, *stats.weibull_min(k, scale=scale).stats()


def of_laplace(centre, scale):
    def tails(x):
        lesser = mp.exp(-abs(x - centre) / scale) / 2
        return (lesser, 1 - lesser) if x < centre else (1 - lesser, lesser)

    model = written(lambda x: -np.abs(x - centre) / scale - np.log(2 * scale))
    return model, tails, centre, 2 * scale**2


def of_gev(location, scale, shape):
    def log_density(x):
        log_t = -np.log1p(shape * (x - location) / scale) / shape
        return (shape + 1) * log_t - np.exp(log_t) - np.log(scale)

    def tails(x):
        base = max(1 + shape * (x - location) / scale, mp.mpf(10) ** -50)
        return by_hazard(lambda _: base ** (-1 / mp.mpf(shape)))(x)[::-1]

    return written(log_density), tails, *stats.genextreme(-shape, location, scale).stats()


def of_generalised_pareto(scale, shape):
    model = written(
        lambda x: -(1 / shape + 1) * np.log1p(shape * x / scale) - np.log(scale), HALF_LINE
    )
    tails = by_hazard(lambda x: mp.log1p(max(shape * x / scale, -1)) / shape)
    return model, tails, *stats.genpareto(shape, scale=scale).stats()


def of_beta(a, b):
    def log_density(x):
        return (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - special.betaln(a, b)

    def tails(x):
        lower = mp.betainc(a, b, 0, x, True)
        return lower, 1 - lower if x < 0.5 else mp.betainc(b, a, 0, 1 - x, True)

    return written(log_density, ef.Interval(0, 1)), tails, *stats.beta(a, b).stats()


def gamma_tails(shape, x):
    return mp.gammainc(shape, 0, x, True), mp.gammainc(shape, x, mp.inf, True)


def of_double_gamma(centre, shape):
    def log_density(x):
        distance = np.abs(x - centre)
        return (shape - 1) * np.log(distance) - distance - special.gammaln(shape) - np.log(2)

    def tails(x):
        lesser = gamma_tails(shape, abs(x - centre))[1] / 2
        return (lesser, 1 - lesser) if x < centre else (1 - lesser, lesser)

    return written(log_density), tails, centre, shape * (shape + 1)


def of_zeta(s):
    def tails(x):
        return 1 - mp.zeta(s, x + 1) / mp.zeta(s), mp.zeta(s, x + 1) / mp.zeta(s)

    model = written(lambda x: -s * np.log(x) - np.log(special.zeta(s)), ef.Integers(1, np.inf))
    return model, tails, *stats.zipf(s).stats()


def of_geometric(p):
    model = written(lambda x: np.log(p) + x * np.log1p(-p), COUNTS)
    return model, by_hazard(lambda x: -(x + 1) * mp.log1p(-p)), 1 / p - 1, (1 - p) / p**2


def of_poisson(rate):
    model = written(ef.Poisson(rate=rate).log_density, COUNTS)
    return model, lambda x: gamma_tails(x + 1, rate)[::-1], rate, rate


CASES = {
    "normal": of_normal(0, 1),
    "tiny units": of_normal(3e-8, 1e-8),
    "huge units": of_normal(-3e9, 1e9),
    "narrow and far": of_normal(1234567890.1, 1e-3),
    "two modes": of_two_normals(-3, 40, 1),
    "two narrow modes": of_two_normals(100.3, 101.1, 1e-3),
    "a light second mode": of_two_normals(1e6, 5, 0.1, 1e-7),
    "lomax with no mean": of_lomax(0.5, 1e9),
    "lomax that barely has a variance": of_lomax(2.01, 1e-8),
    "cauchy": (
        written(lambda x: -np.log(np.pi) - np.log1p(x**2)),
        lambda x: (mp.atan2(1, -x) / mp.pi, mp.atan2(1, x) / mp.pi),
        np.nan,
        np.nan,
    ),
    "weibull with a pole": of_weibull(0.3, 1e-8),
    "steep weibull": of_weibull(50, 1e9),
    "laplace": of_laplace(0.7312, 0.01),
    "heavy gev": of_gev(100, 7, 0.3),
    "bounded gev": of_gev(1e4, 3, -0.4),
    "bounded pareto": of_generalised_pareto(3, -0.25),
    "uniform pareto": of_generalised_pareto(2, -1.0000001),
    "pareto with a pole": of_generalised_pareto(3, -1.5),
    "beta with two poles": of_beta(0.01, 0.3),
    "a pole inside": of_double_gamma(2.7, 0.5),
    "a pole at 0": of_double_gamma(0, 0.5),
    "a zero inside": of_double_gamma(1, 3),
    "zeta with no mean": of_zeta(1.5),
    "zeta": of_zeta(3.5),
    "geometric with a mean of 1e9": of_geometric(1e-9),
    "rare counts": of_poisson(1e-12),
    "poisson": of_poisson(3.5),
    "poisson of thousands": of_poisson(2e4),
}
each_case = pytest.mark.parametrize(("model", "tails", "mean", "var"), CASES.values(), ids=CASES)
LEVELS = np.array([1e-290, 1e-100, 1e-20, 3e-10, 1e-6, 1e-3, 0.05, 0.31, 0.49, 0.8, 0.999])


def exact(tails, x, upper):
    return np.array([float(tails(mp.mpf(float(value)))[upper]) for value in x])


def exact_log(tails, x, upper):
    def log(pair):
        return mp.log(pair[upper]) if pair[upper] < 0.5 else mp.log1p(-pair[not upper])

    return np.array([float(log(tails(mp.mpf(float(value))))) for value in x])


def is_resolved(model, x):
    """Whether x is far enough from a computed end of the density for its formula to have digits."""
    if model.limits.whole:
        return np.abs(x) < 1e290
    beside = model.logpdf(np.outer(np.where(np.isfinite(x), x, 0), [1 - 1e-5, 1 + 1e-5]))
    return np.isfinite(beside).all(axis=1) & (np.abs(x) > 1e-290) & (np.abs(x) < 1e140)


@each_case
@pytest.mark.parametrize("upper", [False, True])
def test_default_tails_and_quantiles(model, tails, mean, var, upper):
    x = model.isf(LEVELS) if upper else model.ppf(LEVELS)
    assert not np.isnan(x).any()
    x, p = x[is_resolved(model, x)], LEVELS[is_resolved(model, x)]
    assert len(x) >= 3
    for side, tail, log_tail in [(False, model.cdf, model.logcdf), (True, model.sf, model.logsf)]:
        assert_allclose(tail(x), exact(tails, x, side), rtol=2e-10)
        assert_allclose(log_tail(x), exact_log(tails, x, side), rtol=2e-10)
    step = 2 * np.spacing(np.abs(x))
    before, after = (x - np.maximum(step, 1), x) if model.limits.whole else (x - step, x + step)
    ends = np.sort([exact(tails, before, upper), exact(tails, after, upper)], axis=0)
    assert (ends[0] <= p * (1 + 2e-10)).all()
    assert (ends[1] >= p * (1 - 2e-10)).all()


@each_case
def test_default_moments(model, tails, mean, var):
    spread = np.sqrt(var) if np.isfinite(var) else 0
    assert_allclose(model.mean, mean, rtol=1e-10, atol=1e-10 * spread)
    assert_allclose(model.var, np.inf if np.isinf(mean) else var, rtol=1e-9)


@each_case
def test_default_cdf_rises_from_0_to_1(model, tails, mean, var):
    x = model.ppf(np.linspace(0.001, 0.999, 999))
    far = 10.0 ** np.arange(-300, 300, 7)
    x = np.unique(np.concatenate([x, np.linspace(x[0], x[-1], 999), far, -far, [-np.inf, np.inf]]))
    cdf, sf = model.cdf(x), model.sf(x)
    assert (np.diff(cdf) >= -1e-16 * (np.diff(x) < 1e-13 * np.abs(x[1:]))).all()
    assert_allclose(cdf + sf, 1, rtol=1e-15)
    assert (cdf[x < model.support.low] == 0).all()
    assert (sf[x >= model.support.high] == 0).all()
    assert (cdf[0], cdf[-1]) == (0, 1)
    assert np.isnan([model.cdf(np.nan), model.logsf(np.nan), model.isf(np.nan)]).all()


@each_case
def test_default_draws(model, tails, mean, var):
    x = model.sample(20_000, rng=0)
    assert model.limits.contains(x).all()
    points = model.ppf([0.1, 0.5, 0.6])
    assert_allclose((x[:, None] <= points).mean(axis=0), model.cdf(points), atol=0.015)


@pytest.mark.parametrize(
    ("name", "x", "upper"),
    [
        ("normal", [38, 39, 141.4, 1e4, 1e7, 1e100], True),
        ("narrow and far", [1234567890.0], False),
        ("two modes", [-150], False),
        ("laplace", [100, 1e9], True),
        ("weibull with a pole", [2e5, 1e30], True),
        ("steep weibull", [1e-78, 1e-290, 10], False),
        ("lomax that barely has a variance", [1e200, 1e280], True),
        ("heavy gev", [78, 77], False),
        ("beta with two poles", [1e-305], False),
        ("beta with two poles", [1 - 1e-9, 1 - 2e-16], True),
        ("zeta", [1e200], True),
        ("geometric with a mean of 1e9", [1e13, 1e18], True),
        ("poisson", [300, 2000, 1e9], True),
        ("poisson of thousands", [0, 3, 10_000], False),
    ],
)
def test_default_log_tails_far_out(name, x, upper):
    model, tails = CASES[name][:2]
    found = model.logsf(x) if upper else model.logcdf(x)
    assert_allclose(found, exact_log(tails, x, upper), rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "ends"),
    [
        ("normal", [-np.inf, np.inf]),
        ("cauchy", [-np.inf, np.inf]),
        ("steep weibull", [0, np.inf]),
        ("heavy gev", [100 - 7 / 0.3, np.inf]),
        ("bounded pareto", [0, 12]),
        ("beta with two poles", [0, 1]),
        ("poisson", [0, np.inf]),
    ],
)
def test_default_quantiles_at_the_ends(name, ends):
    model = CASES[name][0]
    assert_allclose(model.ppf([0, 1]), ends, rtol=1e-14)
    assert_allclose(model.isf([1, 0]), ends, rtol=1e-14)
    assert_array_equal(model.cdf(np.add(ends, [-1e-9, 1e-9])), [0, 1])


def test_counts_with_a_mean_of_1e9():
    built_in = ef.Poisson(rate=1e9)
    x = 1e9 + np.array([-9e5, -2e5, -1e4, 0, 1, 5e4, 3e5])
    # The textbook formula has only five digits here.
    for model, rtol in [(of_poisson(1e9)[0], 1e-10), (Counts(rate=1e9), 2e-5)]:
        assert_allclose(model.cdf(x), built_in.cdf(x), rtol=rtol)
        assert_allclose(model.sf(x), built_in.sf(x), rtol=rtol)
        assert_array_equal(model.ppf(model.cdf(x[:-1])), x[:-1])
        assert_array_equal(model.isf(model.sf(x[2:])), x[2:])
        assert_allclose([model.mean, model.var], 1e9, rtol=rtol)
        assert model.sample(3, rng=0).dtype == np.int64


def test_counts_with_holes_and_with_a_formula_that_fails_far_out():
    poisson = ef.Poisson(rate=400)
    even = written(lambda x: np.where(x % 2, -np.inf, poisson.log_density(x // 2)), COUNTS)
    x = np.arange(600, 1000, 7)
    assert_allclose(even.cdf(x), poisson.cdf(x // 2), rtol=1e-10)

    def yule_simon(x):
        return np.log(1.5) + special.gammaln(2.5) + special.gammaln(x) - special.gammaln(x + 2.5)

    model = written(yule_simon, ef.Integers(1, np.inf))
    assert_allclose(model.sf([1, 10, 1000]), stats.yulesimon(1.5).sf([1, 10, 1000]), rtol=1e-8)


def test_jumps_gaps_and_kinks_away_from_a_peak():
    def steps(x):
        return np.log(
            0.25 * ((x > 1.1) & (x < 2.1))
            + 0.5 * ((x > 5.3) & (x < 6.3))
            + 0.25 * ((x > 5.8) & (x < 6.8))
        )

    x = [1, 1.6, 3, 5.55, 6, 6.7, 7]
    assert_allclose(written(steps).cdf(x), [0, 0.125, 0.25, 0.375, 0.65, 0.975, 1], rtol=1e-10)
    knots, heights = np.array([0, 0.3, 1.1, 1.7, 3]), np.array([0, 1, 0.6, 0.1, 0])
    areas = np.cumsum(np.diff(knots) * (heights[1:] + heights[:-1]) / 2)
    model = written(lambda x: np.log(np.interp(x, knots, heights) / areas[-1]))
    assert_allclose(model.cdf(knots[1:]), areas / areas[-1], rtol=1e-10)


def test_a_single_model_is_called_with_scalars_and_integrated_once():
    calls = []

    class Watched(Lomax):
        def log_density(self, x):
            calls.append((np.ndim(self.shape), x.ndim, x.min() >= 0))
            return super().log_density(x)

    model = Watched(shape=2, scale=3)
    model.cdf(1)
    assert set(calls) == {(0, 1, True)}
    calls.clear()
    model.sf(np.linspace(0.1, 100, 100_000)), model.ppf(0.3), model.sample(1000, rng=0)
    assert not calls
    used = Lomax(shape=2, scale=3)
    assert used.cdf(1) == pickle.loads(pickle.dumps(used)).cdf(1)
    assert_allclose(used.with_values({"shape": 1.0}).cdf(3), 0.5)


def test_batches():
    location, scale = np.array([[-1e9], [0], [5]]), np.array([1e-2, 1, 1e8, 1])
    model, z = Gauss(location=location, scale=scale), np.array([-150, -20, -1, 0.5, 9])
    x = location + scale * z[:, None, None]
    z = (x - location) / scale
    assert_allclose(model.logcdf(x), special.log_ndtr(z), rtol=1e-10)
    assert_allclose(model.sf(x), special.ndtr(-z), rtol=1e-10)
    assert_allclose(model.isf(1e-30), location - scale * special.ndtri(1e-30), rtol=1e-10)
    assert_allclose(model.var, scale**2 + 0 * location, rtol=1e-10)
    assert model.sample(2, rng=0).shape == (2, 3, 4)
    rates = [0.1, 7, 300, 1e5]
    assert_array_equal(Counts(rate=rates).ppf(0.9), ef.Poisson(rate=rates).ppf(0.9))
    failed = Lomax().with_values({"shape": np.array([3, np.nan]), "scale": 2.0})
    assert_allclose([failed.sf(2), failed.mean], [[0.125, np.nan], [1, np.nan]])


def test_a_member_for_each_row_takes_bounded_memory():
    rng = np.random.default_rng(0)
    shape, x = rng.uniform(1, 5, 2000), rng.exponential(size=2000)
    tracemalloc.start()
    found = Lomax(shape=shape, scale=1).logsf(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, -shape * np.log1p(x), rtol=1e-10)
    assert peak < 60e6


def test_overrides_serve_the_other_methods():
    class WithTail(Lomax):
        def log_tail(self, x, upper):
            assert (x >= 0).all()
            log_sf = -2 * self.shape * np.log1p(x)  # not the density's, so that its use shows
            return log_sf if upper else np.log(-np.expm1(log_sf))

    class WithQuantile(Lomax):
        def quantile(self, p, upper):
            return 7 + p

    for shape in (1, [1, 1]):
        model = WithTail(shape=shape, scale=1)
        x = np.array([[-1], [0], [1], [np.inf], [np.nan]])
        assert_allclose(model.sf(x)[:, 0], [1, 1, 0.25, 0, np.nan])
        p = np.array([[1], [0.25], [1e-200], [0], [np.nan]])
        assert_allclose(model.isf(p)[:, 0], [0, 1, 1e100, np.inf, np.nan], rtol=1e-12)
        assert_allclose(model.ppf(0.75), 1)
        assert_allclose(np.median(model.sample(4000, rng=0)), np.sqrt(2) - 1, rtol=0.1)
    model = WithQuantile(shape=1, scale=1)
    assert model.ppf(0.5) == 7.5
    assert (np.floor(model.sample(10, rng=0)) == 7).all()

    class CountsWithTail(Counts):
        def log_tail(self, x, upper):
            return np.log((special.pdtrc if upper else special.pdtr)(x, self.rate))

    for rate in (4, [4]):
        model, x = CountsWithTail(rate=rate), np.arange(15)
        assert_array_equal(model.ppf(model.cdf(x + 0.5)), x)
        assert_array_equal(model.isf(model.sf(x)), x)


@pytest.mark.parametrize(
    ("model", "total"),
    [
        (written(lambda x: -0.5 * x**2), "integrates to 2.50663"),
        (written(lambda x: normal(1e9, 1)(x) - np.log(2)), "integrates to 0.5 "),
        (written(lambda x: -np.log1p(x), HALF_LINE), "integrates to inf"),
        (written(lambda x: 0 * x), "integrates to inf"),
        (written(lambda x: normal(0, 1)(x) - 5000), r"integrates to exp\(-5000\)"),
        (written(lambda x: -special.gammaln(x + 1), COUNTS), "sums to 2.71828"),
    ],
)
def test_a_density_must_be_normalised(model, total):
    calls = [
        lambda: model.cdf(1),
        lambda: model.ppf(0.5),
        lambda: model.sample(1),
        lambda: model.mean,
        lambda: model.require_normalised(np.array([1.0, 2.0])),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=f"{total}.*log_density must be normalised"):
            call()


@each_case
def test_no_false_alarm(model, tails, mean, var):
    model.require_normalised(model.sample(5, rng=0))
    model.require_normalised(np.array([]))


def test_no_alarm_when_in_doubt():
    def with_atom(x):
        return np.where(x == 0, np.log(0.3), np.log(0.7) - x)

    def log_cauchy(x):
        return -np.log(x) - np.log(np.pi * 20) - np.log1p((np.log(x) / 20) ** 2)

    for log_density in (with_atom, log_cauchy, lambda x: -np.inf * x):
        written(log_density, HALF_LINE).require_normalised(np.array([1.0]))
    spike = written(lambda x: np.logaddexp(normal(0, 1)(x), normal(0.77, 1e-7)(x)) - np.log(2))
    spike.require_normalised(np.array([0.7700001, -1]))


def test_mass_in_a_short_stretch_is_found_by_the_parameters():
    def log_density(x):
        return np.where((x > 5e5) & (x < 5e5 + 1), 0, -np.inf)

    class Box(Gauss):
        def log_density(self, x):
            return log_density(x)

    assert_allclose(Box(location=5e5, scale=1).cdf(5e5 + 0.25), 0.25, rtol=1e-9)
    with pytest.raises(ValueError, match="narrow the support"):
        written(log_density).cdf(0)


def test_a_family_of_ones_own_has_no_scipy_form():
    with pytest.raises(TypeError, match="Lomax has no SciPy form"):
        Lomax(shape=1, scale=1).to_scipy()


# The built-in families


def beta_tails(a, b, x, complement=None):
    """By a continued fraction for the smaller tail, which holds for large shapes too."""
    a, b, complement = mp.mpf(a), mp.mpf(b), 1 - x if complement is None else complement
    if x > (a + 1) / (a + b + 2):
        return beta_tails(b, a, complement, x)[::-1]
    fraction = 1
    for m in range(200, -1, -1):
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        fraction = 1 + odd / (1 + even / fraction)
    lower = x**a * complement**b / (a * mp.beta(a, b) * fraction)
    return lower, 1 - lower


def inverse_gaussian_tails(model, x):
    root, ratio = mp.sqrt(model.shape / x), x / model.mean
    mirrored = mp.exp(2 * mp.mpf(model.shape) / model.mean) * phi(-root * (ratio + 1))
    return phi(root * (ratio - 1)) + mirrored, phi(root * (1 - ratio)) - mirrored


def von_mises_tails(model, x):
    start, kappa = abs(x - model.direction), mp.mpf(model.kappa)
    edges = [start + (mp.pi - start) * mp.mpf(4) ** -k for k in range(10, -1, -1)]
    with mp.workdps(25):
        area = mp.quad(lambda t: mp.exp(kappa * (mp.cos(t) - mp.cos(start))), [start, *edges])
    lesser = area * mp.exp(kappa * mp.cos(start)) / (2 * mp.pi * mp.besseli(0, kappa))
    return (lesser, 1 - lesser) if x < model.direction else (1 - lesser, lesser)


def built_in_tails(model, x):
    match model:
        case ef.Normal(mean=mean, sd=sd):
            return phi(x, mean, sd), phi(-x, -mean, sd)
        case ef.LogNormal(meanlog=mean, sdlog=sd):
            return phi(mp.log(x), mean, sd), phi(-mp.log(x), -mean, sd)
        case ef.Exponential():
            return by_hazard(lambda x: x / model.scale)(x)
        case ef.Pareto():
            return by_hazard(lambda x: mp.log(x / model.scale) * model.shape)(x)
        case ef.Geometric():
            return by_hazard(lambda x: -x * mp.log1p(-model.p))(x)
        case ef.Uniform(low=low, high=high):
            return (x - low) / (high - low), (high - x) / (high - low)
        case ef.Gamma():
            return gamma_tails(model.shape, x / model.scale)
        case ef.InverseGamma():
            return gamma_tails(model.shape, 1 / x * model.scale)[::-1]
        case ef.Poisson():
            return gamma_tails(x + 1, model.rate)[::-1]
        case ef.Beta():
            return beta_tails(model.a, model.b, x)
        case ef.Binomial(trials=n):
            return (1, 0) if x >= n else beta_tails(x + 1, n - x, mp.mpf(model.p))[::-1]
        case ef.NegativeBinomial():
            return beta_tails(model.size, x + 1, 1 / (1 + mp.mpf(model.mean) / model.size))
        case ef.LogSeries():
            p = mp.mpf(model.p)
            steps = np.arange(5000)
            upper = p ** (x + 1) * np.sum(model.p**steps / (float(x) + 1 + steps))
            return 1 + upper / mp.log1p(-p), -upper / mp.log1p(-p)
        case ef.InverseGaussian():
            return inverse_gaussian_tails(model, x)
    return von_mises_tails(model, x)


BUILT_IN = [
    (ef.Normal(mean=3, sd=2), [-1e9, -300, -20, 3.5, 30, 300, 1e100]),
    (ef.LogNormal(meanlog=1, sdlog=0.5), [1e-300, 1e-9, 2, 1e3, 1e300]),
    (ef.Exponential(scale=2), [1e-300, 1e-9, 2, 100, 2e4, 1e300]),
    (ef.Pareto(shape=30, scale=3), [3 + 1e-13, 3.1, 1e3, 1e300]),
    (ef.Uniform(low=-3, high=0), [-3 + 1e-13, -1, -1e-20, -1e-300]),
    (ef.Gamma(shape=0.3, scale=1e-8), [1e-300, 1e-8, 5e-6, 1e-4, 1, 1e200]),
    (ef.Gamma(shape=400, scale=1e9), [1e-305, 1e-100, 1e9, 5e10, 4e11, 2e12, 1e14]),
    (ef.InverseGamma(shape=25, scale=3), [1e-200, 1e-4, 0.005, 0.1, 1e9, 1e100, 1e305]),
    (ef.Beta(a=300, b=80), [1e-310, 1e-9, 0.1, 0.8, 0.999, 1 - 1e-9, 1 - 2e-16]),
    (ef.Beta(a=0.5, b=1e5), [1e-300, 1e-5, 0.005, 0.1, 0.99]),
    (ef.InverseGaussian(mean=2, shape=5), [1e-9, 1e-3, 0.1, 2, 800, 1e5, 1e14]),
    (ef.InverseGaussian(mean=1, shape=1e-12), [1e-16, 1e-12, 0.5, 1e6, 1e14, 1e16]),
    (ef.VonMises(direction=1, kappa=5000), [-2, 0.9, 1.01, 1.5, 4.1]),
    (ef.Poisson(rate=2.5), [0, 3, 30, 150, 2000, 1e15]),
    (ef.Poisson(rate=3000), [0, 100, 1500, 3000, 5000, 2e4]),
    (ef.Binomial(trials=5000, p=0.3), [0, 20, 700, 1500, 2500, 4000, 4999]),
    (ef.Bernoulli(p=1e-200), [0]),
    (ef.NegativeBinomial(size=0.4, mean=50), [0, 40, 5e4, 1e5, 1e6, 1e12]),
    (ef.NegativeBinomial(size=2000, mean=1500), [0, 30, 500, 1500, 4000, 1e5]),
    (ef.Geometric(p=1e-9), [1, 1e9, 1e13, 1e200]),
    (ef.LogSeries(p=0.99), [1, 10, 3e4, 5e4, 1e6]),
    (ef.LogSeries(p=1e-30), [1, 4, 7, 9, 100]),
]
each_built_in = pytest.mark.parametrize(
    ("model", "x"), BUILT_IN, ids=[repr(model) for model, _ in BUILT_IN]
)


@each_built_in
def test_built_in_log_tails(model, x):
    pair = model.broadcast_to((2,))
    for upper, name in enumerate(["logcdf", "logsf"]):
        wanted = exact_log(partial(built_in_tails, model), x, upper)
        assert_allclose(getattr(model, name)(x), wanted, rtol=1e-10, atol=1e-300)
        assert_allclose(getattr(pair, name)(np.c_[x])[:, 1], wanted, rtol=1e-10, atol=1e-300)
        assert_allclose(getattr(model, name)(x[-1]), wanted[-1], rtol=1e-10, atol=1e-300)
    assert_array_equal(model.logcdf([-np.inf, np.inf, np.nan]), [-np.inf, 0, np.nan])
    assert_array_equal(model.logsf([-np.inf, np.inf, np.nan]), [0, -np.inf, np.nan])


@each_built_in
def test_built_in_isf(model, x):
    q = np.array([1e-300, 1e-170, 1e-30, 1e-9, 0.3, 0.99])
    found, low, high = model.isf(q), model.support.low, model.support.high
    step = 1e-14 * np.abs(found)
    before, after = (found - 1, found) if model.limits.whole else (found - step, found + step)
    tails = partial(built_in_tails, model)
    assert (exact(tails, before[before >= low], True) >= q[before >= low] * (1 - 1e-9)).all()
    assert (exact(tails, after[after < high], True) <= q[after < high] * (1 + 1e-9)).all()
    assert_array_equal(model.isf([1, 0, np.nan]), model.ppf([0, 1, np.nan]))
    assert_allclose(model.broadcast_to((2,)).isf(q[:, None])[:, 1], found, rtol=1e-14)


def test_log_tails_of_degenerate_members():
    certain = [
        ef.PointMass(value=1),
        ef.PointMass(value=[1]),
        ef.Geometric(p=1),
        ef.LogSeries(p=0),
        ef.Bernoulli(p=1),
    ]
    for model in certain:
        assert_array_equal(model.logcdf([0, 1, 2]), [-np.inf, 0, 0])
        assert_array_equal(model.logsf([0, 1, 2]), [0, -np.inf, -np.inf])
        assert_array_equal(model.isf([0, 1e-300, 0.5]), 1)
    for model in (ef.Poisson(rate=0), ef.NegativeBinomial(size=2, mean=0)):
        assert_array_equal(model.logsf([-1, 0, 5]), [0, -np.inf, -np.inf])
    limit = ef.NegativeBinomial(size=np.inf, mean=3)
    assert_allclose(limit.logsf(900), ef.Poisson(rate=3).logsf(900), rtol=1e-12)


def test_built_in_supports():
    assert ef.Normal().support == LINE
    assert ef.Gamma().support == ef.Exponential().support == HALF_LINE
    assert ef.Beta().support == ef.Interval(0, 1)
    assert ef.Poisson().support == COUNTS
    assert ef.Bernoulli().support == ef.Integers(0, 1)
    assert ef.Pareto(scale=2).support == ef.Interval(2, np.inf)
    assert ef.Uniform(low=1, high=3).support == ef.Interval(1, 3)
    assert ef.PointMass(value=2).support.contains([1.999, 2, 2.001]).tolist() == [
        False,
        True,
        False,
    ]
