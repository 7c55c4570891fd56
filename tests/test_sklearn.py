"""The wrapper for scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import PoissonRegressor
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from workloads import frame

import expfam as ef
from expfam.sklearn import Estimator

ROWS = frame()
X = ROWS[["x", "amount"]].to_numpy()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model",
    [
        ef.Normal(),
        ef.MultivariateNormal(),
        ef.Mixture(ef.MultivariateNormal(), 2),
        ef.Mixture(ef.Normal(), 2),
    ],
    ids=repr,
)
def test_scikit_learns_own_checks(model):
    options = {"solver": ef.EM(restarts=2)} if isinstance(model, ef.Mixture) else None
    results = check_estimator(Estimator(model, options=options))
    assert sum(result["status"] == "passed" for result in results) > 30


def test_scores_match_the_peer():
    ours = Estimator(ef.Mixture(ef.Normal(), 2), random_state=0).fit(X[:, :1])
    theirs = GaussianMixture(2, tol=1e-13, reg_covar=0, means_init=[[0], [4]]).fit(X[:, :1])
    assert_allclose(ours.score(X[:, :1]), theirs.score(X[:, :1]))
    assert_allclose(ours.predict_proba(X[:, :1]), theirs.predict_proba(X[:, :1]), atol=1e-4)
    assert (ours.predict(X[:, :1]) == theirs.predict(X[:, :1])).all()
    assert not hasattr(Estimator(ef.Normal()), "predict")


def test_search_in_a_pipeline():
    models = [ef.Mixture(ef.MultivariateNormal(), k) for k in (1, 2)]
    pipeline = make_pipeline(StandardScaler(), Estimator(models[0], random_state=0))
    search = GridSearchCV(pipeline, {"estimator__model": models}, cv=3).fit(ROWS[["x", "z"]])
    assert search.best_params_["estimator__model"] == models[1]


def test_weights_are_frequencies():
    weights = ROWS.weight.to_numpy()
    weighted = Estimator(ef.MultivariateNormal()).fit(X, sample_weight=weights)
    repeated = Estimator(ef.MultivariateNormal()).fit(X.repeat(weights, 0))
    assert_allclose(weighted.score(X, sample_weight=weights), repeated.score(X.repeat(weights, 0)))


@pytest.mark.parametrize("rows", [X, ROWS[["amount", "x"]]], ids=["array", "frame"])
def test_regression(rows):
    ours = Estimator(ef.Regression(ef.Poisson(), "y", ["x", "amount"])).fit(rows, ROWS["count"])
    theirs = PoissonRegressor(alpha=0, tol=1e-10).fit(X, ROWS["count"])
    assert_allclose(ours.predict(rows), theirs.predict(X), rtol=1e-5)
    assert_allclose(ours.score(rows, ROWS["count"]) * len(X), ours.fit_.loglik)


@pytest.mark.parametrize(
    ("model", "rows", "options"),
    [
        (ef.BayesNet([("label", "mark")]), ROWS, {}),
        (ef.Categorical(), ROWS[["label"]].to_numpy(), {}),
        (ef.Categorical(), ROWS[["label", "mark"]], {}),
        (ef.Ising(3), ROWS[["a", "b", "c"]].to_numpy(), {}),
        (ef.HMM(ef.Poisson(), 2), ROWS[["count"]], {"lengths": [700, 800]}),
    ],
)
def test_other_models(model, rows, options):
    fitted = Estimator(model, random_state=np.random.RandomState(0)).fit(rows, **options)
    assert_allclose(fitted.score_samples(rows, **options).sum(), fitted.fit_.loglik)
