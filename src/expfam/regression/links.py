"""Link functions: from a parameter to its linear predictor, and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Floats
from expfam.core.domains import Between, Domain, Positive, Probability

Function = Callable[[Floats], Floats]
Kind = kernels.Link

# The predictor of a parameter that is at a limit, such as an infinite size. Being finite, it can
# be added and multiplied, and no likelihood can tell it from the limit.
AT_LIMIT = 200.0


class Link(NamedTuple):
    """A monotone function."""

    name: str
    forward: Function
    inverse: Function
    slope: Function  # of the inverse
    kind: kernels.Link
    power: float = 0  # of the predictor that gives the parameter, for a link of that kind

    @property
    def has_units(self) -> bool:
        """Whether the predictor changes with the parameter's units, by more than a shift."""
        return self.kind == Kind.POWER_LINK

    def range_in(self, domain: Domain) -> tuple[float, float]:
        """The predictors at the lower and at the upper end of a domain."""
        if not isinstance(domain, Positive | Probability):
            return -np.inf, np.inf
        with np.errstate(all="ignore"):
            low, high = self.forward(np.array([0, np.inf if isinstance(domain, Positive) else 1]))
        return float(low), float(high)


def is_at_limit(predictor: Floats) -> Floats:
    """1 or -1 for one that stands for a limit, and otherwise 0."""
    return np.sign(predictor) * (np.abs(predictor) > AT_LIMIT - 1)


def _power_link(name: str, power: float, is_signed: bool) -> Link:
    def inverse(eta: Floats) -> Floats:
        return eta**power if is_signed else np.where(eta >= 0, np.abs(eta) ** power, np.nan)

    def slope(eta: Floats) -> Floats:
        return power * eta ** (power - 1)

    return Link(name, lambda value: value ** (1 / power), inverse, slope, Kind.POWER_LINK, power)


def _logistic_density(eta: Floats) -> Floats:
    return special.expit(eta) * special.expit(-eta)


IDENTITY = Link("identity", np.positive, np.positive, np.ones_like, Kind.POWER_LINK, 1)
LOG = Link("log", np.log, np.exp, np.exp, Kind.LOG_LINK)
INVERSE = _power_link("inverse", -1, is_signed=True)
INVERSE_SQUARE = _power_link("inverse_square", -0.5, is_signed=False)
SQRT = _power_link("sqrt", 2, is_signed=False)
LOGIT = Link("logit", special.logit, special.expit, _logistic_density, Kind.LOGIT_LINK)
PROBIT = Link(
    "probit",
    special.ndtri,
    special.ndtr,
    lambda eta: np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi),
    Kind.PROBIT_LINK,
)
CLOGLOG = Link(
    "cloglog",
    lambda p: np.log(-np.log1p(-p)),
    lambda eta: -np.expm1(-np.exp(eta)),
    lambda eta: np.exp(eta - np.exp(eta)),
    Kind.CLOGLOG_LINK,
)


def _stretched(link: Link, shift: float, stretch: float) -> Link:
    """The link of (value - shift) / stretch."""
    return link._replace(
        forward=lambda value: link.forward((value - shift) / stretch),
        inverse=lambda eta: shift + stretch * link.inverse(eta),
        slope=lambda eta: stretch * link.slope(eta),
    )


def links_of(domain: Domain) -> list[Link]:
    """Those that a parameter can have. The first, the default, steps as its domain does."""
    if isinstance(domain, Positive):
        return [LOG, IDENTITY, INVERSE, SQRT, INVERSE_SQUARE]
    if isinstance(domain, Probability):
        return [LOGIT, PROBIT, CLOGLOG, LOG, IDENTITY]
    if isinstance(domain, Between):
        if np.isfinite(width := domain.high - domain.low):
            return [_stretched(LOGIT, domain.low, width)]
        if domain.low > -np.inf:
            return [_stretched(LOG, domain.low, 1)]
        if domain.high < np.inf:
            return [_stretched(LOG, domain.high, -1)]
    return [IDENTITY, LOG, INVERSE]
