"""A family: a model that is fitted from sufficient statistics."""

from __future__ import annotations

from abc import abstractmethod
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from expfam.core.model import Model, Values, listed
from expfam.core.reading import Reader
from expfam.core.request import METHODS, Request
from expfam.core.stats import Fault, Layout, Part, Stats
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.labels import as_list
from expfam.data.limits import checked_limit
from expfam.data.threads import check_workers
from expfam.errors import DataError, IncompleteRows
from expfam.fitting.iterative import checked_start
from expfam.fitting.sufficient import fit_statistics
from expfam.results.fit import Fit
from expfam.solvers.base import Solver, checked_solver
from expfam.solvers.em import EM
from expfam.solvers.objective import Term
from expfam.summaries.base import Summary
from expfam.summaries.joint import Joint

COMPILED_CELLS = 2**20  # values in a block that kernels read


class Family(Model):
    """A subclass says how to summarise a block, and how to estimate from the summary."""

    _rule: Any  # the support, in words
    _takes_ddof: Any = False
    _has_own_moments: Any = False  # whether method="moments" differs from maximum likelihood
    _stacks: Any = True  # whether several members work well as one batch
    _expects: ClassVar[bool] = False  # whether `_expect` depends on the parameters
    _no_mle: ClassVar[str] = "the data lie on the edge of what the family can describe"

    def stats(
        self,
        data: Any,
        *,
        sample_weight: Any = None,
        by: Any = None,
        axis: int | tuple[int, ...] | None = None,
        method: str = "mle",
        workers: int | None = None,
        progress: bool | None = None,
        max_memory: float | None = None,
    ) -> Stats:
        """The sufficient statistics, which add with + and which `fit` takes in place of data."""
        if self._is_local:
            raise ValueError(f"{self!r} has no sufficient statistics: fit it to the data")
        reader = Reader(self, data, sample_weight, by, axis, workers, progress, max_memory)
        return self._gather(reader, self._needs_spread(method))

    def _needs_spread(self, method: str) -> bool:
        if method not in METHODS:
            raise ValueError(f"method must be one of {METHODS}, not {method!r}")
        return method == "moments" and bool(self._has_own_moments)

    def _gather(self, reader: Reader, with_spread: bool = False) -> Stats:
        is_vector = self._event_ndim and reader.head is not None
        layout = Layout(
            self._statistic_name(),
            self._checked_width(reader.head) if is_vector else None,
            reader.names if is_vector else None,
            reader.shape,
            reader.keyed,
            with_spread,
            reader.max_memory,
            reader.axes,
        )

        def summarise(block: Block) -> Part:
            summary = self._summarise(block)
            if with_spread:
                summary = Joint([summary, self._summarise_spread(block)])
            fault = self._first_fault(block) if np.count_nonzero(summary.tally[2]) else None
            return Part(summary, block.groups, fault)

        part = reader.reduce(summarise)
        if part and part.fault and part.groups is None:
            error = IncompleteRows if part.fault.incomplete else DataError
            raise error(part.fault.describe(int(part.summary.n_bad[0])))
        return Stats(layout, part and part.sorted())

    def fit(
        self,
        data: Any,
        *,
        sample_weight: Any = None,
        by: Any = None,
        axis: int | tuple[int, ...] | None = None,
        method: str = "mle",
        ddof: float = 0,
        solver: Solver | EM | None = None,
        start: Model | None = None,
        rng: Any = None,
        workers: int | None = None,
        progress: bool | None = None,
        max_memory: float | None = None,
    ) -> Fit:
        """Estimate the parameters that were left out, from data or from `stats(data)`.

        sample_weight: the frequency of each row.
        by, axis: fit each group of rows, or each slice along these axes, on its own.
        method: "mle", or "moments" to match the mean and variance.
        ddof: for the Normal families, divide the sums of squares by n - ddof.
        solver, start: an iterative solver in place of the family's own, and where it begins.
        rng: not used, since a family's fit is not random.
        workers: threads; all the usable cores by default. The result does not depend on it.
        progress: show a bar; by default only for a slow fit on a terminal.
        max_memory: bytes that the statistics may take; 4 GiB by default.
        """
        free = self._require_free()
        if not (
            isinstance(ddof, int | Real) and (ddof == 0 or (self._takes_ddof and 0 < ddof < np.inf))
        ):
            raise ValueError("ddof must be at least 0, and applies only to the Normal families")
        request = Request(free, method, ddof, workers)
        if start is not None:
            request.start = checked_start(self, start)
        if solver is not None:
            if method != "mle" or ddof:
                raise ValueError("A solver maximises the likelihood, so takes no ddof or method")
            request.solver = (
                solver if self._expects and isinstance(solver, EM) else checked_solver(solver)
            )
        return self._fit(
            data, request, sample_weight=sample_weight, by=by, axis=axis, workers=workers,
            progress=progress, max_memory=max_memory,
        )  # fmt: skip

    def _fit(self, data: Any, request: Request, **options: Any) -> Fit:
        stats = self._statistics(data, method=request.method if request.free else "mle", **options)
        return fit_statistics(self, stats, request)

    def _fit_rows(self, reader: Any, request: Request) -> Fit:
        return fit_statistics(self, self._gather(reader), request)

    def _scored(self, data: Any, **options: Any) -> Fit:
        """This model as it is, with its likelihood."""
        return self._fit(data, Request((), "fixed"), **options)

    def _statistics(self, data: Any, **options: Any) -> Stats:
        if not isinstance(data, Stats):
            return self.stats(data, **options)
        if given := [
            name for name in ("sample_weight", "by", "axis") if options.get(name) is not None
        ]:
            raise ValueError(f"Pass {listed(given)} to stats(): statistics already include them")
        layout = data._layout
        check_workers(options.get("workers"))
        checked_limit(options.get("max_memory"))
        if layout.family != self._statistic_name():
            raise DataError(
                f"These are statistics of {layout.family}, not of {self._statistic_name()}"
            )
        if self._needs_spread(options.get("method", "mle")) and not layout.with_spread:
            raise DataError(
                'The method of moments needs the variance: use stats(data, method="moments")'
            )
        if layout.width is not None and self._width not in (None, layout.width):
            raise DataError(f"These statistics have {layout.width} columns, not {self._width}")
        if layout.columns and self._columns and layout.columns != self._columns:
            raise DataError(
                f"These statistics have the columns {layout.columns}, not {self._columns}"
            )
        return data

    @property
    def mean(self) -> Any:
        """E x."""
        self._require_set("mean")
        with np.errstate(all="ignore"):
            return self._per_model(self._mean())

    @property
    def var(self) -> Any:
        """The variance; for a vector family, that of each entry."""
        self._require_set("var")
        with np.errstate(all="ignore"):
            return self._per_model(self._var())

    @staticmethod
    def _per_model(value: Any) -> Any:
        return value if value is None or np.ndim(value) else float(value)

    # What a family defines

    @abstractmethod
    def _summarise(self, block: Block) -> Summary: ...

    def _screen(self, data: Data) -> tuple[Any, Any, Any]:
        """The rows as the formulas take them, which are in the support, and which are missing."""
        raise NotImplementedError

    @abstractmethod
    def _estimate(self, summary: Any, request: Request) -> Values:
        """The free parameters. A value outside its domain says that there is no maximum."""

    @abstractmethod
    def _mean_logpdf(self, summary: Any) -> Any: ...

    def _unit_stderr(self, summary: Any, free: tuple[str, ...]) -> Values | None:
        """The standard errors for one row, where they are simpler than `_covariance`."""
        return None

    def _mean(self) -> Any:
        return self.mean  # a family with no parameter of that name overrides this

    @abstractmethod
    def _var(self) -> Any: ...

    # What a family may define

    @property
    def _width(self) -> int | None:
        """The columns in a row, where the parameters or the structure fix them."""
        return None

    def _statistic_name(self) -> str:
        """Equal for two models exactly when they can use each other's statistics."""
        return type(self).__name__

    def _adopt(self, summary: Any) -> tuple[Self, Any]:
        """The model with the structure that the data reveal, and the summary in its terms."""
        return self, summary

    def _contradiction(self, summary: Any) -> tuple[Any, str] | None:
        """Where the statistics lie outside a support that the fixed parameters set, and how."""
        return None

    def _summarise_spread(self, block: Block) -> Summary:
        """The mean and standard deviation, for `_match_moments`."""
        raise NotImplementedError

    def _match_moments(self, summary: Any, spread: Any, request: Request) -> Values:
        raise NotImplementedError

    def _losses(self, summary: Any) -> list[Term] | None:
        """The compiled form of the likelihood about this model, for the iterative solvers."""
        return None

    def _lacks_structure(self) -> bool:
        """Whether `_adopt` needs to see all the data."""
        return False

    def _expect(self, block: Block) -> Summary:
        """The statistics inside EM, which may fill gaps from the present parameters."""
        return self._summarise(block)

    def _as_gaussians(self, diagonal: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """For a batch of Gaussians, what the fused E-step takes: means, whiteners and log peaks."""
        return None

    def _from_gaussian_sums(self, tally: Any, centre: Any, offset: Any, spread: Any) -> Summary:
        """And the statistics from what it gives: `spread` is the covariance, or its diagonal."""
        raise NotImplementedError

    def _lacks_data(self, summary: Any) -> Any:
        return summary.n == 0

    def _why_no_mle(self, summary: Any, request: Request) -> str:
        return self._no_mle

    # Derived

    def _checked_width(self, data: Data) -> int:
        width = data.shape[-1]
        if width == 0 or self._width not in (None, width):
            raise DataError(
                f"{type(self).__name__} needs {self._width or 'one or more'} columns, "
                f"but the data have {width}"
            )
        return width

    def _first_fault(self, block: Block) -> Fault | None:
        """The first row of the block that is outside the support."""
        with np.errstate(all="ignore"):
            _, inside, missing = self._screen(block.data)
        bad = block.counted(~(inside | missing))
        if not bad.any():
            return None
        row = int(bad.argmax())
        value = block.data.box((slice(row, row + 1),))
        rule = f"{type(self).__name__} needs {self._rule}"
        if self._reads_labels:
            return Fault(block.position(row), as_list(value.labels().labels)[0], rule)
        return Fault(block.position(row), value.floats()[0].tolist(), rule)

    def _summary_at(self, reader: Reader) -> Any:
        part = self._gather(reader)._part
        if part is None:
            raise DataError("There are no rows")
        return self._adopt(part.summary.take(0))[1]

    def _loglik(self, summary: Any) -> Any:
        return summary.n * self._mean_logpdf(summary)

    def _stderr(self, summary: Any, free: tuple[str, ...]) -> Values:
        errors, root = self._unit_stderr(summary, free), np.sqrt(summary.n)
        if errors is None:
            return super()._stderr(summary, free)
        return {
            name: error / np.reshape(root, np.shape(root) + (1,) * self._domains[name].ndim)
            for name, error in errors.items()
            if name in free
        }
