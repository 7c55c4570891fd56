"""Whatever comes beside the data is matched to them by what identifies it, or is refused."""

from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from workloads import assert_same, frame

import expfam as ef

SIX = pd.DataFrame({"x": [10.0, 1, 12, 2, 11, 3], "g": list("ababab"), "w": [1, 0, 1, 0, 2, 0]})
ROWS = frame(600)
MIXED = ROWS.sample(frac=1, random_state=0)


def means(fit):
    return fit.params["mean"].tolist()


# pandas


def test_keys_and_weights_follow_the_index():
    x = SIX.x.sort_values()
    for by in (SIX.g, [SIX.g], SIX[["g"]], {"g": SIX.g}, SIX.g.astype("category")):
        assert means(ef.Normal().fit(x, by=by)) == [11, 2]
    assert ef.Normal().fit(x, sample_weight=SIX.w).params["mean"] == 11
    assert ef.Normal().stats(x, sample_weight=SIX.w).n == 4
    assert means(ef.Normal().fit(x, by=SIX.g.to_numpy())) == [5, 8]


def test_results_for_each_row_are_in_the_order_of_the_data():
    model = ef.Gamma().fit(ROWS.amount, by=ROWS.store).model
    expected = model.cdf(ROWS.amount.to_numpy(), by=ROWS.store.to_numpy())
    assert_array_equal(model.cdf(MIXED.amount, by=ROWS.store), expected[MIXED.index])
    each = ef.Normal(mean=ROWS.x, sd=1)
    assert_array_equal(each.logpdf(MIXED.amount), each.logpdf(ROWS.amount)[MIXED.index])
    line = ef.Regression(ef.Normal(), "amount", "x").fit(ROWS)
    assert line.model.given(ROWS).logpdf(MIXED.amount).sum() == pytest.approx(line.loglik)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: ef.Mixture(ef.Normal(), 2).fit(x, sample_weight=w, rng=0).loglik,
        lambda x, w: ef.compare([ef.Normal()], x, sample_weight=w).to_frame().ks[0],
        lambda x, w: (
            ef.MultivariateNormal().fit(ROWS.loc[x.index, ["x", "z"]], sample_weight=w).bic
        ),
        lambda x, w: ef.Ising(["a", "b"]).fit(ROWS.loc[x.index], sample_weight=w).loglik,
        lambda x, w: ef.BayesNet([("a", "b")]).fit(ROWS.loc[x.index], sample_weight=w).loglik,
        lambda x, w: ef.Regression(ef.Normal(), "z", "x").fit({"x": x, "z": ROWS.z}, by=w).bic[1],
    ],
)
def test_every_kind_of_fit(call):
    assert call(MIXED.x, ROWS.weight) == pytest.approx(call(ROWS.x, ROWS.weight), rel=1e-9)


def test_the_levels_of_an_index_go_by_name():
    grid = pd.MultiIndex.from_product([[0, 1], [0, 1]], names=["s", "t"])
    x, weights = pd.Series([1.0, 2, 4, 8], grid), pd.Series([1, 3, 0, 0], grid)
    assert ef.Normal().fit(x, sample_weight=weights.swaplevel()).params["mean"] == 1.75


def test_labels_that_cannot_be_matched():
    x, twice = SIX.x, [0, 0, 1, 1, 2, 2]
    for match, call in {
        "lacks the label 0": lambda: ef.Normal().fit(x, by=SIX.g.set_axis(range(1, 7))),
        "6 labels, for the 3": lambda: ef.Normal().fit(x[x > 5], by=SIX.g),
        "some repeat": lambda: ef.Normal().fit(x.set_axis(twice), by=SIX.g.set_axis(twice[::-1])),
        "the data has none": lambda: ef.Normal().fit(
            x.to_numpy(), by=SIX.g, sample_weight=SIX.w[::-1]
        ),
        "column 'v' has none": lambda: ef.MultivariateNormal().fit(
            {"x": x, "w": SIX.w[::-1], "v": np.arange(6)}
        ),
        "has none to say": lambda: ef.MultivariateNormal().fit(
            {"x": x, "w": SIX.w[::-1]}, sample_weight=np.arange(6)
        ),
        "no label 3": lambda: ef.Normal(mean=x[:3], sd=1).logpdf(x[1:4]),
        "differ in value or order": lambda: ef.Normal(mean=x, sd=x[::-1]),
    }.items():
        with pytest.raises(ValueError, match=match):
            call()
    repeated = SIX.set_axis(twice)
    assert means(ef.Normal().fit(repeated.x, by=repeated.g)) == [11, 2]


def test_a_series_as_one_row():
    rows = ROWS[["x", "amount"]]
    model, first = ef.MultivariateNormal().fit(rows).model, rows.iloc[0]
    assert model.logpdf(first[::-1]) == model.logpdf(first.to_numpy())
    assert_allclose(model.logpdf([first, first[::-1]]), model.logpdf(first))
    with pytest.raises(ef.DataError, match="no column 'amount'"):
        model.logpdf(first.set_axis(["x", "y"]))


def test_a_series_as_the_start_of_a_chain():
    model, start = ef.Ising(["a", "b"], field=0, coupling=0), pd.Series({"b": 1, "a": -1})
    assert model.gibbs(0, start=start).state.tolist() == [[-1, 1]]


# Keys


def test_keys_are_paired_by_name():
    rows = ROWS[["x", "a", "b"]].assign(b=lambda d: np.where(d.x > 3, 1, d.b))
    fit = ef.Normal().fit(rows, by=["a", "b"])
    halves = (
        ef.Normal().stats(rows[:300], by=["a", "b"]),
        ef.Normal().stats(rows[300:], by=["b", "a"]),
    )
    assert_same(ef.Normal().fit(sum(halves)), fit)
    expected = fit.model.logpdf(rows, by=["a", "b"])
    assert_array_equal(fit.model.logpdf(rows, by=["b", "a"]), expected)
    assert_array_equal(fit.model.logpdf(rows.x, by=[rows.b.to_numpy(), rows.a]), expected)
    assert_array_equal(
        fit.model.logpdf(rows.x, by=[rows.a.to_numpy(), rows.b.to_numpy()]), expected
    )
    swapped = ef.Normal().fit(rows, by=["b", "a"]).model
    assert_allclose(fit.model.kl(swapped), 0, atol=1e-14)
    assert_allclose(swapped.unset("sd").fit(rows, by=["a", "b"]).params["sd"], fit.params["sd"])
    held = ef.Normal(mean=rows.groupby(["b", "a"]).x.mean())
    assert_allclose(held.fit(rows, by=["a", "b"]).params["sd"], fit.params["sd"])


def test_other_names_are_refused(tmp_path):
    fit = ef.Normal().fit(ROWS.x, by=ROWS.a.rename("group"))
    ef.save(fit, tmp_path / "fit.json")
    for model in (fit.model, ef.load(tmp_path / "fit.json").model):
        with pytest.raises(ef.DataError, match=r"\['b'\] are not the keys \['group'\]"):
            model.logpdf(ROWS.x, by=ROWS.b)
    with pytest.raises(ef.DataError, match="not the keys"):
        ef.Normal().stats(ROWS.x, by=ROWS.a) + ef.Normal().stats(ROWS.x, by=ROWS.b)


BIG = [Decimal(10**17 + 1), Decimal(10**17 + 2)] * 2


@pytest.mark.parametrize(
    "keys",
    [
        pl.Series(BIG),
        pa.array(BIG),
        pd.Series(BIG),
        pd.Series(BIG, dtype=pd.ArrowDtype(pa.decimal128(20, 2))),
        pl.Series(list(map(int, BIG)), dtype=pl.Int128),
    ],
    ids=["polars", "arrow", "objects", "pandas", "int128"],
)
def test_keys_with_more_digits_than_a_float(keys):
    fit = ef.Normal().fit([1, 10, 3, 30], by=keys)
    assert fit.groups.tolist() == BIG[:2] and means(fit) == [2, 20]
    assert ef.Categorical().fit(keys).model.states == tuple(BIG[:2])


def test_a_short_decimal_is_one_key_beside_long_ones():
    short, long = Decimal("0.10"), Decimal("12345678901234567.01")
    parts = [ef.Normal().stats([1, 3], by=pa.array(keys)) for keys in ([short] * 2, [short, long])]
    assert sum(parts).groups.tolist() == [0.1, long] and sum(parts).n.tolist() == [3, 1]


def test_keys_from_a_multi_index():
    indexed = ROWS.set_index(["a", "b"])
    fit = ef.Normal().fit(indexed.x, by=indexed.index)
    assert_same(fit, ef.Normal().fit(ROWS[["x", "a", "b"]], by=["a", "b"]))
    assert list(fit.to_frame().columns[:2]) == ["a", "b"]


# Axes


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2)])
def test_data_follow_the_axis_of_the_fit(axis, rng, tmp_path):
    cube = rng.normal(size=(5, 5, 5)) * rng.gamma(2, size=(5, 5, 5))
    fit = ef.Normal().fit(cube, axis=axis)
    z = (cube - cube.mean(axis, keepdims=True)) / cube.std(axis, keepdims=True)
    expected = ef.Normal(mean=0, sd=1).cdf(z)
    ef.save(fit, tmp_path / "fit.json")
    added = ef.Normal().fit(ef.Normal().stats(cube, axis=axis) + ef.Normal().stats(cube, axis=axis))
    for model in (fit.model, ef.load(tmp_path / "fit.json").model, added.model):
        assert_allclose(model.cdf(cube), expected)
    assert_allclose(fit.model.logpdf(cube).sum(axis), fit.loglik)
    assert_allclose(fit.model.cdf(ef.stream([cube[:2], cube[2:]])), expected)


def test_parts_and_draws_of_a_fit_along_the_last_axis(rng):
    rain = rng.gamma(2, size=(30, 30)) * (rng.random((30, 30)) < 0.7)
    wet = ef.Mixture([ef.PointMass(value=0), ef.Gamma()]).fit(rain, axis=1).model.components[1]
    assert_array_equal(wet.cdf(rain), wet.cdf(rain, axis=1))
    draws = wet.sample(4, rng=0)
    assert_array_equal(wet.logpdf(draws), wet.logpdf(draws, axis=0))


def test_the_columns_of_a_frame_are_matched_by_name():
    wide = ROWS[["x", "amount", "count"]]
    fit, turned = ef.Normal().fit(wide, axis=0), wide[["count", "x", "amount"]]
    expected = fit.model.cdf(wide)
    assert_array_equal(fit.model.cdf(turned), expected[:, [2, 0, 1]])
    assert_array_equal(fit.model.cdf(pl.from_pandas(turned), axis=0), expected[:, [2, 0, 1]])
    assert_array_equal(fit.model.cdf(wide[["amount"]]), expected[:, [1]])
    assert_allclose(ef.Normal().fit(wide.T, axis=1).model.cdf(wide), expected)
    assert_array_equal(fit.model.cdf(turned.iloc[0]), expected[0, [2, 0, 1]])
    added = ef.Normal().stats(wide[:100], axis=0) + ef.Normal().stats(turned[100:], axis=0)
    assert_same(ef.Normal().fit(added), fit)
    assert_allclose(ef.Normal(mean=turned.mean()).fit(wide, axis=0).params["sd"], fit.params["sd"])
    weights = (turned.abs() + 1)[::-1]
    assert_allclose(
        ef.Normal().fit(wide, axis=0, sample_weight=weights).params["mean"],
        ((wide * weights).sum() / weights.sum())[wide.columns],
    )
    with pytest.raises(ef.DataError, match="no label 'z'"):
        fit.model.cdf(ROWS[["x", "z", "count"]])


# Sequences

CHAIN = ef.HMM(ef.Normal(), 2)
START = ef.HMM(
    [ef.Normal(mean=0, sd=1), ef.Normal(mean=4, sd=1)],
    initial=[0.5, 0.5],
    transition=[[0.9, 0.1], [0.1, 0.9]],
)
VISITS = pd.DataFrame({"x": ROWS.x, "id": np.repeat(["c", "a", "b"], [100, 300, 200])})


def test_lengths_and_weights_are_matched_by_key():
    expected = CHAIN.fit(VISITS.x, lengths=[100, 300, 200], sample_weight=[3, 1, 2], start=START)
    weights, sizes = pd.Series({"a": 1, "b": 2, "c": 3}), VISITS.groupby("id").size()
    indexed, keyed = VISITS.set_index("id").x, weights.rename_axis("id")
    two_keys = VISITS.assign(site=1).set_index(["site", "id"]).x
    for data, lengths, given in [
        (VISITS, "id", weights),
        (VISITS, sizes, weights),
        (indexed, sizes, weights),
        (indexed, "id", keyed),
        (indexed, [100, 300, 200], keyed),
        (two_keys, two_keys.groupby(["id", "site"]).size(), [3, 1, 2]),
        (VISITS, "id", pd.Series([3, 1, 2])),
    ]:
        assert_same(CHAIN.fit(data, lengths=lengths, sample_weight=given, start=START), expected)


def test_sequences_that_cannot_be_matched():
    for match, options in {
        "order cannot be checked": {"data": VISITS.x, "lengths": VISITS.groupby("id").size()},
        "may only count them": {
            "data": VISITS.assign(id=np.repeat([2, 0, 1], 200)),
            "lengths": "id",
            "sample_weight": pd.Series([3, 1, 2]),
        },
        "own count": {"data": VISITS.set_index("id").x, "lengths": VISITS.id.value_counts() + 1},
        "varies within": {
            "data": VISITS.assign(w=ROWS.weight),
            "lengths": "id",
            "sample_weight": "w",
        },
    }.items():
        with pytest.raises(ef.DataError, match=match):
            CHAIN.fit(**options)


@pytest.mark.parametrize("length", [30, 600])
def test_few_of_many_sequences_have_weight(length):
    x, weights = START.sample(lengths=[length] * 2000, rng=0), np.zeros(2000)
    weights[7::100] = 1
    fit = CHAIN.fit(x, lengths=[length] * 2000, sample_weight=weights, rng=0)
    alone = CHAIN.fit(x[np.repeat(weights > 0, length)], lengths=[length] * 20, start=START)
    assert (fit.n, fit.loglik) == (alone.n, pytest.approx(alone.loglik, abs=1e-3))


# Streams and Dask


@pytest.mark.parametrize(
    "source",
    [
        pl.from_pandas,
        lambda rows: pl.from_pandas(rows).lazy(),
        lambda rows: pa.table(pl.from_pandas(rows)).to_reader(50),
        lambda rows: rows,
        lambda rows: duckdb.from_df(rows),
    ],
    ids=["polars", "lazy", "string_view", "pandas", "duckdb"],
)
def test_streams_of_frames_and_queries(source):
    rows = ROWS[ROWS.x > 0][["amount", "label"]]
    expected = ef.Gamma().fit(rows, by="label")
    assert_same(ef.Gamma().fit(ef.stream(source(rows)), by="label"), expected)
    if not isinstance(source(rows), pa.RecordBatchReader):
        assert_same(ef.Gamma().fit(source(rows), by="label"), expected)
        fit = ef.compare([ef.Gamma(), ef.Normal()], source(rows[["amount"]])).best
        assert_same(fit, ef.Gamma().fit(rows.amount))


def test_a_series_beside_chunks_must_have_their_labels():
    expected = ef.Normal().fit(ROWS.x, by=ROWS.store)
    assert_same(ef.Normal().fit(ef.stream([ROWS.x[:9], ROWS.x[9:]]), by=ROWS.store), expected)
    for data in (ef.stream([MIXED.x[:9], MIXED.x[9:]]), dd.from_pandas(MIXED.x, 3, sort=False)):
        with pytest.raises(ef.DataError, match="Make it a column"):
            ef.Normal().fit(data, by=ROWS.store)


STORES = pd.DataFrame({"store": range(7), "size": 1.0})
REORDERED = {
    "sort": lambda z: z.sort_values("count"),
    "merge": lambda z: z.merge(dd.from_pandas(STORES, 2), on="store"),
    "set_index": lambda z: z.set_index("count"),
    "shuffle": lambda z: z.shuffle("count"),
}


@pytest.mark.parametrize("reorder", REORDERED.values(), ids=REORDERED)
def test_columns_of_a_reordered_dask_frame(reorder):
    z = reorder(dd.from_pandas(ROWS, 5))
    assert_same(
        ef.Normal().fit(z.x, by=[z.store, z.a], sample_weight=z.weight + 1),
        ef.Normal().fit(ROWS.x, by=[ROWS.store, ROWS.a], sample_weight=ROWS.weight + 1),
    )
    for data, by in [(z.x.values, z.store.values), (z.x, ROWS.store.to_numpy())]:
        with pytest.raises(ef.DataError, match="persist"):
            ef.Normal().fit(data, by=by)
    z = z.persist()
    assert_same(ef.Normal().fit(z.x.values, by=z.a.values), ef.Normal().fit(ROWS.x, by=ROWS.a))


def test_columns_of_two_dask_computations():
    table = dd.from_pandas(ROWS, 5)
    first, second = (table.shuffle(key, ignore_index=True) for key in ("count", "store"))
    with pytest.raises(ef.DataError, match="same Dask frame"):
        ef.Normal().fit(first.x, by=second.store)
