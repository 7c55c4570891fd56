"""What every model of linear predictors does: its fit, its statistics and its likelihood."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from expfam._types import Floats, Seed, Shape, Values
from expfam.core.draws import Sample
from expfam.core.model import Model
from expfam.core.options import Options, Solution
from expfam.core.penalties import is_penalty
from expfam.core.rows import BlockRows, Rows
from expfam.core.stats import Fault, Part, Stats
from expfam.core.unknown_options import unknown_option
from expfam.data.block import Block
from expfam.data.columns import Data, FrameData
from expfam.data.partly_known import PartlyKnown
from expfam.errors import ConvergenceWarning, DataError, NoMLEError
from expfam.families.base import BaseFamily
from expfam.fitting.sufficient import fit_statistics, gather
from expfam.regression.design.levels import levels_in, unlisted_factors
from expfam.regression.design.predictors import predictors_of
from expfam.regression.design.rows import Reading
from expfam.regression.design.sheets import Sheet
from expfam.regression.design.terms import Levels
from expfam.regression.engine.driver import HasPredictors, fit_predictors
from expfam.regression.engine.expansion import Expansion, Spread
from expfam.regression.engine.information import dot
from expfam.regression.engine.refusals import naming_empty_columns
from expfam.regression.engine.steps import Quadratic
from expfam.regression.engine.sums import Basis, Sums, likelihood_sums, require_room
from expfam.regression.engine.verdicts import LEVEL_GAIN, LONG_MOVE
from expfam.regression.result import as_regression_fit
from expfam.results.figures import Figures
from expfam.results.fit import Fit
from expfam.solvers.base import Solver
from expfam.solvers.newton import Newton
from expfam.summaries.base import Summary

PENALTIES = ("l1", "l2")


def checked_penalty(name: str, weight: Any) -> float:
    """The user's l1= or l2=."""
    if not is_penalty(weight) or weight >= 1e300:
        raise ValueError(f"{name} must be a finite number from 0, not {weight!r}")
    return float(weight)


class Predicted(HasPredictors, BaseFamily):
    """A model of one column given others, with a row of coefficients for each predictor."""

    @abstractmethod
    def with_levels(self, levels: Levels) -> Self:
        """A copy that has these levels too; those under the target's name are its states."""

    # Fitting

    def fit(  # type: ignore[override]  # the options on reading the rows are passed on unnamed
        self,
        data: Any,
        *,
        l1: float = 0,
        l2: float = 0,
        method: str = "mle",
        ddof: float = 0,
        solver: Solver | None = None,
        start: Model | None = None,
        rng: Seed = None,
        **options: Any,
    ) -> Fit:
        """Estimate the parameters that were left out.

        Parameters
        ----------
        data : frame, dict of columns, scan, stream or Dask frame
            The rows. One that lacks any of the model's columns is left out, and counted.
        l1, l2 : float
            Subtract l1 Σ|coef| and l2/2 Σ coef² from the total log-likelihood. No intercept is
            penalised, and the columns are taken in their own units.
        method, ddof, solver, start, rng
            As for any family. The method can only be "mle".
        **options
            `sample_weight`, `by`, `event`, `upper`, `entry`, `workers`, `progress` and
            `max_memory`, as for any family.

        Returns
        -------
        Fit
            It also has a `deviance` and Pearson's `dispersion`.

        Raises
        ------
        NoMLEError
            If columns are collinear, or separate the outcomes. It names them.

        Examples
        --------
        >>> rows = {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}
        >>> ef.Regression(ef.Bernoulli(), "y", "x").fit(rows, l2=1).params["coef"].round(3)
        array([0.958])
        """
        own = self.checked_options(method, ddof, solver, start, options.get("workers"))
        own = own._replace(l1=checked_penalty("l1", l1), l2=checked_penalty("l2", l2))
        return self.fit_data(data, own, **options)

    def fit_data(self, data: Any, options: Options, **reading: Any) -> Fit:
        if options.method not in ("mle", "fixed") or reading.get("axis") is not None:
            raise ValueError("Regression takes neither method= nor axis=. Group its rows with by=.")
        is_penalised = options.l1 or options.l2
        is_newton = isinstance(options.solver, Newton | None)
        if (is_penalised or reading.get("by") is not None) and not is_newton:
            raise ValueError("A Regression with by=, l1= or l2= is fitted by Newton() only")
        if not isinstance(data, Stats):
            return super().fit_data(data, options, **reading)
        if is_penalised:
            raise ValueError("l1= and l2= need the rows, and not their statistics")
        return as_regression_fit(super().fit_data(data, options, **reading), False)

    def fit_any_rows(self, rows: Rows, options: Options) -> Fit:
        return self.fit_rows(rows, options)

    def fit_rows(self, rows: Rows, options: Options) -> Fit:
        if options.ddof and rows.is_partly_known:
            raise ValueError("Rows with event=, upper= or entry= are fitted with no ddof")
        # A linear model needs only one pass, but more of them recover its last digits.
        is_plain = not (rows.is_partly_known or options.l1 or options.l2 or options.solver)
        takes_one_pass = is_plain and not rows.repeatable and self.as_sufficient() is not None
        with np.errstate(all="ignore"), self.blas_limit():
            if takes_one_pass or not options.free:
                fit = fit_statistics(self, gather(self, rows), options)
            else:
                rows.require_passes("This regression")
                with naming_empty_columns(self.row_spec, rows):
                    fit = fit_predictors(self.settled_by(rows), rows, options)
        return as_regression_fit(fit, rows.is_partly_known)

    def fit_samples(self, samples: Block, like: Figures, options: Mapping[str, Any]) -> Fit:
        if unknown := options.keys() - {"ddof", *PENALTIES}:
            raise unknown_option(self.model_name, unknown)
        blank, start = self.unset(*like.free), self if like.status == "converged" else None
        own = blank.checked_options("mle", options.get("ddof", 0), None, start, 1)
        l1, l2 = (checked_penalty(name, options.get(name, 0)) for name in PENALTIES)
        rows = BlockRows(samples)
        rows.is_partly_known = like.is_partly_known
        return blank.fit_rows(rows, own._replace(l1=l1, l2=l2))

    def roughly_fitted(self, block: Block) -> Self:
        if self.as_sufficient() is not None or not (free := self.free_parameters()):
            return self
        reading = Reading(self.row_spec, block.data)
        Sheet.read(reading, self.layout.arrangement, block)
        if (bad := reading.bad()) is not None:
            block = block.weighing(~bad * block.row_weights())
        if not block.row_weights().any():
            raise NoMLEError("No row is in the support of this Regression")
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted: Self = self.fit_rows(BlockRows(block), Options(free)).model
        return fitted

    # Levels

    def _unlisted(self, data: Data) -> list[Any]:
        """The variables whose levels only the rows can give."""
        spec, values = self.row_spec, self.parameter_values()
        held = {
            variable
            for predictor in self.layout.predictors
            if predictor.coef is not None and values[predictor.coef] is not None
            for term in predictor.design.terms
            for variable in term
        }
        unlisted = [variable for variable in unlisted_factors(spec, data) if variable not in held]
        lacks_states = spec.of_target.has_labels and spec.of_target.states is None
        return unlisted + [spec.target] * lacks_states

    def settled_by(self, rows: Rows) -> Self:
        if (head := rows.head) is None or not (unlisted := self._unlisted(head)):
            return self
        return self.with_levels(levels_in(self.row_spec, rows, unlisted))

    # Summaries

    def as_sufficient(self) -> Self | None:
        return None

    def stack_key(self) -> None:
        return None

    def checked_width(self, data: Data) -> int:
        return self.row_spec.aligned(data).select(self.row_spec.columns or ()).shape[1]

    def is_partly_known(self, data: Data) -> bool:
        """Whether these rows came with event=, upper= or entry=."""
        target = self.row_spec.target
        if not (isinstance(data, FrameData) and target in data.names):
            return False
        return isinstance(data.column(data.names.index(target)), PartlyKnown)

    def expand(self, block: Block) -> Expansion:
        """The likelihood of each of the block's groups about this model's own parameters."""
        layout, arrangement = self.layout, self.layout.arrangement
        require_room(arrangement, block.n_groups, block.max_memory)
        sheet = Sheet.of(self.row_spec, arrangement, block)
        basis, size = Basis(sheet.centres()), arrangement.n_dense
        frames = basis.frames(arrangement)
        in_order = self.coefficients()[..., arrangement.order]
        at = np.broadcast_to(in_order, (block.n_groups, layout.size)).copy()
        point = at.copy()
        point[:, :size] = np.linalg.solve(frames, at[:, :size, None])[..., 0]
        response = self.response_for(self.is_partly_known(block.data))
        moving = np.ones(response.n_predictors, bool)
        table = likelihood_sums(response, point, basis, moving, sheet, is_expected=True)
        return Expansion.of(sheet.tally, Sums(arrangement, table), at, frames, arrangement.order)

    def summarise(self, block: Block) -> Summary:
        return self.expand(block)

    def summarise_all(self, rows: Rows) -> Expansion:
        part = gather(self, rows, summarise=self.expand).part
        if not isinstance(part, Part):
            raise DataError("There are no rows")
        assert isinstance(part.summary, Expansion)
        return part.summary.take(0)

    def first_fault(self, block: Block) -> Fault | None:
        reading = Reading(self.row_spec, block.data)
        Sheet.read(reading, self.layout.arrangement, block)
        return reading.first_fault(block)

    def mean_log_likelihood(self, summary: Summary) -> Floats:
        return self.log_likelihood(summary) / summary.n

    def log_likelihood(self, summary: Summary) -> Floats:
        value = self.expansion_of(summary).value_at(self.coefficients())
        return np.where(np.isnan(value) & ~self.failed_members(), -np.inf, value)

    def estimate(self, summary: Summary, options: Options) -> Solution:
        """One step of Newton's method."""
        assert isinstance(summary, Expansion)
        return Solution(self.layout.values(self.stepped(summary, options.free), options.free), 1)

    def stepped(self, summary: Expansion, free: tuple[str, ...], is_whole: bool = False) -> Floats:
        """The coefficients after that step, in which those that are held move to their values."""
        layout, is_free = self.layout, self.layout.mask_of(free)
        own = summary.apart_from(is_free).flattened()
        here = own.stepped(np.zeros(own.at.shape))
        held = np.broadcast_to(self.coefficients(), summary.at.shape).reshape(here.shape)
        forced = own.step_to(np.where(is_free, here, held))
        moves = (is_free & ~layout.at_limits(here))[:, own.order]
        gradient = own.gradient - own.information.times(forced)
        quadratic = Quadratic(gradient, own.information, moves, layout.owners[own.order], own.n)
        step = quadratic.newton_step()
        if is_whole:
            step[~quadratic.is_concave] = np.nan
        else:
            step = quadratic.shortened(step, layout.are_logarithmic[own.order], only_whole=False)
        return own.stepped(forced + step).reshape(summary.at.shape)

    def level_parameters(self, summary: Summary, free: tuple[str, ...]) -> list[str]:
        """Separation, judged in no units: a last step that still moves the rows that are left."""
        first = self.layout.predictors[0]
        leading = tuple(name for name in (first.coef, first.intercept) if name in free)
        if first.link.has_units or not (leading and isinstance(summary, Expansion) and summary.n):
            return []
        step = summary.step_to(self.stepped(summary, leading))
        squares = dot(step, summary.information.times(step))
        # The intercept's information is the total of the rows', so this is a mean square move.
        is_long = squares > LONG_MOVE**2 * summary.matrix[0, 0]
        return [str(leading[0])] if is_long and squares < LEVEL_GAIN * summary.n else []

    def diverging_parameters(self, following: Self) -> list[str]:
        first = self.layout.predictors[0]
        own = self.layout.mask_of([name for name in (first.intercept, first.coef) if name])
        before, after = (
            np.abs(each.coefficients()[..., own]).max(axis=-1) for each in (self, following)
        )
        if first.link.has_units or not np.any((before > 5) & (after > 1.001 * before)):
            return []
        return [first.coef or first.intercept]

    # Uncertainty

    def _spread(self, summary: Summary, free: tuple[str, ...], is_repaired: bool = False) -> Spread:
        layout = self.layout
        at_limits = layout.at_limits(self.coefficients())
        owners = layout.owners if is_repaired else None
        return self.expansion_of(summary).spread(layout.mask_of(free), at_limits, owners)

    def chart_basis(self, summary: Summary, free: tuple[str, ...]) -> Floats | None:
        layout = self.layout
        entries = layout.entries([name for name in self.domains if name in free])
        entries = entries[~layout.at_limits(self.coefficients())[entries]]
        root, alone = self._spread(summary, free, is_repaired=True)
        whole = np.hstack([root[entries], np.diag(np.sqrt(alone[entries]))])
        basis: Floats = whole[:, whole.any(axis=0)] * np.sqrt(summary.n)
        return basis if np.isfinite(basis).all() else None

    def standard_errors(self, summary: Summary, free: tuple[str, ...]) -> Values:
        layout = self.layout
        errors = np.sqrt(self._spread(summary, free).variances())
        errors *= np.abs(layout.slopes(self.coefficients()))
        return {name: errors[..., layout.places[name]] for name in free}

    def estimate_covariances(self, summary: Summary, free: tuple[str, ...]) -> Floats:
        entries = self.layout.entries(free)
        slopes = np.nan_to_num(self.layout.slopes(self.coefficients())[..., entries])
        return (
            slopes[..., :, None] * self._spread(summary, free).among(entries) * slopes[..., None, :]
        )

    # The distribution

    def predictors_of(self, reading: Reading) -> Floats:
        """With a first axis over them, and then the axes of the batch and the rows together."""
        return predictors_of(self.layout, self.coefficients(), reading)

    @abstractmethod
    def predict_rows(self, data: Data) -> Floats:
        """The target's mean in each row."""

    def logpdf_rows(self, data: Data) -> Floats:
        spec = self.row_spec
        reading = Reading(spec, data)
        eta, targets = self.predictors_of(reading), reading.targets()
        reading.require_levels(but=spec.target)
        missing, bad = reading.missing(), reading.bad()
        is_possible = np.ones(reading.n_rows, bool) if bad is None else ~bad
        if spec.of_target.has_labels:
            is_possible &= targets.low >= 0
        usable = is_possible if missing is None else is_possible & ~missing
        values = np.full(eta.shape[1:], -np.inf)
        response = self.response_for(targets.high is not None)
        if eta.ndim == 2 and eta.shape[1] == len(usable) and usable.all() and len(usable):
            values = response.log_densities(targets.take(slice(None)), eta)
        elif (cells := np.broadcast_to(usable, values.shape)).any():
            rows = np.broadcast_to(np.arange(len(usable)), values.shape)[cells]
            values[cells] = response.log_densities(targets.take(rows), eta[:, cells])
        values = np.where(np.isnan(values), -np.inf, values)
        return values if missing is None else np.where(missing, 0.0, values)

    def draw(self, rng: np.random.Generator, size: Shape) -> Sample:
        raise TypeError("A Regression draws only its target, given data: use sample(data)")

    def _mean(self) -> None:
        raise AttributeError("A Regression's mean and variance depend on the row: use given(data)")

    _var = _mean
