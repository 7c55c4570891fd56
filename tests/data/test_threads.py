"""Threads, forks, Ctrl-C, progress and memory."""

import multiprocessing
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from catalogue import MODELS, QUICKLY_FITTED, each

import expfam as ef

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


def bits(fit):
    return [np.asarray(value).tobytes() for value in (*fit.params.values(), fit.loglik)]


@each(MODELS, quick=QUICKLY_FITTED)
def test_workers_change_no_bit(model, rng):
    x = model.sample(100_000, rng=1)[rng.integers(0, 100_000, 2_400_000 // np.size(model.mean))]
    keys, weights = rng.integers(0, 50, len(x)), rng.random(len(x))
    for options in ({}, {"by": keys, "sample_weight": weights}):
        first, *others = (bits(model.unset().fit(x, workers=w, **options)) for w in (1, 2, 5))
        assert others == [first, first]


def test_workers_change_no_bit_in_blas_along_an_axis_or_in_logsumexp(rng):
    x = rng.gamma(2, size=(60_000, 80))
    for run in (
        lambda w: bits(ef.MultivariateNormal().fit(x, workers=w)),
        lambda w: bits(ef.Gamma().fit(x, axis=0, workers=w)),
        lambda w: bits(ef.Gamma().fit(x, axis=1, workers=w)),
        lambda w: ef.logsumexp(x, workers=w),
    ):
        assert run(1) == run(2) == run(7)


def test_fits_from_several_threads_at_once(rng):
    data = [rng.gamma(k + 1, size=3_000_000) for k in range(6)]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda x: bits(ef.Gamma().fit(x, workers=3)), data))
    assert together == [bits(ef.Gamma().fit(x)) for x in data]


def threaded_fit():
    return bits(ef.Gamma().fit(np.arange(1.0, 5e6), workers=2))


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_fit_works_after_a_fork():
    expected = threaded_fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(threaded_fit).get(timeout=120) == expected


ENDLESS = """
import signal, numpy as np, expfam as ef
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    print("fitting", flush=True)
    ef.Normal().fit(np.broadcast_to(1.0, 10**14), workers=2)
except KeyboardInterrupt:
    print(ef.Normal().fit(np.arange(3e6 + 1), workers=2).params["mean"])
"""


@posix
def test_ctrl_c_stops_a_fit_and_the_next_one_works():
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS], stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            assert child.stdout.readline() == "fitting\n"
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=120)[0] == "1500000.0\n"
        finally:
            child.kill()


def test_progress_shows_only_on_request(capsys):
    x = np.arange(3e6)
    ef.Normal().fit(x)
    assert capsys.readouterr().err == ""
    ef.Normal().fit(x, progress=True)
    assert "100%" in capsys.readouterr().err


def test_a_fit_adds_at_most_64_mb(rng):
    n = 12_000_000
    x = rng.integers(1, 50, n).astype(np.float32)
    keys, masked, nullable = x.astype(np.int8), np.ma.masked_equal(x, 3), pd.array(x, dtype="Int16")
    halves = x.astype(np.float16)
    for call in [
        lambda: ef.Gamma().fit(x[::-1], workers=16),
        lambda: ef.Gamma().fit(halves, sample_weight=halves, workers=16),
        lambda: ef.Gamma().fit(masked, workers=16),
        lambda: ef.Gamma().fit(nullable, workers=16),
        lambda: ef.Gamma(shape=2).fit(x, by=keys, workers=16),
        lambda: ef.Gamma().fit(x.reshape(-1, 1000), axis=0, workers=16),
        lambda: ef.NegativeBinomial().fit(x, by=keys, workers=16),
        lambda: ef.Binomial(trials=50).fit(x, by=keys, workers=16),
        lambda: ef.Categorical().fit(halves, workers=16),
        lambda: ef.Multinomial().fit(x.reshape(-1, 3), sample_weight=x[::3], workers=16),
        lambda: ef.MultivariateNormal().fit(x.reshape(4, -1).T, workers=16),
    ]:
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 64e6, call.__code__.co_firstlineno


@pytest.mark.parametrize(
    "model",
    [
        ef.Gamma(shape=[1, 2], scale=3),
        ef.Independent({"a": ef.Poisson(rate=2), "b": ef.Normal(mean=0, sd=1)}),
        ef.Mixture([ef.Normal(mean=0, sd=1), ef.Normal(mean=5, sd=2)], weights=[0.3, 0.7]),
    ],
    ids=repr,
)
def test_large_samples_do_not_depend_on_the_workers(model):
    n = 600_000
    one, two = (pd.DataFrame(model.sample(n, rng=1, workers=w)).to_numpy() for w in (1, 2))
    assert np.array_equal(one, two) and len(np.unique(one[:, -1])) == n
    assert np.all(np.abs(one.mean(axis=0) - model.mean) < 4 * np.sqrt(model.var / n))
