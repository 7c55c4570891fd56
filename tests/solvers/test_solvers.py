"""The iterative solvers, on the families and on plain functions."""

import math
import pickle

import numpy as np
import pytest
from catalogue import MODELS, assert_same_fit, each, free_subsets, in_sweep
from numpy.testing import assert_allclose
from scipy import optimize

import expfam as ef

SOLVERS = [ef.Newton(), ef.LBFGS(), ef.GradientDescent()]
every_solver = pytest.mark.parametrize("solver", SOLVERS, ids=lambda s: type(s).__name__)


def elsewhere(model):
    """A member of the same family, some way off."""
    return model.unset().fit(model.sample(25, rng=11)).model


def slow_as_a_sweep(model):
    """Each value of a Custom's likelihood is an integral. One that is a sum stands for them."""
    is_slow = isinstance(model, ef.Custom) and not model.support.whole
    return in_sweep(model) if is_slow else model


@pytest.mark.kernels
@every_solver
@each(map(slow_as_a_sweep, MODELS))
def test_every_solver_reaches_the_exact_fit(model, solver):
    x = model.sample(400, rng=1)
    for free in free_subsets(model):
        family = model.unset(*free)
        fit = family.fit(family.stats(x), solver=solver, start=elsewhere(model))
        assert fit.status == "converged"
        assert_same_fit(fit, family.fit(x), 2e-6)
        assert len(fit.trace) == fit.n_iter + 1 and (np.diff(fit.trace) > -1e-8).all()
        for name, values in fit.path.items():
            assert_allclose(values[-1], fit.params[name])
        # The compiled loss is the likelihood all along the path.
        first = fit.model.with_values({name: values[0] for name, values in fit.path.items()})
        assert fit.trace[0] == pytest.approx(first.logpdf(x).sum(), rel=1e-11)


@every_solver
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_far_starts_and_odd_units(solver, unit, rng):
    x = rng.gamma(3, unit, 500)
    for start in (ef.Gamma(shape=50, scale=unit / 900), ef.Normal(mean=-9 * unit, sd=30 * unit)):
        fit = start.unset().fit(x, solver=solver, start=start)
        assert fit.n_iter > 2
        assert_allclose(list(fit.params.values()), list(start.unset().fit(x).params.values()), 1e-6)
    opposite = ef.VonMises(direction=-1.5, kappa=5)
    fit = ef.VonMises().fit(rng.vonmises(1, 5, 500), solver=ef.Newton(), start=opposite)
    assert fit.params["direction"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("step", [0.1, 1.0, 1.9])
def test_a_fixed_step_is_the_textbook_update(step):
    solver = ef.GradientDescent(step, tol=0, max_iter=30)
    with pytest.warns(ef.ConvergenceWarning, match="cap"):
        found = ef.minimize(lambda x: x**2 / 2, lambda x: x, 3.0, solver=solver)
    assert_allclose(found.path, 3 * (1 - step) ** np.arange(31), rtol=1e-13)
    assert_allclose(found.trace, found.path**2 / 2)
    assert (found.status, found.n_iter) == ("max_iter", 30)


def test_log_series_by_fixed_steps_is_the_loop_written_out():
    x, logit, path = [1] * 9 + [2], 0.0, [0.5]
    for _ in range(50):
        p = 1 / (1 + math.exp(-logit))
        logit -= 2 * (p / -math.log1p(-p) - 1.1 * (1 - p))
        path.append(1 / (1 + math.exp(-logit)))
    fit = ef.LogSeries().fit(x, solver=ef.GradientDescent(step=2), start=ef.LogSeries(p=0.5))
    assert_allclose(fit.path["p"][:51], path, rtol=1e-13)
    assert fit.params["p"] == pytest.approx(0.1711248402084, abs=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(fit)).trace, fit.trace)


@pytest.mark.parametrize("step", [2.0, 2.5, 1e6])
def test_a_step_that_diverges_is_reported(step):
    solver = ef.GradientDescent(step, max_iter=500)
    with pytest.warns(ef.ConvergenceWarning, match="diverged"):
        assert ef.minimize(lambda x: x**2 / 2, lambda x: x, 1, solver=solver).status == "diverged"
    with pytest.warns(ef.ConvergenceWarning, match="diverged") as caught:
        fit = ef.Poisson().fit([3, 9], solver=solver, start=ef.Poisson(rate=5))
    assert fit.status == "diverged" and np.isfinite(fit.loglik)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("solver", [*SOLVERS, ef.GradientDescent(0.9)], ids=repr)
def test_steps_stay_inside_the_domain(solver):
    found = ef.minimize(lambda x: x - math.log(x), lambda x: 1 - 1 / x, 30.0, solver=solver)
    assert found.x == pytest.approx(1, abs=1e-7) and found.path.min() > 0


@every_solver
def test_rosenbrock(solver):
    found = ef.minimize(optimize.rosen, optimize.rosen_der, [-1.2, 1], solver=solver)
    assert found.status == "converged"
    assert_allclose(found.x, [1, 1], rtol=1e-6)


@every_solver
def test_a_wrong_gradient_is_not_an_optimum(solver):
    with pytest.warns(ef.ConvergenceWarning):
        found = ef.minimize(lambda x: x**2, lambda x: 2 * x - 5, 1.0, solver=solver)
    assert found.status != "converged"


def test_newton_leaves_a_maximum():
    found = ef.minimize(lambda x: x**4 - x**2, lambda x: 4 * x**3 - 2 * x, 0, solver=ef.Newton())
    assert abs(found.x) == pytest.approx(0.5**0.5)


@every_solver
def test_limits_failures_and_groups(solver):
    assert ef.Poisson().fit([0, 0], solver=solver).status == "boundary"
    start = ef.Categorical(probs=[0.1, 0.8, 0.1])
    fit = start.unset().fit([0, 2, 2, 2], solver=solver, start=start)
    assert_allclose(fit.params["probs"], [0.25, 0, 0.75], atol=1e-7)
    with pytest.raises(ef.NoMLEError):
        ef.Gamma().fit([2, 2], solver=solver)
    with pytest.warns(ef.GroupWarning):
        fit = ef.Gamma().fit([[1, 2, 4], [2, 2, 2]], axis=1, solver=solver)
    assert fit.status.tolist() == ["converged", "no_mle"]
    assert fit.params["shape"][0] == pytest.approx(3.4012005879, rel=1e-6)
    with pytest.warns(ef.ConvergenceWarning):
        capped = type(solver)(tol=0, max_iter=40)
        assert ef.Gamma().fit([1, 2, 4], solver=capped).n_iter == 40


def test_bad_settings_are_named():
    for call, message in [
        (lambda: ef.GradientDescent(step=0), "step"),
        (lambda: ef.Newton(tol=-1), "tol"),
        (lambda: ef.LBFGS(max_iter=1.5), "max_iter"),
        (lambda: ef.Gamma().fit([1, 2], solver=ef.Newton(), method="moments"), "method"),
        (lambda: ef.Gamma().fit([1, 2], start=ef.Gamma(shape=1)), "scale"),
        (lambda: ef.Poisson().fit([1], solver=ef.Newton(), start=ef.Poisson(rate=0)), "limit"),
        (lambda: ef.minimize(np.log, np.reciprocal, -1.0), "finite at the start"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="solver must be"):
        ef.Gamma().fit([1, 2], solver="newton")
    with pytest.raises(TypeError, match="start must be"):
        ef.Gamma().fit([1, 2], start=ef.Normal(mean=1, sd=1))
