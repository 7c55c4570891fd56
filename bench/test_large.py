"""Files larger than the memory that a fit may use, and Dask. They need 5 GB of disk."""

import atexit
import subprocess
import sys
import timeit
from tempfile import TemporaryDirectory

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from distributed.protocol import pickle
from pyarrow import csv
from race import Race, race, random, record, shared, shown

import expfam as ef

PROGRAM = """
import glob, sys, time, pyarrow.parquet as pq, expfam as ef
paths = sorted(glob.glob(sys.argv[1]))
def read():
    for path in paths:
        for _ in pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20).iter_batches(2**20):
            pass
start = time.perf_counter()
{}
words = open("/proc/self/status").read().split()
print(time.perf_counter() - start, words[words.index("VmHWM:") + 1])
"""


def measured(code, pattern, rounds=1):
    """The best seconds and the greatest peak of memory, each round in a fresh process."""
    command = [sys.executable, "-c", PROGRAM.format(code), pattern]
    runs = [subprocess.check_output(command, text=True).split() for _ in range(rounds)]
    return min(
        float(run[0]) for run in runs
    ), f"{max(int(run[1]) for run in runs) * 1.024e-3:.0f} MB"


@pytest.fixture
def files(tmp_path):
    def write(table, count, suffix="parquet"):
        for i in range(count):
            if suffix == "parquet":
                pq.write_table(table(i), tmp_path / f"{i}.parquet")
            else:
                table(i).to_pandas().to_csv(tmp_path / f"{i}.csv", index=False)
        return str(tmp_path / f"*.{suffix}")

    yield write
    for path in tmp_path.iterdir():
        path.unlink()


def report(title, code, pattern, rounds=1, beside_read=False):
    seconds, peak = measured(code, pattern, rounds)
    read = measured("read()", pattern, rounds)[0] if beside_read else None
    ratio = f"{shown(read)} (the fit takes {seconds / read:.2f}×)" if read else ""
    record("files", Fit=title, Time=shown(seconds), Peak_memory=peak, Only_reading=ratio)


def amounts(i, n=10_000_000):
    return pa.table({"amount": ef.Gamma(shape=2.5, scale=1.5).sample(n, rng=i)})


def test_parquet(files):
    code = "assert ef.Gamma().fit(ef.scan(paths)).n == 5e8"
    report("Gamma, 5e8 rows of Parquet", code, files(amounts, 50), 5, beside_read=True)


def test_csv(files):
    code = "assert ef.Gamma().fit(ef.scan(paths)).n == 1e7"
    report("Gamma, 1e7 rows of CSV", code, files(amounts, 1, "csv"), 2)


@race("Gamma from a CSV of 1e7 rows and 2 columns", "`pyarrow.csv.read_csv` alone")
def test_csv_beside_its_parser():
    table = amounts(0).append_column("store", [random().integers(0, 1000, 10_000_000)])
    folder = TemporaryDirectory()
    atexit.register(folder.cleanup)  # the two sides are timed after this returns
    csv.write_csv(table, f"{folder.name}/claims.csv")

    def check(fit, read):
        assert fit.loglik == pytest.approx(ef.Gamma().fit(read["amount"]).loglik, rel=1e-12)

    return Race(
        lambda: ef.Gamma().fit(ef.scan(f"{folder.name}/claims.csv", "amount")),
        lambda: csv.read_csv(f"{folder.name}/claims.csv"),
        check,
    )


def test_mixture(files):
    means = random().normal(0, 3, (4, 4))

    def blobs(i, n=5_000_000):
        x = ef.Normal(mean=0, sd=1).sample(4 * n, rng=i).reshape(4, n)
        return pa.table(list(x + means[:, random().integers(0, 4, n)]), names=[*"abcd"])

    code = "assert ef.Mixture(ef.MultivariateNormal(), 4).fit(ef.scan(paths), rng=0).n == 4e7"
    report("Gaussian mixture, k = 4, 4e7 × 4, Parquet", code, files(blobs, 8))


def test_network(files):
    path = shared() / "bif" / "alarm.bif"
    truth = ef.read_bif(path)
    pattern = files(lambda i: pa.table(truth.sample(2_000_000, rng=i)), 10)
    code = f"assert ef.BayesNet(ef.read_bif({str(path)!r}).edges).fit(ef.scan(paths)).n == 2e7"
    report("BayesNet counts, alarm, 2e7 × 37, Parquet", code, pattern)


def bytes_sent(fit, data):
    sizes = []

    def measure(key, result, *_):
        if "expfam-reduce" in str(key):
            sizes.append(len(pickle.dumps(result)))

    with dask.callbacks.Callback(posttask=measure), dask.config.set(scheduler="sync"):
        fit(data)
    return sizes[-1]


def three_steps(data):
    parts = [ef.MultivariateNormal(mean=[j / 8] * 8, cov=np.eye(8)) for j in range(8)]
    start = ef.Mixture(parts, weights=[1 / 8] * 8)
    solver = ef.EM(accelerate=False, tol=0, max_iter=3)
    return start.unset().fit(data, start=start, solver=solver)


@pytest.mark.filterwarnings("ignore::expfam.ConvergenceWarning", "ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("title", "fit", "shape"),
    [
        ("VonMises, 2e8 values", ef.VonMises().fit, (200_000_000,)),
        ("Gaussian mixture, k = 8, 2e7 × 8, 3 EM steps", three_steps, (20_000_000, 8)),
    ],
    ids=["family", "mixture"],
)
def test_dask(title, fit, shape):
    data = da.random.default_rng(0).normal(size=shape, chunks=(shape[0] // 16, *shape[1:]))
    times = []
    for count in (1, 2):
        options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        with LocalCluster(n_workers=count, **options) as cluster, Client(cluster):
            kept = data.persist()
            times.append(min(timeit.repeat(lambda kept=kept: fit(kept), number=1, repeat=4)))
            del kept
    sent = f"{bytes_sent(fit, data.blocks[:2])} bytes"
    record(
        "dask",
        Fit=title,
        One_worker=shown(times[0]),
        Two_workers=shown(times[1]),
        Gain=f"{times[0] / times[1]:.2f}×",
        Sent_by_a_partition=sent,
    )
