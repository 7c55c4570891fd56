"""Learned graphs, against every graph of five nodes and against the truth."""

from functools import cache
from itertools import combinations, permutations, product

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from brute import quick_first
from scipy import special

import expfam as ef
from expfam.graphs.directed.structure import learner
from expfam.graphs.directed.structure.pair_counts import PairCounts
from expfam.graphs.directed.structure.rules import checked_rules
from expfam.graphs.directed.structure.scores import Scores
from expfam.graphs.directed.structure.sets import members
from expfam.graphs.directed.structure.table import read_table


@cache
def every_dag(n=5):
    """Each as its nodes' tuples of parents."""
    found = set()
    for order in permutations(range(n)):
        choices = [
            [own for k in range(i + 1) for own in combinations(sorted(order[:i]), k)]
            for i in map(order.index, range(n))
        ]
        found.update(product(*choices))
    return found


def family_score(frame, weights, child, parents, score):
    """From the definitions, by pandas and least squares."""
    n, names = weights.sum(), [frame.columns[j] for j in parents]
    keys = [name for name in names if frame[name].dtype != float]
    inputs, y = [name for name in names if name not in keys], frame.iloc[:, child]
    cells = np.prod([frame[key].nunique() for key in keys])
    groups = frame.groupby(keys).ngroup().to_numpy() if keys else np.zeros(len(y), int)
    if y.dtype == float:
        total = -np.log(n) / 2 * cells * (len(inputs) + 2)
        x, y = np.column_stack([np.ones(len(y)), frame[inputs]]), y.to_numpy()
        for own in groups == np.unique(groups)[:, None]:
            is_thin = weights[own].sum() <= len(inputs) + 2 or own.sum() < len(inputs) + 2
            used = weights if is_thin else weights * own
            errors = y - x @ np.linalg.lstsq(x * used[:, None] ** 0.5, y * used**0.5)[0]
            sd = np.average(errors**2, weights=used) ** 0.5
            total += (weights * own) @ (-np.log(sd) - (errors / sd) ** 2 / 2 + 0.5)
        return total
    if inputs:
        return -np.inf
    counts = pd.crosstab(groups, y.to_numpy(), weights, aggfunc="sum").fillna(0).to_numpy()
    totals = counts.sum(axis=1, keepdims=True)
    if score == "bic":
        fitted = special.xlogy(counts, counts / totals).sum()
        return fitted - np.log(n) / 2 * cells * (y.nunique() - 1)
    a, b = 1 / cells / y.nunique(), 1 / cells
    of_cells = (special.gammaln(counts + a) - special.gammaln(a)).sum()
    return of_cells - (special.gammaln(totals + b) - special.gammaln(b)).sum()


def random_frame(rng, n_labelled, n_rows=400):
    columns = []
    for j in range(5):
        parents = [column for column in columns if rng.random() < 0.5]
        if j < n_labelled:
            table = rng.dirichlet(np.full(rng.integers(2, 4), 0.8), [3] * len(parents))
            chances = table[tuple(parents)].cumsum(axis=-1)
            columns.append((rng.random((n_rows, 1)) > chances).sum(axis=1))
        else:
            columns.append(rng.normal(size=n_rows) + sum(rng.normal(0, 0.6) * p for p in parents))
    return pd.DataFrame({f"x{j}": columns[j] for j in rng.permutation(5)})


def equivalence_class(edges):
    joined = set(map(frozenset, edges))
    pairs = ((a, c, b) for (a, c), (b, d) in permutations(edges, 2) if c == d)
    return joined, {each for each in pairs if frozenset(each[::2]) not in joined}


@pytest.mark.kernels
@pytest.mark.parametrize("seed", quick_first(4, range(8)))
@pytest.mark.parametrize(("n_labelled", "score"), [(5, "bic"), (5, "bdeu"), (0, "bic"), (2, "bic")])
def test_every_search_matches_all_the_graphs_of_five_nodes(n_labelled, score, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    frame = random_frame(rng, n_labelled)
    weights = rng.uniform(0.5, 2, len(frame)) if seed % 2 else None
    own_weights = np.ones(len(frame)) if weights is None else weights
    scored = cache(lambda child, own: family_score(frame, own_weights, child, own, score))
    names, graphs, rules = list(frame), every_dag(), {}
    assert len(graphs) == 29281
    if seed % 4 == 2:
        rules["max_parents"] = most = seed // 4 + 1
        graphs = [graph for graph in graphs if max(map(len, graph)) <= most]
    elif seed % 4 == 3:
        rules = {"require": [("x0", "x4")], "forbid": [("x0", "x1"), ("x2", "x3")]}
        at = {name[1]: names.index(name) for name in names}
        graphs = [g for g in graphs if at["0"] in g[at["4"]] and at["0"] not in g[at["1"]]]
        graphs = [g for g in graphs if at["2"] not in g[at["3"]]]
    best = max(sum(map(scored, range(5), graph)) for graph in graphs)
    for exact_up_to in (5, 0):  # by dynamic programming, and by the search over orders
        monkeypatch.setattr(learner, "ALWAYS_EXACT", exact_up_to)
        monkeypatch.setattr(learner, "EVER_EXACT", exact_up_to)
        model = ef.BayesNet.learn(frame, score, sample_weight=weights, **rules).model
        found = tuple(tuple(map(names.index, model.parents(name))) for name in names)
        assert found in graphs and sum(map(scored, range(5), found)) == pytest.approx(
            best, abs=1e-6
        )


def test_the_published_network(shared):
    wanted = equivalence_class([tuple(edge) for edge in ("AB", "AD", "CD", "BE", "FE")])
    path = shared / "bn_data" / "learning.test.csv"
    frame = pd.read_csv(path)
    for data, score in [
        (frame, "bic"),
        (frame, "bdeu"),
        (ef.scan(path), "bic"),
        (pl.read_csv(path), "bic"),
    ]:
        fit = ef.BayesNet.learn(data, score)
        assert equivalence_class(fit.model.edges) == wanted
        assert fit.loglik == pytest.approx(-23832.131772) and fit.n_params == 41
    holed = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.25)
    fit = ef.BayesNet.learn(holed)
    assert equivalence_class(fit.model.edges) == wanted and "structural EM" in str(fit)
    assert fit.n == holed.notna().any(axis=1).sum()
    assert fit.loglik == pytest.approx(ef.BayesNet(fit.model.edges).fit(holed).loglik)


@pytest.mark.parametrize("seed", quick_first(1, range(4)))
def test_alarm_reaches_the_true_graphs_score(seed, shared):
    truth = ef.read_bif(shared / "bif" / "alarm.bif")
    frame = truth.sample(100_000, rng=seed)
    frame = frame[np.random.default_rng(seed).permutation(frame.columns)]
    fit = ef.BayesNet.learn(frame)
    assert fit.bic < truth.unset().fit(frame).bic + 200
    assert ef.BayesNet.learn(frame, workers=1).model == fit.model
    assert ef.BayesNet.learn(frame, start=truth).bic <= truth.unset().fit(frame).bic


def sparse_linear(rng, width, n_rows):
    x, edges = rng.normal(size=(n_rows, width)), []
    for child in range(2, width):
        for parent in rng.choice(child, 2, replace=False).tolist():
            x[:, child] += rng.choice([-0.7, 0.7]) * x[:, parent] / x[:, parent].std()
            edges.append((parent, child))
    return x, edges


@pytest.mark.parametrize("missing", [0, 0.1])
def test_linear_gaussian_graphs_in_any_units(missing, rng):
    x, edges = sparse_linear(rng, 14, 4000)
    x[rng.random(x.shape) < missing] = np.nan
    for units in (1, 10.0 ** rng.integers(-6, 7, 14)):
        found = ef.BayesNet.learn(x * units + 1000 * units).model.edges
        assert equivalence_class(edges)[0] <= equivalence_class(found)[0]
        assert len(found) <= len(edges) + 2


def test_a_mixed_table_with_gaps(rng):
    group = rng.integers(0, 3, 3000)
    x = rng.normal(group, 1)
    rows = {"group": np.array(["a", "b", "c"])[group], "x": x, "y": rng.normal(2 * x, 1)}
    frame = pd.DataFrame(rows)
    frame = frame.mask(rng.random(frame.shape) < 0.2)
    fit = ef.BayesNet.learn(frame)
    assert fit.model.edges == [("group", "x"), ("x", "y")]
    assert fit.loglik == pytest.approx(fit.model.unset().fit(frame).loglik)


def test_gaps_that_would_link_too_many_labels(rng):
    labels, x = rng.integers(0, 4, (2, 3000, 5))
    x = (labels + rng.normal(size=x.shape)).cumsum(axis=1)
    x[rng.random(x.shape) < 0.05] = np.nan
    fit = ef.BayesNet.learn(pd.DataFrame(labels).join(pd.DataFrame(x).add_prefix("x")))
    assert "were allowed no children" in str(fit) and len(fit.model.edges) >= 8


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("rare", [[0.3], [0.3, 0.4], [0.3] * 40])
def test_a_rare_label_or_a_constant_cell_hides_no_edge(rare, missing, rng, tmp_path):
    group = np.append(rng.integers(0, 2, 1000), [2] * len(rare))
    x = np.append(rng.normal(3 * group[:1000], 1), rare)
    y = rng.normal(x * (1 - group), 1)
    frame = pd.DataFrame({"group": group, "x": x, "y": y})
    frame = frame.mask((rng.random(frame.shape) < missing) & (group < 2)[:, None])
    fit = ef.BayesNet.learn(frame)
    assert len(fit.model.edges) == 3 and "too few or too alike" in str(fit)
    assert fit.loglik == pytest.approx(fit.model.logpdf(frame).sum())
    ef.save(fit, tmp_path / "fit.json")
    assert str(ef.load(tmp_path / "fit.json")) == str(fit)


@pytest.mark.parametrize("n_labelled", quick_first(2, [4, 1, 0]))
def test_columns_that_few_rows_have_together(n_labelled, rng):
    first, second = rng.normal(size=(2, 3000))
    x = np.column_stack([first, first, second, second]) + 0.3 * rng.normal(size=(3000, 4))
    x[:, :n_labelled] = x[:, :n_labelled] > 0
    x[:1470, ::2], x[1530:, 1::2] = np.nan, np.nan
    found = ef.BayesNet.learn(x).model.edges
    assert {frozenset([0, 1]), frozenset([2, 3])} <= set(map(frozenset, found))


@pytest.mark.kernels
def test_a_tree_of_many_columns(rng):
    x, parents = np.zeros((1500, 600), np.int8), [rng.integers(j) for j in range(1, 600)]
    x[:, 0] = rng.integers(0, 3, 1500)
    for child, parent in enumerate(parents, 1):
        x[:, child] = np.where(rng.random(1500) < 0.7, x[:, parent], rng.integers(0, 3, 1500))
    found = ef.BayesNet.learn(x, max_parents=1).model.edges
    assert set(map(frozenset, found)) == set(map(frozenset, enumerate(parents, 1)))


def test_whole_weights_are_copies_of_rows(rng):
    frame = random_frame(rng, 3).join(random_frame(rng, 5).add_prefix("y"))
    weights = rng.integers(0, 4, len(frame))
    copies = ef.BayesNet.learn(frame.loc[frame.index.repeat(weights)])
    assert ef.BayesNet.learn(frame.assign(w=weights), sample_weight="w").bic == pytest.approx(
        copies.bic
    )


def test_what_a_column_is_taken_for(rng):
    marks = rng.integers(0, 100, 200)
    rows = {"marks": marks, "grade": marks // 25, "flag": marks > 50, "same": ["k"] * 200}
    fit = ef.BayesNet.learn(rows)
    assert list(fit.model.states) == ["grade", "flag", "same"] and "['marks'] are taken" in str(fit)
    model = ef.BayesNet.learn(rows, nodes={"marks": ef.Categorical(), "grade": ef.Normal()}).model
    assert list(model.states) == ["marks", "flag", "same"]
    assert "['text'] are taken as labels" in str(ef.BayesNet.learn({"text": marks.astype(str)}))
    assert ef.BayesNet.learn(rows, start=fit).bic <= fit.bic


def test_refusals(rng):
    rows = {"a": rng.integers(0, 2, 50), "b": rng.integers(0, 2, 50), "x": rng.normal(size=50)}
    for options, error, message in [
        ({"score": "aic"}, ValueError, "score must be"),
        ({"score": "bdeu"}, ValueError, r"\['x'\] hold numbers"),
        ({"require": [("a", "b"), ("b", "a")]}, ValueError, "cycle"),
        ({"require": [("a", "b")], "forbid": [("a", "b")]}, ValueError, "forbidden too"),
        ({"require": [("x", "a")]}, ValueError, "parent only of numbers"),
        ({"require": [("a", "x"), ("b", "x")], "max_parents": 1}, ValueError, "more than the 1"),
        ({"forbid": [("a", "z")]}, ef.DataError, "no column 'z'"),
        ({"start": nx.Graph([("a", "b")])}, ValueError, "directed graph"),
        ({"forbid": ("a", "b")}, ValueError, "forbid must be"),
        ({"max_parents": -1}, ValueError, "max_parents"),
        ({"states": {"a": [0]}}, ef.DataError, "needs one of its states"),
        ({"max_memory": 100}, ef.TooLargeError, "Learning a graph"),
    ]:
        with pytest.raises(error, match=message):
            ef.BayesNet.learn(rows, **options)
    for column, error, message in [
        (2 * rows["x"], ef.NoMLEError, r"\['x', 'z'\] are collinear"),
        (np.full(50, 0.5), ef.NoMLEError, "'z' is constant"),
        (np.full(50, np.nan), ef.DataError, "'z' is all missing"),
        (np.append(rows["x"][1:], np.inf), ef.DataError, "infinite"),
    ]:
        with pytest.raises(error, match=message):
            ef.BayesNet.learn({**rows, "z": column})


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_a_weighted_tree_is_the_best_spanning_forest(score, rng):
    cards, weights = rng.integers(1, 6, 60), rng.uniform(0, 2, 1100)
    x = rng.integers(0, cards, (1100, 60))
    for child in range(1, 60):
        is_copy = rng.random(1100) < 0.15
        x[is_copy, child] = x[is_copy, rng.integers(child)] % cards[child]
    table = read_table(x, None, None, {"sample_weight": weights})
    assert PairCounts.suits(table)
    scores = Scores(table, **({"prior": 1} if score == "bdeu" else {"price": np.log(table.n) / 2}))
    gains = nx.Graph()
    for i, j in combinations(range(60), 2):  # by an increment for each row
        gains.add_edge(i, j, weight=max(scores.family(i, [j]) - scores.family(i, []), 0))
    found = ef.BayesNet.learn(x, score, max_parents=1, sample_weight=weights).model.edges
    best = nx.maximum_spanning_tree(gains).size("weight")
    assert sum(gains.edges[edge]["weight"] for edge in found) == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("n_labelled", [0, 2, 3, 5])
def test_the_scores_of_all_the_families_at_once(n_labelled, rng):
    """The rows are few, so that many cells take the regression of them all."""
    frame = random_frame(rng, n_labelled, n_rows=60)
    table = read_table(frame, None, None, {})
    rules = checked_rules(table, None, (), (), None)
    sets = np.arange(32)
    is_wanted = np.array([sets & ~allowed == 0 for allowed in rules.allowed])
    with np.errstate(all="ignore"):
        scores = Scores(table, price=np.log(60) / 2)
        found = scores.of_every_family(is_wanted)
        for child, parents in np.argwhere(is_wanted).tolist():
            assert found[child, parents] == pytest.approx(scores.family(child, members(parents)))
    assert np.isneginf(found[~is_wanted]).all()
