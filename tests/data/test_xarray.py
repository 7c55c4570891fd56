"""A DataArray: dimensions by name, labels matched, and results that keep their coordinates."""

import pickle

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from xarray.testing import assert_allclose as assert_labelled

import expfam as ef

RNG = np.random.default_rng(3)
CUBE = xr.DataArray(
    RNG.gamma(2, size=(4, 60, 4)) * RNG.gamma(2, size=(4, 1, 4)),
    {
        "lat": ("lat", [10.0, 20, 30, 40], {"units": "degrees_north"}),
        "time": pd.date_range("2020-01-01", periods=60),
        "lon": [3, 2, 1, 0],
        "height": ("lat", RNG.random(4)),
    },
    ("lat", "time", "lon"),
)
TURNED = CUBE.transpose("lon", "lat", "time").isel(lat=[2, 0, 3, 1], time=slice(None, None, -1))
CDF = special.ndtr((CUBE - CUBE.mean("time")) / CUBE.std("time"))
FIT = ef.Normal().fit(CUBE, axis="time")


def like(expected, found):
    return expected.transpose(*found.dims).reindex_like(found)


def test_results_keep_their_coordinates():
    assert_labelled(FIT.params["mean"], CUBE.mean("time"))
    assert_labelled(FIT.stderr["mean"], CUBE.std("time") / 60**0.5)
    assert_labelled(FIT.loglik, FIT.model.logpdf(CUBE).sum("time"))
    assert_labelled(FIT.model.ppf(0.5), CUBE.mean("time"))
    for figure in (FIT.n, FIT.n_missing, FIT.status, FIT.aic, FIT.bic, *FIT.confint()["sd"]):
        assert figure.dims == ("lat", "lon") and figure.lat.attrs == {"units": "degrees_north"}
    cell = {"lat": 20, "lon": 1}
    assert FIT[cell].params["mean"] == FIT.params["mean"].sel(cell) == FIT[1, 2].params["mean"]
    table = FIT.to_frame().set_index(["lat", "lon"])
    assert table["mean"][20, 1] == FIT[cell].params["mean"] and "lat" in repr(FIT)


@pytest.mark.parametrize("axis", ["time", 1, ("lon", "time"), ("time", 0), ("lat", "lon", "time")])
def test_dimensions_by_name_or_number(axis):
    dims = [CUBE.dims[a] if isinstance(a, int) else a for a in np.array(axis, object).ravel()]
    assert_allclose(ef.Normal().fit(CUBE, axis=axis).params["mean"], CUBE.mean(dims))


@pytest.mark.parametrize(
    "later",
    [TURNED, CUBE.isel(lat=[3, 1]), CUBE.isel(time=0), TURNED.chunk(lon=3), CUBE.chunk(time=7)],
    ids=["turned", "region", "one time", "chunks of cells", "chunks of time"],
)
def test_later_data_are_matched_by_name_and_label(later):
    assert_labelled(
        FIT.model.cdf(later), CDF.sel({d: later[d] for d in CUBE.dims}).transpose(*later.dims)
    )


def test_one_cell_that_was_selected():
    station = CUBE.sel(lat=20, lon=1)
    assert_labelled(FIT.model.cdf(station), CDF.sel(lat=20, lon=1))
    assert_labelled(FIT.model.cdf(CUBE.sel(lon=1)), CDF.sel(lon=1))


def test_stations_and_stacked_cells():
    stations = {
        "lat": xr.DataArray([10, 30, 30], dims="at"),
        "lon": xr.DataArray([3, 1, 0], dims="at"),
    }
    assert_labelled(FIT.model.cdf(CUBE.sel(stations)), CDF.sel(stations))
    cells = {"cell": ["lon", "lat"]}
    assert_labelled(FIT.model.cdf(CUBE.stack(cells)), CDF.stack(cells))


def test_a_new_dimension_broadcasts():
    q = xr.DataArray([0.1, 0.5], {"q": [0.1, 0.5]})
    levels = FIT.model.ppf(q)
    assert levels.dims == ("q", "lat", "lon")
    assert_labelled(levels.sel(q=0.5, drop=True), CUBE.mean("time"))


@pytest.mark.parametrize("dims", [["time"], ["lon", "time"], ["lat"], ["lon", "lat", "time"]])
@pytest.mark.parametrize("chunks", [None, {"time": 7}, {"lat": 1}])
def test_weights(dims, chunks):
    weights = TURNED.mean([d for d in TURNED.dims if d not in dims]).reset_coords(drop=True)
    data = CUBE if chunks is None else CUBE.chunk(chunks)
    for given in (weights, weights.chunk()):
        fit = ef.Normal().fit(data, axis="time", sample_weight=given)
        assert_labelled(fit.params["mean"], like(CUBE.weighted(weights).mean("time"), fit.n))


def test_dask_is_read_in_chunks():
    largest = []
    lazy = CUBE.chunk(time=10)
    with (
        dask.callbacks.Callback(
            posttask=lambda _, out, *rest: largest.append(getattr(out, "size", 0))
        ),
        dask.config.set({"scheduler": "sync", "array.chunk-size": "2KiB"}),
    ):
        fit = ef.Normal().fit(lazy, axis="time")
    assert 0 < max(largest) < CUBE.size / 3
    assert_labelled(fit.params["sd"], FIT.params["sd"])
    assert_allclose(fit.model.cdf(CUBE.to_numpy()), CDF)


def test_keys():
    series = CUBE.isel(lat=0, lon=0)
    expected = series.groupby("time.month").mean()
    for by in ("time.month", series.time.dt.month[::-1], series.time.dt.month.to_series()[::-1]):
        assert_allclose(ef.Normal().fit(series, by=by).params["mean"], expected)
    model = ef.Normal().fit(series, by="time.month").model
    assert model.cdf(series, by="time.month").dims == ("time",)


def test_statistics_parameters_and_streams_are_matched_too():
    halves = (
        ef.Normal().stats(CUBE[:, :30], axis="time"),
        ef.Normal().stats(TURNED[..., :30], axis="time"),
    )
    assert_labelled(ef.Normal().fit(sum(halves)).params["sd"], FIT.params["sd"])
    held = ef.Normal(mean=TURNED.mean("time"))
    assert_labelled(held.fit(CUBE, axis="time").params["sd"], FIT.params["sd"])
    assert_labelled(ef.Normal(mean=TURNED.mean("time"), sd=CUBE.std("time")).cdf(CUBE), CDF)
    assert_allclose(FIT.model.kl(ef.Normal().fit(TURNED, axis="time").model), 0, atol=1e-14)
    chunks = [CUBE[:, :30].transpose("time", ...), TURNED[..., :30]]
    assert_labelled(ef.Normal().fit(ef.stream(chunks), axis="time").params["sd"], FIT.params["sd"])
    turned = TURNED.transpose("time", ...)
    assert_allclose(FIT.model.cdf(ef.stream([turned[:9], turned[9:]])), like(CDF, turned))


def test_vectors():
    table = CUBE.isel(lat=0, drop=True)
    model = ef.MultivariateNormal().fit(table).model
    assert model.columns == (3, 2, 1, 0)
    scores = model.logpdf(table)
    for later in (table.T, table.sortby("lon"), table.sortby("lon").chunk(time=9)):
        assert_labelled(model.logpdf(later), scores)
    assert_allclose(model.statistic(table.sortby("lon")), model.statistic(table))
    held = ef.MultivariateNormal(mean=table.mean("time").sortby("lon"))
    assert held.fit(table).loglik == pytest.approx(scores.sum())
    fit = ef.MultivariateNormal().fit(CUBE.transpose("lat", "lon", "time"), axis="time")
    assert_allclose(fit.params["mean"].sel(entry=1), CUBE.mean("time").sel(lon=1))
    assert_labelled(fit.model.logpdf(TURNED).sum("time"), like(fit.loglik, TURNED.lat))


def test_the_variables_of_a_dataset():
    wind = xr.Dataset({"u": CUBE, "v": np.log(CUBE)})
    fit = ef.MultivariateNormal().fit(wind.to_dataarray(), axis="time")
    assert_allclose(fit.params["mean"].sel(entry="v"), wind.v.mean("time"))
    with pytest.raises(ef.DataError, match="one variable"):
        ef.Normal().fit(wind, axis="time")


def test_hidden_states_and_datasets():
    series = CUBE.isel(lat=0, lon=0, drop=True)
    for model in (ef.Mixture(ef.Normal(), 2), ef.HMM(ef.Normal(), 2)):
        fitted = model.fit(series, rng=0, solver=ef.EM(restarts=1)).model
        assert fitted.predict_proba(series).dims == ("time", "entry")
        assert_array_equal(fitted.predict(series).time, series.time)
    columns = {"x": series, "y": CUBE.isel(lat=1, lon=0, drop=True)}
    line = ef.Regression(ef.Normal(), "y", "x")
    turned = {**columns, "y": columns["y"][::-1]}
    assert line.fit(xr.Dataset(columns)).loglik == line.fit(turned).loglik


def test_comparisons():
    table = ef.compare([ef.Normal(), ef.Gamma()], CUBE, axis="time").to_frame()
    normal = table[table.model == "Normal()"].set_index(["lat", "lon"]).bic
    assert_allclose(normal, FIT.bic.to_series())
    test = ef.lr_test(*(m.fit(CUBE, axis="time") for m in (ef.Exponential(), ef.Gamma())))
    assert test.pvalue.dims == ("lat", "lon")


@pytest.mark.parametrize("data", [CUBE, CUBE.stack(cell=["lat", "lon"])], ids=["grid", "stacked"])
def test_saved_fits_keep_their_coordinates(data, tmp_path):
    fit = ef.Normal().fit(data, axis="time")
    ef.save(fit, tmp_path / "fit.json")
    for copy in (fit, ef.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert_labelled(copy.params["mean"], data.mean("time"))
        assert_labelled(copy.model.cdf(data[..., ::-1]), fit.model.cdf(data)[..., ::-1])


def test_refusals():
    series = CUBE.isel(lat=0, lon=0)
    for match, call in {
        "no dimension 'day'": lambda: ef.Normal().fit(CUBE, axis="day"),
        "no coordinate 'day'": lambda: ef.Normal().fit(series, by="day"),
        "no label 11.0 along 'lat'": lambda: FIT.model.cdf(CUBE.assign_coords(lat=CUBE.lat + 1)),
        "has the dimension 'day'": lambda: ef.Normal().fit(
            CUBE, axis="time", sample_weight=series.rename(time="day")
        ),
        "lies along 'day'": lambda: ef.Normal().fit(
            series, sample_weight=series.rename(time="day")
        ),
        "no dimension 'lat'": lambda: (
            ef.Normal().stats(CUBE.rename(lat="y"), axis="time")
            + ef.Normal().stats(CUBE, axis="time")
        ),
        "30 labels": lambda: ef.Normal().fit(CUBE, axis="time", sample_weight=series[:30]),
    }.items():
        with pytest.raises(ef.DataError, match=match):
            call()
