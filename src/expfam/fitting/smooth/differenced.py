"""The surface that Newton's method climbs, for any likelihood that can be evaluated."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from expfam._types import Bools, Floats, Strings
from expfam.fitting.smooth.gauge import Gauge, Measurement, chosen, rounding_of, size_of, updated
from expfam.fitting.smooth.newton import GO_ON, Finding
from expfam.fitting.smooth.stencil import Quadratic

LEVEL = "level"  # the data say nothing along some direction: an asymptote, or a ridge
ROUGH = "rough"  # there are no derivatives to go by: a kink, or the edge of the support

# The squared decrement from which one more step is exact enough: with a wide stencil to rounding,
# and with a narrow one to a thousandth of a standard error of 1e8 rows.
WIDE_ENOUGH, NARROW_ENOUGH = 1e-14, 1e-7
RESOLVED = 30  # times its noise, from which a difference is believed
SHORT = 1e-3  # of `Likelihood.lengths`. On an asymptote Newton's step stays near 1.
LEAST_RADIUS, GREATEST_RADIUS = 2.0, 8.0  # the longest step that is tried, in those lengths


@dataclass
class Principal:
    """A measurement along the axes of its Hessian. Most fields have the shape (groups, axes)."""

    directions: Floats  # in coordinates, with one for each column
    slope: Floats
    curvature: Floats  # positive at a maximum
    variance: Floats  # of the rows' slopes
    noise: Floats
    moves: Bools  # False for an axis that stands for a held coordinate
    unit: Floats  # the length of an axis that the rows inform, in standard errors of one row

    def __post_init__(self) -> None:
        self.is_resolved = np.abs(self.curvature) > RESOLVED * self.noise
        self.is_weak = np.abs(self.curvature) + self.variance < 1e-2 * self.unit**2
        self.curves_up = self.moves & self.is_resolved & (self.curvature < 0)
        # Where the Hessian says nothing, the variance of the scores is the information.
        self.information = np.where(
            self.is_resolved, np.abs(self.curvature), self.variance + self.noise
        )

    @classmethod
    def of(cls, found: Measurement, gauge: Gauge) -> Principal:
        value, gradient, hessian, outer, roughness = found.quadratic
        usable = gauge.moves & found.is_sound[:, None]
        both = usable[:, :, None] & usable[:, None, :]
        hessian = np.where(both, hessian, 0)
        # A curvature beyond all the others keeps each held coordinate on an axis of its own.
        apart = 2 * np.abs(hessian).sum(axis=(1, 2), keepdims=True) + 1e-30
        curvature, axes = np.linalg.eigh(np.where(both, -hessian, apart * gauge.identity))
        slope = np.einsum("gji,gj->gi", axes, np.where(usable, gradient, 0))
        second_moment = (axes * (np.where(both, outer, 0) @ axes)).sum(axis=1)
        noise = np.einsum("gji,gj->gi", axes**2, np.where(usable, roughness, 0))
        return cls(
            found.basis @ axes,
            slope,
            curvature,
            np.maximum(second_moment - slope**2, 0),
            noise + (rounding_of(value) + gauge.noise / 10)[:, None],
            np.einsum("gji,gj->gi", axes**2, usable) > 0.5,
            (gauge.step * np.sqrt(size_of(value)))[:, None],
        )

    def newton_step(self, lengths: Floats, radius: Floats) -> Floats:
        """Uphill whatever the curvature, and no more than `radius` lengths along any axis."""
        along = np.where(self.moves, self.slope / self.information, 0)
        # A saddle or a minimum has no slope to leave by.
        away = np.copysign(np.maximum(np.abs(along), 0.1 / self.unit), along)
        along = np.where(self.curves_up, away, along)
        # With no curvature to go by, a long step could land where the formula has no digits left.
        reach = np.where(self.is_weak & ~self.is_resolved, 1, radius[:, None])
        longest = reach / np.abs(self.directions / lengths[:, :, None]).max(axis=1)
        step: Floats = np.einsum("gij,gj->gi", self.directions, np.clip(along, -longest, longest))
        return step


class DifferencedSurface:
    """A `newton.Surface`. `last` holds the measurement at each group's last accepted point.

    A group converges when the square of Newton's decrement is below `enough`. It then takes that
    step too, which leaves an error of about `enough` standard errors of one row.
    """

    shrink = 0.25
    max_refusals = 16

    def __init__(self, gauge: Gauge, enough: float, route: list[tuple[Floats, float]]) -> None:
        """A single group's points and values are added to `route` as they are accepted."""
        self.gauge, self.likelihood, self.enough = gauge, gauge.likelihood, enough
        n_groups, size = gauge.moves.shape
        self.value = np.full(n_groups, -np.inf)
        vectors, matrices = np.zeros((n_groups, size)), np.zeros((n_groups, size, size))
        nothing = Quadratic(self.value, vectors, matrices, matrices, vectors)
        self.last = Measurement(nothing, matrices, np.zeros(n_groups, bool))
        self.level_direction = vectors  # along which the data say nothing, or else 0
        self.route = route
        self._slack = np.zeros(n_groups)
        self._foreseen = self.value  # by the quadratic, for the next step
        self._is_last_step = np.zeros(n_groups, bool)

    def moved(self, point: Floats, step: Floats) -> Floats:
        return self.likelihood.coordinates.moved(point, step)

    def examine(self, trial: Floats, step: Floats, active: Bools) -> Finding:
        least = self.value - self._slack
        finishing = active & self._is_last_step
        searching = active & ~finishing
        accepted, verdict = np.zeros(len(trial), bool), np.full(len(trial), "converged", "U9")
        if finishing.any():
            # A pass over many rows is dear, and the step is no longer than those of the stencil.
            value = self._foreseen
            if self.gauge.is_wide or self.enough > NARROW_ENOUGH:
                value = self.likelihood.values(trial[None], finishing)[0]
            # A last step that is refused has shrunk to nothing within a few tries.
            accepted = finishing & (value >= least)
            self.value = np.where(accepted, value, self.value)
        if searching.any():
            found = self.gauge.measure(trial, searching, least)
            value = found.quadratic.value
            better = searching & (value >= least) & np.isfinite(value)
            self.value, self.last = (
                np.where(better, value, self.value),
                updated(better, found, self.last),
            )
            if better.any():
                step, own_verdict = self._advise(trial, step, better)
                verdict[better] = own_verdict[better]
                self.gauge.relax(better)
            accepted = accepted | better
        if len(trial) == 1 and accepted[0]:
            self.route.append((trial[0], float(self.value[0])))
        return Finding(accepted, step, verdict)

    def _advise(self, point: Floats, last_step: Floats, groups: Bools) -> tuple[Floats, Strings]:
        """The next step of these groups, and whether they have ended."""
        axes, lengths = Principal.of(self.last, self.gauge), self.likelihood.lengths(point)
        radius = np.clip(2 * np.abs(last_step / lengths).max(axis=1), LEAST_RADIUS, GREATEST_RADIUS)
        step = axes.newton_step(lengths, radius)

        # Converged: a peak on every axis, and next to nothing left to gain by a short step.
        gains = np.where(axes.moves, axes.slope**2 / axes.information, 0)
        self._foreseen = np.where(groups, self.value + gains.sum(axis=1) / 2, self._foreseen)
        attainable = self._attainable(point, axes)
        is_concave = (~axes.moves | (axes.is_resolved & ~axes.curves_up)).all(axis=1)
        is_short = (np.abs(step) < SHORT * lengths).all(axis=1)
        is_last = (gains.sum(axis=1) <= attainable) & is_concave & is_short & (self.enough > 0)
        self._is_last_step = np.where(groups, is_last, self._is_last_step)
        slack = 10 * np.minimum(axes.noise.max(axis=1), 1e4 * rounding_of(self.value))
        self._slack = np.where(groups, slack + self.gauge.noise, self._slack)

        # Level: an axis has neither curvature nor slope, and the others have been climbed.
        is_flat = axes.moves & axes.is_weak & ~axes.is_resolved
        flattest = np.take_along_axis(axes.directions, is_flat.argmax(1)[:, None, None], 2)[..., 0]
        self.level_direction = chosen(
            groups, flattest * is_flat.any(1, keepdims=True), self.level_direction
        )
        is_level = is_flat & (np.abs(axes.slope) < RESOLVED * axes.noise)
        negligible = 1e-10 * size_of(self.value) + 30 * self.gauge.noise
        others_are_done = np.where(is_level, 0, gains).sum(axis=1) < negligible

        # Rough: near the top, an axis that the rows inform has values that fit no quadratic.
        is_sharp = axes.noise > 3e-3 * axes.information + 20 * self.gauge.noise[:, None]
        is_rough = axes.moves & ~axes.is_weak & (~axes.is_resolved | is_sharp)
        verdict = np.full(len(point), GO_ON, "U9")
        verdict[is_level.any(axis=1) & others_are_done & ~axes.curves_up.any(axis=1)] = LEVEL
        verdict[(is_rough.any(axis=1) & (gains.sum(axis=1) < 1e-2)) | ~self.last.is_sound] = ROUGH
        return step, verdict

    def _attainable(self, point: Floats, axes: Principal) -> Floats:
        """The least decrement that is worth seeking, or that noise and the last bit allow."""
        from_noise = np.where(axes.moves, axes.noise**2 / axes.information, 0).sum(axis=1)
        scales = np.abs(np.diagonal(self.gauge.scales, axis1=1, axis2=2))
        grain = self.likelihood.coordinates.grains(point)
        from_grain = (np.where(self.gauge.moves, grain / scales, 0) ** 2).sum(axis=1)
        least: Floats = self.enough + RESOLVED * from_noise + 4 * from_grain
        return least
