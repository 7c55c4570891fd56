"""Dask collections, on the local schedulers and on a cluster of worker processes."""

import os
import signal
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import pytest
from distributed import Client, LocalCluster
from distributed.protocol import pickle
from numpy.testing import assert_allclose
from workloads import assert_same, every_workload, frame

import expfam as ef

ROWS = frame()
# A worker that is killed leaves its sockets to the collector.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(scope="module")
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def by_store(rows):
    parts = [rows[ROWS["store"] == store] for store in (0, 1, 2, 99, 3, 4, 5, 6)]
    return dd.from_map(rows_of, parts, meta=rows[:0])


def rows_of(part):
    return part


@every_workload
def test_every_model_on_a_cluster(cluster, model, columns, options):
    rows = ROWS[columns or ROWS.columns]
    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        fit = model.fit(by_store(rows), **options)
    assert_same(fit, model.fit(rows, **options))


@pytest.mark.parametrize("kind", [ef.Mixture, ef.HMM])
def test_em_of_more_rows_than_its_sample(cluster, kind):
    x = frame(24_000)["x"].to_numpy()
    options = {"rng": 0, **({"lengths": [4000] * 6} if kind is ef.HMM else {})}
    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        fit = kind(ef.Normal(), 2).fit(da.from_array(x, 8000), **options)
    assert_same(fit, kind(ef.Normal(), 2).fit(x, **options))


def test_columns_of_a_frame_that_the_cluster_shuffles(cluster):
    table = dd.from_pandas(ROWS[["x", "store", "count"]], npartitions=4)
    counts = dd.from_pandas(ROWS[["count"]].drop_duplicates(), npartitions=3)
    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        for z in (table.sort_values("count"), table.merge(counts, on="count")):
            assert_same(ef.Normal().fit(z.x, by=z.store), ef.Normal().fit(ROWS.x, by=ROWS.store))
            with pytest.raises(ef.DataError, match="persist"):
                ef.Normal().fit(z.x, by=ROWS.store.to_numpy())


def test_a_worker_is_killed_during_a_fit(cluster, tmp_path):
    x, model = frame(24_000)["x"].to_numpy(), ef.Mixture(ef.Normal(), 2)
    calls = tmp_path / "calls"

    def load(block):
        with calls.open("a") as file:
            file.write(".")
        if calls.stat().st_size >= 20 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            # On Windows, SIGTERM is as sudden.
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return block

    before = set(cluster.run(os.getpid).values())
    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        fit = model.fit(da.from_array(x, 6000).map_blocks(load, meta=x[:0]), rng=0)
    cluster.wait_for_workers(2)
    assert set(cluster.run(os.getpid).values()) != before
    assert_same(fit, model.fit(x, rng=0))


def test_workers_start_no_threads_of_their_own(cluster):
    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        ef.Normal().fit(da.random.default_rng(0).normal(size=8_000_000, chunks=4_000_000))
    names = cluster.run(lambda: [thread.name for thread in threading.enumerate()])
    assert not [name for each in names.values() for name in each if name.startswith("expfam")]


@pytest.mark.parametrize(
    "fit",
    [
        ef.MultivariateNormal().fit,
        lambda data: ef.Ising(4).fit(data, method="pseudolikelihood"),
        ef.BayesNet([(0, 1), (2, 3)]).fit,
    ],
)
def test_only_statistics_travel(fit, rng):
    spins, sizes = rng.choice([-1, 1], (200_000, 4)), []

    def measure(key, result, graph, *_):
        if "expfam" in str(key):
            sizes.extend(
                len(pickle.dumps(each)) for each in (result, getattr(graph[key], "func", None))
            )

    with dask.callbacks.Callback(posttask=measure), dask.config.set(scheduler="sync"):
        assert_same(fit(da.from_array(spins, (20_000, 4))), fit(spins))
    assert 0 < max(sizes) < 20_000


def test_arrays_keys_and_weights(rng):
    x, by, weights = rng.normal(size=(1000, 6)), rng.integers(0, 3, 1000), rng.random(1000)
    lazy = da.from_array(x, (90, 4))
    assert_same(ef.Normal().fit(lazy, axis=0), ef.Normal().fit(x, axis=0))
    fit = ef.MultivariateNormal().fit(lazy, by=da.from_array(by, 400), sample_weight=weights)
    assert_same(fit, ef.MultivariateNormal().fit(x, by=by, sample_weight=weights))
    assert_allclose(fit.model.logpdf(lazy, by=by), fit.model.logpdf(x, by=by))
    table = dd.from_pandas(ROWS, npartitions=20)
    for keys in (table["store"], ROWS["store"]):
        assert_same(
            ef.Gamma().fit(table["amount"], by=keys),
            ef.Gamma().fit(ROWS["amount"], by=ROWS["store"]),
        )


@pytest.mark.parametrize("name", ["chunks", "numblocks"])
def test_a_column_may_have_the_name_of_an_attribute_of_dask_arrays(name):
    rows = ROWS[["x", "amount"]].rename(columns={"x": name})
    model = ef.MultivariateNormal()
    assert_same(model.fit(dd.from_pandas(rows, npartitions=3)), model.fit(rows))


def test_refusals():
    table, hmm = dd.from_pandas(ROWS[["x", "store"]], npartitions=4), ef.HMM(ef.Normal(), 2)
    for match, call in {
        "in one partition": lambda: hmm.fit(table, lengths="store"),
        "lengths= cuts one": lambda: hmm.fit(table["x"], lengths=[700, 800]),
        "only where the data are a frame": lambda: hmm.fit(table["x"], lengths="store"),
        "say which": lambda: hmm.fit(table["x"]),
        "index 0 of partition 0": lambda: ef.Gamma().fit(-abs(table["x"])),
        "same rows and partitions": lambda: ef.Normal().fit(
            table["x"], by=table["store"].repartition(npartitions=2)
        ),
    }.items():
        with pytest.raises(ef.DataError, match=match):
            call()
