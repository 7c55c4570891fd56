"""A Custom family's log tails and upper quantiles, against closed forms."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import expfam as ef

LINE, HALF_LINE = ef.Interval(-np.inf, np.inf), ef.Interval(0, np.inf)
COUNTS = ef.Integers(0, np.inf)


def columns(*functions):
    return lambda x: np.column_stack([function(x) for function in functions])


def test_an_exponential():
    model = ef.Custom(np.positive, HALF_LINE, natural=-1)
    x = np.array([1e-200, 1e-9, 1, 600, 667, 668, 745, 2000, 2000, 1e6, 1e14, 1e17, 1e99, 1e140])
    assert_allclose(model.logsf(x), -x, rtol=1e-12)
    assert_allclose(
        model.logcdf([1e-320, 1e-9, 50]), [np.log(1e-320), -20.7232658374, -np.exp(-50)]
    )
    q = np.array([1e-300, 1e-100, 0.3, 1 - 1e-12])
    assert_allclose(model.isf(q), -np.log(q), rtol=1e-10)
    ends = [-np.inf, -1, 0, np.inf, np.nan]
    assert_array_equal(model.logsf(ends), [0, 0, 0, -np.inf, np.nan])
    assert_array_equal(model.logcdf(ends), [-np.inf, -np.inf, -np.inf, 0, np.nan])
    assert_array_equal(model.isf([0, 1, np.nan]), [np.inf, 0, np.nan])


def test_many_points_in_a_batch(rng):
    model = ef.Custom(np.positive, HALF_LINE, natural=[[-1], [-3]])
    x = rng.uniform(0, 1e5, (1500, 1))
    assert_allclose(model.logsf(x), -x * [1, 3], rtol=1e-12)


def test_both_sides_of_a_normal():
    model = ef.Custom(columns(np.positive, np.square), LINE, natural=[0, -0.5])
    x = np.array([0, 5, 36, 40, 1000, 1e8, 1e60, 1e74])
    assert_allclose(model.logsf(x), special.log_ndtr(-x), rtol=1e-12)
    assert_allclose(model.logcdf(-x), special.log_ndtr(-x), rtol=1e-12)
    assert_allclose(model.logsf(-x[:3]), special.log_ndtr(x[:3]), rtol=1e-9)


def test_power_laws_beyond_the_panels():
    x = np.array([10, 1e70, 9e99, 1e101, 1e300])
    pareto = ef.Custom(np.log, ef.Interval(1, np.inf), natural=-6)
    assert_allclose(pareto.logsf(x), -5 * np.log(x), rtol=1e-12)
    gamma = ef.Custom(columns(np.log, np.positive), HALF_LINE, natural=[4, -1])
    assert_allclose(gamma.logcdf(1 / x[1:]), -5 * np.log(x[1:]) - np.log(120), rtol=1e-12)
    # Its statistic overflows at the last point.
    student = ef.Custom(lambda x: np.log1p(x * x / 3), LINE, natural=-2)
    expected = np.log(2 * np.sqrt(3) / np.pi) - 3 * np.log(x[1:])
    assert_allclose(student.logcdf(-x[1:]), expected, rtol=1e-12)
    beta = ef.Custom(lambda x: np.log1p(-x), ef.Interval(0, 1), natural=399)
    near = 2.0 ** -np.array([1, 4, 20, 35, 53])
    assert_allclose(beta.logsf(1 - near), 400 * np.log(near), rtol=1e-8)


def test_steep_tails_beyond_the_panels():
    gumbel = ef.Custom(columns(np.positive, lambda x: np.exp(-x)), LINE, natural=[-1, -1])
    x = np.array([-3, -10, -40, -127, -300])
    assert_allclose(gumbel.logcdf(x), -np.exp(-x), rtol=1e-11)
    inverse = ef.Custom(columns(np.log, np.reciprocal), HALF_LINE, natural=[-2, -1])
    x = np.array([1e-3, 1e-30, 1e-120])
    assert_allclose(inverse.logcdf(x), -1 / x, rtol=1e-12)


def test_a_tail_that_is_no_power_law_is_refused():
    model = ef.Custom(columns(np.log, lambda x: np.log(x) ** 2), HALF_LINE, natural=[-1, -0.02])
    assert model.logsf(1e90) == pytest.approx(stats.lognorm(5).logsf(1e90), rel=1e-12)
    with pytest.raises(ValueError, match="power law"):
        model.logsf(1e130)


def test_a_tail_with_a_window_a_second_peak_or_an_end():
    def window(x):
        return (x > 3000) & (x < 3001)

    boosted = ef.Custom(
        columns(np.positive, window), HALF_LINE, natural=[-1, 1500], breaks=[3000.5]
    )
    assert_allclose(boosted.logsf([2000, 3002]), [-1500 + np.log1p(-np.exp(-1)), -3002], rtol=1e-12)
    peaks = ef.Custom(lambda x: np.minimum(x, np.abs(x - 9000) + 1000), HALF_LINE, natural=-1)
    assert_allclose(peaks.logsf([5000, 9000]), [np.log(2) - 1000, -1000], rtol=1e-12)
    ended = ef.Custom(np.positive, HALF_LINE, lambda x: np.where(x < 2001, 0, -np.inf), natural=-1)
    assert_allclose(ended.logsf([2000, 2500]), [-2000 + np.log1p(-np.exp(-1)), -np.inf], rtol=1e-12)


def test_counts():
    poisson = ef.Custom(
        np.positive, COUNTS, lambda x: -special.gammaln(x + 1), natural=np.log(2000)
    )
    below, above = [0, 1, 300], [5000, 5001, 10**5]
    lower = [float(mp.log(mp.gammainc(k + 1, 2000, mp.inf, regularized=True))) for k in below]
    upper = [float(mp.log(mp.gammainc(k + 1, 0, 2000, regularized=True))) for k in above]
    assert_allclose(poisson.logcdf(below), lower, rtol=1e-12)
    assert_allclose(poisson.logsf(np.add(above, 0.5)), upper, rtol=1e-12)
    for rate in (1, 1e-5):
        geometric = ef.Custom(np.positive, COUNTS, natural=-rate)
        k = np.array([3, 2000, 1e9, 2.0**53 + 2, 1e17, 1e18, 1e18 + 128, 1e120])
        assert_allclose(geometric.logsf(k), -rate * (k + 1), rtol=1e-12)
        assert geometric.isf(1e-100) == np.ceil(100 * np.log(10) / rate) - 1


def test_counts_whose_terms_alternate():
    model = ef.Custom(columns(np.positive, lambda x: x % 2), COUNTS, natural=[-1e-3, 1])
    odd = np.array([999_999, 4_999_999])
    assert_allclose(model.logsf(odd), -1e-3 * (odd + 1), rtol=1e-12)


def test_a_list_of_points():
    model = ef.Custom(np.square, [-50, -40, 0, 1, 45, 60], natural=-1)
    log_total = np.log1p(np.exp(-1))
    assert_allclose(model.logcdf([-51, -50, -3]) + log_total, [-np.inf, -2500, -1600])
    assert_allclose(model.logsf([1, 45, 59, 60]) + log_total, [-2025, -3600, -3600, -np.inf])
    assert model.log_tail(np.array([1.0]), upper=True) == model.logsf(1)
    assert model.quantile(np.array([0.9]), upper=False) == model.ppf(0.9) == 1
    die = ef.Custom(np.positive, [1, 2, 3, 4, 5, 6], natural=-40)
    assert_array_equal(die.isf(die.sf([1, 2, 3, 4, 5, 6])), [1, 2, 3, 4, 5, 6])
