"""Small inputs with known answers, each a kind of fault that other libraries have had."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import expfam as ef


def estimates(family, x, **options):
    return list(family.fit(x, **options).params.values())


@pytest.mark.parametrize("divisor", [1, 10])
def test_weights(divisor):
    weights = np.array([3, 1, 2]) / divisor
    mean, sd = estimates(ef.Normal(), [1, 2, 4], sample_weight=weights)
    assert_allclose([mean, sd**2], [13 / 6, 65 / 36], rtol=1e-15)
    gamma = estimates(ef.Gamma(), [1, 2, 4], sample_weight=weights)
    assert_allclose(gamma, [2.711783986581, 0.798982027104], atol=5e-13, rtol=0)


@pytest.mark.parametrize("x", [np.float32([10000, 10001, 10002]), 1e9 + np.arange(3)])
def test_normal_far_from_zero(x):
    assert ef.Normal().fit(x).model.var == pytest.approx(2 / 3, rel=1e-15)


def test_many_float32_rows_far_from_zero(rng):
    model = (
        ef.MultivariateNormal().fit(1000 + rng.standard_normal((5_000_000, 2), np.float32)).model
    )
    assert_allclose(model.mean, 1000, atol=0.002)
    assert_allclose(model.cov, np.eye(2), atol=0.003)


def test_normal_standard_errors():
    assert_allclose(
        list(ef.Normal().fit([1, 2, 3, 4]).stderr.values()), [0.559017, 0.395285], atol=5e-7
    )


def test_normal_with_a_fixed_mean():
    assert ef.Normal(mean=0).fit([1, 3]).model.var == pytest.approx(5, rel=1e-15)


def test_gamma_with_a_small_shape():
    found = estimates(ef.Gamma(), [1e-6, 1e-3, 0.02, 0.3, 2.5])
    assert_allclose(found, [0.1708666841697, 3.301990687895], rtol=3e-13)


def test_gamma_with_a_tiny_spread():
    fit = ef.Gamma().fit([1e8 - 1, 1e8, 1e8 + 1])
    assert fit.params["shape"] == pytest.approx(1.5e16, rel=1e-13)
    assert fit.stderr["shape"] == pytest.approx(1.5e16 * np.sqrt(2 / 3), rel=1e-12)
    assert fit.loglik == pytest.approx(ef.Normal().fit([-1, 0, 1]).loglik, abs=1e-7)


def test_equal_rows():
    with pytest.raises(ef.NoMLEError):
        ef.Gamma().fit([2, 2, 2])
    with pytest.raises(ef.NoMLEError):
        ef.Dirichlet().fit([[0.1, 0.2, 0.7]] * 3)


def test_gamma_on_zeros():
    x = np.array([0.0, 0, 1, 2, 4])
    with pytest.raises(ef.DataError, match=r"2 values.*index 0"):
        ef.Gamma().fit(x)
    assert_array_equal(x, [0, 0, 1, 2, 4])


def test_gamma_on_a_matrix():
    x = [[1, 2, 4], [10, 20, 40]]
    assert_allclose(ef.Gamma().fit(x, axis=1).params["shape"], [3.4012005879] * 2, atol=5e-11)
    with pytest.raises(ef.DataError, match="axis"):
        ef.Gamma().fit(x)


def test_exponential_on_zeros():
    assert estimates(ef.Exponential(), [0, 0, 3]) == [1]


def test_beta():
    found = estimates(ef.Beta(), [0.21, 0.22, 0.24, 0.25, 0.29, 0.34])
    assert_allclose(found, [26.06167, 74.785105], atol=5e-6, rtol=0)


def test_von_mises_across_the_cut():
    direction, kappa = estimates(ef.VonMises(), [3.1, -3.1, 3, -3])
    assert abs(direction) == pytest.approx(np.pi, rel=1e-15)
    assert kappa == pytest.approx(92.228476, abs=5e-7)


def test_negative_binomial_at_the_poisson_limit():
    fit = ef.NegativeBinomial().fit([2, 3, 2, 3])
    assert (fit.status, fit.params) == ("boundary", {"size": np.inf, "mean": 2.5})
    assert_allclose(fit.model.logpdf([0, 3]), stats.poisson.logpmf([0, 3], 2.5))


def test_log_series():
    assert estimates(ef.LogSeries(), [1] * 9 + [2]) == [pytest.approx(0.1711248402084, abs=5e-14)]
    assert ef.LogSeries().fit([1, 1]).status == "boundary"
    with pytest.raises(ef.DataError):
        ef.LogSeries().fit([0, 1])


def test_dirichlet():
    (alpha,) = estimates(
        ef.Dirichlet(), [(0.25, 0.25, 0.5), (0.25, 0.5, 0.25), (0.25, 0.375, 0.375)]
    )
    assert_allclose(alpha, [9.0632307, 12.8539495, 12.8539495], atol=5e-8, rtol=0)


def test_poisson_on_huge_counts(rng):
    x = rng.poisson(1e12, 1000).tolist()
    with mp.workdps(50):
        rate = mp.fsum(x) / 1000
        exact = mp.fsum(k * mp.log(rate) - rate - mp.loggamma(k + 1) for k in x)
    fit = ef.Poisson().fit(x)
    assert fit.loglik == pytest.approx(float(exact), abs=1e-9)
    assert fit.model.logpdf(x).sum() == pytest.approx(float(exact), abs=1e-9)


def test_statistics_add():
    gamma = ef.Gamma()
    merged = gamma.stats([1, 2]) + gamma.stats([4]) + gamma.stats([])
    assert_allclose(estimates(gamma, merged), estimates(gamma, [1, 2, 4]), rtol=1e-14)


def test_independent_takes_a_column_with_no_sufficient_statistics():
    class Lomax(ef.Family):
        shape = ef.Positive()
        support = ef.Interval(0, np.inf)

        def log_density(self, x):
            return np.log(self.shape) - (self.shape + 1) * np.log1p(x)

    built_in = ef.Independent([ef.Normal(mean=0, sd=1), ef.Poisson(rate=2)])
    assert built_in.as_sufficient() is built_in
    assert built_in.row_spec.in_place
    model = ef.Independent([ef.Exponential(scale=1), Lomax(shape=2)])
    assert model.as_sufficient() is None
    assert not model.row_spec.in_place
    assert_allclose(model.logpdf([[3, 1]]), [-3 - np.log(4)])
    with pytest.raises(ValueError, match="no sufficient statistics"):
        model.stats([[3, 1]])
    with pytest.raises(ValueError, match="not an exponential family"):
        _ = model.fisher
    with pytest.raises(TypeError, match="no SciPy form"):
        model.to_scipy()
