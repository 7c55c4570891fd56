"""save and load."""

import datetime
import enum
import gzip
import hashlib
import json
import os
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from catalogue import BUILT_IN, MODELS, each
from numpy.testing import assert_allclose, assert_equal
from workloads import WORKLOADS, every_workload, frame

import expfam as ef
from expfam.io.models import KINDS

ROWS = frame(300)
STORED = Path(__file__).parents[1] / "stored"
FIGURES = "params stderr cov loglik bic n n_missing n_params status method n_iter trace path groups"


@pytest.fixture
def again(tmp_path):
    def round_trip(value):
        ef.save(value, tmp_path / "saved.json")
        return ef.load(tmp_path / "saved.json")

    return round_trip


def assert_identical(ours, theirs):
    assert type(ours) is type(theirs) and ours.model == theirs.model
    assert ours.summary() == theirs.summary()
    for name in FIGURES.split():
        assert_equal(getattr(ours, name), getattr(theirs, name), name)


@each(BUILT_IN)
def test_families(model, again):
    x, blank = model.sample(60, rng=0), model.unset()
    assert again(model) == model and again(blank) == blank
    assert_equal(again(model).logpdf(x), model.logpdf(x))
    stats = blank.stats(x, by=np.arange(60) % 2)
    assert_identical(blank.fit(again(stats) + stats), blank.fit(stats + stats))
    for fit in (blank.fit(x), blank.fit(stats)):
        assert_identical(again(fit), fit)


@every_workload
def test_fits(model, columns, options, again):
    rows = ROWS[columns or ROWS.columns]
    fit = model.fit(rows, **options)
    loaded = again(fit)
    assert again(model) == model
    assert_identical(loaded, fit)
    own = {name: options[name] for name in ("by", "lengths") if name in options}
    if "sample_weight" not in options:
        assert_equal(loaded.model.logpdf(rows, **own), fit.model.logpdf(rows, **own))


def test_other_structures(again):
    features = {"same": [{"a": 0, "b": 0}, {"a": 1, "b": 1}]}
    for model in (
        ef.Ising.lattice((3, 4), (True, False), field=0.1, coupling=0.2, spins=(0, 1)),
        ef.Ising.lattice((3, 3), field=np.arange(9) / 9, coupling=0.2),
        ef.Ising.lattice(4, tied=False),
        ef.Ising(3, [(0, 2)], field=[0, np.inf, 1], coupling=1),
        ef.Ising(1, field=1),
        ef.MarkovNet([("a", "b")], 2, features=features, weights=[1]),
        ef.MarkovNet([(1, 0)], 2).from_natural([900, -900, 1]),
        ef.BayesNet([("h", "x")], {"x": ef.Normal(mean=[0, 1])}, latent="h"),
        ef.Mixture([ef.PointMass(value=0), ef.Gamma(shape=2)]),
        ef.Mixture(ef.MultivariateNormal(), 2, covariance="tied"),
        ef.MultivariateNormal(graph=[("a", "b")]),
        ef.NegativeBinomial(size=np.inf, mean=2),
        ef.Regression(ef.Gamma(shape=2), "y", [], "log", offset="t", intercept=1),
    ):
        assert again(model) == model and repr(again(model)) == repr(model)


def test_failed_groups_solvers_and_penalties(again):
    with pytest.warns(ef.GroupWarning):
        failed = ef.Gamma().fit([1, 2, 3, 3, -1], by=[*"aabbc"])
    mixture = ef.Mixture(ef.Normal(), 2).fit(ROWS["x"], rng=0).with_stderr(ROWS["x"])
    sparse = ef.Ising([*"abc"]).fit(ROWS, l1="ebic")
    for fit in (
        failed,
        mixture,
        sparse,
        ef.Gamma().fit(ROWS["amount"], solver=ef.GradientDescent()),
    ):
        assert_identical(again(fit), fit)
    assert_equal(again(sparse).penalties, sparse.penalties)


@pytest.mark.parametrize(
    "states",
    [
        [1, 2],
        ["1", "2"],
        [True, False],
        [1.0, np.inf],
        [2**70, 'été\n"', b"\xff", (1, ("a", 2.5))],
        [datetime.date(2020, 1, 2), datetime.time(3), datetime.timedelta(1, 2, 3), Decimal("1.10")],
        [datetime.datetime(2020, 1, 2, tzinfo=ZoneInfo("UTC"))],
        [frozenset([1]), pd.Interval(0, 1.5)],
    ],
)
def test_labels_keep_their_types(states, again):
    table = np.arange(1, len(states) + 1) / sum(range(len(states) + 1))
    model = ef.BayesNet([], ["a"], {"a": states}, tables={"a": table})
    assert repr(again(model).states) == repr(model.states)
    assert_equal(again(model).logpdf({"a": states}), model.logpdf({"a": states}))


def test_what_cannot_be_saved_leaves_the_old_file(tmp_path, monkeypatch):
    path, color = tmp_path / "a.json.gz", enum.Enum("Color", "red blue")
    ef.save({"first": ef.Normal(mean=1)}, path)
    for value in (MODELS[-1], ef.Mixture(MODELS[-2], 2), MODELS[-1].unset().fit([1, 2, 3])):
        with pytest.raises(TypeError, match=r"holds a function.*fit\.params"):
            ef.save(value, path)
    with pytest.raises(TypeError, match="Color"):
        ef.save(ef.Categorical(states=list(color)), path)
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match=r"a\.json"):
        ef.save(ef.Normal(), path)
    assert ef.load(path) == {"first": ef.Normal(mean=1)} and list(tmp_path.iterdir()) == [path]


def test_damage_is_noticed(tmp_path, rng):
    path, fit = tmp_path / "a.json", ef.Gamma().fit([1, 2, 4])
    ef.save(fit, path)
    text = path.read_text()
    for at in rng.integers(0, len(text) - 1, 200):
        path.write_text(text[:at] + rng.choice([*'07a"{],', ""]) + text[at + 1 :] * int(at % 5 > 0))
        try:
            loaded = ef.load(path)
        except ef.DataError:
            continue
        assert_identical(loaded, fit)
    path.write_text(json.dumps(json.loads(text), indent=2))
    assert_identical(ef.load(path), fit)
    for changed, match in (
        (text.replace('"version":1', '"version":2'), "Upgrade"),
        ("[]", "not from"),
        ("[" * 10**5, "damaged"),
    ):
        path.write_text(changed)
        with pytest.raises(ef.DataError, match=match):
            ef.load(path)


def test_files_of_version_1_open():
    """Each holds what was saved, and its figures at the time. They are never written again."""
    fits, families = (ef.load(STORED / f"v1_{name}.json.gz") for name in ("fits", "families"))
    assert len(fits) == 18 and len(families) == 25
    for name, (fit, params, loglik, errors) in fits.items():
        assert isinstance(fit.model, type(WORKLOADS[name][0])) and fit.summary()
        assert_equal(fit.params, params)
        assert_allclose(fit.loglik, loglik, rtol=1e-12)
        assert {n for n, error in fit.stderr.items() if error is not None} == set(errors)
    for name, (rows, stats, loglik) in ef.load(STORED / "v1_statistics.json.gz").items():
        model = WORKLOADS[name][0]
        assert_allclose(model.fit(stats + model.stats(rows)).loglik, 2 * loglik, rtol=1e-9)
    for model, x, scores, stats, loglik in families:
        assert_allclose(model.logpdf(x), scores, rtol=1e-12)
        blank = model.unset()
        assert_allclose(blank.fit(stats + blank.stats(x)).loglik, 2 * loglik, rtol=1e-10)


def test_long_keys(tmp_path):
    fit = ef.Poisson().fit([1, 2], by=np.array(["a" * 1100, "b"]))
    ef.save(fit, tmp_path / "fit.json")
    assert ef.load(tmp_path / "fit.json").model == fit.model


def keys_in(content, found):
    """The keys of each type of record, the kinds of gap, and the names of statistics."""
    if isinstance(content, dict):
        name = content["type"]
        found.add((name, *sorted(content)))
        if name == "gaps":
            found.add(("gap", content["kind"]))
        if name == "layout":
            found.add(("statistic", content["family"]))
        if name == "model":
            for part in ("structure", "parameters"):
                found.update((content["name"], part, key) for key, _ in content[part]["items"])
        content = list(content.values())
    for inner in content if isinstance(content, list) else ():
        keys_in(inner, found)
    return found


def test_new_files_have_the_keys_of_version_1(tmp_path):
    """So that no rename, and no change to a repr or an enum, can change the format unseen."""
    stored = set()
    for path in STORED.glob("v1_*.json.gz"):
        keys_in(json.loads(gzip.decompress(path.read_bytes()))["content"], stored)
    fresh = [ef.load(STORED / f"v1_{name}.json.gz") for name in ("fits", "regressions")] + [np.inf]
    for name, (rows, _, _) in ef.load(STORED / "v1_statistics.json.gz").items():
        fresh.append(WORKLOADS[name][0].stats(rows))
    for model, x, *_ in ef.load(STORED / "v1_families.json.gz"):
        fresh += [model, model.unset().stats(x)]
    ef.save(fresh, tmp_path / "new.json")
    written = keys_in(json.loads((tmp_path / "new.json").read_text())["content"], set())
    added = {"axes", "titles", "collapsed", "robust_covariance", "n_clusters"}
    added |= {"annealed", "pooled_loglik"}

    def without_added(entries):
        return {tuple(key for key in entry if key not in added) for entry in entries}

    assert without_added(written) == without_added(stored)


def test_a_users_class_is_refused_whatever_its_name(tmp_path):
    class Gamma(ef.Family):
        scale = ef.Positive()
        support = ef.Interval(0, np.inf)

        def log_density(self, x):
            return -x / self.scale - np.log(self.scale)

    class Normal(ef.Normal):
        pass

    class Blend(ef.Mixture, model_name="Mixture"):
        pass

    for value in (
        Gamma(scale=1),
        Gamma().fit([1, 2]),
        ef.Mixture(Gamma(), 2),
        ef.Independent([ef.Gamma(), Gamma()]),
        Normal(),
        Blend(ef.Normal(), 2),
    ):
        with pytest.raises(TypeError, match=r"not a built-in model.*fit\.params"):
            ef.save(value, tmp_path / "own.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["Family", "Custom", "Curved", "Model", "Node", "Fit"])
def test_loading_builds_only_the_models_that_can_be_saved(name, tmp_path):
    path = tmp_path / "a.json"
    ef.save(ef.Normal(), path)
    file = json.loads(path.read_text())
    file["content"]["name"] = name
    content = json.dumps(file["content"], separators=(",", ":"), sort_keys=True)
    path.write_text(json.dumps(file | {"sha256": hashlib.sha256(content.encode()).hexdigest()}))
    with pytest.raises(ef.DataError, match=f"damaged: '{name}'"):
        ef.load(path)


def test_a_file_can_name_just_the_public_models_that_hold_no_code():
    public = {name: getattr(ef, name) for name in ef.__all__}
    models = {n: k for n, k in public.items() if isinstance(k, type) and issubclass(k, ef.Model)}
    for name in ("Model", "Family", "Custom", "Curved"):
        del models[name]
    assert models | {"Potts": type(ef.MarkovNet.potts((2, 2), 3))} == KINDS
