"""Factors, interactions and formulas, in every container and file."""

import pickle
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest
from catalogue import assert_same_fit
from numpy.testing import assert_allclose

import expfam as ef


def table(n=600):
    rng = np.random.default_rng(0)
    rows = {
        name: rng.choice([*labels], n) for name, labels in (("a", "pqr"), ("b", "uv"), ("c", "klm"))
    }
    rows |= {"x": rng.uniform(1, 2, n), "z": rng.normal(size=n), "k": rng.integers(8, 12, n)}
    return pd.DataFrame({**rows, "y": rng.poisson(4 * rows["x"])})


ROWS = table()


@pytest.mark.parametrize(
    "terms",
    [
        "a:b",
        "a + a:b",
        "a*b*c",
        "a:b:c",
        "0 + a + b",
        "a:x - 1",
        "a/x",
        "(a + b + x)**2",
        "a:b + b:c",
        "a*b - b",
        "x:z + a:x:z",
        "C(k)*b",
        "np.log(x):a + I(z**2 + x/2)",
        "1",
    ],
)
def test_terms_span_what_patsy_does(terms):
    fit = ef.Regression(ef.Normal(), f"y ~ {terms}").fit(ROWS)
    design = np.asarray(patsy.dmatrix(terms, ROWS))
    assert fit.n_params == design.shape[1] + 1
    assert_allclose(fit.model.predict(ROWS), design @ np.linalg.lstsq(design, ROWS.y)[0])


def test_names_that_python_could_not_hold():
    rows = ROWS.rename(columns={"x": "Solar.R", "z": "my col"})
    fit = ef.Regression(ef.Normal(), "log1p(y) ~ log(Solar.R) + I(`my col`^2) + `my col`").fit(rows)
    plain = {"y": np.log1p(ROWS.y), 0: np.log(ROWS.x), 1: ROWS.z**2, 2: ROWS.z}
    assert_allclose(
        fit.params["coef"], ef.Regression(ef.Normal(), "y", [0, 1, 2]).fit(plain).params["coef"]
    )
    with pytest.raises(ValueError, match="Cannot compare"):
        ef.compare([fit.model.unset(), ef.Regression(ef.Normal(), "y ~ Solar.R")], rows)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(__import__('os').system('false'))", "cannot hold"),
        ("y ~ {[x for x in z]}", "cannot hold"),
        ("y ~ I(x.mean())", "cannot call 'x.mean'"),
        ("y ~ poly(x, 2)", "cannot call 'poly'"),
        ("y ~ log(C(a))", "cannot call 'C'"),
        ("y ~ x**2", r"write I\(x\*\*2\)"),
        ("y ~ log(x)^2", "write I"),
        ("y ~ .", "dot"),
        ("y ~ (x", "Cannot read"),
        ("y ~ x +* z", "Cannot read"),
        ("y + x ~ z", "one target"),
        ("~ x", "needs a target"),
        ("y ~ y", "distinct"),
        ("y ~ I(2)", "names no column"),
        ("cbind(y, k) ~ x", "trials"),
        ("y ~ C(a, Treatment)", "levels="),
    ],
)
def test_formulas_that_are_refused(formula, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ef.Regression(ef.Normal(), formula)


def test_a_saved_formula_needs_no_parser(tmp_path, monkeypatch):
    model = ef.Regression(
        ef.NegativeBinomial(),
        "y ~ C(k) + a*log(x) + offset(z/9)",
        exposure="x",
        varying={"size": []},
    )
    fit = model.fit(ROWS.assign(y=ROWS.y**2))
    ef.save([model, fit], tmp_path / "fit.json")
    monkeypatch.setitem(sys.modules, "formulaic.parser", None)
    for blank, again in (ef.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps([model, fit]))):
        assert blank == model and again.model == fit.model and again.summary() == fit.summary()
        assert np.array_equal(again.model.predict(ROWS), fit.model.predict(ROWS))
    with pytest.raises(ImportError, match="pip install formulaic"):
        ef.Regression(ef.Normal(), "y ~ x")


def written(rows, path):
    writers = {".csv": rows.to_csv, ".parquet": rows.to_parquet, ".xlsx": rows.to_excel}
    if path.suffix == ".jsonl":
        rows.to_json(path, orient="records", lines=True, double_precision=15)
    else:
        writers[path.suffix](path, index=False)
    return path


FORMS = {
    "dict": lambda rows, _: {name: rows[name].tolist() for name in rows},
    "polars": lambda rows, _: pl.from_pandas(rows),
    "polars categorical": lambda rows, _: pl.from_pandas(rows).with_columns(
        pl.col("a").cast(pl.Categorical)
    ),
    "arrow": lambda rows, _: pa.table(rows),
    "dask": lambda rows, _: dd.from_pandas(rows.reset_index(drop=True), npartitions=3),
    "stream": lambda rows, _: ef.stream(lambda: (rows[j : j + 150] for j in range(0, 600, 150))),
    **{
        kind: lambda rows, folder, kind=kind: ef.scan(
            [written(rows[j : j + 300], folder / f"{j}.{kind}") for j in (0, 300)]
        )
        for kind in ("csv", "parquet", "xlsx", "jsonl")
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_levels_are_settled_over_all_the_data(form, tmp_path):
    rows = ROWS.sort_values("a", ascending=False)  # so the reference comes last
    model, data = ef.Regression(ef.Poisson(), "y ~ a*x + C(k)"), FORMS[form](rows, tmp_path)
    fit, expected = model.fit(data), model.fit(ROWS)
    assert fit.model.levels == {"a": ("p", "q", "r"), "C(k)": (8, 9, 10, 11)}
    assert_same_fit(fit, expected, 1e-9)
    assert_allclose(fit.model.predict(data), expected.model.predict(rows))
    assert_allclose(
        fit.with_stderr(data, cluster="c").cov,
        expected.with_stderr(ROWS, cluster="c").cov,
        rtol=1e-6,
    )


def test_a_category_of_integers_in_parquet(tmp_path):
    rows = ROWS.assign(k=pd.Categorical(ROWS.k))
    fit = ef.Regression(ef.Poisson(), "y", "k").fit(ef.scan(written(rows, tmp_path / "a.parquet")))
    assert fit.model.coef_labels == ("k[9]", "k[10]", "k[11]")


def test_a_level_that_was_not_seen_is_an_error():
    rows = ROWS.assign(x=ROWS.x.where(ROWS.a != "r"))
    model = ef.Regression(ef.Poisson(), "y ~ a + x").fit(rows).model
    assert (
        model.levels == {"a": ("p", "q")}
        and np.isnan(model.predict(rows)).sum() == (ROWS.a == "r").sum()
    )
    for call in (model.predict, model.logpdf, model.given, model.residuals, model.unset().fit):
        with pytest.raises(ef.DataError, match="'a' has the label 'r'"):
            call(ROWS)
    assert np.isnan(model.predict({"a": [None, "p"], "x": [1, 1]})).tolist() == [True, False]
    with pytest.raises(ef.NoMLEError, match=r"\['a\[s\]'\] are constant"):
        ef.Regression(ef.Poisson(), "y", "a", levels={"a": [*"pqrs"]}).fit(ROWS)
    with pytest.warns(ef.GroupWarning):
        fits = ef.Regression(ef.Poisson(), "y", "a").fit(
            ROWS[(ROWS.a != "r") | (ROWS.b == "u")], by="b"
        )
    assert fits.status.tolist() == ["converged", "no_mle"]


def test_the_reference_can_be_chosen():
    fit = ef.Regression(
        ef.Poisson(), "y ~ C(k) + a", levels={"k": [11, 8, 9, 10], "a": [*"rqp"]}
    ).fit(ROWS)
    assert fit.model.coef_labels == ("k[8]", "k[9]", "k[10]", "a[q]", "a[p]")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([*map(str, range(599)), "n.a."], "'n.a.'"),
        ([f"${j},000" for j in range(600)], r"'\$"),
        ([f"{j}.5" for j in range(600)], "looks like numbers"),
        (pd.date_range("2020", periods=600), "times"),
        (["same"] * 600, "constant"),
    ],
)
def test_columns_that_would_be_factors_by_accident(column, message):
    with pytest.raises(ValueError, match=message):
        ef.Regression(ef.Poisson(), "y", "x").fit(ROWS.assign(x=column))


def test_a_stray_cell_in_a_file_makes_no_factor(tmp_path):
    for row in (3, 590):
        rows = ROWS.astype({"x": object})
        rows.loc[row, "x"] = "oops"
        with pytest.raises(ef.DataError, match=f"line {row + 2}.*'oops'"):
            ef.Regression(ef.Poisson(), "y", "x").fit(ef.scan(written(rows, tmp_path / "a.csv")))


def test_bad_values_are_not_taken_for_gaps():
    for model, message in [
        (ef.Regression(ef.Poisson(), "y ~ log(z)"), r"column 'log\(z\)'"),
        (ef.Regression(ef.Poisson(), "y ~ x", exposure="z"), "above 0"),
        (ef.Regression(ef.Binomial(trials="k"), "y ~ x"), "no more successes"),
        (ef.Regression(ef.Binomial(trials="x"), "y ~ z"), "whole numbers"),
        (ef.Regression(ef.Bernoulli(), "b ~ z"), "Categorical"),
    ]:
        with pytest.raises(ef.DataError, match=message):
            model.fit(ROWS)


def test_a_column_can_be_an_option_too(tmp_path):
    model = ef.Regression(ef.Weibull(), "t ~ x + k")
    rows = ROWS.assign(t=ROWS.x + ROWS.y + 1)
    expected = model.fit(rows, entry=rows.x.to_numpy(), sample_weight=rows.k.to_numpy())
    for data in (rows, ef.scan(written(rows, tmp_path / "a.csv"))):
        assert_same_fit(model.fit(data, entry="x", sample_weight="k"), expected, 1e-9)


def test_many_levels(rng):
    n, size = 300_000, 20_000
    rows = pd.DataFrame({"g": pd.Categorical(rng.integers(0, size, n)), "x": rng.normal(size=n)})
    rows["y"] = rng.normal(rng.normal(size=size)[rows.g.cat.codes] + 2 * rows.x)
    one, two = (ef.Regression(ef.Normal(), "y", ["x", "g"]).fit(rows, workers=w) for w in (1, 2))
    assert one.model == two.model
    x, y = (rows[c] - rows.groupby("g", observed=True)[c].transform("mean") for c in "xy")
    slope = x @ y / (x @ x)
    error = np.sqrt(((y - slope * x) ** 2).sum() / (n - one.n_params + 1) / (x @ x))
    assert_allclose([one.params["coef"][0], one.stderr["coef"][0]], [slope, error], rtol=1e-7)
    with pytest.raises(ef.TooLargeError, match="most levels"):
        ef.Regression(ef.Normal(), "y", ["g", "h"]).fit(rows.assign(h=rows.g[::-1].array))


def test_factors_in_mixtures_and_networks(rng):
    rows = ROWS.assign(y=rng.normal((ROWS.a == "q") * 3 + 9 * (rng.random(600) < 0.4) * ROWS.x))
    fit = ef.Mixture(ef.Regression(ef.Normal(), "y ~ a + x"), 2).fit(rows, rng=0)
    assert_allclose(sorted(fit.params[f"{j}.coef"][-1] for j in (0, 1)), [0, 9], atol=0.8)
    assert fit.stderr["0.coef"].shape == (3,)
    node = ef.Regression(ef.Normal(), "y ~ a * z", levels={"a": [*"pqr"]})
    network = ef.BayesNet([("a", "y"), ("z", "y")], {"y": node, "z": ef.Normal()}).fit(rows)
    assert_allclose(network.params["y.coef"], node.fit(rows).params["coef"])
    assert len(network.model.sample(5, rng=0)["y"]) == 5
