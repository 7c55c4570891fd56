"""In the tables of docs/coming-from.md, both sides of each row of code give the same answer."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.genmod import families

import expfam as ef

PAGE = (Path(__file__).resolve().parents[1] / "docs" / "coming-from.md").read_text(encoding="utf-8")
# pgmpy's inference imports its own deprecated modules.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:pgmpy")


def each_row(heading, count):
    """Those of a table that have one expression on each side. The count guards the parsing."""
    table = PAGE.split(f"### {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| `([^`]+)` \| `([^`]+)` \|$", table, re.MULTILINE)
    rows = [row for row in rows if "." in row[1]]
    assert len(rows) == count
    return pytest.mark.parametrize(("theirs", "ours"), rows, ids=[theirs for theirs, _ in rows])


def both(theirs, ours, **names):
    names |= {"ef": ef, "np": np}
    return eval(theirs, names), eval(ours, names)


@each_row("Distributions", 26)
def test_scipys_distributions(theirs, ours):
    values = {"a": 2.3, "b": 3.1, "c": 0.2, "m": 0.7, "s": 1.9, "n": 6, "p": 0.35}
    peer, model = both(f"stats.{theirs}", ours, stats=stats, **values)
    x = peer.ppf([0.1, 0.5, 0.9])
    assert_allclose(model.cdf(x), peer.cdf(x), rtol=1e-9)


@each_row("Calls", 4)
def test_scipys_fits(theirs, ours, rng):
    x, censored = rng.gamma(2.5, 1.5, 100), rng.random(100) < 0.2
    names = {"gamma": stats.gamma, "CensoredData": stats.CensoredData}
    (shape, _, scale), fit = both(theirs, ours, x=x, censored=censored, **names)
    assert_allclose([fit.params["shape"], fit.params["scale"]], [shape, scale], rtol=1e-3)


@pytest.fixture
def df(rng):
    x = rng.uniform(0, 1, 300)
    columns = {"x": x, "t": rng.uniform(1, 2, 300), "w": rng.integers(1, 4, 300)}
    return pd.DataFrame({**columns, "g": np.arange(300) % 20, "y": rng.gamma(2, 1 + x)})


@pytest.mark.filterwarnings("ignore:The InversePower link")
@each_row("Models", 9)
def test_statsmodels_models(theirs, ours, df):
    if "Bernoulli" in ours or "Categorical" in ours:
        df["y"] = np.digitize(df.y, [2] if "Bernoulli" in ours else [2, 4])
    elif "Gamma" not in ours:
        df["y"] = df.y.round()
    names = {"smf": smf, "families": families, "links": families.links}
    res, fit = both(theirs, ours, df=df, f="y ~ x", **names)
    estimates = [np.ravel(fit.params[name]) for name in ("intercept", "coef")]
    assert_allclose(estimates, np.reshape(res.params[:2].to_numpy(), (2, -1)), rtol=1e-3)
    if "size" in fit.params:
        assert 1 / fit.params["size"] == pytest.approx(res.params["alpha"], rel=1e-3)
    if "Gamma" in ours:
        assert fit.loglik > res.llf
    else:
        assert fit.loglik == pytest.approx(res.llf)


@each_row("Results", 8)
def test_statsmodels_results(theirs, ours, df):
    res, fit = smf.ols("y ~ x + t", df).fit(), ef.Regression(ef.Normal(), "y ~ x + t").fit(df)
    expected, found = both(theirs, ours, res=res, fit=fit, df=df)
    assert_allclose(np.hstack(found) if isinstance(found, tuple) else found, expected, rtol=1e-8)
    assert fit.aic == pytest.approx(res.aic + 2)


@pytest.fixture
def network(rng):
    """The names that the rows on pgmpy use. Its import alone takes seconds."""
    from pgmpy import inference, models, parameter_estimator

    a = rng.integers(0, 2, 60)
    b = a + rng.integers(0, 2, 60) * (rng.random(60) < 0.7) - a * (rng.random(60) < 0.3)
    b[:6], a[:6] = [0, 1, 2] * 2, [0, 0, 0, 1, 1, 1]
    df = pd.DataFrame({"a": a, "b": b, "c": (rng.random(60) < (1 + a + b) / 5) * 1})
    edges = [("a", "b"), ("a", "c"), ("b", "c")]
    bn, model = models.DiscreteBayesianNetwork(edges).fit(df), ef.BayesNet(edges).fit(df).model
    theirs = vars(inference) | vars(models) | vars(parameter_estimator)
    return theirs | {"df": df, "edges": edges, "bn": bn, "model": model}


@pytest.mark.sweep
@each_row("Fitting", 3)
def test_pgmpys_fits(theirs, ours, network):
    bn, model = both(theirs, ours, **network)
    assert_allclose(np.moveaxis(model.table("c"), -1, 0), bn.get_cpds("c").values)


@pytest.mark.sweep
@each_row("Queries", 6)
def test_pgmpys_queries(theirs, ours, network):
    expected, found = both(theirs, ours, **network)
    if isinstance(found, dict):
        assert found == expected
    else:
        assert_allclose(found, expected)
