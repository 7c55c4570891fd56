"""The likelihood on a grid, its profiles, and ratio tests."""

import numpy as np
import pytest
from catalogue import MODELS, each
from numpy.testing import assert_allclose
from scipy import stats

import expfam as ef

CUT = stats.chi2.ppf(0.95, 1) / 2


@each(MODELS)
def test_grid_and_profile_of_every_scalar(model):
    x = model.sample(60, rng=1)
    fit = model.unset().fit(x)
    for name in (name for name, value in fit.params.items() if not np.ndim(value)):
        low, high = fit.profile_confint(name)[name]
        assert low <= fit.params[name] + 1e-8 and fit.params[name] - 1e-8 <= high and low < high
        members = [fit.model.with_values({name: end}) for end in (low, high)]
        expected = [member.logpdf(x).sum() for member in members]
        assert_allclose(fit.loglik_grid(**{name: [low, high]}), expected, rtol=1e-11)
        others = [other for other in fit.params if other != name]
        for member, end in zip(members, (low, high), strict=True):
            if abs(end - fit.params[name]) > 1e-7:
                best = member.unset(*others).fit(x).model if others else member
                assert fit.loglik - best.logpdf(x).sum() == pytest.approx(CUT, abs=1e-6)


def test_a_grid_of_two_parameters():
    x, shapes, scales = [1, 2, 4.5], [-1, 0.5, 2], np.linspace(0.1, 3, 5000)
    grid = ef.Gamma().fit(x).loglik_grid(shape=shapes, scale=scales)
    assert grid.shape == (3, 5000) and (grid[0] == -np.inf).all()
    assert_allclose(grid[2], stats.gamma.logpdf(x, 2, scale=scales[:, None]).sum(axis=1))
    with pytest.raises(ValueError, match="one or two of"):
        ef.Gamma().fit(x).loglik_grid(rate=[1])


def test_profiles_at_a_limit():
    assert_allclose(ef.Bernoulli().fit([0] * 30).profile_confint()["p"], [0, -np.expm1(-CUT / 30)])
    assert_allclose(ef.Poisson().fit([0] * 5).profile_confint()["rate"], [0, CUT / 5])
    low, high = ef.NegativeBinomial().fit([2, 3, 2, 3, 0, 4]).profile_confint("size")["size"]
    assert 0 < low < 10 and high == np.inf


def test_profiles_of_a_vectors_entries(rng):
    x = rng.choice(3, 50, p=[0.1, 0.3, 0.6])
    low, high = ef.Categorical().fit(x).profile_confint()["probs"]
    for state in range(3):
        alone = ef.Bernoulli().fit(x == state).profile_confint()["p"]
        assert_allclose([low[state], high[state]], alone, rtol=1e-5)
    rows = rng.normal(size=(30, 2)) @ [[1, 2], [0, 1]]
    intervals = ef.MultivariateNormal().fit(rows).profile_confint(level=0.9)
    alone = ef.Normal().fit(rows[:, 1]).profile_confint(level=0.9)
    assert_allclose([end[1] for end in intervals["mean"]], alone["mean"], rtol=1e-5)
    assert_allclose([end[1, 1] ** 0.5 for end in intervals["cov"]], alone["sd"], rtol=1e-5)


def test_likelihood_ratio(rng):
    x = rng.gamma(1.2, size=200)
    null, full = ef.Exponential().fit(x), ef.Gamma().fit(x)
    shape, _, scale = stats.gamma.fit(x, floc=0)
    gain = (
        stats.gamma.logpdf(x, shape, scale=scale).sum() - stats.expon.logpdf(x, 0, x.mean()).sum()
    )
    assert_allclose(ef.lr_test(null, full), (2 * gain, 1, stats.chi2.sf(2 * gain, 1)))
    for first, second, message in [
        (full, null, "comes first"),
        (ef.Exponential().fit(x[1:]), full, "different data"),
        (null, ef.Normal().fit(x), "not nested"),
        (null, ef.Gamma().fit(x, method="moments"), "maximum likelihood"),
    ]:
        with pytest.raises(ValueError, match=message):
            ef.lr_test(first, second)


def test_p_values_are_uniform_under_the_null(rng):
    x = rng.exponential(size=(3000, 200))
    test = ef.lr_test(ef.Gamma(shape=1).fit(x, axis=1), ef.Gamma().fit(x, axis=1))
    assert stats.kstest(test.pvalue, "uniform").pvalue > 1e-3
