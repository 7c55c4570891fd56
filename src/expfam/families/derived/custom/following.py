"""Newton's method on a grid that is refined for each η it tries, for answers with narrow peaks.

A far peak of tiny mass can stand in the way: a step moves it by no more than its own width. So, as
in an interior-point method, a logarithmic barrier first holds the whole density down, and fades.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from expfam._types import Floats
from expfam.families.derived.custom.normalising import Normalised, normalise
from expfam.families.derived.custom.quadrature import Grid
from expfam.families.derived.custom.weighing import Target

MAX_STEPS = 250
MAX_PANELS = 3000
HEADROOM = 20  # from the highest log density up to the barrier
FAINTEST = 1e-13  # the strength at which the barrier is dropped


def follow(grid: Grid, target: Target, span: Floats) -> Normalised | None:
    """A member on these bounded panels whose mean statistic is near the target, if found."""
    if not grid.divisible().any() or not _surrounds(grid, target.centre):
        return None
    member = normalise(grid, np.zeros(len(span)), probe=False)
    strength = 0.1  # of the barrier
    spare_steps = 7  # for when it has faded, and the gain is spent
    for _ in range(MAX_STEPS):
        if member is None or member.blur() > 1 or len(member.grid.low) > MAX_PANELS:
            return None
        objective = _WithBarrier(member, target, strength)
        step, decrement = objective.newton_step(span)
        if not np.isfinite(decrement):
            return None
        if decrement > max(strength / len(objective.t), FAINTEST, member.blur()):
            member = objective.search(step, decrement)
        elif strength > FAINTEST:
            strength /= 10
        elif np.abs(objective.t @ step / objective.room).max() < 1e-3:
            return member
        elif spare_steps:
            spare_steps -= 1
            member = objective.search(step, decrement)
        else:
            return None  # on the way to infinity the gain shrinks, but the steps do not
    return None


def _surrounds(grid: Grid, target: Floats) -> bool:
    """Whether each column of T that varies has values well to both sides of its target."""
    t = grid.t[np.isfinite(grid.base)] - target
    below, above = -t.min(axis=0, initial=0), t.max(axis=0, initial=0)
    is_inside = np.minimum(below, above) > 1e-30 * (below + above)
    return bool((is_inside | (t == t[:1]).all(axis=0)).all())


class _WithBarrier:
    """A(η) − η·target, with a barrier on the nodes of one member."""

    def __init__(self, member: Normalised, target: Target, strength: float) -> None:
        self.member, self.target = member, target
        grid = member.grid
        usable = grid.usable()
        self.t = target.missed_by(grid.t[usable])
        # Every node counts the same, so the barrier is strongest at peaks, where they crowd.
        self.weights = np.full(len(self.t), strength / len(self.t))
        heights = self.t @ member.eta + grid.base[usable]
        self.room = heights.max() + HEADROOM - heights  # from each node up to the barrier

    def _value(self, member: Normalised) -> float:
        """NaN beyond the barrier."""
        rise = self.t @ (member.eta - self.member.eta)
        barrier = -self.weights @ np.log1p(-rise / self.room)
        off_target = self.target.missed_by(member.reference)
        return float(member.weighed.log_total + off_target @ member.eta + barrier)

    def newton_step(self, span: Floats) -> tuple[Floats, float]:
        """The step, and the Newton decrement, squared."""
        weighed = self.member.weighed
        mean = weighed.mass @ weighed.t
        off_target = self.target.missed_by(self.member.reference)
        gradient = mean + off_target + (self.weights / self.room) @ self.t
        # The Hessian is too ill-conditioned to form, so its square root is factored.
        of_mass = np.sqrt(weighed.mass)[:, None] * (weighed.t - mean)
        of_barrier = (np.sqrt(self.weights) / self.room)[:, None] * self.t
        root = np.vstack([of_mass, of_barrier]) @ span
        sizes = np.linalg.norm(root, axis=0)
        if not ((sizes > 0) & (sizes < np.inf)).all():
            return gradient, np.nan
        _, singular, axes = np.linalg.svd(root / sizes, full_matrices=False)
        basis = span @ (axes.T / sizes[:, None] / singular)
        whitened = gradient @ basis
        return -basis @ whitened, float(whitened @ whitened)

    def search(self, step: Floats, decrement: float) -> Normalised | None:
        """The member after as much of the step as goes down."""
        member = self.member
        level = self._value(member) + 4 * member.blur()
        integrand = member.grid.integrand(member.reference)
        # A step that went most of the way to the barrier would leave the next ones no room.
        longest = 0.5 / max(0.5, (self.t @ step / self.room).max())
        for length in longest * 0.5 ** np.arange(40):
            eta, wanted = member.eta + length * step, level - 1e-4 * length * decrement
            # Most steps that are too long show it on the present nodes, at less cost.
            weighed = integrand.weighed(eta)
            if weighed and self._value(replace(member, eta=eta, weighed=weighed)) < wanted:
                following = normalise(member.grid, eta, probe=False)
                if following and self._value(following) < wanted:
                    return following
        return None
