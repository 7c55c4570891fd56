"""The compiled functions against mpmath and SciPy, and their own checks on arguments."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import expfam as ef
from expfam._build import kernels

pytestmark = pytest.mark.kernels
ANYTHING = (-1e308, 1e308, False)


def ulps(found, function, *arguments):
    with mp.workdps(90):
        exact = [function(*map(mp.mpf, given)) for given in zip(*arguments, strict=True)]
        return max(
            float(abs(f - e)) / np.spacing(abs(float(e))) for f, e in zip(found, exact, strict=True)
        )


def test_the_requested_build_is_running():
    info = ef.build_info()
    assert info["isa"] == os.environ.get("EXPFAM_ISA", info["available"][-1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_processor_is_read_as_linux_reads_it():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    # An emulator may show the flags of the machine that it runs on.
    expected = platform.machine() == "x86_64" and {"avx2", "fma"} <= flags
    assert ("avx2" in ef.build_info()["available"]) == expected


def test_an_unknown_build_is_refused():
    run = subprocess.run(
        [sys.executable, "-c", "import expfam"],
        env={**os.environ, "EXPFAM_ISA": "sse9"},
        capture_output=True,
        text=True,
    )
    assert "EXPFAM_ISA is 'sse9'" in run.stderr


def test_exp(rng):
    x = np.concatenate([rng.uniform(-708, 709, 1000), rng.normal(size=1000), [0, 1e-300]])
    assert ulps(kernels.vector_math(x)[0], mp.exp, x) < 1.5
    assert_array_equal(kernels.vector_math(np.array([-np.inf, -800, np.nan]))[0], [0, 0, np.nan])


def test_log(rng):
    x = np.concatenate([10 ** rng.uniform(-323, 308, 1000), rng.uniform(0.4, 3, 2000), [1 + 1e-15]])
    assert ulps(kernels.vector_math(x)[1], mp.log, x) < 2.5


def test_the_quick_log(rng):
    x = np.concatenate([np.exp(rng.uniform(-700, 700, 1000)), rng.uniform(0.5, 2, 1000)])
    x = np.append(x, 1 + rng.normal(size=200) * 1e-9)
    assert_allclose(kernels.vector_math(x)[4], [float(mp.log(value)) for value in x], rtol=1.5e-15)


def test_sine_and_versine(rng):
    x = np.concatenate([rng.uniform(-1.5, 1.5, 1000), 10 ** rng.uniform(-20, 0, 200)])
    sine, versine = kernels.vector_math(x)[2:4]
    assert ulps(sine, mp.sin, x) < 3 and ulps(versine, lambda t: 1 - mp.cos(t), x) < 4
    x = rng.uniform(-3000, 3000, 5000)
    assert_allclose(kernels.vector_math(x)[2:4], [np.sin(x), 1 - np.cos(x)], atol=1.5e-15, rtol=0)


def test_divergences(rng):
    c = 10 ** rng.uniform(-150, 150, 3000)
    x = c * np.exp(rng.normal(size=3000) * 10 ** rng.uniform(-14, 1.5, 3000))
    x, c = x[x != c], c[x != c]
    assert ulps(kernels.log_ratio(x, c), lambda x, c: mp.log(x / c), x, c) < 3
    assert ulps(kernels.log_shortfall(x, c), lambda x, c: x / c - 1 - mp.log(x / c), x, c) < 20
    assert ulps(kernels.poisson_divergence(x, c), lambda x, c: x * mp.log(x / c) - x + c, x, c) < 20
    with np.errstate(all="ignore"):
        assert kernels.log_ratio(5e-324, 1e308) == pytest.approx(np.log(5e-324) - np.log(1e308))


def test_gamma_functions(rng):
    a = np.concatenate([10 ** rng.uniform(-12, 18, 300), rng.uniform(0, 14, 300)])
    gap, slope = kernels.digamma_gaps(a)
    assert ulps(gap, lambda a: mp.log(a) - mp.digamma(a), a) < 30
    assert ulps(slope, lambda a: a * mp.polygamma(1, a) - 1, a) < 100
    x = np.ceil(10 ** rng.uniform(-1, 6, len(a)))
    drop = kernels.digamma_drops(a, x)[0]
    assert ulps(drop, lambda a, x: mp.digamma(a + x) - mp.digamma(a) - mp.log1p(x / a), a, x) < 200
    assert ulps(kernels.poisson_peak(x), lambda x: x * mp.log(x) - x - mp.loggamma(x + 1), x) < 3
    with mp.workdps(60):
        peaks = [float(v * mp.log(v) - v - mp.loggamma(v)) for v in map(mp.mpf, a)]
    assert_allclose(kernels.gamma_peak(a), peaks, rtol=1e-15, atol=1e-14)


@pytest.mark.parametrize("dimension", [2, 3, 4, 9, 100, 2001])
def test_bessel_ratio(dimension):
    kappa = np.concatenate([np.geomspace(1e-9, 3e3, 25), np.linspace(4, 40, 19), [1e9, 1e15]])
    length, gap, slope = kernels.resultant(kappa, dimension)

    def ratio(k):
        return mp.besseli(dimension / 2, k) / mp.besseli(dimension / 2 - 1, k)

    assert ulps(length, ratio, kappa) < 10
    assert ulps(gap, lambda k: 1 - ratio(k), kappa) < 30
    assert ulps(slope, lambda k: k * (1 - ratio(k) ** 2) - (dimension - 1) * ratio(k), kappa) < 100


def test_newton_solves_converge_quickly_over_the_whole_range():
    wide = np.geomspace(1e-14, 1e14, 400)
    with np.errstate(all="ignore"):
        shape, steps = kernels.solve_gamma_shape(kernels.digamma_gaps(wide)[0], 200)
        assert_allclose(shape, wide, rtol=1e-14)
        for dimension in (2, 3, 500):
            kappa, more = kernels.solve_kappa(
                *kernels.resultant(wide, dimension)[:2], dimension, 200
            )
            assert_allclose(kappa, wide, rtol=1e-14)
            steps = np.maximum(steps, more)
        assert max(steps.max(), kernels.solve_log_series(wide, 200)[1].max()) <= 8


@pytest.mark.parametrize(
    "shape",
    [
        *[(1,), (5000,), (70, 16), (3, 1), (130, 65), (9, 5, 1100)],
        pytest.param((2, 700_000), marks=pytest.mark.sweep),
    ],
)
def test_logsumexp_agrees_with_scipy(shape, rng):
    a = 30 * rng.normal(size=shape)
    for axis in (None, *range(len(shape)), (0, -1)[: len(shape)]):
        for layout in (a, np.asfortranarray(a), a.astype(np.float32), a.astype(np.int16)):
            expected = special.logsumexp(layout.astype(float), axis=axis)
            assert_allclose(
                ef.logsumexp(layout, axis=axis), expected, rtol=1e-14, atol=1e-15, strict=True
            )
    assert ef.logsumexp(a, axis=0, keepdims=True).shape == (1, *shape[1:])


@pytest.mark.parametrize("padding", [0, 100])
def test_logsumexp_at_the_edges(padding):
    inf, nan = np.inf, np.nan
    rows = [
        [-inf, -inf],
        [inf, 1],
        [inf, inf],
        [inf, -inf],
        [nan, 1],
        [1, nan],
        [inf, nan],
        [0, -40],
        [1e308, 1e308],
        [-1e4, -1e4],
    ]
    expected = [-inf, inf, inf, inf, nan, nan, nan, np.exp(-40), 1e308, -1e4 + np.log(2)]
    rows = np.pad(rows, [(0, 0), (0, padding)], constant_values=-inf)
    assert_allclose(ef.logsumexp(rows, axis=1), expected, rtol=1e-15)
    assert ef.logsumexp([]) == -inf and ef.logsumexp(3) == 3
    assert ef.logsumexp(np.zeros((0, 3)), axis=1).shape == (0,)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, codes: kernels.gaps(0, x, x[:2], None, 1, ANYTHING),
        lambda x, codes: kernels.gaps(0, x, None, None, 2, ANYTHING),
        lambda x, codes: kernels.gaps(0, x, None, codes, 2, ANYTHING),
        lambda x, codes: kernels.gaps(0, x, None, -codes, 3, ANYTHING),
        lambda x, codes: kernels.extremes(x, None, codes[:2], 3, ANYTHING),
        lambda x, codes: kernels.extremes(x.astype("f2"), None, None, 1, ANYTHING),
        lambda x, codes: kernels.pool_gaps(0, x[None], codes, 3),
        lambda x, codes: kernels.scatter(x[:, None], None, np.array([0, 4])),
        lambda x, codes: kernels.group_order(codes.astype("i8"), 3),
        lambda x, codes: kernels.logsumexp_rows(x[:, None], np.empty(2)),
        lambda x, codes: kernels.solve_size(x, x, np.array([2, 1]), x[:1], x[:1], 5),
    ],
)
def test_kernels_check_what_they_index(call):
    with pytest.raises((ValueError, TypeError)):
        call(np.ones(3), np.arange(3, dtype=np.int32))
