"""The quick paths for weights, gaps and few values give what the plain formulas give."""

import math

import mpmath as mp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import expfam as ef
from expfam._build import kernels
from expfam.families.closed_form import ClosedFormFamily

pytestmark = pytest.mark.kernels

# Each family's mean statistic, as functions of a value.
STATISTICS = {
    ef.Normal(mean=-3, sd=2): (float, lambda x: x * x),
    ef.Gamma(shape=0.05, scale=1e-30): (math.log, float),
    ef.Gamma(shape=2.5, scale=1e200): (math.log, float),
    ef.Gamma(shape=1500, scale=7): (math.log, float),
    ef.Gamma(shape=1e6, scale=7): (math.log, float),
    ef.LogNormal(meanlog=300, sdlog=20): (math.log, lambda x: math.log(x) ** 2),
    ef.Beta(a=2, b=5): (math.log, lambda x: math.log1p(-x)),
    ef.Beta(a=40, b=0.8): (math.log, lambda x: math.log1p(-x)),
    ef.Poisson(rate=4): (float,),
}


@pytest.mark.parametrize("model", STATISTICS, ids=repr)
@pytest.mark.parametrize("share_missing", [0, 0.01, 0.9])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("n_groups", [None, 3])
def test_the_fit_matches_the_mean_statistic(model, share_missing, is_weighted, n_groups, rng):
    n = 5003
    x = np.where(rng.random(n) < share_missing, np.nan, model.sample(n, rng=rng))
    weights = rng.exponential(size=n) * (rng.random(n) < 0.9) if is_weighted else np.ones(n)
    if is_weighted:
        x[np.flatnonzero(weights == 0)[-1]] = -np.inf  # which a weight of 0 hides
    keys = np.arange(n) % (n_groups or 1)
    options = {"sample_weight": weights if is_weighted else None, "by": n_groups and keys}
    fit = model.unset().fit(x, **options)
    fit = fit[0] if n_groups else fit
    counted = (keys == 0) & (weights > 0)
    used = counted & ~np.isnan(x)
    total = math.fsum(weights[used])
    means = [
        math.fsum(w * statistic(value) for w, value in zip(weights[used], x[used], strict=True))
        / total
        for statistic in STATISTICS[model]
    ]
    assert_allclose(fit.model.moments, means, rtol=2e-13)
    assert fit.n == pytest.approx(total, rel=1e-14) and fit.n_missing == (counted & ~used).sum()


@pytest.mark.parametrize("shape", [0.3, 30, 1500, 1e5])
def test_weights_cost_the_shape_few_digits(shape, rng):
    x, counts = rng.gamma(shape, 3, 4096), rng.integers(1, 4, 4096)
    with mp.workdps(40):  # a long double is only a double on Windows and Apple Silicon
        values, weights, total = x.tolist(), counts.tolist(), int(counts.sum())
        mean = mp.fdot(values, weights) / total
        gap = mp.log(mean) - mp.fdot(map(mp.log, values), weights) / total
    found = ef.Gamma().fit(x, sample_weight=counts).statistics.gap
    assert found == pytest.approx(float(gap), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("family", "bad"),
    [
        (ef.Normal, np.inf),
        *((ef.Gamma, bad) for bad in (0, -1, np.inf, -np.inf)),
        *((ef.LogNormal, bad) for bad in (0, -1, np.inf)),
        *((ef.Beta, bad) for bad in (0, 1, 2, -1)),
        *((ef.Poisson, bad) for bad in (-1, -0.5, 0.5, 2047.5, -np.inf, np.inf)),
    ],
)
@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_no_bad_value_slips_through(family, bad, has_gaps, is_weighted, rng):
    x = rng.integers(0, 9, 6000) + 0.0 if family is ef.Poisson else rng.beta(2, 3, 6000)
    x[3333] = x[3337] = bad  # two, since the product of two negative values is positive
    if has_gaps:
        x[5::50] = np.nan
    with pytest.raises(ef.DataError, match=r"2 values are not\. The first, at index 3333"):
        family().fit(x, sample_weight=rng.uniform(1, 2, 6000) if is_weighted else None)


@pytest.mark.parametrize("kind", [kernels.Gap[name] for name in kernels.Gap.__members__], ids=repr)
@pytest.mark.parametrize("bounds", [(0.2, np.finfo(float).max), (5e-324, 0.6), (0.2, 0.6)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_every_statistic_keeps_to_any_support(kind, bounds, is_weighted, rng):
    x, weights = rng.beta(2, 3, 5120), rng.uniform(1, 2, 5120) if is_weighted else None
    is_inside = (x >= bounds[0]) & (x <= bounds[1])
    found = kernels.gaps(kind, x, weights, None, 1, (*bounds, False))
    kept = None if weights is None else weights[is_inside]
    expected = kernels.gaps(kind, x[is_inside], kept, None, 1, (*bounds, False))
    assert found[2, 0] == (~is_inside).sum()
    assert_allclose(found[[0, 3, 5, 6]], expected[[0, 3, 5, 6]], rtol=1e-12)


@pytest.mark.parametrize("family", [ef.Normal, ef.Exponential, ef.Gamma, ef.MultivariateNormal])
@pytest.mark.parametrize(("unit", "weight"), [(1e-12, 1e-300), (1e-100, 1e-300), (1e-140, 1e-40)])
def test_tiny_weights_on_tiny_values_underflow_nothing(family, unit, weight, rng):
    x = unit * rng.gamma(3, size=(200, 2) if family is ef.MultivariateNormal else 200)
    halves = (family().stats(half, sample_weight=np.full(100, weight)) for half in np.split(x, 2))
    fit, expected = family().fit(sum(halves)), family().fit(x)
    assert fit.n == pytest.approx(200 * weight, rel=1e-13, abs=0)
    for name, value in expected.params.items():
        assert_allclose(fit.params[name], value, rtol=1e-11)


def test_a_mixture_refuses_weights_that_underflow(rng):
    x, weights = rng.gamma(3, size=40), np.full(40, 1e-300)
    mixture = ef.Mixture(ef.Normal(), 2)
    assert mixture.fit(x, sample_weight=weights, rng=0).model.mean == pytest.approx(x.mean())
    with pytest.raises(ef.DataError, match="Change their units"):
        mixture.fit(1e-12 * x, sample_weight=weights, rng=0)


def test_values_below_a_paretos_scale_are_refused():
    with pytest.raises(ef.DataError, match="1 value is not"):
        ef.Pareto(scale=1).fit([0.5] + [2.0] * 127)


def test_counts_at_the_last_bin_are_not_taken_for_gaps():
    for top in (2047.0, 2048.0, 2049.0):
        fit = ef.Poisson().fit(np.tile([top, 1, np.nan, 1], 1000))
        assert fit.n_missing == 1000 and fit.params["rate"] == pytest.approx((top + 2) / 3)


def closed_forms():
    kinds = [getattr(ef, name) for name in ef.__all__]
    return [k for k in kinds if isinstance(k, type) and issubclass(k, ClosedFormFamily)]


def outcome(call):
    try:
        fit = call()
    except ValueError as error:
        return type(error), str(error)
    return fit.model, str(fit), fit.n_missing, fit.n_iter, fit.trace.tolist()


@pytest.mark.parametrize("kind", closed_forms(), ids=lambda kind: kind.__name__)
@pytest.mark.parametrize(
    "values",
    [
        [0.2, 0.5, 0.25, np.nan],
        [1, 7, 2, 2, 30],
        [0, 1, 1],
        [2, 2],
        [np.nan],
        [-1.0, 3],
        [2**70, 1],
    ],
    ids=str,
)
def test_few_values_are_fitted_as_by_the_engine(kind, values):
    family = kind(trials=30) if kind is ef.Binomial else kind()
    containers = [list] if 2**70 in values else [list, np.array, pd.Series]
    for container in [*containers, lambda own: pl.Series(np.array(own, float))]:
        data = container(values)
        assert outcome(lambda d=data: family.fit(d)) == outcome(
            lambda d=data: family.fit(d, workers=1)
        )


def test_a_fit_keeps_no_view_of_its_data():
    x = np.array([1.0, 2, 6])
    fit = ef.Gamma().fit(x)
    x[:] = 9
    assert_array_equal(fit.trace, ef.Gamma().fit([1, 2, 6]).trace)
