"""The ranges of parameters. A model declares each parameter as a class attribute of one."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

# How far a given probability vector, direction or covariance may be from exact: float32 rounding.
ROUNDING = 1e-6


class Domain:
    """Any finite number. Values may have leading batch axes."""

    ndim = 0  # axes of one value
    text = "a finite number"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        # An instance keeps its value under the same name, which hides this.
        return self

    def contains(self, value: Any) -> Any:
        return (value > -np.inf) & (value < np.inf)

    def on_boundary(self, value: Any) -> Any:
        """For each entry, whether it is a limit at which the Fisher information says nothing."""
        return np.zeros(np.shape(value), bool)

    def dimension(self, shape: tuple[int, ...]) -> int:
        """The free numbers in one value of this shape."""
        return int(np.prod(shape))

    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        """value ± margin to first order, but inside the range."""
        return value - margin, value + margin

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
    pass


class Angle(Domain):
    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        """An arc, of one turn at most."""
        return super().interval(value, np.minimum(margin, np.pi))


class Positive(Domain):
    """Above 0. `limit`, which may be 0 or infinity, is allowed too."""

    def __init__(self, limit: float | None = None) -> None:
        self.limit = limit
        self.text = "finite and at least 0" if limit == 0 else "above 0"
        if limit is None:
            self.text = "finite and above 0"

    def contains(self, value: Any) -> Any:
        inside = (value > 0) & (value < np.inf)
        return inside if self.limit is None else inside | (value == self.limit)

    def on_boundary(self, value: Any) -> Any:
        return (value == 0) | (value == np.inf)

    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        factor = np.exp(margin / value)
        return value / factor, value * factor


class Probability(Domain):
    def __init__(self, zero: bool = True, one: bool = True) -> None:
        self.zero, self.one = zero, one
        self.text = f"in {'[' if zero else '('}0, 1{']' if one else ')'}"

    def contains(self, value: Any) -> Any:
        return (value >= 0 if self.zero else value > 0) & (value <= 1 if self.one else value < 1)

    def on_boundary(self, value: Any) -> Any:
        return (value == 0) | (value == 1)

    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        logit, margin = special.logit(value), margin / (value * (1 - value))
        return special.expit(logit - margin), special.expit(logit + margin)


class RealVector(Domain):
    ndim = 1
    text = "a vector of finite numbers"

    def contains(self, value: Any) -> Any:
        return np.isfinite(value).all(axis=-1)


class Concentrations(Positive):
    ndim = 1

    def __init__(self) -> None:
        super().__init__()
        self.text = "a vector of two or more finite numbers above 0"

    def contains(self, value: Any) -> Any:
        return super().contains(value).all(axis=-1) & (value.shape[-1] > 1)


class Simplex(Probability):
    ndim = 1

    def __init__(self) -> None:
        super().__init__()
        self.text = "a vector of probabilities that sum to 1"

    def contains(self, value: Any) -> Any:
        return (value >= 0).all(axis=-1) & (np.abs(value.sum(axis=-1) - 1) <= ROUNDING)

    def dimension(self, shape: tuple[int, ...]) -> int:
        return shape[0] - 1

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
        return symmetric & (np.linalg.eigvalsh(correlation)[..., 0] > 2e-15 * size)

    def dimension(self, shape: tuple[int, ...]) -> int:
        return shape[0] * (shape[0] + 1) // 2

    def interval(self, value: Any, margin: Any) -> tuple[Any, Any]:
        diagonal = np.eye(value.shape[-1], dtype=bool)
        low, high = Positive().interval(value, margin)
        return np.where(diagonal, low, value - margin), np.where(diagonal, high, value + margin)

    def tidy(self, value: np.ndarray) -> np.ndarray:
        return value / 2 + value.swapaxes(-1, -2) / 2
