"""Newton's method on a grid that is refined for each η it tries, for answers with narrow peaks.

A far peak of tiny mass can stand in the way: a step moves it by no more than its own width. So, as
in an interior-point method, a logarithmic barrier first holds the whole density down, and fades.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from expfam.families.derived.custom.normalising import Normalised, normalise
from expfam.families.derived.custom.quadrature import Grid, with_tails

MAX_STEPS = 250
MAX_PANELS = 3000
HEADROOM = 20  # from the highest log density up to the barrier
FAINTEST = 1e-13  # the strength at which the barrier is dropped


def follow(
    grid: Grid, target: np.ndarray, extra: np.ndarray | float, span: np.ndarray
) -> Normalised | None:
    """A member on these bounded panels whose mean statistic is near target + extra, if found."""
    if not grid.divisible().any():
        return None
    if not _surrounds(grid, target):
        return None
    member, strength = normalise(grid, np.zeros(len(target)), probe=False), 0.1
    last_steps = 8
    for _ in range(MAX_STEPS):
        if member is None or member.blur() > 1 or len(member.grid.low) > MAX_PANELS:
            return None
        barred = _Barred(member, target, extra, strength)
        step, fall = barred.newton_step(span)
        if not np.isfinite(fall):
            return None
        if fall > max(strength / len(barred.t), FAINTEST, member.blur()):
            member = barred.search(step, fall)
        elif strength > FAINTEST:
            strength /= 10
        elif np.abs(barred.t @ step / barred.room).max() < 1e-3:
            return member
        elif last_steps := last_steps - 1:
            member = barred.search(step, fall)
        else:
            return None  # on the way to infinity the gain shrinks, but the steps do not
    return None


def _surrounds(grid: Grid, target: np.ndarray) -> bool:
    """Whether each column of T that varies has values well to both sides of its target."""
    t = grid.t[np.isfinite(grid.base)] - target
    below, above = -t.min(axis=0, initial=0), t.max(axis=0, initial=0)
    is_inside = np.minimum(below, above) > 1e-30 * (below + above)
    return bool((is_inside | (t == t[:1]).all(axis=0)).all())


class _Barred:
    """A(η) − η·target, with a barrier on the nodes of one member."""

    def __init__(
        self, member: Normalised, target: np.ndarray, extra: np.ndarray | float, strength: float
    ) -> None:
        self.member, self.target, self.extra = member, target, extra
        grid = member.grid
        usable = np.isfinite(grid.base) & (grid.fine > 0)
        self.t = (grid.t[usable] - target) - extra
        # Every node counts the same, so the barrier is strongest at peaks, where they crowd.
        self.weights = np.full(len(self.t), strength / len(self.t))
        heights = self.t @ member.eta + grid.base[usable]
        self.room = heights.max() + HEADROOM - heights

    def _off_target(self, member: Normalised) -> np.ndarray:
        return (member.reference - self.target) - self.extra

    def _value(self, member: Normalised) -> float:
        """NaN beyond the barrier."""
        rise = self.t @ (member.eta - self.member.eta)
        barrier = -self.weights @ np.log1p(-rise / self.room)
        return float(member.weighed.log_total + self._off_target(member) @ member.eta + barrier)

    def newton_step(self, span: np.ndarray) -> tuple[np.ndarray, float]:
        """The step, and the square of the Newton decrement."""
        weighed = self.member.weighed
        mean = weighed.mass @ weighed.t
        gradient = mean + self._off_target(self.member) + (self.weights / self.room) @ self.t
        # The Hessian is too ill-conditioned to form, so its square root is factored.
        of_mass = np.sqrt(weighed.mass)[:, None] * (weighed.t - mean)
        of_barrier = (np.sqrt(self.weights) / self.room)[:, None] * self.t
        root = np.vstack([of_mass, of_barrier]) @ span
        sizes = np.linalg.norm(root, axis=0)
        if not ((sizes > 0) & (sizes < np.inf)).all():
            return gradient, np.nan
        singular, axes = np.linalg.svd(root / sizes, full_matrices=False)[1:]
        basis = span @ (axes.T / sizes[:, None] / singular)
        whitened = gradient @ basis
        return -basis @ whitened, float(whitened @ whitened)

    def search(self, step: np.ndarray, fall: float) -> Normalised | None:
        """The member after as much of the step as goes down."""
        member = self.member
        level, nodes = self._value(member) + 4 * member.blur(), member.grid.flat(member.reference)
        # A step that went most of the way to the barrier would leave the next ones no room.
        longest = 0.5 / max(0.5, (self.t @ step / self.room).max())
        for length in longest * 0.5 ** np.arange(40):
            eta, wanted = member.eta + length * step, level - 1e-4 * length * fall
            # Most steps that are too long show it on the present nodes, at less cost.
            weighed = with_tails(*nodes, eta)
            if weighed and self._value(replace(member, eta=eta, weighed=weighed)) < wanted:
                following = normalise(member.grid, eta, probe=False)
                if following and self._value(following) < wanted:
                    return following
        return None
