"""The way out that an error offers, for a value outside a support or for rows of a wrong shape."""

from __future__ import annotations

import math

from expfam.data.columns import Data
from expfam.data.support import BELOW_ONE, SMALLEST, Support

LEAVE_OUT = "To leave such values out, make them NaN."
IF_NEGATIVE = (
    "If it stands for a missing value, make it NaN. For values of either sign, use a family such "
    "as Normal() or StudentT()."
)
ROUNDING = 1e-6  # a value this near a whole number was meant to be one


def remedy_for_value(value: float, limits: Support, model: str) -> str:
    """What to do about a value outside the limits. `model` is the code that makes the model."""
    is_rounded = math.isfinite(value) and 0 < abs(value - round(value)) < ROUNDING
    if limits.whole and is_rounded:
        return "It misses a whole number only by rounding: pass np.round of the data."
    if not math.isfinite(value):
        return LEAVE_OUT
    if own := (value < limits.low and limits.if_below) or (value > limits.high and limits.if_above):
        return own
    if limits.whole:
        return _for_counts(value, limits, model)
    if limits.low in (0, SMALLEST) and limits.high in (BELOW_ONE, 1):
        return _for_proportions(value, model)
    if value == 0 and limits.low == SMALLEST:
        return f"For exact zeros, use zero inflation, {with_mass_at(0, model)}, or Tweedie()."
    if value < 0 <= limits.low:
        return IF_NEGATIVE
    return LEAVE_OUT


def with_mass_at(value: float, model: str) -> str:
    """The code for the model with a point mass beside it."""
    return f"Mixture([PointMass(value={repr(float(value)).removesuffix('.0')}), {model}])"


def _for_counts(value: float, limits: Support, model: str) -> str:
    if value < 0 <= limits.low:
        return IF_NEGATIVE
    if value == 0 and limits.low == 1:
        return f"Add 1 to counts that start at 0, or use a hurdle, {with_mass_at(0, model)}."
    if not value % 1:
        return LEAVE_OUT
    if limits.is_bounded_above:
        return "For proportions, fit the counts of successes behind them, or use Beta()."
    return (
        "For rates, fit the counts behind them in a Regression with exposure=. For amounts, use "
        "Gamma() or Tweedie()."
    )


def _for_proportions(value: float, model: str) -> str:
    if value in (0, 1):
        return (
            f"Give exact zeros and ones masses of their own, as in {with_mass_at(value, model)}, "
            "with a PointMass for each that occurs."
        )
    if 1 < value <= 100:
        return "If these are percentages, divide them by 100."
    return "For values between other bounds, fit (x - low) / (high - low)."


def remedy_for_shape(data: Data, row_ndim: int, is_keyed: bool = False) -> str:
    """What to do about data that are not one axis of rows, each with `row_ndim` axes of its own."""
    extra_axes = len(data.shape) - 1 - row_ndim
    if row_ndim and len(data.shape) == 1:
        return (
            "For one column, use a family of single values, such as Normal(), Beta() or "
            "Categorical(). For one row, pass [row]."
        )
    if extra_axes < 0:
        return "Pass a list or an array of rows."
    if is_keyed and not row_ndim and data.names:
        return (
            f"Pass one column beside its keys, as in frame[[{data.names[0]!r}, key]], or model the "
            "columns together with Independent([Normal(), Gamma(), ...])."
        )
    if row_ndim or extra_axes > 1:
        return "Pass axis= to name the axes to fit along."
    columns = f"the columns {list(data.names[:20])}" if data.names else "the columns"
    return (
        "Pass axis=0 to fit each column on its own, model them together with "
        f"Independent([Normal(), Gamma(), ...]), or pick one of {columns}."
    )
