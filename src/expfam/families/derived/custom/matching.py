"""Finds the natural parameter that has a given mean statistic.

On a bounded window every η is valid, so Newton's method can start anywhere. The window widens until
its answer is valid on the whole support, and the grid is then refined at the solution. Where the
answer has peaks too narrow for the window's nodes, the grid is refined at every step instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.errors import DataError, NoMLEError
from expfam.families.derived.custom.bases import independent_part, whitening, wider
from expfam.families.derived.custom.following import follow
from expfam.families.derived.custom.form import NAME_BREAKS, Form
from expfam.families.derived.custom.normalising import (
    MAX_BLUR,
    SPREAD_IS_HIDDEN,
    Normalised,
    normalise,
)
from expfam.families.derived.custom.panels import NODES, Focus
from expfam.families.derived.custom.quadrature import EPSILON, Grid, first_grid
from expfam.families.derived.custom.weighing import Integrand, Target, Weighed
from expfam.solvers.base import Minimum
from expfam.solvers.newton import Newton
from expfam.solvers.objective import Objective

UNREACHABLE = (
    "no member was found with this mean statistic, which lies beyond or very near the edge of what "
    "the family can reach. Use fewer statistics, a narrower support, or more varied data"
)
# Distances of a member's mean statistic from the target, in standard deviations.
NEARBY = 1.0
MATCHED = 1e-11


class Region(NamedTuple):
    """Where the mass is expected."""

    focus: Focus
    least: float
    greatest: float


class Match(NamedTuple):
    """A solution, and the route to it."""

    member: Normalised
    path: Floats  # of η, from the first that is valid
    trace: Floats  # of A(η) − η·target


class _Route:
    """The runs of Newton's method so far, each of which starts where the last one ended."""

    def __init__(self) -> None:
        self._paths: list[Floats] = []
        self._traces: list[Floats] = []

    @property
    def has_begun(self) -> bool:
        return bool(self._paths)

    def extended(self, eta: Floats, basis: Floats, run: Minimum) -> Floats:
        """Add a run that moved from η in this basis, and give the η at which it ended."""
        first_new = 1 if self.has_begun else 0
        self._paths.append(eta + run.path[first_new:] @ basis.T)
        self._traces.append(run.trace[first_new:])
        return eta + basis @ run.x

    def ending_at(self, member: Normalised) -> Match:
        return Match(member, np.vstack(self._paths), np.concatenate(self._traces))


@np.errstate(all="ignore")
def match(form: Form, target: Target, region: Region, start: Floats | None = None) -> Match:
    """The member whose mean statistic is the target; a NoMLEError if none is found."""
    grid = first_grid(form, region.focus)
    span = independent_part(grid, region.focus)
    if not span.shape[1] and (flat := normalise(grid, np.zeros(len(span)))):
        grid, span = flat.grid, independent_part(flat.grid, region.focus)
    if not span.shape[1]:
        raise ValueError(f"The statistic is constant over the support. {NAME_BREAKS}")
    search = _Search(grid, target, span, region)
    if start is not None and (found := search.polish(grid, start)):
        return found
    return search.by_windows()


@np.errstate(all="ignore")
def match_nearby(
    member_at: Callable[[Floats], Normalised | None], target: Target, span: Floats, start: Floats
) -> Match | None:
    """`match` on a model's own members, or None unless the start is near the answer.

    A step of EM has just used the first of them, and the next will use the last. So it costs one
    new grid, where a search from nothing costs three.
    """
    eta, route = start, _Route()
    for _ in range(3):
        if (member := member_at(eta)) is None:
            return None
        basis, spread = whitening(member.weighed.t, member.weighed.mass, span)
        miss = target.missed_by(member.reference) + member.weighed.mean()
        distance = np.linalg.norm(miss @ basis)  # in standard deviations of T
        if not (spread and distance < NEARBY):
            return None
        if route.has_begun and distance < MATCHED:
            return route.ending_at(member) if _is_solution(member, target, span) else None
        if (solved := _solved_on(member.grid, eta, basis, target)) is None:
            return None
        eta = route.extended(eta, basis, solved)
    return None


@np.errstate(all="ignore")
def match_moments(form: Form, moments: Floats) -> Normalised:
    """The same without data to say where the mass is."""
    failures = []
    for region in _likely_regions(form, moments):
        try:
            return match(form, Target(moments), region).member
        except ValueError as error:
            failures.append(error)
    raise failures[0]


class Dual(Objective):
    """A(η) − η·target, on given nodes whose T is measured from the target."""

    def __init__(self, integrand: Integrand) -> None:
        super().__init__(integrand.t.shape[1], self._evaluate)
        self.integrand = integrand
        self._last_point = b""
        self._last_weighed: Weighed | None = None

    def _weighed(self, theta: Floats) -> Weighed | None:
        """The last one is kept, since the value, the Hessian and the checks all ask for it."""
        if theta.tobytes() != self._last_point:
            self._last_point, self._last_weighed = theta.tobytes(), self.integrand.weighed(theta)
        return self._last_weighed

    def _evaluate(self, theta: Floats) -> tuple[float, Floats]:
        weighed = self._weighed(theta)
        if weighed is None:
            return np.inf, 0 * theta
        return weighed.log_total, weighed.mass @ weighed.t

    def hessian(self, x: Floats) -> Floats:
        weighed = self._weighed(x)
        assert weighed is not None
        return weighed.moments()[1]

    def is_coarse(self, theta: Floats) -> bool:
        """Whether one node holds so much of the mass that the nodes cannot show its peak."""
        weighed = self._weighed(theta)
        return weighed is not None and bool(weighed.mass.max() > 0.1)

    def solve(self, *starts: Floats) -> Minimum | None:
        """From the best start. None if the minimum is at infinity, or on the domain's edge."""
        start = min(starts, key=lambda theta: self.evaluate(theta)[0])
        if not np.isfinite(self.evaluate(start)[0]):
            return None
        rough = Newton(tol=1e-6, max_iter=80).run(self, start)
        step, _ = self.direction(rough.x, self.evaluate(rough.x)[1])
        # On the way to infinity the gain shrinks, but the steps do not.
        if rough.status == "max_iter" or np.abs(step).max() > 2e-3 * (1e-2 + np.abs(rough.x).max()):
            return None
        fine = Newton(tol=1e-13, max_iter=6).run(self, rough.x)
        _, gradient = self.evaluate(fine.x)
        if not np.abs(gradient).max() < 1e-6 * np.sqrt(np.diag(self.hessian(fine.x)).max()):
            return None
        path, trace = np.vstack([rough.path, fine.path[1:]]), [*rough.trace, *fine.trace[1:]]
        return Minimum(path, np.array(trace), "converged")

    def bell(self, x: Floats, focus: Focus) -> Floats:
        """The point whose density is most like a bell over the data. `x` has the nodes."""
        z = (x - focus.centre) / focus.scale
        near = np.abs(z) < 3
        design = np.column_stack([self.integrand.t[near], np.ones(near.sum())])
        gaps = np.gradient(x)[near] if len(x) > 1 else 1
        log_mass = -(z[near] ** 2) / 2 + np.log(np.maximum(gaps, 1e-300))
        return _least_squares(design, log_mass - self.integrand.log_weight[near])[:-1]


@dataclass(frozen=True)
class _Search:
    """The search for one target."""

    grid: Grid
    target: Target
    span: Floats
    region: Region

    def by_windows(self) -> Match:
        """Solve on ever wider windows, until an answer holds on the whole support."""
        grid, target = self.grid, self.target
        whole = grid.integrand(target.centre).less(target.offset)
        eta: Floats = np.zeros(len(self.span))
        rounded_away = False  # whether the rounding of T hides the spread of x
        tries_at_following = 2  # since it is slow
        for window in self._windows():
            t = grid.t.reshape(whole.t.shape)[window]
            basis, spread = whitening(t, np.ones(len(t)), self.span)
            if spread < 30 * EPSILON:
                rounded_away |= spread > 0
                continue
            dual = Dual(Integrand(whole.t[window], whole.log_weight[window], []).in_basis(basis))
            last = _least_squares(basis, eta)
            bell = dual.bell(grid.x.reshape(-1)[window], self.region.focus)
            solved = dual.solve(last, bell, 0 * last)
            if solved is not None:
                eta = basis @ solved.x
                rounded_away |= bool(EPSILON * np.abs(eta) @ np.abs(target.centre) > MAX_BLUR)
                if found := self.polish(grid, eta):
                    return found
            if rounded_away or not tries_at_following:
                continue
            if solved is None or dual.is_coarse(solved.x):
                tries_at_following -= 1
                if found := self._by_following(np.unique(np.flatnonzero(window) // NODES)):
                    return found
        if rounded_away:
            raise DataError(SPREAD_IS_HIDDEN)
        # On a bounded support, the answer may have a narrow peak at a bound.
        is_bounded = np.isfinite(grid.form.support.high - grid.form.support.low)
        if is_bounded and (found := self._by_following(np.arange(len(grid.low)))):
            return found
        raise NoMLEError(UNREACHABLE)

    def _windows(self) -> Iterator[Bools]:
        """Ever wider sets of nodes, and at last all of them."""
        form, x = self.grid.form, self.grid.x
        (centre, scale), least, greatest = self.region
        distance = np.abs(x - centre) / (4 * scale + 1.5 * max(centre - least, greatest - centre))
        if form.rule.continuous:
            # A node is remote, too, if it is much nearer to a bound than the data are.
            for bound, extreme in ((form.support.low, least), (form.support.high, greatest)):
                if np.isfinite(bound):
                    distance = np.maximum(distance, (extreme - bound) / (x - bound) / 100)
        usable, size, reach = self.grid.usable(), -1, 1.0
        while size < usable.sum():
            window = usable & (distance <= reach)
            if window.sum() > size:
                size = int(window.sum())
                yield window.reshape(-1)
            reach *= 8 if reach < 1e16 else reach

    def _by_following(self, panels: Ints) -> Match | None:
        """Solve on these panels, refining them at every step, and then on the whole support."""
        near = follow(self.grid.only(panels), self.target, self.span)
        if near is None:
            return None
        return self.polish(self.grid.cut(near.grid.low), near.eta)

    def polish(self, grid: Grid, eta: Floats) -> Match | None:
        """Solve on the whole support from a valid η, until the grid suits the solution too."""
        span, target, route = self.span, self.target, _Route()
        for _ in range(12):
            member = normalise(grid, eta, probe=route.has_begun)
            if member is None:
                return None
            if route.has_begun and member.grid is grid:
                if not _is_solution(member, target, span):
                    return None
                return route.ending_at(member.checked())
            grid = member.grid
            if span.shape[1] < len(span):
                # Refinement may have found where a column that seemed constant is not.
                span = wider(span, independent_part(grid, self.region.focus))
            basis, spread = whitening(member.weighed.t, member.weighed.mass, span)
            if not spread:
                return None
            solved = _solved_on(grid, eta, basis, target)
            if solved is None:
                return None
            eta = route.extended(eta, basis, solved)
        return None


def _solved_on(grid: Grid, eta: Floats, basis: Floats, target: Target) -> Minimum | None:
    """The solution on these very nodes, as a move from η in this basis."""
    # About the present η, so that its digits are not lost in the change of basis.
    integrand = grid.integrand(target.centre).less(target.offset).tilted(eta)
    return Dual(integrand.in_basis(basis)).solve(np.zeros(basis.shape[1]))


def _is_solution(member: Normalised, target: Target, span: Floats) -> bool:
    """Whether one more step would leave the density much as it is, everywhere.

    It would not on the way to infinity, as where a window holds no data, however small the
    gain. Raises NoMLEError if the target is missed in a direction outside the span.
    """
    weighed, centre = member.weighed, target.centre
    mean, cov = weighed.moments()
    allowed = 1e-6 * (np.sqrt(np.diag(cov)) + np.abs(centre))
    if (np.abs(member.reference + mean - centre) > allowed).any():
        raise NoMLEError(
            "its columns are redundant on the support, but these means are not. "
            + NAME_BREAKS.rstrip(".")
        )
    gradient = target.missed_by(member.reference) + mean
    basis = whitening(weighed.t, weighed.mass, span).basis
    z_scores = weighed.t[weighed.mass > 1e-60] @ basis
    # The gradient may have sunk into the rounding of the mean statistic.
    rounding = EPSILON * np.abs(member.reference + weighed.mass @ weighed.t) @ np.abs(basis)
    change = np.ptp(z_scores @ (gradient @ basis)) + (np.abs(z_scores) @ rounding).max()
    return not change > 0.5 + 1000 * member.blur()


def _least_squares(design: Floats, values: Floats) -> Floats:
    return np.asarray(np.linalg.lstsq(design, values)[0], np.float64)


def _likely_regions(form: Form, moments: Floats) -> Iterator[Region]:
    """Guesses at where the mass is: a wide one, narrower ones, and one that hugs the bounds."""
    support = form.support
    centre, scale = _likeliest_focus(form, moments)
    room = min(centre - support.low, support.high - centre)
    for narrowing, nearness in ((1, 1e-1), (1e-3, 1e-1), (1e-6, 1e-1), (1, 1e-90)):
        extremes = []
        for bound in (support.low, support.high):
            is_in_reach = abs(centre - bound) < 2 * scale * narrowing
            extremes.append(bound + (centre - bound) * nearness if is_in_reach else centre)
        spread = max(min(scale, 100 * room) * narrowing, form.rule.least_scale)
        yield Region(Focus(centre, spread or scale), *extremes)


def _likeliest_focus(form: Form, moments: Floats) -> Focus:
    """The x whose T is most like the moments, and its size."""
    default = form.rule.default_focus()
    grid = Grid.around(form, default)
    for _ in range(60):
        relative = np.abs(grid.t - moments) / (np.abs(grid.t) + np.abs(moments) + 1e-300)
        misfit = np.where(np.isfinite(grid.base), relative.sum(axis=-1), np.inf)
        # A tie goes to the x that is nearer the centre.
        misfit += 1e-9 * np.log1p(np.abs(grid.x - default.centre) / default.scale)
        panel, node = np.unravel_index(misfit.argmin(), misfit.shape)
        best = float(grid.x[panel, node])
        chosen = (np.arange(len(grid.low)) == panel) & grid.divisible()
        if not chosen.any() or grid.high[panel] - grid.low[panel] < 1e-7 * abs(best):
            break
        grid = grid.halved(chosen)
    if form.rule.continuous and not form.support.low < best < form.support.high:
        return default
    return Focus(best, abs(best) or default.scale)
