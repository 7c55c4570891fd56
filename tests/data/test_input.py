"""Every container, type and layout gives the fit of the same numbers."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from catalogue import assert_same_fit
from numpy.testing import assert_allclose, assert_array_equal

import expfam as ef

FAMILIES = [
    ef.Normal(),
    ef.Gamma(),
    ef.Poisson(),
    ef.NegativeBinomial(),
    ef.Categorical(),
    ef.Uniform(),
]
DTYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "g", ">f8", ">i4", "O"]


@pytest.fixture
def counts(rng):
    return 1.0 + rng.negative_binomial(2, 0.2, 5001)


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_every_dtype_and_stride(family, counts, tmp_path):
    expected = family.fit(counts)
    np.save(tmp_path / "x.npy", counts)
    unaligned = np.zeros(len(counts), [("pad", "u1"), ("x", "f8")])["x"]
    unaligned[:] = counts
    for x in [
        *(counts.astype(dtype) for dtype in DTYPES),
        *(np.repeat(counts.astype(dtype), 3)[::-3] for dtype in DTYPES),
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        unaligned,
        counts[:, None],
        counts.tolist(),
        pd.DataFrame({"x": counts}),
        pl.DataFrame({"x": counts}),
        pa.table({"x": counts}),
    ]:
        assert_same_fit(family.fit(x), expected)


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_every_spelling_of_missing(family, counts):
    absent = np.arange(len(counts)) % 7 == 0
    listed = [None if gone else int(x) for x, gone in zip(counts, absent, strict=True)]
    expected = family.fit(counts[~absent])
    for x in [
        listed,
        np.where(absent, np.nan, counts),
        np.ma.array(np.where(absent, -1, counts).astype(int), mask=absent),
        *(
            pd.Series(listed, dtype=t)
            for t in ("float64", "Int32", "Float64", "int64[pyarrow]", "category")
        ),
        pd.Series([pd.NA if x is None else x for x in listed]),
        pd.array(listed),
        pl.Series(listed),
        pl.Series(listed, dtype=pl.Float32),
        pl.Series(listed, dtype=pl.Decimal(10, 2)),
        pa.array(listed),
        pa.array(listed).dictionary_encode(),
        pa.chunked_array([listed[:10], listed[10:]]),
    ]:
        fit = family.fit(x)
        assert_same_fit(fit, expected)
        assert fit.n_missing == absent.sum()
        assert fit.model.logpdf(x).sum() == pytest.approx(fit.loglik)


def test_booleans_and_decimals():
    flags = [True, False, None, True]
    for x in (flags, pd.Series(flags, dtype="boolean"), pl.Series(flags), pa.array(flags)):
        assert ef.Bernoulli().fit(x).params["p"] == pytest.approx(2 / 3)
        assert ef.Categorical().fit(x).model.states == (False, True)
    assert ef.Normal().fit([Decimal("1.5"), Decimal("2.5")]).params["mean"] == 2


@pytest.mark.parametrize("width", [1, 3, 8, 13, 48, 49, 70])
def test_vectors_in_every_layout(width, rng):
    x = rng.normal(size=(3001, width)).astype(np.float32).astype(float)
    columns = {f"c{j}": x[:, j] for j in range(width)}
    for data in [
        x,
        x.astype(np.float32),
        np.asfortranarray(x),
        np.repeat(x, 2, axis=1)[::-1, ::2],
        columns,
        pd.DataFrame(columns),
        pl.DataFrame(columns),
        pa.table(columns),
        pa.record_batch(columns),
    ]:
        fit = ef.MultivariateNormal().fit(data)
        assert_allclose(fit.params["mean"], x.mean(axis=0), atol=1e-14)
        assert_allclose(fit.params["cov"], np.atleast_2d(np.cov(x.T, ddof=0)), atol=1e-14)


def test_columns_align_by_name(rng):
    frame = pd.DataFrame(rng.normal([0, 10], 1, (50, 2)), columns=["a", "b"])
    fit = ef.MultivariateNormal().fit(frame)
    assert_array_equal(fit.model.logpdf(frame[["b", "a"]]), fit.model.logpdf(frame))
    assert "cov[a, b]" in fit.summary()
    with pytest.raises(ef.DataError, match="no column 'a'"):
        fit.model.logpdf(frame[["b"]])


def test_frames_along_an_axis_and_with_named_weights():
    frame = pl.DataFrame({"x": [1, 2, None, 4], "w": [3, 1, 5, 2]})
    assert_allclose(ef.Normal().fit(frame, axis=0).params["mean"], [7 / 3, 11 / 4])
    assert ef.Normal().fit(frame, sample_weight="w").params["mean"] == pytest.approx(13 / 6)


def test_long_frames_are_read_in_blocks(rng):
    x, words = rng.gamma(2, size=1_200_000), rng.choice(["x", "yy", "z"], 1_200_000)
    family = ef.Independent({"x": ef.Gamma(), "word": ef.Categorical()})
    expected = family.fit({"x": x, "word": words})
    for make in (pd.DataFrame, pl.DataFrame, pa.table):
        assert_same_fit(family.fit(make({"word": words, "x": x})), expected)


def test_lengths_past_two_to_the_31():
    x = np.broadcast_to(np.array([1, 2], np.int8)[:, None], (2, 2**31 + 5))
    assert ef.Poisson().fit(x[1]).n == 2**31 + 5
    fit = ef.Uniform().fit(x[:, : 2**30 + 1], axis=(0, 1))
    assert (fit.n, fit.params) == (2**31 + 2, {"low": 1, "high": 2})


@pytest.mark.parametrize(
    ("family", "x", "message"),
    [
        (ef.Normal(), [1, np.inf, -np.inf], "2 values are not. The first, at index 1, is inf"),
        (ef.Poisson(), [1, 2.5], "whole numbers from 0, but 1 value is not: 2.5, at index 1"),
        (ef.Binomial(trials=3), [4] * 5000, "5000 values"),
        (ef.Bernoulli(), [0, 2], "0 or 1"),
        (ef.Beta(), [0.5, 1.0], "strictly between"),
        (ef.Exponential(), [*[1] * 300, -1e-300], "index 300"),
        (ef.Geometric(), [0, 1], "from 1"),
        (ef.Dirichlet(), [[0.5, 0.5], [0.5, 0.6]], r"sum to 1.*\[0.5, 0.6\], at index 1"),
        (ef.VonMisesFisher(), [[1, 0], [1, 1]], "length 1"),
        (ef.Multinomial(trials=3), [[1, 2], [1, 1]], "sum to 3"),
        (ef.Dirichlet(), [[0.5, 0.5], [0.5, np.nan]], "wholly missing"),
        (ef.MultivariateNormal(), [[0, 1], [np.inf, 2]], "index 1"),
        (ef.MultivariateNormal(mean=[0, 0, 0]), [[0, 1], [1, 2]], "needs 3 columns"),
        (ef.MultivariateNormal(), [1, 2, 3], r"shape \(n, d\)"),
        (ef.Categorical(states=["a"]), ["a", "b"], "'b', at index 1"),
        (ef.Categorical(), [{1}, {2}], "hashable"),
        (ef.Normal(), [1, "2"], "found '2'"),
        (ef.Normal(), pl.Series(["1", "2"]), "real numbers"),
        (ef.Normal(), [1j, 2], "complex"),
        (ef.Normal(), np.array([1, 2], "timedelta64[ns]"), "real numbers"),
        (ef.Normal(), [[1, 2], [3]], "differ in length"),
        (ef.Normal(), 3.0, "one value a row"),
        (ef.Normal(), iter([1, 2]), "Cannot read"),
        (ef.Normal(), [], "no rows"),
        (ef.Normal(), [np.nan], "missing"),
        (ef.Normal(), pa.nulls(3), "missing"),
        (ef.Categorical(), [None], "missing"),
        (ef.Gamma(), [1.7e308, 1.6e308], "too large"),
        (ef.MultivariateNormal(), [[1e200], [-1e200]], "too large"),
    ],
)
def test_bad_data_are_named(family, x, message):
    with pytest.raises(ef.DataError, match=message):
        family.fit(x)


def test_the_first_bad_value_is_found_across_blocks():
    x = np.ones(5_000_000)
    x[[2_345_678, 4_999_999]] = [-3, 0]
    with pytest.raises(ef.DataError, match=r"2 values are not. The first, at index 2345678, is -3"):
        ef.Gamma().fit(x)
    with pytest.raises(ef.DataError, match=r"1 weight is not, the first at index 2345678 \(-3"):
        ef.Normal().fit(x, sample_weight=x)


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [1, np.inf], [1], [0, 0], 2, ["a", "b"]])
def test_bad_weights(weights):
    with pytest.raises(ef.DataError, match="weight"):
        ef.Normal().fit([1, 2], sample_weight=weights)


@pytest.mark.parametrize("option", [{"workers": 0}, {"workers": 1.5}, {"max_memory": -1}])
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        ef.Normal().fit([1, 2], **option)


def test_work_past_the_memory_limit_is_refused(rng):
    with pytest.raises(ef.TooLargeError, match="groups"):
        ef.Gamma().fit(rng.random(50_000), by=np.arange(50_000), max_memory=1e6)
    wide = ef.Categorical(probs=np.full(40_000, 1 / 40_000))
    with pytest.raises(ef.TooLargeError, match="Fisher"):
        _ = wide.fisher
    with pytest.raises(ef.TooLargeError, match="40000 rows"):
        wide.statistic(np.arange(40_000))
