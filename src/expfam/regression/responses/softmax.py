"""A target of labels. Each state but the first has a predictor: its log odds to the first."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Floats
from expfam.core.linking import RowLaw
from expfam.regression.design.rows import Targets
from expfam.regression.responses.base import Law, Response, Sample


def log_probabilities(eta: Floats) -> Floats:
    """Of every state, along the first axis."""
    logs: Floats = special.log_softmax(np.concatenate([np.zeros_like(eta[:1]), eta]), axis=0)
    return logs


def log_odds(counts: Floats) -> Floats:
    """The predictors that suit these counts of the states, along a last axis. They are finite."""
    smoothed = counts + 0.5 * np.minimum(counts.sum(axis=-1, keepdims=True) / 10, 1)
    odds: Floats = np.log(smoothed[..., 1:] / smoothed[..., :1])
    return odds


class Softmax(Response):
    """The targets are the numbers of the states."""

    has_deviance = True

    def __init__(self, n_states: int) -> None:
        self.n_predictors = n_states - 1

    def law(self, is_expected: bool = False) -> Law:
        return RowLaw.SOFTMAX_ROWS, kernels.Link.LOGIT_LINK, 0, False, None

    def log_densities(self, targets: Targets, eta: Floats) -> Floats:
        states = np.maximum(targets.low, 0).astype(np.intp)
        own: Floats = np.take_along_axis(log_probabilities(eta), states[None], axis=0)[0]
        return own

    def guess(self, sample: Sample) -> Floats:
        states = range(self.n_predictors + 1)
        return log_odds(np.column_stack([sample.sums(sample.values == state) for state in states]))

    def harmless_moves(self, targets: Targets) -> Iterator[Floats]:
        """A row's own state must gain on each of the others."""
        states = np.arange(self.n_predictors + 1)[:, None]
        own = (states == targets.low).astype(np.float64)
        for other in range(self.n_predictors + 1):
            yield (own - (states == other))[1:]
