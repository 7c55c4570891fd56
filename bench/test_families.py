"""Single families, groups and logsumexp."""

import numpy as np
import polars as pl
from numpy.testing import assert_allclose
from race import Race, race, random
from scipy import special, stats

import expfam as ef

N = 20_000_000


def fitting(family, x, peer, order, rtol=1e-9):
    """`order` gives the place of each of our parameters in the peer's answer."""

    def check(fit, theirs):
        for ours, place in zip(fit.params.values(), order, strict=True):
            assert_allclose(ours, theirs[place], rtol=rtol, atol=1e-13)

    return Race(lambda: family().fit(x), peer, check, (x,))


@race("Normal, 2e7", "NumPy `mean` and `var`", read=True)
def test_normal():
    x = random().normal(3, 2, N)
    return fitting(ef.Normal, x, lambda: (x.mean(), x.var() ** 0.5), (0, 1))


@race("Gamma, 2e7", "SciPy `gamma.fit`", read=True)
def test_gamma():
    x = random().gamma(2.5, 1.5, N)
    return fitting(ef.Gamma, x, lambda: stats.gamma.fit(x, floc=0), (0, 2))


@race("Beta, 2e7", "SciPy `beta.fit`", read=True)
def test_beta():
    x = random().beta(2, 5, N)
    return fitting(ef.Beta, x, lambda: stats.beta.fit(x, floc=0, fscale=1), (0, 1), 1e-7)


@race("VonMises, 2e7", "SciPy `vonmises.fit`", read=True)
def test_von_mises():
    x = random().vonmises(1, 3, N)
    return fitting(ef.VonMises, x, lambda: stats.vonmises.fit(x, fscale=1), (1, 0))


@race("Poisson, 2e7 int64, with `loglik`", "NumPy `mean`", read=True)
def test_poisson():
    x = random().poisson(4.2, N)

    def ours():
        fit = ef.Poisson().fit(x)
        return fit.params["rate"], fit.loglik

    def check(found, mean):
        assert_allclose(found, (mean, stats.poisson.logpmf(x, mean).sum()))

    return Race(ours, x.mean, check, (x,))


@race("Categorical, 2e7 int64, 20 states", "NumPy `bincount`", read=True)
def test_categorical():
    x = random().integers(0, 20, N)
    return fitting(ef.Categorical, x, lambda: [np.bincount(x) / N], (0,))


@race("MultivariateNormal, 1e6 × 16", "SciPy `multivariate_normal.fit`", read=True)
def test_multivariate_normal():
    x = random().normal(size=(1_000_000, 16)) @ random().normal(size=(16, 16)) + 5
    return fitting(ef.MultivariateNormal, x, lambda: stats.multivariate_normal.fit(x), (0, 1))


class Weibull(ef.Family):
    shape = ef.Positive()
    scale = ef.Positive()
    support = ef.Interval(0, np.inf)

    def log_density(self, x):
        z = x / self.scale
        return np.log(self.shape / self.scale) + (self.shape - 1) * np.log(z) - z**self.shape


@race("Weibull written by a user in NumPy, 1e6", "SciPy `weibull_min.fit`")
def test_own_weibull():
    x = 3 * random().weibull(1.7, 1_000_000)
    return fitting(Weibull, x, lambda: stats.weibull_min.fit(x, floc=0), (0, 2), 1e-4)


@race("Gamma, 100 values, each call", "SciPy `gamma.fit`")
def test_small_gamma():
    x = random().gamma(2.5, 1.5, 100)
    return fitting(ef.Gamma, x, lambda: stats.gamma.fit(x, floc=0), (0, 2))


def grouped(x, keys):
    frame = pl.DataFrame({"key": keys, "x": x})

    def peer():
        means = pl.col("x").mean(), pl.col("log").mean()
        return frame.lazy().with_columns(log=pl.col("x").log()).group_by("key").agg(means).collect()

    def check(fit, theirs):
        assert_allclose(fit.model.moments, theirs.sort("key").select("log", "x"), rtol=1e-10)

    return Race(lambda: ef.Gamma().fit(x, by=keys), peer, check, (x, keys))


@race("Gamma, 1e7 rows in 1e5 groups", "Polars `group_by`, the two means alone", read=True)
def test_grouped_gamma():
    rng = random()
    return grouped(rng.gamma(2.5, 1.5, N // 2), rng.integers(0, 100_000, N // 2))


@race("Gamma, 1e7 rows by 1000 text keys", "Polars, the same")
def test_text_keys():
    rng, words = random(), pl.Series([f"label {i}" for i in range(1000)])
    return grouped(rng.gamma(2.5, 1.5, N // 2), words.gather(rng.integers(0, 1000, N // 2)))


@race("logsumexp over the rows of 1e6 × 16", "SciPy `logsumexp`", read=True)
def test_logsumexp():
    a = random().normal(0, 5, (1_000_000, 16))
    return Race(
        lambda: ef.logsumexp(a, axis=1), lambda: special.logsumexp(a, axis=1), assert_allclose, (a,)
    )
