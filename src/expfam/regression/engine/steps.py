"""Newton's step from a pass's sums, made to go uphill and kept from going too far."""

from __future__ import annotations

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.regression.engine.information import SINGULAR, Information, Inverse, dot

LEAST_CURVATURE = 1e-8  # of a direction that has none, as a share of the diagonal
LONGEST = 4.0  # of a step in a logarithm or a logit, beyond which a quadratic means nothing


class Quadratic:
    """Some groups' objectives to second order, in the coefficients that move.

    `pinned` is a combination of the coefficients that no step may change.
    """

    def __init__(
        self,
        gradient: Floats,
        information: Information,
        moves: Bools,
        owners: Ints,
        n: Floats,
        least: float = LEAST_CURVATURE,
        pinned: Floats | None = None,
    ) -> None:
        self.moves, self.pinned = moves, pinned
        self.gradient = np.where(moves, gradient, 0)
        self.information = self.convex = information.restricted(moves)
        self.inverse = self.information.inverse()
        self.is_concave: Bools = self.inverse.pivot > SINGULAR
        if not self.is_concave.all():
            wrong = ~self.is_concave
            # Where there is no curvature, the square of a row's mean slope has the same units.
            floors = 1e-2 * self.gradient[wrong] ** 2 / n[wrong, None]
            repaired = self.information.take(wrong).repaired(owners, floors, least)
            self.convex = Information(*(part.copy() for part in self.information))
            self.convex.matrix[wrong], self.convex.diagonal[wrong] = repaired
            self.inverse = self.convex.inverse()

    def _solve(self, inverse: Inverse, moves: Bools, vectors: Floats) -> Floats:
        found = inverse.solve(np.where(moves, vectors, 0))
        if self.pinned is not None:
            pinned = np.where(moves, self.pinned, 0)
            along = inverse.solve(pinned)
            # One that is held already pins nothing.
            size = dot(along, pinned)
            found = found - along * (dot(found, pinned) / np.where(size > 0, size, 1))[..., None]
        return np.where(moves, found, 0)

    def newton_step(self) -> Floats:
        """To the maximum."""
        return self._solve(self.inverse, self.moves, self.gradient)

    def solve_in(self, group: int, vectors: Floats) -> Floats:
        """One group's inverse, times each row of the vectors."""
        own = slice(group, group + 1)
        return self._solve(self.inverse.take(own), self.moves[own], vectors)

    def gain(self, step: Floats) -> Floats:
        """What it promises for a step."""
        return dot(step, self.gradient - self.convex.times(step) / 2)

    def shortened(self, step: Floats, is_capped: Bools, only_whole: bool) -> Floats:
        """With no capped coefficient moving further than LONGEST: the better of two such steps."""
        excess = np.abs(step * is_capped).max(axis=-1) / LONGEST
        if not (excess > 1).any():
            return step
        scaled: Floats = step / np.maximum(excess, 1)[:, None]
        if only_whole:
            return scaled
        clipped = np.where(is_capped, np.clip(step, -LONGEST, LONGEST), step)
        is_better = self.gain(clipped) > self.gain(scaled)
        return np.where(is_better[:, None], clipped, scaled)
