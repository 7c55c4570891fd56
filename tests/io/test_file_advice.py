"""Errors about which files to read, and how. Following their advice gives the fit."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import expfam as ef

ROWS = pd.DataFrame({"x": [1.0, 2, 6], "y": [2.0, 1, 5], "note": ["a", "b", "c"]})


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir()
    Path("folder/README.md").write_text("About the data")
    for name in ("a.csv", "a.dat", "a.csv.zip", "folder/a.csv"):
        ROWS.to_csv(name, index=False)
    ROWS.to_csv("tabs.csv", sep="\t", index=False)
    ROWS.to_parquet("parquet.csv")
    ROWS.to_json("array.jsonl", orient="records")


def mean(path, **options):
    return ef.Normal().fit(ef.scan(path, "x", **options)).params["mean"]


def unpacked():
    shutil.unpack_archive("a.csv.zip", "unpacked")
    return mean("unpacked")


def one_object_a_line():
    objects = json.loads(Path("array.jsonl").read_text())
    Path("lines.jsonl").write_text("\n".join(map(json.dumps, objects)))
    return mean("lines.jsonl")


@pytest.mark.parametrize(
    ("path", "options", "advice", "followed"),
    [
        ("a.dat", {}, r"a\.dat is not named .* Pass format=", lambda: mean("a.dat", format="csv")),
        ("a.dat", {"format": "text"}, "one of .'csv'", lambda: mean("a.dat", format="csv")),
        ("a.csv.zip", {}, "Unpack it", unpacked),
        ("folder", {}, r"README\.md.*folder/\*\.csv", lambda: mean("folder/*.csv")),
        (["a.csv", "a.dat"], {}, "format=", lambda: mean(["a.csv", "a.dat"], format="csv")),
        ([], {}, "list of paths is empty", lambda: mean(["a.csv"])),
        ("parquet.csv", {}, "pass format=", lambda: mean("parquet.csv", format="parquet")),
        ("array.jsonl", {}, "one object a line", one_object_a_line),
        ("tabs.csv", {"delimiter": "tab"}, r'"\\t"', lambda: mean("tabs.csv", delimiter="\t")),
        ("a.csv", {"encoding": "western"}, "cp1252", lambda: mean("a.csv", encoding="cp1252")),
    ],
)
def test_advice_leads_to_the_fit(path, options, advice, followed):
    with pytest.raises(ValueError, match=advice):
        mean(path, **options)
    assert followed() == 3


@pytest.mark.parametrize("line", ['{"x": 2,}', "// a note", "{", "7"])
def test_a_line_that_is_no_json_object_is_named(line):
    Path("a.jsonl").write_text(f'{{"x": 1}}\n\n{line}\n{{"x": 5}}\n')
    with pytest.raises(ef.DataError, match=r"a\.jsonl, line 3: .*remove the line"):
        mean("a.jsonl")


def test_the_nan_that_python_writes_is_missing():
    keys, values = ["NaN", 'a "NaN" \\'], [1, float("nan"), 5]
    objects = [{"k": key, "x": value} for key in keys for value in values]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, objects)))
    fit = ef.Normal().fit(ef.scan("a.jsonl", "x"), by="k")
    assert fit.groups.tolist() == keys
    assert (fit.params["mean"].tolist(), fit.n_missing.tolist()) == ([3, 3], [1, 1])


def test_a_misspelt_term_is_shown_every_column():
    with pytest.raises(ef.DataError, match=r"no column 'xx', only \['y', 'x', 'note'\]"):
        ef.Regression(ef.Normal(), "y", "xx").fit(ef.scan("a.csv"))


def test_a_model_does_without_a_column_that_it_does_not_need():
    model = ef.Regression(ef.Normal(), "y", "x").fit(ROWS).model
    ROWS.drop(columns="y").to_csv("new.csv", index=False)
    assert list(model.predict(ef.scan("new.csv"))) == list(model.predict(ROWS))


def test_labels_from_pandas_say_that_they_need_it(monkeypatch):
    ef.save(ef.Categorical(states=[pd.Interval(0, 1)]), "model.json")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        ef.load("model.json")
