"""What EM leaves behind: its last E-step, and the Fit that is made of that."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from functools import cached_property
from math import prod
from typing import Any, Generic, NamedTuple, Protocol, Self

import numpy as np

from expfam._types import Floats, TypeVar, Values
from expfam.core.chart import Chart
from expfam.core.model import Model
from expfam.core.reading import Reader
from expfam.core.rows import Rows
from expfam.core.surfaces import local_surface
from expfam.data.block import Block
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import RedundancyWarning, TooLargeError, warn
from expfam.fitting.kept_rows import KeptRows
from expfam.results.fit import Fit
from expfam.summaries.base import Tallied

# T is the statistics of an E-step. As in `core.model`, a bare class has any.
T = TypeVar("T", default=Any)
T_contra = TypeVar("T_contra", contravariant=True)

MOST_CELLS = 2**16  # of the rows that a fit keeps
MOST_ENTRIES = 600  # of its parameters
MOST_WORK = 2**30  # its rows times the square of those entries
NOT_IDENTIFIED = "The model is not identified"


class Latent(Protocol[T_contra]):
    """A model whose rows lack something, so that a pass gives only expected statistics."""

    def expected_log_likelihood(self, statistics: T_contra, /) -> Floats | float:
        """That of the complete data, which is what the M-step maximises."""


class Expected(Tallied, Generic[T]):
    """One E-step: the expected `statistics` and the log-likelihood, under the model `at`."""

    covariance: Floats | None = None  # of the estimates, once a pass has found it
    fault: str | None = None  # which row is impossible

    def __init__(self, at: Latent[T], statistics: T, tally: Floats, loglik: Floats | float) -> None:
        self.at, self.statistics, self.tally = at, statistics, tally
        self.loglik = float(loglik)
        self.objective = self.loglik  # an `Ascent` may add a penalty

    @cached_property
    def _own_level(self) -> Floats | float:
        return self.at.expected_log_likelihood(self.statistics)

    def loglik_near(self, model: Latent[T]) -> Floats:
        """Exact at the E-step's own model, with the right slope there, and too low elsewhere."""
        gain: Floats | float = 0.0
        if model is not self.at and model != self.at:
            gain = model.expected_log_likelihood(self.statistics) - self._own_level
        return np.asarray(self.loglik + gain)


class Uncertainty(NamedTuple):
    """What a pass over the rows shows of the estimates."""

    loglik: float
    covariance: Floats | None  # of the free parameters' entries
    notes: tuple[str, ...]  # on the errors that there are not


class Informative(ABC):
    """A model that can say how well rows determine its parameters."""

    @abstractmethod
    def why_unidentified(self, free: tuple[str, ...]) -> str | None:
        """The reason, if counting shows that no data could determine these parameters."""

    @abstractmethod
    def uncertainty(self, fit: Fit[Model], rows: Rows, if_cheap: bool) -> Uncertainty | None:
        """That of its fit, in one pass. None if it is to be cheap, and is not."""


class EMFit(Fit[Model]):
    """A fit by EM, whose standard errors need the rows again.

    A small one has `kept_rows` until anything asks for what they show, and never passes them on.
    """

    statistics: Expected
    kept_rows: Rows | None = None
    _notes: tuple[str, ...]
    _has_stderr: bool

    @property
    def notes(self) -> tuple[str, ...]:
        self._use_kept_rows()
        return self._notes

    @notes.setter
    def notes(self, notes: tuple[str, ...]) -> None:
        self._notes = notes

    @property
    def known_notes(self) -> tuple[str, ...]:
        return self._notes

    @property
    def has_stderr(self) -> bool:
        self._use_kept_rows()
        return self._has_stderr

    @has_stderr.setter
    def has_stderr(self, has_stderr: bool) -> None:
        self._has_stderr = has_stderr

    def __getstate__(self) -> dict[str, object]:
        self._use_kept_rows()
        return self.__dict__

    @property
    def can_have_stderr(self) -> bool:
        """False if it is known already that no pass over the rows could give errors."""
        is_unidentified = any(note.startswith(f"{NOT_IDENTIFIED}:") for note in self._notes)
        return not (is_unidentified or self.collapsed)

    def with_identification(self) -> Self:
        """This fit, with a note and a warning if counting shows its model to be unidentified."""
        model = self.model
        if isinstance(model, Informative) and (reason := model.why_unidentified(self.free)):
            self._notes += (note := f"{NOT_IDENTIFIED}: {reason}.",)
            warn(f"{note} Its estimates are one choice among many.", RedundancyWarning)
        return self

    def _standard_errors(self) -> Values:
        return self.model.errors_from(self.statistics.covariance, self.free)

    def _dependence(self) -> Floats | None:
        return self.statistics.covariance

    def _advice(self) -> tuple[str, ...]:
        if self.has_stderr or not (isinstance(self.model, Informative) and self.can_have_stderr):
            return ()
        return ("For standard errors, use fit.with_stderr(data).",)

    def _with_own_errors(self, data: Any, options: Mapping[str, Any]) -> Self:
        if not isinstance(self.model, Informative):
            found = self._by_differences(self.own_rows(data, options))
        elif not self.can_have_stderr:
            self.own_rows(data, options)
            return self
        else:
            in_one_pass = self._in_one_pass(self.opened_again(data, options), if_cheap=False)
            assert in_one_pass is not None
            self.require_same_rows(in_one_pass.loglik)
            found = in_one_pass
        twin = self.with_summary(copy(self.statistics))
        twin.take_in(found)
        return twin

    def take_in(self, found: Uncertainty) -> None:
        """Make these its errors. The summary changes in place, since `save` may hold it already."""
        self.statistics.covariance, self._has_stderr = found.covariance, True
        self._notes = tuple(dict.fromkeys(self._notes + found.notes))

    def _use_kept_rows(self) -> None:
        if (rows := self.kept_rows) is None:
            return
        with suppress(TooLargeError):  # for the fit's `max_memory`, which must not stop a print
            if found := self._in_one_pass(rows, if_cheap=True):
                self.take_in(found)
        self.kept_rows = None

    def _in_one_pass(self, rows: Rows, if_cheap: bool) -> Uncertainty | None:
        assert isinstance(self.model, Informative)
        with np.errstate(all="ignore"), self.blas_limit():
            return self.model.uncertainty(self, rows, if_cheap)

    def _by_differences(self, rows: Reader) -> Uncertainty:
        """For any model, at two passes for each parameter."""
        with np.errstate(all="ignore"), self.blas_limit():
            chart = Chart(self.model, self.free, self.statistics)
            work = f"The standard errors of {chart.size} parameters"
            require_memory(64 * chart.size**2, MAX_MEMORY, work, "")
            surface = local_surface(chart, lambda model: model.summarise_all(rows))
            information = surface.hessian(np.zeros(chart.size)) * self.statistics.n
            return Uncertainty(self.loglik, chart.covariance(information), ())


def keeping_rows(fit: EMFit, block: Block) -> EMFit:
    """The fit, with a copy of the block that has all its rows, if its errors would be cheap."""
    if prod(block.data.shape) > MOST_CELLS or len(fit.free) > MOST_ENTRIES:
        return fit
    entries = sum(np.size(value) for value in fit.model.parameter_values().values())
    if entries <= MOST_ENTRIES and block.n_rows * entries**2 <= MOST_WORK and fit.can_have_stderr:
        fit.kept_rows = KeptRows(block)
    return fit
