"""Hidden Markov models, against enumeration and hmmlearn."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import expfam as ef
from expfam.latent.smoothing import Smoother
from expfam.latent.windows import MARGINS

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore::expfam.ConvergenceWarning")]
H = ef.HMM(
    [ef.Normal(mean=0, sd=1), ef.Normal(mean=100, sd=1)],
    initial=[0.5, 0.5],
    transition=np.full((2, 2), 0.5),
)


def plain(steps):
    return ef.EM(accelerate=False, tol=0, max_iter=steps)


def random_hmm(rng, k, apart, zeros):
    tables = rng.dirichlet(np.ones(k), k + 1) * (
        (rng.random((k + 1, k)) > zeros) | np.eye(k + 1, k, dtype=bool)
    )
    tables[-1, 0] += 0.1
    tables /= tables.sum(axis=1, keepdims=True)
    return ef.HMM(
        [ef.Normal(mean=apart * j, sd=1) for j in range(k)],
        initial=tables[-1],
        transition=tables[:-1],
    )


def enumerated(model, x):
    paths = np.array(list(product(range(len(model.initial)), repeat=len(x))))
    scores = np.array([part.logpdf(x) for part in model.components])
    with np.errstate(divide="ignore"):
        logs = np.log(model.initial[paths[:, 0]]) + np.log(
            model.transition[paths[:, :-1], paths[:, 1:]]
        ).sum(axis=1)
    return paths, logs + scores[paths, range(len(x))].sum(axis=1)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("k", "apart", "zeros"),
    [(1, 1, 0), (3, 1, 0), (5, 17, 0.6), (3, 90, 0.5), (8, 8, 0.7), (2, 25, 0.5)],
)
def test_everything_matches_enumeration(k, apart, zeros, seed):
    rng = np.random.default_rng(seed)
    model, x = random_hmm(rng, k, apart, zeros), rng.uniform(0, apart * k, 5)
    x[seed % 5] = np.nan if seed % 2 else x[0]
    paths, logs = enumerated(model, x)
    weights, states = special.softmax(logs), np.arange(k)
    prefixes = [enumerated(model, x[: t + 1]) for t in range(5)]
    assert_allclose(
        np.cumsum(model.logpdf(x)),
        [special.logsumexp(p[1]) for p in prefixes],
        rtol=1e-12,
        atol=1e-12,
    )
    assert_allclose(
        model.predict_proba(x),
        np.einsum("p,ptk->tk", weights, paths[..., None] == states),
        atol=1e-10,
    )
    assert_allclose(
        model.filter(x),
        [special.softmax(p[1]) @ (p[0][:, -1:] == states) for p in prefixes],
        atol=1e-10,
    )
    assert logs[(paths == model.decode(x)).all(axis=1)] == pytest.approx(logs.max())
    moves = np.zeros((k, k))
    np.add.at(moves, (paths[:, :-1], paths[:, 1:]), weights[:, None])
    used = moves.sum(axis=1) > 1e-6
    step = model.unset("transition").fit(x, start=model, solver=plain(1)).model.transition
    assert_allclose(step[used], moves[used] / moves[used].sum(axis=1, keepdims=True), atol=1e-8)


@pytest.mark.parametrize("covariance", ["full", "diag", "tied"])
def test_plain_em_is_hmmlearns_step_for_step(covariance, rng):
    x = rng.normal(size=(900, 2)) + 3 * np.repeat(rng.normal(size=(30, 2)), 30, axis=0)
    lengths = [500, 1, 399]
    chain = random_hmm(rng, 3, 1, 0)
    theirs = hmm.GaussianHMM(3, covariance, covars_prior=0, n_iter=6, tol=-np.inf, init_params="")
    theirs.startprob_ = chain.initial.copy()
    theirs.transmat_ = chain.transition.copy()
    theirs.means_ = x[::300].copy()
    theirs.covars_ = {"full": [np.eye(2)] * 3, "diag": np.ones((3, 2)), "tied": np.eye(2)}[
        covariance
    ]
    theirs.covars_weight = {"full": 2, "diag": 1, "tied": 2}[covariance]
    theirs.fit(x, lengths)
    parts = [ef.MultivariateNormal(mean=mean, cov=np.eye(2)) for mean in x[::300]]
    start = ef.HMM(parts, initial=chain.initial, transition=chain.transition, covariance=covariance)
    fit = start.unset().fit(x, lengths=lengths, start=start, solver=plain(6))
    assert_allclose(fit.trace, [*theirs.monitor_.history, theirs.score(x, lengths)], rtol=1e-10)
    assert_array_equal(fit.model.predict(x, lengths=lengths), theirs.predict(x, lengths))


def test_known_answers():
    assert H.logpdf([0, np.nan, 100]).sum() == pytest.approx(-3.224171427529, abs=1e-12)
    assert H.logpdf([0, 50, 0]).sum() == pytest.approx(-1254.143109960734, abs=1e-12)
    for x in ([0, 0.1, -0.1, 0, 100], [0, 0.1, -0.1, 0]):
        fit = H.unset().fit(x, start=H)
        assert (
            fit.status == "boundary"
            and np.isfinite(np.hstack([np.ravel(v) for v in fit.params.values()])).all()
        )
        assert_allclose(fit.model.transition.sum(axis=1), 1)
    assert H.unset().fit([0, 1, 99, 100], start=H, solver=ef.EM(max_iter=1)).status == "max_iter"


def test_many_sequences_weights_and_a_long_one(rng):
    truth = ef.HMM(
        [ef.Poisson(rate=2), ef.Poisson(rate=9)],
        initial=[0.2, 0.8],
        transition=[[0.9, 0.1], [0.3, 0.7]],
    )
    lengths = np.append(rng.integers(0, 30, 5000), 150_000)
    x, states = truth.sample(lengths=lengths, rng=rng, return_states=True)
    fit, again = (truth.unset().fit(x, lengths=lengths, rng=0, workers=w) for w in (1, 3))
    assert (
        fit.model == again.model and (fit.model.decode(x, lengths=lengths) == states).mean() > 0.95
    )
    errors = fit.with_stderr(x, lengths=lengths).stderr
    for name in ("initial", "transition"):
        assert np.all(np.abs(fit.params[name] - getattr(truth, name)) < 4 * errors[name])
    first, second = x[-60:], x[-100:-60]
    frame = pd.DataFrame({"x": [*first, *second], "id": ["p"] * 60 + ["q"] * 40})
    weighted = truth.unset().fit(frame, lengths="id", sample_weight=[2, 1], start=truth)
    repeated = truth.unset().fit([*first, *first, *second], lengths=[60, 60, 40], start=truth)
    assert weighted.loglik == pytest.approx(repeated.loglik) and weighted.n == 160


def test_structural_zeros_and_refusals():
    start = ef.HMM(H.components, initial=[1, 0], transition=[[0.9, 0.1], [0, 1]])
    x = [0, 1, -1, 99, 101, 100.5]
    assert start.unset().fit(x, start=start).model.transition[1, 0] == 0
    counts = ef.HMM([ef.Poisson(rate=0), ef.Poisson(rate=2)], initial=[1, 0], transition=np.eye(2))
    assert counts.logpdf([0, 3, 0]).tolist() == [0, -np.inf, -np.inf]
    for call, message in [
        (lambda: counts.decode([0, 3]), "index 1"),
        (lambda: counts.unset().fit([0, 3], start=counts), "index 1"),
        (lambda: H.logpdf(x, lengths=[2, 2]), "sum to the 6 rows"),
        (lambda: H.unset().fit(x, sample_weight=x), "each of the 1 sequences"),
    ]:
        with pytest.raises(ef.DataError, match=message):
            call()
    with pytest.raises(ef.TooLargeError, match="lengths="):
        H.logpdf(np.zeros(10_000), max_memory=1e4)


def test_earthquakes(shared):
    x = np.loadtxt(shared / "classic" / "earthquakes.txt")
    start = ef.HMM(
        [ef.Poisson(rate=10), ef.Poisson(rate=30)],
        initial=[0.5, 0.5],
        transition=[[0.9, 0.1], [0.1, 0.9]],
    )
    trace = start.unset().fit(x, start=start, solver=plain(2)).trace
    assert_allclose(trace, [-413.27542, -343.76023, -343.13618], atol=1e-5, rtol=0)
    rates = [part.rate for part in ef.HMM(ef.Poisson(), 3).fit(x, rng=0).model.components]
    assert_allclose(rates, [13.134, 19.713, 29.710], atol=1e-3)


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5, 8, 11])
@pytest.mark.parametrize(
    ("stay", "apart", "path"),
    [(0.5, 2, "short"), (0.97, 0.1, "long"), (0.9999, 0.01, "whole"), (1, 2, "whole")],
)
def test_windows_give_the_step_of_whole_sequences(k, stay, apart, path, rng, monkeypatch):
    initial, transition = rng.dirichlet(np.ones(k)), stay * np.eye(k) + (1 - stay) / k
    start = ef.HMM(
        [ef.Normal(mean=apart * j, sd=1) for j in range(k)], initial=initial, transition=transition
    )
    lengths = [1, 60_000, 33, 3073, 2, 700]
    x, weights = start.sample(lengths=lengths, rng=rng), [1, 0.5, 0, 2, 3, 1]
    x[rng.integers(0, len(x), 3)] = np.nan
    taken = []
    for name in ("_weigh_windows", "_weigh_whole"):
        monkeypatch.setattr(Smoother, name, noted(getattr(Smoother, name), taken))

    def step(workers):
        return start.unset().fit(
            x,
            lengths=lengths,
            sample_weight=weights,
            start=start,
            workers=workers,
            solver=ef.EM(accelerate=False, tol=0, max_iter=1),
        )

    fit = step(2)
    assert fit.model == step(1).model
    if k > 1:
        assert {"short": MARGINS[0], "long": MARGINS[1], "whole": None}[path] in taken
    monkeypatch.setattr("expfam.latent.smoothing.FEW_ROWS", np.inf)
    whole = step(1)
    assert_allclose(fit.loglik, whole.loglik, rtol=1e-12)
    for name, value in whole.params.items():
        assert_allclose(fit.params[name], value, rtol=1e-8, atol=1e-10)


def noted(method, margins):
    """Keeps the margin of each pass that came to an end."""

    def call(smoother, block, weights, summarise, join, *margin):
        part = method(smoother, block, weights, summarise, join, *margin)
        margins.append(margin[0] if margin else None)
        return part

    return call


def test_polars_series(rng):
    x = H.sample(100, rng=rng)
    assert H.unset().fit(pl.Series(x), start=H).model == H.unset().fit(x, start=H).model
