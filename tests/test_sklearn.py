"""The wrapper for scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from own_families import Lomax, OwnNormal
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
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
    reason = "It fits 30 columns to 15 rows, which have no full covariance"
    expected = (
        {"check_sample_weight_equivalence_on_dense_data": reason} if model.row_spec.ndim else {}
    )
    results = check_estimator(Estimator(model, options=options), expected_failed_checks=expected)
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


def test_columns_keep_their_names_and_their_constraints(rng):
    X = pd.DataFrame({"a": rng.gamma(2, size=200), "b": rng.gamma(5, size=200), "w": [1, 2] * 100})
    fitted = Estimator(ef.Normal(), options={"rng": 0}).fit(X, sample_weight="w")
    assert fitted.fit_.params["b.mean"] == pytest.approx(np.average(X.b, weights=X.w))
    with pytest.raises(ValueError, match="spherical"):
        Estimator(ef.Mixture(ef.Normal(), 2, covariance="spherical")).fit(X)
    rain, wet = (
        X[["a", "b"]].where(X[["a", "b"]] > 2, 0),
        ef.Mixture([ef.PointMass(value=0), ef.Gamma()]),
    )
    assert Estimator(wet).fit(rain).score(rain) == pytest.approx(
        (wet.fit(rain.a).loglik + wet.fit(rain.b).loglik) / 200
    )


def test_weights_of_sequences(rng):
    X, options = (
        rng.normal(np.repeat([0, 5, 0], 50))[:, None],
        {"lengths": [60, 90], "sample_weight": [1, 2]},
    )
    chain = Estimator(ef.HMM(ef.Normal(), 2), random_state=0)
    assert chain.fit_predict(X, **options).sum() == pytest.approx(50, abs=2)
    assert chain.score(X, **options) == pytest.approx(chain.fit_.loglik / 240)
    with pytest.raises(ef.DataError, match="sample_weight must be"):
        chain.score(X, lengths=[60, 90], sample_weight=[1, -2])


@pytest.mark.parametrize("width", [1, 2])
def test_a_users_family(width):
    ours, theirs = (Estimator(model).fit(X[:, :width]) for model in (OwnNormal(), ef.Normal()))
    assert_allclose(ours.score_samples(X[:, :width]), theirs.score_samples(X[:, :width]), 1e-6)
    assert not hasattr(ours, "predict")


def test_a_users_family_in_a_search(rng):
    heavy = rng.pareto(0.8, (300, 1))
    search = GridSearchCV(Estimator(Lomax()), {"model": [ef.Gamma(), Lomax()]}, cv=3).fit(heavy)
    assert search.best_params_["model"] == Lomax()


def test_a_users_family_beside_a_point_mass(rng):
    claims = rng.pareto(2, (300, 2)) * (rng.random((300, 2)) < 0.7)
    model = ef.Mixture([ef.PointMass(value=0), Lomax()])
    fitted = Estimator(model, random_state=0).fit(claims)
    total = sum(model.fit(column, rng=0).loglik for column in claims.T)
    assert fitted.score(claims) == pytest.approx(total / 300)
    with pytest.raises(TypeError, match="each column alone"):
        fitted.predict(claims)


@pytest.mark.parametrize(
    ("family", "edges", "scoring"),
    [(ef.Bernoulli(), [0], "roc_auc"), (ef.Categorical(), [-1, 1], "roc_auc_ovr")],
)
def test_a_classifier(family, edges, scoring, rng):
    columns = rng.normal(size=(300, 2))
    y = np.array(["low", "high", "extreme"])[
        np.digitize(columns[:, 0] + rng.logistic(size=300), edges)
    ]
    ours = Estimator(ef.Regression(family, "y", ["a", "b"]))
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    for each in (scoring, "accuracy", "neg_log_loss"):
        scores = [cross_val_score(model, columns, y, scoring=each) for model in (ours, theirs)]
        assert_allclose(*scores, rtol=1e-6)
    for voting in ("hard", "soft"):
        vote = VotingClassifier([("ours", ours), ("theirs", theirs)], voting=voting).fit(columns, y)
        assert (vote.predict(columns) == theirs.fit(columns, y).predict(columns)).all()


def test_a_regressor_votes():
    ours = Estimator(ef.Regression(ef.Poisson(), "y", ["x", "amount"]))
    theirs = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, ROWS["count"])
    vote = VotingRegressor([("ours", ours), ("theirs", theirs)]).fit(X, ROWS["count"])
    assert_allclose(vote.predict(X), theirs.predict(X))


def test_metadata_is_routed(rng):
    model, rows = ef.Regression(ef.Weibull(), "amount", "x"), ROWS[["x", "amount"]]
    beside = {"event": rng.random(len(rows)) < 0.7, "sample_weight": ROWS.weight.to_numpy()}
    train, test = np.arange(100), np.arange(100, 200)
    with sklearn.config_context(enable_metadata_routing=True):
        requests = dict.fromkeys(beside, True)
        estimator = Estimator(model).set_fit_request(**requests).set_score_request(**requests)
        found = cross_validate(
            estimator, rows[["x"]], rows.amount, params=beside, cv=[(train, test)]
        )
    fit = model.fit(rows.iloc[train], **{name: own[train] for name, own in beside.items()})
    scores = fit.model.logpdf(rows.iloc[test], event=beside["event"][test])
    assert_allclose(found["test_score"], np.average(scores, weights=beside["sample_weight"][test]))


def test_a_function_of_y_is_no_target():
    with pytest.raises(ValueError, match="TransformedTargetRegressor"):
        Estimator(ef.Regression(ef.Normal(), "log(amount) ~ x")).fit(ROWS[["x"]], ROWS.amount)


@pytest.mark.parametrize(
    "chain", [{"allowed": [[1, 1], [0, 1]], "initial": [1, 0]}, {"initial": "stationary"}], ids=str
)
def test_a_chain_keeps_its_constraints_in_every_column(chain, rng):
    X = rng.normal(np.repeat([0, 5, 0], 30)[:, None], size=(90, 2))
    fit = Estimator(ef.HMM(ef.Normal(), 2, **chain), random_state=0).fit(X).fit_
    direct = ef.HMM(ef.Independent([ef.Normal()] * 2), 2, **chain).fit(X, rng=0)
    assert (fit.model, fit.n_params) == (direct.model, direct.n_params)


def test_nested_mixtures_and_a_column_of_labels(rng):
    X = pd.DataFrame(rng.normal(np.repeat([9, 0], 30)[:, None], size=(60, 2)), columns=["a", "b"])
    labelled = X.assign(state=np.repeat([0, -1, 1, -1], 15))
    clusters = Estimator(ef.Mixture([ef.Mixture(ef.Normal(sd=1), 2), ef.Normal()]), random_state=0)
    assert clusters.fit(labelled, labels="state").predict(labelled).tolist() == [0] * 30 + [1] * 30
    with pytest.raises(TypeError, match=r"a model such as Normal\(\)"):
        Estimator(ef.Normal).fit(X)
