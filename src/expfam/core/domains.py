"""The ranges of parameters. A model declares each parameter as a class attribute of one.

A domain also lays coordinates about any value in it, the origin, such that every finite step stays
in the range. A `Chart` joins those of a model's parameters into one vector.
"""

from __future__ import annotations

import numbers
from math import prod
from typing import Any, NamedTuple, Self, overload

import numpy as np
from scipy import linalg, special

from expfam._types import Bools, Floats, Shape
from expfam.data.blas import blas_for

# How far a given probability vector, direction or covariance may be from exact: float32 rounding.
ROUNDING = 1e-6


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


class RealVector(Domain):
    """A vector of finite numbers."""

    ndim = 1
    text = "a vector of finite numbers"

    def contains(self, value: Floats) -> Bools:
        inside: Bools = np.all(np.isfinite(value), axis=-1)
        return inside

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        """The unit is a square matrix, or a number."""
        return origin + (steps @ np.transpose(unit) if np.ndim(unit) else steps * unit)

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        if not np.ndim(unit):
            return (value - origin) / unit
        scale = np.abs(unit).max(axis=1)  # so that the columns' units do not matter
        steps: Floats = np.linalg.solve(unit / scale[:, None], (value - origin) / scale)
        return steps


class RealMatrix(Domain):
    """A matrix of finite numbers."""

    ndim = 2
    text = "a matrix of finite numbers"

    def contains(self, value: Floats) -> Bools:
        inside: Bools = np.all(np.isfinite(value), axis=(-2, -1))
        return inside


class Concentrations(Positive):
    """The parameters of a Dirichlet."""

    ndim = 1

    def __init__(self) -> None:
        super().__init__()
        self.text = "a vector of two or more finite numbers above 0"

    def contains(self, value: Floats) -> Bools:
        inside: Bools = super().contains(value).all(axis=-1) & (value.shape[-1] > 1)
        return inside


class Simplex(Probability):
    """Probabilities that sum to 1 along the last axis."""

    def __init__(self, ndim: int = 1) -> None:
        super().__init__()
        self.ndim = ndim
        self.text = f"{'a vector' if ndim == 1 else 'rows'} of probabilities that sum to 1"

    def contains(self, value: Floats) -> Bools:
        rows = (value >= 0).all(axis=-1) & (np.abs(value.sum(axis=-1) - 1) <= ROUNDING)
        inside: Bools = rows.all(axis=tuple(range(1 - self.ndim, 0)))
        return inside

    def on_boundary(self, value: Floats) -> Bools:
        at_end: Bools = super().on_boundary(value) & (np.shape(value)[-1] > 1)
        return at_end

    def dimension(self, shape: Shape) -> int:
        return prod(shape[:-1]) * (shape[-1] - 1)

    def movable(self, origin: Floats) -> Bools:
        """The largest probability is the reference, against which the others move."""
        others: Bools = np.arange(origin.shape[-1]) != origin.argmax(-1, keepdims=True)
        return (origin > 0) & others

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        return special.softmax(np.log(origin) + steps, axis=-1)

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        log_ratios = np.log(value / origin)
        reference = origin.argmax(-1, keepdims=True)
        steps: Floats = log_ratios - np.take_along_axis(log_ratios, reference, -1)
        return steps

    def tidy(self, value: Floats) -> Floats:
        return _rescaled(value, value.sum(axis=-1, keepdims=True))


class UnitVector(Domain):
    """A direction on the sphere."""

    ndim = 1
    text = "a vector of length 1, with two or more entries"

    def contains(self, value: Floats) -> Bools:
        length = np.linalg.norm(value, axis=-1)
        inside: Bools = (np.abs(length - 1) <= ROUNDING) & (value.shape[-1] > 1)
        return inside

    def dimension(self, shape: Shape) -> int:
        return shape[0] - 1

    def interval(self, value: Floats, margin: Floats) -> tuple[Floats, Floats]:
        return np.maximum(value - margin, -1), np.minimum(value + margin, 1)

    @staticmethod
    def reflected(origin: Floats, vectors: Floats) -> Floats:
        """The reflection that swaps the origin and the first axis."""
        sign = np.copysign(1, origin[0])
        normal = origin + sign * np.eye(1, len(origin))[0]
        along_normal = vectors @ normal / (1 + abs(origin[0]))
        images: Floats = sign * (along_normal[..., None] * normal - vectors)
        return images

    def movable(self, origin: Floats) -> Bools:
        return np.ones(len(origin) - 1, bool)

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        """By stereographic projection, which reaches all but the opposite direction."""
        square = (steps**2).sum(axis=-1, keepdims=True) / 4
        return self.reflected(origin, np.concatenate([1 - square, steps], -1) / (1 + square))

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        turned = self.reflected(origin, value)
        steps: Floats = 2 * turned[1:] / (1 + turned[0])
        return steps

    def tidy(self, value: Floats) -> Floats:
        return _rescaled(value, np.linalg.norm(value, axis=-1, keepdims=True))


def _rescaled(value: Floats, size: Floats) -> Floats:
    # A value that is exact but for float64 rounding keeps its bits.
    return value / np.where(np.abs(size - 1) < 1e-14, 1, size)


def correlation_of(cov: Floats) -> Floats:
    """The correlations. An entry with no variance is uncorrelated with the others."""
    sd: Floats = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    sd = np.where(sd == 0, np.inf, sd)
    return cov / sd[..., :, None] / sd[..., None, :]


def cholesky(cov: Floats) -> Floats:
    """The lower factor, found through the correlations so that the columns' units do not matter."""
    sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    factor: Floats = sd[..., :, None] * np.linalg.cholesky(correlation_of(cov))
    return factor


class Covariance(Domain):
    """A symmetric, positive-definite matrix."""

    ndim = 2
    text = "a symmetric, positive-definite matrix"

    def contains(self, value: Floats) -> Bools:
        size = value.shape[-1]
        if value.shape[-2] != size:
            return np.zeros((), bool)
        # On the correlations, so that the columns' units do not matter.
        correlation = correlation_of(value)
        asymmetry = np.abs(correlation - correlation.swapaxes(-1, -2)).max(axis=(-2, -1))
        symmetric = asymmetry <= ROUNDING
        correlation = np.where(symmetric[..., None, None], correlation, 0)
        with blas_for(size):
            least_eigenvalue = np.linalg.eigvalsh(correlation)[..., 0]
        inside: Bools = symmetric & (least_eigenvalue > 2e-15 * size)
        return inside

    def dimension(self, shape: Shape) -> int:
        return shape[0] * (shape[0] + 1) // 2

    def interval(self, value: Floats, margin: Floats) -> tuple[Floats, Floats]:
        diagonal = np.eye(value.shape[-1], dtype=bool)
        low, high = Positive().interval(value, margin)
        return np.where(diagonal, low, value - margin), np.where(diagonal, high, value + margin)

    def movable(self, origin: Floats) -> Bools:
        return np.ones(self.dimension(origin.shape), bool)

    def moved(self, origin: Floats, steps: Floats, unit: Floats | float) -> Floats:
        """The coordinates fill a triangular whitener, with logarithms on its diagonal."""
        whitener = np.zeros((*steps.shape[:-1], *origin.shape))
        rows, columns = np.tril_indices(len(origin))
        whitener[..., rows, columns] = np.where(
            rows == columns, np.exp(-np.clip(steps, -300, 300)), -steps
        )
        # Transposed, so that the solve needs no pivots.
        root = np.linalg.inv(whitener.swapaxes(-1, -2)) @ cholesky(origin).T
        return self.tidy(root.swapaxes(-1, -2) @ root)

    def position(self, origin: Floats, value: Floats, unit: Floats | float) -> Floats:
        whitener = linalg.solve_triangular(cholesky(value), cholesky(origin), lower=True)
        rows, columns = np.tril_indices(len(origin))
        return -np.where(rows == columns, np.log(np.diag(whitener))[rows], whitener[rows, columns])

    def tidy(self, value: Floats) -> Floats:
        return value / 2 + value.swapaxes(-1, -2) / 2
