"""The two sides of a likelihood-ratio test, and how one lies in the other within a family."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from expfam.core.composite import names_in_part
from expfam.core.model import Model
from expfam.families.natural import ExponentialFamily
from expfam.families.vector.multivariate_normal import MultivariateNormal

ROUNDING = 1e-6  # in a log density, or in a parameter that was solved for from those
BY_COMPARE = "Rank the two by compare()."
NUMBER_OF_STATES = (
    "The chi-squared distribution does not hold for a number of components or hidden states. "
    "Choose that by compare()."
)


class NotNested(ValueError):
    """The null is no special case of the full model. A reason calls the null "it"."""

    def __init__(self, reason: str, remedy: str = BY_COMPARE) -> None:
        super().__init__(f"The null is not nested in the other model: {reason}. {remedy}")


class Hypothesis(NamedTuple):
    """A fitted model, and which of its parameters were estimated."""

    model: Model
    free: tuple[str, ...]

    @classmethod
    def all_free(cls, model: Model) -> Hypothesis:
        """The model's whole family."""
        return cls(model, tuple(model.domains))

    def of_part(self, key: Hashable, part: Model) -> Hypothesis:
        """What it says of one part of a composite."""
        return Hypothesis(part, names_in_part(key, part, self.free))

    @property
    def holds_nothing(self) -> bool:
        """Whether every parameter was estimated."""
        return len(self.free) == len(self.model.domains)


class Nesting(NamedTuple):
    """How the null lies in the full model. The default is the regular case."""

    n_limits: int = 0  # parameters that it holds at a limit of their range
    extra_df: int = 0  # degrees of freedom that the count of parameters does not show
    member: Model | None = None  # the null as a member of the full family, where that is known

    @classmethod
    def total(cls, parts: Iterable[Nesting]) -> Nesting:
        """That of a composite, from those of its parts."""
        each = list(parts)
        return cls(sum(part.n_limits for part in each), sum(part.extra_df for part in each))


def within_family(
    null: Hypothesis, full: Hypothesis, names: Iterable[str] | None = None
) -> Nesting:
    """The null must agree with what the full model holds fixed, among `names` if they are given."""
    small, large = null.model, full.model
    null_values, full_values = small.parameter_values(), large.parameter_values()
    n_limits = extra_df = 0
    for name in full_values if names is None else names:
        if name not in full.free:
            rounding = 1e-8 * np.max(np.abs(large.step_unit(name)))
            if not np.allclose(null_values[name], full_values[name], rtol=ROUNDING, atol=rounding):
                raise NotNested(f"that holds {name} at another value")
        elif name not in null.free:
            domain = large.domains[name]
            at_limit = np.asarray(domain.on_boundary(null_values[name]))
            n_limits += min(int(at_limit.sum()), domain.dimension(at_limit.shape))
            if domain.bounds_support:
                # Its estimate is out by 1/n, not 1/√n, which makes its share exponential.
                extra_df += 1
    if n_limits and full.holds_nothing and _has_finite_natural(small):
        # As κ = 0 on a circle: no limit of η, but a point at which the direction means nothing.
        n_limits, extra_df = 0, small.count_parameters(null.free)
    if isinstance(small, MultivariateNormal) and isinstance(large, MultivariateNormal):
        _require_no_other_edge(small, large)
    return Nesting(n_limits, extra_df, small)


def _has_finite_natural(model: Model) -> bool:
    if not isinstance(model, ExponentialFamily) or model.must_be_fixed:
        return False
    return bool(np.isfinite(model.natural).all())


def _require_no_other_edge(small: MultivariateNormal, large: MultivariateNormal) -> None:
    if large.graph is None:
        return
    precision = small.precision
    diagonal = np.diag(precision)
    partial_correlations = precision / np.sqrt(np.outer(diagonal, diagonal))
    is_forbidden = ~large.allowed_precision(len(precision))
    if (np.abs(partial_correlations[is_forbidden]) > ROUNDING).any():
        raise NotNested("it has an edge that the other lacks")
