"""The likelihood as a function: on a grid, and profiled.

The ends of a profile interval are where the root of the deviance, sqrt(2 (maximum - profile)),
reaches a quantile of the normal distribution.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Floats
from expfam.core.domains import Real
from expfam.core.model import Model
from expfam.core.options import Options
from expfam.core.protocols import Smooth, Summarised, solve
from expfam.core.reading import Reader
from expfam.data.containers import as_data
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import NoMLEError
from expfam.results.figures import Figures
from expfam.results.function_profiles import FunctionProfile, entries_at
from expfam.summaries.base import Summary

GRID_CHUNK = 4096  # the most cells of a grid that are evaluated at once
GRID_BYTES = 2**24  # and the most that their copies of the summary may take
# Further out a user's formula loses its digits, so an end that is not found by then is infinite.
REAL_REACH, LOG_REACH = 1e6, 20.0  # in standard errors of one row; in the logarithm or the logit


@np.errstate(all="ignore")
def loglik_grid(fit: Figures[Model], axes: Mapping[str, ArrayLike]) -> Floats:
    """The log-likelihood at each combination of the values of one or two parameters."""
    fit.require_single("loglik_grid")
    model, summary = fit.model, fit.statistics
    if fit.has_local_summary:
        raise ValueError(f"The likelihood of {model!r} needs the data: sum logpdf(data) instead")
    assert isinstance(summary, Summary)
    shapes = {name: np.shape(value) for name, value in model.parameter_values().items()}
    scalars = [name for name, shape in shapes.items() if prod(shape) == 1]
    if not 1 <= len(axes) <= 2 or not set(axes) <= set(scalars):
        raise ValueError(f"loglik_grid takes one or two of {scalars}, not {list(axes)}")
    lines = [as_data(values).floats() for values in axes.values()]
    if any(line.ndim != 1 for line in lines):
        raise ValueError("loglik_grid needs a list of values for each parameter")
    shape = tuple(map(len, lines))
    require_memory(8 * prod(shape), MAX_MEMORY, f"A grid of shape {shape}", "Make it coarser.")

    grid, one_group = np.full(prod(shape), -np.inf), summary.as_batch()
    chunk = max(1, min(GRID_CHUNK, GRID_BYTES // max(1, summary.nbytes)))
    for first in range(0, len(grid), chunk):
        cells = np.arange(first, min(len(grid), first + chunk))
        places = np.unravel_index(cells, shape)
        values = {
            name: line[at].reshape(-1, *shapes[name])
            for name, line, at in zip(axes, lines, places, strict=True)
        }
        inside = np.all([model.domains[name].contains(v) for name, v in values.items()], axis=0)
        if inside.any():
            members = model.with_values({name: value[inside] for name, value in values.items()})
            loglik = members.log_likelihood(one_group.take(np.zeros(inside.sum(), np.intp)))
            grid[cells[inside]] = np.where(np.isnan(loglik), -np.inf, loglik)
    return grid.reshape(shape)


@np.errstate(all="ignore")
def profile_intervals(
    fit: Figures[Model], quantile: float, names: tuple[str, ...], rows: Reader | None
) -> dict[str, tuple[Floats | float, Floats | float]]:
    """(low, high) by name. `rows` are the data, for a fit that needs them again."""
    intervals: dict[str, tuple[Floats | float, Floats | float]] = {}
    for name in names:
        is_scalar = not fit.model.domains[name].ndim
        if is_scalar and rows is None:
            intervals[name] = _RefittedProfile(fit, name).interval(quantile)
        elif is_scalar and rows is not None and isinstance(fit.likelihood_model, Smooth):
            intervals[name] = _ProfileOverRows(fit, name, rows).interval(quantile)
        else:
            ends = FunctionProfile(fit, rows, partial(entries_at, name)).interval(quantile)
            low, high = ends.reshape(2, *np.shape(fit.flat_params[name]))
            intervals[name] = low, high
    return intervals


def crossing(
    root_deviance: Callable[[float], float],
    quantile: float,
    first_step: float,
    reach: float = np.inf,
) -> float:
    """The least step at which the root of the deviance is `quantile`; infinite if there is none."""
    from scipy import optimize  # slow to import

    near, far = 0.0, first_step
    while root_deviance(far) < quantile:
        near, far = far, 2 * far
        if abs(far) > min(reach, 1e15 * abs(first_step)):
            return float(np.copysign(np.inf, first_step))

    def excess(step: float) -> float:
        # Capped, since the root finder cannot take an infinite value.
        return min(root_deviance(step), 3 * quantile) - quantile

    return float(optimize.brentq(excess, near, far, xtol=1e-9 * abs(first_step)))


class _RefittedProfile:
    """The profile of one number, by fitting the other parameters again at each of its values."""

    def __init__(self, fit: Figures[Model], name: str) -> None:
        model, summary = fit.likelihood_model, fit.statistics
        assert isinstance(model, Summarised) and isinstance(summary, Summary)
        self.reach = np.inf  # the longest step that is tried
        others = tuple(other for other in fit.free if other != name)
        self.model, self.summary, self.name = model, summary, name
        self.domain = model.domains[name]
        self.maximum: float = fit.loglik
        self.blank = model.with_values(dict.fromkeys(others))
        self.options = Options(others, start=model)

    def root_deviance(self, value: Floats) -> float:
        """Infinite where the value is out of range, or leaves the others with no estimate."""
        if not self.domain.contains(value):
            return np.inf
        deviance = 2 * (self.maximum - self._refitted(self.blank.with_values({self.name: value})))
        return float(np.sqrt(max(deviance, 0))) if np.isfinite(deviance) else np.inf

    def _refitted(self, held: Summarised) -> float:
        """The log-likelihood with the others at their best."""
        try:
            best = held.with_values(solve(held, self.summary, self.options).values)
        except NoMLEError:
            return -np.inf
        return float(best.log_likelihood(self.summary))

    def _may_meet_a_row(self) -> bool:
        """Whether the parameter can move the end of the support past a row."""
        return self.name in self.model.support_bounds()

    def interval(self, quantile: float) -> tuple[float, float]:
        origin = estimate = self.model.parameter_values()[self.name]
        if self.domain.on_boundary(estimate):
            # Measure from a point so near the limit that the likelihood cannot tell them apart.
            nearby = self.domain.approaching(estimate)
            origin = next(value for value in nearby if self.root_deviance(value) < quantile / 2)
        first, second = (self._end(origin, sign, quantile) for sign in (-1, 1))
        return self.domain.ordered(estimate, first, second)

    def _end(self, origin: Floats, sign: int, quantile: float) -> float:
        unit = self.model.step_unit(self.name)

        def value_at(step: float) -> Floats:
            return self.domain.moved(origin, np.asarray(step), unit)

        def root_deviance(step: float) -> float:
            return self.root_deviance(value_at(step))

        step = crossing(root_deviance, quantile, float(sign / np.sqrt(self.summary.n)), self.reach)
        # Rounding may end the range before the likelihood has fallen far enough.
        cut_short = np.isfinite(step) and root_deviance(step * (1 - 1e-6)) < 0.9 * quantile
        if cut_short and not self._may_meet_a_row():
            step = sign * np.inf
        return float(value_at(step))


class _ProfileOverRows(_RefittedProfile):
    """The same for a family with no sufficient statistics, which reads the rows at each value."""

    def __init__(self, fit: Figures[Model], name: str, rows: Reader) -> None:
        super().__init__(fit, name)
        self.rows = rows
        self.reach = REAL_REACH if isinstance(self.domain, Real) else LOG_REACH

    def _refitted(self, held: Summarised) -> float:
        assert isinstance(held, Smooth) and isinstance(self.model, Smooth)
        # A likelihood with no bound is far above the fit's, and so within the interval.
        return min(held.greatest_loglik(self.rows, self.model), self.maximum)

    def _may_meet_a_row(self) -> bool:
        return True
