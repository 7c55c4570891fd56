"""Files as people really have them. Where an error gives advice, following it gives the answer."""

import ast
import datetime
import gc
import io
import json
import os
import re
import sys
import threading
from decimal import Decimal

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from workloads import WORKLOADS, assert_same, frame

import expfam as ef
from expfam.cli import main
from expfam.io import text_blocks

ROWS = frame(300)
QUICK = ("weighted", "grouped", "gaps", "columns", "hmm")  # the workloads that read in unlike ways
BOTH = ef.MultivariateNormal(cov=np.eye(2))


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="data.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return to_file


def mean(path, columns="x", model=None, **options):
    return np.array((model or ef.Normal()).fit(ef.scan(path, columns, **options)).params["mean"])


def advice(option, call):
    """The value that an error suggests for an option: the last, after any for the other case."""
    with pytest.raises(ef.DataError, match=f"{option}=") as caught:
        call()
    values = re.findall(rf'{option}=("[^"]*"|\w+)', str(caught.value))
    return {option: ast.literal_eval(values[-1])}


# One parser


@pytest.mark.parametrize(
    ("first", "second", "column"),
    [
        ("s,weight (kg)\r\na,1\r\nb,3\r\n", 's,"weight\n(kg)"\r\na,50\r\nb,70\r\n', "weight (kg)"),
        ("x,note\r\n1,a\r\n3,b\r\n", "# run 2\nx,note\r\n50,a\r\n70,b\r\n", "x"),
        ("x,note\n1,a\n3,b\n", 'The "big"\r\n\r\n\rnote;x\ra;50\r\nb;70', "x"),
    ],
)
def test_no_file_vanishes(write, first, second, column):
    write(first, "1.csv"), write("", "2.csv")
    fit = ef.Normal().fit(ef.scan(write(second, "3.csv").parent, column))
    assert (fit.n, fit.params["mean"]) == (4, 31)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=pytest.mark.sweep if seed >= 4 else ()) for seed in range(12)]
)
def test_rows_and_lines_across_blocks(write, seed, monkeypatch):
    """Whatever pandas writes comes back, wherever the blocks are cut."""
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(text_blocks, "BLOCK", int(rng.integers(40, 400)))
    monkeypatch.setattr(text_blocks, "TAIL", 2)
    pieces = ["a", "b c", 'say "d"', "e,f", "g;h", "two\nlines", "é", "#i"]
    rows = pd.DataFrame({"k": rng.choice(pieces, 200), "x": rng.normal(size=200), "n": 7})
    style = {"sep": rng.choice(list(",;\t|")), "lineterminator": rng.choice(["\n", "\r\n"])}
    text = rows.to_csv(index=False, quoting=int(rng.integers(3)), **style)
    data = ef.scan(write(text), "x")
    assert_same(ef.Normal().fit(data, by="k"), ef.Normal().fit(rows.x, by=rows.k))
    fault = repr(float(rows.x[150]))
    line = text[: text.index(fault)].count("\n") + 1 - rows.k[150].count("\n")
    with pytest.raises(ef.DataError, match=f"line {line}: cannot read 'oops'"):
        mean(write(text.replace(fault, "oops")))
    assert mean(write(text + "a\nfootnote\n\n"), footer=2) == pytest.approx(rows.x.mean())


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("x,n\r\r\n10,a\r\r\n30,b\r\r\n", "x", 20),
        ("x\r\r\n10\r\r\n30\r\r\n", "x", 20),
        ('title\tx\nAlpha\t1\n"Weird" Al\t2\n5" nail\t6\n', "x", 3),
        ("film,x\nAlien,1\nHeat,2\nTotal Recall,6\n", "x", 3),
        ("# year  co2\n 1958   315.70\n  959    15.45\n 1960   317.51\n", "co2", 216.22),
        ("# a, b\n#\n# c d e\n 1958   315.70\n  959\t15.45\n 1960   317.51 \n", 1, 216.22),
        ('"g" "x"\n"1" "a b" 1.5\n"2" "b" 2.5\n"3" "a" 6.5\n', "x", 3.5),
        ('"x"\n"1" 1.5\n"2" 2.5\n', "x", 2),
        ("x,y\n1,2,\n3,4,\n", "x", 2),
        ("item,x\n# 2 pencil,1\npen,2\nink,6\n", "x", 3),
        ('"county" "x"\n"1" "Bay, FL" 1\n"2" "Lee, AL" 3\n', "x", 2),
        ('"g" "x"\n"1" "x" 1\n"2" "y" 3\n', "x", 2),
        ("x,y\n1,2\n   \n3,4\n", "x", 2),
        ("p\tx\n2,5\t1,200\n3,5\t0,800\n", "x", 1),
    ],
)
def test_default_settings(write, text, column, expected):
    fit = ef.Normal().fit(ef.scan(write(text, "data.txt"), column))
    assert fit.params["mean"] == pytest.approx(expected) and not fit.n_missing


@pytest.mark.parametrize(
    "text",
    [
        '"x"\t"y"\n"1"\t1.5\t2\n"2"\t2.5\t5\n',
        "x y\n1 1.5 2\n2 2.5 5\n",
        "# a b\n1.50 2.00\n2.50 5.00\n",
        "# a,b\n1.5,2\n2.5,5\n",
        "# made today\n# x,y\n1.5,2\n2.5,5\n",
        "1.5e+00 2.0e+00\n2.5e+00 5.0e+00\n",
        ",1990,2000\n0,1.5,2\n1,2.5,5\n",
        ",1990,2000\n0,1,2\n1,3,5\n",
    ],
)
def test_headers_of_r_numpy_and_pandas(write, text):
    assert mean(write(text), None, BOTH).tolist() == [2, 3.5]


@pytest.mark.parametrize(
    "text",
    [
        "city\nNew York\nSan Jose\n",
        "ship\nApollo 11\nApollo 13\n",
        "age group\nover 65\nunder 18\n",
    ],
)
def test_spaces_in_labels_divide_nothing(write, text):
    assert ef.Categorical().fit(ef.scan(write(text))).model.states == tuple(text.split("\n")[1:3])


def test_guards_hold_in_blocks_that_are_read_in_part(write, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK", 60)
    monkeypatch.setattr(text_blocks, "TAIL", 2)
    header, body = "a,b,x,c,d\n", "u,v,1,w,z\nu,v,3,w,z\n" * 20
    fit = ef.Normal().fit(ef.scan(write(f"{header}{body},,,,\n{body},v,,,\n{body}"), "x"))
    assert (fit.n, fit.n_missing) == (120, 1)
    for fault, match in [(header, "header comes again"), ("u,v,1,w\n", "expected 5 fields")]:
        with pytest.raises(ef.DataError, match=f"line 42: .*{match}"):
            mean(write(header + body + fault + body))


def test_cells_that_hold_another_delimiter(write):
    assert mean(write("1,a|b\n2,c|d\n3,a|b\n"), 0, header=False) == 2
    spaced = ef.scan(write('g x\n"a b"  1\n"a  b" 2\n'), "g", delimiter=" ")
    assert ef.Categorical().fit(spaced).model.states == ("a  b", "a b")


# Advice


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("preis\tx\n2,50\t1.200\n3,75\t950\n1,20\t12.500\n4,10\t800\n", "thousands", 3862.5),
        ('g,x\na,"1,200"\nb,950\na,"12,500"\nb,800\n', "thousands", 3862.5),
        ("g;x\na;1.200,5\nb;1.000.000,5\n", "thousands", 500600.5),
        ("x\n12\u00a0500\n1 200\n", "thousands", 6850),
        ("g;x\na;1'200.5\nb;799.5\n", "thousands", 1000),
        ("g,x\na,1.5\nb,2.5\na,3.5\nb,6.5\nAll,14\n", "footer", 3.5),
        ("g,x\na,1\nb,2\nTotal (2020),3\n\nSource: us,\n,\n", "footer", 1.5),
        ("g,x\na,1\nb,2\n\n2 rows\n", "footer", 1.5),
        ("x\n1\n2\nSum: 3\n", "footer", 1.5),
        ("n,x\nO\u2019Brien,1.5\n€ shop,5.5\n".encode("cp1252"), "encoding", 3.5),
        ("x\ty\ngene1\t1\t2\ngene2\t3\t4\n", "header", None),
    ],
)
def test_advice_leads_to_the_answer(write, text, option, expected):
    path = write(text)
    given = advice(option, lambda: mean(path))
    if expected is None:
        assert given == {"header": False} and mean(path, header=True) == 2
        assert mean(path, 1, **given, **advice("skip", lambda: mean(path))) == 2
    else:
        assert mean(path, **given) == expected


def test_a_key_that_stands_for_no_value(write):
    path = write("region,x\nEU,2\nNA,1\nNA,3\nEU,5\nEU,NA\n")
    with pytest.raises(ef.DataError, match="line 3: the key 'NA'"):
        ef.Normal().fit(ef.scan(path, "x"), by="region")
    given = advice("missing", lambda: ef.Normal().fit(ef.scan(path, "x"), by="region"))
    fit = ef.Normal().fit(ef.scan(path, "x", **given), by="region")
    assert fit.groups.tolist() == ["EU", "NA"] and fit.params["mean"].tolist() == [3.5, 2]


@pytest.mark.parametrize(
    ("text", "options", "match"),
    [
        ("g,x\na,$1.50\nb,$2.50\n", {}, r"line 2: .*without '\$'"),
        ("g,x\na,15%\n", {}, "without '%'"),
        ("a,x\nyes,1\nno,2\na,x\nyes,3\n", {}, "line 4: the header comes again"),
        ('a,x\nyes,1\n\ufeff"a","x"\nyes,3\n', {}, "line 3: the header comes again"),
        ("1990,2000,2010\n5,7,9\n6,3,8\n", {}, "header="),
        ("2020,2000,1990\n1.5,2.5,3.5\n4.5,5.5,6.5\n", {}, "header="),
        ("400,450,1990\n1.5,0,3.5\n4.5,5.5,6.5\n", {}, "header="),
        ("day,x\n1,20,5\n2,21,3\n3,19,8\n", {}, "one cell more"),
        ("g;x\n01.2020;1.500\n02.2020;900\n", {}, "thousands="),
        ("g,x\na,1\nb,2\nTotal,3\nSource: me\n", {"footer": 1}, "line 4: .*footer=2"),
        ("g,x\nTotal,3\na,1\nb,2\n", {}, "line 2: .*footer=0.$"),
        ("g,x\na,1\nc\nd,4\n", {}, "line 3: .*comment=.$"),
        ('g,x\na,"1,20"\n', {"thousands": ","}, "line 2"),
        ("g,x\na,1\n", {"footer": 1}, "leaves none"),
        ('x,g\n1,a\n2,"b', {}, "line 3: a quote is not closed"),
        ("# note\nx,g\n# a, b, c\n1,a\nno,b\n", {"comment": "#"}, "line 5"),
        ("x\n1\n".encode("utf-16-le"), {}, "encoding="),
    ],
)
def test_faults_name_their_place(write, text, options, match):
    with pytest.raises(ef.DataError, match=match):
        mean(write(text), None if "1990" in str(text) else "x", **options)


# Options


def test_comments(write):
    text = 'g,x\n# a, "b\n5" C#,1\n  #old,70\n6" item # 2,2\n#N/A,6\n'
    assert mean(write(text), comment="#") == mean(write("x y\n2 1.5 # a\n4 2.5"), comment="#") == 3
    fit = ef.Normal().fit(ef.scan(write("// a\nx\n1\n// b\n2\n"), comment="//"))
    assert (fit.n, fit.n_missing) == (2, 0)


def test_a_header_from_r_with_a_name_that_reads_as_a_number(write):
    assert mean(write('"x" "inf"\n"1" 2 8.1\n"2" 4 1.2\n'), "x") == 3


def test_a_total_that_is_data(write):
    assert mean(write("g,x\na,1\nb,2\nAll,6\n"), footer=0) == 3


@pytest.mark.parametrize("encoding", ["cp1251", "koi8_r", "utf-16-be", "UTF8", "utf_32", "gb18030"])
def test_any_codec(write, encoding):
    assert mean(write("цена\n1\n2\n".encode(encoding)), "цена", encoding=encoding) == 1.5


@pytest.mark.parametrize("suffix", ["gz", "bz2", "zst", "lz4"])
def test_compression(tmp_path, suffix):
    with pa.output_stream(path := str(tmp_path / f"data.csv.{suffix}")) as file:
        file.write(b"x\n1\n2\n6\n")
    assert mean(path) == 3


def test_standard_input(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x;g\n1.000;a\n3.000;b\nend\n")))
    assert (
        main(["fit", "normal", "-", "-c", "x", "--thousands", ".", "--footer", "1", "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["params"]["mean"] == 2000


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=["x\n1\n3\n"])
    writer.start()
    data = ef.scan(pipe)
    writer.join()
    assert ef.Normal().fit(data).n == ef.Gamma().fit(data).n == 2
    copy = data.paths[0]
    del data
    gc.collect()
    assert not copy.exists()


def test_advice_on_the_command_line(write, capsys):
    path = str(write('g,x\na,"1,200"\nb,800\nAll,"2,000"\n'))
    command = ["fit", "normal", path, "-c", "x", "--json"]
    for option in ("--footer", "--thousands"):
        assert main(command) == 1
        command += [option, re.findall(rf'{option} "?([^" .]+)', capsys.readouterr().err)[-1]]
    assert main(command) == 0 and json.loads(capsys.readouterr().out)["params"]["mean"] == 1000


WRITERS = {
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "parquet": lambda rows, path: rows.to_parquet(path),
    "feather": lambda rows, path: rows.to_feather(path),
    "jsonl": lambda rows, path: rows.to_json(
        path, orient="records", lines=True, double_precision=15
    ),
    "xlsx": lambda rows, path: rows.to_excel(path, index=False),
    "npy": lambda rows, path: np.save(
        path, rows.to_records(index=False, column_dtypes={"k": "U2"})
    ),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_an_option_works_or_is_refused(tmp_path, suffix):
    rows = pd.DataFrame({"x": [1, 2, -999.0, 6], "k": ["a", "-", "a", "b"]})
    WRITERS[suffix](rows, path := tmp_path / f"data.{suffix}")
    assert mean(path, missing=["-999"]) == mean(path, missing=-999) == 3
    assert ef.Categorical().fit(ef.scan(path, "k", missing="-")).model.states == ("a", "b")
    if suffix in ("csv", "xlsx"):
        assert (
            mean(path, footer=2) == 1.5
            and mean(path, 0, header=False, skip=4, model=ef.Normal(sd=1)) == 6
        )
    else:
        with pytest.raises(ValueError, match=f"footer= does not apply to {suffix}"):
            ef.scan(path, footer=2)


@pytest.mark.parametrize("suffix", ["feather", "jsonl", "xlsx"])
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in QUICK else pytest.mark.sweep) for name in WORKLOADS],
)
def test_every_model(tmp_path_factory, suffix, name):
    model, columns, options = WORKLOADS[name]
    if not (path := tmp_path_factory.getbasetemp() / f"rows.{suffix}").exists():
        WRITERS[suffix](ROWS, path)
    options = options | ({"solver": ef.EM(restarts=1)} if "rng" in options else {})
    fit = model.fit(ef.scan(path, columns), **options)
    assert_same(fit, model.fit(ROWS[columns or ROWS.columns], **options))


# Labels and rows


def test_a_declared_state_is_never_missing(write):
    path = write("k,j\nNA,NA\nEU,u\nNA,v\n")
    regions = ef.Categorical(states=["EU", "NA"])
    assert regions.fit(ef.scan(path, "k")).params["probs"].tolist() == [1 / 3, 2 / 3]
    for model in (
        ef.Independent({"k": regions, "j": ef.Categorical()}),
        ef.Mixture(ef.Independent([regions, ef.Categorical()]), 1),
        ef.BayesNet([("k", "j")], states={"k": regions.states}),
    ):
        fit = model.fit(ef.scan(path))
        assert (fit.n, fit.n_missing) == (3, 1)
    assert regions.fit(ef.scan(path, "k", missing="NA")).n == 1


def test_an_empty_row_keeps_its_place(write):
    path = write("g,x\na,1\n,\na,3\n\nb,5\nb,9\n")
    rows, fit = pd.read_csv(path), ef.Normal().fit(ef.scan(path, "x"), by="g")
    assert_array_equal(fit["a"].model.logpdf(ef.scan(path, "x")), fit["a"].model.logpdf(rows.x))
    assert fit.model.logpdf(ef.scan(path, "x"), by="g").tolist()[1] == 0
    network = ef.BayesNet([("g", "x")]).fit(ef.scan(path)).model
    assert_array_equal(network.logpdf(ef.scan(path)), network.logpdf(rows))


def test_accents_and_letter_case(write):
    fit = ef.Categorical().fit(ef.scan(write("k\ncafé\ncafe\u0301\nAa\nAA\n")))
    assert fit.model.states == ("AA", "Aa", "café") and "'AA' and 'Aa'" in repr(fit)
    grouped = ef.Poisson().fit(ef.scan(write("k,x\nNorth,1\nnorth,2\n"), "x"), by="k")
    assert "'North' and 'north'" in repr(grouped)
    assert "letter case" not in repr(ef.Categorical().fit(["a", "b"]))


# Folders


def test_keys_in_the_names_of_folders(write, tmp_path):
    for folder, body in {"id=007/n=10": "1\n3", "id=7/n=9": "5\n7"}.items():
        write(f"x\n{body}\n", f"{folder}/p.csv")
    fit = ef.Normal().fit(ef.scan(tmp_path, "x"), by=["id", "n"])
    assert fit.groups.tolist() == [("007", 10), ("7", 9)] and fit.params["mean"].tolist() == [2, 6]
    assert ef.Categorical().fit(ef.scan(tmp_path, "id")).n == 4


@pytest.mark.skipif(os.name != "posix", reason="Windows lets few users make links")
def test_links_and_versions(write, tmp_path):
    write("x\n1\n", "table/a/1.csv"), write("x\n5\n", "elsewhere/2.csv")
    (tmp_path / "table/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "table/latest").symlink_to(tmp_path / "table/a")
    assert mean(tmp_path / "table") == 3
    write("{}", "table/_delta_log/0.json")
    for path in (tmp_path / "table", tmp_path / "table/*/*.csv"):
        with pytest.raises(ef.DataError, match="Delta Lake"):
            ef.scan(path)


# Typed formats

MONTHS = pd.period_range("2020-01", periods=2, freq="M").repeat(2)
KEYS = {
    "period": MONTHS,
    "zoned": MONTHS.to_timestamp().tz_localize("Europe/Oslo"),
    "time": MONTHS.to_timestamp(),
    "date": [datetime.date(2020, 1, day) for day in (1, 1, 2, 2)],
    "interval": pd.IntervalIndex.from_breaks([0, 1, 2]).repeat(2),
    "decimal": [Decimal(10**17 + 1)] * 2 + [Decimal(10**17 + 2)] * 2,
    "truth": [True, True, False, False],
    "nullable": pd.array([2**60, 2**60, 2**60 + 1, 2**60 + 1], "Int64"),
    "digits": ["10", "10", "9", "9"],
    "declared": pd.Categorical(["lo", "lo", "hi", "hi"], ["lo", "mid", "hi"]),
    "all seen": pd.Categorical([1, 1, 5, 5]),
}


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_the_fit_of_the_frame_that_was_written(tmp_path, suffix, keys):
    rows = pd.DataFrame({"x": [1.0, 2, 3, 6], "k": keys})
    WRITERS[suffix](rows, path := tmp_path / f"data.{suffix}")
    assert_same(ef.Normal().fit(ef.scan(path, "x"), by="k"), ef.Normal().fit(rows, by="k"))
    assert_same(ef.Categorical().fit(ef.scan(path, "k")), ef.Categorical().fit(rows.k))


@pytest.mark.parametrize("name", ["digits", "truth", "date", "time"])
def test_the_type_of_a_key_in_a_folders_name(tmp_path, name):
    rows = pd.DataFrame({"x": [1.0, 2, 3, 6], "k": KEYS[name]})
    rows.to_parquet(tmp_path, partition_cols=["k"])
    ours, theirs = ef.Normal().fit(ef.scan(tmp_path, "x"), by="k"), ef.Normal().fit(rows, by="k")
    assert ours.model == theirs.model


def test_states_that_a_file_declares_or_has_lost(tmp_path):
    rows = pl.DataFrame({"c": pl.Series(["lo", "hi"], dtype=pl.Enum(["lo", "mi;é", "hi"]))})
    rows.write_parquet(path := tmp_path / "a.parquet"), rows.write_ipc(tmp_path / "a.arrow")
    for each in (path, tmp_path / "a.arrow"):
        assert_same(ef.Categorical().fit(ef.scan(each)), ef.Categorical().fit(rows))
    rows = pd.DataFrame({"c": pd.Categorical([1, 5, 1], range(1, 6))})
    rows.to_parquet(path)
    with pytest.raises(ef.DataError, match=r"had 5 categories.*states="):
        ef.Categorical().fit(ef.scan(path))
    assert_same(ef.Categorical(states=range(1, 6)).fit(ef.scan(path)), ef.Categorical().fit(rows))
    assert ef.Poisson().fit(ef.scan(path)).n == 3


def test_delta_encoded_text_and_lists(tmp_path):
    query = "SELECT 'id' || range AS g, ['a'] AS tags, range AS x FROM range(100)"
    duckdb.sql(f"COPY ({query}) TO '{tmp_path / 'a.parquet'}' (PARQUET_VERSION v2)")
    assert ef.Categorical().fit(ef.scan(tmp_path, "g")).n == 100
    with pytest.raises(ef.DataError, match=r"a.parquet: column 'tags' holds list"):
        ef.Normal().fit(ef.scan(tmp_path, "x"), by="tags")


def test_json_lines_whose_types_and_fields_change(write, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK", 100)
    monkeypatch.setattr(text_blocks, "TAIL", 1)
    day = '"k":"2020-01-01"'
    lines = (
        [f'{{"x":1,{day}}}'] * 20 + [f"{{{day}}}"] * 20 + [f'{{"x":2.5,{day}}}', '{"x":4,"k":"?"}']
    )
    fit = ef.Normal(sd=1).fit(ef.scan(write("\n".join(lines), "a.jsonl"), "x"), by="k")
    assert fit.groups.tolist() == ["2020-01-01", "?"] and fit.n_missing.tolist() == [20, 0]
    assert_allclose(fit.params["mean"], [22.5 / 21, 4])


def test_workbooks(tmp_path, write):
    book = openpyxl.Workbook()
    for row in [["Sales"], [], ["id", "x"], ["007", 1.5], ['7 "b"', 4.5], ["Total", 6]]:
        book.active.append(row)
    book.create_sheet("empty")
    book.save(path := tmp_path / "a.xlsx")
    with pytest.raises(ef.DataError, match=r"a.xlsx, line 6: 'Total'"):
        mean(path)
    assert ef.Categorical().fit(ef.scan(path, "id", footer=1)).model.states == ("007", '7 "b"')
    book["empty"].append(["notes"])
    book.save(path)
    with pytest.raises(ef.DataError, match="sheet="):
        mean(path)
    assert mean(path, sheet="Sheet", footer=1) == mean(path, sheet=0, footer=1) == 3
    with pytest.raises(ef.DataError, match="Cannot read"):
        mean(write("x\n1\n", "b.xlsx"))


def test_a_bayes_file_in_another_order(write):
    path = write("BAYES\n2\n2 2\n2\n1 0\n2 0 1\n\n2\n0.2 0.8\n4\n0.9 0.3 0.1 0.7", "a.uai")
    with pytest.raises(ef.DataError, match="order"):
        ef.read_uai(path)


@pytest.mark.parametrize(
    ("name", "column", "options", "expected"),
    [
        ("wrapped", "weight (kg)", {}, 31),
        ("comment", "x", {}, 31),
        ("german.tsv", "menge", {"thousands": "."}, 3862.5),
        ("decades.csv", "2010", {}, 32 / 6),
        ("r_table.tsv", "y", {"header": True}, 20.3 / 6),
        ("savetxt.txt", "b", {"header": True}, 3.25),
        ("aligned.txt", 1, {"comment": "#"}, 216.22),
        ("spark", "x", {}, 2),
        ("sentinel.parquet", "x", {"missing": ["-999"]}, 3),
        *((f"d.{suffix}", "x", {}, 3) for suffix in ("feather", "jsonl", "xlsx")),
    ],
)
def test_the_shared_files(shared, name, column, options, expected):
    assert mean(shared / "files" / name, column, **options) == pytest.approx(expected)


def test_the_mauna_loa_record(shared):
    """Its header is one short of its rows, which have no names."""
    path = shared / "classic" / "co2-mm-mlo.csv"
    given = advice("skip", lambda: mean(path, "Average"))
    expected = pd.read_csv(path, header=None, skiprows=1)[2].mean()
    assert mean(path, 2, header=False, **given) == pytest.approx(expected)
