"""Bayesian networks."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from brute import all_rows, marginal, quick_first
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import expfam as ef


def random_net(rng, n=6):
    cards = rng.integers(2, 4, n)
    edges = [(i, j) for j in range(n) for i in range(j) if rng.random() < 0.45]
    tables = {
        j: rng.dirichlet(np.ones(cards[j]), [cards[i] for i, k in edges if k == j])
        for j in range(n)
    }
    return ef.BayesNet(edges, range(n), tables=tables)


def brute(model):
    rows, mass = all_rows(model), 1.0
    for v in model.nodes:
        mass = mass * model.table(v)[tuple(rows[:, [*model.parents(v), v]].T)]
    return rows, mass


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(6))
def test_queries_and_one_em_step_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    model = random_net(rng)
    (rows, mass), shape = brute(model), [len(s) for s in model.states.values()]
    drawn = model.sample(30_000, rng=rng).to_numpy()
    assert (
        stats.chisquare(
            np.bincount(drawn[:, 5]), 30_000 * marginal(mass.reshape(shape), [5])
        ).pvalue
        > 1e-4
    )
    holed = np.where(rng.random((40, 6)) < 0.4, np.nan, drawn[:40])
    agree = ((holed[:, None] == rows) | np.isnan(holed)[:, None]).all(axis=2) * mass
    assert_allclose(model.logpdf(holed), np.log(agree.sum(axis=1)), atol=1e-13)
    assert_array_equal(model.impute(holed), rows[agree.argmax(axis=1)])
    posterior = model.infer(dict(enumerate(holed[0])))
    assert_allclose(
        posterior.joint([4, 0]), marginal((agree[0] / agree[0].sum()).reshape(shape), [4, 0])
    )
    others = (
        np.delete((holed[:, None] == rows) | np.isnan(holed)[:, None], 2, axis=2).all(axis=2) * mass
    )
    expected = (others / others.sum(axis=1, keepdims=True)) @ (rows[:, [2]] == range(shape[2]))
    assert_allclose(model.predict_proba(holed, 2), expected)
    kept = ~np.isnan(holed).all(axis=1)
    weights = (agree / agree.sum(axis=1, keepdims=True))[kept].sum(axis=0)
    with pytest.warns(ef.ConvergenceWarning):
        step = model.unset().fit(holed, start=model, solver=ef.EM(max_iter=1)).model
    whole = model.unset().fit(rows, sample_weight=weights)
    for v in model.nodes:
        assert_allclose(step.table(v), whole.model.table(v), atol=1e-12)
    assert pickle.loads(pickle.dumps(whole)).model == whole.model != model


def test_missing_cells_and_latent_nodes():
    data = {"A": [0, 0, 1, 0, 1, 1, None, None, None], "B": [0, 0, 0, 1, 1, 1, 0, 0, 0]}
    fit = ef.BayesNet([("A", "B")]).fit(data)
    assert_allclose(
        [fit.model.table("A")[0], fit.model.table("B")[0, 0]], [5 / 9, 4 / 5], atol=1e-6
    )
    assert fit.n_missing == 3 and fit.with_stderr(data).stderr["B.probs"].shape == (2, 2)
    rows = dict.fromkeys("ABC", [0] * 8 + [1] * 2)
    fit = ef.BayesNet([("H", name) for name in "ABC"], latent=["H"]).fit(rows, rng=0)
    assert_allclose(sorted(fit.model.table("H")), [0.2, 0.8], atol=1e-6)
    smoothed = ef.BayesNet([("A", "B")]).fit(data, pseudocount=1)
    assert (np.diff(smoothed.trace) > -1e-12).all() and smoothed.loglik == pytest.approx(
        smoothed.model.logpdf(data).sum()
    )


def test_labels_orders_statistics_and_unseen_parents():
    model = ef.BayesNet([("size", "sold")], states={"size": ["low", "mid", "high"]})
    frame = pd.DataFrame(
        {"other": 0.5, "sold": [True, False, True, True], "size": ["high", "high", "low", "low"]}
    )
    fit = model.fit(frame)
    assert fit.model.states == {"size": ("low", "mid", "high"), "sold": (False, True)}
    assert (
        fit.model.table("sold").tolist() == [[0, 1], [0.5, 0.5], [0.5, 0.5]]
        and "size=mid" in fit.notes[0]
    )
    assert fit.stderr["sold.probs"][2, 0] == pytest.approx(0.5 / 2**0.5) and fit.n_params == 5
    assert (
        model.fit(model.stats(frame[2:]) + model.stats(pl.from_pandas(frame[:2]))).model
        == fit.model
    )
    holed = frame.assign(size=["high", None, "low", None]).set_axis([9, 7, 5, 3])
    for data in (holed, pl.from_pandas(holed)):
        filled = fit.model.impute(data)
        assert type(filled) is type(data) and list(filled["size"]) == ["high", "high", "low", "low"]
    assert fit.model.sample(4, rng=0, backend="polars")["size"].dtype == pl.Enum(
        ["low", "mid", "high"]
    )
    with pytest.raises(ef.DataError, match=r"'size' needs one of.*'huge'"):
        model.fit(frame.assign(size=["low", "low", "huge", "low"]))


def test_every_column_type_counts_alike():
    columns = [pd.Series([0, 1, None, 1], dtype=kind) for kind in (float, "Int8", "category")]
    columns += [pl.Series([0, 1, None, 1], dtype=kind) for kind in (pl.Float64, pl.Int8)]
    columns += [
        pd.Series(["0", "1", None, "1"]),
        *(pl.Series(["0", "1", None, "1"], dtype=k) for k in (pl.String, pl.Categorical)),
    ]
    for column in columns:
        assert_allclose(ef.BayesNet([], ["x"]).fit({"x": column}).model.table("x"), [1 / 3, 2 / 3])


def test_refusals():
    copy, xor = np.eye(2), np.eye(2)[[[0, 1], [1, 0]]]
    gate = ef.BayesNet(
        [tuple(e) for e in ("AB", "AC", "BD", "CD")],
        tables={"A": [0.5, 0.5], "B": copy, "C": copy, "D": xor},
    )
    assert gate.infer().marginals["D"][1] == 0
    wide = ef.BayesNet([(i, "child") for i in range(40)])
    for call, error, message in [
        (lambda: gate.infer({"D": 1}), ef.DataError, "impossible"),
        (lambda: gate.infer({"E": 1}), ef.DataError, "no node 'E'"),
        (lambda: wide.fit({name: [0, 1] for name in wide.nodes}), ef.TooLargeError, "'child'"),
        (lambda: ef.BayesNet([("a", "b"), ("b", "a")]), ValueError, "cycle: 'a' → 'b' → 'a'"),
        (lambda: ef.BayesNet([("a", "b")]).fit({"a": [0]}), ef.DataError, "no column 'b'"),
        (lambda: ef.BayesNet([], ["a"]).fit({"a": [0.5]}), ef.DataError, "'a' holds 0.5"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_hybrid_networks(rng):
    fit = ef.BayesNet([("G", "X")], {"X": ef.Normal()}).fit(
        {"G": list("aabb"), "X": [1, 3, 10, 14]}
    )
    assert_allclose([fit.model.node("X").mean, fit.model.node("X").var], [[2, 12], [1, 4]])
    densities = stats.norm.pdf(5, [2, 12], [1, 2])
    assert_allclose(fit.model.infer({"X": 5}).marginals["G"], densities / densities.sum())
    assert fit.cov.shape == (6, 6) and "X.mean[G=b]" in fit.summary()
    line = ef.Regression(ef.Poisson(), "Y", "X", intercept=[0, 1], coef=[[0.5], [-0.2]])
    nodes = {"X": ef.Normal(mean=[0, 3], sd=1), "Y": line}
    truth = ef.BayesNet([("G", "X"), ("G", "Y"), ("X", "Y")], nodes, tables={"G": [0.3, 0.7]})
    frame = truth.sample(3000, rng=rng)
    holed = frame.assign(
        G=frame.G.mask(rng.random(3000) < 0.5), Y=frame.Y.mask(rng.random(3000) < 0.1)
    )
    for data in (frame, holed):
        fit = truth.unset().fit(data)
        assert (
            fit.loglik == pytest.approx(fit.model.logpdf(data).sum())
            and fit.loglik > truth.logpdf(data).sum()
        )
        assert_allclose(fit.model.node("Y").coef, line.coef, atol=0.1)
    hidden = ef.BayesNet([("H", "X")], {"X": ef.Normal()}, latent="H").fit(frame, rng=0)
    assert hidden.loglik == pytest.approx(ef.Mixture(ef.Normal(), 2).fit(frame.X, rng=0).loglik)
    with pytest.raises(ef.DataError, match="'X' is missing where its child 'Y'"):
        truth.logpdf(frame.assign(X=np.nan))


def test_linear_gaussian_networks(rng):
    x = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 3))
    nodes = {
        "a": ef.Normal(),
        "b": ef.Regression(ef.Normal(), "b", "a"),
        "c": ef.Regression(ef.Normal(), "c", ["a", "b"]),
    }
    model = ef.BayesNet([("a", "b"), ("a", "c"), ("b", "c")], nodes)
    for rows in (x, np.where(rng.random(x.shape) < 0.2, np.nan, x)):
        fit, joint = model.fit(rows), ef.MultivariateNormal().fit(rows)
        assert fit.loglik == pytest.approx(joint.loglik) == fit.model.logpdf(rows).sum()
        assert_allclose(fit.model.to_multivariate_normal().cov, joint.model.cov, rtol=1e-4)
    given = fit.model.to_multivariate_normal().condition({"a": 1, "b": 2})
    last = fit.model.node("c")
    assert_allclose(
        [given.mean[0], given.var[0]], [last.intercept + last.coef @ [1, 2], last.sd**2]
    )


def test_real_networks(shared):
    frame = pd.read_csv(shared / "bn_data" / "learning.test.csv")
    fit = ef.BayesNet([tuple(edge) for edge in ("AB", "AD", "CD", "BE", "FE")]).fit(frame)
    assert_allclose(
        [fit.loglik, fit.n_params, -fit.bic / 2],
        [-23832.131772, 41, -24006.734232],
        atol=1e-6,
        rtol=0,
    )
    marks = pd.read_csv(shared / "classic" / "marks.csv")
    fit = ef.MultivariateNormal(graph=[["MECH", "VECT", "ALG"], ["ALG", "ANL", "STAT"]]).fit(marks)
    assert_allclose(
        ef.lr_test(fit, ef.MultivariateNormal().fit(marks))[:2], [0.895712, 4], atol=1e-6
    )
    assert abs(fit.model.precision[0, 4]) < 1e-15 and np.isfinite(fit.stderr["cov"]).all()


@pytest.mark.parametrize("n_rows", quick_first(1, [20_000, 1_000_000]))
def test_em_recovers_alarm(n_rows, shared, rng):
    truth = ef.read_bif(shared / "bif" / "alarm.bif")
    whole = truth.sample(n_rows, rng=rng)
    fit = truth.unset().fit(whole.mask(rng.random(whole.shape) < 0.2), solver=ef.EM(tol=1e-6))
    errors = truth.unset().fit(whole).stderr
    for name, table in fit.params.items():
        common = errors[name] < 0.01
        assert np.all(
            np.abs(table - truth.parameter_values()[name])[common]
            < 12 * errors[name][common] + 1e-3
        )
    assert fit.status in ("converged", "boundary")


def test_states_that_no_row_shows_are_told_apart(rng):
    x, g = rng.normal(np.repeat([0, 10, 20], 200)), np.r_[np.zeros(20), np.full(580, np.nan)]
    fit = ef.BayesNet([("g", "x")], {"x": ef.Normal()}, {"g": 3}).fit({"g": g, "x": x}, rng=0)
    assert_allclose(np.sort(fit.params["x.mean"]), x.reshape(3, -1).mean(axis=1))
    rows = {name: [0] * 50 + [1] * 50 + [None] * 2 for name in "xyz"} | {"h": [None] * 100 + [0, 1]}
    fit = ef.BayesNet([("h", name) for name in "xyz"]).fit(rows, rng=0)
    assert_allclose(fit.loglik, 102 * np.log(0.5))


def test_em_reports_collapse_and_separation():
    fit = ef.BayesNet([("g", "x")], {"x": ef.Normal()}).fit(
        {"g": [*"aab", None], "x": [0, 1, 10, None]}
    )
    assert fit.status == "boundary" and "g=b has its sd at the floor" in fit.summary()
    assert_allclose(fit.params["x.mean"], [0.5, 10])
    nodes = {"x": ef.Normal(), "y": ef.Regression(ef.Bernoulli(), "y", "x")}
    rows = {
        "g": [0] * 4 + [1] * 4 + [None],
        "x": [1, 2, 3, 4] * 2 + [2],
        "y": [0, 0, 1, 1, 0, 1, 0, 1, 0],
    }
    fit = ef.BayesNet([("g", "x"), ("g", "y"), ("x", "y")], nodes).fit(rows)
    assert fit.status == "boundary" and "y.coef grows without limit" in fit.summary()
    rows["x"] = 1000 * (np.array(rows["x"]) - 2.5)  # in which no coefficient is large
    fit = ef.BayesNet([("g", "x"), ("g", "y"), ("x", "y")], nodes).fit(rows)
    assert fit.status == "boundary" and "level in coef" in fit.summary()


@pytest.mark.parametrize("form", [list, iter, "bools", "ints", "frame"])
def test_forms_of_a_gaussian_graph(form, rng):
    frame = pd.DataFrame(rng.normal(size=(50, 3)), columns=[*"xyz"])
    matrix = np.eye(3, k=1) + np.eye(3, k=-1)
    forms = {
        "bools": (matrix > 0).tolist(),
        "ints": matrix.astype(int),
        "frame": pd.DataFrame(matrix, [*"xyz"], [*"xyz"]),
    }
    graph = forms[form] if isinstance(form, str) else form(zip("xy", "yz", strict=True))
    fit = ef.MultivariateNormal(graph=graph).fit(frame)
    assert fit.n_params == 8 and abs(fit.model.precision[0, 2]) < 1e-12


def test_numbered_nodes_are_column_numbers():
    model = ef.BayesNet([(0, 2), (1, 2)]).fit(np.array([[0, 5, 7], [1, 6, 8]])).model
    assert model.states[1] == (5, 6)


def test_more_refusals():
    net, rows = ef.BayesNet([("a", "b")]), {"a": [0, 1, 1], "b": [1, 2, 1]}
    with pytest.raises(ef.DataError, match=r"0\.5"):
        net.fit({**rows, "a": [0.5, 1, 1]})
    with pytest.raises(ValueError, match="sample_weight"):
        net.fit(net.stats(rows), sample_weight=[1, 2, 3])
    with pytest.raises(ef.DataError, match="has 7 at index 1"):
        net.fit(rows).model.logpdf({**rows, "a": [0, 7, 1]})


def test_impute_keeps_the_types_of_the_columns():
    kind = pd.CategoricalDtype(["y", "x", "z"], ordered=True)
    frame = pd.DataFrame(
        {
            "a": pd.array(["x", "y", None], kind),
            "b": pd.array([None, 1, 0], "Int8"),
            "c": ["u", None, "v"],
        }
    )
    net = ef.BayesNet([("a", "b"), ("b", "c")], states={"a": ["x", "y"]})
    filled = net.fit(frame, pseudocount=1).model.impute(frame)
    assert filled.dtypes.equals(frame.dtypes) and filled.notna().all(axis=None)
