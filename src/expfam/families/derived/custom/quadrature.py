"""A grid of nodes over the support, with T and log h at each, and the errors of sums on it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.data.blas import serial_blas
from expfam.data.support import LARGEST
from expfam.families.derived.custom.form import Form, Terms, not_finite
from expfam.families.derived.custom.panels import MAX_TERMS, NODES, Focus, Panels
from expfam.families.derived.custom.points import Points
from expfam.families.derived.custom.weighing import Integrand, Tail, Weighed

EPSILON = float(np.finfo(np.float64).eps)
LEAST_OVERFLOW = 1e2  # of x: nearer to 0, a T that is not finite is a fault, and no overflow


class Errors(NamedTuple):
    """Those of each panel."""

    estimated: Floats  # the difference between the two rules
    rounding: Floats  # what rounding alone accounts for

    def exceed(self, tolerance: Floats | float) -> Bools:
        """Which panels would gain from being halved."""
        return self.estimated > tolerance + 4 * self.rounding


@dataclass(frozen=True, eq=False)
class Grid:
    """Panels in ascending order. The arrays have an axis for panels, and then one for nodes."""

    form: Form
    tails: list[Tail]
    low: Floats
    high: Floats
    x: Floats
    fine: Floats
    coarse: Floats
    t: Floats
    base: Floats

    # Building

    @classmethod
    def around(cls, form: Form, focus: Focus) -> Grid:
        """A first grid, which has yet to be refined for any η."""
        panels = form.rule.first_panels(focus)
        if form.breaks:
            panels = form.rule.cut(panels, np.array(form.breaks))
        whole = cls.on_panels(form, panels)
        # Overflow far out is no fault: the panels stop short of it.
        undefined = np.isnan(whole.base)
        overflows = (undefined & (np.abs(whole.x) > LEAST_OVERFLOW)).any(axis=1)
        clean = np.flatnonzero(~overflows & ~undefined.all(axis=1))
        if isinstance(form.support, Points) or not len(clean):
            return whole.checked()
        grid = whole.only(slice(clean[0], clean[-1] + 1)).checked()
        tails = [
            _tail_of(grid, -1, focus.centre, forced=clean[0] > 0),
            _tail_of(grid, 1, focus.centre, forced=clean[-1] < len(whole.x) - 1),
        ]
        return replace(grid, tails=[tail for tail in tails if tail])

    @classmethod
    def on_panels(cls, form: Form, panels: Panels) -> Grid:
        """The grid of these panels alone, unchecked."""
        nodes = form.rule.nodes(panels)
        return cls(form, [], *panels, *nodes, *form.at(nodes.x))

    def checked(self) -> Grid:
        """Raise ValueError if T or log h is undefined, but for lone points of an interval."""
        undefined = np.isnan(self.base)
        if self.form.rule.continuous:
            # In a very short panel, many nodes are the same number.
            undefined &= (self.interpolated() & (undefined.sum(axis=1) > 2))[:, None]
        if undefined.any():
            x = self.x[undefined]
            raise not_finite(x[np.abs(x).argmin()])
        return self

    # Panels

    @property
    def panels(self) -> Panels:
        return Panels(self.low, self.high)

    def divisible(self) -> Bools:
        """Which panels are long enough to halve."""
        return self.form.rule.divisible(self.panels)

    def interpolated(self) -> Bools:
        """Which panels have room between their nodes."""
        return self.form.rule.interpolated(self.panels)

    def usable(self) -> Bools:
        """Which nodes can have mass."""
        usable: Bools = np.isfinite(self.base) & (self.fine > 0)
        return usable

    def panel_of(self, x: Floats) -> Ints:
        """The panel that holds each x, or else the last before it, or else the first."""
        return np.maximum(np.searchsorted(self.low, x, "right") - 1, 0)

    def tail_on(self, side: int) -> Tail | None:
        """What lies below the panels (side -1) or above them (side 1), if anything does."""
        return next((tail for tail in self.tails if tail.side == side), None)

    def worth_summing(self, panel_mass: Floats) -> Bools:
        """The long panels of integers to take term by term: the densest, while terms are left."""
        lengths = self.high - self.low
        wanted = self.form.rule.summable(self.panels) & (panel_mass > 1e-15)
        order = np.argsort(np.where(wanted, -panel_mass / lengths, np.inf))
        affordable = np.zeros(len(wanted), bool)
        affordable[order] = np.cumsum(lengths[order]) <= MAX_TERMS - self.x.size
        return affordable & wanted

    # Other grids

    def only(self, chosen: Bools | Ints | slice) -> Grid:
        """These panels, as if the support held nothing else."""
        return Grid(self.form, [], *(array[chosen] for array in self.arrays()))

    def halved(self, chosen: Bools) -> Grid:
        """The grid with each of these panels halved."""
        return self._replacing(chosen, self.form.rule.halved(self._edges_of(chosen)))

    def term_by_term(self, chosen: Bools) -> Grid:
        """The grid with a node at every integer of these panels."""
        return self._replacing(chosen, self.form.rule.term_by_term(self._edges_of(chosen)))

    def cut(self, points: Floats) -> Grid:
        """The grid with an edge, and so a node, at each of these points."""
        chosen = np.zeros(len(self.low), bool)
        chosen[self.panel_of(points)] = True
        return self._replacing(chosen, self.form.rule.cut(self._edges_of(chosen), points))

    def arrays(self) -> tuple[Floats, ...]:
        """Every field that has an axis for panels, in order."""
        return self.low, self.high, self.x, self.fine, self.coarse, self.t, self.base

    def _edges_of(self, chosen: Bools) -> Panels:
        return Panels(self.low[chosen], self.high[chosen])

    def _replacing(self, chosen: Bools, pieces: Panels) -> Grid:
        pairs = zip(self.arrays(), Grid.on_panels(self.form, pieces).arrays(), strict=True)
        joined = [np.concatenate([old[~chosen], new]) for old, new in pairs]
        order = np.argsort(joined[0])
        return Grid(self.form, self.tails, *(array[order] for array in joined)).checked()

    # Sums and their errors

    def integrand(self, reference: Floats) -> Integrand:
        """The nodes in one row, with T measured from a reference."""
        log_weight = np.where(np.isnan(self.base), -np.inf, self.base + np.log(self.fine))
        t = self.t.reshape(-1, len(reference))
        return Integrand(t, log_weight.reshape(-1), self.tails).less(reference)

    def errors(self, eta: Floats, reference: Floats, weighed: Weighed) -> Errors:
        """Those of the mass and the standardised moments together."""
        mass = weighed.mass[: self.x.size].reshape(self.x.shape)
        # Most panels of an endless support have no mass, and so no error.
        has_mass = np.flatnonzero(mass.any(axis=1))
        errors = np.zeros((2, len(mass)))
        errors[:, has_mass] = self.only(has_mass).errors_at(eta, reference, weighed, mass[has_mass])
        return Errors(*errors)

    def errors_at(self, eta: Floats, reference: Floats, weighed: Weighed, mass: Floats) -> Errors:
        """The same where these are only some of the panels, whose nodes have this mass."""
        mean, cov = weighed.moments()
        sd = np.sqrt(np.diag(cov))
        deviations = np.where(mass[..., None] > 0, self.t - reference - mean, 0)
        z_scores = deviations / np.where(sd > 0, sd, 1)
        excess = self._excess(mass)
        of_moments = np.abs(np.einsum("in,inp->ip", excess, z_scores)).max(axis=1)
        rounding = self._rounding(eta, mass) * (1 + np.abs(z_scores).max(axis=-1))
        return Errors(np.abs(excess.sum(axis=1)) + of_moments, rounding.sum(axis=1))

    def mass_errors(self, eta: Floats, mass: Floats) -> Errors:
        """Those of the mass alone, from that of each node."""
        return Errors(np.abs(self._excess(mass).sum(axis=1)), self._rounding(eta, mass).sum(axis=1))

    def _excess(self, mass: Floats) -> Floats:
        """Each node's mass by the fine rule, less that by the coarse one."""
        share: Floats = np.divide(self.fine - self.coarse, self.fine, out=0 * mass, where=mass > 0)
        return mass * share

    def _rounding(self, eta: Floats, mass: Floats) -> Floats:
        """The error in each node's mass from the rounding of the exponent and of x."""
        size = np.abs(self.t) @ np.abs(eta) + np.abs(np.nan_to_num(self.base, neginf=0))
        if not self.form.support.whole:
            size += np.abs(self.x) / np.maximum(self.high - self.low, 1e-300)[:, None]
        return np.where(mass > 0, EPSILON * size * mass, 0)

    def hiding_peaks(self, eta: Floats, reference: Floats, log_total: Floats | float) -> Bools:
        """The panels in which the density may rise, between two nodes, to where it matters.

        It matters by comparison with a total of h exp(η·(T - reference)), or one for each panel.
        """
        exponents = (self.t.reshape(-1, len(eta)) - reference) @ eta
        heights = np.fmin(np.fmax(exponents.reshape(self.x.shape) + self.base, -1e300), LARGEST)
        # Neighbouring panels share a node, so the neighbour of that node is one further in.
        padded = np.concatenate([heights[:, :1], heights, heights[:, -1:]], axis=1)
        padded[1:, 0], padded[:-1, -1] = heights[:-1, -2], heights[1:, 1]
        left, right = heights - padded[:, :-2], heights - padded[:, 2:]
        drop = np.maximum(left, right)
        slack = 1e-9 * np.abs(heights)
        peaks = (np.minimum(left, right) >= -slack) & (drop > 2 + slack) & (drop < 1e290)
        log_widths = np.log(np.maximum(self.high - self.low, 1e-300))
        log_share = heights + (log_widths - log_total)[:, None]
        hiding: Bools = np.logical_or.reduce(peaks & (log_share + drop > -40), axis=1)
        return hiding


def _tail_of(grid: Grid, side: int, centre: float, forced: bool) -> Tail | None:
    """The power law that continues the grid on one side; None if nothing lies beyond it."""
    support = grid.form.support
    bound, edge = (support.low, grid.x[0, 0]) if side < 0 else (support.high, grid.x[-1, -1])
    if edge == bound:
        return None
    endless, span = bool(np.isinf(bound)), abs(centre - bound)
    # The slopes come from a second point, and their change from a third.
    if endless or forced:
        origin = centre
        x = np.append(edge, centre + (edge - centre) / np.array([2, 4]))
        depths = -np.log([2, 4])
    else:
        origin = bound
        x = np.append(edge, bound + (edge - bound) * np.array([1 / 32, 4]))
        depths = np.log((edge - bound) / (x[1:] - bound))
    t, base = grid.form.at(np.round(x) if support.whole else x)
    if forced and abs(edge) < LEAST_OVERFLOW and not abs(edge - bound) < 1e-10 * span:
        raise not_finite(edge, "beyond")
    recedes = depths[0] < 0 and (endless or abs(edge - bound) > span / 2)
    if not np.isfinite(base[:2]).all() or (forced and not recedes):
        return None
    outward = 1 if recedes else -1
    values = np.column_stack([t, base])
    slopes = (values[1:] - values[0]) / depths[:, None]
    bend = 2 * (slopes[1] - slopes[0]) / (depths[1] - depths[0])
    return Tail(
        x=edge,
        t=t[0],
        base=base[0] + np.log(abs(edge - origin)),
        rise=slopes[0, :-1],
        base_rise=slopes[0, -1] + outward,
        side=side,
        endless=endless,
        forced=forced,
        origin=origin,
        outward=outward,
        bend=np.where(np.isfinite(bend), bend, 0),
    )


def first_grid(form: Form, focus: Focus | None = None) -> Grid:
    """The grid that refinement starts from. It is cached."""
    focus = focus or form.rule.default_focus()
    if is_stale(_cached_grid(form, focus)):
        _cached_grid.cache_clear()
    return _cached_grid(form, focus)


@lru_cache(maxsize=8)
@serial_blas
@np.errstate(all="ignore")
def _cached_grid(form: Form, focus: Focus) -> Grid:
    return Grid.around(form, focus)


@np.errstate(all="ignore")
def is_stale(grid: Grid) -> bool:
    """Whether T has changed since the grid was made, as a function of a loop's variable does."""
    step = 1 + len(grid.x) // 256
    some = np.s_[::step, NODES // 3]
    return not grid.form.agrees(grid.x[some], Terms(grid.t[some], grid.base[some]), tolerance=1e-9)
