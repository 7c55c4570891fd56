"""Soft evidence, interventions, predictions and graphs, against sums by hand."""

import pickle
import tracemalloc

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from brute import joint, marginal, random_ising, random_network
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import expfam as ef

STICKY = [[0.9, 0.1], [0.2, 0.8]]
PAIR = ef.BayesNet([("a", "b")], tables={"a": [0.5, 0.5], "b": STICKY})
SEEN = {"b": {0: 0.2, 1: 0.8}}


def hybrid():
    line = ef.Regression(ef.Normal(sd=[1, 2]), "y", "x", intercept=[0, 10], coef=[[1], [-1]])
    nodes = {"x": ef.Normal(mean=[0, 3], sd=1), "y": line, "k": ef.Poisson(rate=[1, 5])}
    edges = [("a", "b"), ("a", "x"), ("b", "y"), ("x", "y"), ("b", "k")]
    return ef.BayesNet(edges, nodes, tables={"a": [0.5, 0.5], "b": STICKY})


def test_soft_evidence():
    for method in ("exact", "loopy"):
        found = PAIR.infer(SEEN, method)
        assert found.marginals["a"][1] == pytest.approx(0.68 / 0.94)
        assert np.exp(found.log_partition) == pytest.approx(0.47)
    sampled = PAIR.infer({"b": pd.Series({1: 8, 0: 2})}, "gibbs", rng=0)
    assert abs(sampled.marginals["a"][1] - 0.68 / 0.94) < 4.5 * sampled.stderr["a"][1]
    for given, message in [
        ({0: 1}, "has none for"),
        ({0: 1, 1: 1, 2: 1}, "no state 2"),
        ({0: -1, 1: 1}, "from 0"),
        ({0: np.nan, 1: 1}, "from 0"),
        ({0: 0, 1: 0}, "impossible"),
    ]:
        with pytest.raises(ef.DataError, match=message):
            PAIR.infer({"b": given})


@pytest.mark.parametrize("seed", range(25))
def test_the_likeliest_state_of_some_variables(seed):
    rng = np.random.default_rng(seed)
    model = random_network(rng, 7, zeros=0.2) if seed % 5 else random_ising(rng, 7)
    evidence = {2: model.states[2][0]} if seed % 2 else {}
    names = rng.choice(7, rng.integers(1, 6), replace=False).tolist()
    table, found = (
        marginal(joint(model, evidence)[1], names),
        model.infer(evidence).most_probable(names),
    )
    assert list(found) == names
    assert table[tuple(model.states[v].index(found[v]) for v in names)] == pytest.approx(
        table.max()
    )


def test_the_likeliest_state_of_many_needs_no_joint_table():
    model = ef.MarkovNet([(i, i + 1) for i in range(199)], 2, [STICKY] * 199)
    assert set(model.infer().most_probable(range(0, 200, 2)).values()) == {0}


def test_do_is_the_back_door_adjustment(rng):
    of_x, of_y = rng.dirichlet([1, 1], 3), rng.dirichlet([1, 1], (3, 2))
    tables = {"z": [0.2, 0.3, 0.5], "x": of_x, "y": of_y}
    model = ef.BayesNet(
        [("z", "x"), ("z", "y"), ("x", "y")], states={"x": ["no", "yes"]}, tables=tables
    )
    done = model.do({"x": "yes"})
    assert_allclose(done.infer().marginals["y"], np.dot(tables["z"], of_y[:, 1]))
    assert_allclose(done.infer().marginals["z"], tables["z"])
    assert done.nodes == model.nodes and set(done.sample(20, rng=0)["x"]) == {"yes"}
    for settings in ({"x": "maybe"}, {"w": 0}, {"x": ["no"]}, {"x": None}):
        with pytest.raises(ef.DataError):
            model.do(settings)


def test_do_and_predict_in_a_linear_network():
    nodes = {
        "z": ef.Normal(mean=1, sd=1),
        "x": ef.Regression(ef.Normal(sd=1), "x", "z", intercept=0, coef=[1]),
        "y": ef.Regression(ef.Normal(sd=1), "y", ["x", "z"], intercept=0, coef=[2, 3]),
    }
    model = ef.BayesNet([("z", "x"), ("x", "y"), ("z", "y")], nodes)
    done = model.do({"x": 5})
    normal = done.to_multivariate_normal()
    assert normal.columns == ("z", "y") and normal.mean.tolist() == [1, 13]
    assert done.sample(4000, rng=0)["y"].mean() == pytest.approx(13, abs=0.25)
    assert_allclose(model.predict({"x": [5, 5], "z": [0, np.nan]}, "y"), [10, 10 + 3 * 3])


def test_the_marginal_of_a_leaf():
    model = hybrid()
    of_b = model.infer(SEEN).marginals["b"]
    counts = model.infer(SEEN).marginals["k"]
    assert counts.pdf(2) == pytest.approx(of_b @ stats.poisson.pmf(2, [1, 5]))
    found = pickle.loads(pickle.dumps(model.infer({"x": 2.0}))).marginals
    assert list(found) == ["a", "b"] and found["x"] == ef.PointMass(value=2)
    assert found["y"].cdf(4) == pytest.approx(found["b"] @ stats.norm.cdf(4, [2, 8], [1, 2]))
    assert model.infer({"a": 1}).marginals["x"] == ef.Normal(mean=3, sd=1)
    with pytest.raises(KeyError):
        found["z"]


def test_predict():
    model, nothing = hybrid(), [None, None]
    rows = {"a": nothing, "b": [None, 1], "x": [2.0, 0.0], "k": [np.nan, 3]}
    wanted = [model.infer({"x": 2.0}).marginals["y"].mean, 10]
    assert_allclose(model.predict(rows, "y"), wanted)
    assert model.predict({**rows, "y": nothing}, "a").tolist() == [1, 0]


def test_the_bdeu_prior():
    rows, net = {"a": [0, 0, 0, 1], "b": [0, 0, 1, 2]}, ef.BayesNet([("a", "b")])
    model = net.fit(rows, equivalent_sample_size=6).model
    assert_allclose(model.table("a"), [0.6, 0.4])
    assert_allclose(model.table("b"), [[3 / 6, 2 / 6, 1 / 6], [1 / 4, 1 / 4, 2 / 4]])
    # A row that lacks its leaf tells only of the parent.
    holed = net.fit({"a": [*rows["a"], 1], "b": [*rows["b"], None]}, equivalent_sample_size=6).model
    assert_allclose(holed.table("b"), model.table("b"), atol=1e-5)
    with pytest.raises(ValueError, match="not both"):
        net.fit(rows, pseudocount=1, equivalent_sample_size=1)


def test_networkx_both_ways():
    arrows = nx.DiGraph([("b", "c"), ("a", "c")])
    arrows.add_node("alone")
    model = ef.BayesNet(arrows, {"a": ef.Categorical()})
    assert model.parents("c") == ("b", "a") and nx.utils.graphs_equal(model.to_networkx(), arrows)
    lines = arrows.to_undirected()
    for each in (ef.Ising(lines), ef.MarkovNet(lines)):
        assert nx.utils.graphs_equal(each.to_networkx(), lines)
    weighted = ef.Ising(lines, field=0, coupling=[0.5, 0]).to_networkx()
    assert list(weighted.edges(data="weight")) == [("b", "c", 0.5)] and len(weighted) == 4
    normal = ef.MultivariateNormal(graph=nx.path_graph(3)).fit(np.tri(5, 3, -1)).model
    assert list(normal.to_networkx().edges) == [(0, 1), (1, 2)]
    for kind, graph in ((ef.BayesNet, lines), (ef.Ising, arrows)):
        with pytest.raises(ValueError, match="directed"):
            kind(graph)


def test_the_picture_of_a_graph(rng):
    fit = hybrid().unset().fit(hybrid().sample(300, rng=0))
    ax = fit.plot(kind="graph", ax=Figure().subplots())
    heights = {label.get_text(): label.get_position()[1] for label in ax.texts}
    assert len(ax.patches) == 5 and all(heights[a] > heights[b] for a, b in fit.model.edges)
    for other in (
        ef.Ising(1).fit([[1], [-1]]),
        ef.Ising(4).fit(rng.choice([-1, 1], (99, 4))),
        ef.MultivariateNormal().fit(rng.normal(size=(99, 5)), l1="ebic"),
    ):
        ax = other.plot(kind="graph", ax=Figure().subplots())
        ax.figure.draw_without_rendering()
        assert len(ax.patches) == other.model.to_networkx().number_of_edges()


def test_the_names_in_a_picture_do_not_overlap(rng):
    x = rng.normal(size=(500, 12)) @ rng.normal(size=(12, 12))
    columns = {f"a long name {j}": column for j, column in enumerate(x.T)}
    ax = ef.MultivariateNormal().fit(columns, l1=1).plot(kind="graph", ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.texts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert ax.get_title().startswith("partial correlation")


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.memory
@pytest.mark.parametrize("n_rows", [2000, 700_000])
def test_max_memory_bounds_what_a_fit_allocates(n_rows, rng):
    rows = {j: rng.integers(0, 2, n_rows, np.int8) for j in range(20)}
    net, limit = ef.BayesNet([(j, 19) for j in range(19)]), 2**23
    while True:
        try:
            peak = peak_of(lambda limit=limit: net.fit(rows, max_memory=limit, workers=2))
            break
        except ef.TooLargeError:
            limit *= 1.1
    assert limit / 3 < peak < limit


@pytest.mark.memory
def test_a_default_row_takes_no_memory(tmp_path):
    names = [f"p{i}" for i in range(25)]
    lines = [f"variable {name} {{ type discrete [2] {{ x, y }}; }}" for name in names]
    lines += [f"probability ( {name} ) {{ table 0.5, 0.5; }}" for name in names[1:]]
    lines.append(f"probability ( p0 | {', '.join(names[1:])} ) {{ default 0.3, 0.7; }}")
    (path := tmp_path / "wide.bif").write_text("\n".join(lines))
    assert peak_of(lambda: ef.read_bif(path)) < 2**23
    assert ef.read_bif(path).table("p0")[(1,) * 24].tolist() == [0.3, 0.7]
