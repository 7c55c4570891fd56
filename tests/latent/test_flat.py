"""EM with every step compiled, against the same steps by each family's own methods."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import expfam as ef
from expfam._build import kernels
from expfam.latent import flat_ascent
from expfam.latent.flat import passes
from expfam.latent.floors import Floors
from expfam.latent.problem import Settings

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore::expfam.ConvergenceWarning")]
PLAIN = ef.EM(accelerate=False, tol=0, max_iter=4)


def joint(j, d=5):
    return ef.MultivariateNormal(mean=np.arange(d) * j / 2, cov=np.eye(d) * (1 + j) + 0.3)


def mixed(j):
    return ef.Independent(
        {
            "visits": ef.Poisson(rate=1 + 3 * j),
            "size": ef.Normal(mean=j, sd=1 + j / 3),
            "paid": ef.Bernoulli(p=1 / (2 + j)),
            "kind": ef.Categorical(probs={"a": 0.5, "b": 0.5 / (2 + j), "c": 0.5 - 0.5 / (2 + j)}),
            "calls": ef.Poisson(rate=9 / (1 + j)),
        }
    )


# A component by its number; k; the covariance; whether cells go missing; what is held fixed.
CASES = {
    "full": (joint, 3, "full", False, ()),
    "tied": (joint, 3, "tied", False, ()),
    "diag": (joint, 2, "diag", False, ("1.mean",)),
    "spherical": (joint, 2, "spherical", False, ()),
    "fixed": (joint, 3, "full", False, ("0.mean", "1.cov")),
    "normal": (lambda j: ef.Normal(mean=3 * j, sd=1), 3, "tied", True, ("2.mean",)),
    "counts": (lambda j: ef.Poisson(rate=1 + 4 * j), 2, "full", True, ()),
    "mixed": (mixed, 5, "full", True, ("0.size.sd", "1.kind.probs", "2.calls.rate")),
    "many": (mixed, 18, "full", False, ()),
    "wide": (lambda j: ef.Independent([ef.Bernoulli(p=0.4 + j / 9)] * 60), 2, "full", True, ()),
}


def case(name, in_sequence, rng):
    part, k, covariance, has_gaps, fixed = CASES[name]
    parts, even = [part(j) for j in range(k)], np.full(k, 1 / k)
    truth = ef.Mixture(parts, weights=even, covariance=covariance)
    options = {"sample_weight": rng.uniform(0, 2, 333)}
    if in_sequence:
        transition = (np.eye(k) + even) / 2
        truth = ef.HMM(parts, initial=even, transition=transition, covariance=covariance)
        options = {"lengths": [200, 1, 132], "sample_weight": [1, 2, 0.5]}
    x = truth.sample(333, rng=rng)
    x = pd.DataFrame(x) if isinstance(x, dict) else x * 1.0
    if has_gaps:
        gaps = rng.random(x.shape) < 0.1
        gaps[7] = True
        x = x.mask(gaps) if isinstance(x, pd.DataFrame) else np.where(gaps, np.nan, x)
    return truth, truth.unset(*(set(truth.domains) - set(fixed))), x, options


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("in_sequence", [False, True])
@pytest.mark.parametrize("extra", [False, True])
def test_it_takes_the_general_steps(name, in_sequence, extra, rng, monkeypatch):
    start, blank, x, options = case(name, in_sequence, rng)
    if extra:
        options |= {"pseudocount": 0.7, "labels": np.where(np.arange(333) % 9, -1, 1)}
        options |= {"min_sd": 1.2} if name not in ("counts", "wide") else {}
    used = []
    monkeypatch.setattr(
        flat_ascent.FlatAscent, "to_model", noting(flat_ascent.FlatAscent.to_model, used)
    )
    fits = [blank.fit(x, start=start, solver=PLAIN, **options)]
    monkeypatch.setattr(passes, "MOST_KEPT", -1)
    fits.append(blank.fit(x, start=start, solver=PLAIN, **options))
    monkeypatch.setattr(flat_ascent, "is_flat", lambda component: False)
    general = blank.fit(x, start=start, solver=PLAIN, **options)
    assert len(used) == 2
    for fit in fits:
        assert_allclose(fit.trace, general.trace, rtol=1e-11)
        assert_allclose([fit.n, fit.n_missing], [general.n, general.n_missing])
        assert fit.known_notes == general.known_notes
        for parameter, value in general.params.items():
            assert_allclose(fit.params[parameter], value, rtol=1e-8, atol=1e-11)


def noting(method, calls):
    def call(*arguments):
        calls.append(method)
        return method(*arguments)

    return call


def flat_problem(name, in_sequence, rng):
    start, blank, x, options = case(name, in_sequence, rng)
    rows = blank.open_rows(x, **options)
    settings = Settings(blank, Floors.plain(np.full(rows.width, 1e-9)), 0.7)
    problem = flat_ascent.FlatAscent(settings, rows)
    return problem, problem.from_model(start)


@pytest.mark.parametrize("name", ["fixed", "normal", "mixed"])
@pytest.mark.parametrize("in_sequence", [False, True])
def test_the_gradient_is_the_slope_of_the_objective(name, in_sequence, rng):
    problem, point = flat_problem(name, in_sequence, rng)
    gradient, chart = problem.slopes(point, problem.expect(point))[1], problem.chart(point)
    for direction in 1e-6 * rng.normal(size=(5, len(point))):
        ahead, behind = (problem.expect(chart.model_at(s * direction)).objective for s in (1, -1))
        assert (ahead - behind) / 2 == pytest.approx(gradient @ direction, rel=1e-5, abs=1e-11)


def test_floors_raise_only_the_directions_that_are_too_narrow(rng):
    axes, floors = np.linalg.qr(rng.normal(size=(4, 4)))[0], np.array([1, 2, 0.5, 3])

    def with_eigenvalues(values):
        return np.outer(floors, floors) * (axes * values @ axes.T)

    stack = np.array([with_eigenvalues([0, 0.5, 30, 9]), with_eigenvalues([1.1, 2, 3, 4])])
    raised, flags = kernels.floored_covariances(stack, floors)
    assert_allclose(raised, [with_eigenvalues([1, 1, 30, 9]), stack[1]], atol=1e-12)
    assert np.count_nonzero(flags, axis=1).tolist() == [2, 0]


def test_the_kernels_check_their_arguments():
    def model(**changes):
        arguments = {"k": 2, "chain": False, "diagonal": True, "covariance": "full"}
        arguments |= {"floors": [1.0], "n_counts": 0, "label_sizes": [2], "pseudocount": 0}
        return kernels.FlatModel(**arguments | {"given": np.full(10, np.nan)} | changes)

    def rows(**changes):
        arguments = dict.fromkeys(["counts", "base", "weights", "known", "edges"])
        arguments |= {"numbers": np.zeros((3, 1)), "has_gaps": False}
        return kernels.FlatRows(**arguments | {"lines": np.full((3, 1), 999, np.uint16)} | changes)

    point = np.full(10, 0.5)
    assert np.isfinite(kernels.FlatPass(model(), rows()).mix(point)).all()
    for call in [
        lambda: model(k=3),
        lambda: model(label_sizes=[0, 2]),
        lambda: rows(lines=np.zeros((2, 1), np.uint16)),
        lambda: rows(lines=np.zeros((3, 1))),
        lambda: rows(edges=np.array([0, 2])),
        lambda: kernels.FlatPass(model(), rows(numbers=np.zeros((3, 2)))),
        lambda: kernels.FlatPass(model(), rows()).mix(point[1:]),
        lambda: kernels.FlatPass(model(), rows()).weigh(point, np.ones((2, 4))),
        lambda: model().maximise(point, np.zeros(3)),
        lambda: kernels.k_means(np.zeros((1, 2, 16)), np.ones(15), np.zeros((2, 1)), 1),
    ]:
        with pytest.raises(ValueError):
            call()


def test_scores_of_a_product_are_those_of_its_columns(rng):
    model, _, x, _ = case("mixed", False, rng)
    densities = [np.exp(part.logpdf(x)) for part in model.components]
    assert_allclose(model.logpdf(x), np.log(model.weights @ densities), atol=1e-12)
    x.loc[3, "kind"] = "new"
    assert np.flatnonzero(np.isinf(model.logpdf(x))).tolist() == [3]


@pytest.mark.parametrize("kind", [ef.Mixture, ef.HMM])
@pytest.mark.parametrize("covariance", ["full", "diag", "spherical"])
def test_gaps_in_joint_rows_lead_to_the_general_optimum(kind, covariance, rng, monkeypatch):
    x = rng.normal(size=(300, 3)) + 4 * (np.arange(300) // 30 % 2)[:, None]
    x[[0, 140, 299]] = np.nan
    if covariance != "full":
        x[rng.random(x.shape) < 0.1] = np.nan
    blank, used = kind(ef.MultivariateNormal(), 2, covariance=covariance), []
    monkeypatch.setattr(
        flat_ascent.FlatAscent, "to_model", noting(flat_ascent.FlatAscent.to_model, used)
    )
    fit = blank.fit(x, rng=0)
    monkeypatch.setattr(flat_ascent, "is_flat", lambda component: False)
    general = blank.fit(x, solver=ef.EM(restarts=1), rng=0)
    assert len(used) == 1 and (fit.n, fit.n_missing) == (general.n, general.n_missing)
    assert fit.loglik == pytest.approx(general.loglik, abs=1e-6)
