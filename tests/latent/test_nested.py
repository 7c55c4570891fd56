"""A mixture as an emission, or as a component."""

import numpy as np
import pytest
from hmmlearn.hmm import GMMHMM
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize

import expfam as ef

CHAIN = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}
MEANS = np.array([[[0, 0], [6, 6]], [[0, 7], [7, 0]]], float)


def gaussian_chain(covariance="full"):
    states = [[ef.MultivariateNormal(mean=mean, cov=np.eye(2)) for mean in own] for own in MEANS]
    mixtures = [ef.Mixture(each, weights=[0.3, 0.7], covariance=covariance) for each in states]
    return ef.HMM(mixtures, **CHAIN)


@pytest.mark.filterwarnings("ignore::expfam.ConvergenceWarning")
def test_a_step_is_hmmlearns():
    start = gaussian_chain()
    x = start.sample(500, rng=0)
    # Only these, since it takes the covariances about the means of the step before.
    theirs = GMMHMM(2, 2, covariance_type="full", n_iter=1, init_params="", params="stmw")
    theirs.startprob_, theirs.transmat_ = map(np.array, CHAIN.values())
    theirs.weights_, theirs.means_ = np.tile([0.3, 0.7], (2, 1)), MEANS.copy()
    theirs.covars_ = np.tile(np.eye(2), (2, 2, 1, 1))
    assert start.logpdf(x).sum() == pytest.approx(theirs.score(x))
    model = start.unset().fit(x, start=start, solver=ef.EM(accelerate=False, max_iter=1)).model
    theirs.fit(x)
    assert_allclose(model.transition, theirs.transmat_)
    assert_allclose([state.weights for state in model.components], theirs.weights_)
    means = [[part.mean for part in state.components] for state in model.components]
    assert_allclose(means, theirs.means_)


@pytest.mark.parametrize(("covariance", "n_params"), [("full", 25), ("diag", 21), ("tied", 19)])
def test_the_default_fit_finds_the_states(covariance, n_params, tmp_path):
    truth = gaussian_chain(covariance)
    x, states = truth.sample(600, rng=1, return_states=True)
    fit = truth.unset().fit(x, rng=0)
    assert fit.loglik > truth.unset().fit(x, start=truth).loglik - 1e-3
    assert fit.n_params == n_params and fit.stderr["0.1.mean"].max() < 0.25
    assert abs((fit.model.decode(x) == states).mean() - 0.5) > 0.48
    ef.save(fit, tmp_path / "fit.json")
    assert ef.load(tmp_path / "fit.json").model == fit.model
    fit.plot(x, "scatter", ax=Figure().subplots())


@pytest.mark.parametrize("wet", [ef.Poisson(), ef.Gamma()], ids=repr)
def test_zero_inflated_emissions(wet):
    def model_at(v):
        parts = [wet.with_values({"rate" if "rate" in wet.domains else "scale": s}) for s in v[:2]]
        parts = [p if "rate" in p.domains else p.with_values({"shape": 3}) for p in parts]
        dry = zip(parts, v[2:], strict=True)
        return ef.HMM(
            [ef.Mixture([ef.PointMass(value=0), p], weights=[w, 1 - w]) for p, w in dry], **CHAIN
        )

    truth = model_at([2, 9, 0.6, 0.2])
    x = truth.sample(500, rng=0)
    free = [name for name in truth.domains if name.endswith(("rate", "scale", "weights"))]
    fit = truth.unset(*free).fit(x, rng=0)
    bounds = [(0.1, 20)] * 2 + [(0.01, 0.99)] * 2
    best = optimize.minimize(
        lambda v: -model_at(v).logpdf(x).sum(), [2, 9, 0.6, 0.2], bounds=bounds
    )
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-4)


def test_a_mixture_of_mixtures_is_the_flat_one(rng):
    x = np.append(rng.normal(np.repeat([5, 12], 150)), np.zeros(100))
    nested = ef.Mixture([ef.PointMass(value=0), ef.Mixture(ef.Normal(), 2)]).fit(x, rng=0)
    flat = ef.Mixture([ef.PointMass(value=0), ef.Normal(), ef.Normal()]).fit(x, rng=0)
    assert nested.loglik == pytest.approx(flat.loglik) and nested.n_params == flat.n_params
    assert nested.params["1.1.mean"] == pytest.approx(flat.params["2.mean"])
    assert_allclose(nested.model.ppf([0.1, 0.5, 0.9]), flat.model.ppf([0.1, 0.5, 0.9]), atol=1e-5)
