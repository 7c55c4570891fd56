"""Mixtures and HMMs with by=, against a fit of each group alone."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import expfam as ef
from expfam.latent.groups.fitting import fit_by

NORMALS = [ef.Normal(mean=0, sd=1), ef.Normal(mean=6, sd=1)]
MIXTURE = ef.Mixture(NORMALS, weights=[0.5, 0.5])
QUICK = ef.EM(restarts=2)


@pytest.fixture
def frame(rng):
    """Three groups, whose rows are interleaved."""
    keys = rng.choice(["c", "a", "b"], 240)
    x = rng.normal(size=240) + 6 * (rng.random(240) < 0.4) + (keys == "b")
    return pd.DataFrame({"x": x, "key": keys})


def assert_same_fits(fit, other):
    assert_array_equal(fit.groups, other.groups)
    for name, value in fit.params.items():
        assert_allclose(value, other.params[name], rtol=1e-9, atol=1e-12)


def test_each_group_is_fitted_as_it_is_alone(frame):
    fit = MIXTURE.unset().fit(frame, by="key", start=MIXTURE).with_stderr(frame, by="key")
    assert fit.groups.tolist() == ["a", "b", "c"] and fit.n_params == 5
    for place, (key, rows) in enumerate(frame.groupby("key")):
        alone = MIXTURE.unset().fit(rows.x, start=MIXTURE).with_stderr(rows.x)
        assert fit[key].model == alone.model
        assert_array_equal(fit[key].trace, alone.trace)
        for figure in ("loglik", "aic", "bic", "n", "n_iter", "status", "collapsed", "cov"):
            assert getattr(fit, figure)[place] == pytest.approx(getattr(alone, figure))
        for name in alone.params:
            assert_array_equal(fit.params[name][place], alone.params[name])
            assert_array_equal(fit.stderr[name][place], alone.stderr[name])
        first, second = alone.model.components
        terms = [stats.norm.pdf(rows.x, each.mean, each.sd) for each in (first, second)]
        joint = alone.model.weights * np.transpose(terms)
        assert_allclose(fit.model.logpdf(frame, by="key")[rows.index], np.log(joint.sum(axis=1)))
        assert_array_equal(fit.model.predict(frame, by="key")[rows.index], joint.argmax(axis=1))
    assert_array_equal(fit.to_frame("pandas")["1.mean_stderr"], fit.stderr["1.mean"])
    assert "to 3 groups: 3 converged" in repr(fit)
    with pytest.raises(ValueError, match="same by="):
        fit.with_stderr(frame.x)
    with pytest.raises(ef.DataError, match="some groups have no rows"):
        fit.with_stderr(frame[frame.key != "a"], by="key")


def test_workers_change_no_bit(frame):
    model = ef.Mixture(ef.Normal(), 2)
    one, three = (model.fit(frame, by="key", solver=QUICK, rng=1, workers=w) for w in (1, 3))
    assert one.model == three.model


def test_keys_and_weights_in_any_container(frame, rng, tmp_path):
    frame["w"] = rng.integers(0, 3, len(frame))
    model, named = MIXTURE.unset(), {"by": "key", "sample_weight": "w", "start": MIXTURE}
    repeated = frame.loc[frame.index.repeat(frame.w), ["x", "key"]]
    expected = model.fit(frame, **named)
    assert_allclose(expected.loglik, model.fit(repeated, by="key", start=MIXTURE).loglik)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    scan, once = ef.scan(tmp_path / "rows.csv"), ef.stream(iter([frame[:9], frame[9:]]))
    for data in (pl.DataFrame(frame.to_dict("list")), scan, once, dd.from_pandas(frame, 3)):
        assert_same_fits(model.fit(data, **named), expected)
    shuffled = frame.sample(frac=1, random_state=0)
    by_label = model.fit(frame.x, by=shuffled.key, sample_weight=shuffled.w, start=MIXTURE)
    assert_same_fits(by_label, expected)
    coords = {name: ("time", frame[name].to_numpy()) for name in ("key", "w")}
    assert_same_fits(model.fit(xr.DataArray(frame.x.to_numpy(), coords, "time"), **named), expected)
    with pytest.raises(ef.TooLargeError, match="Holding the rows of the groups"):
        model.fit(scan, **named, max_memory=5000)
    halves = frame.assign(half=frame.index // 120).drop(columns="w")
    fit = model.fit(halves, by=["key", "half"], start=MIXTURE)
    assert fit["b", 1].model == model.fit(frame.x[120:][frame.key == "b"], start=MIXTURE).model


def test_labels_are_divided_and_other_options_passed_on(frame, tmp_path):
    frame["known"] = np.where(frame.index % 3, np.nan, frame.x > 3)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    seen = {}

    def fit_rows(model, data, solver, start, rng, labels, min_sd, **options):
        seen[len(labels)] = np.array(labels, float), min_sd
        return model.fit(data, start=start, **options)

    for data, by, labels in [
        (frame, "key", "known"),
        (ef.scan(tmp_path / "rows.csv"), "key", "known"),
        (frame.x, frame.key, frame.known[::-1]),
        (ef.stream([frame.x[:50], frame.x[50:]]), frame.key.to_numpy(), frame.known.to_numpy()),
    ]:
        seen.clear()
        fit_by(fit_rows, MIXTURE.unset(), data, None, MIXTURE, 0, by=by, labels=labels, min_sd=2)
        for _, rows in frame.groupby("key"):
            assert_array_equal(seen[len(rows)][0], rows.known.fillna(-1))
            assert seen[len(rows)][1] == 2
    with pytest.raises(ef.DataError, match="labels= has shape"):
        MIXTURE.unset().fit(frame.x, by=frame.key, labels=[0, 1])


@pytest.mark.filterwarnings("ignore::expfam.RedundancyWarning")
def test_states_are_settled_over_all_the_rows():
    answers = pd.DataFrame({"p": list("aabbab" + "bbccbc"), "q": list("xxyyxy" * 2)})
    model = ef.Mixture(ef.Independent({"p": ef.Categorical(), "q": ef.Categorical()}), 2)
    keys = np.repeat([1, 2], 6)
    fit = model.fit(answers, by=keys, solver=QUICK, rng=0)
    assert fit[1].model.components[0].parts["p"].states == ("a", "b", "c")
    assert fit.params["0.p.probs"].shape == (2, 3) and fit.params["0.p.probs"][0, 2] == 0
    assert_allclose(fit.loglik, 6 * np.log(0.5), atol=1e-6)
    assert_allclose(model.fit(answers, by=keys, start=fit.model).loglik, fit.loglik)


def test_a_batch_can_be_the_start_or_the_fixed_values(frame):
    fit = MIXTURE.unset().fit(frame, by="key", start=MIXTURE)
    some = frame[frame.key != "a"]
    again = MIXTURE.unset().fit(some, by="key", start=fit.model)
    assert_allclose([again[key].trace[0] for key in "bc"], fit.loglik[1:])
    held = fit.model.unset("weights").fit(some, by="key", solver=QUICK, rng=0)
    assert_array_equal(held.params["1.mean"], fit.params["1.mean"][1:])
    assert_allclose(held.params["weights"], fit.params["weights"][1:], atol=1e-6)
    with pytest.raises(ef.DataError, match="start= has no group 'a'"):
        MIXTURE.unset().fit(frame, by="key", start=again.model)


def test_a_group_that_fails_spoils_no_other(rng, tmp_path):
    good = np.r_[rng.gamma(9, 0.1, 30), rng.gamma(9, 3, 30)]
    x, keys = np.r_[good, -1, 2, 3, np.nan, 4, 4], np.repeat(list("abcd"), [60, 3, 1, 2])
    model = ef.Mixture(ef.Gamma(), 2)
    with pytest.warns(ef.GroupWarning, match="3 of 4 groups .* In group 'b'") as caught:
        fit = model.fit(x, by=keys, solver=QUICK, rng=0)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert fit.status.tolist() == ["converged", "bad_data", "no_data", "no_mle"]
    assert fit.loglik[0] == pytest.approx(model.fit(good, solver=QUICK, rng=0).loglik)
    assert np.isnan(fit.params["weights"][1:]).all() and np.isnan(fit.bic[1:]).all()
    assert fit["b"].status == "bad_data" and "-1.0" in repr(fit["b"])
    fit = fit.with_stderr(x, by=keys)
    assert np.isnan(fit.stderr["0.shape"]).tolist() == [False, True, True, True]
    ef.save(fit, tmp_path / "fit.json")
    for copy in (ef.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert copy.model == fit.model and repr(copy) == repr(fit)
        assert repr(copy["a"]) == repr(fit["a"])
        pd.testing.assert_frame_equal(copy.to_frame("pandas"), fit.to_frame("pandas"))
    with pytest.raises(ef.DataError, match=r"No group has a fit\. In group 'b'"):
        model.fit(x[60:], by=keys[60:], solver=QUICK)


def test_the_groups_warnings_come_once(frame):
    options = {"by": "key", "start": MIXTURE, "solver": ef.EM(max_iter=1), "workers": 3}
    with pytest.warns(ef.ConvergenceWarning, match="In 3 groups, EM") as caught:
        fit = MIXTURE.unset().fit(frame, **options)
    assert len(caught) == 1 and (fit.status == "max_iter").all()
    with warnings.catch_warnings(action="error"), pytest.raises(ef.ConvergenceWarning):
        MIXTURE.unset().fit(frame, **options)


def test_comparisons_by_group(frame):
    ranking = ef.compare([ef.Normal(), MIXTURE.unset(), MIXTURE], frame, by="key", rng=0)
    table = ranking.to_frame("pandas")
    scored = table[table.model == repr(MIXTURE)].loglik
    assert_allclose(scored, pd.Series(MIXTURE.logpdf(frame.x)).groupby(frame.key).sum())
    assert isinstance(ranking.fits[-1].model, ef.Normal)
    null = MIXTURE.unset("weights").fit(frame, by="key", start=MIXTURE)
    full = MIXTURE.unset().fit(frame, by="key", start=MIXTURE)
    assert_allclose(
        ef.lr_test(null, full).pvalue, stats.chi2.sf(2 * (full.loglik - null.loglik), 4)
    )


def test_a_collapsed_group_is_flagged(frame):
    frame.loc[(frame.key == "b") & (frame.x > 3), "x"] = 7
    fit = MIXTURE.unset().fit(frame, by="key", start=MIXTURE)
    assert fit.collapsed.tolist() == [False, True, False]
    assert "1 collapsed" in repr(fit) and fit["b"].notes[0] in repr(fit)
    with pytest.raises(ValueError, match="collapsed"):
        ef.lr_test(fit, fit)


def test_refusals(frame):
    model = MIXTURE.unset()
    with pytest.raises(ValueError, match="axis= needs"):
        model.fit(np.ones((4, 2)), axis=0)
    with pytest.raises(TypeError, match="no option 'restarts'"):
        model.fit(frame, by="key", restarts=2)
    with pytest.raises(ef.DataError, match="sample_weight must be"):
        model.fit(frame, by="key", sample_weight=-np.ones(len(frame)))
    with pytest.raises(ef.DataError, match="no rows"):
        model.fit([], by=[])


CHAIN = ef.HMM(NORMALS, initial=[0.5, 0.5], transition=[[0.8, 0.2], [0.3, 0.7]])
QUERIES = ("logpdf", "predict", "predict_proba", "decode", "filter", "cdf", "sf")


@pytest.mark.parametrize("initial", [None, "stationary"])
def test_each_group_is_a_sequence(initial, frame, tmp_path):
    frame.loc[frame.key == "c", "x"] = np.nan
    model = ef.HMM(ef.Normal(), 2, initial=initial)
    with pytest.warns(ef.GroupWarning, match="1 no_data"):
        fit = model.fit(frame, by="key", start=CHAIN)
    ef.save(fit, tmp_path / "fit.json")
    batch = ef.load(tmp_path / "fit.json").model
    assert batch == fit.model and batch.initial.shape == (3, 2)
    results = {name: getattr(batch, name)(frame, by="key") for name in QUERIES}
    for place, key in enumerate("ab"):
        own = frame.key == key
        alone = model.fit(frame.x[own], start=CHAIN).model
        assert fit[key].model == alone
        assert_array_equal(batch.stationary[place], alone.stationary)
        for name, result in results.items():
            assert_array_equal(result[own], getattr(alone, name)(frame.x[own]))
    assert (results["decode"][frame.key == "c"] == -1).all()
    assert np.isnan(results["logpdf"][frame.key == "c"]).all()
    some = frame[frame.key != "c"]
    assert_allclose(model.fit(some, by="key", start=batch).loglik, fit.loglik[:2])
    with pytest.raises(ValueError, match="Pass by="):
        batch.decode(frame.x)
    with pytest.raises(ValueError, match="not a batch"):
        batch.sample(3)
    with pytest.raises(ef.DataError, match="no group 'd'"):
        batch.decode([1.0], by=["d"])


def test_groups_of_several_sequences(frame, tmp_path):
    lengths, weights = [50, 30, 40, 60, 60], np.array([1, 2, 3, 1, 2])
    frame["key"] = np.repeat(list("babab"), lengths)
    frame["visit"] = np.repeat([1, 2, 3, 1, 2], lengths)  # which each group counts for itself
    frame["w"] = np.repeat(weights, lengths)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    model = CHAIN.unset()
    listed = {"by": frame.key, "lengths": lengths, "sample_weight": weights}
    fit = model.fit(frame.x, start=CHAIN, **listed).with_stderr(frame.x, **listed)
    x, own = frame.x[frame.key == "a"], {"lengths": [30, 60], "sample_weight": [2, 1]}
    alone = model.fit(x, start=CHAIN, **own).with_stderr(x, **own)
    assert fit["a"].model == alone.model and fit.stderr["1.sd"][0] == alone.stderr["1.sd"]
    named = {"by": "key", "lengths": "visit", "start": CHAIN}
    for data in (frame, ef.scan(tmp_path / "rows.csv"), dd.from_pandas(frame, 3)):
        assert_same_fits(model.fit(data, sample_weight="w", **named), fit)
    assert_same_fits(model.fit(frame.drop(columns="w"), sample_weight=weights, **named), fit)
    with pytest.raises(ef.DataError, match="by= changes within one, at index 50"):
        model.fit(frame.x, by=frame.key, lengths=[120, 120])
    with pytest.raises(ef.DataError, match=r"In group 'a'.* varies within one"):
        model.fit(frame.drop(columns="visit"), by="key", sample_weight="w")
