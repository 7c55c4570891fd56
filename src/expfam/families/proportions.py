"""What Categorical and Multinomial share: probabilities that sum to 1, and their logits."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Simplex
from expfam.data.columns import as_data
from expfam.data.logsumexp import logsumexp
from expfam.families.base import SimpleFamily
from expfam.families.matrices import diagonal, outer
from expfam.families.natural import SimpleExponentialFamily


class Proportions(SimpleExponentialFamily, SimpleFamily):
    """The minimal η is log(probs[j] / probs[-1]) for all but the last j."""

    probs = Simplex()

    @property
    def overcomplete(self) -> np.ndarray:
        """The k natural parameters log(probs). Adding a constant to them all changes nothing."""
        return self._over_batch("overcomplete", lambda: np.log(self.probs), 1)

    def from_overcomplete(self, theta: Any) -> Self:
        """The model whose probabilities are proportional to exp(theta), which may hold -inf."""
        theta = np.atleast_1d(as_data(theta).floats())
        if self.natural_size not in (None, theta.shape[-1] - 1):
            raise ValueError(
                f"theta needs {self.natural_size + 1} entries, but has shape {theta.shape}"
            )
        with np.errstate(all="ignore"):
            values = {"probs": special.softmax(theta, axis=-1)}
            return self._with_valid_values(values, ValueError, f"theta = {theta}")

    @staticmethod
    def to_overcomplete(eta: Any) -> np.ndarray:
        """k natural parameters from the minimal k - 1, with the last at 0."""
        eta = np.atleast_1d(as_data(eta).floats())
        return np.concatenate([eta, np.zeros((*eta.shape[:-1], 1))], axis=-1)

    @staticmethod
    def to_minimal(theta: Any) -> np.ndarray:
        """The minimal k - 1 natural parameters from any k."""
        theta = np.atleast_1d(as_data(theta).floats())
        if (theta == np.inf).any() or (theta[..., -1:] == -np.inf).any():
            raise ValueError("theta must be below infinity, and its last entry finite")
        with np.errstate(over="ignore"):
            return theta[..., :-1] - theta[..., -1:]

    @abstractmethod
    def _draws(self) -> int:
        """The trials in one row."""

    def _draw_covariance(self) -> np.ndarray:
        """Of the indicators of one draw."""
        return diagonal(self.probs) - outer(self.probs)

    def estimate_dependence(self, summary: Any, free: tuple[str, ...]) -> Any:
        return self._draw_covariance()

    def _natural(self) -> np.ndarray:
        return self.to_minimal(np.log(self.probs))

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {"probs": special.softmax(self.to_overcomplete(eta), axis=-1)}

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return self._draws() * np.logaddexp(0, logsumexp(eta, axis=-1))

    def _extended_log_partition(self, eta: np.ndarray) -> Any:
        return self.unchecked_log_partition(eta)  # every η is in the domain, and NaN carries through

    def _moments(self) -> np.ndarray:
        return self._draws() * self.probs[..., :-1]

    def values_from_moments(self, mu: np.ndarray) -> Values:
        probs = mu / self._draws()
        last = 1 - probs.sum(axis=-1, keepdims=True)
        return {"probs": np.concatenate([probs, np.where(np.abs(last) < 1e-15, 0, last)], axis=-1)}

    def _fisher(self) -> np.ndarray:
        return self._draws() * self._draw_covariance()[..., :-1, :-1]

    def _kl(self, other: Any) -> Any:
        return self._draws() * kernels.poisson_divergence(self.probs, other.probs).sum(axis=-1)
