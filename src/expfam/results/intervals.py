"""Intervals for any function of a fitted model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.chart import Chart
from expfam.core.model import Model
from expfam.core.reading import Reader
from expfam.data.indexed import is_data_array
from expfam.results.error_axes import ErrorAxes
from expfam.results.figures import Figures
from expfam.results.function_profiles import FunctionProfile

METHODS = ("delta", "profile", "bootstrap")
LEAST_STEP = 1e-4  # of a difference, in standard errors
FAR_STEP = 2.0  # over which a function with no slope must stay as it is
FEWEST_JUMPS = 5  # over that step, for a count to have a slope
ROUNDING = 1e-9  # a relative error whose slope a short step can lose
GREATEST_COUNT = 1e12  # beyond which any float may be whole


class Estimate(NamedTuple):
    """The result of `Fit.interval`. Each field has the shape of what the function gave.

    Attributes
    ----------
    estimate, low, high : float or array
        The function of the fitted model, and the ends of its interval.

    Examples
    --------
    >>> fit = ef.Normal(sd=2).fit([1, 2, 3, 6])
    >>> round(fit.interval(lambda model: model.mean).high, 2)
    4.96
    """

    estimate: Any
    low: Any
    high: Any


class Quantity:
    """The user's function of a model, whose results are checked."""

    def __init__(self, function: Callable[[Any], Any], model: Model) -> None:
        if not callable(function):
            raise TypeError(
                f"interval needs a function of the model, such as lambda model: model.ppf(0.99), "
                f"not {function!r}"
            )
        with np.errstate(all="ignore"):
            self._function, self._given = function, function(model)
        self.estimate = self._numbers(self._given)

    def __call__(self, model: Model) -> Floats:
        with np.errstate(all="ignore"):
            return self._numbers(self._function(model))

    @staticmethod
    def _numbers(result: object) -> Floats:
        if np.asarray(result).dtype.kind not in "fiub":
            raise TypeError(f"interval needs a function that gives numbers, but it gave {result!r}")
        return np.asarray(result, np.float64)

    def between(self, low: Floats, high: Floats) -> Estimate:
        """With its estimate, all in the form that the function gave."""
        figures = self.estimate, low, high
        if is_data_array(self._given):
            return Estimate(*(self._given.copy(data=figure) for figure in figures))
        return Estimate(*(figure if np.ndim(figure) else float(figure) for figure in figures))


def by_delta(fit: Figures[Model], quantity: Quantity, quantile: Floats | float) -> Estimate:
    """From the function's slopes along the axes of the estimates' covariance."""
    if (cov := fit.cov) is None:
        remedy = _instead_of_delta(fit)
        raise ValueError(f"This fit has no standard errors, which the delta method needs. {remedy}")
    axes = ErrorAxes(fit, cov)
    errors, has_gaps = axes.errors, np.isnan(np.diagonal(cov, axis1=-2, axis2=-1)).any()
    has_all_errors = len(fit.flat_stderr) == len(fit.free) and not has_gaps
    # A parameter far from 0 needs a longer step, to keep the digits of the difference.
    relative = np.divide(np.abs(axes.entries), errors, out=np.zeros(errors.shape), where=errors > 0)
    step = float(np.clip(1e-10 * relative.max(), LEAST_STEP, 1))
    # This one leaves a positive parameter in its range, unless its error is very large.
    far = min(FAR_STEP, 0.9 * relative[relative > 0.1].min(initial=np.inf))

    def around(length: float) -> Floats:
        """With axes for the side and for the move."""
        moves = [length * move for move in axes.moves if move.any()]
        values = [[quantity(axes.model_at(side * move)) for move in moves] for side in (1, -1)]
        return np.reshape(values, (2, len(moves), *quantity.estimate.shape))

    margin = quantile * _stderr_of(quantity, around, (step, far), has_all_errors)
    return quantity.between(quantity.estimate - margin, quantity.estimate + margin)


def _instead_of_delta(fit: Figures[Model]) -> str:
    if not fit.is_maximum or set(fit.free) & set(fit.model.support_bounds()):
        return 'Use method="bootstrap", with data=.'
    if not fit.has_stderr:
        return 'Pass data=, from which to work them out, or use method="bootstrap".'
    return 'Use method="profile" or "bootstrap", with data=.'


@np.errstate(invalid="ignore")
def _stderr_of(
    quantity: Quantity,
    around: Callable[[float], Floats],
    steps: tuple[float, float],
    has_all_errors: bool,
) -> Floats:
    """From the shorter of the steps, or from the longer where that shows no slope."""
    step, far = steps
    near = around(step)
    stderr = _norm_of_slopes(near, step)
    # A short step shows nothing of a function that jumps: it meets no jump, or else a whole one.
    is_count = ((near == np.floor(near)) & (np.abs(near) < GREATEST_COUNT)).all(axis=(0, 1))
    rise, bend = np.abs(near[0] - near[1]), np.abs(near[0] + near[1] - 2 * quantity.estimate)
    has_no_slope = is_count | (bend.sum(axis=0) >= 0.9 * rise.sum(axis=0))
    if has_no_slope.any():
        far_off = around(far)
        coarse = _norm_of_slopes(far_off, far)
        stderr = np.where(has_no_slope, coarse, stderr)
        # Many small jumps make a slope, as do those of rounding in a chance that is nearly 1.
        is_rounding = (coarse > 0) & (coarse < ROUNDING * np.abs(quantity.estimate))
        has_no_slope &= ~(is_rounding | (is_count & (coarse * far >= FEWEST_JUMPS)))
        is_constant = _is_constant(quantity, has_no_slope, np.concatenate(far_off))
        stderr = np.where(has_no_slope & ~(is_constant & has_all_errors), np.nan, stderr)
    return stderr


def _norm_of_slopes(values: Floats, step: float) -> Floats:
    """By central differences, from a function's values on each side along each move."""
    stderr: Floats = np.sqrt((((values[0] - values[1]) / (2 * step)) ** 2).sum(axis=0))
    return stderr


def _is_constant(quantity: Quantity, is_flat: Bools, far_off: Floats) -> Bools:
    """Which entries with no slope are the same under models that are further off, too."""
    changes = np.abs(far_off - quantity.estimate)
    if (is_flat & (changes >= 1).any(axis=0)).any():
        raise ValueError(
            "The function moves in jumps, as a quantile of counts does, so it has no slope to "
            'follow. Use method="bootstrap".'
        )
    is_constant: Bools = is_flat & (changes == 0).all(axis=0)
    return is_constant


@np.errstate(all="ignore")
def by_profile(
    fit: Figures[Model], quantity: Quantity, quantile: float, rows: Reader | None
) -> Estimate:
    """The least and the greatest value over the models that are likely enough."""
    estimate = quantity.estimate

    def values_at(chart: Chart, thetas: Floats) -> Floats:
        values = chart.values_at(thetas)
        points = ({name: own[j] for name, own in values.items()} for j in range(len(thetas)))
        return np.array([quantity(fit.model.with_values(point)).reshape(-1) for point in points])

    profile = FunctionProfile(fit, rows, values_at, leaves_limits=True)
    ends = profile.interval(quantile).reshape(2, *estimate.shape)
    if (is_flat := np.isnan(ends[0])).any():
        far_off = values_at(
            profile.chart, FAR_STEP * np.vstack([profile.basis.T, -profile.basis.T])
        )
        is_constant = _is_constant(quantity, is_flat, far_off.reshape(-1, *estimate.shape))
        moves_all = profile.chart.size == fit.n_params
        ends = np.where(is_constant & moves_all, estimate, ends)
    return quantity.between(np.minimum(ends[0], estimate), np.maximum(ends[1], estimate))


def by_percentiles(resamples: Figures[Model], quantity: Quantity, level: float) -> Estimate:
    """Over the resamples that have a fit. The function is shown one model at a time."""
    fitted = np.flatnonzero(~resamples.failed)
    if len(fitted) * (1 - level) < 2:
        raise ValueError(
            f"An interval at the level {level} needs over {2 / (1 - level):.0f} resamples that "
            f"have a fit, and there are {len(fitted)}. Raise n_resamples=."
        )
    values = np.array([quantity(resamples.model.members_at(int(number))) for number in fitted])
    # Order statistics, since a value may be infinite, as a heavy tail's mean is.
    rank = max(1, int((len(values) + 1) * (1 - level) / 2 + 1e-9))
    values = np.where(np.isnan(values).any(axis=0), np.nan, np.sort(values, axis=0))
    return quantity.between(values[rank - 1], values[-rank])
