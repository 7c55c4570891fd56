"""The command line."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from workloads import assert_same, frame

import expfam as ef
from expfam.cli import main
from expfam.cli.messages import respelled

ROWS = frame(450).assign(region=lambda rows: "r" + (rows.index % 15).astype(str), most=3)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ROWS.to_parquet("claims.parquet")
    ROWS.to_csv("claims.csv", index=False)

    def call(line):
        try:
            code = main(line.split())
        except SystemExit as exit_:
            code = exit_.code
        return code, *capsys.readouterr()

    return call


def test_fit(run):
    expected = ef.Gamma().fit(ROWS["amount"], by=ROWS["region"])
    code, out, err = run("fit gamma claims.parquet --column amount --by region --save fit.json")
    assert (code, err) == (0, "") and all(f"\n{key} " in out for key in expected.groups)
    assert_same(ef.load("fit.json"), expected)
    groups = json.loads(run("fit Gamma claims.csv -c amount --by region --json")[1])["groups"]
    assert_allclose([each["params"]["shape"] for each in groups], expected.params["shape"])


def test_fixed_parameters_weights_vectors_and_mixtures(run):
    for line, fit in {
        "normal claims.csv -c x --fix mean=0 --weight weight": ef.Normal(mean=0).fit(
            ROWS["x"], sample_weight=ROWS["weight"]
        ),
        "multivariate-normal claims.csv -c x -c z": ef.MultivariateNormal().fit(ROWS[["x", "z"]]),
        "normal claims.csv -c x --components 2": ef.Mixture(ef.Normal(), 2).fit(ROWS["x"], rng=0),
        "categorical claims.csv -c label": ef.Categorical().fit(ROWS["label"]),
    }.items():
        assert_allclose(json.loads(run(f"fit {line} --json")[1])["loglik"], fit.loglik)
    groups = json.loads(run("fit normal claims.csv -c x --components 2 --by label --json")[1])
    fit = ef.Mixture(ef.Normal(), 2).fit(ROWS["x"], by=ROWS["label"], rng=0)
    assert_allclose([group["loglik"] for group in groups["groups"]], fit.loglik)


def test_compare(run):
    assert json.loads(run("compare claims.csv --column amount --json")[1])["best"] == "Gamma"
    lines = run("compare claims.parquet --column count")[1].splitlines()
    assert lines[1].startswith("NegativeBinomial") and "LogSeries failed" in "".join(lines)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit gamma claims.csv -c x", "above 0"),
        ("fit gama claims.csv", "not one of"),
        ("fit gamma absent.csv", "no file"),
        ("fit gamma claims.csv", "--column"),
        ("fit gamma claims.csv -c nope", "'nope'"),
        ("fit binomial claims.csv -c count", "trials"),
        ("fit gamma claims.csv -c label", "line 2"),
        ("compare claims.csv -c label", "line 2"),
        ("fit gamma claims.csv -c amount --save claims.csv", "overwrite"),
        ("", "required"),
        ("fit gamma claims.csv -c amount --fix rate=1", "rate"),
    ],
)
def test_errors_take_one_line(run, line, cause):
    code, out, err = run(line)
    assert code and not out and err.count("\n") == 1 and cause in err


@pytest.mark.parametrize(
    ("line", "advice", "followed"),
    [
        (
            "compare claims.csv -c a --families binomial",
            "`expfam fit` with --fix trials=",
            "fit binomial claims.csv -c weight --fix trials=3",
        ),
        (
            "compare claims.csv -f amount~x --link nope",
            "'log'",
            "compare claims.csv -f amount~x --link log --families gamma",
        ),
        (
            "fit binomial claims.csv -c weight --fix trials=most",
            '--formula "weight ~ 1"',
            "fit binomial claims.csv -f weight~1 --fix trials=most",
        ),
        (
            "fit gamma claims.csv -c amount --fix shape=1 --fix scale=1",
            "Leave one out",
            "fit gamma claims.csv -c amount --fix shape=1",
        ),
        (
            "fit gamma claims.csv -c amount --by a -q .5 --interval profile",
            "Leave out --interval",
            "fit gamma claims.csv -c amount --by a -q .5",
        ),
        (
            "fit gamma claims.csv -c amount --save new/fit.json",
            "no such folder",
            "fit gamma claims.csv -c amount --save fit.json",
        ),
        (
            "fit gamma claims.csv -c amount --components 0",
            "--components: expected a whole number from 1",
            "fit gamma claims.csv -c amount --components 1",
        ),
        ("fit gamma matrix.npy", "Pass --column", "fit gamma matrix.npy -c 1"),
        (
            "fit categorical levels.parquet",
            "--fix states=[...]",
            "fit categorical levels.parquet --fix states=[1,2,3]",
        ),
    ],
)
def test_advice_can_be_followed(run, line, advice, followed):
    np.save("matrix.npy", ROWS[["x", "amount"]])
    pd.DataFrame({"level": pd.Categorical([1, 3], [1, 2, 3])}).to_parquet("levels.parquet")
    code, _, err = run(line)
    assert code and advice in err
    assert run(followed)[::2] == (0, "")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass by= or start=.", "Pass --by or start=. (Only the Python library has start=.)"),
        (r"C:\by=1\a.csv, /by=1/a.csv, 'by=' and Gamma(shape=1)", None),
    ],
)
def test_keywords_become_flags(message, expected):
    assert respelled(message) == (expected or message)


def test_compare_by_groups(run):
    line = "compare claims.csv -c amount --by label --families normal,gamma --json"
    best = json.loads(run(line)[1])["fits"][0]
    expected = ef.Gamma().fit(ROWS["amount"], by=ROWS["label"])
    assert_allclose([group["loglik"] for group in best["groups"]], expected.loglik)


def test_a_missing_extra_names_its_install_command(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.csv", None)
    assert "pip install pyarrow" in run("fit gamma claims.csv -c amount")[2]


def test_help():
    assert "--column" in subprocess.check_output(
        [sys.executable, "-m", "expfam", "fit", "--help"], text=True
    )


def test_censored_columns_and_quantiles(tmp_path, capsys):
    rng = np.random.default_rng(0)
    life, limit = 5 * rng.weibull(2, 400), rng.uniform(2, 9, 400)
    hours, failed, line = np.minimum(life, limit), life <= limit, np.arange(400) % 2
    path = tmp_path / "parts.csv"
    table = np.column_stack([hours, failed, line, np.where(failed, hours, np.inf)])
    np.savetxt(path, table, "%.17g", ",", header="hours,failed,line,top", comments="")

    def printed(*arguments):
        assert main([*arguments, str(path), "--column", "hours", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    fit = ef.Weibull().fit(hours, event=failed, entry=0.01)
    for ends in (["--event", "failed"], ["--upper", "top"]):
        found = printed("fit", "weibull", *ends, "--entry", ".01", "-q", "0.1,0.5")["quantiles"][1]
        assert list(found.values()) == pytest.approx([0.5, *fit.interval(lambda m: m.ppf(0.5))])
    grouped = printed("fit", "gev", "--event", "failed", "--by", "line", "-q", "0.9", "-q", "0.5")
    alone = ef.GEV().fit(hours[1::2], event=failed[1::2]).interval(lambda m: m.ppf(0.9))
    assert list(grouped["quantiles"][2].values()) == pytest.approx([1, 0.9, *alone])
    ranking = printed("compare", "--event", "failed", "-q", "0.1", "--interval", "profile")
    assert ranking["best"] == "Weibull" and len(ranking["fits"]) > 12
    assert main(["fit", "weibull", str(path), "-c", "hours", "--event", "top"]) == 1
    assert "--event must be true, yes or 1" in capsys.readouterr().err


@pytest.mark.parametrize("file", ["claims.csv", "claims.parquet"])
def test_a_formula(run, file):
    model = ef.Regression(ef.Poisson(), "count ~ x + region", exposure="amount")
    command, fit = f"fit poisson {file} -f count~x+region --exposure amount", model.fit(ROWS)
    code, out, err = run(command)
    assert (code, err) == (0, "") and "coef[region[r9]]" in out
    for options, expected in {
        "": fit,
        "--robust": fit.with_stderr(ROWS, kind="robust"),
        "--cluster label": fit.with_stderr(ROWS, cluster="label"),
    }.items():
        record = json.loads(run(f"{command} {options} --json")[1])
        assert_allclose(record["params"]["coef"], expected.params["coef"])
        assert_allclose(record["stderr"]["coef"], expected.stderr["coef"])
    assert run(f"{command} --l2 3 --save fit.json")[0] == 0
    assert_allclose(ef.load("fit.json").params["coef"], model.fit(ROWS, l2=3).params["coef"])


def test_compare_regressions(run):
    ranking = json.loads(run("compare claims.csv -f amount~x --families gamma,normal --json")[1])
    logliks = [
        ef.Regression(each, "amount ~ x").fit(ROWS).loglik for each in (ef.Gamma(), ef.Normal())
    ]
    assert_allclose([each["loglik"] for each in ranking["fits"]], logliks)
    assert "NegativeBinomial" in run("compare claims.csv -f count~x")[1]
    assert "--link needs --formula" in run("fit gamma claims.csv -c amount --link log")[2]
