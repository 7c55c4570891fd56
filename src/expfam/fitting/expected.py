"""What EM leaves behind: its last E-step, and the Fit that is made of that."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self

import numpy as np

from expfam._types import Floats, Values
from expfam.core.chart import Chart
from expfam.core.model import Model
from expfam.core.rows import Rows
from expfam.core.surfaces import local_surface
from expfam.data.block import Block
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.fitting.kept_rows import KeptRows
from expfam.results.fit import Fit
from expfam.summaries.base import Tallied

# T is the statistics of an E-step. As in `core.model`, a bare class has any.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=Any)
else:
    from typing import TypeVar

    T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

MOST_CELLS = 2**16  # of the rows that a fit keeps
MOST_WORK = 2**28  # rows times the square of the parameters


class Latent(Protocol[T_contra]):
    """A model whose rows lack something, so that a pass gives only expected statistics."""

    def expected_log_likelihood(self, statistics: T_contra, /) -> Floats | float:
        """That of the complete data, which is what the M-step maximises."""


class Expected(Tallied, Generic[T]):
    """One E-step: the expected `statistics` and the log-likelihood, under the model `at`."""

    covariance: Floats | None = None  # of the estimates, once `with_stderr` has found it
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


class Informative(ABC):
    """A model that can say how well rows determine its parameters."""

    @abstractmethod
    def why_unidentified(self, free: tuple[str, ...]) -> str | None:
        """The reason, if counting shows that no data could determine these parameters."""


class EMFit(Fit[Model]):
    """A fit by EM, whose standard errors need the data again."""

    statistics: Expected
    kept_rows: Rows | None = None

    def with_identification(self) -> Self:
        """This fit, which now has a note if counting shows that its model is not identified."""
        model = self.model
        if isinstance(model, Informative) and (reason := model.why_unidentified(self.free)):
            self.notes += (f"The model is not identified: {reason}.",)
        return self

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name != "kept_rows"}

    def _standard_errors(self) -> Values:
        return self.model.errors_from(self.statistics.covariance, self.free)

    def _dependence(self) -> Floats | None:
        return self.statistics.covariance

    def with_stderr(self, data: Any, **options: Any) -> Self:
        # The observed information takes two passes for each parameter.
        with np.errstate(all="ignore"), self.blas_limit():
            rows, expected = self.own_rows(data, options), self.statistics
            chart = Chart(self.model, self.free, expected)
            work = f"The standard errors of {chart.size} parameters"
            require_memory(64 * chart.size**2, MAX_MEMORY, work, "")
            surface = local_surface(chart, lambda model: model.summarise_all(rows))
            information = surface.hessian(np.zeros(chart.size))
            twin = Expected(expected.at, expected.statistics, expected.tally, expected.loglik)
            twin.covariance = chart.covariance(information * expected.n)
        return self.with_summary(twin)


def keeping_rows(fit: EMFit, block: Block) -> EMFit:
    """The fit, with a copy of the block that has all its rows, if its errors would be cheap."""
    few_cells = np.prod(block.data.shape) <= MOST_CELLS
    if few_cells and block.n_rows * fit.n_params**2 <= MOST_WORK:
        fit.kept_rows = KeptRows(block)
    return fit
