"""The natural-parameter interface: p(x) = h(x) exp(η·T(x) − A(η)), with η minimal."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from expfam._types import Array, Bools, Floats, Values
from expfam.core.model import Model, S
from expfam.core.parameters import listed
from expfam.data.columns import Data
from expfam.data.containers import as_data
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import DataError, NoMLEError
from expfam.families.base import Screened, per_model


class ExponentialFamily(Model[S]):
    """A mixin for a model that has natural parameters. It says nothing of how the model is fitted.

    η, T and the moments are vectors along the last axis; any axes before it are a batch.
    """

    # The parameters that must be given for the family to be exponential.
    must_be_fixed: ClassVar[tuple[str, ...]] = ()

    def statistic(self, data: Any) -> Floats:
        """The sufficient statistic T(x) of each row.

        Parameters
        ----------
        data : array or frame
            The rows.

        Returns
        -------
        array
            With T along a new last axis. It is NaN where x is missing or outside the support.

        Examples
        --------
        >>> ef.Normal().statistic([2, 3])
        array([[2., 4.],
               [3., 9.]])
        """
        rows = self._lined_up(data)
        n_rows = prod(rows.shape[: len(rows.shape) - self.row_spec.ndim])
        self._require_room(n_rows, f"T of {n_rows} rows", "Take fewer rows at a time.")
        return self._on_rows(self.statistic_rows, rows)

    def log_base(self, data: Any) -> Floats:
        """The log of the base measure, log h(x), of each row.

        Parameters
        ----------
        data : array or frame
            The rows.

        Returns
        -------
        array
            It is -inf outside the support.

        Examples
        --------
        >>> ef.Poisson().log_base([3, -1]).round(3)
        array([-1.792,   -inf])
        """
        return self._on_rows(self.log_base_rows, data)

    @property
    def natural(self) -> Floats:
        """The natural parameters η. They are infinite on the boundary, as at a probability of 0.

        Examples
        --------
        >>> ef.Gamma(shape=3, scale=2).natural
        array([ 2. , -0.5])
        """
        return self._over_batch("natural", self._natural, 1)

    @property
    def moments(self) -> Floats:
        """The mean of the statistic, E T, which is the gradient of A.

        Examples
        --------
        >>> ef.Normal(mean=1, sd=2).moments
        array([1., 5.])
        """
        return self._over_batch("moments", self._moments, 1)

    @property
    def fisher(self) -> Floats:
        """The Fisher information about η in one row: Cov T, which is the Hessian of A.

        Examples
        --------
        >>> ef.Poisson(rate=3).fisher
        array([[3.]])
        """
        self.require_set("fisher")
        n_rows = prod(self.batch_shape) * (self.natural_size or 1)
        self._require_room(n_rows, "The Fisher information", "Use Fit.stderr.")
        return self._over_batch("fisher", self._fisher, 2)

    @property
    def entropy(self) -> Floats | float:
        """-E log p(x), in nats.

        Examples
        --------
        >>> ef.Exponential(scale=1).entropy
        1.0
        """
        return per_model(self._over_batch("entropy", self._entropy, 0))

    def kl(self, other: Self) -> Floats | float:
        """The Kullback-Leibler divergence E log(self / other), with E under this model.

        Parameters
        ----------
        other : Model
            Another member of the same family, with the same structure.

        Returns
        -------
        float or array
            In nats, for each member of a batch.

        Examples
        --------
        >>> ef.Normal(mean=0, sd=1).kl(ef.Normal(mean=2, sd=1))
        2.0
        """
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
            places = other.batch_groups.places_of(self.batch_groups, "The other model has")
            other = other.members_at(places)
        elif self.batch_shape:
            other = other.laid_along(self.batch_axes)
        with np.errstate(all="ignore"), self.blas_limit():
            divergence: Floats = np.maximum(self._kl(other), 0)
        return per_model(divergence)

    def in_domain(self, eta: Any) -> Bools | bool:
        """Whether A(η) is finite, so that some member of the family has these natural parameters.

        Parameters
        ----------
        eta : array
            Natural parameters, along the last axis.

        Returns
        -------
        bool or array of bool

        Examples
        --------
        >>> ef.Normal().in_domain([[0, -1], [0, 1]])
        array([ True, False])
        """
        eta = self._checked_vector(eta, "eta")
        with np.errstate(all="ignore"), self.blas_limit():
            inside: Bools = np.asarray(self.unchecked_in_domain(eta), bool)
        inside = inside & np.isfinite(eta).all(axis=-1)
        return inside if np.ndim(inside) else bool(inside)

    def log_partition(self, eta: Any = None) -> Floats | float:
        """The log of the normalising constant, A(η).

        Parameters
        ----------
        eta : array, optional
            Natural parameters, along the last axis. By default, the model's own.

        Returns
        -------
        float or array
            It is +inf outside the domain.

        Examples
        --------
        >>> ef.Poisson().log_partition([0])
        1.0
        """
        eta = self._checked_vector(self.natural if eta is None else eta, "eta")
        with np.errstate(all="ignore"), self.blas_limit():
            return per_model(self._extended_log_partition(eta))

    def from_natural(self, eta: Any) -> Self:
        """The model with these natural parameters, and the same structure.

        Parameters
        ----------
        eta : array
            Natural parameters, along the last axis. Any axes before it make a batch.

        Returns
        -------
        Model

        Examples
        --------
        >>> ef.Gamma().from_natural([2, -0.5])
        Gamma(shape=3.0, scale=2.0)
        """
        eta = self._checked_vector(eta, "eta")
        if not np.all(self.in_domain(eta)):
            raise ValueError(f"eta is outside the domain of {self.model_name}: {eta}")
        with np.errstate(all="ignore"), self.blas_limit():
            values = self.values_from_natural(eta)
            return self._with_valid_values(values, ValueError, f"eta = {eta}")

    def from_moments(self, mu: Any) -> Self:
        """The model with E T = mu, and the same structure.

        Parameters
        ----------
        mu : array
            The mean of the statistic, along the last axis. Any axes before it make a batch.

        Returns
        -------
        Model

        Raises
        ------
        NoMLEError
            If no member of the family has these moments.

        Examples
        --------
        >>> ef.Normal().from_moments([1, 5])
        Normal(mean=1.0, sd=2.0)
        """
        mu = self._checked_vector(mu, "mu")
        with np.errstate(all="ignore"), self.blas_limit():
            values = self.values_from_moments(mu)
            return self._with_valid_values(values, NoMLEError, f"the moments {mu}")

    # What a family defines. None of these checks its arguments. The public ones are those that a
    # model calls on its parts.

    @property
    def natural_size(self) -> int | None:
        """The length of η; None where the structure does not fix it yet."""
        return 1

    @abstractmethod
    def statistic_rows(self, data: Data) -> Floats:
        """`statistic` of rows that are in memory."""

    @abstractmethod
    def log_base_rows(self, data: Data) -> Floats:
        """`log_base` of rows that are in memory."""

    @abstractmethod
    def _natural(self) -> Floats: ...

    @abstractmethod
    def values_from_natural(self, eta: Floats) -> Values:
        """The parameters for an η in the domain."""

    def unchecked_in_domain(self, eta: Floats) -> Bools | np.bool_ | bool:
        """Whether η meets the family's constraints. It may be infinite."""
        return True

    @abstractmethod
    def unchecked_log_partition(self, eta: Floats) -> Floats:
        """A(η). Any value may be returned for an η outside the domain."""

    @abstractmethod
    def _moments(self) -> Floats: ...

    @abstractmethod
    def values_from_moments(self, mu: Floats) -> Values:
        """The parameters with E T = mu. One outside its domain says that there are none."""

    @abstractmethod
    def _fisher(self) -> Floats: ...

    @abstractmethod
    def _entropy(self) -> Floats | float: ...

    @abstractmethod
    def _kl(self, other: Self) -> Floats | float: ...

    # Derived

    def require_exponential(self) -> None:
        """Raise ValueError if the model, as it stands, is not an exponential family."""
        values = self.parameter_values()
        if missing := [name for name in self.must_be_fixed if values[name] is None]:
            raise ValueError(
                f"{self.model_name} is an exponential family only for a fixed {listed(missing)}: "
                f"give it one, as in {self.model_name}({missing[0]}=1)"
            )

    def _extended_log_partition(self, eta: Floats) -> Floats:
        """A(η) for any η."""
        value = np.where(self.unchecked_in_domain(eta), self.unchecked_log_partition(eta), np.inf)
        return np.where(np.isnan(eta).any(axis=-1), np.nan, value)

    def _on_rows(self, function: Callable[[Data], Floats], data: Any) -> Floats:
        self.require_exponential()
        rows = self._lined_up(data)
        if len(rows.shape) < self.row_spec.ndim:
            raise DataError(f"{self.model_name} needs rows that are vectors, not {data!r}")
        with np.errstate(all="ignore"), self.blas_limit():
            return function(self.row_spec.aligned(rows))[()]

    def _require_room(self, n_vectors: int, work: str, alternatives: str) -> None:
        self.require_exponential()
        require_memory(8 * n_vectors * (self.natural_size or 1), MAX_MEMORY, work, alternatives)

    def _over_batch(self, purpose: str, compute: Callable[[], Floats | float], ndim: int) -> Floats:
        """A quantity with `ndim` axes of its own, for every member of the batch."""
        self.require_set(purpose)
        with np.errstate(all="ignore"), self.blas_limit():
            value = np.asarray(compute(), dtype=np.float64)
        shape = self.batch_shape + value.shape[value.ndim - ndim :]
        return value if value.shape == shape else np.broadcast_to(value, shape)

    def _checked_vector(self, given: Any, name: str) -> Floats:
        """The user's η or moments, with the right length on the last axis."""
        self.require_exponential()
        values, size = as_data(given).floats(), self.natural_size
        # With one entry, a plain number or a batch of them needs no last axis.
        if values.ndim == 0 or (size == 1 and values.shape[-1] != 1):
            values = values[..., None]
        if size not in (None, values.shape[-1]):
            raise ValueError(
                f"{name} needs {size} entries on its last axis, but has shape {values.shape}"
            )
        return values

    def _with_valid_values(self, values: Values, error: type[ValueError], source: str) -> Self:
        """A copy with parameters worked out from `source`; an `error` if any is out of range."""
        for name, value in values.items():
            if not np.all(self.domains[name].contains(value)):
                raise error(f"No {self.model_name} has {source}: {name} would be {value}")
        model = self.with_values({name: np.array(value) for name, value in values.items()})
        return model if model.batch_shape == self.batch_shape else model.labelled_as(None, None)


class SimpleExponentialFamily(ExponentialFamily[S], Screened[S]):
    """An exponential family whose T and h are formulas of the rows that `screen` gives."""

    @abstractmethod
    def _statistic(self, x: Array) -> Floats:
        """T(x), along a new last axis. Any value may be returned for an x outside the support."""

    def _log_base(self, x: Array) -> Floats | float:
        """log h(x), likewise."""
        return 0.0

    def statistic_rows(self, data: Data) -> Floats:
        x, inside, _ = self.screen(data)
        return np.where(np.asarray(inside)[..., None], self._statistic(x), np.nan)

    def log_base_rows(self, data: Data) -> Floats:
        x, inside, missing = self.screen(data)
        return np.where(inside, self._log_base(x), np.where(missing, np.nan, -np.inf))
