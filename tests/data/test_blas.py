"""Small linear algebra stays off BLAS's threads, and the user's own limit comes back."""

import inspect
from functools import wraps

import numpy as np
import pytest
from public_calls import BUILT, calls_on
from scipy import linalg
from threadpoolctl import ThreadpoolController, threadpool_limits
from workloads import every_workload, frame

import expfam as ef

BLAS = ThreadpoolController().select(user_api="blas").lib_controllers
WATCHED = {
    np.linalg: "cholesky eigh eigvalsh inv lstsq matrix_rank pinv solve svd",
    linalg: "cho_factor cho_solve solve_triangular",
}
pytestmark = pytest.mark.skipif(not BLAS, reason="this BLAS has no limit that can be read")


def threads():
    return max(library.get_num_threads() for library in BLAS)


@pytest.fixture
def threaded(monkeypatch):
    """The places in the package that factorised a matrix while BLAS had several threads."""
    places = set()

    def watching(function):
        @wraps(function)
        def watched(*arguments, **options):
            caller = inspect.currentframe().f_back
            if caller.f_globals["__name__"].startswith("expfam") and threads() > 1:
                places.add(f"{caller.f_globals['__name__']}.{caller.f_code.co_name}")
            return function(*arguments, **options)

        return watched

    for module, names in WATCHED.items():
        for name in names.split():
            monkeypatch.setattr(module, name, watching(getattr(module, name)))
    with threadpool_limits(2, "blas"):
        yield places
        assert threads() == 2


@every_workload
def test_fits_and_their_figures(threaded, model, columns, options):
    rows = frame(300)
    fit = model.fit(rows[columns or rows.columns], **options)
    assert fit.summary() and (fit.cov is None or fit.cov.size)
    assert not threaded


@pytest.mark.filterwarnings("ignore:The estimate is not to be trusted")  # of forty sweeps
@pytest.mark.parametrize(("kind", "arguments"), BUILT, ids=[kind.__name__ for kind, _ in BUILT])
def test_every_public_call(threaded, kind, arguments):
    answered = 0
    for method, given in calls_on(kind(**arguments)):
        try:
            method(**given)
            answered += 1
        except (ValueError, TypeError):
            pass  # not every call suits every model
    assert answered and not threaded


def test_a_default_mixture_a_solver_and_a_test(threaded, rng):
    x = rng.normal(size=(150, 4)) + 4 * (np.arange(150) // 75)[:, None]
    ef.Mixture(ef.MultivariateNormal(), 2).fit(x, solver=ef.EM(restarts=2), rng=0)
    ef.Gamma().fit(np.abs(x[:, 0]), solver=ef.Newton(), start=ef.Gamma(shape=9, scale=9))
    ef.minimize(lambda v: v @ v, lambda v: 2 * v, [1.0, 2.0], solver=ef.Newton())
    ef.lr_test(ef.Independent([ef.Normal()] * 4).fit(x), ef.MultivariateNormal().fit(x))
    assert not threaded


def test_the_quadrature_rule_of_a_custom_family_of_counts(threaded):
    model = ef.Custom(lambda x: x, ef.Integers(0, np.inf), natural=-1e-6)
    assert model.mean and model.logsf([1e6, 1e10]).all() and model.isf(1e-9)
    assert not threaded


def test_a_large_matrix_keeps_the_threads(threaded, rng):
    ef.MultivariateNormal().fit(rng.normal(size=(700, 500)))
    assert threaded
