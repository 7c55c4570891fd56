"""What the families of independent rows share: `fit`, `stats`, and their moments."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from numbers import Real
from typing import Any, Never, TypeVar, cast

import numpy as np

from expfam._types import Array, Bools, Floats, Seed, Values
from expfam.core.model import Model, S
from expfam.core.options import Options
from expfam.core.protocols import M, Summarised
from expfam.core.reading import Reader
from expfam.core.rows import BlockRows, Rows
from expfam.core.stats import Fault, Stats
from expfam.core.unknown_options import unknown_option
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.labels import as_list
from expfam.errors import NotANumber
from expfam.fitting.estimable import Estimable
from expfam.fitting.iterative import checked_start
from expfam.fitting.partly_known import fit_partly_known
from expfam.fitting.sufficient import (
    checked_statistics,
    fit_statistics,
    gather,
    needs_spread,
    summary_of_all,
)
from expfam.results.figures import Figures
from expfam.results.fit import Fit
from expfam.results.resamples import Refittable
from expfam.solvers.base import Solver, checked_solver
from expfam.solvers.em import EM

T = TypeVar("T", bound=Floats | None)


def per_model(value: T) -> T | float:
    """A float for one model, and an array for a batch."""
    return value if value is None or np.ndim(value) else float(value)


class WithMoments(Model[S]):
    """A model whose rows have a mean and a variance.

    Like parameters, they are typed as arrays, though one model gives floats, and labels None.
    """

    @property
    def mean(self) -> Floats:
        """E x.

        Examples
        --------
        >>> ef.Gamma(shape=2, scale=3).mean
        6.0
        """
        self.require_set("mean")
        with np.errstate(all="ignore"):
            return cast(Floats, per_model(self._mean()))

    @property
    def var(self) -> Floats:
        """The variance; for a vector family, that of each entry.

        Examples
        --------
        >>> ef.Gamma(shape=2, scale=3).var
        18.0
        """
        self.require_set("var")
        with np.errstate(all="ignore"):
            return cast(Floats, per_model(self._var()))

    def _mean(self) -> Floats | None:
        """A family with no parameter called `mean` overrides this."""
        return self.parameter_values()["mean"]

    @abstractmethod
    def _var(self) -> Floats | None: ...


class BaseFamily(Summarised[M], Estimable[M], WithMoments[M], Refittable):
    """A model of independent rows with no hidden state. It can be a part of any composite."""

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
        """The sufficient statistics, which add with + and which `fit` takes in place of data.

        Parameters
        ----------
        data, sample_weight, by, axis, method, workers, progress, max_memory
            As in `fit`.

        Returns
        -------
        Stats

        Examples
        --------
        >>> family = ef.Poisson()
        >>> family.fit(family.stats([1, 2]) + family.stats([6])).model
        Poisson(rate=3.0)
        """
        self._require_sufficient()
        spec = self.row_spec
        rows = Reader(spec, data, sample_weight, by, axis, workers, progress, max_memory)
        return gather(self, rows, needs_spread(self, method))

    def fit(
        self,
        data: Any,
        *,
        sample_weight: Any = None,
        by: Any = None,
        axis: int | tuple[int, ...] | None = None,
        event: Any = None,
        upper: Any = None,
        entry: Any = None,
        method: str = "mle",
        ddof: float = 0,
        solver: Solver | EM | None = None,
        start: Model | None = None,
        rng: Seed = None,
        workers: int | None = None,
        progress: bool | None = None,
        max_memory: float | None = None,
        **unknown: Never,
    ) -> Fit:
        """Estimate the parameters that were left out.

        Parameters
        ----------
        data : array, frame, scan, stream, Dask collection or Stats
            The rows. Missing values are skipped, and counted.
        sample_weight : array or column name, optional
            The frequency of each row.
        by : array or column name, or a list of those, optional
            Fit each group of rows on its own.
        axis : int or tuple of int, optional
            Fit each slice along these axes on its own.
        event : array or column name, optional
            False where the value is only known to be greater than x.
        upper : array or column name, optional
            The value lies in (x, upper], and is exact where the two are equal. Either may be
            infinite.
        entry : number, array or column name, optional
            The row would not have been seen at or below this, as with a deductible or late entry.
        method : {"mle", "moments"}
            Maximise the likelihood, or match the mean and the variance.
        ddof : float
            For the Normal families, divide the sums of squares by n - ddof.
        solver : Newton, LBFGS or GradientDescent, optional
            An iterative solver in place of the family's own.
        start : Model, optional
            Where the search begins.
        rng : optional
            Not used, since a family's fit is not random.
        workers : int, optional
            Threads; all the usable cores by default. The result does not depend on it.
        progress : bool, optional
            Show a bar. By default, only for a slow fit on a terminal.
        max_memory : float, optional
            The bytes that the statistics may take; 4 GiB by default.
        **unknown
            Any other option is a TypeError, which says what to pass for those of other libraries.

        Returns
        -------
        Fit

        Raises
        ------
        DataError
            If a row is outside the support.
        NoMLEError
            If the likelihood has no maximum. In a batch, such a group holds NaN instead.

        Examples
        --------
        >>> ef.Exponential().fit([1, 2, 6]).params
        {'scale': 3.0}
        >>> ef.Exponential().fit([1, 2, 6], by=["a", "a", "b"]).params
        {'scale': array([1.5, 6. ])}
        """
        if unknown:
            raise unknown_option(self.model_name, unknown)
        are_exact = event is upper is entry is None
        has_no_options = (
            are_exact
            and sample_weight is by is axis is None
            and solver is None
            and start is None
            and workers is progress is max_memory is None
            and (type(method) is str and method == "mle")
            and (type(ddof) is int and ddof == 0)
        )
        if has_no_options and (fit := self.fit_at_once(data)) is not None:
            return fit
        ends = {} if are_exact else {"event": event, "upper": upper, "entry": entry}
        return self.fit_data(
            data,
            self.checked_options(method, ddof, solver, start, workers),
            sample_weight=sample_weight,
            by=by,
            axis=axis,
            workers=workers,
            progress=progress,
            max_memory=max_memory,
            **ends,
        )

    def checked_options(
        self,
        method: str,
        ddof: float,
        solver: Solver | EM | None,
        start: Model | None,
        workers: int | None,
    ) -> Options:
        """From the arguments of `fit` that say how to estimate."""
        free = self.require_free()
        if ddof != 0 or type(ddof) is not int:
            self._check_ddof(ddof)
        if start is not None:
            start = checked_start(self, start)
        if solver is not None:
            if method != "mle" or ddof:
                raise ValueError("A solver maximises the likelihood, so takes no ddof or method")
            solver = self._checked_solver(solver)
        return Options(free, method, ddof, workers, start=start, solver=solver)

    def _check_ddof(self, ddof: object) -> None:
        if not (isinstance(ddof, Real) and 0 <= float(ddof) < np.inf):
            raise ValueError(f"ddof must be a number from 0, not {ddof!r}")
        if ddof and "ddof" not in self.special_options():
            raise ValueError(
                f"{self.model_name} takes no ddof, which applies only to the Normal families"
            )

    def _checked_solver(self, solver: Solver | EM) -> Solver | EM:
        return checked_solver(solver)

    def _require_sufficient(self) -> None:
        if self.as_sufficient() is None:
            raise ValueError(f"{self!r} has no sufficient statistics: fit it to the data")

    def fit_at_once(self, data: Any) -> Fit | None:
        """A short cut past the reader, for a call with no options. None where there is none."""
        return None

    def fit_data(self, data: Any, options: Options, **reading: Any) -> Fit:
        """`fit`, once its options are checked. `reading` has those of `open_rows`."""
        if not isinstance(data, Stats):
            rows = self.open_rows(data, **reading)
            try:
                return self.fit_any_rows(rows, options)
            except NotANumber as error:
                column = None if rows.head is None else rows.head.name
                raise error.told_by(self.model_name, column) from None
        method = options.method if options.free else "mle"
        return fit_statistics(self, checked_statistics(self, data, method, **reading), options)

    def fit_any_rows(self, rows: Rows, options: Options) -> Fit:
        """`fit_rows`, unless they are partly known: every family takes those in the same way."""
        if rows.is_partly_known:
            return fit_partly_known(self, rows, options)
        return self.fit_rows(rows, options)

    def fit_rows(self, rows: Rows, options: Options) -> Fit:
        """Hand the rows to the engine that suits this family."""
        with_spread = bool(options.free) and needs_spread(self, options.method)
        return fit_statistics(self, gather(self, rows, with_spread), options)

    def fit_samples(self, samples: Block, like: Figures, options: Mapping[str, Any]) -> Fit:
        if unknown := options.keys() - {"ddof"}:
            raise TypeError(f"Resamples of {self.model_name} take no {min(unknown)}=: leave it out")
        self._check_ddof(ddof := options.get("ddof", 0))
        start = self if like.status == "converged" else None
        own = Options(like.free, like.method, ddof, start=start)
        return self.unset(*like.free).fit_any_rows(BlockRows(samples), own)

    def score_fixed(self, data: Any, **reading: Any) -> Fit:
        return self.fit_data(data, Options((), "fixed"), **reading)

    def summarise_all(self, rows: Rows) -> M:
        return summary_of_all(self, rows)

    def to_scipy(self) -> Any:
        """A family that SciPy also has overrides this, to give the frozen distribution."""
        raise TypeError(f"{self.model_name} has no SciPy form")

    def stack_key(self) -> Model | None:
        """Equal for members that work well together as one batch; None if this one does not."""
        return None if self.support_bounds() else self.unset()


class Screened(Model[S]):
    """A model that can tell which rows are in its support."""

    @property
    @abstractmethod
    def support_text(self) -> str:
        """The support in words, for errors."""

    @abstractmethod
    def screen(self, data: Data) -> tuple[Array, Bools, Bools]:
        """The rows as the formulas take them, which are in the support, and which are missing."""

    @abstractmethod
    def remedy_for(self, row: Data) -> str:
        """What the user can do about one row that is outside the support."""


class SimpleFamily(BaseFamily[M], Screened[M]):
    """A family with formulas of its own, and no parts."""

    def first_fault(self, block: Block) -> Fault | None:
        with np.errstate(all="ignore"):
            _, inside, missing = self.screen(block.data)
        bad = block.counted(~(inside | missing))
        if not bad.any():
            return None
        row = int(bad.argmax())
        value = block.data.box((slice(row, row + 1),))
        has_labels = self.row_spec.has_labels
        shown = as_list(value.labels().labels)[0] if has_labels else value.floats()[0].tolist()
        rule = f"{self.full_name} needs {self.support_text}"
        return Fault(block.position(row), shown, rule, remedy=self.remedy_for(value))

    def _unit_stderr(self, summary: M, free: tuple[str, ...]) -> Values | None:
        """The standard errors for one row, where they are simpler than the whole covariance."""
        return None

    def standard_errors(self, summary: M, free: tuple[str, ...]) -> Values:
        errors, root = self._unit_stderr(summary, free), np.sqrt(summary.n)
        if errors is None:
            return super().standard_errors(summary, free)
        return {
            name: error / np.reshape(root, np.shape(root) + (1,) * self.domains[name].ndim)
            for name, error in errors.items()
            if name in free
        }

    def estimate_dependence(self, summary: M, free: tuple[str, ...]) -> Floats | None:
        """A family that gives only its errors has estimates that are uncorrelated."""
        if self._unit_stderr(summary, free) is not None:
            return None
        return super().estimate_dependence(summary, free)
