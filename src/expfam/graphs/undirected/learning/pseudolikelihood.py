"""Pseudolikelihood: the sum, over rows and variables, of log p(variable | the others)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Generic

import numpy as np

from expfam._types import Floats, TypeVar
from expfam.graphs.inference.graph import States
from expfam.graphs.rows import CodedRows
from expfam.graphs.undirected.learning.space import Space
from expfam.graphs.undirected.log_linear import LogLinear
from expfam.solvers.convex import Convex

# The kind of model. A bare `Conditionals` is of any kind, and takes only its space's models.
L = TypeVar("L", bound=LogLinear, default=Any)

CHUNK = 2**18  # numbers in one NumPy temporary


def _chunks(codes: States, weights: Floats, width: int) -> Iterator[tuple[States, Floats]]:
    """The rows a few at a time, for work that takes `width` numbers for each."""
    step = max(1, CHUNK // width)
    for start in range(0, len(codes), step):
        yield codes[start : start + step], weights[start : start + step]


class Conditionals(ABC, Generic[L]):
    """The negative pseudo-log-likelihood of some rows. A row's *score* is its gradient."""

    def __init__(self, space: Space[L], rows: CodedRows) -> None:
        self.space, self.rows = space, rows

    @abstractmethod
    def _terms(
        self, model: L, codes: States, weights: Floats, by_row: bool
    ) -> tuple[float, Floats]:
        """The weighted loss of some rows, and its gradient in η: the total, or each row's."""

    @abstractmethod
    def site_scores(self, model: L, row: States) -> Floats:
        """Where all weights are shared: each site's part of a row's score, as (weights, sites)."""

    @abstractmethod
    def neighbour_sums(self, values: Floats) -> Floats:
        """Along the last axis: for each site, the sum over those that share a table with it."""

    def loss(self, theta: Floats) -> tuple[float, Floats]:
        """The mean over the rows, and its gradient in all of η."""
        model, size = self.space.model_at(theta), len(self.space.base)

        def of_rows(codes: States, weights: Floats) -> Floats:
            total = np.zeros(1 + size)
            for chunk, chunk_weights in _chunks(codes, weights, codes.shape[1]):
                total += np.append(*self._terms(model, chunk, chunk_weights, by_row=False))
            return total

        means = self.rows.total(of_rows) / self.space.n
        return means[0], means[1:]

    def objective(self) -> Convex:
        """The loss with its l2 penalty."""
        return self.space.with_ridge(self.loss)

    def hessian(self, theta: Floats) -> Floats:
        """That of `objective`, for standard errors."""
        return self.objective().hessian(theta)

    def row_scores(self, theta: Floats, codes: States, weights: Floats) -> Floats:
        """Each row's score in θ, times its weight."""
        _, scores = self._terms(self.space.model_at(theta), codes, weights, by_row=True)
        return scores[:, self.space.free]

    def score_products(self, theta: Floats, codes: States, weights: Floats) -> Floats:
        """The weighted sum of the outer products of some rows' scores."""
        space, model = self.space, self.space.model_at(theta)
        total, width = np.zeros((space.size, space.size)), max(len(space.base), codes.shape[1])
        for chunk, chunk_weights in _chunks(codes, weights, width // 4 + 1):
            _, scores = self._terms(model, chunk, np.sqrt(chunk_weights), by_row=True)
            scores = scores[:, space.free]
            total += scores.T @ scores
        return total
