"""Two properties of every fit that any test makes, which conftest.py turns on.

`loglik` is the weighted sum of the fitted model's `logpdf`, and a fitted density integrates to 1.
The checks run when the test is over, so that they disturb nothing that it counts or patches.
"""

import copy
import functools
import itertools
import threading
import types
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.polynomial.legendre import Legendre

import expfam as ef
from expfam.core.model import Model
from expfam.families.built_in import BuiltInFamily

MAX_CELLS = 50_000  # of the data of a fit that is checked
MAX_STATES = 4096  # of a network that is summed over
TINY = 1e-300  # near it, floats lose their digits
IN_MEMORY = ("numpy", "builtins", "pandas", "polars", "pyarrow")
ENDS = ("event", "upper", "entry")
BESIDE = ("sample_weight", "by", "axis", "lengths", *ENDS)

counts = Counter()


@dataclass
class Case:
    """A fit, with a copy of what it was given."""

    fit: ef.Fit
    data: object
    options: dict


# The log-likelihood


def check_loglik(case):
    fit, options = case.fit, case.options
    loglik = np.reshape(fit.loglik, np.shape(fit.n))
    terms, weights = _terms(fit.model, case.data, options)
    terms = np.where(weights > 0, terms, 0) * weights
    totals, sizes = (_by_group(values, case) for values in (terms, np.abs(terms)))
    fitted = ~np.isnan(loglik) if loglik.ndim else np.True_
    assert totals.shape == loglik.shape, f"logpdf has the groups {totals.shape}: {options}"
    excess = np.abs(totals - loglik) - 1e-7 * (sizes + fit.n) - TINY
    agree = (totals == loglik) | (excess <= 0)
    if not agree[fitted].all():  # only then, since it is slow for a Custom
        agree |= excess <= _rounding(fit.model, fit.n)
    assert agree[fitted].all(), f"loglik is {loglik}, but logpdf sums to {totals}: {fit.model!r}"


def _terms(model, data, options):
    """Each row's logpdf, and its weight."""
    weights, rows = options.get("sample_weight"), data
    beside = {name: options[name] for name in BESIDE[1:] if name in options}
    if isinstance(weights, str):
        is_shared = weights in model.row_spec.shared_columns
        weights, rows = data[weights], data if is_shared else _without(data, weights)
    is_one_column = isinstance(rows, np.ndarray) and rows.shape[1:] == (1,)
    if is_one_column and not model.row_spec.ndim and options.get("axis") is None:
        rows = rows[:, 0]  # as a fit takes it
    terms = np.asarray(model.logpdf(rows, **beside), float)
    if weights is None:
        return terms, np.ones(terms.shape)
    weights = np.asarray(weights, float)
    if isinstance(model, ef.HMM):
        return terms, _weight_of_each_step(weights, terms, data, options.get("lengths"))
    if weights.ndim == 1 and terms.ndim > 1 and np.ndim(options.get("axis", ())) == 0:
        weights = np.expand_dims(weights, tuple(np.delete(range(terms.ndim), options["axis"])))
    return terms, np.broadcast_to(weights, terms.shape)


def _without(frame, column):
    if isinstance(frame, dict):
        return {name: values for name, values in frame.items() if name != column}
    return frame.drop(columns=column) if hasattr(frame, "iloc") else frame.drop(column)


def _weight_of_each_step(weights, terms, data, lengths):
    if weights.shape == terms.shape:
        return weights
    if lengths is None:
        return np.broadcast_to(weights.reshape(-1, *[1] * (terms.ndim - 1)), terms.shape)
    if isinstance(lengths, str):
        lengths = [len(list(run)) for _, run in itertools.groupby(np.asarray(data[lengths]))]
    return np.repeat(weights, lengths)


def _by_group(values, case):
    """The sum over each group, in the shape of the batch."""
    by, axis = case.options.get("by"), case.options.get("axis")
    if by is None:
        return np.asarray(values.sum(axis=tuple(axis) if np.iterable(axis) else axis))
    # The model's own keys say which group a row is in: give each group its number as a mean.
    numbers = ef.Normal(mean=np.arange(len(case.fit.groups)), sd=1)
    numbers = numbers._replace(batch_groups=case.fit.model.batch_groups)
    if isinstance(by, str):
        by = case.data[by]
    elif isinstance(by, list | tuple) and len(by) != len(values) and isinstance(by[0], str):
        by = {name: case.data[name] for name in by}
    codes = np.asarray(numbers.ppf(np.full(len(values), 0.5), by=by))
    known = ~np.isnan(codes)
    return np.bincount(codes[known].astype(int), values[known], len(case.fit.groups))


def _rounding(model, n):
    """What the last bit of a parameter, or of a large statistic, does to a total."""
    if isinstance(model, ef.LogNormal):
        return n * np.spacing(np.abs(model.meanlog)) / model.sdlog
    if isinstance(model, ef.Custom):
        size = np.abs(model.natural * model.moments).sum(axis=-1)
        return 4 * np.finfo(float).eps * size * n
    return 0


# The total mass

# Lobatto's rule has a node at each end, so it cannot miss a peak at an edge.
_LEGENDRE = Legendre.basis(12)
_NODES = np.r_[-1, _LEGENDRE.deriv().roots(), 1]
_WEIGHTS = 2 / (12 * 13 * _LEGENDRE(_NODES) ** 2)
_QUANTILES = np.array([1e-12, 1e-9, 1e-6, 1e-4, 1e-2, 0.1, 0.3])
_QUANTILES = np.concatenate([_QUANTILES, [0.5], 1 - _QUANTILES[::-1]])


def total_mass(model, data=()):
    """The sum or integral of exp(logpdf), or None where float64 cannot resolve it.

    The data and the model's quantiles say where to look, but give none of the mass.
    """
    if isinstance(model, ef.Curved):
        return total_mass(model.member, data)
    if isinstance(model, ef.Mixture | ef.HMM):
        return _of_hidden(model, data)
    if isinstance(model, ef.BayesNet | ef.MarkovNet | ef.Ising):
        return _of_network(model)
    if isinstance(model, ef.Independent):
        parts = model.parts.values() if isinstance(model.parts, dict) else model.parts
        masses = [total_mass(part, data) for part in parts]
        return None if None in masses else np.prod(masses)
    if not hasattr(model, "ppf"):
        return None
    if isinstance(model, BuiltInFamily) and type(model).__module__.startswith("expfam."):
        return _of_built_in(model)
    return _of_univariate(model, _leaves(model), data)


@functools.lru_cache(maxsize=4096)
def _of_built_in(model):
    """Many tests come to the very same model, whose parameters are all that decide its mass."""
    return _of_univariate(model, [model], ())


def _leaves(model):
    if isinstance(model, ef.Curved):
        return _leaves(model.member)
    if isinstance(model, ef.Mixture):
        return [leaf for part in model.components for leaf in _leaves(part)]
    return [model]


def _of_hidden(model, data):
    if isinstance(model, ef.HMM):
        # The first row of a sequence is a mixture, and so is each after it.
        model = ef.Mixture(model.components, weights=model.initial)
    leaves = _leaves(model)
    if all(hasattr(leaf, "ppf") for leaf in leaves):
        return _of_univariate(model, leaves, data)
    return None


def _of_network(model):
    if isinstance(model, ef.Ising):
        states = dict.fromkeys(model.nodes, model.spins) if len(model.nodes) <= 12 else {0: None}
    else:
        observed = [name for name in model.nodes if name not in getattr(model, "latent", ())]
        states = {name: model.states.get(name) for name in observed}
    if (
        None in states.values()
        or np.prod([len(s) for s in states.values()], dtype=float) > MAX_STATES
    ):
        return None
    rows = list(itertools.product(*states.values()))
    if isinstance(model, ef.Ising):
        return np.exp(model.logpdf(np.array(rows))).sum()
    columns = {
        name: list(column) for name, column in zip(states, zip(*rows, strict=True), strict=True)
    }
    return np.exp(model.logpdf(columns)).sum()


def _of_univariate(model, leaves, data):
    atoms, marks, whole = set(), [], False
    for leaf in leaves:
        support = getattr(leaf, "support", None)
        if isinstance(leaf, ef.Categorical):
            atoms.update(leaf.states)
        elif isinstance(leaf, ef.PointMass) or isinstance(support, np.ndarray):
            atoms.update(np.ravel(getattr(leaf, "value", support)).tolist())
        elif leaf.as_sufficient() is None and _reaches_past_1e300(leaf):
            return None  # a density with no formula for its quantiles is integrated up to 1e300
        else:
            atoms.update(leaf.row_spec.atoms)
            whole = leaf.row_spec.measure == "mass"
            marks.append(leaf.ppf(np.r_[0, _QUANTILES, 1]))
    if whole:
        ends = np.array([(marks[1], marks[-2]) for marks in marks])
        if np.diff(ends).sum() > 100_000 or ends.max() > 2**52:
            return None
        atoms.update(*(np.arange(low - 5, high + 6).tolist() for low, high in ends))
    points = np.fromiter(atoms, object) if isinstance(leaves[0], ef.Categorical) else list(atoms)
    mass = np.exp(model.logpdf(points)).sum() if atoms else 0
    if whole or not marks:
        return mass
    if any(isinstance(leaf, ef.VonMises) for leaf in leaves):
        marks = [np.r_[-np.pi, (np.concatenate(marks) + np.pi) % (2 * np.pi) - np.pi, np.pi]]
    elif not all(_resolved(own) for own in marks):
        return None
    edges = np.concatenate(marks)
    edges = edges[np.isfinite(edges)]
    if any(isinstance(leaf, ef.Custom) for leaf in leaves):
        # A window that the model's own quadrature missed would show only at the data.
        values = _numbers(data)
        values = values[(edges.min() < values) & (values < edges.max())]
        edges = np.append(edges, values[:: len(values) // 1000 + 1])
    return mass + integral(lambda x: np.exp(model.logpdf(x)), np.unique(edges))


def _reaches_past_1e300(leaf):
    far_mass = 1e300 * leaf.pdf([-1e300, 1e300]).max()
    return (
        max(np.abs(value).max() for value in leaf.set_values().values()) > 1e289 or far_mass > 1e-8
    )


def _resolved(marks):
    """Whether there are floats enough between the quantiles, and next to the bounds."""
    low, *inner, high = marks
    bulk = np.array(inner[5:-5])
    is_wide = np.ptp(bulk) > 1e8 * np.spacing(np.abs(bulk).max()) + TINY
    # A millionth of the mass may be out of reach at each end.
    return is_wide and low + TINY < inner[2] and inner[-3] < high and inner[-1] < 1e300


def _numbers(data):
    try:
        return np.asarray(data, float).ravel()
    except (TypeError, ValueError):
        return np.empty(0)


@np.errstate(all="ignore")
def integral(density, edges):
    """Lobatto's rule between the edges, on pieces that are halved until they agree with it."""
    low, high = edges[:-1], edges[1:]
    total, whole = 0.0, _lobatto(density, low, high)
    for _ in range(60):
        # A piece that spans orders of magnitude is halved in the logarithm.
        ratio = np.where(np.sign(low) * np.sign(high) > 0, high / low, 1)
        lopsided = (ratio > 16) | (ratio < 1 / 16)
        middle = np.where(lopsided, low * np.sqrt(ratio), low / 2 + high / 2)
        low, high = np.r_[low, middle], np.r_[middle, high]
        halves = _lobatto(density, low, high)
        refined = halves.reshape(2, -1).sum(axis=0)
        rough = (np.abs(refined - whole) > 1e-9) | lopsided
        total += refined[~rough].sum()
        low, high, whole = (values[np.tile(rough, 2)] for values in (low, high, halves))
        if not 0 < len(low) < 5000:
            break
    return total + whole.sum()


def _lobatto(density, low, high):
    half = (high - low) / 2
    x = low[:, None] + half[:, None] * (1 + _NODES)
    heights = density(x.ravel()).reshape(x.shape)
    return half * (np.where(np.isinf(heights), 0, heights) @ _WEIGHTS)


def check_mass(case):
    """Of a batch, the first and the last group that have a fit. False if none can be summed."""
    fit, fits = case.fit, [case.fit]
    if np.ndim(fit.n):
        places = np.argwhere(np.isin(fit.status, ("converged", "boundary")))
        keys = [tuple(place) for place in (*places[:1], *places[1:][-1:])]
        fits = [fit[key if fit.groups is None else fit.groups[key]] for key in keys]
    checked = False
    for model in (each.model for each in fits):
        if (mass := total_mass(model, case.data)) is not None:
            is_one = abs(mass - 1) < 1e-5 or abs(mass - 1) < 1e-5 + _rounding(model, 1)
            assert is_one, f"The density integrates to {mass}: {model!r}"
            checked = True
    return checked


def check(case):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if case.fit.loglik is None:
            return
        check_loglik(case)
        counts["loglik"] += 1
        counts["mass"] += check_mass(case)


# The hook


def _cells(value):
    """How many values there are, or infinity if they are not plainly in memory."""
    if isinstance(value, dict):
        return sum(map(_cells, value.values()))
    if type(value) in (list, tuple, range):
        return len(value) * _cells(value[0]) if len(value) else 0
    if type(value).__module__.split(".")[0] in IN_MEMORY and not hasattr(value, "collect"):
        if hasattr(value, "shape"):
            return np.prod(value.shape, dtype=float)
        if isinstance(value, str | bytes | int | float | None):
            return 1
    return np.inf


def _is_plain(data, options):
    """Whether the rows are few and in memory, and what comes beside them is in their order."""
    given = [data, *(options[name] for name in options if name != "axis")]
    if isinstance(data, str) or sum(map(_cells, given)) > MAX_CELLS:
        return False
    given += [column for value in given if isinstance(value, dict) for column in value.values()]
    indexes = [value.index for value in given if hasattr(value, "iloc")]
    return all(index.equals(indexes[0]) for index in indexes)


class Recorder(threading.local):
    """Keeps the outermost fits that a test makes on its own thread."""

    cases = None

    def watching(self, fit):
        def watched(model, *arguments, **options):
            cases, self.cases = self.cases, None
            try:
                result = fit(model, *arguments, **options)
            finally:
                self.cases = cases
            if cases is not None:
                self.keep(result, *arguments, **options)
            return result

        # A warning names the first caller outside the package, which must still be the test.
        inside = {"__name__": "expfam.watched"}
        disguised = types.FunctionType(watched.__code__, inside, closure=watched.__closure__)
        return functools.wraps(fit)(disguised)

    def keep(self, fit, data, **options):
        beside = {name: options[name] for name in BESIDE if options.get(name) is not None}
        # With labels, the likelihood is not that of the rows alone.
        if _is_plain(data, beside) and options.get("labels") is None:
            self.cases.append(Case(fit, *copy.deepcopy((data, beside))))


_recorder = Recorder()


def _with_own_fit(kind):
    found = {kind} if "fit" in vars(kind) else set()
    return found.union(*map(_with_own_fit, kind.__subclasses__()))


@pytest.fixture(scope="session", autouse=True)
def _watch_fits():
    with pytest.MonkeyPatch.context() as patch:
        for kind in _with_own_fit(Model):
            patch.setattr(kind, "fit", _recorder.watching(kind.fit))
        yield


@pytest.fixture(autouse=True)
def _fits_agree_with_their_densities(request):
    # Keeping a fit takes memory, and a doctest's names are gone by the time of the checks.
    watched = isinstance(request.node, pytest.Function) and "memory" not in request.keywords
    cases = _recorder.cases = [] if watched else None
    yield
    _recorder.cases = None
    for case in cases or ():
        check(case)
