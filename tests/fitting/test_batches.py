"""Fits with by= and axis=."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from catalogue import MODELS, QUICKLY_FITTED, assert_same_fit, each
from numpy.testing import assert_allclose, assert_array_equal

import expfam as ef


@each(MODELS)
def test_groups_equal_separate_fits(model, rng):
    x, keys, weights = model.sample(1500, rng=1), rng.choice([7, -2, 40], 1500), rng.random(1500)
    family = model.unset()
    fit = family.fit(x, by=keys, sample_weight=weights)
    assert_array_equal(fit.groups, [-2, 7, 40])
    scores = fit.model.logpdf(x, by=keys)
    for key in fit.groups:
        rows = keys == key
        alone = family.fit(x[rows], sample_weight=weights[rows])
        assert_same_fit(fit[key], alone, 1e-10)
        assert_allclose(scores[rows], alone.model.logpdf(x[rows]), rtol=1e-9, atol=1e-11)
    late = keys == 7
    parts = [family.stats(x[r], by=keys[r], sample_weight=weights[r]) for r in (late, ~late)]
    assert_same_fit(family.fit(parts[1] + parts[0]), fit, 1e-10)
    assert family.fit(parts[0] + parts[1] + parts[0])[7].n == pytest.approx(2 * fit[7].n)
    assert len(fit.to_frame()) == 3 and "3 groups" in fit.summary()


@each(MODELS, quick=QUICKLY_FITTED)
@pytest.mark.parametrize("axis", [0, -1, (0, 2), (0, 1, 2)])
def test_axes_equal_separate_fits(model, axis, rng):
    x = model.sample(60 * 2 * 50, rng=2)
    x = x.reshape(60, 2, 50, *x.shape[1:])
    weights = rng.random((60, 2, 50))
    fit = model.unset().fit(x, axis=axis, sample_weight=weights)
    assert np.shape(fit.loglik) == weights.sum(axis=axis).shape
    reduced = np.atleast_1d(axis) % 3
    place = (1,) * (3 - len(reduced))
    index = tuple(slice(None) if a in reduced else 1 for a in range(3))
    rows = x[index].reshape(-1, *x.shape[3:])
    alone = model.unset().fit(rows, sample_weight=weights[index].ravel())
    assert_same_fit(fit[place] if place else fit, alone, 1e-9)
    assert_allclose(
        (fit.model.logpdf(x, axis=axis) * weights).sum(axis=axis), fit.loglik, rtol=1e-10
    )


@pytest.mark.parametrize("shape", [(3, 700_000), (700_000, 3), (40, 300, 200)])
def test_long_axes_in_any_order(shape, rng):
    x = rng.normal(5, 2, shape)
    for axis in [*range(len(shape)), (0, len(shape) - 1)]:
        for layout in (x, np.asfortranarray(x)):
            fit = ef.Normal().fit(layout, axis=axis)
            assert_allclose(fit.params["mean"], x.mean(axis=axis), rtol=1e-11, atol=1e-13)
            assert_allclose(fit.params["sd"], x.std(axis=axis), rtol=1e-10)


def test_weights_along_the_axis(rng):
    x, weights = rng.normal(size=(4, 9)), rng.random(9)
    fit = ef.Normal().fit(x, axis=1, sample_weight=weights)
    assert_allclose(fit.params["mean"], np.average(x, axis=1, weights=weights))
    with pytest.raises(ef.DataError, match="sample_weight has shape"):
        ef.Normal().fit(x, axis=0, sample_weight=weights)


@pytest.mark.parametrize("spread", [1, 10**12])
def test_many_groups_across_blocks(spread, rng):
    n = 2_500_000
    keys, x = rng.integers(0, 30_000, n) * spread, rng.normal(1e6, 1, n)
    fit = ef.Normal().fit(x, by=keys)
    expected = pd.Series(x - 1e6).groupby(keys)
    assert_array_equal(fit.groups, expected.size().index)
    assert_array_equal(fit.n, expected.size())
    assert_allclose(fit.params["sd"], expected.std(ddof=0), rtol=1e-12)


WORDS = ["pear", "fig", "pear", "été", "fig", "été", "fig"]


@pytest.mark.parametrize(
    "keys",
    [
        WORDS,
        np.array(WORDS),
        np.array(WORDS, dtype=object),
        np.array(WORDS, dtype=np.dtypes.StringDType()),
        pd.Series(WORDS),
        pd.Series(WORDS, dtype=object),
        pd.Categorical(WORDS, categories=["été", "unused", "pear", "fig"]),
        pd.Index(WORDS),
        pl.Series(WORDS),
        pl.Series(WORDS, dtype=pl.Categorical),
        pa.array(WORDS),
        pa.chunked_array([WORDS[:3], WORDS[3:]]).dictionary_encode(),
    ],
    ids=lambda keys: type(keys).__name__,
)
def test_string_keys(keys):
    fit = ef.Poisson().fit([1, 2, 3, 4, 5, 6, 8], by=keys)
    assert list(fit.groups) == ["fig", "pear", "été"]
    assert_allclose(fit.params["rate"], [5, 2, 5])
    assert fit["pear"].n == 2


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([2**63 + 1, 2**63 + 2], np.uint64),
        np.array([-(2**63), 2**63 - 1]),
        np.array([-0.5, 0.0], np.float32),
        np.array([b"a", b"b"]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"),
        np.array([1, "1"], dtype=object),
    ],
)
def test_keys_keep_their_type(labels):
    fit = ef.Poisson().fit([4, 1, 6], by=labels[[1, 0, 1]])
    assert fit.groups.dtype == labels.dtype
    assert_array_equal(fit.groups, labels)
    assert fit[labels[1]].params["rate"] == 5


def test_several_keys():
    frame = pd.DataFrame({"x": [1, 2, 3, 5], "shop": ["b", "a", "b", "b"], "n": [2, 1, 1, 2]})
    for data, by in [
        (frame.x, [frame.shop, frame.n]),
        (frame.x, frame[["shop", "n"]]),
        (frame.x, list(zip(frame.shop, frame.n, strict=True))),
        (frame, ["shop", "n"]),
    ]:
        fit = ef.Poisson().fit(data, by=by)
        assert list(fit.groups) == [("a", 1), ("b", 1), ("b", 2)]
        assert fit["b", 2].params["rate"] == 3
    table = fit.to_frame()
    assert list(table.columns[:3]) == ["shop", "n_", "rate"]
    assert table["n"].tolist() == [1, 1, 2]
    assert fit.to_frame("polars")["shop"].to_list() == ["a", "b", "b"]


def test_a_bad_group_spoils_no_other():
    x = [1, 2, 4, 3, 3, 1, -1, np.nan]
    keys = list("aaabbccd")
    with pytest.warns(ef.GroupWarning, match="3 of 4 groups.*index 6") as caught:
        fit = ef.Gamma().fit(x, by=keys)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert list(fit.status) == ["converged", "no_mle", "bad_data", "no_data"]
    assert_same_fit(fit["a"], ef.Gamma().fit(x[:3]))
    for figure in (fit.params["shape"], fit.stderr["scale"], fit.loglik, fit.confint()["shape"][0]):
        assert_array_equal(np.isnan(figure), [False, True, True, True])
    assert_array_equal(np.isnan(fit.model.cdf([1, 1], by=["a", "c"])), [False, True])
    assert fit["b"].status == "no_mle" and "no_mle" in fit["b"].summary()
    with pytest.raises(ValueError, match="no fit"):
        fit.model.sample(1)


@each(MODELS)
def test_every_family_survives_bad_and_empty_groups(model):
    x = model.sample(300, rng=3).astype(float).reshape(3, 100, *np.shape(model.mean))
    x[1, 5], x[2] = np.inf, np.nan
    family = model.unset()
    with pytest.warns(ef.GroupWarning):
        fit = family.fit(x, axis=1)
    assert list(fit.status[1:]) == ["bad_data", "no_data"]
    assert_same_fit(fit[0], family.fit(x[0]))
    assert np.isnan(fit.model.logpdf(x, axis=1)[1:]).all()
    assert len(fit.to_frame()) == 3


def test_fixed_parameters_may_differ_by_group(rng):
    x, keys = rng.gamma(3, size=300), np.repeat(["a", "b", "c"], 100)
    first = ef.Gamma().fit(x, by=keys)
    again = first.model.unset("scale").fit(2 * x[100:], by=keys[100:])
    assert_allclose(again.params["scale"], 2 * first.params["scale"][1:])
    along = ef.Normal(mean=[0, 1, 2]).fit(x.reshape(3, 100), axis=1)
    assert_allclose(along.params["sd"][2], np.sqrt(np.mean((x[200:] - 2) ** 2)))
    with pytest.raises(ef.DataError, match="fixed parameters have shape"):
        ef.Normal(mean=[0, 1]).fit(x)


def test_mistakes_with_keys_are_named():
    x = [1.0, 2, 3, 5]
    with pytest.raises(ef.DataError, match="missing key at index 2"):
        ef.Poisson().fit(x, by=["a", "a", None, "b"])
    with pytest.raises(ef.DataError, match="each of the 4 rows"):
        ef.Poisson().fit(x, by=[1, 2])
    with pytest.raises(ef.DataError, match="not both"):
        ef.Poisson().fit(x, by=x, axis=0)
    with pytest.raises(ef.DataError, match="axis=1"):
        ef.Poisson().fit(x, axis=1)
    fit = ef.Poisson().fit(x, by=list("aabb"))
    with pytest.raises(KeyError):
        fit["c"]
    with pytest.raises(ef.DataError, match="no group 'c'"):
        fit.model.logpdf([1], by=["c"])


def test_work_past_the_memory_limit_is_refused(rng):
    keys = np.arange(100_000)
    with pytest.raises(ef.TooLargeError, match="GiB"):
        ef.Categorical().fit(keys, by=keys)
    with pytest.raises(ef.TooLargeError, match="max_memory"):
        ef.MultivariateNormal().fit(rng.normal(size=(5, 400)), max_memory=1e6)
