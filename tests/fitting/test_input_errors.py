"""An error names what is at fault, and the call that follows its advice works."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import expfam as ef

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "Dose": RNG.normal(size=30),
        "cost": RNG.gamma(2, size=30),
        "claims": RNG.poisson(2, 30),
        "arm": list("ab") * 15,
        "patient": [f"p{i}" for i in range(30)],
    }
)
COST, GAMMA = FRAME["cost"], ef.Gamma()
LINE = ef.Regression(ef.Normal(sd=1), "cost", ["Dose"], intercept=0, coef=[1])


def fitted(*arguments, data=FRAME, l2=0, **options):
    return ef.Regression(*arguments, **options).fit(data, l2=l2)


# What the message says, the call that fails, and the call that it leads to.
CASES = {
    "Gamma has no option 'weights'. For frequencies, pass sample_weight=": (
        lambda: GAMMA.fit(COST, weights=FRAME["claims"]),
        lambda: GAMMA.fit(COST, sample_weight=FRAME["claims"]),
    ),
    "no option 'floc'. No family adds a loc": (
        lambda: GAMMA.fit(COST, floc=0),
        lambda: GAMMA.fit(COST),
    ),
    "no option 'fa'. To hold a parameter fixed": (
        lambda: GAMMA.fit(COST, fa=2),
        lambda: ef.Gamma(shape=2).fit(COST),
    ),
    "no option 'n_init'. Pass solver=EM(restarts=...)": (
        lambda: ef.Mixture(ef.Normal(), 2).fit(COST, n_init=3),
        lambda: ef.Mixture(ef.Normal(), 2).fit(COST, solver=ef.EM(restarts=3), rng=0),
    ),
    "no option 'alpha'. A Regression takes the penalties l1= and l2=": (
        lambda: LINE.unset().fit(FRAME, alpha=1),
        lambda: LINE.unset().fit(FRAME, l2=1),
    ),
    "Gamma cannot take these data. Expected real numbers, but found 'a' (str) in column 'arm'": (
        lambda: GAMMA.fit(FRAME["arm"]),
        lambda: ef.Categorical().fit(FRAME["arm"]),
    ),
    "in column 'cost'. Convert the values to numbers": (
        lambda: ef.Weibull().fit(COST.astype(str)),
        lambda: ef.Weibull().fit(COST.astype(str).astype(float)),
    ),
    "Gamma takes no ddof": (lambda: GAMMA.fit(COST, ddof=1), lambda: ef.Normal().fit(COST, ddof=1)),
    "None for every core, not -1": (
        lambda: GAMMA.fit(COST, workers=-1),
        lambda: GAMMA.fit(COST, workers=None),
    ),
    "Pass the column itself, as in by=frame['arm']": (
        lambda: GAMMA.fit(COST, by="arm"),
        lambda: GAMMA.fit(COST, by=FRAME["arm"]),
    ),
    "by=: The data have no column 'Arm', only ['cost', 'arm']. Is it 'arm'?": (
        lambda: GAMMA.fit(FRAME[["cost", "arm"]], by="Arm"),
        lambda: GAMMA.fit(FRAME[["cost", "arm"]], by="arm"),
    ),
    "sample_weight=: The data have no column 'claim'": (
        lambda: LINE.unset().fit(FRAME, sample_weight="claim"),
        lambda: LINE.unset().fit(FRAME, sample_weight="claims"),
    ),
    "as in frame[['Dose', key]]": (
        lambda: ef.Normal().fit(FRAME, by="arm"),
        lambda: ef.Normal().fit(FRAME[["Dose", "arm"]], by="arm"),
    ),
    "their keys as by=": (
        lambda: GAMMA.fit(FRAME.groupby("arm")["cost"]),
        lambda: GAMMA.fit(COST, by=FRAME["arm"]),
    ),
    "use fit.model.pdf": (lambda: GAMMA.fit(COST).pdf(1), lambda: GAMMA.fit(COST).model.pdf(1)),
    "Is it 'Dose'?": (
        lambda: fitted(ef.Normal(), "cost ~ dose"),
        lambda: fitted(ef.Normal(), "cost ~ Dose"),
    ),
    "write Normal()": (
        lambda: fitted(ef.Normal, "cost", ["Dose"]),
        lambda: fitted(ef.Normal(), "cost", ["Dose"]),
    ),
    "offset must be the name of a column, not a Series": (
        lambda: fitted(ef.Poisson(), "claims", ["arm"], offset=FRAME["Dose"]),
        lambda: fitted(ef.Poisson(), "claims", ["arm"], offset="Dose"),
    ),
    "exposure= needs finite numbers above 0": (
        lambda: fitted(ef.Poisson(), "claims", ["arm"], exposure="Dose"),
        lambda: fitted(
            ef.Poisson(),
            "claims",
            ["arm"],
            exposure="Dose",
            data=FRAME.assign(Dose=FRAME["Dose"].where(FRAME["Dose"] > 0)),
        ),
    ),
    "31 coefficients for 30 rows": (
        lambda: fitted(ef.Normal(), "cost", ["patient", "Dose"]),
        lambda: fitted(ef.Normal(), "cost", ["Dose"]),
    ),
    "Hold the dispersion fixed, as in Normal(sd=1)": (
        lambda: fitted(ef.Normal(), "cost", ["Dose"], data=FRAME[:2]),
        lambda: fitted(ef.Normal(sd=1), "cost", ["Dose"], data=FRAME[:2]),
    ),
    "For one row of a frame, pass frame.iloc[[i]]": (
        lambda: LINE.predict(FRAME.iloc[3].drop("cost")),
        lambda: LINE.predict(FRAME.iloc[[3]]),
    ),
    "For one row, put each value in a list": (
        lambda: LINE.predict({"Dose": 1.0}),
        lambda: LINE.predict({"Dose": [1.0]}),
    ),
    "dict(zip(names, array.T))": (
        lambda: LINE.predict(np.ones((3, 1))),
        lambda: LINE.predict(dict(zip(["Dose"], np.ones((3, 1)).T, strict=True))),
    ),
}


@pytest.mark.parametrize("message", CASES, ids=lambda message: message[:40])
def test_the_advice_works(message):
    wrong, advised = CASES[message]
    with pytest.raises((TypeError, ValueError, AttributeError), match=re.escape(message)) as caught:
        wrong()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert advised() is not None


def test_a_path_is_sent_to_scan(tmp_path):
    with pytest.raises(ef.DataError, match="pass scan"):
        ef.Categorical().fit(Path(tmp_path, "absent.csv"))
