"""UAI files, and the competition's instances."""

import numpy as np
import pytest
from brute import random_ising, random_network
from numpy.testing import assert_allclose

import expfam as ef

INSTANCES = "CSP_12 Grids_12 Pedigree_11 Promedus_24 Promedus_26 Segmentation_11 Segmentation_13"
SLOW_INSTANCES = "Alchemy_11 DBN_11 Grids_11 Grids_14 Grids_15 Grids_18 Promedus_11"


@pytest.mark.parametrize(
    "name",
    [
        *INSTANCES.split(),
        *(pytest.param(name, marks=pytest.mark.sweep) for name in SLOW_INSTANCES.split()),
    ],
)
def test_competition(shared, name):
    path = shared / "uai" / f"{name}.uai"
    posterior = ef.read_uai(path).infer(ef.read_uai_evidence(f"{path}.evid"))
    total, marginals = (
        path.with_suffix(f".uai.{k}").read_text().split()[1:] for k in ("PR", "MAR")
    )
    assert posterior.log_partition / np.log(10) == pytest.approx(float(total[0]), rel=5e-6)
    found = np.concatenate([[len(m), *m] for m in posterior.marginals.values()])
    assert_allclose(found, np.array(marginals[1:], float), atol=1e-6)


def test_an_instance_past_the_limit_is_refused(shared):
    with pytest.raises(ef.TooLargeError, match="GiB for its junction tree"):
        ef.read_uai(shared / "uai" / "linkage_14.uai").infer()


@pytest.mark.parametrize("suffix", [".uai", ".uai.gz"])
def test_round_trip(tmp_path, rng, suffix):
    path = tmp_path / f"net{suffix}"
    model = random_network(rng, zeros=0.2)
    spins = random_ising(rng)
    ef.write_uai(model, path)
    assert ef.read_uai(path) == model
    ef.write_uai(spins, path)
    assert ef.read_uai(path).infer().log_partition == pytest.approx(spins.log_partition())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("NET\n1", "line 1: a UAI file starts"),
        ("MARKOV\n1\n2\n1\n1 1\n", "line 5: expected a variable"),
        ("MARKOV\n1\n2\n1\n1 0\n\n3\n1 1 1", "line 7: expected the size of table 0"),
        ("MARKOV\n1\n2\n1\n1 0\n2\n1\n-1", "line 8: table 0 holds -1"),
        ("MARKOV\n1\n2\n1\n1 0\n2\n1", "line 7: the file ends"),
        ("MARKOV\n1\n2\n1\n1 0\n2\n1 1\n7", "line 8: expected the end"),
    ],
)
def test_errors_give_the_line(tmp_path, text, message):
    (tmp_path / "bad.uai").write_text(text)
    with pytest.raises(ef.DataError, match=message):
        ef.read_uai(tmp_path / "bad.uai")


def test_both_forms_of_evidence(tmp_path):
    for text in ("2 4 1 0 3", "1\n2 4 1 0 3\n"):
        (tmp_path / "e").write_text(text)
        assert ef.read_uai_evidence(tmp_path / "e") == {4: 1, 0: 3}
