"""Whether a distribution belongs to an exponential family.

The members are those whose log density is log h + η·T − A(η). So at draws from the distribution,
log p − log h must be exactly linear in T, and least squares finds the η.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Floats
from expfam.comparison.hypotheses import ROUNDING, Hypothesis, Nesting, NotNested, within_family
from expfam.core.model import Model
from expfam.errors import DataError
from expfam.families.natural import ExponentialFamily
from expfam.graphs.network import Network

MOST_STATISTICS = 600  # past which the least squares take too long
LEAST_SPREAD = 1e-4  # of a statistic against its mean, below which its rounding would decide
NUDGE = 1e-7  # of η, in standard deviations of T
SAME_TOTAL = 1e-3  # between log normalisers, of which one is at a nudged η


class _Exponent(NamedTuple):
    """log p − log h over some draws, as mean + η·(T − its mean)."""

    eta: Floats
    mean: float
    statistic_means: Floats
    statistic_sds: Floats


def in_exponential_family(small: Model, large: ExponentialFamily, full: Hypothesis) -> Nesting:
    """How `small` lies in `large`, the full hypothesis's model. It passes if draws cannot tell."""
    try:
        size = large.natural_size
        large.require_exponential()
    except ValueError:
        return Nesting()
    if size is None or size > MOST_STATISTICS or small.row_spec.in_sequences:
        return Nesting()
    exponent = _linear_exponent(small, large, n_draws=2 * size + 200)
    if exponent is None:
        return Nesting()
    if not isinstance(large, Network) and _is_on_edge(exponent, large):
        return Nesting(n_limits=1)
    found = within_family(Hypothesis.all_free(large.from_natural(exponent.eta)), full)
    # What a network's fit keeps of the data need not give the likelihood of another member.
    return found._replace(member=None) if isinstance(large, Network) else found


def _no_member(large: Model) -> NotNested:
    return NotNested(f"no {large.model_name} has its distribution")


def _linear_exponent(small: Model, large: ExponentialFamily, n_draws: int) -> _Exponent | None:
    """None where the draws do not fix η. Raise NotNested where no η fits them."""
    draws = small.sample(n_draws, rng=0)
    log_density, names = small.logpdf(draws), small.row_spec.wanted
    if isinstance(draws, np.ndarray) and draws.ndim == 2 and names and large.row_spec.wanted:
        draws = dict(zip(names, draws.T, strict=True))
    log_base, statistic = large.log_base(draws), large.statistic(draws)
    if not np.isfinite(log_base).all():
        raise NotNested(
            "it has values that the other cannot take", "If those are labels, declare the states."
        )
    means, sds = statistic.mean(axis=0), statistic.std(axis=0)
    is_mostly_rounding = (sds > 0) & (sds < LEAST_SPREAD * np.abs(means))
    if is_mostly_rounding.any() or not np.isfinite(sds).all():
        return None
    sds[sds == 0] = 1
    design = np.column_stack([(statistic - means) / sds, np.ones(n_draws)])
    exponent = log_density - log_base
    coefficients, _, rank, _ = np.linalg.lstsq(design, exponent)
    if np.abs(design @ coefficients - exponent).max() > ROUNDING:
        raise _no_member(large)
    if rank < len(coefficients):
        return None
    return _Exponent(coefficients[:-1] / sds, coefficients[-1], means, sds)


def _is_on_edge(exponent: _Exponent, large: ExponentialFamily) -> bool:
    """Whether η is on the edge of its domain. Raise NotNested if it gives no such member."""
    eta, identity = exponent.eta, np.eye(len(exponent.eta))
    nearby = eta + NUDGE * np.vstack([identity, -identity]) / exponent.statistic_sds
    try:
        inside = np.asarray(large.in_domain(nearby))
    except DataError:
        # That member's mass is too far from the null's to be summed.
        raise _no_member(large) from None
    if not inside.any():
        raise _no_member(large)
    # The same shape on a wider support has another normaliser.
    point = eta if inside.all() else nearby[inside.argmax()]
    member_mean = point @ exponent.statistic_means - large.log_partition(point)
    if abs(member_mean - exponent.mean) > SAME_TOTAL:
        raise _no_member(large)
    return not inside.all()
