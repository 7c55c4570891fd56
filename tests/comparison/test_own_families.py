"""A user's family in rankings and in likelihood-ratio tests."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from own_families import GeneralisedPoisson, Lomax, OwnGamma, OwnNegativeBinomial, Weibull
from scipy import stats

import expfam as ef

RNG = np.random.default_rng(0)
HEAVY = stats.lomax.rvs(0.7, size=600, random_state=RNG)  # whose mean is infinite
WAITS = RNG.gamma(1.2, 2, 300)
COUNTS = RNG.negative_binomial(3, 0.4, 300)


class MeanlessLomax(Lomax):
    @property
    def mean(self):
        raise AssertionError("A mean may cost an integral, and no ranking needs one")


def lomax_ks(x, model):
    return stats.kstest(x, stats.lomax(model.shape, scale=model.scale).cdf).statistic


def test_ranking_and_distance():
    ranking = ef.compare([ef.Gamma(), MeanlessLomax(), MeanlessLomax(shape=5, scale=1)], HEAVY)
    assert ranking.best.free == ("shape", "scale") and ranking.best.params["shape"] < 1
    own = [(fit.model, ks) for fit, ks in zip(ranking.fits, ranking.to_frame().ks, strict=True)]
    for model, ks in own:
        assert isinstance(model, ef.Gamma) or ks == pytest.approx(lomax_ks(HEAVY, model))


def test_distance_in_each_group():
    by = np.arange(len(HEAVY)) % 2
    ranking = ef.compare([Lomax()], HEAVY, by=by)
    expected = [lomax_ks(HEAVY[by == key], ranking.best[key].model) for key in (0, 1)]
    assert_allclose(ranking.to_frame().ks, expected)


def test_counts_tie_with_the_same_built_in_family():
    table = ef.compare([OwnNegativeBinomial(), ef.NegativeBinomial()], COUNTS).to_frame()
    assert_allclose(*table[["bic", "ks"]].to_numpy(), rtol=1e-5)


def test_a_family_that_fails_leaves_the_others():
    ranking = ef.compare([Lomax(), ef.Normal()], np.append(WAITS, -1))
    assert list(ranking.failures) == ["Lomax()"]


@pytest.mark.parametrize(
    ("null", "full", "data"),
    [
        (Weibull(shape=1), Weibull(), WAITS),
        (ef.Exponential(), Weibull(), WAITS),
        (Weibull(shape=1), ef.Gamma(), WAITS),
        (OwnGamma(shape=1), Weibull(), WAITS),
        (OwnNegativeBinomial(size=2), ef.NegativeBinomial(), COUNTS),
        (ef.Poisson(), GeneralisedPoisson(), COUNTS),
        (
            ef.Independent([ef.Exponential(), Weibull()]),
            ef.Independent([Weibull(), Weibull()]),
            WAITS.reshape(-1, 2),
        ),
    ],
    ids=lambda value: repr(value) if isinstance(value, ef.Model) else "",
)
def test_nested_pairs(null, full, data):
    null, full = null.fit(data), full.fit(data)
    gain = 2 * (full.loglik - null.loglik)
    assert_allclose(ef.lr_test(null, full), (gain, 1, stats.chi2.sf(gain, 1)))


def test_nested_pairs_by_group():
    by = np.arange(len(WAITS)) % 3
    null, full = Weibull(shape=1).fit(WAITS, by=by), Weibull().fit(WAITS, by=by)
    assert ef.lr_test(null, full).pvalue[2] == pytest.approx(ef.lr_test(null[2], full[2]).pvalue)


def test_a_null_at_a_declared_limit():
    test = ef.lr_test(GeneralisedPoisson(excess=0).fit(COUNTS), GeneralisedPoisson().fit(COUNTS))
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2, abs=0)


def test_a_component_is_matched_with_its_own_family():
    x = np.append(np.zeros(60), COUNTS)
    zero, once = ef.PointMass(value=0), ef.EM(restarts=1)
    null = ef.Mixture([GeneralisedPoisson(rate=3, excess=0), zero]).fit(x, solver=once, rng=0)
    full = ef.Mixture([zero, GeneralisedPoisson(rate=3)]).fit(x, solver=once, rng=0)
    test = ef.lr_test(null, full)
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2, abs=0)


def test_pairs_that_can_be_told_not_to_nest():
    fixed = ef.compare([Weibull(shape=3, scale=1)], WAITS).best
    with pytest.raises(ValueError, match="holds shape at another value"):
        ef.lr_test(fixed, Weibull(shape=1).fit(WAITS))
    with pytest.raises(ValueError, match="no Gamma has its distribution"):
        ef.lr_test(Lomax(scale=1).fit(HEAVY), ef.Gamma().fit(HEAVY))
