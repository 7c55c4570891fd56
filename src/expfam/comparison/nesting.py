"""Whether one fitted model is a special case of another, as far as that can be told.

A pair that no rule knows is let pass. A regression's columns are known only by their names.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from contextlib import suppress
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np

from expfam.core.model import Model
from expfam.errors import DataError
from expfam.families.derived.curved import Curved
from expfam.families.derived.custom.custom import Custom
from expfam.families.derived.independent import Independent
from expfam.families.discrete.categorical import Categorical
from expfam.families.discrete.negative_binomial import NegativeBinomial
from expfam.families.discrete.poisson import Poisson
from expfam.families.natural import ExponentialFamily
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.graphs.directed.bayes import BayesNet
from expfam.graphs.undirected.ising import Ising
from expfam.graphs.undirected.markov import MarkovNet
from expfam.latent.hidden import Hidden
from expfam.latent.hmm import HMM
from expfam.regression.regression import Regression

MOST_STATISTICS = 600  # past which the least squares of `_in_exponential_family` take too long
ROUNDING = 1e-6  # in a log density, or in a parameter that was solved for from those
LEAST_SPREAD = 1e-4  # of a statistic against its mean, below which its rounding would decide
NUDGE = 1e-7  # of η, in standard deviations of T
SAME_TOTAL = 1e-3  # between log normalisers, of which one is at a nudged η
Network = BayesNet | Ising | MarkovNet
# The forms of covariance that each form includes.
INCLUDES = {
    "full": ("full", "diag", "tied", "spherical"),
    "diag": ("diag", "spherical"),
    "tied": ("tied",),
    "spherical": ("spherical",),
}
STATES = (
    "The chi-squared distribution does not hold for a number of components or hidden states. "
    "Choose that by compare()."
)


class NotNested(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"The null is not nested in the other model: {reason}")


class Hypothesis(NamedTuple):
    """A fitted model, and which of its parameters were estimated."""

    model: Model
    free: tuple[str, ...]

    @classmethod
    def all_free(cls, model: Model) -> Hypothesis:
        return cls(model, tuple(model.parameter_values()))

    def part(self, key: Hashable, model: Model) -> Hypothesis:
        own = tuple(name for name in model.parameter_values() if f"{key}.{name}" in self.free)
        return Hypothesis(model, own)


class Nesting(NamedTuple):
    """How the null lies in the full model."""

    n_limits: int = 0  # parameters that it holds at a limit of their range
    extra_df: int = 0  # degrees of freedom that the count of parameters does not show
    member: Model | None = None  # the null as a member of the full family, where that is known


def _total(parts: Iterable[Nesting]) -> Nesting:
    each = list(parts)
    return Nesting(sum(own.n_limits for own in each), sum(own.extra_df for own in each))


def nesting(null: Hypothesis, full: Hypothesis) -> Nesting:
    """Raise ValueError if the null is no special case of the full model."""
    small, large = null.model, full.model
    if isinstance(large, Curved):
        if isinstance(small, Curved) and small.function is large.function:
            return _by_values(null, full)
        nesting(null, Hypothesis.all_free(large.member))
        return Nesting()
    if isinstance(small, Curved):
        member = Hypothesis.all_free(small.member)
        return nesting(member if null.free else member._replace(free=()), full)
    if isinstance(large, Hidden):
        return _in_hidden(null, full, large)
    if isinstance(small, Regression) and isinstance(large, Regression):
        return _in_regression(null, full, small, large)
    if isinstance(small, Independent) and isinstance(large, Independent):
        return _by_column(null, full, small, large)
    if isinstance(small, Network) and isinstance(large, Network):
        _require_subgraph(null, small, large)
    if isinstance(small, Poisson) and isinstance(large, NegativeBinomial):
        limit = NegativeBinomial(size=np.inf, mean=small.rate)
        return _by_values(Hypothesis(limit, ("mean",) * len(null.free)), full)
    if _same_parameters(small, large):
        return _by_values(null, full)
    if isinstance(large, Categorical) and not isinstance(small, Categorical):
        return Nesting()  # the G-test, against the shares of the values that occur
    if isinstance(large, ExponentialFamily) and not set(large.must_be_fixed) & set(full.free):
        return _in_exponential_family(null, full, large)
    if not (isinstance(small, Custom | Hidden) or large.row_spec.ndim):
        raise NotNested(f"no {type(large).__name__} is a {type(small).__name__}")
    return Nesting()


def _same_parameters(first: Model, second: Model) -> bool:
    """Whether the two are members of one family, with their entries in one order."""
    if type(first) is not type(second) or isinstance(first, Network):
        return False
    names = first.parameter_values().keys()
    return (
        names == second.parameter_values().keys()
        and getattr(first, "statistic_name", str)() == getattr(second, "statistic_name", str)()
        and all(first.parameter_labels(name) == second.parameter_labels(name) for name in names)
    )


def _by_values(null: Hypothesis, full: Hypothesis, names: Iterable[str] | None = None) -> Nesting:
    """Within one family, the null must agree with whatever the full model holds fixed."""
    ours, theirs, large = null.model.parameter_values(), full.model.parameter_values(), full.model
    n_limits = extra_df = 0
    for name in theirs if names is None else names:
        if name not in full.free:
            rounding = 1e-8 * np.abs(large.step_unit(name)).max()
            if not np.allclose(ours[name], theirs[name], rtol=ROUNDING, atol=rounding):
                raise NotNested(f"that holds {name} at another value")
        elif name not in null.free:
            at_limit = np.asarray(large.domains[name].on_boundary(ours[name]))
            n_limits += min(int(at_limit.sum()), large.domains[name].dimension(at_limit.shape))
            # The estimate of a bound is out by 1/n, not 1/√n, which makes its share exponential.
            extra_df += name in large.support_bounds()
    if n_limits and len(full.free) == len(theirs) and _has_finite_natural(null.model):
        # As κ = 0 on a circle: no limit of η, but a point at which the direction means nothing.
        n_limits, extra_df = 0, null.model.count_parameters(null.free)
    if isinstance(large, MultivariateNormal) and isinstance(null.model, MultivariateNormal):
        precision = null.model.precision
        partial = precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))
        if (
            large.graph is not None
            and (np.abs(partial[~large.allowed_precision(len(partial))]) > ROUNDING).any()
        ):
            raise NotNested("it has an edge that the other lacks")
    return Nesting(n_limits, extra_df, null.model)


def _has_finite_natural(model: Model) -> bool:
    is_full = isinstance(model, ExponentialFamily) and not model.must_be_fixed
    return is_full and bool(np.isfinite(getattr(model, "natural", np.inf)).all())


def _by_column(
    null: Hypothesis, full: Hypothesis, small: Independent, large: Independent
) -> Nesting:
    ours, theirs = (
        dict(zip(model.column_names or model.named_parts, model.named_parts.items(), strict=True))
        for model in (small, large)
    )
    if ours.keys() != theirs.keys():
        ours = dict(zip(theirs, ours.values(), strict=True))  # one of them goes by position
    return _total(nesting(null.part(*ours[name]), full.part(*theirs[name])) for name in theirs)


def _in_regression(
    null: Hypothesis, full: Hypothesis, small: Regression, large: Regression
) -> Nesting:
    if small.family != large.family:
        raise NotNested(f"a {type(small.family).__name__} is no {type(large.family).__name__}")
    if small.link != large.link:
        if small.on:
            raise NotNested(f"its link is {small.link}, and the other's {large.link}")
        return Nesting()
    slopes = dict(zip(small.on, small.coef, strict=True))
    if extra := [name for name in small.on if name not in large.on and slopes[name] != 0]:
        raise NotNested(
            f"that lacks its columns {extra}. Add them to it, or rank the two by compare(). If "
            "they are combinations of its own columns, pass assume_nested=True."
        )
    if small.offset != large.offset and not (large.offset is None and small.offset in large.on):
        raise NotNested(
            f"its offset is {small.offset!r}, and the other's {large.offset!r}. If they differ by "
            "multiples of the other's columns, pass assume_nested=True."
        )
    if small.offset is not None:
        return Nesting()
    values = small.parameter_values() | {
        "coef": np.array([slopes.get(name, 0.0) for name in large.on])
    }
    return _by_values(Hypothesis(large.with_values(values), null.free), full)


def _in_hidden(null: Hypothesis, full: Hypothesis, large: Hidden) -> Nesting:
    from scipy.optimize import linear_sum_assignment  # slow to import

    small = null.model
    theirs = [full.part(j, part) for j, part in enumerate(large.components)]
    ours, own = [null], Nesting()
    if isinstance(small, Hidden):
        ours = [null.part(j, part) for j, part in enumerate(small.components)]
        one_column = not small.row_spec.ndim and small.covariance != "tied"
        if (
            large.covariance == "tied"
            if one_column
            else small.covariance not in INCLUDES[large.covariance]
        ):
            raise NotNested(f"{small.covariance} covariances are not {large.covariance}")
        if type(small) is type(large) and len(ours) == len(theirs):
            own = _by_values(null, full, type(large).domains)
    if len(ours) > len(theirs) or (isinstance(small, HMM) and not isinstance(large, HMM)):
        raise NotNested("it has more hidden structure")
    pairs: dict[tuple[int, int], Nesting] = {}
    for i, j in np.ndindex(len(ours), len(theirs)):
        with suppress(NotNested):
            pairs[i, j] = nesting(ours[i], theirs[j])
    # A component with nothing to estimate, such as a point mass, can be left out by its weight.
    gains = np.zeros((len(ours), len(theirs)))
    for i, j in pairs:
        gains[i, j] = 2 + bool(theirs[j].free) - 0.1 * bool(pairs[i, j].n_limits)
    chosen = list(zip(*linear_sum_assignment(gains, maximize=True), strict=True))
    if not all(pair in pairs for pair in chosen):
        raise NotNested("its components are not among the other's")
    spare = set(range(len(theirs))) - {j for _, j in chosen}
    if spare and (isinstance(large, HMM) or any(theirs[j].free for j in spare)):
        raise ValueError(STATES)
    if spare and "weights" not in full.free:
        raise NotNested("that holds its weights fixed")
    return _total([own, Nesting(n_limits=len(spare)), *(pairs[pair] for pair in chosen)])


def _interactions(model: Network) -> set[frozenset[Hashable]]:
    """The pairs of variables that share a table."""
    if isinstance(model, BayesNet):
        tables = [(name, *model.parents(name)) for name in model.nodes]
    elif isinstance(model, Ising):
        tables = list(map(tuple, model.edges))
    else:
        tables = list(model.cliques)
    return {frozenset(pair) for table in tables for pair in combinations(table, 2)}


def _require_subgraph(null: Hypothesis, small: Network, large: Network) -> None:
    hidden = [
        prod(len(model.states[name]) for name in getattr(model, "latent", ()))
        for model in (small, large)
    ]
    if hidden[0] < hidden[1]:
        raise ValueError(STATES)
    # Values that are held may make an edge do nothing.
    if (
        max(hidden) > 1
        or set(small.nodes) != set(large.nodes)
        or len(null.free) < len(small.domains)
    ):
        return
    if extra := _interactions(small) - _interactions(large):
        raise NotNested(f"it joins {sorted(min(extra, key=repr), key=repr)}, and that does not")
    if not (isinstance(small, BayesNet) and isinstance(large, BayesNet)):
        return
    joined = set(map(frozenset, large.edges))
    neighbours: dict[Hashable, list[Hashable]] = {name: [] for name in small.nodes}
    for parent, child in small.edges:
        if frozenset((parent, child)) not in joined:
            raise NotNested(f"it joins {parent!r} and {child!r}, and that does not")
        neighbours[parent].append(child)
        neighbours[child].append(parent)
    for middle, beside in neighbours.items():
        for ends in map(frozenset, combinations(beside, 2)):
            colliders = {ends <= set(model.parents(middle)) for model in (small, large)}
            if ends not in joined and len(colliders) > 1:
                raise NotNested(f"{sorted(ends, key=repr)} meet at {middle!r} in only one of them")


def _in_exponential_family(null: Hypothesis, full: Hypothesis, large: ExponentialFamily) -> Nesting:
    """Its members are those whose log density is log h + η·T − A(η), which draws can test."""
    small = null.model
    try:
        size = large.natural_size
        large.require_exponential()
    except ValueError:
        return Nesting()
    if size > MOST_STATISTICS or isinstance(small, HMM):
        return Nesting()
    rows = small.sample(2 * size + 200, rng=0)
    log_density, names = small.logpdf(rows), small.row_spec.wanted
    if isinstance(rows, np.ndarray) and rows.ndim == 2 and names and large.row_spec.wanted:
        rows = dict(zip(names, rows.T, strict=True))
    log_base, statistic = large.log_base(rows), large.statistic(rows)
    if not np.isfinite(log_base).all():
        raise NotNested(
            "it has values that the other cannot take. If those are labels, declare the states."
        )
    refusal = NotNested(f"no {type(large).__name__} has its distribution")
    means, spreads = statistic.mean(axis=0), statistic.std(axis=0)
    if ((spreads > 0) & (spreads < LEAST_SPREAD * np.abs(means))).any():
        return Nesting()
    spreads[spreads == 0] = 1
    design = np.column_stack([(statistic - means) / spreads, np.ones(len(statistic))])
    exponent = log_density - log_base
    solution, _, rank, _ = np.linalg.lstsq(design, exponent)
    if np.abs(design @ solution - exponent).max() > ROUNDING:
        raise refusal
    if rank <= size:
        return Nesting()  # the draws do not fix η
    eta = solution[:-1] / spreads
    if isinstance(large, Network):
        return _by_values(Hypothesis.all_free(large.from_natural(eta)), full)._replace(member=None)
    # The same shape on a wider support has another normaliser. And η may be on its domain's edge.
    nearby = eta + NUDGE * np.vstack([np.eye(size), -np.eye(size)]) / spreads
    try:
        inside = np.asarray(large.in_domain(nearby))
    except DataError:
        raise refusal from None  # that member's mass is too far from the null's to be summed
    if not inside.any():
        raise refusal
    point = eta if inside.all() else nearby[inside.argmax()]
    if abs(point @ means - large.log_partition(point) - solution[-1]) > SAME_TOTAL:
        raise refusal
    if not inside.all():
        return Nesting(n_limits=1)
    return _by_values(Hypothesis.all_free(large.from_natural(eta)), full)
