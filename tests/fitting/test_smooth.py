"""The Smooth engine, on families that give it nothing but a log density."""

import inspect

import numpy as np
import own_families as own
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from own_families import GEV, Laplace, Lomax, OwnGamma, OwnNormal, Weibull
from scipy import optimize, special, stats

import expfam as ef
from expfam.fitting.smooth import passes


def weibull_estimate(x, weights=1.0):
    """From the one equation that its shape solves."""
    logs, weights = np.log(x / np.median(x)), weights * np.ones(len(x))

    def slope(shape):
        tilted = special.softmax(shape * logs + np.log(weights))
        return 1 / shape + np.average(logs, weights=weights) - tilted @ logs

    shape = optimize.brentq(slope, 0.01, 1000, xtol=1e-14)
    return shape, np.median(x) * np.average(np.exp(shape * logs), weights=weights) ** (1 / shape)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e9])
@pytest.mark.parametrize("shape", [0.2, 1.7, 60])
def test_any_units_and_any_shape(shape, unit, rng):
    x = unit * rng.weibull(shape, 300)
    fit = Weibull().fit(x)
    assert fit.status == "converged" and fit.n_iter < 15
    assert_allclose(list(fit.params.values()), weibull_estimate(x), rtol=1e-9)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e9, 1), (0, 1e-20), (-3e15, 1e12)])
def test_a_location_at_any_distance(shift, unit, rng):
    x = shift + unit * rng.normal(size=200)
    fit, exact = OwnNormal().fit(x), ef.Normal().fit(x)
    assert abs(fit.params["mean"] - exact.params["mean"]) < 1e-6 * unit
    assert fit.params["sd"] == pytest.approx(exact.params["sd"], rel=1e-8)
    assert_allclose(fit.cov / unit**2, exact.cov / unit**2, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize(("shape", "rtol"), [(0.05, 1e-9), (3, 1e-9), (1e4, 1e-6), (1e7, 1e-3)])
def test_parameters_that_are_nearly_collinear(shape, rtol, rng):
    """The last has a correlation of 1 - 2.5e-8, and a formula that keeps eight digits."""
    x = rng.gamma(shape, size=300)
    fit, exact = OwnGamma().fit(x), ef.Gamma().fit(x)
    assert fit.params["shape"] == pytest.approx(exact.params["shape"], rel=rtol)
    assert fit.stderr["shape"] == pytest.approx(exact.stderr["shape"], rel=max(1e-4, 30 * rtol))


@pytest.mark.parametrize("n", [5000, 300_000])
@pytest.mark.parametrize("order", ["any", "sorted"])
def test_a_start_from_a_sample_leaves_two_steps(n, order, rng):
    x, weights = 3 * rng.weibull(1.7, n), rng.random(n)
    x = np.sort(x) if order == "sorted" else x
    fit = Weibull().fit(x, sample_weight=weights)
    assert_allclose(list(fit.params.values()), weibull_estimate(x, weights), rtol=1e-6)
    assert fit.n_iter <= (2 if n > 100_000 else 4)
    assert fit.model == Weibull().fit(x, sample_weight=weights, workers=1).model


def test_rows_that_are_not_kept_give_the_same_fit(monkeypatch, rng):
    x, keys = stats.lomax(3).rvs(900, random_state=rng), rng.integers(0, 3, 900)
    x[keys == 1] = rng.random((keys == 1).sum())  # so that it goes on alone
    frames = [{"x": x[i : i + 200], "key": keys[i : i + 200]} for i in range(0, 900, 200)]
    with pytest.warns(ef.GroupWarning):
        kept = Lomax().fit(x, by=keys)
    monkeypatch.setattr(passes, "KEPT_ROWS", 0)
    with pytest.warns(ef.GroupWarning):
        reread = Lomax().fit(ef.stream(frames), by="key")
    assert reread.status.tolist() == ["converged", "no_mle", "converged"]
    assert_allclose(reread.params["shape"], kept.params["shape"], rtol=1e-8)


@pytest.mark.parametrize("shape", [-0.7, -0.3, 0, 0.5])
@pytest.mark.parametrize("n", [200, 20_000])
def test_steps_stay_where_the_data_are_possible(shape, n, rng):
    x = stats.genextreme(-shape, 100, 10).rvs(n, random_state=rng)
    fit = GEV().fit(x)
    location, scale, found = fit.params.values()
    peer = stats.genextreme.fit(x[:2000], -found, loc=location, scale=scale)
    assert fit.status == "converged" and abs(found - shape) < 5 * fit.stderr["shape"]
    assert fit.loglik >= stats.genextreme.logpdf(x, *peer).sum() - 1e-9
    assert np.all(np.diff(fit.trace) > -1e-8)


def test_a_maximum_is_found_exactly_where_there_is_one(rng):
    """A negative binomial has one if and only if the variance exceeds the mean."""
    x = rng.poisson(5, (60, 40))
    with pytest.warns(ef.GroupWarning, match="no_mle"):
        fit = own.OwnNegativeBinomial().fit(x, axis=1)
    has_maximum = x.var(axis=1) > x.mean(axis=1)
    assert_array_equal(fit.status, np.where(has_maximum, "converged", "no_mle"))
    exact = ef.NegativeBinomial().fit(x[has_maximum], axis=1)
    assert_allclose(fit.loglik[has_maximum], exact.loglik, rtol=1e-10)


NO_MAXIMUM = {
    "light tail": (Lomax(), lambda r: r.random(200), "shape and scale: .* level or still rising"),
    "one limit": (own.StudentT(), lambda r: r.random(300), "of df: .* level or still rising"),
    "constant": (OwnNormal(), lambda r: np.full(5, 3.0), "sd: .* grows without limit"),
    "constant, on a ridge": (OwnGamma(), lambda r: np.full(5, 3.0), "shape and rate"),
    "pole": (own.ShiftedWeibull(), lambda r: 5 + r.weibull(0.6, 300), "shift: .* without limit"),
    "many rows": (Lomax(), lambda r: r.random(20_000), "shape and scale"),
}


@pytest.mark.parametrize(("family", "draw", "match"), NO_MAXIMUM.values(), ids=NO_MAXIMUM)
def test_no_maximum(family, draw, match, rng):
    with pytest.raises(ef.NoMLEError, match=match):
        family.fit(draw(rng))


class HeavyOrNormal(own.StudentT):
    df = ef.Positive(limit=np.inf)

    def log_density(self, x):
        normal = stats.norm.logpdf(x, self.location, self.scale)
        return np.where(self.df == np.inf, normal, super().log_density(x))


def test_a_limit_is_a_boundary(rng):
    counts, x = rng.poisson(3, 300) + 1, rng.random(300)
    fit, poisson = own.ZeroInflatedPoisson().fit(counts), ef.Poisson().fit(counts)
    assert (fit.status, fit.params["zeros"], fit.stderr["zeros"]) == ("boundary", 0, None)
    assert fit.params["rate"] == pytest.approx(poisson.params["rate"], rel=1e-9)
    assert fit.stderr["rate"] == pytest.approx(poisson.stderr["rate"], rel=1e-5)
    fit = HeavyOrNormal().fit(x)
    assert (fit.status, fit.params["df"]) == ("boundary", np.inf)
    assert fit.loglik == pytest.approx(ef.Normal().fit(x).loglik, rel=1e-12)


def test_a_maximum_at_the_end_of_the_support(rng):
    x = 5 + rng.exponential(2, 100)
    fit = own.ShiftedExponential().fit(x)
    assert fit.status == "boundary" and fit.stderr["shift"] is None and "support" in fit.notes[0]
    assert_allclose(list(fit.params.values()), [x.min(), x.mean() - x.min()], rtol=1e-6)
    assert fit.stderr["scale"] == pytest.approx(fit.params["scale"] / 10, rel=1e-4)


@pytest.mark.parametrize("n", [20, 21, 5001])
def test_a_maximum_at_a_kink(n, rng):
    x = rng.laplace(3, 2, (3, n))
    scale = np.abs(x - np.median(x, axis=1, keepdims=True)).mean(axis=1)
    fit, single = Laplace().fit(x, axis=1), Laplace().fit(x[0])
    assert_array_equal([*fit.status, single.status], "converged")
    assert_allclose([*fit.loglik, single.loglik], -n * (np.log(2 * scale) + 1)[[0, 1, 2, 0]])
    assert_allclose(fit.stderr["location"], scale / np.sqrt(n), rtol=0.15)


def test_a_kink_among_many_rows(rng):
    x = rng.laplace(3, 2, 140_001)
    fit = Laplace().fit(x)
    assert fit.params["location"] == pytest.approx(np.median(x), abs=1e-7)
    assert fit.stderr["location"] == pytest.approx(2 / np.sqrt(len(x)), rel=0.01)


def test_an_interrupted_fit_gives_its_last_model(rng):
    class Interrupted(Weibull):
        def log_density(self, x):
            if abs(self.shape - 3) < 0.5:
                raise KeyboardInterrupt
            return super().log_density(x)

    with pytest.raises(KeyboardInterrupt) as caught:
        Interrupted().fit(rng.weibull(3, 500), start=Interrupted(shape=1, scale=2))
    assert 0 < caught.value.model.shape < 2.5


def test_each_group_has_its_own_units_and_a_bad_one_spoils_no_other(rng):
    x = rng.weibull(2, (40, 30)) * 10.0 ** rng.integers(-9, 9, (40, 1))
    x[0], x[1, 3], x[2, 5], x[3] = np.nan, -1, 0, 2
    with pytest.warns(ef.GroupWarning):
        fit = Weibull().fit(x, axis=1)
    assert fit.status[:5].tolist() == ["no_data", "bad_data", "bad_data", "no_mle", "converged"]
    assert np.isnan(fit.params["shape"][:4]).all()
    assert_allclose(fit.params["shape"][4:], [weibull_estimate(row)[0] for row in x[4:]], 1e-9)


def test_fixed_parameters_and_starts_for_each_group(rng):
    x, shapes = rng.weibull(2, (3, 50)), np.array([1.0, 2, 3])
    fit = Weibull(shape=shapes).fit(x, axis=1, start=Weibull(shape=1, scale=[0.1, 1, 30]))
    assert_allclose(fit.params["scale"], (x ** shapes[:, None]).mean(axis=1) ** (1 / shapes))
    assert_allclose(fit.stderr["scale"], fit.params["scale"] / shapes / np.sqrt(50), rtol=1e-5)


@pytest.mark.parametrize("family", [own.ConwayMaxwell(), own.PlainGamma()], ids=repr)
def test_a_formula_that_is_wrong_on_arrays_still_gives_right_groups(family, rng):
    x = rng.poisson([[2], [9]], (2, 80)) + 1
    fit = family.fit(x, axis=1)
    assert_allclose(fit.loglik, [family.fit(row).loglik for row in x], rtol=1e-10)


class WithDerivatives(OwnGamma):
    error = 0

    def derivatives(self, x):
        gradient = [np.log(self.rate * x) - special.digamma(self.shape), self.shape / self.rate - x]
        mixed = 1 / self.rate + self.error
        hessian = [[-special.polygamma(1, self.shape), mixed], [mixed, -self.shape / self.rate**2]]
        return gradient, hessian


class WithWrongDerivatives(WithDerivatives):
    error = 0.3


def test_derivatives_of_its_own(rng):
    x = rng.gamma(3, 2, (2, 200))
    exact = ef.Gamma().fit(x, axis=1)
    for fit, peer in (
        (WithDerivatives().fit(x, axis=1), exact),
        (WithDerivatives().fit(x[0]), exact[0]),
    ):
        assert_allclose(fit.params["shape"], peer.params["shape"], rtol=1e-11)
        assert_allclose(fit.stderr["shape"], peer.stderr["shape"], rtol=1e-6)
    held = WithDerivatives(shape=3).fit(x[0])
    assert held.params["rate"] == pytest.approx(3 / x[0].mean(), rel=1e-11)
    with pytest.raises(ValueError, match="hessian that derivatives gives"):
        WithWrongDerivatives().fit(x[0])


def test_intervals_cover(rng):
    fit = Weibull().fit(3 * rng.weibull(1.5, (1000, 200)), axis=1)
    for name, truth in {"shape": 1.5, "scale": 3}.items():
        low, high = fit.confint()[name]
        assert abs(np.mean((low < truth) & (truth < high)) - 0.95) < 4 * np.sqrt(0.95 * 0.05 / 1000)


def test_limits_on_the_steps(rng):
    x = rng.weibull(3, 100)
    with pytest.warns(ef.ConvergenceWarning, match="iteration cap"):
        fit = Weibull().fit(x, solver=ef.Newton(max_iter=2), start=Weibull(shape=1, scale=5))
    assert (fit.status, fit.n_iter, fit.path["scale"][0]) == ("max_iter", 2, 5)


def test_refusals():
    with pytest.raises(ef.DataError, match=r"Lomax needs finite numbers from 0.* at index 1"):
        Lomax().fit([1, -1, 2])
    with pytest.raises(ef.DataError, match=r"for 0\.0, at index 2"):
        Weibull().fit([1, 2, 0, 3])
    with pytest.raises(ef.DataError, match="several passes"):
        Lomax().fit(ef.stream(iter([[1.0, 2.0]])))
    with pytest.raises(ValueError, match="no sufficient statistics"):
        Lomax().stats([1, 2])
    with pytest.raises(ef.DataError, match="statistics of Gamma"):
        Lomax().fit(ef.Gamma().stats([1, 2]))
    with pytest.raises(ValueError, match="maximum likelihood only"):
        Lomax().fit([1, 2], method="moments")
    with pytest.raises(ValueError, match="impossible under the start"):
        GEV().fit([1, 2, 90], start=GEV(location=0, scale=1, shape=-0.5))


@pytest.mark.parametrize("lacks", [lambda scale: np.log(2), np.log], ids=["number", "scale"])
def test_a_density_that_lacks_its_constant_is_refused(lacks, rng):
    class Careless(Laplace):
        def log_density(self, x):
            return super().log_density(x) + lacks(self.scale)

    with pytest.raises(ValueError, match="normalised"):
        Careless().fit(rng.normal(0, 3, 50))


def test_a_formula_cannot_write_to_the_data():
    class Scribbler(Lomax):
        def log_density(self, x):
            x += 0
            return super().log_density(x)

    for call in (Scribbler().fit, Scribbler(shape=1, scale=1).logpdf):
        with pytest.raises(ValueError, match="read-only"):
            call(np.array([1.0, 2, 30]))


class Tosses(ef.Family):
    p = ef.Probability()

    def __init__(self, trials, **parameters):
        self.trials, self.support = trials, ef.Integers(0, trials)
        super().__init__(**parameters)

    def log_density(self, x):
        return stats.binom.logpmf(x, self.trials, self.p)


def test_definitions():
    assert str(inspect.signature(Lomax)) == "(*, shape=None, scale=None)"
    assert repr(Lomax(shape=2)) == "Lomax(shape=2.0)" and Lomax(shape=2) == Lomax(shape=2.0)
    assert Tosses(5) == Tosses(5) != Tosses(6) and "trials=5" in repr(Tosses(5))
    assert Tosses(10).fit([1, 2, 6]).params["p"] == pytest.approx(0.3, rel=1e-9)
    with pytest.raises(TypeError, match="no parameter 'rate'"):
        Lomax(rate=1)
    with pytest.raises(ValueError, match="shape must be"):
        Lomax(shape=-1)
    with pytest.raises(AttributeError, match="immutable"):
        Lomax().shape = 1
    with pytest.raises(TypeError, match="cannot be called 'fit'"):
        type("Clash", (ef.Family,), {"fit": ef.Real()})
    with pytest.raises(TypeError, match="needs a support"):
        type("Bare", (ef.Family,), {"a": ef.Real(), "log_density": Lomax.log_density})()
    with pytest.raises(TypeError, match="log_density"):
        type("Empty", (ef.Family,), {"a": ef.Real(), "support": own.LINE})()


@pytest.mark.parametrize("unit", [pytest.param(1e-2, marks=pytest.mark.sweep), 1, 1e3])
@pytest.mark.parametrize("shape", [-1.5, 1])
def test_an_inflection_on_a_ridge_is_crossed(shape, unit):
    x = unit * stats.skewnorm.rvs(shape, 3, 2, size=(4, 1500), random_state=0)
    batch = own.SkewNormal().fit(x, axis=1)
    for row, in_batch in zip(x, batch.loglik, strict=True):
        peer = stats.skewnorm.logpdf(row, *stats.skewnorm.fit(row)).sum()
        assert own.SkewNormal().fit(row).loglik == pytest.approx(in_batch, abs=1e-6)
        assert in_batch >= peer - 1e-6


def test_a_profile_ends_where_a_row_meets_the_support():
    x = 5 + np.random.default_rng(0).exponential(2, 40)
    fit = own.ShiftedExponential().fit(x)
    # The deviance of a shift is 2 n log(mean(x - shift) / mean(x - least)).
    scale, critical = x.mean() - x.min(), stats.chi2.ppf(0.95, 1)
    low = x.min() - scale * np.expm1(critical / (2 * len(x)))
    assert_allclose(fit.profile_confint("shift", data=x)["shift"], [low, x.min()], rtol=1e-7)

    table = np.column_stack([x, x])
    whole = ef.Independent([own.ShiftedExponential(), ef.Normal()]).fit(table)
    with pytest.raises(ValueError, match="Fit that part alone"):
        whole.profile_confint(data=table)


def test_a_profile_from_a_limit_and_towards_an_asymptote():
    def deviance(fit, held, x):
        return 2 * (fit.loglik - held.fit(x).loglik)

    counts = np.random.default_rng(0).binomial(5, 0.4, 80)
    fit = own.ZeroInflatedPoisson().fit(counts)
    low, high = fit.profile_confint("zeros", data=counts)["zeros"]
    assert low == 0
    assert deviance(fit, own.ZeroInflatedPoisson(zeros=high), counts) == pytest.approx(3.841459)

    # An exponential, which is the limit of large shapes, is within the interval.
    x = np.array([0.1, 0.3, 0.4, 0.9, 1.3, 2.0, 4.5, 9.0])
    fit = Lomax().fit(x)
    low, high = fit.profile_confint("shape", data=x)["shape"]
    assert deviance(fit, ef.Exponential(), x) < 3.84 and high == np.inf
    assert deviance(fit, Lomax(shape=low), x) == pytest.approx(3.841459)


@pytest.mark.parametrize(
    "change",
    [{"log_density": lambda self, x: -x}, {"support": own.COUNTS}, {"shift": ef.Real()}],
    ids=["log_density", "support", "parameter"],
)
def test_a_built_in_family_cannot_be_given_another_density(change):
    with pytest.raises(TypeError, match=f"changes {next(iter(change))}.*as a Poisson"):
        type("Changed", (ef.Poisson,), change)


def test_a_formula_that_rules_out_all_values_for_one_is_refused():
    class Guarded(own.ShiftedExponential):
        def log_density(self, x):
            return -np.inf if np.any(x < self.shift) else super().log_density(x)

    assert_array_equal(Guarded(shift=1, scale=1).logpdf([-1, 0]), [-np.inf, -np.inf])
    with pytest.raises(ValueError, match=r"rules out 2\.0 along with other values"):
        Guarded(shift=1, scale=1).logpdf([0, 2])


def test_a_fixed_value_that_breaks_the_formula_is_suspected():
    class Pareto(ef.Family):
        shape = ef.Real()
        scale = ef.Positive()
        support = own.HALF_LINE

        def log_density(self, x):
            return -np.log(self.scale) - (1 / self.shape + 1) * np.log1p(
                self.shape * x / self.scale
            )

    with pytest.raises(ef.DataError, match=r"not finite for any row.*held fixed"):
        Pareto(shape=0).fit([1.0, 2, 4])


def test_an_overflow_on_the_way_to_a_limit_is_no_fault_of_the_constant():
    class Burr(ef.Family):
        power = ef.Positive()
        shape = ef.Positive()
        scale = ef.Positive()
        support = own.HALF_LINE

        def log_density(self, x):
            z = x / self.scale
            constant = np.log(self.power * self.shape / self.scale)
            return (
                constant + (self.power - 1) * np.log(z) - (self.shape + 1) * np.log1p(z**self.power)
            )

    x = 12 * stats.pareto.ppf((np.arange(50) + 0.5) / 50, 0.5)
    with pytest.raises(ef.NoMLEError, match="overflows"):
        Burr().fit(x)
    assert ef.compare([Burr(), Lomax()], x).best.model.model_name == "Lomax"


def test_mass_beyond_the_largest_floats_is_named_as_a_cause():
    with pytest.raises(ValueError, match="mass beyond 1e300"):
        Weibull(shape=0.0018, scale=0.4).ppf(0.5)
