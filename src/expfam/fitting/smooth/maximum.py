"""Finds each group's maximum, or finds that it has none.

Newton's method does nearly all the work. Where it ends on level ground, the maximum is at a limit
of a parameter, or there is none. Where it ends on rough ground, the maximum is at a kink or at the
edge of the support, and a search by values finishes the job.

While a search runs, a group's status may be either of two verdicts that no Fit has:

=========  ===============================================  ====================================
Status     What is tried                                    What it can become
=========  ===============================================  ====================================
LEVEL      Points further off, and the parameters' limits   Any, after a new climb; else "no_mle"
ROUGH      The same, fresh climbs, then a search by values  "converged", "boundary", "no_mle";
                                                            else "stalled"
=========  ===============================================  ====================================
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from expfam._types import Bools, Floats, Ints, Shape
from expfam.core.array_domains import correlation_of
from expfam.core.model import Model
from expfam.core.options import Solution
from expfam.core.parameters import listed
from expfam.errors import NoMLEError
from expfam.fitting.smooth.compass import compass_search
from expfam.fitting.smooth.differenced import (
    LEVEL,
    NARROW_ENOUGH,
    ROUGH,
    WIDE_ENOUGH,
    DifferencedSurface,
)
from expfam.fitting.smooth.gauge import Gauge, chosen
from expfam.fitting.smooth.level import CLEAR_RISE, is_flat_peak, off_level_ground
from expfam.fitting.smooth.newton import IMPOSSIBLE, climb
from expfam.fitting.smooth.stencil import Likelihood
from expfam.results.history import Recorded
from expfam.solvers.newton import Newton

FIRST_HEAT = 12  # steps, after which the groups of a batch that are left go on by themselves
FRESH_CLIMBS = 4  # from rough ground, before a search by values, which takes far more passes
RUN_OFF = 100  # in the logarithm of a parameter
STRAY = 5  # of `Likelihood.lengths`
NEARBY = 3  # standard errors of one row
COLLINEAR = 3e-4  # the least eigenvalue of the correlations between the rows' scores
FOUND = ("converged", "boundary")


class Search:
    """The state of every group, from its start to its end.

    Attributes
    ----------
    point, value
        The parameters, and the mean log-likelihood there: inf where that has no bound.
    information
        That of one row, in the coordinates. It is 0 for one that has no standard error.
    status
        That of a Fit. For "no_mle", `blamed` says which coordinates have no estimate.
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
        self.start, self.point, self.value = start, start.copy(), np.full(n_groups, -np.inf)
        self.scales = scales.copy() if scales.ndim == 3 else scales[:, :, None] * np.eye(size)
        self.information, self.outer = np.zeros((2, n_groups, size, size))
        self.steps, self.status = np.zeros(n_groups, np.int32), np.full(n_groups, IMPOSSIBLE, "U9")
        self.blamed = np.zeros((n_groups, size), bool)
        self.route: list[tuple[Floats, float]] = []  # of a single group
        self._level_direction = np.zeros((n_groups, size))
        self._met_rough_ground = False

    def run(self, active: Bools) -> Search:
        """Take the active groups to their end."""
        if len(active) == 1 or self.limits.max_iter <= FIRST_HEAT:
            return self.finish(active)
        self._climb(active, FIRST_HEAT)
        # The few groups that are slow should not pay for passes over all the others.
        left = np.flatnonzero(active & ~np.isin(self.status, ("converged", IMPOSSIBLE)))
        if len(left):
            limits = replace(self.limits, max_iter=self.limits.max_iter - FIRST_HEAT)
            likelihood = self.likelihood.of_groups(left)
            rest = Search(likelihood, self.point[left], self.scales[left], limits)
            rest.start, rest.steps = self.start[left], self.steps[left]
            everyone = np.ones(len(left), bool)
            self._adopt(rest.finish(everyone), left, everyone)
        return self

    def finish(self, active: Bools) -> Search:
        """The same, with every group in every pass."""
        self._climb(active, self.limits.max_iter)
        self.is_wide = True  # only a wide stencil can tell level ground from rough
        for _ in range(self.point.shape[1] + 2):
            if not (level := active & np.isin(self.status, (LEVEL, ROUGH, "stalled"))).any():
                break
            self.point, moved = off_level_ground(
                self.likelihood, self.start, self.point, self.value, self._level_direction, level
            )
            if not moved.any():
                break
            self._climb(moved, self.limits.max_iter)
        self._climb_while_gaining(active)
        if (rough := active & np.isin(self.status, (ROUGH, "stalled"))).any():
            self._finish_by_values(rough)
        self._conclude(active)
        return self

    def retry(self, start: Floats, scales: Floats, active: Bools) -> None:
        """Search again from another start, for the active groups that have found no maximum."""
        if len(lost := np.flatnonzero(active & ~np.isin(self.status, FOUND))):
            other, value = self._another(start, scales, lost), self.value[lost]
            # Beside a pole the likelihood has no bound, and a local maximum is the estimate.
            is_higher = (other.value >= value - 1e-12) | (value == np.inf)
            is_better = np.isin(other.status, FOUND) & is_higher
            self._adopt(other, lost, is_better | (self.status[lost] == IMPOSSIBLE))

    def cross_inflections(self, scales: Floats, active: Bools) -> None:
        """Search from either side of an end that may be an inflection on a ridge.

        A skew normal has one at a shape of 0. Newton's steps approach it from below and never
        cross, and it can pass for a peak. The rows' scores are collinear there.
        """
        sizes, axes = self._score_correlations()
        is_peak = self.status == "converged"
        doubtful = active & (sizes[:, 0] < COLLINEAR) & np.isfinite(self.value)
        if not doubtful.any():
            return
        # Along an asymptote a formula loses its digits, so an end that may be on one is left alone.
        coordinates, axis_scales = self.likelihood.coordinates, self._axis_scales()
        drift = coordinates.step_between(self.start, self.point)
        doubtful &= is_peak | (np.abs(drift) < NEARBY * axis_scales).all(axis=1)
        doubtful &= (axis_scales < NEARBY * self.likelihood.lengths(self.point)).all(axis=1)
        if not len(groups := np.flatnonzero(doubtful)):
            return
        along_ridge = axes[:, :, 0] * axis_scales
        for side in [coordinates.moved(self.point, sign * along_ridge) for sign in (1, -1)]:
            other = self._another(side, scales, groups)
            rise, had_peak = other.value - self.value[groups], np.isin(self.status[groups], FOUND)
            is_better_peak = np.isin(other.status, FOUND) & (
                rise > np.where(had_peak, 1e-10, -1e-12)
            )
            # Ground that is far higher shows that a peak was none, even if it has no top itself.
            self._adopt(
                other, groups, is_better_peak | (is_peak[groups] & (rise > 1000 * CLEAR_RISE))
            )

    def challenge(self, start: Floats, scales: Floats, active: Bools) -> None:
        """Search again from another start, and keep the higher end for each active group."""
        if len(groups := np.flatnonzero(active)):
            other = self._another(start, scales, groups)
            self._adopt(other, groups, other.value > self.value[groups] + 1e-10)

    def compete(self, start: Floats, scales: Floats, active: Bools) -> None:
        """The same, but a peak beats any end that is none, however high that is."""
        groups = np.flatnonzero(active)
        other = self._another(start, scales, groups)
        is_peak, was_peak = np.isin(other.status, FOUND), np.isin(self.status[groups], FOUND)
        # Of two ends that are no peaks, one that is still climbing may yet become one.
        is_higher = (other.value > self.value[groups] + 1e-10) | (self.value[groups] == np.inf)
        self._adopt(
            other,
            groups,
            np.where(is_peak == was_peak, is_higher & (other.value < np.inf), is_peak),
        )

    def _another(self, start: Floats, scales: Floats, groups: Ints) -> Search:
        is_whole = len(groups) == len(self.point)
        likelihood = self.likelihood if is_whole else self.likelihood.of_groups(groups)
        other = Search(likelihood, start[groups], scales[groups], self.limits)
        return other.finish(np.ones(len(groups), bool))

    def is_regular(self) -> bool:
        """Whether a single group has converged at a smooth peak, inside every domain."""
        at_limit = self.likelihood.coordinates.at_limit(self.point).any()
        return bool(self.status[0] == "converged" and not (at_limit or self._met_rough_ground))

    def solution(self, n: float) -> Solution:
        """That of a single group, whose rows have this total weight."""
        coordinates = self.likelihood.coordinates
        points, values = zip(*self.route, strict=True)
        history = Recorded(n * np.array(values), coordinates.values_at(np.array(points)))
        estimates = coordinates.values_at(self.point[0])
        return Solution(estimates, len(values) - 1, str(self.status[0]), history)

    def batch_solution(self, batch: Shape) -> Solution:
        """That of the groups in this shape, with NaN for those that have no estimate."""
        values = self.likelihood.coordinates.values_at(self.estimates().reshape(*batch, -1))
        return Solution(values, self.steps.reshape(batch), self.status.reshape(batch))

    def estimates(self) -> Floats:
        """The points, with NaN for a group that has no estimate."""
        return np.where(np.isin(self.status, ("no_mle", IMPOSSIBLE))[:, None], np.nan, self.point)

    def require_maximum(self, end: Model, advice: str) -> None:
        """Raise NoMLEError if a single group has none. `end` is the model at which it ended."""
        if self.status[0] == "no_mle":
            names = listed(self.likelihood.coordinates.names_of(self.blamed[0]))
            cause = "grows without limit" if self.value[0] == np.inf else "is level or still rising"
            raise NoMLEError(
                f"{end.model_name} has no maximum-likelihood estimate of {names}: the likelihood "
                f"{cause} at {end!r}. {advice}"
            )

    def _adopt(self, other: Search, places: Ints, wanted: Bools) -> None:
        """The ends of some groups of another search, which stand at these places in this one."""
        here = places[wanted]
        self.point[here], self.value[here] = other.point[wanted], other.value[wanted]
        self.scales[here], self.information[here] = other.scales[wanted], other.information[wanted]
        self.steps[here], self.status[here] = other.steps[wanted], other.status[wanted]
        self.blamed[here], self.outer[here] = other.blamed[wanted], other.outer[wanted]
        if wanted.all():
            self.route, self._met_rough_ground = other.route, not other.is_regular()

    def _gauge(self, held: Bools) -> Gauge:
        held = held | self.likelihood.coordinates.at_limit(self.point)
        if not held.any():
            return Gauge(self.likelihood, self.scales, self.is_wide)
        return Gauge(self.likelihood, np.where(held, 0, self._axis_scales()), self.is_wide)

    def _axis_scales(self) -> Floats:
        """The standard error of each coordinate while the others stay."""
        curvature = np.diagonal(np.abs(self.information) + self.outer, axis1=1, axis2=2)
        is_known = np.isfinite(curvature) & (curvature > 0)
        scales = np.where(
            is_known, curvature**-0.5, np.abs(np.diagonal(self.scales, axis1=1, axis2=2))
        )
        return np.minimum(scales, 10 * self.likelihood.lengths(self.point))

    def _climb(self, groups: Bools, max_iter: int) -> None:
        enough = max(WIDE_ENOUGH if self.is_wide else NARROW_ENOUGH, self.limits.tol**2)
        gauge = self._gauge(np.zeros(self.point.shape, bool))
        surface = DifferencedSurface(gauge, enough if self.limits.tol else 0, self.route)
        summit = climb(surface, self.point, groups, max_iter)
        found, measured = surface.last.in_coordinates(), groups & surface.last.is_sound
        self.point = chosen(groups, summit.point, self.point)
        self.value = chosen(groups, surface.value, self.value)
        self.scales = chosen(groups & gauge.moves.all(axis=1), gauge.scales, self.scales)
        self.information = chosen(measured, -found.hessian, self.information)
        self.outer = chosen(measured, found.outer, self.outer)
        self._level_direction = chosen(groups, surface.level_direction, self._level_direction)
        self.steps += summit.steps
        self.status[groups] = summit.status[groups]
        self._met_rough_ground |= bool((gauge.reach < 1).any())
        # Rounding may refuse the steps along an asymptote before their slope has vanished.
        self.status[groups & (self.status == "stalled") & self._level_direction.any(axis=1)] = LEVEL

    def _climb_while_gaining(self, groups: Bools) -> None:
        """A narrow ridge that curves can look rough from one point, and not with fresh steps."""
        for _ in range(FRESH_CLIMBS):
            if not (groups := groups & (self.status == ROUGH)).any():
                return
            before = self.value
            self._climb(groups, self.limits.max_iter)
            groups = groups & (self.value > before + CLEAR_RISE)

    def _finish_by_values(self, groups: Bools) -> None:
        """Search along the axes, and then judge the end by what stops each of them.

        A pole means that there is no maximum. One wall or one kink is a maximum. With nothing in
        the way, Newton's method has another try. Any other end has stalled.
        """
        likelihood = self.likelihood
        scales = np.where(likelihood.coordinates.at_limit(self.point), 0, self._axis_scales())
        corner = compass_search(likelihood, self.point, self.value, scales, groups)
        # Far from where Newton's method ended, the formula may have lost all its digits.
        drift = likelihood.coordinates.step_between(self.point, corner.point)
        has_strayed = (np.abs(drift) > STRAY * likelihood.lengths(self.point)).any(axis=1)
        self.point = chosen(groups, corner.point, self.point)
        self.value = chosen(groups, corner.value, self.value)
        self.steps += groups
        self._met_rough_ground = True
        if len(groups) == 1:
            self.route.append((self.point[0], float(self.value[0])))

        unbounded = groups & corner.is_unbounded.any(axis=1)
        self._refuse(unbounded, corner.is_unbounded)
        self.value[unbounded] = np.inf
        # Steps along the axes prove a maximum only where at most one of them meets an obstacle.
        n_obstacles = (corner.at_wall | corner.at_kink).sum(axis=1)
        self.status[groups & ~unbounded] = "stalled"
        trusted = (
            groups
            & ~unbounded
            & ~corner.is_noisy
            & ~has_strayed
            & ~self._at_last_bits().any(axis=1)
        )
        cornered = trusted & corner.is_settled & (n_obstacles == 1)
        if (smooth := trusted & (n_obstacles == 0)).any():
            self._climb(smooth, self.limits.max_iter)
            # Many rows make kinks too fine to see. Off a ridge, a settled search can be believed.
            is_round = self._score_correlations()[0][:, 0] > 1e-3
            cornered |= smooth & (self.status == ROUGH) & corner.is_settled & is_round
        if cornered.any():
            self._settle_in_corner(cornered, corner.at_wall)

    def _settle_in_corner(self, groups: Bools, at_wall: Bools) -> None:
        has_wall = at_wall.any(axis=1)
        self.status[groups] = np.where(has_wall, "boundary", "converged")[groups]
        found = self._gauge(at_wall).measure(self.point, groups, self.value - 1).in_coordinates()
        # A kink has no second derivative, but the variance of the scores is the information.
        information = chosen(has_wall, -found.hessian, found.outer)
        self.information = chosen(groups, information, self.information)
        # The wall may leave the other parameters with no effect, as a factor of 0 does.
        effects = np.diagonal(np.abs(found.hessian) + found.outer, axis1=1, axis2=2)
        is_idle = effects * self.likelihood.lengths(self.point) ** 2 < 1e-9
        is_idle &= ~at_wall & ~self.likelihood.coordinates.at_limit(self.point)
        self._refuse(groups & has_wall & is_idle.any(axis=1), is_idle)

    def _score_correlations(self) -> tuple[Floats, Floats]:
        """The eigenvalues of the correlations between the rows' scores, and the eigenvectors."""
        correlation = np.nan_to_num(correlation_of(self.outer))
        identity = np.eye(self.point.shape[1], dtype=bool)
        return np.linalg.eigh(np.where(identity, 1.0, correlation))

    def _at_last_bits(self) -> Bools:
        """The coordinates whose standard error is hardly more than their rounding."""
        return self._axis_scales() < 1e4 * self.likelihood.coordinates.grains(self.point)

    def _refuse(self, groups: Bools, blamed: Bools) -> None:
        self.status[groups], self.blamed[groups] = "no_mle", blamed[groups]

    def _conclude(self, groups: Bools) -> None:
        """Turn the verdicts that are left into the statuses of a Fit."""
        self.status[self.status == ROUGH] = "stalled"
        if self.point.shape[1] == 1 and (level := groups & (self.status == LEVEL)).any():
            is_peak = is_flat_peak(self.likelihood, self.point, self.value, level)
            self.status[is_peak], self.information[is_peak] = "converged", 0
        shares = np.abs(self._level_direction / self.likelihood.lengths(self.point))
        is_blamed = shares > 0.01 * shares.max(axis=1, keepdims=True)
        self._refuse(groups & (self.status == LEVEL), is_blamed)
        ran_long = (self.status == "max_iter") & (self.steps >= Newton.max_iter // 2)
        short = groups & ((self.status == "stalled") | ran_long)
        if self.limits.tol and short.any():
            self._refuse_degenerate(short)
        self.information[~np.isin(self.status, (*FOUND, "max_iter"))] = 0

    def _refuse_degenerate(self, groups: Bools) -> None:
        """Two ways to have no maximum that leave Newton's steps short."""
        # On a ridge that curves, every row's scores are collinear.
        sizes, axes = self._score_correlations()
        self._refuse(groups & (sizes[:, 0] < 1e-9), np.abs(axes[:, :, 0]) > 0.01)
        # A density that closes on one value ends as narrow as the last bits of its location.
        is_narrow = self._at_last_bits()
        collapsed = groups & is_narrow.any(axis=1)
        self._refuse(collapsed, ~is_narrow | is_narrow.all(axis=1, keepdims=True))
        # At 0 it has no last bits, and its scale shrinks for as long as the search goes on.
        drift = self.likelihood.coordinates.step_between(self.start, self.point)
        has_run_off = ~self.likelihood.coordinates.is_linear & (np.abs(drift) > RUN_OFF)
        has_run_off &= np.isfinite(drift)
        self._refuse(vanished := groups & has_run_off.any(axis=1), has_run_off)
        self.value[collapsed | vanished] = np.inf
