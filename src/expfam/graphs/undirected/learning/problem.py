"""All that the methods of fitting ask of a kind of undirected model."""

from __future__ import annotations

from abc import abstractmethod
from typing import Protocol

from expfam._types import Floats
from expfam.core.protocols import M
from expfam.graphs.rows import CodedRows
from expfam.graphs.undirected.learning.mean_field import LinearResponse
from expfam.graphs.undirected.learning.pseudolikelihood import Conditionals
from expfam.graphs.undirected.learning.space import L, Space
from expfam.graphs.undirected.log_linear import LogLinear
from expfam.solvers.base import Minimum


class Minimise(Protocol):
    """A run of a solver from θ. With `checks`, it is an error if the minimum lies at infinity."""

    def __call__(self, theta: Floats, /, *, checks: bool = True) -> Minimum: ...


class Problem(Space[L]):
    """The coordinates of one fit, and the steps of it that depend on the kind of model."""

    n_held_at_zero = 0  # entries of η that were left free, but that the data leave no part to play
    score_overhead = 0  # operations for each entry of a row's score, beside its outer product

    @abstractmethod
    def conditionals(self, rows: CodedRows) -> Conditionals:
        """The pseudolikelihood of these rows."""

    def linear_response(self) -> LinearResponse:
        """The mean-field approximation of the likelihood."""
        raise ValueError('method="mean_field" is for Ising models only. Leave method= out.')

    def keep_limits_of(self, model: LogLinear) -> None:
        """From now on, give no weight to the states that this model rules out."""

    def require_connected(self, method: str) -> None:
        """Raise NoMLEError if a method that changes one variable at a time has no estimate."""

    def require_every_cell(self) -> None:
        """Raise NoMLEError if some cell of a free table is in none of the rows that have gaps."""

    @abstractmethod
    def shares_seen(self, rows: CodedRows) -> Floats:
        """For each entry of η, the share of the rows that have all of its variables."""

    def require_identified(self, theta: Floats, rows: CodedRows, minimise: Minimise) -> None:
        """Raise NoMLEError if the pseudolikelihood is as high at other distributions as at θ."""

    def minimum_with_gaps(
        self, theta: Floats, rows: CodedRows, max_memory: float, minimise: Minimise
    ) -> Minimum:
        """The exact fit from θ, of rows that have missing cells."""
        return minimise(theta)


class Learnable(LogLinear[M]):
    """A model that can set out the problem of fitting it."""

    @abstractmethod
    def fitting_problem(
        self, summary: M, l1: float, l2: float, rows_with_gaps: CodedRows | None
    ) -> Problem:
        """That of its free parameters. The rows are given only if they have missing cells."""
