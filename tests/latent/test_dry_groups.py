"""Zero inflation over groups, some of which have too few other rows for the density."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from own_families import Weibull
from scipy import stats

import expfam as ef

NAN, N = np.nan, 40
ZERO = ef.PointMass(value=0)
STATUS = ["converged", "boundary", "no_mle", "no_data", "bad_data"]
each_density = pytest.mark.parametrize("density", [ef.Gamma(), Weibull()], ids=["gamma", "own"])


def rain():
    """Its cells are usual, dry, wet once, never seen, and wrong."""
    rng = np.random.default_rng(0)
    x = np.zeros((N, 5))
    x[10:, 0], x[3, 2], x[:, 3] = rng.gamma(2, size=N - 10), 1.5, NAN
    x[:3, 4] = 1, 2, -1
    return x


def fitted(model, how="axis"):
    x = rain()
    told = r"3 of 5 groups .*1 no_mle, 1 no_data, 1 bad_data.* 1 of them keep .* weights.*-1"
    with pytest.warns(ef.GroupWarning, match=told) as warned:
        fit = model.fit(x, axis=0) if how == "axis" else model.fit(x.ravel(), by=[*range(5)] * N)
    assert len(warned) == 1
    return fit


@each_density
@pytest.mark.parametrize("how", ["axis", "by"])
def test_the_dry_probability_is_kept(density, how):
    model = ef.Mixture([ZERO, density])
    fit, alone = fitted(model, how), model.fit(rain()[:, 0])
    dry = [0.25, 1, 1 - 1 / N, NAN, NAN]
    assert fit.status.tolist() == STATUS
    assert_allclose(fit.params["weights"][:, 0], dry)
    assert_allclose(fit.params["1.shape"], [alone.params["1.shape"], *[NAN] * 4], rtol=1e-6)
    assert_allclose(fit.loglik, [alone.loglik, 0, NAN, NAN, NAN])
    assert_allclose(fit.stderr["weights"][0], np.sqrt(0.25 * 0.75 / N))
    assert_allclose(fit.to_frame("pandas")["weights[0]"], dry)
    assert "no weight, its parameters hold NaN: 1.shape and 1.scale" in str(fit)
    zeros = np.zeros(5)
    assert_allclose(fit.model.cdf(zeros, by=range(5) if how == "by" else None), dry)
    assert [fit[cell].status for cell in range(5)] == STATUS
    assert_allclose([fit[cell].model.cdf(0) for cell in range(5)], dry)
    assert "boundary" in str(fit[1]) and "no_mle" in str(fit[2])


@each_density
def test_only_what_needs_the_density_is_nan(density, tmp_path):
    fit = fitted(ef.Mixture([ZERO, density]))
    loaded = pickle.loads(pickle.dumps(fit))
    if density == ef.Gamma():
        ef.save(fit, tmp_path / "fit.json")
        loaded = ef.load(tmp_path / "fit.json")
    assert loaded.model == fit.model and str(loaded) == str(fit)
    x, q, p = np.array([-1, 0, 2, np.inf, NAN]), np.array([0, 0.5, 0.99, 1, NAN]), 1 - 1 / N
    with np.errstate(divide="ignore"):
        cases = [
            ("cdf", x, [0, 1, 1, 1, NAN], [0, p, NAN, 1, NAN]),
            ("sf", x, [1, 0, 0, 0, NAN], [1, 1 - p, NAN, 0, NAN]),
            ("logcdf", x, np.log([0, 1, 1, 1, NAN]), np.log([0, p, NAN, 1, NAN])),
            ("pdf", x, [0, 1, 0, 0, NAN], [0, p, NAN, 0, NAN]),
            ("logpdf", x, np.log([0, 1, 0, 0, 1]), np.log([0, p, NAN, 0, 1])),
            ("ppf", q, [0, 0, 0, 0, NAN], [0, 0, NAN, NAN, NAN]),
            ("isf", 1 - q, [0, 0, 0, 0, NAN], [0, 0, NAN, NAN, NAN]),
        ]
    for name, at, dry, wet_once in cases:
        found = getattr(loaded.model, name)(at[:, None]).T
        assert_allclose(found[1:], [dry, wet_once, [NAN] * 5, [NAN] * 5], err_msg=name)
        assert_allclose(getattr(fit[1].model, name)(at), dry, err_msg=name)
        assert_allclose(getattr(fit[2].model, name)(at), wet_once, err_msg=name)
    for moment in (fit.model.mean, fit.model.var):
        assert_array_equal(moment[1:], [0, NAN, NAN, NAN])
    with pytest.raises(ValueError, match="no fit"):
        fit.model.sample(1)


@pytest.mark.parametrize(
    "density", [ef.Gamma(), Weibull(), ef.Beta(), ef.InverseGaussian(), ef.Pareto(), ef.Normal()]
)
def test_dry_cells_alone_are_no_failure(density):
    x = rain()[:, :2] / 20
    model = ef.Mixture([density, ZERO])
    fit = model.fit(x, axis=0)
    draws = fit.model.sample(2000, rng=0)
    assert_allclose((draws == 0).mean(axis=0), [0.25, 1], atol=0.03)
    assert not fit[1].model.sample(5, rng=0).any()
    desert = model.fit(0 * x, axis=0)
    assert desert.status.tolist() == ["boundary"] * 2 and not desert.model.sample(3, rng=0).any()
    with pytest.raises(ef.DataError, match="Hold its parameters fixed"):
        model.fit(x[:, 1])
    held = ef.Mixture([fit[0].model.components[0], ZERO]).fit(x[:, 1])
    assert held.model.weights.tolist() == [0, 1]


def test_point_masses_at_both_ends_and_in_the_middle():
    x = [0, 0, 1, 0.5]
    with pytest.warns(ef.GroupWarning):
        ends = ef.Mixture([ZERO, ef.Beta(), ef.PointMass(value=1)]).fit([x], axis=1)[0].model
        middle = ef.Mixture([ZERO, ef.Normal()]).fit([x[:3]], axis=1)[0].model
    assert_allclose(ends.cdf([0, 0.5, 1]), [0.5, NAN, 1])
    assert_allclose(ends.ppf([0.5, 0.6, 0.75, 0.8, 1]), [0, NAN, NAN, 1, 1])
    assert_allclose(ends.isf([1, 0.5, 0.4, 0.2, 0]), [0, 0, NAN, 1, 1])
    # How much of a Normal lies below 0 is not known.
    assert_allclose([middle.pdf(0), middle.cdf(0), middle.ppf(0.5)], [2 / 3, NAN, NAN])


@each_density
def test_fixed_weights_leave_a_dry_cell_with_nothing_to_fit(density):
    with pytest.warns(ef.GroupWarning, match=r"1 no_data\); see Fit.status.$"):
        fit = ef.Mixture([ZERO, density], weights=[0.3, 0.7]).fit(rain()[:, :2], axis=0)
    assert_allclose(fit.model.cdf(0), 0.3)


@each_density
def test_as_a_column(density, rng):
    warmth = rng.normal(size=(N, 3))
    rows = np.stack([rain()[:, :3], warmth], axis=-1)
    with pytest.warns(ef.GroupWarning, match=r"1 of 3 .* keep their estimates of 0\.weights"):
        fit = ef.Independent([ef.Mixture([ZERO, density]), ef.Normal()]).fit(rows, axis=0)
    assert fit.status.tolist() == STATUS[:3]
    assert_allclose(fit.model.parts[0].cdf(0), [0.25, 1, 1 - 1 / N])
    expected = stats.norm.logpdf(warmth[:, 1], *stats.norm.fit(warmth[:, 1]))
    assert_allclose(fit.model.logpdf(rows)[:, 1], expected)
    assert_allclose(fit.loglik[1], expected.sum())
