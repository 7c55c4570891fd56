"""Mixtures whose parameters the data cannot determine say so, and give no errors."""

import numpy as np
import pytest

import expfam as ef

FEW = ef.EM(restarts=1, tol=1e-6)
ITEMS = [[0.2, 0.2, 0.3, 0.2, 0.7], [0.8, 0.7, 0.3, 0.3, 0.2], [0.7, 0.8, 0.8, 0.8, 0.7]]


def classes(k, n_items):
    parts = [ef.Independent([ef.Bernoulli(p=p) for p in own[:n_items]]) for own in ITEMS[:k]]
    return ef.Mixture(parts, weights=np.full(k, 1 / k))


def table_of(truth, n):
    rows, counts = np.unique(truth.sample(n, rng=0), axis=0, return_counts=True)
    return rows, {"sample_weight": counts}


@pytest.mark.parametrize(
    ("model", "data", "counts"),
    [
        (classes(2, 2).unset(), classes(2, 2).sample(100, rng=0), "5 free .* only 3 degrees"),
        (ef.Mixture(ef.Bernoulli(), 2), [0, 1, 1, 0, 1], "3 free .* only 1 degree of"),
        (ef.Mixture(ef.Categorical(), 2), list("abcabca"), "5 free .* only 2 degrees"),
        (ef.Mixture(ef.Binomial(trials=2), 2), [0, 0, 1, 2, 2], "3 free .* only 2 degrees"),
        (ef.Mixture([ef.PointMass(value=0), ef.Bernoulli()]), [0, 0, 1], "2 free .* only 1"),
    ],
)
def test_counting_shows_it(model, data, counts):
    with pytest.warns(ef.RedundancyWarning, match=f"not identified: it has {counts}"):
        fit = model.fit(data, rng=0, solver=FEW)
    assert "not identified" in str(fit) and "with_stderr" not in str(fit)
    assert fit.cov is None and fit.with_stderr(data).cov is None and len(fit.notes) == 1


@pytest.mark.parametrize(
    "truth",
    [
        classes(3, 5),
        ef.Mixture([ef.Binomial(trials=3, p=p) for p in (0.2, 0.8)], weights=[0.5, 0.5]),
    ],
    ids=["three classes of five items", "as many parameters as degrees of freedom"],
)
def test_models_that_are_only_just_identified(truth):
    x, options = table_of(truth, 2000)
    fit = truth.unset().fit(x, start=truth, **options)
    assert fit.notes == () and np.isfinite(fit.cov).all()


def test_fixed_parameters_do_not_count():
    coins = ef.Mixture([ef.Bernoulli(p=0.1), ef.Bernoulli(p=0.9)])
    fit = coins.fit([0] * 60 + [1] * 40, rng=0, solver=ef.EM(restarts=1))
    assert fit.stderr["weights"] == pytest.approx(np.sqrt(0.4 * 0.6 / 100) / 0.8, rel=1e-4)


@pytest.mark.parametrize("nats_left", [1e-9, 1e-4])
def test_three_classes_of_four_items_lie_on_a_ridge(nats_left):
    """Goodman's example: 14 parameters and 15 degrees of freedom, yet one direction is level."""
    truth = classes(3, 4)
    x, options = table_of(truth, 5000)
    fit = truth.unset().fit(x, start=truth, solver=ef.EM(tol=nats_left / 5000), **options)
    assert fit.status == "converged" and fit.known_notes == ()
    assert "not identified" in fit.notes[0] and fit.cov is None
    assert fit.with_stderr(x, **options).notes == fit.notes


@pytest.mark.parametrize("kind", [ef.Mixture, ef.HMM])
def test_components_that_coincide(kind):
    x = np.random.default_rng(0).binomial(10, 0.5, 200)  # narrower than any mixture of Poissons
    own, rates = {"weights": [0.4, 0.6]}, (4, 6)
    if kind is ef.HMM:
        # From any other start, states that take turns fit these rows a little better.
        own, rates = {"initial": [0.4, 0.6], "transition": [[0.4, 0.6], [0.4, 0.6]]}, (5, 5)
    start = kind([ef.Poisson(rate=rate) for rate in rates], **own)
    fit = start.unset().fit(x, start=start)
    assert fit.params["0.rate"] == pytest.approx(fit.params["1.rate"], rel=1e-2)
    assert "not identified" in str(fit) and fit.cov is None
