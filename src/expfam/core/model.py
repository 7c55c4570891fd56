"""What every model is: parameters, a density of rows, a sampler, and a likelihood."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from math import prod
from typing import Any, Generic, Self

import numpy as np

from expfam._types import Array, Floats, Seed, Shape, TypeVar, Values
from expfam.core.draws import Sample, drawn
from expfam.core.parameters import Parameterised
from expfam.core.reading import READING_OPTIONS, Reader
from expfam.core.unknown_options import unknown_option
from expfam.data.alignment import Given, line_up, with_columns
from expfam.data.columns import Data
from expfam.data.limits import MAX_MEMORY, checked_count, require_memory
from expfam.data.pointwise import map_rows
from expfam.data.row_spec import RowSpec
from expfam.errors import DataError, WrongShape
from expfam.solvers.objective import Term
from expfam.summaries.base import Summary, Tallied

# What a fit keeps of the data. Each model has its own kind, which engines hand back unopened: so a
# bare `Model` is one with any kind.
S = TypeVar("S", bound=Tallied, default=Any)


class Model(Parameterised, ABC, Generic[S]):
    """The base of every distribution, regression, mixture and network.

    A model is an immutable value, and its parameters are its attributes. One that is given is held
    fixed; one that is left out is None, and `fit` estimates it. Parameters that are arrays make a
    batch of models. To define a family of your own, subclass `Family`.

    Examples
    --------
    >>> model = ef.Normal(sd=2)
    >>> isinstance(model, ef.Model), model.mean is None
    (True, True)
    >>> model.fit([1, 2, 6]).model
    Normal(mean=3.0, sd=2.0)
    """

    # Rows

    @property
    @abstractmethod
    def row_spec(self) -> RowSpec:
        """What one row of its data is."""

    def blas_limit(self) -> AbstractContextManager[None]:
        """The context for this model's linear algebra."""
        return self.row_spec.blas_limit()

    def state_sets(self) -> list[Sequence[Hashable]]:
        """The states of each of its columns of labels, where they are known."""
        return []

    def open_rows(self, data: Any, **options: Any) -> Reader:
        """The data, with `fit`'s options on how to read them, ready for any number of passes."""
        if not READING_OPTIONS.issuperset(options):
            raise unknown_option(self.model_name, options.keys() - READING_OPTIONS)
        try:
            return Reader(self.row_spec, data, **options)
        except WrongShape as error:
            raise DataError(f"{self.model_name} cannot take these data. {error}") from None

    def _lined_up(self, data: Any) -> Data:
        """Rows in memory, with their columns matched by any labels that they have."""
        spec = self.row_spec
        given = line_up(Given(data), spec.ndim, spec.wanted)
        return spec.read(with_columns(given, spec.wanted))

    def _evaluate(
        self,
        purpose: str,
        function: Callable[[Self, Data], Array],
        data: Any,
        by: Any = None,
        axis: Any = None,
        workers: int | None = None,
        ends: dict[str, Any] | None = None,
    ) -> Any:
        """function(model, rows) over the data, with each row meeting its own part of a batch."""
        self.require_set(purpose)
        if not self.failed_members().any():
            return map_rows(function, self, data, by, axis, workers, ends)

        def where_fitted(model: Self, rows: Data) -> Array:
            return np.where(model.failed_members(), np.nan, function(model, rows))

        return map_rows(where_fitted, self, data, by, axis, workers, ends)

    # The distribution

    def logpdf(
        self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None
    ) -> Any:
        """The log density, or log mass, of each row.

        Parameters
        ----------
        data : array, frame, scan, stream or Dask collection
            The rows. Array parameters broadcast against them.
        by, axis : optional
            As in `fit`: each row then meets its own group's parameters.
        workers : int, optional
            Threads; all the usable cores by default.

        Returns
        -------
        array
            It is -inf outside the support, and 0 where a row is missing.

        Examples
        --------
        >>> ef.Exponential(scale=1).logpdf([2, -1, np.nan])
        array([ -2., -inf,   0.])
        """
        return self._evaluate("logpdf", type(self).logpdf_rows, data, by, axis, workers)

    def sample(self, n: int, *, rng: Seed = None, workers: int | None = None) -> Any:
        """Draw independent rows.

        Parameters
        ----------
        n : int
            How many.
        rng : int or numpy.random.Generator, optional
            The seed.
        workers : int, optional
            Threads. The draws do not depend on it.

        Returns
        -------
        array
            Of shape (n, *batch, *row), or a dict of columns where they have names.

        Examples
        --------
        >>> ef.Poisson(rate=[1, 5]).sample(3, rng=0).shape
        (3, 2)
        """
        self.require_set("sample")
        n = checked_count(n)
        if self.failed_members().any():
            raise ValueError("Some groups have no fit. Sample one that has, by fit[key].model.")
        batch = self.batch_shape

        def draw(generator: np.random.Generator, count: int) -> Sample:
            return self.draw(generator, (count, *batch))

        with self.blas_limit():
            return drawn(draw, n, self.cells_per_draw, rng, workers)

    @property
    def cells_per_draw(self) -> int:
        """About how many numbers one draw holds; 0 if all must be drawn in one piece."""
        return prod(self.batch_shape) * (self.row_spec.width or 1)

    @abstractmethod
    def logpdf_rows(self, data: Data) -> Floats:
        """`logpdf` of rows that are in memory, and that broadcast against the batch."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: Shape) -> Sample:
        """Rows in this shape, which ends with that of the batch."""

    # The likelihood. `summary` is whatever the fit kept of the data.

    @abstractmethod
    def log_likelihood(self, summary: S) -> Floats:
        """The total for each group."""

    def as_sufficient(self) -> Model[S] | None:
        """This model, if one summary of the data gives its likelihood at all parameters."""
        return None

    def statistic_name(self) -> str:
        """Equal for two models exactly when they can use each other's statistics. It is saved."""
        return self.model_name

    def summarise_all(self, rows: Reader) -> S:
        """One pass, for a `log_likelihood` that is exact here, and has the right slope."""
        raise NotImplementedError

    def compiled_losses(self, summary: S) -> list[Term] | None:
        """The likelihood about this model in compiled form, which is quicker for the solvers."""
        return None

    def diverging_parameters(self, following: Self) -> list[str]:
        """The parameters that one more step of EM, after it has converged, shows to be infinite."""
        return []

    # The chart

    def step_unit(self, name: str) -> Floats | float:
        """How far a location moves for a step of 1 in its coordinates."""
        return 1.0

    def chart_basis(self, summary: S, free: tuple[str, ...]) -> Floats | None:
        """A basis for the coordinates, where only the data can say what a step of 1 should be."""
        return None

    def fills_chart(self) -> bool:
        """Whether every point of its chart is a member, as EM's acceleration needs."""
        return True

    # Uncertainty

    def estimate_covariance(self, summary: S, free: tuple[str, ...]) -> Floats | None:
        """That of every entry of the free parameters, for one group. None if there is none."""
        return None

    def estimate_covariances(self, summary: S, free: tuple[str, ...]) -> Floats | None:
        """The same for each group of a batch, with NaN where a group has none."""
        batch, size = np.shape(summary.n), sum(self.count_entries(free))
        if not batch:
            return self.estimate_covariance(summary, free)
        assert isinstance(summary, Summary)
        require_memory(8 * prod(batch) * size**2, MAX_MEMORY, "Standard errors", "Use fit[key].")
        whole = np.full((*batch, size, size), np.nan)
        for index in map(tuple, np.argwhere(~np.broadcast_to(self.failed_members(), batch))):
            cov = self.members_at(index).estimate_covariance(summary.take(*index), free)
            whole[index] = np.nan if cov is None else cov
        return whole

    def standard_errors(self, summary: S, free: tuple[str, ...]) -> Values:
        """Those of the free parameters that have them."""
        return self.errors_from(self.estimate_covariances(summary, free), free)

    def errors_from(self, cov: Floats | None, free: tuple[str, ...]) -> Values:
        """The standard errors by name, from the covariance of the free parameters' entries."""
        if cov is None:
            return {}
        values = self.parameter_values()
        errors = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
        pieces = np.split(errors, np.cumsum(self.count_entries(free))[:-1], axis=-1)
        return {
            name: piece.reshape(piece.shape[:-1] + self.parameter_shape(name, values[name]))
            for name, piece in zip(free, pieces, strict=True)
        }

    def estimate_dependence(self, summary: S, free: tuple[str, ...]) -> Floats | None:
        """The covariance up to the scale of each entry, or None where they are uncorrelated."""
        return self.estimate_covariances(summary, free)

    def as_users_give_it(self, name: str, value: Floats | None) -> object:
        """A parameter, or its errors, in the form that the constructor takes."""
        return value
