"""The coordinates θ in which an undirected model is fitted: those entries of η that are free."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, Self

import numpy as np

from expfam._types import Bools, Floats, Ints, TypeVar
from expfam.errors import NoMLEError
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.samplers import Sampler
from expfam.graphs.undirected.log_linear import LogLinear
from expfam.solvers.convex import Convex, Operator
from expfam.solvers.objective import ValueAndGradient
from expfam.summaries.base import Summary

L = TypeVar("L", bound=LogLinear, default=LogLinear, covariant=True)

MAX_NAMED = 8  # entries that an error lists


class Space(ABC, Generic[L]):
    """The free entries of a model's η, with the data's statistics and the penalties on them."""

    # A subclass sets these, each with an entry for all of η.
    base: Floats  # η, with the held entries at their values and the others at a first guess
    free: Bools
    coupled: Bools  # the entries that a penalty applies to
    scale: Floats  # about each feature's standard deviation
    target: Floats  # the data's mean of T, where no cell is missing

    shares_weights = False  # whether some free entry acts at many sites
    least_curvature = 0.0  # in units of `scale`, that Newton's steps assume in any direction

    def __init__(self, model: L, summary: Summary, l1: float, l2: float) -> None:
        self.model, self.summary = model, summary
        self.n = float(summary.n)
        self.l1, self.l2 = l1, l2

    @property
    def size(self) -> int:
        """The length of θ."""
        return int(np.count_nonzero(self.free))

    @property
    def all_shared(self) -> bool:
        """Whether every free entry acts at many sites."""
        return self.shares_weights

    def eta(self, theta: Floats) -> Floats:
        """All of η."""
        eta = self.base.copy()
        eta[self.free] = theta
        return eta

    def model_at(self, theta: Floats) -> L:
        """The model to work with at θ."""
        return self.model.at_natural(self.eta(theta))

    def fitted_model(self, theta: Floats) -> L:
        """The model to report at θ."""
        return self.model_at(theta)

    def sampler(self, theta: Floats, codes: States, rng: np.random.Generator) -> Sampler:
        """Gibbs chains of the model at θ, from these states."""
        no_evidence = self.model.variables.nothing_seen()
        return self.model_at(theta).gibbs_sampler(no_evidence, codes, rng)

    def with_free(self, free: Bools, base: Floats) -> Self:
        """A copy in which other entries are free, and the rest are held at `base`."""
        twin = copy.copy(self)
        twin.free, twin.base = free, base
        return twin

    def centring(self, theta: Floats, transposed: bool = False) -> Floats:
        """What to add to the other entries, so that the coupled ones act on centred features.

        It is a linear map of θ. Its transpose takes a gradient the other way.
        """
        return np.zeros_like(theta)

    # Penalties

    @property
    def is_penalised(self) -> bool:
        """Whether there is a penalty of either kind."""
        return bool(self.l1 or self.l2)

    @property
    def ridge(self) -> Floats:
        """The l2 penalty on each entry of θ, for one row."""
        return self.l2 / self.n * self.coupled[self.free].astype(np.float64)

    @property
    def lasso(self) -> Floats:
        """The l1 penalty on each entry of θ, for one row."""
        return self.l1 / self.n * self.coupled[self.free].astype(np.float64)

    def with_penalties(self, l1: float, l2: float) -> Self:
        """A copy with other penalties."""
        twin = copy.copy(self)
        twin.l1, twin.l2 = l1, l2
        return twin

    def with_ridge(self, loss: ValueAndGradient, hessian: Operator | None = None) -> Convex:
        """A mean loss plus the l2 penalty. Both functions take θ, and differentiate in all of η."""
        ridge, free = self.ridge, self.free

        def evaluate(theta: Floats) -> tuple[float, Floats]:
            value, gradient = loss(theta)
            return value + float(ridge @ theta**2) / 2, gradient[free] + ridge * theta

        if hessian is None:
            return Convex(self.size, evaluate, self.scale[free])

        def curvature(theta: Floats) -> Floats:
            return hessian(theta)[np.ix_(free, free)] + np.diag(ridge)

        return Convex(self.size, evaluate, self.scale[free], curvature)

    # Errors

    @abstractmethod
    def in_words(self, entries: Ints) -> str:
        """What some entries of η stand for."""

    def no_maximum(self, entries: Ints, cause: str) -> NoMLEError:
        """The error for entries of η that go to infinity."""
        advice = "Leave those out of the model, or hold their parameter fixed"
        if not self.is_penalised and self._penalty_helps(entries):
            advice = "Add a penalty, such as l2=1, or leave those out of the model"
        return NoMLEError(
            f"{self.model.model_name} has no finite estimate of {self.in_words(entries)}: "
            f"{cause}. {advice}."
        )

    def _penalty_helps(self, entries: Ints) -> bool:
        """Whether a fit with a penalty has an answer for these entries of η."""
        return bool(self.coupled[entries].any())


def first_of(labels: Sequence[object], total: int) -> str:
    """Some labels, and how many more of the total there are."""
    shown = ", ".join(map(repr, labels))
    return f"{shown} and {total - len(labels)} more" if total > len(labels) else shown
