"""Monte Carlo errors and R-hat, from the means of batches of sweeps."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from expfam.errors import ConvergenceWarning, warn

BATCHES = 10  # in each chain; the first and the last five are its two halves
MIXED = 1.05  # the largest R-hat of chains that agree


class Estimate(NamedTuple):
    mean: Any
    stderr: Any
    r_hat: Any


@np.errstate(all="ignore")
def estimate(means: np.ndarray, squares: np.ndarray) -> Estimate:
    """From the mean and the mean square of each batch, both of shape (chains, BATCHES, ...)."""
    n_chains, halves = len(means), (-1, BATCHES // 2, *means.shape[2:])
    half_means = means.reshape(halves).mean(axis=1)
    within = np.maximum(squares.reshape(halves).mean(axis=1) - half_means**2, 0).mean(axis=0)
    between = half_means.var(axis=0, ddof=1)
    r_hat = np.sqrt(1 + np.where(between > 0, between / within, 0))
    # Batches understate the error of chains that mix slowly, and few halves give a rough one.
    by_batch = means.var(axis=(0, 1), ddof=1) / (n_chains * BATCHES)
    return Estimate(
        means.mean(axis=(0, 1)), np.sqrt(np.maximum(by_batch, between / (2 * n_chains))), r_hat
    )


def check_mixing(r_hat: float, what: str) -> None:
    if r_hat > MIXED:
        warn(
            f"The chains disagree about {what} (R-hat {r_hat:.3g}): they are stuck in different "
            "modes, or need more sweeps. The estimate and its error are not to be trusted.",
            ConvergenceWarning,
        )
