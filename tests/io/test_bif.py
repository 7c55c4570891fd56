"""BIF files, the peers that read them, and damaged files."""

import re

import numpy as np
import pytest
from brute import random_network
from numpy.testing import assert_allclose

import expfam as ef

NETWORKS = "alarm asia cancer child earthquake insurance sachs survey"
LARGE_NETWORKS = "andes hailfinder hepar2 pigs water win95pts"
SMALL_FILE = 20_000  # bytes
TEXT = """network x { property a; }
variable season { type discrete [ 3 ] { été, hiver, "mid term" }; }
variable wet { type discrete [ 2 ] { yes, no }; }  // a comment
probability ( season ) { table 0.33, 0.33, 0.33; }
probability ( wet | season ) {
  ("mid term") 0.1, 0.9;
  default 0.5, 0.5;
  (été) 0.2, 0.8;
}
"""


@pytest.fixture(scope="module")
def gum():
    import pyagrum

    return pyagrum


def test_rows_go_by_label_and_round_trip(tmp_path):
    path = tmp_path / "net.bif"
    path.write_text(TEXT, encoding="utf-8")
    model = ef.read_bif(path)
    assert model.table("wet")[:, 0].tolist() == [0.2, 0.5, 0.1]
    ef.write_bif(model, tmp_path / "net.bif.gz")
    assert ef.read_bif(tmp_path / "net.bif.gz") == model
    for old, new, line in [
        ("0.2, 0.8", "0.2, 0.7", 8),
        ("(été)", "(summer)", 8),
        ("[ 2 ]", "[ 3 ]", 3),
        ("default 0.5, 0.5;", "", 5),
    ]:
        path.write_text(TEXT.replace(old, new), encoding="utf-8")
        with pytest.raises(ef.DataError, match=f"line {line}:"):
            ef.read_bif(path)


@pytest.mark.parametrize("small", [True, pytest.param(False, marks=pytest.mark.sweep)])
def test_every_shared_file_reads(shared, tmp_path, small):
    paths = [*(shared / "bif").iterdir(), *(shared / "bif_dialects").glob("*/*")]
    for path in paths:
        if (path.stat().st_size <= SMALL_FILE) != small:
            continue
        if path.name == "carpo.bif":
            with pytest.raises(ef.DataError, match=r"line \d+: the table of 'N\d+' has"):
                ef.read_bif(path)
            continue
        model = ef.read_bif(path)
        ef.write_bif(model, tmp_path / "copy.bif")
        assert ef.read_bif(tmp_path / "copy.bif") == model, path
    dog = ef.read_bif(next(path for path in paths if path.name == "dog-problem.bif"))
    assert dog.table("dog_out")[..., 0].tolist() == [[0.99, 0.97], [0.9, 0.3]]


@pytest.mark.parametrize(
    "name",
    [
        *NETWORKS.split(),
        *(pytest.param(name, marks=pytest.mark.sweep) for name in LARGE_NETWORKS.split()),
    ],
)
def test_marginals_match_pyagrum(shared, gum, name, tmp_path):
    model = ef.read_bif(shared / "bif" / f"{name}.bif")
    # Plain state names, since pyAgrum reads no others.
    states = {node: [f"s{i}" for i in range(len(labels))] for node, labels in model.states.items()}
    model = ef.BayesNet(
        model.edges, model.nodes, states, tables={n: model.table(n) for n in model.nodes}
    )
    ef.write_bif(model, tmp_path / "net.bif")
    evidence = model.sample(1, rng=0).iloc[0, -2:].to_dict()
    theirs = gum.LazyPropagation(network := gum.loadBN(str(tmp_path / "net.bif")))
    theirs.setEvidence(evidence)
    assert network.size() == len(model.nodes)
    for node, found in model.infer(evidence).marginals.items():
        assert_allclose(found, theirs.posterior(node).toarray(), atol=2e-6)


@pytest.mark.filterwarnings("ignore")
def test_pgmpy_reads_what_we_write_and_counts_alike(shared, tmp_path):
    from pgmpy.readwrite import BIFReader

    truth = ef.read_bif(shared / "bif" / "child.bif")
    frame = truth.sample(2000, rng=0)
    model = truth.unset().fit(frame).model
    ef.write_bif(model, tmp_path / "net.bif")
    theirs = BIFReader(str(tmp_path / "net.bif")).get_model()
    for network in (theirs, type(theirs)(model.edges).fit(frame)):
        for cpd in network.get_cpds():
            names = [*model.parents(cpd.variable), cpd.variable]
            table = cpd.values.transpose([cpd.variables.index(name) for name in names])
            order = [[cpd.state_names[name].index(s) for s in model.states[name]] for name in names]
            assert_allclose(table[np.ix_(*order)], model.table(cpd.variable), atol=1e-12)


@pytest.mark.parametrize("kind", ["bif", "uai"])
@pytest.mark.parametrize("count", [300, pytest.param(1500, marks=pytest.mark.sweep)])
def test_damaged_files_give_a_model_or_a_line(kind, count, tmp_path, rng):
    path = tmp_path / f"net.{kind}"
    ef.write_uai(random_network(rng), path)
    words = re.split(r"(\W)", TEXT if kind == "bif" else path.read_text())
    junk = [
        "",
        "0",
        "-1",
        "99999999999",
        "1e999",
        "nan",
        "{",
        "}",
        "(",
        ";",
        '"',
        "/*",
        "wet",
        "\0",
    ]
    refused = []
    for _ in range(count):
        damaged = words[: rng.integers(len(words)) if rng.random() < 0.1 else None] or [""]
        for place in rng.integers(len(damaged), size=rng.integers(1, 4)):
            damaged[place] = str(rng.choice([*junk, words[rng.integers(len(words))]]))
        path.write_text("".join(damaged), encoding="utf-8")
        try:
            model = getattr(ef, f"read_{kind}")(path)
        except ef.DataError as error:
            refused.append(str(error))
        else:
            assert np.isfinite(model.log_tables).any()
    assert len(refused) > count / 3 and all(", line " in message for message in refused)
