"""Files give the fit of the same rows in memory, or an error that names the cause."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from workloads import assert_same, every_workload, frame

import expfam as ef
from expfam.io import arrow_files

ROWS = frame()
BODY = "north,1.5,3\nsouth,2.25,4\nnorth,4.125,5\nsouth,7.5,6\n"
CLEAN = f"region,amount,n\n{BODY}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("it's [a] folder")
    for i in range(12):
        part = ROWS[125 * i : 125 * (i + 1)]
        part.to_parquet(folder / f"part.{i}.parquet")
        part.to_csv(folder / f"part.{i}.csv.gz", index=False)
    return folder


@pytest.fixture
def scan(tmp_path):
    def write(text, *columns, name="data.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return ef.scan(tmp_path / name, list(columns) or None, **options)

    return write


@pytest.mark.parametrize(
    "pattern", [pytest.param("*.parquet", marks=pytest.mark.sweep), "*.csv.gz"]
)
@every_workload
def test_every_model(folder, pattern, model, columns, options, monkeypatch):
    monkeypatch.chdir(folder)
    fit = model.fit(ef.scan(pattern, columns), **options)
    assert_same(fit, model.fit(ROWS[columns or ROWS.columns], **options))


@pytest.fixture
def row_groups(tmp_path, monkeypatch):
    """Files that count as large, so that their row groups are read side by side."""
    monkeypatch.setattr(arrow_files, "CHUNK_CELLS", 64)
    monkeypatch.setattr(arrow_files, "KEPT_CELLS", 0)
    for i, part in enumerate([ROWS[:1000], ROWS[:0], ROWS[1000:]]):
        part.to_parquet(tmp_path / f"{i}.parquet", row_group_size=300)
    return tmp_path


@every_workload
def test_row_groups_side_by_side(row_groups, model, columns, options):
    fit = model.fit(ef.scan(row_groups, columns), workers=3, **options)
    assert_same(fit, model.fit(ROWS[columns or ROWS.columns], **options))


def test_side_by_side_keeps_the_order(row_groups):
    data, model = ef.scan(row_groups, "x"), ef.Normal(mean=0, sd=1)
    options = {"by": ROWS.store.to_numpy(), "sample_weight": ROWS.weight.to_numpy()}
    fits = [ef.Normal().fit(data, workers=workers, **options) for workers in (1, 5)]
    assert fits[0].model == fits[1].model
    assert_same(fits[0], ef.Normal().fit(ROWS.x, **options))
    assert_allclose(model.logpdf(data), model.logpdf(ROWS.x))
    with pytest.raises(
        ef.DataError, match=f"{(ROWS.x <= 0).sum()} values.* index {ROWS.x.le(0).argmax()}"
    ):
        ef.Gamma().fit(data)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.strip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Report\n\n" + CLEAN,
        "Report,,\n,,\n" + CLEAN,
        "Report,May,\n" + CLEAN,
        "# made by hand, twice\n" + CLEAN,
        "Report, 2020, final\n" + CLEAN.replace(",", ";"),
        f"Region, AMOUNT ,N\n{BODY}",
        f"\n\n{CLEAN}\n,,\n,,\n",
        CLEAN.replace("4\n", "4\n,,\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("north", '"north"'),
        f'region,amount,"two\nlines"\n{BODY}',
        "," + CLEAN.strip().replace("\n", "\n0,"),
    ],
)
def test_files_as_people_save_them(scan, text):
    fit = ef.Normal().fit(scan(text, "amount"), by="region")
    assert fit.groups.tolist() == ["north", "south"] and not fit.n_missing.any()
    assert fit.params["mean"].tolist() == [2.8125, 4.875]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n0.5,0.25\n1.5,2.25\n",
        "x;y\n0,5;0,25\n1,5;2,25\n",
        "0.5,0.25\n1.5,2.25\n",
        "Report,\nx,y\n0.5,0.25\n1.5,2.25\n",
        ",x,y\n0,0.5,0.25\n1,1.5,2.25\n",
        'x,y\n"0,5","0,25"\n"1,5","2,25"\n',
    ],
)
def test_all_the_columns(scan, text):
    fit = ef.MultivariateNormal(cov=np.eye(2)).fit(scan(text))
    assert fit.params["mean"].tolist() == [1, 1.25]


def test_a_late_fraction_and_late_missing_values(scan):
    fit = ef.Normal().fit(scan("x,y\n" + "1,0\n" * 50_000 + "2.6,0\n#N/A,0\nNA,0\n ?,0\n,0\n", "x"))
    assert (fit.n, fit.n_missing) == (50_001, 4)
    assert_allclose(fit.params["mean"], 50_002.6 / 50_001, rtol=1e-15)


@pytest.mark.parametrize(
    ("cells", "states"),
    [
        ("yes no", ("no", "yes")),
        ("TRUE FALSE", ("FALSE", "TRUE")),
        ("10 9", (9, 10)),
        ("007 7", ("007", "7")),
        ("1.5 2", (1.5, 2.0)),
        ("1 " * 3000 + "5more", ("1", "5more")),
        ("1.1 1.10", ("1.1", "1.10")),
        ("100 1E2", ("100", "1E2")),
        ("1 1.0", (1.0,)),
        (f"1.0 {10**17} {10**17 + 1}", ("1.0", str(10**17), str(10**17 + 1))),
        (f"{2**53} {2**53 + 1}", (2**53, 2**53 + 1)),
        (f"{10**20} {10**20 + 1}", (str(10**20), str(10**20 + 1))),
    ],
)
def test_labels_lose_nothing(scan, cells, states):
    found = ef.Categorical().fit(scan("\n".join(["x", *cells.split()]))).model.states
    assert repr(found) == repr(states)


@pytest.mark.parametrize(
    ("text", "match"),
    [
        (CLEAN + "east,1,2,3\n", "line 6: expected 3 fields"),
        (CLEAN + "4 rows\n", "line 6: expected 3 fields"),
        (CLEAN + "Total,15.375,18\n", "line 6: 'Total' looks like a footer"),
        (CLEAN + "Total claims,15,18\nAverage,4,4\n,,\nSource: us,,\n", "line 6: 'Total claims'"),
        ("id,k,amount\n1,a,2\n,Total,2\n", "line 3: 'Total'"),
        ("amount,k\n1,a\n1,Sum\n", "line 3"),
        (CLEAN + '"east,1,2\n' + BODY + 'west",1,2\n' + BODY, "line 6: a quote makes one cell"),
        (CLEAN + 'east,1,"2\n' + BODY, "line 6: a quote"),
        (CLEAN + BODY * 500 + "east,n.d.,2\n", "line 2006: cannot read 'n.d.'.*missing="),
        (CLEAN + 'east,"1,234",2\n', "line 6: cannot read '1,234'.*decimal="),
        ("n;amount\n1;950\n2;1.234\n", "line 3: cannot read '1.234'.*decimal="),
        ("amount\n0,5\n0,25\n", "decimal="),
        ("Sales,by,region\nzone,value,n\n" + BODY, r"header is \['Sales', 'by', 'region'\].*skip="),
        ("amount,amount\n1,2\n", "2 columns named"),
        (CLEAN.replace("north", "Zürich").encode("latin-1"), "encoding="),
        (CLEAN.encode("utf-16"), "encoding="),
        ("", "no rows"),
        ("amount\n", "no rows"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_faults_are_named(scan, text, match):
    with pytest.raises(ef.DataError, match=match):
        ef.Normal().fit(scan(text, "amount"))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x\n0,5\n2,5\n", {"decimal": ","}),
        ("A\nB\nx\n0.5\n2.5\n", {"skip": 2}),
        ("0\n3\n", {"header": False}),
        ("0\n1\n2\n", {"header": True}),
        ("x\n1\n-999\n-999.0\n2\n", {"missing": [-999]}),
        ("x,\n1,\n2,\n", {"header": True}),
        ("é\n1\n2\n".encode("utf-16"), {"encoding": "utf-16"}),
        ("é\n1\n2\n".encode("latin-1"), {"encoding": "latin-1"}),
        (gzip.compress(b"x\n1\n2\n", mtime=0), {"name": "DATA.TSV.GZ"}),
        ("x\n1\n2\n", {"name": "a.dat", "format": "csv"}),
    ],
)
def test_options(scan, text, options):
    assert ef.Normal().fit(scan(text, **options)).params["mean"] == 1.5


@pytest.mark.parametrize(
    ("text", "column", "options"),
    [
        ("#N/A,100\n1,2\n2,3\n", 1, {"header": False}),
        ("a,\nb,2\nc,3\n", 0, {"header": False}),
        ("#a,b\nx,y\nx,z\nw,y\n", "b", {}),
        ("# x,y\n1,2\n3,4\n5,6\n", "x", {}),
        ('k,x\n"1 High St,\nTown",1\nb,2\nc,3\n', "x", {}),
        ("2010,2020\n.5,.5\n.5,.5\n.5,.5\n", "2010", {}),
    ],
)
def test_no_row_passes_for_a_title(scan, text, column, options):
    assert ef.Categorical().fit(scan(text, column, **options)).n == 3


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("2010,2015,2020\n1.5,2.5,3.5\n", ()),
        ("0,1,2\n3,1,2\n", ()),
        ("1,0\n2,5\n", ("0",)),
        ("yes\nno\nyes\n", ()),
    ],
)
def test_a_doubtful_header_is_asked_about(scan, text, columns):
    with pytest.raises(ef.DataError, match="header=True or False"):
        ef.Categorical().fit(scan(text, *columns))


def test_known_states_say_what_a_cell_is(scan):
    texts = ef.Categorical(probs={"1": 0.5, "2": 0.25, "3+": 0.25})
    assert_allclose(np.exp(texts.logpdf(scan("k\n1\n2\n"))), [0.5, 0.25])
    assert ef.BayesNet([], ["k"], {"k": texts.states}).fit(scan("k\n1\n2\n")).n == 2
    numbers = ef.Categorical(probs={1: 0.5, 2.5: 0.5})
    assert_allclose(np.exp(numbers.logpdf(scan("k\n1.0\n2.50\n3+\n1\n"))), [0.5, 0.5, 0, 0.5])


def test_truth_values(scan):
    assert ef.Bernoulli().fit(scan("b\nTrue\nFALSE\n\ntrue\nTrue\n")).params["p"] == 0.75


def test_decimal_marks_of_two_files(scan, tmp_path):
    scan("x\tk\n1,5\ta\n", name="a.tsv"), scan("x\tk\n1.234\ta\n", name="b.tsv")
    with pytest.raises(ef.DataError, match="two ways"):
        ef.Normal().fit(ef.scan(tmp_path, "x"))


def test_a_wrong_checksum(scan):
    data = bytearray(gzip.compress(b"x\n" + b"1\n2\n" * 50_000))
    data[-6] ^= 1
    with pytest.raises(ef.DataError, match="CRC"):
        ef.Normal().fit(scan(bytes(data), name="a.csv.gz"))


def test_parquet_keeps_declared_categories(tmp_path):
    rows = pd.DataFrame({"k": pd.Categorical(["lo", "hi", None], ["lo", "mid", "hi"])})
    rows.to_parquet(tmp_path / "a.parquet")
    assert_same(ef.Categorical().fit(ef.scan(tmp_path)), ef.Categorical().fit(rows))


def test_names_are_never_code(scan):
    name = "x\"); DROP TABLE t; --'"
    star = "" if sys.platform == "win32" else "*"  # which Windows allows in no name
    data = scan(
        pd.DataFrame({name: [1, 2], "y": 0}).to_csv(index=False), name, name=f"a'); --[1]{star}.csv"
    )
    assert ef.Normal().fit(data).params["mean"] == 1.5


def test_a_cut_file_is_refused(scan, tmp_path):
    ROWS.to_parquet(tmp_path / "a.parquet")
    np.save(tmp_path / "a.npy", ROWS["x"])
    ROWS.to_csv(tmp_path / "a.csv.gz")
    for path in list(tmp_path.iterdir()):
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
        with pytest.raises(ef.DataError, match=path.name):
            ef.Normal().fit(ef.scan(path, None if path.suffix == ".npy" else "x"))


def test_npy(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("expfam.io.npy.CHUNK_CELLS", 100)
    x, path = np.asfortranarray(rng.normal(size=(500, 3))), tmp_path / "x.npy"
    np.save(path, x)
    assert_same(ef.MultivariateNormal().fit(ef.scan(path)), ef.MultivariateNormal().fit(x))
    assert_same(ef.Normal().fit(ef.scan(path, 1)), ef.Normal().fit(x[:, 1]))
    np.save(path, ROWS[["x", "a"]].to_records(index=False))
    assert_same(
        ef.Normal().fit(ef.scan(path, "x"), by="a"), ef.Normal().fit(ROWS["x"], by=ROWS["a"])
    )
    np.save(path, np.array([{}], object))
    with pytest.raises(ef.DataError, match="Cannot read"):
        ef.Normal().fit(ef.scan(path))


def test_a_partitioned_folder(tmp_path):
    ROWS.to_parquet(tmp_path, partition_cols=["store"])
    (tmp_path / "_SUCCESS").touch()
    fit = ef.Gamma().fit(ef.scan(tmp_path, "amount"), by="store")
    assert_same(fit, ef.Gamma().fit(ROWS["amount"], by=ROWS["store"]))
    with pytest.raises(FileNotFoundError):
        ef.scan(tmp_path / "*.csv")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.memory
def test_large_row_groups_take_bounded_memory(tmp_path, rng):
    table = pa.table({"x": pa.chunked_array([rng.gamma(2, size=10**6)] * 50)})
    with pq.ParquetWriter(
        tmp_path / "x.parquet", table.schema, compression="none", use_dictionary=False
    ) as writer:
        writer.write_table(table, row_group_size=len(table))
    code = (
        "import sys, expfam as ef; print(ef.Gamma().fit(ef.scan(sys.argv[1])).n, "
        "open('/proc/self/status').read())"
    )
    words = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "x.parquet"], text=True
    ).split()
    (tmp_path / "x.parquet").unlink()
    assert (
        int(words[0]) == len(table) and int(words[words.index("VmHWM:") + 1]) * 1024 < table.nbytes
    )
