"""Closed forms for counts and probabilities, whose coordinates are their natural parameters."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats, Ints
from expfam.core.array_domains import Simplex
from expfam.data.columns import Data
from expfam.families.discrete.binomial import Binomial
from expfam.families.discrete.poisson import Poisson
from expfam.families.proportions import Proportions
from expfam.latent.information.terms import Sums, Term, in_turn


class Logits:
    """Coordinates for rows of probabilities that sum to 1. A zero has none."""

    def __init__(self, probs: Floats) -> None:
        self._probs = np.atleast_2d(probs)
        self._rows, columns = np.nonzero(Simplex().movable(self._probs))
        self._movers = self._probs[self._rows, columns]
        self._entries = self._rows * self._probs.shape[1] + columns
        scores = np.zeros((len(columns), *self._probs.shape))
        coordinates = np.arange(len(columns))
        scores[coordinates, self._rows] = -self._movers[:, None]
        scores[coordinates, self._rows, columns] += 1
        # The slopes of the entries' logarithms, and of the entries, with a row for each coordinate.
        self.scores: Floats = scores.reshape(len(columns), self._probs.size)
        self.slopes: Floats = self.scores * self._probs.reshape(-1)

    def sums(self, counts: Floats) -> Sums:
        """Those of outcomes that came this often."""
        counts = counts.reshape(self._probs.shape)
        expected = counts.sum(axis=1)[self._rows] * self._movers
        information = self.scores[:, self._entries] * expected
        return Sums(counts.reshape(-1)[self._entries] - expected, information)


class Outcomes(Term):
    """A label, or the count of each outcome in some trials."""

    def __init__(self, family: Proportions) -> None:
        self._family, self._logits = family, Logits(family.probs)
        super().__init__(in_turn({"probs": self._logits.slopes}))

    def differentiate(self, data: Data, weights: Floats, wanted: Ints) -> tuple[Sums, Floats]:
        x, inside, _ = self._family.screen(data)
        table = self._logits.scores
        if self._family.row_spec.ndim:
            x = np.where(inside[:, None], x, 0.0)
            return self._logits.sums(weights @ x), table @ x[wanted].T
        counts = np.bincount(x, weights * inside, table.shape[1]).astype(np.float64)
        return self._logits.sums(counts), table.take(x[wanted], axis=1) * inside[wanted]


class Count(Term):
    """A count whose score is its excess over the mean, by a logit or by the log of a rate."""

    def __init__(self, family: Binomial | Poisson) -> None:
        ((name, value),) = family.parameter_values().items()
        self._mean, self._var = float(family.mean), float(family.var)
        slope = value * (1 - value) if isinstance(family, Binomial) else value
        super().__init__(in_turn({name: np.full((int(slope > 0), 1), slope)}))

    def differentiate(self, data: Data, weights: Floats, wanted: Ints) -> tuple[Sums, Floats]:
        excess = data.floats() - self._mean
        if not (present := np.isfinite(excess)).all():
            excess, weights = np.where(present, excess, 0), weights * present
        information = np.array([[self._var * weights.sum()]])
        return Sums(np.array([weights @ excess]), information), excess[None, wanted]
