"""A valid use of every public call, for the tests that then spoil its arguments one at a time."""

import inspect

import numpy as np
import pandas as pd
from catalogue import MODELS, SMOOTH, tied_normal
from own_families import Weibull

import expfam as ef

NORMALS = [ef.Normal(mean=0, sd=1), ef.Normal(mean=4, sd=1)]
EVEN, STICKY, EDGES = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [("a", "b"), ("b", "c")]
OVERRIDDEN = {"log_density", "derivatives", "first_guess", "log_tail", "quantile", "draw"}
# These calls are slow and do not depend on the family, so a few stand for the rest.
RESAMPLING, RESAMPLED = ("bootstrap", "goodness"), (ef.Weibull, ef.Poisson, ef.Normal)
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


def rows_for(model):
    if isinstance(model, ef.Regression):
        x = {"x": np.linspace(-1, 1, 60)}
        return pd.DataFrame({**x, "y": model.sample(x, rng=0)})
    return model.sample(60, rng=0)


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
        "sample()": {} if isinstance(model, ef.Regression) else {"n": 5},
        "infer()": {"sweeps": 50},
    }
    free, fit = model.unset(), None
    options = {"start": model} if isinstance(model, ef.Mixture | ef.HMM) else {}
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

        fit.__signature__, fit.__name__ = inspect.signature(solver), solver.__name__
        return fit, {"max_iter": 20}

    yield from map(solved, [ef.EM, ef.Newton, ef.LBFGS, ef.GradientDescent])
    spins = ef.Ising.lattice((3, 3), field=0.1, coupling=0.2)
    yield from [
        (network.infer, {"evidence": {"c": {0: 0.2, 1: 0.7}}, "method": "loopy"}),
        (spins.infer, {"method": "annealing", "sweeps": 64}),
        (spins.gibbs, {"sweeps": 3, "clusters": True, "beta": [0.1, 0.5, 1]}),
        (ef.MultivariateNormal().fit, {"data": np.c_[x, x**2, np.sin(x)], "l1": "ebic"}),
        (ef.Real, {}),
        (ef.Positive, {"limit": 0}),
        (ef.Probability, {"zero": False, "one": True}),
        (ef.Interval, {"low": 0, "high": 1}),
        (ef.Real, {}),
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
