"""Sums and integrals of h(x) exp(η·T(x)) over a support, refined until they are accurate.

Panels of nodes cover the support up to very near its ends. Beyond them T and log h are taken to be
linear in the logarithm of the distance, which integrates in closed form and shows divergence.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from expfam.custom.supports import MAX_TERMS, NODES, Interval, Points
from expfam.data.logsumexp import logsumexp
from expfam.errors import DataError

TOLERANCE = 1e-13  # of a panel, as a share of the whole
MAX_PANELS = 40_000
MAX_ROUNDS = 150
EPSILON = float(np.finfo(np.float64).eps)
_TAIL_NODES, _TAIL_WEIGHTS = np.polynomial.laguerre.laggauss(2)


@dataclass(frozen=True)
class Form:
    """What the user wrote."""

    statistic: Callable[[np.ndarray], Any]
    support: Interval
    log_base: Callable[[np.ndarray], Any] | None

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
        usable = (np.abs(t) < 1e150).all(axis=1) & (base < np.inf)
        if not usable.all():
            t, base = np.where(usable[:, None], t, 0), np.where(usable, base, np.nan)
        return t.reshape(*np.shape(x), t.shape[1]), base.reshape(np.shape(x))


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
        decay = -(tail.rise @ eta + tail.base_rise)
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
        x, fine, coarse = form.support.nodes(low, high)
        return [low, high, x, fine, coarse, *form.at(x)]

    @classmethod
    def around(cls, form: Form, centre: float, scale: float) -> Grid:
        columns = cls._columns(form, *form.support.panels(centre, scale))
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

    def _defined(self) -> Grid:
        """Among real numbers, one point at which T has no value is of no consequence."""
        undefined = np.isnan(self.base)
        if type(self.form.support) is Interval:
            undefined = undefined & (undefined.sum(axis=1, keepdims=True) > 2)
        if undefined.any():
            raise ValueError(not_finite(self.x[undefined][np.abs(self.x[undefined]).argmin()]))
        return self

    def _tail(self, side: int, forced: bool, centre: float) -> Tail | None:
        support = self.form.support
        bound, edge = (support.low, self.x[0, 0]) if side < 0 else (support.high, self.x[-1, -1])
        endless = bool(np.isinf(bound))
        if edge == bound:
            return None
        if endless or forced:
            distance, further = abs(edge - centre), centre + (edge - centre) / 2
            growth = -np.log(2)
        else:
            distance, further = abs(edge - bound), bound + (edge - bound) / 32
            growth = np.log(distance / abs(further - bound))
        t, base = self.form.at(np.array([edge, np.round(further) if support.whole else further]))
        if forced and abs(edge) < 1e2 and not abs(edge - bound) < 1e-10 * abs(centre - bound):
            raise ValueError(not_finite(edge, "beyond"))
        if not np.isfinite(base).all():
            return None
        outward = (
            1 if growth < 0 and (endless or abs(edge - bound) > abs(centre - bound) / 2) else -1
        )
        if forced and outward < 0:
            return None
        rise, base_rise = (t[1] - t[0]) / growth, (base[1] - base[0]) / growth + outward
        return Tail(edge, t[0], base[0] + np.log(distance), rise, base_rise, side, endless, forced)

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
        support: Any = self.form.support
        edges = (support.by_terms if by_terms else support.split)(
            self.low[chosen], self.high[chosen]
        )
        new = self._columns(self.form, *edges)
        old = self.low, self.high, self.x, self.fine, self.coarse, self.t, self.base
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
        excess = mass * np.divide(self.fine - self.coarse, self.fine, out=0 * mass, where=mass > 0)
        errors = np.abs(excess.sum(axis=1)) + np.abs(np.einsum("in,inp->ip", excess, scores)).max(1)
        blur = np.abs(self.t) @ np.abs(eta) + np.abs(np.nan_to_num(self.base, neginf=0))
        if not self.form.support.whole:
            blur += np.abs(self.x) / np.maximum(self.high - self.low, 1e-300)[:, None]
        rounding = np.where(mass > 0, mass * blur * (1 + np.abs(scores).max(axis=-1)), 0)
        return errors, EPSILON * rounding.sum(axis=1)

    def hiding_peaks(self, eta: np.ndarray, reference: np.ndarray, log_total: float) -> np.ndarray:
        """The panels in which the density may rise, between two nodes, to where it matters."""
        heights = np.nan_to_num((self.t - reference) @ eta + self.base, nan=-1e300, neginf=-1e300)
        padded = np.pad(heights, ((0, 0), (1, 1)), "edge")
        padded[1:, 0], padded[:-1, -1] = heights[:-1, -2], heights[1:, 1]
        left, right = heights - padded[:, :-2], heights - padded[:, 2:]
        drop = np.maximum(left, right)
        slack = 1e-9 * np.abs(heights)
        peaks = (np.minimum(left, right) >= -slack) & (drop > 2 + slack) & (drop < 1e290)
        share = heights + np.log(np.maximum(self.high - self.low, 1e-300))[:, None] - log_total
        return (peaks & (share + drop > -40)).any(axis=1)


def not_finite(x: float, where: str = "at") -> str:
    return f"The statistic or log_base is not finite {where} x = {x:.6g}. Narrow the support."


@dataclass(frozen=True, eq=False)
class Normalised:
    """One member of the family, on a grid that is fine enough for it."""

    grid: Grid
    eta: np.ndarray
    reference: np.ndarray  # a typical T, so that the exponent stays small
    weighed: Weighed
    error: float

    @property
    def log_partition(self) -> float:
        return float(self.weighed.log_total + self.eta @ self.reference)

    @property
    def node_mass(self) -> np.ndarray:
        return self.weighed.mass[: self.grid.x.size].reshape(-1, NODES)

    def tail_mass(self) -> np.ndarray:
        return self.weighed.mass[self.grid.x.size :].reshape(-1, len(_TAIL_NODES)).sum(axis=1)

    def blur(self) -> float:
        """The rounding error of η·T where the mass is."""
        mass = self.node_mass
        return float(EPSILON * (mass[mass > 0] @ np.abs(self.grid.t[mass > 0])) @ np.abs(self.eta))

    def checked(self) -> Normalised:
        if self.blur() > 2e-3:
            raise DataError(HIDDEN)
        for tail, mass in zip(self.grid.tails, self.tail_mass(), strict=True):
            if tail.forced and mass > 1e-9:
                raise ValueError(not_finite(tail.x, "beyond"))
        if self.error > 1e-7:
            raise ValueError(
                f"The integral over the support is accurate only to {self.error:.1g}: the "
                "density is too rough. Narrow the support, or smooth the statistic."
            )
        return self


HIDDEN = (
    "The rounding of the statistic hides the spread of x. Centre x inside the statistic: use "
    "x - c, with c near the data."
)


@np.errstate(all="ignore")
def normalise(grid: Grid, eta: np.ndarray) -> Normalised | None:
    """None where the integral diverges."""
    for round_ in range(MAX_ROUNDS + 1):
        heaviest = np.nanargmax(np.append(grid.t @ eta + grid.base + np.log(grid.fine), -np.inf))
        reference = grid.t.reshape(-1, len(eta))[heaviest % grid.x.size]
        found = with_tails(*grid.flat(reference), eta)
        if found is None:
            return None
        errors, rounding = grid.errors(eta, reference, found)
        rough = (errors > TOLERANCE + 4 * rounding) | grid.hiding_peaks(
            eta, reference, found.log_total
        )
        rough &= grid.form.support.divisible(grid.low, grid.high)
        if not rough.any() and (heavy := grid.worth_summing(found)).any():
            grid = grid.split(heavy, by_terms=True)
            continue
        if not rough.any() or len(rough) > MAX_PANELS or round_ == MAX_ROUNDS:
            return Normalised(grid, eta, reference, found, float(errors[rough].sum()))
        grid = grid.split(rough)
    return None
