"""The natural-parameter interface: p(x) = h(x) exp(η·T(x) − A(η)), with η minimal."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from typing import Any, Self

import numpy as np

from expfam._types import Values
from expfam.core.parameters import listed
from expfam.data.columns import Data, as_data
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import DataError, NoMLEError
from expfam.families.base import SimpleFamily, per_model


def vector(*entries: Any) -> np.ndarray:
    """The entries along a new last axis."""
    return np.stack(np.broadcast_arrays(*entries), axis=-1).astype(np.float64, copy=False)


def symmetric(first: Any, between: Any, second: Any) -> np.ndarray:
    """A symmetric 2 × 2 matrix on the last two axes."""
    first, between, second = np.broadcast_arrays(first, between, second)
    return np.stack([vector(first, between), vector(between, second)], axis=-2)


def diagonal(entries: np.ndarray) -> np.ndarray:
    return np.where(np.eye(entries.shape[-1], dtype=bool), entries[..., None], 0.0)


def block_diagonal(blocks: Sequence[np.ndarray]) -> np.ndarray:
    edges = np.cumsum([0, *(block.shape[-1] for block in blocks)])
    batch = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    matrix = np.zeros((*batch, edges[-1], edges[-1]))
    for block, (start, stop) in zip(blocks, pairwise(edges), strict=True):
        matrix[..., start:stop, start:stop] = block
    return matrix


def outer(entries: np.ndarray) -> np.ndarray:
    return entries[..., :, None] * entries[..., None, :]


class ExponentialFamily(SimpleFamily):
    """η, T and the moments are vectors along the last axis; any axes before it are a batch."""

    _natural_size: Any = 1  # None where the structure does not fix it yet
    _held: tuple[str, ...] = ()  # parameters that must be fixed for the family to be exponential

    def statistic(self, data: Any) -> np.ndarray:
        """T(x), along a new last axis. NaN where x is missing or outside the support."""
        data = self._lined_up(data)
        n_rows = prod(data.shape[: len(data.shape) - self.row_spec.ndim])
        self._require_room(n_rows, f"T of {n_rows} rows", "Take fewer rows at a time.")
        return self._on_rows(type(self)._statistic_rows, data)

    def log_base(self, data: Any) -> Any:
        """log h(x), which is -inf outside the support."""
        return self._on_rows(type(self)._log_base_rows, data)

    @property
    def natural(self) -> np.ndarray:
        """η. It is infinite on the boundary, as where a probability is 0."""
        return self._property("natural", self._natural, 1)

    @property
    def moments(self) -> np.ndarray:
        """E T, the gradient of A."""
        return self._property("moments", self._moments, 1)

    @property
    def fisher(self) -> np.ndarray:
        """Cov T, the Hessian of A."""
        self.require_set("fisher")
        rows = prod(self.batch_shape) * (self._natural_size or 1)
        self._require_room(rows, "The Fisher information", "Use Fit.stderr.")
        return self._property("fisher", self._fisher, 2)

    @property
    def entropy(self) -> Any:
        """-E log p(x), in nats."""
        return self._property("entropy", self._entropy, 0)

    def kl(self, other: Self) -> Any:
        """The Kullback-Leibler divergence E log(self / other), with E under this model."""
        if type(other) is not type(self):
            raise TypeError(f"kl needs another {self.model_name}, not {other!r}")
        self.require_set("kl")
        other.require_set("kl")
        if (
            self.row_spec.width != other.row_spec.width
            or self.statistic_name() != other.statistic_name()
        ):
            raise ValueError(f"kl needs models of the same structure, not {self!r} and {other!r}")
        if self.column_names and other.column_names and self.column_names != other.column_names:
            raise ValueError(
                f"kl needs the same columns, not {self.column_names} and {other.column_names}"
            )
        if self.batch_groups and other.batch_groups:
            other = other.members_at(
                other.batch_groups.places_of(self.batch_groups, "The other model has")
            )
        elif self.batch_shape:
            other = other.laid_along(self.batch_axes)
        with np.errstate(all="ignore"), self.blas_limit():
            return per_model(np.maximum(self._kl(other), 0))

    def in_domain(self, eta: Any) -> Any:
        """Whether A(η) is finite."""
        eta = self._checked_vector(eta, "eta")
        with np.errstate(all="ignore"), self.blas_limit():
            inside = np.isfinite(eta).all(axis=-1) & np.asarray(self._in_domain(eta), bool)
        return inside if np.ndim(inside) else bool(inside)

    def log_partition(self, eta: Any = None) -> Any:
        """A(η), which is +inf outside the domain. By default η is the model's own."""
        eta = self._checked_vector(self.natural if eta is None else eta, "eta")
        with np.errstate(all="ignore"), self.blas_limit():
            return per_model(self._extended_log_partition(eta))

    def from_natural(self, eta: Any) -> Self:
        """The model with this η, and the same structure."""
        eta = self._checked_vector(eta, "eta")
        if not np.all(self.in_domain(eta)):
            raise ValueError(f"eta is outside the domain of {self.model_name}: {eta}")
        with np.errstate(all="ignore"), self.blas_limit():
            model = self._sized(eta.shape[-1])
            return model._reached(model._from_natural(eta), ValueError, f"eta = {eta}")

    def from_moments(self, mu: Any) -> Self:
        """The model with E T = mu, and the same structure."""
        mu = self._checked_vector(mu, "mu")
        with np.errstate(all="ignore"), self.blas_limit():
            model = self._sized(mu.shape[-1])
            return model._reached(model._from_moments(mu), NoMLEError, f"the moments {mu}")

    # What a family defines

    @abstractmethod
    def _statistic(self, x: Any) -> np.ndarray: ...

    def _log_base(self, x: Any) -> Any:
        return 0.0

    @abstractmethod
    def _natural(self) -> np.ndarray: ...

    @abstractmethod
    def _from_natural(self, eta: np.ndarray) -> Values: ...

    def _in_domain(self, eta: np.ndarray) -> Any:
        return True

    @abstractmethod
    def _log_partition(self, eta: np.ndarray) -> Any: ...

    @abstractmethod
    def _moments(self) -> np.ndarray: ...

    @abstractmethod
    def _from_moments(self, mu: np.ndarray) -> Values: ...

    @abstractmethod
    def _fisher(self) -> np.ndarray: ...

    @abstractmethod
    def _entropy(self) -> Any: ...

    @abstractmethod
    def _kl(self, other: Any) -> Any: ...

    def _sized(self, size: int) -> Self:
        """The model with whatever structure an η of this size implies."""
        return self

    # Derived

    def _extended_log_partition(self, eta: np.ndarray) -> Any:
        value = np.where(self._in_domain(eta), self._log_partition(eta), np.inf)
        return np.where(np.isnan(eta).any(axis=-1), np.nan, value)

    def _statistic_rows(self, data: Data) -> np.ndarray:
        x, inside, _ = self.screen(data)
        return np.where(np.asarray(inside)[..., None], self._statistic(x), np.nan)

    def _log_base_rows(self, data: Data) -> Any:
        x, inside, missing = self.screen(data)
        return np.where(inside, self._log_base(x), np.where(missing, np.nan, -np.inf))

    def _on_rows(self, function: Callable[[Any, Data], Any], data: Any) -> Any:
        self._require_held()
        rows = self._lined_up(data)
        if len(rows.shape) < self.row_spec.ndim:
            raise DataError(f"{self.model_name} needs rows that are vectors, not {data!r}")
        with np.errstate(all="ignore"), self.blas_limit():
            return function(self, self.row_spec.aligned(rows))[()]

    def _require_room(self, n_vectors: int, work: str, alternatives: str) -> None:
        self._require_held()
        require_memory(8 * n_vectors * (self._natural_size or 1), MAX_MEMORY, work, alternatives)

    def _require_held(self) -> None:
        if missing := [name for name in self._held if getattr(self, name) is None]:
            raise ValueError(
                f"{self.model_name} is an exponential family only for a fixed {listed(missing)}"
            )

    def _property(self, purpose: str, compute: Callable[[], Any], ndim: int) -> Any:
        self.require_set(purpose)
        with np.errstate(all="ignore"), self.blas_limit():
            value = np.asarray(compute(), dtype=np.float64)
        shape = self.batch_shape + value.shape[value.ndim - ndim :]
        return per_model(value if value.shape == shape else np.broadcast_to(value, shape))

    def _checked_vector(self, given: Any, name: str) -> np.ndarray:
        self._require_held()
        values, size = as_data(given).floats(), self._natural_size
        # With one entry, a plain number or a batch of them needs no last axis.
        if values.ndim == 0 or (size == 1 and values.shape[-1] != 1):
            values = values[..., None]
        if size not in (None, values.shape[-1]):
            raise ValueError(
                f"{name} needs {size} entries on its last axis, but has shape {values.shape}"
            )
        return values

    def _reached(self, values: Values, error: type[ValueError], what: str) -> Self:
        for name, value in values.items():
            if not np.all(self.domains[name].contains(value)):
                raise error(f"No {self.model_name} has {what}: {name} would be {value}")
        values = {name: np.array(value) for name, value in values.items()}
        model = self.with_values(values)
        return model if model.batch_shape == self.batch_shape else model.labelled_as(None, None)
