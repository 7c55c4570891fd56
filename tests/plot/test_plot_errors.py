"""Each refusal to draw names its cause, and its advice works."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import expfam as ef

X = np.array([1.0, 2, 4, 7])
PAIRS = np.column_stack([X, [3, 1, 4, 1]])
PLAIN, GROUPED = ef.Gamma().fit(X), ef.Gamma().fit(X, by=[0, 0, 1, 1])
CENSORED = ef.Weibull().fit(X, event=X < 7)
LINE = ef.Regression(ef.Normal(), "y", "x").fit({"x": X, "y": X**2})
LABELS = {"x": X, "y": [*"abab"]}
SOFTMAX = ef.Regression(ef.Categorical(), "y", "x").fit(LABELS)
RANKING = ef.compare([ef.MultivariateNormal()], PAIRS)
# The fit, what is wrong, the message, and what it advises.
CASES = [
    (PLAIN, {"data": "qq"}, "Did you mean kind='qq'", {"data": X, "kind": "qq"}),
    (PLAIN, {"kind": "qq"}, "this Gamma are 'survival'.*need data=", {"data": X, "kind": "qq"}),
    (PLAIN, {"kind": "histogram"}, r"'density'.*not \['histogram'\]$", {"kind": "density"}),
    (PLAIN, {"colour": "red"}, "no option 'colour'. It takes columns", {"log": True}),
    (PLAIN, {"data": X, "columns": 0}, "this Gamma has one. Leave it out", {"data": X}),
    (CENSORED, {"data": X}, "Weibull was fitted to censored", {"data": X, "event": X < 7}),
    (SOFTMAX, {"data": {"x": [np.nan], "y": ["a"]}}, "no rows.*all of", {"data": LABELS}),
    (LINE, {"kind": "predictions"}, "Regression.*data=", {"data": {"x": X, "y": X**2}}),
]


def assert_draws(fit, *arguments, **options):
    assert fit.plot(*arguments, ax=Figure().subplots(), **options).has_data()


@pytest.mark.parametrize(("fit", "wrong", "message", "advised"), CASES, ids=[c[2] for c in CASES])
def test_options(fit, wrong, message, advised):
    with pytest.raises((TypeError, ValueError), match=message):
        fit.plot(**wrong)
    assert_draws(fit, **advised)


def test_groups_and_comparisons():
    with pytest.raises(ValueError, match=r"rows of one group, to fit\[key\].plot"):
        GROUPED[0].plot(X, by=[0, 0, 1, 1])
    assert_draws(GROUPED[0], X[:2])
    with pytest.raises(ValueError, match=r"a MultivariateNormal is not one.*best.plot\(data\)"):
        RANKING.plot(PAIRS)
    assert_draws(RANKING.best, PAIRS)
