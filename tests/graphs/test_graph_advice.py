"""Each refusal names its cause, and its advice works."""

import numpy as np
import pytest

import expfam as ef

RNG = np.random.default_rng(0)
X = RNG.normal(size=40)
MIXED = {"g": np.arange(40) % 2, "x": X, "y": X + RNG.normal(size=40)}
THIN = {"g": [0, 0, 0, 1], "x": [1.0, 2.0, 4.0, 3.0]}
WIDE = {name: RNG.normal(size=12) for name in "abcd"}
INTO_D = [(name, "d") for name in "abc"]
COPIES = {"a": [0, 0, 1, 1], "b": [0, 0, 1, 1]}
SPINS = ef.Ising(3, field=0.1, coupling=0.2).sample(200, rng=0)
UP = np.column_stack([np.ones(200), SPINS[:, 1:]])  # the first spin is constant

PAIR = ef.BayesNet([("a", "b")])
CHAIN = ef.BayesNet([("a", "b"), ("b", "c")])
BY_GROUP = ef.BayesNet([("g", "x")], {"x": ef.Normal()})
COUNTS = ef.BayesNet([("g", "n")], {"n": ef.Poisson(rate=[1, 4])}, tables={"g": [0.5, 0.5]})
FIXED = ef.BayesNet([("a", "b")], states={"b": 2}, tables={"a": [1, 0]})
LARGE = ef.Ising.lattice((70, 70), field=0, coupling=0.1)
HELD = ef.Ising(3, field=[np.inf, 0, 0])
HELD_RING = {"shape": 3, "field": [np.inf, 0, 0]}
UNTIED_FIELD = ef.Ising.lattice(3, field=[0, 0, 0]).unset()
ZERO = ef.MarkovNet([(0, 1)], potentials=[[[1, 0], [1, 1]]])
ALL_PAIRS = [[0, 0], [0, 1], [1, 0], [1, 1]]


def featured(*features):
    return ef.MarkovNet([(0, 1)], 2, features=list(features))


def of_chain(**options):
    return CHAIN.fit({**COPIES, "c": COPIES["a"]}, **options).model


CASES = {
    "a parent of numbers over labels": (
        lambda: ef.BayesNet([("x", "g")], {"x": ef.Normal()}),
        (ValueError, "If 'g' holds labels, reverse the edge"),
        lambda: BY_GROUP.fit(MIXED),
    ),
    "a parent of numbers over numbers": (
        lambda: ef.BayesNet([("x", "y")], {"x": ef.Normal(), "y": ef.Normal()}),
        (ValueError, "Make 'y' a Regression on it in nodes="),
        lambda: ef.BayesNet(
            [("x", "y")], {"x": ef.Normal(), "y": ef.Regression(ef.Normal(), "y ~ x")}
        ).fit(MIXED),
    ),
    "a repeated edge": (
        lambda: ef.BayesNet([("a", "b"), ("a", "b")]),
        (ValueError, r"\('a', 'b'\) is listed twice"),
        lambda: PAIR.fit(COPIES),
    ),
    "fractions as labels": (
        lambda: ef.MarkovNet([("x",)]).fit({"x": [0.5, 1.5]}),
        (ef.DataError, "Column 'x' holds 0.5.* states="),
        lambda: ef.MarkovNet([("x",)], states=[0.5, 1.5]).fit({"x": [0.5, 1.5]}),
    ),
    "a column of gaps": (
        lambda: PAIR.fit({"a": [0, 1], "b": [None, None]}),
        (ef.DataError, "'b' is all missing.* states="),
        lambda: ef.BayesNet([("a", "b")], states={"b": 2}).fit({"a": [0, 1], "b": [None, None]}),
    ),
    "a thin cell": (
        lambda: BY_GROUP.fit(THIN),
        (ef.NoMLEError, "Node 'x'.* g=1 .*Normal.* hold a parameter fixed"),
        lambda: ef.BayesNet([("g", "x")], {"x": ef.Normal(sd=1)}).fit(THIN),
    ),
    "a fixed table": (
        lambda: FIXED.fit(COPIES),
        (ef.DataError, r"held fixed: see \['a'\]"),
        lambda: FIXED.unset().fit(COPIES),
    ),
    "an impossible row": (
        lambda: of_chain().predict({"a": [0], "b": [1]}, "c"),
        (ef.DataError, "index 0 is impossible.* pseudocount=1"),
        lambda: of_chain(pseudocount=1).predict({"a": [0], "b": [1]}, "c"),
    ),
    "the probabilities of a number": (
        lambda: COUNTS.predict_proba({"g": [0]}, "n"),
        (ValueError, "'n' is not. Use predict"),
        lambda: COUNTS.predict({"g": [0]}, "n"),
    ),
    "a gap in a count": (
        lambda: COUNTS.impute({"g": [0], "n": [None]}),
        (ef.DataError, "'n' has gaps.* predict"),
        lambda: COUNTS.predict({"g": [0], "n": [None]}, "n"),
    ),
    "more required parents than max_parents": (
        lambda: ef.BayesNet.learn(WIDE, max_parents=2, require=INTO_D),
        (ValueError, "'d' more than the 2 parents that max_parents"),
        lambda: ef.BayesNet.learn(WIDE, max_parents=3, require=INTO_D),
    ),
    "draws of a large model": (
        lambda: LARGE.sample(1),
        (ef.TooLargeError, r"Use gibbs\(\) for draws"),
        lambda: LARGE.gibbs(5).state,
    ),
    "log Z of a large model": (
        LARGE.log_partition,
        (ef.TooLargeError, r'infer\(method="annealing"\) for log Z'),
        lambda: LARGE.infer(method="annealing", sweeps=256, chains=32, rng=0),
    ),
    "the mean of a large model": (
        lambda: LARGE.mean,
        (ef.TooLargeError, '"loopy" for marginals'),
        lambda: LARGE.infer(method="loopy"),
    ),
    "the η of a zero": (
        ZERO.log_partition,
        (ValueError, r"infer\(\).log_partition"),
        lambda: ZERO.infer().log_partition,
    ),
    "a start with a zero": (
        lambda: ZERO.unset().fit(ALL_PAIRS * 2, start=ZERO, method="pseudolikelihood"),
        (ValueError, "impossible under start="),
        lambda: ZERO.unset().fit(ALL_PAIRS * 2, method="pseudolikelihood"),
    ),
    "a constant spin": (
        lambda: ef.Ising(3).fit(UP),
        (ef.NoMLEError, "field of 0.* l2=1"),
        lambda: ef.Ising(3).fit(UP, l2=1),
    ),
    "a constant image, which no penalty helps": (
        lambda: ef.Ising.lattice(4, coupling=0.1).fit(np.ones((5, 4))),
        (ef.NoMLEError, "the field: [^.]*. Leave those out of the model, or hold"),
        lambda: ef.Ising.lattice(4, field=0).fit(np.ones((5, 4)), l2=1),
    ),
    "an unseen state, which no penalty helps": (
        lambda: featured({0: 1}, {1: 1}).fit(ALL_PAIRS[:2]),
        (ef.NoMLEError, "weight of 0: [^.]*. Leave those out"),
        lambda: featured({1: 1}).fit(ALL_PAIRS[:2]),
    ),
    "a constant spin with a shared coupling": (
        lambda: UNTIED_FIELD.fit(UP, l2=1),
        (ef.NoMLEError, "field of 0.* Hold the field fixed"),
        lambda: ef.Ising.lattice(3, field=0).fit(UP),
    ),
    "a held spin with a shared coupling": (
        lambda: ef.Ising.lattice(**HELD_RING).fit(UP),
        (ValueError, "field of 0 is infinite.* tied=False"),
        lambda: ef.Ising.lattice(**HELD_RING, tied=False).fit(UP),
    ),
    "rows against a held spin": (
        lambda: HELD.fit(SPINS),
        (ef.DataError, r'unset\("field"\)'),
        lambda: HELD.unset("field").fit(SPINS),
    ),
    "a held spin with couplings": (
        lambda: ef.Ising(["a", "b"], field=[0, np.inf], coupling=1),
        (ValueError, "node 'b' has an infinite field.* evidence"),
        lambda: ef.Ising(["a", "b"], field=0, coupling=1).infer({"b": 1}),
    ),
    "an infinite table of an edge": (
        lambda: ef.Ising(2).from_overcomplete(np.zeros((2, 2)), [[[0, -np.inf], [0, 0]]]),
        (ValueError, "edge_tables must be finite.* MarkovNet"),
        ZERO.infer,
    ),
    "redundant features": (
        lambda: featured({0: 1}, {0: 0}).fit(ALL_PAIRS),
        (ef.RedundancyWarning, "Drop any feature"),
        lambda: featured({0: 1}).fit(ALL_PAIRS),
    ),
    "mean field with a fixed field": (
        lambda: ef.Ising(3, field=0).fit(SPINS, method="mean_field"),
        (ValueError, 'Use method="pseudolikelihood"'),
        lambda: ef.Ising(3, field=0).fit(SPINS, method="pseudolikelihood"),
    ),
    "too few sweeps of mean field": (
        lambda: ZERO.infer(method="mean_field", sweeps=1),
        (ef.ConvergenceWarning, "Raise sweeps="),
        lambda: ZERO.infer(method="mean_field", sweeps=100),
    ),
    "a series that tables do not have": (
        lambda: ZERO.gibbs(100, record=True, rng=0).estimate("magnetisation"),
        (ValueError, 'Give "energy", or an array'),
        lambda: featured({0: 1}).from_natural([1]).gibbs(500, record=True, rng=0).estimate(),
    ),
}


@pytest.mark.parametrize(("refused", "error", "advised"), CASES.values(), ids=CASES)
def test_the_advice_works(refused, error, advised):
    kind, message = error
    with pytest.raises(kind, match=message):
        refused()
    assert advised() is not None
