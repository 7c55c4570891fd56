"""The sets that a Custom family lives on, and how each is cut into panels of nodes."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from expfam.data.columns import as_data
from expfam.data.support import LARGEST, Support

NODES = 33
FAR = 1e100  # the panels reach this far out, and this near to a bound at 0
MAX_POINTS = 2**22
MAX_TERMS = 2**19  # of a sum over integers that are taken one by one
CHEBYSHEV_NODES = -np.cos(np.pi * np.arange(NODES) / (NODES - 1))
TO_SERIES = np.linalg.inv(chebyshev.chebvander(CHEBYSHEV_NODES, NODES - 1))  # from values at those
_DEGREES = np.arange(NODES)
_INTEGRALS = np.where(_DEGREES % 2, 0, 2 / np.where(_DEGREES == 1, 1, 1 - _DEGREES**2))


def _rule(t: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The weights at the nodes t in [-1, 1] that give these totals of the Chebyshev polynomials."""
    n = t.shape[-1]
    basis = chebyshev.chebvander(t, n - 1).swapaxes(-1, -2)
    return np.linalg.solve(basis, totals[..., :n, None])[..., 0]


def _rules(t: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of all the nodes, and of every second one, whose answer shows the error."""
    fine = _rule(t, totals)
    coarse = np.zeros_like(fine)
    coarse[..., ::2] = _rule(t[..., ::2], totals)
    return fine, coarse


_FINE, _COARSE = _rules(CHEBYSHEV_NODES, _INTEGRALS)


def _ladder(centre: float, nearest: float, furthest: float) -> np.ndarray:
    """Distances that double near the data and then grow faster."""
    doubling = nearest * 2.0 ** np.arange(8)
    steps = max(0, int((np.log(furthest) - np.log(doubling[-1])) / np.log(8)) + 1)
    distances = np.concatenate(
        [doubling, np.exp(np.log(doubling[-1]) + np.log(8) * np.arange(1, steps + 1))]
    )
    return np.concatenate([centre - distances[::-1], [centre], centre + distances])


@dataclass(frozen=True)
class Interval:
    """The real numbers from `low` to `high`, either of which may be infinite."""

    low: float
    high: float

    def __post_init__(self) -> None:
        bounds = self.low, self.high
        if not (all(isinstance(bound, Real) for bound in bounds) and self.low < self.high):
            raise ValueError(f"{self!r} needs two numbers with low below high")

    @property
    def whole(self) -> bool:
        return False

    @property
    def limits(self) -> Support:
        text = f"{'whole' if self.whole else 'finite'} numbers from {self.low} to {self.high}"
        return Support(text, max(self.low, -LARGEST), min(self.high, LARGEST), self.whole)

    def contains(self, x: Any) -> Any:
        return self.limits.contains(x)

    def typical(self) -> tuple[float, float]:
        """A centre and a scale, for when there are no data to give them."""
        if np.isfinite(self.high - self.low):
            return self.low / 2 + self.high / 2, (self.high - self.low) / 8
        bound = self.low if self.low > -np.inf else self.high
        if np.isinf(bound):
            return 0.0, 1.0
        scale = max(1.0, abs(bound) * 1e-3)
        return bound + (scale if bound == self.low else -scale), scale

    def nearest(self, bound: float, centre: float) -> float:
        """How near a bound the panels go. Closer in, rounding would blur the distance."""
        span = abs(centre - bound)
        return max(span / FAR, min(abs(bound) * 2.0**-30, span * 1e-7), 64 * np.spacing(abs(bound)))

    def panels(self, centre: float, scale: float) -> tuple[np.ndarray, np.ndarray]:
        edges = [_ladder(centre, scale, max(FAR, 1e10 * abs(centre), 1e10 * scale))]
        ends = [-np.inf, np.inf]
        for side, bound in enumerate((self.low, self.high)):
            if np.isfinite(bound):
                span, nearest = centre - bound, self.nearest(bound, centre)
                steps = int(np.log(abs(span) / nearest) / np.log(8)) + 2
                edges.append(
                    bound + np.sign(span) * np.geomspace(nearest, abs(span), max(steps, 2))[:-1]
                )
                ends[side] = edges[-1][0]
        merged = np.unique(np.concatenate(edges))
        merged = merged[(merged >= ends[0]) & (merged <= ends[1])]
        return merged[:-1], merged[1:]

    def nodes(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each panel: its nodes, their weights, and the weights of a coarser rule."""
        half = (high - low)[:, None] / 2
        x = np.clip(low[:, None] + half * (1 + CHEBYSHEV_NODES), low[:, None], high[:, None])
        return x, half * _FINE, half * _COARSE

    def divisible(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return high - low > 4 * np.spacing(np.maximum(np.abs(low), np.abs(high)))

    def split(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        middle = low / 2 + high / 2
        return np.concatenate([low, middle]), np.concatenate([middle, high])

    def cut(
        self, low: np.ndarray, high: np.ndarray, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """These panels, in ascending order, with an edge at each point that lies inside one."""
        owner = np.searchsorted(low, points) - 1
        inside = np.unique(points[(owner >= 0) & (points < high[owner])])
        return np.sort(np.append(low, inside)), np.sort(np.append(high, inside))

    def interpolated(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Which panels have room between their nodes, where a polynomial stands in for T."""
        return high - low > 4096 * np.spacing(np.maximum(np.abs(low), np.abs(high)))


@dataclass(frozen=True)
class Integers(Interval):
    """The whole numbers from `low` to `high`, both included. Either may be infinite.

    A panel holds the numbers from its low edge up to, and without, its high one. A short panel is
    summed term by term, and a long one from the polynomial through some of its terms.
    """

    SMOOTH = 4096  # the least length at which Chebyshev's nodes round to distinct numbers

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(
            np.isfinite(bound) and (bound % 1 or abs(bound) > 2**52)
            for bound in (self.low, self.high)
        ):
            raise ValueError(f"{self!r} needs whole numbers below 2^52, or infinities")

    @property
    def whole(self) -> bool:
        return True

    def panels(self, centre: float, scale: float) -> tuple[np.ndarray, np.ndarray]:
        edges = np.round(_ladder(centre, max(scale, 8), FAR))
        near_bounds = [
            _ladder(bound, 32, 256) for bound in (self.low, self.high + 1) if np.isfinite(bound)
        ]
        edges = np.unique(np.clip(np.concatenate([edges, *near_bounds]), self.low, self.high + 1))
        low, high = edges[:-1], edges[1:]
        near = np.maximum(centre - low, high - centre) <= min(16 * scale, MAX_TERMS / 4)
        return self._shortened(low, high, near | (self.high - self.low <= MAX_TERMS))

    def by_terms(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._shortened(low, high, True)

    def _shortened(self, low: Any, high: Any, wholly: Any = False) -> tuple[np.ndarray, np.ndarray]:
        counts = np.where(
            wholly | (high - low < self.SMOOTH), np.ceil((high - low) / NODES), 1
        ).astype(int)
        owner = np.repeat(np.arange(len(low)), counts)
        within = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        starts = low[owner] + NODES * within
        return starts, np.where(within == counts[owner] - 1, high[owner], starts + NODES)

    def nodes(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
        length = (high - low)[:, None]
        x = low[:, None] + np.minimum(_DEGREES, length - 1)
        fine = (length > _DEGREES).astype(np.float64)
        coarse, long = fine.copy(), length[:, 0] > NODES
        length = length[long]
        steps = np.round((length - 1) * (1 + CHEBYSHEV_NODES) / 2)
        # Euler and Maclaurin: a sum is the integral, less a 24th of the rise in the slope.
        totals = length / 2 * _INTEGRALS - np.where(_DEGREES % 2, 0, _DEGREES**2 / (6 * length))
        x[long] = low[long, None] + steps
        fine[long], coarse[long] = _rules((2 * steps + 1) / length - 1, totals)
        return x, fine, coarse

    def divisible(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (high - low > NODES) & super().divisible(low, high)

    def split(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = super().split(low, high)
        return self._shortened(np.floor(low), np.floor(high))

    def cut(
        self, low: np.ndarray, high: np.ndarray, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # The number at a point gets a panel of its own, so that either side may differ from it.
        edges = np.concatenate([np.floor(points), np.floor(points) + 1])
        return self._shortened(*super().cut(low, high, edges))

    def interpolated(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (high - low > NODES) & super().interpolated(low, high)


class Points(Interval):
    """A finite set of numbers. A panel holds those from its low edge to its high one."""

    values: np.ndarray

    def __init__(self, points: Any) -> None:
        values = as_data(points).floats()
        if values.ndim != 1 or not np.isfinite(values).all() or not 2 <= len(values) <= MAX_POINTS:
            raise ValueError(
                "support must be Interval(low, high), Integers(low, high), or a list of from 2 to "
                f"{MAX_POINTS} finite numbers"
            )
        distinct = np.unique(values)
        if len(distinct) < len(values):
            raise ValueError("The points of a support must be distinct")
        vars(self).update(values=distinct, low=float(distinct[0]), high=float(distinct[-1]))

    def __repr__(self) -> str:
        return (
            repr(self.values.tolist()) if len(self.values) <= 10 else f"<{len(self.values)} points>"
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Points) and np.array_equal(self.values, other.values)

    def __hash__(self) -> int:
        return hash(self.values.tobytes())

    @property
    def limits(self) -> Support:
        return Support(f"one of {self!r}", self.low, self.high)

    def contains(self, x: Any) -> Any:
        return self.values[np.searchsorted(self.values[:-1], x)] == x

    def panels(self, centre: float, scale: float) -> tuple[np.ndarray, np.ndarray]:
        return self.values[::NODES], np.append(self.values[NODES - 1 : -1 : NODES], self.high)

    def nodes(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
        places = np.searchsorted(self.values, low)[:, None] + _DEGREES
        weights = (places < len(self.values)).astype(np.float64)
        return self.values[np.minimum(places, len(self.values) - 1)], weights, weights

    def divisible(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.zeros(len(low), bool)

    def cut(
        self, low: np.ndarray, high: np.ndarray, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return low, high

    def interpolated(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.zeros(len(low), bool)
