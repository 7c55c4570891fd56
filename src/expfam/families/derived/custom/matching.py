"""Finds the natural parameter that has a given mean statistic.

On a bounded window every η is valid, so Newton's method can start anywhere. The window widens until
its answer is valid on the whole support, and the grid is then refined at the solution. Where the
answer has peaks too narrow for the window's nodes, the grid is refined at every step instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from expfam.data.blas import serial_blas
from expfam.errors import DataError, NoMLEError
from expfam.families.derived.custom.following import follow
from expfam.families.derived.custom.normalising import HIDDEN, Normalised, normalise
from expfam.families.derived.custom.panels import NODES
from expfam.families.derived.custom.points import Points
from expfam.families.derived.custom.quadrature import (
    EPSILON,
    Form,
    Grid,
    Tail,
    Weighed,
    first_grid,
    with_tails,
)
from expfam.solvers.base import Minimum
from expfam.solvers.newton import Newton
from expfam.solvers.objective import Objective

UNREACHABLE = (
    "no member was found with this mean statistic, which lies beyond or very near the edge of what "
    "the family can reach. Use fewer statistics, a narrower support, or more varied data"
)
NAME_BREAKS = "If T has a window or a spike too narrow to be found, name its edges in breaks=."


class Dual(Objective):
    """A(η) − η·target on given nodes, with η = basis @ θ."""

    def __init__(
        self, t: np.ndarray, log_weight: np.ndarray, tails: list[Tail], basis: np.ndarray
    ) -> None:
        super().__init__(basis.shape[1], self._evaluate)
        self.t, self.log_weight = t @ basis, log_weight
        self.tails = [tail._replace(t=tail.t @ basis, rise=tail.rise @ basis) for tail in tails]
        self._last: tuple[bytes, Weighed | None] = b"", None

    def _weighed(self, theta: np.ndarray) -> Weighed | None:
        """The last one is kept, since the value, the Hessian and the checks all ask for it."""
        if theta.tobytes() != self._last[0]:
            self._last = theta.tobytes(), with_tails(self.t, self.log_weight, self.tails, theta)
        return self._last[1]

    def _evaluate(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        found = self._weighed(theta)
        return (np.inf, 0 * theta) if found is None else (found.log_total, found.mass @ found.t)

    def hessian(self, x: np.ndarray) -> np.ndarray:
        found = self._weighed(x)
        assert found is not None
        return found.moments()[1]

    def is_coarse(self, theta: np.ndarray) -> bool:
        """Whether one node holds so much of the mass that the nodes cannot show its peak."""
        found = self._weighed(theta)
        return found is not None and bool(found.mass.max() > 0.1)

    def solve(self, theta: np.ndarray) -> Minimum | None:
        """None where the minimum is at infinity, or on the edge of the domain."""
        if not np.isfinite(self.evaluate(theta)[0]):
            return None
        rough = Newton(tol=1e-6, max_iter=80).run(self, theta)
        step = self.direction(rough.x, self.evaluate(rough.x)[1])[0]
        # On the way to infinity the gain shrinks, but the steps do not.
        if rough.status == "max_iter" or np.abs(step).max() > 2e-3 * (1e-2 + np.abs(rough.x).max()):
            return None
        fine = Newton(tol=1e-13, max_iter=6).run(self, rough.x)
        gradient = self.evaluate(fine.x)[1]
        if not np.abs(gradient).max() < 1e-6 * np.sqrt(np.diag(self.hessian(fine.x)).max()):
            return None
        path, trace = np.vstack([rough.path, fine.path[1:]]), [*rough.trace, *fine.trace[1:]]
        return Minimum(path, np.array(trace), "converged")


@serial_blas
def independent_part(grid: Grid, centre: float, scale: float) -> np.ndarray:
    """Orthonormal columns that span the η which matter: fewer than p if T is redundant.

    A combination of T is redundant only if it is constant near the centre and at every distance.
    """
    usable = np.isfinite(grid.base) & (grid.fine > 0)
    t, distance = grid.t[usable], np.abs(grid.x[usable] - centre) / scale
    null = np.eye(t.shape[1])
    for reach in (4, 1e2, 1e4, 1e8, 1e16, 1e32, np.inf):
        rows = t[distance <= reach]
        if len(rows) <= t.shape[1] and reach < np.inf:
            continue
        sizes = (np.abs(rows) @ np.abs(null)).max(axis=0)
        sizes[sizes == 0] = 1
        padded = np.vstack([(rows - rows[0]) @ null / sizes, np.zeros((len(sizes),) * 2)])
        singular, axes = np.linalg.svd(padded, False)[1:]
        kept = axes[singular < 1e-14 * np.sqrt(len(padded))].T
        if not kept.size:
            return np.eye(t.shape[1])
        if kept.shape[1] < len(sizes):
            kept[np.abs(kept).max(axis=1) < 1e-10] = 0
            null = null @ (kept / sizes[:, None])
    return np.linalg.svd(null / np.abs(null).max(axis=0))[0][:, null.shape[1] :]


def whitening(t: np.ndarray, mass: np.ndarray, span: np.ndarray) -> tuple[np.ndarray, float]:
    """A basis in which T has unit covariance under these masses, and its least relative spread."""
    t, mass = t[mass > 0], mass[mass > 0] / mass.sum()
    root = np.sqrt(mass)[:, None] * ((t - mass @ t) @ span)
    sizes = np.linalg.norm(root, axis=0)
    if len(t) <= span.shape[1] or not (sizes > 0).all():
        return span, 0.0
    singular, axes = np.linalg.svd(root / sizes, False)[1:]
    basis = span @ (axes.T / sizes[:, None] / np.maximum(singular, 1e-16))
    return basis, float(1 / (np.sqrt(mass @ t**2) @ np.abs(basis)).max())


class Region(NamedTuple):
    """Where the mass is expected."""

    centre: float
    scale: float
    least: float
    greatest: float


def _windows(grid: Grid, region: Region) -> Iterator[np.ndarray]:
    """Ever wider sets of nodes, and at last all of them."""
    support, x, size, reach = grid.form.support, grid.x, -1, 1.0
    centre, scale, least, greatest = region
    distance = np.abs(x - centre) / (4 * scale + 1.5 * max(centre - least, greatest - centre))
    if grid.form.rule.continuous:
        for bound, edge in ((support.low, least), (support.high, greatest)):
            if np.isfinite(bound):
                distance = np.maximum(distance, (edge - bound) / (x - bound) / 100)
    usable = np.isfinite(grid.base) & (grid.fine > 0)
    while size < usable.sum():
        window = usable & (distance <= reach)
        if window.sum() > size:
            size = window.sum()
            yield window.reshape(-1)
        reach *= 8 if reach < 1e16 else reach


class Match(NamedTuple):
    member: Normalised
    path: np.ndarray  # of η, from the first that is valid
    trace: np.ndarray  # of A(η) − η·target


@np.errstate(all="ignore")
def match(
    form: Form, target: np.ndarray, extra: Any, region: Region, start: np.ndarray | None = None
) -> Match:
    """The mean statistic is target + extra."""
    centre, scale = region[:2]
    grid, hidden = first_grid(form, (centre, scale)), False
    span = independent_part(grid, centre, scale)
    if not span.shape[1] and (flat := normalise(grid, np.zeros(len(target)))):
        grid, span = flat.grid, independent_part(flat.grid, centre, scale)
    if not span.shape[1]:
        raise ValueError(f"The statistic is constant over the support. {NAME_BREAKS}")
    if start is not None and (found := _polish(grid, target, extra, span, start, region)):
        return found
    t, log_weight, _ = grid.flat(target)
    t, eta = t - extra, np.zeros(len(target))
    slow_tries = 2
    for window in _windows(grid, region):
        basis, spread = whitening(grid.t.reshape(t.shape)[window], window[window] * 1.0, span)
        if spread < 30 * EPSILON:
            hidden = hidden or spread > 0
            continue
        dual = Dual(t[window], log_weight[window], [], basis)
        starts = [
            np.linalg.lstsq(basis, eta)[0],
            _bell(dual, grid.x.reshape(-1)[window], centre, scale),
        ]
        solved = dual.solve(
            min([*starts, 0 * starts[0]], key=lambda theta: dual.evaluate(theta)[0])
        )
        if solved is not None:
            eta = basis @ solved.x
            hidden = hidden or EPSILON * np.abs(eta) @ np.abs(target) > 2e-3
            if found := _polish(grid, target, extra, span, eta, region):
                return found
        if slow_tries and not hidden and (solved is None or dual.is_coarse(solved.x)):
            slow_tries -= 1
            panels = np.unique(np.flatnonzero(window) // NODES)
            if found := _by_following(grid, panels, target, extra, span, region):
                return found
    # On a bounded support, the answer may have a narrow peak at a bound.
    if not hidden and np.isfinite(form.support.high - form.support.low):
        everywhere = np.arange(len(grid.low))
        if found := _by_following(grid, everywhere, target, extra, span, region):
            return found
    raise DataError(HIDDEN) if hidden else NoMLEError(UNREACHABLE)


def _by_following(
    grid: Grid, panels: np.ndarray, target: np.ndarray, extra: Any, span: np.ndarray, region: Region
) -> Match | None:
    """Solve on these panels, refining them at every step, and then on the whole support."""
    near = follow(grid.only(panels), target, extra, span)
    if near is None:
        return None
    return _polish(grid.cut(near.grid.low), target, extra, span, near.eta, region)


def _bell(dual: Dual, x: np.ndarray, centre: float, scale: float) -> np.ndarray:
    """The member that is most like a bell over the data, by least squares."""
    z = (x - centre) / scale
    near = np.abs(z) < 3
    rows = np.column_stack([dual.t[near], np.ones(near.sum())])
    gaps = np.gradient(x)[near] if len(x) > 1 else 1
    wanted = -(z[near] ** 2) / 2 + np.log(np.maximum(gaps, 1e-300)) - dual.log_weight[near]
    return np.linalg.lstsq(rows, wanted)[0][:-1]


def _polish(
    grid: Grid, target: np.ndarray, extra: Any, span: np.ndarray, eta: np.ndarray, region: Region
) -> Match | None:
    """Solve on the whole support from a valid η, until the grid suits the solution too."""
    paths: list[np.ndarray] = []
    traces: list[np.ndarray] = []
    for attempt in range(12):
        member = normalise(grid, eta, probe=attempt > 0)
        if member is None:
            return None
        if attempt and member.grid is grid:
            mean, cov = member.weighed.moments()
            allowed = 1e-6 * (np.sqrt(np.diag(cov)) + np.abs(target))
            if (np.abs(member.reference + mean - target) > allowed).any():
                raise NoMLEError(
                    "its columns are redundant on the support, but these means are not. "
                    + NAME_BREAKS.rstrip(".")
                )
            if _still_moving(member, (member.reference - target) - extra + mean, span):
                return None
            return Match(member.checked(), np.vstack(paths), np.concatenate(traces))
        grid = member.grid
        if span.shape[1] < len(span):
            # Refinement may have found where a column that seemed constant is not.
            span = max(span, independent_part(grid, *region[:2]), key=np.size)
        basis, spread = whitening(member.weighed.t, member.weighed.mass, span)
        if not spread:
            return None
        t, log_weight, tails = grid.flat(target)
        t, tails = t - extra, [tail._replace(t=tail.t - extra) for tail in tails]
        # About the present η, so that its digits are not lost in the change of basis.
        tails = [
            tail._replace(base=tail.base + tail.t @ eta, base_rise=tail.base_rise + tail.rise @ eta)
            for tail in tails
        ]
        solved = Dual(t, log_weight + t @ eta, tails, basis).solve(np.zeros(basis.shape[1]))
        if solved is None:
            return None
        paths.append(eta + solved.path[bool(attempt) :] @ basis.T)
        traces.append(solved.trace[bool(attempt) :])
        eta = eta + basis @ solved.x
    return None


def _still_moving(member: Normalised, gradient: np.ndarray, span: np.ndarray) -> bool:
    """Whether one more step would change the density somewhere by a large factor.

    It does on the way to infinity, as where a window holds no data, however small the gain.
    """
    weighed = member.weighed
    basis = whitening(weighed.t, weighed.mass, span)[0]
    scores = weighed.t[weighed.mass > 1e-60] @ basis
    # The gradient may have sunk into the rounding of the mean statistic.
    rounding = EPSILON * np.abs(member.reference + weighed.mass @ weighed.t) @ np.abs(basis)
    change = np.ptp(scores @ (gradient @ basis)) + (np.abs(scores) @ rounding).max()
    return bool(change > 0.5 + 1000 * member.blur())


@np.errstate(all="ignore")
def match_moments(form: Form, target: np.ndarray) -> Normalised:
    """The same without data to say where the mass is."""
    support, failure = form.support, ValueError()
    centre, scale = _likeliest_centre(form, target)
    room = min(centre - support.low, support.high - centre)
    for narrowing, depth in ((1, 1e-1), (1e-3, 1e-1), (1e-6, 1e-1), (1, 1e-90)):
        least, greatest = (
            bound + (centre - bound) * depth
            if abs(centre - bound) < 2 * scale * narrowing
            else centre
            for bound in (support.low, support.high)
        )
        spread = max(min(scale, 100 * room) * narrowing, 0.5 * support.whole) or scale
        try:
            member = match(form, target, 0, Region(centre, spread, least, greatest)).member
        except ValueError as error:
            failure = error if narrowing == 1 and depth > 1e-9 else failure
            continue
        return member
    raise failure


def _likeliest_centre(form: Form, target: np.ndarray) -> tuple[float, float]:
    """The x whose T is most like the target, and its size."""
    support = form.support
    centre, scale = form.rule.default_focus()
    grid = Grid.around(form, centre, scale)
    for _ in range(1 if isinstance(support, Points) else 60):
        misfit = (np.abs(grid.t - target) / (np.abs(grid.t) + np.abs(target) + 1e-300)).sum(axis=-1)
        misfit = np.where(np.isfinite(grid.base), misfit, np.inf) + 1e-9 * np.log1p(
            np.abs(grid.x - centre) / scale
        )
        panel, node = np.unravel_index(misfit.argmin(), misfit.shape)
        chosen = (np.arange(len(grid.low)) == panel) & grid.divisible()
        best = float(grid.x[panel, node])
        if not chosen.any() or (grid.high - grid.low)[panel] < 1e-7 * abs(best):
            break
        grid = grid.split(chosen)
    if grid.form.rule.continuous and not support.low < best < support.high:
        return centre, scale
    return best, abs(best) or scale
