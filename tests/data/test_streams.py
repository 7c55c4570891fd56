"""Streams give the fit of the same rows in memory."""

import sqlite3

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from workloads import assert_same, every_workload, frame

import expfam as ef

ROWS = frame()


def cut(rows, size=137):
    return [rows[start : start + size] for start in range(0, len(rows), size)]


@every_workload
def test_every_model(model, columns, options):
    rows = ROWS[columns or ROWS.columns]
    fit = model.fit(ef.stream([rows[:0], *cut(rows)]), **options)
    assert_same(fit, model.fit(rows, **options))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", [ef.Mixture, ef.HMM])
def test_em_starts_from_the_same_sample(kind, weighted, rng):
    x, options = frame(30_000)["x"].to_numpy(), {"rng": 0}
    if weighted:
        options["sample_weight"] = rng.integers(1, 4, len(x) if kind is ef.Mixture else 4)
        options |= {"lengths": [0, 100, 20_000, 9900]} if kind is ef.HMM else {}
    fits = [kind(ef.Normal(), 2).fit(data, **options) for data in (ef.stream(cut(x, 7000)), x)]
    assert_allclose(fits[0].trace[:2], fits[1].trace[:2], rtol=1e-12)
    assert_same(*fits)


def test_kinds_of_source():
    rows, model = ROWS[["amount"]], ef.Gamma()
    table, database = pa.Table.from_pandas(rows), sqlite3.connect(":memory:")
    rows.to_sql("t", database, index=False)
    for source in (
        iter(cut(rows)),
        lambda: cut(rows),
        table,
        table.to_reader(100),
        table.to_batches(100),
        pd.read_sql("SELECT * FROM t", database, chunksize=100),
    ):
        assert_same(model.fit(ef.stream(source)), model.fit(rows))
    database.close()


@pytest.mark.parametrize(
    "model", [ef.Normal(), ef.Mixture(ef.Normal(), 2), ef.HMM(ef.Normal(), 2)], ids=repr
)
def test_a_source_may_refill_one_buffer(model):
    x, buffer = ROWS["x"].to_numpy(), np.empty(100)

    def refilled():
        for chunk in cut(x, 100):
            buffer[:] = chunk
            yield buffer

    assert_same(model.fit(ef.stream(refilled), rng=0), model.fit(x, rng=0))


@pytest.mark.parametrize(
    "call",
    [
        ef.Mixture(ef.Normal(), 2).fit,
        ef.HMM(ef.Normal(), 2).fit,
        ef.Regression(ef.Poisson(), "count", "x").fit,
        ef.BayesNet([("h", "a")], latent="h").fit,
        lambda data: ef.Ising(["a", "b"]).fit(data, method="pseudolikelihood"),
        lambda data: ef.compare([ef.Normal(), ef.Gamma()], data),
    ],
)
def test_an_iterator_is_refused_unread_where_there_are_several_passes(call):
    chunks = iter(cut(ROWS))
    with pytest.raises(ef.DataError, match="only once"):
        call(ef.stream(chunks))
    assert len(next(chunks)) and len(list(chunks)) == len(cut(ROWS)) - 1


@pytest.mark.parametrize(
    "model",
    [ef.Regression(ef.Normal(), "z", "x"), ef.BayesNet([("a", "label")]), ef.Ising(["a", "b"])],
    ids=repr,
)
def test_one_pass_is_enough_for_sufficient_statistics(model):
    data = ef.stream(iter(cut(ROWS)))
    assert_same(model.fit(data), model.fit(ROWS))
    with pytest.raises(ef.DataError, match="only once"):
        model.fit(data)


def test_keys_and_weights_in_memory_follow_the_chunks():
    x, by, weights = (ROWS[name].to_numpy() for name in ("x", "store", "weight"))
    options = {"by": [by, ROWS["a"]], "sample_weight": weights}
    fit = ef.Normal().fit(ef.stream(cut(x)), **options)
    assert_same(fit, ef.Normal().fit(x, **options))
    assert_array_equal(
        *(fit.model.logpdf(data, by=options["by"]) for data in (ef.stream(cut(x)), x))
    )
    for wrong in (weights[:-1], np.append(weights, 1)):
        with pytest.raises(ef.DataError, match="one for each row"):
            ef.Normal().fit(ef.stream(cut(x)), sample_weight=wrong)


def test_axis(rng):
    x = rng.normal(size=(500, 3, 2))
    assert_same(*(ef.Normal().fit(data, axis=(0, 2)) for data in (ef.stream(cut(x)), x)))
    with pytest.raises(ef.DataError, match="include 0"):
        ef.Normal().fit(ef.stream(cut(x)), axis=1)


def test_queries():
    hmm, mixture = (
        kind(ef.Normal(), 2).fit(ROWS["x"], rng=0).model for kind in (ef.HMM, ef.Mixture)
    )
    net = ef.BayesNet([("label", "a")]).fit(ROWS).model
    for call in (hmm.decode, hmm.logpdf, mixture.predict_proba, mixture.cdf):
        assert_allclose(call(ef.stream(cut(ROWS["x"]))), call(ROWS["x"]))
    assert_allclose(*(net.predict_proba(data, "label") for data in (ef.stream(cut(ROWS)), ROWS)))


def test_errors_place_the_row_in_the_whole():
    x = np.ones(1000)
    x[[700, 900]] = -1
    with pytest.raises(ef.DataError, match=r"2 values .* index 700"):
        ef.Gamma().fit(ef.stream(cut(x)))
    with pytest.raises(ef.DataError, match="starts at index 685: by= has a missing key"):
        ef.Normal().fit(ef.stream(cut(x)), by=np.where(x > 0, 1, np.nan))


def test_sources_that_are_wrong():
    chunks = iter(cut(ROWS["x"]))
    for match, call in {
        "found 1500 rows, and the next 0": lambda: ef.Mixture(ef.Normal(), 2).fit(
            ef.stream(lambda: chunks)
        ),
        "single values": lambda: ef.Normal().fit(ef.stream(np.ones(5))),
        "chunk 1": lambda: ef.MultivariateNormal().fit(
            ef.stream([ROWS[["x", "a"]], ROWS[["x", "b"]]])
        ),
        "no rows": lambda: ef.Normal().fit(ef.stream([])),
        "Those of 0 are not": lambda: ef.HMM(ef.Normal(), 2).fit(
            ef.stream([ROWS[["x", "store"]]] * 2), lengths="store"
        ),
        "lengths sum to 1400": lambda: ef.HMM(ef.Normal(), 2).fit(
            ef.stream(cut(ROWS["x"])), lengths=[1400]
        ),
    }.items():
        with pytest.raises(ef.DataError, match=match):
            call()


@pytest.mark.parametrize(
    "model",
    [
        ef.Mixture(ef.Independent({"x": ef.Normal()}), 2),
        ef.Regression(ef.Poisson(), "count", "x"),
        ef.BayesNet([("a", "mark"), ("mark", "x")], {"x": ef.Normal()}),
        ef.MarkovNet([("a", "mark")]),
    ],
    ids=["mixture", "regression", "network", "markov"],
)
def test_an_interrupted_fit_leaves_a_start(model, monkeypatch):
    monkeypatch.setattr("expfam.graphs.rows.KEPT_CELLS", 0)
    monkeypatch.setattr("expfam.regression.engine.passes.HELD_BYTES", 0)
    rows, passes = frame(12_000), []
    whole = model.fit(ef.stream(lambda: passes.append(1) or [rows]), rng=0)
    del passes[len(passes) * 2 // 3 + 1 :]

    def interrupted():
        if not passes:
            raise KeyboardInterrupt
        return passes.pop() * [rows]

    with pytest.raises(KeyboardInterrupt) as caught:
        model.fit(ef.stream(interrupted), rng=0)
    assert_allclose(model.fit(rows, start=caught.value.model).loglik, whole.loglik)
