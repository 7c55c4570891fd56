"""The ranges of parameters. A model declares each parameter as a class attribute of one."""

from __future__ import annotations

from typing import Any, Self, overload

import numpy as np
from scipy import linalg, special

from expfam._types import Floats
from expfam.data.blas import blas_for

# How far a given probability vector, direction or covariance may be from exact: float32 rounding.
ROUNDING = 1e-6


class Domain:
    """Any finite number. Values may have leading batch axes."""

    ndim = 0  # axes of one value
    text = "a finite number"
    bounds_support = False  # whether the parameter is an end of the support, with no gradient

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Floats: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self | Floats:
        # Only for type checkers: a model keeps its value under the same name, which hides this.
        # The value is None while the parameter is free, which formulas need not allow for.
        return self

    def contains(self, value: Any) -> Any:
        return (value > -np.inf) & (value < np.inf)

    def on_boundary(self, value: Any) -> Any:
        """For each entry, whether it is a limit at which the Fisher information says nothing."""
        return np.zeros(np.shape(value), bool)

    def closed_ends(self) -> tuple[float, ...]:
        """The limits that an entry may take, though no finite step reaches them."""
        return ()

    def dimension(self, shape: tuple[int, ...]) -> int:
        """The free numbers in one value of this shape."""
        return int(np.prod(shape))

    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        """value ± margin to first order, but inside the range."""
        return value - margin, value + margin

    def movable(self, origin: Any) -> np.ndarray:
        """A flag for each coordinate about an origin: off where it is redundant or at a limit."""
        return ~np.asarray(self.on_boundary(origin))

    def moved(self, origin: Any, steps: np.ndarray, unit: Any) -> Any:
        """The value at these coordinates. `unit` is the model's measure of a location."""
        return origin + unit * steps

    def position(self, origin: Any, value: Any, unit: Any) -> Any:
        """The coordinates of a value."""
        return (value - origin) / unit

    def approaching(self, limit: float) -> list[float]:
        """Values in the range, ever nearer to a limit of it."""
        gaps = 10.0 ** -np.arange(1, 300)
        nearby = 1 / gaps if limit == np.inf else limit + np.outer(gaps, [1, -1]).ravel()
        return [value for value in nearby if self.contains(value)]

    def ordered(self, value: float, first: float, second: float) -> tuple[float, float]:
        """The ends of an interval about a value."""
        return min(first, second), max(first, second)

    def tidy(self, value: np.ndarray) -> np.ndarray:
        """Remove the rounding from a value that was given."""
        return value

    def checked(self, name: str, given: Any) -> Any:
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
    """Any finite number."""


class RealBound(Real):
    """A number at which the support ends."""

    bounds_support = True


class Angle(Domain):
    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        """An arc, of one turn at most."""
        return super().interval(value, np.minimum(margin, np.pi))

    def moved(self, origin: Any, steps: np.ndarray, unit: Any) -> Any:
        angle = origin + 2 * np.arctan(steps / 2)  # as a UnitVector moves
        return np.where(np.abs(angle) > np.pi, np.arctan2(np.sin(angle), np.cos(angle)), angle)

    def position(self, origin: Any, value: Any, unit: Any) -> Any:
        return 2 * np.tan((value - origin) / 2)

    def ordered(self, value: float, first: float, second: float) -> tuple[float, float]:
        return value - (value - first) % (2 * np.pi), value + (second - value) % (2 * np.pi)


class Positive(Domain):
    """Above 0. `limit`, which may be 0 or infinity, is allowed too."""

    def __init__(self, limit: float | None = None) -> None:
        self.limit = limit
        self.text = "finite and at least 0" if limit == 0 else "above 0"
        if limit is None:
            self.text = "finite and above 0"

    def contains(self, value: Any) -> Any:
        inside = (value > 0.0) & (value < np.inf)
        return inside if self.limit is None else inside | (value == self.limit)

    def on_boundary(self, value: Any) -> Any:
        return (value == 0) | (value == np.inf)

    def closed_ends(self) -> tuple[float, ...]:
        return () if self.limit is None else (self.limit,)

    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        factor = np.exp(margin / value)
        return value / factor, value * factor

    def moved(self, origin: Any, steps: np.ndarray, unit: Any) -> Any:
        return origin * np.exp(steps)

    def position(self, origin: Any, value: Any, unit: Any) -> Any:
        return np.log(value / origin)


class PositiveBound(Positive):
    """A positive number at which the support ends."""

    bounds_support = True


class Probability(Domain):
    """From 0 to 1."""

    def __init__(self, zero: bool = True, one: bool = True) -> None:
        self.zero, self.one = zero, one
        self.text = f"in {'[' if zero else '('}0, 1{']' if one else ')'}"

    def contains(self, value: Any) -> Any:
        return (value >= 0 if self.zero else value > 0) & (value <= 1 if self.one else value < 1)

    def on_boundary(self, value: Any) -> Any:
        return (value == 0) | (value == 1)

    def closed_ends(self) -> tuple[float, ...]:
        return tuple(end for end, allowed in ((0.0, self.zero), (1.0, self.one)) if allowed)

    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        logit, margin = special.logit(value), margin / (value * (1 - value))
        return special.expit(logit - margin), special.expit(logit + margin)

    def moved(self, origin: Any, steps: np.ndarray, unit: Any) -> Any:
        return special.expit(special.logit(origin) + steps)

    def position(self, origin: Any, value: Any, unit: Any) -> Any:
        return special.logit(value) - special.logit(origin)


class Between(Domain):
    """Numbers of a given shape within bounds, which may be infinite."""

    def __init__(self, low: float, high: float, ndim: int) -> None:
        self.low, self.high, self.ndim = low, high, ndim
        self.text = f"finite, and from {low} to {high}"

    def contains(self, value: Any) -> Any:
        inside = np.isfinite(value) & (value >= self.low) & (value <= self.high)
        return np.all(inside, axis=tuple(range(-self.ndim, 0)))

    def on_boundary(self, value: Any) -> Any:
        return (value == self.low) | (value == self.high)

    def closed_ends(self) -> tuple[float, ...]:
        return tuple(end for end in (self.low, self.high) if np.isfinite(end))

    def _line(self, value: Any) -> tuple[Domain, Any, float, float]:
        """A simpler domain, the value in it, and the shift and stretch that lead back."""
        if np.isfinite(self.high - self.low):
            simpler, shift, stretch = Probability(), self.low, self.high - self.low
            return simpler, (value - shift) / stretch, shift, stretch
        if self.low > -np.inf:
            return Positive(), value - self.low, self.low, 1
        if self.high < np.inf:
            return Positive(), self.high - value, self.high, -1
        return Real(), value, 0, 1

    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        simpler, inner, shift, stretch = self._line(value)
        ends = [shift + stretch * end for end in simpler.interval(inner, margin / abs(stretch))]
        return np.minimum(*ends), np.maximum(*ends)

    def moved(self, origin: Any, steps: np.ndarray, unit: Any) -> Any:
        simpler, inner, shift, stretch = self._line(origin)
        far = shift + stretch * simpler.moved(inner, steps, unit)
        if type(simpler) is Real:
            return far
        # A short step is added to the origin, which keeps its digits between distant bounds.
        change = inner * np.expm1(steps)
        if type(simpler) is Probability:
            change = change * (1 - inner) / (1 + change)
        near = origin + stretch * change
        return np.clip(np.where(np.abs(steps) < 0.5, near, far), self.low, self.high)

    def position(self, origin: Any, value: Any, unit: Any) -> Any:
        simpler, inner, _, _ = self._line(origin)
        return simpler.position(inner, self._line(value)[1], unit)


class RealVector(Domain):
    ndim = 1
    text = "a vector of finite numbers"

    def contains(self, value: Any) -> Any:
        return np.isfinite(value).all(axis=-1)

    def moved(self, origin: Any, steps: np.ndarray, unit: Any) -> Any:
        """The unit is a square matrix, or a number."""
        return origin + (steps @ unit.T if np.ndim(unit) else steps * unit)

    def position(self, origin: Any, value: Any, unit: Any) -> Any:
        if not np.ndim(unit):
            return (value - origin) / unit
        scale = np.abs(unit).max(axis=1)
        return np.linalg.solve(unit / scale[:, None], (value - origin) / scale)


class Concentrations(Positive):
    ndim = 1

    def __init__(self) -> None:
        super().__init__()
        self.text = "a vector of two or more finite numbers above 0"

    def contains(self, value: Any) -> Any:
        return super().contains(value).all(axis=-1) & (value.shape[-1] > 1)


class Simplex(Probability):
    """Probabilities that sum to 1 along the last axis."""

    def __init__(self, ndim: int = 1) -> None:
        super().__init__()
        self.ndim = ndim
        self.text = f"{'a vector' if ndim == 1 else 'rows'} of probabilities that sum to 1"

    def contains(self, value: Any) -> Any:
        rows = (value >= 0).all(axis=-1) & (np.abs(value.sum(axis=-1) - 1) <= ROUNDING)
        return rows.all(axis=tuple(range(1 - self.ndim, 0)))

    def on_boundary(self, value: Any) -> Any:
        return super().on_boundary(value) & (np.shape(value)[-1] > 1)

    def dimension(self, shape: tuple[int, ...]) -> int:
        return int(np.prod(shape[:-1])) * (shape[-1] - 1)

    def movable(self, origin: Any) -> np.ndarray:
        return (origin > 0) & (np.arange(origin.shape[-1]) != origin.argmax(-1, keepdims=True))

    def moved(self, origin: Any, steps: np.ndarray, unit: Any) -> Any:
        return special.softmax(np.log(origin) + steps, axis=-1)

    def position(self, origin: Any, value: Any, unit: Any) -> Any:
        steps = np.log(value / origin)
        return steps - np.take_along_axis(steps, origin.argmax(-1, keepdims=True), -1)

    def tidy(self, value: np.ndarray) -> np.ndarray:
        return _rescaled(value, value.sum(axis=-1, keepdims=True))


class UnitVector(Domain):
    ndim = 1
    text = "a vector of length 1, with two or more entries"

    def contains(self, value: Any) -> Any:
        return (np.abs(np.linalg.norm(value, axis=-1) - 1) <= ROUNDING) & (value.shape[-1] > 1)

    def dimension(self, shape: tuple[int, ...]) -> int:
        return shape[0] - 1

    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        return np.maximum(value - margin, -1), np.minimum(value + margin, 1)

    @staticmethod
    def reflected(origin: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """The reflection that swaps the origin and the first axis."""
        sign = np.copysign(1, origin[0])
        normal = origin + sign * np.eye(1, len(origin))[0]
        return sign * ((vectors @ normal / (1 + abs(origin[0])))[..., None] * normal - vectors)

    def movable(self, origin: Any) -> np.ndarray:
        return np.ones(len(origin) - 1, bool)

    def moved(self, origin: Any, steps: np.ndarray, unit: Any) -> Any:
        """By stereographic projection, which reaches all but the opposite direction."""
        square = (steps**2).sum(axis=-1, keepdims=True) / 4
        return self.reflected(origin, np.concatenate([1 - square, steps], -1) / (1 + square))

    def position(self, origin: Any, value: Any, unit: Any) -> Any:
        turned = self.reflected(origin, value)
        return 2 * turned[1:] / (1 + turned[0])

    def tidy(self, value: np.ndarray) -> np.ndarray:
        return _rescaled(value, np.linalg.norm(value, axis=-1, keepdims=True))


def _rescaled(value: np.ndarray, size: np.ndarray) -> np.ndarray:
    # A value that is exact but for float64 rounding keeps its bits.
    return value / np.where(np.abs(size - 1) < 1e-14, 1, size)


def correlation_of(cov: np.ndarray) -> np.ndarray:
    """An entry with no variance is uncorrelated with the others."""
    sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    sd = np.where(sd == 0, np.inf, sd)
    return cov / sd[..., :, None] / sd[..., None, :]


def cholesky(cov: np.ndarray) -> np.ndarray:
    """Through the correlations, so that the columns' units do not matter."""
    sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    return sd[..., :, None] * np.linalg.cholesky(correlation_of(cov))


class Covariance(Domain):
    ndim = 2
    text = "a symmetric, positive-definite matrix"

    def contains(self, value: Any) -> Any:
        size = value.shape[-1]
        if value.shape[-2] != size:
            return np.False_
        # On the correlations, so that the columns' units do not matter.
        correlation = correlation_of(value)
        asymmetry = np.abs(correlation - correlation.swapaxes(-1, -2)).max(axis=(-2, -1))
        symmetric = asymmetry <= ROUNDING
        correlation = np.where(symmetric[..., None, None], correlation, 0)
        with blas_for(size):
            return symmetric & (np.linalg.eigvalsh(correlation)[..., 0] > 2e-15 * size)

    def dimension(self, shape: tuple[int, ...]) -> int:
        return shape[0] * (shape[0] + 1) // 2

    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        diagonal = np.eye(value.shape[-1], dtype=bool)
        low, high = Positive().interval(value, margin)
        return np.where(diagonal, low, value - margin), np.where(diagonal, high, value + margin)

    def movable(self, origin: Any) -> np.ndarray:
        return np.ones(self.dimension(origin.shape), bool)

    def moved(self, origin: Any, steps: np.ndarray, unit: Any) -> Any:
        """The coordinates fill a triangular whitener, with logarithms on its diagonal."""
        whitener = np.zeros((*steps.shape[:-1], *origin.shape))
        rows, columns = np.tril_indices(len(origin))
        whitener[..., rows, columns] = np.where(
            rows == columns, np.exp(-np.clip(steps, -300, 300)), -steps
        )
        # Transposed, so that the solve needs no pivots.
        root = np.linalg.inv(whitener.swapaxes(-1, -2)) @ cholesky(origin).T
        return self.tidy(root.swapaxes(-1, -2) @ root)

    def position(self, origin: Any, value: Any, unit: Any) -> Any:
        whitener = linalg.solve_triangular(cholesky(value), cholesky(origin), lower=True)
        rows, columns = np.tril_indices(len(origin))
        return -np.where(rows == columns, np.log(np.diag(whitener))[rows], whitener[rows, columns])

    def tidy(self, value: np.ndarray) -> np.ndarray:
        return value / 2 + value.swapaxes(-1, -2) / 2
