"""Refusals name what is at fault, and their advice works."""

import re

import numpy as np
import pandas as pd
import pytest

import expfam as ef
from expfam import HMM, Gamma, Mixture, Normal, PointMass

_rng = np.random.default_rng(0)
X = _rng.normal(np.repeat([3, 12], 40))
FRAME = pd.DataFrame({"a": X, "b": X + _rng.normal(size=80)})
KEYS, LABELS = np.tile(["u", "v"], 40), np.repeat([0, -1, 1, -1], 20)
RAIN = np.where(np.arange(80) % 4, X, 0)
AGES = pd.DataFrame({"x": X, "age": X + 9 * _rng.normal(size=80)})
TWO, CHAIN = Mixture(Normal(), 2), HMM(Normal(), 2)
CLOUDS = Mixture(ef.MultivariateNormal(), 2)
GATED = Mixture(Normal(), 2, weights_on="age")
INFLATED = [PointMass(value=0), ef.Regression(Gamma(), "y", [])]
COLOURS = HMM(ef.Categorical(states=["r", "g", "b"]), 2)
EVENT = np.arange(80) % 5 > 0

WIDE = {
    "frame": (FRAME, {}),
    "array": (FRAME.to_numpy(), {}),
    "dict": (dict(FRAME), {}),
    "stream": (ef.stream([FRAME]), {}),
    "groups": (FRAME, {"by": KEYS}),
    "labels": (FRAME, {"labels": LABELS}),
}


@pytest.mark.parametrize("kind", [Mixture, HMM])
@pytest.mark.parametrize("name", WIDE)
def test_several_columns_for_components_of_one(kind, name):
    data, options = WIDE[name]
    with pytest.raises(ef.DataError, match=rf"This {kind.__name__} takes one value") as refusal:
        kind(Normal(), 2).fit(data, **options)
    message = str(refusal.value)
    assert "axis" not in message
    pattern = r"each component (Independent\(.*\)), or (MultivariateNormal\(\)) if.* pass (.*)\.$"
    *components, column = re.search(pattern, message).groups()
    for code in components:
        fit = kind(eval(code, vars(ef).copy()), 2).fit(data, rng=0, **options)
        assert np.allclose(fit.model.components[1].mean, 12, atol=1)
    alone = eval(column, {"data": FRAME if name == "stream" else data})
    assert np.array_equal(alone, X)


def by_labels_then_ages():
    components = TWO.fit(X, labels=LABELS).model.components
    return Mixture(components, weights_on="age").fit(AGES)


# The call, what its error says, and a call that follows the advice.
CASES = {
    "a class": (lambda: Mixture(Normal, 2), r"Call it: Normal\(\)", lambda: TWO.fit(X)),
    "no count": (lambda: HMM(Normal()), "k must be .* not None", lambda: CHAIN.fit(X)),
    "two counts": (
        lambda: Mixture(INFLATED, 3),
        "has 2 components, but k=3. Leave k out",
        lambda: Mixture(INFLATED).fit({"y": RAIN}),
    ),
    "unlike rows": (
        lambda: Mixture([Normal(), ef.Poisson()]),
        "a mass for single values, and the other a density .* Only a PointMass",
        lambda: Mixture([PointMass(value=0), ef.Poisson()]).fit(RAIN.round()),
    ),
    "a covariance": (
        lambda: Mixture(INFLATED, covariance="tied"),
        "components of PointMass and Regression.* leave covariance= out",
        lambda: Mixture(INFLATED).fit({"y": RAIN}),
    ),
    "a held spread": (
        lambda: Mixture(Normal(sd=1), 2, covariance="tied").fit(X),
        "Normal was given its sd. Leave out one or the other",
        lambda: Mixture(Normal(sd=1), 2).fit(X),
    ),
    "a bound": (
        lambda: Mixture([PointMass(), Gamma()]).fit(RAIN),
        r"0\.value, as in PointMass\(value=\.\.\.\)",
        lambda: Mixture([PointMass(value=0), Gamma()]).fit(RAIN),
    ),
    "beyond the bounds": (
        lambda: Mixture([ef.Uniform(low=0, high=5), ef.Uniform(low=5, high=9)]).fit(X),
        "Widen its bounds",
        lambda: Mixture([ef.Uniform(low=0, high=20), ef.Uniform(low=5, high=9)]).fit(X),
    ),
    "a list of values": (
        lambda: Mixture(Normal(sd=[1, 2]), 2).fit(X),
        "give a list of families",
        lambda: Mixture([Normal(sd=1), Normal(sd=2)]).fit(X),
    ),
    "zeros in a chain": (
        lambda: HMM(Gamma(), 2).fit(RAIN),
        r"Gamma needs .* but 20 values are not.* Add PointMass\(value=0\)",
        lambda: HMM([PointMass(value=0), Gamma()]).fit(RAIN),
    ),
    "a start of another width": (
        lambda: CLOUDS.fit(FRAME.to_numpy()[:, :1], start=CLOUDS.fit(FRAME.to_numpy()).model),
        "2 .* 1",
        lambda: CLOUDS.fit(FRAME.to_numpy()[:, :1]),
    ),
    "min_sd": (
        lambda: Mixture(Gamma(), 2).fit(X, min_sd=1),
        "not to Gamma.* hold the parameter",
        lambda: Mixture(Gamma(shape=20), 2).fit(X),
    ),
    "min_sd by name": (
        lambda: Mixture(ef.MultivariateNormal(), 2).fit(FRAME, min_sd={"c": 1}),
        r"Those are \['a', 'b'\]",
        lambda: Mixture(ef.MultivariateNormal(), 2).fit(FRAME, min_sd={"a": 1}),
    ),
    "an option beside labels": (
        lambda: TWO.fit(X, labels=LABELS, restarts=3),
        "no option 'restarts'. Pass it to the solver",
        lambda: TWO.fit(X, labels=LABELS, solver=ef.EM(restarts=3)),
    ),
    "many labels": (
        lambda: TWO.fit(X, labels=np.repeat(list("abcd"), 20)),
        "Use 4",
        lambda: Mixture(Normal(), 4).fit(X, labels=np.repeat(list("abcd"), 20)),
    ),
    "axis": (
        lambda: TWO.fit(FRAME, axis=0),
        "lay the columns end to end, and pass their numbers as by=",
        lambda: TWO.fit(FRAME.to_numpy().T.ravel(), by=np.repeat([0, 1], 80)),
    ),
    "tied and censored": (
        lambda: Mixture(Normal(), 2, covariance="tied").fit(X, event=EVENT),
        "the same fixed sd=",
        lambda: Mixture(Normal(sd=1), 2).fit(X, event=EVENT),
    ),
    "weights of sequences": (
        lambda: CHAIN.fit(X, by=np.sort(KEYS), sample_weight=[1, 2]),
        "give their lengths= too",
        lambda: CHAIN.fit(X, by=np.sort(KEYS), sample_weight=[1, 2], lengths=[40, 40]),
    ),
    "a sequence in two groups": (
        lambda: CHAIN.fit(X, by=KEYS, lengths=[40, 40]),
        "Leave lengths= out",
        lambda: CHAIN.fit(X, by=KEYS),
    ),
    "an unseen label": (
        lambda: COLOURS.fit(list("rrrggg")).model.decode(list("rb")),
        "index 1 is impossible.* Make it missing.* pseudocount=",
        lambda: np.append(
            COLOURS.fit(list("rrrggg")).model.decode(["r", None]),
            COLOURS.fit(list("rrrggg"), pseudocount=1).model.decode(list("rb")),
        ),
    ),
    "a gate by groups": (
        lambda: GATED.fit(AGES, by=KEYS),
        "takes no by=.* add the key to weights_on=",
        lambda: Mixture(Normal(), 2, weights_on=["age", "key"]).fit(AGES.assign(key=KEYS)),
    ),
    "a gate with labels": (
        lambda: GATED.fit(AGES, labels=LABELS),
        "takes no labels=.* give the fitted components",
        by_labels_then_ages,
    ),
    "a gate with no columns": (
        lambda: GATED.fit(X),
        r"the columns \['age'\], so pass a frame",
        lambda: GATED.fit(AGES),
    ),
    "a gate of huge numbers": (
        lambda: GATED.fit(AGES.assign(age=1e300 * AGES.age)),
        r"\['age'\].* Rescale them",
        lambda: GATED.fit(AGES),
    ),
    "a count of draws": (
        lambda: GATED.fit(AGES).model.sample(5),
        r"\['age'\], so pass a frame or a dict",
        lambda: GATED.fit(AGES).model.sample({"age": [1, 2]}),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_advice_works(name):
    refused, message, advised = CASES[name]
    with pytest.raises((TypeError, ValueError), match=message):
        refused()
    answer = advised()
    assert np.isfinite(getattr(answer, "loglik", answer)).all()
