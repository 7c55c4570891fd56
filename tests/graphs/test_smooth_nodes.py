"""Nodes whose family is only a log density."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from own_families import GeneralisedPoisson, Lomax, OwnNormal, StudentT
from scipy import optimize, special, stats

import expfam as ef

SHARES = [0.4, 0.6]
TRUTHS = {
    "lomax": Lomax(shape=[4, 1.5], scale=[1, 40]),
    "counts": GeneralisedPoisson(rate=[2, 12], excess=[0.2, 0.4]),
}


@pytest.fixture(params=TRUTHS)
def family(request):
    return TRUTHS[request.param]


def network(family, **options):
    return ef.BayesNet([("g", "x")], {"x": family}, **options)


def rows_of(family, n=800):
    return network(family, tables={"g": SHARES}).sample(n, rng=1, backend="pandas")


def joint_log_densities(family, shares, x):
    return np.log(shares) + family.log_density(np.asarray(x, float)[:, None])


def direct_maximum(family, g, x):
    """The log-likelihood, and the estimates and their errors, by SciPy from the truth."""
    allowed = np.isnan(g)[:, None] | (g[:, None] == [0, 1])

    def loss(theta):
        member = family.with_values(dict(zip(family.domains, theta[1:].reshape(2, 2), strict=True)))
        table = joint_log_densities(member, [theta[0], 1 - theta[0]], x)
        return -special.logsumexp(np.where(allowed, table, -np.inf), axis=1).sum()

    start = np.append(SHARES[0], list(family.parameter_values().values()))
    with np.errstate(all="ignore"):
        found = optimize.minimize(lambda logs: loss(np.exp(logs)), np.log(start), jac="3-point")
    theta = np.exp(found.x)
    steps = np.diag(1e-4 * theta)
    bends = [
        [
            loss(theta + a + b) - loss(theta + a - b) - loss(theta - a + b) + loss(theta - a - b)
            for b in steps
        ]
        for a in steps
    ]
    information = np.array(bends) / (4e-8 * np.outer(theta, theta))
    return -found.fun, theta, np.sqrt(np.diag(np.linalg.inv(information)))


def flattened(values, family):
    return np.concatenate([values["g.probs"][:1], *(values[f"x.{n}"] for n in family.domains)])


def test_whole_rows_give_the_fit_of_each_group(family):
    frame = rows_of(family)
    weights = np.arange(len(frame)) % 3
    fit = network(family.unset()).fit(frame, sample_weight=weights)
    alone = [
        family.unset().fit(frame.x[frame.g == g], sample_weight=weights[frame.g == g])
        for g in (0, 1)
    ]
    for name in family.domains:
        assert_allclose(fit.params[f"x.{name}"], [f.params[name] for f in alone], rtol=1e-5)
        assert_allclose(fit.stderr[f"x.{name}"], [f.stderr[name] for f in alone], rtol=1e-3)
    assert_allclose(np.asarray(fit.cov)[2::2, 2::2], alone[0].cov, rtol=1e-3)
    of_parent = ef.Categorical().fit(frame.g, sample_weight=weights)
    assert_allclose(fit.loglik, of_parent.loglik + sum(f.loglik for f in alone))
    assert fit.n_params == 5 and fit.status == "converged"


def test_a_node_with_no_parents_may_have_gaps(family):
    x = rows_of(family).query("g == 1").x.to_numpy(float, copy=True)
    x[::10] = np.nan
    fit, alone = ef.BayesNet([], {"x": family.unset()}).fit({"x": x}), family.unset().fit(x)
    assert_allclose(fit.loglik, alone.loglik)
    for name in family.domains:
        assert_allclose(fit.params[f"x.{name}"], alone.params[name])
        assert_allclose(fit.stderr[f"x.{name}"], alone.stderr[name])


def test_an_unseen_combination_takes_the_fit_of_all_the_rows(family):
    frame = rows_of(family)
    net = ef.BayesNet([("g", "x"), ("h", "x")], {"x": family.unset()})
    fit, pooled = net.fit(frame.assign(h=frame.g)), family.unset().fit(frame.x)
    each = family.unset().fit(frame.x, by=frame.g)
    for name in family.domains:
        assert_allclose(np.diag(fit.params[f"x.{name}"]), each.params[name], rtol=1e-5)
        assert_allclose(fit.params[f"x.{name}"][0, 1], pooled.params[name])
        assert np.isnan(fit.stderr[f"x.{name}"][0, 1])
    assert "g=0, h=1; g=1, h=0" in fit.notes[0]


def test_em_with_gaps_reaches_the_direct_maximum(family, rng):
    frame = rows_of(family)
    holed = frame.assign(g=frame.g.mask(rng.random(len(frame)) < 0.5))
    fit = network(family.unset()).fit(holed).with_stderr(holed)
    loglik, estimates, errors = direct_maximum(family, holed.g.to_numpy(), holed.x)
    assert_allclose(fit.loglik, loglik, atol=1e-4, rtol=0)
    assert np.all(np.abs(flattened(fit.params, family) - estimates) < 0.02 * errors)
    assert_allclose(flattened(fit.stderr, family), errors, rtol=0.02)
    assert (np.diff(fit.trace) > -1e-9).all()


def test_em_with_a_latent_parent_reaches_the_direct_maximum(family):
    frame = rows_of(family)
    fit = network(family.unset(), latent="g").fit(frame, rng=0)
    loglik, *_ = direct_maximum(family, np.full(len(frame), np.nan), frame.x)
    assert_allclose(fit.loglik, loglik, atol=1e-3, rtol=0)


def test_em_holds_fixed_parameters_and_skips_gaps_in_the_node(rng):
    frame = rows_of(TRUTHS["lomax"])
    holed = frame.mask(rng.random(frame.shape) < 0.2)
    fit = network(Lomax(shape=[4, 1.5])).fit(holed)
    assert fit.params["x.shape"].tolist() == [4, 1.5]
    assert_allclose(fit.params["x.scale"], [1, 40], rtol=0.2)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_starts_do_not_depend_on_the_units(unit, rng):
    rows = {"x": unit * rng.normal(np.repeat([100, 104], 100))}
    own = network(OwnNormal(), latent="g").fit(rows, rng=0, solver=ef.EM(restarts=2))
    built_in = network(ef.Normal(), latent="g").fit(rows, rng=0)
    assert_allclose(own.loglik, built_in.loglik, atol=1e-4, rtol=0)
    errors = [np.sort(fit.with_stderr(rows).stderr["x.mean"]) for fit in (own, built_in)]
    assert_allclose(*errors, rtol=0.02)


def test_groups_need_no_maximum_together(rng):
    g = np.repeat([0, 1], 300)
    rows = {"g": g, "x": 20 * g + rng.standard_t(4, 600)}
    with pytest.raises(ef.NoMLEError):
        StudentT().fit(rows["x"])
    fit = network(StudentT(), states={"g": 3}).fit(rows)
    assert_allclose(fit.params["x.location"][:2], [0, 20], atol=0.2)
    hidden = network(StudentT(), latent="g").fit(rows, rng=0, solver=ef.EM(restarts=3))
    assert_allclose(np.sort(hidden.params["x.location"]), [0, 20], atol=0.2)


def test_queries_follow_the_density(family):
    net, frame = network(family, tables={"g": SHARES}), rows_of(family, 20)
    table = joint_log_densities(family, SHARES, frame.x)
    assert_allclose(net.logpdf(frame), table[np.arange(20), frame.g])
    assert_allclose(net.logpdf(frame.assign(g=None)), special.logsumexp(table, axis=1))
    assert_allclose(net.predict_proba(frame, "g"), special.softmax(table, axis=1))
    assert_allclose(net.infer({"x": frame.x[0]}).marginals["g"], special.softmax(table[0]))
    assert net.impute(frame.assign(g=np.nan)).g.tolist() == table.argmax(axis=1).tolist()
    assert net.logpdf({"g": [0], "x": [-1]})[0] == -np.inf


def test_draws_follow_their_own_group(family):
    frame = rows_of(family, 5000)
    for g, x in frame.groupby("g").x:
        member, edges = family.members_at(g), np.unique(np.quantile(x, [0.2, 0.4, 0.6, 0.8]))
        expected = len(x) * np.diff([0, *member.cdf(edges), 1])
        assert stats.chisquare(np.bincount(np.searchsorted(edges, x)), expected).pvalue > 1e-4


def test_partitions_give_the_same_fit():
    frame = rows_of(TRUTHS["lomax"])
    dask = pytest.importorskip("dask.dataframe")
    net = network(Lomax())
    assert_allclose(net.fit(dask.from_pandas(frame, npartitions=2)).loglik, net.fit(frame).loglik)


def test_errors_name_the_node(rng):
    frame = pd.DataFrame({"g": np.repeat([0, 1], 200), "x": rng.pareto(1, 400)})
    with pytest.raises(ef.DataError, match=r"Node 'x'.*-1"):
        network(Lomax()).fit(frame.assign(x=frame.x.mask(frame.index == 7, -1)))
    light_tail = frame.x.mask(frame.g == 1, rng.random(400))
    with pytest.raises(ef.NoMLEError, match="Node 'x': its rows with g=1"):
        network(Lomax()).fit(frame.assign(x=light_tail))
