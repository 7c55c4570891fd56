"""Properties of every exponential family's natural-parameter interface."""

import numpy as np
import pytest
from catalogue import EXPONENTIAL, as_exponential, each, masses, parameters, value_of
from numpy.testing import assert_allclose

import expfam as ef


def gradient(function, eta):
    steps = np.diag(1e-4 * np.maximum(np.abs(eta), 0.1))
    near, far = (function(eta + k * steps) - function(eta - k * steps) for k in (1, 2))
    return ((8 * near - far).T / (12 * np.diag(steps))).T


def neighbour(model):
    return model.from_natural(model.natural * 0.93)


@each(EXPONENTIAL)
def test_density_has_the_exponential_form(model):
    x = model.sample(50, rng=0)
    form = (
        model.log_base(x) + model.statistic(x) @ model.natural - model.log_partition(model.natural)
    )
    assert_allclose(form, model.logpdf(x), rtol=1e-10, atol=1e-11)


@each(EXPONENTIAL)
def test_gradient_of_the_log_partition_is_the_mean_statistic(model):
    points, mass = masses(model)
    assert_allclose(model.moments, mass @ model.statistic(points), rtol=1e-9)
    assert_allclose(model.moments, gradient(model.log_partition, model.natural), rtol=1e-8)


@each(EXPONENTIAL)
def test_hessian_of_the_log_partition_is_the_covariance_of_the_statistic(model):
    points, mass = masses(model)
    centred = model.statistic(points) - model.moments
    assert_allclose(model.fisher, (centred.T * mass) @ centred, rtol=1e-8, atol=1e-9)
    hessian = gradient(lambda eta: model.from_natural(eta).moments, model.natural)
    assert_allclose(model.fisher, hessian, rtol=1e-7, atol=1e-8)
    assert np.linalg.eigvalsh(model.fisher).min() > 0  # the representation is minimal


@each(EXPONENTIAL)
def test_conversions_round_trip(model):
    blank = as_exponential(model)
    assert blank.in_domain(model.natural)
    for twin in (blank.from_natural(model.natural), blank.from_moments(model.moments)):
        for name in parameters(model):
            assert_allclose(value_of(twin, name), value_of(model, name), rtol=1e-11)


@each(EXPONENTIAL)
def test_entropy_and_kl_are_their_integrals(model):
    points, mass = masses(model)
    points, mass, other = points[mass > 0], mass[mass > 0], neighbour(model)
    assert model.entropy == pytest.approx(-mass @ model.logpdf(points), rel=1e-9)
    expected = mass @ (model.logpdf(points) - other.logpdf(points))
    assert model.kl(other) == pytest.approx(expected, rel=1e-7)
    assert model.kl(model) == pytest.approx(0, abs=1e-14)


@each(EXPONENTIAL)
def test_a_batch_of_natural_parameters(model):
    members = [model, neighbour(model)]
    eta = np.stack([member.natural for member in members])
    batch = model.from_natural(eta)
    assert_allclose(model.log_partition(eta), [m.log_partition() for m in members])
    for name in ("natural", "moments", "fisher", "entropy", "mean", "var"):
        assert_allclose(getattr(batch, name), [getattr(m, name) for m in members], atol=1e-12)
    assert_allclose(batch.kl(model), [m.kl(model) for m in members], atol=1e-12)
    assert_allclose(model.from_moments(batch.moments).natural, eta, rtol=1e-9)
    assert batch.sample(4, rng=0).shape[:2] == (4, 2)


@each(EXPONENTIAL)
def test_moments_match_at_the_fit(model):
    x = model.sample(500, rng=1)
    fitted = as_exponential(model).fit(x).model
    assert_allclose(fitted.moments, model.statistic(x).mean(axis=0), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    ("family", "eta"),
    [
        (ef.Normal(), [0, 0]),
        (ef.Gamma(), [-1, -1]),
        (ef.Beta(), [0, -2]),
        (ef.Geometric(), [0.0]),
        (ef.Pareto(scale=1), [-1.0]),
        (ef.MultivariateNormal(), [0, 0, -1, 3, -1]),
    ],
)
def test_outside_the_domain(family, eta):
    assert not family.in_domain(eta)
    assert family.log_partition(eta) == np.inf
    with pytest.raises(ValueError, match="outside the domain"):
        family.from_natural(eta)


def test_unreachable_moments():
    for family, mu in [(ef.Normal(), [2, 3]), (ef.Gamma(), [1, 1]), (ef.VonMises(), [1, 1])]:
        with pytest.raises(ef.NoMLEError):
            family.from_moments(mu)


def test_families_claim_no_more_than_they_are():
    assert not hasattr(ef.Uniform(low=0, high=1), "natural")
    with pytest.raises(ValueError, match="only for a fixed scale"):
        ef.Pareto().log_partition([-2])
    with pytest.raises(ValueError, match="only for a fixed size"):
        ef.NegativeBinomial().from_natural([-1])
    with pytest.raises(ValueError, match="not an exponential family"):
        _ = ef.Independent([ef.Uniform(low=0, high=1)]).natural


def test_normal_conventions():
    assert_allclose(ef.Normal(mean=3, sd=2).natural, [3 / 4, -1 / 8])
    model = ef.MultivariateNormal(mean=[1, 2], cov=[[2, 0.5], [0.5, 1]])
    precision, shift = model.canonical
    assert_allclose(precision, np.linalg.inv(model.cov))
    assert_allclose(shift, precision @ [1, 2])
    assert_allclose(model.natural[:2], shift)
    twin = ef.MultivariateNormal().from_canonical(precision, shift)
    assert_allclose(twin.mean, model.mean)
    assert_allclose(twin.cov, model.cov)


def test_minimal_and_overcomplete_parameters(rng):
    model = ef.Categorical(probs=[0.2, 0.5, 0.3], states=["a", "b", "c"])
    assert_allclose(model.natural, np.log([2 / 3, 5 / 3]))
    assert_allclose(model.to_minimal(model.overcomplete + 7), model.natural)
    twin = model.from_overcomplete(model.to_overcomplete(model.natural) - 900)
    assert twin.states == model.states
    assert_allclose(twin.probs, model.probs)
    eta = 300 * rng.normal(size=(50, 4, 6))
    expected = np.logaddexp.reduce(model.to_overcomplete(eta), axis=-1)
    assert_allclose(ef.Categorical().log_partition(eta), expected, rtol=1e-14)
    assert_allclose(ef.Multinomial(trials=3).log_partition(eta), 3 * expected, rtol=1e-14)
