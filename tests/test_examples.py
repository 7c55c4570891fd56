"""The scripts in examples/ run, and reach the known answers."""

import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture
def run(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name))

    return run


def test_demo(run):
    fit = run("demo.py")["fit"]
    assert fit.n == 1e8 and abs(fit.params["shape"] - 2.5) < 5 * fit.stderr["shape"]


def test_co2(run, shared):
    found = run("co2.py", shared / "classic" / "co2-mm-mlo.csv")
    linear, positive = found["linear"], found["positive"]
    assert_allclose(linear.params["coef"], [1.66783091, -1.02729355, 2.74314949], atol=6e-9)
    assert linear.params["sd"] == pytest.approx(4.7972665, abs=6e-8)
    assert positive.params["intercept"] == pytest.approx(5.92041156, abs=6e-9)
    assert positive.params["coef"][0] == pytest.approx(0.00458669852, abs=6e-12)
    assert positive.aic < linear.aic


def test_denoise(run):
    found = run("denoise.py")
    assert (found["restored"] != found["clean"]).mean() < 0.02


def test_geyser(run, shared):
    best = run("geyser.py", shared / "classic" / "faithful.csv")["ranking"].best
    assert best.loglik == pytest.approx(-1130.264, abs=6e-4)


def test_earthquakes(run, shared):
    found = run("earthquakes.py", shared / "classic" / "earthquakes.txt")
    assert found["fit"].loglik == pytest.approx(-328.52748, abs=6e-6) and 1943 in found["active"]


def test_justices(run, shared):
    found = run("justices.py", shared / "ising" / "SCOTUS_n9_N895_Data.dat")
    assert found["model"].coupling[0] == pytest.approx(-0.37644995, abs=1e-8)
