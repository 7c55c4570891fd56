"""What Categorical and Multinomial share: probabilities that sum to 1, and their logits."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Floats, Values
from expfam.core.array_domains import Simplex
from expfam.core.components import TakesPseudocount
from expfam.core.protocols import M
from expfam.data.containers import as_data
from expfam.data.logsumexp import logsumexp
from expfam.families.base import SimpleFamily
from expfam.families.matrices import diagonal, outer
from expfam.families.natural import SimpleExponentialFamily


def _user_vector(given: Any) -> Floats:
    return np.atleast_1d(as_data(given).floats())


class Proportions(SimpleExponentialFamily[M], SimpleFamily[M], TakesPseudocount[M]):
    """Rows of one or more trials, each with one of k outcomes.

    The minimal η is log(probs[j] / probs[-1]) for all but the last j.
    """

    probs = Simplex()

    @abstractmethod
    def _outcome_counts(self, summary: M) -> Floats:
        """The total weight of each outcome."""

    def smoothed(self, summary: M, pseudocount: float) -> Values:
        counts = self._outcome_counts(summary) + pseudocount
        return {"probs": counts / counts.sum(axis=-1, keepdims=True)}

    def log_prior(self) -> float:
        return float(np.log(self.probs).sum())

    @property
    def overcomplete(self) -> Floats:
        """The k natural parameters log(probs). Adding a constant to them all changes nothing.

        Examples
        --------
        >>> ef.Categorical(probs=[0.25, 0.75]).overcomplete.round(3)
        array([-1.386, -0.288])
        """
        return self._over_batch("overcomplete", lambda: np.log(self.probs), 1)

    def from_overcomplete(self, theta: Any) -> Self:
        """The model whose probabilities are proportional to exp(theta).

        Parameters
        ----------
        theta : array
            The k overcomplete parameters, along the last axis. They may hold -inf.

        Returns
        -------
        Model

        Examples
        --------
        >>> ef.Categorical().from_overcomplete([3, 3, -np.inf])
        Categorical(states=(0, 1, 2), probs=[0.5, 0.5, 0.0])
        """
        theta, size = _user_vector(theta), self.natural_size
        if size is not None and theta.shape[-1] != size + 1:
            raise ValueError(f"theta needs {size + 1} entries, but has shape {theta.shape}")
        with np.errstate(all="ignore"):
            values = {"probs": special.softmax(theta, axis=-1)}
            return self._with_valid_values(values, ValueError, f"theta = {theta}")

    @staticmethod
    def to_overcomplete(eta: Any) -> Floats:
        """The k overcomplete parameters from the minimal k - 1.

        Parameters
        ----------
        eta : array
            The minimal parameters, along the last axis.

        Returns
        -------
        array
            With the last entry at 0.

        Examples
        --------
        >>> ef.Categorical.to_overcomplete([1, 2])
        array([1., 2., 0.])
        """
        eta = _user_vector(eta)
        return np.concatenate([eta, np.zeros((*eta.shape[:-1], 1))], axis=-1)

    @staticmethod
    def to_minimal(theta: Any) -> Floats:
        """The minimal k - 1 natural parameters from any k.

        Parameters
        ----------
        theta : array
            Overcomplete parameters, along the last axis. The last of them must be finite.

        Returns
        -------
        array

        Examples
        --------
        >>> ef.Categorical.to_minimal([2, 3, 1])
        array([1., 2.])
        """
        logits = _user_vector(theta)
        if (logits == np.inf).any() or (logits[..., -1:] == -np.inf).any():
            raise ValueError("theta must be below infinity, and its last entry finite")
        with np.errstate(over="ignore"):
            return logits[..., :-1] - logits[..., -1:]

    @abstractmethod
    def _n_trials(self) -> int:
        """The trials in one row."""

    def _trial_covariance(self) -> Floats:
        """That of the indicators of one trial's outcome."""
        return diagonal(self.probs) - outer(self.probs)

    def estimate_dependence(self, summary: M, free: tuple[str, ...]) -> Floats | None:
        return self._trial_covariance()

    def _natural(self) -> Floats:
        return self.to_minimal(np.log(self.probs))

    def values_from_natural(self, eta: Floats) -> Values:
        return {"probs": special.softmax(self.to_overcomplete(eta), axis=-1)}

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return self._n_trials() * np.logaddexp(0, logsumexp(eta, axis=-1))

    def _extended_log_partition(self, eta: Floats) -> Floats:
        """Every η is in the domain, and NaN carries through."""
        return self.unchecked_log_partition(eta)

    def _moments(self) -> Floats:
        return self._n_trials() * self.probs[..., :-1]

    def values_from_moments(self, mu: Floats) -> Values:
        probs = mu / self._n_trials()
        last = 1 - probs.sum(axis=-1, keepdims=True)
        return {"probs": np.concatenate([probs, np.where(np.abs(last) < 1e-15, 0, last)], axis=-1)}

    def _fisher(self) -> Floats:
        return self._n_trials() * self._trial_covariance()[..., :-1, :-1]

    def _kl(self, other: Self) -> Floats:
        per_trial: Floats = kernels.poisson_divergence(self.probs, other.probs).sum(axis=-1)
        return self._n_trials() * per_trial
