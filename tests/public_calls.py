"""A valid use of every public call, for the tests that then spoil its arguments one at a time.

`SUBJECTS` has them all. Each takes a folder for its files, and gives some `Use`s.
"""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import xarray as xr
from catalogue import MODELS, SMOOTH, tied_normal
from matplotlib.figure import Figure
from own_families import Weibull

import expfam as ef
from expfam.sklearn import Estimator

NORMALS = [ef.Normal(mean=0, sd=1), ef.Normal(mean=4, sd=1)]
EVEN, STICKY, EDGES = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [("a", "b"), ("b", "c")]
OVERRIDDEN = {"log_density", "derivatives", "first_guess", "log_tail", "quantile", "draw"}
# These calls are slow and do not depend on the family, so a few stand for the rest.
RESAMPLING, RESAMPLED = ("bootstrap", "goodness"), (ef.Weibull, ef.Poisson, ef.Normal)
# With those, these stand for all the models in the options that go on to the same code.
TYPICAL = (ef.Mixture, ef.HMM, ef.BayesNet, ef.Ising, ef.Regression, ef.MultivariateNormal)
STATES = {name: [0, 1] for name in "abc"}
BUILT = [
    (ef.Mixture, {"components": NORMALS, "weights": EVEN}),
    (ef.HMM, {"emissions": NORMALS, "initial": EVEN, "transition": STICKY}),
    (
        ef.BayesNet,
        {"edges": EDGES, "states": STATES, "tables": {"a": EVEN, "b": STICKY, "c": STICKY}},
    ),
    (ef.MarkovNet, {"cliques": EDGES, "states": STATES, "potentials": [STICKY, STICKY]}),
    (
        ef.Ising,
        {"nodes": list("abc"), "edges": EDGES, "field": [0.1, 0, 0.2], "coupling": [0.3, 0.1]},
    ),
    (ef.Ising.lattice, {"shape": (3, 3), "field": 0.1, "coupling": 0.2}),
    (ef.MarkovNet.potts, {"shape": (2, 3), "states": 3, "coupling": 0.2}),
    (
        ef.Regression,
        {"family": ef.Poisson(), "target": "y", "on": "x", "intercept": 1, "coef": [0.5]},
    ),
    (ef.PointMass, {"value": 2}),
    (Weibull, {"shape": 2, "scale": 3}),
    (ef.Independent, {"parts": NORMALS}),
    (ef.Truncated, {"family": NORMALS[0], "low": -1, "high": 2}),
    (ef.Custom, {"statistic": np.square, "support": ef.Interval(-2, 2), "natural": [-1]}),
    (
        ef.Curved,
        {"function": tied_normal, "start": {"mu": 1}, "bounds": {"mu": (0, None)}, "mu": 2},
    ),
]
for model in {type(model): model for model in MODELS + SMOOTH}.values():
    if not isinstance(model, ef.Independent | ef.Custom | ef.Curved):
        names = inspect.signature(type(model)).parameters
        BUILT.append((type(model), {name: getattr(model, name) for name in names}))


N = 60  # rows
ENDS = {"event": np.arange(N) % 2, "upper": np.full(N, 20.0), "entry": np.full(N, -9.0)}
# What is spoilt in place of an option that a valid use leaves out.
USUAL = {
    **ENDS,
    "sample_weight": np.ones(N),
    "by": np.ones(N),
    "cluster": np.arange(N) % 9,
    "labels": np.tile([0, -1, 1], N // 3),
    "lengths": [N // 2, N // 2],
    "min_sd": [0.1],
    "pseudocount": 0.5,
    "equivalent_sample_size": 1.0,
    "l1": 0.5,
    "l2": 0.5,
}
READING = ("sample_weight", "workers", "progress", "max_memory")


class Use(NamedTuple):
    """A call with valid arguments, and the names of those that are to be spoilt."""

    call: Callable
    valid: dict
    names: tuple[str, ...]
    makes: bool = False  # whether it makes a model or a source of rows, which must then work


def named_options(call):
    kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    asked = inspect.signature(call).parameters.values()
    return [each.name for each in asked if each.kind in kinds and each.name not in ("self", "cls")]


def further_options(call):
    """Those that its docstring gives for `**options`. "As in `fit`" is those that read rows."""
    if "options" not in inspect.signature(call).parameters or isinstance(call, type):
        return []
    entry = re.search(r"\*\*options\n((?:    .*\n|\n)*)", inspect.getdoc(call) or "")
    words = re.findall(r"`(\w+)`|^    (\w+) : ", entry[1] if entry else "", re.MULTILINE)
    methods = {"fit", "stats", "logpdf", "predict", "score_samples", "cdf"}
    names = list(map("".join, words))
    return [name for name in names if name not in methods] or [*READING] * (names != ["predict"])


def use(call, valid, is_thorough=True, makes=False):
    """One that is not thorough leaves out the options that other models pass to the same code."""
    names = named_options(call)
    if is_thorough:
        names += further_options(call)
    else:
        names = [name for name in names if name not in ENDS]
    return Use(call, valid, tuple(dict.fromkeys([*names, *valid])), makes)


def only(call, valid, *others):
    """With just these arguments spoilt, since another use has the rest."""
    return Use(call, valid, (*valid, *others))


def rows_for(model):
    if not hasattr(model, "given"):
        return model.sample(N, rng=0)
    x = {"x": np.linspace(-1, 1, N), "g": np.tile([0, 1, 2], N // 3), "t": np.full(N, 9)}
    x = {name: x[name] for name in x if name == "x" or name in (model.column_names or ())}
    return pd.DataFrame({**x, "y": model.sample(x, rng=0)})


def attempt(getter):
    try:
        return getter()
    except (AttributeError, TypeError, ValueError):
        return None


def is_for_users(member):
    """Methods that only the engines call have no example, unless users may override them."""
    doc = inspect.getdoc(member) or ""
    return inspect.isfunction(member) and ">>>" in doc and member.__name__ not in OVERRIDDEN


def methods_of(subject, given):
    """Each public method, with those of the given arguments that it cannot do without."""
    for name in dir(type(subject)):
        if is_for_users(getattr(type(subject), name)) and name[0] != "_" and name != "plot":
            method = getattr(subject, name)
            asked = inspect.signature(method).parameters.values()
            needed = [
                p.name for p in asked if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
            ]
            yield method, {n: given[n] for n in needed} | given.get(f"{name}()", {})


def calls_on(model):
    """On the model, and on what its calls return."""
    rows, node = rows_for(model), attempt(lambda: next(iter(model.states)))
    eta, over = attempt(lambda: model.natural), attempt(lambda: model.overcomplete)
    tables = over if isinstance(over, tuple) else (None, None)
    given = {
        "data": rows,
        "n": 5,
        # Of every parameter, since one that is at a limit has no interval alone.
        "f": lambda model: sum(np.ravel(v)[:1].sum() for v in model.parameter_values().values()),
        "bootstrap()": {"n_resamples": 3},
        "goodness()": {"n_resamples": 3},
        "q": [0.1, 0.7],
        "other": model,
        "eta": eta,
        "theta": over,
        "mu": attempt(lambda: model.moments),
        "evidence": {0: 1.0},
        "name": node,
        "target": node,
        "precision": np.eye(2),
        "precision_mean": [0.0, 1.0],
        "sweeps": 20,
        "spins": (0, 1),
        "node_tables": tables[0],
        "edge_tables": tables[1],
        "names": [node],
        "settings": {node: 0},
        "shape": (2, 2),
        "states": 3,
        "sample()": {} if hasattr(model, "given") else {"n": 5},
        "infer()": {"sweeps": 50},
    }
    free = model.unset()
    options = {"start": model} if hasattr(model, "components") else {}
    if options and not hasattr(model, "residuals"):
        options["solver"] = ef.EM(max_iter=250)  # which weights of 1e-310 would use to the full
    for method, arguments in methods_of(model, given):
        if method.__name__ in ("fit", "stats"):
            method = getattr(free, method.__name__)
            arguments |= dict.fromkeys(["sample_weight", "workers", "max_memory"])
            arguments |= options if method.__name__ == "fit" else {}
        yield method, arguments
    if fit := attempt(lambda: free.fit(rows, **options)):
        name, value = next(iter(fit.params.items()))
        for method, arguments in methods_of(fit, given | {"loglik_grid()": {name: [value]}}):
            if method.__name__ not in RESAMPLING or isinstance(model, RESAMPLED):
                yield method, arguments
    if hasattr(model, "infer"):
        yield from methods_of(model.infer(), given)
        yield from methods_of(model.gibbs(40, 2, record=True, rng=0), given)


def of_model(build, arguments, folder):
    model = build(**arguments)
    yield use(build, arguments, makes=True)
    is_typical = isinstance(model, (*RESAMPLED, *TYPICAL))
    for call, valid in calls_on(model):
        is_of_fit = isinstance(getattr(call, "__self__", None), ef.Fit)
        yield use(call, valid, build is ef.Weibull if is_of_fit else is_typical)


LINE = {"target": "y", "on": ["x"], "intercept": 1, "coef": [0.5]}
GATE = ef.Regression(
    ef.Categorical(states=[0, 1]), ("component",), "x", intercept=[0], coef=[[1.0]]
)
ZERO, CLOUD = ef.PointMass(value=0), ef.MultivariateNormal(mean=[0, 0], cov=np.eye(2))
ITEMS = [ef.Independent([ef.Bernoulli(p=p), ef.Poisson(rate=9 * p)]) for p in (0.2, 0.9)]
ROWS = {"fit", "logpdf", "sample"}
# Other forms of those models: the call, and the methods that have code of their own for it.
VARIANTS = {
    "zero-inflated": (
        ef.Mixture,
        {"components": [ZERO, ef.Exponential(scale=1)], "weights": EVEN},
        {*ROWS, "stats", "cdf", "ppf"},
    ),
    "gated": (
        ef.Mixture,
        {"components": NORMALS, "weights_on": GATE},
        {*ROWS, "given", "predict", "predict_proba"},
    ),
    "inflated regression": (
        ef.Mixture,
        {"components": [ZERO, ef.Regression(ef.Poisson(), **LINE)], "weights_on": GATE},
        {*ROWS, "given", "predict_proba", "residuals"},
    ),
    "tied vectors": (
        ef.Mixture,
        {
            "components": [CLOUD, CLOUD.with_values({"mean": np.array([5.0, 5])})],
            "weights": EVEN,
            "covariance": "tied",
        },
        {*ROWS, "predict_proba"},
    ),
    "latent classes": (ef.Mixture, {"components": ITEMS, "weights": EVEN}, {*ROWS, "predict"}),
    "stationary": (
        ef.HMM,
        {
            "emissions": [ef.Mixture(NORMALS, weights=EVEN), ef.Normal(mean=9, sd=1)],
            "initial": "stationary",
            "transition": STICKY,
            "allowed": [[1, 1], [1, 1]],
        },
        {"logpdf", "sample", "forecast"},
    ),
    "factors": (
        ef.Regression,
        {
            "family": ef.Poisson(),
            "target": "y",
            "on": ["x", "g", ("x", "g")],
            "levels": {"g": [0, 1, 2]},
            "exposure": "t",
            "intercept": 0,
            "coef": [0.5, 0.1, 0.2, 0.1, -0.1],
        },
        {*ROWS, "predict", "table"},
    ),
    "formula": (
        ef.Regression,
        {"family": ef.Binomial(trials="t"), "target": "y ~ x", "intercept": 0, "coef": [0.5]},
        {*ROWS, "residuals"},
    ),
    "softmax": (
        ef.Regression,
        {**LINE, "family": ef.Categorical(states=[0, 1, 2]), "intercept": EVEN, "coef": [[1], [2]]},
        {*ROWS, "predict"},
    ),
    "Gaussian network": (
        ef.MultivariateNormal,
        {"mean": [0, 1, 2], "cov": np.eye(3), "graph": [(0, 1)]},
        {"fit"},
    ),
}


def of_variant(build, arguments, methods, folder):
    yield use(build, arguments, makes=True)
    for call, valid in calls_on(build(**arguments)):
        if call.__name__ in methods:
            yield use(call, valid, call.__name__ in ("fit", "stats"))


def functions(folder):
    x, network = np.arange(1.0, 9), BUILT[2][0](**BUILT[2][1])
    (folder / "x.csv").write_text("x\n1\n2\n4\n")
    (folder / "e.evid").write_text("1 0 1\n")
    ef.save(network, folder / "n.json"), ef.write_bif(network, folder / "n.bif")
    ef.write_uai(BUILT[3][0](**BUILT[3][1]), folder / "n.uai")

    def solved(solver):
        def fit(**options):
            model = ef.Mixture(ef.Normal(), 2) if solver is ef.EM else ef.Gamma()
            return model.fit(x, solver=solver(**options), rng=0)

        fit.__wrapped__, fit.__name__ = solver, solver.__name__
        return fit, {"max_iter": 20}

    calls = list(map(solved, [ef.EM, ef.Newton, ef.LBFGS, ef.GradientDescent]))
    spins = ef.Ising.lattice((3, 3), field=0.1, coupling=0.2)
    calls += [
        (network.infer, {"evidence": {"c": {0: 0.2, 1: 0.7}}, "method": "loopy"}),
        (spins.infer, {"method": "annealing", "sweeps": 64}),
        (spins.gibbs, {"sweeps": 3, "clusters": True, "beta": [0.1, 0.5, 1]}),
        (ef.MultivariateNormal().fit, {"data": np.c_[x, x**2, np.sin(x)], "l1": "ebic"}),
        (ef.Real, {}),
        (ef.Positive, {"limit": 0}),
        (ef.Probability, {"zero": False, "one": True}),
        (ef.Interval, {"low": 0, "high": 1}),
        (ef.Interval(0, 1).contains, {"x": [0.5, 2]}),
        (ef.Positive, {}),
        (ef.Probability, {}),
        (ef.Integers, {"low": 0, "high": 5}),
        (ef.compare, {"models": [ef.Gamma(), ef.Normal()], "data": x}),
        (ef.compare([ef.Gamma()], x).to_frame, {}),
        (ef.build_info, {}),
        (ef.logsumexp, {"a": x}),
        (ef.stream, {"source": [x]}),
        (ef.scan, {"path": folder / "x.csv"}),
        (ef.lr_test, {"null": ef.Gamma(shape=1).fit(x), "full": ef.Gamma().fit(x)}),
        (
            ef.minimize,
            {"f": lambda v: np.vdot(v, v), "gradient": lambda v: 2 * v, "start": [1.0, 2.0]},
        ),
        (ef.load, {"path": folder / "n.json"}),
        (ef.read_bif, {"path": folder / "n.bif"}),
        (ef.read_uai, {"path": folder / "n.uai"}),
        (ef.read_uai_evidence, {"path": folder / "e.evid"}),
        (ef.save, {"obj": network, "path": folder / "out.json"}),
        (ef.write_bif, {"model": network, "path": folder / "out.bif"}),
        (ef.write_uai, {"model": BUILT[3][0](**BUILT[3][1]), "path": folder / "out.uai"}),
    ]
    return [use(call, valid, makes=True) for call, valid in calls]


def amounts():
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, N)
    return pd.DataFrame({"x": x, "y": 0.5 + rng.weibull(3, N) * np.exp(x)})


def partly_known(folder):
    frame, event = amounts(), {"event": ENDS["event"]}
    y, survival = frame.y.to_numpy(), ef.Regression(ef.Weibull(), "y", "x")
    binned = {"data": np.floor(y), "upper": np.floor(y) + 1}
    fitted = survival.fit(frame, **event).model
    return [
        only(ef.Gamma().fit, binned, "entry"),
        only(survival.fit, {"data": frame, **event}, *ENDS),
        *(only(call, {"data": frame}, *ENDS) for call in (fitted.logpdf, fitted.residuals)),
    ]


def modes(folder):
    """Options that count only beside others, and models that no other subject has."""
    frame = amounts()
    y, fit = frame.y.to_numpy(), ef.Gamma().fit(frame.y)
    spread = {"family": ef.Normal(), "target": "y", "on": "x", "varying": {"sd": ["x"]}}
    line = ef.Regression(ef.Normal(), "y", "x")
    linear = ef.BayesNet([("x", "y")], {"x": ef.Normal(), "y": line}).fit(frame).model
    spins = ef.Ising(list("abc"), EDGES, field=[0.1, 0, 0.2], coupling=[0.3, 0.1])
    draws, network = spins.sample(N, rng=0), BUILT[2][0](**BUILT[2][1])
    lattice = ef.Ising.lattice((2, 3), field=0.1, coupling=0.2)
    rough = lattice.unset().fit(lattice.sample(9, rng=0), method="pseudolikelihood")

    def of_mean(model):
        return model.mean

    def fit_regression(**arguments):
        return ef.Regression(**arguments).fit(frame)

    def fit_network(**arguments):
        return ef.BayesNet(**arguments).fit(named)

    def fit_custom(breaks):
        return ef.Custom(np.square, ef.Interval(0, 9), breaks=breaks).fit(y)

    named = pd.DataFrame(np.asarray(draws), columns=list("abc"))
    search = {"data": named, "require": [("a", "b")], "forbid": [("a", "c")], "max_parents": 1}
    return [
        only(fit_regression, spread, "link", "offset", "exposure", "levels"),
        only(fit_network, {"edges": nx.DiGraph(EDGES)}, "latent"),
        only(fit_custom, {"breaks": [1.0]}),
        only(line.fit(frame).with_stderr, {"data": frame, "cluster": USUAL["cluster"]}, "kind"),
        only(fit.with_stderr, {"data": y, "kind": "robust"}, "sample_weight"),
        only(fit.interval, {"f": of_mean, "method": "profile", "level": 0.9}),
        only(fit.interval, {"f": of_mean, "method": "bootstrap", "data": y, "n_resamples": 50}),
        use(ef.Weibull(shape=3).fit(y).profile_confint, {"data": y}),
        only(linear.impute, {"data": frame.mask(frame > 1.5)}),
        only(linear.to_multivariate_normal, {}),
        only(ef.BayesNet.learn, search),
        only(network.infer, {"evidence": {"c": pd.Series([0.2, 0.7])}, "method": "mean_field"}),
        only(network.infer().most_probable, {"names": ["a", "c"]}),
        only(spins.unset().fit, {"data": draws, "l1": "ebic", "gamma": 0.5}),
        use(rough.with_loglik, {"sweeps": 64}),
        only(ef.MultivariateNormal().fit, {"data": frame, "l1": "ebic", "gamma": 0.5}),
        Use(ef.Mixture(ef.Normal(), 2).fit, {"data": y}, ("data", "labels", "min_sd", "by")),
        Use(ef.HMM(ef.Normal(), 2).fit, {"data": y}, ("data", "lengths", "sample_weight")),
    ]


def containers(folder):
    frame = amounts().assign(key=np.arange(N) % 2)
    frame.to_excel(folder / "x.xlsx", index=False)
    frame.to_feather(folder / "x.feather")
    frame.to_json(folder / "x.jsonl", orient="records", lines=True)
    grid = xr.DataArray(frame.y.to_numpy().reshape(-1, 3), dims=["time", "site"])
    keys = pd.MultiIndex.from_frame(frame[["key"]].assign(other=0))
    cells = ef.Gamma().fit(grid, axis="time").model
    return [
        only(ef.Gamma().fit, {"data": grid, "axis": "time", "sample_weight": grid[:, 0]}),
        only(cells.cdf, {"data": grid}, "axis"),
        only(ef.Gamma().fit, {"data": frame.y, "by": keys, "sample_weight": frame.key + 1}),
        only(ef.Gamma().fit, {"data": pl.from_pandas(frame[["y", "key"]]).lazy(), "by": "key"}),
        *(
            use(ef.scan, {"path": folder / f"x.{suffix}", "columns": ["y"]}, makes=True)
            for suffix in ("xlsx", "feather", "jsonl")
        ),
    ]


def estimators(folder):
    frame = amounts()
    X, y = frame[["x"]], frame.y.to_numpy()

    def fit_estimator(model, options=None, random_state=None):
        return Estimator(model, options=options, random_state=random_state).fit(frame[["y"]]).fit_

    yield only(
        fit_estimator, {"model": ef.Gamma(), "options": {"method": "moments"}}, "random_state"
    )
    one_run = {"solver": ef.EM(restarts=1, max_iter=20)}
    methods = ("score", "score_samples", "predict", "predict_proba", "fit", "fit_predict")
    for estimator, given, options in [
        (Estimator(ef.Regression(ef.Normal(), "y", "x")), {"X": X, "y": y}, {*ENDS, *READING}),
        (Estimator(ef.Regression(ef.Bernoulli(), "y", "x")), {"X": X.to_numpy(), "y": y > 1.5}, ()),
        (Estimator(ef.Mixture(ef.Normal(), 2), options=one_run), {"X": frame.to_numpy()}, ()),
        (Estimator(ef.HMM(ef.Normal(), 2), options=one_run), {"X": X}, {"lengths"}),
    ]:
        for name in methods:
            if call := getattr(estimator.fit(**given), name, None):
                takes = use(call, given).names
                yield only(call, given, *(option for option in takes if option in options))


def pictures(folder):
    y, rng = amounts().y.to_numpy(), np.random.default_rng(0)
    pixels = rng.integers(0, 2, (N, 4))
    fit, ranking = ef.Gamma().fit(y), ef.compare([ef.Gamma(), ef.LogNormal()], y)
    classes = ef.Mixture(ef.Independent([ef.Bernoulli()] * 4), 2).fit(pixels, rng=0)
    chain = ef.HMM(ef.Normal(), 2).fit(y, rng=0)
    for call, valid, names in [
        (fit.plot, {"data": y, "kind": "survival"}, None),
        (ranking.plot, {"data": y, "kind": "density"}, None),
        (fit.plot, {"data": y, "kind": "return_level", "rate": 2.0}, ["rate"]),
        (classes.plot, {"kind": "profiles", "columns": [0, 1]}, ["columns"]),
        (classes.plot, {"kind": "images", "shape": [2, 2]}, ["shape"]),
        (chain.plot, {"data": y, "kind": "states"}, ["lengths"]),
    ]:
        # Axes that pyplot does not know are freed like any other object.
        found = use(call, valid | {"ax": Figure().subplots()})
        yield found if names is None else found._replace(names=tuple(names))


SUBJECTS = {
    **{
        f"{build.__module__.partition('.')[0]}.{build.__name__}".removeprefix("expfam."): partial(
            of_model, build, arguments
        )
        for build, arguments in BUILT
    },
    **{name: partial(of_variant, *variant) for name, variant in VARIANTS.items()},
    **{
        each.__name__: each
        for each in (functions, partly_known, modes, containers, estimators, pictures)
    },
}
