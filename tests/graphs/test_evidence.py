"""Evidence names states, or their likelihoods. A list that may be meant as those is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import expfam as ef

STICKY = [[0.9, 0.1], [0.2, 0.8]]
each_model = pytest.mark.parametrize(
    "model",
    [
        ef.BayesNet([("a", "b")], tables={"a": [0.5, 0.5], "b": STICKY}),
        ef.MarkovNet([("a", "b")], potentials=[STICKY]),
        ef.Ising(["a", "b"], field=0, coupling=1, spins=(0, 1)),
    ],
    ids=lambda model: type(model).__name__,
)


@each_model
def test_weights_are_refused(model):
    for value in [
        [0.0, 1.0],
        (1.0, 0.0),
        [0.2, 0.8],
        [False, True],
        np.array([0.0, 1.0], np.float32),
        np.array([False, True]),
        np.array([[0, 1]]),
        pl.Series([0.0, 1.0]),
    ]:
        with pytest.raises(ef.DataError, match="Give one of its states"):
            model.infer({"b": value})


@each_model
def test_states_are_taken_in_any_form(model):
    one, either = model.infer({"b": 1}).to_array(), model.infer().to_array()
    for value in (1.0, np.float32(1), True, np.array(1), [1], {1}):
        assert_array_equal(model.infer({"b": value}).to_array(), one)
    assert_array_equal(model.infer(pd.Series({"a": np.nan, "b": 1.0})).to_array(), one)
    for value in ([0, 1], (1, 0), range(2), np.arange(2), None):
        assert_array_equal(model.infer({"b": value}).to_array(), either)


def test_lists_of_other_kinds_of_state():
    states = {"x": [0.0, 1.0, 2.5], "flag": [False, True], "k": 3}
    model = ef.MarkovNet([["x"], ["flag"], ["k"]], states, [[1, 1, 1], [1, 1], [1, 1, 1]])
    found = model.infer({"x": [0.0, 1.0], "flag": [False, True]}).marginals
    assert found["x"].tolist() == [0.5, 0.5, 0] and found["flag"].tolist() == [0.5, 0.5]
    for evidence in ({"k": [0, 0, 1]}, {"flag": [0, 1]}):
        with pytest.raises(ef.DataError, match="looks like a weight"):
            model.infer(evidence)
    with pytest.raises(ef.DataError, match="looks like a weight"):
        ef.Ising(2, field=0, coupling=1).infer({0: [1.0, 1.0]})
