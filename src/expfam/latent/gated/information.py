"""The observed information of a mixture with a gate, by Louis's method."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from expfam._types import Floats
from expfam.core.composite import names_in_part
from expfam.data.block import Block
from expfam.latent.gated.base import GATE
from expfam.latent.gated.design import design_of
from expfam.latent.hidden import Hidden
from expfam.latent.information.mixtures import States
from expfam.latent.information.terms import Sums, in_turn
from expfam.regression.regression import Regression

RowWeights = Callable[[Block], tuple[Floats, Block]]  # each row's weights, and its own columns


class GatedLikelihood:
    """The gate's free coefficients are its first coordinates."""

    def __init__(
        self, gate: Regression, plain: Hidden, row_weights: RowWeights, free: tuple[str, ...]
    ) -> None:
        self._gate, self._plain, self._row_weights = gate, plain, row_weights
        names = names_in_part(GATE, gate, free)
        self._entries = gate.layout.entries(names)
        own = {f"{GATE}.{name}": np.eye(gate.layout.places[name].size) for name in names}
        self._states = States(plain, free, in_turn(own))
        self.moves, self.evaluations = self._states.moves, self._states.evaluations

    def sums_of(self, block: Block) -> Sums:
        """Those of the whole model, on a block."""
        total = Sums.zeros(self._states.size)
        for rows in self._states.pieces(block.n_rows):
            self._add(total, block.part(rows))
        return total

    def _add(self, total: Sums, block: Block) -> None:
        priors, own = self._row_weights(block)
        posteriors, log_density = self._plain.emissions.responsibilities(own.data, priors)
        weights, states = own.row_weights(), self._states
        posteriors = np.where(weights > 0, posteriors, 0)
        total.loglik += float(np.where(weights > 0, log_density, 0) @ weights)
        of_components = states.add_sums(
            total, own.data, posteriors * weights, np.arange(block.n_rows)
        )
        columns = np.where(weights > 0, design_of(self._gate, block.data), 0)
        # The score of the log of each component's weight.
        of_gate = [
            ((state - priors).T[1:, None] * columns).reshape(-1, block.n_rows)[self._entries]
            for state in np.eye(len(posteriors))
        ]
        gradient = sum(
            score @ (weights * share) for score, share in zip(of_gate, posteriors, strict=True)
        )
        information = sum(
            score * (weights * prior) @ score.T
            for score, prior in zip(of_gate, priors.T, strict=True)
        )
        first = np.arange(states.n_own)
        total.add(Sums(np.asarray(gradient), np.asarray(information)), first)
        places = [np.concatenate([first, each]) for each in states.places]
        scores = [np.vstack(pair) for pair in zip(of_gate, of_components, strict=True)]
        total.hidden()[...] += states.mean_and_variance(places, scores, posteriors, weights)[1]
