"""A user's Laplace, whose regression is that of the median. Linear programming is the reference."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from own_families import Laplace
from sklearn.linear_model import QuantileRegressor

import expfam as ef

MODEL = ef.Regression(Laplace(), "y", ["x", "g"])


def simulated(rng, n):
    rows = pd.DataFrame({"x": rng.normal(size=n), "g": np.resize([*"abc"], n)})
    return rows.assign(y=100 + rows.x + (rows.g == "b") + rng.laplace(size=n))


def best_loglik(rows):
    columns = pd.get_dummies(rows[["x", "g"]], drop_first=True)
    scale = np.abs(rows.y - QuantileRegressor(alpha=0).fit(columns, rows.y).predict(columns)).mean()
    return -len(rows) * (1 + np.log(2 * scale))


@pytest.mark.parametrize("n", [12, 61, 2000])
def test_the_maximum_is_at_the_kinks(n, rng):
    rows = simulated(rng, n)
    fit = MODEL.fit(rows)
    assert fit.status == "converged"
    assert_allclose(fit.loglik, best_loglik(rows), rtol=0, atol=1e-5)


def test_the_errors_are_from_the_scores(rng):
    rows = simulated(rng, 3000)
    fit = MODEL.fit(rows)
    expected = fit.params["scale"] * np.sqrt([1 / 3000, 2 / 1000, 2 / 1000])
    assert_allclose(fit.stderr["coef"], expected, rtol=0.05)


def test_groups_in_different_units(rng):
    parts = [simulated(rng, 50) for _ in range(2)]
    fit = MODEL.fit(
        pd.concat([parts[0], parts[1].assign(y=1e4 * parts[1].y)]), by=[0] * 50 + [1] * 50
    )
    expected = best_loglik(parts[0]), best_loglik(parts[1]) - 50 * np.log(1e4)
    assert_allclose(fit.loglik, expected, rtol=0, atol=1e-5)


@pytest.mark.sweep  # the search runs to its limit first
def test_an_exact_fit_is_refused(rng):
    rows = simulated(rng, 30)
    with pytest.raises(ef.NoMLEError, match="exactly"):
        MODEL.fit(rows.assign(y=2 * rows.x))
