"""Categorical's labels, and Independent's columns."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import expfam as ef


@pytest.mark.parametrize(
    "states",
    [("a", "b"), (1, "1"), ((1, 2), (1, 3)), (-5, 2**70), (0.5, 1.5), (b"x", frozenset([1]))],
)
def test_labels_of_any_hashable_type(states):
    fit = ef.Categorical().fit([states[1], states[0], None, states[1]])
    assert fit.model.states == states
    assert list(map(type, fit.model.states)) == list(map(type, states))
    assert_allclose(fit.params["probs"], [1 / 3, 2 / 3])
    assert_allclose(fit.model.logpdf([states[1], "other", None]), [np.log(2 / 3), -np.inf, 0])
    assert set(fit.model.sample(50, rng=0).tolist()) == set(states)


def test_declared_states_keep_their_order():
    order, x = ["low", "mid", "high"], ["high", "low", "high"]
    for family, data in [
        (ef.Categorical(states=order), x),
        (ef.Categorical(), pd.Categorical(x, categories=order)),
        (ef.Categorical(), pl.Series(x, dtype=pl.Enum(order))),
    ]:
        fit = family.fit(data)
        assert fit.model.states == tuple(order) == fit.model.unset().states
        assert_allclose(fit.params["probs"], [1 / 3, 0, 2 / 3])
        assert fit.status == "boundary" and "probs[mid]" in fit.summary().splitlines()[0]
        assert_array_equal(np.isnan(fit.stderr["probs"]), [False, True, False])
    assert_allclose(fit.model.cdf(order), [1 / 3, 1 / 3, 1])
    assert list(fit.model.ppf([0, 0.5])) == ["low", "high"]
    assert fit.model.mean is None


def test_statistics_with_different_labels_merge():
    family = ef.Categorical()
    stats = family.stats(["c", "b"]) + family.stats(["a", "c"])
    assert family.fit(stats).model == ef.Categorical(probs={"a": 0.25, "b": 0.25, "c": 0.5})
    assert_allclose(
        ef.Categorical(states=list("cbad")).fit(stats).params["probs"], [0.5, 0.25, 0.25, 0]
    )
    with pytest.raises(ef.DataError, match="others"):
        ef.Categorical(states=["a", "b"]).fit(stats)


def test_a_label_without_weight_is_no_state():
    assert ef.Categorical().fit(["a", "b", "c"], sample_weight=[1, 0, 2]).model.states == ("a", "c")


def test_kl_aligns_states():
    first = ef.Categorical(probs={"a": 0.2, "b": 0.8})
    second = ef.Categorical(probs={"b": 0.8, "a": 0.2})
    assert first.kl(second) == 0


def test_independent_columns_use_the_rows_that_they_have():
    frame = pd.DataFrame(
        {"other": "ignored", "size": [1.0, 2, 4, None, None], "kind": ["a", "b", None, "b", None]}
    )
    fit = ef.Independent({"kind": ef.Categorical(), "size": ef.Gamma()}).fit(frame)
    size, kind = ef.Gamma().fit([1, 2, 4]), ef.Categorical().fit(list("abb"))
    assert fit.model.parts == {"kind": kind.model, "size": size.model}
    assert (fit.n, fit.n_missing, fit.n_params) == (4, 4, 3)
    assert fit.stderr["size.shape"] == size.stderr["shape"]
    assert fit.loglik == pytest.approx(size.loglik + kind.loglik)
    assert fit.model.logpdf(frame).sum() == pytest.approx(fit.loglik)
    assert fit.model.unset().fit(fit.model.sample(200, rng=0)).status == "converged"


def test_independent_rows_of_mixed_types():
    fit = ef.Independent([ef.Categorical(), ef.Normal()]).fit(
        [("a", 1), ("b", 2), ("a", 6)], ddof=1
    )
    assert fit.params["1.sd"] == pytest.approx(np.sqrt(7))
    assert fit.model.logpdf(fit.model.sample(4, rng=0)).shape == (4,)


def test_independent_errors_name_the_column():
    family = ef.Independent({"a": ef.Normal(), "b": ef.Gamma()})
    with pytest.raises(ef.DataError, match="index 1 of column 'b'"):
        family.fit({"a": [1, 2], "b": [1, -1]})
    with pytest.raises(ef.NoMLEError, match=r"b\.shape"):
        family.fit({"a": [1, 2], "b": [1, 1]})
    with pytest.raises(ef.DataError, match="no column 'b'"):
        family.fit({"a": [1, 2]})
    with pytest.raises(ef.DataError, match="column 'b': it is all missing"):
        family.fit({"a": [1, 2], "b": [None, None]})
    with pytest.raises(ef.DataError, match="in column 'a'"):
        family.fit({"a": ["x", "y"], "b": [1, 2]})


def test_dates_are_the_same_labels_from_every_container():
    days = [dt.date(2020, 1, 1)] * 3 + [dt.date(2021, 1, 1)]
    times = pd.Series(pd.to_datetime(days)).astype("M8[ns]")
    zoned = times.dt.tz_localize("Asia/Tokyo")
    for labels, columns in [
        (days, [pl.Series(days), pa.array(days), np.array(days, "M8[D]")]),
        (times.tolist(), [times, pl.from_pandas(times), list(times.to_numpy())]),
        (zoned.tolist(), [zoned, pl.from_pandas(zoned), pa.array(zoned)]),
    ]:
        for column in columns:
            family = ef.Categorical()
            assert family.fit(column).model.logpdf(labels[:1]) == pytest.approx(np.log(0.75))
            assert len(family.fit(family.stats(column) + family.stats(labels)).model.states) == 2
            assert ef.Poisson().fit([1, 2, 3, 4], by=column)[labels[0]].n == 3


def test_the_labels_of_pandas_parameters_count(rng):
    shares = pd.Series([2, 2, 2, 1]).value_counts(normalize=True)
    assert ef.Categorical(probs=shares).logpdf(2) == pytest.approx(np.log(0.75))
    model = ef.Categorical(states=["a", "b"], probs=pd.Series({"b": 0.3, "a": 0.7}))
    assert model.probs.tolist() == [0.7, 0.3]
    fit = ef.Normal(mean=pd.Series({"b": 0, "a": 100})).fit([1, 2, 3, 4], by=list("aabb"))
    assert fit["a"].params["mean"] == 100
    frame = pd.DataFrame(rng.normal([0, 100], size=(20, 2)), columns=["a", "b"])
    model = ef.MultivariateNormal(mean=frame.mean(), cov=frame.cov())
    assert (model.logpdf(frame[["b", "a"]]) == model.logpdf(frame.to_numpy())).all()
    with pytest.raises(ValueError, match="labels of cov"):
        ef.MultivariateNormal(mean=frame.mean()[::-1], cov=frame.cov())


def test_grouped_models_compare_by_key():
    first = ef.Normal().fit([10, 11], by=list("bb")).model
    second = ef.Normal().fit([0, 1, 10, 11], by=list("aabb")).model
    assert first.kl(second).tolist() == [0]
    with pytest.raises(ef.DataError, match="no group 'a'"):
        second.kl(first)
    assert first != ef.Normal().fit([10, 11], by=list("zz")).model


def test_categorical_isf_is_exact_for_a_tiny_probability():
    model = ef.Categorical(probs=[0, 1, 1e-20, 1e-30, 0], states=[0, 1, 2, 3, 4])
    q = [1, 0.5, 1e-19, 1e-25, 1e-30, 1e-31, 0]
    assert model.isf(q).tolist() == [1, 1, 1, 2, 2, 3, 3]
    assert model.isf(model.sf([1, 2, 3])).tolist() == [1, 2, 3]
    batch = ef.Categorical(probs=[[1, 1e-20, 0], [1e-20, 1, 1e-30]], states=list("abc"))
    assert batch.isf([[1e-25], [1], [np.nan]]).tolist() == [["b", "b"], ["a", "a"], [None, None]]


def test_categorical_has_no_log_density_of_numbers():
    assert not isinstance(ef.Categorical(), ef.Family)
