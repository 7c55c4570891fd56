"""The ranges in which users declare the parameters of their own families."""

import numpy as np
import pytest

import expfam as ef


@pytest.mark.parametrize(
    ("domain", "text", "inside"),
    [
        (ef.Real(), "Real()", [-1, 0, 0.5, 1]),
        (ef.Positive(), "Positive()", [0.5, 1]),
        (ef.Positive(limit=0.0), "Positive(limit=0)", [0, 0.5, 1]),
        (ef.Positive(limit=np.inf), "Positive(limit=inf)", [0.5, 1, np.inf]),
        (ef.Probability(), "Probability()", [0, 0.5, 1]),
        (ef.Probability(zero=False), "Probability(zero=False)", [0.5, 1]),
        (ef.Probability(one=np.False_), "Probability(one=False)", [0, 0.5]),
    ],
)
def test_repr_and_range(domain, text, inside):
    values = np.array([-np.inf, -1, 0, 0.5, 1, np.inf, np.nan])
    assert repr(domain) == text
    assert values[domain.contains(values)].tolist() == inside


@pytest.mark.parametrize("limit", [1, -np.inf, np.nan, False, "0", 0j, [0], np.zeros(2)])
def test_a_limit_is_an_end_of_the_range(limit):
    with pytest.raises(ValueError, match="limit must be 0, inf or None"):
        ef.Positive(limit)


@pytest.mark.parametrize("name", ["zero", "one"])
@pytest.mark.parametrize("allowed", [0, 0.9, None, "no"])
def test_the_ends_of_a_probability_are_flags(name, allowed):
    with pytest.raises(TypeError, match=f"{name} must be True or False"):
        ef.Probability(**{name: allowed})
