"""One or more members of every family, for the property tests."""

from itertools import combinations, product

import numpy as np
import pytest
from numpy.polynomial.legendre import leggauss
from numpy.testing import assert_allclose
from scipy import special

import expfam as ef


def quartic(x):
    return np.column_stack([x, x**2, x**3, x**4])


def conway_maxwell(x):
    return np.column_stack([x, special.gammaln(x + 1)])


def tied_normal(mu):
    return ef.Normal(mean=mu, sd=mu)


MODELS = [
    ef.Bernoulli(p=0.3),
    ef.Binomial(trials=12, p=0.35),
    ef.Categorical(probs=[0.2, 0.5, 0.3], states=[1, 4, 6]),
    ef.Multinomial(trials=6, probs=[0.2, 0.5, 0.3]),
    ef.Poisson(rate=3.7),
    ef.Poisson(rate=2500.0),
    ef.Geometric(p=0.3),
    ef.NegativeBinomial(size=2.5, mean=6.0),
    ef.LogSeries(p=0.8),
    ef.Normal(mean=-1.5, sd=2.0),
    ef.LogNormal(meanlog=0.4, sdlog=0.6),
    ef.Exponential(scale=2.5),
    ef.Gamma(shape=2.5, scale=1.5),
    ef.Gamma(shape=0.6, scale=3.0),
    ef.InverseGamma(shape=9.0, scale=3.0),
    ef.InverseGaussian(mean=2.0, shape=5.0),
    ef.Pareto(shape=9.0, scale=2.0),
    ef.Beta(a=2.0, b=5.0),
    ef.Beta(a=0.7, b=1.5),
    ef.VonMises(direction=2.0, kappa=3.0),
    ef.Uniform(low=-1.0, high=3.0),
    ef.MultivariateNormal(mean=[1.0, -2.0], cov=[[2.0, 0.6], [0.6, 1.0]]),
    ef.Dirichlet(alpha=[2.0, 3.0, 1.5]),
    ef.VonMisesFisher(direction=[0.48, 0.6, 0.64], kappa=4.0),
    ef.Independent([ef.Gamma(shape=3.0, scale=2.0), ef.Poisson(rate=2.0)]),
    ef.Custom(quartic, ef.Interval(-np.inf, np.inf), natural=[0.3, 1.5, -0.2, -0.5]),
    ef.Custom(conway_maxwell, ef.Integers(0, np.inf), natural=[1.2, -0.7]),
    ef.Curved(tied_normal, {"mu": 1}, {"mu": (0, None)}, mu=1.7),
]
# Those with no sufficient statistics, and those that are cut down from others.
SMOOTH = [
    ef.Weibull(shape=1.7, scale=3.0),
    ef.LogLogistic(shape=4.5, scale=2.0),
    ef.Logistic(location=1.5, scale=0.7),
    ef.Gumbel(location=2.0, scale=1.5),
    ef.StudentT(df=3.5, location=1.0, scale=2.0),
    ef.GEV(location=7.0, scale=2.0, shape=0.15),
    ef.GeneralizedPareto(scale=2.0, shape=0.2, threshold=1),
    ef.BetaBinomial(trials=12, a=2.0, b=3.0),
    ef.Tweedie(mean=3.0, dispersion=2.0, power=1.4),
]
TRUNCATED = [
    ef.Truncated(ef.Poisson(rate=1.7), low=1),
    ef.Truncated(ef.Normal(mean=1.0, sd=1.5), low=-0.5, high=5),
    ef.Truncated(ef.Weibull(shape=2.5, scale=3.0), low=1),
]
EXPONENTIAL = [model for model in MODELS if hasattr(model, "natural")]
BUILT_IN = [model for model in MODELS if not isinstance(model, ef.Custom | ef.Curved)]
QUICKLY_FITTED = tuple({type(model) for model in BUILT_IN})
UNIVARIATE = [model for model in MODELS if hasattr(model, "cdf")]
# What must be held for the estimate to be regular, and for the family to be exponential.
HELD = {ef.Pareto: ("scale",), ef.NegativeBinomial: ("size",)}


def in_sweep(*values):
    """A case of a test that only `make sweeps` runs."""
    return pytest.param(*values, marks=pytest.mark.sweep)


def each(models, quick=object):
    """A test for each model. Those that are not of the `quick` type, or types, are a sweep."""
    cases = [model if isinstance(model, quick) else in_sweep(model) for model in models]
    return pytest.mark.parametrize("model", cases, ids=repr)


def parameters(model):
    return model.unset().fit(model.sample(200, rng=0)).params.keys()


def value_of(model, name):
    if isinstance(model, ef.Independent):
        column, name = name.split(".")
        model = model.parts[int(column)]
    return getattr(model, name)


def free_subsets(model):
    names = list(parameters(model))
    return [free for size in range(1, len(names) + 1) for free in combinations(names, size)]


def as_exponential(model):
    return model.unset(*(n for n in parameters(model) if n not in HELD.get(type(model), ())))


def assert_same_fit(ours, theirs, rtol=1e-11):
    assert ours.params.keys() == theirs.params.keys()
    for name, value in ours.params.items():
        assert_allclose(value, theirs.params[name], rtol=rtol, atol=1e-13, err_msg=name)
        if ours.stderr[name] is not None:
            assert_allclose(ours.stderr[name], theirs.stderr[name], rtol=100 * rtol)
    assert_allclose(ours.loglik, theirs.loglik, rtol=rtol)
    assert_allclose(ours.n, theirs.n, rtol=rtol)


def _gauss(low, high, nodes=200):
    x, w = leggauss(nodes)
    return low + (high - low) * (x + 1) / 2, w * (high - low) / 2


def _double_exponential(low=-4.6, high=4.6, step=1 / 64):
    t = np.arange(low, high, step)
    return np.pi / 2 * np.sinh(t), step * np.pi / 2 * np.cosh(t)


def _unit(step=1 / 32):
    u, w = _double_exponential(-4.5, 3.0, step)
    x = special.expit(2 * u)
    return x, 2 * w * x * special.expit(-2 * u)


def _grid(first, second):
    points = np.array(list(product(first[0], second[0])))
    return points[:, 0], points[:, 1], np.outer(first[1], second[1]).ravel()


def measure(model):
    """Points and weights that integrate over the support, made without the model's formulas."""
    match model:
        case ef.Independent():
            x, y, w = _grid(measure(model.parts[0]), (np.arange(40), np.ones(40)))
            return np.column_stack([x, y]), w
        case ef.Multinomial():
            rows = [r for r in product(range(7), repeat=3) if sum(r) == 6]
            return np.array(rows), np.ones(len(rows))
        case ef.MultivariateNormal():
            x, y, w = _grid(_gauss(-15, 17), _gauss(-14, 10))
            return np.column_stack([x, y]), w
        case ef.Dirichlet():
            u, v, w = _grid(_unit(1 / 12), _unit(1 / 12))
            return np.column_stack([u, (1 - u) * v, (1 - u) * (1 - v)]), w * (1 - u)
        case ef.VonMisesFisher():
            z, angle, w = _grid(_gauss(-1, 1, 60), _gauss(0, 2 * np.pi, 60))
            across = np.sqrt(1 - z**2)
            return np.column_stack([across * np.cos(angle), across * np.sin(angle), z]), w
        case ef.Categorical():
            return np.array(model.states), np.ones(3)
        case ef.Binomial():
            return np.arange(model.trials + 1), np.ones(model.trials + 1)
        case ef.Geometric() | ef.LogSeries():
            return np.arange(1, 4000), np.ones(3999)
        case ef.Poisson() | ef.NegativeBinomial():
            return np.arange(4000), np.ones(4000)
        case ef.Custom() if isinstance(model.support, ef.Integers):
            return np.arange(200), np.ones(200)
        case ef.Custom():
            return _gauss(-5, 5)
        case ef.Normal() | ef.Curved():
            return _gauss(-25, 25)
        case ef.Uniform():
            return _gauss(model.low, model.high)
        case ef.VonMises():
            return _gauss(model.direction - np.pi, model.direction + np.pi)
        case ef.Beta():
            return _unit()
    u, w = _double_exponential()
    return np.exp(u) + (model.scale if isinstance(model, ef.Pareto) else 0), w * np.exp(u)


def masses(model):
    points, weights = measure(model)
    return points, weights * np.exp(model.logpdf(points))
