"""Input beside the tuned paths. Each variation is timed against the plain case, and its peer."""

import timeit
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hmmlearn.hmm import GaussianHMM
from race import Race, random, record, shared, shown, times
from scipy import stats
from sklearn.mixture import GaussianMixture

import expfam as ef

pytestmark = pytest.mark.filterwarnings("ignore")


def best(call):
    with warnings.catch_warnings(action="ignore"):
        first = timeit.timeit(call, number=1)
        return min(first, *timeit.repeat(call, number=1, repeat=2 if first > 0.3 else 9))


def with_gaps(x):
    x = x.astype(float)
    x.reshape(-1)[random().integers(0, x.size, len(x) // 1000)] = np.nan
    return x


def layouts(x):
    """The same rows as users hold them."""
    yield "float32", x.astype(np.float32)
    yield "odd size", x[:-77, :-1].copy() if x.ndim == 2 else x[:-77]
    yield "0.1% of rows with a NaN", with_gaps(x)
    if x.ndim == 2:
        yield "Fortran order", np.asfortranarray(x)
    else:
        yield "strided", np.repeat(x, 2)[::2]
    yield "pandas", pd.DataFrame(x) if x.ndim == 2 else pd.Series(x)
    yield "Polars", pl.DataFrame(x) if x.ndim == 2 else pl.Series(x)


def variations(title, fit, x, others=(), weights=True):
    plain = best(lambda: fit(x))
    taken = {name: best(lambda rows=rows: fit(rows)) for name, rows in others or layouts(x)}
    if weights:
        w = random().uniform(0.5, 2, len(x))
        taken["weights"] = best(lambda: fit(x, sample_weight=w))
    cells = ", ".join(f"{name} {seconds / plain:.1f}" for name, seconds in taken.items())
    record("cliffs", Fit=title, Plain=shown(plain), Time_over_the_plain_case=cells)


def beside(title, ours, peer, theirs):
    a, b = best(ours), best(theirs)
    record("queries", Call=title, Peer=peer, Its_time=shown(b), expfam=shown(a), Ratio=times(b / a))


N = 10_000_000
FAMILIES = [
    ef.Normal(mean=3, sd=2),
    ef.Gamma(shape=2.5, scale=1.5),
    ef.Beta(a=2, b=5),
    ef.VonMises(direction=1, kappa=3),
    ef.Poisson(rate=4.2),
]


@pytest.mark.parametrize("model", FAMILIES, ids=lambda model: type(model).__name__)
def test_family(model):
    name, x, peer = type(model).__name__, model.sample(N, rng=0), model.to_scipy()
    variations(f"{name}, 1e7", model.unset().fit, np.clip(x, 1e-6, None) if name == "Beta" else x)
    score = peer.logpmf if name == "Poisson" else peer.logpdf
    beside(f"{name} `logpdf`, 1e7", lambda: model.logpdf(x), "SciPy", lambda: score(x))
    draw = lambda: peer.rvs(N, random_state=random())  # noqa: E731
    beside(f"{name} `sample`, 1e7", lambda: model.sample(N, rng=0), "SciPy", draw)


@pytest.mark.parametrize(
    "model",
    [*FAMILIES[:3], FAMILIES[4], ef.Categorical(probs=np.full(20, 0.05))],
    ids=lambda model: type(model).__name__,
)
def test_beside_the_bare_read(model):
    rng, family, x = random(), model.unset(), np.asarray(model.sample(2 * N, rng=0))
    weights = rng.uniform(0.5, 2, len(x))
    gapped = np.where(rng.random(len(x)) < 0.01, np.nan, x)
    cells = {}
    for name, values, w in [("Plain", x, None), ("Weights", x, weights), ("1% NaN", gapped, None)]:
        read = Race(None, None, None, (values,) if w is None else (values, w)).read
        seconds = best(lambda values=values, w=w: family.fit(values, sample_weight=w))
        cells[name] = f"{times(best(read) / seconds)} ({shown(seconds)})"
    record("bare read", Family=type(model).__name__, **cells)


def labelled(codes):
    words = np.array([f"label {i}" for i in range(codes.max() + 1)])[codes]
    yield (
        "int8" if codes.max() < 128 else "int32",
        codes.astype("i1" if codes.max() < 128 else "i4"),
    )
    yield "sparse integers", codes * 10**9
    yield "pandas category", pd.Series(words, dtype="category")
    yield "pandas strings", pd.Series(words)
    yield "Polars strings", pl.Series(words)
    yield "NumPy strings", words


def test_labels():
    codes = random().integers(0, 20, N)
    variations("Categorical, 1e7", ef.Categorical().fit, codes, labelled(codes))
    for name, words in list(labelled(codes))[3:5]:
        title = f"Categorical `fit`, 1e7 {name}"
        beside(title, lambda w=words: ef.Categorical().fit(w), "`value_counts`", words.value_counts)


def test_keys():
    x, keys = random().gamma(2.5, 1.5, N), random().integers(0, 1000, N)

    def fit(by, **options):
        return ef.Gamma().fit(x, by=by, **options)

    variations("Gamma, 1e7 by 1000 keys", fit, keys, labelled(keys))


def test_multivariate_normal():
    x = random().normal(size=(1_000_000, 16))
    variations("MultivariateNormal, 1e6 × 16", ef.MultivariateNormal().fit, x)
    model = ef.MultivariateNormal().fit(x).model
    peer = stats.multivariate_normal(model.mean, model.cov)
    title = "MultivariateNormal `{}`, 1e6 × 16"
    beside(title.format("logpdf"), lambda: model.logpdf(x), "SciPy", lambda: peer.logpdf(x))
    draw = lambda: peer.rvs(len(x), random_state=random())  # noqa: E731
    beside(title.format("sample"), lambda: model.sample(len(x), rng=0), "SciPy", draw)


def stepping(build):
    def fit(rows, **options):
        start, solver = build(np.shape(rows)[1:]), ef.EM(accelerate=False, tol=0, max_iter=5)
        return start.unset().fit(rows, start=start, solver=solver, **options)

    return fit


def test_mixture():
    def build(shape):
        parts = [
            ef.MultivariateNormal(mean=np.full(shape, j), cov=np.eye(*shape)) for j in range(8)
        ]
        return ef.Mixture(parts, weights=[1 / 8] * 8)

    model = build((8,))
    x = model.sample(500_000, rng=0)
    variations("Gaussian mixture, 5e5 × 8, k = 8, 5 steps", stepping(build), x)
    peer = GaussianMixture(8, random_state=0).fit(x[:5000])
    for name, theirs in [("logpdf", peer.score_samples), ("predict_proba", peer.predict_proba)]:
        ours = getattr(model, name)
        beside(
            f"Mixture `{name}`, 5e5 × 8", lambda f=ours: f(x), "scikit-learn", lambda f=theirs: f(x)
        )
    ours, theirs = lambda: model.sample(len(x), rng=0), lambda: peer.sample(len(x))
    beside("Mixture `sample`, 5e5 × 8", ours, "scikit-learn", theirs)


def test_hmm():
    chain = {"initial": np.full(4, 0.25), "transition": 0.9 * np.eye(4) + 0.025}
    model = ef.HMM([ef.Normal(mean=2 * j, sd=1) for j in range(4)], **chain)
    x, step = model.sample(1_000_000, rng=0), stepping(lambda _: model)

    def fit(rows):
        return step(x, lengths=rows) if isinstance(rows, list) else step(rows)

    others = [*layouts(x), ("sequences of 20", [20] * 50_000)]
    variations("Gaussian HMM, 1e6, k = 4, 5 steps", fit, x, others, weights=False)
    peer, rows = GaussianHMM(4, implementation="scaling"), x[:, None]
    peer.startprob_, peer.transmat_ = chain.values()
    peer.means_, peer.covars_ = 2.0 * np.arange(4)[:, None], np.ones((4, 1))
    for name, theirs in [
        ("logpdf", peer.score),
        ("decode", peer.decode),
        ("predict_proba", peer.predict_proba),
    ]:
        ours = getattr(model, name)
        beside(f"HMM `{name}`, 1e6", lambda f=ours: f(x), "hmmlearn", lambda f=theirs: f(rows))
    beside(
        "HMM `sample`, 1e5",
        lambda: model.sample(10**5, rng=0),
        "hmmlearn",
        lambda: peer.sample(10**5),
    )


def test_network():
    truth = ef.read_bif(shared() / "bif" / "alarm.bif")
    frame = truth.sample(1_000_000, rng=0)
    others = [
        ("integers", frame.apply(lambda column: column.cat.codes.astype(np.int64))),
        ("Polars", pl.from_pandas(frame)),
        ("pandas strings", frame.astype(str)),
        ("Polars strings", pl.from_pandas(frame.astype(str))),
    ]
    variations(
        "BayesNet counts, alarm, 1e6",
        lambda rows, **options: ef.BayesNet(truth.edges).fit(rows, **options),
        frame,
        others,
    )
