"""The result of a fit. It keeps statistics, never the data, and works out figures on demand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy import special

from expfam._types import Values
from expfam.core.domains import correlation_of
from expfam.core.model import Model
from expfam.core.options import History
from expfam.core.parameters import frozen
from expfam.core.stats import whole_if_possible
from expfam.data.blas import blas_for
from expfam.data.labels import plain
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import DataError
from expfam.results import profiles, report

FAILURES = ("no_mle", "bad_data", "no_data")


class Fit:
    """`model` has every parameter set. `method` and `n_iter` say how, and `notes` are remarks.

    `collapsed` is whether the likelihood rests on a floor, and so cannot be compared.
    In a batch each figure is an array over the groups, with NaN where a group has none.
    """

    collapsed = False
    __iter__ = None  # indexing picks a group, and must not make a Fit look like a sequence

    def __init__(
        self,
        model: Any,
        summary: Any,
        free: tuple[str, ...],
        method: str,
        n_iter: Any,
        status: Any = None,
        *,
        has_stderr: bool = True,
        is_maximum: bool = True,
        history: History | None = None,
        notes: tuple[str, ...] = (),
        n_params: int | None = None,
        collapsed: bool = False,
    ) -> None:
        self.model = model
        self.method = method
        self.n_iter = n_iter
        self.collapsed = collapsed
        self.notes, self._n_params = notes, n_params
        self.statistics, self.free, self._outcome = summary, free, status
        self.has_stderr, self.is_maximum, self._history = has_stderr, is_maximum, history

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.statistics.n)

    def blas_limit(self) -> AbstractContextManager[None]:
        """The context for work on the information matrix."""
        return blas_for(self.n_params)

    @property
    def params(self) -> Values:
        """Every parameter by name, the fixed ones too."""
        return self._presented(self.flat_params)

    @property
    def flat_params(self) -> Values:
        return {name: _plain(value) for name, value in self.model.parameter_values().items()}

    def _presented(self, values: Values) -> Values:
        return {name: self._as_given(name, value) for name, value in values.items()}

    def _as_given(self, name: str, value: Any) -> Any:
        """A parameter, or its errors, as users give it and with the data's coordinates."""
        model = self.model
        if model.declared_axes is None:
            return model.as_users_give_it(name, value)
        return model.declared_axes.labelled(value, model.parameter_labels(name))

    def _over_batch(self, figure: Any) -> Any:
        axes = self.model.declared_axes
        return figure if axes is None else axes.labelled(figure)

    @property
    def groups(self) -> np.ndarray | None:
        """The sorted keys of a fit with `by=`."""
        return None if self.model.batch_groups is None else self.model.batch_groups.labels

    @property
    def n(self) -> Any:
        """The total weight of the rows that were used."""
        return self._over_batch(whole_if_possible(self.statistics.n))

    @property
    def n_missing(self) -> Any:
        """The count of missing entries."""
        return self._over_batch(whole_if_possible(self.statistics.n_missing.astype(np.int64)))

    @property
    def n_params(self) -> int:
        """How many free numbers were estimated, for each group."""
        counted = self._n_params
        return int(self.model.count_parameters(self.free) if counted is None else counted)

    @cached_property
    def at_limit(self) -> Values:
        """For each free parameter, which of its entries are at a limit."""
        model: Model = self.model
        values = model.parameter_values()
        return {
            name: np.asarray(model.domains[name].on_boundary(values[name])) for name in self.free
        }

    @cached_property
    def status(self) -> Any:
        """One of "converged", "boundary", "max_iter", "diverged", "stalled" and FAILURES."""
        status = np.array("converged" if self._outcome is None else self._outcome, "U9")
        for entries in self.at_limit.values():
            at_limit = entries.reshape(*self.batch_shape, -1).any(axis=-1)
            status[at_limit & (status == "converged")] = "boundary"
        return self._over_batch(frozen(status)) if self.batch_shape else str(status)

    @cached_property
    def failed(self) -> Any:
        return np.isin(self._outcome, FAILURES) if self._outcome is not None else np.False_

    @cached_property
    def loglik(self) -> Any:
        """The total log-likelihood, with the base measure."""
        with np.errstate(all="ignore"), self.model.blas_limit():
            total = self.model.log_likelihood(self.statistics)
        if total is None:
            return None
        return self._over_batch(_plain(np.where(self.failed, np.nan, total)))

    @property
    def aic(self) -> Any:
        """2 n_params - 2 loglik."""
        return None if self.loglik is None else 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> Any:
        """n_params log n - 2 loglik."""
        if self.loglik is None:
            return None
        with np.errstate(all="ignore"):
            bic = self.n_params * np.log(self.statistics.n) - 2 * np.asarray(self.loglik)
        return self._over_batch(_plain(bic))

    @cached_property
    def trace(self) -> np.ndarray | None:
        """The log-likelihood at the start and after each iteration. None for a batch."""
        with np.errstate(all="ignore"), self.model.blas_limit():
            return frozen(self._history.trace()) if self._history else None

    @cached_property
    def path(self) -> Values | None:
        """The free parameters by name, at the same moments as `trace`."""
        with np.errstate(all="ignore"), self.model.blas_limit():
            path = self._history.path() if self._history else None
        return path and {name: frozen(values) for name, values in path.items()}

    @cached_property
    def flat_stderr(self) -> Values:
        """The standard errors that exist, with NaN for any entry that has none."""
        if not self.has_stderr:
            return {}
        with np.errstate(all="ignore"), self.blas_limit():
            found = self.model.standard_errors(self.statistics, self.free)
        errors = {}
        for name in (name for name in self.free if name in found):
            at_limit = self.at_limit[name]
            failed = np.reshape(
                self.failed, self.batch_shape + (1,) * (at_limit.ndim - len(self.batch_shape))
            )
            error = np.where(at_limit | failed | ~np.isfinite(found[name]), np.nan, found[name])
            if self.batch_shape or not np.isnan(error).all():
                errors[name] = _plain(error)
        return errors

    @property
    def stderr(self) -> Values:
        """Standard errors by name: None for a parameter that is fixed or has none."""
        return self._presented({name: self.flat_stderr.get(name) for name in self.model.domains})

    def with_stderr(self, data: Any, **options: Any) -> Fit:
        """This fit with the standard errors that need another pass over its data and weights."""
        return self

    def _with_summary(self, summary: Any) -> Fit:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), statistics=summary, has_stderr=True)
        for name in ("flat_stderr", "cov"):
            vars(twin).pop(name, None)
        return twin

    @property
    def cov_labels(self) -> list[str]:
        """What each row and column of `cov` stands for."""
        values = self.model.parameter_values()
        return [
            label
            for name in self.flat_stderr
            for label in self.model.entry_labels(name, values[name])
        ]

    @cached_property
    def cov(self) -> np.ndarray | None:
        """The covariance of the entries of those parameters that have standard errors."""
        if not self.flat_stderr:
            return None
        sizes = self.model.count_entries(self.free)
        require_memory(
            8 * prod(self.batch_shape) * sum(sizes) ** 2,
            MAX_MEMORY,
            f"The covariance of {sum(sizes)} parameters",
            "Use stderr, or the cov of one group.",
        )
        errors = np.concatenate(
            [np.reshape(e, (*self.batch_shape, -1)) for e in self.flat_stderr.values()], -1
        )
        kept = np.flatnonzero(np.repeat([name in self.flat_stderr for name in self.free], sizes))
        with np.errstate(all="ignore"), self.blas_limit():
            dependence = self.model.estimate_dependence(self.statistics, self.free)
            correlation = np.eye(len(kept))
            if dependence is not None:
                correlation = correlation_of(dependence[..., kept[:, None], kept])
            return frozen(errors[..., :, None] * correlation * errors[..., None, :])

    def confint(self, level: float = 0.95) -> dict[str, tuple[Any, Any] | None]:
        """(low, high) by name: Wald intervals, on a scale that keeps them inside the range."""
        return {
            name: ends and tuple(self._as_given(name, end) for end in ends)
            for name, ends in self.flat_intervals(level).items()
        }

    def flat_intervals(self, level: float) -> dict[str, tuple[Any, Any] | None]:
        _check_level(level)
        width, values = -special.ndtri((1 - level) / 2), self.model.parameter_values()
        intervals: dict[str, tuple[Any, Any] | None] = dict.fromkeys(values)
        with np.errstate(all="ignore"):
            for name, error in self.flat_stderr.items():
                low, high = self.model.domains[name].interval(values[name], width * error)
                intervals[name] = _plain(low), _plain(high)
        return intervals

    def profile_confint(
        self, *names: str, level: float = 0.95, data: Any = None, **options: Any
    ) -> dict[str, tuple[Any, Any]]:
        """(low, high) of the named parameters, or all the free ones, from the profile likelihood.

        A model without sufficient statistics needs the `data` again, with `fit`'s options.
        """
        _check_level(level)
        profiles.require_single(self, "profile_confint")
        profiles.require_maximum(self, "profile_confint")
        with self.blas_limit():
            summarise = self._reading(data, options) if profiles.is_local(self) else None
            return profiles.profile_intervals(self, level, names, summarise)

    def _reading(self, data: Any, options: Values) -> Callable[[Any], Any]:
        """A pass over the fit's own data, at any model."""
        if data is None:
            raise ValueError(f"{self.model.model_name} needs the data again: pass data=")
        reader = self.model.open_rows(data, **options)
        with np.errstate(all="ignore"):
            loglik = self.model.log_likelihood(self.model.summarise_all(reader))
        if not np.isclose(loglik, self.loglik, rtol=1e-7, atol=1e-7 * self.n):
            raise DataError(
                "These are not the data that were fitted: pass the same weights and lengths too"
            )
        return lambda model: model.summarise_all(reader)

    def loglik_grid(self, **axes: Any) -> np.ndarray:
        """The log-likelihood over the values of one or two parameters, with an axis for each.

        The others stay at their estimates. It is -inf outside a parameter's range.
        """
        with self.model.blas_limit():
            return profiles.loglik_grid(self, axes)

    def __getitem__(self, key: Any) -> Fit:
        """One group's fit: by its key after `by=`, and by its index after `axis=`.

        A cell of a DataArray is also picked by a dict of its labels, as in `fit[{"lat": 10}]`.
        """
        if not self.batch_shape:
            raise TypeError(
                "Only a fit with by= or axis= has groups. Parameters are in fit.params."
            )
        groups = self.model.batch_groups
        if isinstance(key, dict):
            key = self.model.batch_axes.cell_of(key)
        elif groups is not None:
            key = tuple(map(plain, key)) if isinstance(key, tuple) else plain(key)
            if key not in groups.index:
                raise KeyError(f"There is no group {key!r}")
            key = groups.index[key]
        key = (
            np.arange(prod(self.batch_shape)).reshape(self.batch_shape)[key]
            if groups is None
            else key
        )
        index = np.unravel_index(key, self.batch_shape)
        n_iter = self.n_iter[index]
        return Fit(
            self.model.members_at(index), self.statistics.take(*index), self.free, self.method,
            n_iter if np.ndim(n_iter) else int(n_iter), self._outcome[index],
            has_stderr=self.has_stderr, is_maximum=self.is_maximum, notes=self.notes,
        )  # fmt: skip

    def summary(self, level: float = 0.95) -> str:
        """The fit as a readable table."""
        return str(report.summary(self, level))

    def to_frame(self, backend: str | None = None) -> Any:
        """One row for each group. `backend` is "pandas", "polars" or "pyarrow"."""
        return report.to_frame(self, backend)

    def plot(
        self, data: Any = None, kind: str | Sequence[str] | None = None, *, ax: Any = None,
        **options: Any,
    ) -> Any:  # fmt: skip
        """Draw the fit with matplotlib, beside its data, and return the axes.

        kind: one or more of "density", "qq", "scatter", "predictions", "states", "couplings",
        "lattice", "marginals", "trace" and "contours". By default, what suits the model.
        ax: an Axes for each kind. The other options are sample_weight and lengths.
        """
        if isinstance(data, str):
            raise TypeError(f"The first argument is the data. Did you mean kind={data!r}?")
        from expfam.plot import draw

        return draw(self, data, kind, ax, options)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return report.summary(self, 0.95).html()


def _check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, not {level!r}")


def _plain(value: Any) -> Any:
    return float(value) if isinstance(value, float) or not np.ndim(value) else frozen(value)
