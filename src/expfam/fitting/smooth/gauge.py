"""Measures a likelihood's derivatives by differences whose steps follow its curvature.

The steps are the columns of a basis in which the information is about the identity. So they suit
any units and any correlation between the parameters, and one size of step serves every family.

- A coordinate's *scale* is its standard error from one row. `Gauge.scales` is that basis.
- Its *length* is a step that counts as long, whatever the data say: `Likelihood.lengths`.
- Its *grain* is the shortest step that changes it: `Coordinates.grains`.
- A *wide* stencil takes more points than a narrow one, and so also measures the *roughness*: how
  far the values are from any quadratic.
- A group's *reach* is the share of the usual step that it can take, which is below 1 near a wall.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats
from expfam.fitting.smooth.stencil import Likelihood, Quadratic, Stencil

# A step, in standard errors of one row. Each balances its stencil's truncation against rounding.
WIDE_STEP, NARROW_STEP = 2e-3, 2e-4
LONGEST = 15  # times that, in `Likelihood.lengths`: the step where the data say nothing
LEAST_REACH = 1e-3  # of the usual step, to which the edge of the support may shrink one
MAX_RESCALINGS = 20
EPSILON = float(np.finfo(np.float64).eps)


class Measurement(NamedTuple):
    """A quadratic, with the steps that it was taken along."""

    quadratic: Quadratic
    basis: Floats
    is_sound: Bools  # whether steps were found that suit the group

    def in_coordinates(self) -> Quadratic:
        """The same along the coordinates themselves, with 0 for those that were held."""
        value, gradient, hessian, outer, roughness = self.quadratic
        moves = (np.diagonal(self.basis, axis1=1, axis2=2) != 0) & self.is_sound[:, None]
        both = moves[:, :, None] & moves[:, None, :]
        inverse = np.linalg.inv(np.where(both, self.basis, np.eye(moves.shape[1]))) * both

        def turned(matrix: Floats) -> Floats:
            result: Floats = inverse.swapaxes(1, 2) @ np.where(both, matrix, 0) @ inverse
            return result

        gradient = np.einsum("gji,gj->gi", inverse, np.where(moves, gradient, 0))
        return Quadratic(value, gradient, turned(hessian), turned(outer), roughness)


def chosen(where: Bools | np.bool_, new: Floats, old: Floats) -> Floats:
    """The new value for some groups, and the old for the others."""
    return np.where(where.reshape(-1, *[1] * (new.ndim - 1)), new, old)


def updated(where: Bools, new: Measurement, old: Measurement) -> Measurement:
    """The new measurement for some groups, and the old for the others."""
    if where.all():
        return new
    pairs = zip(new.quadratic, old.quadratic, strict=True)
    quadratic = Quadratic(*(chosen(where, ours, theirs) for ours, theirs in pairs))
    is_sound = np.where(where, new.is_sound, old.is_sound)
    return Measurement(quadratic, chosen(where, new.basis, old.basis), is_sound)


def rounding_of(value: Floats) -> Floats:
    """What rounding alone may do to a mean log-likelihood."""
    return 2 * EPSILON * np.maximum(np.abs(value), 1)


def size_of(value: Floats) -> Floats:
    """What counts as 1 nat. Far from the optimum the values are large, and so is their rounding."""
    return np.maximum(np.abs(value) / 100, 1)


class Gauge:
    """Keeps each group's steps from one point to the next."""

    def __init__(self, likelihood: Likelihood, scales: Floats, is_wide: bool) -> None:
        """`scales` has a first guess at each standard error, or a whole root of their covariance.

        A coordinate whose scale is 0 is held.
        """
        self.likelihood, self.is_wide = likelihood, is_wide
        self.identity = np.eye(likelihood.coordinates.size)
        self.scales = scales if scales.ndim == 3 else scales[:, :, None] * self.identity
        self.moves = np.diagonal(self.scales, axis1=1, axis2=2) != 0
        self.reach = np.ones(len(scales))  # below 1 where the usual step is too long
        self.noise = np.zeros(len(scales))  # of the values, where it has had to be measured

    @property
    def step(self) -> Floats:
        """Each group's, in standard errors of one row."""
        return self.reach * (WIDE_STEP if self.is_wide else NARROW_STEP)

    def measure(self, point: Floats, active: Bools, least: Floats) -> Measurement:
        """One pass, or more where the steps prove wrong. Only points worth `least` are refined."""
        found = self._once(point, active)
        pending = active & (found.quadratic.value >= least) & np.isfinite(found.quadratic.value)
        is_sound = np.zeros(len(point), bool)
        for _ in range(MAX_RESCALINGS):
            if not pending.any():
                break
            suits = self._rescale(point, found, pending)
            is_sound |= pending & suits
            steps = np.abs(np.diagonal(self.scales, axis1=1, axis2=2)) * self.step[:, None]
            is_too_fine = (self.moves & (steps < self.likelihood.coordinates.grains(point))).any(
                axis=1
            )
            pending = pending & ~suits & (self.reach >= LEAST_REACH) & ~is_too_fine
            if pending.any():
                found = updated(pending, self._once(point, pending), found)
        return found._replace(is_sound=is_sound)

    def _once(self, point: Floats, active: Bools) -> Measurement:
        basis = self.scales * self.step[:, None, None]
        # A real number far from 0 moves only by whole multiples of its last bit.
        grain = np.spacing(np.abs(point))[:, :, None]
        exact = np.round(basis / grain) * grain
        exact = np.where((exact == 0) & (self.identity * basis != 0), grain, exact)
        is_coarse = self.likelihood.coordinates.is_linear[:, None] & (np.abs(basis) < 1e12 * grain)
        basis = np.where(is_coarse, exact, basis)
        quadratic = self.likelihood.expand(Stencil(point, basis, self.is_wide), active)
        return Measurement(quadratic, basis, active)

    def _rescale(self, point: Floats, found: Measurement, pending: Bools) -> Bools:
        """Fit the pending groups' steps to what they found, and say if they were near that."""
        value, gradient, hessian, outer, roughness = found.quadratic
        total = gradient.sum(1) + roughness.sum(1) + (hessian + outer).sum((1, 2))
        is_possible = np.isfinite(total)
        usable = pending & is_possible
        curvatures, axes = np.linalg.eigh(chosen(usable, hessian, self.identity))
        # The mean of two measures of the information, since either may vanish far from the peak.
        size = size_of(value)[:, None, None]
        information = (axes * np.abs(curvatures)[:, None]) @ axes.swapaxes(1, 2) + outer / size
        information /= 2 * size
        # Where the data say nothing, this term alone keeps the step finite.
        relative = found.basis / self.likelihood.lengths(point)[:, :, None] / LONGEST
        metric = (information + relative.swapaxes(1, 2) @ relative) / self.step[:, None, None] ** 2
        both = usable[:, None, None] & self.moves[:, :, None] & self.moves[:, None, :]
        metric = np.where(both & np.isfinite(metric), metric, self.identity)
        # The floor bounds how fast a step grows, and keeps the metric positive definite.
        floor = 1e-6 + 1e-13 * np.trace(metric, axis1=1, axis2=2)
        root = np.linalg.cholesky(metric + floor[:, None, None] * self.identity)
        fitted = found.basis @ np.linalg.inv(root.swapaxes(1, 2)) / self.step[:, None, None]
        self.scales = chosen(usable, fitted, self.scales)

        # Each step as a multiple of the ideal one. Within this range it keeps its digits.
        excess = np.diagonal(root, axis1=1, axis2=2)
        is_scaled = ((excess > 0.03) & (excess < 8)).all(axis=1)
        too_long = (pending & ~is_possible) | self._bends_sharply(point, found, usable & is_scaled)
        self.reach = np.where(too_long, self.reach / 8, self.reach)
        suits: Bools = is_scaled & ~too_long
        return suits

    def _bends_sharply(self, point: Floats, found: Measurement, groups: Bools) -> Bools:
        """Where shorter steps would fit a quadratic better, as near the edge of the support."""
        value, _, hessian, outer, roughness = found.quadratic
        bend = np.diagonal(np.abs(hessian) + outer, axis1=1, axis2=2)
        is_rough = roughness > 3e-4 * bend + 100 * rounding_of(value)[:, None]
        suspects = groups & is_rough.any(axis=1) & (self.reach > 0.02)
        if suspects.any():
            # Rounding in the formula looks the same, but stays as large over far shorter steps.
            close = self.likelihood.expand(Stencil(point, found.basis / 1000, True), suspects)
            noise = np.abs(close.hessian).max(axis=(1, 2)) + close.roughness.max(axis=1)
            self.noise = np.where(suspects, np.nan_to_num(noise, posinf=0), self.noise)
        is_sharp: Bools = suspects & (is_rough & (roughness > 20 * self.noise[:, None])).any(axis=1)
        return is_sharp

    def relax(self, groups: Bools) -> None:
        """At a new point, longer steps may be possible again."""
        self.reach = np.where(groups, np.minimum(4 * self.reach, 1), self.reach)
