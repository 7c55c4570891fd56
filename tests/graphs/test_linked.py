"""Gaps in the inputs of regressions beside labels, against the mixture of joint Normals."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import expfam as ef

EDGES = [("a", "b"), ("a", "x"), ("b", "y"), ("x", "y"), ("a", "z"), ("x", "z"), ("y", "z")]
NUMBERS = ["x", "y", "z"]


def random_model(rng):
    def line(target, inputs, size):
        spread = ef.Normal(sd=rng.uniform(0.5, 1.5, size))
        values = {"intercept": rng.normal(size=size), "coef": rng.normal(size=(size, len(inputs)))}
        return ef.Regression(spread, target, inputs, **values)

    nodes = {
        "x": ef.Normal(mean=rng.normal(0, 2, 2), sd=rng.uniform(0.5, 1.5, 2)),
        "y": line("y", ["x"], 3),
        "z": line("z", ["x", "y"], 2),
    }
    tables = {"a": rng.dirichlet([9, 9]), "b": rng.dirichlet([9, 9, 9], 2)}
    return ef.BayesNet(EDGES, nodes, tables=tables)


def components(model):
    """For each pair of labels: its probability, and the mean and covariance of the numbers."""
    x, y, z = map(model.node, NUMBERS)
    for a, b in product(range(2), range(3)):
        slopes = np.array([[0, 0, 0], [*y.coef[b], 0, 0], [*z.coef[a], 0]])
        spread = np.linalg.inv(np.eye(3) - slopes)
        mean = spread @ [x.mean[a], y.intercept[b], z.intercept[a]]
        root = spread * [x.sd[a], y.parameter_values()["sd"][b], z.parameter_values()["sd"][a]]
        yield a, b, model.table("a")[a] * model.table("b")[a, b], mean, root @ root.T


def by_hand(model, row):
    """In each component: the log of the joint density, and the conditional means and variances."""
    values = row[NUMBERS].to_numpy(float)
    seen, logs, means, variances = ~np.isnan(values), [], [], []
    for a, b, share, mean, cov in components(model):
        inner = cov[np.ix_(seen, seen)]
        density = (
            stats.multivariate_normal.logpdf(values[seen], mean[seen], inner) if any(seen) else 0
        )
        agrees = not (abs(row.a - a) > 0 or abs(row.b - b) > 0)
        logs.append(np.log(share) + density if agrees else -np.inf)
        gain = cov[:, seen] @ np.linalg.inv(inner)
        means.append(mean + gain @ (values - mean)[seen])
        variances.append(np.diag(cov - gain @ cov[seen]))
    return np.array(logs), np.array(means), np.array(variances)


def holed(model, n_rows, rng):
    frame = model.sample(n_rows, rng=rng, backend="pandas").astype(float)
    return frame.mask(rng.random(frame.shape) < 0.3)


@pytest.mark.parametrize("seed", range(3))
def test_every_query(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng)
    frame = holed(model, 30, rng)
    logpdf, filled = model.logpdf(frame), model.impute(frame)
    means_of_x, shares_of_b = model.predict(frame, "x"), model.predict_proba(frame, "b")
    for i, row in frame.iterrows():
        logs, means, variances = by_hand(model, row)
        assert logpdf[i] == pytest.approx(special.logsumexp(logs), abs=1e-9)
        assert_allclose(filled.loc[i, NUMBERS].to_numpy(float), means[logs.argmax()], atol=1e-9)
        assert (filled.a[i], filled.b[i]) == divmod(logs.argmax(), 3)
        found, shares = model.infer(row.dropna().to_dict()), special.softmax(logs)
        assert_allclose(found.marginals["a"], shares.reshape(2, 3).sum(axis=1), atol=1e-12)
        if np.isnan(row.y):
            below = stats.norm.cdf(0.3, means[:, 1], np.sqrt(variances[:, 1]))
            assert found.marginals["y"].cdf(0.3) == pytest.approx(shares @ below)
        logs, means, _ = by_hand(model, row.mask(row.index == "x"))
        assert means_of_x[i] == pytest.approx(special.softmax(logs) @ means[:, 0])
        logs = by_hand(model, row.mask(row.index == "b"))[0]
        assert_allclose(shares_of_b[i], special.softmax(logs).reshape(2, 3).sum(axis=0))


@pytest.mark.sweep
def test_em_reaches_the_maximum_and_has_its_curvature(rng):
    truth = random_model(rng)
    frame, weights = holed(truth, 1500, rng), rng.integers(0, 3, 1500)
    fit = (
        truth.unset()
        .fit(frame, sample_weight=weights, solver=ef.EM(tol=1e-13))
        .with_stderr(frame, sample_weight=weights)
    )
    assert fit.loglik == pytest.approx(weights @ fit.model.logpdf(frame))
    for name in ("x.mean", "x.sd", "y.coef", "y.intercept", "z.sd", "z.coef"):
        value, stderr = fit.params[name], fit.stderr[name]
        assert (abs(value - truth.parameter_values()[name]) < 7 * stderr).all()
        step = 0.01 * stderr * rng.choice([-1, 1], value.shape)
        up, down = (
            weights @ fit.model.with_values({name: value + each}).logpdf(frame) - fit.loglik
            for each in (step, -step)
        )
        assert up < 0 and up == pytest.approx(down, rel=0.05)


def test_a_node_that_is_set_from_outside(rng):
    model = random_model(rng)
    y, done = model.node("y"), model.do({"x": 2.0})
    wanted = model.infer().marginals["b"] @ (y.intercept + 2 * y.coef[:, 0])
    assert done.infer().marginals["y"].mean == pytest.approx(wanted)


def test_other_families_are_refused():
    nodes = {"x": ef.Normal(mean=[0, 1], sd=1)}
    nodes["k"] = ef.Regression(ef.Poisson(), "k", "x", intercept=0, coef=[1])
    model = ef.BayesNet([("a", "x"), ("x", "k")], nodes, tables={"a": [0.5, 0.5]})
    with pytest.raises(ef.DataError, match="'x' is missing where its child 'k'"):
        model.logpdf(pd.DataFrame({"a": [0], "x": [np.nan], "k": [1]}))
    with pytest.raises(ef.DataError, match="needs a value for 'x'"):
        model.infer().marginals["k"]
