"""The scripts in examples/ run with no arguments, draw their pictures, and reach known answers."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")

    def run(name):
        found = runpy.run_path(str(EXAMPLES / f"{name}.py"))
        pyplot.close("all")
        assert (tmp_path / f"{name}.png").stat().st_size > 10_000
        return found

    return run


@pytest.mark.sweep  # 1e8 values
def test_demo():
    fit = runpy.run_path(str(EXAMPLES / "demo.py"))["fit"]
    assert fit.n == 1e8 and abs(fit.params["shape"] - 2.5) < 5 * fit.stderr["shape"]


def test_co2(run):
    found = run("co2")
    t, ppm = found["months"]["t"], found["months"]["CO2"]
    design = np.column_stack([t, np.cos(2 * np.pi * t), np.sin(2 * np.pi * t), np.ones(len(t))])
    assert_allclose(found["linear"].params["coef"], np.linalg.lstsq(design, ppm)[0][:3], rtol=1e-9)
    assert found["positive"].aic < found["linear"].aic


def test_denoise(run):
    found = run("denoise")
    assert (found["restored"] != found["clean"]).mean() < 0.02


def test_geyser(run):
    assert run("geyser")["ranking"].best.loglik == pytest.approx(-1130.264, abs=6e-4)


def test_mines(run):
    found = run("mines")
    counts = found["counts"]

    def loglik_of_a_change(year):
        return sum(
            stats.poisson.logpmf(part, part.mean()).sum() for part in np.split(counts, [year])
        )

    change = max(range(10, 100), key=loglik_of_a_change)
    assert (found["is_safer"] == (np.arange(112) >= change)).all()


def test_titanic(run):
    model = run("titanic")["model"]
    assert set(model.parents("Survived")) == {"Class", "Sex", "Age"}
    women = model.infer({"Class": "1st", "Sex": "Female", "Age": "Adult"})
    assert_allclose(women.marginals["Survived"], [4 / 144, 140 / 144])


@pytest.mark.sweep  # a fit for each penalty
def test_personality(run):
    model = run("personality")["fit"].model
    strongest = np.argsort(-np.abs(model.coupling))[:10]
    assert all(first[:-1] == second[:-1] for first, second in np.array(model.edges)[strongest])


@pytest.mark.sweep  # 999 refits
def test_claims(run):
    found = run("claims")
    by_name = {fit.model.model_name: fit for fit in found["ranking"].fits}
    assert by_name["LogNormal"].loglik == pytest.approx(-3342.62039, abs=6e-6)
    assert found["fit"].model.sf(found["risk"].estimate) * 1000 == pytest.approx(
        found["fit"].model.sf(1)
    )


def test_lifetimes(run):
    found = run("lifetimes")
    assert found["fit"].loglik == pytest.approx(-135.15272, abs=6e-6) and found["wear"].pvalue > 0.5


@pytest.mark.sweep  # 1998 refits
def test_floods(run):
    assert_allclose(run("floods")["century"], [4.68840, 4.49044, 5.26070], atol=6e-6)
