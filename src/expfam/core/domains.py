"""The ranges of parameters. A model declares each parameter as a class attribute of one.

A domain also lays coordinates about any value in it, the origin, such that every finite step stays
in the range. A `Chart` joins those of a model's parameters into one vector.
"""

from __future__ import annotations

import numbers
from math import prod
from typing import Any, NamedTuple, Self, overload

import numpy as np
from scipy import special

from expfam._types import Bools, Floats, Shape


class Domain:
    """The range of a parameter: by default, any finite number. Values may have batch axes first."""

    ndim = 0  # axes of one value
    text = "a finite number"  # what an error says that a value must be
    bounds_support = False  # whether the parameter is an end of the support, with no gradient

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Floats: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self | Floats:
        # Only for type checkers: a model keeps its value under the same name, which hides this.
        # The value is None while the parameter is free, which formulas need not allow for.
        return self

    def contains(self, value: Floats) -> Bools:
        """For each member of the batch, whether its value is in the range."""
        return (value > -np.inf) & (value < np.inf)

    def on_boundary(self, value: Floats) -> Bools:
        """For each entry, whether it is a limit at which the Fisher information says nothing."""
        return np.zeros(np.shape(value), bool)

    def closed_ends(self) -> tuple[float, ...]:
        """The limits that an entry may take, though no finite step reaches them."""
        return ()

    def dimension(self, shape: Shape) -> int:
        """The free numbers in one value of this shape."""
        return prod(shape)

    def interval(self, value: Floats, margin: Floats) -> tuple[Floats, Floats]:
        """value ± margin to first order, but inside the range."""
        return value - margin, value + margin

    def movable(self, origin: Floats) -> Bools:
        """A flag for each coordinate about an origin: off where it is redundant or at a limit."""
        return ~np.asarray(self.on_boundary(origin))

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        """The value at these coordinates. `unit` is the model's measure of a location."""
        return origin + unit * steps

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        """The coordinates of a value."""
        return (value - origin) / unit

    def approaching(self, limit: Floats) -> list[Floats]:
        """Values in the range, ever nearer to a limit of it."""
        gaps = 10.0 ** -np.arange(1, 300)
        nearby = 1 / gaps if limit == np.inf else limit + np.outer(gaps, [1, -1]).ravel()
        return [value for value in nearby if self.contains(value)]

    def ordered(self, value: Floats, first: float, second: float) -> tuple[float, float]:
        """The ends of an interval about a value."""
        return min(first, second), max(first, second)

    def tidy(self, value: Floats) -> Floats:
        """Remove the rounding from a value that was given."""
        return value

    def checked(self, name: str, given: Any) -> Floats:
        """A value that a user gave, as an array. ValueError if it is not in the range."""
        try:
            if np.asarray(given).dtype.kind not in "fiubO":
                raise TypeError
            value = np.array(given, dtype=np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"{name} must be {self.text}, not {given!r}") from None
        with np.errstate(all="ignore"):
            if value.ndim < self.ndim or value.size == 0 or not np.all(self.contains(value)):
                raise ValueError(f"{name} must be {self.text}, not {given!r}")
        return self.tidy(value)


class Real(Domain):
    """A parameter of a `Family` that may be any finite number, such as a location.

    Examples
    --------
    >>> class Laplace(ef.Family):
    ...     location = ef.Real()
    ...     support = ef.Interval(-np.inf, np.inf)
    ...
    ...     def log_density(self, x):
    ...         return -np.abs(x - self.location) - np.log(2)
    >>> Laplace.domains
    {'location': Real()}
    >>> Laplace(location=np.inf)
    Traceback (most recent call last):
    ValueError: location must be a finite number, not inf
    """

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class RealBound(Real):
    """A number at which the support ends."""

    bounds_support = True


class Angle(Domain):
    """A direction on the circle, in radians."""

    def interval(self, value: Floats, margin: Floats) -> tuple[Floats, Floats]:
        """An arc, of one turn at most."""
        return super().interval(value, np.minimum(margin, np.pi))

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        angle = origin + 2 * np.arctan(steps / 2)  # as a UnitVector moves
        wrapped = np.arctan2(np.sin(angle), np.cos(angle))
        value: Floats = np.where(np.abs(angle) > np.pi, wrapped, angle)
        return value

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        return 2 * np.tan((value - origin) / 2)

    def ordered(self, value: Floats, first: float, second: float) -> tuple[float, float]:
        behind, ahead = (value - first) % (2 * np.pi), (second - value) % (2 * np.pi)
        return float(value - behind), float(value + ahead)


class Positive(Domain):
    """A parameter of a `Family` that is finite and above 0, such as a scale or a shape.

    It is searched for, and its intervals are taken, on the log scale.

    Parameters
    ----------
    limit : {None, 0, inf}, optional
        An end of the range that the parameter may take too, as a Poisson's rate may be 0. The log
        density must then hold there. A fit that ends at it has the status "boundary".

    Examples
    --------
    >>> class Lomax(ef.Family):
    ...     shape = ef.Positive()
    ...     support = ef.Interval(0, np.inf)
    ...
    ...     def log_density(self, x):
    ...         return np.log(self.shape) - (self.shape + 1) * np.log1p(x)
    >>> Lomax(shape=0)
    Traceback (most recent call last):
    ValueError: shape must be finite and above 0, not 0
    >>> ef.Poisson.domains
    {'rate': Positive(limit=0)}
    """

    def __init__(self, limit: float | None = None) -> None:
        is_number = isinstance(limit, numbers.Real) and not isinstance(limit, bool)
        if limit is None:
            self.text = "finite and above 0"
        elif is_number and limit == 0:
            self.text = "finite and at least 0"
        elif is_number and limit == np.inf:
            self.text = "above 0"
        else:
            raise ValueError(
                f"limit must be 0, inf or None, not {limit!r}. It is an end of the range that the "
                "parameter may take too."
            )
        self.limit = limit

    def __repr__(self) -> str:
        arguments = "" if self.limit is None else f"limit={self.limit:g}"
        return f"{type(self).__name__}({arguments})"

    def contains(self, value: Floats) -> Bools:
        inside = (value > 0.0) & (value < np.inf)
        return inside if self.limit is None else inside | (value == self.limit)

    def on_boundary(self, value: Floats) -> Bools:
        at_end: Bools = (value == 0) | (value == np.inf)
        return at_end

    def closed_ends(self) -> tuple[float, ...]:
        return () if self.limit is None else (self.limit,)

    def interval(self, value: Floats, margin: Floats) -> tuple[Floats, Floats]:
        factor = np.exp(margin / value)
        return value / factor, value * factor

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        return origin * np.exp(steps)

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        return np.log(value / origin)


class PositiveBound(Positive):
    """A positive number at which the support ends."""

    bounds_support = True


class Probability(Domain):
    """A parameter of a `Family` that lies from 0 to 1.

    It is searched for, and its intervals are taken, on the logit scale.

    Parameters
    ----------
    zero, one : bool, default True
        Whether it may be exactly 0, and exactly 1. The log density must hold at each end that is
        allowed. A fit that ends at one has the status "boundary".

    Examples
    --------
    >>> class Failures(ef.Family):
    ...     p = ef.Probability(zero=False, one=False)
    ...     support = ef.Integers(0, np.inf)
    ...
    ...     def log_density(self, x):
    ...         return np.log(self.p) + x * np.log1p(-self.p)
    >>> Failures.domains
    {'p': Probability(zero=False, one=False)}
    >>> Failures(p=1)
    Traceback (most recent call last):
    ValueError: p must be in (0, 1), not 1
    """

    def __init__(self, zero: bool = True, one: bool = True) -> None:
        for name, allowed in (("zero", zero), ("one", one)):
            if not isinstance(allowed, bool | np.bool_):
                raise TypeError(
                    f"{name} must be True or False, not {allowed!r}. It says whether the "
                    "parameter may take that end of the range."
                )
        self.zero, self.one = zero, one
        self.text = f"in {'[' if zero else '('}0, 1{']' if one else ')'}"

    def __repr__(self) -> str:
        ends = {"zero": self.zero, "one": self.one}
        arguments = ", ".join(f"{name}=False" for name, allowed in ends.items() if not allowed)
        return f"{type(self).__name__}({arguments})"

    def contains(self, value: Floats) -> Bools:
        above = value >= 0 if self.zero else value > 0
        below = value <= 1 if self.one else value < 1
        return above & below

    def on_boundary(self, value: Floats) -> Bools:
        at_end: Bools = (value == 0) | (value == 1)
        return at_end

    def closed_ends(self) -> tuple[float, ...]:
        return tuple(end for end, allowed in ((0.0, self.zero), (1.0, self.one)) if allowed)

    def interval(self, value: Floats, margin: Floats) -> tuple[Floats, Floats]:
        logit, margin = special.logit(value), margin / (value * (1 - value))
        return special.expit(logit - margin), special.expit(logit + margin)

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        return special.expit(special.logit(origin) + steps)

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        return special.logit(value) - special.logit(origin)


class _Standardised(NamedTuple):
    """A bounded value as `shift + stretch * value`, for a value in a standard domain."""

    domain: Real | Positive | Probability
    value: Floats
    shift: float
    stretch: float


class Between(Domain):
    """Numbers of a given shape within bounds, which may be infinite."""

    def __init__(self, low: float, high: float, ndim: int) -> None:
        self.low, self.high, self.ndim = low, high, ndim
        self.text = f"finite, and from {low} to {high}"

    def contains(self, value: Floats) -> Bools:
        entries = np.isfinite(value) & (value >= self.low) & (value <= self.high)
        inside: Bools = np.all(entries, axis=tuple(range(-self.ndim, 0)))
        return inside

    def on_boundary(self, value: Floats) -> Bools:
        at_end: Bools = (value == self.low) | (value == self.high)
        return at_end

    def closed_ends(self) -> tuple[float, ...]:
        return tuple(end for end in (self.low, self.high) if np.isfinite(end))

    def _standardised(self, value: Floats) -> _Standardised:
        if np.isfinite(width := self.high - self.low):
            return _Standardised(Probability(), (value - self.low) / width, self.low, width)
        if self.low > -np.inf:
            return _Standardised(Positive(), value - self.low, self.low, 1)
        if self.high < np.inf:
            return _Standardised(Positive(), self.high - value, self.high, -1)
        return _Standardised(Real(), value, 0, 1)

    def interval(self, value: Floats, margin: Floats) -> tuple[Floats, Floats]:
        standard, inner, shift, stretch = self._standardised(value)
        ends = standard.interval(inner, margin / abs(stretch))
        first, second = (shift + stretch * end for end in ends)
        return np.minimum(first, second), np.maximum(first, second)

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        standard, inner, shift, stretch = self._standardised(origin)
        far = shift + stretch * standard.moved(inner, steps, unit)
        if isinstance(standard, Real):
            return far
        # A short step is added to the origin, which keeps its digits between distant bounds.
        change = inner * np.expm1(steps)
        if isinstance(standard, Probability):
            change = change * (1 - inner) / (1 + change)
        near = origin + stretch * change
        return np.clip(np.where(np.abs(steps) < 0.5, near, far), self.low, self.high)

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        standard, inner, _, _ = self._standardised(origin)
        return standard.position(inner, self._standardised(value).value, unit)


class OpenInterval(Between):
    """A number strictly between two finite bounds."""

    def __init__(self, low: float, high: float) -> None:
        super().__init__(low, high, ndim=0)
        self.text = f"strictly between {low} and {high}"

    def contains(self, value: Floats) -> Bools:
        return (value > self.low) & (value < self.high)

    def closed_ends(self) -> tuple[float, ...]:
        return ()
