"""Lifetimes, losses and extremes: smooth families, censoring, and resampling."""

import numpy as np
import surpyval
from numpy.testing import assert_allclose
from race import Race, race, random
from scipy import stats

import expfam as ef

N = 1_000_000
# Of the rows, that a peer is given where it would take many seconds. Its cost is linear in them.
PART = 0.1


def fitting(truth, peer, as_ours, share=1):
    """`as_ours` turns the peer's answer into our parameters."""
    x, family = truth.sample(N, rng=0), truth.unset()
    part = x[: round(share * N)]

    def check(fit, theirs):
        ours = family.fit(part)
        assert_allclose(list(ours.params.values()), as_ours(*theirs), rtol=1e-3)
        assert fit.status == "converged" and fit.loglik >= truth.logpdf(x).sum()

    return Race(lambda: family.fit(x), lambda: peer(part), check, (x,), share)


@race("Weibull, 1e6", "SciPy `weibull_min.fit`")
def test_weibull():
    truth = ef.Weibull(shape=1.7, scale=3)
    return fitting(truth, lambda x: stats.weibull_min.fit(x, floc=0), lambda c, _, s: (c, s))


@race("StudentT, 1e6", "SciPy `t.fit`, scaled from 1e5")
def test_student_t():
    return fitting(ef.StudentT(df=4, location=1, scale=2), stats.t.fit, lambda *own: own, PART)


@race("GEV, 1e6", "SciPy `genextreme.fit`, scaled from 1e5")
def test_gev():
    truth = ef.GEV(location=10, scale=2, shape=0.1)
    return fitting(truth, stats.genextreme.fit, lambda c, loc, s: (loc, s, -c), PART)


@race("GeneralizedPareto, 1e6", "SciPy `genpareto.fit`")
def test_generalized_pareto():
    truth = ef.GeneralizedPareto(scale=2, shape=0.2)
    return fitting(truth, lambda x: stats.genpareto.fit(x, floc=0), lambda c, _, s: (s, c))


@race("Weibull, 1e6, 40% censored", "surpyval")
def test_censored_weibull():
    life, watched = random().weibull(1.7, (2, N)) * [[3], [3.8]]
    x, event = np.minimum(life, watched), life <= watched
    is_censored = (~event).astype(int)

    def check(fit, theirs):
        assert_allclose([fit.params["scale"], fit.params["shape"]], theirs.params, rtol=1e-4)

    return Race(
        lambda: ef.Weibull().fit(x, event=event),
        lambda: surpyval.Weibull.fit(x, is_censored),
        check,
    )


@race("GEV, 1e4 cells of 60 years", "SciPy in a loop, scaled from 30")
def test_gev_grid():
    cube = ef.GEV(location=10, scale=2, shape=0.1).sample(600_000, rng=0).reshape(60, 100, 100)
    cells = cube[:, 0, :30].T

    def check(fit, theirs):
        logliks = [
            stats.genextreme.logpdf(x, *own).sum() for x, own in zip(cells, theirs, strict=True)
        ]
        gains = fit.loglik[0, :30] - logliks
        assert gains.min() > -1e-8 and np.median(gains) < 1e-5 and (fit.status == "converged").all()

    def peer():
        return [stats.genextreme.fit(x) for x in cells]

    return Race(lambda: ef.GEV().fit(cube, axis=0), peer, check, (cube,), 30 / 10_000)


@race(
    "Gamma goodness of fit, 1000 values, 9999 resamples",
    "SciPy `goodness_of_fit`, one test of our three",
)
def test_goodness():
    x = random().gamma(2.5, 1.5, 1000)

    def check(ours, theirs):
        assert_allclose(ours["ad"].statistic, theirs.statistic, rtol=1e-6)
        assert_allclose(ours["ad"].pvalue, theirs.pvalue, atol=0.025)

    return Race(
        lambda: ef.Gamma().fit(x).goodness(x, 9999, rng=0),
        lambda: stats.goodness_of_fit(
            stats.gamma, x, known_params={"loc": 0}, n_mc_samples=9999, rng=0
        ),
        check,
    )


@race("Gamma bootstrap, 1000 values, 9999 resamples", "SciPy `bootstrap` of `gamma.fit`")
def test_bootstrap():
    x = random().gamma(2.5, 1.5, 1000)

    def shape_of(sample):
        return stats.gamma.fit(sample, floc=0)[0]

    def check(fits, theirs):
        assert_allclose(fits.params["shape"].std(), theirs.standard_error, rtol=0.05)

    return Race(
        lambda: ef.Gamma().fit(x).bootstrap(x, 9999, rng=0),
        lambda: stats.bootstrap((x,), shape_of, vectorized=False, method="percentile", rng=0),
        check,
    )
