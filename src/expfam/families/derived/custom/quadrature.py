"""Sums and integrals of h(x) exp(η·T(x)) on a grid over the support, with their errors.

Panels of nodes cover the support up to very near its ends. Beyond them T and log h are taken to be
linear in the logarithm of the distance, which integrates in closed form and shows divergence.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from expfam.data.logsumexp import logsumexp
from expfam.families.derived.custom.panels import MAX_TERMS, NODES, Focus, Panels, Rule, rule_for
from expfam.families.derived.custom.points import Points
from expfam.families.supports import Interval

EPSILON = float(np.finfo(np.float64).eps)
TAIL_SIZE = 2  # the nodes that stand in for each tail
_TAIL_NODES, _TAIL_WEIGHTS = np.polynomial.laguerre.laggauss(TAIL_SIZE)


@dataclass(frozen=True)
class Form:
    """What the user wrote. `breaks` also holds the points that data have shown to need an edge."""

    statistic: Callable[[np.ndarray], Any]
    support: Interval | Points
    log_base: Callable[[np.ndarray], Any] | None
    breaks: tuple[float, ...] = ()

    @cached_property
    def rule(self) -> Rule:
        return rule_for(self.support)

    def with_breaks(self, points: np.ndarray) -> Form:
        return replace(self, breaks=tuple(np.union1d(self.breaks, points).tolist()))

    @np.errstate(all="ignore")
    def at(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """T and log h, for x of any shape. Where either is not finite, T is 0 and log h is not."""
        flat = np.array(x, dtype=np.float64).reshape(-1)
        t = np.asarray(self.statistic(flat.copy()), dtype=np.float64)
        t = t[:, None] if t.ndim == 1 else t
        if t.ndim != 2 or len(t) != len(flat) or not t.shape[1]:
            raise TypeError(
                f"For x of shape {flat.shape}, the statistic must have shape ({len(flat)}, p), not "
                f"{t.shape}. np.column_stack([...]) gives that."
            )
        base = np.zeros(len(flat))
        if self.log_base is not None:
            base[:] = self.log_base(flat)
        # Testing row by row is slow, and seldom needed.
        if not (np.abs(t).max(initial=0) < 1e150 and base.max(initial=0) < np.inf):
            usable = (np.abs(t) < 1e150).all(axis=1) & (base < np.inf)
            t, base = np.where(usable[:, None], t, 0), np.where(usable, base, np.nan)
        return t.reshape(*np.shape(x), t.shape[1]), base.reshape(np.shape(x))

    def agrees(
        self, x: np.ndarray, t: np.ndarray, base: np.ndarray, tolerance: float = 1e-12
    ) -> bool:
        """Whether T and log h have these values at x, to a relative tolerance."""
        own_t, own_base = self.at(x)
        pairs = ((own_t, t), (own_base, base))
        return all(np.allclose(a, b, tolerance, 0, equal_nan=True) for a, b in pairs)


class Tail(NamedTuple):
    """What lies beyond the panels. `rise` and `base_rise` are slopes in the log of the distance."""

    x: float
    t: np.ndarray
    base: float  # log h, with the log of the distance
    rise: np.ndarray
    base_rise: float
    side: int  # -1 or 1
    endless: bool
    forced: bool  # whether the panels stop here because T is not finite further on
    origin: float  # what the distance is measured from
    outward: int  # 1 where the distance grows along the tail, and -1 where it shrinks to a bound
    bend: np.ndarray  # the second derivatives of T and, last, of log h, which are taken to be 0

    def decay(self, eta: np.ndarray) -> np.float64:
        """How fast the log of the mass falls with the log of the distance."""
        return -np.float64(self.rise @ eta + self.base_rise)

    def curvature(self, eta: np.ndarray) -> np.float64:
        """How fast the decay changes, which is 0 for a power law."""
        return np.abs(self.bend @ np.append(eta, 1))


class Weighed(NamedTuple):
    """Each node's probability under one η, with the tails' stand-in nodes last."""

    log_total: float  # of h exp(η·(T - reference))
    mass: np.ndarray
    t: np.ndarray  # less the reference

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        counted = self.mass > 0
        mass, t = self.mass[counted], self.t[counted]
        mean = mass @ t
        root = np.sqrt(mass)[:, None] * (t - mean)
        return mean, root.T @ root


def weigh(t: np.ndarray, log_weight: np.ndarray, eta: np.ndarray) -> Weighed:
    scores = t @ eta + log_weight
    scores[np.isnan(scores)] = -np.inf
    log_total = float(logsumexp(scores, workers=1))
    return Weighed(log_total, np.exp(scores - log_total), t)


def with_tails(
    t: np.ndarray, log_weight: np.ndarray, tails: list[Tail], eta: np.ndarray
) -> Weighed | None:
    """None where the integral diverges."""
    rows, weights = [t], [log_weight]
    for tail in tails:
        decay = tail.decay(eta)
        if not decay > 1e-12:
            return None
        steps = _TAIL_NODES / decay
        rows.append(tail.t + steps[:, None] * tail.rise)
        weights.append(tail.base + np.log(_TAIL_WEIGHTS / decay) - steps * (tail.rise @ eta))
    found = weigh(np.concatenate(rows), np.concatenate(weights), eta)
    return found if np.isfinite(found.log_total) else None


@dataclass(frozen=True, eq=False)
class Grid:
    """Panels in ascending order. The arrays have an axis for panels, and then one for nodes."""

    form: Form
    tails: list[Tail]
    low: np.ndarray
    high: np.ndarray
    x: np.ndarray
    fine: np.ndarray
    coarse: np.ndarray
    t: np.ndarray
    base: np.ndarray

    @staticmethod
    def _columns(form: Form, low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
        x, fine, coarse = form.rule.nodes(Panels(low, high))
        return [low, high, x, fine, coarse, *form.at(x)]

    @classmethod
    def around(cls, form: Form, centre: float, scale: float) -> Grid:
        panels = form.rule.first_panels(Focus(centre, scale))
        if form.breaks:
            panels = form.rule.cut(panels, np.array(form.breaks))
        columns = cls._columns(form, *panels)
        x, undefined = columns[2], np.isnan(columns[-1])
        if isinstance(form.support, Points) or undefined.all():
            return cls(form, [], *columns)._defined()
        # Overflow far out is no fault: the panels stop short of it.
        clean = np.flatnonzero(
            ~(undefined & (np.abs(x) > 1e2)).any(axis=1) & ~undefined.all(axis=1)
        )
        if not len(clean):
            return cls(form, [], *columns)._defined()
        grid = cls(form, [], *(column[clean[0] : clean[-1] + 1] for column in columns))._defined()
        forced = clean[0] > 0, clean[-1] < len(x) - 1
        tails = (grid._tail(side, forced[side > 0], centre) for side in (-1, 1))
        return replace(grid, tails=[tail for tail in tails if tail])

    def divisible(self) -> np.ndarray:
        return self.form.rule.divisible(Panels(self.low, self.high))

    def interpolated(self) -> np.ndarray:
        return self.form.rule.interpolated(Panels(self.low, self.high))

    def _defined(self) -> Grid:
        """Among real numbers, one point at which T has no value is of no consequence."""
        undefined = np.isnan(self.base)
        if self.form.rule.continuous:
            # In a very short panel, many nodes are the same number.
            wide = self.interpolated()
            undefined = undefined & (wide & (undefined.sum(axis=1) > 2))[:, None]
        if undefined.any():
            raise ValueError(not_finite(self.x[undefined][np.abs(self.x[undefined]).argmin()]))
        return self

    def _tail(self, side: int, forced: bool, centre: float) -> Tail | None:
        support = self.form.support
        bound, edge = (support.low, self.x[0, 0]) if side < 0 else (support.high, self.x[-1, -1])
        endless = bool(np.isinf(bound))
        if edge == bound:
            return None
        # The slopes come from a second point, and their change from a third.
        if endless or forced:
            origin = centre
            x = np.append(edge, centre + (edge - centre) / np.array([2, 4]))
            growth, growth_to_third = -np.log([2, 4])
        else:
            origin = bound
            x = np.append(edge, bound + (edge - bound) * np.array([1 / 32, 4]))
            growth, growth_to_third = np.log((edge - bound) / (x[1:] - bound))
        t, base = self.form.at(np.round(x) if support.whole else x)
        if forced and abs(edge) < 1e2 and not abs(edge - bound) < 1e-10 * abs(centre - bound):
            raise ValueError(not_finite(edge, "beyond"))
        if not np.isfinite(base[:2]).all():
            return None
        outward = (
            1 if growth < 0 and (endless or abs(edge - bound) > abs(centre - bound) / 2) else -1
        )
        if forced and outward < 0:
            return None
        values = np.column_stack([t, base])
        slopes = (values[1:] - values[0]) / np.array([[growth], [growth_to_third]])
        bend = 2 * (slopes[1] - slopes[0]) / (growth_to_third - growth)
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

    def flat(self, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[Tail]]:
        """T less the reference, each node's log weight, and the tails."""
        log_weight = np.where(np.isnan(self.base), -np.inf, self.base + np.log(self.fine))
        tails = [tail._replace(t=tail.t - reference) for tail in self.tails]
        return (self.t - reference).reshape(-1, len(reference)), log_weight.reshape(-1), tails

    def worth_summing(self, found: Weighed) -> np.ndarray:
        """The long panels of integers to take term by term: the densest, while terms are left."""
        lengths, mass = self.high - self.low, found.mass[: self.x.size].reshape(self.x.shape).sum(1)
        long = (lengths > NODES) & (mass > 1e-15) & self.form.support.whole
        order = np.argsort(np.where(long, -mass / lengths, np.inf))
        chosen = np.zeros(len(long), bool)
        chosen[order] = np.cumsum(lengths[order]) <= MAX_TERMS - self.x.size
        return chosen & long

    def split(self, chosen: np.ndarray, by_terms: bool = False) -> Grid:
        divide = self.form.rule.term_by_term if by_terms else self.form.rule.halved
        return self._replacing(chosen, *divide(Panels(self.low[chosen], self.high[chosen])))

    def cut(self, points: np.ndarray) -> Grid:
        """The grid with an edge, and so a node, at each of these points."""
        chosen = np.zeros(len(self.low), bool)
        chosen[self.panel_of(points)] = True
        edges = self.form.rule.cut(Panels(self.low[chosen], self.high[chosen]), points)
        return self._replacing(chosen, *edges)

    def panel_of(self, x: np.ndarray) -> np.ndarray:
        """The panel that holds each x, or else the last before it, or else the first."""
        return np.maximum(np.searchsorted(self.low, x, "right") - 1, 0)

    def only(self, chosen: np.ndarray) -> Grid:
        """These panels, by mask or by number, as if the support held nothing else."""
        return Grid(self.form, [], *(column[chosen] for column in self._arrays()))

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.low, self.high, self.x, self.fine, self.coarse, self.t, self.base

    def _replacing(self, chosen: np.ndarray, low: np.ndarray, high: np.ndarray) -> Grid:
        old, new = self._arrays(), self._columns(self.form, low, high)
        columns = [np.concatenate([a[~chosen], b]) for a, b in zip(old, new, strict=True)]
        order = np.argsort(columns[0])
        return Grid(self.form, self.tails, *(column[order] for column in columns))._defined()

    def errors(self, eta: np.ndarray, reference: np.ndarray, found: Weighed) -> tuple[Any, Any]:
        """Each panel's error in the mass and the moments, and what rounding alone accounts for."""
        mass = found.mass[: self.x.size].reshape(self.x.shape)
        mean, cov = found.moments()
        sd = np.sqrt(np.diag(cov))
        scores = np.where(mass[..., None] > 0, self.t - reference - mean, 0) / np.where(
            sd > 0, sd, 1
        )
        excess = self._excess(mass)
        errors = np.abs(excess.sum(axis=1)) + np.abs(np.einsum("in,inp->ip", excess, scores)).max(1)
        rounding = self._rounding(eta, mass) * (1 + np.abs(scores).max(axis=-1))
        return errors, rounding.sum(axis=1)

    def mass_errors(self, eta: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for the mass alone."""
        return np.abs(self._excess(mass).sum(axis=1)), self._rounding(eta, mass).sum(axis=1)

    def _excess(self, mass: np.ndarray) -> np.ndarray:
        """Each node's mass by the fine rule, less that by the coarse one."""
        return mass * np.divide(self.fine - self.coarse, self.fine, out=0 * mass, where=mass > 0)

    def _rounding(self, eta: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """The error in each node's mass from the rounding of the exponent and of x."""
        blur = np.abs(self.t) @ np.abs(eta) + np.abs(np.nan_to_num(self.base, neginf=0))
        if not self.form.support.whole:
            blur += np.abs(self.x) / np.maximum(self.high - self.low, 1e-300)[:, None]
        return np.where(mass > 0, EPSILON * blur * mass, 0)

    def hiding_peaks(
        self,
        eta: np.ndarray,
        reference: np.ndarray,
        log_total: float,
        beside: np.ndarray | float = 1,
    ) -> np.ndarray:
        """The panels in which the density may rise, between two nodes, to where it matters.

        It matters by comparison with the mass `beside` each panel.
        """
        heights = np.nan_to_num((self.t - reference) @ eta + self.base, nan=-1e300, neginf=-1e300)
        padded = np.pad(heights, ((0, 0), (1, 1)), "edge")
        padded[1:, 0], padded[:-1, -1] = heights[:-1, -2], heights[1:, 1]
        left, right = heights - padded[:, :-2], heights - padded[:, 2:]
        drop = np.maximum(left, right)
        slack = 1e-9 * np.abs(heights)
        peaks = (np.minimum(left, right) >= -slack) & (drop > 2 + slack) & (drop < 1e290)
        log_widths = np.log(np.maximum(self.high - self.low, 1e-300)) - np.log(beside)
        share = heights + log_widths[:, None] - log_total
        return (peaks & (share + drop > -40)).any(axis=1)


@lru_cache(maxsize=8)
@np.errstate(all="ignore")
def _first_grid(form: Form, around: tuple[float, float]) -> Grid:
    return Grid.around(form, *around)


def first_grid(form: Form, around: tuple[float, float]) -> Grid:
    """The grid that refinement starts from, which is finest around a centre and a scale."""
    if is_stale(_first_grid(form, around)):
        _first_grid.cache_clear()
    return _first_grid(form, around)


@np.errstate(all="ignore")
def is_stale(grid: Grid) -> bool:
    """Whether T has changed since the grid was made, as a function of a loop's variable does."""
    step = 1 + len(grid.x) // 256
    some = np.s_[::step, NODES // 3]
    return not grid.form.agrees(grid.x[some], grid.t[some], grid.base[some], tolerance=1e-9)


def not_finite(x: float, where: str = "at") -> str:
    return f"The statistic or log_base is not finite {where} x = {x:.6g}. Narrow the support."
