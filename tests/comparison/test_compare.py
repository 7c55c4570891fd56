import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import expfam as ef


def brute_ks(model, x):
    values, counts = np.unique(x, return_counts=True)
    after = np.cumsum(counts) / len(x)
    before = after - counts / len(x)
    below = model.cdf(np.nextafter(values, -np.inf))
    return max(np.abs(after - model.cdf(values)).max(), np.abs(before - below).max())


def test_candidates_are_ranked_and_failures_explained(rng):
    x = rng.gamma(3, 2, 20_000)
    result = ef.compare([ef.Normal(), ef.Beta(), ef.Gamma(), ef.LogNormal()], x, workers=1)
    assert isinstance(result.best.model, ef.Gamma) and result.best is result.fits[0]
    table = result.to_frame()
    assert table["model"].tolist() == ["Gamma()", "LogNormal()", "Normal()", "Beta()"]
    assert_allclose(table["bic"][:3], [fit.bic for fit in result.fits])
    assert_allclose(table["ks"][:3], [stats.kstest(x, f.model.cdf).statistic for f in result.fits])
    assert "between 0 and 1" in table["reason"][3] and "Beta() failed" in repr(result)


def test_ks_with_ties_weights_and_missing_values(rng):
    x, weights = rng.negative_binomial(3, 0.3, 3000).astype(float), rng.integers(0, 3, 3000)
    x[::50] = np.nan
    repeated = np.repeat(x, weights)
    repeated = repeated[~np.isnan(repeated)]
    for models in ([ef.Poisson(), ef.NegativeBinomial(), ef.Categorical()], [ef.Normal()]):
        result = ef.compare(models, x, sample_weight=weights)
        expected = [brute_ks(fit.model, repeated) for fit in result.fits]
        assert_allclose(result.to_frame()["ks"], expected, atol=1e-12)


def test_named_and_fully_given_candidates(rng):
    result = ef.compare(
        {"free": ef.Normal(), "standard": ef.Normal(mean=0, sd=1)}, rng.normal(size=500)
    )
    assert result.to_frame()["model"].tolist() == ["standard", "free"]
    assert result.best.n_params == 0


@pytest.mark.parametrize("along_axis", [False, True])
def test_each_group_has_its_own_ranking(along_axis, rng):
    x = np.stack([rng.normal(50, 10, 3000), rng.lognormal(size=3000)])
    models = [ef.Normal(), ef.LogNormal()]
    if along_axis:
        table = ef.compare(models, x, axis=1).to_frame()
    else:
        table = ef.compare(models, x.ravel(), by=np.repeat(["a", "b"], 3000)).to_frame()
    assert table["model"].tolist() == ["Normal()", "LogNormal()", "LogNormal()", "Normal()"]
    assert table["ks"][3] == pytest.approx(brute_ks(ef.Normal().fit(x[1]).model, x[1]))


def test_likelihoods_under_different_measures_are_not_ranked(rng):
    with pytest.raises(ValueError, match=r"mass.*density"):
        ef.compare([ef.Poisson(), ef.Normal()], [1, 2, 3])
    with pytest.raises(ValueError, match="simplex"):
        ef.compare([ef.Dirichlet(), ef.MultivariateNormal()], rng.dirichlet([1, 2], 9))
    result = ef.compare([ef.VonMises(), ef.Normal()], rng.normal(0, 100, 200))
    assert "more than one turn" in result.failures["VonMises()"]
    angles = rng.vonmises(3, 4, 2000)
    result = ef.compare([ef.VonMises(), ef.Normal()], angles)
    assert isinstance(result.best.model, ef.VonMises) and result.to_frame()["ks"][0] < 0.04


def test_an_error_when_nothing_fits():
    with pytest.raises(ef.DataError, match="Gamma"):
        ef.compare([ef.Gamma(), ef.Beta()], [-1, 2])


def test_a_group_with_no_estimate_decides_nothing(rng):
    x, by = rng.gamma(4, size=201), np.arange(201) // 100
    with pytest.warns(ef.GroupWarning):
        ranking = ef.compare([ef.Exponential(), ef.Gamma(), ef.Beta()], x + 1, by=by)
    assert isinstance(ranking.best.model, ef.Gamma) and list(ranking.failures) == ["Beta()"]
