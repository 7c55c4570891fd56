"""Fits that begin on a sample, beside those of the same rows counted by weights, which do not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import expfam as ef

pytestmark = pytest.mark.kernels
N, COPIES = 1500, 80


@pytest.fixture
def rows(rng):
    rows = pd.DataFrame({"x": rng.normal(size=N), "g": rng.choice([*"abcd"], N)})
    mean = np.exp(0.5 * rows.x + (rows.g == "b"))
    rows["count"], rows["time"] = rng.poisson(mean * rng.gamma(3, size=N)), mean * rng.weibull(2, N)
    rows["flag"], rows["seen"] = rows["time"] > 1, rng.random(N) < 0.7
    rows["label"] = np.minimum(rows["count"], 2).astype(str)
    rows.loc[::50, "x"] = np.nan
    return rows


@pytest.mark.parametrize(
    ("family", "target", "options"),
    [
        (ef.Bernoulli(), "flag", {}),
        (ef.Bernoulli(), "flag", {"l1": 500.0, "l2": 100.0}),
        (ef.Poisson(), "count", {}),
        (ef.NegativeBinomial(), "count", {}),
        (ef.Normal(), "time", {}),
        (ef.Gamma(), "time", {}),
        (ef.Weibull(), "time", {"event": "seen"}),
        (ef.Categorical(), "label", {}),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_sample_leaves_no_trace(rows, family, target, options, is_sorted):
    model, many = ef.Regression(family, target, ["x", "g"]), pd.concat([rows] * COPIES)
    expected = model.fit(rows, sample_weight=np.full(N, COPIES), **options)
    fit = model.fit(many.sort_values(["g", target]) if is_sorted else many, **options)
    assert (fit.status, fit.n, fit.n_missing) == ("converged", expected.n, 30 * COPIES)
    assert_allclose(fit.loglik, expected.loglik, rtol=1e-11)
    for name, value in expected.params.items():
        assert_allclose(fit.params[name], value, atol=1e-8)
        if "l1" not in options:
            assert_allclose(fit.stderr[name], expected.stderr[name], rtol=1e-5)


def test_a_level_that_the_sample_lacks(rows):
    many = pd.concat([rows] * COPIES, ignore_index=True)
    many.loc[[70_001, 70_002], ["g", "x", "count"]] = [["rare", 0, 3], ["rare", 0, 8]]
    fit = ef.Regression(ef.Poisson(), "count", ["x", "g"]).fit(many)
    assert_allclose(fit.model.predict({"x": [0], "g": ["rare"]}), 5.5)
    many.loc[[70_001, 70_002], "count"] = 0
    with pytest.raises(ef.NoMLEError, match=r"g\[rare\].*separate"):
        ef.Regression(ef.Poisson(), "count", ["x", "g"]).fit(many)
