"""A fit of every kind of model, on one frame, for the tests of other ways to pass the data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import expfam as ef


def frame(n=1500):
    rng = np.random.default_rng(1)
    state = (np.cumsum(rng.random(n) < 0.05) % 2).astype(int)
    x, spins = rng.normal(4 * state), np.where(rng.random((3, n)) < 0.25 + state / 2, 1, -1)
    return pd.DataFrame(
        {
            "x": x,
            "z": np.where(rng.random(n) < 0.1, np.nan, x + rng.normal(size=n)),
            "amount": rng.gamma(2, size=n),
            "count": rng.poisson(1 + 3 * state),
            "weight": rng.integers(0, 4, n),
            "store": np.arange(n) * 7 // n,
            "label": np.where(np.arange(n) > n - 5, "late", np.array(["no", "yes"])[state]),
            "mark": np.where(rng.random(n) < 0.1, None, np.array(["u", "v"])[(x > 1) * 1]),
            "a": spins[0],
            "b": spins[1],
            "c": spins[2],
        }
    )


PAIRS, NORMALS = [("a", "b"), ("b", "c")], {"x": ef.Normal(), "z": ef.Normal()}
# The model, the columns that it needs to be given, and the options.
WORKLOADS = {
    "gamma": (ef.Gamma(), ["amount"], {}),
    "weighted": (ef.Gamma(), ["amount", "weight"], {"sample_weight": "weight"}),
    "grouped": (ef.Normal(), ["z", "store", "a"], {"by": ["store", "a"]}),
    "labels": (ef.Categorical(), ["label"], {}),
    "histogram": (ef.NegativeBinomial(), ["count"], {}),
    "gaps": (ef.MultivariateNormal(), ["x", "z"], {}),
    "columns": (ef.Independent({"count": ef.Poisson(), "mark": ef.Categorical()}), None, {}),
    "linear": (ef.Regression(ef.Normal(), "z", "x"), None, {}),
    "regression": (ef.Regression(ef.Poisson(), "count", "x"), None, {"by": "a"}),
    "mixture": (ef.Mixture(ef.Normal(), 2), ["x"], {"rng": 0}),
    "classes": (
        ef.Mixture(ef.Independent({"x": ef.Normal(), "a": ef.Categorical()}), 2),
        None,
        {"rng": 0, "sample_weight": "weight"},
    ),
    "hmm": (ef.HMM(ef.Independent(NORMALS), 2), None, {"rng": 0, "lengths": "store"}),
    "counted": (ef.BayesNet([("label", "a"), ("a", "b")]), None, {}),
    "network": (ef.BayesNet([("label", "mark"), ("mark", "a")]), None, {"pseudocount": 1}),
    "hybrid": (ef.BayesNet([("a", "x")], {"x": ef.Normal()}), None, {}),
    "markov": (ef.MarkovNet(PAIRS), None, {}),
    "ising": (ef.Ising(["a", "b", "c"]), None, {}),
    "pseudolikelihood": (ef.Ising(["a", "b", "c"]), None, {"method": "pseudolikelihood"}),
}
every_workload = pytest.mark.parametrize(
    ("model", "columns", "options"), WORKLOADS.values(), ids=WORKLOADS
)


def flat(value):
    return np.concatenate([np.ravel(each) for each in value]) if isinstance(value, list) else value


def assert_same(ours, theirs):
    for name, value in theirs.params.items():
        assert_allclose(flat(ours.params[name]), flat(value), rtol=1e-6, atol=1e-9, err_msg=name)
    assert_allclose(ours.loglik, theirs.loglik, rtol=1e-11)
    for name in ("n", "n_missing", "groups", "status"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), name)
    assert getattr(ours.model, "states", None) == getattr(theirs.model, "states", None)
