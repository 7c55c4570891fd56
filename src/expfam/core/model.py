"""What every model is: immutable named parameters, a density and a sampler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from expfam.core.domains import Domain
from expfam.core.draws import drawn
from expfam.data.alignment import Given, line_up, with_columns
from expfam.data.axes import Axes
from expfam.data.blas import blas_for
from expfam.data.columns import Data, FrameData, as_data
from expfam.data.data_arrays import parameters_by_name
from expfam.data.groups import Groups
from expfam.data.indexed import axis_labels, is_data_array, is_pandas
from expfam.data.labels import narrowed, object_array
from expfam.data.limits import MAX_MEMORY, checked_count, require_memory
from expfam.data.pointwise import map_rows

Values = dict[str, Any]


def frozen(value: Any) -> Any:
    """A float or a read-only array. NumPy's floats, unlike Python's, can divide by zero."""
    if isinstance(value, np.ndarray) and value.ndim:
        value = value.view()
        value.flags.writeable = False
        return value
    return None if value is None else np.float64(value)


def listed(names: Any) -> str:
    *others, last = map(str, names)
    return f"{', '.join(others)} and {last}" if others else last


class Model(ABC):
    """A parameter that is given is held fixed; one that is None is left to be estimated."""

    _domains: dict[str, Domain] = {}  # noqa: RUF012 (a composite has its own)
    _structure: ClassVar[tuple[str, ...]] = ()  # attributes that are never estimated
    _event_ndim: ClassVar[int] = 0  # axes of one row of data
    _reads_labels: ClassVar[bool] = False
    _cells: ClassVar[int] = 2**17  # values in a block; this many suit NumPy, which copies
    _reads_in_place: ClassVar[bool] = False  # whether its kernels take a block with no copy
    _edges: tuple[str, ...] = ()  # parameters that bound the support, and so have no gradient
    _in_sequences: ClassVar[bool] = False  # whether the order of its rows matters
    _leaps: Any = True  # whether every point of its chart is a member, as EM's acceleration needs
    _is_local: Any = False  # whether its statistics hold only at one value of the parameters
    _measure: Any = "density"  # likelihoods compare only under one measure

    _groups: Groups | None = None  # what the batch axis stands for, after a fit with by=
    _axes: Axes | None = None  # and its axes, after a fit with axis=
    _columns: tuple[Hashable, ...] | None = None  # the frame columns that a row is made of

    def __init_subclass__(cls) -> None:
        cls._domains = {
            name: value
            for base in reversed(cls.__mro__)
            for name, value in vars(base).items()
            if isinstance(value, Domain)
        }

    def __init__(self, **given: Any) -> None:
        state = self.__dict__
        state.update(given)
        any_set = False
        for name, domain in self._domains.items():
            if state[name] is not None:
                state[name], any_set = frozen(domain.checked(name, state[name])), True
        if any_set:
            if any(map(is_data_array, given.values())):
                self._take_dimensions(given)
            self._take_labels(given)
            self._check_together()

    def _take_dimensions(self, given: Values) -> None:
        """Parameters that are DataArrays broadcast by name."""
        event_ndims = {name: domain.ndim for name, domain in self._domains.items()}
        arrays, axes = parameters_by_name(given, event_ndims)
        for name, array in arrays.items():
            vars(self)[name] = frozen(self._domains[name].checked(name, array))
        vars(self)["_axes"] = axes

    def _take_labels(self, given: Values) -> None:
        """A parameter's labels name the columns of a row, and the groups of a batch."""
        found: dict[bool, tuple[Hashable, ...]] = {}
        indexes = []
        for name, domain in self._domains.items():
            if is_pandas(given[name]) and given[name].ndim == domain.ndim + 1:
                indexes.append(given[name].index)
            # A DataArray's other axes have been matched by name.
            n_axes = None if is_pandas(given[name]) else domain.ndim
            for from_end, labels in enumerate(axis_labels(given[name])[::-1][:n_axes]):
                if labels and found.setdefault(from_end < domain.ndim, labels) != labels:
                    raise ValueError(f"The labels of {name} differ from others in value or order")
        if True in found and self._event_ndim:
            vars(self)["_columns"] = found[True]
        if not indexes or len(self._batch_shape) != 1:
            return
        index = indexes[0]
        if not all(index.equals(other) for other in indexes):
            raise ValueError("The labels of the parameters differ in value or order")
        if False not in found:
            # Rows that only count from 0 name no groups, but data may come in another order.
            vars(self)["_axes"] = Axes.of_labels(np.arange(len(index)))
        elif not index.is_unique:
            raise ValueError("A parameter's index names its groups, so it cannot repeat")
        else:
            levels = map(index.get_level_values, range(index.nlevels))
            keys = tuple(narrowed(object_array(level.tolist())) for level in levels)
            vars(self)["_groups"] = Groups(keys, tuple(index.names))

    def _check_together(self) -> None:
        """Raise ValueError if parameters that are each in range do not go together."""
        try:
            _ = self._batch_shape
        except ValueError:
            shapes = {name: np.shape(v) for name, v in self._values().items() if v is not None}
            raise ValueError(f"The parameters' shapes do not broadcast: {shapes}") from None

    # Parameters

    def _values(self) -> Values:
        state = self.__dict__
        return {name: state[name] for name in self._domains}

    def _free(self) -> tuple[str, ...]:
        return tuple([name for name, value in self._values().items() if value is None])

    def _replace(self, **state: Any) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, **state)
        return copy

    def _with(self, values: Mapping[str, Any]) -> Self:
        """A copy with these parameters, unchecked."""
        return self._replace(**{name: frozen(value) for name, value in values.items()})

    def unset(self, *names: str) -> Self:
        """A copy with the named parameters, or all of them, free. The structure stays."""
        for name in names:
            if name not in self._domains:
                raise ValueError(
                    f"{type(self).__name__} has no parameter {name!r}, only {list(self._domains)}"
                )
        model = self._with(dict.fromkeys(names or self._domains))
        return model if model._batch_shape else model._labelled_as(None, None)

    def _require_set(self, purpose: str) -> None:
        if free := self._free():
            raise ValueError(
                f"{purpose} needs every parameter, but {type(self).__name__} has no value for "
                f"{listed(free)}. Give one, or use fit(data).model."
            )

    def _require_free(self) -> tuple[str, ...]:
        if not (free := self._free()):
            raise ValueError(
                f"{self!r} has nothing left to estimate. Free its parameters with unset(), "
                "and pass the model as start= to begin from its values."
            )
        return free

    def _event_shape(self, name: str, value: Any) -> tuple[int, ...]:
        return np.shape(value)[np.ndim(value) - self._domains[name].ndim :]

    def _entry_labels(self, name: str, value: Any) -> list[str]:
        """A label for each number in one value of a parameter."""
        axes = self._axis_labels(name)
        return [
            f"{name}[{', '.join(str(axes[i] if axes else i) for i in index)}]" if index else name
            for index in np.ndindex(self._event_shape(name, value))
        ]

    def _axis_labels(self, name: str) -> tuple[Hashable, ...] | None:
        return self._columns

    def _presented(self, name: str, value: Any) -> Any:
        """A parameter, or its errors, in the form that users give it."""
        return value

    def _unit(self, name: str) -> Any:
        """How far a location moves for a step of 1 in its coordinates."""
        return 1.0

    def _whitener(self, summary: Any, free: tuple[str, ...]) -> np.ndarray | None:
        """A basis for the coordinates, where only the data can say what a step of 1 should be."""
        return None

    def _blas(self) -> AbstractContextManager[None]:
        """The context for this model's linear algebra."""
        return blas_for(getattr(self, "_width", None))

    # Batches

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        shapes = [
            value.shape[: value.ndim - self._domains[name].ndim]
            for name, value in self._values().items()
            if isinstance(value, np.ndarray)
        ]
        return np.broadcast_shapes(*shapes) if shapes else ()

    def _broadcast(self, batch: tuple[int, ...], change: Callable[[Any], Any] = np.asarray) -> Self:
        """A copy whose parameters are spread over the batch, and then changed alike."""
        return self._with({
            name: change(np.broadcast_to(value, batch + self._event_shape(name, value)))
            for name, value in self._values().items()
            if value is not None
        })  # fmt: skip

    def _index(self, index: Any) -> Self:
        """The part of a batch that a NumPy index selects."""
        part = self._broadcast(self._batch_shape, lambda value: value[index])
        return (
            part if self._groups is None and self._axes is None else part._labelled_as(None, None)
        )

    def _labelled_as(self, groups: Groups | None, axes: Axes | None) -> Self:
        """A copy whose batch stands for these groups, or these axes."""
        return self._replace(_groups=groups, _axes=axes)

    @property
    def _batch_axes(self) -> Axes:
        if self._groups is not None:
            return Axes.of_labels(self._groups.labels)
        return self._axes or Axes.of_shape(self._batch_shape)

    def _laid_along(self, rows: Axes, places: tuple[int, ...] | None = None) -> Self:
        """The batch matched to the axes of some rows, or of another batch, by names and labels."""
        cells = self._batch_axes.cells_for(rows, places)
        return self._labelled_as(None, None) if cells is None else self._index(cells)

    def _unfitted(self) -> Any:
        """Which groups hold NaN, since their fit failed."""
        lost = np.False_
        for name, value in self._values().items():
            lost = lost | np.isnan(value).any(axis=tuple(range(-self._domains[name].ndim, 0)))
        return lost

    # Data

    def _read(self, data: Any) -> Data:
        return as_data(data, tuples_are_labels=self._reads_labels)

    @property
    def _wanted(self) -> Any:
        """The only columns that need to be read; None for all."""
        return self._columns

    def _states_in(self, name: Hashable, place: int) -> Sequence[Hashable] | None:
        """Those of a column: () if the data are to show them, and None if it holds no labels."""
        return (getattr(self, "states", None) or ()) if self._reads_labels else None

    def _aligned(self, data: Data) -> Data:
        """A frame's columns, matched by name where the model knows them."""
        if not isinstance(data, FrameData):
            return data
        if self._columns is not None:
            return data.select(self._columns)
        return data.column(0) if self._event_ndim == 0 and data.shape[1] == 1 else data

    def _lined_up(self, data: Any) -> Data:
        """Rows in memory, with their columns matched by any labels that they have."""
        given = line_up(Given(data), self._event_ndim, self._wanted)
        return self._read(with_columns(given, self._wanted))

    def _as_batch_of_rows(self, data: Data) -> Data:
        """The data to fit, where a model can take one row alone."""
        return data

    def _evaluate(
        self, purpose: str, function: Callable[[Any, Data], Any], data: Any, by: Any = None,
        axis: Any = None, workers: int | None = None,
    ) -> Any:  # fmt: skip
        """function(model, rows) over the data, with each row meeting its own part of a batch."""
        self._require_set(purpose)
        if not np.any(self._unfitted()):
            return map_rows(function, self, data, by, axis, workers)

        def where_fitted(model: Model, rows: Data) -> Any:
            return np.where(model._unfitted(), np.nan, function(model, rows))

        return map_rows(where_fitted, self, data, by, axis, workers)

    def logpdf(
        self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None
    ) -> Any:
        """The log density, or log mass, of each row: -inf outside the support, 0 where missing.

        Array parameters broadcast against the rows, or follow `by` or `axis` as in `fit`.
        """
        return self._evaluate("logpdf", type(self)._logpdf_rows, data, by, axis, workers)

    def sample(self, n: int, *, rng: Any = None, workers: int | None = None) -> Any:
        """`n` independent rows, of shape (n, *batch, *row)."""
        self._require_set("sample")
        n = checked_count(n)
        if np.any(self._unfitted()):
            raise ValueError("Some groups have no fit. Sample one that has, by fit[key].model.")
        batch = self._batch_shape
        with self._blas():
            return drawn(
                lambda g, m: self._sample(g, (m, *batch)), n, self._row_cells, rng, workers
            )

    @property
    def _row_cells(self) -> int:
        """About how many numbers one draw holds."""
        return prod(self._batch_shape) * (getattr(self, "_width", None) or 1)

    @abstractmethod
    def _logpdf_rows(self, data: Data) -> Any: ...

    @abstractmethod
    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any: ...

    # What a Fit asks of its model. `summary` is whatever the fit kept of the data.

    @abstractmethod
    def _loglik(self, summary: Any) -> Any: ...

    def _summary_at(self, reader: Any) -> Any:
        """One pass, for a `_loglik` that is exact at this model and has the right slope there."""
        raise NotImplementedError

    def _runaways(self, following: Any) -> list[str]:
        """The parameters that one more step of EM, after it has converged, shows to be infinite."""
        return []

    def _covariance(self, summary: Any, free: tuple[str, ...]) -> Any:
        """That of every entry of the free parameters, for one group. None if there is none."""
        return None

    def _covariances(self, summary: Any, free: tuple[str, ...]) -> Any:
        batch, size = np.shape(summary.n), sum(self._count_entries(free))
        if not batch:
            return self._covariance(summary, free)
        require_memory(8 * prod(batch) * size**2, MAX_MEMORY, "Standard errors", "Use fit[key].")
        whole = np.full((*batch, size, size), np.nan)
        for index in map(tuple, np.argwhere(~np.broadcast_to(self._unfitted(), batch))):
            cov = self._index(index)._covariance(summary.take(*index), free)
            whole[index] = np.nan if cov is None else cov
        return whole

    def _stderr(self, summary: Any, free: tuple[str, ...]) -> Values:
        """The standard errors of those free parameters that have them."""
        cov, values = self._covariances(summary, free), self._values()
        if cov is None:
            return {}
        errors = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
        pieces = np.split(errors, np.cumsum(self._count_entries(free))[:-1], axis=-1)
        return {
            name: piece.reshape(piece.shape[:-1] + self._event_shape(name, values[name]))
            for name, piece in zip(free, pieces, strict=True)
        }

    def _dependence(self, summary: Any, free: tuple[str, ...]) -> Any:
        """The covariance of every entry of the free parameters, up to the scale of each entry.

        None where they are uncorrelated.
        """
        own = type(self)._covariance is not Model._covariance
        return self._covariances(summary, free) if own else None

    def _count_parameters(self, free: tuple[str, ...]) -> int:
        values = self._values()
        return sum(self._domains[n].dimension(self._event_shape(n, values[n])) for n in free)

    def _count_entries(self, names: tuple[str, ...]) -> list[int]:
        values = self._values()
        return [prod(self._event_shape(name, values[name])) for name in names]

    # A value object

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"Models are immutable. Make a new {type(self).__name__} instead.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __setstate__(self, state: Values) -> None:
        vars(self).update(
            {k: frozen(v) if isinstance(v, np.ndarray) else v for k, v in state.items()}
        )

    def _identity(self) -> tuple[Any, ...]:
        values = [
            value if value is None else (np.shape(value), (np.asarray(value) + 0.0).tobytes())
            for value in self._values().values()
        ]
        groups = self._groups and tuple(self._groups.index)
        return type(self), groups, *(getattr(self, name) for name in self._structure), *values

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in self._structure} | self._values()
        shown = (f"{name}={short(value)}" for name, value in given.items() if value is not None)
        return f"{type(self).__name__}({', '.join(shown)})"


def short(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= 20 else f"<array of shape {value.shape}>"
    if isinstance(value, tuple) and len(value) > 20:
        return f"({', '.join(map(repr, value[:5]))}, ... {len(value)} in all)"
    return repr(float(value) if isinstance(value, float) else value)
