"""What the families of counts share: the Poisson mass, and sums over the support."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from numbers import Real
from typing import TypeVar, cast

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Array, Floats, Shape
from expfam.core.model import Model
from expfam.data.support import Support
from expfam.families.closed_form import ClosedFormFamily
from expfam.summaries.gaps import Gaps

C = TypeVar("C", bound=Model)
F = TypeVar("F", bound=ClosedFormFamily)

MORE_THAN_TRIALS = (
    'Raise trials=. If each row has its own, name their column in a Regression: trials="n".'
)
FEWEST_FOR_TABLE = 1024  # rows
EXACT_TERMS = 4096  # those that a long sum adds one by one
PANELS = 256  # in each of two spacings, for the integral that stands for the rest
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)

# SciPy's stubs allow that these give float32, which they never do for float64.
xlogy = cast(Callable[[Floats, Floats], Floats], special.xlogy)
xlog1py = cast(Callable[[Floats, Floats], Floats], special.xlog1py)


def checked_trials(trials: object) -> int:
    """The user's number of trials; a ValueError unless it is one whole number from 1."""
    if not isinstance(trials, Real) or not 1 <= float(trials) <= 2**53 or trials % 1:
        raise ValueError(f"trials must be one whole number from 1, not {trials!r}")
    return int(float(trials))


def counts_up_to(trials: int) -> Support:
    """The support of a number of successes."""
    counts = Support(f"whole numbers from 0 to {trials}", 0.0, float(trials), whole=True)
    return counts.advising(if_above=MORE_THAN_TRIALS)


def by_table(log_mass: Callable[[C, Floats], Floats]) -> Callable[[C, Floats], Floats]:
    """Make a family's `log_density` work out each count once, where many rows share few counts."""

    @wraps(log_mass)
    def looked_up(model: C, x: Floats) -> Floats:
        if np.size(x) < FEWEST_FOR_TABLE or model.batch_shape:
            return log_mass(model, x)
        greatest = np.fmax.reduce(x, axis=None)
        if not 0 <= greatest < x.size / 4:
            return log_mass(model, x)
        counts = np.fmax(x, 0).astype(np.intp)  # any value will do outside the support
        if (counts < x).any():  # an integral that stands for a sum asks between the counts
            return log_mass(model, x)
        return log_mass(model, np.arange(greatest + 1, dtype=np.float64)).take(counts)

    return looked_up


def poisson_log_mass(x: Floats, rate: Floats) -> Floats:
    """As the peak at rate = x less a divergence, so that large counts cancel nothing."""
    return kernels.poisson_peak(x) - kernels.poisson_divergence(x, rate)


def mean_poisson_log_mass(counts: Gaps, rate: Floats) -> Floats:
    """Its mean over the data, from their summary of the kind `Gap.COUNT`."""
    divergence = kernels.poisson_divergence(counts.centre, rate)
    return counts.extra - counts.gap - divergence


def poisson_draws(rng: np.random.Generator, rate: Floats, size: Shape) -> Array:
    """Poisson counts; a ValueError where they would overflow."""
    if np.any(rate > 9e18):
        raise ValueError(f"Counts near {np.max(rate):.3g} are too large to draw as 64-bit integers")
    return rng.poisson(rate, size)


def sum_over_counts(term: Callable[[Floats], Floats], low: float, high: float) -> float:
    """The sum of a smooth term from low to high, in bounded time.

    Past the first few thousand terms the sum is an integral, with Euler and Maclaurin's correction.
    """
    if high - low < 64 * EXACT_TERMS:
        return float(term(np.arange(low, high + 1, dtype=np.float64)).sum())
    first_terms = term(low + np.arange(EXACT_TERMS, dtype=np.float64)).sum()
    start = low + EXACT_TERMS - 0.5
    edges = np.union1d(np.geomspace(start, high, PANELS), np.linspace(start, high, PANELS))
    half = np.diff(edges)[:, None] / 2
    integral = (half * _WEIGHTS * term(edges[:-1, None] + half * (1 + _NODES))).sum()
    before, after = term(np.array([start - 0.5, start + 0.5]))
    return float(first_terms + integral + (after - before) / 24)


def expectation(
    model: F, function: Callable[[F, Floats], Floats], tail: Floats | float = 0
) -> Floats:
    """E function(member, x), for each member of a batch.

    `tail` is the length over which a geometric tail falls by a factor of e.
    """
    batch = model.batch_shape
    result, tails = np.full(batch, np.nan), np.broadcast_to(tail, batch)
    for index in np.ndindex(batch):
        member = model.members_at(index)
        if not member.failed_members():
            result[index] = _expectation_of_one(member, function, float(tails[index]))
    return result


def _expectation_of_one(model: F, function: Callable[[F, Floats], Floats], tail: float) -> float:
    def term(x: Floats) -> Floats:
        mass = np.exp(model.log_density(x))
        return np.where(mass > 0, mass * function(model, x), 0)

    # The mass further than this from the mean is lost in rounding.
    mean, reach = model.mean, 12 * np.sqrt(model.var) + 50 * tail + 40
    low = max(np.floor(mean - reach), model.limits.low)
    high = min(np.ceil(mean + reach), model.limits.high)
    return sum_over_counts(term, low, high)


def summed_entropy(model: ClosedFormFamily, tail: Floats | float = 0) -> Floats:
    """The entropy of a family of counts, where it has no closed form."""
    return -expectation(model, type(model).log_density, tail)
