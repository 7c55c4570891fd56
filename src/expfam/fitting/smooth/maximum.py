"""Finds each group's maximum, or finds that it has none.

Newton's method does nearly all the work. Where it ends on level ground, the maximum is at a limit
of a parameter, or there is none. Where it ends on rough ground, the maximum is at a kink or at the
edge of the support, and a search by values finishes the job.
"""

from __future__ import annotations

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.domains import correlation_of
from expfam.core.options import Solution
from expfam.fitting.smooth.compass import along_axes, compass_search
from expfam.fitting.smooth.differenced import LEVEL, ROUGH, DifferencedSurface
from expfam.fitting.smooth.gauge import Gauge, chosen, rounding_of
from expfam.fitting.smooth.newton import IMPOSSIBLE, climb
from expfam.fitting.smooth.stencil import Likelihood
from expfam.results.history import Recorded
from expfam.solvers.newton import Newton

# The squared decrement from which one more step is exact enough: with a wide stencil to rounding,
# and with a narrow one to a thousandth of a standard error of 1e8 rows.
WIDE_ENOUGH, NARROW_ENOUGH = 1e-14, 1e-7
PROBES = (1.0, 4.0, 16.0)  # how far to look from level ground, in `Likelihood.lengths`
FOUND = ("converged", "boundary")


class Search:
    """The state of every group, from its start to its end.

    Attributes
    ----------
    point, value
        The parameters, and the mean log-likelihood there.
    information
        That of one row, in the coordinates. It is 0 for one that has no standard error.
    status
        That of a Fit. For "no_mle", `blamed` says which coordinates have no estimate.
    route
        The points and values that a single group went through.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        start: Floats,
        scales: Floats,
        limits: Newton,
        is_wide: bool = True,
    ) -> None:
        """`scales` is a first guess at the standard errors of one row, as `Gauge` takes it."""
        n_groups, size = start.shape
        self.likelihood, self.limits, self.is_wide = likelihood, limits, is_wide
        self.point, self.value = start, np.full(n_groups, -np.inf)
        self.scales = scales if scales.ndim == 3 else scales[:, :, None] * np.eye(size)
        self.information, self.outer = np.zeros((2, n_groups, size, size))
        self.steps, self.status = np.zeros(n_groups, np.int32), np.full(n_groups, IMPOSSIBLE, "U9")
        self.blamed = np.zeros((n_groups, size), bool)
        self.route: list[tuple[Floats, float]] = []
        self._first_scales = np.abs(np.diagonal(self.scales, axis1=1, axis2=2))
        self._level_direction = np.zeros((n_groups, size))

    def run(self, active: Bools) -> Search:
        """Take the active groups to their end."""
        size = self.point.shape[1]
        self._climb(active)
        self.is_wide = True  # only a wide stencil can tell level ground from rough
        for _ in range(size + 2):
            if not (moved := self._leave_level_ground(active & (self.status == LEVEL))).any():
                break
            self._climb(moved)
        if (rough := active & np.isin(self.status, (ROUGH, "stalled"))).any():
            self._finish_by_values(rough)
        self._conclude(active)
        return self

    def is_regular(self) -> bool:
        """Whether a single group has converged, with every parameter inside its domain."""
        at_limit = self.likelihood.coordinates.at_limit(self.point).any()
        return bool(self.status[0] == "converged" and not at_limit)

    def solution(self, n: float) -> Solution:
        """That of a single group, whose rows have this total weight."""
        coordinates = self.likelihood.coordinates
        points, values = zip(*self.route, strict=True)
        history = Recorded(n * np.array(values), coordinates.values_at(np.array(points)))
        estimates = coordinates.values_at(self.point[0])
        return Solution(estimates, len(values) - 1, str(self.status[0]), history)

    def take_better(self, other: Search, groups: Bools) -> None:
        """Adopt another search's end, for those of these groups in which it is the better one."""
        # Beside a pole the likelihood is as high as one likes, and a local maximum is the estimate.
        to_beat = np.where(self.value == np.inf, -np.inf, self.value - 1e-12)
        is_higher = (other.value >= to_beat) & (other.value > -np.inf)
        better = groups & is_higher & (np.isin(other.status, FOUND) | (other.value < np.inf))
        better |= groups & (self.status == IMPOSSIBLE)
        self.point = chosen(better, other.point, self.point)
        self.value = chosen(better, other.value, self.value)
        self.scales = chosen(better, other.scales, self.scales)
        self.information = chosen(better, other.information, self.information)
        self.outer = chosen(better, other.outer, self.outer)
        self.steps[better], self.status[better] = other.steps[better], other.status[better]
        self.blamed[better] = other.blamed[better]
        if better.all():
            self.route = other.route

    def _gauge(self, held: Bools) -> Gauge:
        held = held | self.likelihood.coordinates.at_limit(self.point)
        if not held.any():
            return Gauge(self.likelihood, self.scales, self.is_wide)
        return Gauge(self.likelihood, np.where(held, 0, self._axis_scales()), self.is_wide)

    def _axis_scales(self) -> Floats:
        """The standard error of each coordinate while the others stay."""
        curvature = np.diagonal(np.abs(self.information) + self.outer, axis1=1, axis2=2)
        is_known = np.isfinite(curvature) & (curvature > 0)
        scales = np.where(is_known, curvature**-0.5, self._first_scales)
        return np.minimum(scales, 10 * self.likelihood.lengths(self.point))

    def _climb(self, groups: Bools) -> None:
        enough = max(WIDE_ENOUGH if self.is_wide else NARROW_ENOUGH, self.limits.tol**2)
        gauge = self._gauge(np.zeros(self.point.shape, bool))
        surface = DifferencedSurface(gauge, enough if self.limits.tol else 0)
        summit = climb(surface, self.point, groups, self.limits.max_iter)
        found, measured = surface.last.in_coordinates(), groups & surface.last.is_sound
        self.point = chosen(groups, summit.point, self.point)
        self.value = chosen(groups, surface.value, self.value)
        self.scales = chosen(measured & gauge.moves.all(axis=1), gauge.scales, self.scales)
        self.information = chosen(measured, -found.hessian, self.information)
        self.outer = chosen(measured, found.outer, self.outer)
        self._level_direction = chosen(groups, surface.level_direction, self._level_direction)
        self.steps += summit.steps
        self.status[groups] = summit.status[groups]
        self.route += surface.route

    def _leave_level_ground(self, groups: Bools) -> Bools:
        """Move to higher ground further off, or else to a limit. Says which groups have moved."""
        if not groups.any():
            return groups
        likelihood, point, size = self.likelihood, self.point, self.point.shape[1]
        lengths = likelihood.lengths(point)
        direction = self._level_direction
        direction = direction / np.abs(direction / lengths).max(axis=1, keepdims=True)
        on_axes = np.stack([along_axes(likelihood, point, far * lengths) for far in PROBES])
        on_ridge = [
            likelihood.coordinates.moved(point, way * far * direction)
            for far in PROBES
            for way in (1, -1)
        ]
        probes = np.concatenate([*on_axes, on_ridge])
        values = likelihood.values(probes, groups)
        rises = groups & (values.max(axis=0) > self.value + 1e-7)
        self.point = chosen(rises, probes[values.argmax(axis=0), np.arange(len(point))], point)

        # A limit is a maximum only for a parameter that makes some difference.
        noise = 100 * rounding_of(self.value)
        lowest = values[: 2 * size * len(PROBES)].reshape(-1, size, len(point)).min(axis=0)
        matters = (lowest < self.value - noise).T
        moved = rises
        for entry, ends in enumerate(likelihood.coordinates.closed_ends):
            for end in ends:
                trying = groups & ~moved & matters[:, entry]
                trial = np.where(np.arange(size) == entry, end, point)
                if trying.any():
                    is_best = trying & (
                        likelihood.values(trial[None], trying)[0] >= self.value - noise
                    )
                    self.point, moved = chosen(is_best, trial, self.point), moved | is_best
        return moved

    def _finish_by_values(self, groups: Bools) -> None:
        likelihood = self.likelihood
        scales = np.where(likelihood.coordinates.at_limit(self.point), 0, self._axis_scales())
        corner = compass_search(likelihood, self.point, self.value, scales, groups)
        self.point = chosen(groups, corner.point, self.point)
        self.value = chosen(groups, corner.value, self.value)
        self.steps += groups
        if len(groups) == 1:
            self.route.append((self.point[0], float(self.value[0])))

        unbounded = groups & corner.is_unbounded.any(axis=1)
        self.status[unbounded], self.blamed[unbounded] = "no_mle", corner.is_unbounded[unbounded]
        self.value = np.where(unbounded, np.inf, self.value)
        # Steps along the axes prove a maximum only where at most one of them meets an obstacle.
        n_obstacles = (corner.at_wall | corner.at_kink).sum(axis=1)
        bounded = groups & ~unbounded
        self.status[bounded] = "stalled"
        if (cornered := bounded & corner.is_settled & (n_obstacles == 1)).any():
            self.status[cornered] = np.where(corner.at_wall.any(1), "boundary", "converged")[
                cornered
            ]
            # A kink has no second derivative, but the variance of the scores is the information.
            measurement = self._gauge(corner.at_wall).measure(self.point, cornered, self.value - 1)
            found = measurement.in_coordinates()
            information = chosen(corner.at_kink.any(axis=1), found.outer, -found.hessian)
            self.information = chosen(cornered, information, self.information)
        if (smooth := bounded & (n_obstacles == 0)).any():
            self._climb(smooth)

    def _conclude(self, groups: Bools) -> None:
        """Turn the verdicts that are left into the statuses of a Fit."""
        self.status[self.status == ROUGH] = "stalled"
        if (level := groups & (self.status == LEVEL)).any():
            shares = np.abs(self._level_direction / self.likelihood.lengths(self.point))
            self.blamed[level] = (shares > 0.01 * shares.max(axis=1, keepdims=True))[level]
            self.status[level] = "no_mle"
        ran_long = (self.status == "max_iter") & (self.limits.max_iter >= Newton.max_iter)
        if (
            short := groups & ((self.status == "stalled") | ran_long) & (self.limits.tol > 0)
        ).any():
            # On a ridge that curves, steps stay short; but every row's scores are collinear.
            correlation = np.nan_to_num(correlation_of(self.outer))
            identity = np.eye(self.point.shape[1], dtype=bool)
            sizes, axes = np.linalg.eigh(np.where(identity, 1.0, correlation))
            on_ridge = short & (sizes[:, 0] < 1e-9)
            self.status[on_ridge] = "no_mle"
            self.blamed[on_ridge] = np.abs(axes[on_ridge, :, 0]) > 0.01
        self.information[~np.isin(self.status, FOUND) & (self.status != "max_iter")] = 0
