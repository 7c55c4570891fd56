"""Undirected models as exponential families: p(x) = exp(η·T(x) − A(η))."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from expfam.core.model import Values
from expfam.core.natural import ExponentialFamily
from expfam.data.columns import Data
from expfam.data.labels import ABSENT
from expfam.data.limits import MAX_MEMORY
from expfam.graphical.network import Network
from expfam.graphical.variables import UNKNOWN
from expfam.inference.exact import Exact

STEP = 1e-4  # in η, for the differences that give the Fisher information


class Undirected(Network, ExponentialFamily):
    @abstractmethod
    def _features(self, codes: np.ndarray) -> np.ndarray:
        """T of complete rows."""

    @abstractmethod
    def _pull(self, cells: np.ndarray) -> np.ndarray:
        """The mean of T, from the probability of each cell of the tables."""

    def _unconditioned(self) -> Any:
        return self._exact(np.full(len(self._variables), ABSENT, np.int32), MAX_MEMORY)

    def _log_total(self) -> float:
        total = self._remembered("total", lambda: self._unconditioned().log_partition)
        if total == -np.inf:
            raise ValueError("Every state of this model has the weight 0")
        return float(total)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return self.infer().sample(size[0], rng=rng)

    def _numbers(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each variable's states and their probabilities, if they are all numbers."""
        variables = self._variables
        if not all(isinstance(s, int | float) for states in variables.labels for s in states or ()):
            return None
        table = self.infer().to_array()
        values = np.zeros((len(variables.labels), table.shape[1]))
        for row, states in zip(values, variables.labels, strict=True):
            row[: len(states or ())] = np.array(states)
        return values, table

    def _mean(self) -> Any:
        found = self._numbers()
        return found and (found[0] * found[1]).sum(axis=1)

    def _var(self) -> Any:
        if (found := self._numbers()) is None:
            return None
        values, table = found
        return (table * (values - (table * values).sum(axis=1, keepdims=True)) ** 2).sum(axis=1)

    # Natural parameters

    def _screen(self, data: Data) -> tuple[Any, Any, Any]:
        codes, shape = self._coded(data)
        lowest = codes.min(axis=1).reshape(shape)
        return np.maximum(codes, 0).reshape(*shape, -1), lowest >= 0, lowest > UNKNOWN

    def _statistic(self, x: Any) -> np.ndarray:
        return self._features(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)

    def _at(self, eta: np.ndarray) -> Self:
        return self._with(self._from_natural(eta))

    def from_natural(self, eta: Any) -> Self:
        """The model with this η, and the same structure."""
        eta = self._checked_vector(eta, "eta")
        if eta.ndim > 1 or not np.isfinite(eta).all():
            raise ValueError(f"eta must be one vector of finite numbers, not {eta}")
        with np.errstate(all="ignore"):
            return self._at(np.array(eta))

    def _log_partition(self, eta: np.ndarray) -> Any:
        rows = eta.reshape(-1, eta.shape[-1])
        totals = [self._at(row)._log_total() if np.isfinite(row).all() else np.nan for row in rows]
        return np.reshape(totals, eta.shape[:-1])

    def _moments_of(self, exact: Any) -> np.ndarray:
        return self._pull(exact.cells)

    def _moments(self) -> np.ndarray:
        self._log_total()
        return self._moments_of(self._unconditioned())

    def _tilted(self, step: np.ndarray) -> Self:
        return self._at(self._natural() + step)

    def _fisher(self) -> np.ndarray:
        rows = [
            self._tilted(step)._moments() - self._tilted(-step)._moments()
            for step in STEP * np.eye(self._natural_size)
        ]
        return (np.array(rows) + np.transpose(rows)) / (4 * STEP)

    def _mean_log_weight(self, other: Undirected) -> float:
        """Of the other model's tables, under this one."""
        cells = Exact(self._graph, self._log_tables(), self._graph.nothing_seen(), MAX_MEMORY).cells
        return float(cells[cells > 0] @ other._log_tables()[cells > 0])

    def _entropy(self) -> Any:
        return self._log_total() - self._mean_log_weight(self)

    def _kl(self, other: Undirected) -> Any:
        if self._variables != other._variables:
            raise ValueError("kl needs models of the same variables and states")
        return other._log_total() - self._mean_log_weight(other) - self._entropy()

    def _from_moments(self, mu: np.ndarray) -> Values:
        raise NotImplementedError

    def _summarise(self, block: Any) -> Any:
        raise NotImplementedError

    def _estimate(self, summary: Any, request: Any) -> Values:
        raise NotImplementedError

    def _mean_logpdf(self, summary: Any) -> Any:
        raise NotImplementedError
